import type { Clock, Timer } from '../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Outcome } from './partition.ts';

interface Entry {
  readonly write: Outcome;
  readonly endOffset: number;
  readonly dueMs: number;
}

/** Writes that wait for the high watermark, in the log's order. They share one timer, which is seldom set. */
export class DelayedProduces {
  readonly #clock: Clock;
  #entries: Entry[] = [];
  #timer: Timer | undefined;
  #timerDueMs = Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(write: Outcome, endOffset: number, dueMs: number): void {
    this.#entries.push({ write, endOffset, dueMs });
    this.#wakeBy(dueMs);
  }

  commit(highWatermark: number): void {
    const entries = this.#entries;
    let count = 0;
    while (count < entries.length && (entries[count] as Entry).endOffset <= highWatermark) count++;
    if (count > 0) for (const { write } of entries.splice(0, count)) write.settle();
  }

  /** Fails those that are due by `dueMs`. */
  fail(dueMs: number, errorCode: number, message: string): void {
    const failed = this.#entries.filter((entry) => entry.dueMs <= dueMs);
    if (failed.length === 0) return;
    this.#entries = this.#entries.filter((entry) => entry.dueMs > dueMs);
    const error = new ApiError(errorCode, message);
    for (const { write } of failed) {
      write.error = error;
      write.settle();
    }
  }

  close(errorCode: number, message: string): void {
    this.#timer?.cancel();
    this.fail(Infinity, errorCode, message);
  }

  #wakeBy(dueMs: number): void {
    if (dueMs >= this.#timerDueMs) return;
    this.#timer?.cancel();
    this.#timerDueMs = dueMs;
    this.#timer = this.#clock.after(Math.max(1, dueMs - this.#clock.monotonicMs()), () => {
      this.#timerDueMs = Infinity;
      this.fail(this.#clock.monotonicMs(), ErrorCode.REQUEST_TIMED_OUT, 'Not every in-sync replica had it in time.');
      this.#wakeBy(this.#entries.reduce((earliestMs, entry) => Math.min(earliestMs, entry.dueMs), Infinity));
    });
  }
}
