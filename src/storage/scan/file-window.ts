import { crcOnward } from '../../platform/crc32c.ts';
import type { File, ReadableDisk } from '../../platform/disk/disk.ts';
import { withFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { frameAt } from '../../record/batch-cursor.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { At, type BatchHeader, HEADER_BYTES, LegacyAt, MAGIC } from '../../record/header.ts';

/** The bytes of so small a window are still in the processor's cache when their checksum is taken. */
export const WINDOW_BYTES = 256 * 1024;

type Readable = Pick<File, 'size' | 'read' | 'close'>;

/** Reads any part of a possibly damaged file in bounded memory. It ignores what is appended after the opening. */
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

  /** The view is shorter at the end of the file, and is valid until the next call. */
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

  /** Each chunk is valid until the next is taken. */
  *chunks(start: number, end: number): Generator<Buffer> {
    for (let at = start; at < end; at += this.#bytes.length)
      yield this.view(at, Math.min(this.#bytes.length, end - at));
  }

  /** The header at `position`, if a batch can begin there. The batch may reach beyond the file. */
  headerAt(position: number): BatchHeader | undefined {
    const head = this.view(position, HEADER_BYTES);
    const header = frameAt(head, 0, head.length);
    return typeof header === 'string' ? undefined : header;
  }

  /** Whether the batch lies within the file and matches its checksum. */
  isWhole(position: number, { sizeBytes }: BatchHeader): boolean {
    return position + sizeBytes <= this.sizeBytes && this.hasValidChecksum(position, sizeBytes);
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
    for (const chunk of this.chunks(position + head.length, position + sizeBytes)) crc = crcOnward(kind, crc, chunk);
    return crc === stored;
  }

  isZero(start: number, end: number): boolean {
    for (const chunk of this.chunks(start, end)) if (!isAllZero(chunk)) return false;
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

export function withWindow<T>(disk: ReadableDisk, path: string, use: (file: FileWindow) => T): T {
  return withFile(disk, path, 'read', (file) => use(new FileWindow(file, path)));
}
