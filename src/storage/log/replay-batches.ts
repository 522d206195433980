import { whenReady } from '../../platform/disk/not-ready.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Batch, BatchHeader } from '../../record/header.ts';
import type { Producer, ProducerBatch } from '../format/producer-snapshot.ts';
import { CheckingCursor } from '../scan/checking-cursor.ts';
import { DerivedFiles } from '../scan/derived-files.ts';
import { producerBatchOf, sequencesBetween } from '../scan/producers.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';

/** A replay gives the thread back after this much. */
const BYTES_PER_STEP = 256 * 1024;
const WINDOW_BYTES = 64 * 1024;

function cursorAt({ segments, context, dir }: Log, index: number, offset: number): CheckingCursor {
  const segment = segments.all[index] as Segment;
  const { baseOffset, sizeBytes } = segment;
  const found = segment.locate(offset);
  // A lookup passes over a first batch whose offset has been lowered.
  const isAtStart = offset <= baseOffset && segment.corruptRanges.length === 0;
  const position = isAtStart ? 0 : (found?.position ?? sizeBytes);
  const nextOffset = Math.max(baseOffset, Math.min(offset, found?.header.baseOffset ?? offset));
  const bounds = { baseOffset, endOffset: segments.endOffsetOf(index), sizeBytes };
  const derived = segment.trust.state !== 'written' ? new DerivedFiles(context.disk, dir, bounds) : undefined;
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, Math.max(0, sizeBytes - position)));
  return new CheckingCursor(segment.data, bounds, { from: { position, nextOffset }, window, derived });
}

/**
 * Shows each batch once, in order, with borrowed bytes. `atEnd` is called in the same turn as the last is seen, so no
 * append can come between them. Only an offset is carried from one step to the next.
 */
export async function replayBatches(
  log: Log,
  visit: (batch: Batch) => void,
  { atEnd = (): void => {}, fromOffset = 0, toOffset = Infinity } = {},
): Promise<void> {
  let offset = fromOffset;
  const isDone = (): boolean => offset >= Math.min(toOffset, log.logEndOffset);
  const step = (): boolean => {
    log.expectUsable();
    offset = Math.max(offset, log.localLogStartOffset);
    if (!isDone()) {
      const index = log.segments.indexOf(offset);
      const segment = log.segments.all[index] as Segment;
      const cursor = cursorAt(log, index, offset);
      const start = cursor.position;
      const corruptRange = segment.corruptRangeAfter(start)?.from;
      for (let header = cursor.next(); header && cursor.position !== corruptRange?.position; header = cursor.next()) {
        if (cursor.position - start >= BYTES_PER_STEP || isDone()) return false;
        visit({ bytes: cursor.bytes(), header });
        offset = header.lastOffset + 1;
      }
      if (cursor.damage && cursor.position !== corruptRange?.position) throw log.repair(segment);
      // If the corrupt range has cost any offsets, the next step throws.
      offset = corruptRange?.nextOffset ?? log.segments.endOffsetOf(index);
    }
    if (!isDone()) return false;
    atEnd();
    return true;
  };
  while (!(await whenReady(step))) await log.context.clock.nextTurn();
}

// A snapshot holds only a producer's last batch, and a log takes any sequence from a producer that it does not know.
// So a batch from before all that is remembered may or may not be stored, and only the log can say.

/** A search begins no further window after reading this much. */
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
    // Each later sequence has taken an offset, so the original can lie no later than this.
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
    await replayBatches(log, visit, { fromOffset: toOffset - span, toOffset });
    toOffset -= span;
  }
  return original;
}
