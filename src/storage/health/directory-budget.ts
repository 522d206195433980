import { BUDGET } from '../../config/broker-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { NotReady } from '../../platform/disk/not-ready.ts';
import { createLatch, type Latch, Semaphore } from '../../platform/semaphore.ts';
import type { Clock, Timer } from '../../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Attribute, type Batch } from '../../record/header.ts';
import { BLOCK_BYTES, BUDGET_MARKS, budgetSegmentBytes, SEGMENT_OVERHEAD_BYTES } from '../policy/budget.ts';
import { DirectoryUsage, type UsageParts } from './directory-usage.ts';

/** Producers are held back for at most this long, and then get an error. */
export const MAX_HOLD_MS = 5000;
const OVERDUE_MS = 2000;
/** A producer that was rejected is expected back within this time. */
const RETRY_MS = 5000;
/** Checkpoints and their like are written whether or not there is room. */
const SMALL_FILES_BYTES = 16 * BLOCK_BYTES;
/** A larger batch would push out most other records. */
const MAX_BATCH_SHARE = 1 / 2;
/** Below this share of the budget there is room for the copies of all purges that can run at once. */
const COPIES_FIT_SHARE = 0.8;

/**
 * One log directory's budget, as its writers meet it: records are let in while they fit, and wait while room is being
 * made. `replication/budget-rounds.ts` makes that room, in rounds.
 */
export class DirectoryBudget {
  maxBytes: number;
  logCount = 1;
  readonly usage: DirectoryUsage;
  /** Nothing is let in until the first survey has ended. */
  isCounted = false;
  /** While a segment is being copied, writers may add only this much, so that the rest of the copy fits. */
  allowanceBytes = Infinity;
  /** Why no room is being made, while that is so. */
  shortage: string | undefined;
  /** This is called whenever room is needed. */
  onPressure: () => void = () => {};
  readonly #path: string;
  readonly #clock: Clock;
  readonly #copyTurns = new Semaphore(1);
  /** The largest batch that has had to wait in this round, of a producer and of a follower. */
  #wantedBytes = { producer: 0, follower: 0 };
  /** The largest batch that has been rejected lately. Its producer will try again, so it still wants room. */
  #rejected = { sizeBytes: 0, untilMs: -Infinity };
  /** Followers leave this much free, since they took the room that the last round had made for a producer. */
  #promisedBytes = 0;
  /** The bytes that have been let in during this turn, and may not have been written yet. */
  #stagedBytes = 0;
  #roundEnd: Latch | undefined;
  #hold: { sinceMs: number; limit: Timer } | undefined;

  constructor(path: string, maxBytes: number, parts: Omit<UsageParts, 'onGrowth'>) {
    this.#path = path;
    this.maxBytes = maxBytes;
    this.#clock = parts.clock;
    this.usage = new DirectoryUsage(path, { ...parts, onGrowth: () => this.isNearlyFull && this.onPressure() });
  }

  get isNearlyFull(): boolean {
    return this.usage.usedBytes > BUDGET_MARKS.trimAbove * this.maxBytes;
  }

  get wantedBytes(): number {
    return Math.max(this.#wantedBytes.producer, this.#wantedBytes.follower, this.#rejectedBytes);
  }

  get #rejectedBytes(): number {
    return this.#clock.monotonicMs() < this.#rejected.untilMs ? this.#rejected.sizeBytes : 0;
  }

  get needsRoom(): boolean {
    return this.isNearlyFull || this.usage.usedBytes + this.wantedBytes > this.maxBytes;
  }

  get isOverdue(): boolean {
    return this.shortage !== undefined || this.#clock.monotonicMs() - (this.#hold?.sinceMs ?? Infinity) > OVERDUE_MS;
  }

  /** Completes the sentence "The directory ...". */
  get description(): string {
    return `holds ${formatBytes(this.usage.usedBytes)}, and ${BUDGET} is ${formatBytes(this.maxBytes)}`;
  }

  /** The size at which the log in `dir` rolls. The cleaner needs room for copies of a few segments, so its are smaller. */
  segmentBytesOf(dir: string, compacts = false): number {
    return budgetSegmentBytes(this.maxBytes / (compacts ? 2 : 1), this.logCount, this.usage.bytesAt(dir));
  }

  /** Runs work that copies a segment. In a full directory it has only the budget's tolerance, so it takes its turn. */
  whileCopying<T>(work: () => Promise<T>): Promise<T> {
    const hasRoom = this.isCounted && this.usage.usedBytes <= COPIES_FIT_SHARE * this.maxBytes;
    return hasRoom ? work() : this.#copyTurns.run(work);
  }

