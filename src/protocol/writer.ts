import { copyBytes, writeInt64 } from '../platform/bytes.ts';
import { assert, KlammError } from '../platform/errors.ts';
import type { Uuid } from '../platform/uuid.ts';
import { MAX_STRING_BYTES } from './reader.ts';

/** Records that stay where they are, in a file, and are only counted here. */
export interface Sized {
  readonly sizeBytes: number;
}

const INITIAL_BYTES = 1024;
/** A buffer that one large message grew is not kept beyond this. */
const MAX_KEPT_BYTES = 1024 * 1024;
/** Up to here a loop beats the call into native code, and a length fits one varint byte. */
const MAX_SHORT_STRING_LENGTH = 64;
/** A topic's id is often written many times in a row, and decoding it costs more than the rest of an offset. */
const lastUuid: { text?: Uuid | undefined; bytes: Buffer } = { bytes: Buffer.alloc(16) };

/** Writes the wire's types into `bytes[0..at)`. Any write may replace `bytes` with a larger buffer. */
export class Writer {
  bytes: Buffer = Buffer.allocUnsafe(INITIAL_BYTES);
  at = 0;
  /** Each slice belongs just before `bytes[at]`. */
  slices: { at: number; slice: Sized }[] = [];

  reset(): void {
    this.at = 0;
    if (this.slices.length > 0) this.slices = [];
    if (this.bytes.length > MAX_KEPT_BYTES) this.bytes = Buffer.allocUnsafe(INITIAL_BYTES);
  }

  /** A copy of what has been written. */
  toBuffer(): Buffer {
    assert(this.slices.length === 0, 'a message with slices is not copied');
    const copy = Buffer.allocUnsafe(this.at);
    copyBytes(this.bytes, 0, this.at, copy, 0);
    return copy;
  }

  /** Makes room for some bytes, and returns where they begin. */
  reserve(sizeBytes: number): number {
    const at = this.at;
    if (at + sizeBytes > this.bytes.length) {
      const larger = Buffer.allocUnsafe(Math.max(at + sizeBytes, this.bytes.length * 2));
      this.bytes.copy(larger, 0, 0, at);
      this.bytes = larger;
    }
    this.at = at + sizeBytes;
    return at;
  }

  bool(value: boolean): void {
    this.int8(value ? 1 : 0);
  }

  int8(value: number): void {
    const at = this.reserve(1);
    this.bytes[at] = value;
  }

  int16(value: number): void {
    const at = this.reserve(2);
    this.bytes[at] = value >> 8;
    this.bytes[at + 1] = value;
  }

  uint16(value: number): void {
    this.int16(value);
  }

  int32(value: number): void {
    const at = this.reserve(4);
    const { bytes } = this;
    // Buffer's own method is slower, and is left the numbers that it rejects or rounds.
    if ((value | 0) !== value) return void bytes.writeInt32BE(value, at);
    bytes[at] = value >> 24;
    bytes[at + 1] = value >> 16;
    bytes[at + 2] = value >> 8;
    bytes[at + 3] = value;
  }

  int64(value: number): void {
    if (Number.isSafeInteger(value)) {
      this.int32(Math.floor(value / 2 ** 32));
      this.int32(value | 0);
    } else {
      const at = this.reserve(8);
      writeInt64(this.bytes, at, value);
    }
  }

  float64(value: number): void {
    const at = this.reserve(8);
    this.bytes.writeDoubleBE(value, at);
  }

  uuid(value: Uuid): void {
    const at = this.reserve(16);
    if (value !== lastUuid.text) {
      lastUuid.text = undefined;
      assert(lastUuid.bytes.write(value, 'base64url') === 16, 'a uuid has 16 bytes');
      lastUuid.text = value;
    }
    for (let index = 0; index < 16; index++) this.bytes[at + index] = lastUuid.bytes[index] as number;
  }

  uvarint(value: number): void {
    let rest = value;
    for (; rest > 127; rest >>>= 7) this.int8(rest | 128);
    this.int8(rest);
  }

  /** Writes the length of an array or of bytes. -1 means null. */
  length(length: number, isFlexible: boolean): void {
    if (isFlexible) this.uvarint(length + 1);
    else this.int32(length);
  }

  string(value: string | null, isFlexible: boolean): void {
    if (value !== null && value.length <= MAX_SHORT_STRING_LENGTH && this.#tryAscii(value, isFlexible)) return;
    const lengthBytes = value === null ? -1 : Buffer.byteLength(value);
    if (lengthBytes > MAX_STRING_BYTES) {
      const message = `A string of ${lengthBytes} bytes does not fit Kafka's format. Keep it to ${MAX_STRING_BYTES}.`;
      throw new KlammError('KLAMM_STRING_TOO_LONG', message);
    }
    if (isFlexible) this.uvarint(lengthBytes + 1);
    else this.int16(lengthBytes);
    if (value === null) return;
    const at = this.reserve(lengthBytes);
    this.bytes.write(value, at);
  }

  #tryAscii(value: string, isFlexible: boolean): boolean {
    const start = this.at;
    if (isFlexible) this.int8(value.length + 1);
    else this.int16(value.length);
    const at = this.reserve(value.length);
    const bytes = this.bytes;
    let seenBits = 0;
    for (let index = 0; index < value.length; index++) {
      const code = value.charCodeAt(index);
      seenBits |= code;
      bytes[at + index] = code;
    }
    if (seenBits > 127) this.at = start;
    return seenBits <= 127;
  }

  raw(bytes: Uint8Array): void {
    const at = this.reserve(bytes.length);
    this.bytes.set(bytes, at);
  }

  blob(value: Uint8Array | Sized | null, isFlexible: boolean): void {
    if (value === null) {
      this.length(-1, isFlexible);
    } else if (value instanceof Uint8Array) {
      this.length(value.length, isFlexible);
      this.raw(value);
    } else {
      this.length(value.sizeBytes, isFlexible);
      this.slices.push({ at: this.at, slice: value });
    }
  }

  /**
   * Puts a varint of the size in front of what was written after the one byte that is reserved at `start`. A record's
   * varints are signed, which doubles them.
   */
  prefixSize(start: number, isSigned = false): void {
    const end = this.at;
    const number = (end - start - 1) * (isSigned ? 2 : 1);
    this.bytes[start] = number;
    if (number < 128) return;
    this.uvarint(number);
    const prefixBytes = this.at - end;
    this.bytes.copyWithin(start + prefixBytes, start + 1, end);
    this.at = start;
    this.uvarint(number);
    this.at = end + prefixBytes - 1;
  }
}
