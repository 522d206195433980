// A snapshot holds only a producer's last batch, and a log takes any sequence from a producer that it does not know.
// So a batch from before all that is remembered may or may not be stored, and only the log can say.
import { Semaphore } from '../../platform/semaphore.ts';
import type { BatchHeader } from '../../record/header.ts';
import type { Producer, ProducerBatch } from '../format/producer-snapshot.ts';
import { producerBatchOf, sequencesBetween } from '../scan/producers.ts';
import type { Batch } from './active-segment.ts';
import type { Log } from './log.ts';
import { replayBatches } from './replay-batches.ts';

/** No further window is begun after this much. */
const MAX_SEARCH_BYTES = 256 << 20;
const FIRST_WINDOW_OFFSETS = 64;

const searches = new WeakMap<Log, Semaphore>();
/** The epoch in which a search has failed. A producer that keeps retrying must not have the log read each time. */
const searchedInVain = new WeakMap<Producer, number>();

/**
 * The stored batch that has the same producer, epoch and sequences, if there is one. A log does one search at a time.
 */
export function findOriginal(log: Log, retry: BatchHeader): Promise<ProducerBatch | undefined> {
  const queue = searches.get(log) ?? new Semaphore(1);
  searches.set(log, queue);
  return queue.run(async () => {
    const producer = log.producers.get(retry.producerId);
    const last = producer?.batches.at(-1);
    const epoch = retry.producerEpoch;
    if (!last || producer?.epoch !== epoch || searchedInVain.get(producer) === epoch) return undefined;
    // Each later sequence has taken an offset.
    const original = await searchBack(
      log,
      retry,
      last.lastOffset - sequencesBetween(retry.baseSequence, last.lastSequence),
    );
    if (!original) searchedInVain.set(producer, epoch);
    return original;
  });
}

async function searchBack(log: Log, retry: BatchHeader, latestOffset: number): Promise<ProducerBatch | undefined> {
  const wanted = producerBatchOf(retry);
  let original: ProducerBatch | undefined;
  let readBytes = 0;
  const visit = ({ header }: Batch): void => {
    readBytes += header.sizeBytes;
    if (header.producerId !== retry.producerId || header.producerEpoch !== retry.producerEpoch) return;
    const batch = producerBatchOf(header);
    if (header.baseSequence === retry.baseSequence && batch.offsetDelta === wanted.offsetDelta) original = batch;
  };
  let toOffset = latestOffset + 1;
  for (
    let span = FIRST_WINDOW_OFFSETS;
    !original && toOffset > log.localLogStartOffset && readBytes < MAX_SEARCH_BYTES;
    span *= 2
  ) {
    await replayBatches(log, visit, () => {}, { fromOffset: toOffset - span, toOffset });
    toOffset -= span;
  }
  return original;
}
