import { type CleanerConfig, resolveStorageConfig } from '../../config/broker-config.ts';
import { type LogConfig, resolveLogConfig } from '../../config/log-config.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { bytesOf, groupBy, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { type BudgetUse, readBudgets, trimmed } from '../budget.ts';
import { type ConfigReport, describePolicy, parseProposal, reportConfigs, reportTopicConfig } from '../configs.ts';
import { type GroupLag, indexCommits, lagsIn } from '../lag.ts';
import { type SideCopies, summariseSideCopies } from '../source/side-copies.ts';
import {
  type Brokers,
  countAcrossTiers,
  expectTopic,
  type NodeSource,
  narrowed,
  type Question,
} from '../source/source.ts';
import {
  activeOf,
  type Commit,
  type ErasureView,
  type OfflinePartition,
  type PartitionView,
  remoteOnlyCount,
  type TopicTotals,
  type TopicView,
  totalsOf,
} from '../source/view.ts';
import { type ChangeReport, effectOf, propose, sumEffects, unseenCaveats, unseenGroupCaveats } from './change.ts';
import { type CleaningReport, reportCleaning } from './cleaning.ts';
import { withTimes } from './expiry.ts';
import {
  type RemainsReport,
  type RemoteReport,
  type RollingReport,
  reportRemains,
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

export interface ReplicaReport {
  readonly brokerId: number;
  readonly role: 'leader' | 'in-sync' | 'out-of-sync';
  /** This is null if the broker is absent, or cannot read its replica. */
  readonly log: { readonly endOffset: number; readonly sizeBytes: number; readonly damage: readonly string[] } | null;
}

export interface PartitionReport {
  readonly partition: number;
  /** In a cluster, the rest of the report is of this broker's replica. */
  readonly brokerId?: number;
  /** Only a report on a whole cluster has these. */
  readonly replicas?: readonly ReplicaReport[];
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
  readonly remains: RemainsReport | null;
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
  const topic = narrowed(await expectTopic(source, request.topic), request.partition);
  const report = await (source.brokers
    ? explainAcross(source, source.brokers, topic, request)
    : explainHere(source, topic, request));
  const sideCopies = (await source.readSideCopies(topic.name)).filter(({ partition }) => {
    return partition === null || partition === (request.partition ?? partition);
  });
  const unseen = report.change
    ? report.offline.map(({ partition }) => dirNameOf({ topic: topic.name, partition }))
    : [];
  return {
    ...report,
    erasures: (await source.readErasures()).filter(({ topics }) => topics.includes(topic.name)),
    sideCopies: summariseSideCopies(sideCopies),
    caveats: [
      ...source.caveats,
      ...unseenCaveats(unseen),
      ...(report.change?.deletedSegments ? unseenGroupCaveats(source) : []),
      ...report.caveats,
    ],
  };
}

type LogsReport = Omit<TopicReport, 'erasures' | 'sideCopies'>;

/** The partitions that one broker explains, and the page among them. */
interface Share {
  readonly partitions: readonly number[];
  readonly from: number;
  readonly limit: number;
}

/** Only a leader knows its configs, its checks and its budget, so a preview is made where the deletion would be. */
export const EXPLAIN_SHARE: Question<
  { request: ExplainRequest; shares: Map<number, Share> },
  { report: LogsReport; logs: Map<number, ReplicaReport['log']> }
> = {
  name: 'explain-share',
  async answer({ source }, { request, shares }) {
    const { partitions, ...page } = shares.get(source.nodeId) ?? { partitions: [] };
    const topic = await expectTopic(source, request.topic);
    const chosen = new Set(partitions);
    const isChosen = ({ partition }: { partition: number }): boolean => chosen.has(partition);
    const share = { ...topic, partitions: topic.partitions.filter(isChosen) };
    const logs = topic.partitions.map(({ partition, log, damage }) => {
      return [partition, { endOffset: activeOf(log).endOffset, sizeBytes: bytesOf(log.segments), damage }] as const;
    });
    const report = await explainHere(source, share, { ...request, ...page }, topic);
    return { report: { ...report, offline: topic.offline.filter(isChosen) }, logs: new Map(logs) };
  },
};

async function explainAcross(
  source: NodeSource,
  brokers: Brokers,
  topic: TopicView,
  request: ExplainRequest,
): Promise<LogsReport> {
  const { from = 0, limit = Infinity } = request;
  const ranked = topic.partitions.map(({ partition, brokerId = -1 }, rank) => ({ partition, brokerId, rank }));
  const shares = new Map<number, Share>();
  for (const [brokerId, own] of groupBy(ranked, (each) => each.brokerId)) {
    const below = (end: number): number => own.filter(({ rank }) => rank < end).length;
    const partitions = own.map(({ partition }) => partition);
    shares.set(brokerId, { partitions, from: below(from), limit: below(from + limit) - below(from) });
  }
  const commits = (await source.readCommits()).filter((commit) => commit.topic === topic.name);
  const answers = await brokers.askAll(EXPLAIN_SHARE, { request, shares }, { commits });
  const byBroker = new Map(answers.map(({ brokerId, answer }) => [brokerId, answer]));
  const own = byBroker.get(source.nodeId)?.report as LogsReport;
  const reports = answers.map(({ answer }) => answer.report);
  const lost = ranked.flatMap(({ partition, brokerId }) => {
    const cause = `Broker ${brokerId} ${brokers.absent.get(brokerId)}.`;
    return byBroker.has(brokerId) ? [] : { partition, directory: undefined, cause };
  });
  const placements = new Map(topic.placements?.map((placement) => [placement.partition, placement]));
  const replicasOf = (partition: number): ReplicaReport[] => {
    const { replicas = [], isr = [], leader } = placements.get(partition) ?? {};
    return replicas.map((brokerId) => ({
      brokerId,
      role: brokerId === leader ? 'leader' : isr.includes(brokerId) ? 'in-sync' : 'out-of-sync',
      log: byBroker.get(brokerId)?.logs.get(partition) ?? null,
    }));
  };
  const byNumber = (a: { partition: number }, b: { partition: number }): number => a.partition - b.partition;
  let rowsLeft = MAX_SEGMENT_ROWS;
  const partitions = reports
    .flatMap((report) => report.partitions)
    .sort(byNumber)
    .map((each) => {
      const segments = each.segments.slice(0, rowsLeft);
      rowsLeft -= segments.length;
      return { ...each, segments, replicas: replicasOf(each.partition) };
    });
  const total = (
    name: 'partitionCount' | 'segmentCount' | 'sizeBytes' | 'remoteBytes' | 'records' | 'uncountedBytes',
  ) => sumOf(reports, (report) => report[name] ?? 0);
  return {
    ...own,
    partitionCount: total('partitionCount'),
    segmentCount: total('segmentCount'),
    sizeBytes: total('sizeBytes'),
    remoteBytes: reports.some(({ remoteBytes }) => remoteBytes !== null) ? total('remoteBytes') : null,
    records: reports.some(({ records }) => records === null) ? null : total('records'),
    uncountedBytes: total('uncountedBytes'),
    change: own.change && { ...own.change, ...sumEffects(reports.flatMap(({ change }) => change ?? [])) },
    partitions,
    offline: [...topic.offline, ...lost, ...reports.flatMap(({ offline }) => offline)].sort(byNumber),
    budgets: reports.flatMap(({ budgets }) => budgets),
  };
}

/** `held` is the topic with all the replicas that are here. */
async function explainHere(
  source: NodeSource,
  topic: TopicView,
  request: ExplainRequest,
  held = topic,
): Promise<LogsReport> {
  const { from = 0, limit = Infinity, segmentsFrom = 0, segmentsLimit = Infinity, waitMs = Infinity } = request;
  const { origin } = source;
  const layers = layersOfTopic(request.topic, source.layers);
  const commitsFor = indexCommits(await source.readCommits());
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
    budgets: budgets.filter(({ path }) => held.partitions.some(({ directory }) => directory === path)),
    caveats: origin === 'directory' ? directoryCaveats(config) : [],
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
    ...(view.brokerId !== undefined && { brokerId: view.brokerId }),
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
    remains: reportRemains(view, cleaning, counts, nowMs),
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
