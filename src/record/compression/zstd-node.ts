import { codeOf } from '../../platform/errors.ts';
import { loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { Parameter } from './zstd-calls.ts';
import { frameEnd } from './zstd-frames.ts';

interface ZlibWithZstd {
  zstdCompressSync(plain: Buffer, options: { params: Record<number, number> }): Buffer;
  zstdDecompressSync(frame: Buffer, options: { maxOutputLength: number }): Buffer;
}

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
