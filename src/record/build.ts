import { writeInt64 } from '../platform/bytes.ts';
import { assert } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import { codecOf, compress } from './compression/codecs.ts';
import { type CompressionLevels, DEFAULT_LEVELS } from './compression/format.ts';
import type { RecordCursor } from './cursor.ts';
import {
  At,
  Attribute,
  type BatchHeader,
  CODECS,
  type Codec,
  HEADER_BYTES,
  MAGIC,
  NO_TIMESTAMP,
  PREFIX_BYTES,
  writeChecksum,
} from './header.ts';
import { Sink, varintBytes } from './sink.ts';

export interface NewRecord {
  key?: Buffer | null;
  value?: Buffer | null;
  timestamp: number;
  /** A name that is not UTF-8 is given as bytes. */
  headers?: readonly { name: string | Buffer; value: Buffer | null }[];
}

export interface BatchFields {
  baseOffset?: number;
  leaderEpoch?: number;
  codec?: Codec;
  /** The bits other than the codec's. */
  attributes?: number;
  producerId?: number;
  producerEpoch?: number;
  baseSequence?: number;
}

const FIRST_BUFFER_BYTES = 256;
/** A record's length, attributes, deltas and key length take at most this much. */
export const MAX_FRAMING_BYTES = 26;

/** A record's key, and all that follows it, as they lie in a batch. A `RecordCursor` fits this type. */
export type EncodedRecord = Pick<RecordCursor, 'bytes' | 'keyAt' | 'keyBytes' | 'end'>;

/** The result lies in `scratch`, whose earlier content is dropped. */
export function encodeRecord({ key, value, headers = [] }: NewRecord, scratch: Sink): EncodedRecord {
  scratch.at = 0;
  if (key) scratch.append(key);
  appendSized(scratch, value);
  scratch.varint(headers.length);
  for (const header of headers) {
    appendSized(scratch, typeof header.name === 'string' ? Buffer.from(header.name) : header.name);
    appendSized(scratch, header.value);
  }
  return { bytes: scratch.bytes, keyAt: 0, keyBytes: key ? key.length : -1, end: scratch.at };
}

/** One batch that grows record by record. */
export class BatchBuilder {
  count = 0;
  readonly #plain: Sink;
  #baseTimestamp = NO_TIMESTAMP;
  #maxTimestamp = NO_TIMESTAMP;

  constructor(guessedBytes = FIRST_BUFFER_BYTES) {
    this.#plain = new Sink(Buffer.allocUnsafe(guessedBytes));
  }

  /** The size before compression. */
  get sizeBytes(): number {
    return HEADER_BYTES + this.#plain.at;
  }

  /** An empty batch takes any record. */
  hasRoomFor({ keyAt, end }: EncodedRecord, limitBytes: number): boolean {
    return this.count === 0 || this.sizeBytes + MAX_FRAMING_BYTES + end - keyAt <= limitBytes;
  }

