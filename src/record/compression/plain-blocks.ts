// Snappy and LZ4 blocks with no native code, for an install without the optional packages. The decoders that npm has
// accept damaged blocks, which a consumer would then fail on.
//
// Snappy: the plain size as a varint, then elements. A tag's low two bits say literal (0), or a copy whose distance
// takes 1, 2 or 4 more bytes. LZ4: sequences of a token (two lengths of 4 bits), literals and a distance (2).

/** Both compressors look for matches of at least this length, and LZ4 counts lengths from it. */
const MIN_MATCH = 4;
const SNAPPY_MAX_COPY = 64;
/** An LZ4 block ends in this many literals, and its last match begins no later than that far from the end. */
const LZ4_LAST_LITERALS = 5;
const LZ4_LAST_MATCH = 12;
const HASH_BITS = 13;

/** Reading or writing beyond either end throws. */
class Inflation {
  readonly input: Buffer;
  readonly output: Buffer;
  at = 0;
  plainBytes = 0;

  constructor(input: Buffer, maxBytes: number) {
    this.input = input;
    this.output = Buffer.allocUnsafe(maxBytes);
  }

  number(sizeBytes: number): number {
    expectSound(this.at + sizeBytes <= this.input.length);
    this.at += sizeBytes;
    return this.input.readUIntLE(this.at - sizeBytes, sizeBytes);
  }

  literals(count: number): void {
    expectSound(this.at + count <= this.input.length && this.plainBytes + count <= this.output.length);
    this.plainBytes += this.input.copy(this.output, this.plainBytes, this.at, this.at + count);
    this.at += count;
  }

  /** The bytes are copied one by one, since a match may overlap itself. */
  repeat(distance: number, count: number): void {
    const { output, plainBytes } = this;
    expectSound(distance > 0 && distance <= plainBytes && plainBytes + count <= output.length);
    for (let at = plainBytes; at < plainBytes + count; at++) output[at] = output[at - distance] as number;
    this.plainBytes += count;
  }
}

function expectSound(condition: boolean): void {
  if (!condition) throw new Error('a block is damaged');
}

/** `elements` is the block without its leading size, which is `plainBytes`. */
export function inflateSnappy(elements: Buffer, plainBytes: number): Buffer {
  const block = new Inflation(elements, plainBytes);
  while (block.at < elements.length) {
    const tag = block.number(1);
    const [kind, rest] = [tag & 3, tag >> 2];
    if (kind === 0) block.literals(1 + (rest < 60 ? rest : block.number(rest - 59)));
    else if (kind === 1) block.repeat(((rest >> 3) << 8) | block.number(1), 4 + (rest & 7));
    else block.repeat(block.number(kind === 2 ? 2 : 4), 1 + rest);
  }
  expectSound(block.plainBytes === plainBytes);
  return block.output;
}

export function inflateLz4(input: Buffer, maxBytes: number): Buffer {
  const block = new Inflation(input, maxBytes);
  const lengthFrom = (nibble: number): number => {
    let length = nibble;
    for (let more = nibble === 15 ? 255 : 0; more === 255; length += more) more = block.number(1);
    return length;
  };
  for (;;) {
    const token = block.number(1);
    block.literals(lengthFrom(token >> 4));
    if (block.at === input.length) return block.output.subarray(0, block.plainBytes);
    block.repeat(block.number(2), MIN_MATCH + lengthFrom(token & 15));
  }
}

/** Checks the ending of a block that has already inflated, in a frame whose blocks hold up to `maxBytes`. */
export function expectLz4Ending(block: Buffer, maxBytes: number): void {
  for (let at = 0, plainBytes = 0; ; ) {
    const token = block[at++] ?? 0;
    let literalBytes = token >> 4;
    for (let more = literalBytes === 15 ? 255 : 0; more === 255; literalBytes += more) more = block[at++] ?? 0;
    at += literalBytes + 2;
    if (at > block.length) {
      expectSound(plainBytes === 0 || literalBytes >= LZ4_LAST_LITERALS);
      return;
    }
    expectSound(plainBytes + literalBytes <= maxBytes - LZ4_LAST_MATCH);
    plainBytes += literalBytes + MIN_MATCH + (token & 15);
    for (let more = (token & 15) === 15 ? 255 : 0; more === 255; plainBytes += more) more = block[at++] ?? 0;
  }
}

