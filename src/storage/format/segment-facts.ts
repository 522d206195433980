import type { Disk } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from './file-names.ts';

/** What a closed segment's files must be read to learn. */
export interface SegmentFacts {
  sizeBytes: number;
  maxTimestamp: number;
  firstBatchTimestamp: number;
  modifiedMs: number;
  /** Known only for a segment that has been active since this start. */
  firstWriteMs?: number;
}

/** The `.log` comes last, so that a failure leaves no segment behind. Nothing is synced. */
export function writeEmptySegment(disk: Disk, dir: string, baseOffset: number): void {
  for (const kind of ['.index', '.timeindex', '.log'] as const) writeFile(disk, pathOf(dir, baseOffset, kind), '');
}

export function emptyFacts(modifiedMs: number): SegmentFacts {
  return { sizeBytes: 0, maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs };
}
