// Runs the broker's own policies forward in time, on the assumption that nothing more is written.

import { emptyFacts } from '../../storage/log/empty-segment.ts';
import { type CleaningPlan, planCleaning } from '../../storage/policy/cleaning.ts';
import { planRetention } from '../../storage/policy/retention.ts';
import type { LogSummary } from '../../storage/policy/summary.ts';
import { activeOf, type PartitionView } from '../view.ts';

/** Each step looks at every segment, so a long log gets fewer steps. */
const MAX_SEGMENT_LOOKS = 300_000;
const MIN_STEPS = 8;

export interface CleaningForecast {
  /** The first pass that takes in dirty segments. What follows it depends on how much it drops. */
  pass?: { atMs: number; plan: Extract<CleaningPlan, { action: 'clean' }> };
  /** When `max.compaction.lag.ms` closes the active segment. */
  rollAtMs?: number;
  /** When a pass is made for tombstones alone. */
  tombstonePassAtMs?: number;
  /** The first pass of any kind. Any pass may merge or empty segments. */
  rewriteAtMs?: number;
  /** Set if the forecast had to end here with nothing found. */
  notBeforeMs?: number;
}

function rolled(log: LogSummary, atMs: number): LogSummary {
  const { endOffset } = activeOf(log);
  return { ...log, segments: [...log.segments, { baseOffset: endOffset, endOffset, ...emptyFacts(atMs) }] };
}

/** The log once its first `count` segments are deleted. */
export function withoutFirst(log: LogSummary, count: number, atMs: number): LogSummary {
  if (count === 0) return log;
  const segments = (count === log.segments.length ? rolled(log, atMs) : log).segments.slice(count);
  const logStartOffset = Math.max(log.logStartOffset, segments[0]?.baseOffset ?? 0);
  return { ...log, segments, logStartOffset, lastStableOffset: Math.max(log.lastStableOffset, logStartOffset) };
}

export function forecastCleaning(view: PartitionView, nowMs: number): CleaningForecast {
  const { config } = view;
  const forecast: CleaningForecast = {};
  let { log, cleaner } = view;
  let atMs = nowMs;
  for (let steps = Math.max(MIN_STEPS, MAX_SEGMENT_LOOKS / log.segments.length); steps > 0; steps--) {
    // The cleaner sweeps a log before it looks at it, and what goes changes the dirty ratio.
    const verdicts = planRetention(log, config, atMs);
    const kept = verdicts.find((verdict) => verdict.action === 'keep');
    log = withoutFirst(log, kept ? verdicts.indexOf(kept) : verdicts.length, atMs);
    const plan = planCleaning(log, config, cleaner, atMs);
    if (plan.action === 'roll') {
      forecast.rollAtMs = atMs;
      log = rolled(log, atMs);
    } else if (plan.action === 'wait') {
      atMs = Math.max(atMs + 1, Math.min(plan.dueAtMs ?? Infinity, kept?.dueAtMs ?? Infinity));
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
