import type { ConfigLayers } from '../../config/precedence.ts';
import type { Controller } from '../../metadata/controller.ts';
import type { Placement } from '../../metadata/decisions/placement.ts';
import { decideCreateTopics, USE_DEFAULT } from '../../metadata/decisions/topics.ts';
import { assert, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { buildBatch } from '../../record/build.ts';
import { Attribute, type BatchHeader, type Codec } from '../../record/header.ts';
import type { Partition } from '../../replication/partition.ts';
import { appendOwn } from '../../replication/partition.ts';
import type { ReplicaManager } from '../../replication/replica-manager.ts';
import { replayBatches } from '../../storage/log/replay-batches.ts';
import { applyBatch, type Fold } from './fold.ts';

/** What a coordinator is built from. */
export interface CoordinatorParts {
  machine: Machine;
  controller: Controller;
  replicas: ReplicaManager;
  layers(): ConfigLayers;
  placement(): Placement;
}

export interface InternalTopicSpec {
  name: string;
  partitionCount: number;
  /** In a cluster. */
  replicationFactor: number;
  settings: Readonly<Record<string, string>>;
  codec: Codec;
}

export interface InternalRecord {
  key: Buffer;
  value: Buffer | null;
}

/** Kafka's choice of partition for a group or a transactional id, which is by Java's hash of the text. */
export function partitionIndexFor(key: string, partitionCount: number): number {
  let hash = 0;
  for (let at = 0; at < key.length; at++) hash = (Math.imul(hash, 31) + key.charCodeAt(at)) | 0;
  return (hash === -(2 ** 31) ? 0 : Math.abs(hash)) % partitionCount;
}

/** How long a request waits for a coordinator's replicas. It is Kafka's default for offsets. */
const MAX_WAIT_MS = 5000;

const COORDINATOR_CODES: ReadonlyMap<number, number> = new Map([
  [ErrorCode.KAFKA_STORAGE_ERROR, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.COORDINATOR_NOT_AVAILABLE],
  [ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.NOT_COORDINATOR],
]);

/** Throws what a coordinator's client is told of a fault in its partition. */
export function rejectFor(partition: Partition, error: unknown): never {
  const errorCode = partition.errorCodeFor(error);
  throw new ApiError(COORDINATOR_CODES.get(errorCode) ?? errorCode, messageOf(error));
}

/** The compacted topic in which a coordinator keeps its state. */
export class InternalTopic {
  readonly name: string;
  readonly #parts: CoordinatorParts;
  readonly #spec: InternalTopicSpec;
  #creating: Promise<void> | undefined;

  constructor(parts: CoordinatorParts, spec: InternalTopicSpec) {
    this.name = spec.name;
    this.#parts = parts;
    this.#spec = spec;
  }

  /** Empty until the topic exists. If it is deleted and made again, these are other objects. */
  get partitions(): readonly Partition[] {
    return this.#parts.replicas.byName.get(this.name)?.partitions ?? [];
  }

  /** Whether this broker leads a partition whose records it has not read, so that a listing would lack some. */
  get hasUnread(): boolean {
    return this.partitions.some(
      ({ isLeader, fold, stored }) => isLeader && !fold && stored && stored.log?.logEndOffset !== 0,
    );
  }

  /** Throws COORDINATOR_NOT_AVAILABLE if there is no topic. */
  partitionFor(key: string): Partition {
    const { partitions } = this;
    const partition = partitions[partitionIndexFor(key, partitions.length)];
    if (partition) return partition;
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, `${this.name} does not exist yet.`);
  }

  /** The broker that coordinates the key, or -1. */
  leaderFor(key: string): number {
    const partitions = this.#parts.controller.image.topics.get(this.name)?.partitions ?? [];
    return partitions[partitionIndexFor(key, partitions.length)]?.leader ?? -1;
  }

  /** Calls back in the turn in which this broker gains or loses one of the partitions. A single node never does. */
  watch(watcher: (partition: Partition) => void): void {
    if (!this.#parts.replicas.replication) return;
    this.#parts.replicas.onLeaderChange((partition) => {
      if (partition.topic.name === this.name) watcher(partition);
    });
  }

  /** For a request that waits on other brokers. It is rejected after a while, and the work goes on. */
  soon<T>(work: Promise<T>): Promise<T> {
    if (!this.#parts.replicas.replication) return work;
    return new Promise((resolve, reject) => {
      const timer = this.#parts.machine.clock.after(MAX_WAIT_MS, () => {
        reject(
          new ApiError(
            ErrorCode.COORDINATOR_NOT_AVAILABLE,
            `${this.name} has waited ${MAX_WAIT_MS} ms for other brokers.`,
          ),
        );
      });
      work.then(resolve, reject).finally(() => timer.cancel());
    });
  }

  /** Makes the topic if it is missing. Rejects with an ApiError that says why it cannot. */
  async ensure(): Promise<void> {
    if (this.partitions.length > 0) return;
    this.#creating ??= this.#create().finally(() => {
      this.#creating = undefined;
    });
    await this.#creating;
  }

  async #create(): Promise<void> {
    const { controller, machine, placement } = this.#parts;
    const { name, partitionCount: numPartitions, settings } = this.#spec;
    // A file from a cluster asks for three, which would leave a single node without a coordinator.
    const replicationFactor = this.#parts.replicas.replication ? this.#spec.replicationFactor : 1;
    const request = {
      topics: [{ name, numPartitions, replicationFactor: USE_DEFAULT, assignments: [], configs: [] }],
      validateOnly: false,
    };
    const [outcome] = await controller.change((image) =>
      decideCreateTopics(image, request, {
        ...placement(),
        defaultPartitions: numPartitions,
        defaultReplicationFactor: replicationFactor,
        factorConfig: `${name === '__consumer_offsets' ? 'offsets.topic' : 'transaction.state.log'}.replication.factor`,
        newTopicId: () => randomUuid(machine.random),
        validateConfigs: () => new Map(Object.entries(settings)),
      }),
    );
    if (outcome?.created || outcome?.errorCode === ErrorCode.TOPIC_ALREADY_EXISTS) return;
    const message = `${name} cannot be made. ${outcome?.errorMessage}`;
    machine.logger.error(message);
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
  }

  /** Replays the partition into `fold`, which from then on sees each batch while it is being appended. */
  async follow(partition: Partition, fold: Fold): Promise<void> {
    const { leaderState } = partition;
    const expectLeading = (): void => {
      if (partition.leaderState !== leaderState)
        throw new ApiError(ErrorCode.NOT_COORDINATOR, `${partition.name} has had another leader.`);
    };
    const apply = ({ bytes, header }: { bytes: Buffer; header: BatchHeader }): void => {
      expectLeading();
      applyBatch(fold, bytes, header);
    };
    const log = partition.logFor(-1);
    const release = await partition.stored?.holdCleaning();
    try {
      await replayBatches(log, apply, () => {
        expectLeading();
        partition.fold = apply;
      });
    } finally {
      release?.();
    }
  }

  /**
   * One batch, so all the records or none. The fold has seen them when this returns; if it throws, nothing has
   * changed. The promise is for their being committed. Errors are ApiErrors.
   */
  append(
    partition: Partition,
    records: readonly InternalRecord[],
    transaction?: { producerId: number; producerEpoch: number },
  ): Promise<void> {
    assert(partition.fold, 'a coordinator has read a partition before it writes to it');
    const timestamp = this.#parts.machine.clock.wallMs();
    const fields = { codec: this.#spec.codec, ...transaction, attributes: transaction ? Attribute.transactional : 0 };
    const bytes = buildBatch(
      records.map((record) => ({ ...record, timestamp })),
      fields,
    );
    const reject = (error: unknown): never => rejectFor(partition, error);
    try {
      const { maxMessageBytes } = partition.logFor(-1).config;
      if (bytes.length > maxMessageBytes) {
        const message = `The change takes ${bytes.length} bytes, and max.message.bytes of ${this.name} is ${maxMessageBytes}.`;
        throw new ApiError(ErrorCode.MESSAGE_TOO_LARGE, message);
      }
      const committed = appendOwn(partition, bytes).catch(reject);
      committed.catch(() => {});
      return committed;
    } catch (error) {
      return reject(error);
    }
  }
}
