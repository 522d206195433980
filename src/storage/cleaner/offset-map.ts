// An open-addressed table in one buffer. A slot is five int32s: the key's keyed 128-bit hash, and its latest
// offset, counted from just before the first one put. 0 there marks a free slot.
import { asBuffer } from '../../platform/bytes.ts';

const SLOT_WORDS = 5;
const SLOT_BYTES = 4 * SLOT_WORDS;
const OFFSET_WORD = 4;
const CACHE_LINE_WORDS = 16;
const FIRST_SLOTS = 1024;
const MAX_QUEUED = 64;
const MAX_BUFFER_BYTES = 2 ** 31 - 1;
const MAX_RELATIVE_OFFSET = 2 ** 31 - 1;
/** While it may still grow, the table stays this sparse. */
const GROWING_LOAD_FACTOR = 0.6;
/** Beyond this, a search for a missing key would walk much of the table. */
const MAX_LOAD_FACTOR = 0.95;

/** Such a buffer grows in place, and gives its memory back without waiting for the garbage collector. */
type ResizableBuffer = ArrayBuffer & { readonly maxByteLength: number; resize(sizeBytes: number): void };
const ResizableBuffer = ArrayBuffer as unknown as new (size: 0, options: { maxByteLength: number }) => ResizableBuffer;

const hasBit = (bits: Uint8Array, at: number): boolean => ((bits[at >>> 3] as number) & (1 << (at & 7))) !== 0;

/** Takes 16 bytes. */
export function hashKeyWordsOf(hashKey: Uint8Array): Int32Array {
  return Int32Array.from([0, 4, 8, 12], (at) => asBuffer(hashKey).readInt32LE(at));
}

