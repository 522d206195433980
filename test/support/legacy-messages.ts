// Messages in formats v0 and v1, as Kafka wrote them before 0.11.
import { crc32 } from '@node-rs/crc32';
import { compress } from '../../src/record/compression/codecs.ts';
import { DEFAULT_LEVELS } from '../../src/record/compression/format.ts';
import { CODECS } from '../../src/record/header.ts';
import { Sink } from '../../src/record/sink.ts';

function sized(field) {
  const length = Buffer.alloc(4);
  length.writeInt32BE(field === null ? -1 : Buffer.byteLength(field));
  return Buffer.concat([length, Buffer.from(field ?? '')]);
}

export function legacyMessage(magic, { offset, key = null, value = null, timestamp = -1, attributes = 0 }) {
  const head = Buffer.alloc(magic === 0 ? 18 : 26);
  head.writeBigInt64BE(BigInt(offset));
  head.set([magic, attributes], 16);
  if (magic === 1) head.writeBigInt64BE(BigInt(timestamp), 18);
  const message = Buffer.concat([head, sized(key), sized(value)]);
  message.writeInt32BE(message.length - 12, 8);
  message.writeUInt32BE(crc32(message.subarray(16)), 12);
  return message;
}

/** One compressed message around `records`. With `appendTime`, that is the time of them all. */
export function legacyWrapper(magic, codec, records, { appendTime = undefined } = {}) {
  const shift = magic === 0 ? 0 : records[0].offset;
  const inner = records.map((record) => legacyMessage(magic, { ...record, offset: record.offset - shift }));
  const packed = new Sink(Buffer.alloc(0));
  compress(codec, Buffer.concat(inner), packed, DEFAULT_LEVELS);
  // The checksum that v0's writers put in an LZ4 frame's header.
  if (codec === 'lz4' && magic === 0) packed.bytes[6] = 0x1a;
  return legacyMessage(magic, {
    offset: records.at(-1).offset,
    value: packed.written(),
    timestamp: appendTime ?? Math.max(...records.map(({ timestamp = -1 }) => timestamp)),
    attributes: CODECS.indexOf(codec) | (appendTime === undefined ? 0 : 8),
  });
}
