import type { FileSlice } from '../../platform/disk/file-slice.ts';
import { isFiller } from '../../record/build.ts';
import { type AbortedTransaction, floorSlot } from '../format/index-format.ts';
import { expectAbortedChecked, mayDoubtAborted } from './aborted-checks.ts';
import { expectChecked, locateChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';

/** A read looks past at most this many fillers. */
const MAX_EMPTY_BATCHES = 1000;

export interface ReadRange {
  offset: number;
  /** No batch at or beyond this offset is read. It must lie between batches. */
  endOffset: number;
  maxBytes: number;
  /** Whether the first batch is given even if it is larger than `maxBytes`. If not, nothing is given. */
  mayExceed: boolean;
  /** Fillers at a segment's end are left out if records follow. KafkaJS never gets past a response of only fillers. */
  skipsEmpty?: boolean;
}

export interface LogRead extends FileSlice {
  /** Waiting would add nothing, since later records are in another segment. */
  readonly isFromClosedSegment: boolean;
}

/**
 * Returns bytes of one segment, from the first batch that reaches `offset` up to the limit, even in mid-batch. They end
 * before any damage. The result is undefined if there are none. May throw NotReady.
 */
export function readLog(log: Log, range: ReadRange): LogRead | undefined {
  const { endOffset, maxBytes, mayExceed } = range;
  let { offset } = range;
  if (offset >= endOffset) return undefined;
  const { segments } = log;
  for (let index = segments.indexOf(offset); index < segments.all.length; index++) {
    const segment = segments.all[index] as Segment;
    const first = locateChecked(log, segment, offset);
    if (!first) continue;
    const { position, header } = first;
    if (isFiller(header) && range.skipsEmpty && offset === range.offset) {
      offset = offsetPastEmpty(log, index, offset, endOffset);
      if (offset >= segments.endOffsetOf(index)) continue;
    }
    if (header.baseOffset >= endOffset || (header.sizeBytes > maxBytes && !mayExceed)) return undefined;
    const corruptRange = segment.corruptRangeAfter(position)?.from;
    const stopsEarly = endOffset < (corruptRange?.nextOffset ?? segments.endOffsetOf(index));
    const stop = stopsEarly ? locateChecked(log, segment, endOffset) : corruptRange;
    const leftBytes = (stop?.position ?? segment.sizeBytes) - position;
    const sizeBytes = Math.min(leftBytes, Math.max(maxBytes, header.sizeBytes));
    expectChecked(log, segment, position, position + sizeBytes);
    segment.data.expectWarm(position, sizeBytes);
    return { file: segment.data, position, sizeBytes, isFromClosedSegment: segment !== segments.active };
  }
  return undefined;
}

/** Returns the offset of the next record, or `offset` if there is none yet. */
function offsetPastEmpty(log: Log, fromIndex: number, offset: number, endOffset: number): number {
  let [index, next] = [fromIndex, offset];
  for (let count = 0; count < MAX_EMPTY_BATCHES && index < log.segments.all.length; count++) {
    if (next >= endOffset) break;
    const header = locateChecked(log, log.segments.all[index] as Segment, next)?.header;
    if (!header) index++;
    else if (isFiller(header)) next = header.lastOffset + 1;
    else return index > fromIndex && header.baseOffset < endOffset ? header.baseOffset : offset;
  }
  return offset;
}

/** Returns the aborted transactions with records in `read`, and perhaps a few later ones. May throw NotReady. */
export function abortedWithin(log: Log, offset: number, read: LogRead): AbortedTransaction[] {
  const { segments } = log;
  const aborted: AbortedTransaction[] = [];
  const source = sourceOf(log, offset, read);
  let endOffset: number | undefined;
  if (mayDoubtAborted(log, offset, segments.all[source] as Segment)) {
    endOffset = offsetBeyond(log, source, read);
    expectAbortedChecked(log, offset, endOffset);
  }
  const next = (index: number): number => segments.outline.nextAborting(index);
  for (let index = next(segments.indexOf(offset)); index < segments.all.length; index = next(index + 1)) {
    const segment = segments.all[index] as Segment;
    if (!segment.hasAborted) continue;
    endOffset ??= offsetBeyond(log, source, read);
    const all = segment.readAborted();
    const byMarker = { count: all.length, keyAt: (slot: number) => all[slot]?.markerOffset ?? 0 };
    for (let slot = floorSlot(byMarker, offset - 1) + 1; slot < all.length; slot++) {
      const transaction = all[slot] as AbortedTransaction;
      if (transaction.firstOffset < endOffset) aborted.push(transaction);
      // Every transaction that began before the read's end had ended by this marker.
      if (transaction.lastStableOffset >= endOffset) return aborted;
    }
  }
  return aborted;
}

function sourceOf({ segments }: Log, offset: number, read: LogRead): number {
  let index = segments.indexOf(offset);
  while (segments.all[index]?.data !== read.file) index++;
  return index;
}

function offsetBeyond({ segments }: Log, index: number, read: LogRead): number {
  const segment = segments.all[index] as Segment;
  return segment.offsetAtOrAfter(read.position + read.sizeBytes) ?? segments.endOffsetOf(index);
}
