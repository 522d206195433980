// Reads records from a partition's files, which it opens only for reading.

import type { Fetched } from '../../client/fetch.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { findByTime } from '../../record/search.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type AbortedTransaction, decodeAborted } from '../../storage/format/txn-index.ts';
import { CheckingCursor } from '../../storage/scan/checking-cursor.ts';
import { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { positionBefore, walkBatches } from './segment-walk.ts';
import { dirOf, type PartitionView, segmentIndexOf } from './view.ts';

/** Walks the segments from the one that holds `offset` on, until `visit` returns false. */
function walkFrom(disk: Disk, view: PartitionView, offset: number, visit: Parameters<typeof walkBatches>[2]): void {
  const dir = dirOf(view);
  let goesOn = true;
  for (const { baseOffset, sizeBytes } of view.log.segments.slice(segmentIndexOf(view.log, offset))) {
    if (sizeBytes === 0) continue;
    const fromPosition = positionBefore(disk, { dir, baseOffset }, offset);
    const steps = walkBatches(disk, { dir, baseOffset, fromPosition, toPosition: sizeBytes }, (header, cursor) => {
      goesOn = header.lastOffset < offset || visit(header, cursor) !== false;
      return goesOn;
    });
    const { damage } = runToEnd(steps);
    if (!goesOn) return;
    if (damage) throw new KlammError('KLAMM_CORRUPT_BATCH', `${damage} Run \`klamm verify\`.`);
  }
}

/** Those whose markers come at `offset` or later, as far as they can bear on what lies before `endOffset`. */
function abortedFrom(disk: Disk, view: PartitionView, offset: number, endOffset: number): AbortedTransaction[] {
  const found: AbortedTransaction[][] = [];
  for (const { baseOffset } of view.log.segments.slice(segmentIndexOf(view.log, offset))) {
    const all = decodeAborted(readFile(disk, pathOf(dirOf(view), baseOffset, '.txnindex')));
    found.push(all.filter(({ firstOffset, markerOffset }) => markerOffset >= offset && firstOffset < endOffset));
    if (all.some(({ lastStableOffset }) => lastStableOffset >= endOffset)) break;
  }
  return found.flat();
}

export function fetchFromFiles(disk: Disk, view: PartitionView, offset: number, maxBytes: number): Fetched {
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
    // The next read begins there, and says why it cannot go on.
    if (batches.length === 0) throw error;
  }
  return {
    errorCode: 0,
    lastStableOffset: view.log.lastStableOffset,
    abortedTransactions: hasTransactions ? abortedFrom(disk, view, offset, endOffset) : [],
    records: Buffer.concat(batches),
  };
}

export function searchFilesByTime(disk: Disk, view: PartitionView, timeMs: number): number | undefined {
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

const WINDOW_BYTES = 1024 * 1024;

/** Visits the committed batches in order, for `klamm keys`. Damage ends a segment early, and is added to `caveats`. */
export function readCommitted(
  disk: Disk,
  view: PartitionView,
  caveats: Set<string>,
  visit: (bytes: Buffer, header: BatchHeader) => void,
): void {
  const { segments, logStartOffset } = view.log;
  const dir = dirOf(view);
  const upcoming = segments
    .flatMap(({ baseOffset }) => decodeAborted(readFile(disk, pathOf(dir, baseOffset, '.txnindex'))))
    .sort((a, b) => b.firstOffset - a.firstOffset);
  /** For each producer, the marker of its latest aborted transaction that has begun. */
  const abortedUntil = new Map<number, number>();
  const isCommitted = ({ attributes, producerId, lastOffset }: BatchHeader): boolean => {
    for (let next = upcoming.at(-1); next && next.firstOffset <= lastOffset; next = upcoming.at(-1)) {
      abortedUntil.set(next.producerId, next.markerOffset);
      upcoming.pop();
    }
    if (attributes & Attribute.control) return false;
    return !(attributes & Attribute.transactional) || lastOffset > (abortedUntil.get(producerId) ?? -1);
  };

  const window = Buffer.allocUnsafeSlow(WINDOW_BYTES);
  let nextOffset = logStartOffset;
  for (const segment of segments) {
    const { baseOffset, sizeBytes } = segment;
    const path = pathOf(dir, baseOffset, '.log');
    const damaged = (position: number, cause: string): unknown =>
      caveats.add(`${path}, byte ${position}: ${cause}, so the rest of the file is left out. Run \`klamm verify\`.`);
    if (sizeBytes === 0) continue;
    if (!disk.stat(path)) {
      caveats.add(`The broker removed segments of ${dir} during the reading. Run the command again.`);
      continue;
    }
    const file = disk.open(path, 'read');
    const cursor = new CheckingCursor(file, segment, { window, derived: new DerivedFiles(disk, dir, segment) });
    try {
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (header.lastOffset < nextOffset) continue;
        nextOffset = header.lastOffset + 1;
        if (isCommitted(header)) visit(cursor.bytes(), header);
      }
      if (cursor.damage) damaged(cursor.position, cursor.damage);
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      damaged(cursor.position, error.message);
    } finally {
      file.close();
    }
  }
}
