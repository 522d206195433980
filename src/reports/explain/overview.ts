import { resolveStorageConfig } from '../../config/broker-config.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { planCleaning } from '../../storage/policy/cleaning.ts';
import { heldBackBytes, uploadLag } from '../../storage/policy/retention.ts';
import { acrossTiers, earliestTimeOf } from '../../storage/policy/summary.ts';
import { type BudgetUse, readBudgets } from '../budget.ts';
import { forecastDisks, type Growth, growthOf } from '../growth.ts';
import { finiteOrNull } from '../lag.ts';
import { type SideCopies, summariseSideCopies } from '../source/side-copies.ts';
import { type NodeSource, type Question, readTopics } from '../source/source.ts';
import { type DirectoryView, type TopicTotals, type TopicView, totalsOf } from '../source/view.ts';
import { type Fate, timetableOf } from '../timetable.ts';

export interface TopicLine extends TopicTotals {
  readonly topic: string;
  readonly isInternal: boolean;
  readonly deletes: boolean;
  readonly compacts: boolean;
  /** A limit is null if it is not set, or if the topic's policy does not delete. */
  readonly retentionMs: number | null;
  readonly retentionBytes: number | null;
  readonly maxAgeMs: number | null;
  /** Retention waits for these groups, and would delete `heldBackBytes` now if it did not. */
  readonly retentionGroups: readonly string[];
  readonly heldBackBytes: number;
  readonly partitionCount: number;
  readonly offlineCount: number;
  readonly uploadLagBytes: number | null;
  /** The rate is 0 unless the topic is written to steadily. */
  readonly bytesPerSecond: number;
  readonly oldestMs: number | null;
  readonly nextDeletionAtMs: number | null;
  /** This is the ratio of the topic's dirtiest partition. */
  readonly dirtyRatio: number | null;
}

export interface DirectoryLine extends DirectoryView {
  /** Only segments count towards this size. */
  readonly sizeBytes: number;
  readonly budget: BudgetUse | null;
  /** The time is null if retention or the budget stops the topics' growth before the disk fills. */
  readonly fillsAtMs: number | null;
}

export interface Overview {
  readonly origin: NodeSource['origin'];
  readonly nowMs: number;
  readonly topicCount: number;
  /** This is one page of the topics, with the largest first. */
  readonly topics: readonly TopicLine[];
  readonly directories: readonly DirectoryLine[];
  readonly caveats: readonly string[];
}

interface Page {
  from?: number | undefined;
  limit?: number | undefined;
}

/** Adds the copies outside the logs to the overview. That is slower, since it lists every partition's directory. */
export async function explainNode(source: NodeSource, page: Page = {}): Promise<Overview & { sideCopies: SideCopies }> {
  const sideCopies = summariseSideCopies(await source.readSideCopies());
  return { ...(await overview(source, page)), sideCopies };
}

/** The overview reads no records. */
export async function overview(source: NodeSource, { from = 0, limit = Infinity }: Page = {}): Promise<Overview> {
  const topics = await readTopics(source);
  const nowMs = source.nowMs();
  const { retentionCheckIntervalMs } = resolveStorageConfig(source.layers);
  const [lines, growths]: [TopicLine[], Growth[][]] = [[], []];
  for (const topic of topics) {
    const own = topic.partitions.map((view) => growthOf(view, retentionCheckIntervalMs, nowMs));
    const line = lineOf(topic, own, nowMs);
    growths.push(own);
    lines.push(line);
    await source.pause(line.segmentCount);
  }
  const directories = source.brokers
    ? (await source.brokers.askAll(DISKS, undefined)).flatMap(({ answer }) => answer)
    : await directoryLines(source, growths.flat(), nowMs);
  return {
    origin: source.origin,
    nowMs,
    topicCount: lines.length,
    topics: lines.sort((a, b) => b.sizeBytes - a.sizeBytes).slice(from, from + limit),
    directories,
    caveats: [...source.caveats],
  };
}

async function directoryLines(source: NodeSource, growths: readonly Growth[], nowMs: number): Promise<DirectoryLine[]> {
  return forecastDisks(source.readDirectories(), growths, await readBudgets(source)).map((forecast) => ({
    ...forecast.directory,
    sizeBytes: bytesOf(forecast.growths),
    budget: forecast.budget ?? null,
    fillsAtMs: finiteOrNull(nowMs + forecast.fillMs),
  }));
}

/** A disk holds followers' replicas too, which only its own broker sees. */
export const DISKS: Question<undefined, DirectoryLine[]> = {
  name: 'disks',
  async answer({ source }) {
    const { retentionCheckIntervalMs } = resolveStorageConfig(source.layers);
    const views = (await readTopics(source)).flatMap(({ partitions }) => partitions);
    const nowMs = source.nowMs();
    return directoryLines(
      source,
      views.map((view) => growthOf(view, retentionCheckIntervalMs, nowMs)),
      nowMs,
    );
  },
};

function lineOf(
  { name, config, partitions, offline }: TopicView,
  growths: readonly Growth[],
  nowMs: number,
): TopicLine {
  const { deletes, compacts } = config;
  let [oldestMs, nextDeletionAtMs, dirtyRatio] = [Infinity, Infinity, 0];
  for (const view of partitions) {
    const { log, cleaner } = view;
    const oldest = acrossTiers(log).segments.find(({ sizeBytes }) => sizeBytes > 0);
    if (oldest) oldestMs = Math.min(oldestMs, earliestTimeOf(oldest));
    const { goesAtMs, passedAtMs, age } = timetableOf(view, nowMs)[0] as Fate;
    const expiresAtMs = age && passedAtMs < Infinity ? Math.max(nowMs, age.firstExpiryMs) : Infinity;
    nextDeletionAtMs = Math.min(nextDeletionAtMs, goesAtMs, expiresAtMs);
    dirtyRatio = Math.max(dirtyRatio, planCleaning(log, config, cleaner, nowMs).dirtyRatio);
  }
  return {
    topic: name,
    isInternal: isInternalTopic(name),
    deletes,
    compacts,
    retentionMs: deletes ? finiteOrNull(config.retentionMs) : null,
    retentionBytes: deletes ? finiteOrNull(config.retentionBytes) : null,
    maxAgeMs: finiteOrNull(config.maxAgeMs),
    retentionGroups: config.retentionGroups ?? [],
    heldBackBytes: sumOf(partitions, ({ log }) => heldBackBytes(log, config, nowMs)),
    partitionCount: partitions.length + offline.length,
    offlineCount: offline.length,
    ...totalsOf({ config, partitions }),
    uploadLagBytes: config.tiering ? sumOf(partitions, ({ log }) => uploadLag(log, config, nowMs).sizeBytes) : null,
    bytesPerSecond: Math.round(1000 * sumOf(growths, ({ bytesPerMs }) => bytesPerMs)),
    oldestMs: finiteOrNull(Math.round(oldestMs)),
    nextDeletionAtMs: finiteOrNull(Math.ceil(nextDeletionAtMs)),
    dirtyRatio: compacts ? dirtyRatio : null,
  };
}
