// A record is: length, attributes (1 byte, unused), timestamp delta, offset delta, key length, key, value
// length, value, header count, and for each header a name length, name, value length and value.
// All numbers are zigzag varints. A negative length is null.
import { KlammError } from '../platform/errors.ts';
import { codecOf, decompress, MAX_INFLATED_BYTES } from './compression/codecs.ts';
import { Attribute, type BatchHeader, HEADER_BYTES, isLegacy, readHeader } from './header.ts';
import { transcodeLegacy } from './legacy-records.ts';

const MAX_INT_SHIFT = 28;
const MAX_LONG_BYTES = 10;
const NOT_SHORT = -4;

/** A varint of one or two bytes, packed with its size for `numberOf` and `sizeOf`. Small enough to be inlined. */
const shortAt = (bytes: Buffer, at: number): number => {
  const first = bytes[at] as number;
  if (first < 128) return (first << 2) | 1;
  const second = bytes[at + 1] as number;
  return second < 128 ? (second << 9) | ((first & 127) << 2) | 2 : NOT_SHORT;
};
const sizeOf = (short: number): number => short & 3;
const numberOf = (short: number): number => (short >> 3) ^ ((short << 29) >> 31);

/** Walks a batch's plain records in place, and checks each one's framing. Its fields describe the current record. */
export class RecordCursor {
  readonly bytes: Buffer;
  index = -1;
  start = 0;
  end: number;
  /** What the record's own length counts. */
  bodyBytes = 0;
  /** This is an infinity if a number cannot hold the delta. */
  timestampDelta = 0;
  /** Where all that follows the timestamp delta starts. */
  tailAt = 0;
  offsetDelta = 0;
  keyAt = 0;
  keyBytes = 0;
  valueAt = 0;
  valueBytes = 0;
  #headersAt = 0;
  #at = 0;
  readonly #count: number;

  /** The records reach from `start` to the end of `bytes`. */
  constructor(bytes: Buffer, start: number, count: number) {
    this.bytes = bytes;
    this.end = start;
    this.#count = count;
  }

  /** Throws KLAMM_BAD_RECORDS if a record is malformed, or if there are more or fewer than were declared. */
  next(): boolean {
    const { length } = this.bytes;
    const index = ++this.index;
    if (index >= this.#count || this.end === length) {
      if (index === this.#count && this.end === length) return false;
      throw this.#wrongCount();
    }
    const { bytes, end: start } = this;
    this.start = start;
    // Most numbers are short, and reading them as such is several times faster. Any doubt goes the long way.
    const body = shortAt(bytes, start);
    const timeAt = start + sizeOf(body) + 1;
    const time = shortAt(bytes, timeAt);
    const tailAt = timeAt + sizeOf(time);
    const offset = shortAt(bytes, tailAt);
    const key = shortAt(bytes, tailAt + sizeOf(offset));
    const keyAt = tailAt + sizeOf(offset) + sizeOf(key);
    const keyEnd = keyAt + Math.max(numberOf(key), 0);
    const value = keyEnd < length && (body | time | offset | key) >= 0 ? shortAt(bytes, keyEnd) : NOT_SHORT;
    const valueAt = keyEnd + sizeOf(value);
    const headersAt = valueAt + Math.max(numberOf(value), 0);
    const end = timeAt - 1 + numberOf(body);
    if (value === NOT_SHORT || headersAt >= end || end > length) {
      this.#readFields();
    } else {
      this.bodyBytes = numberOf(body);
      this.end = end;
      this.timestampDelta = numberOf(time);
      this.tailAt = tailAt;
      this.offsetDelta = numberOf(offset);
      this.keyBytes = numberOf(key);
      this.keyAt = keyAt;
      this.valueBytes = numberOf(value);
      this.valueAt = valueAt;
      this.#headersAt = headersAt;
      if (headersAt + 1 === end && bytes[headersAt] === 0) return true;
    }
    this.#skipHeaders();
    return true;
  }

  #readFields(): void {
    this.#at = this.start;
    const bodyBytes = this.#int();
    const end = this.#at + bodyBytes;
    if (bodyBytes < 0 || end > this.bytes.length) throw this.#malformed('reaches outside its batch');
    this.bodyBytes = bodyBytes;
    this.end = end;
    this.#at++;
    this.timestampDelta = this.#long();
    this.tailAt = this.#at;
    this.offsetDelta = this.#int();
    this.keyBytes = this.#int();
    this.keyAt = this.#skip(this.keyBytes);
    this.valueBytes = this.#int();
    this.valueAt = this.#skip(this.valueBytes);
    this.#headersAt = this.#at;
  }

