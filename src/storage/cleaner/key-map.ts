// An open-addressed table in one buffer. A slot is five int32s: the key's keyed 128-bit hash, and its latest
// offset, counted from just before the first one put. 0 there marks a free slot.
import { asBuffer } from '../../platform/bytes.ts';
import { sipHash128 } from './siphash.ts';

const SLOT_WORDS = 5;
const SLOT_BYTES = 4 * SLOT_WORDS;
const OFFSET_WORD = 4;
const FIRST_SLOTS = 1024;
const MAX_QUEUED = 64;
const MAX_BUFFER_BYTES = 2 ** 31 - 1;
const MAX_RELATIVE_OFFSET = 2 ** 31 - 1;
/** While it may still grow, the table stays this sparse. */
const GROWING_LOAD_FACTOR = 0.6;
/** Beyond this, a search for a missing key would walk much of the table. */
const MAX_LOAD_FACTOR = 0.95;

/** It grows in place, and gives its memory back without waiting for the garbage collector. */
type ResizableBuffer = ArrayBuffer & { readonly maxByteLength: number; resize(sizeBytes: number): void };
const ResizableBuffer = ArrayBuffer as unknown as new (size: 0, options: { maxByteLength: number }) => ResizableBuffer;

/** The latest offset of each key. Offsets are put in order, and then the map is sealed and asked. */
export class KeyMap {
  /** Exact once the map is sealed. */
  size = 0;
  readonly #hashKey: Int32Array;
  readonly #digest = new Int32Array(4);
  /** Entries on their way into the table, and one word for reads whose value is not needed. */
  readonly #queue = new Int32Array(MAX_QUEUED * SLOT_WORDS + 1);
  #queued = 0;
  readonly #buffer: ResizableBuffer;
  readonly #maxSlots: number;
  readonly #loadFactor: number;
  #words: Int32Array = new Int32Array(0);
  #slots = 0;
  #maxSize = 0;
  #originOffset = 0;
  #lastRelativeOffset = 0;
  /** A bit for each relative offset that is its key's latest. */
  #latest: Uint8Array | undefined;

  constructor(hashKey: Uint8Array, bufferBytes: number, loadFactor: number) {
    this.#hashKey = Int32Array.from([0, 4, 8, 12], (at) => asBuffer(hashKey).readInt32LE(at));
    this.#buffer = new ResizableBuffer(0, { maxByteLength: Math.floor(Math.min(bufferBytes, MAX_BUFFER_BYTES)) });
    this.#maxSlots = Math.floor(this.#buffer.maxByteLength / SLOT_BYTES);
    this.#loadFactor = Math.min(loadFactor, MAX_LOAD_FACTOR);
  }

  get takenBytes(): number {
    return this.#buffer.byteLength;
  }

