import { groupBy } from '../../../platform/lists.ts';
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
  return [...groupBy(keys, topicIdOf)].map(([topicId, own]) => ({
    topicId,
    partitions: own.map((key) => Number(key.slice(UUID_LENGTH))).sort((a, b) => a - b),
  }));
}

type Keyed = ReadonlySet<string> | ReadonlyMap<string, unknown>;

export function hasSameKeys(a: Keyed, b: Keyed): boolean {
  return a === b || (a.size === b.size && [...a.keys()].every((key) => b.has(key)));
}
