// Applies the stored orders to one replica: to its own segments, and as the leader to the remote store.
//
// For each order the replica keeps a mark, below which its segments have none of the order's records. A mark rises only
// once the new files are in place, and falls before those offsets can get other bytes, as by a truncation or a repair.
// So records that come back from a slower replica are erased again. Until then consumers' fetches leave them out.

import type { ErasureOrder, OrderedEnd } from '../../metadata/erasure-orders.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import { messageOf } from '../../platform/errors.ts';
import { maxOf, sumOf } from '../../platform/lists.ts';
import type { Logger } from '../../platform/logger.ts';
import { coalesce, createLatch, type Latch, type Semaphore } from '../../platform/semaphore.ts';
import { backoffMs, type Clock, sleep } from '../../platform/time/clock.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import type { BatchHeader } from '../../record/header.ts';
import { ANY_EPOCH, covers, type Erasure } from '../../storage/cleaner/erasure.ts';
import { needsKeys, type PurgeTally } from '../../storage/cleaner/purge-filter.ts';
import type { PurgedSegment } from '../../storage/cleaner/purge-job.ts';
import {
  ERASURE_MARKS_FILE,
  type ErasedCount,
  type ErasureMark,
  type ErasureMarks,
  readErasureMarks,
  writeErasureMarks,
} from '../../storage/format/erasure-marks.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { noteLostRecords } from '../../storage/log/groups.ts';
import type { Log } from '../../storage/log/log.ts';
import type { LeaderEpochs } from '../../storage/log/log-state.ts';
import { type PurgeResult, purgeLog } from '../../storage/manager/purge.ts';
import type { ErasureWatcher, StoredLog } from '../../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import type { Partition } from '../partition.ts';
import { addTally, type Findings, HELD, hasRemotePart, noCount, type Obstacle } from './findings.ts';

/** Retention and truncation get their turn after about this many bytes. */
const STEP_BYTES = 256 << 20;
/** The maximum age deletes and then rewrites, and should not have to wait again in between. */
const GIVE_WAY_MS = 500;
/** An active segment up to this size is searched before it is rolled, since most have no match. */
const SMALL_BYTES = 8 << 20;
/** A follower that is fetching an order's records rolls for them only after a pause of this length. */
const FETCH_PAUSE_MS = 300;
const UNDECIDED_POLL_MS = 500;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 30_000;
/** While someone waits for a receipt, a failure is retried this often. */
const WATCHED_RETRY_MS = 2000;

/** What all of a broker's replicas share. */
export interface EraserContext {
  readonly clock: Clock;
  readonly logger: Logger;
  /** Small steps do not wait behind large ones. */
  readonly turns: Readonly<Record<'small' | 'large' | 'store', Semaphore>>;
  readonly tiers: RemoteLogManager | undefined;
  readonly isClosed: boolean;
  /** This is aborted as the broker stops, before its disk budget ends. */
  readonly closing: AbortSignal;
  /** Records that have yet to be erased may have been set aside. */
  noteNewCopies(): void;
}

export interface PartitionOrder {
  readonly order: ErasureOrder;
  readonly end: OrderedEnd;
}

export function erasureOf({ id, salt, keys, headers }: ErasureOrder, end: OrderedEnd): Erasure {
  return { id, salt, keys, headers, ...end };
}

interface Task {
  readonly erasure: Erasure;
  readonly mark: ErasureMark;
}

/**
 * The offset below which a log with these epochs was written before an order. The log's own history decides, since no
 * checksum covers a batch's epoch, and a single node can have records from a higher epoch than its own.
 */
function coveredEndOf({ endOffset, leaderEpoch }: OrderedEnd, { entries }: LeaderEpochs, logEndOffset: number): number {
  const own = entries.find(({ epoch }) => epoch === leaderEpoch);
  const laterOffset = entries.find(({ epoch }) => epoch > leaderEpoch)?.startOffset ?? logEndOffset;
  return Math.min(laterOffset, own ? Math.max(own.startOffset, endOffset) : Infinity);
}

