import type { Clock, Timer } from '../../src/platform/time/clock.ts';

/** Lets every promise that needs no timer run to its end. */
export const settle = () => new Promise<void>((resolve) => setImmediate(resolve));

/** Time moves only when a test moves it. */
export class ManualClock implements Clock {
  #wallMs: number;
  #monotonicMs = 0;
  #timers = new Set<{ dueMs: number; callback: () => void }>();

  constructor(wallMs = 1_800_000_000_000) {
    this.#wallMs = wallMs;
  }

  wallMs = () => this.#wallMs;
  monotonicMs = () => this.#monotonicMs;
  nextTurn = () => Promise.resolve();

  after(delayMs: number, callback: () => void): Timer {
    const timer = { dueMs: this.#monotonicMs + Math.max(1, delayMs), callback };
    this.#timers.add(timer);
    return { cancel: () => this.#timers.delete(timer) };
  }

  /** Moves the calendar alone, and fires no timer. */
  jump(byMs: number): void {
    this.#wallMs += byMs;
  }

  /** Moves both clocks, firing timers in order and letting the work that each starts settle. */
  async advance(byMs: number): Promise<void> {
    const endMs = this.#monotonicMs + byMs;
    do await settle();
    while (this.#fireNext(endMs));
    this.#moveTo(endMs);
  }

  /** Fires timers in order until `isOver`, and tells whether that came within `limitMs`. */
  async advanceUntil(isOver: () => boolean, limitMs: number): Promise<boolean> {
    const endMs = this.#monotonicMs + limitMs;
    do await settle();
    while (!isOver() && this.#fireNext(endMs));
    return isOver();
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  #fireNext(endMs: number): boolean {
    const [next] = [...this.#timers].filter((timer) => timer.dueMs <= endMs).sort((a, b) => a.dueMs - b.dueMs);
    if (!next) return false;
    this.#moveTo(next.dueMs);
    this.#timers.delete(next);
    next.callback();
    return true;
  }

  #moveTo(monotonicMs: number): void {
    this.#wallMs += monotonicMs - this.#monotonicMs;
    this.#monotonicMs = monotonicMs;
  }
}
