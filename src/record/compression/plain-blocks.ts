// Snappy and LZ4 blocks with no native code, for an install without the optional packages. The decoders that npm has
// accept damaged blocks, which a consumer would then fail on.
//
// Snappy: the plain size as a varint, then elements. A tag's low two bits say literal (0), or a copy whose distance
// takes 1, 2 or 4 more bytes. LZ4: sequences of a token (two lengths of 4 bits), literals and a distance (2).

const LZ4_MIN_MATCH = 4;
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

  /** Byte by byte, since a copy may overlap itself. */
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

/** `elements` follow the size, which is `plainBytes`. */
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
    block.repeat(block.number(2), LZ4_MIN_MATCH + lengthFrom(token & 15));
  }
}

/** For a block that has inflated, in a frame whose blocks hold up to `maxBytes`. */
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
    plainBytes += literalBytes + LZ4_MIN_MATCH + (token & 15);
    for (let more = (token & 15) === 15 ? 255 : 0; more === 255; plainBytes += more) more = block[at++] ?? 0;
  }
}

/** Takes the first match that a hash of four bytes finds. For up to 64 KiB. */
export function deflateLz4(plain: Buffer): Buffer {
  const packed = Buffer.allocUnsafe(plain.length + (plain.length >> 7) + 16);
  const seenAt = new Uint16Array(1 << HASH_BITS);
  let [packedBytes, pendingAt] = [0, 0];
  const putRest = (length: number): void => {
    for (let left = length - 15; left >= 0; left -= 255) packed[packedBytes++] = Math.min(left, 255);
  };
  const putLiterals = (end: number, matchLength: number): void => {
    packed[packedBytes++] = (Math.min(end - pendingAt, 15) << 4) | Math.min(matchLength, 15);
    putRest(end - pendingAt);
    packedBytes += plain.copy(packed, packedBytes, pendingAt, end);
  };
  for (let at = 1; at <= plain.length - LZ4_LAST_MATCH; at = Math.max(at + 1, pendingAt)) {
    const word = plain.readInt32LE(at);
    const slot = Math.imul(word, 0x9e3779b1) >>> (32 - HASH_BITS);
    const from = seenAt[slot] as number;
    seenAt[slot] = at;
    if (plain.readInt32LE(from) !== word) continue;
    let length = LZ4_MIN_MATCH;
    while (at + length < plain.length - LZ4_LAST_LITERALS && plain[from + length] === plain[at + length]) length++;
    putLiterals(at, length - LZ4_MIN_MATCH);
    packedBytes = packed.writeUInt16LE(at - from, packedBytes);
    putRest(length - LZ4_MIN_MATCH);
    pendingAt = at + length;
  }
  putLiterals(plain.length, 0);
  return packed.subarray(0, packedBytes);
}
