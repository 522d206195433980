import type { Disk } from '../../platform/disk.ts';
import { writeFile } from '../../platform/files.ts';
import type { Job, Steps } from '../../platform/jobs.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import type { Flaw } from '../checks/flaw.ts';
import { type FileKind, pathOf } from '../file-names.ts';
import { ifThereIsRoom } from '../full-disk.ts';
import type { SegmentFacts } from '../segment.ts';
import { inspectSegment } from './inspect.ts';
import { flawsOf, type Scan, scanSegment } from './scan.ts';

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
  /** Set if the whole segment was read. */
  rebuilt?: {
    flaws: Flaw[];
    /** After its last good batch. */
    nextOffset: number;
    /** Undefined if they wait for `installIndexes`. The files stay as they are on a full disk, and beside damage. */
    indexes: { offsetIndex: Uint8Array; timeIndex: Uint8Array } | undefined;
  };
}

export interface ClosedSegment {
  baseOffset: number;
  endOffset: number;
}

interface InspectInput {
  folder: string;
  segments: ClosedSegment[];
  indexIntervalBytes: number;
  /** Rebuild the indexes even if their ends look right. */
  distrusts: boolean;
}

/** Learns the facts of closed segments, and rebuilds indexes that are bad. */
export const inspectJob: Job<InspectInput, void, Inspection> = {
  name: 'inspect',
  *run({ folder, segments, indexIntervalBytes, distrusts }, { disk, report }) {
    for (const segment of segments) {
      const state = distrusts ? undefined : inspectSegment(disk, folder, segment.baseOffset);
      if (state) report({ baseOffset: segment.baseOffset, facts: state.facts });
      else report(yield* reindex(disk, folder, segment, indexIntervalBytes));
      yield;
    }
  },
};

export function* reindex(
  disk: Disk,
  folder: string,
  { baseOffset, endOffset }: ClosedSegment,
  indexIntervalBytes: number,
): Steps<Required<Inspection>> {
  const options = { folder, baseOffset, endOffset, indexIntervalBytes, fromOffset: 0, keptBelowOffset: Infinity };
  const scan = yield* scanSegment(disk, options);
  const sizeBytes = disk.stat(pathOf(folder, baseOffset, '.log'))?.sizeBytes ?? 0;
  const flaws = flawsOf(scan, sizeBytes, endOffset);
  const { nextOffset } = scan;
  if (flaws.length === 0 && ifThereIsRoom(() => stageIndexes(disk, folder, baseOffset, scan))) {
    return { baseOffset, facts: scan.facts, rebuilt: { flaws, nextOffset, indexes: undefined } };
  }
  discardIndexes(disk, folder, baseOffset);
  // The records that cannot be read may be as new as the file.
  const hasLost = flaws.some(({ from, to }) => from.nextOffset < to.nextOffset);
  const maxTimestamp = Math.max(scan.facts.maxTimestamp, hasLost ? scan.facts.modifiedMs : NO_TIMESTAMP);
  const indexes = { offsetIndex: scan.offsetIndex, timeIndex: scan.timeIndex };
  return { baseOffset, facts: { ...scan.facts, sizeBytes, maxTimestamp }, rebuilt: { flaws, nextOffset, indexes } };
}
