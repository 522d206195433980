import type { JobContext } from '../../platform/threads/jobs.ts';

/** The most work between two chances to pause or cancel, unless one batch is more. */
const STEP_BYTES = 128 * 1024;
/** Time lost to a slow disk buys no longer a burst than this. */
const MAX_CREDIT_MS = 300;

/** Holds the bytes that a pass reads and writes to a rate. */
export class Pace {
  readonly #clock: JobContext['clock'];
  readonly #maxBytesPerSecond: number;
  #stepBytes = 0;
  #paidUntilMs: number;

  constructor(clock: JobContext['clock'], maxBytesPerSecond: number) {
    this.#clock = clock;
    this.#maxBytesPerSecond = maxBytesPerSecond;
    this.#paidUntilMs = clock.monotonicMs();
  }

  get isStepDone(): boolean {
    return this.#stepBytes >= STEP_BYTES;
  }

  spend(sizeBytes: number): void {
    this.#stepBytes += sizeBytes;
  }

  /** Ends a step, and returns what to yield. */
  pause(): number | undefined {
    const nowMs = this.#clock.monotonicMs();
    const costMs = (1000 * this.#stepBytes) / this.#maxBytesPerSecond;
    this.#paidUntilMs = Math.max(this.#paidUntilMs, nowMs - MAX_CREDIT_MS) + costMs;
    this.#stepBytes = 0;
    const sleepMs = Math.floor(this.#paidUntilMs - nowMs);
    return sleepMs > 0 ? sleepMs : undefined;
  }
}
