import type { Cluster } from '../../client/cluster.ts';
import { describeTopic, nameOf } from '../../client/leaders.ts';
import { offsetsAt, Position } from '../../client/offsets.ts';
import { type Stretch, StretchReader } from '../../client/stretches.ts';
import type { Random } from '../../platform/random.ts';
import { openRecords, type RecordCursor, timestampAt } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import { type LogRecord, recordAt } from '../../record/records.ts';
import { type KeyCount, KeyCounter } from './key-counter.ts';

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

async function scan(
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

/** What is kept of each value in a history. The latest record is kept whole. */
const MAX_HISTORY_BYTES = 4096;

export interface PartitionLoad {
  partition: number;
  records: number;
  /** Of keys and values, before compression. */
  sizeBytes: number;
}

export interface KeysReport {
  records: number;
  keyless: number;
  tombstones: number;
  distinctKeys: number;
  /** Otherwise `distinctKeys` is an estimate, and a key may have `uncounted` more records. */
  isExact: boolean;
  /** The busiest partition's records, over the mean. */
  skew: number;
  partitions: PartitionLoad[];
  hottest: KeyCount[];
}

export async function reportKeys(
  source: RecordSource,
  options: ScanOptions,
  top: number,
  random: Random,
): Promise<KeysReport> {
  const counter = new KeyCounter(random.bytes(16));
  const loads = new Map(source.partitions.map(({ partition }) => [partition, { partition, records: 0, sizeBytes: 0 }]));
  let [records, keyless, tombstones] = [0, 0, 0];
  await scan(source, options, ({ bytes, keyAt, keyBytes, valueBytes }, _, partition) => {
    const [load, sizeBytes] = [loads.get(partition) as PartitionLoad, Math.max(0, keyBytes) + Math.max(0, valueBytes)];
    records++;
    load.records++;
    load.sizeBytes += sizeBytes;
    if (keyBytes < 0) keyless++;
    else counter.add(bytes, keyAt, keyBytes, sizeBytes, partition);
    if (keyBytes >= 0 && valueBytes < 0) tombstones++;
  });
  const partitions = [...loads.values()];
  const busiest = partitions.reduce((max, load) => Math.max(max, load.records), 0);
  const skew = records === 0 ? 1 : (busiest * partitions.length) / records;
  return {
    records,
    keyless,
    tombstones,
    distinctKeys: counter.distinct(),
    isExact: counter.isExact,
    skew,
    partitions,
    hottest: counter.hottest(top),
  };
}

export interface KeyRecord extends LogRecord {
  partition: number;
  /** Of the whole value, or -1 for a tombstone. */
  valueBytes: number;
}

export interface KeyHistory {
  records: number;
  partitions: number[];
  latest: KeyRecord | undefined;
  /** The last ones, oldest first. */
  history: KeyRecord[];
}

/** Each list keeps its order, and between the two the older timestamp goes first. */
function merged(first: KeyRecord[], second: KeyRecord[], limit: number): KeyRecord[] {
  const newestFirst: KeyRecord[] = [];
  while (newestFirst.length < limit) {
    const isFirstNewer = (first.at(-1)?.timestamp ?? -Infinity) > (second.at(-1)?.timestamp ?? -Infinity);
    const next = (isFirstNewer ? first : second).pop();
    if (!next) break;
    newestFirst.push(next);
  }
  return newestFirst.reverse();
}

function shortened(record: KeyRecord): KeyRecord {
  const { value } = record;
  return value && value.length > MAX_HISTORY_BYTES
    ? { ...record, value: Buffer.from(value.subarray(0, MAX_HISTORY_BYTES)) }
    : record;
}

/** Looks in every partition, as producers differ in where they send a key, and a topic may have grown. */
export async function reportKey(
  source: RecordSource,
  options: ScanOptions,
  key: Buffer,
  limit: number,
): Promise<KeyHistory> {
  const report: KeyHistory = { records: 0, partitions: [], latest: undefined, history: [] };
  let [recent, last]: [KeyRecord[], KeyRecord | undefined] = [[], undefined];
  const endPartition = (): void => {
    if (!last) return;
    report.partitions.push(last.partition);
    if (last.timestamp >= (report.latest?.timestamp ?? -Infinity)) report.latest = last;
    report.history = merged(report.history, recent.splice(0), limit);
  };
  await scan(source, options, (cursor, header, partition) => {
    const { bytes, keyAt, keyBytes, valueBytes } = cursor;
    if (keyBytes !== key.length || key.compare(bytes, keyAt, keyAt + keyBytes) !== 0) return;
    if (partition !== last?.partition) endPartition();
    report.records++;
    last = { ...recordAt(cursor, header), partition, valueBytes: Math.max(-1, valueBytes) };
    if (recent.push(shortened(last)) >= 2 * limit) recent = recent.slice(limit);
  });
  endPartition();
  return report;
}
