import type { LogConfig } from '../../config/log-config.ts';
import type { BatchHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET, OFFSET_INDEX, TIME_INDEX } from '../format/index-format.ts';
import { ageSpanMsOf } from './max-age.ts';

export type RollReason = 'size' | 'budget' | 'age' | 'max-age' | 'index-full' | 'offset-overflow';

/** What the decision to roll needs to know of the active segment. */
export interface RollState {
  baseOffset: number;
  sizeBytes: number;
  /** The max timestamp of its first batch, or -1. */
  firstBatchTimestamp: number;
  /** When its first batch arrived. */
  firstWriteMs?: number;
  openedMs: number;
  jitterMs: number;
  offsetEntries: number;
  timeEntries: number;
  /** The size that a budget on the log directory gives its segments. */
  budgetBytes?: number | undefined;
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
  return Math.min(config.deletes && config.retentionMs < Infinity ? config.segmentMs : Infinity, ageSpanMsOf(config));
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
  if (segment.sizeBytes + batch.sizeBytes > (segment.budgetBytes ?? Infinity)) return 'budget';
  const hasTime = segment.firstBatchTimestamp >= 0;
  const ageMs = hasTime ? batch.maxTimestamp - segment.firstBatchTimestamp : nowMs - segment.openedMs;
  if (ageMs > rollAgeMsOf(config) - segment.jitterMs) return 'age';
  if (config.maxAgeMs < Infinity && spanMsWith(batch, segment, config, nowMs) > ageSpanMsOf(config)) return 'max-age';
  if (segment.offsetEntries >= Math.floor(config.segmentIndexBytes / OFFSET_INDEX.entryBytes)) return 'index-full';
  // The last slot is kept for the closing entry.
  if (segment.timeEntries >= Math.floor(config.segmentIndexBytes / TIME_INDEX.entryBytes) - 1) return 'index-full';
  return batch.lastOffset - segment.baseOffset > MAX_RELATIVE_OFFSET ? 'offset-overflow' : undefined;
}

/**
 * The time over which the segment's records would expire, by arrival or by their timestamps. Timestamps that have
 * expired, or lie ahead, must not make a segment of every batch.
 */
function spanMsWith(
  { maxTimestamp }: Pick<BatchHeader, 'maxTimestamp'>,
  { firstBatchTimestamp, openedMs, firstWriteMs = openedMs }: RollState,
  config: LogConfig,
  nowMs: number,
): number {
  const firstMs = firstBatchTimestamp < 0 ? firstWriteMs : Math.max(firstBatchTimestamp, nowMs - config.maxAgeMs);
  return Math.max(nowMs - firstWriteMs, Math.min(maxTimestamp, nowMs) - firstMs);
}
