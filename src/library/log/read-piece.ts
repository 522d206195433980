import { AbortedFilter } from '../../record/aborted-filter.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { type LogRecord, readRecords } from '../../record/cursor.ts';
import { hasValidChecksum, readHeader } from '../../record/header.ts';
import type { PurgeRule } from '../../storage/cleaner/purge-filter.ts';
import type { Log } from '../../storage/log/log.ts';
import { abortedWithin, readLog } from '../../storage/log/read.ts';
import { filterRead, hidingRuleOf } from '../../storage/log/read-filter.ts';
import { corruptBatch } from '../../storage/scan/bounds.ts';
import type { BatchMaps } from './batch-maps.ts';
import { decode } from './decode.ts';
import { PIECE_BYTES, PIECE_RECORDS, type Piece, type Wanted } from './iterate.ts';

/** A guess that spares a read of a few records most of a piece. A wrong one costs another read. */
const USUAL_RECORD_BYTES = 256;
/** One buffer serves all pieces, since each is read at once and its records are copies. A batch may exceed a piece. */
const window = Buffer.allocUnsafeSlow(4 * PIECE_BYTES);

/** The next records, as a `read_committed` consumer would get them. May throw NotReady. */
export function readPiece(log: Log, maps: BatchMaps, { offset, endOffset, maxRecords }: Wanted): Piece {
  const maxBytes = Math.min(PIECE_BYTES, maxRecords * USUAL_RECORD_BYTES);
  const read = readLog(log, { offset, endOffset, maxBytes, mayExceed: true });
  if (!read) return { records: [], nextOffset: endOffset };
  const { file, position, sizeBytes } = read;
  const mayHide = log.ages !== undefined || log.erasures.length > 0;
  const segment = mayHide && log.segments.all.findLast(({ data }) => data === file);
  const rule = segment && hidingRuleOf(log, offset, segment);
  const isLookup = !rule && maxRecords < Infinity;
  const lastWanted = offset + maxRecords - 1;
  const excerpt = isLookup && maps.excerpt(file, position, 'lastOffset', offset, lastWanted);
  if (excerpt) {
    const header = readHeader(excerpt, 0);
    const records = decode(excerpt, header, { path: file.path, position }, offset, maxRecords);
    return { records, nextOffset: (records[maxRecords - 1]?.offset ?? header.lastOffset) + 1 };
  }
  const aborted = new AbortedFilter(abortedWithin(log, offset, read));
  const cursor = new BatchCursor(file, position, position + sizeBytes, window);
  const records: LogRecord[] = [];
  let nextOffset = offset;
  try {
    for (let header = cursor.next(); header && records.length < PIECE_RECORDS; header = cursor.next()) {
      const [bytes, place] = [cursor.bytes(), { path: file.path, position: cursor.position }];
      if (!hasValidChecksum(bytes))
        throw corruptBatch(place.path, place.position, 'the checksum of the batch does not match');
      if (isLookup && (offset > header.baseOffset || lastWanted < header.lastOffset))
        maps.note(file, place.position, bytes, header);
      const stored = decode(bytes, header, place, offset, rule ? Infinity : maxRecords - records.length);
      if (!aborted.hides(header, cursor)) {
        for (const record of rule ? shownRecordsOf(bytes, offset, rule) : stored) records.push(record);
      }
      if (records.length >= maxRecords) return { records, nextOffset: (records.at(-1) as LogRecord).offset + 1 };
      nextOffset = header.lastOffset + 1;
    }
  } catch (error) {
    // The records before the damage are given first, and the next piece begins with it.
    if (nextOffset === offset) throw error;
  }
  if (nextOffset > offset) return { records, nextOffset };
  throw corruptBatch(file.path, cursor.position, cursor.damage ?? 'the offsets of the batch go back');
}

/** Expired and erased records are not given while they wait for their removal. */
function shownRecordsOf(batch: Buffer, offset: number, rule: PurgeRule): LogRecord[] {
  const { batches } = filterRead(batch, 0, rule);
  return batches ? readRecords(batches).filter((record) => record.offset >= offset) : [];
}
