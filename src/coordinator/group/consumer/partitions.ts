import type { Uuid } from '../../../platform/uuid.ts';

/** A topic's id and then the partition's number, so that sets and maps can hold partitions. */
export type PartitionKey = string;

export interface TopicPartitions {
  topicId: Uuid;
  partitions: number[];
}

const UUID_LENGTH = 22;

export function keyOf(topicId: Uuid, partition: number): PartitionKey {
  return topicId + partition;
}

export function topicIdOf(key: PartitionKey): Uuid {
  return key.slice(0, UUID_LENGTH);
}

export function keysOf(topics: readonly TopicPartitions[]): PartitionKey[] {
  return topics.flatMap(({ topicId, partitions }) => partitions.map((partition) => keyOf(topicId, partition)));
}

export function byTopic(keys: Iterable<PartitionKey>): TopicPartitions[] {
  const topics = new Map<Uuid, number[]>();
  for (const key of keys) {
    const partitions = topics.get(topicIdOf(key)) ?? [];
    partitions.push(Number(key.slice(UUID_LENGTH)));
    topics.set(topicIdOf(key), partitions);
  }
  return [...topics].map(([topicId, partitions]) => ({ topicId, partitions: partitions.sort((a, b) => a - b) }));
}

type Keyed = ReadonlySet<string> | ReadonlyMap<string, unknown>;

export function hasSameKeys(a: Keyed, b: Keyed): boolean {
  return a === b || (a.size === b.size && [...a.keys()].every((key) => b.has(key)));
}
