import { writeInt64 } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { At, Attribute } from '../../record/header.ts';
import type { ProducerBatch } from '../format/producer-snapshot.ts';
import { continues } from '../scan/producers.ts';
import type { Batch, PendingRun } from './active-segment.ts';
import type { Log } from './log.ts';
import { checkTransactional, writeMarker } from './transactional-append.ts';

/** A checked batch on its way into a log. If neither field is set afterwards, its header tells where it went. */
export interface Append extends Batch {
  /** The batch that it repeats. Nothing was written. A caller that has found it may set it beforehand. */
  original: ProducerBatch | undefined;
  /** An ApiError if it was rejected, and anything else if the disk failed. Nothing was written. */
  error: unknown;
  /** Where its producer must begin, if the log does not know it. Undefined lets it begin anywhere. */
  readonly firstSequence?: number | undefined;
}

/** Gives the batches their offsets and writes them, in as few system calls as their checks allow. */
export function appendAsLeader(log: Log, appends: readonly Append[], leaderEpoch: number): void {
  const nowMs = log.context.clock.wallMs();
  if (leaderEpoch < log.epochs.latestEpoch) {
    log.failInvariant('a leader must not append in an epoch that has ended', `epoch ${leaderEpoch}`);
  }
  let run: PendingRun<Append> = { batches: [], sizeBytes: 0 };
  let previous: Append | undefined;
  for (const append of appends) {
    const { header } = append;
    if (previous) {
      moveTo(append, previous.header.lastOffset + 1);
      if (!continues(previous.header, header) || log.writer.rollReason(run, header, log.config, nowMs)) {
        write(log, run, nowMs);
        run = { batches: [], sizeBytes: 0 };
        previous = undefined;
      }
    }
    if (!previous && !admit(log, run, append, nowMs)) continue;
    header.leaderEpoch = leaderEpoch;
    writeInt64(append.bytes, At.baseOffset, header.baseOffset);
    append.bytes.writeInt32BE(leaderEpoch, At.leaderEpoch);
    run.batches.push(append);
    run.sizeBytes += header.sizeBytes;
    previous = append;
  }
  if (previous) write(log, run, nowMs);
  log.flusher.schedule();
}

function moveTo({ header }: Batch, baseOffset: number): void {
  header.lastOffset = baseOffset + (header.lastOffset - header.baseOffset);
  header.baseOffset = baseOffset;
}

/** The checks that need the log to be up to date, for the batch that begins a run. */
function admit(log: Log, emptyRun: PendingRun, append: Append, nowMs: number): boolean {
  const { config } = log;
  const { header, firstSequence = header.baseSequence } = append;
  if (append.original) return false;
  try {
    // The run before this one may have taken the directory offline.
    if (log.failure) throw log.failure;
    if (header.sizeBytes > config.segmentBytes) {
      const message = `The batch has ${header.sizeBytes} bytes, and a segment holds ${config.segmentBytes}.`;
      throw new ApiError(ErrorCode.RECORD_LIST_TOO_LARGE, message);
    }
    if (header.producerId >= 0 && header.baseSequence >= 0 && !log.producers.get(header.producerId)) {
      log.producers.expectRoom(header, nowMs);
      const message = `Producer ${header.producerId} began at sequence ${header.baseSequence}, and not at ${firstSequence}`;
      if (header.baseSequence !== firstSequence) throw new ApiError(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, message);
    }
    moveTo(append, log.logEndOffset);
    append.original =
      header.attributes & Attribute.transactional ? checkTransactional(log, append) : log.producers.check(header);
    if (append.original) return false;
    const rollReason = log.writer.rollReason(emptyRun, header, config, nowMs);
    if (rollReason) log.roll(rollReason);
    return true;
  } catch (error) {
    append.error = error;
    return false;
  }
}

function write(log: Log, run: PendingRun<Append>, nowMs: number): void {
  const last = (run.batches.at(-1) as Append).header;
  const endOffset = last.lastOffset + 1;
  const isMarker = (last.attributes & Attribute.control) !== 0;
  try {
    if (!Number.isSafeInteger(endOffset)) {
      throw new KlammError('KLAMM_OFFSET_TOO_LARGE', 'Klamm handles offsets up to 2^53 - 1.');
    }
    if (isMarker) writeMarker(log, run, nowMs);
    else log.write(run, nowMs);
  } catch (error) {
    for (const append of run.batches) append.error = error;
  }
}
