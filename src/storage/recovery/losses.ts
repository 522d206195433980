// Compares a partition's directory with its list of segments, when a log is opened.

import type { Disk } from '../../platform/disk/disk.ts';
import { pathOf } from '../format/file-names.ts';
import {
  isExpected,
  type ListedSegment,
  listedAsBegun,
  listedAsItIs,
  readSegmentList,
  type SegmentListing,
  writeEmptySegment,
  writeSegmentList,
} from '../format/segment-list.ts';

/** A directory's list, and the bases of the segments that differ from it. */
export interface Losses {
  readonly listed: SegmentListing;
  /** These segments lack bytes. A segment that was gone is an empty file now, so its offsets keep their place. */
  readonly short: number[];
  /** Something has written to these segments, or they are copies. They may be whole. */
  readonly changed: number[];
  /** An empty file has been made for a segment that was gone. */
  readonly hasReplaced: boolean;
  /** The last of the listed segments has been appended to. */
  readonly hasGrown: boolean;
}

export function findLosses(disk: Disk, dir: string, bases: readonly number[], logStartOffset: number): Losses {
  const saved = readSegmentList(disk, dir);
  const present = new Set(bases);
  const gone = new Set<number>();
  const segments = saved.segments.flatMap((entry) => {
    const { baseOffset, sizeBytes } = entry;
    if (present.has(baseOffset)) return entry;
    if (!isExpected(entry, logStartOffset)) return [];
    gone.add(baseOffset);
    // The empty file that takes its place must count as short at every start.
    return { ...entry, sizeBytes: Math.max(1, sizeBytes) };
  });
  const listed = { ...saved, segments };
  if (gone.size > 0) writeSegmentList(disk, dir, { ...listed, hasLosses: true });
  const losses = {
    listed,
    short: [] as number[],
    changed: [] as number[],
    hasReplaced: gone.size > 0,
    hasGrown: false,
  };
  for (const entry of segments) {
    const { baseOffset } = entry;
    if (gone.has(baseOffset)) standIn(disk, dir, entry);
    const { sizeBytes, modifiedMs } = listedAsItIs(disk, dir, entry);
    const mayHaveGrown = entry === segments.at(-1) || entry.sizeBytes === 0;
    losses.hasGrown = sizeBytes > entry.sizeBytes;
    if (sizeBytes < entry.sizeBytes) losses.short.push(baseOffset);
    else if (sizeBytes > entry.sizeBytes ? !mayHaveGrown : sizeBytes > 0 && modifiedMs !== entry.modifiedMs) {
      losses.changed.push(baseOffset);
    }
  }
  return losses;
}

/**
 * The segments of an unclosed log that nothing has shown to be whole: the list does not cover what was written since it
 * was saved, and recovery skips what was flushed.
 */
export function unverifiedOffsets(
  disk: Disk,
  dir: string,
  { listed: { segments } }: Losses,
  { baseOffsets, recoveryPoint }: { baseOffsets: readonly number[]; recoveryPoint: number },
): number[] {
  const last = segments.at(-1);
  // A log with no list is as the last program left it, and only its last segment was being written.
  const fromOffset = last?.baseOffset ?? baseOffsets.findLast((offset) => offset < recoveryPoint) ?? 0;
  const isAsListed = (offset: number): boolean =>
    offset === last?.baseOffset && listedAsItIs(disk, dir, last).sizeBytes === last.sizeBytes;
  // Amid a swap, the cleaner has taken its segments off the list, or lists them with no size.
  const listedOffsets = new Set(segments.flatMap(({ baseOffset, sizeBytes }) => (sizeBytes > 0 ? baseOffset : [])));
  const isUncovered = (offset: number): boolean => offset >= fromOffset || (!!last && !listedOffsets.has(offset));
  return baseOffsets.filter((offset) => isUncovered(offset) && offset < recoveryPoint && !isAsListed(offset));
}

/** Writes an empty segment for a lost one. It gets the lost file's time, since retention goes by that. */
export function standIn(disk: Disk, dir: string, { baseOffset, modifiedMs }: ListedSegment): void {
  writeEmptySegment(disk, dir, baseOffset);
  if (modifiedMs > 0) disk.setModified(pathOf(dir, baseOffset, '.log'), modifiedMs);
}

/** The list for a log that has been loaded. It gains the flushed segments that it lacked, as after Kafka has run. */
export function completeList(
  disk: Disk,
  dir: string,
  { listed, short }: Losses,
  log: { baseOffsets: readonly number[]; recoveryPoint: number; endOffset: number },
): SegmentListing {
  const { baseOffsets, recoveryPoint, endOffset: logEndOffset } = log;
  const known = new Map(listed.segments.map((entry) => [entry.baseOffset, entry]));
  const segments = baseOffsets.flatMap((baseOffset, index) => {
    const [entry, endOffset = Infinity] = [known.get(baseOffset), baseOffsets[index + 1]];
    if (baseOffset > recoveryPoint || (baseOffset === 0 && endOffset === Infinity)) return entry ?? [];
    if (endOffset > recoveryPoint) return entry ?? listedAsBegun(baseOffset);
    if (entry?.endOffset === endOffset) return entry;
    const found = listedAsItIs(disk, dir, { baseOffset, endOffset });
    return entry && found.sizeBytes <= entry.sizeBytes ? { ...entry, endOffset } : found;
  });
  const holes = listed.holes.filter((span) => span.endOffset > (baseOffsets[0] ?? 0) && span.endOffset <= logEndOffset);
  const complete = {
    ...listed,
    segments,
    holes,
    ...((listed.hasLosses || short.length > 0) && { hasLosses: short.length > 0 }),
  };
  if (JSON.stringify(complete) !== JSON.stringify(listed)) writeSegmentList(disk, dir, complete);
  return complete;
}