/**
 * Splits up to 64 KiB into runs of literals, each with the match that follows it, taking the first match that a hash of
 * four bytes finds. The last run has no match. The ending follows LZ4's rules, which do Snappy no harm.
 */
function findMatches(plain: Buffer, put: (start: number, end: number, length: number, distance: number) => void): void {
  const seenAt = new Uint16Array(1 << HASH_BITS);
  let pendingAt = 0;
  for (let at = 1; at <= plain.length - LZ4_LAST_MATCH; at = Math.max(at + 1, pendingAt)) {
    const word = plain.readInt32LE(at);
    const slot = Math.imul(word, 0x9e3779b1) >>> (32 - HASH_BITS);
    const from = seenAt[slot] as number;
    seenAt[slot] = at;
    if (plain.readInt32LE(from) !== word) continue;
    let length = MIN_MATCH;
    while (at + length < plain.length - LZ4_LAST_LITERALS && plain[from + length] === plain[at + length]) length++;
    put(pendingAt, at, length, at - from);
    pendingAt = at + length;
  }
  put(pendingAt, plain.length, 0, 0);
}

/** Takes up to 64 KiB. */
export function deflateSnappy(plain: Buffer): Buffer {
  // At worst, a run of 61 literals costs 2 bytes more, and the match after it saves 1.
  const packed = Buffer.allocUnsafe(plain.length + (plain.length >> 5) + 16);
  let packedBytes = 0;
  let size = plain.length;
  for (; size >= 128; size >>= 7) packed[packedBytes++] = size | 128;
  packed[packedBytes++] = size;
  findMatches(plain, (start, end, length, distance) => {
    const count = end - start - 1;
    const countBytes = count < 60 ? 0 : count < 256 ? 1 : 2;
    if (count >= 0) packed[packedBytes++] = (countBytes ? 59 + countBytes : count) << 2;
    if (countBytes) packedBytes = packed.writeUIntLE(count, packedBytes, countBytes);
    packedBytes += plain.copy(packed, packedBytes, start, end);
    for (let left = length; left > 0; left -= SNAPPY_MAX_COPY) {
      const isShort = left >= MIN_MATCH && left < MIN_MATCH + 8 && distance < 2048;
      const rest = isShort ? ((distance >> 8) << 3) | (left - MIN_MATCH) : Math.min(left, SNAPPY_MAX_COPY) - 1;
      packed[packedBytes++] = (rest << 2) | (isShort ? 1 : 2);
      packed[packedBytes++] = distance;
      if (!isShort) packed[packedBytes++] = distance >> 8;
    }
  });
  return packed.subarray(0, packedBytes);
}

/** Takes up to 64 KiB. */
export function deflateLz4(plain: Buffer): Buffer {
  const packed = Buffer.allocUnsafe(plain.length + (plain.length >> 7) + 16);
  let packedBytes = 0;
  const putRest = (length: number): void => {
    for (let left = length - 15; left >= 0; left -= 255) packed[packedBytes++] = Math.min(left, 255);
  };
  findMatches(plain, (start, end, length, distance) => {
    const extraLength = Math.max(0, length - MIN_MATCH);
    packed[packedBytes++] = (Math.min(end - start, 15) << 4) | Math.min(extraLength, 15);
    putRest(end - start);
    packedBytes += plain.copy(packed, packedBytes, start, end);
    if (length === 0) return;
    packedBytes = packed.writeUInt16LE(distance, packedBytes);
    putRest(extraLength);
  });
  return packed.subarray(0, packedBytes);
}
