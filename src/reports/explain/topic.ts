import { type CleanerConfig, resolveStorageConfig } from '../../config/broker-config.ts';
import { type LogConfig, resolveLogConfig } from '../../config/log-config.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { type BudgetUse, readBudgets, trimmed } from '../budget.ts';
import { type ConfigReport, describePolicy, parseProposal, reportConfigs, reportTopicConfig } from '../configs.ts';
import { type GroupLag, indexCommits, lagsIn } from '../lag.ts';
import { type SideCopies, summariseSideCopies } from '../source/side-copies.ts';
import { countAcrossTiers, expectTopic, type NodeSource, narrowed } from '../source/source.ts';
import {
  activeOf,
  type Commit,
  type ErasureView,
  type OfflinePartition,
  type PartitionView,
  remoteOnlyCount,
  type TopicTotals,
  totalsOf,
} from '../source/view.ts';
import { type ChangeReport, effectOf, propose } from './change.ts';
import { type CleaningReport, reportCleaning } from './cleaning.ts';
import { withTimes } from './expiry.ts';
import {
  type RemoteReport,
  type RollingReport,
  reportRemote,
  reportRolling,
  reportSegments,
  reportWaiting,
  type SegmentPage,
  type SegmentReport,
  type WaitingReport,
} from './segments.ts';

/** One report lists no more segments than this, over all its partitions. */
export const MAX_SEGMENT_ROWS = 50_000;

export interface ExplainRequest {
  readonly topic: string;
  readonly partition?: number | undefined;
  /** The report assumes these configs, such as `retention.ms=1d`. */
  readonly set?: readonly string[] | undefined;
  /** These four choose a page of partitions, and a page of each partition's segments, by index. */
  readonly from?: number | undefined;
  readonly limit?: number | undefined;
  readonly segmentsFrom?: number | undefined;
  readonly segmentsLimit?: number | undefined;
  /** A broker waits this long for records to be counted, and then responds without the counts. */
  readonly waitMs?: number | undefined;
}

export interface PartitionReport {
  readonly partition: number;
  readonly directory: string;
  readonly logStartOffset: number;
  readonly lastStableOffset: number;
  readonly endOffset: number;
  /** These bytes are on the local disk. */
  readonly sizeBytes: number;
  /** The count is null while it is running. */
  readonly records: number | null;
  readonly segmentCount: number;
  readonly segments: readonly SegmentReport[];
  readonly rolling: RollingReport | null;
  readonly cleaning: CleaningReport | null;
  readonly remote: RemoteReport | null;
  readonly waiting: WaitingReport | null;
  readonly groups: readonly GroupLag[];
  readonly damage: readonly string[];
}

export interface TopicReport extends TopicTotals {
  readonly origin: NodeSource['origin'];
  readonly nowMs: number;
  readonly topic: string;
  /** This sentence says what the topic keeps. */
  readonly policy: string;
  /** The counts and sizes are of all the partitions that were asked for, and not of the page alone. */
  readonly partitionCount: number;
  /** The count is null unless the page has every partition, and all are counted. */
  readonly records: number | null;
  /** Segments of this size are still being counted. A caller asks again until it is 0. */
  readonly uncountedBytes: number;
  readonly settings: readonly ConfigReport[];
  /** With `set`, everything else in the report is as it would be after the change. */
  readonly change: ChangeReport | null;
  readonly partitions: readonly PartitionReport[];
  readonly offline: readonly OfflinePartition[];
  /** These are the budgets of the log directories that the topic is in. */
  readonly budgets: readonly BudgetUse[];
  /** These orders to erase are not finished in the topic. */
  readonly erasures: readonly ErasureView[];
  readonly sideCopies: SideCopies;
  readonly caveats: readonly string[];
}

