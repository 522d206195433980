import type { Disk, File } from '../../platform/disk.ts';
import { readFile } from '../../platform/files.ts';
import type { Steps } from '../../platform/jobs.ts';
import { type BatchHeader, HEADER_BYTES, hasValidChecksum } from '../../record/header.ts';
import { BatchCursor } from '../batch-cursor.ts';
import { type FileStage, pathOf } from '../file-names.ts';
import {
  Entries,
  floorSlot,
  type IndexFormat,
  MAX_RELATIVE_OFFSET,
  OFFSET_INDEX,
  TIME_INDEX,
} from '../index-format.ts';
import { MemoryIndexer } from '../indexer.ts';
import { firstTimestampOf, type SegmentState } from './inspect.ts';

const MAX_WINDOW_BYTES = 1 << 20;
const BYTES_PER_STEP = 1 << 20;

export interface ScanOptions {
  folder: string;
  baseOffset: number;
  stage?: FileStage;
  indexIntervalBytes: number;
  /** The scan may skip what lies below this, and keep the index entries for it. */
  fromOffset: number;
  /** Batches that begin below this were flushed, and their checksums go unchecked. */
  checkFromOffset: number;
  visit?(header: BatchHeader, cursor: BatchCursor): void;
}

/** The segment as far as its batches are good: `facts.sizeBytes` is where they end. */
export interface Scan extends SegmentState {
  offsetIndex: Buffer;
  timeIndex: Buffer;
  /** Why they end before the file does. */
  damage: string | undefined;
}

/** Reads a segment's batches and works out its indexes. It writes nothing. */
export function* scanSegment(disk: Disk, options: ScanOptions): Steps<Scan> {
  const { folder, baseOffset, checkFromOffset } = options;
  const path = pathOf(folder, baseOffset, '.log', options.stage);
  const data = disk.open(path, 'read');
  try {
    const fileBytes = data.size();
    const { indexer, position } = findResumePoint(disk, data, options);
    const window = Buffer.allocUnsafeSlow(Math.min(MAX_WINDOW_BYTES, fileBytes - position));
    const cursor = new BatchCursor(data, position, fileBytes, window);
    let [nextOffset, leaderEpoch, stepEnd] = [baseOffset, -1, position + BYTES_PER_STEP];
    let damage: string | undefined;
    for (let header = cursor.next(); header; header = cursor.next()) {
      // The base offset is outside the checksum, so it must not decide whether that is checked.
      if (Math.max(nextOffset, header.baseOffset) >= checkFromOffset && !hasValidChecksum(cursor.bytes())) {
        damage = 'the checksum of the batch does not match';
      } else if (header.baseOffset < nextOffset || header.lastOffset < header.baseOffset) {
        damage = `the batch has offset ${header.baseOffset}, which is out of order`;
      } else if (header.lastOffset - baseOffset > MAX_RELATIVE_OFFSET) {
        damage = `the batch has offset ${header.baseOffset}, which is beyond its segment's reach`;
      }
      if (damage) break;
      indexer.add(header, cursor.position);
      options.visit?.(header, cursor);
      nextOffset = header.lastOffset + 1;
      leaderEpoch = header.leaderEpoch;
      if (cursor.position < stepEnd) continue;
      stepEnd = cursor.position + BYTES_PER_STEP;
      yield;
    }
    const sizeBytes = cursor.position;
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
      damage: damage ?? cursor.damage,
    };
  } finally {
    data.close();
  }
}

/**
 * Either index may have lost entries in a crash, so the scan resumes at a batch that both still reach: there
 * the largest timestamp so far is known.
 */
function findResumePoint(disk: Disk, data: File, options: ScanOptions): { indexer: MemoryIndexer; position: number } {
  const { folder, baseOffset, indexIntervalBytes, fromOffset } = options;
  const fromStart = { indexer: new MemoryIndexer(baseOffset, indexIntervalBytes), position: 0 };
  if (fromOffset <= baseOffset) return fromStart;
  const read = (format: IndexFormat): Entries =>
    new Entries(format, readFile(disk, pathOf(folder, baseOffset, format.kind)));
  const [offsets, times] = [read(OFFSET_INDEX), read(TIME_INDEX)];
  keepRising(times, (slot) => baseOffset + times.valueAt(slot) < fromOffset);
  if (times.count === 0) return fromStart;
  keepRising(offsets, (slot) => offsets.valueAt(slot) > 0);
  const slot = floorSlot(offsets, times.valueAt(times.count - 1));
  if (slot < 0) return fromStart;
  const [relativeOffset, position] = [offsets.keyAt(slot), offsets.valueAt(slot)];
  keepRising(times, (timeSlot) => times.valueAt(timeSlot) <= relativeOffset);
  offsets.count = slot + 1;
  const header = new BatchCursor(data, position, data.size(), Buffer.allocUnsafe(HEADER_BYTES)).next();
  const indexer = new MemoryIndexer(baseOffset, indexIntervalBytes, offsets, times);
  const agrees = header?.lastOffset === baseOffset + relativeOffset && header.maxTimestamp <= indexer.maxTimestamp;
  return agrees ? { indexer, position } : fromStart;
}

/** Cuts `entries` at the first that is not wanted, or not above its predecessor in both fields. */
function keepRising(entries: Entries, isWanted: (slot: number) => boolean): void {
  const rises = (slot: number): boolean =>
    slot === 0 || (entries.keyAt(slot) > entries.keyAt(slot - 1) && entries.valueAt(slot) > entries.valueAt(slot - 1));
  let count = 0;
  while (count < entries.count && rises(count) && isWanted(count)) count++;
  entries.count = count;
}
