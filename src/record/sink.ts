import { copyBytes } from '../platform/bytes.ts';

/**
 * Beyond this, all the room that is allowed is taken at once: pages cost nothing until written, but outgrown buffers
 * do.
 */
const MAX_DOUBLED_BYTES = 16 * 1024 * 1024;
/** LZ4's largest block, whose room is taken before its plain size is known. */
const MAX_OVERHANG_BYTES = 4 * 1024 * 1024;
const MAX_VARINT_BYTES = 10;

/** Bytes that grow at their end. */
export class Sink {
  bytes: Buffer;
  at = 0;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
  }

  get roomBytes(): number {
    return this.bytes.length - this.at;
  }

  /** Makes room for `count` more bytes, and takes spare room only up to about `capBytes` in all. */
  reserve(count: number, capBytes = Infinity): void {
    if (count <= this.roomBytes) return;
    const isHuge = this.at + count > MAX_DOUBLED_BYTES && Number.isFinite(capBytes);
    // The piece that passes the cap must fit too, or all would be copied once more.
    const spareBytes = isHuge
      ? capBytes + Math.min(count, MAX_OVERHANG_BYTES)
      : Math.min(2 * this.bytes.length, capBytes);
    const larger = Buffer.allocUnsafe(Math.max(this.at + count, spareBytes));
    this.bytes.copy(larger, 0, 0, this.at);
    this.bytes = larger;
  }

  append(source: Buffer, start = 0, end: number = source.length): void {
    this.reserve(end - start);
    this.at += copyBytes(source, start, end, this.bytes, this.at);
  }

  appendText(text: string): void {
    // No UTF-16 unit takes more than three bytes, so with that much room the text need not be measured.
    if (3 * text.length > this.roomBytes) this.reserve(Buffer.byteLength(text));
    this.at += this.bytes.write(text, this.at);
  }

  /** A zigzag varint, exact for every safe integer. */
  varint(value: number): void {
    if (this.roomBytes < MAX_VARINT_BYTES) this.reserve(varintBytes(value));
    const magnitude = value < 0 ? -value - 1 : value;
    let byte = ((magnitude & 63) << 1) | (value < 0 ? 1 : 0);
    for (let rest = Math.floor(magnitude / 64); rest > 0; rest = Math.floor(rest / 128)) {
      this.bytes[this.at++] = byte | 128;
      byte = rest & 127;
    }
    this.bytes[this.at++] = byte;
  }

  written(): Buffer {
    return this.bytes.subarray(0, this.at);
  }
}

export function varintBytes(value: number): number {
  const magnitude = value < 0 ? -value - 1 : value;
  let count = 1;
  for (let limit = 64; magnitude >= limit; limit *= 128) count++;
  return count;
}
