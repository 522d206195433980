// The one checked walk. Recovery, first reads, the cleaner, uploads, the library and the tools all learn from it
// whether a batch is sound, and where the good batches go on after a corrupt range.

import { readInt64 } from '../../platform/bytes.ts';
import type { File, ReadableDisk } from '../../platform/disk/disk.ts';
import { assert, KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { BatchCursor, type ByteSource } from '../../record/batch-cursor.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import {
  At,
  type BatchHeader,
  HEADER_BYTES,
  hasValidChecksum,
  isLegacy,
  MAGIC,
  readHeader,
} from '../../record/header.ts';
import { exactHeader } from '../../record/upgrade.ts';
import type { EpochStart } from '../format/epochs.ts';
import { pathOf } from '../format/file-names.ts';
import {
  type Boundary,
  type CorruptRange,
  isWithin,
  type LocatedBatch,
  limitOf,
  type OffsetInterval,
  offsetCountOf,
  type SegmentBounds,
} from './bounds.ts';
import { DerivedFiles } from './derived-files.ts';
import { FileWindow, WINDOW_BYTES } from './file-window.ts';
import { LeaderEpochCheck } from './leader-epoch-check.ts';

/** A damaged length may claim the whole file, so a larger batch has its checksum taken a window at a time. */
const MAX_LOADED_BYTES = 4 << 20;
const DEFAULT_WINDOW_BYTES = 1 << 20;
const BYTES_PER_STEP = 512 << 10;

interface CursorOptions {
  /** The default is the segment's start. */
  from?: Boundary | undefined;
  /** The buffer to read through, which also sets how far the cursor reads ahead. */
  window?: Buffer;
  /**
   * Without these files, the cursor may stop at a batch that they would clear, and pass one that they would overrule.
   */
  derived?: DerivedFiles | undefined;
  /** The epoch history of an open log. */
  epochs?: readonly EpochStart[] | undefined;
}

export interface SkippedRange extends Omit<CorruptRange, 'to'> {
  /** The next good batch. Undefined if the file has none. */
  to: Boundary | undefined;
  /** The range has a batch with a good checksum, of which only the offset is wrong or in doubt. */
  holdsWholeBatch: boolean;
}

/** Walks a segment's batches for as long as their checksums match and their offsets and epochs are beyond doubt. */
export class CheckingCursor {
  /** The offset after the current batch. */
  nextOffset: number;
  /** Why the walk ended before the segment did, if it did. */
  damage: string | undefined;
  readonly bounds: SegmentBounds;
  readonly derived: DerivedFiles | undefined;
  readonly epochCheck: LeaderEpochCheck;
  readonly #source: ByteSource;
  readonly #window: Buffer;
  #batches: BatchCursor;
  /** What `nextOffset` would be with no gap before the current batch. */
  #lowestNextOffset: number;
  /** The walk ended at two batches of which one is wrong, and nothing tells which. */
  #isUndecided = false;
  #stepStart: number;
  #file: FileWindow | undefined;
  #opened: File | undefined;

  constructor(source: ByteSource, bounds: SegmentBounds, options: CursorOptions = {}) {
    const { position, nextOffset } = options.from ?? { position: 0, nextOffset: bounds.baseOffset };
    this.#source = source;
    this.bounds = bounds;
    this.derived = options.derived;
    this.epochCheck = new LeaderEpochCheck(this, options.epochs);
    this.#window =
      options.window ??
      Buffer.allocUnsafeSlow(Math.min(DEFAULT_WINDOW_BYTES, Math.max(0, bounds.sizeBytes - position)));
    this.#batches = new BatchCursor(source, position, bounds.sizeBytes, this.#window);
    this.nextOffset = this.#lowestNextOffset = nextOffset;
    this.#stepStart = position;
  }

