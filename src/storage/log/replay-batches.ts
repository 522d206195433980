import { whenReady } from '../../platform/disk/not-ready.ts';
import { CheckingCursor } from '../scan/checking-cursor.ts';
import { DerivedFiles } from '../scan/derived-files.ts';
import type { Batch } from './active-segment.ts';
import type { Log } from './log.ts';
import { BadIndex, type Segment } from './segment.ts';

/** The thread is given back after this much. */
const BYTES_PER_STEP = 256 * 1024;
const WINDOW_BYTES = 64 * 1024;

function cursorAt({ segments, context, dir }: Log, index: number, offset: number): CheckingCursor {
  const segment = segments.all[index] as Segment;
  const { baseOffset, sizeBytes } = segment;
  const found = segment.locate(offset);
  // A lookup passes over a first batch whose offset has been lowered.
  const isAtStart = offset <= baseOffset && segment.corruptRanges.length === 0;
  const position = isAtStart ? 0 : (found?.position ?? sizeBytes);
  const nextOffset = Math.max(baseOffset, Math.min(offset, found?.header.baseOffset ?? offset));
  const bounds = { baseOffset, endOffset: segments.endOffsetOf(index), sizeBytes };
  const derived = segment.inherited || segment.wasReindexed ? new DerivedFiles(context.disk, dir, bounds) : undefined;
  const window = Buffer.allocUnsafeSlow(WINDOW_BYTES);
  return new CheckingCursor(segment.data, bounds, { from: { position, nextOffset }, window, derived });
}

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
  const isDone = (): boolean => offset >= Math.min(toOffset, log.logEndOffset);
  const step = (): boolean => {
    log.expectUsable();
    offset = Math.max(offset, log.localLogStartOffset);
    if (!isDone()) {
      const index = log.segments.indexOf(offset);
      const segment = log.segments.all[index] as Segment;
      const cursor = cursorAt(log, index, offset);
      const start = cursor.position;
      const corruptRange = segment.corruptRangeAfter(start)?.from;
      for (let header = cursor.next(); header && cursor.position !== corruptRange?.position; header = cursor.next()) {
        if (cursor.position - start >= BYTES_PER_STEP || isDone()) return false;
        visit({ bytes: cursor.bytes(), header });
        offset = header.lastOffset + 1;
      }
      if (cursor.damage && cursor.position !== corruptRange?.position) throw new BadIndex(segment);
      // The next step is rejected if the corrupt range has cost any offsets.
      offset = corruptRange?.nextOffset ?? log.segments.endOffsetOf(index);
    }
    if (!isDone()) return false;
    atEnd();
    return true;
  };
  const repairingStep = (): boolean => {
    try {
      return step();
    } catch (error) {
      throw log.segments.repair(error);
    }
  };
  while (!(await whenReady(repairingStep))) await log.context.clock.nextTurn();
}
