// A policy says when a segment is due. It goes later, at the first check that finds it so, and the retention check, the
// cleaner's looks and a tiered log's rounds each have their own times.

import { resolveStorageConfig } from '../config/broker-config.ts';
import { toNumber } from '../config/definition.ts';
import type { LogConfig } from '../config/log-config.ts';
import { brokerValue, type ConfigLayers } from '../config/precedence.ts';
import { type Cadence, firstRunFrom } from '../platform/time/cadence.ts';
import { type MaxAgeVerdict, planMaxAge } from '../storage/policy/max-age.ts';
import { planRetention, planTotalRetention, planUploads, type RetentionVerdict } from '../storage/policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../storage/policy/summary.ts';
import { activeOf, type Checks, type PartitionView, planLocalCopies, remoteOnlyCount } from './source/view.ts';

type Timed = Pick<PartitionView, 'log' | 'config' | 'checks' | 'trim'>;

/** Without a cadence, as in a directory, the time at which something is due stands in. */
const runFrom = (cadence: Cadence | undefined, atMs: number): number => (cadence ? firstRunFrom(cadence, atMs) : atMs);

/** Gives the first time from `atMs` on at which local segments are deleted. The cleaner's looks do that too. */
export function localCheckFrom({ config, checks }: Timed, atMs: number): number {
  const lookAtMs = config.compacts && checks?.cleaner ? firstRunFrom(checks.cleaner, atMs) : Infinity;
  return Math.min(runFrom(checks?.retention, atMs), lookAtMs);
}

/** Gives the first time from `atMs` on at which retention moves the log's start. */
export function checkFrom(view: Timed, atMs: number): number {
  return view.config.tiering ? runFrom(view.checks?.tier, atMs) : localCheckFrom(view, atMs);
}

export const lookFrom = ({ checks }: Timed, atMs: number): number => runFrom(checks?.cleaner, atMs);

const dueTimeOf = (verdict: RetentionVerdict, nowMs: number): number =>
  verdict.action === 'delete' ? nowMs : verdict.dueAtMs;

/** What becomes of a segment if nothing more is written. Infinity means that time alone will not do it. */
export interface Fate {
  readonly verdict: RetentionVerdict;
  readonly age: MaxAgeVerdict | undefined;
  /** `retention.*` has the segment due at this time. */
  readonly dueAtMs: number;
  /** The log's start passes it at this time by the maximum age, which waits for no check. */
  readonly passedAtMs: number;
  /** A budget that is exceeded takes it at once, and retention would not. */
  readonly isTrimmed: boolean;
  /** The segment leaves the log, in both tiers. */
  readonly goesAtMs: number;
  /** The local copy of a tiered segment is deleted, by `local.retention.*` or at the check after `goesAtMs`. */
  readonly leavesDiskAtMs: number;
}

/** When `retention.ms` would have the segment due, with none before it. */
function ownDueTimeOf(whole: LogSummary, index: number, { tiering: _, ...config }: LogConfig, nowMs: number): number {
  const alone = { ...whole, segments: whole.segments.slice(index, index + 1) };
  return dueTimeOf(planRetention(alone, config, nowMs)[0] as RetentionVerdict, nowMs);
}

/** Gives the fate of each segment of `acrossTiers`. */
export function timetableOf(view: Timed, nowMs: number): Fate[] {
  const { log, config, trim } = view;
  const whole = acrossTiers(log);
  const localIndex = remoteOnlyCount(log);
  const copies = config.tiering ? planLocalCopies(log, config, nowMs) : [];
  const uploads = config.tiering && view.checks ? planUploads(log, config, nowMs) : [];
  const ages = config.maxAgeMs < Infinity ? planMaxAge(whole, config, nowMs) : [];
  let [frontMs, goesAtMs] = [nowMs, nowMs];
  return planTotalRetention(log, config, nowMs).map((verdict, index): Fate => {
    const { endOffset, sizeBytes } = whole.segments[index] as SegmentSummary;
    const age = ages[index];
    // The maximum age may take the segment that this one waits for.
    const dueAtMs =
      age && verdict.reason === 'behind-older-segment'
        ? Math.max(goesAtMs, ownDueTimeOf(whole, index, config, nowMs))
        : dueTimeOf(verdict, nowMs);
    if (age && endOffset > whole.logStartOffset) frontMs = Math.max(frontMs, age.lastExpiryMs);
    const passedAtMs = age && sizeBytes > 0 && !config.isDeletionHeld ? frontMs : Infinity;
    const copy = copies[index - localIndex];
    // Records below the start are gone already, so what is left to wait for is their file.
    const isFileOnly = copy !== undefined && endOffset <= whole.logStartOffset;
    goesAtMs = Math.min((isFileOnly ? localCheckFrom : checkFrom)(view, dueAtMs), passedAtMs);
    // A budget that needs room does not wait for the check with what is due.
    const isHurried = (trim?.dueBytes ?? 0) > 0 && (copy ?? verdict).action === 'delete';
    const isTrimmed = !isHurried && sizeBytes > 0 && endOffset <= (trim?.startOffset ?? 0);
    if (isTrimmed || (isHurried && !copy)) goesAtMs = nowMs;
    const fate = { verdict, age, dueAtMs, passedAtMs, isTrimmed, goesAtMs };
    if (!copy) return { ...fate, leavesDiskAtMs: Infinity };
    if (isHurried || endOffset <= Math.max(trim?.evictOffset ?? 0, trim?.uploadOffset ?? 0))
      return { ...fate, leavesDiskAtMs: nowMs };
    if (isFileOnly && verdict.action === 'delete') return { ...fate, leavesDiskAtMs: goesAtMs };
    const copyDueAtMs = Math.max(dueTimeOf(copy, nowMs), uploadTimeOf(index - localIndex));
    return { ...fate, leavesDiskAtMs: Math.min(localCheckFrom(view, Math.min(copyDueAtMs, goesAtMs + 1)), passedAtMs) };
  });

  /** A round must upload a segment before its copy can go, and rolls the active one for that only once it is due. */
  function uploadTimeOf(index: number): number {
    const upload = uploads[index];
    if (!upload || upload.segment.endOffset <= (log.remote?.segments.at(-1)?.endOffset ?? 0)) return nowMs;
    const rollAtMs = upload.segment === activeOf(log) ? dueTimeOf(copies[index] as RetentionVerdict, nowMs) : nowMs;
    return checkFrom(view, 'dueAtMs' in upload ? upload.dueAtMs : rollAtMs) + 1;
  }
}

/**
 * The checks that would act on a change of configs that is made now. The change wakes the cleaner, and a log that
 * becomes tiered has its first round at once. Where a check's time is unknown, the latest that it can have stands in.
 */
export function checksAfterChange(view: PartitionView, layers: ConfigLayers, nowMs: number): Checks {
  const { retentionCheckIntervalMs, cleaner } = resolveStorageConfig(layers);
  const roundMs = toNumber(brokerValue('remote.log.manager.task.interval.ms', layers));
  const from = (atMs: number, intervalMs: number): Cadence => ({ nextAtMs: atMs, beatAtMs: atMs, intervalMs });
  const known = view.checks;
  const looks = known?.cleaner ?? from(nowMs, cleaner.backoffMs);
  return {
    retention: known?.retention ?? from(nowMs + retentionCheckIntervalMs, retentionCheckIntervalMs),
    cleaner: cleaner.enabled ? { ...looks, nextAtMs: nowMs } : undefined,
    tier: known?.tier ?? from(known ? nowMs : nowMs + roundMs, roundMs),
  };
}
