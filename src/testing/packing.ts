// Records cross between a test and its broker's thread as one run of bytes. As JSON or as cloned objects they would take
// several times as long, and clones would belong to another realm than a test runner's sandbox.
//
//   To write, for each record    partition (8), timestamp (8), key length (4), body length (4), body
//   Where they went              partition count (8), each partition's first offset (8), each record's partition (8)
//   Read, for each batch         partition (8), base offset (8), base timestamp (8), largest timestamp (8),
//                                attributes (8), record count (8), length (8), the records uncompressed
//
// A body is a record as Kafka stores it, from its key on. Fields of 8 bytes are doubles, and -1 means none.

import { isUtf8 } from 'node:buffer';
import { fieldsOf, listOf, mustBe, timeOf, wholeNumberOf } from '../library/arguments.ts';
import { asBuffer } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import { RecordCursor, timestampAt } from '../record/cursor.ts';
import type { BatchHeader } from '../record/header.ts';
import { Sink } from '../record/sink.ts';
import type { StoredRecord } from './types.ts';

const SEED_HEAD_BYTES = 24;
const BATCH_HEAD_FIELDS = 7;
const NONE = -1;
const BASE64 = /^[A-Za-z\d+/]*={0,2}$/;
const RECORD_FIELDS = ['key', 'value', 'headers', 'partition', 'timestamp'];

type Payload = string | Buffer | null;

const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** Over HTTP, bytes come as `{ base64 }`. */
function payloadOf(what: string, value: unknown): Payload {
  if (value === null || typeof value === 'string') return value;
  if (ArrayBuffer.isView(value)) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  const { base64, ...others } = (value ?? {}) as Record<string, unknown>;
  const isBytes = typeof base64 === 'string' && BASE64.test(base64) && Object.keys(others).length === 0;
  if (isBytes) return Buffer.from(base64, 'base64');
  throw mustBe(what, 'text, bytes or null', value);
}

/** Returns the payload's length. */
function append(sink: Sink, payload: Payload, { isSized }: { isSized: boolean }): number {
  const sizeBytes = payload === null ? NONE : typeof payload === 'string' ? Buffer.byteLength(payload) : payload.length;
  if (isSized) sink.varint(sizeBytes);
  if (typeof payload === 'string') sink.appendText(payload);
  else if (payload) sink.append(payload);
  return sizeBytes;
}

const [SIZED, BARE] = [{ isSized: true }, { isSized: false }];

/** A small buffer from the shared pool could not be handed to another thread. */
export function movableSink(guessedBytes: number): Sink {
  return new Sink(Buffer.allocUnsafeSlow(Math.max(Buffer.poolSize, guessedBytes)));
}

/** Checks a test's records, and packs them in memory of their own. */
export function packSeeds(records: unknown): Buffer {
  const list = listOf('records', records) as ({ value?: { length?: unknown } } | undefined)[];
  const valueBytes = list.reduce((sum, record) => sum + (Number(record?.value?.length) || 0), 0);
  const sink = movableSink(Math.min(valueBytes + list.length * (SEED_HEAD_BYTES + 32), 1 << 30));
  let [view, index] = [viewOf(sink.bytes), 0];
  const pack = (record: unknown): void => {
    const { key = null, value, headers, partition, timestamp } = fieldsOf('', record, RECORD_FIELDS);
    const start = sink.at;
    sink.reserve(SEED_HEAD_BYTES);
    sink.at += SEED_HEAD_BYTES;
    const keyBytes = key === null ? NONE : append(sink, payloadOf('.key', key), BARE);
    append(sink, payloadOf('.value', value), SIZED);
    appendHeaders(sink, headers);
    if (view.buffer !== sink.bytes.buffer) view = viewOf(sink.bytes);
    view.setFloat64(start, (partition ?? null) === null ? NONE : wholeNumberOf('.partition', partition));
    view.setFloat64(start + 8, (timestamp ?? null) === null ? NONE : timeOf('.timestamp', timestamp));
    view.setInt32(start + 16, keyBytes);
    view.setInt32(start + 20, sink.at - start - SEED_HEAD_BYTES);
    index++;
  };
  try {
    // Unlike `forEach`, this does not pass over a hole.
    list.findIndex(pack);
  } catch (error) {
    // Naming each record beforehand would cost as much as packing it.
    throw error instanceof KlammError ? new KlammError(error.code, `records[${index}]${error.message}`) : error;
  }
  return sink.written();
}

function appendHeaders(sink: Sink, headers: unknown): void {
  if (headers === undefined || headers === null) {
    sink.varint(0);
    return;
  }
  const entries = Object.entries(fieldsOf('.headers', headers));
  sink.varint(entries.length);
  for (const [name, value] of entries) {
    append(sink, name, SIZED);
    append(sink, payloadOf(`.headers.${name}`, value), SIZED);
  }
}

