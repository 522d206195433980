/** Quantiles cover the current window and the one before. */
const WINDOW_MS = 60_000;
/** Each doubling of the time has eight buckets, so a quantile is within 7% of the truth. */
const STEP_BITS = 3;
const STEPS = 1 << STEP_BITS;
const MAX_MICROSECONDS = 2 ** 31 - 1;
const BUCKETS = (32 - STEP_BITS) * STEPS;

function bucketOf(microseconds: number): number {
  const shift = Math.max(0, 31 - STEP_BITS - Math.clz32(microseconds));
  return shift * STEPS + (microseconds >> shift);
}

function middleMsOf(bucket: number): number {
  const shift = Math.max(0, (bucket >> STEP_BITS) - 1);
  return ((bucket - shift * STEPS + 0.5) * 2 ** shift) / 1000;
}

/** How long something has taken lately, in fixed memory and with no allocation for each time. Times are monotonic. */
export class Timings {
  /** The count since the broker started. */
  count = 0;
  #current = new Uint32Array(BUCKETS);
  #previous = new Uint32Array(BUCKETS);
  #window = 0;

  add(startedMs: number, nowMs: number): void {
    this.#moveTo(nowMs);
    const bucket = bucketOf(Math.min(MAX_MICROSECONDS, (nowMs - startedMs) * 1000) | 0);
    this.#current[bucket] = (this.#current[bucket] as number) + 1;
    this.count++;
  }

  /** Gives 0 if nothing has been recorded lately. */
  quantileMs(quantile: number, nowMs: number): number {
    this.#moveTo(nowMs);
    const counts = this.#current.map((count, bucket) => count + (this.#previous[bucket] as number));
    let rank = Math.ceil(quantile * counts.reduce((sum, count) => sum + count, 0));
    if (rank === 0) return 0;
    const bucket = counts.findIndex((count) => {
      rank -= count;
      return rank <= 0;
    });
    return middleMsOf(bucket);
  }

  #moveTo(nowMs: number): void {
    const window = Math.floor(nowMs / WINDOW_MS);
    if (window === this.#window) return;
    [this.#previous, this.#current] = [this.#current, this.#previous.fill(0)];
    if (window !== this.#window + 1) this.#previous.fill(0);
    this.#window = window;
  }
}