export async function explainTopic(source: NodeSource, request: ExplainRequest): Promise<TopicReport> {
  const { from = 0, limit = Infinity, segmentsFrom = 0, segmentsLimit = Infinity, waitMs = Infinity } = request;
  const { origin } = source;
  const layers = layersOfTopic(request.topic, source.layers);
  const commitsFor = indexCommits(await source.readCommits());
  const topic = narrowed(await expectTopic(source, request.topic), request.partition);
  const nowMs = source.nowMs();
  // A directory may hold configs that only an older Kafka allowed, and they must not make the proposal fail.
  const proposal = parseProposal(
    request.set ?? [],
    origin === 'broker' ? topic.settings : new Map(),
    layers,
    topic.name,
  );
  const own = new Map([...topic.settings, ...proposal]);
  const config = proposal.size > 0 ? resolveLogConfig(own, layers) : topic.config;
  const mark = (each: ConfigReport): ConfigReport => {
    if (proposal.has(each.name)) return { ...each, source: 'proposed' };
    return topic.areAssumed && each.source === 'topic' ? { ...each, source: 'assumed' } : each;
  };

  const budgets = await readBudgets(source);
  const proposed = proposal.size > 0 ? await propose(source, topic, config, nowMs) : undefined;
  // A running broker has done what its budget asks for.
  const after = await trimmed(
    source,
    proposed?.after ?? topic,
    proposed || origin === 'directory' ? budgets : [],
    nowMs,
  );
  const page = after.partitions.slice(from, from + limit);
  // A broker that enforces a maximum age has found its records' times already.
  const readsTimes = config.maxAgeMs < Infinity && (origin === 'directory' || proposed !== undefined);
  const [counts, effects] = await Promise.all([
    Promise.all(page.map((view) => countAcrossTiers(source, view, acrossTiers(view.log).segments, waitMs, readsTimes))),
    proposed && effectOf(source, { ...proposed, after }, waitMs),
  ]);
  const { cleaner } = resolveStorageConfig(layers);
  const partitions: PartitionReport[] = [];
  let [rowsLeft, uncountedBytes] = [MAX_SEGMENT_ROWS, effects?.uncountedBytes ?? 0];
  for (const [index, view] of page.entries()) {
    const segmentPage = { from: segmentsFrom, limit: Math.min(segmentsLimit, rowsLeft), counts: counts[index] ?? [] };
    const report = reportPartition(withTimes(view, segmentPage.counts.slice(remoteOnlyCount(view.log))), {
      cleaner,
      commits: commitsFor(view),
      page: segmentPage,
      nowMs,
    });
    partitions.push(report);
    rowsLeft -= report.segments.length;
    uncountedBytes += bytesOf(acrossTiers(view.log).segments.filter((_, place) => !segmentPage.counts[place]));
    await source.pause(view.log.segments.length);
  }

  const sideCopies = (await source.readSideCopies(topic.name)).filter(({ partition }) => {
    return partition === null || partition === (request.partition ?? partition);
  });
  const isCounted = page.length === topic.partitions.length && partitions.every(({ records }) => records !== null);
  const changed = [...proposal.keys()].map((name) => ({
    before: reportTopicConfig(name, topic.settings, layers),
    after: mark(reportTopicConfig(name, own, layers)),
  }));
  return {
    origin,
    nowMs,
    topic: topic.name,
    policy: describePolicy(after, layers),
    partitionCount: topic.partitions.length,
    ...totalsOf({ ...topic, config }),
    records: isCounted ? sumOf(partitions, ({ records }) => records ?? 0) : null,
    uncountedBytes,
    settings: reportConfigs(config, own, layers).map(mark),
    change: effects ? { settings: changed, ...effects } : null,
    partitions,
    offline: topic.offline,
    budgets: budgets.filter(({ path }) => topic.partitions.some(({ directory }) => directory === path)),
    erasures: (await source.readErasures()).filter(({ topics }) => topics.includes(topic.name)),
    sideCopies: summariseSideCopies(sideCopies),
    caveats: [...source.caveats, ...(origin === 'directory' ? directoryCaveats(config) : [])],
  };
}

function reportPartition(
  view: PartitionView,
  { cleaner, commits, page, nowMs }: { cleaner: CleanerConfig; commits: Commit[]; page: SegmentPage; nowMs: number },
): PartitionReport {
  const log = acrossTiers(view.log);
  const { counts } = page;
  const cleaning = reportCleaning(view, cleaner, nowMs);
  return {
    partition: view.partition,
    directory: view.directory,
    logStartOffset: log.logStartOffset,
    lastStableOffset: log.lastStableOffset,
    endOffset: activeOf(log).endOffset,
    sizeBytes: bytesOf(view.log.segments),
    records: counts.includes(undefined) ? null : sumOf(counts, (count) => count?.records ?? 0),
    segmentCount: log.segments.length,
    segments: reportSegments(view, cleaning, page, nowMs),
    rolling: reportRolling(view, cleaning?.rollAtMs ?? null, nowMs),
    cleaning,
    remote: reportRemote(view, nowMs),
    waiting: reportWaiting(view, nowMs),
    groups: lagsIn(view, commits, nowMs),
    damage: [...new Set([...view.damage, ...counts.flatMap((count) => count?.damage ?? [])])],
  };
}

function directoryCaveats({ compacts, maxCompactionLagMs, maxAgeMs, retentionGroups }: LogConfig): string[] {
  const quiet =
    'On a topic that gets no writes, Klamm acts on max.compaction.lag.ms as shown. Kafka waits for a write.';
  return [
    'Dates hold only while a broker runs on this directory. It acts at its first check from each date on.',
    ...(compacts && maxCompactionLagMs < Infinity ? [quiet] : []),
    ...(maxAgeMs < Infinity || retentionGroups
      ? ['Kafka ignores the klamm.retention configs. They hold only under Klamm.']
      : []),
  ];
}
