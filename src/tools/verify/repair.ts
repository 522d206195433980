import type { Disk, File, Lock } from '../../platform/disk/disk.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { groupBy } from '../../platform/lists.ts';
import { buildEmptyBatch } from '../../record/build.ts';
import { buildMarker, type MarkerFields } from '../../record/control.ts';
import { Attribute, HEADER_BYTES, NO_TIMESTAMP } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type AbortedTransaction, decodeAborted } from '../../storage/format/index-format.ts';
import { decodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { listRepair, SEGMENT_LIST_FILE, writeEmptySegment } from '../../storage/format/segment-list.ts';
import { markEndUnknownNow, readUnknownEnd } from '../../storage/format/unknown-end.ts';
import { clearLeftovers } from '../../storage/recovery/leftovers.ts';
import { findLosses } from '../../storage/recovery/losses.ts';
import { setAsideDir } from '../../storage/recovery/set-aside.ts';
import { type FileWindow, withWindow } from '../../storage/scan/file-window.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import {
  type DamagedRange,
  type DamagedRanges,
  type InterruptedTransaction,
  type KnownProducer,
  MAX_DAMAGED_RANGES,
} from './damaged-ranges.ts';
import { findTarget } from './directory.ts';
import { Repairer } from './repairer.ts';
import { type OffsetRange, offsetsText, type PartitionContext, readSmallFile, type VerifyReport } from './report.ts';
import { type PartitionResult, Verification, type VerifyOptions } from './verify.ts';

/** Does what a start would do first, so that the repair has plain segments. Returns whether it did anything. */
function prepare(
  disk: Disk,
  { dir, logStartOffset, segmentList }: PartitionContext,
  { findings }: PartitionResult,
  repairer: Repairer,
): boolean {
  let files = listPartition(disk, dir);
  const hasSwaps = files.swaps.length > 0;
  if (hasSwaps) {
    // The swap would remove the older segments, which may be the only good copy of what is damaged.
    if (findings.counts.damage > 0) for (const offset of files['.log']) repairer.keep(pathOf(dir, offset, '.log'));
    Array.from(clearLeftovers(disk, dir));
    repairer.note({ path: dir, message: "finished the cleaner's swap" });
    files = listPartition(disk, dir);
  }
  if (segmentList === 'trusted' && findLosses(disk, dir, files['.log'], logStartOffset).hasReplaced) {
    disk.sync(dir);
    return true;
  }
  if (files['.log'].length > 0 || findings.counts.damage === 0) return hasSwaps;
  writeEmptySegment(disk, dir, Math.max(logStartOffset, files['.timeindex'][0] ?? 0));
  disk.sync(dir);
  return true;
}

function repairPartition(disk: Disk, verification: Verification, dir: string, repairer: Repairer): PartitionResult {
  // An earlier repair may have been killed between its last rename and the sync.
  if (disk.stat(setAsideDir(dir))) disk.sync(dir);
  let result = verification.examine(dir);
  if (!result.findings.hasRepairable || !result.ranges) return result;
  const log = verification.facts.contextOf(dir);
  if (log.isMetadata) return result;
  const { dropsDoubtful } = verification.options;
  const isInDoubt = ({ ranges }: PartitionResult): boolean => !!ranges?.doubtfulCount && !dropsDoubtful;
  if (isInDoubt(result)) {
    // Even the derived files stay, since they are the evidence of where the records belong.
    repairer.note({ path: dir, message: 'left alone, since it has records whose offsets cannot be known' });
    return result;
  }
  if (prepare(disk, log, result, repairer)) result = verification.examine(dir);
  if (!result.ranges || isInDoubt(result)) return result;
  if (result.ranges.count > MAX_DAMAGED_RANGES) {
    repairer.note({ path: dir, message: `left alone, since it is damaged in more than ${MAX_DAMAGED_RANGES} places` });
    return result;
  }
  salvage(disk, log, result.ranges, repairer);
  verification.pass(log, verification.newCheck(repairer.repair));
  return verification.examine(dir);
}

async function lock(disk: Disk, directory: string): Promise<Lock> {
  const held = await disk.lock(`${directory}/.lock`);
  if (held) return held;
  const message = `${directory} is in use by Klamm or Kafka. Stop that first, or leave out --repair to check it as it runs.`;
  throw new KlammError('KLAMM_DIRECTORY_LOCKED', message);
}

/** Rebuilds what is derived and salvages the good batches. The report tells how things stand afterwards. */
export async function repair(disk: Disk, path: string, options: VerifyOptions = {}): Promise<VerifyReport> {
  const target = findTarget(disk, path);
  let held: Lock | undefined;
  try {
    held = target.directory === undefined ? undefined : await lock(disk, target.directory);
    if (target.directory !== undefined) disk.sync(target.directory);
    const [verification, repairer] = [new Verification(disk, target, options), new Repairer(disk)];
    const report = verification.run((dir) => repairPartition(disk, verification, dir, repairer), repairer.repair);
    return { ...report, repair: repairer.done };
  } catch (error) {
    if (error instanceof KlammError || !codeOf(error)) throw error;
    const advice = codeOf(error) === 'ENOSPC' ? 'Make room for two copies of the largest segment' : 'Repair that';
    const message = `The repair stopped: ${messageOf(error)}. It has lost nothing. ${advice}, and run it again.`;
    throw new KlammError('KLAMM_REPAIR_FAILED', message, { cause: error });
  } finally {
    await held?.release();
  }
}

