import { acrossTiers, earliestTimeOf, type LogSummary, newestTimeOf, type SegmentSummary } from '../log/summary.ts';
import type { TopicView } from './view.ts';

/** A whole day, so that its peak and its trough both count. */
const WINDOW_MS = 86_400_000;
/** Anything shorter is a burst, and says nothing of the days to come. */
const MIN_STEADY_MS = 600_000;

/** What a log has taken in lately, going by the segments that it still holds. */
export interface Writes {
  readonly sizeBytes: number;
  /** By offsets, so records that the cleaner has dropped still count. */
  readonly records: number;
  /** Up to the end of the window: a day, or less if the log does not reach so far back. */
  readonly spanMs: number;
  readonly lastWriteMs: number;
  /** Records have been deleted. If not, a short span means that the log was idle before it. */
  readonly isCut: boolean;
}

/** A stamp in the future does not put it off. */
export const lastWriteOf = (segment: SegmentSummary): number => Math.min(newestTimeOf(segment), segment.modifiedMs);

/** Takes each segment to have been filled evenly between its first write and its last. */
export function measureWrites(log: LogSummary, untilMs: number): Writes {
  const { segments, logStartOffset } = acrossTiers(log);
  const fromMs = untilMs - WINDOW_MS;
  let [sizeBytes, records, firstWriteMs, lastWriteMs] = [0, 0, untilMs, -Infinity];
  for (const segment of segments) {
    if (segment.sizeBytes === 0) continue;
    const [beganMs, endedMs] = [earliestTimeOf(segment), lastWriteOf(segment)];
    firstWriteMs = Math.min(firstWriteMs, beganMs);
    lastWriteMs = Math.max(lastWriteMs, endedMs);
    if (endedMs <= fromMs) continue;
    const share = beganMs >= fromMs ? 1 : (endedMs - fromMs) / (endedMs - beganMs);
    sizeBytes += share * segment.sizeBytes;
    records += share * (segment.endOffset - segment.baseOffset);
  }
  return {
    sizeBytes,
    records,
    spanMs: untilMs - Math.max(fromMs, firstWriteMs),
    lastWriteMs,
    isCut: logStartOffset > 0,
  };
}

/** The rate to forecast by. It is 0 for a log that is too new to tell, and for one whose writes have stopped. */
export function steadyBytesPerMs(log: LogSummary, nowMs: number): number {
  const { sizeBytes, spanMs, lastWriteMs } = measureWrites(log, nowMs);
  return spanMs >= MIN_STEADY_MS && nowMs - lastWriteMs <= spanMs / 2 ? sizeBytes / spanMs : 0;
}

/** The time of the last write to any of them, and no later than now. */
export function lastActivityOf(topics: readonly TopicView[], nowMs: number): number {
  const timesMs = topics.flatMap(({ partitions }) =>
    partitions.map(({ log }) => measureWrites(log, nowMs).lastWriteMs),
  );
  const lastMs = timesMs.reduce((latest, timeMs) => Math.max(latest, timeMs), -Infinity);
  return lastMs > 0 ? Math.min(lastMs, nowMs) : nowMs;
}
