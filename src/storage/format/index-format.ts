// Both indexes are sorted runs of fixed-size entries, with offsets relative to the segment's base.
//
//   .index       last offset of a batch (4), where that batch starts in the .log (4)
//   .timeindex   largest timestamp so far (8), last offset of the first batch that reached it (4)
//
// Kafka takes the number of entries from the file's length, but pads an active index with zeros, and a crash
// can leave them. Both are derived from the .log, so a bad one is rebuilt.
import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import type { BatchHeader } from '../../record/header.ts';

export interface IndexFormat {
  readonly kind: '.index' | '.timeindex';
  readonly entryBytes: number;
}

export const OFFSET_INDEX: IndexFormat = { kind: '.index', entryBytes: 8 };
export const TIME_INDEX: IndexFormat = { kind: '.timeindex', entryBytes: 12 };

/** The furthest that an entry, and so a segment, reaches beyond its base. */
export const MAX_RELATIVE_OFFSET = 2 ** 31 - 1;

export interface ReadableIndex {
  readonly count: number;
  keyAt(slot: number): number;
  valueAt(slot: number): number;
}

/** The last slot whose key is at most `key`, or -1. Even in an unsorted index, no greater key is chosen. */
export function floorSlot(index: Pick<ReadableIndex, 'count' | 'keyAt'>, key: number): number {
  let [low, high] = [-1, index.count - 1];
  // Readers at the end of the log are the usual ones, and this way they touch no other page.
  if (high >= 0 && index.keyAt(high) <= key) return high;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (index.keyAt(middle) <= key) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Whether a batch is a sound place to start looking for `offset`. Older Kafkas index a run of batches as one. */
export function startsAtOrBefore(header: BatchHeader | undefined, segmentBase: number, offset: number): boolean {
  return header !== undefined && header.baseOffset >= segmentBase && header.baseOffset <= offset;
}

const NO_BYTES = Buffer.alloc(0);
const FIRST_CAPACITY_ENTRIES = 8;

/** Index entries in memory, in the file's layout. */
export class Entries implements ReadableIndex {
  count: number;
  readonly #entryBytes: number;
  #bytes: Buffer;

  constructor(format: IndexFormat, bytes: Buffer = NO_BYTES) {
    this.#entryBytes = format.entryBytes;
    this.#bytes = bytes;
    this.count = Math.floor(bytes.length / format.entryBytes);
  }

  keyAt(slot: number): number {
    const at = slot * this.#entryBytes;
    return this.#entryBytes === 8 ? this.#bytes.readInt32BE(at) : readInt64(this.#bytes, at);
  }

  valueAt(slot: number): number {
    return this.#bytes.readInt32BE((slot + 1) * this.#entryBytes - 4);
  }

  append(key: number, value: number): void {
    const at = this.count * this.#entryBytes;
    if (at + this.#entryBytes > this.#bytes.length) {
      const grown = Buffer.allocUnsafeSlow(Math.max(2 * at, FIRST_CAPACITY_ENTRIES * this.#entryBytes));
      this.#bytes.copy(grown, 0, 0, at);
      this.#bytes = grown;
    }
    if (this.#entryBytes === 8) this.#bytes.writeInt32BE(key, at);
    else writeInt64(this.#bytes, at, key);
    this.#bytes.writeInt32BE(value, at + this.#entryBytes - 4);
    this.count++;
  }

  bytes(): Buffer {
    return this.#bytes.subarray(0, this.count * this.#entryBytes);
  }
}
