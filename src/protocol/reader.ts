import { readInt64 } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';

// Requests name the same few topics and clients again and again. Finding the string that was made last time is
// cheaper than making another, and the engine has already hashed it for the map lookups that follow.

const SLOTS = 256;
const MAX_REMEMBERED_BYTES = 64;

const strings = new Array<string>(SLOTS).fill('');
const uuids = new Array<Uuid>(SLOTS).fill(ZERO_UUID);
const uuidBytes = new Uint8Array(SLOTS * 16);

function textAt(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > MAX_REMEMBERED_BYTES) return bytes.toString('utf8', start, end);
  let hash = 0;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    if (byte > 127) return bytes.toString('utf8', start, end);
    hash = (hash * 31 + byte) & (SLOTS - 1);
  }
  const known = strings[hash] as string;
  if (known.length === length) {
    let same = 0;
    while (same < length && known.charCodeAt(same) === bytes[start + same]) same++;
    if (same === length) return known;
  }
  const text = bytes.toString('latin1', start, end);
  strings[hash] = text;
  return text;
}

function uuidAt(bytes: Buffer, start: number): Uuid {
  const slot = (bytes[start + 15] as number) & (SLOTS - 1);
  let same = 0;
  while (same < 16 && uuidBytes[slot * 16 + same] === bytes[start + same]) same++;
  if (same < 16) {
    for (let index = same; index < 16; index++) uuidBytes[slot * 16 + index] = bytes[start + index] as number;
    uuids[slot] = bytes.toString('base64url', start, start + 16);
  }
  return uuids[slot] as Uuid;
}

/** Kafka holds strings to this in the flexible encoding too. */
export const MAX_STRING_BYTES = 0x7fff;

/**
 * This limit is for all of a message's arrays together. One byte on the wire can become an object, so the size alone is
 * no bound.
 */
export const MAX_ELEMENTS_PER_MESSAGE = 1_000_000;
/** Any message may have this many elements. */
export const USUAL_ELEMENTS_PER_MESSAGE = 150_000;

/** Reads the wire's types from `bytes[at..end)`. Whatever does not fit throws `KLAMM_MALFORMED`. */
export class Reader {
  bytes: Buffer;
  at: number;
  end: number;
  elementsLeft = USUAL_ELEMENTS_PER_MESSAGE;
  /**
   * Gives the limit that replaces the usual one. It is called only when the usual limit is passed, and at most once.
   */
  maxElements: (() => number) | undefined = undefined;
  #elementLimit = 0;

  constructor(bytes: Buffer, at = 0, end: number = bytes.length) {
    this.bytes = bytes;
    this.at = at;
    this.end = end;
  }

  fail(cause: string): never {
    throw new KlammError('KLAMM_MALFORMED', `The message is not in Kafka's format: ${cause}.`);
  }

  /** Passes over some bytes, and returns where they begin. */
  skip(sizeBytes: number): number {
    const at = this.at;
    if (sizeBytes > this.end - at) this.fail(`a field of ${sizeBytes} bytes has only ${this.end - at} left`);
    this.at = at + sizeBytes;
    return at;
  }

  bool(): boolean {
    return this.bytes[this.skip(1)] !== 0;
  }

  int8(): number {
    return ((this.bytes[this.skip(1)] as number) << 24) >> 24;
  }

  int16(): number {
    return (this.uint16() << 16) >> 16;
  }

  uint16(): number {
    const at = this.skip(2);
    return ((this.bytes[at] as number) << 8) | (this.bytes[at + 1] as number);
  }

  int32(): number {
    return this.bytes.readInt32BE(this.skip(4));
  }

  int64(): number {
    return readInt64(this.bytes, this.skip(8));
  }

  float64(): number {
    return this.bytes.readDoubleBE(this.skip(8));
  }

  uuid(): Uuid {
    return uuidAt(this.bytes, this.skip(16));
  }

  /** Reads an unsigned varint of at most 32 bits. */
  uvarint(): number {
    const first = this.bytes[this.skip(1)] as number;
    if (first < 128) return first;
    let value = first & 127;
    for (let shift = 7; shift <= 28; shift += 7) {
      const byte = this.bytes[this.skip(1)] as number;
      if (shift === 28 && byte > 15) break;
      value |= (byte & 127) << shift;
      if (byte < 128) return value >>> 0;
    }
    return this.fail('a varint has more than 32 bits');
  }

  /** Reads a string whose length has been read. A negative length means null. */
  text(lengthBytes: number): string | null {
    if (lengthBytes < 0) return null;
    if (lengthBytes > MAX_STRING_BYTES) this.fail(`a string has ${lengthBytes} bytes`);
    return textAt(this.bytes, this.skip(lengthBytes), this.at);
  }

  /** Borrows bytes whose length has been read. A negative length means null. */
  blob(lengthBytes: number): Buffer | null {
    return lengthBytes < 0 ? null : this.bytes.subarray(this.skip(lengthBytes), this.at);
  }

  /** Borrows all that is left. */
  rest(): Buffer {
    return this.bytes.subarray(this.at, this.end);
  }

  /** Checks an array's count before anything is allocated for it. */
  admit(count: number): void {
    if (count > this.end - this.at) this.fail(`an array of ${count} has only ${this.end - this.at} bytes left`);
    this.elementsLeft -= count;
    if (this.elementsLeft >= 0) return;
    if (this.#elementLimit === 0) {
      this.#elementLimit = this.maxElements?.() ?? MAX_ELEMENTS_PER_MESSAGE;
      this.elementsLeft += this.#elementLimit - USUAL_ELEMENTS_PER_MESSAGE;
    }
    if (this.elementsLeft < 0) this.fail(`its arrays hold more than ${this.#elementLimit} elements`);
  }

  beginMessage(): void {
    this.elementsLeft = USUAL_ELEMENTS_PER_MESSAGE;
    this.#elementLimit = 0;
  }

  /** Reads a tagged field's size and confines the reader to it. Returns what `leaveTag` needs. */
  enterTag(): number {
    const outerEnd = this.end;
    const start = this.skip(this.uvarint());
    this.end = this.at;
    this.at = start;
    return outerEnd;
  }

  leaveTag(outerEnd: number): void {
    this.at = this.end;
    this.end = outerEnd;
  }

  /** Passes over a section of tagged fields of which none is known. */
  skipTags(): void {
    for (let count = this.uvarint(); count > 0; count--) {
      this.uvarint();
      this.skip(this.uvarint());
    }
  }
}
