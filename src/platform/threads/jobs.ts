import type { Disk } from '../disk/disk.ts';
import { returnBuffer, takeBuffer } from '../net/buffer-pool.ts';
import { type Clock, sleep } from '../time/clock.ts';

/** Each `yield` is a place where the work may be paused or cancelled. Yielding a number sleeps that many ms. */
export type Steps<Result> = Generator<number | undefined, Result, undefined>;

/**
 * Background work, with plain data in and out, so that it runs the same on a worker and on the caller's
 * thread. Bytes arrive as `Uint8Array`, and errors keep only their message and code. Cancelling runs the
 * generator's `finally` blocks.
 */
export interface Job<Input, Output, Report = never> {
  readonly name: string;
  run(input: Input, context: JobContext<Report>): Steps<Output>;
  /** Memory of the output that goes to the caller's thread with no copy. */
  movedOut?(output: Output): ArrayBuffer[];
}

export interface JobContext<Report = never> {
  disk: Disk;
  clock: Pick<Clock, 'monotonicMs'>;
  /** Hands a partial result to the caller. Reports arrive in order, and before the job's end. */
  report(report: Report): void;
}

export interface JobOptions<Report> {
  /** Once the job has stopped, the promise rejects with the signal's reason. */
  signal?: AbortSignal;
  onReport?(report: Report): void;
  /** Ends the job's thread afterwards. An idle one collects no garbage, and would keep what the job used. */
  isHuge?: boolean;
  /** Memory of the input that goes to the job's thread with no copy. The caller must not use it again. */
  movedIn?: ArrayBuffer[];
}

export interface JobRunner {
  run<Input, Output, Report>(
    job: Job<Input, Output, Report>,
    input: Input,
    options?: JobOptions<Report>,
  ): Promise<Output>;
}

/**
 * Lends a job two buffers of one size, with old bytes in them. A job's own would outlive it by many jobs, since only a
 * full collection frees them, and a worker's small heap seldom needs one.
 */
export function* withBuffers<Result>(sizeBytes: number, use: (buffers: Buffers) => Steps<Result>): Steps<Result> {
  const [input, output] = [takeBuffer(sizeBytes), takeBuffer(sizeBytes)];
  try {
    return yield* use({ input: input.subarray(0, sizeBytes), output: output.subarray(0, sizeBytes) });
  } finally {
    returnBuffer(input);
    returnBuffer(output);
  }
}

export type Buffers = Record<'input' | 'output', Buffer>;

/** Runs work that is too short, or too rare, to be worth a pause. */
export function runToEnd<Result>(steps: Steps<Result>): Result {
  let step = steps.next();
  while (!step.done) step = steps.next();
  return step.value;
}

const MAX_SLICE_MS = 5;

/** Runs jobs on this thread, in slices. A `sliceMs` of 0 gives way at every step. */
export function inlineRunner(disk: Disk, clock: Clock, sliceMs: number = MAX_SLICE_MS): JobRunner {
  return {
    async run(job, input, { signal, onReport } = {}) {
      const steps = job.run(input, { disk, clock, report: (report) => onReport?.(report) });
      try {
        for (let sliceStartMs = clock.monotonicMs(); ; ) {
          signal?.throwIfAborted();
          const step = steps.next();
          if (step.done) return step.value;
          const sleepMs = step.value;
          if (sleepMs) await sleep(clock, sleepMs);
          else if (clock.monotonicMs() - sliceStartMs >= sliceMs) await clock.nextTurn();
          else continue;
          sliceStartMs = clock.monotonicMs();
        }
      } finally {
        steps.return(undefined as never);
      }
    },
  };
}
