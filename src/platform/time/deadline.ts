import type { Clock, Timer } from './clock.ts';

/** An action that falls due once. Postponing it, as each heartbeat or request does, sets no new timer. */
export class Deadline {
  readonly #clock: Clock;
  readonly #action: () => void;
  #dueMs = Infinity;
  #timer: Timer | undefined;

  constructor(clock: Clock, action: () => void) {
    this.#clock = clock;
    this.#action = action;
  }

  get isSet(): boolean {
    return this.#dueMs !== Infinity;
  }

  set(delayMs: number): void {
    const clock = this.#clock;
    const dueMs = clock.monotonicMs() + delayMs;
    if (dueMs < this.#dueMs) this.clear();
    this.#dueMs = dueMs;
    if (this.#timer || dueMs === Infinity) return;
    // After a stall of this process, whatever postpones the deadline may be waiting in a socket, so sockets go first.
    const timer = clock.after(Math.max(0, delayMs), () => void clock.nextTurn().then(() => this.#check(timer)));
    this.#timer = timer;
  }

  clear(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#dueMs = Infinity;
  }

  #check(timer: Timer): void {
    if (timer !== this.#timer) return;
    const leftMs = this.#dueMs - this.#clock.monotonicMs();
    this.clear();
    if (leftMs > 0) this.set(leftMs);
    else this.#action();
  }
}
