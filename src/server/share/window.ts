// What has become of each record that a share group has in flight in one partition. This is plain state with no clock
// and no waiting: `SharePartition` stores it and runs its timers.

import { DeliveryState, type StateBatch } from '../../coordinator/share/records.ts';
import { assert } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';

export const AckType = { gap: 0, accept: 1, release: 2, reject: 3, renew: 4 } as const;

const { available, acquired, acknowledged, archiving, archived } = DeliveryState;

/** Neighbouring offsets that are alike. */
export interface Run extends StateBatch {
  /** These two are set while the run is acquired. */
  memberId: string;
  lockEndMs: number;
  /** How many records were first delivered together with these. */
  groupSize: number;
  /** The offsets hold no record for this group, so they take no lock. */
  isGap: boolean;
  isRejected: boolean;
  isUnsaved: boolean;
}

export interface DeliveryRules {
  readonly deliveryLimit: number;
  readonly maxLocks: number;
  readonly hasDeadLetters: boolean;
  /** When a lock that is taken or renewed now ends. */
  readonly lockEndMs: number;
}

export interface Demand {
  readonly memberId: string;
  readonly maxRecords: number;
  /** New records are reported in ranges of about this many. */
  readonly batchSize: number;
  /** Whether `maxRecords` is kept even in the middle of a batch. */
  readonly isExact: boolean;
}

/** A batch of the log. It is hidden if it is empty, a marker or, under `read_committed`, aborted. */
export interface LogBatch {
  readonly firstOffset: number;
  readonly lastOffset: number;
  readonly isHidden: boolean;
}

export interface AcquiredRange {
  firstOffset: number;
  lastOffset: number;
  deliveryCount: number;
}

export interface Acknowledgement {
  readonly firstOffset: number;
  readonly lastOffset: number;
  readonly type: number;
}

export const sizeOf = ({ firstOffset, lastOffset }: { firstOffset: number; lastOffset: number }): number =>
  lastOffset - firstOffset + 1;
const isFinished = ({ deliveryState }: Run): boolean => deliveryState === acknowledged || deliveryState === archived;

function runOf(firstOffset: number, lastOffset: number, deliveryState: number = available, deliveryCount = 0): Run {
  const groupSize = lastOffset - firstOffset + 1;
  const flags = { isGap: false, isRejected: false, isUnsaved: false };
  return { firstOffset, lastOffset, deliveryState, deliveryCount, memberId: '', lockEndMs: 0, groupSize, ...flags };
}

function isAlike(a: Run, b: Run): boolean {
  if (a.deliveryState !== b.deliveryState || a.deliveryCount !== b.deliveryCount || a.isGap !== b.isGap) return false;
  if (isFinished(a)) return true;
  const isSameLock = a.deliveryState !== acquired || (a.memberId === b.memberId && a.lockEndMs === b.lockEndMs);
  return isSameLock && a.isRejected === b.isRejected && (a.deliveryCount === 0 || a.groupSize === b.groupSize);
}

function moveTo(run: Run, deliveryState: number): void {
  run.deliveryState = deliveryState;
  run.isUnsaved = true;
}

function giveUp(run: Run, rules: DeliveryRules): void {
  moveTo(run, rules.hasDeadLetters ? archiving : archived);
}

/** The delivery was stored when it began, so there is nothing to store unless it was the last. */
function unlock(run: Run, rules: DeliveryRules): void {
  if (run.deliveryCount >= rules.deliveryLimit) giveUp(run, rules);
  else run.deliveryState = available;
}

/**
 * A record that keeps coming back may be failing the others that come with it. As in Kafka, from half the limit on such
 * records come in ever smaller groups, and the last time alone. Returns undefined for a run that is not yet suspect.
 */
