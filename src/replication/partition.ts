import { mirroredRejection } from '../config/mirror-marks.ts';
import { isUnderMinIsr } from '../metadata/decisions/election.ts';
import { brokenInvariantOf, type PartitionImage } from '../metadata/partition.ts';
import { messageOf } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import type { Logger } from '../platform/logger.ts';
import { createLatch } from '../platform/semaphore.ts';
import type { Uuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { At, Attribute, type Batch, readHeader } from '../record/header.ts';
import { describeUnknownEnd } from '../storage/format/unknown-end.ts';
import { type Append, appendAsLeader } from '../storage/log/append.ts';
import { appendAsFollower } from '../storage/log/append-as-follower.ts';
import { lookForDamage } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import type { LeaderTime, MaxAgeEnforcer } from '../storage/manager/max-age.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog } from '../storage/manager/truncate.ts';
import { failWrites, type PendingWrite, Waiters } from './delayed-operations.ts';
import type { IsrContext } from './isr.ts';
import { deletedOffsetIn, type LeaderContext, LeaderState } from './leader-state.ts';

/** An append whose producer waits for the result. */
export interface Write extends Append, PendingWrite {}

/** What a partition needs in order to follow a leader on another broker. */
export interface FetcherManager {
  readonly isClosed: boolean;
  /** Fetches from the leader in the partition's image, unless it is doing so in that leader epoch already. */
  addFetcher(partition: Partition, stored: StoredLog, log: Log): void;
  removeFetcher(partition: Partition): void;
  /** The time by that broker's clock, as far as its responses vouch for it. */
  timeOf(leaderId: number): LeaderTime | undefined;
}

/** What all the partitions on one broker share. */
export interface PartitionContext extends LeaderContext {
  readonly nodeId: number;
  readonly logger: Logger;
  readonly maxAge: MaxAgeEnforcer;
  /** These are called in the turn in which a partition's `leaderState` changes. */
  readonly leaderListeners: ((partition: Partition) => void)[];
  replication: (IsrContext & FetcherManager) | undefined;
}

interface TopicOfPartition {
  readonly name: string;
  readonly id: Uuid;
  readonly traffic: Traffic;
}

/**
 * A partition as this broker sees it: the broker leads it, follows it, or has no replica in service. A single node
 * becomes a leader in the same way as a broker of a cluster, and merely has no followers.
 */
export class Partition {
  readonly name: string;
  readonly topic: TopicOfPartition;
  readonly index: number;
  /** The whole topic shares these counters. */
  readonly traffic: Traffic;
  /** Consumers' fetches that wait for records. */
  readonly waiters = new Waiters();
  /** `ReplicaManager` collects the writes for the next `append` here. */
  staged: Write[] | undefined;
  /**
   * A coordinator sets this to see each batch as soon as it is in the log. It is cleared when the leader's term ends.
   */
  fold: ((batch: Batch) => void) | undefined;
  readonly #context: PartitionContext;
  #image: PartitionImage;
  #leaderState: LeaderState | undefined;
  #stored: StoredLog | undefined;
  #replacementCount = 0;
  #isDeleted = false;
  #needsRepair = false;

  constructor(topic: TopicOfPartition, index: number, image: PartitionImage, context: PartitionContext) {
    this.name = `${topic.name}-${index}`;
    this.topic = topic;
    this.index = index;
    this.traffic = topic.traffic;
    this.#image = image;
    this.#context = context;
  }

  /** The leader, the epochs and the stored ISR. They change only through `applyImage`. */
  get image(): PartitionImage {
    return this.#image;
  }

  /** This is undefined until the log has been created, and if this broker has no replica. */
  get stored(): StoredLog | undefined {
    return this.#stored;
  }

  /** Whether this broker should have a replica. */
  get isHosted(): boolean {
    return this.#image.replicas.includes(this.#context.nodeId);
  }

  /** Whether the metadata names this broker as the leader, even if the log is not in service. */
  get isAssignedLeader(): boolean {
    return this.#image.leader === this.#context.nodeId;
  }

  get isLeader(): boolean {
    return this.#leaderState !== undefined;
  }

  /** This is set while this broker leads, and is another object in each term. */
  get leaderState(): LeaderState | undefined {
    return this.#leaderState;
  }

  /** The log has damage that another replica may repair. Until then it fetches nothing new, and so joins no ISR. */
  get needsRepair(): boolean {
    return this.#needsRepair;
  }

  set needsRepair(needsRepair: boolean) {
    if (needsRepair === this.#needsRepair) return;
    this.#needsRepair = needsRepair;
    // The role changes later, since damage is found in the middle of other work on the log.
    queueMicrotask(() => this.#updateRole());
  }

  setLog(stored: StoredLog | undefined): void {
    this.#stored = stored;
    stored?.noteCleanedEverywhere(-1);
    this.applyImage(this.#image);
  }

  applyImage(image: PartitionImage): void {
    const before = this.#image;
    const broken = brokenInvariantOf(image, before);
    if (broken) this.#stored?.log?.failInvariant(broken, `${describeImage(image)} after ${describeImage(before)}`);
    this.#image = image;
    this.#updateRole();
    if (image.leaderEpoch !== before.leaderEpoch) this.waiters.wake(Infinity);
  }

  /**
   * Runs a step that closes the log and opens another in its place, during which the broker has no role. A follower
   * that truncates its own log keeps its fetch state.
   */
  async replaceLog(step: () => Promise<void>, { keepsFetchState = false } = {}): Promise<void> {
    this.#replacementCount++;
    if (!keepsFetchState) this.#updateRole();
    try {
      // The new log takes its start from the saved catalog, and a maximum age moves the start without saving it.
      const log = this.#stored?.servedLog;
      if (log?.remote) await log.remote.saveIfThereIsRoom().catch((error: unknown) => log.warn(messageOf(error)));
      await step().finally(() => this.#context.tiers?.refresh());
    } finally {
      this.#replacementCount--;
      this.#updateRole();
    }
  }

  /**
   * This step of `replaceLog` empties the log and has it begin at `offset`, below which all has been deleted. A tiered
   * log must know that first, or it would take what was never uploaded for lost by the store.
   */
  async restartAfterDeletion(offset: number): Promise<void> {
    const [stored, { tiers }] = [this.#stored as StoredLog, this.#context];
    const log = stored.expectLog();
    await tiers?.deleteBefore(log, offset).catch((error: unknown) => log.warn(messageOf(error)));
    await restartLog(stored, { offset });
    // A full disk may have had no room for the catalog until now.
    await tiers?.deleteBefore(stored.expectLog(), offset);
  }

  markDeleted(): void {
    this.#isDeleted = true;
    this.#updateRole();
  }

  /** Makes this broker the leader, a follower or neither, as the metadata and the state of the log allow. */
  #updateRole(): void {
    const { replication, leaderListeners } = this.#context;
    const [stored, before] = [this.#stored, this.#leaderState];
    const isInService = !this.#isDeleted && this.#replacementCount === 0 && this.isHosted && !replication?.isClosed;
    const log = isInService ? stored?.servedLog : undefined;
    const leads = log && this.isAssignedLeader;
    if (before && !leads) this.#resign(before);
    if (stored && log && !leads && this.#image.leader >= 0 && !this.#needsRepair)
      replication?.addFetcher(this, stored, log);
    else replication?.removeFetcher(this);
    if (stored && leads) this.#makeLeader(stored, log);
    if (this.#leaderState !== before) for (const listener of leaderListeners) listener(this);
    this.watchMaxAge();
  }

  /** This must follow each change of the log's configs. */
  watchMaxAge(): void {
    const [context, stored] = [this.#context, this.#stored];
    if (!stored) return;
    const isWatched = stored.log?.ages && !this.#isDeleted && this.#replacementCount === 0 && this.isHosted;
    context.maxAge.watch(
      stored,
      isWatched
        ? {
            leads: this.isLeader,
            leaderTime: () => context.replication?.timeOf(this.#image.leader),
            remoteFront: (log) => context.tiers?.frontOf(log),
            onStartMoved: (log) => context.tiers?.noteStartMoved(log),
          }
        : undefined,
    );
  }

  #makeLeader(stored: StoredLog, log: Log): void {
    const { image, logger } = this.#context;
    // After an unclean election the log may end below what has been deleted, where new records would be hidden at once.
    const offset = this.#leaderState ? 0 : deletedOffsetIn(log, this, image);
    if (offset > log.logEndOffset) {
      logger.info(`${this.name} goes on from offset ${offset}, since all before it has been deleted.`);
      this.replaceLog(() => this.restartAfterDeletion(offset)).catch((error) => logger.error(messageOf(error)));
      return;
    }
    this.#leaderState ??= new LeaderState(this, stored, log, this.#context);
    this.#leaderState.update();
  }

  #resign(leaderState: LeaderState): void {
    this.#leaderState = undefined;
    this.fold = undefined;
    leaderState.end();
    this.waiters.wake(Infinity);
  }

  /** The leader's log, for a client that believes in `leaderEpoch`, or in none if that is -1. Throws an ApiError. */
  logFor(leaderEpoch: number): Log {
    const log = this.#stored?.log;
    const current = this.#image.leaderEpoch;
    if (this.#isDeleted) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `${this.name} has been deleted.`);
    if (!log?.isUsable && this.isAssignedLeader && this.#replacementCount === 0) {
      this.expectKnownEnd();
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, `${this.name} is offline. The broker's log gives the cause.`);
    }
    if (leaderEpoch !== -1 && leaderEpoch !== current) {
      const errorCode = leaderEpoch < current ? ErrorCode.FENCED_LEADER_EPOCH : ErrorCode.UNKNOWN_LEADER_EPOCH;
      throw new ApiError(errorCode, `${this.name} is in leader epoch ${current}, not ${leaderEpoch}.`);
    }
    if (log && this.#leaderState) return log;
    throw new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `This broker does not lead ${this.name}.`);
  }

  /** The log of a follower that may serve consumers. The metadata must have it in sync, so it is not far behind. */
  followerLogFor(leaderEpoch: number): Log | undefined {
    const { leader, isr, leaderEpoch: current } = this.#image;
    const { nodeId, replication } = this.#context;
    if (!replication?.config.readsFromFollowers || leader < 0 || leader === nodeId || !isr.includes(nodeId))
      return undefined;
    const isInService = !this.#isDeleted && this.#replacementCount === 0 && !this.#needsRepair;
    return isInService && (leaderEpoch === -1 || leaderEpoch === current) ? this.#stored?.servedLog : undefined;
  }

  /** Throws as `logFor` does. */
  expectLeader(): LeaderState {
    this.logFor(-1);
    return this.#leaderState as LeaderState;
  }

  expectKnownEnd(): void {
    const unknownEnd = this.#stored?.unknownEnd;
    if (unknownEnd) throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, describeUnknownEnd(this.name, unknownEnd));
  }

  hasEnoughReplicas(log: Log): boolean {
    return !isUnderMinIsr(this.#image, log.config.minInsyncReplicas);
  }

  expectEnoughReplicas(log: Log): void {
    if (this.hasEnoughReplicas(log)) return;
    const message = `Fewer replicas of ${this.name} are in sync than min.insync.replicas.`;
    throw new ApiError(ErrorCode.NOT_ENOUGH_REPLICAS, message);
  }

  #logForAppend(): Log {
    const [log, { leaderEpoch }] = [this.logFor(-1), this.#image];
    if (log.unknownEnd) this.expectKnownEnd();
    if (log.epochs.latestEpoch === leaderEpoch) return log;
    throw log.failInvariant("a leader must append in its log's latest leader epoch", `epoch ${leaderEpoch}`);
  }

  /**
   * Writes another cluster's batches at their own offsets, and resolves once they are committed. They get this leader's
   * epoch, which no checksum covers, since that is how the replicas here find where their logs differ.
   */
  appendMirrored(batches: readonly Batch[]): Promise<void> {
    const [log, leaderState] = [this.#logForAppend(), this.expectLeader()];
    const formerEndOffset = log.logEndOffset;
    for (const { header, bytes } of batches) {
      header.leaderEpoch = this.#image.leaderEpoch;
      bytes.writeInt32BE(header.leaderEpoch, At.leaderEpoch);
    }
    try {
      appendAsFollower(log, batches);
    } catch (error) {
      // The batches before the one that failed are in the log, and must be committed all the same.
      leaderState.commit([]);
      throw error;
    } finally {
      const written = batches.filter(({ header }) => header.lastOffset < log.logEndOffset);
      const sizeBytes = sumOf(written, ({ header }) => header.sizeBytes);
      if (sizeBytes > 0) log.ages?.noteArrival(written, this.#context.clock.wallMs());
      this.traffic.bytesIn += sizeBytes;
      this.traffic.messagesIn += sumOf(written, ({ header }) => header.recordCount);
      leaderState.noteAppend(formerEndOffset, sizeBytes, true);
    }
    return leaderState.whenCommitted();
  }

  /** The bytes are written before this returns. Each write is settled when it has the acks that it asks for. */
  append(writes: readonly Write[]): void {
    const { leaderEpoch } = this.#image;
    let log: Log;
    try {
      log = this.#logForAppend();
      const { mirror } = log.config;
      if (mirror !== undefined)
        throw new ApiError(
          ErrorCode.POLICY_VIOLATION,
          mirroredRejection(this.topic.name, mirror, 'it takes no writes'),
        );
    } catch (error) {
      failWrites(writes, error);
      return;
    }
    const leaderState = this.#leaderState as LeaderState;
    const formerEndOffset = log.logEndOffset;
    appendAsLeader(log, writes, leaderEpoch);
    let sizeBytes = 0;
    let attributes = 0;
    for (const write of writes) {
      if (write.error || write.original) continue;
      sizeBytes += write.header.sizeBytes;
      attributes |= write.header.attributes;
      this.traffic.messagesIn += write.header.recordCount;
      this.fold?.(write);
    }
    this.traffic.bytesIn += sizeBytes;
    if (sizeBytes > 0) leaderState.noteAppend(formerEndOffset, sizeBytes, (attributes & Attribute.control) !== 0);
    leaderState.commit(writes);
  }

  /** The code that a client gets for `error`. Anything but an ApiError is the disk's fault, and is logged. */
  errorCodeFor(error: unknown): number {
    if (error instanceof ApiError) return error.errorCode;
    if (this.#isDeleted) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
    const log = this.#stored?.log;
    log?.warn(messageOf(error));
    if (log?.isUsable) lookForDamage(log, error);
    return ErrorCode.KAFKA_STORAGE_ERROR;
  }
}

function describeImage({ leader, leaderEpoch, partitionEpoch, replicas, isr }: PartitionImage): string {
  return `leader ${leader} in epoch ${leaderEpoch}, partition epoch ${partitionEpoch}, replicas [${replicas}], ISR [${isr}]`;
}

/**
 * Appends a batch that the broker has built. The batch is in the log when this returns, or else this throws. The
 * promise resolves once it is committed, which is when a client may be told.
 */
export function appendOwn(partition: Partition, bytes: Buffer): Promise<void> {
  partition.expectEnoughReplicas(partition.logFor(-1));
  const { opened: settled, open: settle } = createLatch();
  const header = readHeader(bytes, 0);
  const write: Write = { bytes, header, original: undefined, error: undefined, waitMs: Infinity, settle };
  partition.append([write]);
  if (write.error !== undefined) throw write.error;
  const committed = settled.then(() => {
    if (write.error !== undefined) throw write.error;
  });
  // The partition has logged the cause, so a caller that has no client to tell may ignore the promise.
  committed.catch(() => {});
  return committed;
}

/** What has gone in and out of a topic since the start. Requests count once for each partition. */
export class Traffic {
  bytesIn = 0;
  messagesIn = 0;
  bytesOut = 0;
  replicationBytesIn = 0;
  replicationBytesOut = 0;
  bytesRejected = 0;
  produceRequests = 0;
  failedProduceRequests = 0;
  fetchRequests = 0;
  failedFetchRequests = 0;

  add(other: Traffic): this {
    for (const key of Object.keys(other) as Exclude<keyof Traffic, 'add'>[]) this[key] += other[key];
    return this;
  }
}
