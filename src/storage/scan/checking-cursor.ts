// The one judge of whether a batch is sound. Recovery, first reads, the cleaner, uploads and `klamm verify` all use it.
import { At, type BatchHeader, HEADER_BYTES, hasValidChecksum, MAGIC, readHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import { BatchCursor, type ByteSource } from './batch-cursor.ts';
import { FileWindow } from './file-window.ts';
import { type PlacedBatch, type Room, spanOf, type Witnesses } from './witnesses.ts';

/** A damaged length may claim the whole file, so a larger batch has its checksum taken piece by piece. */
const MAX_LOADED_BYTES = 4 << 20;

/** How the cause begins if nothing else is wrong with the batch. */
export const WRONG_EPOCH = 'the batch has leader epoch';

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
  /** Nothing was written after `flushedOffset` was saved. */
  stoppedCleanly?: boolean | undefined;
  /** With `flushedOffset`: the cleaner has never been at the log, and it copies no leader's gaps. */
  isDense?: boolean | undefined;
}

/** The batch's offsets must lie below this. */
export function limitOf({ baseOffset, endOffset }: SegmentBounds): number {
  return Math.min(endOffset, baseOffset + MAX_RELATIVE_OFFSET + 1, Number.MAX_SAFE_INTEGER);
}

/** Walks batches for as long as their checksums match and their offsets are beyond doubt. */
export class CheckingCursor {
  /** After the current batch. */
  nextOffset: number;
  /** What `nextOffset` would be with no gap before the current batch. */
  lowestNextOffset: number;
  /** Why the walk ended before the segment did, if it did. */
  damage: string | undefined;
  /** The walk ended at two batches of which one is wrong, and nothing tells which. */
  isUndecided = false;
  readonly source: ByteSource;
  readonly bounds: SegmentBounds;
  readonly witnesses: Witnesses | undefined;
  readonly #batches: BatchCursor;
  #file: FileWindow | undefined;
  #previous: BatchHeader | undefined;

  /** Without `witnesses` it may stop at a batch that they would clear, and pass one that they would overrule. */
  constructor(source: ByteSource, bounds: SegmentBounds, from: Boundary, window: Buffer, witnesses?: Witnesses) {
    this.#batches = new BatchCursor(source, from.position, bounds.sizeBytes, window);
    this.source = source;
    this.bounds = bounds;
    this.witnesses = witnesses;
    this.nextOffset = this.lowestNextOffset = from.nextOffset;
  }

  /** Of the current batch, or of the place where the walk ended. */
  get position(): number {
    return this.#batches.position;
  }

  /** For looking at other parts of the segment. */
  get file(): FileWindow {
    const { source, bounds } = this;
    const file = { size: () => bounds.sizeBytes, read: source.read.bind(source), close() {} };
    this.#file ??= new FileWindow(file, `The segment at offset ${bounds.baseOffset}`);
    return this.#file;
  }

  bytes(): Buffer {
    return this.#batches.bytes();
  }

  next(): BatchHeader | undefined {
    const header = this.#batches.next();
    this.damage = header ? (this.#faultOf(header) ?? this.#epochFaultOf(header)) : this.#batches.damage;
    if (!header || this.damage) return undefined;
    this.#previous = header;
    this.lowestNextOffset = this.nextOffset + spanOf(header);
    this.nextOffset = header.lastOffset + 1;
    return header;
  }

  #faultOf(header: BatchHeader): string | undefined {
    const { baseOffset, lastOffset, sizeBytes } = header;
    const isWhole =
      sizeBytes > MAX_LOADED_BYTES
        ? this.file.hasValidChecksum(this.position, sizeBytes)
        : hasValidChecksum(this.bytes());
    if (!isWhole) return 'the checksum of the batch does not match';
    if (baseOffset < this.nextOffset || lastOffset < baseOffset || lastOffset >= this.bounds.endOffset) {
      return outOfOrder(header);
    }
    if (lastOffset >= limitOf(this.bounds)) {
      return `the batch has offset ${baseOffset}, which is beyond its segment's reach`;
    }
    const following = this.#batches.followingOffset();
    if (baseOffset === this.nextOffset && following === lastOffset + 1) return undefined;
    return this.#faultBesideGap({ position: this.position, header }, following);
  }

  /**
   * The checksum does not cover the base offset, so only what lies around it can tell a wrong one from a cleaner's gap.
   */
  #faultBesideGap(batch: PlacedBatch, following: number | undefined): string | undefined {
    const { header } = batch;
    const { endOffset, flushedOffset, isDense } = this.bounds;
    const [lowestEnd, claimedEnd] = [this.nextOffset + spanOf(header), header.lastOffset + 1];
    if (following !== undefined && following >= lowestEnd && following < claimedEnd) {
      const culprit = this.#blame(batch, following);
      if (culprit === 'first') return outOfOrder(header);
      if (culprit === 'second') return undefined;
      this.isUndecided = true;
      return `the batch has offset ${header.baseOffset} and the next has ${following}, and nothing tells which is wrong`;
    }
    // Nothing after a log's last batch contradicts it, so it is held against where the log is known to end.
    const isLast = following === undefined && header.magic === MAGIC && flushedOffset !== undefined;
    const mustFollowOn = flushedOffset === lowestEnd || (isDense === true && (flushedOffset ?? 0) <= this.nextOffset);
    if (isLast && mustFollowOn && lowestEnd < claimedEnd) return outOfOrder(header);
    const limit = Math.max(claimedEnd, following ?? (endOffset < Infinity ? endOffset : (flushedOffset ?? 0)));
    const indexed = limit > lowestEnd ? this.witnesses?.agreedLastOffset(batch, this.#roomBelow(limit)) : undefined;
    if (indexed === undefined || indexed === header.lastOffset) return undefined;
    return `the batch has offset ${header.baseOffset}, and the files beside it say ${indexed - spanOf(header) + 1}`;
  }

