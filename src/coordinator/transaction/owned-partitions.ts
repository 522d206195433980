import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import type { InternalTopic } from '../runtime/internal-topic.ts';
import type { Store } from './store.ts';

interface OwnedPartitionsParts {
  readonly topic: InternalTopic;
  readonly store: Store;
  /** Resolves once no change of the partition's ids is under way. */
  whenIdle(home: Partition): Promise<unknown>;
  onLoaded(home: Partition): void;
}

/** In a cluster, the partitions of __transaction_state come and go with their leadership, each by itself. */
export class OwnedPartitions {
  readonly #parts: OwnedPartitionsParts;
  /** The promises never reject. */
  readonly #loading = new Map<Partition, Promise<void>>();
  readonly #ready = new Set<Partition>();

  constructor(parts: OwnedPartitionsParts) {
    this.#parts = parts;
  }

  /** For when the partition has been gained or lost. */
  update(home: Partition): void {
    this.#ready.delete(home);
    this.#loading.delete(home);
    this.#parts.store.release(home);
    if (!home.leaderState) return;
    const loading = this.#load(home)
      .catch(() => {})
      .then(() => {
        if (this.#loading.get(home) !== loading) return;
        this.#loading.delete(home);
        if (!home.fold) return;
        this.#ready.add(home);
        this.#parts.onLoaded(home);
      });
    this.#loading.set(home, loading);
  }

  retryFailed(): void {
    for (const home of this.#parts.topic.partitions) {
      if (home.leaderState && !this.#ready.has(home) && !this.#loading.has(home)) this.update(home);
    }
  }

  async #load(home: Partition): Promise<void> {
    const { leaderState } = home;
    // What was decided under an earlier leadership must not be written under this one.
    await this.#parts.whenIdle(home);
    if (home.leaderState !== leaderState) return;
    await this.#parts.store.adopt(home);
    // A decision in the log's tail could still be lost, so nothing is done on its word.
    await leaderState?.whenCommitted();
  }

  /** Undefined if the id can be served now. Otherwise wait, and ask again. Throws an ApiError if it cannot be. */
  whenLoaded(id: string): Promise<void> | undefined {
    if (id === '') return undefined;
    const home = this.#parts.topic.partitionFor(id);
    if (this.#ready.has(home)) return undefined;
    const loading = this.#loading.get(home);
    if (loading) return loading;
    const errorCode = home.isLeader ? ErrorCode.COORDINATOR_NOT_AVAILABLE : ErrorCode.NOT_COORDINATOR;
    throw new ApiError(errorCode, `This broker does not serve the transactional ids of ${home.name}.`);
  }

  isReady(home: Partition): boolean {
    return this.#ready.has(home);
  }
}
