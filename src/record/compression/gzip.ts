// One gzip member or several. Each ends in its CRC-32 (4) and its plain size (4, little-endian).
import type * as Zlib from 'node:zlib';
import { codeOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';

const MIN_CHUNK_BYTES = 1024;
const MAX_CHUNK_BYTES = 256 * 1024;
const SYSTEM_AT = 9;
const UNKNOWN_SYSTEM = 255;

const zlib = lazy(() => loadPackage<typeof Zlib>('node:zlib'));

export const gzip: Format = {
  decompress(input, _scratch, limitBytes) {
    // The stated size is only a hint, which saves joining chunks.
    const statedBytes = input.length < 4 ? 0 : input.readUInt32LE(input.length - 4);
    const chunkSize = Math.min(statedBytes + MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
    try {
      return zlib().gunzipSync(input, { chunkSize, maxOutputLength: limitBytes });
    } catch (error) {
      if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') return undefined;
      throw error;
    }
  },

  compress(plain, output, levels) {
    const member = zlib().gzipSync(plain, { level: levels.gzip });
    // As Java writes it, and the same on every system.
    member[SYSTEM_AT] = UNKNOWN_SYSTEM;
    output.append(member);
  },
};