export class ReplicaEraser implements ErasureWatcher {
  returned: Promise<void> | undefined;
  readonly #partition: Partition;
  readonly #stored: StoredLog;
  readonly #context: EraserContext;
  readonly #marks: ErasureMarks;
  readonly #save = coalesce(() => this.#write());
  readonly #retry: Deadline;
  #orders: readonly PartitionOrder[] = [];
  /** This end covers all that any of the orders does. */
  #latestEnd: OrderedEnd | undefined;
  /** The records of these orders may be in the trash, where retention and the cleaner put segments at any time. */
  readonly #inTrash = new Set<string>();
  /** An open log forgets its epochs as its start moves, which would move each order's end along. */
  readonly #settledEnds = new WeakMap<Log, Map<string, number>>();
  #saving: Promise<unknown> = Promise.resolve();
  #isRunning = false;
  /** While this is set the broker has no role in the partition. */
  #withheld: Latch | undefined;
  #failure: (Obstacle & { count: number; atMs: number }) | undefined;
  /** A record here has a header that is to be erased, and may yet be aborted or truncated. */
  #undecidedOffset = Infinity;
  /** For each order, the offset below which nothing is left but such records. */
  readonly #searchedOffsets = new Map<string, number>();
  #fetchedAtMs = -Infinity;
  /** What the remote store has lost to each order that a leader's term has applied, and what that could not reach. */
  #store: { term: object; doubts: number; counts: Map<string, number>; unreached: readonly string[] } | undefined;
  #storeDoubts = 0;
  #storeRetryAtMs = Infinity;
  #unreadStoreBytes = 0;

  constructor(partition: Partition, stored: StoredLog, log: Log, context: EraserContext) {
    this.#partition = partition;
    this.#stored = stored;
    this.#context = context;
    this.#marks = readErasureMarks(log.context.disk, log.dir);
    const { swapping } = this.#marks;
    const segment = swapping && log.segments.all.find(({ baseOffset }) => baseOffset === swapping.baseOffset);
    if (segment && log.segments.sizeOf(segment) === swapping.sizeBytes) this.#countSwapped();
    this.#marks.swapping = undefined;
    this.#retry = new Deadline(context.clock, () => this.review());
  }

  get isWithheld(): boolean {
    return this.#withheld !== undefined;
  }

