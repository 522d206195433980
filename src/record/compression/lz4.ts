// An LZ4 frame, little-endian: magic (4), flags (1), block size code (1), content size (8, optional), header
// checksum (1). Then blocks: size (4; the top bit means stored plain), data, checksum (4, optional). A size
// of 0 ends the frame. Like Kafka, this ignores the content size, the value of the content checksum (4, optional)
// after the end mark, and all that follows.
import { lazy, loadNative, loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { lz4Blocks } from './lz4-blocks.ts';
import { expectLz4Ending } from './plain-blocks.ts';

const MAGIC = 0x184d2204;
const Flag = {
  fixedBits: 0xc3,
  version1: 0x40,
  independent: 0x20,
  blockChecksums: 0x10,
  contentSize: 0x08,
  contentChecksum: 0x04,
} as const;
const STORED = 0x80000000;
const FRAME_START = Buffer.from('04224d18604082', 'hex');
const END_MARK = Buffer.alloc(4);
const BLOCK_BYTES = 64 * 1024;
/** No block can inflate by more. */
const MAX_RATIO = 255;

const xxhash = lazy(
  (): { xxh32(bytes: Buffer): number } =>
    loadNative<typeof import('@node-rs/xxhash')>('@node-rs/xxhash') ?? {
      xxh32: loadPackage<typeof import('js-xxhash')>('js-xxhash').xxHash32,
    },
);

function readFrameHeader(input: Buffer): { sizeBytes: number; maxBlockBytes: number; checksumBytes: number } {
  if (input.length < FRAME_START.length || input.readUInt32LE(0) !== MAGIC) throw new Error('this is not a frame');
  const flags = input.readUInt8(4);
  const sizeCode = input.readUInt8(5);
  if ((flags & Flag.fixedBits) !== Flag.version1 || (sizeCode & 0xcf) !== 0x40) {
    throw new Error('the frame has an unknown version, flag or block size');
  }
  if (!(flags & Flag.independent)) throw new Error('the blocks are linked, and Kafka reads only independent ones');
  const checksumAt = flags & Flag.contentSize ? 14 : 6;
  // Nearly every client sends the usual header, whose checksum is known.
  const isUsual = flags === FRAME_START[4] && sizeCode === FRAME_START[5];
  const checksum = isUsual ? FRAME_START[6] : (xxhash().xxh32(input.subarray(4, checksumAt)) >>> 8) & 255;
  if (input[checksumAt] !== checksum) throw new Error("the frame header's checksum does not match");
  const checksumBytes = flags & Flag.blockChecksums ? 4 : 0;
  return { sizeBytes: checksumAt + 1, maxBlockBytes: 1 << (8 + 2 * (sizeCode >> 4)), checksumBytes };
}

/** A copy. In message format v0, writers took this checksum over the magic too, so it says nothing. */
export function withTrueHeaderChecksum(frame: Buffer): Buffer {
  const copy = Buffer.from(frame);
  const checksumAt = (copy[4] ?? 0) & Flag.contentSize ? 14 : 6;
  copy[checksumAt] = (xxhash().xxh32(copy.subarray(4, checksumAt)) >>> 8) & 255;
  return copy;
}

export const lz4: Format = {
  decompress(input, scratch, limitBytes, isStrict) {
    const { sizeBytes, maxBlockBytes, checksumBytes } = readFrameHeader(input);
    const endBytes = isStrict && input.readUInt8(4) & Flag.contentChecksum ? 8 : 4;
    for (let at = sizeBytes, lastPlainAt = -1; at + endBytes <= input.length; ) {
      const word = input.readInt32LE(at);
      const blockBytes = word & ~STORED;
      if (blockBytes === 0) return scratch.written();
      if (isStrict && lastPlainAt === scratch.at)
        throw new Error('a block is empty, and Kafka reads nothing after one');
      lastPlainAt = scratch.at;
      if (blockBytes > maxBlockBytes) throw new Error('a block is larger than its frame allows');
      const end = at + 4 + blockBytes;
      if (end + checksumBytes > input.length) break;
      const block = input.subarray(at + 4, end);
      if (checksumBytes && xxhash().xxh32(block) !== input.readUInt32LE(end)) {
        throw new Error("a block's checksum does not match");
      }
      if (word & STORED) {
        scratch.reserve(blockBytes, limitBytes);
        scratch.append(block);
      } else {
        lz4Blocks().inflate(block, scratch, Math.min(maxBlockBytes, MAX_RATIO * blockBytes), limitBytes);
        if (isStrict && lz4Blocks().isLenient) expectLz4Ending(block, maxBlockBytes);
      }
      // A block does not state its plain size, so the output can pass the limit by one block.
      if (scratch.at > limitBytes) return undefined;
      at = end + checksumBytes;
    }
    throw new Error('the frame is cut short');
  },

  compress(plain, output, levels) {
    output.append(FRAME_START);
    for (let at = 0; at < plain.length; at += BLOCK_BYTES) {
      const block = plain.subarray(at, at + BLOCK_BYTES);
      const packed = lz4Blocks().deflate(block, levels.lz4);
      const shrank = packed.length < block.length;
      output.reserve(4);
      output.at = output.bytes.writeUInt32LE(shrank ? packed.length : STORED + block.length, output.at);
      output.append(shrank ? packed : block);
    }
    output.append(END_MARK);
  },
};
