import { KlammError } from '../../platform/errors.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { type LogRecord, readRecords } from '../../record/cursor.ts';
import { type BatchHeader, hasValidChecksum } from '../../record/header.ts';
import type { PurgeRule } from '../../storage/cleaner/purge-filter.ts';
import type { Log } from '../../storage/log/log.ts';
import { abortedWithin, readLog } from '../../storage/log/read.ts';
import { filterRead, hidingRuleOf } from '../../storage/log/read-filter.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';

const PIECE_BYTES = 64 * 1024;
/** Compressed batches can hold far more than their size. */
const PIECE_RECORDS = 1000;

export interface Piece {
  records: LogRecord[];
  nextOffset: number;
}

export function outOfRange(
  { localLogStartOffset: startOffset, logEndOffset: endOffset }: Log,
  offset: number,
): KlammError {
  const cause = offset < startOffset ? 'has been deleted' : 'lies beyond the end';
  const message = `Offset ${offset} ${cause}. The log starts at ${startOffset} and ends at ${endOffset}.`;
  return new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', message);
}

/** The next records, as a `read_committed` consumer would get them. May throw NotReady. */
export function readPiece(log: Log, offset: number, endOffset: number): Piece {
  if (offset < log.localLogStartOffset) throw outOfRange(log, offset);
  const read = readLog(log, { offset, endOffset, maxBytes: PIECE_BYTES, mayExceed: true });
  if (!read) return { records: [], nextOffset: endOffset };
  const { file, position, sizeBytes } = read;
  const aborted = new AbortedFilter(abortedWithin(log, offset, read));
  const cursor = new BatchCursor(file, position, position + sizeBytes, Buffer.allocUnsafe(sizeBytes));
  const segment = log.ages && log.segments.all.findLast(({ data }) => data === file);
  const rule = segment && hidingRuleOf(log, offset, segment);
  const piece: Piece = { records: [], nextOffset: offset };
  try {
    for (let header = cursor.next(); header && piece.records.length < PIECE_RECORDS; header = cursor.next()) {
      const stored = decode(cursor.bytes(), header, file.path, cursor.position);
      const records = rule ? shownRecordsOf(cursor.bytes(), rule) : stored;
      if (!aborted.hides(header, cursor)) {
        for (const record of records) if (record.offset >= offset) piece.records.push(record);
      }
      piece.nextOffset = header.lastOffset + 1;
    }
  } catch (error) {
    // The records before the damage are given first, and the next piece begins with it.
    if (piece.nextOffset === offset) throw error;
  }
  if (piece.nextOffset > offset) return piece;
  throw corruptBatch(file.path, cursor.position, cursor.damage ?? 'the offsets of the batch go back');
}

/** Expired records are not given while they wait for their removal. */
function shownRecordsOf(batch: Buffer, rule: PurgeRule): LogRecord[] {
  const { batches } = filterRead(batch, 0, rule);
  return batches ? readRecords(batches) : [];
}

/** The records of the batch at `position` in the file at `path`, which a failure names. */
export function decode(batch: Buffer, header: BatchHeader, path: string, position: number): LogRecord[] {
  if (!hasValidChecksum(batch)) throw corruptBatch(path, position, 'the checksum of the batch does not match');
  try {
    return header.recordCount === 0 ? [] : readRecords(batch);
  } catch (error) {
    throw error instanceof KlammError ? corruptBatch(path, position, error.message) : error;
  }
}
