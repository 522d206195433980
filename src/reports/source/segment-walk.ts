// Read-only walks over a segment's batch headers. They check no checksums, and open a batch only where they must.

import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { openRecords, readRecords, timestampAt } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, isLegacy } from '../../record/header.ts';
import { exactHeader } from '../../record/upgrade.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { Entries, floorSlot, OFFSET_INDEX } from '../../storage/format/index-format.ts';
import { afterSwaps, type SwapPaths } from '../../storage/scan/partition-files.ts';
import type { RecordCount } from './view.ts';

/** The window is small, so that little but the header of a large batch is read. */
const WINDOW_BYTES = 8192;
const BATCHES_PER_STEP = 4096;

export interface SegmentRange {
  readonly dir: string;
  readonly swapPaths?: SwapPaths | undefined;
  readonly baseOffset: number;
  readonly fromPosition: number;
  readonly toPosition: number;
}

/** `visit` returns false to stop. The result tells where the whole batches end, and why if that is early. */
export function* walkBatches(
  disk: ReadableDisk,
  { dir, swapPaths, baseOffset, fromPosition, toPosition }: SegmentRange,
  visit: (header: BatchHeader, cursor: BatchCursor) => boolean | undefined,
): Steps<{ position: number; damage: string | undefined }> {
  const path = pathOf(dir, baseOffset, '.log');
  const file = afterSwaps(disk, swapPaths).open(path, 'read');
  const cursor = new BatchCursor(file, fromPosition, toPosition, Buffer.allocUnsafeSlow(WINDOW_BYTES));
  const end = (cause: string | undefined): { position: number; damage: string | undefined } => ({
    position: cursor.position,
    damage: cause && `${path}, byte ${cursor.position}: ${cause}.`,
  });
  try {
    for (let [header, count] = [cursor.next(), 1]; header; header = cursor.next(), count++) {
      if (visit(header, cursor) === false) break;
      if (count % BATCHES_PER_STEP === 0) yield;
    }
    return end(cursor.damage);
  } catch (error) {
    if (!(error instanceof KlammError)) throw error;
    return end(error.message);
  } finally {
    file.close();
  }
}

export interface CountOrder extends SegmentRange {
  /** Records below this offset are not counted. */
  readonly startOffset: number;
  /** Every batch is opened, for its records' timestamps. */
  readonly readsTimes?: boolean | undefined;
}

function visitRecords(
  read: BatchHeader,
  cursor: BatchCursor,
  visit: (offset: number, timestamp: number) => void,
): void {
  const header = isLegacy(read.magic) ? exactHeader(cursor.bytes(), read) : read;
  if (header.attributes & Attribute.control || header.recordCount === 0) return;
  for (const records = openRecords(cursor.bytes(), header); records.next(); )
    visit(header.baseOffset + records.offsetDelta, timestampAt(records, header));
}

/** Reports one count for each order, in turn. A file that cannot be read counts as damaged. */
export const countJob: Job<readonly CountOrder[], undefined, RecordCount> = {
  name: 'count',
  *run(orders, { disk, report }) {
    for (const order of orders) {
      const { startOffset, readsTimes } = order;
      let [records, markers, stored, oldestTimestamp] = [0, 0, 0, Infinity];
      const noteTime = (_: number, timestamp: number): void => {
        if (timestamp >= 0 && timestamp < oldestTimestamp) oldestTimestamp = timestamp;
      };
      const add = (read: BatchHeader, cursor: BatchCursor): undefined => {
        if (readsTimes) visitRecords(read, cursor, noteTime);
        const header = isLegacy(read.magic) ? exactHeader(cursor.bytes(), read) : read;
        if (!(header.attributes & Attribute.control)) stored += header.recordCount;
        if (header.lastOffset < startOffset) return;
        if (header.attributes & Attribute.control) markers += header.recordCount;
        else if (header.baseOffset >= startOffset) records += header.recordCount;
        else records += readRecords(cursor.bytes()).filter(({ offset }) => offset >= startOffset).length;
      };
      let damage: string | undefined;
      try {
        ({ damage } = yield* walkBatches(disk, order, add));
      } catch (error) {
        damage = messageOf(error);
      }
      const deleted = stored > records && { deletedRecords: stored - records };
      report({ records, markers, damage, ...deleted, ...(readsTimes && { oldestTimestamp }) });
      yield;
    }
    return undefined;
  },
};

interface ExpiredQuery extends SegmentRange {
  readonly startOffset: number;
  /** Infinity takes the records without a timestamp too. */
  readonly expiredBeforeMs: number;
  readonly offsets: readonly number[];
}

export interface ExpiredPart {
  readonly records: number;
  /** A batch's records are taken to be of one size. */
  readonly sizeBytes: number;
  /** For each of the offsets that were asked about, this many of the records lie at it or later. */
  readonly recordsFrom: readonly number[];
}

/** Counts the records that are stamped before a time. */
export const expiredJob: Job<ExpiredQuery, ExpiredPart> = {
  name: 'expired',
  *run({ startOffset, expiredBeforeMs, offsets, ...range }, { disk }) {
    let [records, sizeBytes] = [0, 0];
    const ahead = [...new Set(offsets)].sort((a, b) => b - a);
    const recordsBelow = new Map<number, number>();
    const walk = walkBatches(disk, range, (header, cursor): undefined => {
      visitRecords(header, cursor, (offset, timestamp) => {
        while ((ahead.at(-1) ?? Infinity) <= offset) recordsBelow.set(ahead.pop() as number, records);
        const hasExpired = timestamp < 0 ? expiredBeforeMs === Infinity : timestamp < expiredBeforeMs;
        if (!hasExpired || offset < startOffset) return;
        records++;
        sizeBytes += header.sizeBytes / Math.max(1, header.recordCount);
      });
    });
    try {
      yield* walk;
    } catch (error) {
      // The segment has been deleted since the summary was taken.
      if (codeOf(error) !== 'ENOENT') throw error;
    }
    const recordsFrom = offsets.map((offset) => records - (recordsBelow.get(offset) ?? records));
    return { records, sizeBytes: Math.round(sizeBytes), recordsFrom };
  },
};

/** Looks up in the segment's index where a walk to `offset` may begin. */
export function positionBefore(
  disk: ReadableDisk,
  segment: Pick<SegmentRange, 'dir' | 'swapPaths' | 'baseOffset'>,
  offset: number,
): number {
  const path = pathOf(segment.dir, segment.baseOffset, '.index');
  const index = new Entries(OFFSET_INDEX, readFile(afterSwaps(disk, segment.swapPaths), path));
  // Kafka pads an active index with zeros.
  while (index.count > 0 && index.valueAt(index.count - 1) <= 0) index.count--;
  const slot = floorSlot(index, offset - segment.baseOffset);
  return slot < 0 ? 0 : Math.max(0, index.valueAt(slot));
}

interface TimestampQuery extends Omit<SegmentRange, 'fromPosition'> {
  readonly offset: number;
}

/** Gives the timestamp of the first data batch that reaches the offset. A batch without a timestamp gives -1. */
export const timestampJob: Job<TimestampQuery, number | undefined> = {
  name: 'timestamp',
  *run({ offset, ...segment }, { disk }) {
    const fromPosition = positionBefore(disk, segment, offset);
    let timestamp: number | undefined;
    yield* walkBatches(disk, { ...segment, fromPosition }, (header) => {
      const hasRecords = header.recordCount > 0 && !(header.attributes & Attribute.control);
      if (hasRecords && header.lastOffset >= offset) timestamp = header.maxTimestamp;
      return timestamp === undefined;
    });
    return timestamp;
  },
};
