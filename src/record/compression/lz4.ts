// An LZ4 frame, little-endian: magic (4), flags (1), block size code (1), content size (8, optional), header
// checksum (1). Then blocks: size (4; the top bit means stored plain), data, checksum (4, optional). A size
// of 0 ends the frame. Like Kafka, this ignores the content size, the value of the content checksum (4, optional)
// after the end mark, and all that follows.

import type * as Napi from 'lz4-napi';
import { assert } from '../../platform/errors.ts';
import { loadLibrary, type NativeLibrary } from '../../platform/ffi.ts';
import { lazy, loadNative, loadPackage } from '../../platform/lazy.ts';
import type { Sink } from '../sink.ts';
import { DEFAULT_LEVELS, type Format } from './format.ts';
import { deflateLz4, expectLz4Ending, inflateLz4 } from './plain-blocks.ts';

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
/** LZ4 cannot compress a block by a higher ratio. */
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

/** Returns a copy with a correct header checksum. Writers of message format v0 wrongly included the magic. */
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
    throw new Error('the frame is truncated');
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

interface Lz4Blocks {
  /** Whether the library inflates blocks that break LZ4's rules for a block's end, which Java's decoder rejects. */
  readonly isLenient: boolean;
  /** Appends at most `maxBytes`. `capBytes` bounds the spare room that `output` may take. */
  inflate(block: Buffer, output: Sink, maxBytes: number, capBytes: number): void;
  /** Takes up to 64 KiB. The result is valid until the next call. */
  deflate(plain: Buffer, level: number): Buffer;
}

/** A block of 64 KiB cannot grow to this size when it is compressed. */
const MAX_PACKED_BYTES = 66 * 1024;

/** The system's library writes straight into the output, which takes a third of the time. */
const lz4Blocks = lazy((): Lz4Blocks => {
  const library = loadLibrary('liblz4.so.1', 'liblz4.1.dylib');
  return library ? systemBlocks(library) : packagedBlocks();
});

function systemBlocks(library: NativeLibrary): Lz4Blocks {
  const decompress = library.func('int LZ4_decompress_safe(const void *, void *, int, int)');
  const compressFast = library.func('int LZ4_compress_default(const void *, void *, int, int)');
  const compressHigh = library.func('int LZ4_compress_HC(const void *, void *, int, int, int)');
  const packed = Buffer.allocUnsafeSlow(MAX_PACKED_BYTES);
  const inflateInto = (block: Buffer, output: Sink, maxBytes: number): number =>
    decompress(block, output.bytes.subarray(output.at), block.length, Math.min(maxBytes, output.roomBytes));
  return {
    isLenient: false,
    inflate(block, output, maxBytes, capBytes) {
      let plainBytes = output.roomBytes > 0 ? inflateInto(block, output, maxBytes) : -1;
      if (plainBytes < 0 && output.roomBytes < maxBytes) {
        output.reserve(maxBytes, capBytes);
        plainBytes = inflateInto(block, output, maxBytes);
      }
      if (plainBytes < 0) throw new Error('a block is damaged');
      output.at += plainBytes;
    },
    deflate(plain, level) {
      // In Kafka the default level selects the fast compressor, and every other level selects LZ4 HC.
      const packedBytes: number =
        level === DEFAULT_LEVELS.lz4
          ? compressFast(plain, packed, plain.length, packed.length)
          : compressHigh(plain, packed, plain.length, packed.length, level);
      assert(packedBytes > 0, 'an LZ4 block fits its buffer');
      return packed.subarray(0, packedBytes);
    },
  };
}

/** lz4-napi's output is freed only between turns of the event loop, so it inflates only this much of one batch. */
const MAX_PACKAGED_BYTES = 8 * 1024 * 1024;

/** lz4-napi has only the fast compressor, and puts the plain size (4, little-endian) before a block. */
function packagedBlocks(): Lz4Blocks {
  const library = loadNative<typeof Napi>('lz4-napi');
  const inflate = (block: Buffer, maxBytes: number): Buffer => {
    if (!library) return inflateLz4(block, maxBytes);
    const sized = Buffer.allocUnsafe(4 + block.length);
    block.copy(sized, sized.writeUInt32LE(maxBytes));
    return library.uncompressSync(sized);
  };
  return {
    isLenient: true,
    inflate(block, output, maxBytes, capBytes) {
      const plain = output.at > MAX_PACKAGED_BYTES ? inflateLz4(block, maxBytes) : inflate(block, maxBytes);
      output.reserve(plain.length, capBytes);
      output.append(plain);
    },
    deflate: (plain) => library?.compressSync(plain).subarray(4) ?? deflateLz4(plain),
  };
}
