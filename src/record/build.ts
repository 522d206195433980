import { writeInt64 } from '../platform/bytes.ts';
import { assert } from '../platform/errors.ts';
import { codecOf, compress } from './compression/codecs.ts';
import { type CompressionLevels, DEFAULT_LEVELS } from './compression/format.ts';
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
import type { RecordHeader } from './records.ts';
import { Sink } from './sink.ts';

export interface NewRecord {
  key?: Buffer | null;
  value?: Buffer | null;
  timestamp: number;
  headers?: readonly RecordHeader[];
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

export function buildBatch(records: readonly NewRecord[], fields: BatchFields = {}): Buffer {
  const [first] = records;
  assert(first, 'a new batch has a record');
  const plain = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));
  const body = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));
  let maxTimestamp = NO_TIMESTAMP;
  records.forEach(({ key, value, timestamp, headers = [] }, offsetDelta) => {
    assert(Number.isSafeInteger(timestamp - first.timestamp), 'timestamps are whole numbers');
    maxTimestamp = Math.max(maxTimestamp, timestamp);
    body.at = 0;
    body.varint(0);
    body.varint(timestamp - first.timestamp);
    body.varint(offsetDelta);
    appendSized(body, key);
    appendSized(body, value);
    body.varint(headers.length);
    for (const header of headers) {
      appendSized(body, Buffer.from(header.name));
      appendSized(body, header.value);
    }
    appendSized(plain, body.written());
  });
  const baseOffset = fields.baseOffset ?? 0;
  const header = {
    baseOffset,
    lastOffset: baseOffset + records.length - 1,
    leaderEpoch: fields.leaderEpoch ?? -1,
    attributes: withCodec(fields.attributes ?? 0, fields.codec ?? 'none'),
    baseTimestamp: first.timestamp,
    maxTimestamp,
    producerId: fields.producerId ?? -1,
    producerEpoch: fields.producerEpoch ?? -1,
    baseSequence: fields.baseSequence ?? -1,
    recordCount: records.length,
  };
  return appendBatch(new Sink(Buffer.allocUnsafe(HEADER_BYTES + plain.at)), header, plain.written());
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
