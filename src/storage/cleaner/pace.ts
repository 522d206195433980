import type { JobContext } from '../../platform/threads/jobs.ts';
import { RateLimiter } from '../../platform/time/rate-limiter.ts';

/** The most work between two chances to pause or cancel, unless one batch is more. */
const STEP_BYTES = 128 * 1024;
/** Time lost to a slow disk buys a burst of at most this long. */
const MAX_CREDIT_MS = 300;

/** Holds the bytes that a pass reads and writes to a rate. */
export class Pace {
  readonly #limiter: RateLimiter<JobContext['clock']>;
  #stepBytes = 0;

  constructor(clock: JobContext['clock'], maxBytesPerSecond: number) {
    this.#limiter = new RateLimiter(clock, MAX_CREDIT_MS, maxBytesPerSecond);
  }

  get isStepDone(): boolean {
    return this.#stepBytes >= STEP_BYTES;
  }

  spend(sizeBytes: number): void {
    this.#stepBytes += sizeBytes;
  }

  /** Ends a step, and returns what to yield. */
  pause(): number | undefined {
    this.#limiter.charge(this.#stepBytes);
    this.#stepBytes = 0;
    return Math.floor(this.#limiter.waitMs) || undefined;
  }
}
