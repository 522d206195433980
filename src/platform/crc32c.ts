import type * as Native from '@node-rs/crc32';
import { lazy, loadPackage } from './lazy.ts';

/** Below this, crossing into native code costs more than the table does. */
const NATIVE_FROM_BYTES = 200;

const native = lazy(() => loadPackage<typeof Native>('@node-rs/crc32'));

const TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0x82f63b78 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

/** The CRC-32C of `bytes[start..end)`, as a signed 32-bit number. */
export function crc32c(bytes: Uint8Array, start: number, end: number): number {
  if (end - start >= NATIVE_FROM_BYTES) {
    return native().crc32c(new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start)) | 0;
  }
  let crc = -1;
  for (let at = start; at < end; at++) crc = (TABLE[(crc ^ (bytes[at] as number)) & 255] as number) ^ (crc >>> 8);
  return ~crc;
}

/** The plain CRC-32 of message formats v0 and v1, unsigned. */
export function crc32(bytes: Uint8Array): number {
  return native().crc32(bytes);
}

/** Carries an unsigned checksum, which begins at 0, over more bytes. */
export function crcOnward(kind: 'crc32' | 'crc32c', crc: number, bytes: Uint8Array): number {
  return native()[kind](bytes, crc);
}
