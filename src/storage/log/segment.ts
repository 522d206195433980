import { CachedFile } from '../../platform/disk/file-cache.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { NotReady } from '../../platform/disk/not-ready.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { HEADER_BYTES, isLegacy } from '../../record/header.ts';
import { type FileKind, pathOf } from '../format/file-names.ts';
import {
  type AbortedTransaction,
  decodeAborted,
  floorSlot,
  OFFSET_INDEX,
  type ReadableIndex,
  startsAtOrBefore,
  TIME_INDEX,
} from '../format/index-format.ts';
import type { SegmentFacts } from '../format/segment-list.ts';
import { type Boundary, type CorruptRange, describeCorruptRange, type LocatedBatch } from '../scan/bounds.ts';
import { IndexFile } from './index-file.ts';
import type { LogContext } from './log-context.ts';
import { SegmentTrust } from './trust.ts';

/** What a segment needs of its log. */
export interface SegmentOwner {
  readonly context: LogContext;
  readonly dir: string;
  /** Has the segment read through, since an index and the batches disagree. Returns what the reader must throw. */
  repair(segment: Segment): NotReady | KlammError;
}

/** Throws unless the batches in a range of the file are sound. */
export type RangeCheck = (position: number, endPosition: number) => void;

/** This spans the default index interval, so that one read usually settles a lookup. Lookups never overlap. */
const lookupWindow = Buffer.allocUnsafeSlow(4096 + 2 * HEADER_BYTES);

/**
 * A `.log` file and its indexes. It costs no descriptor until it is used.
 *
 * A lookup that meets a bad index starts its repair and throws NotReady, as any read may, so a reader just tries again.
 */
export class Segment {
  readonly baseOffset: number;
  readonly data: CachedFile;
  offsets: IndexFile;
  times: IndexFile;
  /** These are unknown for a segment from before this start, until it has been inspected. */
  facts: SegmentFacts | undefined;
  readonly trust = new SegmentTrust();
  /** The segment has a `.txnindex`. */
  hasAborted = false;
  /** Retention or the cleaner has taken the segment out of its log. */
  isRemoved = false;
  readonly #log: SegmentOwner;
  #fileBytes: number | undefined;
  #aborted: WeakRef<AbortedTransaction[]> | undefined;

  constructor(log: SegmentOwner, baseOffset: number, mode: 'read' | 'write') {
    this.#log = log;
    this.baseOffset = baseOffset;
    this.data = this.#file('.log', mode);
    [this.offsets, this.times] = this.#openIndexes(mode);
  }

  #file(kind: FileKind, mode: 'read' | 'write'): CachedFile {
    return new CachedFile(this.#log.context.files, pathOf(this.#log.dir, this.baseOffset, kind), mode);
  }

  #openIndexes(mode: 'read' | 'write'): [IndexFile, IndexFile] {
    const { indexPages } = this.#log.context;
    return [
      new IndexFile(this.#file('.index', mode), OFFSET_INDEX, indexPages),
      new IndexFile(this.#file('.timeindex', mode), TIME_INDEX, indexPages),
    ];
  }

  get files(): CachedFile[] {
    return [this.data, this.offsets.file, this.times.file];
  }

  get corruptRanges(): readonly CorruptRange[] {
    return this.trust.corruptRanges;
  }

  get sizeBytes(): number {
    if (this.facts) return this.facts.sizeBytes;
    this.#fileBytes ??= this.data.open().size();
    return this.#fileBytes;
  }

  writeIndexes(): void {
    this.offsets.write();
    this.times.write();
  }

  /** This must follow a replacement of the index files. */
  reopenIndexes(): void {
    this.offsets.file.close();
    this.times.file.close();
    [this.offsets, this.times] = this.#openIndexes('read');
  }

  /** Finds the first batch whose last offset is at least `wanted`. `check` is shown the bytes that led to it. */
  locate(wanted: number, check?: RangeCheck): LocatedBatch | undefined {
    const offset = Math.max(wanted, this.baseOffset);
    const corruptRange = this.corruptRanges.length > 0 ? this.#corruptRangeFrom(offset) : undefined;
    if (corruptRange && offset < corruptRange.to.nextOffset) throw this.errorFor(corruptRange);
    const slot = this.#floorSlot(this.offsets, offset - this.baseOffset);
    const indexed = slot < 0 ? 0 : this.offsets.valueAt(slot);
    if (indexed < 0) throw this.#log.repair(this);
    const start = Math.max(indexed, corruptRange?.to.position ?? 0);
    const cursor = new BatchCursor(this.data, start, this.sizeBytes, lookupWindow);
    let header = cursor.next();
    const isFromIndex = slot >= 0 && start === indexed;
    if (isFromIndex && !startsAtOrBefore(header, this.baseOffset, this.baseOffset + this.offsets.keyAt(slot))) {
      throw this.#log.repair(this);
    }
    while (header && header.lastOffset < offset) header = cursor.next();
    if (cursor.damage) throw this.#log.repair(this);
    check?.(start, cursor.position + (header?.sizeBytes ?? 0));
    return header && { position: cursor.position, header };
  }

  #corruptRangeFrom(offset: number): CorruptRange | undefined {
    return this.corruptRanges.findLast((corruptRange) => corruptRange.from.nextOffset <= offset);
  }

