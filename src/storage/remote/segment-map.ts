// A segment's map cuts it into chunks of whole batches, which are what is downloaded, checked and cached.
//
//   count (4), then for each chunk: the offset after it (8), largest timestamp (8), size (4), CRC-32C (4);
//   then, as in a `.txnindex`, each aborted transaction with records in the segment, wherever its marker lies.

import { readInt64, writeInt64 } from '../../platform/bytes.ts';
import { type AbortedTransaction, decodeAborted, encodeAborted } from '../format/index-format.ts';
import type { Part } from './catalog.ts';

const ENTRY_BYTES = 24;
/** A chunk is large enough to hide the cost of a request, and small enough for many partitions to share the cache. */
export const CHUNK_BYTES = 2 * 1024 * 1024;

export interface Chunk extends Part {
  readonly endOffset: number;
  readonly maxTimestamp: number;
}

export interface SegmentMap {
  readonly chunks: readonly Chunk[];
  /** The transactions are in the order of their markers. */
  readonly aborted: readonly AbortedTransaction[];
}

export function encodeMap({ chunks, aborted }: SegmentMap): Buffer {
  const bytes = Buffer.alloc(4 + chunks.length * ENTRY_BYTES);
  bytes.writeInt32BE(chunks.length);
  for (const [index, chunk] of chunks.entries()) {
    const at = 4 + index * ENTRY_BYTES;
    writeInt64(bytes, at, chunk.endOffset);
    writeInt64(bytes, at + 8, chunk.maxTimestamp);
    bytes.writeUInt32BE(chunk.sizeBytes, at + 16);
    bytes.writeUInt32BE(chunk.crc32c, at + 20);
  }
  return Buffer.concat([bytes, encodeAborted(aborted)]);
}

/** The bytes must have passed their checksum. */
export function decodeMap(bytes: Buffer): SegmentMap {
  const chunks: Chunk[] = [];
  const end = 4 + bytes.readInt32BE(0) * ENTRY_BYTES;
  for (let [at, position] = [4, 0]; at < end; at += ENTRY_BYTES) {
    const [sizeBytes, crc32c] = [bytes.readUInt32BE(at + 16), bytes.readUInt32BE(at + 20)];
    chunks.push({
      endOffset: readInt64(bytes, at),
      maxTimestamp: readInt64(bytes, at + 8),
      position,
      sizeBytes,
      crc32c,
    });
    position += sizeBytes;
  }
  return { chunks, aborted: decodeAborted(bytes.subarray(end)) };
}
