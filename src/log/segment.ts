import { codeOf, KlammError } from '../platform/errors.ts';
import { CachedFile } from '../platform/file-cache.ts';
import { readFile } from '../platform/files.ts';
import { type BatchHeader, HEADER_BYTES } from '../record/header.ts';
import { BatchCursor } from './batch-cursor.ts';
import { type FileKind, pathOf } from './file-names.ts';
import { IndexFile } from './index-file.ts';
import { floorSlot, OFFSET_INDEX, TIME_INDEX } from './index-format.ts';
import type { LogContext } from './log-context.ts';
import { type AbortedTransaction, decodeAborted } from './txn-index.ts';

/** What a closed segment's files must be read to learn. */
export interface SegmentFacts {
  sizeBytes: number;
  maxTimestamp: number;
  firstBatchTimestamp: number;
  modifiedMs: number;
  /** Known only for a segment that has been active since this start. */
  firstWriteMs?: number;
}

/** An index entry disagrees with the batch that it points to. */
export class BadIndex extends Error {
  readonly segment: Segment;

  constructor(segment: Segment) {
    super(`an index of ${segment.data.path} does not match its batches`);
    this.segment = segment;
  }
}

export function corruptBatch(path: string, position: number, cause: string): KlammError {
  return new KlammError('KLAMM_CORRUPT_BATCH', `${path}, byte ${position}: ${cause}.`);
}

/** Spans the default index interval, so that one read usually settles a lookup. Lookups never overlap. */
const lookupWindow = Buffer.allocUnsafeSlow(4096 + 2 * HEADER_BYTES);

/** A `.log` file and its indexes. It costs no descriptor until it is used. Reads may throw NotReady or BadIndex. */
export class Segment {
  readonly baseOffset: number;
  readonly data: CachedFile;
  offsets: IndexFile;
  times: IndexFile;
  /** Unknown for a segment from before this start, until it has been inspected. */
  facts: SegmentFacts | undefined;
  /** Rebuilding its indexes again would not help. */
  wasReindexed = false;
  /** It has a `.txnindex`. */
  hasAborted = false;
  /** Retention or the cleaner has taken it out of its log. */
  isRemoved = false;
  readonly #context: LogContext;
  readonly #folder: string;
  #fileBytes: number | undefined;
  #aborted: WeakRef<AbortedTransaction[]> | undefined;

  constructor(context: LogContext, folder: string, baseOffset: number, mode: 'read' | 'write') {
    this.#context = context;
    this.#folder = folder;
    this.baseOffset = baseOffset;
    this.data = this.#file('.log', mode);
    [this.offsets, this.times] = this.#openIndexes(mode);
  }

  #file(kind: FileKind, mode: 'read' | 'write'): CachedFile {
    return new CachedFile(this.#context.files, pathOf(this.#folder, this.baseOffset, kind), mode);
  }

  #openIndexes(mode: 'read' | 'write'): [IndexFile, IndexFile] {
    const { indexPages } = this.#context;
    return [
      new IndexFile(this.#file('.index', mode), OFFSET_INDEX, indexPages),
      new IndexFile(this.#file('.timeindex', mode), TIME_INDEX, indexPages),
    ];
  }

  get files(): CachedFile[] {
    return [this.data, this.offsets.file, this.times.file];
  }

  get sizeBytes(): number {
    if (this.facts) return this.facts.sizeBytes;
    this.#fileBytes ??= this.data.open().size();
    return this.#fileBytes;
  }

  /** Writes the index entries that are in memory. */
  writeIndexes(): void {
    this.offsets.write();
    this.times.write();
  }

  /** For when the index files have been replaced. */
  reopenIndexes(): void {
    this.offsets.file.close();
    this.times.file.close();
    [this.offsets, this.times] = this.#openIndexes('read');
  }

  /** The first batch whose last offset is at least `offset`. */
  locate(offset: number): { position: number; header: BatchHeader } | undefined {
    const slot = this.#floorSlot(this.offsets, offset - this.baseOffset);
    const start = slot < 0 ? 0 : this.offsets.valueAt(slot);
    if (start < 0) throw new BadIndex(this);
    const indexedOffset = slot < 0 ? Infinity : this.baseOffset + this.offsets.keyAt(slot);
    const cursor = new BatchCursor(this.data, start, this.sizeBytes, lookupWindow);
    let header = cursor.next();
    if (slot >= 0 && !startsAtOrBefore(header, this.baseOffset, indexedOffset)) throw new BadIndex(this);
    while (header && header.lastOffset < offset) header = cursor.next();
    if (cursor.damage) throw corruptBatch(this.data.path, cursor.position, cursor.damage);
    return header && { position: cursor.position, header };
  }

  /** A position before which every record is older than `timestamp`. */
  positionBefore(timestamp: number): number {
    const slot = this.#floorSlot(this.times, timestamp);
    if (slot < 0) return 0;
    const found = this.locate(this.baseOffset + this.times.valueAt(slot));
    if (found?.header.maxTimestamp !== this.times.keyAt(slot)) throw new BadIndex(this);
    return found.position;
  }

  /** An offset that no batch before `position` reaches, if the index knows one. */
  offsetAtOrAfter(position: number): number | undefined {
    const { offsets } = this;
    const byPosition = { count: offsets.count, keyAt: (slot: number) => offsets.valueAt(slot) };
    const slot = floorSlot(byPosition, position - 1) + 1;
    return slot < offsets.count ? this.baseOffset + offsets.keyAt(slot) : undefined;
  }

  /** The transactions that the markers in this segment abort. */
  readAborted(): AbortedTransaction[] {
    let aborted = this.#aborted?.deref();
    if (!aborted) {
      aborted = decodeAborted(readFile(this.#context.disk, pathOf(this.#folder, this.baseOffset, '.txnindex')));
      this.#aborted = new WeakRef(aborted);
    }
    return aborted;
  }

  /** For an entry that has just been added to the file. */
  noteAborted(transaction: AbortedTransaction): void {
    this.#aborted?.deref()?.push(transaction);
  }

  #floorSlot(index: IndexFile, key: number): number {
    try {
      return floorSlot(index, key);
    } catch (error) {
      throw codeOf(error) === 'ENOENT' ? new BadIndex(this) : error;
    }
  }

  close(): void {
    for (const file of this.files) file.close();
  }
}

/** Whether a batch is a sound place to start looking for `offset`. Older Kafkas index a run of batches as one. */
export function startsAtOrBefore(header: BatchHeader | undefined, segmentBase: number, offset: number): boolean {
  return header !== undefined && header.baseOffset >= segmentBase && header.baseOffset <= offset;
}