  /** The room that a batch takes, with its share of a segment's other files. */
  #costOf(sizeBytes: number): number {
    const segmentBytes = budgetSegmentBytes(this.maxBytes, this.logCount, 0);
    return Math.ceil(sizeBytes + (SEGMENT_OVERHEAD_BYTES + BLOCK_BYTES) * Math.min(1, sizeBytes / segmentBytes));
  }

  /** Lets a producer's batch in, for this turn. Throws NotReady while room is being made, or else an ApiError. */
  admit(sizeBytes: number): void {
    const { maxBytes, shortage } = this;
    if (sizeBytes > MAX_BATCH_SHARE * maxBytes) {
      const message = `The batch has ${sizeBytes} bytes, which is more than half of ${BUDGET} (${maxBytes}).`;
      throw new ApiError(ErrorCode.RECORD_LIST_TOO_LARGE, message);
    }
    const neededBytes = this.#costOf(sizeBytes) + BLOCK_BYTES;
    const fits =
      this.usage.usedBytes + this.#stagedBytes + neededBytes <= maxBytes && neededBytes <= this.allowanceBytes;
    if (shortage !== undefined && (!fits || this.isNearlyFull)) {
      if (neededBytes >= this.#rejectedBytes) {
        this.#rejected = { sizeBytes: neededBytes, untilMs: this.#clock.monotonicMs() + RETRY_MS };
      }
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, `${this.#path} ${this.description}. ${shortage}`);
    }
    // A small batch must not overtake a large one that waits.
    if (!fits || !this.isCounted || this.#wantedBytes.producer > 0) {
      throw new NotReady(this.#awaitRound('producer', neededBytes));
    }
    if (this.#stagedBytes === 0) queueMicrotask(() => (this.#stagedBytes = 0));
    this.#stagedBytes += neededBytes;
    this.allowanceBytes -= neededBytes;
  }

  /**
   * Gives the fetched batches that a follower has room for. If there are more, `room` resolves once it is worth fetching
   * them again. A marker always fits, since it frees room.
   */
  admitFetched(batches: Batch[]): { batches: Batch[]; room?: Promise<void> } {
    const { maxBytes } = this;
    const ceilingBytes = Math.max(maxBytes, BUDGET_MARKS.ceiling * maxBytes - SMALL_FILES_BYTES);
    const limitBytes = this.#promisedBytes > 0 ? maxBytes - this.#promisedBytes : ceilingBytes;
    let roomBytes = this.isCounted ? Math.min(limitBytes - this.usage.usedBytes, this.allowanceBytes) : 0;
    for (const [index, { header }] of batches.entries()) {
      // A batch from before the budget may be too large for it.
      const neededBytes = Math.min(this.#costOf(header.sizeBytes), MAX_BATCH_SHARE * maxBytes);
      if (neededBytes > roomBytes && !(header.attributes & Attribute.control)) {
        return { batches: batches.slice(0, index), room: this.#awaitRound('follower', neededBytes) };
      }
      roomBytes -= neededBytes;
      this.allowanceBytes -= neededBytes;
    }
    return { batches };
  }

  #awaitRound(writer: 'producer' | 'follower', sizeBytes: number): Promise<void> {
    this.#wantedBytes[writer] = Math.max(this.#wantedBytes[writer], sizeBytes);
    this.#roundEnd ??= createLatch();
    this.#hold ??= {
      sinceMs: this.#clock.monotonicMs(),
      limit: this.#clock.after(MAX_HOLD_MS, () => {
        this.shortage ??= `Making room has taken more than ${formatDuration(MAX_HOLD_MS)}.`;
        this.#hold = undefined;
        this.#wakeWriters();
      }),
    };
    this.onPressure();
    return this.#roundEnd.opened;
  }

  /** Has the writers that wait try again. */
  endRound(hasFreed: boolean): void {
    const { producer } = this.#wantedBytes;
    const fits = this.usage.usedBytes + this.wantedBytes <= this.maxBytes;
    this.#promisedBytes = hasFreed && !fits ? producer : 0;
    // Followers that got on have made no producer wait.
    if (fits || (hasFreed && producer === 0)) {
      this.#hold?.limit.cancel();
      this.#hold = undefined;
    }
    this.#wakeWriters();
  }

  /** Ends all waits, for a budget that no longer applies. */
  lift(): void {
    [this.maxBytes, this.isCounted, this.shortage] = [Infinity, true, undefined];
    this.endRound(false);
  }

  #wakeWriters(): void {
    this.#wantedBytes = { producer: 0, follower: 0 };
    this.#roundEnd?.open();
    this.#roundEnd = undefined;
  }
}
