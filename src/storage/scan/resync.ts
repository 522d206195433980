// Finds where good batches go on after bad bytes. A record's value can itself look like a batch, checksum and all,
// so one that lies inside a bad batch counts only if the frames from it run on to that batch's end.
import { readInt64 } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { At, type BatchHeader, HEADER_BYTES, MAGIC, readHeader } from '../../record/header.ts';
import { isLegacy, legacyMinBytes, looksLikeLegacy } from '../../record/legacy-header.ts';
import { exactHeader } from '../../record/upgrade.ts';
import { type Boundary, CheckingCursor, limitOf } from './checking-cursor.ts';
import { type FileWindow, WINDOW_BYTES } from './file-window.ts';
import type { PlacedBatch, Room } from './witnesses.ts';

/** Bytes can be made to look like many long batches. A search reads at most this many times the rest of its file. */
const MAX_READS_PER_BYTE = 16;

/** What follows a corrupt range. */
export interface Resumption {
  /** The next good batch. Undefined if the file has none. */
  to: Boundary | undefined;
  /** The corrupt range has a batch with a good checksum, of which only the offset is wrong or in doubt. */
  holdsWholeBatch: boolean;
}

/** The header, if it could be one. The batch may reach beyond the file. */
export function frameAt(file: FileWindow, position: number): BatchHeader | undefined {
  const head = file.view(position, HEADER_BYTES);
  const magic = head[At.magic] ?? -1;
  const minBytes = magic === MAGIC ? HEADER_BYTES : isLegacy(magic) ? legacyMinBytes(magic) : Infinity;
  if (head.length < minBytes) return undefined;
  const header = readHeader(head, 0);
  return header.sizeBytes >= minBytes && (magic === MAGIC || looksLikeLegacy(head, 0, header)) ? header : undefined;
}

export function isWhole(file: FileWindow, position: number, { sizeBytes }: BatchHeader): boolean {
  return position + sizeBytes <= file.sizeBytes && file.hasValidChecksum(position, sizeBytes);
}

export function isWithin({ baseOffset, lastOffset }: BatchHeader, { first, limit }: Room): boolean {
  return baseOffset >= first && lastOffset >= baseOffset && lastOffset < limit;
}

/**
 * The places after `start` that have an offset within the room and a format's number where a batch has them. Undefined
 * is a pause.
 */
function* candidates(file: FileWindow, start: number, { first, limit }: Room): Generator<number | undefined> {
  for (let from = start + 1; from + At.magic < file.sizeBytes; ) {
    // A short piece is mostly in the window already, which keeps a dense run of candidates cheap.
    const piece = file.view(from, WINDOW_BYTES / 16);
    const count = piece.length - At.magic;
    let at = 0;
    for (; at < count; at++) {
      if (piece[at] !== 0 || (piece[at + At.magic] as number) > MAGIC || piece.readInt32BE(at + At.length) < 14)
        continue;
      const offset = readInt64(piece, at);
      if (offset >= first && offset < limit) break;
    }
    yield at < count ? from + at : undefined;
    from += Math.min(at + 1, count);
  }
}

/** The position of the next batch that is whole and within the room, or the end of the file. */
function* findWholeBatch(file: FileWindow, start: number, room: Room): Steps<number> {
  const bad = frameAt(file, start);
  const claimedEnd = bad ? Math.min(start + bad.sizeBytes, file.sizeBytes) : start;
  let budgetBytes = MAX_READS_PER_BYTE * (file.sizeBytes - start);
  const leadsOut = (position: number): boolean => {
    let at = position;
    for (let header = frameAt(file, at); header && at < claimedEnd; header = frameAt(file, at)) at += header.sizeBytes;
    budgetBytes -= Math.min(at, claimedEnd) - position;
    if (at >= claimedEnd) return true;
    budgetBytes -= position - start;
    // If the bad batch is whole when it ends here, it was its length that was wrong.
    return file.hasValidChecksum(start, position - start);
  };
  for (const position of candidates(file, start, room)) {
    if (position === undefined) {
      yield;
      continue;
    }
    const header = frameAt(file, position);
    if (!header || !isWithin(header, room) || position + header.sizeBytes > file.sizeBytes) continue;
    if (budgetBytes < 0 && position < claimedEnd) continue;
    if (budgetBytes < -MAX_READS_PER_BYTE * file.sizeBytes) break;
    budgetBytes -= header.sizeBytes;
    if (isWhole(file, position, header) && (position >= claimedEnd || leadsOut(position))) return position;
    yield;
  }
  return file.sizeBytes;
}

/** A compressed message in format v0 or v1 names only its last offset. */
export function trueBaseOf(file: FileWindow, { position, header }: PlacedBatch): number {
  if (!isLegacy(header.magic) || header.sizeBytes > MAX_INFLATED_BYTES) return header.baseOffset;
  try {
    return exactHeader(file.view(position, header.sizeBytes), header).baseOffset;
  } catch (error) {
    if (error instanceof KlammError) return header.baseOffset;
    throw error;
  }
}

/** For a cursor that has met damage. */
export function* skipCorruptRange(stopped: CheckingCursor): Steps<Resumption> {
  const { file, source, bounds, witnesses, nextOffset } = stopped;
  // A batch that overlaps the last good one is passed over too, but it casts doubt on that one.
  const room = { first: stopped.lowestNextOffset, limit: limitOf(bounds) };
  const afterGap = { ...bounds, flushedOffset: undefined };
  const head = Buffer.allocUnsafe(HEADER_BYTES);
  let { position, isUndecided } = stopped;
  for (let holdsWholeBatch = false; ; yield) {
    const bad = frameAt(file, position);
    const isOnlyMisplaced = bad !== undefined && isWhole(file, position, bad);
    holdsWholeBatch ||= isOnlyMisplaced;
    position = isOnlyMisplaced ? position + bad.sizeBytes : yield* findWholeBatch(file, position, room);
    if (position >= file.sizeBytes) return { to: undefined, holdsWholeBatch };
    if (isUndecided) {
      isUndecided = false;
      continue;
    }
    const probe = new CheckingCursor(source, afterGap, { position, nextOffset }, head, witnesses);
    const header = probe.next();
    isUndecided = probe.isUndecided;
    if (!header) continue;
    return {
      to: { position, nextOffset: Math.max(nextOffset, trueBaseOf(file, { position, header })) },
      holdsWholeBatch,
    };
  }
}
