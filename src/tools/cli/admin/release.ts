import { type ConfigEntry, describeConfigs, Resource, valueIn } from '../../../client/admin.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { listOrders } from '../../../client/erasure.ts';
import { BUDGET } from '../../../config/broker-config.ts';
import { DELETION_HOLD } from '../../../config/precedence.ts';
import { formatBytes, formatDuration } from '../../../config/units.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { groupBy, maxOf, sumOf } from '../../../platform/lists.ts';
import { isOver } from '../../../reports/budget.ts';
import { describeLosses } from '../../../reports/sentences.ts';
import { counted, formatMoment, listed } from '../../../reports/words.ts';
import { findBrokerHttp } from '../broker-http.ts';
import { withCluster } from '../connect.ts';
import type { ConnectFlags } from '../flags.ts';
import { type Column, formatTable, printJson, printLines, showProgress } from '../output.ts';
import { askUntilCounted } from '../reports/scope.ts';
import { alterResource } from './configs.ts';
import { COMPACTS, type Limits, limitOf, limitsOf, localSizes, upperBounds } from './deletion-bounds.ts';

interface ReleaseFlags extends ConnectFlags {
  json?: true;
  execute?: boolean;
}

const limitText = (limit: number, format: (limit: number) => string): string =>
  limit === Infinity ? '-' : format(limit);

/** What the release would delete of each topic, and sentences that go below the table. */
interface Outlook {
  deletionsOf(limits: Limits): Promise<string[]>;
  notes: string[];
}

/** Each broker runs its own policies on the partitions that it leads. */
async function askBrokers(cluster: Cluster, flags: ConnectFlags): Promise<Outlook> {
  const progress = showProgress('Reading', formatBytes);
  const scope = { source: await findBrokerHttp(flags), progress };
  const report = await askUntilCounted(scope, 'change', { set: [`${DELETION_HOLD}=false`] });
  const { nowMs, absentBrokerIds, caveats } = report;
  // A broker of an earlier release reports only on itself.
  if (absentBrokerIds?.some((id) => cluster.brokers.has(id)) ?? cluster.brokers.size > 1)
    throw new KlammError('KLAMM_UNREACHABLE', caveats.join(' '));
  const byTopic = groupBy(report.topics, ({ topic }) => topic);
  const deletionsOf = async ({ topic }: Limits): Promise<string[]> => {
    const effects = byTopic.get(topic.name) ?? [];
    const deleting = effects.filter(({ deletedSegments }) => deletedSegments > 0);
    const isCounted = effects.every(({ deletedRecords }) => deletedRecords !== null);
    const records = counted(
      sumOf(effects, ({ deletedRecords }) => deletedRecords ?? 0),
      'record',
    );
    const about = isCounted ? (effects.some(({ isEstimate }) => isEstimate) ? 'about ' : '') : 'at least ';
    const byMs = maxOf(deleting, ({ checkAtMs }) => checkAtMs);
    return [
      ...(topic.partitions.some(({ leaderId }) => leaderId < 0) ? ['unknown, as a partition has no leader'] : []),
      ...(deleting.length > 0 || !isCounted
        ? [`${about}${records} ${byMs > nowMs ? `by ${formatMoment(byMs, nowMs)}` : 'at once'}`]
        : []),
      ...(effects.some(({ startsCompacting }) => startsCompacting) ? [COMPACTS] : []),
    ];
  };
  const losses = [...byTopic].flatMap(([topic, effects]) =>
    describeLosses({ losses: effects.flatMap((effect) => effect.losses) }).map((line) => `${topic}: ${line}`),
  );
  const budgets = report.budgets.filter(isOver).map(({ why }) => why);
  return { deletionsOf, notes: [...losses, ...budgets, ...caveats] };
}

/** Without the brokers' reports, the offsets and sizes that any client gets give an upper bound. */
async function guess(cluster: Cluster, brokers: readonly ConfigEntry[][], cause: string): Promise<Outlook> {
  const sizes = await localSizes(cluster);
  const intervalMs = maxOf(brokers, (configs) => limitOf(valueIn(configs, 'log.retention.check.interval.ms')));
  const budgetBytes = maxOf(brokers, (configs) => limitOf(valueIn(configs, BUDGET)));
  const deletionsOf = (limits: Limits): Promise<string[]> => upperBounds(cluster, limits, sizes, intervalMs);
  const budget = `The largest topics are trimmed too, wherever a log directory is over ${formatBytes(budgetBytes)}.`;
  const notes = [
    `These are upper bounds, up to the next check, since a broker gave no report. ${cause}`,
    ...(budgetBytes < Infinity ? [budget] : []),
  ];
  return { deletionsOf, notes };
}

type Row = Limits & { deletions: string[] };

async function rowsOf(cluster: Cluster, { deletionsOf }: Outlook): Promise<Row[]> {
  const rows: Row[] = [];
  for (const topic of await cluster.describe()) {
    const configs = await describeConfigs(cluster, Resource.topic, topic.name);
    const limits = limitsOf(topic, (name) => valueIn(configs, name));
    rows.push({ ...limits, deletions: await deletionsOf(limits) });
  }
  return rows;
}

function tableOf(rows: readonly Row[]): string[] {
  const ages: Column<Row> = { title: 'MAXIMUM AGE', cell: ({ maxAgeMs }) => limitText(maxAgeMs, formatDuration) };
  const groups: Column<Row> = { title: 'WAITS FOR', cell: (row) => row.groups || '-' };
  return formatTable<Row>(
    [
      { title: 'TOPIC', cell: ({ topic }) => topic.name },
      { title: 'POLICY', cell: ({ policy }) => policy || '-' },
      { title: 'RETENTION', cell: ({ retentionMs }) => limitText(retentionMs, formatDuration) },
      { title: 'SIZE LIMIT', cell: ({ retentionBytes }) => limitText(retentionBytes, formatBytes) },
      ...(rows.some(({ maxAgeMs }) => maxAgeMs < Infinity) ? [ages] : []),
      ...(rows.some((row) => row.groups) ? [groups] : []),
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
    if (!holding)
      return flags.json
        ? printJson({ isOnHold: false, topics: [], notes: [] })
        : printLines(['Deletion is not on hold.']);
    const offsetsMs = Math.max(...brokers.map((each) => 60_000 * Number(valueIn(each, 'offsets.retention.minutes'))));
    const outlook = await askBrokers(cluster, flags).catch((error: unknown) => {
      if (error instanceof KlammError) return guess(cluster, brokers, error.message);
      throw error;
    });
    const rows = await rowsOf(cluster, outlook);
    const notes = [
      ...outlook.notes,
      `An idle group's offsets expire after ${formatDuration(offsetsMs)}, and those of unknown topics at once.`,
      ...(await describeOrders(cluster)),
    ];
    if (!flags.json) await printLines([...tableOf(rows), '', ...notes]);
    // Deleting the config would let a broker's file bring the hold back.
    const end = { added: new Map([[DELETION_HOLD, 'false']]), deleted: [] };
    if (flags.execute) await alterResource(cluster, 'brokers', '', end);
    const topics = rows.map((row) => ({ ...row, topic: row.topic.name }));
    if (flags.json) return printJson({ isOnHold: !flags.execute, topics, notes });
    const advice = 'Deletion is on hold. Correct any config with klamm configs, and then add --execute.';
    await printLines([flags.execute ? 'The hold has ended.' : advice]);
  });
}
