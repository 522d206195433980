import type { Machine } from '../../platform/machine.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { BatchRules } from '../../record/check.ts';
import { checkBatchOnWorker } from '../../record/check-job.ts';
import type { Batch } from '../../record/header.ts';

/** This bounds the batches of all requests that wait for a worker, by their size as they were sent. */
const MAX_WAITING_BYTES = 64 * 1024 * 1024;
/** What a waiting batch costs beyond its bytes. */
const OVERHEAD_BYTES = 2048;
/** No client waits for a write much longer. */
const MAX_WAIT_MS = 30_000;

let waitingBytes = 0;

function busy(): ApiError {
  return new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'Too many large compressed batches wait to be checked. Try again.');
}

/** One request's batches on their way to a worker. They go one at a time, so that other requests get between them. */
export class WorkerChecks {
  readonly #machine: Machine;
  readonly #deadlineMs: number;
  #last: Promise<unknown> = Promise.resolve();

  constructor(machine: Machine) {
    this.#machine = machine;
    this.#deadlineMs = machine.clock.monotonicMs() + MAX_WAIT_MS;
  }

  /** `batch` is copied before this returns. */
  check(batch: Buffer, rules: BatchRules, nowMs: number): Promise<Batch> {
    const { clock, workers } = this.#machine;
    const costBytes = batch.length + OVERHEAD_BYTES;
    if (waitingBytes > 0 && waitingBytes + costBytes > MAX_WAITING_BYTES) return Promise.reject(busy());
    waitingBytes += costBytes;
    const own = new Uint8Array(batch);
    const checking = this.#last.then(() => {
      if (clock.monotonicMs() > this.#deadlineMs) throw busy();
      return checkBatchOnWorker(workers, own, rules, nowMs);
    });
    const leave = (): void => {
      waitingBytes -= costBytes;
    };
    this.#last = checking.then(leave, leave);
    return checking;
  }
}
