// The places in a segment that every scan speaks of: its bounds, its batches and its corrupt ranges.
import { KlammError } from '../../platform/errors.ts';
import type { BatchHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';

const MAX_DESCRIBED_CORRUPT_RANGES = 10;

/** A place between two batches. */
export interface Boundary {
  position: number;
  /** No batch from here on begins below this offset. */
  nextOffset: number;
}

export interface LocatedBatch {
  position: number;
  header: BatchHeader;
}

/** The offsets that a batch may have: from `first`, and below `limit`. */
export interface OffsetInterval {
  first: number;
  limit: number;
}

/** What is known of a segment without reading it. */
export interface SegmentBounds {
  baseOffset: number;
  /** The next segment's base offset, or Infinity. */
  endOffset: number;
  sizeBytes: number;
  /** Set for a log's last segment: an offset at which the log is known to have ended at some time. */
  flushedOffset?: number | undefined;
  /** Nothing was written after `flushedOffset` was saved. */
  stoppedCleanly?: boolean | undefined;
  /** The log has no gaps, since it was never compacted and follows no leader. It counts only with `flushedOffset`. */
  isDense?: boolean | undefined;
}

/** All of the segment's offsets must lie below this. */
export function limitOf({ baseOffset, endOffset }: SegmentBounds): number {
  return Math.min(endOffset, baseOffset + MAX_RELATIVE_OFFSET + 1, Number.MAX_SAFE_INTEGER);
}

export const offsetCountOf = ({ baseOffset, lastOffset }: BatchHeader): number => lastOffset - baseOffset + 1;

export function isWithin({ baseOffset, lastOffset }: BatchHeader, { first, limit }: OffsetInterval): boolean {
  return baseOffset >= first && lastOffset >= baseOffset && lastOffset < limit;
}

/** Bytes of a segment that hold no good batch, and the offsets that they may have held. */
export interface CorruptRange {
  from: Boundary;
  to: Boundary;
  cause: string;
}

/** A badly damaged segment must not flood the broker's log. */
export function describeCorruptRanges(path: string, corruptRanges: readonly CorruptRange[]): string[] {
  const lines = corruptRanges
    .slice(0, MAX_DESCRIBED_CORRUPT_RANGES)
    .map((corruptRange) => describeCorruptRange(path, corruptRange));
  const more = corruptRanges.length - lines.length;
  return more > 0 ? [...lines, `${path} is damaged in ${more} more places, which \`klamm verify\` lists.`] : lines;
}

export function describeCorruptRange(path: string, { from, to, cause }: CorruptRange): string {
  const [first, last] = [from.nextOffset, to.nextOffset - 1];
  const offsets = first === last ? `Offset ${first}` : `Offsets ${first} to ${last}`;
  const loss = last < first ? 'No offset is missing' : `${offsets} cannot be read`;
  return `${path}, byte ${from.position}: ${cause}. ${loss}. Restore the file from a copy, or run \`klamm verify --repair\`.`;
}

export function corruptBatch(path: string, position: number, cause: string): KlammError {
  return new KlammError('KLAMM_CORRUPT_BATCH', `${path}, byte ${position}: ${cause}.`);
}
