import { KlammError } from '../../platform/errors.ts';
import { type BatchHeader, hasValidChecksum } from '../../record/header.ts';
import { type LogRecord, readRecords } from '../../record/records.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';

/** The records of the batch at `position` in the file at `path`, which a failure names. */
export function decode(batch: Buffer, header: BatchHeader, path: string, position: number): LogRecord[] {
  if (!hasValidChecksum(batch)) throw corruptBatch(path, position, 'the checksum of the batch does not match');
  try {
    return header.recordCount === 0 ? [] : readRecords(batch);
  } catch (error) {
    throw error instanceof KlammError ? corruptBatch(path, position, error.message) : error;
  }
}
