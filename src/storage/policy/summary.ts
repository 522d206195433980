import type { GroupHold } from './group-hold.ts';

/** What policies may know of a segment. */
export interface SegmentSummary {
  readonly baseOffset: number;
  /** The next segment's base offset, or the log end offset. */
  readonly endOffset: number;
  readonly sizeBytes: number;
  /** This is -1 if no record has a timestamp. */
  readonly maxTimestamp: number;
  /** The max timestamp of the first batch; -1 if it has none, or the segment is empty. */
  readonly firstBatchTimestamp: number;
  /** The `.log` file's time. */
  readonly modifiedMs: number;
  /** When its first batch arrived, if it has been active since this start. */
  readonly firstWriteMs?: number;
  /** The times that the ages of its oldest and newest records count from, where the records have been read. */
  readonly oldestMs?: number;
  readonly newestMs?: number;
}

/** What policies may know of a log. Plain data. */
export interface LogSummary {
  readonly logStartOffset: number;
  readonly lastStableOffset: number;
  readonly highWatermark: number;
  /** The oldest comes first, and the last is the active segment, so there is always one. */
  readonly segments: readonly SegmentSummary[];
  /** Only a tiered log has this. The fields above describe its local part alone. */
  readonly remote?: RemoteSummary;
  /** Only a log with `klamm.retention.groups` has this. Policies read it through `holdOf`. */
  readonly groupHold?: GroupHold;
}

/** What compaction has to do in a remote segment, apart from its superseded records. */
export interface RemoteCleaningFacts {
  /** It has aborted records, or records without a key. */
  readonly hasWaste: boolean;
  /** It has tombstones, or many markers of transactions that have gone, that have no delete horizon yet. */
  readonly hasUnstamped: boolean;
  /** The earliest horizon of those that have one. */
  readonly horizonMs?: number;
  /** The producers with a transaction's batch after their last marker in it. */
  readonly openProducerIds: readonly number[];
}

export interface RemoteSegmentSummary extends SegmentSummary {
  /** Transaction markers are not counted. */
  readonly recordCount: number;
  /** This is set if it ends in markers or emptied batches. It has nothing to read from this offset on. */
  readonly blankFromOffset?: number;
  /** Only a segment that was written to the store for a compacted topic has this. */
  readonly cleaning?: RemoteCleaningFacts;
  /** Its records below this offset supersede none in the store. */
  readonly cleanedOffset?: number;
}

/** What policies may know of a log's remote tier. Plain data. */
export interface RemoteSummary {
  /** The log's start as clients see it. It is never above the local start for long. */
  readonly startOffset: number;
  /** Local segments that end at or below this are known to be in the store. */
  readonly uploadedOffset: number;
  /** The oldest comes first. The newest may be local too. */
  readonly segments: readonly RemoteSegmentSummary[];
  /** Why uploads or deletions are not getting through, if they are not. */
  readonly problem: string | undefined;
}

/**
 * A test broker makes a log's records older without touching the clock (testing/time-jumps.ts). Every summary of the
 * log has that applied, so a policy that takes its times from a summary needs to know nothing of it.
 */
export interface Ageing {
  apply(summary: LogSummary): LogSummary;
  /** How much older than its timestamp the record at `offset` is. With no offset, this is the most for any record. */
  agedByMs(offset?: number): number;
}

/** The segments of both tiers, each once, as one log. This is what `retention.*` applies to. */
export function acrossTiers({ remote, ...local }: LogSummary): LogSummary {
  if (!remote) return local;
  const localBase = local.segments[0]?.baseOffset ?? 0;
  const remoteOnly = remote.segments.filter((segment) => segment.baseOffset < localBase);
  return { ...local, logStartOffset: remote.startOffset, segments: [...remoteOnly, ...local.segments] };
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
