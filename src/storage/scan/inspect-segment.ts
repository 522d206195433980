import type { File, ReadableDisk } from '../../platform/disk/disk.ts';
import { codeOf } from '../../platform/errors.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { type BatchHeader, HEADER_BYTES, NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import {
  Entries,
  floorSlot,
  type IndexFormat,
  OFFSET_INDEX,
  type ReadableIndex,
  startsAtOrBefore,
  TIME_INDEX,
} from '../format/index-format.ts';
import type { SegmentFacts } from '../format/segment-list.ts';

export interface SegmentState {
  facts: SegmentFacts;
  nextOffset: number;
  /** The epoch of the segment's last batch, or -1. */
  leaderEpoch: number;
  offsetEntries: number;
  timeEntries: number;
}

const window = Buffer.allocUnsafeSlow(8192);

/**
 * Learns a sealed segment's state from the ends of its indexes and the batches that those point to.
 * Undefined if an index is missing or disagrees with them, or if the file does not end with a whole batch.
 */
export function inspectSegment(disk: ReadableDisk, dir: string, baseOffset: number): SegmentState | undefined {
  const path = pathOf(dir, baseOffset, '.log');
  const opened = [disk.open(path, 'read')];
  const openIndex = (format: IndexFormat): ReadableIndex | undefined => {
    const file = disk.open(pathOf(dir, baseOffset, format.kind), 'read');
    opened.push(file);
    return readInPlace(file, format);
  };
  try {
    const [offsets, times] = [openIndex(OFFSET_INDEX), openIndex(TIME_INDEX)];
    const { sizeBytes = 0, modifiedMs = 0 } = disk.stat(path) ?? {};
    return offsets && times && inspect(opened[0] as File, offsets, times, baseOffset, { sizeBytes, modifiedMs });
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  } finally {
    for (const file of opened) file.close();
  }
}

function readInPlace(file: File, format: IndexFormat): ReadableIndex | undefined {
  const count = file.size() / format.entryBytes;
  const entry = new Entries(format, Buffer.alloc(format.entryBytes));
  const load = (slot: number): Entries => {
    file.read(entry.bytes(), slot * format.entryBytes);
    return entry;
  };
  if (!Number.isInteger(count)) return undefined;
  return { count, keyAt: (slot) => load(slot).keyAt(0), valueAt: (slot) => load(slot).valueAt(0) };
}

function inspect(
  data: File,
  offsets: ReadableIndex,
  times: ReadableIndex,
  baseOffset: number,
  { sizeBytes, modifiedMs }: { sizeBytes: number; modifiedMs: number },
): SegmentState | undefined {
  /** Walks from an index entry up to the batch that holds `offset`. */
  const walk = (slot: number, offset: number): { last: BatchHeader | undefined; maxTimestamp: number } | undefined => {
    const start = slot < 0 ? 0 : offsets.valueAt(slot);
    // The first batch never has an entry, so a zero is padding.
    if (slot >= 0 && start <= 0) return undefined;
    const cursor = new BatchCursor(data, start, sizeBytes, window);
    let header = cursor.next();
    if (slot >= 0 && !startsAtOrBefore(header, baseOffset, baseOffset + offsets.keyAt(slot))) return undefined;
    let last: BatchHeader | undefined;
    let maxTimestamp = NO_TIMESTAMP;
    for (; header; header = header.lastOffset < offset ? cursor.next() : undefined) {
      if (!Number.isSafeInteger(header.lastOffset) || header.baseOffset <= (last?.lastOffset ?? baseOffset - 1))
        return undefined;
      last = header;
      maxTimestamp = Math.max(maxTimestamp, header.maxTimestamp);
    }
    return cursor.damage ? undefined : { last, maxTimestamp };
  };

  const tail = walk(offsets.count - 1, Infinity);
  const maxTimestamp = times.count > 0 ? times.keyAt(times.count - 1) : NO_TIMESTAMP;
  if (!tail || tail.maxTimestamp > maxTimestamp) return undefined;
  if (times.count > 1 && times.keyAt(times.count - 2) >= maxTimestamp) return undefined;
  if (maxTimestamp !== tail.maxTimestamp) {
    const relativeOffset = times.valueAt(times.count - 1);
    const holder = walk(floorSlot(offsets, relativeOffset), baseOffset + relativeOffset);
    if (holder?.last?.maxTimestamp !== maxTimestamp) return undefined;
  }
  return {
    facts: { sizeBytes, maxTimestamp, firstBatchTimestamp: firstTimestampOf(data, sizeBytes), modifiedMs },
    nextOffset: tail.last ? tail.last.lastOffset + 1 : baseOffset,
    leaderEpoch: tail.last?.leaderEpoch ?? -1,
    offsetEntries: offsets.count,
    timeEntries: times.count,
  };
}

export function firstTimestampOf(data: File, sizeBytes: number): number {
  return new BatchCursor(data, 0, sizeBytes, window.subarray(0, HEADER_BYTES)).next()?.maxTimestamp ?? NO_TIMESTAMP;
}
