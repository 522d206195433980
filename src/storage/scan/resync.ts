// Finds where good batches go on after bad bytes. A record's value can itself look like a batch, checksum and all,
// so one that lies inside a bad batch counts only if the frames from it run on to that batch's end.
import { readInt64 } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { MAX_INFLATED_BYTES } from '../../record/compression/codecs.ts';
import { At, isLegacy, MAGIC } from '../../record/header.ts';
import { exactHeader } from '../../record/upgrade.ts';
import { isWithin, type LocatedBatch, type OffsetInterval } from './bounds.ts';
import { type FileWindow, WINDOW_BYTES } from './file-window.ts';

/** Bytes can be made to look like many long batches. A search reads at most this many times the rest of its file. */
const MAX_READS_PER_BYTE = 16;

/** Yields the positions after `start` whose bytes could begin a batch with such an offset. Undefined is a pause. */
function* candidates(file: FileWindow, start: number, { first, limit }: OffsetInterval): Generator<number | undefined> {
  for (let from = start + 1; from + At.magic < file.sizeBytes; ) {
    // A short chunk is mostly in the window already, which keeps a dense run of candidates cheap.
    const chunk = file.view(from, WINDOW_BYTES / 16);
    const count = chunk.length - At.magic;
    let at = 0;
    for (; at < count; at++) {
      if (chunk[at] !== 0 || (chunk[at + At.magic] as number) > MAGIC || chunk.readInt32BE(at + At.length) < 14)
        continue;
      const offset = readInt64(chunk, at);
      if (offset >= first && offset < limit) break;
    }
    yield at < count ? from + at : undefined;
    from += Math.min(at + 1, count);
  }
}

/** Returns the position of the next whole batch whose offsets lie in `room`, or the end of the file. */
export function* findWholeBatch(file: FileWindow, start: number, room: OffsetInterval): Steps<number> {
  const bad = file.headerAt(start);
  const claimedEnd = bad ? Math.min(start + bad.sizeBytes, file.sizeBytes) : start;
  let budgetBytes = MAX_READS_PER_BYTE * (file.sizeBytes - start);
  const leadsOut = (position: number): boolean => {
    let at = position;
    for (let header = file.headerAt(at); header && at < claimedEnd; header = file.headerAt(at)) at += header.sizeBytes;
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
    const header = file.headerAt(position);
    if (!header || !isWithin(header, room) || position + header.sizeBytes > file.sizeBytes) continue;
    if (budgetBytes < 0 && position < claimedEnd) continue;
    if (budgetBytes < -MAX_READS_PER_BYTE * file.sizeBytes) break;
    budgetBytes -= header.sizeBytes;
    if (file.isWhole(position, header) && (position >= claimedEnd || leadsOut(position))) return position;
    yield;
  }
  return file.sizeBytes;
}

/** A compressed message in format v0 or v1 names only its last offset. */
export function trueBaseOf(file: FileWindow, { position, header }: LocatedBatch): number {
  if (!isLegacy(header.magic) || header.sizeBytes > MAX_INFLATED_BYTES) return header.baseOffset;
  try {
    return exactHeader(file.view(position, header.sizeBytes), header).baseOffset;
  } catch (error) {
    if (error instanceof KlammError) return header.baseOffset;
    throw error;
  }
}
