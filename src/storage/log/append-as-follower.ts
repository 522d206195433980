import { KlammError } from '../../platform/errors.ts';
import { readMarker } from '../../record/control.ts';
import {
  At,
  Attribute,
  type BatchHeader,
  HEADER_BYTES,
  hasValidChecksum,
  MAGIC,
  PREFIX_BYTES,
  readHeader,
} from '../../record/header.ts';
import { isLegacy, legacyMinBytes } from '../../record/legacy-header.ts';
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
  for (let [at, next] = [0, offset]; at + At.magic < records.length; ) {
    const sizeBytes = PREFIX_BYTES + records.readInt32BE(at + At.length);
    const magic = records.readInt8(at + At.magic);
    const minBytes = isLegacy(magic) ? legacyMinBytes(magic) : magic === MAGIC ? HEADER_BYTES : Infinity;
    if (sizeBytes < minBytes) throw corrupt(next, 'has a damaged header');
    if (at + sizeBytes > records.length) break;
    const bytes = records.subarray(at, at + sizeBytes);
    if (!hasValidChecksum(bytes)) throw corrupt(next, 'does not match its checksum');
    const header = readHeader(bytes, 0);
    if (header.leaderEpoch > leaderEpoch) break;
    const isInOrder = header.lastOffset >= Math.max(next, header.baseOffset) && (at === 0 || header.baseOffset >= next);
    if (!isInOrder || !Number.isSafeInteger(header.lastOffset + 1)) throw corrupt(next, 'is out of order');
    batches.push({ bytes, header });
    at += sizeBytes;
    next = header.lastOffset + 1;
  }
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
