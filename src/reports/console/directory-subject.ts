import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { type JobRunner, runToEnd } from '../../platform/threads/jobs.ts';
import { Attribute } from '../../record/header.ts';
import { findByTime } from '../../record/search.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type AbortedTransaction, decodeAborted } from '../../storage/format/txn-index.ts';
import type { DirectorySource } from '../directory/source.ts';
import { positionBefore, walkBatches } from '../segment-walk.ts';
import { dirOf } from '../source-parts.ts';
import { type PartitionView, segmentIndexOf } from '../view.ts';
import type { Subject } from './subject.ts';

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

/** It opens files only to read them. Nobody else waits for this thread. */
export function directorySubject(source: DirectorySource, disk: Disk, runner: JobRunner): Subject {
  return {
    source,
    image: source.image,
    runner,
    async read(view, offset, maxBytes) {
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
    },
    firstReadableOffset: ({ log }) => log.logStartOffset,
    async offsetAt(view, timeMs) {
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
    },
    remoteObjects: () => [],
    readGroupStates: async () => new Map(),
    bytesWrittenTo: () => null,
  };
}
