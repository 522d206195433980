import type { Clock, Timer } from '../platform/time/clock.ts';

/** Calls back once nothing has touched it for `maxIdleMs`. A touch costs no timer. */
export class IdleWatch {
  readonly #clock: Clock;
  readonly #maxIdleMs: number;
  readonly #onIdle: () => void;
  #touchedMs: number;
  #timer: Timer | undefined;

  constructor(clock: Clock, maxIdleMs: number, onIdle: () => void) {
    this.#clock = clock;
    this.#maxIdleMs = maxIdleMs;
    this.#onIdle = onIdle;
    this.#touchedMs = clock.monotonicMs();
    if (Number.isFinite(maxIdleMs)) this.#arm(maxIdleMs);
  }

  touch(): void {
    this.#touchedMs = this.#clock.monotonicMs();
  }

  cancel(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #arm(delayMs: number): void {
    this.#timer = this.#clock.after(delayMs, async () => {
      // After a stall the silence may be the broker's own, so the sockets are read first.
      await this.#clock.nextTurn();
      if (!this.#timer) return;
      const leftMs = this.#touchedMs + this.#maxIdleMs - this.#clock.monotonicMs();
      if (leftMs > 0) this.#arm(leftMs);
      else this.#onIdle();
    });
  }
}