  /** Of the keys that it could hold if it grew. */
  get share(): number {
    return Math.min(1, this.size / Math.max(1, Math.floor(this.#maxSlots * this.#loadFactor)));
  }

  /** Returns false, and notes nothing, if the map is full. */
  put(bytes: Uint8Array, keyAt: number, keyBytes: number, offset: number): boolean {
    if (this.#lastRelativeOffset === 0) this.#originOffset = offset - 1;
    const relativeOffset = offset - this.#originOffset;
    if (relativeOffset > MAX_RELATIVE_OFFSET) return false;
    const digest = this.#digest;
    sipHash128(this.#hashKey, bytes, keyAt, keyBytes, digest);
    if (this.#queued === MAX_QUEUED || this.size + this.#queued >= this.#maxSize) {
      this.#drain();
      while (this.size >= this.#maxSize && this.#slots < this.#maxSlots) this.#grow();
      if (this.size >= this.#maxSize && (this.size === 0 || this.#latestOf(digest) === 0)) return false;
    }
    const at = this.#queued++ * SLOT_WORDS;
    for (let word = 0; word < OFFSET_WORD; word++) this.#queue[at + word] = digest[word] as number;
    this.#queue[at + OFFSET_WORD] = this.#lastRelativeOffset = relativeOffset;
    return true;
  }

  /** If the buffer has room for a bit per offset, the keys that were put need not be hashed again. */
  seal(): void {
    this.#drain();
    const tableBytes = this.#buffer.byteLength;
    const bitmapBytes = (this.#lastRelativeOffset >>> 3) + 1;
    if (this.size === 0 || bitmapBytes > Math.min(tableBytes, this.#buffer.maxByteLength - tableBytes)) return;
    this.#buffer.resize(tableBytes + bitmapBytes);
    const latest = new Uint8Array(this.#buffer, tableBytes, bitmapBytes);
    for (let at = OFFSET_WORD; at < this.#slots * SLOT_WORDS; at += SLOT_WORDS) {
      const relativeOffset = this.#words[at] as number;
      latest[relativeOffset >>> 3] = (latest[relativeOffset >>> 3] as number) | (1 << (relativeOffset & 7));
    }
    this.#latest = latest;
  }

  /** Whether the key was put with a later offset. A record within the range that was put must itself have been put. */
  supersedes(bytes: Uint8Array, keyAt: number, keyBytes: number, offset: number): boolean {
    const relativeOffset = offset - this.#originOffset;
    if (this.size === 0 || relativeOffset >= this.#lastRelativeOffset) return false;
    if (this.#latest && relativeOffset > 0) {
      return ((this.#latest[relativeOffset >>> 3] as number) & (1 << (relativeOffset & 7))) === 0;
    }
    sipHash128(this.#hashKey, bytes, keyAt, keyBytes, this.#digest);
    const latest = this.#latestOf(this.#digest);
    return latest !== 0 && latest > relativeOffset;
  }

  release(): void {
    this.#buffer.resize(0);
  }

  /** Touching all the slots first lets their cache misses overlap, which are most of the cost of a large table. */
  #drain(): void {
    const queue = this.#queue;
    const words = this.#words;
    const end = this.#queued * SLOT_WORDS;
    for (let from = 0; from < end; from += SLOT_WORDS) {
      queue[MAX_QUEUED * SLOT_WORDS] = words[this.#homeOf(queue[from] as number) + OFFSET_WORD] as number;
    }
    for (let from = 0; from < end; from += SLOT_WORDS) {
      const at = this.#find(queue, from);
      if (words[at + OFFSET_WORD] === 0) this.size++;
      for (let word = 0; word < SLOT_WORDS; word++) words[at + word] = queue[from + word] as number;
    }
    this.#queued = 0;
  }

  #latestOf(digest: Int32Array): number {
    return this.#words[this.#find(digest, 0) + OFFSET_WORD] as number;
  }

  /** The first word of the slot that holds the hash at `from`, or of the free one where it belongs. */
  #find(hashes: Int32Array, from: number): number {
    const words = this.#words;
    const end = this.#slots * SLOT_WORDS;
    const first = hashes[from] as number;
    let at = this.#homeOf(first);
    while (words[at + OFFSET_WORD] !== 0) {
      if (words[at] === first && words[at + 1] === hashes[from + 1]) {
        if (words[at + 2] === hashes[from + 2] && words[at + 3] === hashes[from + 3]) break;
      }
      at += SLOT_WORDS;
      if (at === end) at = 0;
    }
    return at;
  }

  #homeOf(hashWord: number): number {
    return ((((hashWord >>> 0) / 2 ** 32) * this.#slots) | 0) * SLOT_WORDS;
  }

  /** Rehashes in place. An entry that has yet to move has a negated offset, and gives way to one that is moving. */
  #grow(): void {
    const oldEnd = this.#slots * SLOT_WORDS;
    this.#slots = Math.min(Math.max(2 * this.#slots, FIRST_SLOTS), this.#maxSlots);
    const loadFactor =
      this.#slots < this.#maxSlots ? Math.min(GROWING_LOAD_FACTOR, this.#loadFactor) : this.#loadFactor;
    this.#maxSize = Math.floor(this.#slots * loadFactor);
    this.#buffer.resize(this.#slots * SLOT_BYTES);
    const end = this.#slots * SLOT_WORDS;
    const words = new Int32Array(this.#buffer, 0, end);
    this.#words = words;
    for (let at = OFFSET_WORD; at < oldEnd; at += SLOT_WORDS) words[at] = 0 - (words[at] as number);
    for (let from = oldEnd - SLOT_WORDS; from >= 0; from -= SLOT_WORDS) {
      while ((words[from + OFFSET_WORD] as number) < 0) {
        let to = this.#homeOf(words[from] as number);
        while ((words[to + OFFSET_WORD] as number) > 0) to = (to + SLOT_WORDS) % end;
        words[from + OFFSET_WORD] = 0 - (words[from + OFFSET_WORD] as number);
        for (let word = 0; word < SLOT_WORDS; word++) {
          const moving = words[from + word] as number;
          words[from + word] = words[to + word] as number;
          words[to + word] = moving;
        }
      }
    }
  }
}
