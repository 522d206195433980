import { isUnderMinIsr } from '../metadata/decisions/election.ts';
import { deletedOffsetOf } from '../metadata/deleted-offsets.ts';
import type { MetadataImage } from '../metadata/image.ts';
import type { PartitionImage } from '../metadata/partition.ts';
import { messageOf } from '../platform/errors.ts';
import type { Clock, Timer } from '../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import { DelayedProduces, failWrites, type PendingWrite, Waiters, type WakeQueue } from './delayed-operations.ts';
import { type FollowerOffsets, Isr, type IsrContext, type TopicPartition } from './isr.ts';

const COMMIT_RETRY_MS = 1000;

/** What all the leaders on one broker share. */
export interface LeaderContext {
  readonly clock: Clock;
  readonly image: MetadataImage;
  readonly wakeQueue: WakeQueue;
  /** This is undefined on a single node. */
  readonly replication: IsrContext | undefined;
  /** This is set if remote storage is on. */
  tiers: RemoteLogManager | undefined;
}

interface LedPartition extends TopicPartition {
  readonly image: PartitionImage;
  readonly waiters: Waiters;
}

/**
 * The offset below which the metadata has the log's records as deleted, perhaps while this broker was down. Records of
 * a later epoch than the deletion's are not those that were deleted.
 */
export function deletedOffsetIn(log: Log, { topic, index }: TopicPartition, image: MetadataImage): number {
  const deleted = deletedOffsetOf(image, topic.id, index);
  if (!deleted) return 0;
  const later = log.epochs.entries.find(({ epoch }) => epoch > deleted.leaderEpoch);
  return Math.min(deleted.offset, later && later.startOffset < log.logEndOffset ? later.startOffset : Infinity);
}

/** Catches up with a deletion that a leader made, of records that were therefore committed. It saves nothing. */
export function hideRecordsBefore(log: Log, offset: number): void {
  log.maybeIncrementHighWatermark(offset);
  log.maybeIncrementLogStartOffset(offset);
}

/**
 * One unbroken term in which this broker leads a partition. It moves the high watermark, and completes what waits for
 * that. A single node has one for each partition, so whatever only followers need is made on first use.
 */
export class LeaderState {
  readonly isr: Isr;
  readonly #partition: LedPartition;
  readonly #stored: StoredLog;
  readonly #log: Log;
  readonly #context: LeaderContext;
  /** An earlier leader's high watermark may have been anywhere up to here. */
  readonly #inheritedOffset: number;
  readonly #beganMs: number;
  /** The leader counts itself as having the log up to here. It is behind the log's end while a sync is awaited. */
  #ownOffset: number;
  /** The next rise of the high watermark shows consumers no more than this. */
  #uncommittedBytes = Infinity;
  #followerWaiters: Waiters | undefined;
  #delayedProduces: DelayedProduces | undefined;
  #delayedDeletions: Set<() => void> | undefined;
  #latestCommit: Promise<void> | undefined;
  #retry: Timer | undefined;
  #hasEnded = false;
  #pauseCount = 0;

  /** `update` must follow. */
  constructor(partition: LedPartition, stored: StoredLog, log: Log, context: LeaderContext) {
    this.#partition = partition;
    this.#stored = stored;
    this.#log = log;
    this.#context = context;
    this.isr = new Isr(partition, log, partition.image, context.replication);
    this.#inheritedOffset = log.logEndOffset;
    this.#ownOffset = log.flusher.storedOffset;
    this.#beganMs = Math.ceil(context.clock.monotonicMs());
  }

  /** Followers' fetches that wait for records. */
  get waiters(): Waiters {
    this.#followerWaiters ??= new Waiters();
    return this.#followerWaiters;
  }

  get #isUnderMinIsr(): boolean {
    return isUnderMinIsr(this.isr.image, this.#log.config.minInsyncReplicas);
  }

