import type { Cluster } from '../../client/cluster.ts';
import { describeTopic, nameOf } from '../../client/leaders.ts';
import { offsetsAt, Position } from '../../client/offsets.ts';
import { type Stretch, StretchReader } from '../../client/stretches.ts';
import { openRecords, type RecordCursor, timestampAt } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';

export type VisitBatch = (bytes: Buffer, header: BatchHeader) => void;

export interface ReadablePartition {
  readonly partition: number;
  readonly startOffset: number;
  /** The last stable offset. */
  readonly endOffset: number;
  /** Visits the batches of committed records, in order. They may reach over both offsets. */
  read(visit: VisitBatch): Promise<void>;
}

/** One topic, on a broker or in a directory. */
export interface RecordSource {
  readonly topic: string;
  readonly partitions: readonly ReadablePartition[];
  /** What could not be read. It grows during the reading. */
  readonly caveats: Set<string>;
}

export interface ScanOptions {
  /** Older records are left out. */
  sinceMs: number | undefined;
  onProgress(offsetsDone: number, offsetsInAll: number): void;
}

export async function scan(
  { partitions }: RecordSource,
  { sinceMs = -Infinity, onProgress }: ScanOptions,
  visit: (cursor: RecordCursor, header: BatchHeader, partition: number) => void,
): Promise<void> {
  const total = partitions.reduce((sum, { startOffset, endOffset }) => sum + endOffset - startOffset, 0);
  let done = 0;
  for (const { partition, startOffset, endOffset, read } of partitions) {
    await read((bytes, header) => {
      if (header.maxTimestamp < sinceMs) return;
      for (const cursor = openRecords(bytes, header); cursor.next(); ) {
        const offset = header.baseOffset + cursor.offsetDelta;
        if (offset >= startOffset && offset < endOffset && timestampAt(cursor, header) >= sinceMs)
          visit(cursor, header, partition);
      }
      onProgress(done + header.lastOffset - startOffset, total);
    });
    done += endOffset - startOffset;
  }
}

/** Klamm or Kafka, through ordinary fetches, up to where each partition ends now. */
export async function brokerRecords(
  cluster: Cluster,
  topic: string,
  sinceMs: number | undefined,
): Promise<RecordSource> {
  const caveats = new Set<string>();
  const reader = new StretchReader(cluster, (partition) =>
    caveats.add(`Some records of ${nameOf(partition)} were deleted during the reading.`),
  );
  const all = (await describeTopic(cluster, topic)).partitions.map(({ partitionIndex, leaderId }) => ({
    topic,
    partition: partitionIndex,
    leaderId,
  }));
  for (const partition of all)
    if (partition.leaderId < 0) caveats.add(`${nameOf(partition)} has no leader, and is left out.`);
  const led = all.filter(({ leaderId }) => leaderId >= 0);
  const starts = await offsetsAt(cluster, led, sinceMs ?? Position.earliest, 'read_committed');
  const ends = await offsetsAt(cluster, led, Position.latest, 'read_committed');
  const partitions = led.map(({ partition }, index): ReadablePartition => {
    const [startOffset = 0, endOffset = 0] = [starts[index], ends[index]];
    async function read(visit: VisitBatch): Promise<void> {
      const stretch: Stretch = { topic, partition, startOffset, offset: startOffset, endOffset, batches: [] };
      while (stretch.offset < endOffset) {
        await reader.fill(stretch);
        for (const { bytes, header } of stretch.batches.splice(0).reverse()) visit(bytes, header);
      }
    }
    return { partition, startOffset, endOffset, read };
  });
  return { topic, partitions, caveats };
}
