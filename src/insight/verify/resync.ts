// Finds where good batches go on after bad bytes. A record's value can itself look like a batch, checksum and all,
// so one that lies inside a bad batch counts only if the frames from it run on to that batch's end.
import { readInt64 } from '../../platform/bytes.ts';
import { At, type BatchHeader, HEADER_BYTES, MAGIC, readHeader } from '../../record/header.ts';
import { isLegacy, legacyMinBytes, looksLikeLegacy } from '../../record/legacy-header.ts';
import { type FileWindow, WINDOW_BYTES } from '../file-window.ts';

/** Bytes can be made to look like many long batches. A search reads at most this many times the rest of its file. */
const MAX_READS_PER_BYTE = 16;

/** The offsets that a batch may have here: from `first`, and below `limit`. */
export interface Reach {
  first: number;
  limit: number;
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

export function isWithin({ baseOffset, lastOffset }: BatchHeader, { first, limit }: Reach): boolean {
  return baseOffset >= first && lastOffset >= baseOffset && lastOffset < limit;
}

/** The places after `start` that have an offset in reach and a format's number where a batch has them. */
function* candidates(file: FileWindow, start: number, { first, limit }: Reach): Generator<number> {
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
    if (at < count) yield from + at;
    from += Math.min(at + 1, count);
  }
}

/** The position of the next good batch, or the end of the file. */
export function findNextBatch(file: FileWindow, start: number, reach: Reach): number {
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
  for (const position of candidates(file, start, reach)) {
    const header = frameAt(file, position);
    if (!header || !isWithin(header, reach) || position + header.sizeBytes > file.sizeBytes) continue;
    if (budgetBytes < 0 && position < claimedEnd) continue;
    if (budgetBytes < -MAX_READS_PER_BYTE * file.sizeBytes) break;
    budgetBytes -= header.sizeBytes;
    if (isWhole(file, position, header) && (position >= claimedEnd || leadsOut(position))) return position;
  }
  return file.sizeBytes;
}
