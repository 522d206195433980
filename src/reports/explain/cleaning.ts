// What the cleaner waits for. The forecast runs the broker's own policies forward in time, on the assumption that
// nothing more is written.

import type { CleanerConfig } from '../../config/broker-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { bytesOf } from '../../platform/lists.ts';
import { emptyFacts } from '../../storage/format/segment-list.ts';
import { type CleaningPlan, firstDirtyOffsetOf, planCleaning } from '../../storage/policy/cleaning.ts';
import { describeHold } from '../../storage/policy/group-hold.ts';
import { planRemoteCleaning, remoteCleanedOffsetOf } from '../../storage/policy/remote-cleaning.ts';
import { holdOf, planRetention } from '../../storage/policy/retention.ts';
import type { LogSummary } from '../../storage/policy/summary.ts';
import { activeOf, type PartitionView } from '../source/view.ts';
import { lookFrom } from '../timetable.ts';
import { formatMoment, formatShare } from '../words.ts';

type Wait = 'nothing' | 'its-turn' | 'time' | 'writes' | 'transaction' | 'retry' | 'release' | 'cleaner-enabled';

export interface CleaningReport {
  readonly firstDirtyOffset: number;
  /** The ratio covers the closed segments that may be cleaned now. */
  readonly dirtyRatio: number;
  readonly waitsFor: Wait;
  /** The next pass begins at this time if nothing more is written, and it will reach `passLimitOffset`. */
  readonly passAtMs: number | null;
  readonly passLimitOffset: number | null;
  /** `max.compaction.lag.ms` rolls the active segment at this time. */
  readonly rollAtMs: number | null;
  /** A pass for tombstones alone is due at this time. */
  readonly tombstonePassAtMs: number | null;
  /** Until then, no pass of any kind touches a segment. */
  readonly untouchedUntilMs: number | null;
  /** Only a tiered log has this. The fields above are then about its local segments. */
  readonly remote: RemoteCleaning | null;
  readonly why: string;
}

/** The remote segments have a checkpoint and passes of their own. */
interface RemoteCleaning {
  readonly firstDirtyOffset: number;
  readonly dirtyRatio: number;
  /** The next pass is due at this time, unless more is uploaded first. */
  readonly passAtMs: number | null;
  readonly why: string;
}

function reportRemoteCleaning(view: PartitionView, isOn: boolean, nowMs: number): RemoteCleaning | null {
  const { log, config } = view;
  if (!log.remote) return null;
  const horizonLimitOffset = Math.max(view.cleaner.firstDirtyOffset ?? -1, log.logStartOffset);
  const { tombstoneLimitOffset = holdOf(log, config)?.offset ?? Infinity } = view;
  const limits = { horizonLimitOffset, tombstoneLimitOffset: Math.min(horizonLimitOffset, tombstoneLimitOffset) };
  const planAt = (atMs: number): CleaningPlan => planRemoteCleaning(log, config, limits, atMs);
  const plan = planAt(nowMs);
  let [atMs, next] = [nowMs, plan];
  for (let steps = 0; steps < MIN_STEPS && next.action === 'wait' && next.dueAtMs; steps++) {
    atMs = Math.max(atMs + 1, next.dueAtMs);
    next = planAt(atMs);
  }
  const passAtMs = isOn && next.action === 'clean' ? atMs : null;
  const firstDirtyOffset = remoteCleanedOffsetOf(log.remote.segments, log.remote.startOffset);
  const isClean = firstDirtyOffset >= (log.remote.segments.at(-1)?.endOffset ?? 0);
  const state = isClean
    ? 'has no superseded values'
    : `is compacted up to offset ${firstDirtyOffset}, and ${formatShare(plan.dirtyRatio)} dirty`;
  const work = next.reason === 'tombstones-due' ? 'for its tombstones ' : '';
  const pass =
    passAtMs === null
      ? ''
      : ` A pass ${work}there is due ${passAtMs > nowMs ? `at ${formatMoment(passAtMs, nowMs)}` : 'now'}.`;
  return { firstDirtyOffset, dirtyRatio: plan.dirtyRatio, passAtMs, why: `Remote storage ${state}.${pass}` };
}

