// A batch's header has only its largest timestamp, so the oldest record is found by reading them all.

import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import type { ByteSource } from '../../record/batch-cursor.ts';
import { openRecords, timestampAt } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import { NO_RECORD_TIMES, type RecordTimes } from '../format/ages.ts';
import { pathOf } from '../format/file-names.ts';
import type { SegmentBounds } from './bounds.ts';
import { CheckingCursor } from './checking-cursor.ts';
import { DerivedFiles } from './derived-files.ts';
import { WINDOW_BYTES } from './file-window.ts';

export interface TimesInput {
  dir: string;
  bounds: SegmentBounds;
  /** The times of the segment's first part, which is not read again. */
  known: RecordTimes | undefined;
}

export const recordTimesJob: Job<TimesInput, RecordTimes> = {
  name: 'record-times',
  *run(input, { disk }) {
    const data = disk.open(pathOf(input.dir, input.bounds.baseOffset, '.log'), 'read');
    try {
      return yield* readRecordTimes(data, input, disk);
    } finally {
      data.close();
    }
  },
};

/** Records that cannot be read count as having no timestamp, so they go by their arrival. */
export function* readRecordTimes(
  source: ByteSource,
  { dir, bounds, known }: TimesInput,
  disk: ReadableDisk,
): Steps<RecordTimes> {
  const { baseOffset, endOffset, sizeBytes } = bounds;
  const times = { ...NO_RECORD_TIMES, ...known, baseOffset, endOffset, sizeBytes };
  const from = { position: known?.sizeBytes ?? 0, nextOffset: known?.endOffset ?? baseOffset };
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, sizeBytes - from.position));
  const cursor = new CheckingCursor(source, bounds, { from, window, derived: new DerivedFiles(disk, dir, bounds) });
  const note = (offset: number, timestamp: number): void => {
    if (offset < times.firstOffset) times.firstOffset = offset;
    if (timestamp > times.newestTimestamp) times.newestTimestamp = timestamp;
    if (timestamp < 0) times.hasUntimed = true;
    else if (timestamp < times.oldestTimestamp) times.oldestTimestamp = timestamp;
  };
  const noteBatch = (header: BatchHeader): void => {
    times.newestTimestamp = Math.max(times.newestTimestamp, header.maxTimestamp);
    if (header.attributes & Attribute.control || header.recordCount === 0) return;
    try {
      for (const records = openRecords(cursor.bytes(), header); records.next(); ) {
        note(header.baseOffset + records.offsetDelta, timestampAt(records, header));
      }
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      note(header.baseOffset, NO_TIMESTAMP);
    }
  };
  do {
    for (let header = cursor.next(); header; header = cursor.next()) {
      noteBatch(header);
      if (cursor.endsStep()) yield;
    }
    if (cursor.damage) note(cursor.nextOffset, NO_TIMESTAMP);
  } while (cursor.damage && (yield* cursor.skipCorruptRange()).to);
  return times;
}
