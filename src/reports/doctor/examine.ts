import { resolveStorageConfig } from '../../config/broker-config.ts';
import { sumOf } from '../../platform/lists.ts';
import { readBudgets } from '../budget.ts';
import { forecastDisks, type Growth, growthOf, lastActivityOf } from '../growth.ts';
import { expectTopic, type NodeSource, narrowed, type Question, readTopics } from '../source/source.ts';
import type { DirectoryView, TopicView } from '../source/view.ts';
import { budgetTroubles } from './budget-checks.ts';
import {
  absentBrokers,
  clusterTroubles,
  knownDamage,
  offlineDirectory,
  offlinePartitions,
  outOfTouch,
  unknownEnds,
} from './cluster-checks.ts';
import { diskFills, limitsExceedDisk } from './disk-checks.ts';
import type { CheckContext, Finding, FindingKind } from './finding.ts';
import { hangingTransactions, laggingGroups } from './group-checks.ts';
import { hotPartition, smallSegments } from './layout-checks.ts';
import { maxAgeOverdue, unfinishedErasures, waitingGroups } from './promise-checks.ts';
import { remoteDamage, remoteStorageOff, uploadsBehind } from './remote-checks.ts';
import {
  brokersDisagree,
  deletionHeld,
  futureTimestamps,
  quietCompacted,
  retentionOnCompacted,
  sizeOnlyRetention,
  tricklePastRetention,
  uncleanable,
} from './retention-checks.ts';

/** One bad default can bring the same finding for every topic. */
const MAX_FINDINGS_OF_A_KIND = 50;

type Check = (topic: TopicView, context: CheckContext) => Finding | Finding[] | undefined;

/** In a cluster, each broker runs these on its own replicas. */
const REPLICA_CHECKS: readonly Check[] = [unknownEnds, knownDamage, uncleanable, remoteStorageOff];
/** These look at each partition once, as its leader has it. */
const TOPIC_CHECKS: readonly Check[] = [
  remoteDamage,
  uploadsBehind,
  futureTimestamps,
  sizeOnlyRetention,
  retentionOnCompacted,
  tricklePastRetention,
  quietCompacted,
  smallSegments,
  hotPartition,
];

export interface DoctorReport {
  readonly origin: NodeSource['origin'];
  readonly nowMs: number;
  readonly topicCount: number;
  readonly partitionCount: number;
  /** Critical findings come first, with a disk's at the top. The rest are sorted by when they are due. */
  readonly findings: readonly Finding[];
  /** This counts the findings of each kind that were too many to list. */
  readonly omitted: Partial<Record<FindingKind, number>>;
  readonly caveats: readonly string[];
}

const DIRECTORY_CAVEAT =
  'A directory does not show whether the cleaner has failed, and the doctor checks no checksums. `klamm verify` finds damage.';

type Only = { topic: string; partition?: number | undefined } | undefined;
type Found = (Finding | Finding[] | undefined)[];

function contextOf(source: NodeSource, topics: readonly TopicView[], directories: DirectoryView[]): CheckContext {
  const { layers, origin } = source;
  const nowMs = source.nowMs();
  const activeUntilMs = origin === 'broker' ? nowMs : lastActivityOf(topics, nowMs);
  return { origin, layers, storage: resolveStorageConfig(layers), directories, nowMs, activeUntilMs };
}

const run = (checks: readonly Check[], topic: TopicView, context: CheckContext): Finding[] =>
  checks.flatMap((check) => check(topic, context) ?? []).map((finding) => ({ ...finding, topic: topic.name }));

/** Checks what one node holds: its replicas and its disks. */
async function examineReplicas(source: NodeSource, topics: readonly TopicView[], only: Only) {
  const context = contextOf(source, topics, source.readDirectories());
  const directories = only ? [] : context.directories;
  const offlinePaths = new Set(directories.flatMap(({ path, failure }) => (failure === undefined ? [] : [path])));
  const found: Found = directories.map((each) => offlineDirectory(each, topics));
  const checks = [(topic: TopicView) => offlinePartitions(topic, offlinePaths), ...REPLICA_CHECKS];
  const growths: Growth[][] = [];
  for (const topic of topics) {
    found.push(await maxAgeOverdue(source, topic, context), run(checks, topic, context));
    growths.push(
      topic.partitions.map((view) => growthOf(view, context.storage.retentionCheckIntervalMs, context.nowMs)),
    );
    await source.pause(sumOf(topic.partitions, ({ log }) => log.segments.length));
  }
  const budgets = only ? [] : await readBudgets(source);
  for (const forecast of forecastDisks(directories, growths.flat(), budgets))
    found.push((await diskFills(source, forecast, topics, context)) ?? limitsExceedDisk(forecast, topics, context));
  for (const use of budgets)
    found.push(await budgetTroubles(source, use, { topics, growths: growths.flat() }, context));
  found.push(await unfinishedErasures(source, only?.topic, context), outOfTouch(source.cluster));
  return { findings: found.flatMap((each) => each ?? []), directories: [...context.directories] };
}

