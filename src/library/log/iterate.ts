// `read` and `follow`, for a log that is open for writing and for one that is only read.

import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import type { LogRecord } from '../../record/cursor.ts';
import { fieldsOf, mustBe, wholeNumberOf } from '../arguments.ts';

/** Compressed batches can hold far more than their size. */
export const PIECE_RECORDS = 1000;
export const PIECE_BYTES = 64 * 1024;

export interface Piece {
  records: LogRecord[];
  nextOffset: number;
  /** A transaction that is still open begins at `nextOffset`. */
  isBlocked?: boolean;
}

export interface Wanted {
  offset: number;
  endOffset: number;
  /** No more are decoded, even in mid-batch. With Infinity, a piece has whole batches. */
  maxRecords: number;
}

export interface RecordSource {
  readonly startOffset: number;
  readonly endOffset: number;
  /** Records from here on may not be shown yet. */
  readonly stableOffset: number;
  readonly isClosed: boolean;
  expectOpen(): void;
  /** May throw NotReady. */
  readPiece(wanted: Wanted): Piece;
  /** Resolves once there may be more to read at `offset`, the log has closed, or the signal has aborted. */
  nextChange(offset: number, signal: AbortSignal | undefined): Promise<void>;
  nextTurn(): Promise<void>;
  explain(error: unknown): KlammError;
}

export function outOfRange(
  { startOffset, endOffset }: Pick<RecordSource, 'startOffset' | 'endOffset'>,
  offset: number,
) {
  const cause = offset < startOffset ? 'has been deleted' : 'lies beyond the end';
  const message = `Offset ${offset} ${cause}. The log starts at ${startOffset} and ends at ${endOffset}.`;
  return new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', message);
}

export interface Reading {
  readonly limit: number;
  readonly signal: AbortSignal | undefined;
}

const OPTIONS = ['limit', 'signal'];

export function readingOf(options: unknown = {}): Reading {
  const { limit = Infinity, signal } = fieldsOf('options', options, OPTIONS) as Partial<Reading>;
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function')
    throw mustBe('signal', 'an AbortSignal', signal);
  return { limit: limit === Infinity ? limit : wholeNumberOf('limit', limit), signal };
}

/** With an `end` of Infinity this follows the log. Any other is awaited before the log's offsets are believed. */
export async function* iterate(
  source: RecordSource,
  from: unknown,
  { limit, signal }: Reading,
  end: number | Promise<number>,
): AsyncIterableIterator<LogRecord> {
  const endOffset = typeof end === 'number' ? end : await end;
  source.expectOpen();
  let offset = from === undefined ? source.startOffset : wholeNumberOf('The offset', from);
  if (offset < source.startOffset || offset > source.endOffset) throw outOfRange(source, offset);
  const follows = endOffset === Infinity;
  let [isAtStart, leftCount] = [from === undefined, limit];
  // Many callers take one record and leave, so nothing more is decoded until they ask for a second.
  let maxRecords = limit <= PIECE_RECORDS ? limit : 1;
  const readPiece = (): Piece | undefined => {
    // `follow` ends when the log closes. For `read`, ending there would hide that records are missing.
    if (follows && source.isClosed) return undefined;
    source.expectOpen();
    // A maximum age keeps moving the start.
    if (isAtStart) offset = Math.max(offset, source.startOffset);
    if (offset < source.startOffset) throw outOfRange(source, offset);
    const untilOffset = Math.min(endOffset, source.stableOffset);
    if (offset >= untilOffset) return { records: [], nextOffset: offset, isBlocked: true };
    return source.readPiece({ offset, endOffset: untilOffset, maxRecords });
  };
  const fail = (error: unknown): undefined => {
    if (!follows || !source.isClosed) throw source.explain(error);
  };
  for (let isFirst = true; offset < endOffset && leftCount > 0; isFirst = false) {
    signal?.throwIfAborted();
    let piece: Piece | undefined;
    try {
      piece = readPiece();
    } catch (error) {
      piece = error instanceof NotReady ? await error.ready.then(() => whenReady(readPiece)).catch(fail) : fail(error);
    }
    if (!piece) return;
    isAtStart &&= piece.records.length === 0;
    for (const record of piece.records) {
      signal?.throwIfAborted();
      yield record;
      if (--leftCount === 0) return;
    }
    offset = piece.nextOffset;
    maxRecords = leftCount <= PIECE_RECORDS ? leftCount : Infinity;
    if (piece.isBlocked && !follows) return;
    if (piece.isBlocked) await source.nextChange(offset, signal);
    // Reads from the page cache never wait, and would keep the program's timers and sockets waiting.
    else if (!isFirst && offset < source.stableOffset) await source.nextTurn();
  }
}