export function reportCleaning(view: PartitionView, cleaner: CleanerConfig, nowMs: number): CleaningReport | null {
  const { log, config, cleaningFailure } = view;
  if (!config.compacts) return null;
  const { dirtyRatio } = planCleaning(log, config, view.cleaner, nowMs);
  const isOn = cleaner.enabled && cleaner.threads > 0;
  const forecast = isOn && !cleaningFailure ? forecastCleaning(view, nowMs) : {};
  const [waitsFor, why] = isOn
    ? describeWait(view, forecast, nowMs)
    : (['cleaner-enabled', 'It is turned off, by log.cleaner.enable or log.cleaner.threads.'] as const);
  const remote = reportRemoteCleaning(view, isOn, nowMs);
  return {
    firstDirtyOffset: firstDirtyOffsetOf(log, view.cleaner),
    dirtyRatio,
    waitsFor,
    passAtMs: forecast.pass?.atMs ?? null,
    passLimitOffset: forecast.pass?.plan.limitOffset ?? null,
    rollAtMs: forecast.rollAtMs ?? null,
    tombstonePassAtMs: forecast.tombstonePassAtMs ?? null,
    untouchedUntilMs: forecast.rewriteAtMs ?? cleaningFailure?.retryAtMs ?? null,
    remote,
    why: [
      why,
      ...describeTombstones(view, forecast, nowMs),
      ...describeHeld(view, remote),
      ...(remote ? [remote.why] : []),
    ].join(' '),
  };
}

function describeWait(view: PartitionView, { pass, notBeforeMs }: CleaningForecast, nowMs: number): [Wait, string] {
  const { log, config, cleaner, cleaningFailure: failure } = view;
  if (config.isDeletionHeld) return ['release', 'Deletion is on hold until klamm release.'];
  if (failure) {
    return [
      'retry',
      `Its last pass failed, and it tries again at ${formatMoment(failure.retryAtMs, nowMs)}. ${failure.cause}`,
    ];
  }
  const threshold = `min.cleanable.dirty.ratio (${formatShare(config.minCleanableDirtyRatio)})`;
  const plan = planCleaning(log, config, cleaner, nowMs);
  const isTooYoung = config.minCompactionLagMs > 0 && plan.action === 'wait';
  if (pass) {
    const cause =
      pass.plan.reason === 'max-lag'
        ? `a record has waited for max.compaction.lag.ms (${formatDuration(config.maxCompactionLagMs)})`
        : `the dirty ratio is above ${threshold}`;
    if (pass.atMs <= nowMs) return ['its-turn', `A pass is due now, since ${cause}.`];
    if (plan.action !== 'wait' && pass.atMs <= lookFrom(view, nowMs))
      return ['its-turn', `A pass is due, since ${cause}. It begins at ${formatMoment(pass.atMs, nowMs)}.`];
    const youth = isTooYoung
      ? ` It leaves segments alone for min.compaction.lag.ms (${formatDuration(config.minCompactionLagMs)}).`
      : '';
    return ['time', `It waits until ${formatMoment(pass.atMs, nowMs)}, when ${cause}.${youth}`];
  }
  if (notBeforeMs !== undefined) return ['time', `No pass is due before ${formatMoment(notBeforeMs, nowMs)}.`];

  const firstDirtyOffset = firstDirtyOffsetOf(log, cleaner);
  const active = activeOf(log);
  const forTransaction = `It waits for the transaction that is open since offset ${log.lastStableOffset}.`;
  if (log.lastStableOffset < active.baseOffset) return ['transaction', forTransaction];
  const closed = log.segments.slice(0, -1);
  const cleanBytes = bytesOf(closed.filter(({ endOffset }) => endOffset <= firstDirtyOffset));
  const dirtyBytes = bytesOf(closed) - cleanBytes;
  if (dirtyBytes + active.sizeBytes === 0) return ['nothing', 'Everything is clean.'];
  const ratio = config.minCleanableDirtyRatio;
  if (ratio >= 1 && config.maxCompactionLagMs === Infinity)
    return ['writes', `No pass can come, as no ratio is above ${threshold}.`];
  const missingBytes = Math.floor((cleanBytes * ratio) / (1 - ratio)) + 1 - dirtyBytes;
  if (missingBytes <= 0 || config.maxCompactionLagMs < Infinity) {
    if (log.lastStableOffset < log.highWatermark) return ['transaction', forTransaction];
    return ['nothing', 'Retention deletes the dirty segments before a pass is due.'];
  }
  if (missingBytes <= active.sizeBytes) {
    return ['writes', 'It waits for a write to roll the active segment, which it never cleans.'];
  }
  return [
    'writes',
    `It waits for writes: ${formatBytes(missingBytes)} more in closed segments would pass ${threshold}.`,
  ];
}

