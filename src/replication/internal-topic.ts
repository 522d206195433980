import type { ConfigLayers } from '../config/resolve.ts';
import { replayBatches } from '../log/replay-batches.ts';
import type { Controller } from '../metadata/controller.ts';
import { decideCreateTopics } from '../metadata/decisions/create-topics.ts';
import type { Placement } from '../metadata/decisions/placement.ts';
import { assert, messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { randomUuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { buildBatch } from '../record/build.ts';
import { type Marker, readMarker } from '../record/control.ts';
import { Attribute, type BatchHeader, type Codec } from '../record/header.ts';
import { type LogRecord, readRecords } from '../record/records.ts';
import { appendOwn } from './own-write.ts';
import type { Partition } from './partition.ts';
import type { Replicas } from './replicas.ts';

/** What a coordinator is built from. */
export interface CoordinatorParts {
  machine: Machine;
  controller: Controller;
  replicas: Replicas;
  layers(): ConfigLayers;
  placement(): Placement;
}

export interface InternalTopicSpec {
  name: string;
  partitionCount: number;
  settings: Readonly<Record<string, string>>;
  codec: Codec;
}

/** A coordinator's state for one partition. Replay and live appends both reach it through these. */
export interface Fold {
  applyRecords(records: LogRecord[], header: BatchHeader): void;
  applyMarker(marker: Marker, header: BatchHeader): void;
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

  /** Throws COORDINATOR_NOT_AVAILABLE if there is no topic. */
  partitionFor(key: string): Partition {
    const { partitions } = this;
    const partition = partitions[partitionIndexFor(key, partitions.length)];
    if (partition) return partition;
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, `${this.name} does not exist yet.`);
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
    const replicationFactor = 1;
    const request = {
      topics: [{ name, numPartitions, replicationFactor, assignments: [], configs: [] }],
      validateOnly: false,
    };
    const [outcome] = await controller.change((image) =>
      decideCreateTopics(image, request, {
        ...placement(),
        defaultPartitions: numPartitions,
        defaultReplicationFactor: replicationFactor,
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
    const apply = ({ bytes, header }: { bytes: Buffer; header: BatchHeader }): void => {
      if (header.recordCount === 0) return;
      const marker = readMarker(bytes);
      if (marker) fold.applyMarker(marker, header);
      else if (!(header.attributes & Attribute.control)) fold.applyRecords(readRecords(bytes), header);
    };
    const log = partition.logFor(-1);
    const release = await partition.stored?.holdCleaning();
    try {
      await replayBatches(log, apply, () => {
        partition.follower = apply;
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
    assert(partition.follower, 'a coordinator has read a partition before it writes to it');
    const timestamp = this.#parts.machine.clock.wallMs();
    const fields = { codec: this.#spec.codec, ...transaction, attributes: transaction ? Attribute.transactional : 0 };
    const bytes = buildBatch(
      records.map((record) => ({ ...record, timestamp })),
      fields,
    );
    const refuse = (error: unknown): never => {
      const errorCode = partition.errorCodeFor(error);
      const isGone = errorCode === ErrorCode.KAFKA_STORAGE_ERROR || errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
      throw new ApiError(isGone ? ErrorCode.COORDINATOR_NOT_AVAILABLE : errorCode, messageOf(error));
    };
    try {
      const { maxMessageBytes } = partition.logFor(-1).config;
      if (bytes.length > maxMessageBytes) {
        const message = `The change takes ${bytes.length} bytes, and max.message.bytes of ${this.name} is ${maxMessageBytes}.`;
        throw new ApiError(ErrorCode.MESSAGE_TOO_LARGE, message);
      }
      const committed = appendOwn(partition, bytes).catch(refuse);
      committed.catch(() => {});
      return committed;
    } catch (error) {
      return refuse(error);
    }
  }
}
