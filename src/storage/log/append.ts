// A leader's append: check the producer's sequence, give the batch its offsets, roll if need be, and write.

import { writeInt64 } from '../../platform/bytes.ts';
import { withFile, writeFile } from '../../platform/disk/files.ts';
import { assert, KlammError } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { type Marker, readMarker } from '../../record/control.ts';
import { At, Attribute, type Batch, writeChecksum } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import { type AbortedTransaction, encodeAborted, wholeEntryBytes } from '../format/index-format.ts';
import type { ProducerBatch } from '../format/producer-snapshot.ts';
import { continues } from '../scan/producers.ts';
import type { Log } from './log.ts';

/** A checked batch on its way into a log. Unless `original` or `error` gets set, its header tells where it went. */
export interface Append extends Batch {
  /** The stored batch that this one repeats, so that nothing is written. A caller may set it beforehand. */
  original: ProducerBatch | undefined;
  /** This is an ApiError if the batch was rejected, and anything else if the disk failed. Nothing was written. */
  error: unknown;
  /** The sequence at which a producer that the log does not know must begin. Undefined allows any. */
  readonly firstSequence?: number | undefined;
}

/** Gives the batches their offsets and writes them, in as few system calls as their checks allow. */
export function appendAsLeader(log: Log, appends: readonly Append[], leaderEpoch: number): void {
  const nowMs = log.context.clock.wallMs();
  let run: Append[] = [];
  let runBytes = 0;
  for (const append of appends) {
    const { header } = append;
    const previous = run.at(-1)?.header;
    if (previous) {
      moveTo(append, previous.lastOffset + 1);
      if (!continues(previous, header) || log.writer.rollReason(run, runBytes, header, log.config, nowMs)) {
        write(log, run, nowMs);
        run = [];
        runBytes = 0;
      }
    }
    if (run.length === 0 && !admit(log, run, append, nowMs)) continue;
    header.leaderEpoch = leaderEpoch;
    writeInt64(append.bytes, At.baseOffset, header.baseOffset);
    append.bytes.writeInt32BE(leaderEpoch, At.leaderEpoch);
    run.push(append);
    runBytes += header.sizeBytes;
  }
  if (run.length > 0) write(log, run, nowMs);
  log.flusher.schedule();
}

function moveTo({ header }: Batch, baseOffset: number): void {
  header.lastOffset = baseOffset + (header.lastOffset - header.baseOffset);
  header.baseOffset = baseOffset;
}

/** Checks the first batch of a run, which needs the log to be up to date. Returns whether to write it. */
function admit(log: Log, emptyRun: readonly Batch[], append: Append, nowMs: number): boolean {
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
    const rollReason = log.writer.rollReason(emptyRun, 0, header, config, nowMs);
    if (rollReason) log.roll(rollReason);
    return true;
  } catch (error) {
    append.error = error;
    return false;
  }
}

function write(log: Log, run: readonly Append[], nowMs: number): void {
  const last = (run.at(-1) as Append).header;
  const endOffset = last.lastOffset + 1;
  const isMarker = (last.attributes & Attribute.control) !== 0;
  try {
    if (!Number.isSafeInteger(endOffset)) {
      throw new KlammError('KLAMM_OFFSET_TOO_LARGE', 'Klamm handles offsets up to 2^53 - 1.');
    }
    if (isMarker) writeMarker(log, run, nowMs);
    else log.write(run, nowMs);
    log.ages?.noteArrival(run, nowMs);
  } catch (error) {
    for (const append of run) append.error = error;
  }
}

function markerIn(bytes: Buffer): Marker {
  const marker = readMarker(bytes);
  assert(marker, 'the only control batches that a leader appends are markers');
  return marker;
}

/** Does the work of `ProducerStateManager.check`. Only a coordinator's batches have no sequence, and each comes alone. */
function checkTransactional({ producers }: Log, append: Append): ProducerBatch | undefined {
  const { header, bytes } = append;
  const { producerId, producerEpoch, baseSequence } = header;
  const producer = producers.get(producerId);
  if (baseSequence >= 0 || (producer && producerEpoch < producer.epoch)) return producers.check(header);
  if (!(header.attributes & Attribute.control)) {
    // Kafka's cleaner cannot rewrite a producer's batch that has no sequence, so its coordinators store 0.
    header.baseSequence = 0;
    bytes.writeInt32BE(0, At.baseSequence);
    writeChecksum(bytes);
  } else if (producer && markerIn(bytes).coordinatorEpoch < producer.coordinatorEpoch) {
    const message = `Producer ${producerId} has had a marker from coordinator epoch ${producer.coordinatorEpoch}`;
    throw new ApiError(ErrorCode.TRANSACTION_COORDINATOR_FENCED, message);
  }
  return undefined;
}

/**
 * Writes a run of one marker, and applies it. An abort is indexed first, since an entry can be taken back if the
 * batch fails. After a crash between the two, recovery drops the entry.
 */
export function writeMarker(log: Log, run: readonly Batch[], nowMs: number): void {
  const [batch] = run;
  assert(batch && run.length === 1, 'a marker is appended alone');
  const marker = markerIn(batch.bytes);
  const aborted = marker.commits ? undefined : log.producers.abortedBy(batch.header);
  const write = (): void => log.write(run, nowMs);
  if (aborted) indexAround(log, aborted, write);
  else write();
  log.producers.applyMarker(batch.header, marker, nowMs);
}

function indexAround(log: Log, aborted: AbortedTransaction, writeBatch: () => void): void {
  const { disk } = log.context;
  const segment = log.segments.active;
  const path = pathOf(log.dir, segment.baseOffset, '.txnindex');
  if (!segment.hasAborted) writeFile(disk, path, '');
  segment.hasAborted = true;
  log.flusher.addPath(path);
  withFile(disk, path, 'write', (file) => {
    const sizeBytes = wholeEntryBytes(file.size());
    try {
      file.write([encodeAborted([aborted])], sizeBytes);
      writeBatch();
    } catch (error) {
      try {
        file.truncate(sizeBytes);
      } catch (cause) {
        throw log.fail('an abort could not be taken out of its index', cause);
      }
      throw error;
    }
  });
  segment.noteAborted(aborted);
}
