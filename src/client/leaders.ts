import type { OutboundConnection } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import { groupBy } from '../platform/lists.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ListOffsets } from '../protocol/messages/list-offsets.ts';
import {
  accepted,
  type Cluster,
  isRetriable,
  type Lane,
  Rejection,
  type ResponseStatus,
  type TopicMetadata,
} from './cluster.ts';

export interface TopicPartition {
  readonly topic: string;
  readonly partition: number;
}

export function nameOf({ topic, partition }: TopicPartition): string {
  return `${topic}-${partition}`;
}

export function inOrder(a: TopicPartition, b: TopicPartition): number {
  return a.topic === b.topic ? a.partition - b.partition : a.topic < b.topic ? -1 : 1;
}

export function partitionsOf({ name, partitions }: TopicMetadata): TopicPartition[] {
  return partitions.map(({ partitionIndex }) => ({ topic: name, partition: partitionIndex }));
}

/** Throws if the topic does not exist. */
export async function describeTopic(cluster: Cluster, name: string): Promise<TopicMetadata> {
  return cluster.retrying(async () => accepted(`find the topic ${name}`, (await cluster.refresh([name]))[0]));
}

/** Nests partitions under their topics, as requests do. */
export function byTopic<P extends TopicPartition, E>(
  partitions: readonly P[],
  entryOf: (partition: P) => E,
): { name: string; partitions: E[] }[] {
  return [...groupBy(partitions, ({ topic }) => topic)].map(([name, own]) => ({ name, partitions: own.map(entryOf) }));
}

/** Undoes the nesting of a response. */
export function flatten<A extends { partitionIndex: number }>(
  topics: readonly { name: string; partitions: readonly A[] }[],
): (A & TopicPartition)[] {
  return topics.flatMap(({ name, partitions }) =>
    partitions.map((response) => ({ ...response, topic: name, partition: response.partitionIndex })),
  );
}

export function leaderOf(cluster: Cluster, { topic, partition }: TopicPartition): number {
  return cluster.topics.get(topic)?.partitions[partition]?.leaderId ?? -1;
}

export interface LeaderRequest<P, A> {
  /** In an error message, this stands between "Cannot" and the partition's name. */
  what: string;
  lane?: Lane;
  maxRetries?: number;
  send(connection: OutboundConnection, partitions: P[]): Promise<(A & TopicPartition)[]>;
}

/** Asks each partition's leader, and retries the retriable failures. Returns a response or an error for each. */
export async function askLeaders<P extends TopicPartition, A extends ResponseStatus>(
  cluster: Cluster,
  partitions: readonly P[],
  { what, lane, maxRetries, send }: LeaderRequest<P, A>,
): Promise<Map<P, A | KlammError>> {
  const outcomes = new Map<P, A | KlammError>();
  const rejection = (partition: P, status: ResponseStatus, isFinal = false): Rejection =>
    new Rejection(`${what} ${nameOf(partition)}`, status, { isFinal });

  function withoutLeader(partition: P): Rejection {
    const topic = cluster.topics.get(partition.topic);
    const isLed = topic?.partitions[partition.partition] !== undefined;
    const errorCode = topic?.errorCode || ErrorCode[isLed ? 'LEADER_NOT_AVAILABLE' : 'UNKNOWN_TOPIC_OR_PARTITION'];
    return rejection(partition, { errorCode }, errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION);
  }

  async function askLeader(leaderId: number, own: P[]): Promise<void> {
    try {
      const responses = leaderId < 0 ? [] : await send(await cluster.connectionTo(leaderId, lane), own);
      const byName = new Map(responses.map((response) => [nameOf(response), response]));
      for (const partition of own) {
        const response = byName.get(nameOf(partition));
        if (!response) outcomes.set(partition, withoutLeader(partition));
        else outcomes.set(partition, response.errorCode === ErrorCode.NONE ? response : rejection(partition, response));
      }
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      for (const partition of own) outcomes.set(partition, error);
    }
  }

  let left = partitions;
  try {
    await cluster.retrying(async (failures) => {
      const stale = left.filter((partition) => failures > 0 || leaderOf(cluster, partition) < 0);
      if (stale.length > 0) await cluster.refresh(stale.map(({ topic }) => topic));
      await Promise.all(
        [...groupBy(left, (partition) => leaderOf(cluster, partition))].map((led) => askLeader(...led)),
      );
      left = left.filter((partition) => isRetriable(outcomes.get(partition)));
      if (left[0]) throw outcomes.get(left[0]);
    }, maxRetries);
  } catch (error) {
    if (!(error instanceof KlammError)) throw error;
    for (const partition of left) if (!(outcomes.get(partition) instanceof Rejection)) outcomes.set(partition, error);
  }
  return outcomes;
}

/** Returns the responses, or throws the first error. */
export function allResponded<P, A>(outcomes: Map<P, A | KlammError>): Map<P, A> {
  for (const outcome of outcomes.values()) if (outcome instanceof KlammError) throw outcome;
  return outcomes as Map<P, A>;
}

/** ListOffsets takes these in place of a timestamp. */
export const Position = {
  latest: -1,
  earliest: -2,
  'max-timestamp': -3,
  'earliest-local': -4,
  'latest-tiered': -5,
  'earliest-pending-upload': -6,
} as const;

/** The first version that knows each position. An older broker would read the position as a timestamp. */
const FIRST_VERSIONS = new Map([
  [-3, 7],
  [-4, 8],
  [-5, 9],
  [-6, 11],
]);

export type Isolation = 'read_uncommitted' | 'read_committed';

export function isolationLevelOf(isolation: Isolation): number {
  return isolation === 'read_committed' ? 1 : 0;
}

/** An offset of -1 says that no record is that recent. */
export function listOffsets<P extends TopicPartition>(
  cluster: Cluster,
  partitions: readonly P[],
  timestamp: number,
  isolation: Isolation = 'read_uncommitted',
): Promise<Map<P, { errorCode: number; offset: number; timestamp: number } | KlammError>> {
  return askLeaders(cluster, partitions, {
    what: 'get an offset of',
    async send(connection, own) {
      const body = {
        replicaId: -1,
        isolationLevel: isolationLevelOf(isolation),
        timeoutMs: cluster.config.requestTimeoutMs,
        topics: byTopic(own, ({ partition }) => ({ partitionIndex: partition, timestamp })),
      };
      const minVersion = FIRST_VERSIONS.get(timestamp) ?? 0;
      return flatten((await connection.call(ListOffsets, body, { minVersion })).topics);
    },
  });
}

/** Returns an offset for each partition, in order. A partition with no record that recent gives its end offset. */
export async function offsetsAt(
  cluster: Cluster,
  partitions: readonly TopicPartition[],
  timestamp: number,
  isolation?: Isolation,
): Promise<number[]> {
  // The ends come first, so that a record which arrives between the two requests is not passed over.
  const ends = timestamp >= 0 ? await offsetsAt(cluster, partitions, Position.latest, isolation) : [];
  const responses = allResponded(await listOffsets(cluster, partitions, timestamp, isolation));
  return partitions.map((partition, index) => {
    const offset = responses.get(partition)?.offset ?? -1;
    return offset >= 0 ? offset : (ends[index] ?? offset);
  });
}