  /** Copies of the current record's headers. */
  headers(): { name: string; value: Buffer | null }[] {
    this.#at = this.#headersAt;
    if (this.bytes[this.#at] === 0) return [];
    const take = (): Buffer | null => {
      const sizeBytes = this.#int();
      return this.copy(this.#skip(sizeBytes), sizeBytes);
    };
    return Array.from({ length: this.#int() }, () => ({ name: String(take()), value: take() }));
  }

  /** Tells where each of the current record's headers lies, and copies nothing. A null value has -1 bytes. */
  visitHeaders(visit: (nameAt: number, nameBytes: number, valueAt: number, valueBytes: number) => void): void {
    this.#at = this.#headersAt;
    for (let left = this.#int(); left > 0; left--) {
      const nameBytes = this.#int();
      const nameAt = this.#skip(nameBytes);
      const valueBytes = this.#int();
      visit(nameAt, nameBytes, this.#skip(valueBytes), valueBytes);
    }
  }

  copy(at: number, sizeBytes: number): Buffer | null {
    return sizeBytes < 0 ? null : Buffer.from(this.bytes.subarray(at, at + sizeBytes));
  }

  #skipHeaders(): void {
    this.#at = this.#headersAt;
    const count = this.#int();
    if (count < 0) throw this.#malformed('has a negative number of headers');
    for (let left = count; left > 0; left--) {
      const nameBytes = this.#int();
      if (nameBytes < 0) throw this.#malformed('has a header with no name');
      this.#skip(nameBytes);
      this.#skip(this.#int());
    }
    if (this.#at !== this.end) throw this.#malformed('does not have the length that it states');
  }

  /** Returns where the skipped field starts. */
  #skip(sizeBytes: number): number {
    const at = this.#at;
    if (sizeBytes > this.end - at || at > this.end) throw this.#malformed('has a field that reaches beyond its end');
    if (sizeBytes > 0) this.#at = at + sizeBytes;
    return at;
  }

  // Past the end of the bytes, a read gives undefined, which counts as 0; the checks on positions then reject it.
  #int(): number {
    let byte = this.bytes[this.#at++] as number;
    let value = byte & 127;
    for (let shift = 7; byte > 127; shift += 7) {
      if (shift > MAX_INT_SHIFT) throw this.#malformed('has a number that does not end');
      byte = this.bytes[this.#at++] as number;
      value |= (byte & 127) << shift;
    }
    return (value >>> 1) ^ -(value & 1);
  }

  #long(): number {
    const first = this.bytes[this.#at++] as number;
    if (first < 128) return (first >>> 1) ^ -(first & 1);
    let magnitude = (first & 127) >>> 1;
    for (let count = 1, unit = 64, byte = first; byte > 127; count++, unit *= 128) {
      if (count === MAX_LONG_BYTES) throw this.#malformed('has a number that does not end');
      byte = this.bytes[this.#at++] as number;
      magnitude += (byte & 127) * unit;
    }
    const value = first & 1 ? -magnitude - 1 : magnitude;
    return Number.isSafeInteger(value) ? value : value * Infinity;
  }

  #wrongCount(): KlammError {
    const found = this.end === this.bytes.length ? this.index : 'more';
    return new KlammError('KLAMM_BAD_RECORDS', `the batch declares ${this.#count} records, but holds ${found}`);
  }

  #malformed(fault: string): KlammError {
    return new KlammError('KLAMM_BAD_RECORDS', `record ${this.index} of the batch ${fault}`);
  }
}

/**
 * Undefined if the records inflate beyond `limitBytes`. A compressed batch's cursor is valid only until
 * another batch is opened on this thread, so it must not be held across an `await` or a `yield`.
 * `isStrict` also rejects compression that Java's consumer cannot read.
 */
export function openRecordsWithin(
  batch: Buffer,
  header: BatchHeader,
  limitBytes: number,
  isStrict = false,
): RecordCursor | undefined {
  if (isLegacy(header.magic)) {
    const records = transcodeLegacy(batch, header, limitBytes);
    return records && new RecordCursor(records.plain, 0, records.count);
  }
  const codec = codecOf(header.attributes);
  if (codec === 'none' || batch.length === HEADER_BYTES) {
    return new RecordCursor(batch, HEADER_BYTES, header.recordCount);
  }
  const plain = decompress(codec, batch.subarray(HEADER_BYTES), limitBytes, isStrict);
  return plain && new RecordCursor(plain, 0, header.recordCount);
}

export function openRecords(batch: Buffer, header: BatchHeader): RecordCursor {
  const cursor = openRecordsWithin(batch, header, MAX_INFLATED_BYTES);
  if (cursor) return cursor;
  const message = `the records inflate to more than ${MAX_INFLATED_BYTES} bytes, the most that one batch may hold`;
  throw new KlammError('KLAMM_BATCH_TOO_LARGE', message);
}

/** The current record's time, as consumers see it. */
export function timestampAt(cursor: RecordCursor, header: BatchHeader): number {
  const isAppendTime = header.attributes & Attribute.logAppendTime;
  const timestamp = isAppendTime ? header.maxTimestamp : header.baseTimestamp + cursor.timestampDelta;
  if (Number.isSafeInteger(timestamp)) return timestamp;
  const offset = header.baseOffset + cursor.offsetDelta;
  throw new KlammError('KLAMM_NUMBER_TOO_LARGE', `the timestamp of the record at offset ${offset} is beyond 2^53`);
}

export interface RecordHeader {
  name: string;
  value: Buffer | null;
}

export interface LogRecord {
  offset: number;
  timestamp: number;
  key: Buffer | null;
  value: Buffer | null;
  headers: RecordHeader[];
}

/** The records of exactly one batch, as copies. The checksum is the caller's to check. */
export function readRecords(batch: Buffer): LogRecord[] {
  const header = readHeader(batch, 0);
  const records: LogRecord[] = [];
  for (const cursor = openRecords(batch, header); cursor.next(); ) records.push(recordAt(cursor, header));
  return records;
}

export function recordAt(cursor: RecordCursor, header: BatchHeader): LogRecord {
  return {
    offset: header.baseOffset + cursor.offsetDelta,
    timestamp: timestampAt(cursor, header),
    key: cursor.copy(cursor.keyAt, cursor.keyBytes),
    value: cursor.copy(cursor.valueAt, cursor.valueBytes),
    headers: cursor.headers(),
  };
}

/** The first record of this one batch that is at or after both `timestamp` and `minOffset`. */
export function findByTime(
  batch: Buffer,
  timestamp: number,
  minOffset: number,
): { offset: number; timestamp: number } | undefined {
  const header = readHeader(batch, 0);
  if (header.maxTimestamp < timestamp || header.lastOffset < minOffset) return undefined;
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    const offset = header.baseOffset + cursor.offsetDelta;
    const found = timestampAt(cursor, header);
    if (offset >= minOffset && found >= timestamp) return { offset, timestamp: found };
  }
  return undefined;
}
