import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Log } from '../storage/log/log.ts';
import { DelayedProduces } from './delayed-operations.ts';
import { deletedOffsetIn, hideRecordsBefore } from './deleted-records.ts';
import { type Follower, Followers } from './isr.ts';
import { type Outcome, type Partition, type Waiter, wakeAll } from './partition.ts';
import type { Replication } from './replication.ts';

/** What a follower's fetch says of its log. */
export interface Progress {
  readonly fetchOffset: number;
  readonly logStartOffset: number;
  readonly cleanedOffset: number;
}

/** One unbroken time for which this broker leads a partition in a cluster. It moves the high watermark. */
export class LeaderState {
  readonly followers: Followers;
  /** Followers' fetches that wait for records. */
  readonly waiters = new Set<Waiter>();
  /** Writes that wait for their transaction's coordinator to be asked. */
  readonly questions = new Set<{ readonly producerId: number; isOvertaken: boolean }>();
  readonly #partition: Partition;
  readonly #log: Log;
  readonly #replication: Replication;
  readonly #writes: DelayedProduces;
  readonly #deletions = new Set<() => void>();
  /** An earlier leader's high watermark may have been anywhere up to here. */
  readonly #inheritedOffset: number;
  /** As far as the leader itself counts. It is behind the log's end while `flush.messages` waits for a sync. */
  #ownOffset: number;
  readonly #beganMs: number;
  #hasEnded = false;

  constructor(partition: Partition, log: Log, replication: Replication) {
    this.#partition = partition;
    this.#log = log;
    this.#replication = replication;
    this.followers = new Followers(partition, replication);
    this.#writes = new DelayedProduces(replication.clock);
    this.#inheritedOffset = log.logEndOffset;
    this.#ownOffset = log.logEndOffset;
    this.#beganMs = replication.clock.monotonicMs();
  }

