// The reports of `klamm keys`. Each is a fold over committed records, so it needs no source: the command feeds it
// from a directory's files, or from ordinary fetches, which Kafka serves too.
import { maxOf } from '../../platform/lists.ts';
import type { Random } from '../../platform/random.ts';
import { type LogRecord, type RecordCursor, recordAt } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import { sipHash128 } from '../../storage/cleaner/offset-map.ts';

/** Up to this many different keys, every count is exact. */
const MAX_COUNTED_KEYS = 100_000;
const MAX_SHOWN_KEY_BYTES = 256;
const REGISTER_BITS = 14;
const REGISTERS = 1 << REGISTER_BITS;

export interface KeyCount {
  /** These are the key's first bytes, as one character each. */
  readonly start: string;
  readonly keyBytes: number;
  /** The count and the size run from when the key last came into the table. */
  records: number;
  sizeBytes: number;
  /** The key may have had up to this many records before that. */
  readonly uncounted: number;
  readonly partition: number;
  isInSeveral: boolean;
}

/**
 * Counts keys in bounded memory. A full table drops its rarer half, so a key with more than 2 in `capacity` of all
 * records is never lost. HyperLogLog then stands in for the number of different keys, to about 1%.
 */
export class KeyCounter {
  readonly #counts = new Map<number, KeyCount>();
  readonly #registers = new Uint8Array(REGISTERS);
  readonly #digest = new Int32Array(4);
  readonly #secret: Int32Array;
  readonly #capacity: number;
  /** No key outside the table has had more records. */
  #floor = 0;

  /** `secret` is 16 random bytes, so that keys cannot be made to collide. */
  constructor(secret: Buffer, capacity: number = MAX_COUNTED_KEYS) {
    this.#secret = Int32Array.from({ length: 4 }, (_, word) => secret.readInt32LE(4 * word));
    this.#capacity = capacity;
  }

  get isExact(): boolean {
    return this.#floor === 0;
  }

  add(bytes: Buffer, keyAt: number, keyBytes: number, sizeBytes: number, partition: number): void {
    const digest = this.#digest;
    sipHash128(this.#secret, bytes, keyAt, keyBytes, digest);
    const id = (digest[0] as number) * 2 ** 21 + ((digest[1] as number) >>> 11);
    const known = this.#counts.get(id);
    if (known) {
      known.records++;
      known.sizeBytes += sizeBytes;
      known.isInSeveral ||= known.partition !== partition;
      return;
    }
    const register = (digest[2] as number) >>> (32 - REGISTER_BITS);
    this.#registers[register] = Math.max(this.#registers[register] as number, Math.clz32(digest[3] as number) + 1);
    if (this.#counts.size >= this.#capacity) this.#dropRarerHalf();
    const start = bytes.toString('latin1', keyAt, keyAt + Math.min(keyBytes, MAX_SHOWN_KEY_BYTES));
    this.#counts.set(id, {
      start,
      keyBytes,
      records: 1,
      sizeBytes,
      uncounted: this.#floor,
      partition,
      isInSeveral: false,
    });
  }

  hottest(count: number): KeyCount[] {
    return [...this.#counts.values()]
      .sort((a, b) => b.records - a.records || (a.start < b.start ? -1 : 1))
      .slice(0, count);
  }

  distinct(): number {
    if (this.isExact) return this.#counts.size;
    const harmonic = this.#registers.reduce((sum, rank) => sum + 2 ** -rank, 0);
    const estimate = ((0.7213 / (1 + 1.079 / REGISTERS)) * REGISTERS ** 2) / harmonic;
    const empty = this.#registers.filter((rank) => rank === 0).length;
    // With few keys, the share of untouched registers tells more.
    return Math.round(estimate < 2.5 * REGISTERS && empty > 0 ? REGISTERS * Math.log(REGISTERS / empty) : estimate);
  }

  #dropRarerHalf(): void {
    const bounds = Float64Array.from(this.#counts.values(), ({ records, uncounted }) => records + uncounted).sort();
    this.#floor = bounds[bounds.length >> 1] as number;
    for (const [id, { records, uncounted }] of this.#counts)
      if (records + uncounted <= this.#floor) this.#counts.delete(id);
  }
}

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
      const busiest = maxOf(partitions, (load) => load.records);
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
  /**
   * The key's last record in each other partition, unless that is a tombstone. A tombstone or a newer value replaces only
   * what its own partition holds, so these stay readable.
   */
  livesOn: KeyRecord[];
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

function shortened(record: KeyRecord, maxBytes: number): KeyRecord {
  const { value } = record;
  return value && value.length > maxBytes ? { ...record, value: Buffer.from(value.subarray(0, maxBytes)) } : record;
}

/**
 * Takes one key's records from every partition, as producers differ in where they send a key, and a topic may have grown.
 * The latest record is kept whole, and of each other value `maxValueBytes`.
 */
export function traceKey(limit: number, maxValueBytes: number): RecordFold<KeyHistory> {
  const report: KeyHistory = { records: 0, partitions: [], latest: undefined, livesOn: [], history: [] };
  let [recent, last]: [KeyRecord[], KeyRecord | undefined] = [[], undefined];
  const endPartition = (): void => {
    if (!last) return;
    report.partitions.push(last.partition);
    if (last.timestamp >= (report.latest?.timestamp ?? -Infinity)) report.latest = last;
    if (last.value) report.livesOn.push(shortened(last, maxValueBytes));
    report.history = merged(report.history, recent.splice(0), limit);
  };
  return {
    add(cursor, header, partition) {
      if (partition !== last?.partition) endPartition();
      report.records++;
      last = { ...recordAt(cursor, header), partition, valueBytes: Math.max(-1, cursor.valueBytes) };
      if (recent.push(shortened(last, maxValueBytes)) >= 2 * limit) recent = recent.slice(limit);
    },
    finish() {
      endPartition();
      return { ...report, livesOn: report.livesOn.filter(({ partition }) => partition !== report.latest?.partition) };
    },
  };
}

/** Records that are in a file, though no consumer of committed records gets them. */
export interface Remains {
  readonly path: string;
  /** A `deleted` record is below the log start offset, and an `uncommitted` one is aborted or not yet stable. */
  readonly kind: 'deleted' | 'uncommitted';
  records: number;
}