function suspectsAllowed({ deliveryCount, groupSize }: Run, { deliveryLimit }: DeliveryRules): number | undefined {
  const halvings = deliveryCount + 1 - Math.max(2, Math.ceil(deliveryLimit / 2));
  if (halvings <= 0) return undefined;
  return deliveryCount === deliveryLimit - 1 ? 1 : Math.max(1, Math.floor(groupSize / 2 ** halvings));
}

export class DeliveryWindow {
  #startOffset: number;
  /** The runs follow each other from the start offset on, with no hole. Between calls the first is unfinished. */
  #runs: Run[] = [];

  /** The batches are in order and do not overlap. */
  constructor(startOffset: number, batches: readonly StateBatch[], deliveryLimit: number) {
    this.#startOffset = startOffset;
    for (const { firstOffset, lastOffset, deliveryState, deliveryCount } of batches) {
      if (lastOffset < this.endOffset) continue;
      this.#extendTo(firstOffset - 1);
      const state = deliveryState >= acknowledged && deliveryState <= archived ? deliveryState : available;
      const run = runOf(this.endOffset, lastOffset, state, deliveryCount);
      // Why a record is being archived is not stored.
      this.#runs.push({ ...run, isRejected: state === archiving && deliveryCount < deliveryLimit });
    }
    this.#tidy();
  }

  /** All before this offset is finished. */
  get startOffset(): number {
    return this.#startOffset;
  }

  /** Nothing from this offset on has been delivered. */
  get endOffset(): number {
    const last = this.#runs.at(-1);
    return last ? last.lastOffset + 1 : this.#startOffset;
  }