  /**
   * Whether the high watermark is at least any that a consumer has been told. Below `min.insync.replicas` it cannot
   * catch up, but the last leader's own is exact.
   */
  get knowsEnd(): boolean {
    if (this.#log.highWatermark >= this.#inheritedOffset) return true;
    return !this.#partition.hasEnoughReplicas(this.#log) && this.#partition.stored?.hasExactHighWatermark === true;
  }

  /**
   * Whether consumers are served. A high watermark that is too low only delays them, so they wait for it for a time.
   */
  get isSettled(): boolean {
    if (this.knowsEnd) return true;
    const { clock, config } = this.#replication;
    return !this.#partition.hasEnoughReplicas(this.#log) && clock.monotonicMs() > this.#beganMs + config.maxLagMs;
  }

  /** For any change of the partition's image or configs. */
  update(): void {
    const log = this.#log;
    this.#hideDeleted();
    log.assignEpochStartOffset(this.#partition.image.leaderEpoch);
    this.followers.update();
    if (!this.#partition.hasEnoughReplicas(log)) {
      const message = 'Fewer replicas are in sync than min.insync.replicas. The write may still take effect.';
      // The broker's own writes have no deadline: its state rests on them, so they wait for the outcome.
      this.#writes.fail(Number.MAX_VALUE, ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, message);
    }
    this.#advance();
    this.#shareCleaning();
    wakeAll(this.waiters, Infinity);
  }

  /** The log has grown from `formerEndOffset`. */
  noteAppend(formerEndOffset: number, sizeBytes: number): void {
    const nowMs = this.#replication.clock.monotonicMs();
    for (const follower of this.followers.all)
      if (follower.isInSync && follower.endOffset === formerEndOffset) follower.caughtUpMs = nowMs;
    this.#replication.wakeSoon(this.waiters, sizeBytes);
  }

  /** The leader has stored these, and all below `endOffset`. Each is settled when it has waited for what it asks. */
  commit(writes: readonly Outcome[], endOffset: number): void {
    const nowMs = this.#replication.clock.monotonicMs();
    this.#ownOffset = Math.max(this.#ownOffset, endOffset);
    for (const write of writes) {
      if (this.#hasEnded) write.error ??= this.#deposed();
      if (write.error !== undefined || write.waitMs === undefined) write.settle();
      else this.#writes.add(write, endOffset, nowMs + write.waitMs);
    }
    if (!this.#hasEnded) this.#advance();
  }

  /** Resolves once all that the log holds now is committed. */
  whenCommitted(): Promise<void> {
    return new Promise((resolve, reject) => {
      const outcome: Outcome = {
        error: undefined,
        waitMs: Infinity,
        settle: () => (outcome.error === undefined ? resolve() : reject(outcome.error)),
      };
      this.commit([outcome], this.#ownOffset);
    });
  }

  /** For a fetch whose log agrees with the leader's as far as it goes. */
  noteFetch(follower: Follower, brokerEpoch: number, progress: Progress): void {
    const { logEndOffset: endOffset } = this.#log;
    const { fetchOffset, cleanedOffset } = progress;
    const nowMs = this.#replication.clock.monotonicMs();
    if (fetchOffset >= endOffset) follower.caughtUpMs = nowMs;
    else if (fetchOffset >= follower.leaderEndOffset)
      follower.caughtUpMs = Math.max(follower.caughtUpMs, follower.fetchedMs);
    follower.fetchedMs = nowMs;
    follower.leaderEndOffset = endOffset;
    follower.brokerEpoch = brokerEpoch;
    follower.endOffset = fetchOffset;
    follower.startOffset = progress.logStartOffset;
    if (cleanedOffset !== follower.cleanedOffset) {
      follower.cleanedOffset = cleanedOffset;
      this.#shareCleaning();
    }
    if (!follower.isInSync && fetchOffset >= Math.max(this.#log.highWatermark, this.#inheritedOffset)) {
      this.followers.admit(follower);
    }
    this.#advance();
    if (this.#deletions.size > 0) for (const check of this.#deletions) check();
  }

  /** For what changes with time alone, or with the brokers that are alive. */
  review(): void {
    // A DeleteRecords that timed out may have been stored all the same.
    this.#hideDeleted();
    this.followers.suspectSilent(this.#log.logEndOffset);
    this.followers.dropLaggards(this.#log.logEndOffset);
    this.#advance();
    this.#shareCleaning();
    for (const check of this.#deletions) check();
  }

  /** Resolves once the metadata binds every later leader to it, and only if this one still leads. */
  async storeDeletion(offset: number): Promise<void> {
    const { topic, index, image } = this.#partition;
    if (offset <= (this.#replication.deletedOffsetOf(this.#partition)?.offset ?? 0)) return;
    const deletion = { topicId: topic.id, partition: index, offset, leaderEpoch: image.leaderEpoch };
    await this.#replication.link.storeDeletion(deletion);
    if (this.#hasEnded) throw this.#deposed();
  }

  #hideDeleted(): void {
    const log = this.#log;
    const offset = deletedOffsetIn(log, this.#replication.deletedOffsetOf(this.#partition));
    if (offset > 0) hideRecordsBefore(log, Math.min(offset, log.logEndOffset));
  }

  /** Resolves once no live replica begins below `offset`. */
  whenDeletedBefore(offset: number, timeoutMs: number): Promise<void> {
    const { followers } = this;
    return new Promise((resolve, reject) => {
      const end = (error?: ApiError): void => {
        timer.cancel();
        this.#deletions.delete(check);
        if (error) reject(error);
        else resolve();
      };
      const check = (): void => {
        if (this.#hasEnded) end(this.#deposed());
        else if (
          followers.all.every((each) => each.startOffset >= offset || !(each.isInSync || followers.mayJoin(each)))
        )
          end();
      };
      const timer = this.#replication.clock.after(timeoutMs, () => {
        end(new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'Not every replica has deleted the records yet.'));
      });
      this.#deletions.add(check);
      check();
      wakeAll(this.waiters, Infinity);
    });
  }

  end(): void {
    this.#hasEnded = true;
    const { stored } = this.#partition;
    if (stored && this.#log.highWatermark >= this.#inheritedOffset) stored.hasExactHighWatermark = true;
    this.#writes.close(ErrorCode.NOT_LEADER_OR_FOLLOWER, this.#deposed().message);
    for (const check of this.#deletions) check();
    wakeAll(this.waiters, Infinity);
  }

  #deposed(): ApiError {
    return new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `This broker no longer leads ${this.#partition.name}.`);
  }

  /** As in Kafka 4, it stands still below `min.insync.replicas`, so what a consumer sees is on that many. */
  #advance(): void {
    const log = this.#log;
    const offset = this.#partition.hasEnoughReplicas(log) ? this.followers.commonOffset(this.#ownOffset) : -1;
    const hasGrown = log.maybeIncrementHighWatermark(offset);
    this.#writes.commit(log.highWatermark);
    if (hasGrown) this.#replication.wakeSoon(this.#partition.waiters, Infinity);
  }

  #shareCleaning(): void {
    const { stored } = this.#partition;
    const offsets = this.followers.all.map(({ cleanedOffset }) => cleanedOffset);
    const ownOffset = offsets.length === 0 ? Infinity : (stored?.cleanerState.firstDirtyOffset ?? -1);
    stored?.noteCleanedEverywhere(Math.min(ownOffset, ...offsets));
  }
}
