// Formats v0 and v1, from before Kafka 0.11. They are read and served as they lie, and never written.
//
//    0 offset (8)                12 CRC-32 of byte 16 to the end (4)    17 attributes (1)
//    8 length of the rest (4)    16 magic (1)                           18 timestamp (8, v1 only)
//
// Then the key and the value, each after an int32 length. A compressed message's value is a run of plain
// messages, and its offset is that of the last one.
import { readInt64 } from '../platform/bytes.ts';
import { crc32 } from '../platform/crc32c.ts';
import type { BatchHeader } from './header.ts';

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
export function readLegacyHeader(bytes: Buffer, at: number): BatchHeader {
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

export function hasValidLegacyChecksum(message: Buffer): boolean {
  return message.readUInt32BE(LegacyAt.crc) === crc32(message.subarray(LegacyAt.magic));
}
