import { buildEmptyBatch } from '../../record/build.ts';
import { readHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import { UNKNOWN_END_FILE } from '../format/unknown-end.ts';
import { appendAsFollower } from './append-as-follower.ts';
import type { Log } from './log.ts';

/**
 * Moves the log's end with empty batches. Followers copy them, and a consumer at any of their offsets steps to the next
 * record, where a bare gap would leave both waiting. They have segments of their own, which age by their files' time.
 */
export async function skipOffsets(log: Log, nextOffset: number, leaderEpoch: number): Promise<void> {
  while (log.logEndOffset < nextOffset) {
    const lastOffset = Math.min(nextOffset - 1, log.logEndOffset + MAX_RELATIVE_OFFSET - 1);
    const bytes = buildEmptyBatch(log.logEndOffset, lastOffset, leaderEpoch);
    log.roll();
    appendAsFollower(log, [{ bytes, header: readHeader(bytes, 0) }]);
  }
  log.roll();
  await log.flusher.flushAll();
}

/** The log may take writes again. */
export async function forgetUnknownEnd(log: Log): Promise<void> {
  const { context, dir } = log;
  context.disk.remove(`${dir}/${UNKNOWN_END_FILE}`);
  await context.disk.syncAsync(dir);
  log.unknownEnd = undefined;
}
