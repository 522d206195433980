import { type Clock, withTimeout } from '../../platform/time/clock.ts';

/** This is the shortest grace period. Work that takes longer has a backlog, which must not stop all other work. */
const MAX_PRECEDENCE_MS = 5000;

/**
 * Work on one partition's objects goes in steps, which take turns. A purge for the maximum age has a deadline and many
 * short steps, each of which would wait for a long one of compaction, an erasure or an upload. So those give way.
 */
export class Precedence {
  readonly #clock: Clock;
  readonly #ahead = new Set<Promise<unknown>>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** The work must neither give way, nor wait for work that does. */
  take<T>(work: Promise<T>): Promise<T> {
    const ahead: Promise<unknown> = withTimeout(this.#clock, MAX_PRECEDENCE_MS, work, () => {})
      .catch(() => {})
      .then(() => this.#ahead.delete(ahead));
    this.#ahead.add(ahead);
    return work;
  }

  /** Call this before a step, and outside any slot. Purges that overlap without end still let each step through. */
  async giveWay(): Promise<void> {
    const untilMs = this.#clock.monotonicMs() + MAX_PRECEDENCE_MS;
    while (this.#ahead.size > 0 && this.#clock.monotonicMs() < untilMs) await Promise.all(this.#ahead);
  }
}
