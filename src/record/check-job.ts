import { asBuffer } from '../platform/bytes.ts';
import { assert } from '../platform/errors.ts';
import { Semaphore } from '../platform/semaphore.ts';
import type { Job, JobOptions, JobRunner } from '../platform/threads/jobs.ts';
import { BatchError, type BatchFault, type BatchRules, checkBatch } from './check.ts';
import { type Batch, readHeader } from './header.ts';

/** Batches that inflate to more than this are checked one at a time, since each can take a great deal of memory. */
const MAX_SIDE_BY_SIDE_BYTES = 16 * 1024 * 1024;
const hugeChecks = new Semaphore(1);

interface CheckInput {
  records: Uint8Array;
  rules: BatchRules;
  nowMs: number;
  maxBytes: number;
}

/** A rejection is a result, since an error would lose its fields between threads. Undefined beyond `maxBytes`. */
export const checkJob: Job<CheckInput, { bytes: Uint8Array } | { fault: BatchFault } | undefined> = {
  name: 'check-batch',
  *run({ records, rules, nowMs, maxBytes }) {
    yield;
    try {
      const bytes = checkBatch(asBuffer(records), rules, nowMs, maxBytes)?.bytes;
      if (!bytes) return undefined;
      // A view would take all the memory behind it to the other thread.
      return { bytes: bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes) };
    } catch (error) {
      if (error instanceof BatchError) return { fault: error.fault };
      throw error;
    }
  },
  movedOut: (result) => (result && 'bytes' in result ? [result.bytes.buffer as ArrayBuffer] : []),
};

/** As `checkBatch`, away from the event loop. It takes the memory behind `records`, which must hold nothing else. */
export async function checkBatchOnWorker(
  workers: JobRunner,
  records: Uint8Array<ArrayBuffer>,
  rules: BatchRules,
  nowMs: number,
): Promise<Batch> {
  const check = (maxBytes: number, options?: JobOptions<never>) =>
    workers.run(checkJob, { records, rules, nowMs, maxBytes }, options);
  const result =
    (records.length <= MAX_SIDE_BY_SIDE_BYTES ? await check(MAX_SIDE_BY_SIDE_BYTES) : undefined) ??
    (await hugeChecks.run(() => check(Infinity, { isHuge: true, movedIn: [records.buffer] })));
  assert(result, 'a check without a limit has a result');
  if ('fault' in result) throw new BatchError(result.fault);
  const bytes = asBuffer(result.bytes);
  return { bytes, header: readHeader(bytes, 0) };
}
