// A frame, little-endian: magic (4), descriptor (1), then window, dictionary id and content size as the
// descriptor says. Each block has a 3-byte header: last (1 bit), type (2), size (21). A checksum (4) may follow.

const MAGIC = 0xfd2fb528;
const SKIPPABLE_MAGIC = 0x184d2a5;
const SINGLE_SEGMENT = 0x20;
const BlockType = { repeatedByte: 1, compressed: 2 } as const;
const MAX_BLOCK_BYTES = 128 * 1024;
/** Java's consumer, like any stream decoder on its defaults, accepts no larger window. */
const MAX_WINDOW_BYTES = 2 ** 27;

type OnBlock = (type: number, at: number, sizeBytes: number) => void;

/** Returns the bounds of the frame's content size field, which ends the header and may be empty. */
function contentSizeField(input: Buffer, start: number): [start: number, end: number] {
  const descriptor = input.readUInt8(start + 4);
  const windowBytes = descriptor & SINGLE_SEGMENT ? 0 : 1;
  const dictionaryIdBytes = (1 << (descriptor & 3)) >> 1;
  const at = start + 5 + windowBytes + dictionaryIdBytes;
  return [at, at + (descriptor >> 6 ? 1 << (descriptor >> 6) : 1 - windowBytes)];
}

/** The result lies beyond the input if the frame is truncated. */
export function frameEnd(input: Buffer, start: number, onBlock?: OnBlock): number {
  if (start + 8 > input.length) return Infinity;
  const magic = input.readUInt32LE(start);
  if (magic >>> 4 === SKIPPABLE_MAGIC) return start + 8 + input.readUInt32LE(start + 4);
  if (magic !== MAGIC) throw new Error('this is not a frame');
  const checksumBytes = input.readUInt8(start + 4) & 4 ? 4 : 0;
  for (let at = contentSizeField(input, start)[1]; at + 3 <= input.length; ) {
    const header = input.readUIntLE(at, 3);
    const type = (header >> 1) & 3;
    onBlock?.(type, at + 3, header >> 3);
    at += 3 + (type === BlockType.repeatedByte ? 1 : header >> 3);
    if (header & 1) return at + checksumBytes;
  }
  return Infinity;
}

/** Whether the input is one whole frame of several compressed blocks, as a client's large batch is. */
export function isLongFrame(input: Buffer): boolean {
  let count = 0;
  const end = frameEnd(input, 0, (type) => {
    if (type === BlockType.compressed) count++;
  });
  return count > 1 && end === input.length;
}

/** A single-segment frame's window is its whole content, which the limit on a batch keeps below the largest window. */
function windowBytesOf(input: Buffer, start: number): number {
  if (input.readUInt32LE(start) !== MAGIC || input.readUInt8(start + 4) & SINGLE_SEGMENT) return MAX_WINDOW_BYTES;
  const code = input.readUInt8(start + 5);
  const windowBytes = 2 ** (7 + (code >> 3)) * (8 + (code & 7));
  if (windowBytes > MAX_WINDOW_BYTES) throw new Error('the window is above 128 MiB, and Kafka reads no larger one');
  return windowBytes;
}

/**
 * Checks frames that have inflated to `plainBytes` in one call. Java inflates them as a stream, with room for only the
 * window and a block, so they must also keep within those.
 */
export function expectStreamable(input: Buffer, plainBytes: number): void {
  for (let at = 0; at < input.length; ) {
    const windowBytes = windowBytesOf(input, at);
    const maxBlockBytes = Math.min(windowBytes, MAX_BLOCK_BYTES);
    // Most batches are too small to break either limit.
    const walk = plainBytes > maxBlockBytes ? new SequenceWalk(input, windowBytes) : undefined;
    at = frameEnd(input, at, (type, blockAt, sizeBytes) => {
      const inflatedBytes = type === BlockType.compressed ? (walk?.measure(blockAt, blockAt + sizeBytes) ?? 0) : 0;
      if (Math.max(sizeBytes, inflatedBytes) > maxBlockBytes)
        throw new Error('a block is larger than its frame allows');
    });
  }
}

/** Checks a frame that has inflated to `plainBytes` block by block, so the size of each block is already checked. */
export function expectSoundStream(frame: Buffer, plainBytes: number): void {
  // A stream decoder lets these two faults pass, but a stored batch is read in one call, which does not.
  frameEnd(frame, 0, (type, _at, sizeBytes) => {
    if (type === BlockType.compressed && sizeBytes === 0) throw new Error('a compressed block is empty');
  });
  const [start, end] = contentSizeField(frame, 0);
  const statedBytes = frame.subarray(start, end).reduceRight((sum, byte) => 256 * sum + byte, 0);
  if (end > start && statedBytes + (end - start === 2 ? 256 : 0) !== plainBytes) {
    throw new Error('a frame does not have the size that it states');
  }
  // Nothing can copy from beyond a window that holds the whole frame.
  if (plainBytes > windowBytesOf(frame, 0)) expectStreamable(frame, plainBytes);
}

