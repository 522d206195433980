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