  add({ bytes, keyAt, keyBytes, end }: EncodedRecord, timestamp: number): void {
    if (this.count === 0) this.#baseTimestamp = timestamp;
    this.#maxTimestamp = Math.max(this.#maxTimestamp, timestamp);
    const [plain, delta] = [this.#plain, timestamp - this.#baseTimestamp];
    assert(Number.isSafeInteger(delta), 'timestamps are whole numbers');
    plain.varint(1 + varintBytes(delta) + varintBytes(this.count) + varintBytes(keyBytes) + end - keyAt);
    plain.varint(0);
    plain.varint(delta);
    plain.varint(this.count++);
    plain.varint(keyBytes);
    plain.append(bytes, keyAt, end);
  }

  /** Begins the next batch in the same memory. */
  clear(): void {
    this.count = this.#plain.at = 0;
    this.#baseTimestamp = this.#maxTimestamp = NO_TIMESTAMP;
  }

  build(fields: BatchFields): Buffer {
    const baseOffset = fields.baseOffset ?? 0;
    const header = {
      baseOffset,
      lastOffset: baseOffset + this.count - 1,
      leaderEpoch: fields.leaderEpoch ?? -1,
      attributes: withCodec(fields.attributes ?? 0, fields.codec ?? 'none'),
      baseTimestamp: this.#baseTimestamp,
      maxTimestamp: this.#maxTimestamp,
      producerId: fields.producerId ?? -1,
      producerEpoch: fields.producerEpoch ?? -1,
      baseSequence: fields.baseSequence ?? -1,
      recordCount: this.count,
    };
    return appendBatch(new Sink(Buffer.allocUnsafe(this.sizeBytes)), header, this.#plain.written());
  }
}

export function buildBatch(records: readonly NewRecord[], fields: BatchFields = {}): Buffer {
  assert(records.length > 0, 'a new batch has a record');
  const builder = new BatchBuilder(
    sumOf(records, ({ key, value }) => MAX_FRAMING_BYTES + (key?.length ?? 0) + (value?.length ?? 0)),
  );
  const scratch = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));
  for (const record of records) builder.add(encodeRecord(record, scratch), record.timestamp);
  return builder.build(fields);
}

/** An empty batch stands for lost offsets. Consumers step over it, as over a batch that the cleaner has emptied. */
export function buildEmptyBatch(baseOffset: number, lastOffset: number, leaderEpoch: number): Buffer {
  const times = { baseTimestamp: NO_TIMESTAMP, maxTimestamp: NO_TIMESTAMP };
  const noProducer = { producerId: -1, producerEpoch: -1, baseSequence: -1 };
  const header = { baseOffset, lastOffset, leaderEpoch, attributes: 0, recordCount: 0, ...times, ...noProducer };
  return appendBatch(new Sink(Buffer.alloc(HEADER_BYTES)), header, Buffer.alloc(0));
}

/** Whether a batch only stands for lost offsets. A batch that the cleaner has emptied keeps its timestamp. */
export function isFiller({ recordCount, producerId, maxTimestamp }: BatchHeader): boolean {
  return recordCount === 0 && producerId < 0 && maxTimestamp === NO_TIMESTAMP;
}

function appendSized(sink: Sink, bytes: Buffer | null | undefined): void {
  sink.varint(bytes ? bytes.length : -1);
  if (bytes) sink.append(bytes);
}

export function withCodec(attributes: number, codec: Codec): number {
  return (attributes & ~Attribute.codec) | CODECS.indexOf(codec);
}

/** Appends a whole batch around records that are already encoded, in the header's codec, and returns it. */
export function appendBatch(
  output: Sink,
  header: Omit<BatchHeader, 'sizeBytes' | 'magic'>,
  plain: Buffer,
  levels: CompressionLevels = DEFAULT_LEVELS,
): Buffer {
  const start = output.at;
  output.reserve(HEADER_BYTES);
  output.at += HEADER_BYTES;
  compress(codecOf(header.attributes), plain, output, levels);
  const batch = output.bytes.subarray(start, output.at);
  writeInt64(batch, At.baseOffset, header.baseOffset);
  batch.writeInt32BE(batch.length - PREFIX_BYTES, At.length);
  batch.writeInt32BE(header.leaderEpoch, At.leaderEpoch);
  batch.writeInt8(MAGIC, At.magic);
  batch.writeInt16BE(header.attributes, At.attributes);
  batch.writeInt32BE(header.lastOffset - header.baseOffset, At.lastOffsetDelta);
  writeInt64(batch, At.baseTimestamp, header.baseTimestamp);
  writeInt64(batch, At.maxTimestamp, header.maxTimestamp);
  writeInt64(batch, At.producerId, header.producerId);
  batch.writeInt16BE(header.producerEpoch, At.producerEpoch);
  batch.writeInt32BE(header.baseSequence, At.baseSequence);
  batch.writeInt32BE(header.recordCount, At.recordCount);
  writeChecksum(batch);
  return batch;
}
