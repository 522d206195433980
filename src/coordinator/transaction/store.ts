import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import type { FoldedRecord } from '../runtime/fold.ts';
import type { CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import { decodeKey, decodeValue, encodeKey, encodeValue, type Transaction } from './transaction.ts';

/** An id takes one place for each run of this many characters, so that long ones cannot fill the memory. */
const CHARACTERS_PER_PLACE = 256;

export const placesFor = (id: string): number => Math.ceil(id.length / CHARACTERS_PER_PLACE);

export interface Entry {
  transaction: Transaction;
  /** The partition of __transaction_state that holds its record. */
  readonly home: Partition;
}

/** Every transactional id: a fold over __transaction_state. */
export class Store {
  readonly #parts: CoordinatorParts;
  readonly #topic: InternalTopic;
  #entries = new Map<string, Entry>();
  #partitions: readonly Partition[] = [];
  readonly #unreadable = new Set<Partition>();
  /** Why each could not be read, so that a retry does not log it again. */
  readonly #faults = new WeakMap<Partition, string>();
  places = 0;
  isClosed = false;

  constructor(parts: CoordinatorParts, topic: InternalTopic) {
    this.#parts = parts;
    this.#topic = topic;
  }

  /** The longest unchanged comes first. */
  get entries(): ReadonlyMap<string, Entry> {
    return this.#entries;
  }

  /** False when the topic has been made, deleted or changed since `load`. */
  get isCurrent(): boolean {
    const { partitions } = this.#topic;
    return partitions === this.#partitions || partitions.length + this.#partitions.length === 0;
  }

  /** Whether every id there is is known. */
  get isWhole(): boolean {
    return this.#unreadable.size === 0;
  }

  /** Of the feature `transaction.version`. */
  get level(): number {
    return this.#parts.controller.image.features.get('transaction.version') ?? 0;
  }

  /** Replays the partitions that are new, or could not be read before. */
  async load(): Promise<void> {
    const { partitions } = this.#topic;
    const known = new Set(this.#partitions);
    for (const partition of partitions) {
      if ((!known.has(partition) || this.#unreadable.has(partition)) && !this.isClosed) await this.adopt(partition);
    }
    this.#partitions = partitions;
    const present = new Set(partitions);
    for (const partition of this.#unreadable) if (!present.has(partition)) this.#unreadable.delete(partition);
    for (const [id, { home }] of this.#entries) if (!present.has(home) || this.#unreadable.has(home)) this.#delete(id);
    this.#entries = new Map(
      [...this.#entries].sort(([, a], [, b]) => a.transaction.updatedMs - b.transaction.updatedMs),
    );
  }

  /** Forgets the ids of a partition that has another leader now. */
  release(home: Partition): void {
    this.#unreadable.delete(home);
    for (const [id, entry] of this.#entries) if (entry.home === home) this.#delete(id);
  }

  /** Replays one partition. If that fails, it is left without a fold. */
  async adopt(home: Partition): Promise<void> {
    const { leaderState } = home;
    const applyRecords = (records: FoldedRecord[]): void => {
      // A stop does not wait for a long replay.
      if (this.isClosed && !home.fold) throw new Error('the broker is stopping');
      for (const record of records) this.#apply(home, record);
    };
    try {
      await this.#topic.follow(home, { applyRecords, applyMarker() {} });
      this.#unreadable.delete(home);
      if (this.#faults.delete(home))
        this.#parts.machine.logger.info(`The transactional ids of ${home.name} are in service again.`);
    } catch (error) {
      if (home.leaderState !== leaderState) return;
      this.#unreadable.add(home);
      if (this.isClosed || this.#faults.get(home) === messageOf(error)) return;
      this.#faults.set(home, messageOf(error));
      const message = `The transactional ids of ${home.name} are out of service, since it cannot be read.`;
      this.#parts.machine.logger.error(`${message} ${messageOf(error)}`);
    }
  }

  #apply(home: Partition, { key, value }: FoldedRecord): void {
    const id = key ? decodeKey(key) : undefined;
    if (id === undefined) return;
    const transaction = value && decodeValue(value);
    this.#delete(id);
    if (!transaction) return;
    this.#entries.set(id, { transaction, home });
    this.places += placesFor(id);
  }

  #delete(id: string): void {
    if (this.#entries.delete(id)) this.places -= placesFor(id);
  }

  /** Throws an ApiError if the id cannot be served. */
  get(id: string): Transaction | undefined {
    const entry = this.#entries.get(id);
    if (!entry) this.#homeOf(id);
    return entry?.transaction;
  }

  #homeOf(id: string): Partition {
    if (id === '') throw new ApiError(ErrorCode.INVALID_REQUEST, 'The transactional id is empty.');
    if (this.#partitions.length === 0 && !this.#parts.replicas.replication) {
      throw new ApiError(ErrorCode.NOT_COORDINATOR, `${this.#topic.name} is made by the first FindCoordinator.`);
    }
    const home = this.#entries.get(id)?.home ?? this.#topic.partitionFor(id);
    if (home.fold) return home;
    if (!home.isLeader) throw new ApiError(ErrorCode.NOT_COORDINATOR, `This broker does not lead ${home.name}.`);
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, `${home.name} has not been read.`);
  }

  /**
   * Null forgets the id. The change is in force when this returns, and if it throws there is none. It gives a promise
   * only if the record is not committed yet, as under `flush.messages`.
   */
  put(id: string, transaction: Transaction | null): Promise<void> | undefined {
    const home = this.#homeOf(id);
    const value = transaction && encodeValue(transaction, this.level);
    const committed = this.#topic.append(home, [{ key: encodeKey(id), value }]);
    const entry = this.#entries.get(id);
    // It has more than its record can hold.
    if (entry && transaction) entry.transaction = transaction;
    const { highWatermark, logEndOffset: endOffset } = home.logFor(-1);
    return highWatermark < endOffset ? committed : undefined;
  }
}