function describeTombstones({ cleaner }: PartitionView, forecast: CleaningForecast, nowMs: number): string[] {
  const { tombstonePassAtMs } = forecast;
  if (tombstonePassAtMs !== undefined) return [`It removes tombstones at ${formatMoment(tombstonePassAtMs, nowMs)}.`];
  const { tombstonesDueAtMs = Infinity } = cleaner;
  if (tombstonesDueAtMs === Infinity) return [];
  return [`The oldest tombstones are removed in the first pass after ${formatMoment(tombstonesDueAtMs, nowMs)}.`];
}

function describeHeld({ heldOffset, log, config }: PartitionView, remote: RemoteCleaning | null): string[] {
  if (heldOffset === undefined) return [];
  const hold = holdOf(log, config);
  if (hold && hold.offset <= heldOffset)
    return [`Tombstones from offset ${heldOffset} on are due, but stay, since ${describeHold(hold)}.`];
  if (remote && remote.firstDirtyOffset <= heldOffset)
    return [
      `Tombstones from offset ${heldOffset} on are due, but stay until remote storage has been compacted past them.`,
    ];
  return [
    `Tombstones and markers from offset ${heldOffset} on are due, but stay until every replica has been compacted past them. A broker that is down holds them up.`,
  ];
}

/** Each step looks at every segment, so a long log gets fewer steps. */
const MAX_SEGMENT_LOOKS = 300_000;
const MIN_STEPS = 8;

export interface CleaningForecast {
  /** This is the first pass over dirty segments. The forecast ends there, since the rest depends on what it drops. */
  pass?: { atMs: number; plan: Extract<CleaningPlan, { action: 'clean' }> };
  rollAtMs?: number;
  tombstonePassAtMs?: number;
  /** This is the time of the first pass of any kind. Any pass may merge or empty segments. */
  rewriteAtMs?: number;
  /** The forecast ran out of steps at this time, and had found no pass. */
  notBeforeMs?: number;
}

function rolled(log: LogSummary, atMs: number): LogSummary {
  const { endOffset } = activeOf(log);
  return { ...log, segments: [...log.segments, { baseOffset: endOffset, endOffset, ...emptyFacts(atMs) }] };
}

/** The log once its first `count` segments are deleted. */
function withoutFirst(log: LogSummary, count: number, atMs: number): LogSummary {
  if (count === 0) return log;
  const segments = (count === log.segments.length ? rolled(log, atMs) : log).segments.slice(count);
  const logStartOffset = Math.max(log.logStartOffset, segments[0]?.baseOffset ?? 0);
  return { ...log, segments, logStartOffset, lastStableOffset: Math.max(log.lastStableOffset, logStartOffset) };
}

function forecastCleaning(view: PartitionView, nowMs: number): CleaningForecast {
  const { config } = view;
  const forecast: CleaningForecast = {};
  let { log, cleaner } = view;
  let atMs = lookFrom(view, nowMs);
  for (let steps = Math.max(MIN_STEPS, MAX_SEGMENT_LOOKS / log.segments.length); steps > 0; steps--) {
    // The cleaner runs retention on a log before it looks at it, and what is deleted changes the dirty ratio.
    const verdicts = planRetention(log, config, atMs);
    const kept = verdicts.find((verdict) => verdict.action === 'keep');
    log = withoutFirst(log, kept ? verdicts.indexOf(kept) : verdicts.length, atMs);
    const plan = planCleaning(log, config, cleaner, atMs);
    if (plan.action === 'roll') {
      forecast.rollAtMs = atMs;
      log = rolled(log, atMs);
    } else if (plan.action === 'wait') {
      // The cleaner wakes for its own deadlines, and learns of what has expired at its next look.
      atMs = Math.max(atMs + 1, Math.min(plan.dueAtMs ?? Infinity, lookFrom(view, kept?.dueAtMs ?? Infinity)));
      if (atMs === Infinity) return forecast;
    } else if (plan.limitOffset > plan.firstDirtyOffset) {
      return { rewriteAtMs: atMs, ...forecast, pass: { atMs, plan } };
    } else {
      forecast.rewriteAtMs ??= atMs;
      if (plan.reason === 'tombstones-due') forecast.tombstonePassAtMs = atMs;
      cleaner = { ...cleaner, tombstonesDueAtMs: Infinity };
    }
  }
  return { rewriteAtMs: atMs, ...forecast, notBeforeMs: atMs };
}
