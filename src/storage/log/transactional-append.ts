// What appending adds for the batches of a transaction.

import { withFile, writeFile } from '../../platform/disk/files.ts';
import { assert } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { type Marker, readMarker } from '../../record/control.ts';
import { At, Attribute, writeChecksum } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import type { ProducerBatch } from '../format/producer-snapshot.ts';
import { type AbortedTransaction, encodeAborted, wholeEntryBytes } from '../format/txn-index.ts';
import type { PendingRun } from './active-segment.ts';
import type { Append } from './append.ts';
import type { Log } from './log.ts';

function markerIn(bytes: Buffer): Marker {
  const marker = readMarker(bytes);
  assert(marker, 'the only control batches that a leader appends are markers');
  return marker;
}

/** As `Producers.check`. Only a coordinator's batches come without a sequence number, and each comes alone. */
export function checkTransactional({ producers }: Log, append: Append): ProducerBatch | undefined {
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
export function writeMarker(log: Log, run: PendingRun, nowMs: number): void {
  const [batch] = run.batches;
  assert(batch && run.batches.length === 1, 'a marker is appended alone');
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
