import { appendBatch } from './build.ts';
import { openRecords, timestampAt } from './cursor.ts';
import { Attribute, type BatchHeader, HEADER_BYTES, isLegacy, NO_TIMESTAMP } from './header.ts';
import { Sink } from './sink.ts';

/** Opens a compressed v0 or v1 message to find its base offset and count. Any other header is exact already. */
export function exactHeader(batch: Buffer, header: BatchHeader): BatchHeader {
  if (!isLegacy(header.magic) || !(header.attributes & Attribute.codec)) return header;
  const cursor = openRecords(batch, header);
  cursor.next();
  const baseOffset = header.baseOffset + cursor.offsetDelta;
  while (cursor.next());
  return { ...header, baseOffset, recordCount: cursor.index };
}

/** A v0 or v1 message as a v2 batch with the same codec, offsets and times. Its checksum is the caller's to check. */
export function upgradeBatch(message: Buffer, header: BatchHeader): Buffer {
  const first = openRecords(message, header);
  first.next();
  const based = {
    ...header,
    baseOffset: header.baseOffset + first.offsetDelta,
    baseTimestamp: timestampAt(first, header),
  };
  // Opened again, so that the deltas count from the first record.
  const cursor = openRecords(message, based);
  let maxTimestamp = NO_TIMESTAMP;
  while (cursor.next()) maxTimestamp = Math.max(maxTimestamp, timestampAt(cursor, based));
  const output = new Sink(Buffer.allocUnsafe(HEADER_BYTES + message.length));
  return appendBatch(output, { ...based, maxTimestamp, recordCount: cursor.index }, cursor.bytes);
}
