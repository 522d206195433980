import type { LogConfig } from '../../config/log-config.ts';
import type { BatchHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET, OFFSET_INDEX, TIME_INDEX } from '../format/index-format.ts';

export type RollReason = 'size' | 'age' | 'index-full' | 'offset-overflow';

/** What the decision to roll needs to know of the active segment. */
export interface RollState {
  baseOffset: number;
  sizeBytes: number;
  /** The max timestamp of its first batch, or -1. */
  firstBatchTimestamp: number;
  openedMs: number;
  jitterMs: number;
  offsetEntries: number;
  timeEntries: number;
}

/** The most time that a segment spans, before jitter. */
export function rollAgeMsOf(config: LogConfig): number {
  return config.compacts ? Math.min(config.segmentMs, config.maxCompactionLagMs) : config.segmentMs;
}

/**
 * The most time that the cleaner puts into one segment. A segment expires by its newest record, so with no limit a cold
 * key would be merged into ever younger segments, and stay for ever.
 */
export function mergeSpanMsOf(config: LogConfig): number {
  return config.deletes && config.retentionMs < Infinity ? config.segmentMs : Infinity;
}

/** Why `batch` must begin a new segment, if it must. Age is measured between records, not by the clock. */
export function planRoll(
  segment: RollState,
  batch: Pick<BatchHeader, 'sizeBytes' | 'maxTimestamp' | 'lastOffset'>,
  config: LogConfig,
  nowMs: number,
): RollReason | undefined {
  if (segment.sizeBytes === 0) return undefined;
  if (segment.sizeBytes + batch.sizeBytes > config.segmentBytes) return 'size';
  const hasTime = segment.firstBatchTimestamp >= 0;
  const ageMs = hasTime ? batch.maxTimestamp - segment.firstBatchTimestamp : nowMs - segment.openedMs;
  if (ageMs > rollAgeMsOf(config) - segment.jitterMs) return 'age';
  if (segment.offsetEntries >= Math.floor(config.segmentIndexBytes / OFFSET_INDEX.entryBytes)) return 'index-full';
  // The last slot is kept for the closing entry.
  if (segment.timeEntries >= Math.floor(config.segmentIndexBytes / TIME_INDEX.entryBytes) - 1) return 'index-full';
  return batch.lastOffset - segment.baseOffset > MAX_RELATIVE_OFFSET ? 'offset-overflow' : undefined;
}
