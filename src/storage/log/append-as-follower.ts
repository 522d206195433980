import { KlammError } from '../../platform/errors.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader, hasValidChecksum } from '../../record/header.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import type { Batch, PendingRun } from './active-segment.ts';
import type { Log } from './log.ts';
import { writeMarker } from './transactional-append.ts';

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

/** Writes a leader's batches as they are. Compaction may have left gaps. If it throws, a first part is in the log. */
export function appendAsFollower(log: Log, batches: readonly Batch[]): void {
  const nowMs = log.context.clock.wallMs();
  let run: PendingRun = { batches: [], sizeBytes: 0 };
  const writeRun = (): void => {
    if (run.batches.length === 0) return;
    log.write(run, nowMs);
    run = { batches: [], sizeBytes: 0 };
  };
  for (const batch of batches) {
    const { header } = batch;
    const isMarker = header.attributes & Attribute.control && header.recordCount > 0 && readMarker(batch.bytes);
    if (isMarker || log.writer.rollReason(run, header, log.config, nowMs)) writeRun();
    if (run.batches.length === 0) rollFor(log, run, header, nowMs);
    if (isMarker) {
      writeMarker(log, { batches: [batch], sizeBytes: header.sizeBytes }, nowMs);
    } else {
      run.batches.push(batch);
      run.sizeBytes += header.sizeBytes;
    }
  }
  writeRun();
  log.flusher.schedule();
}

function rollFor(log: Log, emptyRun: PendingRun, header: BatchHeader, nowMs: number): void {
  const { logEndOffset: endOffset } = log;
  if (header.lastOffset - endOffset <= MAX_RELATIVE_OFFSET) {
    const isOutOfReach = header.lastOffset - log.segments.active.baseOffset > MAX_RELATIVE_OFFSET;
    const reason = isOutOfReach ? 'offset-overflow' : log.writer.rollReason(emptyRun, header, log.config, nowMs);
    if (reason) log.roll(reason);
    return;
  }
  // The gap before the batch is more than a segment can span.
  log.roll('offset-overflow', header.baseOffset);
}
