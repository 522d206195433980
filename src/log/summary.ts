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
