import { readInt64 } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import { At, type BatchHeader, HEADER_BYTES, MAGIC, readHeader } from '../../record/header.ts';
import { isLegacy, legacyMinBytes, looksLikeLegacy } from '../../record/legacy-header.ts';

const OFFSET_BYTES = 8;
const ENDS_IN_HEADER = 'the file ends inside a batch header';

export interface ByteSource {
  read(target: Uint8Array, position: number): number;
}

/**
 * Walks the batches of a `.log` file, of any format, through a window. It checks their framing, not their checksums.
 */
export class BatchCursor {
  /** Of the current batch, or of the place where the walk ended. */
  position: number;
  /** Why the walk ended before `endPosition`, if it did. */
  damage: string | undefined;
  readonly #source: ByteSource;
  readonly #endPosition: number;
  #window: Buffer;
  #windowStart = 0;
  #windowEnd = 0;
  #batchBytes = 0;

  /** A batch that is larger than `window` gets a buffer of its own. */
  constructor(source: ByteSource, position: number, endPosition: number, window: Buffer) {
    this.#source = source;
    this.position = position;
    this.#endPosition = endPosition;
    this.#window = window;
  }

  next(): BatchHeader | undefined {
    this.position += this.#batchBytes;
    this.#batchBytes = 0;
    const leftBytes = this.#endPosition - this.position;
    if (leftBytes <= 0) return undefined;
    const headBytes = Math.min(leftBytes, HEADER_BYTES);
    if (headBytes <= At.magic || !this.#load(headBytes)) return this.#stop(ENDS_IN_HEADER);
    const at = this.position - this.#windowStart;
    const magic = this.#window.readInt8(at + At.magic);
    if (headBytes < (isLegacy(magic) ? legacyMinBytes(magic) : HEADER_BYTES)) return this.#stop(ENDS_IN_HEADER);
    const header = readHeader(this.#window, at);
    if (magic !== MAGIC) {
      const isMessage = isLegacy(magic) && looksLikeLegacy(this.#window, at, header);
      if (!isMessage) return this.#stop(`the batch has format ${magic}, not ${MAGIC}`);
    } else if (header.sizeBytes < HEADER_BYTES) return this.#stop('the batch is shorter than its header');
    if (header.sizeBytes > leftBytes) return this.#stop('the file ends inside the batch');
    this.#batchBytes = header.sizeBytes;
    return header;
  }

  /** The whole current batch, valid until the next call. */
  bytes(): Buffer {
    if (!this.#load(this.#batchBytes)) {
      throw new KlammError('KLAMM_CORRUPT_BATCH', `a log file shrank while its byte ${this.position} was being read`);
    }
    const at = this.position - this.#windowStart;
    return this.#window.subarray(at, at + this.#batchBytes);
  }

  /** What the next batch gives as its offset, if there is one. */
  followingOffset(): number | undefined {
    const position = this.position + this.#batchBytes;
    if (position + OFFSET_BYTES > this.#endPosition) return undefined;
    if (position + OFFSET_BYTES <= this.#windowEnd) return readInt64(this.#window, position - this.#windowStart);
    const bytes = Buffer.alloc(OFFSET_BYTES);
    this.#source.read(bytes, position);
    return readInt64(bytes, 0);
  }

  #load(sizeBytes: number): boolean {
    if (this.position + sizeBytes <= this.#windowEnd) return true;
    if (sizeBytes > this.#window.length) this.#window = Buffer.allocUnsafeSlow(sizeBytes);
    const leftBytes = this.#endPosition - this.position;
    const target = leftBytes < this.#window.length ? this.#window.subarray(0, leftBytes) : this.#window;
    const readBytes = this.#source.read(target, this.position);
    this.#windowStart = this.position;
    this.#windowEnd = this.position + readBytes;
    return readBytes >= sizeBytes;
  }

  #stop(damage: string): undefined {
    this.damage = damage;
    return undefined;
  }
}
