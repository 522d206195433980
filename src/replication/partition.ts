import { neededInSync } from '../metadata/decisions/election.ts';
import type { PartitionImage } from '../metadata/image.ts';
import { messageOf } from '../platform/errors.ts';
import type { Uuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { Attribute, readHeader } from '../record/header.ts';
import { describeUnknownEnd } from '../storage/format/unknown-end.ts';
import type { Batch } from '../storage/log/active-segment.ts';
import { type Append, appendAsLeader } from '../storage/log/append.ts';
import { lookForDamage } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { LeaderState } from './leader-state.ts';
import type { Replication } from './replication.ts';
import type { Traffic } from './traffic.ts';

/** How a write has ended. */
export interface Outcome {
  error: unknown;
  /** How long it waits for the in-sync replicas. Undefined if it does not. */
  readonly waitMs: number | undefined;
  /** Called once, when the outcome is final. */
  settle(): void;
}

/** An append whose producer waits to hear of it. */
export interface Write extends Append, Outcome {}

export interface Waiter {
  /** Up to this many more bytes can be read. Infinity if something else has changed. */
  wake(sizeBytes: number): void;
}

export function wakeAll(waiters: ReadonlySet<Waiter>, sizeBytes: number): void {
  // A waiter that is answered may bring another into the set.
  if (waiters.size > 0) for (const waiter of [...waiters]) waiter.wake(sizeBytes);
}

interface TopicOfPartition {
  readonly name: string;
  readonly id: Uuid;
  readonly traffic: Traffic;
}

/**
 * A partition as this broker sees it: it leads it, follows it, or has no replica. A single node leads every one and is
 * its only replica, so what it has stored is committed.
 */
export class Partition {
  readonly name: string;
  readonly topic: TopicOfPartition;
  readonly index: number;
  /** Its whole topic's. */
  readonly traffic: Traffic;
  /** Consumers' fetches that wait for records. */
  readonly waiters = new Set<Waiter>();
  /** For `ReplicaManager`: what the next `append` will write. */
  staged: Write[] = [];
  /**
   * Sees each batch as soon as it is in the log, which for a coordinator is how its state changes. It goes with the
   * lead.
   */
  fold: ((batch: Batch) => void) | undefined;
  readonly #replication: Replication | undefined;
  #image: PartitionImage;
  #leaderState: LeaderState | undefined;
  #stored: StoredLog | undefined;
  /** Those under way. */
  #cuts = 0;
  #isDeleted = false;
  #isLacking = false;

  constructor(topic: TopicOfPartition, index: number, image: PartitionImage, replication: Replication | undefined) {
    this.name = `${topic.name}-${index}`;
    this.topic = topic;
    this.index = index;
    this.traffic = topic.traffic;
    this.#image = image;
    this.#replication = replication;
  }

  get image(): PartitionImage {
    return this.#image;
  }

  /** Undefined until its log has been made, and if this broker has no replica. */
  get stored(): StoredLog | undefined {
    return this.#stored;
  }

  /** Whether this broker should have a replica. */
  get isHosted(): boolean {
    return !this.#replication || this.#image.replicas.includes(this.#replication.nodeId);
  }

  get isLeader(): boolean {
    return !this.#replication || this.#leaderState !== undefined;
  }

  get isAssignedLeader(): boolean {
    return !this.#replication || this.#image.leader === this.#replication.nodeId;
  }

  /** Only in a cluster, while this broker leads. Each time that it gains the lead, this is another object. */
  get leaderState(): LeaderState | undefined {
    return this.#leaderState;
  }

  /** It has damage that another replica may make up. Until then it fetches nothing new, and so joins no ISR. */
  get isLacking(): boolean {
    return this.#isLacking;
  }

  set isLacking(isLacking: boolean) {
    if (isLacking === this.#isLacking) return;
    this.#isLacking = isLacking;
    // Damage is found in the middle of other work on the log.
    queueMicrotask(() => this.#takeRole());
  }

  /** Gives it its log, or takes that away. */
  hold(stored: StoredLog | undefined): void {
    this.#stored = stored;
    if (this.#replication) {
      stored?.noteCleanedEverywhere(-1);
      this.#takeRole();
    } else if (stored?.log) {
      stored.log.assignEpochStartOffset(this.#image.leaderEpoch);
      stored.log.maybeIncrementHighWatermark(stored.log.logEndOffset);
    }
  }

  /** For a change in the metadata, or in the log's configs. */
  assume(image: PartitionImage): void {
    const hasNewEpoch = image.leaderEpoch !== this.#image.leaderEpoch;
    this.#image = image;
    this.#takeRole();
    if (hasNewEpoch) wakeAll(this.waiters, Infinity);
  }

  /** Until `cut` has put another log in this one's place, the broker takes up no new role. */
  async withoutRole(cut: () => Promise<void>, { endsRole = false } = {}): Promise<void> {
    this.#cuts++;
    if (endsRole) this.#takeRole();
    try {
      await cut();
    } finally {
      this.#cuts--;
      if (this.#replication) this.#takeRole();
      else this.hold(this.#stored);
      if (endsRole) wakeAll(this.waiters, Infinity);
    }
  }

  markDeleted(): void {
    this.#isDeleted = true;
    this.#takeRole();
    wakeAll(this.waiters, Infinity);
  }

  #takeRole(): void {
    const replication = this.#replication;
    if (!replication) return;
    const [stored, before, { leader }] = [this.#stored, this.#leaderState, this.#image];
    const isInService = !this.#isDeleted && this.#cuts === 0 && this.isHosted && !replication.isClosed;
    const log = isInService ? stored?.servedLog : undefined;
    const leads = log && leader === replication.nodeId;
    if (stored && leads && !before && replication.skipsDeletedRecords(this, stored, log)) return;
    if (before && !leads) {
      this.#leaderState = undefined;
      this.fold = undefined;
      replication.resign(before);
      wakeAll(this.waiters, Infinity);
    }
    if (stored && log && !leads && leader >= 0 && !this.#isLacking) replication.follow(this, stored, log);
    else replication.unfollow(this);
    if (leads) {
      this.#leaderState ??= replication.lead(this, log);
      this.#leaderState.update();
    }
    if (this.#leaderState !== before) for (const watcher of replication.watchers) watcher(this);
  }

  /** The log, for a client that believes in `leaderEpoch`, or in none if that is -1. Otherwise an ApiError. */
  logFor(leaderEpoch: number): Log {
    const log = this.#stored?.log;
    const { leader, leaderEpoch: current } = this.#image;
    if (this.#isDeleted) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `${this.name} has been deleted.`);
    if (
      !log?.isUsable &&
      (this.isLeader || (leader === this.#replication?.nodeId && this.#stored && this.#cuts === 0))
    ) {
      this.expectKnownEnd();
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, `${this.name} is offline. The broker's log gives the cause.`);
    }
    if (leaderEpoch !== -1 && leaderEpoch !== current) {
      const errorCode = leaderEpoch < current ? ErrorCode.FENCED_LEADER_EPOCH : ErrorCode.UNKNOWN_LEADER_EPOCH;
      throw new ApiError(errorCode, `${this.name} is in leader epoch ${current}, not ${leaderEpoch}.`);
    }
    if (log && this.isLeader) return log;
    throw new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `This broker does not lead ${this.name}.`);
  }

  expectKnownEnd(): void {
    const unknownEnd = this.#stored?.unknownEnd;
    if (unknownEnd) throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, describeUnknownEnd(this.name, unknownEnd));
  }

  hasEnoughReplicas(log: Log): boolean {
    return this.image.isr.length >= neededInSync(this.image, log.config.minInsyncReplicas);
  }

  expectEnoughReplicas(log: Log): void {
    if (this.hasEnoughReplicas(log)) return;
    throw new ApiError(
      ErrorCode.NOT_ENOUGH_REPLICAS,
      `Fewer replicas of ${this.name} are in sync than min.insync.replicas.`,
    );
  }

  /** The bytes are written before this returns. Under `flush.messages`, producers and consumers wait for the sync. */
  append(writes: readonly Write[]): void {
    let log: Log;
    try {
      log = this.logFor(-1);
      if (log.unknownEnd) this.expectKnownEnd();
    } catch (error) {
      fail(writes, error);
      return;
    }
    const leaderState = this.#leaderState;
    const formerEndOffset = log.logEndOffset;
    const formerBytes = this.traffic.bytesIn;
    appendAsLeader(log, writes, this.image.leaderEpoch);
    for (const write of writes) {
      if (write.error || write.original) continue;
      this.traffic.bytesIn += write.header.sizeBytes;
      this.traffic.messagesIn += write.header.recordCount;
      this.fold?.(write);
    }
    const { logEndOffset: endOffset } = log;
    if (endOffset > formerEndOffset) leaderState?.noteAppend(formerEndOffset, this.traffic.bytesIn - formerBytes);
    if (!log.flusher.isDue) {
      this.#commit(log, leaderState, endOffset, writes);
      return;
    }
    log.flusher.flushAll().then(
      () => this.#commit(log, leaderState, endOffset, writes),
      (error: unknown) => {
        log.warn(`A flush did not finish: ${messageOf(error)}`);
        fail(writes, error);
      },
    );
  }

  #commit(log: Log, leaderState: LeaderState | undefined, endOffset: number, writes: readonly Write[]): void {
    if (leaderState) {
      leaderState.commit(writes, endOffset);
      return;
    }
    const hasGrown = log.maybeIncrementHighWatermark(endOffset);
    let sizeBytes = 0;
    for (const write of writes) {
      // A marker can let `read_committed` consumers see any number of earlier bytes.
      sizeBytes += write.header.attributes & Attribute.control ? Infinity : write.header.sizeBytes;
      write.settle();
    }
    if (hasGrown) wakeAll(this.waiters, sizeBytes);
  }

  /** The code that a client gets for `error`. What is not a rejection is the disk's fault, and is logged. */
  errorCodeFor(error: unknown): number {
    if (error instanceof ApiError) return error.errorCode;
    if (this.#isDeleted) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
    const log = this.#stored?.log;
    log?.warn(messageOf(error));
    if (log?.isUsable) lookForDamage(log, error);
    return ErrorCode.KAFKA_STORAGE_ERROR;
  }
}

function fail(writes: readonly Write[], error: unknown): void {
  for (const write of writes) {
    write.error ??= error;
    write.settle();
  }
}

/**
 * Appends a batch that the broker has built. It is in the log when this returns, and if it cannot be, this throws.
 * The promise is for its being committed, which is when a client may be told.
 */
export function appendOwn(partition: Partition, bytes: Buffer): Promise<void> {
  partition.expectEnoughReplicas(partition.logFor(-1));
  let settle = (): void => {};
  const settled = new Promise<void>((resolve) => {
    settle = resolve;
  });
  const write: Write = {
    bytes,
    header: readHeader(bytes, 0),
    original: undefined,
    error: undefined,
    waitMs: Infinity,
    settle,
  };
  partition.append([write]);
  if (write.error !== undefined) throw write.error;
  const committed = settled.then(() => {
    if (write.error !== undefined) throw write.error;
  });
  // The partition has logged the cause, so a caller with nobody to tell need not look.
  committed.catch(() => {});
  return committed;
}
