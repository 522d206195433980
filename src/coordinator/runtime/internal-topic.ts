import { javaHashOf } from '../../config/java-order.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import type { Controller } from '../../metadata/controller.ts';
import type { Placement } from '../../metadata/decisions/placement.ts';
import { decideCreateTopics, USE_DEFAULT } from '../../metadata/decisions/topics.ts';
import { assert } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { sharedRun } from '../../platform/semaphore.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Codec } from '../../record/header.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Peers } from '../../replication/peers.ts';
import type { ReplicaManager } from '../../replication/replica-manager.ts';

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
  replicationFactor: number;
  /** The name of the broker config that sets the factor, for the error that says there are too few brokers. */
  replicationFactorConfig: string;
  configs: Readonly<Record<string, string>>;
  codec: Codec;
  /** The error code for a request that comes before FindCoordinator has made the topic. */
  errorWithoutTopic: number;
}

/** Kafka's choice of partition for a group or a transactional id, which is by Java's hash of the text. */
export function partitionIndexFor(key: string, partitionCount: number): number {
  const hash = javaHashOf(key);
  return (hash === -(2 ** 31) ? 0 : Math.abs(hash)) % partitionCount;
}

/** A single node leads every partition, so it never needs another broker. */
export function peersOf({ replicas: { replication } }: CoordinatorParts): Peers {
  assert(replication, 'only a cluster has other brokers');
  return replication.peers;
}

/** How long a request waits for a coordinator's replicas. It is Kafka's default for offsets. */
const MAX_WAIT_MS = 5000;

/** The compacted topic in which a coordinator keeps its state. */
export class InternalTopic {
  readonly name: string;
  readonly #parts: CoordinatorParts;
  readonly #spec: InternalTopicSpec;
  readonly #createOnce = sharedRun(() => this.#create());

  constructor(parts: CoordinatorParts, spec: InternalTopicSpec) {
    this.name = spec.name;
    this.#parts = parts;
    this.#spec = spec;
  }

  /** There are none until the topic exists. If it is deleted and made again, these are other objects. */
  get partitions(): readonly Partition[] {
    return this.#parts.replicas.byName.get(this.name)?.partitions ?? [];
  }

  get exists(): boolean {
    return this.#parts.controller.image.topics.has(this.name);
  }

  /** Throws an ApiError if there is no topic. */
  partitionFor(key: string): Partition {
    const { partitions } = this;
    const partition = partitions[partitionIndexFor(key, partitions.length)];
    if (partition) return partition;
    throw new ApiError(this.#spec.errorWithoutTopic, `${this.name} is made by the first FindCoordinator.`);
  }

  /** The broker that coordinates the key, or -1. */
  leaderFor(key: string): number {
    const partitions = this.#parts.controller.image.topics.get(this.name)?.partitions ?? [];
    return partitions[partitionIndexFor(key, partitions.length)]?.leader ?? -1;
  }

  /** Bounds a request's wait for other brokers. The work goes on after the request has been rejected. */
  inTime<T>(work: Promise<T>): Promise<T> {
    // A node with no peers waits only for its own disk, and a retry would wait for the same.
    if (!this.#parts.replicas.replication) return work;
    return withTimeout(this.#parts.machine.clock, MAX_WAIT_MS, work, () => {
      const message = `${this.name} has waited ${MAX_WAIT_MS} ms for other brokers.`;
      throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
    });
  }

  /** Makes the topic if it is missing. Rejects with an ApiError that says why it cannot. */
  async ensure(): Promise<void> {
    if (this.partitions.length === 0) await this.#createOnce();
  }

  async #create(): Promise<void> {
    const { controller, machine, placement } = this.#parts;
    const { name, partitionCount: numPartitions, replicationFactorConfig } = this.#spec;
    const configs = new Map(Object.entries(this.#spec.configs));
    // A config file from a cluster asks for three replicas, which would leave a single node without a coordinator.
    const isAlone = !this.#parts.replicas.replication;
    if (isAlone && configs.has('min.insync.replicas')) configs.set('min.insync.replicas', '1');
    const request = {
      topics: [{ name, numPartitions, replicationFactor: USE_DEFAULT, assignments: [], configs: [] }],
      validateOnly: false,
    };
    const [outcome] = await controller.changeAs({ part: 'The broker' }, (image) =>
      decideCreateTopics(image, request, {
        ...placement(),
        defaultPartitions: numPartitions,
        defaultReplicationFactor: isAlone ? 1 : this.#spec.replicationFactor,
        factorConfig: replicationFactorConfig,
        newTopicId: () => randomUuid(machine.random),
        validateConfigs: () => configs,
      }),
    );
    if (outcome?.created || outcome?.errorCode === ErrorCode.TOPIC_ALREADY_EXISTS) return;
    const message = `${name} cannot be made. ${outcome?.errorMessage}`;
    machine.logger.error(message);
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
  }
}
