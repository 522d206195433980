import type { Disk } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import type { SegmentFacts } from './segment.ts';

/** The `.log` comes last, so that a failure leaves no segment behind. Nothing is synced. */
export function writeEmptySegment(disk: Disk, dir: string, baseOffset: number): void {
  for (const kind of ['.index', '.timeindex', '.log'] as const) writeFile(disk, pathOf(dir, baseOffset, kind), '');
}

export function emptyFacts(modifiedMs: number): SegmentFacts {
  return { sizeBytes: 0, maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs };
}