// The code below follows the sequences of zstd's compressed blocks (RFC 8878) to learn how far back they reach, and
// copies nothing. A block is its literals, a count of sequences, a mode and a table for each of three codes (literal
// length, offset, match length), and a stream of bits that is read from its end. The block has already inflated, so it
// is well formed.

/**
 * Each state packs, from the low end: how many bits add to the code's value (5 bits), how many choose the next state
 * (5), the code (6), and the lowest next state.
 */
interface Table {
  readonly log: number;
  readonly states: Int32Array;
}

const Mode = { predefined: 0, oneCode: 1, described: 2 } as const;
const RARE = -1;
/** An offset of this code is beyond every window that is allowed. */
const TOO_FAR_CODE = 28;
/** Offset values up to this one repeat an earlier offset. */
const REPEAT_VALUES = 3;

const times = (count: number, value: number): number[] => Array<number>(count).fill(value);
const LONG_BITS = [7, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const LITERAL_BITS = Uint8Array.from([...times(16, 0), 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, ...LONG_BITS]);
const OFFSET_BITS = Uint8Array.from({ length: 32 }, (_, code) => code);
const MATCH_BITS = Uint8Array.from([...times(32, 0), 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, ...LONG_BITS]);
const MATCH_BASES = Int32Array.from(MATCH_BITS, (_, code) =>
  MATCH_BITS.subarray(0, code).reduce((base, bits) => base + (1 << bits), 3),
);
/** The three codes, each with its predefined table. */
const KINDS: readonly (readonly [extraBits: Uint8Array, log: number, shares: number[]])[] = [
  [LITERAL_BITS, 6, [4, 3, ...times(11, 2), 1, 1, 1, ...times(9, 2), 3, 2, ...times(5, 1), ...times(4, RARE)]],
  [OFFSET_BITS, 5, [...times(6, 1), 2, 2, 2, ...times(15, 1), ...times(5, RARE)]],
  [MATCH_BITS, 6, [1, 4, 3, ...times(6, 2), ...times(37, 1), ...times(7, RARE)]],
];
const predefinedTables: Table[] = [];

const highBit = (value: number): number => 31 - Math.clz32(value);

/** Reads up to 25 bits, from the bit at `position` upwards. */
function bitsAt(bytes: Buffer, position: number, count: number): number {
  const at = position >>> 3;
  const low = (bytes[at] ?? 0) | ((bytes[at + 1] ?? 0) << 8);
  const word = low | ((bytes[at + 2] ?? 0) << 16) | ((bytes[at + 3] ?? 0) << 24);
  return (word >>> (position & 7)) & ((1 << count) - 1);
}

/** Reads up to 25 bits downwards from `position`. The view begins 4 bytes early, so a whole word is always there. */
function bitsBelow(stream: DataView, position: number, count: number): number {
  return ((stream.getInt32((position + 7) >> 3, true) << (-position & 7)) >>> 1) >> (31 - count);
}

function tableOf(extraBits: Uint8Array, log: number, shares: readonly number[]): Table {
  const size = 1 << log;
  const states = new Int32Array(size);
  let firstRare = size;
  for (let code = 0; code < shares.length; code++) if (shares[code] === RARE) states[--firstRare] = code;
  let state = 0;
  for (let code = 0; code < shares.length; code++) {
    for (let left = shares[code] as number; left > 0; left--) {
      states[state] = code;
      do state = (state + (size >> 1) + (size >> 3) + 3) & (size - 1);
      while (state >= firstRare);
    }
  }
  const ranks = new Int32Array(shares).map(Math.abs);
  for (let at = 0; at < size; at++) {
    const code = states[at] as number;
    const rank = (ranks[code] as number)++;
    const bits = log - highBit(rank);
    states[at] = (extraBits[code] as number) | (bits << 5) | (code << 10) | (((rank << bits) - size) << 16);
  }
  return { log, states };
}

function expectNear(stream: DataView, position: number, code: number, windowBytes: number): void {
  const extra = (bitsBelow(stream, position, 8) << (code - 8)) | bitsBelow(stream, position - 8, code - 8);
  if (code < TOO_FAR_CODE && (1 << code) + extra - REPEAT_VALUES <= windowBytes) return;
  throw new Error("a block copies from beyond its frame's window");
}

/** The loop runs for every sequence of a large batch, so it keeps to plain local integers. */
function matchBytesOf(stream: DataView, count: number, tables: readonly Table[], windowBytes: number): number {
  const { log: literalLog, states: literals } = tables[0] as Table;
  const { log: offsetLog, states: offsets } = tables[1] as Table;
  const { log: matchLog, states: matches } = tables[2] as Table;
  const nearCodes = highBit(windowBytes);
  let at = 8 * (stream.byteLength - 5) + highBit(stream.getUint8(stream.byteLength - 1));
  let literal = literals[bitsBelow(stream, at, literalLog)] as number;
  let offset = offsets[bitsBelow(stream, at - literalLog, offsetLog)] as number;
  let match = matches[bitsBelow(stream, at - literalLog - offsetLog, matchLog)] as number;
  at -= literalLog + offsetLog + matchLog;
  let totalBytes = 0;
  for (let left = count; ; ) {
    if ((offset & 31) >= nearCodes) expectNear(stream, at, offset & 31, windowBytes);
    at -= offset & 31;
    totalBytes += MATCH_BASES[(match >> 10) & 63] as number;
    if (match & 31) totalBytes += bitsBelow(stream, at, match & 31);
    if (--left === 0) return totalBytes;
    const literalStep = (literal >> 5) & 31;
    const matchStep = (match >> 5) & 31;
    const offsetStep = (offset >> 5) & 31;
    at -= (match & 31) + (literal & 31);
    literal = literals[(literal >> 16) + bitsBelow(stream, at, literalStep)] as number;
    at -= literalStep;
    const steps = bitsBelow(stream, at, matchStep + offsetStep);
    at -= matchStep + offsetStep;
    match = matches[(match >> 16) + (steps >> offsetStep)] as number;
    offset = offsets[(offset >> 16) + (steps & ((1 << offsetStep) - 1))] as number;
  }
}

/** Walks the blocks of one frame in order, since a block may use the tables of the block before it. */
class SequenceWalk {
  readonly #input: Buffer;
  readonly #windowBytes: number;
  readonly #tables: Table[] = [];
  #at = 0;

  constructor(input: Buffer, windowBytes: number) {
    this.#input = input;
    this.#windowBytes = windowBytes;
  }

  /** Returns the block's plain size. Throws if the block copies from beyond the window. */
  measure(start: number, end: number): number {
    this.#at = start;
    const literalBytes = this.#skipLiterals();
    const first = this.#take(1);
    const count = first < 128 ? first : first < 255 ? ((first - 128) << 8) + this.#take(1) : this.#take(2) + 0x7f00;
    if (count === 0) return literalBytes;
    const modes = this.#take(1);
    for (const [index, [extraBits, log, shares]] of KINDS.entries()) {
      const mode = (modes >> (6 - 2 * index)) & 3;
      if (mode === Mode.oneCode) this.#tables[index] = tableOf(extraBits, 0, [...times(this.#take(1), 0), 1]);
      else if (mode === Mode.described) this.#tables[index] = this.#readTable(extraBits);
      else if (mode === Mode.predefined)
        this.#tables[index] = predefinedTables[index] ??= tableOf(extraBits, log, shares);
    }
    const stream = new DataView(this.#input.buffer, this.#input.byteOffset + this.#at - 4, end - this.#at + 4);
    return literalBytes + matchBytesOf(stream, count, this.#tables, this.#windowBytes);
  }

  #take(sizeBytes: number): number {
    this.#at += sizeBytes;
    return this.#input.readUIntLE(this.#at - sizeBytes, sizeBytes);
  }

  /** Returns the literals' plain size. */
  #skipLiterals(): number {
    const first = this.#input.readUInt8(this.#at);
    const [kind, format] = [first & 3, (first >> 2) & 3];
    if (kind < 2) {
      const plainBytes = format & 1 ? this.#take(format === 1 ? 2 : 3) >> 4 : this.#take(1) >> 3;
      this.#at += kind === 0 ? plainBytes : 1;
      return plainBytes;
    }
    const headerBytes = Math.max(3, format + 2);
    const unit = 2 ** (4 * headerBytes - 2);
    const sizes = Math.floor(this.#take(headerBytes) / 16);
    this.#at += Math.floor(sizes / unit);
    return sizes % unit;
  }

  #readTable(extraBits: Uint8Array): Table {
    const bytes = this.#input.subarray(this.#at);
    const log = bitsAt(bytes, 0, 4) + 5;
    const shares: number[] = [];
    let position = 4;
    for (let left = 1 << log; left > 0; ) {
      // A value is at most `left + 1`, and the lowest ones take a bit less than the rest.
      const width = highBit(left + 1) + 1;
      const shortCount = (1 << width) - 2 - left;
      const [short, long] = [bitsAt(bytes, position, width - 1), bitsAt(bytes, position, width)];
      const share = (short < shortCount || short === long ? short : long - shortCount) - 1;
      position += short < shortCount ? width - 1 : width;
      shares.push(share);
      left -= Math.abs(share);
      for (let zeros = share === 0 ? 3 : 0; zeros === 3; position += 2) {
        zeros = bitsAt(bytes, position, 2);
        shares.push(...times(zeros, 0));
      }
    }
    this.#at += (position + 7) >> 3;
    return tableOf(extraBits, log, shares);
  }
}
