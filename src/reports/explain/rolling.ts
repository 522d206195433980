import { formatBytes } from '../../config/units.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { planRoll, rollAgeMsOf } from '../../storage/policy/roll.ts';
import { earliestTimeOf } from '../../storage/policy/summary.ts';
import { finiteOrNull } from '../lag.ts';
import { activeOf, type PartitionView } from '../view.ts';
import { formatMoment } from '../words.ts';

/** When the active segment closes. No timer closes it, but for `max.compaction.lag.ms` and its own expiry. */
export interface RollingReport {
  /** A write that is stamped at this time or later closes it. Jitter can only make that sooner. */
  readonly byWriteAtMs: number | null;
  /** So does a write that takes it past this many more bytes. */
  readonly roomBytes: number;
  readonly why: string;
}

/** Null for an empty segment, which nothing closes. */
export function reportRolling(view: PartitionView, lagRollAtMs: number | null, nowMs: number): RollingReport | null {
  const { config } = view;
  const active = activeOf(view.log);
  if (active.sizeBytes === 0) return null;
  const { firstBatchTimestamp, endOffset } = active;
  const openedMs = earliestTimeOf(active);
  const state = { ...active, openedMs, jitterMs: 0, offsetEntries: 0, timeEntries: 0 };
  const reason = planRoll(
    state,
    { sizeBytes: HEADER_BYTES, maxTimestamp: nowMs, lastOffset: endOffset },
    config,
    nowMs,
  );
  // Without timestamps the age counts from the broker's start, which is not known here.
  const byWriteAtMs = firstBatchTimestamp >= 0 ? firstBatchTimestamp + rollAgeMsOf(config) + 1 : Infinity;
  const roomBytes = Math.max(0, config.segmentBytes - active.sizeBytes);

  const ageConfig = rollAgeMsOf(config) < config.segmentMs ? 'max.compaction.lag.ms' : 'segment.ms';
  const bySize = `after ${formatBytes(roomBytes)} more`;
  let why = `The active segment closes ${bySize}.`;
  if (lagRollAtMs !== null) {
    why = `The active segment closes ${bySize}, or at ${formatMoment(lagRollAtMs, nowMs)} by max.compaction.lag.ms.`;
  } else if (reason === 'size' || (reason === 'age' && byWriteAtMs < Infinity)) {
    why = `The active segment is ${reason === 'size' ? 'full' : `older than ${ageConfig}`}, and waits for a write to close it.`;
  } else if (byWriteAtMs < Infinity) {
    why = `The active segment closes ${bySize}, or with the first write from ${formatMoment(byWriteAtMs, nowMs)} on.`;
  }
  return { byWriteAtMs: finiteOrNull(byWriteAtMs), roomBytes, why };
}
