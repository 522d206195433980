/** What policies may know of a segment. */
export interface SegmentSummary {
  readonly baseOffset: number;
  /** The next segment's base offset, or the log end offset. */
  readonly endOffset: number;
  readonly sizeBytes: number;
  /** -1 if no record has a timestamp. */
  readonly maxTimestamp: number;
  /** The max timestamp of the first batch; -1 if it has none, or the segment is empty. */
  readonly firstBatchTimestamp: number;
  /** The `.log` file's time. */
  readonly modifiedMs: number;
  /** When its first batch arrived, if it has been active since this start. */
  readonly firstWriteMs?: number;
}

/** What policies may know of a log. Plain data. */
export interface LogSummary {
  readonly logStartOffset: number;
  readonly lastStableOffset: number;
  readonly highWatermark: number;
  /** Oldest first, and never empty. The last is the active one. */
  readonly segments: readonly SegmentSummary[];
}

/** The time that a segment's age counts from. */
export function newestTimeOf(segment: SegmentSummary): number {
  return segment.maxTimestamp >= 0 ? segment.maxTimestamp : segment.modifiedMs;
}

/** A time by which the first batch was there, or claims to have been. A stamp in the future does not put it off. */
export function earliestTimeOf(
  segment: Pick<SegmentSummary, 'firstBatchTimestamp' | 'firstWriteMs' | 'modifiedMs'>,
): number {
  const stampedMs = segment.firstBatchTimestamp >= 0 ? segment.firstBatchTimestamp : Infinity;
  return Math.min(stampedMs, segment.firstWriteMs ?? segment.modifiedMs);
}
