import { lazy, loadNative } from './lazy.ts';

type Onward = (bytes: Uint8Array, crc?: number) => number;

/** Below this, crossing into native code costs more than the table does. */
const NATIVE_FROM_BYTES = 200;
/** The native package takes 3 MB, and as long to load as the table takes for this. An idle broker never gets that far. */
const LOAD_AFTER_BYTES = 128 << 10;

function tableOf(polynomial: number): Int32Array {
  return Int32Array.from({ length: 256 }, (_, byte) => {
    let crc = byte;
    for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? polynomial ^ (crc >>> 1) : crc >>> 1;
    return crc;
  });
}

const TABLE = tableOf(0x82f63b78);

function byTable(table: Int32Array, before: number, bytes: Uint8Array, start: number, end: number): number {
  let crc = ~before;
  for (let at = start; at < end; at++) crc = (table[(crc ^ (bytes[at] as number)) & 255] as number) ^ (crc >>> 8);
  return ~crc;
}

/** These checksums stand in for the native package where it is missing. */
export function plainChecksums(): Record<'crc32' | 'crc32c', Onward> {
  const onward =
    (table: Int32Array): Onward =>
    (bytes, crc = 0) =>
      byTable(table, crc, bytes, 0, bytes.length) >>> 0;
  return { crc32: onward(tableOf(0xedb88320)), crc32c: onward(TABLE) };
}

const plain = lazy(plainChecksums);
const native = lazy(() => loadNative<typeof import('@node-rs/crc32')>('@node-rs/crc32') ?? plain());
let bytesUntilLoad = LOAD_AFTER_BYTES;

function checksums(sizeBytes: number): ReturnType<typeof plainChecksums> {
  if (bytesUntilLoad > 0) bytesUntilLoad -= sizeBytes;
  return bytesUntilLoad > 0 ? plain() : native();
}

/** The CRC-32C of `bytes[start..end)`, as a signed 32-bit number. */
export function crc32c(bytes: Uint8Array, start: number, end: number): number {
  if (end - start < NATIVE_FROM_BYTES) return byTable(TABLE, 0, bytes, start, end);
  return checksums(end - start).crc32c(new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start)) | 0;
}

/** The plain CRC-32 of message formats v0 and v1, unsigned. */
export function crc32(bytes: Uint8Array): number {
  return checksums(bytes.length).crc32(bytes);
}

/** Carries an unsigned checksum, which begins at 0, over more bytes. */
export function crcOnward(kind: 'crc32' | 'crc32c', crc: number, bytes: Uint8Array): number {
  return checksums(bytes.length)[kind](bytes, crc);
}
