import type { Batch } from '../log/active-segment.ts';
import { type Append, appendAsLeader } from '../log/append.ts';
import type { Log } from '../log/log.ts';
import type { PartitionImage } from '../metadata/image.ts';
import { messageOf } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { Attribute } from '../record/header.ts';
import type { StoredLog } from '../storage/stored-log.ts';
import type { Tiers } from '../tiering/tiers.ts';
import type { Traffic } from './traffic.ts';

/** An append whose producer waits to hear of it. */
export interface Write extends Append {
  /** Called once, when the outcome is final. */
  settle(): void;
}

export interface Waiter {
  /** Up to this many more bytes can be read. Infinity if something else has changed. */
  wake(sizeBytes: number): void;
}

/** A partition that this node leads. It is its own only replica in sync, so what it has stored is committed. */
export class Partition {
  readonly name: string;
  readonly image: PartitionImage;
  /** Its whole topic's. */
  readonly traffic: Traffic;
  /** Fetches that wait for records. */
  readonly waiters = new Set<Waiter>();
  /** For `Replicas`: what the next `append` will write. */
  staged: Write[] = [];
  /** Sees each batch as soon as it is in the log, which for a coordinator is how its state changes. */
  follower: ((batch: Batch) => void) | undefined;
  #stored: StoredLog | undefined;
  #isDeleted = false;

  constructor(name: string, image: PartitionImage, traffic: Traffic) {
    this.name = name;
    this.image = image;
    this.traffic = traffic;
  }

  /** Undefined until its log has been made. */
  get stored(): StoredLog | undefined {
    return this.#stored;
  }

  lead(stored: StoredLog): void {
    this.#stored = stored;
    const { log } = stored;
    if (!log) return;
    log.epochs.begin(this.image.leaderEpoch, log.endOffset);
    log.highWatermark = log.endOffset;
  }

  markDeleted(): void {
    this.#isDeleted = true;
    this.#wake(Infinity);
  }

  /** The log, for a client that believes in `leaderEpoch`, or in none if that is -1. Otherwise an ApiError. */
  logFor(leaderEpoch: number): Log {
    const log = this.#stored?.log;
    if (this.#isDeleted) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `${this.name} has been deleted.`);
    if (!log?.isUsable) {
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, `${this.name} is offline. The broker's log gives the cause.`);
    }
    const current = this.image.leaderEpoch;
    if (leaderEpoch === -1 || leaderEpoch === current) return log;
    const errorCode = leaderEpoch < current ? ErrorCode.FENCED_LEADER_EPOCH : ErrorCode.UNKNOWN_LEADER_EPOCH;
    throw new ApiError(errorCode, `${this.name} is in leader epoch ${current}, not ${leaderEpoch}.`);
  }

  /** As in Kafka, `min.insync.replicas` asks for no more than the partition has. */
  hasEnoughReplicas(log: Log): boolean {
    return this.image.isr.length >= Math.min(log.config.minInsyncReplicas, this.image.replicas.length);
  }

  /** The bytes are written before this returns. Under `flush.messages`, producers and consumers wait for the sync. */
  append(writes: readonly Write[]): void {
    let log: Log;
    try {
      log = this.logFor(-1);
    } catch (error) {
      fail(writes, error);
      return;
    }
    appendAsLeader(log, writes, this.image.leaderEpoch);
    for (const write of writes) {
      if (write.error || write.original) continue;
      this.traffic.bytesIn += write.header.sizeBytes;
      this.traffic.messagesIn += write.header.recordCount;
      this.follower?.(write);
    }
    const { endOffset } = log;
    if (!log.flusher.isDue) {
      this.#commit(log, endOffset, writes);
      return;
    }
    log.flusher.flushAll().then(
      () => this.#commit(log, endOffset, writes),
      (error: unknown) => {
        log.warn(`A flush did not finish: ${messageOf(error)}`);
        fail(writes, error);
      },
    );
  }

  #commit(log: Log, endOffset: number, writes: readonly Write[]): void {
    const hasGrown = endOffset > log.highWatermark;
    if (hasGrown) log.highWatermark = endOffset;
    let sizeBytes = 0;
    for (const write of writes) {
      // A marker can let `read_committed` consumers see any number of earlier bytes.
      sizeBytes += write.header.attributes & Attribute.control ? Infinity : write.header.sizeBytes;
      write.settle();
    }
    if (hasGrown) this.#wake(sizeBytes);
  }

  #wake(sizeBytes: number): void {
    // A waiter that is answered may bring another into the set.
    if (this.waiters.size > 0) for (const waiter of [...this.waiters]) waiter.wake(sizeBytes);
  }

  /** Returns the new start, once no crash can undo it. -1 stands for the high watermark. */
  async deleteRecords(beforeOffset: number, tiers?: Tiers): Promise<number> {
    const log = this.logFor(-1);
    if (log.config.compacts && !log.config.deletes) {
      throw new ApiError(ErrorCode.POLICY_VIOLATION, `${this.name} is compacted, and its policy does not delete.`);
    }
    const offset = beforeOffset === -1 ? log.highWatermark : beforeOffset;
    if (offset < 0 || offset > log.highWatermark) {
      throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${this.name} ends at offset ${log.highWatermark}.`);
    }
    if (offset > log.earliestOffset) {
      const fields = { event: 'deletion', folder: log.folder, reason: 'delete-records', startOffset: offset };
      log.context.logger.info(`${log.folder}: deleted the records below ${offset}, since a client asked.`, fields);
    }
    const remote = tiers?.of(log);
    if (remote) {
      remote.deleteBefore(offset);
      await remote.save();
    }
    log.raiseStartOffset(offset);
    const startOffset = log.earliestOffset;
    this.#wake(Infinity);
    await this.#stored?.directory.startOffsets.save();
    return startOffset;
  }

  /** The code that a client gets for `error`. What is not a refusal is the disk's fault, and is logged. */
  errorCodeFor(error: unknown): number {
    if (error instanceof ApiError) return error.errorCode;
    if (this.#isDeleted) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
    this.#stored?.log?.warn(messageOf(error));
    return ErrorCode.KAFKA_STORAGE_ERROR;
  }
}

function fail(writes: readonly Write[], error: unknown): void {
  for (const write of writes) {
    write.error ??= error;
    write.settle();
  }
}
