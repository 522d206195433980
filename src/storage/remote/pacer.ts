import { type Clock, sleep } from '../../platform/time/clock.ts';

/** A change of the rate is noticed within this time. */
const MAX_SLEEP_MS = 250;

/** Holds any number of takers to one rate between them. */
export class Pacer {
  bytesPerSecond = Infinity;
  readonly #clock: Clock;
  #owedBytes = 0;
  #settledAtMs = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Until the next taker may go ahead. */
  get waitMs(): number {
    if (this.bytesPerSecond === Infinity) return 0;
    const nowMs = this.#clock.monotonicMs();
    this.#owedBytes = Math.max(0, this.#owedBytes - ((nowMs - this.#settledAtMs) * this.bytesPerSecond) / 1000);
    this.#settledAtMs = nowMs;
    return (1000 * this.#owedBytes) / this.bytesPerSecond;
  }

  async take(sizeBytes: number, signal: AbortSignal): Promise<void> {
    for (let { waitMs } = this; waitMs > 0; { waitMs } = this) {
      await sleep(this.#clock, Math.min(Math.ceil(waitMs), MAX_SLEEP_MS));
      signal.throwIfAborted();
    }
    if (this.bytesPerSecond < Infinity) this.#owedBytes += sizeBytes;
  }
}
