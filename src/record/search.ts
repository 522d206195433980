import { openRecords, timestampAt } from './cursor.ts';
import { readHeader } from './header.ts';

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
