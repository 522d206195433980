import { asBuffer } from '../platform/bytes.ts';
import type { Job, JobRunner } from '../platform/jobs.ts';
import { BatchError, type BatchFault } from './batch-error.ts';
import { type BatchRules, type CheckedBatch, checkBatch } from './check.ts';
import { readHeader } from './header.ts';

interface CheckInput {
  records: Uint8Array;
  rules: BatchRules;
  nowMs: number;
}

/** A refusal is a result, since an error would lose its fields between threads. */
export const checkJob: Job<CheckInput, { bytes: Uint8Array } | { fault: BatchFault }> = {
  name: 'check-batch',
  *run({ records, rules, nowMs }) {
    yield;
    try {
      const { bytes } = checkBatch(asBuffer(records), rules, nowMs);
      // A view would take all the memory behind it to the other thread.
      return { bytes: bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes) };
    } catch (error) {
      if (error instanceof BatchError) return { fault: error.fault };
      throw error;
    }
  },
};

/** As `checkBatch`, away from the event loop. `records` is copied before this returns. */
export async function checkBatchOnWorker(
  workers: JobRunner,
  records: Buffer,
  rules: BatchRules,
  nowMs: number,
): Promise<CheckedBatch> {
  const outcome = await workers.run(checkJob, { records: new Uint8Array(records), rules, nowMs });
  if ('fault' in outcome) throw new BatchError(outcome.fault);
  const bytes = asBuffer(outcome.bytes);
  return { bytes, header: readHeader(bytes, 0) };
}
