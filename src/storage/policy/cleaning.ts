import type { LogConfig } from '../../config/log-config.ts';
import { assert } from '../../platform/errors.ts';
import { earliestTimeOf, type LogSummary, newestTimeOf, type SegmentSummary } from './summary.ts';

export interface CleanerState {
  /** The cleaner's checkpoint: the log is compacted below this offset. It is undefined before the first pass. */
  readonly firstDirtyOffset: number | undefined;
  /** The earliest delete horizon in the clean part: Infinity if there is none, undefined if no pass has looked. */
  readonly tombstonesDueAtMs: number | undefined;
}

type CleanReason = 'dirty-ratio' | 'max-lag' | 'tombstones-due' | 'tombstones-unknown';
type WaitReason =
  'not-compacted' | 'deletion-held' | 'nothing-dirty' | 'below-dirty-ratio' | 'min-lag' | 'unstable-offsets';

export type CleaningPlan =
  | { action: 'clean'; reason: CleanReason; firstDirtyOffset: number; limitOffset: number; dirtyRatio: number }
  | { action: 'roll'; reason: 'max-lag'; dirtyRatio: number }
  /** At `dueAtMs`, time alone may change the plan. */
  | { action: 'wait'; reason: WaitReason; dueAtMs?: number; dirtyRatio: number };

/**
 * Carrying out plans always ends in a wait: a pass moves the checkpoint on, or leaves only horizons that
 * it has just set or that lie ahead, and a roll leaves an empty active segment.
 */
export function planCleaning(log: LogSummary, config: LogConfig, state: CleanerState, nowMs: number): CleaningPlan {
  if (!config.compacts) return { action: 'wait', reason: 'not-compacted', dirtyRatio: 0 };
  if (config.isDeletionHeld) return { action: 'wait', reason: 'deletion-held', dirtyRatio: 0 };
  const active = log.segments.at(-1);
  assert(active, 'a log has an active segment');
  const firstDirtyOffset = firstDirtyOffsetOf(log, state);

  const closed = log.segments.slice(0, -1);
  const clean = closed.filter((segment) => segment.endOffset <= firstDirtyOffset);
  const dirty = closed.slice(clean.length);
  const unstable = closed.find((segment) => segment.endOffset > log.lastStableOffset);
  const maturesAtMs = (segment: SegmentSummary): number => newestTimeOf(segment) + config.minCompactionLagMs;
  const young = config.minCompactionLagMs > 0 ? dirty.find((segment) => maturesAtMs(segment) > nowMs) : undefined;
  const limitOffset = Math.min((unstable ?? active).baseOffset, (young ?? active).baseOffset);
  const cleanBytes = bytesBelow(clean, limitOffset);
  const dirtyBytes = bytesBelow(dirty, limitOffset);
  const dirtyRatio = dirtyBytes === 0 ? 0 : dirtyBytes / (cleanBytes + dirtyBytes);
  const pass = { action: 'clean', firstDirtyOffset, limitOffset, dirtyRatio } as const;

  const overdueAtMs = dirty.reduce((atMs, segment) => Math.min(atMs, overdueTimeOf(segment, config)), Infinity);
  if (dirtyBytes > 0 && overdueAtMs <= nowMs) return { ...pass, reason: 'max-lag' };
  // The active segment's age counts from arrival, or each record with an old stamp would have the log rewritten.
  const rollAtMs = overdueTimeOf(active, config, active.firstWriteMs);
  if (dirtyRatio > config.minCleanableDirtyRatio) {
    // A deadline is named even where the ratio would do, since it puts the log before the others.
    const hasDueTombstones = config.maxCompactionLagMs < Infinity && (state.tombstonesDueAtMs ?? Infinity) <= nowMs;
    if (rollAtMs <= nowMs) return { ...pass, reason: 'max-lag' };
    return { ...pass, reason: hasDueTombstones ? 'tombstones-due' : 'dirty-ratio' };
  }

  // A roll comes after the passes above, so that a stream of records cannot starve them.
  if (rollAtMs <= nowMs) return { action: 'roll', reason: 'max-lag', dirtyRatio };

  // A pass for tombstones must see the whole clean part, or it would forget the horizons that it missed.
  const cleanEndOffset = (dirty[0] ?? active).baseOffset;
  const tombstoneLimit = firstDirtyOffset > cleanEndOffset ? limitOffset : cleanEndOffset;
  const hasCleanPart = firstDirtyOffset > log.logStartOffset && bytesBelow(closed, tombstoneLimit) > 0;
  const watchesTombstones = config.maxCompactionLagMs < Infinity && hasCleanPart && limitOffset >= cleanEndOffset;
  const tombstonesAtMs = watchesTombstones ? state.tombstonesDueAtMs : Infinity;
  if (tombstonesAtMs === undefined) return { ...pass, reason: 'tombstones-unknown', limitOffset: tombstoneLimit };
  if (tombstonesAtMs <= nowMs) return { ...pass, reason: 'tombstones-due', limitOffset: tombstoneLimit };

  let reason: WaitReason = dirtyBytes > 0 ? 'below-dirty-ratio' : 'nothing-dirty';
  if (dirtyBytes === 0 && limitOffset < active.baseOffset) {
    reason = limitOffset === unstable?.baseOffset ? 'unstable-offsets' : 'min-lag';
  }
  const dueAtMs = Math.min(
    rollAtMs,
    tombstonesAtMs,
    dirtyBytes > 0 ? overdueAtMs : Infinity,
    young ? maturesAtMs(young) : Infinity,
  );
  return { action: 'wait', reason, dirtyRatio, ...(dueAtMs < Infinity && { dueAtMs }) };
}

/** The checkpoint, or the log's start if the checkpoint lies outside the log. */
export function firstDirtyOffsetOf({ logStartOffset, segments }: LogSummary, state: CleanerState): number {
  const checkpoint = state.firstDirtyOffset ?? -1;
  const isValid = checkpoint >= logStartOffset && checkpoint <= (segments.at(-1)?.endOffset ?? -1);
  return isValid ? checkpoint : logStartOffset;
}

/** The first moment at which the segment's first batch is older than `max.compaction.lag.ms`. */
function overdueTimeOf(segment: SegmentSummary, config: LogConfig, sinceMs = earliestTimeOf(segment)): number {
  return segment.sizeBytes === 0 ? Infinity : sinceMs + config.maxCompactionLagMs + 1;
}

function bytesBelow(segments: readonly SegmentSummary[], limitOffset: number): number {
  return segments.reduce((total, segment) => total + (segment.baseOffset < limitOffset ? segment.sizeBytes : 0), 0);
}
