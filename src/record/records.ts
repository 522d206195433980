import { openRecords, timestampAt } from './cursor.ts';
import { readHeader } from './header.ts';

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
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    records.push({
      offset: header.baseOffset + cursor.offsetDelta,
      timestamp: timestampAt(cursor, header),
      key: cursor.copy(cursor.keyAt, cursor.keyBytes),
      value: cursor.copy(cursor.valueAt, cursor.valueBytes),
      headers: cursor.headers(),
    });
  }
  return records;
}
