// A log that a mirror has written holds producers of another cluster. This cluster may have given their ids to
// producers of its own, whose batches would then pass for retries and be dropped. A replay brings the source's
// producers back, so each leader forgets them again.

import { messageOf } from '../platform/errors.ts';
import { buildMarker } from '../record/control.ts';
import { appendOwn, type Partition } from './partition.ts';

/** Aborts the transactions that the source had left open, and forgets its producers, before any client's write. */
export function forgetSourceProducers(partition: Partition): void {
  const log = partition.isLeader ? partition.stored?.servedLog : undefined;
  const end = log?.config.mirrorEnd;
  if (!log || !end) return;
  const endOffset = log.epochs.entries.find(({ epoch }) => epoch >= end.leaderEpoch)?.startOffset;
  // An import or a restore may have begun the epochs anew, and has ended the open transactions itself.
  if (endOffset === undefined) return;
  try {
    for (const { id, epoch, coordinatorEpoch, transactionFirstOffset } of log.producers.inTransaction()) {
      if (transactionFirstOffset >= endOffset || id >= end.producerId) continue;
      const marker = { producerId: id, producerEpoch: epoch, coordinatorEpoch: Math.max(0, coordinatorEpoch) };
      void appendOwn(partition, buildMarker({ ...marker, commits: false, timestamp: log.context.clock.wallMs() }));
    }
  } catch (error) {
    log.warn(`A transaction of the mirror's source is not aborted yet: ${messageOf(error)}`);
  }
  log.producers.forgetBefore(endOffset, end.producerId);
}