  /** A log that has left its partition keeps its files until its work has ended and the disk has got to them. */
  reportIfLeaving(id: string, findings: Findings): void {
    if (this.#partition.stored === this.#stored || !this.#marks.orders[id]) return;
    const message = 'Its replica has left this broker, and its files have yet to be deleted.';
    findings.addObstacle(this.#partition, { cause: 'side-copy', message, isRetriable: true });
  }

  /** A replica that `isReturning` has missed some time, and takes no role until it has erased what it has. */
  setOrders(orders: readonly PartitionOrder[], isReturning: boolean): void {
    const isFirst = this.#orders.length === 0;
    const known = new Set(this.#orders.map(({ order }) => order.id));
    const added = orders.filter(({ order }) => !known.has(order.id));
    const hasNew = added.length > 0;
    for (const { order } of added) this.#inTrash.add(order.id);
    this.#orders = orders;
    const ends = orders.map(({ end }) => end);
    this.#latestEnd = ends.sort((a, b) => a.leaderEpoch - b.leaderEpoch || a.endOffset - b.endOffset).at(-1);
    const before = this.#marks.orders;
    const markOf = (id: string): ErasureMark => before[id] ?? { offset: 0, removed: noCount(), isStoreDone: false };
    this.#marks.orders = Object.fromEntries(orders.map(({ order }) => [order.id, markOf(order.id)]));
    const log = this.#stored.servedLog;
    const isBehind = log && hasNew && isReturning && this.#dueTasks(log).length > 0;
    if (isBehind) this.#withhold();
    if (log && isFirst) this.#doubtMarks(log);
    if (hasNew) this.#retry.clear();
    this.review();
  }

  #withhold(): void {
    if (this.#withheld) return;
    const withheld = createLatch();
    this.#withheld = withheld;
    this.returned = this.#partition.replaceLog(() => withheld.opened);
  }

  #release(): void {
    this.#withheld?.open();
    this.#withheld = undefined;
  }

  /** The files may not be those that the marks were made for: after a crash, a repair, or a copy was put back. */
  #doubtMarks(log: Log): void {
    const { segments } = log;
    const { rewrittenSizes, damaged } = this.#marks;
    const mayShrink = log.config.compacts || log.config.maxAgeMs < Infinity;
    const replaced = segments.all.find((each) => {
      const sizeBytes = rewrittenSizes[each.baseOffset];
      const grownBytes = sizeBytes === undefined ? 0 : segments.sizeOf(each) - sizeBytes;
      return grownBytes > 0 || (grownBytes < 0 && !mayShrink);
    });
    const doubted = [replaced, segments.changed[0], ...damaged].map((each) => each?.baseOffset ?? Infinity);
    this.lowerMarks(Math.min(log.logEndOffset, ...doubted)).catch((error: unknown) => log.warn(messageOf(error)));
  }

  async lowerMarks(offset: number): Promise<void> {
    const marks = this.#marks;
    const higher = Object.values(marks.orders).filter((mark) => mark.offset > offset);
    for (const mark of higher) mark.offset = offset;
    marks.damaged = marks.damaged.filter(({ endOffset }) => endOffset <= offset);
    this.#undecidedOffset = Infinity;
    this.#searchedOffsets.clear();
    if (higher.length > 0) await this.#saveSoon();
  }

  noteReopened(): void {
    if (this.#orders.length > 0) this.#context.noteNewCopies();
    this.review();
  }

  noteFetched(first: BatchHeader): void {
    if (!this.#latestEnd || !covers(this.#latestEnd, first)) return;
    this.#fetchedAtMs = this.#context.clock.monotonicMs();
    // Retention may take these records before the next step has seen them.
    for (const { order, end } of this.#orders) if (covers(end, first)) this.#inTrash.add(order.id);
    if (!this.#retry.isSet) this.#retry.set(FETCH_PAUSE_MS);
  }

  #taskOf({ order, end }: PartitionOrder, log: Log, epochs: LeaderEpochs, settledOffset = Infinity): Task {
    const endOffset = Math.min(settledOffset, coveredEndOf(end, epochs, log.logEndOffset));
    const erasure = { ...erasureOf(order, { endOffset, leaderEpoch: ANY_EPOCH }), ordered: end };
    return { erasure, mark: this.#marks.orders[order.id] as ErasureMark };
  }

  /** The orders that the local segments have yet to be searched for. */
  #localTasks(log: Log): Task[] {
    const { baseOffset } = log.segments.first;
    const settled = this.#settledEnds.get(log) ?? new Map<string, number>();
    const tasks = this.#orders.map((each) => this.#taskOf(each, log, log.epochs, settled.get(each.order.id)));
    const followed = tasks.filter(({ erasure }) => erasure.endOffset < log.logEndOffset);
    this.#settledEnds.set(log, new Map(followed.map(({ erasure }) => [erasure.id, erasure.endOffset])));
    return tasks.filter(({ erasure, mark }) => Math.max(mark.offset, baseOffset) < erasure.endOffset);
  }

  #isHeldUp({ erasure, mark }: Task, log: Log): boolean {
    const offset = this.#undecidedOffset;
    return erasure.headers.length > 0 && mark.offset >= offset && log.lastStableOffset <= offset;
  }

  /** An undecided record holds up the mark, and must not hold up the erasure of the records behind it. */
  #isUndecided(task: Task, log: Log): boolean {
    const { id, endOffset } = task.erasure;
    return this.#isHeldUp(task, log) && (this.#searchedOffsets.get(id) ?? 0) >= endOffset;
  }

  #dueTasks(log: Log): Task[] {
    return log.config.isDeletionHeld ? [] : this.#localTasks(log).filter((task) => !this.#isUndecided(task, log));
  }

  #tasksInBothTiers(log: Log): Task[] {
    const epochs = this.#context.tiers?.of(log)?.epochs() ?? log.epochs;
    return this.#orders.map((each) => this.#taskOf(each, log, epochs));
  }

  /** Each term begins by asking the store, since an earlier leader may have uploaded what it had not erased. */
  #owesStore(log: Log, id: string): boolean {
    if (!this.#partition.isAssignedLeader || !hasRemotePart(log)) return false;
    const store = this.#store;
    return store?.term !== this.#partition.leaderState || store?.doubts !== this.#storeDoubts || !store.counts.has(id);
  }

