import type { File, ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { type BatchHeader, HEADER_BYTES } from '../../record/header.ts';
import { type FileStage, pathOf } from '../format/file-names.ts';
import { Entries, floorSlot, type IndexFormat, OFFSET_INDEX, TIME_INDEX } from '../format/index-format.ts';
import { MemoryIndexer } from '../format/indexer.ts';
import type { Boundary, CorruptRange, SegmentBounds } from './bounds.ts';
import { CheckingCursor } from './checking-cursor.ts';
import { DerivedFiles } from './derived-files.ts';
import { firstTimestampOf, type SegmentState } from './inspect-segment.ts';

export interface ScanOptions extends Partial<Omit<SegmentBounds, 'sizeBytes'>> {
  dir: string;
  baseOffset: number;
  stage?: FileStage;
  indexIntervalBytes: number;
  /** The scan may skip the batches below this offset, and keep their index entries. */
  fromOffset: number;
  /** Damage below this offset is no torn write, so the scan looks for good batches after it. */
  keptBelowOffset: number;
  visit?(header: BatchHeader, cursor: CheckingCursor): void;
}

/** The segment as far as its last good batch: `facts.sizeBytes` is where that ends. */
export interface Scan extends SegmentState {
  offsetIndex: Buffer;
  timeIndex: Buffer;
  /** The damage that lies between good batches. */
  corruptRanges: CorruptRange[];
  /** Why the good batches end before the file does. */
  damage: string | undefined;
}

/** Reads a segment's batches and works out its indexes. It writes nothing. */
export function* scanSegment(disk: ReadableDisk, options: ScanOptions): Steps<Scan> {
  const { dir, baseOffset, keptBelowOffset, endOffset = Infinity, flushedOffset, stoppedCleanly, isDense } = options;
  const path = pathOf(dir, baseOffset, '.log', options.stage);
  const data = disk.open(path, 'read');
  try {
    const bounds = { baseOffset, endOffset, flushedOffset, stoppedCleanly, isDense, sizeBytes: data.size() };
    const derived = new DerivedFiles(disk, dir, bounds, options.stage);
    const { indexer, ...resumed } = findResumePoint(disk, data, options);
    const corruptRanges: CorruptRange[] = [];
    const cursor = new CheckingCursor(data, bounds, { from: resumed, derived });
    let leaderEpoch = -1;
    for (;;) {
      for (let header = cursor.next(); header; header = cursor.next()) {
        indexer.add(header, cursor.position);
        options.visit?.(header, cursor);
        leaderEpoch = header.leaderEpoch;
        if (cursor.endsStep()) yield;
      }
      if (!cursor.damage || cursor.nextOffset >= keptBelowOffset) break;
      const { from, to, cause } = yield* cursor.skipCorruptRange();
      if (!to) break;
      corruptRanges.push({ from, to, cause });
    }
    const { position: sizeBytes, nextOffset } = cursor;
    const indexes = indexer.finish();
    const { maxTimestamp, offsets, times } = indexer;
    const modifiedMs = disk.stat(path)?.modifiedMs ?? 0;
    return {
      ...indexes,
      facts: { sizeBytes, maxTimestamp, firstBatchTimestamp: firstTimestampOf(data, sizeBytes), modifiedMs },
      nextOffset,
      leaderEpoch,
      offsetEntries: offsets.count,
      timeEntries: times.count,
      corruptRanges,
      damage: cursor.damage,
    };
  } finally {
    data.close();
  }
}

/** Reads a whole segment for its end, passing over any damage before that. It builds no offset index. */
export function scanToEnd(disk: ReadableDisk, dir: string, baseOffset: number, stage: FileStage = ''): Steps<Scan> {
  const whole = { indexIntervalBytes: Infinity, fromOffset: 0, keptBelowOffset: Infinity };
  return scanSegment(disk, { dir, baseOffset, stage, ...whole });
}

/** All that is wrong with a segment that is kept as it is, and should end at `endOffset`. */
export function corruptRangesOf(
  { corruptRanges, damage, facts, nextOffset }: Scan,
  sizeBytes: number,
  endOffset: number,
): CorruptRange[] {
  if (!damage) return corruptRanges;
  const to = { position: sizeBytes, nextOffset: endOffset };
  return [...corruptRanges, { from: { position: facts.sizeBytes, nextOffset }, to, cause: damage }];
}

/**
 * Either index may have lost entries in a crash, so the scan resumes at a batch that both still reach: there
 * the largest timestamp so far is known.
 */
function findResumePoint(disk: ReadableDisk, data: File, options: ScanOptions): Boundary & { indexer: MemoryIndexer } {
  const { dir, baseOffset, indexIntervalBytes, fromOffset } = options;
  const fromStart = { indexer: new MemoryIndexer(baseOffset, indexIntervalBytes), position: 0, nextOffset: baseOffset };
  if (fromOffset <= baseOffset) return fromStart;
  const read = (format: IndexFormat): Entries =>
    new Entries(format, readFile(disk, pathOf(dir, baseOffset, format.kind)));
  const [offsets, times] = [read(OFFSET_INDEX), read(TIME_INDEX)];
  keepRising(times, (slot) => baseOffset + times.valueAt(slot) < fromOffset);
  if (times.count === 0) return fromStart;
  keepRising(offsets, (slot) => offsets.valueAt(slot) > 0);
  const slot = floorSlot(offsets, times.valueAt(times.count - 1));
  if (slot < 0) return fromStart;
  const [relativeOffset, position] = [offsets.keyAt(slot), offsets.valueAt(slot)];
  keepRising(times, (timeSlot) => times.valueAt(timeSlot) <= relativeOffset);
  offsets.count = slot + 1;
  const bounds = { baseOffset, endOffset: fromOffset, sizeBytes: data.size() };
  const from = { position, nextOffset: baseOffset };
  const header = new CheckingCursor(data, bounds, { from, window: Buffer.allocUnsafe(HEADER_BYTES) }).next();
  const indexer = new MemoryIndexer(baseOffset, indexIntervalBytes, offsets, times);
  const agrees = header?.lastOffset === baseOffset + relativeOffset && header.maxTimestamp <= indexer.maxTimestamp;
  return agrees ? { indexer, position, nextOffset: header.baseOffset } : fromStart;
}

/** Truncates `entries` at the first that is not wanted, or not above its predecessor in both fields. */
function keepRising(entries: Entries, isWanted: (slot: number) => boolean): void {
  const rises = (slot: number): boolean =>
    slot === 0 || (entries.keyAt(slot) > entries.keyAt(slot - 1) && entries.valueAt(slot) > entries.valueAt(slot - 1));
  let count = 0;
  while (count < entries.count && rises(count) && isWanted(count)) count++;
  entries.count = count;
}
