import { buildEmptyBatch } from '../record/build.ts';
import { readHeader } from '../record/header.ts';
import { appendCopies } from './append-copies.ts';
import { MAX_RELATIVE_OFFSET } from './index-format.ts';
import type { Log } from './log.ts';
import { UNKNOWN_END_FILE } from './unknown-end.ts';

/**
 * Moves the log's end with empty batches. Followers copy them, and a consumer at any of their offsets steps to the next
 * record, where a bare gap would leave both waiting. They have segments of their own, which age by their files' time.
 */
export async function skipOffsets(log: Log, nextOffset: number, leaderEpoch: number): Promise<void> {
  while (log.endOffset < nextOffset) {
    const lastOffset = Math.min(nextOffset - 1, log.endOffset + MAX_RELATIVE_OFFSET - 1);
    const bytes = buildEmptyBatch(log.endOffset, lastOffset, leaderEpoch);
    log.roll();
    appendCopies(log, [{ bytes, header: readHeader(bytes, 0) }]);
  }
  log.roll();
  await log.flusher.flushAll();
}

/** The log may take writes again. */
export async function forgetUnknownEnd(log: Log): Promise<void> {
  const { context, folder } = log;
  context.disk.remove(`${folder}/${UNKNOWN_END_FILE}`);
  await context.disk.syncAsync(folder);
  log.unknownEnd = undefined;
}
