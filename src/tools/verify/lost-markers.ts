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
import type { Hole, Holes, Interrupted, Known } from './holes.ts';
import type { OffsetRange } from './report.ts';

export interface MarkerPlan {
  /** By offset. */
  markers: Map<number, MarkerFields>;
  /** For the operator, on what was not certain. */
  remarks: string[];
}

interface Doubt {
  transaction: Interrupted;
  /** The offsets between the producer's good batches that can be lost ones. */
  from: number;
  to: number;
  /** It is known to have ended below this offset. */
  endedBefore: number;
  isSettled: boolean;
}

const holds = (range: OffsetRange | undefined, offset: number): boolean =>
  !!range && offset >= range.first && offset <= range.last;

function doubtOf(transaction: Interrupted, { all }: Holes): Doubt {
  const { next, epoch, firstHole } = transaction;
  const to = next?.baseOffset ?? Infinity;
  const isData = next && !(next.attributes & Attribute.control);
  const hasMovedOn = isData && (next.producerEpoch !== epoch || !(next.attributes & Attribute.transactional));
  return {
    transaction,
    from: all[firstHole]?.lost?.first ?? to,
    to,
    endedBefore: hasMovedOn ? to : Infinity,
    isSettled: false,
  };
}

/** A file says that, at `offset`, the producer's open transaction was the one from `firstOffset`, or none. */
function weigh(doubt: Doubt, offset: number, firstOffset: number): void {
  if (offset <= doubt.from) return;
  if (firstOffset >= doubt.from && firstOffset <= doubt.to)
    doubt.endedBefore = Math.min(doubt.endedBefore, firstOffset);
  else if (firstOffset < 0 && offset <= doubt.to) doubt.endedBefore = Math.min(doubt.endedBefore, offset);
}

function restoreAbort(plan: MarkerPlan, entry: AbortedTransaction, doubts: Doubt[], hole: Hole | undefined): void {
  const { producerId, firstOffset, markerOffset } = entry;
  const own = doubts.filter((doubt) => doubt.transaction.id === producerId && markerOffset >= doubt.from);
  for (const doubt of own) {
    weigh(doubt, markerOffset + 1, firstOffset);
    doubt.isSettled ||= firstOffset < doubt.from && (hole !== undefined || markerOffset >= doubt.to);
  }
  if (!hole) return;
  const isRecognised =
    hole.marker?.producerId === producerId && !hole.marker.commits && hole.lost?.first === markerOffset;
  plan.markers.set(
    markerOffset,
    isRecognised && hole.marker ? hole.marker : markerFor(producerId, hole.producers?.get(producerId), false),
  );
}

/** It has the epoch of the transaction's batches, which no later batch is below. */
function markerFor(producerId: number, known: Known | undefined, commits: boolean): MarkerFields {
  const { epoch = 0, coordinatorEpoch = 0, lastTimestamp = NO_TIMESTAMP } = known ?? {};
  return {
    producerId,
    producerEpoch: epoch,
    coordinatorEpoch: Math.max(0, coordinatorEpoch),
    timestamp: lastTimestamp,
    commits,
  };
}

/** For a transaction that no index lists as aborted. */
function restoreEnding(plan: MarkerPlan, { transaction, from, to, endedBefore }: Doubt, holes: readonly Hole[]): void {
  const { id, next } = transaction;
  const between = holes.filter(({ lost }) => lost && lost.first >= from && lost.first < Math.min(to, endedBefore));
  const witness = between.find((hole) => hole.marker?.producerId === id);
  const subject = `The transaction of producer ${id} that was open at offset ${from}`;
  if (!witness && endedBefore === Infinity) {
    if (!next) plan.remarks.push(`${subject} stays open. If its marker was lost, end it with kafka-transactions abort`);
    return;
  }
  for (const hole of witness ? [witness] : between) {
    const { first, last } = hole.lost as OffsetRange;
    let offset = first;
    while (plan.markers.has(offset)) offset++;
    if (offset > last) continue;
    // An index that was synced lists every abort. Without that, it is safer to hide records than to show them.
    const commits = between.every(({ isFlushed }) => isFlushed);
    if (!witness && !commits) plan.remarks.push(`${subject} is taken to be aborted, since nothing says how it ended`);
    plan.markers.set(offset, witness?.marker ?? markerFor(id, transaction, commits));
    return;
  }
}

export function planMarkers(disk: Disk, dir: string, holes: Holes): MarkerPlan {
  const plan: MarkerPlan = { markers: new Map(), remarks: [] };
  const doubts = holes.interrupted.map((transaction) => doubtOf(transaction, holes));
  const files = listPartition(disk, dir);
  for (const offset of files['.txnindex']) {
    for (const entry of decodeAborted(readSmallFile(disk, pathOf(dir, offset, '.txnindex')))) {
      const isPossible =
        entry.producerId >= 0 && Number.isSafeInteger(entry.producerId) && entry.firstOffset < entry.markerOffset;
      if (isPossible)
        restoreAbort(
          plan,
          entry,
          doubts,
          holes.all.find(({ lost }) => holds(lost, entry.markerOffset)),
        );
    }
  }
  for (const offset of doubts.length > 0 ? files['.snapshot'] : []) {
    const saved = decodeSnapshot(readSmallFile(disk, pathOf(dir, offset, '.snapshot')));
    const openFrom = new Map(saved?.map((producer) => [producer.id, producer.transactionFirstOffset]));
    for (const doubt of saved ? doubts : []) weigh(doubt, offset, openFrom.get(doubt.transaction.id) ?? -1);
  }
  // The one that must end soonest chooses its offset first.
  const open = doubts.filter(({ isSettled }) => !isSettled).sort((a, b) => a.endedBefore - b.endedBefore || 0);
  for (const doubt of open) restoreEnding(plan, doubt, holes.all);
  return plan;
}
