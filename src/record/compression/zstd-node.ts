// A frame, little-endian: magic (4), descriptor (1), then window, dictionary id and content size as the
// descriptor says. Each block has a 3-byte header: last (1 bit), type (2), size (21). A checksum (4) may follow.
import { codeOf } from '../../platform/errors.ts';
import { loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { Parameter } from './zstd-calls.ts';

interface ZlibWithZstd {
  zstdCompressSync(plain: Buffer, options: { params: Record<number, number> }): Buffer;
  zstdDecompressSync(frame: Buffer, options: { maxOutputLength: number }): Buffer;
}

const MAGIC = 0xfd2fb528;
const SKIPPABLE_MAGIC = 0x184d2a5;
const REPEATED_BYTE_BLOCK = 1;

/** Node's own zstd, from 22.15 on. */
export function nodeZstd(): Format | undefined {
  const { zstdCompressSync, zstdDecompressSync } = loadPackage<Partial<ZlibWithZstd>>('node:zlib');
  if (!zstdCompressSync || !zstdDecompressSync) return undefined;
  return {
    decompress(input, scratch, limitBytes) {
      // Node stops after one frame and accepts one that is cut short, so it is given whole frames, one by one.
      for (let at = 0; at < input.length; ) {
        const end = frameEnd(input, at);
        if (end > input.length) throw new Error('a frame is cut short');
        try {
          const plain = zstdDecompressSync(input.subarray(at, end), { maxOutputLength: limitBytes - scratch.at + 1 });
          if (scratch.at + plain.length > limitBytes) return undefined;
          if (end - at === input.length) return plain;
          scratch.reserve(plain.length, limitBytes);
          scratch.append(plain);
        } catch (error) {
          if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') return undefined;
          throw error;
        }
        at = end;
      }
      return scratch.written();
    },

    compress(plain, output, levels) {
      const params = { [Parameter.level]: levels.zstd, [Parameter.statesContentSize]: 0 };
      output.append(zstdCompressSync(plain, { params }));
    },
  };
}

/** Beyond the input if the frame is cut short. */
function frameEnd(input: Buffer, start: number): number {
  if (start + 8 > input.length) return Infinity;
  const magic = input.readUInt32LE(start);
  if (magic >>> 4 === SKIPPABLE_MAGIC) return start + 8 + input.readUInt32LE(start + 4);
  if (magic !== MAGIC) throw new Error('this is not a frame');
  const descriptor = input.readUInt8(start + 4);
  const windowBytes = descriptor & 0x20 ? 0 : 1;
  const contentSizeBytes = descriptor >> 6 ? 1 << (descriptor >> 6) : 1 - windowBytes;
  const dictionaryIdBytes = (1 << (descriptor & 3)) >> 1;
  const checksumBytes = descriptor & 4 ? 4 : 0;
  for (let at = start + 5 + windowBytes + dictionaryIdBytes + contentSizeBytes; at + 3 <= input.length; ) {
    const header = input.readUIntLE(at, 3);
    at += 3 + (((header >> 1) & 3) === REPEATED_BYTE_BLOCK ? 1 : header >> 3);
    if (header & 1) return at + checksumBytes;
  }
  return Infinity;
}
