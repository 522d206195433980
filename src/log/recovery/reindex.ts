import type { Disk } from '../../platform/disk.ts';
import { writeFile } from '../../platform/files.ts';
import type { Job, Steps } from '../../platform/jobs.ts';
import { type FileKind, pathOf } from '../file-names.ts';
import { corruptBatch, type SegmentFacts } from '../segment.ts';
import { inspectSegment } from './inspect.ts';
import { type Scan, scanSegment } from './scan.ts';

const INDEX_KINDS = ['.index', '.timeindex'] as const;

const stagedPath = (folder: string, baseOffset: number, kind: FileKind): string =>
  `${pathOf(folder, baseOffset, kind)}.tmp`;

/** Writes a scan's indexes beside the present ones, so that a crash leaves either whole. */
export function stageIndexes(disk: Disk, folder: string, baseOffset: number, scan: Scan): void {
  for (const kind of INDEX_KINDS) {
    const path = stagedPath(folder, baseOffset, kind);
    writeFile(disk, path, kind === '.index' ? scan.offsetIndex : scan.timeIndex);
    disk.sync(path);
  }
}

export function installIndexes(disk: Disk, folder: string, baseOffset: number): void {
  for (const kind of INDEX_KINDS) disk.rename(stagedPath(folder, baseOffset, kind), pathOf(folder, baseOffset, kind));
}

export function discardIndexes(disk: Disk, folder: string, baseOffset: number): void {
  for (const kind of INDEX_KINDS) disk.remove(stagedPath(folder, baseOffset, kind));
}

export interface Inspection {
  baseOffset: number;
  facts: SegmentFacts;
  /** New indexes wait for `installIndexes`. */
  isStaged: boolean;
  /** The batches themselves are damaged, so the indexes were left alone. */
  damage: string | undefined;
}

interface InspectInput {
  folder: string;
  baseOffsets: number[];
  indexIntervalBytes: number;
  /** Rebuild the indexes even if their ends look right. */
  distrusts: boolean;
}

/** Learns the facts of closed segments, and rebuilds indexes that are bad. */
export const inspectJob: Job<InspectInput, void, Inspection> = {
  name: 'inspect',
  *run({ folder, baseOffsets, indexIntervalBytes, distrusts }, { disk, report }) {
    for (const baseOffset of baseOffsets) {
      const state = distrusts ? undefined : inspectSegment(disk, folder, baseOffset);
      if (state) report({ baseOffset, facts: state.facts, isStaged: false, damage: undefined });
      else report(yield* reindex(disk, folder, baseOffset, indexIntervalBytes));
      yield;
    }
  },
};

export function* reindex(
  disk: Disk,
  folder: string,
  baseOffset: number,
  indexIntervalBytes: number,
): Steps<Inspection> {
  const scan = yield* scanSegment(disk, {
    folder,
    baseOffset,
    indexIntervalBytes,
    fromOffset: 0,
    checkFromOffset: Infinity,
  });
  if (!scan.damage) {
    stageIndexes(disk, folder, baseOffset, scan);
    return { baseOffset, facts: scan.facts, isStaged: true, damage: undefined };
  }
  const path = pathOf(folder, baseOffset, '.log');
  // The records beyond the damage may be as new as the file.
  const maxTimestamp = Math.max(scan.facts.maxTimestamp, scan.facts.modifiedMs);
  const facts = { ...scan.facts, sizeBytes: disk.stat(path)?.sizeBytes ?? 0, maxTimestamp };
  return { baseOffset, facts, isStaged: false, damage: corruptBatch(path, scan.facts.sizeBytes, scan.damage).message };
}
