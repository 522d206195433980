import { KlammError } from '../../platform/errors.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { buildEmptyBatch } from '../../record/build.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type Batch, type BatchHeader, hasValidChecksum, readHeader } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import { UNKNOWN_END_FILE } from '../format/unknown-end.ts';
import { writeMarker } from './append.ts';
import type { Log } from './log.ts';

function corrupt(offset: number, fault: string): KlammError {
  return new KlammError('KLAMM_CORRUPT_BATCH', `The leader's batch at offset ${offset} ${fault}.`);
}

/**
 * The whole batches in what a leader has sent from `offset` on, checked. The first may begin below that. They end
 * before one from after `leaderEpoch`: the sender has been deposed, and its file has changed while it was being sent.
 */
export function checkedFollowerBatches(records: Buffer, offset: number, leaderEpoch: number): Batch[] {
  const batches: Batch[] = [];
  const cursor = BatchCursor.over(records);
  let next = offset;
  for (let header = cursor.next(); header; header = cursor.next()) {
    const bytes = cursor.bytes();
    if (!hasValidChecksum(bytes)) throw corrupt(next, 'does not match its checksum');
    if (header.leaderEpoch > leaderEpoch) break;
    const isInOrder =
      header.lastOffset >= Math.max(next, header.baseOffset) && (batches.length === 0 || header.baseOffset >= next);
    if (!isInOrder || !Number.isSafeInteger(header.lastOffset + 1)) throw corrupt(next, 'is out of order');
    batches.push({ bytes, header });
    next = header.lastOffset + 1;
  }
  if (cursor.isMalformed) throw corrupt(next, 'has a damaged header');
  return batches;
}

/** Writes a leader's batches as they are, gaps and all. If this throws, the first few may be in the log. */
export function appendAsFollower(log: Log, batches: readonly Batch[]): void {
  const nowMs = log.context.clock.wallMs();
  let run: Batch[] = [];
  let runBytes = 0;
  const writeRun = (): void => {
    if (run.length > 0) log.write(run, nowMs);
    run = [];
    runBytes = 0;
  };
  for (const batch of batches) {
    const { header } = batch;
    const isMarker = header.attributes & Attribute.control && header.recordCount > 0 && readMarker(batch.bytes);
    if (isMarker || log.writer.rollReason(run, runBytes, header, log.config, nowMs)) writeRun();
    if (run.length === 0) rollFor(log, header, nowMs);
    if (isMarker) writeMarker(log, [batch], nowMs);
    else {
      run.push(batch);
      runBytes += header.sizeBytes;
    }
  }
  writeRun();
  log.flusher.schedule();
}

function rollFor(log: Log, header: BatchHeader, nowMs: number): void {
  const { logEndOffset: endOffset } = log;
  if (header.lastOffset - endOffset <= MAX_RELATIVE_OFFSET) {
    const isOutOfReach = header.lastOffset - log.segments.active.baseOffset > MAX_RELATIVE_OFFSET;
    const reason = isOutOfReach ? 'offset-overflow' : log.writer.rollReason([], 0, header, log.config, nowMs);
    if (reason) log.roll(reason);
    return;
  }
  // The gap before the batch is more than a segment can span.
  log.roll('offset-overflow', header.baseOffset);
}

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

/** Lets the log take writes again, once its loss has been accepted. */
export async function forgetUnknownEnd(log: Log): Promise<void> {
  const { context, dir } = log;
  context.disk.remove(`${dir}/${UNKNOWN_END_FILE}`);
  await context.disk.syncAsync(dir);
  log.unknownEnd = undefined;
}
