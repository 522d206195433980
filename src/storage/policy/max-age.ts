// `klamm.retention.max.ms`. A record expires once it is older than that, by its timestamp or by its arrival. The log's
// start follows at once, and the bytes have a grace period, which is spent like this:
//
//   0 to 1/2      A segment spans no more than this, so under steady traffic it expires whole and is deleted.
//   3/4           A segment that still has an expired record is rewritten without it. If it is compacted and tiered, at 3/5,
//                 or at 1/4 for an object behind younger ones.
//   1             The bytes are gone.

import type { LogConfig } from '../../config/log-config.ts';
import { earliestTimeOf, type LogSummary, newestTimeOf, type SegmentSummary } from './summary.ts';

const MIN_GRACE_MS = 5000;

export type AgedSummary = SegmentSummary & { readonly oldestMs?: number; readonly newestMs?: number };

type AgeLimit = Pick<LogConfig, 'maxAgeMs'>;

/** A record's bytes are gone this long after it has expired. */
export function graceMsOf({ maxAgeMs }: AgeLimit): number {
  return Math.max(maxAgeMs / 100, MIN_GRACE_MS);
}

/** The most time that a segment should span. It is Infinity without a maximum age. */
export function ageSpanMsOf(config: AgeLimit): number {
  return graceMsOf(config) / 2;
}

/** The first moment at which a record whose age counts from `timeMs` has expired. */
export function expiryOf(timeMs: number, { maxAgeMs }: AgeLimit): number {
  return timeMs + maxAgeMs + 1;
}

/** When a file whose oldest record's age counts from `oldestMs` must be rewritten, unless it has been deleted. */
export function purgeTimeOf(oldestMs: number, config: LogConfig, { isBehindYounger = false } = {}): number {
  // There the store, the leader and the followers have to go one after another.
  const isChained = config.compacts && config.tiering !== undefined;
  // Behind younger objects it will not be deleted in time, and each of those may have to be rewritten first.
  const chainedShare = isBehindYounger ? 0.25 : 0.6;
  return expiryOf(oldestMs, config) + graceMsOf(config) * (isChained ? chainedShare : 0.75);
}

/**
 * The active segment is not rolled for its expired records before this, or a stream of records that arrive expired
 * would make a segment of every batch. A clock that has been set back must not put that off.
 */
export function closingTimeOf(
  { firstWriteMs }: Pick<SegmentSummary, 'firstWriteMs'>,
  config: AgeLimit,
  nowMs: number,
): number {
  return firstWriteMs === undefined || firstWriteMs > nowMs ? -Infinity : firstWriteMs + ageSpanMsOf(config);
}

export type MaxAgeVerdict = {
  baseOffset: number;
  /** When its oldest record expires. */
  firstExpiryMs: number;
  /** When the last of its records does. */
  lastExpiryMs: number;
  /** When it is rewritten, unless it has been deleted by then. */
  purgeAtMs: number;
} & (
  | { action: 'delete'; reason: 'past-max-age' }
  /** It is rewritten without its expired records. */
  | { action: 'purge'; reason: 'spans-max-age' | 'behind-younger-records' }
  /** At `dueAtMs` it is deleted or rewritten. That is Infinity if time is not enough. */
  | { action: 'keep'; reason: KeepReason; dueAtMs: number }
);

type KeepReason = 'no-max-age' | 'empty' | 'too-young' | 'in-grace' | 'deletion-held' | 'not-below-high-watermark';

/**
 * Gives one verdict for each segment, whatever the cleanup policy. For both tiers, pass `acrossTiers(log)`. A segment
 * whose records have not been read is judged by its first batch and its largest timestamp, which is only an estimate.
 */
export function planMaxAge(log: LogSummary, config: LogConfig, nowMs: number): MaxAgeVerdict[] {
  /** When the log's start passes the segment at hand. */
  let passedAtMs = -Infinity;
  return log.segments.map((segment: AgedSummary): MaxAgeVerdict => {
    const { baseOffset, endOffset, sizeBytes } = segment;
    const oldestMs = oldestTimeOf(segment);
    const firstExpiryMs = expiryOf(oldestMs, config);
    const lastExpiryMs = expiryOf(segment.newestMs ?? newestAgeTimeOf(segment, config), config);
    const closesAtMs = segment === log.segments.at(-1) ? closingTimeOf(segment, config, nowMs) : -Infinity;
    const purgeAtMs = Math.max(purgeTimeOf(oldestMs, config), closesAtMs);
    const times = { baseOffset, firstExpiryMs, lastExpiryMs, purgeAtMs };
    const keep = (reason: KeepReason, dueAtMs = Infinity): MaxAgeVerdict => ({
      ...times,
      action: 'keep',
      reason,
      dueAtMs,
    });
    if (config.maxAgeMs === Infinity) return keep('no-max-age');
    if (sizeBytes === 0) return keep('empty');
    const isAtFront = passedAtMs <= nowMs;
    if (endOffset > log.logStartOffset) passedAtMs = Math.max(passedAtMs, lastExpiryMs);
    const dueAtMs = Math.min(Math.max(passedAtMs, closesAtMs), purgeAtMs);
    if (config.isDeletionHeld) return keep('deletion-held');
    if (dueAtMs > nowMs) return keep(firstExpiryMs > nowMs ? 'too-young' : 'in-grace', dueAtMs);
    if (baseOffset >= log.highWatermark) return keep('not-below-high-watermark');
    if (passedAtMs <= nowMs && endOffset <= log.highWatermark)
      return { ...times, action: 'delete', reason: 'past-max-age' };
    return { ...times, action: 'purge', reason: isAtFront ? 'spans-max-age' : 'behind-younger-records' };
  });
}

/**
 * A time by which all of a segment's records had arrived. A file's time can be set to anything, so it is not believed
 * to be further before a timestamp than the broker would have accepted.
 */
export function arrivalBoundOf(
  { modifiedMs, maxTimestamp }: Pick<SegmentSummary, 'modifiedMs' | 'maxTimestamp'>,
  config: LogConfig,
): number {
  return Math.max(modifiedMs, maxTimestamp - config.timestampAfterMaxMs);
}

/** The time that the age of the segment's oldest record counts from, or Infinity if it has none. */
export function oldestTimeOf(segment: AgedSummary): number {
  return segment.sizeBytes === 0 ? Infinity : (segment.oldestMs ?? earliestTimeOf(segment));
}

function newestAgeTimeOf(segment: SegmentSummary, config: LogConfig): number {
  return Math.min(newestTimeOf(segment), arrivalBoundOf(segment, config));
}
