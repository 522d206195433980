// The one framer: it finds where batches begin and end, in a file or in memory, in any format.
import { readInt64 } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import {
  At,
  type BatchHeader,
  HEADER_BYTES,
  isLegacy,
  looksLikeLegacy,
  MAGIC,
  minBatchBytes,
  readHeader,
} from './header.ts';

const OFFSET_BYTES = 8;
const ENDS_IN_HEADER = 'the file ends inside a batch header';
const ENDS_IN_BATCH = 'the file ends inside the batch';

export interface ByteSource {
  read(target: Uint8Array, position: number): number;
}

const NO_SOURCE: ByteSource = { read: () => 0 };

/** The header at `at`, or why no batch can begin there. The batch may reach beyond the `headBytes` that are given. */
export function frameAt(bytes: Buffer, at: number, headBytes: number): BatchHeader | string {
  if (headBytes <= At.magic) return ENDS_IN_HEADER;
  const magic = bytes.readInt8(at + At.magic);
  if (headBytes < minBatchBytes(magic)) return ENDS_IN_HEADER;
  const header = magic === MAGIC || isLegacy(magic) ? readHeader(bytes, at) : undefined;
  if (!header || (magic !== MAGIC && !looksLikeLegacy(bytes, at, header))) {
    return `the batch has format ${magic}, not ${MAGIC}`;
  }
  return header.sizeBytes < minBatchBytes(magic) ? 'the batch is shorter than its header' : header;
}

/** Walks batches through a window. It checks their framing, but not their checksums or offsets. */
export class BatchCursor {
  /** Where the current batch begins, or where the walk ended. */
  position: number;
  /** Why the walk ended before `endPosition`, if it did. */
  damage: string | undefined;
  readonly #source: ByteSource;
  readonly #endPosition: number;
  readonly #readAheadBytes: number;
  #window: Buffer;
  #windowStart = 0;
  #windowEnd = 0;
  #batchBytes = 0;

  /** A batch that is larger than `window` gets a buffer of its own. A read fills the window, up to `readAheadBytes`. */
  constructor(source: ByteSource, position: number, endPosition: number, window: Buffer, readAheadBytes = Infinity) {
    this.#readAheadBytes = readAheadBytes;
    this.#source = source;
    this.position = position;
    this.#endPosition = endPosition;
    this.#window = window;
  }

  /** Walks bytes in memory. Its batches are views of them, and stay valid. */
  static over(bytes: Buffer, position = 0): BatchCursor {
    const cursor = new BatchCursor(NO_SOURCE, position, bytes.length, bytes);
    cursor.#windowEnd = bytes.length;
    return cursor;
  }

  /** Whether the walk ended at bytes that begin no batch. A fetch response may end in part of one, which is no fault. */
  get isMalformed(): boolean {
    return this.damage !== undefined && this.damage !== ENDS_IN_HEADER && this.damage !== ENDS_IN_BATCH;
  }

  next(): BatchHeader | undefined {
    this.position += this.#batchBytes;
    this.#batchBytes = 0;
    const leftBytes = this.#endPosition - this.position;
    if (leftBytes <= 0) return undefined;
    const headBytes = Math.min(leftBytes, HEADER_BYTES);
    if (!this.#load(headBytes)) return this.#stop(ENDS_IN_HEADER);
    const header = frameAt(this.#window, this.position - this.#windowStart, headBytes);
    if (typeof header === 'string') return this.#stop(header);
    if (header.sizeBytes > leftBytes) return this.#stop(ENDS_IN_BATCH);
    this.#batchBytes = header.sizeBytes;
    return header;
  }

  /** Moves on to the first batch that holds `offset` or a later one. */
  nextReaching(offset: number): BatchHeader | undefined {
    let header = this.next();
    while (header && header.lastOffset < offset) header = this.next();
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

  /** The base offset that the next batch claims, if there is a next batch. */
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
    const wantedBytes = Math.min(this.#endPosition - this.position, Math.max(sizeBytes, this.#readAheadBytes));
    const target = wantedBytes < this.#window.length ? this.#window.subarray(0, wantedBytes) : this.#window;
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