  /** How many offsets from the start on are finished. */
  get finishedCount(): number {
    return sumOf(this.#runs, (run) => (isFinished(run) ? sizeOf(run) : 0));
  }

  get lockedCount(): number {
    return sumOf(this.#runs, (run) => (run.deliveryState === acquired ? sizeOf(run) : 0));
  }

  /** This is Infinity if nothing is locked. */
  get firstLockEndMs(): number {
    return this.#runs.reduce(
      (ms, run) => (run.deliveryState === acquired ? Math.min(ms, run.lockEndMs) : ms),
      Infinity,
    );
  }

  /** The runs that wait for their dead letters. */
  get archiving(): Readonly<Run>[] {
    return this.#runs.filter(({ deliveryState }) => deliveryState === archiving);
  }

  get hasUnsaved(): boolean {
    return this.#runs.some(({ isUnsaved }) => isUnsaved);
  }

  /** Returns the first offset that could be acquired, or undefined if the group has all the locks that it may have. */
  nextOffset(maxLocks: number): number | undefined {
    const waiting = this.#runs.find(({ deliveryState }) => deliveryState === available);
    return waiting?.firstOffset ?? (this.#roomUnder(maxLocks) > 0 ? this.endOffset : undefined);
  }

  /**
   * Locks records of the batches that a read from `fromOffset` has found, and takes no more batches than it needs. What
   * the read has passed over is finished, since the log no longer has it.
   */
  acquire(fromOffset: number, batches: Iterable<LogBatch>, demand: Demand, rules: DeliveryRules): AcquiredRange[] {
    const ranges: AcquiredRange[] = [];
    const firstDeliveries: [Run, AcquiredRange][] = [];
    let room = this.#roomUnder(rules.maxLocks);
    let left = demand.maxRecords;
    let isExact = demand.isExact;
    let hasSuspects = false;
    let offset = fromOffset;
    for (const batch of batches) {
      const { lastOffset } = batch;
      if (lastOffset < offset) continue;
      const firstOffset = batch.isHidden ? lastOffset + 1 : Math.max(offset, batch.firstOffset);
      this.#passOver(offset, firstOffset - 1);
      offset = lastOffset + 1;
      if (batch.isHidden) continue;
      if (firstOffset >= this.endOffset && room <= 0) break;
      if (firstOffset >= this.endOffset && isExact) left = Math.min(left, room);
      room -= this.#extendTo(lastOffset);
      for (const run of this.#between(firstOffset, lastOffset)) {
        if (run.deliveryState !== available) continue;
        if (run.deliveryCount >= rules.deliveryLimit) {
          giveUp(run, rules);
          continue;
        }
        const allowed = suspectsAllowed(run, rules);
        if (ranges.length > 0 && (allowed === 1 || hasSuspects !== (allowed !== undefined)))
          [left, isExact] = [0, true];
        else if (allowed !== undefined && !hasSuspects)
          [left, isExact, hasSuspects] = [Math.min(left, allowed), true, true];
        if (isExact && left <= 0) break;
        if (isExact) this.#splitAt(run.firstOffset + left);
        moveTo(run, acquired);
        [run.memberId, run.lockEndMs] = [demand.memberId, rules.lockEndMs];
        const range = addTo(ranges, run, ++run.deliveryCount === 1 ? demand.batchSize : Infinity);
        if (run.deliveryCount === 1) firstDeliveries.push([run, range]);
        left -= sizeOf(run);
      }
      if (left <= 0) break;
    }
    for (const [run, range] of firstDeliveries) run.groupSize = sizeOf(range);
    this.#tidy();
    return ranges;
  }

  /** The log has no record from `firstOffset` to `lastOffset`. The first must lie within the window, or at its end. */
  passOver(firstOffset: number, lastOffset: number): void {
    this.#passOver(firstOffset, lastOffset);
    this.#tidy();
  }

  /** The log now starts at `offset`. As in Kafka, what is locked below may still be acknowledged, to no effect. */
  dropBefore(offset: number): void {
    this.#passOver(this.#startOffset, offset - 1);
    for (const run of this.#between(this.#startOffset, Math.min(offset, this.archiving[0]?.firstOffset ?? offset) - 1))
      run.deliveryState = archived;
    this.#tidy();
  }

  /** Applies all of the acknowledgements, which are in order, or throws an ApiError and applies none. */
  acknowledge(memberId: string, acknowledgements: readonly Acknowledgement[], rules: DeliveryRules): void {
    try {
      // What lies before the start is finished, whoever has finished it.
      const changes = acknowledgements
        .filter(({ lastOffset }) => lastOffset >= this.#startOffset)
        .map((each) => [this.#lockedBy(memberId, each), each.type] as const);
      for (const [runs, type] of changes) {
        for (const run of runs) {
          run.isRejected = type === AckType.reject;
          if (type === AckType.renew) run.lockEndMs = rules.lockEndMs;
          else if (type === AckType.release) unlock(run, rules);
          else if (type === AckType.reject) giveUp(run, rules);
          else moveTo(run, type === AckType.accept ? acknowledged : archived);
        }
      }
    } finally {
      this.#tidy();
    }
  }

  /** Ends the locks that `isOver` picks, and returns how many records had them. */
  release(isOver: (run: Readonly<Run>) => boolean, rules: DeliveryRules): number {
    const runs = this.#runs.filter((run) => run.deliveryState === acquired && isOver(run));
    const count = sumOf(runs, sizeOf);
    for (const run of runs) unlock(run, rules);
    this.#tidy();
    return count;
  }

  /** Brings the end of every lock nearer. */
  age(elapsedMs: number): void {
    for (const run of this.#runs) run.lockEndMs -= elapsedMs;
  }

  /** The dead letters of these offsets have been written. */
  archive(firstOffset: number, lastOffset: number): void {
    for (const run of this.#between(firstOffset, lastOffset))
      if (run.deliveryState === archiving) moveTo(run, archived);
    this.#tidy();
  }

  /** Returns what has changed since the last call. A lock is stored as a delivery that has been made and has failed. */
  takeUnsaved(): StateBatch[] {
    return this.#runs.flatMap((run) => {
      if (!run.isUnsaved) return [];
      run.isUnsaved = false;
      const { firstOffset, lastOffset, deliveryState, deliveryCount } = run;
      return {
        firstOffset,
        lastOffset,
        deliveryState: deliveryState === acquired ? available : deliveryState,
        deliveryCount,
      };
    });
  }

  #lockedBy(memberId: string, { firstOffset, lastOffset }: Acknowledgement): Run[] {
    if (lastOffset >= this.endOffset) {
      const errorCode = this.#runs.length === 0 ? ErrorCode.INVALID_RECORD_STATE : ErrorCode.INVALID_REQUEST;
      throw new ApiError(errorCode, `Offset ${lastOffset} has not been delivered.`);
    }
    const runs = this.#between(firstOffset, lastOffset);
    const other = runs.find((run) => run.deliveryState !== acquired || run.memberId !== memberId);
    if (!other) return runs;
    const message = `The member has no lock on offset ${other.firstOffset}. It may have run out: see share.record.lock.duration.ms.`;
    throw new ApiError(ErrorCode.INVALID_RECORD_STATE, message);
  }

  #roomUnder(maxLocks: number): number {
    return maxLocks - sumOf(this.#runs, (run) => (run.isGap ? 0 : sizeOf(run)));
  }

  #passOver(firstOffset: number, lastOffset: number): void {
    if (firstOffset > lastOffset) return;
    assert(firstOffset <= this.endOffset, 'a read begins no later than the end of the window');
    this.#extendTo(lastOffset);
    for (const run of this.#between(firstOffset, lastOffset)) {
      if (run.deliveryState !== available) continue;
      moveTo(run, archived);
      run.isGap = true;
    }
  }

  /** Returns how many offsets were added. */
  #extendTo(lastOffset: number): number {
    const { endOffset } = this;
    if (lastOffset < endOffset) return 0;
    this.#runs.push(runOf(endOffset, lastOffset));
    return lastOffset + 1 - endOffset;
  }

  /** Returns runs that cover exactly these offsets, as far as they lie within the window. */
  #between(firstOffset: number, lastOffset: number): Run[] {
    if (firstOffset > lastOffset) return [];
    const from = this.#splitAt(firstOffset);
    return this.#runs.slice(from, this.#splitAt(lastOffset + 1));
  }

  /** Makes a run begin at `offset`, and returns its index. The run that is split keeps its first part. */
  #splitAt(offset: number): number {
    const runs = this.#runs;
    let [low, high] = [0, runs.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((runs[middle] as Run).lastOffset < offset) low = middle + 1;
      else high = middle;
    }
    const run = runs[low];
    if (!run || run.firstOffset >= offset) return low;
    runs.splice(low + 1, 0, { ...run, firstOffset: offset });
    run.lastOffset = offset - 1;
    return low + 1;
  }

  /** Moves the start past what is finished, and joins runs that are alike. */
  #tidy(): void {
    const kept: Run[] = [];
    for (const run of this.#runs) {
      const previous = kept.at(-1);
      assert(run.firstOffset === (previous ? previous.lastOffset + 1 : this.#startOffset), 'a window has no hole');
      if (!previous && isFinished(run)) this.#startOffset = run.lastOffset + 1;
      else if (previous && isAlike(previous, run)) {
        previous.lastOffset = run.lastOffset;
        previous.isUnsaved ||= run.isUnsaved;
      } else kept.push(run);
    }
    this.#runs = kept;
  }
}

/** Returns the range that now holds the run. */
function addTo(
  ranges: AcquiredRange[],
  { firstOffset, lastOffset, deliveryCount }: Run,
  maxSize: number,
): AcquiredRange {
  const last = ranges.at(-1);
  if (last?.lastOffset === firstOffset - 1 && last.deliveryCount === deliveryCount && sizeOf(last) < maxSize) {
    last.lastOffset = lastOffset;
    return last;
  }
  const range = { firstOffset, lastOffset, deliveryCount };
  ranges.push(range);
  return range;
}
