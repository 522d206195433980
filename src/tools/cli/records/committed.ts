// One pass over a topic's committed records, a partition at a time, for `keys` and `export`.
import type { Cluster } from '../../../client/cluster.ts';
import { type Stretch, StretchReader } from '../../../client/fetch.ts';
import { offsetsAt, Position, type TopicPartition } from '../../../client/leaders.ts';
import { NotReady } from '../../../platform/disk/not-ready.ts';
import { openRecords, type RecordCursor } from '../../../record/cursor.ts';
import type { BatchHeader } from '../../../record/header.ts';
import { showProgress } from '../output.ts';

export interface RangeBatch {
  readonly bytes: Buffer;
  readonly header: BatchHeader;
  /** Only a directory gives aborted batches, and the files that hold its batches. */
  readonly isAborted?: boolean;
  readonly path?: string;
}

/** A partition's records up to its last stable offset. */
export interface CommittedRange {
  readonly partition: number;
  readonly startOffset: number;
  readonly endOffset: number;
  /** Gives the batches in order, some at a time. They may reach beyond the range. */
  read(): AsyncIterable<Iterable<RangeBatch>> | Iterable<Iterable<RangeBatch>>;
}

/** Ordinary fetches read Klamm and Kafka alike, up to where each partition ends now. */
export async function rangesInCluster(
  cluster: Cluster,
  partitions: readonly TopicPartition[],
  sinceMs: number | undefined,
  onDeleted: ConstructorParameters<typeof StretchReader>[1],
): Promise<CommittedRange[]> {
  const reader = new StretchReader(cluster, onDeleted);
  const starts = await offsetsAt(cluster, partitions, sinceMs ?? Position.earliest, 'read_committed');
  const ends = await offsetsAt(cluster, partitions, Position.latest, 'read_committed');
  return partitions.map(({ topic, partition }, index) => {
    const range = { partition, startOffset: starts[index] ?? 0, endOffset: ends[index] ?? 0 };
    async function* read(): AsyncGenerator<RangeBatch[]> {
      const stretch: Stretch = { topic, ...range, offset: range.startOffset, batches: [] };
      while (stretch.offset < range.endOffset) {
        await reader.fill(stretch);
        yield stretch.batches.splice(0).reverse();
      }
    }
    return { ...range, read };
  });
}

export interface RangeVisitor {
  /** Batches that end before this time are not opened. */
  readonly sinceMs: number | undefined;
  /** Both may throw `NotReady`, before they have changed anything, and then get the record again. */
  visit(cursor: RecordCursor, header: BatchHeader, partition: number): void;
  /** Gets the records that were read and that no consumer of committed records would see. */
  visitHidden?(cursor: RecordCursor, batch: RangeBatch, range: CommittedRange): void;
}

export async function scanRanges(ranges: readonly CommittedRange[], visitor: RangeVisitor): Promise<void> {
  const progress = showProgress('Offsets read');
  const total = ranges.reduce((sum, { startOffset, endOffset }) => sum + Math.max(0, endOffset - startOffset), 0);
  let done = 0;
  let nextIndex = 0;

  function visitBatch(range: CommittedRange, batch: RangeBatch): Promise<void> | undefined {
    const { bytes, header, isAborted } = batch;
    try {
      for (const cursor = openRecords(bytes, header); cursor.next(); ) {
        if (cursor.index < nextIndex) continue;
        const offset = header.baseOffset + cursor.offsetDelta;
        if (!isAborted && offset >= range.startOffset && offset < range.endOffset)
          visitor.visit(cursor, header, range.partition);
        else visitor.visitHidden?.(cursor, batch, range);
        nextIndex++;
      }
    } catch (error) {
      if (error instanceof NotReady) return error.ready;
      throw error;
    }
    nextIndex = 0;
    return undefined;
  }

  try {
    for (const range of ranges) {
      for await (const batches of range.read()) {
        for (const batch of batches) {
          if (batch.header.maxTimestamp < (visitor.sinceMs ?? -Infinity)) continue;
          for (let ready = visitBatch(range, batch); ready; ready = visitBatch(range, batch)) await ready;
          progress.update(done + Math.max(0, batch.header.lastOffset - range.startOffset), total);
        }
      }
      done += Math.max(0, range.endOffset - range.startOffset);
    }
  } finally {
    progress.clear();
  }
}
