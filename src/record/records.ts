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

export function recordAt(cursor: RecordCursor, header: BatchHeader): LogRecord {
  return {
    offset: header.baseOffset + cursor.offsetDelta,
    timestamp: timestampAt(cursor, header),
    key: cursor.copy(cursor.keyAt, cursor.keyBytes),
    value: cursor.copy(cursor.valueAt, cursor.valueBytes),
    headers: cursor.headers(),
  };
}

/** The first record of this one batch that is at or after both `timestamp` and `minOffset`. */
export function findByTime(
  batch: Buffer,
  timestamp: number,
  minOffset: number,
): { offset: number; timestamp: number } | undefined {
  const header = readHeader(batch, 0);
  if (header.maxTimestamp < timestamp || header.lastOffset < minOffset) return undefined;
  for (const cursor = openRecords(batch, header); cursor.next(); ) {
    const offset = header.baseOffset + cursor.offsetDelta;
    const found = timestampAt(cursor, header);
    if (offset >= minOffset && found >= timestamp) return { offset, timestamp: found };
  }
  return undefined;
}
