import { KlammError } from '../platform/errors.ts';
import { groupBy } from '../platform/lists.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { Cluster, TopicMetadata } from './cluster.ts';
import type { Connection } from './connection.ts';
import type { Lane } from './connections.ts';
import { accepted, isPassing, Refusal, type Verdict } from './refusal.ts';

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

/** A topic that has to exist. */
export async function describeTopic(cluster: Cluster, name: string): Promise<TopicMetadata> {
  return cluster.retrying(async () => accepted(`find the topic ${name}`, (await cluster.refresh([name]))[0]));
}

/** In the nesting that requests have. */
export function byTopic<P extends TopicPartition, E>(
  partitions: readonly P[],
  entryOf: (partition: P) => E,
): { name: string; partitions: E[] }[] {
  return [...groupBy(partitions, ({ topic }) => topic)].map(([name, own]) => ({ name, partitions: own.map(entryOf) }));
}

/** The reverse, for answers. */
export function flatten<A extends { partitionIndex: number }>(
  topics: readonly { name: string; partitions: readonly A[] }[],
): (A & TopicPartition)[] {
  return topics.flatMap(({ name, partitions }) =>
    partitions.map((answer) => ({ ...answer, topic: name, partition: answer.partitionIndex })),
  );
}

export function leaderOf(cluster: Cluster, { topic, partition }: TopicPartition): number {
  return cluster.topics.get(topic)?.partitions[partition]?.leaderId ?? -1;
}

export interface LeaderRequest<P, A> {
  /** Completes "Cannot", and is followed by the partition's name. */
  what: string;
  lane?: Lane;
  maxRetries?: number;
  send(connection: Connection, partitions: P[]): Promise<(A & TopicPartition)[]>;
}

/** Asks each partition's leader, and again for those whose failure may pass. Gives an answer or an error for each. */
export async function askLeaders<P extends TopicPartition, A extends Verdict>(
  cluster: Cluster,
  partitions: readonly P[],
  { what, lane, maxRetries, send }: LeaderRequest<P, A>,
): Promise<Map<P, A | KlammError>> {
  const outcomes = new Map<P, A | KlammError>();
  const refusal = (partition: P, verdict: Verdict, isFinal = false): Refusal =>
    new Refusal(`${what} ${nameOf(partition)}`, verdict, { isFinal });

  function withoutLeader(partition: P): Refusal {
    const topic = cluster.topics.get(partition.topic);
    const isLed = topic?.partitions[partition.partition] !== undefined;
    const errorCode = topic?.errorCode || ErrorCode[isLed ? 'LEADER_NOT_AVAILABLE' : 'UNKNOWN_TOPIC_OR_PARTITION'];
    return refusal(partition, { errorCode }, errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION);
  }

  async function ask(leaderId: number, own: P[]): Promise<void> {
    try {
      const answers = leaderId < 0 ? [] : await send(await cluster.connectionTo(leaderId, lane), own);
      const byName = new Map(answers.map((answer) => [nameOf(answer), answer]));
      for (const partition of own) {
        const answer = byName.get(nameOf(partition));
        if (!answer) outcomes.set(partition, withoutLeader(partition));
        else outcomes.set(partition, answer.errorCode === ErrorCode.NONE ? answer : refusal(partition, answer));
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
      await Promise.all([...groupBy(left, (partition) => leaderOf(cluster, partition))].map((led) => ask(...led)));
      left = left.filter((partition) => isPassing(outcomes.get(partition)));
      if (left[0]) throw outcomes.get(left[0]);
    }, maxRetries);
  } catch (error) {
    if (!(error instanceof KlammError)) throw error;
    for (const partition of left) if (!(outcomes.get(partition) instanceof Refusal)) outcomes.set(partition, error);
  }
  return outcomes;
}

/** The answers, or the first error. */
export function allAnswered<P, A>(outcomes: Map<P, A | KlammError>): Map<P, A> {
  for (const outcome of outcomes.values()) if (outcome instanceof KlammError) throw outcome;
  return outcomes as Map<P, A>;
}