/** The latest offset of each key. Offsets are put in order, and then the map is sealed and asked. */
export class OffsetMap {
  /** This is exact once the map is sealed. */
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
    this.#hashKey = hashKeyWordsOf(hashKey);
    this.#buffer = new ResizableBuffer(0, { maxByteLength: Math.floor(Math.min(bufferBytes, MAX_BUFFER_BYTES)) });
    this.#maxSlots = Math.floor(this.#buffer.maxByteLength / SLOT_BYTES);
    this.#loadFactor = Math.min(loadFactor, MAX_LOAD_FACTOR);
  }

  get takenBytes(): number {
    return this.#buffer.byteLength;
  }

  /** The offset that was put last, or -1. */
  get lastOffset(): number {
    return this.#lastRelativeOffset === 0 ? -1 : this.#originOffset + this.#lastRelativeOffset;
  }

  /** The share that the map holds of the keys that it could hold at its full size. */
  get share(): number {
    return Math.min(1, this.size / Math.max(1, Math.floor(this.#maxSlots * this.#loadFactor)));
  }

  /** The next call reuses the result. */
  digestOf(bytes: Uint8Array, keyAt: number, keyBytes: number): Int32Array {
    sipHash128(this.#hashKey, bytes, keyAt, keyBytes, this.#digest);
    return this.#digest;
  }

  /** Returns false, and notes nothing, if the map is full. */
  put(bytes: Uint8Array, keyAt: number, keyBytes: number, offset: number): boolean {
    return this.putDigest(this.digestOf(bytes, keyAt, keyBytes), offset);
  }

  putDigest(digest: Int32Array, offset: number): boolean {
    if (this.#lastRelativeOffset === 0) this.#originOffset = offset - 1;
    const relativeOffset = offset - this.#originOffset;
    if (relativeOffset > MAX_RELATIVE_OFFSET) return false;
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

  /**
   * If the buffer has room for a bit per offset, the keys that were put need not be hashed again. That does not work for
   * a map that `isSparse`, into which only some of a range's records were put.
   */
  seal({ isSparse = false } = {}): void {
    this.#drain();
    if (isSparse) return;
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

  /** Whether the key was put with a later offset. */
  supersedes(bytes: Uint8Array, keyAt: number, keyBytes: number, offset: number): boolean {
    const relativeOffset = offset - this.#originOffset;
    if (this.size === 0 || relativeOffset >= this.#lastRelativeOffset) return false;
    if (this.#latest && relativeOffset > 0) return !hasBit(this.#latest, relativeOffset);
    return this.supersedesDigest(this.digestOf(bytes, keyAt, keyBytes), offset);
  }

  /** Whether it is known, without their keys, that no record in this range of offsets is its key's latest. */
  supersedesAll(firstOffset: number, lastOffset: number): boolean {
    const [first, last] = [firstOffset - this.#originOffset, lastOffset - this.#originOffset];
    if (!this.#latest || first <= 0 || last >= this.#lastRelativeOffset) return false;
    for (let relativeOffset = first; relativeOffset <= last; relativeOffset++) {
      if (hasBit(this.#latest, relativeOffset)) return false;
    }
    return true;
  }

  supersedesDigest(digest: Int32Array, offset: number): boolean {
    const latest = this.size === 0 ? 0 : this.#latestOf(digest);
    return latest !== 0 && latest > offset - this.#originOffset;
  }

  release(): void {
    this.#buffer.resize(0);
  }

  /** Touching all the slots first lets their cache misses overlap, which are most of the cost of a large table. */
  #drain(): void {
    const queue = this.#queue;
    const words = this.#words;
    const end = this.#queued * SLOT_WORDS;
    const lastWord = words.length - 1;
    let touched = 0;
    for (let from = 0; from < end; from += SLOT_WORDS) {
      const home = this.#homeOf(queue[from] as number);
      // A slot may straddle two cache lines, and a search often goes on to the next slots.
      touched |= (words[home] as number) | (words[Math.min(home + CACHE_LINE_WORDS, lastWord)] as number);
    }
    queue[MAX_QUEUED * SLOT_WORDS] = touched;
    for (let from = 0; from < end; from += SLOT_WORDS) {
      const at = this.#find(queue, from);
      if (words[at + OFFSET_WORD] === 0) {
        this.size++;
        for (let word = 0; word < OFFSET_WORD; word++) words[at + word] = queue[from + word] as number;
      }
      words[at + OFFSET_WORD] = queue[from + OFFSET_WORD] as number;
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

// SipHash-1-3 with 128 bits of output. The key is random and no client is shown a hash, so the variant that
// guards Rust's and Python's tables is enough. Each 64-bit word is two locals, `h` and `l`, and the round appears
// once, in one loop, so that the engine keeps them in registers and nothing is allocated.

/** `key` and `digest` are four little-endian words each. */
export function sipHash128(
  key: Int32Array,
  bytes: Uint8Array,
  start: number,
  length: number,
  digest: Int32Array,
): void {
  let v0l = (key[0] as number) ^ 0x70736575;
  let v0h = (key[1] as number) ^ 0x736f6d65;
  let v1l = (key[2] as number) ^ 0x6e646f6d ^ 0xee;
  let v1h = (key[3] as number) ^ 0x646f7261;
  let v2l = (key[0] as number) ^ 0x6e657261;
  let v2h = (key[1] as number) ^ 0x6c796765;
  let v3l = (key[2] as number) ^ 0x79746573;
  let v3h = (key[3] as number) ^ 0x74656462;
  let low = 0;
  const end = start + length;
  // A round for each 8 bytes and for the rest, then three for each half of the digest.
  const messageRounds = (length >>> 3) + 1;
  for (let round = 0; round < messageRounds + 6; round++) {
    let messageLow = 0;
    let messageHigh = 0;
    if (round < messageRounds) {
      const at = start + 8 * round;
      messageLow = wordAt(bytes, at, end);
      messageHigh = wordAt(bytes, at + 4, end) | (round === messageRounds - 1 ? length << 24 : 0);
      v3l ^= messageLow;
      v3h ^= messageHigh;
    } else if (round === messageRounds) {
      v2l ^= 0xee;
    } else if (round === messageRounds + 3) {
      digest[0] = v0l ^ v1l ^ v2l ^ v3l;
      digest[1] = v0h ^ v1h ^ v2h ^ v3h;
      v1l ^= 0xdd;
    }
    // v0 += v1; v1 = rotl(v1, 13) ^ v0; v0 = rotl(v0, 32)
    low = (v0l + v1l) | 0;
    v0h = (v0h + v1h + +(low >>> 0 < v0l >>> 0)) | 0;
    v0l = low;
    low = (v1l << 13) | (v1h >>> 19);
    v1h = ((v1h << 13) | (v1l >>> 19)) ^ v0h;
    v1l = low ^ v0l;
    low = v0h;
    v0h = v0l;
    v0l = low;
    // v2 += v3; v3 = rotl(v3, 16) ^ v2
    low = (v2l + v3l) | 0;
    v2h = (v2h + v3h + +(low >>> 0 < v2l >>> 0)) | 0;
    v2l = low;
    low = (v3l << 16) | (v3h >>> 16);
    v3h = ((v3h << 16) | (v3l >>> 16)) ^ v2h;
    v3l = low ^ v2l;
    // v0 += v3; v3 = rotl(v3, 21) ^ v0
    low = (v0l + v3l) | 0;
    v0h = (v0h + v3h + +(low >>> 0 < v0l >>> 0)) | 0;
    v0l = low;
    low = (v3l << 21) | (v3h >>> 11);
    v3h = ((v3h << 21) | (v3l >>> 11)) ^ v0h;
    v3l = low ^ v0l;
    // v2 += v1; v1 = rotl(v1, 17) ^ v2; v2 = rotl(v2, 32)
    low = (v2l + v1l) | 0;
    v2h = (v2h + v1h + +(low >>> 0 < v2l >>> 0)) | 0;
    v2l = low;
    low = (v1l << 17) | (v1h >>> 15);
    v1h = ((v1h << 17) | (v1l >>> 15)) ^ v2h;
    v1l = low ^ v2l;
    low = v2h;
    v2h = v2l;
    v2l = low;
    v0l ^= messageLow;
    v0h ^= messageHigh;
  }
  digest[2] = v0l ^ v1l ^ v2l ^ v3l;
  digest[3] = v0h ^ v1h ^ v2h ^ v3h;
}

/** Reads a little-endian word, with zeros from `end` on. */
function wordAt(bytes: Uint8Array, at: number, end: number): number {
  if (at + 4 <= end) {
    const lowHalf = (bytes[at] as number) | ((bytes[at + 1] as number) << 8);
    return lowHalf | ((bytes[at + 2] as number) << 16) | ((bytes[at + 3] as number) << 24);
  }
  let word = 0;
  for (let next = end - 1; next >= at; next--) word = (word << 8) | (bytes[next] as number);
  return word;
}
