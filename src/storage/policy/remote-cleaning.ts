// When the remote segments of a compacted log are cleaned. The store has a checkpoint of its own, apart from those of
// the replicas' local segments, and the rules of `planCleaning` apply to it as to any log.

import type { LogConfig } from '../../config/log-config.ts';
import { type CleaningPlan, planCleaning } from './cleaning.ts';
import type { LogSummary, RemoteSegmentSummary } from './summary.ts';

/** No delete horizon can be set this far ahead. */
const MAX_DELETE_RETENTION_MS = 2 ** 52;

export interface TombstoneLimits {
  /** This replica's own segments have no superseded value below this offset, so a tombstone's time can start. */
  readonly horizonLimitOffset: number;
  /** Tombstones and markers from here on stay, for a replica or a group. */
  readonly tombstoneLimitOffset: number;
}

/** No record in the store is superseded by one below this offset. The segments are in order. */
export function remoteCleanedOffsetOf(segments: readonly RemoteSegmentSummary[], startOffset: number): number {
  let offset = Math.max(startOffset, segments[0]?.baseOffset ?? 0);
  for (const { cleanedOffset = -1, endOffset } of segments) {
    offset = Math.max(offset, cleanedOffset);
    if (cleanedOffset < endOffset) break;
  }
  return offset;
}

/** From when a pass would give the segment's tombstones their horizon, or remove them. It is Infinity if they wait. */
export function tombstoneWorkTimeOf(
  { cleaning, endOffset }: RemoteSegmentSummary,
  config: LogConfig,
  { horizonLimitOffset, tombstoneLimitOffset }: TombstoneLimits,
): number {
  const canStamp = endOffset <= horizonLimitOffset && config.deleteRetentionMs < MAX_DELETE_RETENTION_MS;
  if (cleaning?.hasUnstamped && canStamp) return -Infinity;
  return endOffset <= tombstoneLimitOffset ? (cleaning?.horizonMs ?? Infinity) : Infinity;
}

/**
 * Unlike the local cleaner, this knows every horizon without reading, so due tombstones bring on a pass whether or not
 * `max.compaction.lag.ms` is set. The plan is never to roll. Horizons are `aheadMs` ahead in a test broker.
 */
export function planRemoteCleaning(
  log: LogSummary,
  config: LogConfig,
  limits: TombstoneLimits,
  nowMs: number,
  aheadMs = 0,
): CleaningPlan {
  const { segments = [], startOffset = 0 } = log.remote ?? {};
  const firstDirtyOffset = remoteCleanedOffsetOf(segments, startOffset);
  const tombstonesDueAtMs = segments
    .filter(({ endOffset }) => endOffset <= firstDirtyOffset)
    .reduce((atMs, each) => Math.min(atMs, tombstoneWorkTimeOf(each, config, limits) - aheadMs), Infinity);
  const endOffset = segments.at(-1)?.endOffset ?? startOffset;
  const end = {
    baseOffset: endOffset,
    endOffset,
    sizeBytes: 0,
    maxTimestamp: -1,
    firstBatchTimestamp: -1,
    modifiedMs: 0,
  };
  const remotePart = { ...log, logStartOffset: startOffset, segments: [...segments, end] };
  const watchful = { ...config, maxCompactionLagMs: Math.min(config.maxCompactionLagMs, Number.MAX_SAFE_INTEGER) };
  const plan = planCleaning(remotePart, watchful, { firstDirtyOffset, tombstonesDueAtMs }, nowMs);
  if (plan.action !== 'wait' || (plan.dueAtMs ?? 0) < Number.MAX_SAFE_INTEGER) return plan;
  return { action: 'wait', reason: plan.reason, dirtyRatio: plan.dirtyRatio };
}
