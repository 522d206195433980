// A batch in format v2 is this header and then its records, compressed as one stream if a codec is set.
//
//    0 base offset (8)      21 attributes (2)          43 producer id (8)
//    8 length of the rest   23 last offset delta (4)   51 producer epoch (2)
//   12 leader epoch (4)     27 base timestamp (8)      53 base sequence (4)
//   16 magic (1)            35 max timestamp (8)       57 record count (4)
//   17 CRC-32C of byte 21 to the end (4)
import { readInt64 } from '../platform/bytes.ts';
import { crc32, crc32c } from '../platform/crc32c.ts';

export const HEADER_BYTES = 61;
/** The base offset and the length, which the length does not count. */
export const PREFIX_BYTES = 12;
export const MAGIC = 2;
export const NO_TIMESTAMP = -1;

export const At = {
  baseOffset: 0,
  length: 8,
  leaderEpoch: 12,
  magic: 16,
  crc: 17,
  attributes: 21,
  lastOffsetDelta: 23,
  baseTimestamp: 27,
  maxTimestamp: 35,
  producerId: 43,
  producerEpoch: 51,
  baseSequence: 53,
  recordCount: 57,
} as const;

export const Attribute = { codec: 7, logAppendTime: 8, transactional: 16, control: 32, deleteHorizon: 64 } as const;

/** In the order of their numbers in the attributes. */
export const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'] as const;
export type Codec = (typeof CODECS)[number];

export interface BatchHeader {
  baseOffset: number;
  lastOffset: number;
  /** The size of the whole batch, with its header. */
  sizeBytes: number;
  leaderEpoch: number;
  magic: number;
  attributes: number;
  /** This field holds the delete horizon instead, if that attribute is set. */
  baseTimestamp: number;
  maxTimestamp: number;
  producerId: number;
  producerEpoch: number;
  baseSequence: number;
  recordCount: number;
}

export interface Batch {
  header: BatchHeader;
  bytes: Buffer;
}

/** The size that the batch at `at` claims, in any format. */
export function batchSizeAt(bytes: Buffer, at: number): number {
  return PREFIX_BYTES + bytes.readInt32BE(at + At.length);
}

export function minBatchBytes(magic: number): number {
  return magic < MAGIC ? legacyMinBytes(magic) : HEADER_BYTES;
}

/** Reads the 61 bytes at `at`, or the 26 of a v0 or v1 message, and checks nothing. */
export function readHeader(bytes: Buffer, at: number): BatchHeader {
  if (isLegacy(bytes[at + At.magic])) return readLegacyHeader(bytes, at);
  const baseOffset = readInt64(bytes, at + At.baseOffset);
  return {
    baseOffset,
    lastOffset: baseOffset + bytes.readInt32BE(at + At.lastOffsetDelta),
    sizeBytes: batchSizeAt(bytes, at),
    leaderEpoch: bytes.readInt32BE(at + At.leaderEpoch),
    magic: bytes.readInt8(at + At.magic),
    attributes: bytes.readInt16BE(at + At.attributes),
    baseTimestamp: readInt64(bytes, at + At.baseTimestamp),
    maxTimestamp: readInt64(bytes, at + At.maxTimestamp),
    producerId: readInt64(bytes, at + At.producerId),
    producerEpoch: bytes.readInt16BE(at + At.producerEpoch),
    baseSequence: bytes.readInt32BE(at + At.baseSequence),
    recordCount: bytes.readInt32BE(at + At.recordCount),
  };
}

/** `batch` is exactly one batch, of any format. */
export function hasValidChecksum(batch: Buffer): boolean {
  if (isLegacy(batch[At.magic])) return hasValidLegacyChecksum(batch);
  return batch.readInt32BE(At.crc) === crc32c(batch, At.attributes, batch.length);
}

export function writeChecksum(batch: Buffer): void {
  batch.writeInt32BE(crc32c(batch, At.attributes, batch.length), At.crc);
}

// Formats v0 and v1, from before Kafka 0.11. They are read and served as they lie, and never written.
//
//    0 offset (8)                12 CRC-32 of byte 16 to the end (4)    17 attributes (1)
//    8 length of the rest (4)    16 magic (1)                           18 timestamp (8, v1 only)
//
// Then the key and the value, each after an int32 length. A compressed message's value is a run of plain
// messages, and its offset is that of the last one.

export const LegacyAt = { length: 8, crc: 12, magic: 16, attributes: 17, timestamp: 18 } as const;

const CODEC_BITS = 7;
const APPEND_TIME_BIT = 8;
const LAST_CODEC = 3;
const SIZE_BYTES = 4;

export function isLegacy(magic: number | undefined): boolean {
  return magic === 0 || magic === 1;
}

/** Where the key's length is. */
export function legacyKeyAt(magic: number): number {
  return magic === 0 ? LegacyAt.timestamp : LegacyAt.timestamp + 8;
}

/** The size of a message with neither key nor value. */
export function legacyMinBytes(magic: number): number {
  return legacyKeyAt(magic) + 2 * SIZE_BYTES;
}

/**
 * A message as a batch without a producer or an epoch. Only its records can tell where a compressed one begins and
 * how many it holds, so its `baseOffset` is its last offset, and its `recordCount` 1. `exactHeader` has the truth.
 */
function readLegacyHeader(bytes: Buffer, at: number): BatchHeader {
  const offset = readInt64(bytes, at);
  const magic = bytes.readInt8(at + LegacyAt.magic);
  const timestamp = magic === 0 ? -1 : readInt64(bytes, at + LegacyAt.timestamp);
  return {
    baseOffset: offset,
    lastOffset: offset,
    sizeBytes: LegacyAt.crc + bytes.readInt32BE(at + LegacyAt.length),
    leaderEpoch: -1,
    magic,
    attributes: bytes.readInt8(at + LegacyAt.attributes) & (magic === 0 ? CODEC_BITS : CODEC_BITS | APPEND_TIME_BIT),
    baseTimestamp: timestamp,
    maxTimestamp: timestamp,
    producerId: -1,
    producerEpoch: -1,
    baseSequence: -1,
    recordCount: 1,
  };
}

/** Tells a message from zeros, and from a v2 batch whose magic byte is damaged. Needs `legacyMinBytes` at `at`. */
export function looksLikeLegacy(bytes: Buffer, at: number, { magic, sizeBytes, attributes }: BatchHeader): boolean {
  const keyBytes = bytes.readInt32BE(at + legacyKeyAt(magic));
  const fits = keyBytes >= -1 && Math.max(keyBytes, 0) <= sizeBytes - legacyMinBytes(magic);
  return fits && (attributes & CODEC_BITS) <= LAST_CODEC;
}

function hasValidLegacyChecksum(message: Buffer): boolean {
  return message.readUInt32BE(LegacyAt.crc) === crc32(message.subarray(LegacyAt.magic));
}
