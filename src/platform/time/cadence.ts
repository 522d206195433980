// Recurring work that keeps to a fixed beat, so that reports can tell when it will act. It runs in a browser too.

/** When recurring work runs, by the wall clock. Plain data. */
export interface Cadence {
  /** The next run, which a first delay, a retry or a deadline can put off the beat. */
  readonly nextAtMs: number;
  /** Later runs come a whole number of intervals from this time. */
  readonly beatAtMs: number;
  readonly intervalMs: number;
}

/** Gives the time of the first run at or after `atMs`. */
export function firstRunFrom({ nextAtMs, beatAtMs, intervalMs }: Cadence, atMs: number): number {
  if (atMs <= nextAtMs) return nextAtMs;
  return Math.max(atMs, intervalMs) === Infinity
    ? Infinity
    : beatAtMs + Math.ceil((atMs - beatAtMs) / intervalMs) * intervalMs;
}

/** Gives the wait for the next beat. A run that overstays its interval skips the beats that it has missed. */
export function untilNextBeat(sinceBeatMs: number, intervalMs: number): number {
  return sinceBeatMs < 0 ? -sinceBeatMs : intervalMs - (sinceBeatMs % intervalMs);
}
