// The reports of `klamm keys`. Each is a fold over committed records, so it needs no source: the command feeds it
// from a directory's files, or from ordinary fetches, which Kafka serves too.
import type { Random } from '../../platform/random.ts';
import type { RecordCursor } from '../../record/cursor.ts';
import { type LogRecord, recordAt } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import { type KeyCount, KeyCounter } from './key-counter.ts';

/** A history keeps this much of each value. The latest record is kept whole. */
const MAX_HISTORY_BYTES = 4096;

export interface RecordFold<Report> {
  /** A partition's records come together, and in order. */
  add(cursor: RecordCursor, header: BatchHeader, partition: number): void;
  finish(): Report;
}

export interface PartitionLoad {
  partition: number;
  records: number;
  /** The size is that of keys and values, before compression. */
  sizeBytes: number;
}

export interface KeysReport {
  records: number;
  keyless: number;
  tombstones: number;
  distinctKeys: number;
  /** If this is false, `distinctKeys` is an estimate, and a key may have `uncounted` more records. */
  isExact: boolean;
  /** The skew is the busiest partition's records, divided by the mean. */
  skew: number;
  partitions: PartitionLoad[];
  hottest: KeyCount[];
}

export function countKeys(partitionIds: readonly number[], top: number, random: Random): RecordFold<KeysReport> {
  const counter = new KeyCounter(random.bytes(16));
  const loads = new Map(partitionIds.map((partition) => [partition, { partition, records: 0, sizeBytes: 0 }]));
  let [records, keyless, tombstones] = [0, 0, 0];
  return {
    add({ bytes, keyAt, keyBytes, valueBytes }, _, partition) {
      const load = loads.get(partition) as PartitionLoad;
      const sizeBytes = Math.max(0, keyBytes) + Math.max(0, valueBytes);
      records++;
      load.records++;
      load.sizeBytes += sizeBytes;
      if (keyBytes < 0) keyless++;
      else counter.add(bytes, keyAt, keyBytes, sizeBytes, partition);
      if (keyBytes >= 0 && valueBytes < 0) tombstones++;
    },
    finish() {
      const partitions = [...loads.values()];
      const busiest = partitions.reduce((max, load) => Math.max(max, load.records), 0);
      const skew = records === 0 ? 1 : (busiest * partitions.length) / records;
      const [distinctKeys, hottest] = [counter.distinct(), counter.hottest(top)];
      return { records, keyless, tombstones, distinctKeys, isExact: counter.isExact, skew, partitions, hottest };
    },
  };
}

export interface KeyRecord extends LogRecord {
  partition: number;
  /** This is the size of the whole value, or -1 for a tombstone. */
  valueBytes: number;
}

export interface KeyHistory {
  records: number;
  partitions: number[];
  latest: KeyRecord | undefined;
  /** These are the key's last records, oldest first. */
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
export function traceKey(key: Buffer, limit: number): RecordFold<KeyHistory> {
  const report: KeyHistory = { records: 0, partitions: [], latest: undefined, history: [] };
  let [recent, last]: [KeyRecord[], KeyRecord | undefined] = [[], undefined];
  const endPartition = (): void => {
    if (!last) return;
    report.partitions.push(last.partition);
    if (last.timestamp >= (report.latest?.timestamp ?? -Infinity)) report.latest = last;
    report.history = merged(report.history, recent.splice(0), limit);
  };
  return {
    add(cursor, header, partition) {
      const { bytes, keyAt, keyBytes, valueBytes } = cursor;
      if (keyBytes !== key.length || key.compare(bytes, keyAt, keyAt + keyBytes) !== 0) return;
      if (partition !== last?.partition) endPartition();
      report.records++;
      last = { ...recordAt(cursor, header), partition, valueBytes: Math.max(-1, valueBytes) };
      if (recent.push(shortened(last)) >= 2 * limit) recent = recent.slice(limit);
    },
    finish() {
      endPartition();
      return report;
    },
  };
}
