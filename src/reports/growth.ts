// How fast each log is written, and when each log directory fills if every partition keeps that rate until its
// retention limits it.
import { bytesOf, sumOf } from '../platform/lists.ts';
import { heldBackBytes } from '../storage/policy/retention.ts';
import { acrossTiers, earliestTimeOf, newestTimeOf, type SegmentSummary } from '../storage/policy/summary.ts';
import type { BudgetUse } from './budget.ts';
import { sizePartition } from './plan/partition-size.ts';
import { type DirectoryView, localConfigOf, type PartitionView, type TopicView } from './source/view.ts';

/** The window is a whole day, so that the day's peak and its trough both count. */
const WINDOW_MS = 86_400_000;
/** Writes over a shorter time are a burst, and say nothing of the days to come. */
const MIN_STEADY_MS = 600_000;

/** What a log has taken in lately, going by the segments that it still holds. */
export interface Writes {
  readonly sizeBytes: number;
  /** Records are counted by offsets, so those that the cleaner has dropped still count. */
  readonly records: number;
  /** The span ends with the window. It is a day, or less if the log does not reach so far back. */
  readonly spanMs: number;
  readonly lastWriteMs: number;
  /** The log's first records are gone. Otherwise a short span means that the log was idle before it. */
  readonly isStartDeleted: boolean;
}

/** The file's time bounds the result, so that a timestamp in the future does not move the last write. */
export const lastWriteOf = (segment: SegmentSummary): number => Math.min(newestTimeOf(segment), segment.modifiedMs);

type Measured = Pick<PartitionView, 'log' | 'cleaner'>;

/** Takes each segment to have been filled evenly between its first write and its last. */
export function measureWrites({ log, cleaner }: Measured, untilMs: number): Writes {
  const { segments, logStartOffset } = acrossTiers(log);
  const fromMs = untilMs - WINDOW_MS;
  let [sizeBytes, records, firstWriteMs, lastWriteMs] = [0, 0, untilMs, -Infinity];
  for (const segment of segments) {
    if (segment.sizeBytes === 0) continue;
    // The cleaner may have dropped a segment's first batches, so a clean one is dated by the end of the one before.
    const isClean = segment.baseOffset < (cleaner.firstDirtyOffset ?? 0);
    const [beganMs, endedMs] = [isClean ? lastWriteMs : earliestTimeOf(segment), lastWriteOf(segment)];
    lastWriteMs = Math.max(lastWriteMs, endedMs);
    firstWriteMs = Math.min(firstWriteMs, beganMs === -Infinity ? endedMs : beganMs);
    if (endedMs <= fromMs || beganMs === -Infinity) continue;
    const share = beganMs >= fromMs ? 1 : (endedMs - fromMs) / (endedMs - beganMs);
    sizeBytes += share * segment.sizeBytes;
    records += share * (segment.endOffset - segment.baseOffset);
  }
  const isStartDeleted = logStartOffset > 0 || (cleaner.firstDirtyOffset ?? 0) > 0;
  return { sizeBytes, records, spanMs: untilMs - Math.max(fromMs, firstWriteMs), lastWriteMs, isStartDeleted };
}

/** Gives the rate to forecast by. It is 0 for a log that is too new to tell, or whose writes have stopped. */
export function steadyBytesPerMs(view: Measured, nowMs: number): number {
  const { sizeBytes, spanMs, lastWriteMs } = measureWrites(view, nowMs);
  return spanMs >= MIN_STEADY_MS && nowMs - lastWriteMs <= spanMs / 2 ? sizeBytes / spanMs : 0;
}

/** Gives the time of the last write to any of the topics, and no later than now. */
export function lastActivityOf(topics: readonly TopicView[], nowMs: number): number {
  const timesMs = topics.flatMap(({ partitions }) => partitions.map((view) => measureWrites(view, nowMs).lastWriteMs));
  const lastMs = timesMs.reduce((latest, timeMs) => Math.max(latest, timeMs), -Infinity);
  return lastMs > 0 ? Math.min(lastMs, nowMs) : nowMs;
}

/** Today's rate says nothing about times beyond this. */
const HORIZON_MS = 3650 * 86_400_000;

export interface Growth {
  readonly view: PartitionView;
  readonly sizeBytes: number;
  readonly bytesPerMs: number;
  /** The log grows by this much more before retention or the cleaner limits it. */
  readonly headroomBytes: number;
}

export function growthOf(view: PartitionView, checkIntervalMs: number, nowMs: number): Growth {
  const { log } = view;
  const config = localConfigOf(view.config);
  const sizeBytes = bytesOf(log.segments);
  const bytesPerMs = steadyBytesPerMs(view, nowMs);
  if (bytesPerMs === 0) return { view, sizeBytes, bytesPerMs, headroomBytes: 0 };
  // Nothing leaves the disk before it is uploaded.
  if (log.remote?.problem !== undefined) return { view, sizeBytes, bytesPerMs, headroomBytes: Infinity };
  // A group that holds back records already is taken to read no more.
  const isStuck = heldBackBytes(log, view.config, nowMs) > 0;
  const limits = isStuck && !config.tiering ? { ...config, deletes: false } : config;
  // A compacted log is taken to gain no new keys.
  const keptBytes = bytesOf(log.segments.filter(({ endOffset }) => endOffset <= (view.cleaner.firstDirtyOffset ?? 0)));
  const { peakBytes } = sizePartition({ config: limits, bytesPerMs, keptBytes, checkIntervalMs, cleanerBackoffMs: 0 });
  return { view, sizeBytes, bytesPerMs, headroomBytes: Math.max(0, peakBytes - sizeBytes) };
}

/** Gives the time until the logs have grown by `usableBytes` in all, or Infinity if they level off sooner. */
export function timeToFillMs(growths: readonly Growth[], usableBytes: number): number {
  const growing = growths
    .filter(({ headroomBytes }) => headroomBytes > 0)
    .map((growth) => ({ ...growth, levelsOffMs: growth.headroomBytes / growth.bytesPerMs }))
    .sort((a, b) => a.levelsOffMs - b.levelsOffMs || 0);
  let [leftBytes, bytesPerMs] = [usableBytes, sumOf(growing, (growth) => growth.bytesPerMs)];
  for (const growth of growing) {
    const fillMs = leftBytes / bytesPerMs;
    if (fillMs <= growth.levelsOffMs) return fillMs < HORIZON_MS ? Math.round(fillMs) : Infinity;
    leftBytes -= growth.headroomBytes;
    bytesPerMs -= growth.bytesPerMs;
  }
  return Infinity;
}

export interface DiskForecast {
  readonly directory: DirectoryView;
  readonly growths: readonly Growth[];
  readonly budget: BudgetUse | undefined;
  readonly fillMs: number;
}

export function forecastDisks(
  directories: readonly DirectoryView[],
  all: readonly Growth[],
  budgets: readonly BudgetUse[],
): DiskForecast[] {
  return directories.map((directory) => {
    const growths = all.filter(({ view }) => view.directory === directory.path);
    const budget = budgets.find(({ path }) => path === directory.path);
    const isBounded = budget !== undefined && budget.maxBytes - budget.usedBytes < directory.usableBytes;
    return {
      directory,
      growths,
      budget,
      fillMs: directory.failure || isBounded ? Infinity : timeToFillMs(growths, directory.usableBytes),
    };
  });
}