export const EXAMINE_REPLICAS: Question<Only, Awaited<ReturnType<typeof examineReplicas>>> = {
  name: 'examine-replicas',
  async answer({ source }, only) {
    const { nodeId: brokerId } = source;
    const examined = await examineReplicas(source, await readTopics(source, only && [only.topic]), only);
    const findings = examined.findings.map((finding) => {
      const title = finding.kind === 'etcd-unreachable' ? finding.title : `Broker ${brokerId}: ${finding.title}`;
      return { ...finding, brokerId, title };
    });
    return { ...examined, findings };
  },
};

/** With `only`, the checks cover that topic or partition, and not the disks. */
export async function examine(source: NodeSource, only?: Only): Promise<DoctorReport> {
  const { brokers, origin } = source;
  // Commits are read first, so that none lies beyond the end of a log merely because that has grown.
  const commits = await source.readCommits();
  const topics = only ? [narrowed(await expectTopic(source, only.topic), only.partition)] : await readTopics(source);
  const nodes = brokers
    ? (await brokers.askAll(EXAMINE_REPLICAS, only, { commits, onlyPartition: only?.partition })).map(
        ({ answer }) => answer,
      )
    : [await examineReplicas(source, topics, only)];
  const context = contextOf(
    source,
    topics,
    nodes.flatMap(({ directories }) => directories),
  );
  const { nowMs } = context;
  const found: Found = nodes.map(({ findings }) => findings);
  for (const topic of topics) {
    found.push(await waitingGroups(source, topic, context), run(TOPIC_CHECKS, topic, context));
    await source.pause(sumOf(topic.partitions, ({ log }) => log.segments.length));
  }
  found.push(clusterTroubles(source.cluster, topics), deletionHeld(context), brokersDisagree(context));
  found.push(await hangingTransactions(source, topics, context), await laggingGroups(source, topics, commits, context));
  found.push(absentBrokers(brokers?.absent));

  const shareGroups = new Set(
    commits.flatMap(({ group, finishedCount }) => (finishedCount === undefined ? [] : group)),
  );
  const counts = new Map<FindingKind, number>();
  const findings = found
    .flatMap((each) => each ?? [])
    .sort(byUrgency)
    .filter(({ kind }) => {
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return (counts.get(kind) ?? 0) <= MAX_FINDINGS_OF_A_KIND;
    })
    .map((finding) => withShareTool(finding, shareGroups));
  const excess = [...counts].map(([kind, count]) => [kind, count - MAX_FINDINGS_OF_A_KIND] as const);
  return {
    origin,
    nowMs,
    topicCount: topics.length,
    partitionCount: sumOf(topics, ({ partitions, offline }) => partitions.length + offline.length),
    findings,
    omitted: Object.fromEntries(excess.filter(([, count]) => count > 0)),
    caveats: [...source.caveats, ...(origin === 'directory' ? [DIRECTORY_CAVEAT] : [])],
  };
}

/** The command for share groups takes the same flags as the one for consumer groups. */
function withShareTool(finding: Finding, shareGroups: ReadonlySet<string>): Finding {
  const adapt = (command: readonly string[]): string[] =>
    command[1] === 'consumer-groups' && shareGroups.has(command[command.indexOf('--group') + 1] ?? '')
      ? command.with(1, 'share-groups')
      : [...command];
  return { ...finding, fixes: finding.fixes.map((each) => ({ ...each, commands: each.commands.map(adapt) })) };
}

function byUrgency(a: Finding, b: Finding): number {
  // A full disk is the cause of other findings.
  const rankOf = ({ severity, kind }: Finding): number => (severity === 'critical' ? Number(kind !== 'disk-fills') : 2);
  return rankOf(a) - rankOf(b) || (a.dueAtMs ?? 0) - (b.dueAtMs ?? 0);
}