/** Walks packed records in place. It fits what a `BatchBuilder` takes. */
export class SeedCursor {
  readonly bytes: Buffer;
  /** These two are -1 where the test has not chosen them. */
  partition = NONE;
  timestamp = NONE;
  keyAt = 0;
  keyBytes = NONE;
  end = 0;
  readonly #view: DataView;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.#view = viewOf(bytes);
  }

  next(): boolean {
    const at = this.end;
    if (at === this.bytes.length) return false;
    this.partition = this.#view.getFloat64(at);
    this.timestamp = this.#view.getFloat64(at + 8);
    this.keyBytes = this.#view.getInt32(at + 16);
    this.keyAt = at + SEED_HEAD_BYTES;
    this.end = this.keyAt + this.#view.getInt32(at + 20);
    return true;
  }
}

export function packPlaces(firstOffsets: Float64Array, partitions: readonly number[]): Uint8Array {
  const numbers = new Float64Array(1 + firstOffsets.length + partitions.length);
  numbers[0] = firstOffsets.length;
  numbers.set(firstOffsets, 1);
  numbers.set(partitions, 1 + firstOffsets.length);
  return new Uint8Array(numbers.buffer);
}

export function unpackPlaces({ buffer, byteOffset, length }: Uint8Array): { partition: number; offset: number }[] {
  const numbers = new Float64Array(buffer, byteOffset, length / 8);
  const recordsAt = 1 + (numbers[0] as number);
  const nextOffsets = Array.from(numbers.subarray(1, recordsAt), whole);
  const places = [];
  for (let at = recordsAt; at < numbers.length; at++) {
    const partition = (numbers[at] as number) | 0;
    places.push({ partition, offset: (nextOffsets[partition] as number)++ });
  }
  return places;
}

/** The engine keeps a small integer in its object, and a double in an allocation of its own. */
const whole = (value: number): number => (value === (value | 0) ? value | 0 : value);

/** Adds `count` uncompressed records of a batch that has been read. */
export function packBatch(sink: Sink, partition: number, header: BatchHeader, plain: Buffer, count: number): void {
  const { baseOffset, baseTimestamp, maxTimestamp, attributes } = header;
  const head = Float64Array.of(partition, baseOffset, baseTimestamp, maxTimestamp, attributes, count, plain.length);
  sink.append(Buffer.from(head.buffer));
  sink.append(plain);
}

export type Encoding = 'utf8' | 'base64' | 'buffer';

export function unpackRecords(packed: Uint8Array, topic: string, encoding: Encoding): StoredRecord<string | Buffer>[] {
  const bytes = asBuffer(packed);
  const head = new Float64Array(BATCH_HEAD_FIELDS);
  const field = (index: number): number => whole(head[index] as number);
  const records: StoredRecord<string | Buffer>[] = [];
  let isText = true;
  const dataAt = (at: number, sizeBytes: number): string | Buffer | null => {
    if (sizeBytes < 0) return null;
    if (encoding === 'buffer') return bytes.subarray(at, at + sizeBytes);
    const text = bytes.toString(encoding, at, at + sizeBytes);
    // Decoding marks what is not text with this character, which text may hold too.
    isText &&= !text.includes('\ufffd') || isUtf8(bytes.subarray(at, at + sizeBytes));
    return text;
  };
  let headers: StoredRecord<string | Buffer>['headers'] = {};
  const addHeader = (nameAt: number, nameBytes: number, valueAt: number, valueBytes: number): void => {
    // An assignment would lose a header that is called __proto__.
    const property = { value: dataAt(valueAt, valueBytes), enumerable: true, writable: true, configurable: true };
    Object.defineProperty(headers, bytes.toString('utf8', nameAt, nameAt + nameBytes), property);
  };
  const recordAt = (cursor: RecordCursor, header: BatchHeader, partition: number): StoredRecord<string | Buffer> => {
    const offset = header.baseOffset + cursor.offsetDelta;
    const key = dataAt(cursor.keyAt, cursor.keyBytes);
    const value = dataAt(cursor.valueAt, cursor.valueBytes);
    headers = {};
    cursor.visitHeaders(addHeader);
    if (isText) return { partition, offset, timestamp: timestampAt(cursor, header), key, value, headers };
    const message = `The record at offset ${offset} of ${topic}-${partition} is not UTF-8 text. Read it with the encoding "buffer", or "base64" over HTTP.`;
    throw new KlammError('KLAMM_NOT_TEXT', message);
  };
  // A small function with the loop is compiled once. Within a large one, compiling would take as long as the work.
  const addBatch = (cursor: RecordCursor, header: BatchHeader, partition: number): void => {
    while (cursor.next()) records.push(recordAt(cursor, header, partition));
  };
  for (let at = 0; at < bytes.length; ) {
    at += bytes.copy(new Uint8Array(head.buffer), 0, at);
    const header = { baseOffset: field(1), baseTimestamp: field(2), maxTimestamp: field(3), attributes: field(4) };
    const [partition, count, sizeBytes] = [field(0), field(5), field(6)];
    addBatch(new RecordCursor(bytes.subarray(0, at + sizeBytes), at, count), header as BatchHeader, partition);
    at += sizeBytes;
  }
  return records;
}