// Writes a damaged segment anew. Its good batches are copied, and empty batches, such as the cleaner leaves, take the
// lost offsets: consumers step over them, and no offset is ever given out twice.
//
// A lost marker would leave its transaction open, to hold consumers back for ever or to share the fate of the
// producer's next one. So markers are written again from what else tells of them: the indexes of aborted
// transactions, the snapshots, the producer's next batch, and what is left of the marker itself.

interface MarkerPlan {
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
    if (!next) plan.remarks.push(`${subject} stays open. If its marker was lost, end it with klamm transactions abort`);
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

function planMarkers(disk: Disk, dir: string, ranges: DamagedRanges): MarkerPlan {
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

function markersIn({ lost }: DamagedRange, { markers }: MarkerPlan): [number, MarkerFields][] {
  return [...markers].filter(([offset]) => holds(lost, offset)).sort(([a], [b]) => a - b);
}

function fillerBatchesOf(range: DamagedRange, plan: MarkerPlan): Buffer[] {
  const { lost, leaderEpoch } = range;
  if (!lost) return [];
  const batches: Buffer[] = [];
  let next = lost.first;
  for (const [baseOffset, marker] of markersIn(range, plan)) {
    if (baseOffset > next) batches.push(buildEmptyBatch(next, baseOffset - 1, leaderEpoch));
    batches.push(buildMarker({ ...marker, baseOffset, leaderEpoch }));
    next = baseOffset + 1;
  }
  return next > lost.last ? batches : [...batches, buildEmptyBatch(next, lost.last, leaderEpoch)];
}

function copyAround(source: FileWindow, ranges: readonly DamagedRange[], plan: MarkerPlan, target: File): void {
  let [read, written] = [0, 0];
  const append = (chunks: Iterable<Buffer>): void => {
    for (const chunk of chunks) {
      target.write([chunk], written);
      written += chunk.length;
    }
  };
  for (const range of ranges) {
    append(source.chunks(read, range.position));
    append(range.repairedHeader ? [range.repairedHeader] : fillerBatchesOf(range, plan));
    read = range.repairedHeader ? range.position + HEADER_BYTES : range.end;
  }
  append(source.chunks(read, source.sizeBytes));
}

function describe(range: DamagedRange, plan: MarkerPlan): string {
  const { position, end, lost } = range;
  if (range.repairedHeader) return `repaired the header at byte ${position}, and lost nothing`;
  const markers = markersIn(range, plan).map(([offset, { commits, producerId }]) => {
    return `. Wrote the ${commits ? 'commit' : 'abort'} of producer ${producerId} again at offset ${offset}`;
  });
  const removal = end > position ? `took out ${end - position} bytes at byte ${position}` : range.cause;
  return `${removal}${lost ? `, and gave up ${offsetsText(lost)}` : ''}${markers.join('')}`;
}

/** Leaves the indexes empty, which is valid for any segment, and the next pass fills them. */
function salvage(disk: Disk, { dir, segmentList }: PartitionContext, ranges: DamagedRanges, repairer: Repairer): void {
  const plan = planMarkers(disk, dir, ranges);
  const last = ranges.all.find(({ hidesEnd }) => hidesEnd);
  if (last && !readUnknownEnd(disk, dir)) {
    const reachedOffset = last.lost ? last.lost.last + 1 : last.baseOffset;
    markEndUnknownNow(disk, dir, { cause: 'the end of its log is missing', reachedOffset });
  }
  for (const [baseOffset, own] of groupBy(ranges.all, (range) => range.baseOffset)) {
    const path = pathOf(dir, baseOffset, '.log');
    const original = repairer.keep(path);
    const fill = (target: File): void => {
      withWindow(disk, path, (source) => copyAround(source, own, plan, target));
      for (const index of [pathOf(dir, baseOffset, '.index'), pathOf(dir, baseOffset, '.timeindex')]) {
        repairer.keep(index);
        repairer.replace(index, () => {});
      }
      const filled = own.flatMap(({ lost }) => (lost ? { baseOffset: lost.first, endOffset: lost.last + 1 } : []));
      if (segmentList === 'stale') disk.remove(`${dir}/${SEGMENT_LIST_FILE}`);
      else listRepair(disk, dir, [baseOffset], filled);
    };
    repairer.replace(path, fill, disk.stat(path)?.modifiedMs);
    for (const range of own) {
      repairer.note({
        path,
        message: describe(range, plan),
        ...(original && { original }),
        ...(range.lost && { lostOffsets: range.lost }),
      });
    }
  }
  for (const message of plan.remarks) repairer.note({ path: dir, message });
}
