// One gzip member or several, little-endian: magic (3), flags (1), 6 more bytes, the fields that the flags name, the
// data, its CRC-32 (4) and its plain size (4). As in Java, bytes after a member that are no header are ignored.
import type * as Zlib from 'node:zlib';
import { codeOf } from '../../platform/errors.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import { type Format, MAX_STREAMS } from './format.ts';

const MAGIC = 0x1f8b08;
const Flag = { headerChecksum: 2, extra: 4, name: 8, comment: 16, reserved: 0xe0 } as const;
const HEADER_BYTES = 10;
const TRAILER_BYTES = 8;
const MIN_CHUNK_BYTES = 1024;
const MAX_CHUNK_BYTES = 256 * 1024;
/** Larger output is inflated again into one buffer, since joining chunks doubles the memory for good. */
const MAX_CHUNKED_BYTES = 16 * 1024 * 1024;
/** Deflate cannot compress by a higher ratio. */
const MAX_RATIO = 1032;
const SYSTEM_AT = 9;
const UNKNOWN_SYSTEM = 255;

const zlib = lazy(() => loadPackage<typeof Zlib>('node:zlib'));

/** Returns the position of the member's data, or undefined if no whole header is at `start`. */
function dataStart(input: Buffer, start: number): number | undefined {
  if (start + HEADER_BYTES > input.length || input.readUIntBE(start, 3) !== MAGIC) return undefined;
  const flags = input.readUInt8(start + 3);
  if (flags & Flag.reserved) throw new Error('a header has unknown flags');
  let at = start + HEADER_BYTES;
  if (flags & Flag.extra) at += 2 + (at + 2 > input.length ? 0 : input.readUInt16LE(at));
  for (const text of [Flag.name, Flag.comment]) if (flags & text) at = input.indexOf(0, at) + 1 || Infinity;
  if (!(flags & Flag.headerChecksum)) return at > input.length ? undefined : at;
  const isWhole =
    at + 2 <= input.length && input.readUInt16LE(at) === (zlib().crc32(input.subarray(start, at)) & 0xffff);
  return isWhole ? at + 2 : undefined;
}

interface Inflated {
  readonly buffer: Buffer;
  /** `bytesWritten` counts the input bytes that were consumed. */
  readonly engine: { readonly bytesWritten: number };
}

function inflateInChunks(data: Buffer, chunkSize: number, maxOutputLength: number): Inflated | undefined {
  try {
    return zlib().inflateRawSync(data, { chunkSize, maxOutputLength, info: true }) as unknown as Inflated;
  } catch (error) {
    if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') return undefined;
    throw error;
  }
}

function inflate(data: Buffer, limitBytes: number): Inflated | undefined {
  // The stated size is only a hint, which saves joining chunks.
  const statedBytes = data.length < 4 ? 0 : data.readUInt32LE(data.length - 4);
  const chunkBytes = Math.min(statedBytes + MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
  const inflated = inflateInChunks(data, chunkBytes, Math.min(limitBytes, MAX_CHUNKED_BYTES));
  if (inflated || limitBytes <= MAX_CHUNKED_BYTES) return inflated;
  return inflateInChunks(data, Math.min(limitBytes, MAX_RATIO * data.length) + 1, limitBytes);
}

export const gzip: Format = {
  decompress(input, scratch, limitBytes, isStrict) {
    let at = dataStart(input, 0);
    if (at === undefined) throw new Error('this is not a member');
    for (let count = 1; at !== undefined; count++) {
      if (isStrict && count > MAX_STREAMS) throw new Error(`there are more than ${MAX_STREAMS} members`);
      const inflated = inflate(input.subarray(at), Math.max(1, limitBytes - scratch.at));
      if (!inflated || scratch.at + inflated.buffer.length > limitBytes) return undefined;
      const { buffer: plain, engine } = inflated;
      const end = at + engine.bytesWritten + TRAILER_BYTES;
      if (end > input.length) throw new Error('a member is truncated');
      if (input.readUInt32LE(end - 8) !== zlib().crc32(plain) || input.readUInt32LE(end - 4) !== plain.length) {
        throw new Error("a member's checksum or size does not match");
      }
      at = dataStart(input, end);
      if (count === 1 && at === undefined) return plain;
      scratch.reserve(plain.length, limitBytes);
      scratch.append(plain);
    }
    return scratch.written();
  },

  compress(plain, output, levels) {
    const member = zlib().gzipSync(plain, { level: levels.gzip });
    // Java writes this value, which also makes the output the same on every operating system.
    member[SYSTEM_AT] = UNKNOWN_SYSTEM;
    output.append(member);
  },
};
