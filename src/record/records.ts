import { openRecords, type RecordCursor, timestampAt } from './cursor.ts';
import { type BatchHeader, readHeader } from './header.ts';

export interface RecordHeader {
  name: string;
  value: Buffer | null;
}

export interface LogRecord {
  offset: number;
  timestamp: number;
  key: Buffer | null;
  value: Buffer | null;
  headers: RecordHeader[];
}

/** The records of exactly one batch, as copies. The checksum is the caller's to check. */
export function readRecords(batch: Buffer): LogRecord[] {
  const header = readHeader(batch, 0);
  const records: LogRecord[] = [];
  for (const cursor = openRecords(batch, header); cursor.next(); ) records.push(recordAt(cursor, header));
  return records;
}

/** A copy of the cursor's current record. */
export function recordAt(cursor: RecordCursor, header: BatchHeader): LogRecord {
  return {
    offset: header.baseOffset + cursor.offsetDelta,
    timestamp: timestampAt(cursor, header),
    key: cursor.copy(cursor.keyAt, cursor.keyBytes),
    value: cursor.copy(cursor.valueAt, cursor.valueBytes),
    headers: cursor.headers(),
  };
}
