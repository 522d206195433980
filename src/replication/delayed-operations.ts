// Fetches that wait for records, and writes that wait for the high watermark. Kafka keeps these in its purgatories.

import type { Clock, Timer } from '../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';

export interface Waiter {
  /** Up to this many more bytes can be read. It is Infinity if something else has changed. */
  wake(sizeBytes: number): void;
}

/** The fetches that wait on one partition. Most partitions never have any, so the set is made on first use. */
export class Waiters {
  #set: Set<Waiter> | undefined;

  get size(): number {
    return this.#set?.size ?? 0;
  }

  get all(): Waiter[] {
    return [...(this.#set ?? [])];
  }

  add(waiter: Waiter): void {
    this.#set ??= new Set();
    this.#set.add(waiter);
  }

  delete(waiter: Waiter): void {
    this.#set?.delete(waiter);
  }

  wake(sizeBytes: number): void {
    // The loop runs over a copy, since a fetch that completes may bring its connection's next one into the set.
    if (this.size > 0) for (const waiter of this.all) waiter.wake(sizeBytes);
  }
}

/** Puts off waking fetches, so that one response has all the partitions that a request has changed. */
export class WakeQueue {
  readonly #pending = new Map<Waiters, number>();

  /** The fetches wake at the next `flush`, which comes at the end of this turn at the latest. */
  add(waiters: Waiters, sizeBytes: number): void {
    if (waiters.size === 0) return;
    if (this.#pending.size === 0) queueMicrotask(this.flush);
    this.#pending.set(waiters, (this.#pending.get(waiters) ?? 0) + sizeBytes);
  }

  readonly flush = (): void => {
    if (this.#pending.size === 0) return;
    for (const [waiters, sizeBytes] of this.#pending) {
      this.#pending.delete(waiters);
      waiters.wake(sizeBytes);
    }
  };
}

/** A write whose sender waits for the result. */
export interface PendingWrite {
  error: unknown;
  /** How long the write waits for the ISR. It is undefined for acks=0 and acks=1. */
  readonly waitMs: number | undefined;
  /** This is called once, when the write has succeeded or `error` is final. */
  settle(): void;
}

export function failWrites(writes: readonly PendingWrite[], error: unknown): void {
  for (const write of writes) {
    write.error ??= error;
    write.settle();
  }
}

interface DelayedProduce {
  readonly write: PendingWrite;
  readonly endOffset: number;
  readonly dueMs: number;
}

/** The writes that wait for the high watermark, in the log's order. They share one timer, which is seldom set. */
export class DelayedProduces {
  readonly #clock: Clock;
  #entries: DelayedProduce[] = [];
  #timer: Timer | undefined;
  #timerDueMs = Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(write: PendingWrite, endOffset: number, waitMs: number): void {
    const dueMs = this.#clock.monotonicMs() + waitMs;
    this.#entries.push({ write, endOffset, dueMs });
    this.#wakeBy(dueMs);
  }

  complete(highWatermark: number): void {
    const entries = this.#entries;
    let count = 0;
    while (count < entries.length && (entries[count] as DelayedProduce).endOffset <= highWatermark) count++;
    if (count > 0) for (const { write } of entries.splice(0, count)) write.settle();
  }

  /** Fails the writes that are due by `dueMs`. */
  fail(dueMs: number, errorCode: number, message: string): void {
    const failed = this.#entries.filter((entry) => entry.dueMs <= dueMs).map(({ write }) => write);
    if (failed.length === 0) return;
    this.#entries = this.#entries.filter((entry) => entry.dueMs > dueMs);
    failWrites(failed, new ApiError(errorCode, message));
  }

  close({ errorCode, message }: ApiError): void {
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
