import { type BatchHeader, hasValidChecksum, MAGIC } from '../../record/header.ts';
import { BatchCursor, type ByteSource } from '../batch-cursor.ts';
import { MAX_RELATIVE_OFFSET } from '../index-format.ts';

/** A place between two batches. */
export interface Boundary {
  position: number;
  /** No batch from here on begins below this. */
  nextOffset: number;
}

/** What is known of a segment without reading it. */
export interface SegmentBounds {
  baseOffset: number;
  /** The next segment's base, or Infinity. */
  endOffset: number;
  sizeBytes: number;
  /** For a log's last segment: where it was known to end, at some time. */
  flushedOffset?: number | undefined;
}

/** Walks batches for as long as their checksums match and their offsets are in place. */
export class CheckingCursor {
  /** After the current batch. */
  nextOffset: number;
  /** Why the walk ended before the segment did, if it did. */
  damage: string | undefined;
  readonly #batches: BatchCursor;
  readonly #bounds: SegmentBounds;

  constructor(source: ByteSource, bounds: SegmentBounds, from: Boundary, window: Buffer) {
    this.#batches = new BatchCursor(source, from.position, bounds.sizeBytes, window);
    this.#bounds = bounds;
    this.nextOffset = from.nextOffset;
  }

  /** Of the current batch, or of the place where the walk ended. */
  get position(): number {
    return this.#batches.position;
  }

  bytes(): Buffer {
    return this.#batches.bytes();
  }

  next(): BatchHeader | undefined {
    const header = this.#batches.next();
    this.damage = header ? this.#faultOf(header) : this.#batches.damage;
    if (!header || this.damage) return undefined;
    this.nextOffset = header.lastOffset + 1;
    return header;
  }

  #faultOf(header: BatchHeader): string | undefined {
    const { baseOffset, lastOffset } = header;
    if (!hasValidChecksum(this.bytes())) return 'the checksum of the batch does not match';
    if (lastOffset - this.#bounds.baseOffset > MAX_RELATIVE_OFFSET) {
      return `the batch has offset ${baseOffset}, which is beyond its segment's reach`;
    }
    const isInOrder = baseOffset >= this.nextOffset && lastOffset >= baseOffset && lastOffset < this.#bounds.endOffset;
    if (isInOrder && (baseOffset === this.nextOffset || !this.#hasLeapt(header))) return undefined;
    return `the batch has offset ${baseOffset}, which is out of order`;
  }

  /** The checksum does not cover the base offset, so only what follows can tell a raised one from a cleaner's gap. */
  #hasLeapt({ baseOffset, lastOffset, magic }: BatchHeader): boolean {
    const gaplessEndOffset = this.nextOffset + lastOffset - baseOffset + 1;
    const following = this.#batches.followingOffset();
    if (following !== undefined) return following >= gaplessEndOffset && following <= lastOffset;
    return magic === MAGIC && this.#bounds.flushedOffset === gaplessEndOffset;
  }
}
