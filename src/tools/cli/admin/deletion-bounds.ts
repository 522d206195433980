// The most that retention would delete of a topic, from the offsets and sizes that any client gets. This serves where
// no broker gives a preview of its own, as on Kafka.

import type { Cluster, TopicMetadata } from '../../../client/cluster.ts';
import { flatten, nameOf, offsetsAt, Position, partitionsOf } from '../../../client/leaders.ts';
import { formatBytes } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { sumOf } from '../../../platform/lists.ts';
import { DescribeLogDirs } from '../../../protocol/messages/describe-log-dirs.ts';
import { counted } from '../../../reports/words.ts';

export const COMPACTS = "all but each key's latest record";

/** Gives the size of each partition's largest replica. */
export async function localSizes(cluster: Cluster): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  for (const id of cluster.brokers.keys()) {
    const { results } = await cluster.onBroker(id, (connection) => connection.call(DescribeLogDirs, { topics: null }));
    for (const replica of results.flatMap(({ topics }) => flatten(topics))) {
      sizes.set(nameOf(replica), Math.max(replica.partitionSize, sizes.get(nameOf(replica)) ?? 0));
    }
  }
  return sizes;
}

export type Limits = ReturnType<typeof limitsOf>;

/** A limit is Infinity if it is not set, or if the policy does not delete. */
export function limitsOf(topic: TopicMetadata, configOf: (name: string) => string | undefined) {
  const policy = configOf('cleanup.policy') ?? '';
  const isTiered = configOf('remote.storage.enable') === 'true';
  const deletes = policy.includes('delete') || (isTiered && policy === '');
  return {
    topic,
    policy,
    isTiered,
    retentionMs: deletes ? limitOf(configOf('retention.ms')) : Infinity,
    retentionBytes: deletes ? limitOf(configOf('retention.bytes')) : Infinity,
    maxAgeMs: limitOf(configOf('klamm.retention.max.ms')),
    groups: configOf('klamm.retention.groups') ?? '',
  };
}

export function limitOf(text: string | undefined): number {
  const limit = Number(text ?? -1);
  return limit >= 0 && limit <= Number.MAX_SAFE_INTEGER ? limit : Infinity;
}

async function describeExpired(cluster: Cluster, topic: TopicMetadata, ageMs: number): Promise<string[]> {
  if (!(ageMs < Infinity)) return [];
  if (topic.partitions.some(({ leaderId }) => leaderId < 0)) return ['unknown, as a partition has no leader'];
  const partitions = partitionsOf(topic);
  const starts = await offsetsAt(cluster, partitions, Position.earliest);
  const kept = await offsetsAt(cluster, partitions, Math.max(0, Math.floor(cluster.clock.wallMs() - ageMs)));
  const count = kept.reduce((sum, offset, index) => sum + Math.max(0, offset - (starts[index] ?? 0)), 0);
  return count > 0 ? [`up to ${counted(count, 'record')} past retention.ms`] : [];
}

/** Gives phrases such as `up to 5 records past retention.ms`. They hold up to a check that is `intervalMs` away. */
export async function upperBounds(
  cluster: Cluster,
  { topic, policy, isTiered, retentionMs, retentionBytes, maxAgeMs }: Limits,
  sizes: ReadonlyMap<string, number>,
  intervalMs: number,
): Promise<string[]> {
  const excessBytes = sumOf(partitionsOf(topic), (each) =>
    Math.max(0, (sizes.get(nameOf(each)) ?? 0) - retentionBytes),
  );
  const expired = await describeExpired(cluster, topic, retentionMs - intervalMs).catch((error: unknown) => {
    if (error instanceof KlammError) return [`unknown (${error.message})`];
    throw error;
  });
  return [
    ...expired,
    ...(maxAgeMs < Infinity ? ['every record past the maximum age'] : []),
    ...(excessBytes > 0 ? [`up to ${formatBytes(excessBytes)} beyond retention.bytes`] : []),
    ...(isTiered && retentionBytes < Infinity ? ['the remote segments beyond retention.bytes'] : []),
    ...(policy.includes('compact') ? [COMPACTS] : []),
  ];
}
