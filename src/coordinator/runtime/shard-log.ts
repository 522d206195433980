import { assert, messageOf } from '../../platform/errors.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { BatchBuilder, type EncodedRecord, encodeRecord } from '../../record/build.ts';
import { Attribute, type Batch, type Codec } from '../../record/header.ts';
import { Sink } from '../../record/sink.ts';
import type { LeaderState } from '../../replication/leader-state.ts';
import { appendOwn, type Partition } from '../../replication/partition.ts';
import { replayBatches } from '../../storage/log/replay-batches.ts';
import { applyBatch, type Fold } from './fold.ts';

export interface CoordinatorRecord {
  key: Buffer;
  value: Buffer | null;
}

const SCRATCH_BYTES = 256;

/** A coordinator's clients expect none of a partition's error codes. */
const COORDINATOR_CODES: ReadonlyMap<number, number> = new Map([
  [ErrorCode.KAFKA_STORAGE_ERROR, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.NOT_COORDINATOR],
]);

/** A partition with no replica elsewhere waits for no other broker, and nothing makes up for a tail that it loses. */
export function isOnlyReplica(partition: Partition): boolean {
  return partition.isHosted && partition.image.replicas.length === 1;
}

/**
 * A partition of an internal topic as its shard reads and writes it, for one term as leader. It takes no writes after
 * that term, so what was decided under one term is never stored under the next.
 */
export class ShardLog {
  readonly partition: Partition;
  readonly #term: LeaderState;
  readonly #codec: Codec;
  readonly #clock: Clock;
  #isClosed = false;
  #uncommitted: Promise<void> | undefined;
  /** The wait for the latest write has failed. Its records are in the log, and may yet be committed or lost. */
  #isInDoubt = false;

  constructor(partition: Partition, codec: Codec, clock: Clock) {
    assert(partition.leaderState, 'only a leader loads a shard');
    this.partition = partition;
    this.#term = partition.leaderState;
    this.#codec = codec;
    this.#clock = clock;
  }

  get isOpen(): boolean {
    return !this.#isClosed && this.partition.leaderState === this.#term;
  }

  /** The latest write, until it is committed. No client may be told of the shard's state before that. */
  get uncommitted(): Promise<void> | undefined {
    return this.#isInDoubt ? this.whenCommitted() : this.#uncommitted;
  }

  expectOpen(): void {
    if (this.isOpen) return;
    throw new ApiError(ErrorCode.NOT_COORDINATOR, `This broker no longer coordinates ${this.partition.name}.`);
  }

  close(): void {
    if (this.isOpen) this.partition.fold = undefined;
    this.#isClosed = true;
  }

  /** Replays the log into `fold`, which from then on sees each batch while it is being appended. */
  async load(fold: Fold): Promise<void> {
    await this.replay(fold, () => {
      this.expectOpen();
      this.partition.fold = ({ bytes, header }) => applyBatch(fold, bytes, header);
      // A new leader has read records that may not be committed yet.
      void this.whenCommitted();
    });
  }

  /** Resolves once all that has been appended by now is committed. */
  whenCommitted(): Promise<void> {
    return this.#track(this.#term.whenCommitted());
  }

  /** Shows `fold` every batch, and calls `atEnd` in the same turn as the last. Closing the log cuts this short. */
  async replay(fold: Fold, atEnd = (): void => {}): Promise<void> {
    const log = this.partition.logFor(-1);
    const visit = ({ bytes, header }: Batch): void => {
      this.expectOpen();
      applyBatch(fold, bytes, header);
    };
    const release = await this.partition.stored?.holdCleaning();
    try {
      await replayBatches(log, visit, { atEnd });
    } finally {
      release?.();
    }
  }

  /**
   * Writes one batch, so all the records or none. The fold has seen them when this returns, and if it throws, nothing
   * has changed. It returns a promise only if they are not committed yet. All errors are ApiErrors.
   */
  append(
    records: readonly (CoordinatorRecord | EncodedRecord)[],
    transaction?: { producerId: number; producerEpoch: number },
  ): Promise<void> | undefined {
    const { partition } = this;
    this.expectOpen();
    assert(partition.fold, 'a coordinator has read a partition before it writes to it');
    const timestamp = this.#clock.wallMs();
    assert(records.length > 0, 'a new batch has a record');
    const [builder, scratch] = [new BatchBuilder(), new Sink(Buffer.allocUnsafe(SCRATCH_BYTES))];
    for (const record of records) {
      const encoded =
        'bytes' in record ? record : encodeRecord({ key: record.key, value: record.value, timestamp }, scratch);
      builder.add(encoded, timestamp);
    }
    const attributes = transaction ? Attribute.transactional : 0;
    const bytes = builder.build({ codec: this.#codec, attributes, ...transaction });
    try {
      const log = partition.logFor(-1);
      const { maxMessageBytes } = log.config;
      if (bytes.length > maxMessageBytes) {
        const message = `The change takes ${bytes.length} bytes, and max.message.bytes of ${partition.topic.name} is ${maxMessageBytes}.`;
        throw new ApiError(ErrorCode.MESSAGE_TOO_LARGE, message);
      }
      const committed = appendOwn(partition, bytes);
      return log.highWatermark < log.logEndOffset ? this.#track(committed) : undefined;
    } catch (error) {
      return this.#reject(error);
    }
  }

  #track(write: Promise<void>): Promise<void> {
    const committed = write.catch((error: unknown) => this.#reject(error));
    const end = (hasFailed: boolean) => (): void => {
      // After the term, a request that is still on its way out must meet the failure of the last write.
      if (this.#uncommitted === committed && this.isOpen) [this.#uncommitted, this.#isInDoubt] = [undefined, hasFailed];
    };
    [this.#uncommitted, this.#isInDoubt] = [committed, false];
    committed.then(end(false), end(true));
    return committed;
  }

  #reject(error: unknown): never {
    const errorCode = this.partition.errorCodeFor(error);
    throw new ApiError(COORDINATOR_CODES.get(errorCode) ?? errorCode, messageOf(error));
  }
}
