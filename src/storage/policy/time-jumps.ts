// A test's jump in time ages the records that a log holds and leaves the clock alone, since real clients stamp new
// records with real time. The summaries that policies read subtract the jumps, so no policy knows of them.
import type { SegmentSummary } from './summary.ts';

/** The records below `endOffset` became `byMs` older. */
export interface TimeJump {
  readonly endOffset: number;
  readonly byMs: number;
}

/** How much older than its timestamp the record at `offset` is. With no offset, the sum of all jumps. */
export function agedByMs(jumps: readonly TimeJump[], offset = -1): number {
  return jumps.reduce((sum, { endOffset, byMs }) => (offset < endOffset ? sum + byMs : sum), 0);
}

/** A segment may span a jump, so its first and its newest time each go by their own offset. */
export function aged(segment: SegmentSummary, jumps: readonly TimeJump[]): SegmentSummary {
  if (jumps.length === 0 || segment.endOffset === segment.baseOffset) return segment;
  const [firstByMs, lastByMs] = [agedByMs(jumps, segment.baseOffset), agedByMs(jumps, segment.endOffset - 1)];
  const earlier = (timestamp: number, byMs: number): number => (timestamp < 0 ? -1 : Math.max(0, timestamp - byMs));
  return {
    ...segment,
    maxTimestamp: earlier(segment.maxTimestamp, lastByMs),
    firstBatchTimestamp: earlier(segment.firstBatchTimestamp, firstByMs),
    modifiedMs: segment.modifiedMs - lastByMs,
    ...(segment.firstWriteMs !== undefined && { firstWriteMs: segment.firstWriteMs - firstByMs }),
  };
}
