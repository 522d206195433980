import { crcOnward } from '../../platform/crc32c.ts';
import type { File } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { At, MAGIC } from '../../record/header.ts';
import { LegacyAt } from '../../record/legacy-header.ts';

/** Small enough that the bytes are still in the processor's cache when their checksum is taken. */
export const WINDOW_BYTES = 256 * 1024;

type Readable = Pick<File, 'size' | 'read' | 'close'>;

/** Any part of a file that may be damaged anywhere, in bounded memory. The file counts as long as it was at first. */
export class FileWindow {
  readonly path: string;
  readonly sizeBytes: number;
  readonly #file: Readable;
  readonly #bytes: Buffer;
  #start = 0;
  #end = 0;

  constructor(file: Readable, path: string, maxWindowBytes: number = WINDOW_BYTES) {
    this.#file = file;
    this.path = path;
    this.sizeBytes = file.size();
    this.#bytes = Buffer.allocUnsafeSlow(Math.min(maxWindowBytes, this.sizeBytes));
  }

  /** Shorter at the end of the file, and valid until the next call. */
  view(position: number, lengthBytes: number): Buffer {
    const end = Math.min(position + lengthBytes, this.sizeBytes);
    if (end <= position) return this.#bytes.subarray(0, 0);
    if (end - position > this.#bytes.length) return this.#readLarge(position, end - position);
    if (position < this.#start || end > this.#end) {
      [this.#start, this.#end] = [position, position];
      this.#end += this.#file.read(this.#bytes, position);
      if (end > this.#end) throw this.#shrank();
    }
    return this.#bytes.subarray(position - this.#start, end - this.#start);
  }

  /** Fills `target`, as far as the file reached at first. */
  read(target: Uint8Array, position: number): number {
    const count = this.#file.read(target, position);
    if (position + count < Math.min(position + target.length, this.sizeBytes)) throw this.#shrank();
    return count;
  }

  /** Each is valid until the next. */
  *pieces(start: number, end: number): Generator<Buffer> {
    for (let at = start; at < end; at += this.#bytes.length)
      yield this.view(at, Math.min(this.#bytes.length, end - at));
  }

  /** Whether the batch's checksum holds if it has this size, however large a damaged length makes that. */
  hasValidChecksum(position: number, sizeBytes: number): boolean {
    const head = this.view(position, Math.min(sizeBytes, this.#bytes.length));
    const [kind, crcAt] =
      head.readInt8(At.magic) < MAGIC ? (['crc32', LegacyAt.crc] as const) : (['crc32c', At.crc] as const);
    if (head.length < crcAt + 4) return false;
    const stored = head.readUInt32BE(crcAt);
    let crc = crcOnward(kind, 0, head.subarray(crcAt + 4));
    if (head.length === sizeBytes) return crc === stored;
    for (const piece of this.pieces(position + head.length, position + sizeBytes)) crc = crcOnward(kind, crc, piece);
    return crc === stored;
  }

  isZero(start: number, end: number): boolean {
    for (const piece of this.pieces(start, end)) if (!isAllZero(piece)) return false;
    return true;
  }

  close(): void {
    this.#file.close();
  }

  #readLarge(position: number, lengthBytes: number): Buffer {
    if (lengthBytes > MAX_INFLATED_BYTES) {
      const message = `the batch has more than ${MAX_INFLATED_BYTES} bytes, the most that Klamm opens`;
      throw new KlammError('KLAMM_BATCH_TOO_LARGE', message);
    }
    const bytes = Buffer.allocUnsafeSlow(lengthBytes);
    if (this.#file.read(bytes, position) < lengthBytes) throw this.#shrank();
    return bytes;
  }

  #shrank(): KlammError {
    return new KlammError('KLAMM_FILE_CHANGED', `${this.path} shrank while it was being read. Try again.`);
  }
}

export function isAllZero(bytes: Buffer): boolean {
  return bytes.length === 0 || (bytes[0] === 0 && bytes.subarray(1).equals(bytes.subarray(0, -1)));
}