  /** Returns `offset`, or the first offset after the corrupt range in which it is lost. */
  firstGoodOffset(offset: number): number {
    return Math.max(offset, this.#corruptRangeFrom(Math.max(offset, this.baseOffset))?.to.nextOffset ?? 0);
  }

  /** Returns the corrupt range that ends the good batches from `position` on. */
  corruptRangeAfter(position: number): CorruptRange | undefined {
    return this.corruptRanges.length > 0
      ? this.corruptRanges.find((corruptRange) => corruptRange.from.position >= position)
      : undefined;
  }

  errorFor(corruptRange: CorruptRange): KlammError {
    return new KlammError('KLAMM_CORRUPT_BATCH', describeCorruptRange(this.data.path, corruptRange));
  }

  /** Where the index says that a batch begins before `position`, or else the segment's start. */
  indexedBefore(position: number): Boundary {
    const slot = floorSlot(this.#byPosition(), position - 1);
    return { position: slot < 0 ? 0 : Math.max(0, this.offsets.valueAt(slot)), nextOffset: this.baseOffset };
  }

  #byPosition(): Pick<ReadableIndex, 'count' | 'keyAt'> {
    const { offsets } = this;
    return { count: offsets.count, keyAt: (slot) => offsets.valueAt(slot) };
  }

  /** The batch of the last time index entry at or before `timestamp`. No earlier record is as new as its newest. */
  #indexedAt(timestamp: number, check?: RangeCheck): LocatedBatch | undefined {
    const slot = this.#floorSlot(this.times, timestamp);
    if (slot < 0) return undefined;
    const found = this.locate(this.baseOffset + this.times.valueAt(slot), check);
    if (found?.header.maxTimestamp !== this.times.keyAt(slot)) throw this.#log.repair(this);
    return found;
  }

  /** A position before which every record is older than `timestamp`. */
  positionBefore(timestamp: number, check?: RangeCheck): number {
    const found = this.#indexedAt(timestamp, check);
    if (!found) return 0;
    return found.position + (found.header.maxTimestamp < timestamp ? found.header.sizeBytes : 0);
  }

  /** An offset below which every record is older than `timestamp`. */
  offsetBefore(timestamp: number): number {
    const position = this.#indexedAt(timestamp)?.position ?? 0;
    const header = new BatchCursor(this.data, position, this.sizeBytes, lookupWindow).next();
    if (position === 0 || !header || isLegacy(header.magic)) return this.baseOffset;
    // No checksum covers a base offset, so the batch before must end below it.
    const isRight = this.locate(header.baseOffset - 1)?.header.lastOffset === header.baseOffset - 1;
    return isRight && this.locate(header.baseOffset)?.position === position ? header.baseOffset : this.baseOffset;
  }

  /** An offset that no batch before `position` reaches, if the index knows one. */
  offsetAtOrAfter(position: number): number | undefined {
    const { offsets } = this;
    const slot = floorSlot(this.#byPosition(), position - 1) + 1;
    if (slot >= offsets.count) return undefined;
    const offset = this.baseOffset + offsets.keyAt(slot);
    if (this.trust.needsChecks && (this.locate(offset)?.position ?? 0) < position) throw this.#log.repair(this);
    return offset;
  }

  /** The transactions that the markers in this segment abort. */
  readAborted(): AbortedTransaction[] {
    let aborted = this.#aborted?.deref();
    if (!aborted) {
      aborted = decodeAborted(readFile(this.#log.context.disk, pathOf(this.#log.dir, this.baseOffset, '.txnindex')));
      this.#aborted = new WeakRef(aborted);
    }
    return aborted;
  }

  /** This must follow a replacement of the `.txnindex`. */
  reopenAborted(): void {
    this.hasAborted = true;
    this.#aborted = undefined;
  }

  /** Keeps the cache in step with an entry that has just been added to the file. */
  noteAborted(transaction: AbortedTransaction): void {
    this.#aborted?.deref()?.push(transaction);
  }

  #floorSlot(index: IndexFile, key: number): number {
    try {
      return floorSlot(index, key);
    } catch (error) {
      throw codeOf(error) === 'ENOENT' ? this.#log.repair(this) : error;
    }
  }

  close(): void {
    for (const file of this.files) file.close();
  }
}
