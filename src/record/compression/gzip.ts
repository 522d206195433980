// One gzip member or several. Each ends in its CRC-32 (4) and its plain size (4, little-endian).
import type * as Zlib from 'node:zlib';
import { codeOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';

const MIN_CHUNK_BYTES = 1024;
const MAX_CHUNK_BYTES = 256 * 1024;
/** More is inflated anew into one buffer. Joining chunks doubles the memory, and the system does not get them back. */
const MAX_CHUNKED_BYTES = 16 * 1024 * 1024;
/** Nothing can inflate by more. */
const MAX_RATIO = 1032;
const SYSTEM_AT = 9;
const UNKNOWN_SYSTEM = 255;

const zlib = lazy(() => loadPackage<typeof Zlib>('node:zlib'));

function inflate(input: Buffer, chunkSize: number, maxOutputLength: number): Buffer | undefined {
  try {
    return zlib().gunzipSync(input, { chunkSize, maxOutputLength });
  } catch (error) {
    if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') return undefined;
    throw error;
  }
}

export const gzip: Format = {
  decompress(input, _scratch, limitBytes) {
    // The stated size is only a hint, which saves joining chunks.
    const statedBytes = input.length < 4 ? 0 : input.readUInt32LE(input.length - 4);
    const chunkBytes = Math.min(statedBytes + MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
    const plain = inflate(input, chunkBytes, Math.min(limitBytes, MAX_CHUNKED_BYTES));
    if (plain || limitBytes <= MAX_CHUNKED_BYTES) return plain;
    return inflate(input, Math.min(limitBytes, MAX_RATIO * input.length) + 1, limitBytes);
  },

  compress(plain, output, levels) {
    const member = zlib().gzipSync(plain, { level: levels.gzip });
    // As Java writes it, and the same on every system.
    member[SYSTEM_AT] = UNKNOWN_SYSTEM;
    output.append(member);
  },
};
