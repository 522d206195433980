// Both indexes are sorted runs of fixed-size entries, with offsets relative to the segment's base.
//
//   .index       last offset of a batch (4), where that batch starts in the .log (4)
//   .timeindex   largest timestamp so far (8), last offset of the first batch that reached it (4)
//
// Kafka takes the number of entries from the file's length, but pads an active index with zeros, and a crash
// can leave them. Both are derived from the .log, so a bad one is rebuilt.
import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import type { Disk, ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile, writeFile } from '../../platform/disk/files.ts';
import type { BatchHeader } from '../../record/header.ts';
import { pathOf } from './file-names.ts';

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

// A `.txnindex` lists the aborted transactions whose markers lie in its segment, and exists only if there
// are any. An entry is 34 bytes: version 0 (2), then the four fields below (8 each).

const ENTRY_BYTES = 34;

export interface AbortedTransaction {
  producerId: number;
  firstOffset: number;
  markerOffset: number;
  /** The first offset of the oldest other transaction that was open at the marker, else the offset after it. */
  lastStableOffset: number;
}

/** A torn last entry is left out. */
export function decodeAborted(bytes: Buffer | undefined): AbortedTransaction[] {
  const entries: AbortedTransaction[] = [];
  for (let at = 0; bytes && at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
    entries.push({
      producerId: readInt64(bytes, at + 2),
      firstOffset: readInt64(bytes, at + 10),
      markerOffset: readInt64(bytes, at + 18),
      lastStableOffset: readInt64(bytes, at + 26),
    });
  }
  return entries;
}

export function readTxnIndex(disk: ReadableDisk, dir: string, baseOffset: number): AbortedTransaction[] {
  return decodeAborted(readFile(disk, pathOf(dir, baseOffset, '.txnindex')));
}

/** The aborted transactions that overlap the offsets, from the indexes of the given segments in rising order. */
export function findAborted(
  disk: ReadableDisk,
  dir: string,
  baseOffsets: readonly number[],
  { fromOffset, endOffset }: { fromOffset: number; endOffset: number },
): AbortedTransaction[] {
  const found: AbortedTransaction[] = [];
  for (const baseOffset of baseOffsets) {
    for (const entry of readTxnIndex(disk, dir, baseOffset)) {
      if (entry.markerOffset >= fromOffset && entry.firstOffset < endOffset) found.push(entry);
      // Every transaction that began before `endOffset` had ended by this marker.
      if (entry.lastStableOffset >= endOffset) return found;
    }
  }
  return found;
}

export function encodeAborted(entries: readonly AbortedTransaction[]): Buffer {
  const bytes = Buffer.alloc(entries.length * ENTRY_BYTES);
  entries.forEach((entry, index) => {
    const at = index * ENTRY_BYTES;
    writeInt64(bytes, at + 2, entry.producerId);
    writeInt64(bytes, at + 10, entry.firstOffset);
    writeInt64(bytes, at + 18, entry.markerOffset);
    writeInt64(bytes, at + 26, entry.lastStableOffset);
  });
  return bytes;
}

/** A crash leaves the old entries or the new. */
export function replaceAborted(disk: Disk, path: string, bytes: Buffer): void {
  writeFile(disk, `${path}.tmp`, bytes);
  disk.sync(`${path}.tmp`);
  disk.rename(`${path}.tmp`, path);
}

/** Where the next entry belongs in a file of this size. */
export function wholeEntryBytes(sizeBytes: number): number {
  return sizeBytes - (sizeBytes % ENTRY_BYTES);
}