  /** A deposed leader may have uploaded since the store was listed. */
  doubtStore(): void {
    this.#storeDoubts++;
  }

  #isStoreDue(log: Log): boolean {
    const isRetryDue = this.#context.clock.monotonicMs() >= this.#storeRetryAtMs;
    const isDue = this.#orders.some(({ order }) => isRetryDue || this.#owesStore(log, order.id));
    return isDue && this.#partition.isLeader && !log.config.isDeletionHeld;
  }

  /** Has fetches leave out what is still there, and begins whatever work is due. */
  review(): void {
    const log = this.#context.isClosed ? undefined : this.#stored.servedLog;
    if (this.#stored.vanished) this.#release();
    if (!log) return;
    this.#hideUnerased(log);
    if (this.#isRunning || (this.#failure && this.#retry.isSet)) return;
    this.#isRunning = true;
    this.#retry.clear();
    // The work begins in a later turn, since this is called amid changes of roles and logs.
    queueMicrotask(() => void this.#run(log));
  }

  #hideUnerased(log: Log): void {
    const local = new Set(this.#localTasks(log).map(({ erasure }) => erasure.id));
    for (const id of local) this.#inTrash.add(id);
    const isDamaged = this.#damagedSpans(log).length > 0;
    const tasks = this.#tasksInBothTiers(log);
    const finished = tasks.flatMap(({ erasure }) => (isDamaged || local.has(erasure.id) ? [] : erasure));
    this.#context.tiers?.noteErased(this.#stored, finished);
    const servesStore = log.remote !== undefined && this.#partition.isAssignedLeader;
    const hidden = tasks.filter(
      ({ erasure, mark }) => isDamaged || local.has(erasure.id) || (servesStore && !mark.isStoreDone),
    );
    // Hiding a key's latest record would show its earlier ones, so a compacted log waits for the purge that takes both.
    const isStuck = isDamaged || this.#failure !== undefined || log.config.isDeletionHeld;
    const awaitsPurge = log.config.compacts && !isStuck;
    log.erasures = hidden.map(({ erasure }) => (awaitsPurge ? { ...erasure, headers: new Uint8Array() } : erasure));
  }

  #damagedSpans({ segments }: Log): ErasureMarks['damaged'] {
    return this.#marks.damaged.filter(({ endOffset }) => endOffset > segments.first.baseOffset);
  }

  async #run(log: Log): Promise<void> {
    let cause = 'disk-failed';
    try {
      while (await this.#takeLocalStep(log)) this.#hideUnerased(log);
      await this.#emptyTrash(log);
      this.#release();
      cause = 'store-failed';
      if (this.#isStoreDue(log) && this.#dueTasks(log).length === 0) await this.#eraseFromStore(log);
      this.#failure = undefined;
    } catch (error) {
      if (log === this.#stored.servedLog && !this.#context.isClosed) this.#noteFailure(log, cause, error);
    }
    this.#isRunning = false;
    if (this.#context.isClosed || log !== this.#stored.servedLog) return this.review();
    // A replica that cannot erase, as on a full disk, must serve, or nobody could make room.
    this.#release();
    this.#hideUnerased(log);
    if (this.#failure || log.config.isDeletionHeld) return;
    if (this.#dueTasks(log).length > 0 || this.#isStoreDue(log)) this.#retry.set(FETCH_PAUSE_MS);
    else if (this.#inTrash.size > 0) this.#retry.set(UNDECIDED_POLL_MS);
    else if (this.#storeRetryAtMs < Infinity && this.#partition.isLeader && this.#orders.length > 0)
      this.#retry.set(MAX_RETRY_MS);
  }

  async #emptyTrash(log: Log): Promise<void> {
    if (this.#inTrash.size === 0 || log.config.isDeletionHeld) return;
    const ids = new Set(this.#inTrash);
    for (const { erasure } of this.#localTasks(log)) ids.delete(erasure.id);
    const fetchedAtMs = this.#fetchedAtMs;
    const [stuck] = await log.context.trash.hurry(log.dir);
    if (stuck !== undefined) throw new Error(`${stuck} cannot be removed.`);
    if (fetchedAtMs === this.#fetchedAtMs) for (const id of ids) this.#inTrash.delete(id);
  }

  #noteFailure(log: Log, cause: string, error: unknown): void {
    const count = this.#failure?.count ?? 0;
    const message = `The erasure has failed, and is tried again: ${messageOf(error)}`;
    this.#failure = { cause, message, isRetriable: true, count: count + 1, atMs: this.#context.clock.monotonicMs() };
    log.warn(message);
    this.#retry.set(backoffMs(FIRST_RETRY_MS, count, MAX_RETRY_MS));
  }

  /** Resolves to whether there was a step to take. */
  async #takeLocalStep(log: Log): Promise<boolean> {
    const { clock, turns, isClosed } = this.#context;
    log.expectUsable();
    const tasks = this.#dueTasks(log);
    if (tasks.length === 0 || isClosed) return false;
    const { segments } = log;
    const fromOffset = Math.max(segments.first.baseOffset, Math.min(...tasks.map(({ mark }) => mark.offset)));
    const endOffset = maxOf(tasks, ({ erasure }) => erasure.endOffset);
    const rule = { belowOffset: 0, erasures: tasks.map(({ erasure }) => erasure) };
    const givingWay = new AbortController();
    // The rule holds only for this log. After a truncation its offsets may be other records'.
    const signal = AbortSignal.any([log.closing, this.#context.closing, givingWay.signal]);
    const purge = { rule, fromOffset, limitOffset: endOffset, signal };
    // A step of such a purge reads all earlier segments too, so it is not split.
    const isKeyed = log.config.compacts && needsKeys(rule);
    let [index, sizeBytes] = [segments.indexOf(fromOffset), 0];
    const isInActive = segments.all[index] === segments.active;
    const isHeldUp = tasks.some((task) => this.#isHeldUp(task, log));
    const needsActive = isInActive || (isHeldUp && segments.active.baseOffset < endOffset);
    if (needsActive && clock.monotonicMs() - this.#fetchedAtMs < FETCH_PAUSE_MS) return false;
    if (isInActive && segments.active.sizeBytes <= SMALL_BYTES) {
      const found = await turns.small.run(() => purgeLog(this.#stored, { ...purge, dryRun: true }));
      const isMatch = ({ erased, heldOffset }: PurgeTally): boolean => erased.some(Boolean) || heldOffset < Infinity;
      if (found.damaged.length === 0 && !found.segments.flatMap(talliesOf).some(isMatch)) {
        await this.#raiseMarks(log, tasks, endOffset);
        return true;
      }
    }
    log.expectUsable();
    if (segments.active.baseOffset < (isHeldUp ? endOffset : fromOffset + 1)) log.roll();
    index = segments.indexOf(fromOffset);
    let limitOffset = fromOffset;
    for (const segment of segments.all.slice(index, -1)) {
      if (limitOffset >= endOffset || (sizeBytes >= STEP_BYTES && !isKeyed)) break;
      [limitOffset, sizeBytes] = [segments.spanOf(segment).endOffset, sizeBytes + segments.sizeOf(segment)];
    }
    const onProgress = (segment: PurgedSegment): void => {
      this.#notePurged(log, segment);
      // The step then begins again. It ends some time, since each try leaves fewer segments to rewrite.
      if (segment.isRewritten && this.#stored.mustGiveWay) givingWay.abort();
    };
    const beforeSwap = (segment: PurgedSegment): Promise<void> => this.#noteSwapping(log, tasks, segment);
    const turn = sizeBytes > SMALL_BYTES ? turns.large : turns.small;
    let result: PurgeResult;
    try {
      result = await turn.run(() => purgeLog(this.#stored, { ...purge, limitOffset, beforeSwap, onProgress }));
    } catch (error) {
      if (error !== givingWay.signal.reason) throw error;
      await sleep(clock, GIVE_WAY_MS);
      return true;
    }
    log.expectUsable();
    const kept = this.#marks.damaged.filter((span) => span.endOffset <= fromOffset || span.baseOffset >= limitOffset);
    this.#marks.damaged = [...kept, ...result.damaged];
    const heldOffsets = result.segments.flatMap(talliesOf).map(({ heldOffset }) => heldOffset);
    const heldOffset = heldOffsets.reduce((least, offset) => Math.min(least, offset), Infinity);
    if (heldOffset < Infinity) this.#undecidedOffset = heldOffset;
    for (const { erasure } of tasks) this.#searchedOffsets.set(erasure.id, limitOffset);
    await this.#raiseMarks(log, tasks, limitOffset, heldOffset);
    return true;
  }

  /** The counts are saved before the swap, since after it the records can no longer be counted. */
  #noteSwapping(log: Log, tasks: readonly Task[], segment: PurgedSegment): Promise<void> {
    const { baseOffset } = segment;
    // Earlier values go along only for a header, and are counted for one order.
    const taker = tasks.findIndex(({ erasure }) => erasure.headers.length > 0);
    const removed: Record<string, ErasedCount> = {};
    for (const [index, { erasure }] of tasks.entries()) {
      const count = noCount();
      for (const tally of talliesOf(segment))
        addTally(count, index === taker ? tally : { ...tally, superseded: 0 }, index);
      if (count.records + count.earlierRecords > 0) removed[erasure.id] = count;
    }
    const sizeBytes = log.context.disk.stat(pathOf(log.dir, baseOffset, '.log', '.cleaned'))?.sizeBytes ?? -1;
    // Compression can leave the size as it was, which then proves no swap.
    this.#marks.swapping = { baseOffset, sizeBytes: sizeBytes === segment.sizeBytes ? -1 : sizeBytes, removed };
    return this.#saveSoon();
  }

  #countSwapped(): void {
    const { orders, swapping } = this.#marks;
    this.#marks.swapping = undefined;
    for (const [id, { records, earlierRecords }] of Object.entries(swapping?.removed ?? {})) {
      const removed = orders[id]?.removed;
      if (!removed) continue;
      removed.records += records;
      removed.earlierRecords += earlierRecords;
    }
  }

  #notePurged(log: Log, segment: PurgedSegment): void {
    const { rewrittenSizes } = this.#marks;
    const { baseOffset, isRewritten } = segment;
    if (isRewritten) this.#failure = undefined;
    if (isRewritten || baseOffset in rewrittenSizes)
      rewrittenSizes[baseOffset] = log.segments.sizeOf(log.segments.at(baseOffset));
    if (!isRewritten) return;
    this.#countSwapped();
    for (const tally of talliesOf(segment)) noteErasedRecords(log, tally);
    // The cleaner or retention may change the segment before the marks next rise.
    this.#saveSoon().catch(() => {});
  }

  async #raiseMarks(log: Log, tasks: readonly Task[], offset: number, heldOffset = Infinity): Promise<void> {
    // A log that has closed may have been truncated since it was read.
    log.expectUsable();
    for (const { erasure, mark } of tasks) {
      // The segments may have been uploaded as they were, so the store is asked again.
      this.#store?.counts.delete(erasure.id);
      const limit = erasure.headers.length > 0 ? heldOffset : Infinity;
      mark.offset = Math.max(mark.offset, Math.min(offset, erasure.endOffset, limit));
      if (mark.offset < erasure.endOffset || mark.removed.records === 0) continue;
      const { name, topic } = this.#partition;
      const { records } = mark.removed;
      const message = `The order ${erasure.id} has erased ${records} ${records === 1 ? 'record' : 'records'} of ${name} from this broker.`;
      this.#context.logger.info(message, {
        event: 'deletion',
        topic: topic.name,
        reason: 'erasure',
        order: erasure.id,
      });
    }
    await this.#saveSoon();
  }

  async #eraseFromStore(log: Log): Promise<void> {
    const { tiers, turns } = this.#context;
    const [term, tasks] = [this.#partition.leaderState as object, this.#tasksInBothTiers(log)];
    const doubts = this.#storeDoubts;
    if (!tiers) throw new Error('Remote storage is off on this broker.');
    const erasures = tasks.map(({ erasure }) => erasure);
    const onProgress = (readBytes: number, totalBytes: number): void => {
      this.#unreadStoreBytes = totalBytes - readBytes;
      if (readBytes > 0) this.#failure = undefined;
    };
    const result = await turns.store
      .run(() => tiers.erase(log, { erasures, signal: log.closing, onProgress }))
      .finally(() => onProgress(0, 0));
    const { erased, unreached } = result;
    noteErasedRecords(log, result);
    this.#store = {
      term,
      doubts,
      counts: new Map(erasures.map(({ id }, index) => [id, erased[index] ?? 0])),
      unreached,
    };
    this.#storeRetryAtMs = unreached.length > 0 ? this.#context.clock.monotonicMs() + MAX_RETRY_MS : Infinity;
    const changed = tasks.filter(({ mark }) => mark.isStoreDone !== (unreached.length === 0));
    for (const { mark } of changed) mark.isStoreDone = !mark.isStoreDone;
    if (changed.length > 0) await this.#saveSoon();
  }

  #saveSoon(): Promise<void> {
    const saved = this.#save();
    this.#saving = saved.catch(() => {});
    return saved;
  }

  async #write(): Promise<void> {
    const { log, directory } = this.#stored;
    if (!log || !directory.logs.has(this.#stored) || this.#context.isClosed) return;
    const { disk } = log.context;
    const { rewrittenSizes } = this.#marks;
    for (const offset of Object.keys(rewrittenSizes).map(Number)) {
      if (offset < log.segments.first.baseOffset) delete rewrittenSizes[offset];
    }
    try {
      await writeErasureMarks(disk, log.dir, this.#marks);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
      // No marks are always safe, and a full disk must not stop a truncation.
      disk.remove(`${log.dir}/${ERASURE_MARKS_FILE}`);
      await disk.syncAsync(log.dir);
    }
  }

  /** Adds how far an order has come here. Returns the bytes that are left to read, or undefined if no work is left. */
  report(id: string, findings: Findings): number | undefined {
    const [partition, mark] = [this.#partition, this.#marks.orders[id]];
    if (!mark) return undefined;
    findings.addPlace(partition, 'disk', mark.removed);
    findings.addPlace(partition, 'store', { ...noCount(), records: this.#store?.counts.get(id) ?? 0 });
    const log = findings.addReplica(partition);
    if (!log) return undefined;
    findings.addDamage(partition, this.#damagedSpans(log));
    for (const message of partition.isLeader ? (this.#store?.unreached ?? []) : []) {
      findings.addObstacle(partition, { cause: 'store-unreached', message, isRetriable: false });
    }
    const task = this.#localTasks(log).find((each) => each.mark === mark);
    if (!task && !this.#inTrash.has(id) && !this.#owesStore(log, id)) return undefined;
    const obstacle = log.config.isDeletionHeld ? HELD : task && this.#isUndecided(task, log) ? UNDECIDED : undefined;
    if (this.#failure && this.#context.clock.monotonicMs() - this.#failure.atMs >= WATCHED_RETRY_MS) {
      this.#retry.clear();
    }
    // A start that has moved can make work due, and nothing else tells of that.
    if (!this.#isRunning && !this.#retry.isSet) this.review();
    // Later retries count as work only once they make progress, or a store that hangs would be waited for without end.
    const failure = this.#isRunning && this.#failure?.count === 1 ? undefined : this.#failure;
    if (obstacle ?? failure) return void findings.addObstacle(partition, (obstacle ?? failure) as Obstacle);
    const { segments } = log;
    const unread = task
      ? segments.all.slice(segments.indexOf(mark.offset), segments.indexOf(task.erasure.endOffset - 1) + 1)
      : [];
    return this.#unreadStoreBytes + sumOf(unread, (segment) => segments.sizeOf(segment));
  }

  /** Work that is under way ends with the log. */
  async close(): Promise<void> {
    this.#retry.clear();
    this.#release();
    await this.#saving;
  }
}

const UNDECIDED: Obstacle = {
  cause: 'open-transaction',
  message:
    "A record with the header is not committed yet, which decides whether its key's earlier values go too. It is erased once it is.",
  isRetriable: true,
};

function noteErasedRecords(
  log: Log,
  { firstOffset, lastOffset }: Pick<PurgeTally, 'firstOffset' | 'lastOffset'>,
): void {
  const fromOffset = Math.max(firstOffset, log.logStartOffset);
  noteLostRecords(log, { cause: 'erasure', fromOffset, endOffset: lastOffset + 1 });
}

function talliesOf({ pieces }: PurgedSegment): PurgeTally[] {
  return pieces.map(({ tally }) => tally);
}