  /**
   * Whether the high watermark is at least any that a consumer has been told. Below `min.insync.replicas` it cannot
   * catch up, but it is exact if this broker was the last leader too.
   */
  get knowsEnd(): boolean {
    if (this.#log.highWatermark >= this.#inheritedOffset) return true;
    return this.#isUnderMinIsr && this.#stored.hasExactHighWatermark;
  }

  /** Whether consumers are served. If the high watermark cannot catch up, they are after `replica.lag.time.max.ms`. */
  get isSettled(): boolean {
    if (this.knowsEnd) return true;
    const { clock, replication } = this.#context;
    return this.#isUnderMinIsr && clock.monotonicMs() > this.#beganMs + (replication?.config.maxLagMs ?? 0);
  }

  /** Follows any change of the partition's metadata or configs. */
  update(): void {
    const { image } = this.#partition;
    this.#hideDeletedRecords();
    this.#log.assignEpochStartOffset(image.leaderEpoch);
    this.isr.update(image);
    if (this.#isUnderMinIsr) {
      const message = 'Fewer replicas are in sync than min.insync.replicas. The write may still take effect.';
      // The broker's own writes have no deadline and go on waiting, since a coordinator's state already rests on them.
      this.#delayedProduces?.fail(Number.MAX_VALUE, ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, message);
    }
    this.#maybeIncrementHighWatermark();
    // A follower that has become the leader may not have synced its latest records.
    if (this.#ownOffset < this.#log.logEndOffset) this.commit([]);
    this.#updateCleanedOffset();
    this.#followerWaiters?.wake(Infinity);
  }

  /** Follows what changes with time alone, or with the brokers that are alive. A single node has no need of it. */
  review(): void {
    // A DeleteRecords that timed out may have been stored all the same.
    this.#hideDeletedRecords();
    this.isr.suspectSilentFollowers();
    this.isr.maybeShrink();
    this.#maybeIncrementHighWatermark();
    this.#updateCleanedOffset();
    this.#checkDeletions();
  }

  /** Takes the offsets of a fetch whose log agrees with the leader's as far as it goes. */
  updateFollowerFetchState(id: number, brokerEpoch: number, offsets: FollowerOffsets): void {
    const hasCleaned = offsets.cleanedOffset !== this.isr.follower(id)?.cleanedOffset;
    this.isr.updateFollowerFetchState(id, brokerEpoch, offsets);
    if (hasCleaned) this.#updateCleanedOffset();
    this.isr.maybeExpand(id, this.#inheritedOffset);
    this.#maybeIncrementHighWatermark();
    this.#checkDeletions();
  }

  /** The log has grown from `formerEndOffset` by `sizeBytes`. */
  noteAppend(formerEndOffset: number, sizeBytes: number, hasMarker: boolean): void {
    // A marker can let `read_committed` consumers see any number of earlier bytes.
    this.#uncommittedBytes += hasMarker ? Infinity : sizeBytes;
    this.isr.noteAppend(formerEndOffset);
    if (this.#followerWaiters) this.#context.wakeQueue.add(this.#followerWaiters, sizeBytes);
  }

  /**
   * Settles writes that have just been appended, each once it has the acks that it asks for. This is the one place
   * where the leader's own copy waits for a sync before it counts. A follower's is in `FollowerFetchState`.
   */
  commit(writes: readonly PendingWrite[]): void {
    const { flusher, logEndOffset: endOffset } = this.#log;
    const storing = flusher.whenStored(writes.length);
    if (!storing) {
      this.#awaitHighWatermark(writes, endOffset);
      return;
    }
    let waiting = writes;
    if (writes.some(({ waitMs }) => waitMs === undefined)) {
      const hasty = writes.filter(({ waitMs }) => waitMs === undefined);
      waiting = writes.filter(({ waitMs }) => waitMs !== undefined);
      const settle = (): void => this.#settleWritten(hasty);
      const writing = flusher.whenWritten();
      if (writing) writing.then(settle, (error: unknown) => failWrites(hasty, error));
      else settle();
    }
    this.#latestCommit = storing.then(
      () => this.#awaitHighWatermark(waiting, endOffset),
      (error: unknown) => {
        this.#log.warn(`A flush did not finish: ${messageOf(error)}`);
        failWrites(waiting, error);
        this.#retryCommit();
      },
    );
  }

  /**
   * While the leader's own sync is under way, a promise for its end. A request that depends
   * on the high watermark waits for it, so that on a single node it sees every write that came before it, as in Kafka.
   */
  get pendingSync(): Promise<void> | undefined {
    return this.#ownOffset < this.#log.logEndOffset ? this.#latestCommit : undefined;
  }

  /** Settles writes with `acks=0` or `acks=1`, which wait neither for a sync nor for other replicas. */
  #settleWritten(writes: readonly PendingWrite[]): void {
    for (const write of writes) {
      if (this.#hasEnded) write.error ??= this.#notLeader();
      write.settle();
    }
  }

  /** A sync that could not begin leaves the log in service, and its records must be committed without a further write. */
  #retryCommit(): void {
    if (this.#hasEnded || !this.#log.isUsable) return;
    this.#retry ??= this.#context.clock.after(COMMIT_RETRY_MS, () => {
      this.#retry = undefined;
      this.commit([]);
    });
  }

  /** Resolves once all that has been appended by now is committed. */
  whenCommitted(): Promise<void> {
    return new Promise((resolve, reject) => {
      const write: PendingWrite = {
        error: undefined,
        waitMs: Infinity,
        settle: () => (write.error === undefined ? resolve() : reject(write.error)),
      };
      this.commit([write]);
    });
  }

  #awaitHighWatermark(writes: readonly PendingWrite[], endOffset: number): void {
    const log = this.#log;
    if (endOffset > this.#ownOffset) this.#ownOffset = endOffset;
    if (!this.#hasEnded) this.#maybeIncrementHighWatermark();
    for (const write of writes) {
      const isCommitted = endOffset <= log.highWatermark;
      if (this.#hasEnded) write.error ??= this.#notLeader();
      else if (!isCommitted) write.error ??= log.failure;
      if (isCommitted || write.error !== undefined || write.waitMs === undefined) write.settle();
      else {
        this.#delayedProduces ??= new DelayedProduces(this.#context.clock);
        this.#delayedProduces.add(write, endOffset, write.waitMs);
      }
    }
  }

  /**
   * A leader's high watermark is the lowest end in the maximal ISR, which for an only replica is its own. As in Kafka
   * 4, it stands still below `min.insync.replicas`, so whatever a consumer sees is on that many replicas.
   */
  #maybeIncrementHighWatermark(): void {
    const log = this.#log;
    const offset = this.#isUnderMinIsr || this.#pauseCount > 0 ? -1 : this.isr.minEndOffset(this.#ownOffset);
    if (log.maybeIncrementHighWatermark(offset)) {
      this.#context.wakeQueue.add(this.#partition.waiters, this.#uncommittedBytes);
      // Followers that serve consumers must hear of it at once.
      if (this.#followerWaiters && this.#context.replication?.config.readsFromFollowers)
        this.#context.wakeQueue.add(this.#followerWaiters, Infinity);
    }
    if (log.highWatermark === log.logEndOffset) this.#uncommittedBytes = 0;
    this.#delayedProduces?.complete(log.highWatermark);
  }

  /** The high watermark stands still until the result is called, as behind a slow follower. Appends go on. */
  pauseHighWatermark(): () => void {
    this.#pauseCount++;
    return () => {
      if (--this.#pauseCount === 0 && !this.#hasEnded && this.#log.isUsable) this.#maybeIncrementHighWatermark();
    };
  }

  /** Tombstones and markers stay until every replica has compacted its log past them. */
  #updateCleanedOffset(): void {
    const { followers } = this.isr;
    let offset = followers.length === 0 ? Infinity : this.#stored.cleanedOffset;
    for (const { cleanedOffset } of followers) offset = Math.min(offset, cleanedOffset);
    this.#stored.noteCleanedEverywhere(offset);
  }

  /**
   * Returns the new log start offset, once no crash or election can undo it and every live replica has it too. An
   * offset of -1 stands for the high watermark.
   */
  async deleteRecordsBefore(beforeOffset: number, timeoutMs: number, cause = 'a client asked'): Promise<number> {
    const log = this.#log;
    const { image, replication, tiers } = this.#context;
    const { name, topic, index } = this.#partition;
    if (log.config.compacts && !log.config.deletes)
      throw new ApiError(ErrorCode.POLICY_VIOLATION, `${name} is compacted, and its policy does not delete.`);
    const offset = beforeOffset === -1 ? log.highWatermark : beforeOffset;
    if (!this.knowsEnd && (beforeOffset === -1 || offset > log.highWatermark))
      throw new ApiError(ErrorCode.LEADER_NOT_AVAILABLE, `The new leader of ${name} does not know its end yet.`);
    if (offset < 0 || offset > log.highWatermark)
      throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${name} ends at offset ${log.highWatermark}.`);
    const isNew = offset > log.logStartOffset;
    // The metadata binds every later leader. A single node has no other, and Kafka must be able to read its metadata.
    if (replication && offset > (deletedOffsetOf(image, topic.id, index)?.offset ?? 0)) {
      const { leaderEpoch } = this.isr.image;
      await replication.link.storeDeletion({ topicId: topic.id, partition: index, offset, leaderEpoch });
      if (this.#hasEnded) throw this.#notLeader();
    }
    if (isNew) {
      const fields = { event: 'deletion', folder: log.dir, reason: 'delete-records', startOffset: offset };
      log.context.logger.info(`${log.dir}: deleted the records below ${offset}, since ${cause}.`, fields);
    }
    const remote = tiers?.of(log);
    if (remote) {
      remote.deleteBefore(offset);
      await remote.save();
    }
    log.maybeIncrementLogStartOffset(offset);
    const startOffset = log.logStartOffset;
    this.#partition.waiters.wake(Infinity);
    // The remote store should hear of the deletion soon, or a restore from there would bring the records back.
    if (remote) tiers?.catchUp(log).catch(() => {});
    await this.#stored.directory.startOffsets.save();
    await this.#whenDeletedBefore(offset, timeoutMs);
    return startOffset;
  }

  #hideDeletedRecords(): void {
    const log = this.#log;
    const offset = deletedOffsetIn(log, this.#partition, this.#context.image);
    if (offset > 0) hideRecordsBefore(log, Math.min(offset, log.logEndOffset));
  }

  /** Resolves once no live replica starts below `offset`. */
  async #whenDeletedBefore(offset: number, timeoutMs: number): Promise<void> {
    if (this.#hasEnded) throw this.#notLeader();
    if (this.isr.allStartFrom(offset)) return;
    this.#delayedDeletions ??= new Set();
    const deletions = this.#delayedDeletions;
    return new Promise((resolve, reject) => {
      const end = (error?: ApiError): void => {
        timer.cancel();
        deletions.delete(check);
        if (error) reject(error);
        else resolve();
      };
      const check = (): void => {
        if (this.#hasEnded) end(this.#notLeader());
        else if (this.isr.allStartFrom(offset)) end();
      };
      const timer = this.#context.clock.after(timeoutMs, () => {
        end(new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'Not every replica has deleted the records yet.'));
      });
      deletions.add(check);
      this.#followerWaiters?.wake(Infinity);
    });
  }

  #checkDeletions(): void {
    if (this.#delayedDeletions?.size) for (const check of this.#delayedDeletions) check();
  }

  /** Ends the term, and fails all that waits on it. */
  end(): void {
    this.#hasEnded = true;
    this.#retry?.cancel();
    if (this.#log.highWatermark >= this.#inheritedOffset) this.#stored.hasExactHighWatermark = true;
    this.#delayedProduces?.close(this.#notLeader());
    this.#checkDeletions();
    this.#followerWaiters?.wake(Infinity);
  }

  #notLeader(): ApiError {
    return new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `This broker no longer leads ${this.#partition.name}.`);
  }
}
