// A lost marker would leave its transaction open, to hold consumers back for ever or to share the fate of the
// producer's next one. So markers are written again from what else tells of them: the indexes of aborted
// transactions, the snapshots, the producer's next batch, and what is left of the marker itself.

import type { Disk } from '../../platform/disk/disk.ts';
import type { MarkerFields } from '../../record/control.ts';
import { Attribute, NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { decodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { type AbortedTransaction, decodeAborted } from '../../storage/format/txn-index.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import { readSmallFile } from './context.ts';
import type { DamagedRange, DamagedRanges, InterruptedTransaction, KnownProducer } from './damaged-ranges.ts';
import type { OffsetRange } from './report.ts';

export interface MarkerPlan {
  /** The markers to write, by offset. */
  markers: Map<number, MarkerFields>;
  /** These tell the operator what was not certain. */
  remarks: string[];
}

interface PendingTransaction {
  transaction: InterruptedTransaction;
  /** The offsets between the producer's good batches that can be lost ones. */
  from: number;
  to: number;
  /** The transaction is known to have ended below this offset. */
  endedBefore: number;
  isSettled: boolean;
}

const holds = (range: OffsetRange | undefined, offset: number): boolean =>
  !!range && offset >= range.first && offset <= range.last;

function pendingOf(transaction: InterruptedTransaction, { all }: DamagedRanges): PendingTransaction {
  const { next, epoch, firstRange } = transaction;
  const to = next?.baseOffset ?? Infinity;
  const isData = next && !(next.attributes & Attribute.control);
  const hasMovedOn = isData && (next.producerEpoch !== epoch || !(next.attributes & Attribute.transactional));
  return {
    transaction,
    from: all[firstRange]?.lost?.first ?? to,
    to,
    endedBefore: hasMovedOn ? to : Infinity,
    isSettled: false,
  };
}

/** A file says that, at `offset`, the producer's open transaction was the one from `firstOffset`, or none. */
function narrowEnd(pending: PendingTransaction, offset: number, firstOffset: number): void {
  if (offset <= pending.from) return;
  if (firstOffset >= pending.from && firstOffset <= pending.to)
    pending.endedBefore = Math.min(pending.endedBefore, firstOffset);
  else if (firstOffset < 0 && offset <= pending.to) pending.endedBefore = Math.min(pending.endedBefore, offset);
}

function restoreAbort(
  plan: MarkerPlan,
  entry: AbortedTransaction,
  transactions: PendingTransaction[],
  range: DamagedRange | undefined,
): void {
  const { producerId, firstOffset, markerOffset } = entry;
  const own = transactions.filter((pending) => pending.transaction.id === producerId && markerOffset >= pending.from);
  for (const pending of own) {
    narrowEnd(pending, markerOffset + 1, firstOffset);
    pending.isSettled ||= firstOffset < pending.from && (range !== undefined || markerOffset >= pending.to);
  }
  if (!range) return;
  const isRecognised =
    range.marker?.producerId === producerId && !range.marker.commits && range.lost?.first === markerOffset;
  plan.markers.set(
    markerOffset,
    isRecognised && range.marker ? range.marker : markerFor(producerId, range.producers?.get(producerId), false),
  );
}

/** The marker gets the epoch of the transaction's batches, since no later batch has a lower one. */
function markerFor(producerId: number, known: KnownProducer | undefined, commits: boolean): MarkerFields {
  const { epoch = 0, coordinatorEpoch = 0, lastTimestamp = NO_TIMESTAMP } = known ?? {};
  return {
    producerId,
    producerEpoch: epoch,
    coordinatorEpoch: Math.max(0, coordinatorEpoch),
    timestamp: lastTimestamp,
    commits,
  };
}

/** Plans the marker of a transaction that no index lists as aborted. */
function restoreEnding(
  plan: MarkerPlan,
  { transaction, from, to, endedBefore }: PendingTransaction,
  ranges: readonly DamagedRange[],
): void {
  const { id, next } = transaction;
  const between = ranges.filter(({ lost }) => lost && lost.first >= from && lost.first < Math.min(to, endedBefore));
  const recognised = between.find((range) => range.marker?.producerId === id);
  const subject = `The transaction of producer ${id} that was open at offset ${from}`;
  if (!recognised && endedBefore === Infinity) {
    if (!next) plan.remarks.push(`${subject} stays open. If its marker was lost, end it with kafka-transactions abort`);
    return;
  }
  for (const range of recognised ? [recognised] : between) {
    const { first, last } = range.lost as OffsetRange;
    let offset = first;
    while (plan.markers.has(offset)) offset++;
    if (offset > last) continue;
    // An index that was synced lists every abort. Without that, it is safer to hide records than to show them.
    const commits = between.every(({ isFlushed }) => isFlushed);
    if (!recognised && !commits)
      plan.remarks.push(`${subject} is taken to be aborted, since nothing says how it ended`);
    plan.markers.set(offset, recognised?.marker ?? markerFor(id, transaction, commits));
    return;
  }
}

export function planMarkers(disk: Disk, dir: string, ranges: DamagedRanges): MarkerPlan {
  const plan: MarkerPlan = { markers: new Map(), remarks: [] };
  const transactions = ranges.interrupted.map((transaction) => pendingOf(transaction, ranges));
  const files = listPartition(disk, dir);
  for (const offset of files['.txnindex']) {
    for (const entry of decodeAborted(readSmallFile(disk, pathOf(dir, offset, '.txnindex')))) {
      const isPossible =
        entry.producerId >= 0 && Number.isSafeInteger(entry.producerId) && entry.firstOffset < entry.markerOffset;
      if (isPossible)
        restoreAbort(
          plan,
          entry,
          transactions,
          ranges.all.find(({ lost }) => holds(lost, entry.markerOffset)),
        );
    }
  }
  for (const offset of transactions.length > 0 ? files['.snapshot'] : []) {
    const saved = decodeSnapshot(readSmallFile(disk, pathOf(dir, offset, '.snapshot')));
    const openFrom = new Map(saved?.map((producer) => [producer.id, producer.transactionFirstOffset]));
    for (const pending of saved ? transactions : [])
      narrowEnd(pending, offset, openFrom.get(pending.transaction.id) ?? -1);
  }
  // The transaction that must end soonest chooses its offset first.
  const open = transactions.filter(({ isSettled }) => !isSettled).sort((a, b) => a.endedBefore - b.endedBefore || 0);
  for (const pending of open) restoreEnding(plan, pending, ranges.all);
  return plan;
}