  /**
   * A follower stops at an epoch that its leader has not reached. It takes the file and the neighbours to overrule one.
   */
  #epochFaultOf({ leaderEpoch, baseOffset, sizeBytes, magic }: BatchHeader): string | undefined {
    const previous = this.#previous;
    if (leaderEpoch === previous?.leaderEpoch || leaderEpoch === -1 || magic !== MAGIC || !this.witnesses)
      return undefined;
    const head = Buffer.alloc(HEADER_BYTES);
    const end = this.position + sizeBytes;
    const hasNext = end + HEADER_BYTES <= this.bounds.sizeBytes && this.source.read(head, end) === HEADER_BYTES;
    // The zeros of a preallocated file would pass for a batch of epoch 0.
    const next = hasNext && head[At.magic] === MAGIC ? readHeader(head, 0) : undefined;
    const hasFallen = leaderEpoch < (previous?.leaderEpoch ?? 0);
    // The file can be behind an unflushed tail in any way, as after a truncation.
    if (next ? !hasFallen && leaderEpoch <= next.leaderEpoch : this.bounds.endOffset === Infinity) return undefined;

    const { epochs } = this.witnesses;
    const listed = epochs.epochAt(baseOffset);
    // With no batch after it, only a later entry shows that the file is not merely behind.
    const nextEpoch = next?.leaderEpoch ?? epochs.entries.find(({ startOffset }) => startOffset > baseOffset)?.epoch;
    if (listed < 0 || listed === leaderEpoch || nextEpoch === undefined) return undefined;
    const neighbours = [previous, next].filter((each) => each !== undefined);
    const agree = neighbours.every((each) => each.leaderEpoch === epochs.epochAt(each.baseOffset));
    // Where a new node has begun the epochs again, the file gives 0 for batches that rightly have more.
    const isCertain = listed > 0 || (previous !== undefined && next?.leaderEpoch === 0);
    if (!agree || !isCertain || !(hasFallen || leaderEpoch > nextEpoch)) return undefined;
    return `${WRONG_EPOCH} ${leaderEpoch}, where the log has ${listed}`;
  }

  #roomBelow(limit: number): Room {
    return { first: this.nextOffset, limit };
  }

  /** Two batches overlap, and the first has room before the second. Either it was raised, or the second was lowered. */
  #blame(first: PlacedBatch, secondOffset: number): 'first' | 'second' | undefined {
    const { sizeBytes, flushedOffset, stoppedCleanly } = this.bounds;
    const firstEnd = first.header.lastOffset + 1;
    const position = first.position + first.header.sizeBytes;
    const batches = new BatchCursor(this.source, position, sizeBytes, Buffer.allocUnsafe(HEADER_BYTES));
    const header = batches.next();
    const second = header && this.file.hasValidChecksum(position, header.sizeBytes) ? { position, header } : undefined;
    const secondEnd = second && second.header.lastOffset + 1;
    const third = second && this.#trustedOffsetAt(position + second.header.sizeBytes, secondOffset);
    const limit = third ?? limitOf(this.bounds);
    if (second && firstEnd + spanOf(second.header) > limit) return 'first';

    const raised = this.#roomBelow(secondOffset);
    const lowered = { first: firstEnd, limit };
    const ofFirst = this.witnesses?.lastOffsets(first, this.#roomBelow(firstEnd)) ?? [];
    const ofSecond = (second && this.witnesses?.lastOffsets(second, { first: secondOffset, limit })) ?? [];
    // The log once ended at the flushed offset, so a batch ends there.
    const showsRaised = (end: number): boolean =>
      (end >= raised.first + spanOf(first.header) && end <= raised.limit) ||
      (end === secondEnd && (end !== firstEnd || stoppedCleanly === true));
    const blamesFirst =
      ofFirst.some((offset) => offset < raised.limit) ||
      ofSecond.some((offset) => offset + 1 === secondEnd) ||
      (flushedOffset !== undefined && showsRaised(flushedOffset));
    const blamesSecond =
      ofFirst.includes(first.header.lastOffset) ||
      ofSecond.some((offset) => second && offset + 1 - spanOf(second.header) >= lowered.first);
    if (blamesFirst === blamesSecond) return undefined;
    return blamesFirst ? 'first' : 'second';
  }

  /** What a batch there gives as its offset, unless that is plainly damaged too. */
  #trustedOffsetAt(position: number, aboveOffset: number): number | undefined {
    const head = this.file.view(position, At.length);
    const offset = head.length === At.length ? Number(head.readBigInt64BE()) : -1;
    return offset > aboveOffset && offset < limitOf(this.bounds) ? offset : undefined;
  }
}

const outOfOrder = ({ baseOffset }: BatchHeader): string => `the batch has offset ${baseOffset}, which is out of order`;
