import type * as Napi from 'lz4-napi';
import { assert } from '../../platform/errors.ts';
import { loadLibrary, type NativeLibrary } from '../../platform/ffi.ts';
import { lazy, loadNative } from '../../platform/lazy.ts';
import type { Sink } from '../sink.ts';
import { DEFAULT_LEVELS } from './format.ts';
import { deflateLz4, inflateLz4 } from './plain-blocks.ts';

interface Lz4Blocks {
  /** Whether it inflates blocks that break the format's rules for their end, as Java's does not. */
  readonly isLenient: boolean;
  /** Appends at most `maxBytes`. `capBytes` bounds the spare room that `output` may take. */
  inflate(block: Buffer, output: Sink, maxBytes: number, capBytes: number): void;
  /** For up to 64 KiB. The result is valid until the next call. */
  deflate(plain: Buffer, level: number): Buffer;
}

/** More than 64 KiB can grow to. */
const MAX_PACKED_BYTES = 66 * 1024;

/** The system's library writes straight into the output, which takes a third of the time. */
export const lz4Blocks = lazy((): Lz4Blocks => {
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
      // In Kafka the default level means the fast compressor, and every other the thorough one.
      const packedBytes: number =
        level === DEFAULT_LEVELS.lz4
          ? compressFast(plain, packed, plain.length, packed.length)
          : compressHigh(plain, packed, plain.length, packed.length, level);
      assert(packedBytes > 0, 'an LZ4 block fits its buffer');
      return packed.subarray(0, packedBytes);
    },
  };
}

/** The package's output is freed only between turns of the event loop, so it makes only this much of one batch. */
const MAX_PACKAGED_BYTES = 8 * 1024 * 1024;

/** This package has only the fast compressor, and puts the plain size (4, little-endian) before a block. */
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
