import { createHash } from 'node:crypto';
import { Attribute, type BatchHeader, NO_TIMESTAMP } from '../../../record/header.ts';
import { exactHeader } from '../../../record/upgrade.ts';
import { MemoryIndexer } from '../../format/indexer.ts';
import { checksumOf } from '../keys.ts';
import { CHUNK_BYTES, type Chunk } from '../segment-map.ts';

export interface Outline {
  readonly sizeBytes: number;
  readonly md5: string;
  readonly chunks: readonly Chunk[];
  readonly offsetIndex: Buffer;
  readonly timeIndex: Buffer;
  readonly recordCount: number;
  readonly blankFromOffset: number | undefined;
  readonly maxTimestamp: number;
  readonly firstBatchTimestamp: number;
}

/** Cuts a segment's batches into chunks, and makes its indexes afresh. */
export class SegmentOutliner {
  readonly #indexer: MemoryIndexer;
  readonly #onChunk: ((bytes: Buffer, position: number) => void) | undefined;
  readonly #md5 = createHash('md5');
  readonly #chunks: Chunk[] = [];
  #gathered = Buffer.allocUnsafeSlow(0);
  #open = { position: 0, sizeBytes: 0, endOffset: 0, maxTimestamp: NO_TIMESTAMP };
  #recordCount = 0;
  #blankFromOffset: number | undefined;
  #firstBatchTimestamp = NO_TIMESTAMP;

  /** The bytes that `onChunk` gets are valid only during the call. */
  constructor(baseOffset: number, indexIntervalBytes: number, onChunk?: (bytes: Buffer, position: number) => void) {
    this.#indexer = new MemoryIndexer(baseOffset, indexIntervalBytes);
    this.#onChunk = onChunk;
  }

  get sizeBytes(): number {
    return this.#open.position + this.#open.sizeBytes;
  }

  add(batch: Buffer, header: BatchHeader): void {
    if (this.#open.sizeBytes + batch.length > CHUNK_BYTES) this.#closeChunk();
    const open = this.#open;
    const neededBytes = open.sizeBytes + batch.length;
    if (neededBytes > this.#gathered.length) {
      const larger = Buffer.allocUnsafeSlow(Math.max(neededBytes, Math.min(4 * neededBytes, CHUNK_BYTES)));
      this.#gathered.copy(larger, 0, 0, open.sizeBytes);
      this.#gathered = larger;
    }
    this.#indexer.add(header, this.sizeBytes);
    if (this.sizeBytes === 0) this.#firstBatchTimestamp = header.maxTimestamp;
    const recordCount = header.attributes & Attribute.control ? 0 : exactHeader(batch, header).recordCount;
    this.#recordCount += recordCount;
    this.#blankFromOffset =
      recordCount > 0 ? undefined : (this.#blankFromOffset ?? (open.endOffset || header.baseOffset));
    open.sizeBytes += batch.copy(this.#gathered, open.sizeBytes);
    open.endOffset = header.lastOffset + 1;
    open.maxTimestamp = Math.max(open.maxTimestamp, header.maxTimestamp);
  }

  finish(): Outline {
    this.#closeChunk();
    return {
      sizeBytes: this.sizeBytes,
      md5: this.#md5.digest('base64'),
      chunks: this.#chunks,
      ...this.#indexer.finish(),
      recordCount: this.#recordCount,
      blankFromOffset: this.#blankFromOffset,
      maxTimestamp: this.#indexer.maxTimestamp,
      firstBatchTimestamp: this.#firstBatchTimestamp,
    };
  }

  #closeChunk(): void {
    const open = this.#open;
    if (open.sizeBytes === 0) return;
    const bytes = this.#gathered.subarray(0, open.sizeBytes);
    this.#md5.update(bytes);
    this.#chunks.push({ ...open, crc32c: checksumOf(bytes) });
    this.#onChunk?.(bytes, open.position);
    this.#open = { ...open, position: open.position + open.sizeBytes, sizeBytes: 0, maxTimestamp: NO_TIMESTAMP };
  }
}
