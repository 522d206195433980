import { KlammError } from '../../platform/errors.ts';
import { type LogRecord, openRecords, recordAt } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';

export interface BatchPlace {
  readonly path: string;
  readonly position: number;
}

/** Up to `maxRecords` of a batch's records, from an offset on. The checksum is the caller's to check. */
export function decode(
  batch: Buffer,
  header: BatchHeader,
  { path, position }: BatchPlace,
  fromOffset = 0,
  maxRecords = Infinity,
): LogRecord[] {
  const records: LogRecord[] = [];
  if (header.recordCount === 0) return records;
  try {
    for (const cursor = openRecords(batch, header); records.length < maxRecords && cursor.next(); ) {
      if (header.baseOffset + cursor.offsetDelta >= fromOffset) records.push(recordAt(cursor, header));
    }
  } catch (error) {
    throw error instanceof KlammError ? corruptBatch(path, position, error.message) : error;
  }
  return records;
}
