import { type Clock, sleep } from './clock.ts';

/** A waiting taker notices a change of the rate within this time. */
const MAX_SLEEP_MS = 250;

/** A token bucket of bytes. It may go into debt, so a piece that is larger than the bucket still passes. */
export class RateLimiter<C extends Pick<Clock, 'monotonicMs'> = Clock> {
  bytesPerSecond: number;
  readonly #clock: C;
  readonly #burstMs: number;
  #creditBytes = 0;
  #refilledAtMs: number;

  /** Idle time earns credit for at most `burstMs`. */
  constructor(clock: C, burstMs: number, bytesPerSecond = Infinity) {
    this.#clock = clock;
    this.#burstMs = burstMs;
    this.bytesPerSecond = bytesPerSecond;
    this.#refilledAtMs = clock.monotonicMs();
  }

  /** The time until the debt is paid, or 0. */
  get waitMs(): number {
    if (this.bytesPerSecond === Infinity) return 0;
    this.#refill();
    return this.#creditBytes < 0 ? (-1000 * this.#creditBytes) / this.bytesPerSecond : 0;
  }

  charge(sizeBytes: number): void {
    if (this.bytesPerSecond === Infinity) return;
    this.#refill();
    this.#creditBytes -= sizeBytes;
  }

  /** Waits until there is no debt, and then charges. */
  async take(this: RateLimiter, sizeBytes: number, signal: AbortSignal): Promise<void> {
    while (this.waitMs > 0) await sleep(this.#clock, Math.min(Math.ceil(this.waitMs), MAX_SLEEP_MS), signal);
    this.charge(sizeBytes);
  }

  #refill(): void {
    const nowMs = this.#clock.monotonicMs();
    const bytesPerMs = this.bytesPerSecond / 1000;
    const earnedBytes = (nowMs - this.#refilledAtMs) * bytesPerMs;
    this.#creditBytes = Math.min(this.#burstMs * bytesPerMs, this.#creditBytes + earnedBytes);
    this.#refilledAtMs = nowMs;
  }
}
