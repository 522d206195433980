import { type CleanedGroup, type CleanInput, type CleanResult, cleanJob } from '../cleaner/clean-job.ts';
import type { CleaningPlan } from '../cleaner/plan.ts';
import type { CleanerConfig } from '../config/broker-config.ts';
import type { Log } from '../log/log.ts';
import type { LogSummary } from '../log/summary.ts';
import { removeCleanedFiles, swapIn } from '../log/swap.ts';

export interface Pass {
  summary: LogSummary;
  plan: Extract<CleaningPlan, { action: 'clean' }>;
  cleaner: CleanerConfig;
  signal: AbortSignal;
}

/** Runs the cleaner's job on a worker, and swaps in each segment that it finishes. */
export async function runPass(log: Log, pass: Pass): Promise<CleanResult> {
  // An older value may go only once the newer one would survive a loss of power.
  await log.flusher.flushClosed();
  await removeCleanedFiles(log);
  const swapFailure = new AbortController();
  const signal = AbortSignal.any([pass.signal, swapFailure.signal]);
  let swaps = Promise.resolve();
  const onReport = ({ replaces }: CleanedGroup): void => {
    swaps = swaps
      .then(() => (signal.aborted ? undefined : swapIn(log, replaces)))
      .catch((error: unknown) => swapFailure.abort(error));
  };
  try {
    const result = await log.context.workers.run(cleanJob, inputFor(log, pass), { signal, onReport });
    await swaps;
    signal.throwIfAborted();
    return result;
  } catch (error) {
    await swaps;
    // Beside a half-made swap, the `.cleaned` files are what tells recovery to undo it.
    if (!log.failure) await removeCleanedFiles(log).catch(() => {});
    throw error;
  }
}

/** The threads share the buffers and the rate equally. */
function inputFor(log: Log, { summary, plan, cleaner }: Pass): CleanInput {
  return {
    folder: log.folder,
    log: summary,
    config: log.config,
    firstDirtyOffset: plan.firstDirtyOffset,
    limitOffset: plan.limitOffset,
    nowMs: log.context.clock.wallMs(),
    producers: log.producers.all().map(({ id, epoch, batches }) => {
      return { producerId: id, producerEpoch: epoch, lastDataOffset: batches.at(-1)?.lastOffset ?? -1 };
    }),
    hashKey: log.context.random.bytes(16),
    dedupeBufferBytes: Math.floor(cleaner.dedupeBufferBytes / cleaner.threads),
    ioBufferBytes: Math.floor(cleaner.ioBufferBytes / cleaner.threads),
    loadFactor: cleaner.loadFactor,
    maxBytesPerSecond: cleaner.maxBytesPerSecond / cleaner.threads,
  };
}