  /** Opens a segment in a partition's directory, with its derived files. The caller closes the cursor. */
  static open(
    disk: ReadableDisk,
    dir: string,
    bounds: SegmentBounds,
    options: Pick<CursorOptions, 'from' | 'window'> = {},
  ): CheckingCursor {
    const file = disk.open(pathOf(dir, bounds.baseOffset, '.log'), 'read');
    const derived = new DerivedFiles(disk, dir, bounds);
    const cursor = new CheckingCursor(file, bounds, { ...options, derived });
    cursor.#opened = file;
    return cursor;
  }

  close(): void {
    this.#opened?.close();
  }

  /** Where the current batch begins, or where the walk ended. */
  get position(): number {
    return this.#batches.position;
  }

  /** Gives access to any part of the segment, without moving the cursor. */
  get file(): FileWindow {
    const [source, { baseOffset, sizeBytes }] = [this.#source, this.bounds];
    this.#file ??= new FileWindow(
      { size: () => sizeBytes, read: source.read.bind(source), close() {} },
      `The segment at offset ${baseOffset}`,
    );
    return this.#file;
  }

  /** The whole current batch, valid until the next call. */
  bytes(): Buffer {
    return this.#batches.bytes();
  }

  next(): BatchHeader | undefined {
    const header = this.#batches.next();
    this.damage = header ? (this.#faultOf(header) ?? this.epochCheck.check(header)) : this.#batches.damage;
    if (!header || this.damage) return undefined;
    this.#lowestNextOffset = this.nextOffset + offsetCountOf(header);
    this.nextOffset = header.lastOffset + 1;
    return header;
  }

  /** Returns true once for each step's worth of bytes, at which a job should yield. */
  endsStep(): boolean {
    if (this.position - this.#stepStart < BYTES_PER_STEP) return false;
    this.#stepStart = this.position;
    return true;
  }

  /** Begins the walk anew at a boundary. */
  seek({ position, nextOffset }: Boundary): void {
    this.#batches = new BatchCursor(this.#source, position, this.bounds.sizeBytes, this.#window);
    this.nextOffset = this.#lowestNextOffset = nextOffset;
    this.damage = undefined;
    this.#isUndecided = false;
    this.epochCheck.restart();
  }

  /** Moves from the damage that ended the walk to the next good batch. If there is none, the cursor stays. */
  *skipCorruptRange(): Steps<SkippedRange> {
    const { file, derived, nextOffset, damage: cause } = this;
    assert(cause !== undefined, 'only a cursor that has met damage skips it');
    const from = { position: this.position, nextOffset };
    // A batch that overlaps the last good one is passed over too, but it casts doubt on that one.
    const room = { first: this.#lowestNextOffset, limit: limitOf(this.bounds) };
    const afterGap = { ...this.bounds, flushedOffset: undefined };
    const window = Buffer.allocUnsafe(HEADER_BYTES);
    let [position, isUndecided] = [this.position, this.#isUndecided];
    for (let holdsWholeBatch = false; ; yield) {
      const bad = file.headerAt(position);
      const isOnlyMisplaced = bad !== undefined && file.isWhole(position, bad);
      holdsWholeBatch ||= isOnlyMisplaced;
      position = isOnlyMisplaced ? position + bad.sizeBytes : yield* findWholeBatch(file, position, room);
      if (position >= file.sizeBytes) return { from, to: undefined, cause, holdsWholeBatch };
      if (isUndecided) {
        isUndecided = false;
        continue;
      }
      const probe = new CheckingCursor(this.#source, afterGap, { from: { position, nextOffset }, window, derived });
      const header = probe.next();
      isUndecided = probe.#isUndecided;
      if (!header) continue;
      const to = { position, nextOffset: Math.max(nextOffset, trueBaseOf(file, { position, header })) };
      this.seek(to);
      return { from, to, cause, holdsWholeBatch };
    }
  }

  /** The unchecked header after the current batch, if it is in format v2. Preallocated zeros would pass for v0. */
  followingHeader({ sizeBytes }: BatchHeader): BatchHeader | undefined {
    const [head, position] = [Buffer.alloc(HEADER_BYTES), this.position + sizeBytes];
    const isRead =
      position + HEADER_BYTES <= this.bounds.sizeBytes && this.#source.read(head, position) === HEADER_BYTES;
    return isRead && head[At.magic] === MAGIC ? readHeader(head, 0) : undefined;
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

  /** The checksum does not cover the base offset, so only its surroundings tell a wrong offset from a cleaner's gap. */
  #faultBesideGap(batch: LocatedBatch, following: number | undefined): string | undefined {
    const { header } = batch;
    const { endOffset, flushedOffset, isDense } = this.bounds;
    const [lowestEnd, claimedEnd] = [this.nextOffset + offsetCountOf(header), header.lastOffset + 1];
    if (following !== undefined && following >= lowestEnd && following < claimedEnd) {
      const culprit = this.#blame(batch, following);
      if (culprit === 'first') return outOfOrder(header);
      if (culprit === 'second') return undefined;
      this.#isUndecided = true;
      return `the batch has offset ${header.baseOffset} and the next has ${following}, and nothing tells which is wrong`;
    }
    // No later batch can contradict a log's last batch, so it is checked against the log's known end.
    const isLast = following === undefined && header.magic === MAGIC && flushedOffset !== undefined;
    const mustFollowOn = flushedOffset === lowestEnd || (isDense === true && (flushedOffset ?? 0) <= this.nextOffset);
    if (isLast && mustFollowOn && lowestEnd < claimedEnd) return outOfOrder(header);
    const limit = Math.max(claimedEnd, following ?? (endOffset < Infinity ? endOffset : (flushedOffset ?? 0)));
    const indexed = limit > lowestEnd ? this.derived?.agreedLastOffset(batch, this.#roomBelow(limit)) : undefined;
    if (indexed === undefined || indexed === header.lastOffset) return undefined;
    return `the batch has offset ${header.baseOffset}, and the files beside it say ${indexed - offsetCountOf(header) + 1}`;
  }

  #roomBelow(limit: number): OffsetInterval {
    return { first: this.nextOffset, limit };
  }

  /** Two batches overlap. Either damage has raised the first one's offset, or it has lowered the second one's. */
  #blame(first: LocatedBatch, secondOffset: number): 'first' | 'second' | undefined {
    const { sizeBytes, flushedOffset, stoppedCleanly } = this.bounds;
    const firstEnd = first.header.lastOffset + 1;
    const position = first.position + first.header.sizeBytes;
    const batches = new BatchCursor(this.#source, position, sizeBytes, Buffer.allocUnsafe(HEADER_BYTES));
    const header = batches.next();
    const second = header && this.file.hasValidChecksum(position, header.sizeBytes) ? { position, header } : undefined;
    const secondEnd = second && second.header.lastOffset + 1;
    const third = second && this.#trustedOffsetAt(position + second.header.sizeBytes, secondOffset);
    const limit = third ?? limitOf(this.bounds);
    if (second && firstEnd + offsetCountOf(second.header) > limit) return 'first';

    const raised = this.#roomBelow(secondOffset);
    const lowered = { first: firstEnd, limit };
    const ofFirst = this.derived?.lastOffsets(first, this.#roomBelow(firstEnd)) ?? [];
    const ofSecond = (second && this.derived?.lastOffsets(second, { first: secondOffset, limit })) ?? [];
    // The log once ended at the flushed offset, so a batch ends there.
    const showsRaised = (end: number): boolean =>
      (end >= raised.first + offsetCountOf(first.header) && end <= raised.limit) ||
      (end === secondEnd && (end !== firstEnd || stoppedCleanly === true));
    const blamesFirst =
      ofFirst.some((offset) => offset < raised.limit) ||
      ofSecond.some((offset) => offset + 1 === secondEnd) ||
      (flushedOffset !== undefined && showsRaised(flushedOffset));
    const blamesSecond =
      ofFirst.includes(first.header.lastOffset) ||
      ofSecond.some((offset) => second && offset + 1 - offsetCountOf(second.header) >= lowered.first);
    if (blamesFirst === blamesSecond) return undefined;
    return blamesFirst ? 'first' : 'second';
  }

  /** The base offset that the batch at `position` claims, unless that is plainly damaged too. */
  #trustedOffsetAt(position: number, aboveOffset: number): number | undefined {
    const head = this.file.view(position, At.length);
    const offset = head.length === At.length ? Number(head.readBigInt64BE()) : -1;
    return offset > aboveOffset && offset < limitOf(this.bounds) ? offset : undefined;
  }
}

const outOfOrder = ({ baseOffset }: BatchHeader): string => `the batch has offset ${baseOffset}, which is out of order`;

// Finds where good batches go on after bad bytes. A record's value can itself look like a batch, checksum and all,
// so one that lies inside a bad batch counts only if the frames from it run on to that batch's end.

/** Bytes can be made to look like many long batches. A search reads at most this many times the rest of its file. */
const MAX_READS_PER_BYTE = 16;

/** Yields the positions after `start` whose bytes could begin a batch with such an offset. Undefined is a pause. */
function* candidates(file: FileWindow, start: number, { first, limit }: OffsetInterval): Generator<number | undefined> {
  for (let from = start + 1; from + At.magic < file.sizeBytes; ) {
    // A short chunk is mostly in the window already, which keeps a dense run of candidates cheap.
    const chunk = file.view(from, WINDOW_BYTES / 16);
    const count = chunk.length - At.magic;
    let at = 0;
    for (; at < count; at++) {
      if (chunk[at] !== 0 || (chunk[at + At.magic] as number) > MAGIC || chunk.readInt32BE(at + At.length) < 14)
        continue;
      const offset = readInt64(chunk, at);
      if (offset >= first && offset < limit) break;
    }
    yield at < count ? from + at : undefined;
    from += Math.min(at + 1, count);
  }
}

/** Returns the position of the next whole batch whose offsets lie in `room`, or the end of the file. */
function* findWholeBatch(file: FileWindow, start: number, room: OffsetInterval): Steps<number> {
  const bad = file.headerAt(start);
  const claimedEnd = bad ? Math.min(start + bad.sizeBytes, file.sizeBytes) : start;
  let budgetBytes = MAX_READS_PER_BYTE * (file.sizeBytes - start);
  const leadsOut = (position: number): boolean => {
    let at = position;
    for (let header = file.headerAt(at); header && at < claimedEnd; header = file.headerAt(at)) at += header.sizeBytes;
    budgetBytes -= Math.min(at, claimedEnd) - position;
    if (at >= claimedEnd) return true;
    budgetBytes -= position - start;
    // If the bad batch is whole when it ends here, it was its length that was wrong.
    return file.hasValidChecksum(start, position - start);
  };
  for (const position of candidates(file, start, room)) {
    if (position === undefined) {
      yield;
      continue;
    }
    const header = file.headerAt(position);
    if (!header || !isWithin(header, room) || position + header.sizeBytes > file.sizeBytes) continue;
    if (budgetBytes < 0 && position < claimedEnd) continue;
    if (budgetBytes < -MAX_READS_PER_BYTE * file.sizeBytes) break;
    budgetBytes -= header.sizeBytes;
    if (file.isWhole(position, header) && (position >= claimedEnd || leadsOut(position))) return position;
    yield;
  }
  return file.sizeBytes;
}

/** A compressed message in format v0 or v1 names only its last offset. */
export function trueBaseOf(file: FileWindow, { position, header }: LocatedBatch): number {
  if (!isLegacy(header.magic) || header.sizeBytes > MAX_INFLATED_BYTES) return header.baseOffset;
  try {
    return exactHeader(file.view(position, header.sizeBytes), header).baseOffset;
  } catch (error) {
    if (error instanceof KlammError) return header.baseOffset;
    throw error;
  }
}
