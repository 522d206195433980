import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, writeFile } from '../../platform/disk/files.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import { type FileKind, pathOf } from '../format/file-names.ts';
import type { SegmentFacts } from '../format/segment-list.ts';
import type { CorruptRange } from '../scan/bounds.ts';
import { inspectSegment } from '../scan/inspect-segment.ts';
import { corruptRangesOf, type Scan, scanSegment } from '../scan/scan-segment.ts';

const INDEX_KINDS = ['.index', '.timeindex'] as const;

const stagedPath = (dir: string, baseOffset: number, kind: FileKind): string => `${pathOf(dir, baseOffset, kind)}.tmp`;

/** Writes a scan's indexes beside the present ones, so that a crash leaves either whole. */
export function stageIndexes(disk: Disk, dir: string, baseOffset: number, scan: Scan): void {
  for (const kind of INDEX_KINDS) {
    const path = stagedPath(dir, baseOffset, kind);
    writeFile(disk, path, kind === '.index' ? scan.offsetIndex : scan.timeIndex);
    disk.sync(path);
  }
}

export function installIndexes(disk: Disk, dir: string, baseOffset: number): void {
  for (const kind of INDEX_KINDS) disk.rename(stagedPath(dir, baseOffset, kind), pathOf(dir, baseOffset, kind));
}

export function discardIndexes(disk: Disk, dir: string, baseOffset: number): void {
  for (const kind of INDEX_KINDS) disk.remove(stagedPath(dir, baseOffset, kind));
}

export interface Inspection {
  baseOffset: number;
  facts: SegmentFacts;
  /** Set if the whole segment was read. */
  rebuilt?: {
    corruptRanges: CorruptRange[];
    /** The offset after the segment's last good batch. */
    nextOffset: number;
    /**
     * Undefined if the indexes wait for `installIndexes`. The files stay unchanged on a full disk, and beside damage.
     */
    indexes: { offsetIndex: Uint8Array; timeIndex: Uint8Array } | undefined;
  };
}

export interface ClosedSegment {
  baseOffset: number;
  endOffset: number;
}

interface InspectInput {
  dir: string;
  segments: ClosedSegment[];
  indexIntervalBytes: number;
  /** The indexes are rebuilt even if their ends look right. */
  distrusts: boolean;
}

/** Learns the facts of closed segments, and rebuilds indexes that are bad. */
export const inspectJob: Job<InspectInput, void, Inspection> = {
  name: 'inspect',
  *run({ dir, segments, indexIntervalBytes, distrusts }, { disk, report }) {
    for (const segment of segments) {
      const state = distrusts ? undefined : inspectSegment(disk, dir, segment.baseOffset);
      if (state) report({ baseOffset: segment.baseOffset, facts: state.facts });
      else report(yield* reindex(disk, dir, segment, indexIntervalBytes));
      yield;
    }
  },
};

export function* reindex(
  disk: Disk,
  dir: string,
  { baseOffset, endOffset }: ClosedSegment,
  indexIntervalBytes: number,
): Steps<Required<Inspection>> {
  const options = { dir, baseOffset, endOffset, indexIntervalBytes, fromOffset: 0, keptBelowOffset: Infinity };
  const scan = yield* scanSegment(disk, options);
  const sizeBytes = disk.stat(pathOf(dir, baseOffset, '.log'))?.sizeBytes ?? 0;
  const corruptRanges = corruptRangesOf(scan, sizeBytes, endOffset);
  const { nextOffset } = scan;
  if (corruptRanges.length === 0 && ifThereIsRoom(() => stageIndexes(disk, dir, baseOffset, scan))) {
    return { baseOffset, facts: scan.facts, rebuilt: { corruptRanges, nextOffset, indexes: undefined } };
  }
  discardIndexes(disk, dir, baseOffset);
  // The records that cannot be read may be as new as the file.
  const hasLost = corruptRanges.some(({ from, to }) => from.nextOffset < to.nextOffset);
  const maxTimestamp = Math.max(scan.facts.maxTimestamp, hasLost ? scan.facts.modifiedMs : NO_TIMESTAMP);
  const indexes = { offsetIndex: scan.offsetIndex, timeIndex: scan.timeIndex };
  return {
    baseOffset,
    facts: { ...scan.facts, sizeBytes, maxTimestamp },
    rebuilt: { corruptRanges, nextOffset, indexes },
  };
}
