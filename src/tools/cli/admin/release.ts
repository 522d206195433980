import { describeConfigs, Resource, valueIn } from '../../../client/admin.ts';
import type { Cluster, TopicMetadata } from '../../../client/cluster.ts';
import { listOrders } from '../../../client/erasure.ts';
import { flatten, nameOf, offsetsAt, Position, partitionsOf } from '../../../client/leaders.ts';
import { DELETION_HOLD } from '../../../config/precedence.ts';
import { formatBytes, formatDuration } from '../../../config/units.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { sumOf } from '../../../platform/lists.ts';
import { DescribeLogDirs } from '../../../protocol/messages/describe-log-dirs.ts';
import { counted, listed } from '../../../reports/words.ts';
import { withCluster } from '../connect.ts';
import type { ConnectFlags } from '../flags.ts';
import { formatTable, printLines } from '../output.ts';
import { alterResource } from './configs.ts';

interface ReleaseFlags extends ConnectFlags {
  execute?: boolean;
}

const limitText = (limit: number, format: (limit: number) => string): string =>
  limit === Infinity ? '-' : format(limit);

/** Gives the size of each partition's largest replica. */
async function localSizes(cluster: Cluster): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  for (const id of cluster.brokers.keys()) {
    const { results } = await cluster.onBroker(id, (connection) => connection.call(DescribeLogDirs, { topics: null }));
    for (const replica of results.flatMap(({ topics }) => flatten(topics))) {
      sizes.set(nameOf(replica), Math.max(replica.partitionSize, sizes.get(nameOf(replica)) ?? 0));
    }
  }
  return sizes;
}

/** The count is an upper bound, since retention deletes only whole segments. */
async function describeExpired(cluster: Cluster, topic: TopicMetadata, retentionMs: number): Promise<string[]> {
  if (retentionMs === Infinity) return [];
  if (topic.partitions.some(({ leaderId }) => leaderId < 0)) return ['unknown, as a partition has no leader'];
  const partitions = partitionsOf(topic);
  const starts = await offsetsAt(cluster, partitions, Position.earliest);
  const kept = await offsetsAt(cluster, partitions, Math.max(0, Math.floor(cluster.clock.wallMs() - retentionMs)));
  const count = kept.reduce((sum, offset, index) => sum + Math.max(0, offset - (starts[index] ?? 0)), 0);
  return count > 0 ? [`up to ${counted(count, 'record')} past retention.ms`] : [];
}

/** A limit is Infinity if it is not set, or if the policy does not delete. */
async function rowOf(cluster: Cluster, topic: TopicMetadata, sizes: ReadonlyMap<string, number>) {
  const configs = await describeConfigs(cluster, Resource.topic, topic.name);
  const policy = valueIn(configs, 'cleanup.policy') ?? '';
  const isTiered = valueIn(configs, 'remote.storage.enable') === 'true';
  const deletes = policy.includes('delete') || (isTiered && policy === '');
  const limitOf = (name: string): number => {
    const limit = Number(valueIn(configs, name));
    return deletes && limit >= 0 && limit <= Number.MAX_SAFE_INTEGER ? limit : Infinity;
  };
  const [retentionMs, retentionBytes] = [limitOf('retention.ms'), limitOf('retention.bytes')];
  const excessBytes = sumOf(partitionsOf(topic), (each) =>
    Math.max(0, (sizes.get(nameOf(each)) ?? 0) - retentionBytes),
  );
  const expired = await describeExpired(cluster, topic, retentionMs).catch((error: unknown) => {
    if (error instanceof KlammError) return [`unknown (${error.message})`];
    throw error;
  });
  const deletions = [
    ...expired,
    ...(excessBytes > 0 ? [`up to ${formatBytes(excessBytes)} beyond retention.bytes`] : []),
    ...(isTiered && retentionBytes < Infinity ? ['the remote segments beyond retention.bytes'] : []),
    ...(policy.includes('compact') && !isTiered ? ["all but each key's latest record"] : []),
  ];
  return { topic: topic.name, policy, retentionMs, retentionBytes, deletions };
}

async function describeTopics(cluster: Cluster): Promise<string[]> {
  const sizes = await localSizes(cluster);
  const rows = [];
  for (const topic of await cluster.describe()) rows.push(await rowOf(cluster, topic, sizes));
  return formatTable(
    [
      { title: 'TOPIC', cell: ({ topic }) => topic },
      { title: 'POLICY', cell: ({ policy }) => policy || '-' },
      { title: 'RETENTION', cell: ({ retentionMs }) => limitText(retentionMs, formatDuration) },
      { title: 'SIZE LIMIT', cell: ({ retentionBytes }) => limitText(retentionBytes, formatBytes) },
      { title: 'WOULD DELETE', cell: ({ deletions }) => deletions.join('; ') || 'nothing yet' },
    ],
    rows,
  );
}

/** Kafka and earlier releases have no orders. */
async function describeOrders(cluster: Cluster): Promise<string[]> {
  const orders = await listOrders(cluster).catch((error: unknown) => {
    if (codeOf(error) === 'KLAMM_UNSUPPORTED') return [];
    throw error;
  });
  if (orders.length === 0) return [];
  const topics = listed([...new Set(orders.flatMap((order) => order.topics))], 10) || 'deleted topics';
  return [`Records in ${topics} are erased by ${counted(orders.length, 'stored order')}. See klamm erase --list.`];
}

export function release(flags: ReleaseFlags): Promise<void> {
  return withCluster(flags, async (cluster) => {
    const brokers = await Promise.all(
      [...cluster.brokers.keys()].map((id) => describeConfigs(cluster, Resource.broker, String(id))),
    );
    const holding = brokers.find((configs) => valueIn(configs, DELETION_HOLD) === 'true');
    if (!holding) return printLines(['Deletion is not on hold.']);
    const offsetsMs = Math.max(...brokers.map((each) => 60_000 * Number(valueIn(each, 'offsets.retention.minutes'))));
    await printLines([
      ...(await describeTopics(cluster)),
      '',
      `An idle group's offsets expire after ${formatDuration(offsetsMs)}, and those of unknown topics at once.`,
      ...(await describeOrders(cluster)),
    ]);
    if (!flags.execute) {
      return printLines(['Deletion is on hold. Correct any config with klamm configs, and then add --execute.']);
    }
    // Deleting the config would let a broker's file bring the hold back.
    await alterResource(cluster, 'brokers', '', { added: new Map([[DELETION_HOLD, 'false']]), deleted: [] });
    await printLines(['The hold has ended.']);
  });
}
