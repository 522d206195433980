// Reads records from a partition's files, which it opens only for reading.

import type { Fetched } from '../../client/fetch.ts';
import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { findByTime } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { findAborted, readTxnIndex } from '../../storage/format/index-format.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import { afterSwaps } from '../../storage/scan/partition-files.ts';
import { positionBefore, walkBatches } from './segment-walk.ts';
import { dirOf, type PartitionView, segmentIndexOf } from './view.ts';

/** Walks the segments from the one that holds `offset` on, until `visit` returns false. */
function walkFrom(
  disk: ReadableDisk,
  view: PartitionView,
  offset: number,
  visit: Parameters<typeof walkBatches>[2],
): void {
  const place = { dir: dirOf(view), swapPaths: view.swapPaths };
  let goesOn = true;
  for (const { baseOffset, sizeBytes } of view.log.segments.slice(segmentIndexOf(view.log, offset))) {
    if (sizeBytes === 0) continue;
    const fromPosition = positionBefore(disk, { ...place, baseOffset }, offset);
    const steps = walkBatches(disk, { ...place, baseOffset, fromPosition, toPosition: sizeBytes }, (header, cursor) => {
      goesOn = header.lastOffset < offset || visit(header, cursor) !== false;
      return goesOn;
    });
    const { damage } = runToEnd(steps);
    if (!goesOn) return;
    if (damage) throw new KlammError('KLAMM_CORRUPT_BATCH', `${damage} Run \`klamm verify\`.`);
  }
}

export function fetchFromFiles(disk: ReadableDisk, view: PartitionView, offset: number, maxBytes: number): Fetched {
  const batches: Buffer[] = [];
  let [sizeBytes, endOffset, hasTransactions] = [0, offset, false];
  try {
    walkFrom(disk, view, offset, (header, cursor) => {
      batches.push(Buffer.from(cursor.bytes()));
      sizeBytes += header.sizeBytes;
      endOffset = header.lastOffset + 1;
      hasTransactions ||= (header.attributes & Attribute.transactional) !== 0;
      return sizeBytes < maxBytes;
    });
  } catch (error) {
    // The next fetch begins at the damage, and reports it.
    if (batches.length === 0) throw error;
  }
  const later = hasTransactions ? view.log.segments.slice(segmentIndexOf(view.log, offset)) : [];
  const [files, bases] = [afterSwaps(disk, view.swapPaths), later.map(({ baseOffset }) => baseOffset)];
  return {
    errorCode: 0,
    lastStableOffset: view.log.lastStableOffset,
    abortedTransactions: findAborted(files, dirOf(view), bases, { fromOffset: offset, endOffset }),
    records: Buffer.concat(batches),
  };
}

export function searchFilesByTime(disk: ReadableDisk, view: PartitionView, timeMs: number): number | undefined {
  const { segments, logStartOffset } = view.log;
  const first = segments.find(({ maxTimestamp }) => maxTimestamp >= timeMs);
  let offset: number | undefined;
  if (first) {
    walkFrom(disk, view, Math.max(first.baseOffset, logStartOffset), (header, cursor) => {
      if (header.maxTimestamp >= timeMs) offset = findByTime(cursor.bytes(), timeMs, logStartOffset)?.offset;
      return offset === undefined;
    });
  }
  return offset;
}

/**
 * Gives the batches of records in order, for `klamm keys`, also those below the log start offset. Each is valid until the
 * next. Damage ends a segment early, and is added to `caveats`.
 */
export function* storedBatches(
  disk: ReadableDisk,
  view: PartitionView,
  caveats: Set<string>,
): Generator<{ bytes: Buffer; header: BatchHeader; isAborted: boolean; path: string }> {
  const { segments } = view.log;
  const dir = dirOf(view);
  const files = afterSwaps(disk, view.swapPaths);
  const aborted = new AbortedFilter(segments.flatMap(({ baseOffset }) => readTxnIndex(files, dir, baseOffset)));
  let nextOffset = 0;
  for (const segment of segments) {
    const { baseOffset, sizeBytes } = segment;
    const path = pathOf(dir, baseOffset, '.log');
    const damaged = (position: number, cause: string): unknown =>
      caveats.add(`${path}, byte ${position}: ${cause}, so the rest of the file is left out. Run \`klamm verify\`.`);
    if (sizeBytes === 0) continue;
    if (!files.stat(path)) {
      caveats.add(`The broker removed segments of ${dir} during the reading. Run the command again.`);
      continue;
    }
    const cursor = CheckingCursor.open(files, dir, segment);
    try {
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (header.lastOffset < nextOffset) continue;
        nextOffset = header.lastOffset + 1;
        const isAborted = aborted.hides(header, cursor);
        if (!(header.attributes & Attribute.control)) yield { bytes: cursor.bytes(), header, isAborted, path };
      }
      if (cursor.damage) damaged(cursor.position, cursor.damage);
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      damaged(cursor.position, error.message);
    } finally {
      cursor.close();
    }
  }
}
