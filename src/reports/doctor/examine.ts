import { resolveStorageConfig } from '../../config/broker-config.ts';
import { sumOf } from '../../platform/lists.ts';
import { readBudgets } from '../budget.ts';
import { forecastDisks, type Growth, growthOf, lastActivityOf } from '../growth.ts';
import { expectTopic, type NodeSource, narrowed, readTopics } from '../source/source.ts';
import type { TopicView } from '../source/view.ts';
import { budgetTroubles } from './budget-checks.ts';
import { clusterTroubles, knownDamage, offlineDirectory, offlinePartitions, unknownEnds } from './cluster-checks.ts';
import { diskFills } from './disk-checks.ts';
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

const TOPIC_CHECKS: readonly ((topic: TopicView, context: CheckContext) => Finding | Finding[] | undefined)[] = [
  unknownEnds,
  knownDamage,
  uncleanable,
  remoteStorageOff,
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

/** With `only`, the checks cover that topic or partition, and not the disks. */
export async function examine(
  source: NodeSource,
  only?: { topic: string; partition?: number | undefined },
): Promise<DoctorReport> {
  const topics = only ? [narrowed(await expectTopic(source, only.topic), only.partition)] : await readTopics(source);
  const { layers, origin } = source;
  const nowMs = source.nowMs();
  const activeUntilMs = origin === 'broker' ? nowMs : lastActivityOf(topics, nowMs);
  const context = {
    origin,
    layers,
    storage: resolveStorageConfig(layers),
    directories: source.readDirectories(),
    nowMs,
    activeUntilMs,
  };
  const directories = only ? [] : context.directories;
  const offlinePaths = new Set(directories.flatMap(({ path, failure }) => (failure === undefined ? [] : [path])));

  const found: (Finding | Finding[] | undefined)[] = directories.map((each) => offlineDirectory(each, topics));
  const growths: Growth[][] = [];
  for (const topic of topics) {
    const own = [
      ...offlinePartitions(topic, offlinePaths),
      ...TOPIC_CHECKS.flatMap((check) => check(topic, context) ?? []),
    ];
    found.push(await waitingGroups(source, topic, context), await maxAgeOverdue(source, topic, context));
    found.push(own.map((finding) => ({ ...finding, topic: topic.name })));
    growths.push(topic.partitions.map((view) => growthOf(view, context.storage.retentionCheckIntervalMs, nowMs)));
    await source.pause(sumOf(topic.partitions, ({ log }) => log.segments.length));
  }
  const budgets = only ? [] : await readBudgets(source);
  for (const forecast of forecastDisks(directories, growths.flat(), budgets))
    found.push(await diskFills(source, forecast, topics, context));
  for (const use of budgets)
    found.push(await budgetTroubles(source, use, { topics, growths: growths.flat() }, context));
  found.push(await unfinishedErasures(source, only?.topic, context));
  found.push(clusterTroubles(source.cluster, topics), deletionHeld(context), brokersDisagree(context));
  found.push(await hangingTransactions(source, topics, context), await laggingGroups(source, topics, context));

  const commits = await source.readCommits();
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

/** Kafka's tool for share groups takes the same flags as the one for consumer groups. */
function withShareTool(finding: Finding, shareGroups: ReadonlySet<string>): Finding {
  const adapt = (command: readonly string[]): string[] =>
    command[1] === 'consumer-groups' && shareGroups.has(command[command.indexOf('--group') + 1] ?? '')
      ? ['kafka-share-groups.sh', ...command.slice(2)]
      : [...command];
  return { ...finding, fixes: finding.fixes.map((each) => ({ ...each, commands: each.commands.map(adapt) })) };
}

function byUrgency(a: Finding, b: Finding): number {
  // A full disk is the cause of other findings.
  const rankOf = ({ severity, kind }: Finding): number => (severity === 'critical' ? Number(kind !== 'disk-fills') : 2);
  return rankOf(a) - rankOf(b) || (a.dueAtMs ?? 0) - (b.dueAtMs ?? 0);
}
