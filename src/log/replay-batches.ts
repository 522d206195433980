import { whenReady } from '../platform/not-ready.ts';
import { hasValidChecksum } from '../record/header.ts';
import type { Batch } from './active-segment.ts';
import { BatchCursor } from './batch-cursor.ts';
import type { Log } from './log.ts';
import { BadIndex, type Segment } from './segment.ts';

/** The thread is given back after this much. */
const BYTES_PER_STEP = 256 * 1024;
const WINDOW_BYTES = 64 * 1024;

/**
 * Shows each batch once, in order, with borrowed bytes. `atEnd` is called in the same turn as the last is seen, so no
 * append can come between them. Only an offset is carried from one step to the next.
 */
export async function replayBatches(
  log: Log,
  visit: (batch: Batch) => void,
  atEnd: () => void,
  { fromOffset = 0, toOffset = Infinity } = {},
): Promise<void> {
  let offset = fromOffset;
  const isDone = (): boolean => offset >= Math.min(toOffset, log.endOffset);
  const step = (): boolean => {
    log.expectUsable();
    offset = Math.max(offset, log.startOffset);
    if (!isDone()) {
      const index = log.segments.indexOf(offset);
      const segment = log.segments.all[index] as Segment;
      const start = segment.locate(offset)?.position ?? segment.sizeBytes;
      const flaw = segment.flawAfter(start)?.from;
      const cursor = new BatchCursor(
        segment.data,
        start,
        flaw?.position ?? segment.sizeBytes,
        Buffer.allocUnsafeSlow(WINDOW_BYTES),
      );
      for (let header = cursor.next(); header; header = cursor.next()) {
        if (cursor.position - start >= BYTES_PER_STEP || isDone()) return false;
        const bytes = cursor.bytes();
        if (!hasValidChecksum(bytes)) throw new BadIndex(segment);
        visit({ bytes, header });
        offset = header.lastOffset + 1;
      }
      if (cursor.damage) throw new BadIndex(segment);
      // The next step is refused if the flaw has cost any offsets.
      offset = flaw?.nextOffset ?? log.segments.endOffsetOf(index);
    }
    if (!isDone()) return false;
    atEnd();
    return true;
  };
  const mendingStep = (): boolean => {
    try {
      return step();
    } catch (error) {
      throw log.segments.mend(error);
    }
  };
  while (!(await whenReady(mendingStep))) await log.context.clock.nextTurn();
}
