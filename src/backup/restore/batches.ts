// The batches that a restored log gets: a backup's, up to some offset, and then a marker for each open transaction.

import { BatchCursor } from '../../record/batch-cursor.ts';
import { buildMarker, readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader, readHeader } from '../../record/header.ts';
import { ProducerStateManager } from '../../storage/scan/producers.ts';
import type { Chunk, PartitionCopy } from '../format/manifest.ts';
import type { ChunkReader } from '../format/store.ts';

const MAX_PRODUCER_EPOCH = 32_767;

export interface PartitionPlan extends Omit<PartitionCopy, 'erasures'> {
  readonly topic: string;
  /** These producers have a transaction open at the end that had been committed. All others are aborted. */
  readonly committedIds: ReadonlySet<number>;
}

/** The bytes are borrowed until `onChunkEnd`. A visitor that returns a promise is waited for. */
export interface BatchVisitor {
  onBatch(bytes: Buffer, header: BatchHeader, chunk: Chunk): Promise<void> | void;
  onChunkEnd?(chunk: Chunk): Promise<void> | void;
}

type Span = Pick<PartitionCopy, 'chunks' | 'startOffset' | 'endOffset'>;

export function chunksOf({ chunks, startOffset, endOffset }: Span): Chunk[] {
  return chunks.filter((chunk) => chunk.endOffset > startOffset && chunk.baseOffset < endOffset);
}

/** Visits the batches that end within the span. */
export async function readBatches(reader: ChunkReader, span: Span, visitor: BatchVisitor): Promise<void> {
  let [nextOffset, hasBegun] = [span.startOffset, false];
  for await (const [chunk, bytes] of reader.read(chunksOf(span))) {
    const endOffset = Math.min(chunk.endOffset, span.endOffset);
    const cursor = BatchCursor.over(bytes);
    for (let header = cursor.next(); header && header.lastOffset < endOffset; header = cursor.next()) {
      // The chunks of two backups overlap where they meet.
      if ((hasBegun ? header.baseOffset : header.lastOffset) < nextOffset) continue;
      [nextOffset, hasBegun] = [header.lastOffset + 1, true];
      const waiting = visitor.onBatch(cursor.bytes(), header, chunk);
      if (waiting) await waiting;
    }
    await visitor.onChunkEnd?.(chunk);
  }
}

/** Whether the transaction that a commit marker ends had been decided by the moment to restore. */
export type IsInTime = (marker: BatchHeader) => boolean;

export function isCommit(bytes: Buffer, { attributes, recordCount }: BatchHeader): boolean {
  return !!(attributes & Attribute.control) && recordCount > 0 && !!readMarker(bytes)?.commits;
}

/** A commit that came too late is an abort, at the same offset. */
export function asOfMoment(bytes: Buffer, header: BatchHeader, isInTime: IsInTime): Buffer {
  if (!isCommit(bytes, header) || isInTime(header)) return bytes;
  const { producerId, producerEpoch, baseOffset, leaderEpoch, maxTimestamp: timestamp } = header;
  const coordinatorEpoch = readMarker(bytes)?.coordinatorEpoch ?? 0;
  return buildMarker({
    producerId,
    producerEpoch,
    baseOffset,
    leaderEpoch,
    timestamp,
    coordinatorEpoch,
    commits: false,
  });
}

/** The next epoch fences a producer that has outlived its cluster. */
export function closingMarkers(plan: PartitionPlan, producers: ProducerStateManager, timestamp: number): Buffer[] {
  return producers.inTransaction().map(({ id: producerId, epoch, coordinatorEpoch }, index) =>
    buildMarker({
      producerId,
      producerEpoch: Math.min(epoch + 1, MAX_PRODUCER_EPOCH),
      coordinatorEpoch: Math.max(0, coordinatorEpoch),
      commits: plan.committedIds.has(producerId),
      baseOffset: plan.endOffset + index,
      leaderEpoch: plan.leaderEpoch,
      timestamp,
    }),
  );
}

/** Shows `visit` what the restored log will hold. */
export async function previewLog(
  reader: ChunkReader,
  plan: PartitionPlan,
  isInTime: IsInTime,
  visit: (bytes: Buffer, header: BatchHeader) => void,
): Promise<void> {
  const producers = new ProducerStateManager();
  await readBatches(reader, plan, {
    onBatch(stored, header) {
      const bytes = asOfMoment(stored, header, isInTime);
      producers.replay(header, { bytes: () => bytes });
      visit(bytes, header);
    },
    onChunkEnd: () => producers.forgetEnded(Infinity),
  });
  for (const marker of closingMarkers(plan, producers, 0)) visit(marker, readHeader(marker, 0));
}
