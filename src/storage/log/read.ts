import type { FileSlice } from '../../platform/disk/file-slice.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { type AbortedTransaction, floorSlot } from '../format/index-format.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import { expectAbortedChecked, mayDoubtAborted } from './aborted-checks.ts';
import { expectChecked, locateChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';

/** A read looks through this many windows of empty batches at most. The next read goes on from there. */
const MAX_EMPTY_WINDOWS = 32;
const emptyWindow = Buffer.allocUnsafeSlow(64 << 10);
/** The latest run of empty batches that a consumer has met in each log. */
const emptyRuns = new WeakMap<Log, OffsetSpan>();

export interface ReadRange {
  offset: number;
  /** No batch at or beyond this offset is read. It must lie between batches. */
  endOffset: number;
  maxBytes: number;
  /** Whether the first batch is given even if it is larger than `maxBytes`. If not, nothing is given. */
  mayExceed: boolean;
  /** Empty batches that would fill the response are left out, since KafkaJS never gets past such a response. */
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
  const { offset, endOffset, maxBytes, mayExceed } = range;
  if (offset >= endOffset) return undefined;
  const { segments } = log;
  for (let index = segments.indexOf(offset); index < segments.all.length; index++) {
    const segment = segments.all[index] as Segment;
    const first = locateChecked(log, segment, offset);
    if (!first) continue;
    const { position, header } = first;
    if (header.recordCount === 0 && range.skipsEmpty) {
      const later = offsetPastEmpty(log, range);
      if (later > header.lastOffset) return readLog(log, { ...range, offset: later, skipsEmpty: false });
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

/** Returns where a read from `offset` should begin in order to reach a record, or to come as near to one as is known. */
function offsetPastEmpty(log: Log, { offset, endOffset, maxBytes }: ReadRange): number {
  const { segments } = log;
  const known = emptyRuns.get(log);
  let run =
    known && known.baseOffset <= offset && offset < known.endOffset ? known : { baseOffset: offset, endOffset: offset };
  // A run that is known is too long for a response.
  let skippedBytes = run === known ? Infinity : 0;
  for (let count = 0; count < MAX_EMPTY_WINDOWS && run.endOffset < endOffset; count++) {
    const segment = segments.at(run.endOffset);
    const isLost = segment.firstGoodOffset(run.endOffset) > run.endOffset;
    if (isLost) break;
    const position = locateChecked(log, segment, run.endOffset)?.position ?? segment.sizeBytes;
    const stop = segment.corruptRangeAfter(position)?.from.position ?? segment.sizeBytes;
    const endPosition = Math.min(stop, position + emptyWindow.length);
    expectChecked(log, segment, position, endPosition);
    segment.data.expectWarm(position, endPosition - position);
    const cursor = new BatchCursor(segment.data, position, stop, emptyWindow);
    let nextOffset = position < stop ? run.endOffset : segments.spanOf(segment).endOffset;
    for (let header = cursor.next(); header && cursor.position + HEADER_BYTES <= endPosition; header = cursor.next()) {
      if (header.baseOffset >= endOffset) break;
      if (header.recordCount > 0) {
        const isInReach = segment === segments.at(offset) && skippedBytes + header.sizeBytes <= maxBytes;
        return isInReach ? offset : header.baseOffset;
      }
      [nextOffset, skippedBytes] = [header.lastOffset + 1, skippedBytes + header.sizeBytes];
    }
    if (nextOffset === run.endOffset) break;
    run = { baseOffset: run.baseOffset, endOffset: nextOffset };
    if (skippedBytes > maxBytes) emptyRuns.set(log, run);
  }
  // With no record in sight, the last empty batch moves a consumer's position on.
  return skippedBytes > maxBytes ? Math.min(run.endOffset, endOffset) - 1 : offset;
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

/** The place of the segment that a read from `offset` has come from. */
export function sourceOf({ segments }: Log, offset: number, read: FileSlice): number {
  let index = segments.indexOf(offset);
  while (segments.all[index]?.data !== read.file) index++;
  return index;
}

function offsetBeyond({ segments }: Log, index: number, read: LogRead): number {
  const segment = segments.all[index] as Segment;
  return segment.offsetAtOrAfter(read.position + read.sizeBytes) ?? segments.endOffsetOf(index);
}
