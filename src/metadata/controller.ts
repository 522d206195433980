import { messageOf } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Cluster } from './cluster.ts';
import { ResourceType } from './config-records.ts';
import type { MetadataImage } from './image.ts';
import type { Journal } from './journal.ts';
import type { MetadataRecord } from './records.ts';

export interface Decision<T> {
  records: MetadataRecord[];
  result: T;
}

export interface MetadataChange {
  /** Created, grown, deleted or reconfigured, or a partition has another leader, ISR or replicas. */
  topicNames: ReadonlySet<string>;
  brokerConfigs: boolean;
  /** A broker has registered, or has been fenced or unfenced. */
  brokers?: boolean;
}

type Listener = (change: MetadataChange) => Promise<void>;

const MAX_WAITING_CHANGES = 10_000;
const PRODUCER_IDS_PER_BLOCK = 1000;

/** Runs changes one at a time: decide, store, apply, tell the listeners, answer. */
export class Controller {
  readonly image: MetadataImage;
  /** Undefined on a single node. */
  cluster: Cluster | undefined;
  readonly #journal: Journal;
  readonly #nodeId: number;
  readonly #logger: Logger;
  readonly #listeners: Listener[] = [];
  #lastChange: Promise<unknown> = Promise.resolve();
  #waitingChanges = 0;
  #closing: Promise<void> | undefined;
  #producerIds = { next: 0, end: 0 };
  #takingBlock: Promise<void> | undefined;

  constructor(parts: { image: MetadataImage; journal: Journal; nodeId: number; logger: Logger }) {
    this.image = parts.image;
    this.#journal = parts.journal;
    this.#nodeId = parts.nodeId;
    this.#logger = parts.logger;
  }

  get end(): Journal['end'] {
    return this.#journal.end;
  }

  /** Rejects with what `decide` throws, or with an ApiError if the change was not stored. */
  async change<T>(decide: (image: MetadataImage) => Decision<T>): Promise<T> {
    if (this.#closing) throw new ApiError(ErrorCode.NOT_CONTROLLER, 'The broker is shutting down.');
    if (this.#waitingChanges >= MAX_WAITING_CHANGES) {
      throw new ApiError(ErrorCode.THROTTLING_QUOTA_EXCEEDED, 'Too many metadata changes are waiting. Try again.');
    }
    this.#waitingChanges++;
    const outcome = this.#lastChange.then(() => this.#carryOut(decide(this.image)));
    const leave = (): number => this.#waitingChanges--;
    this.#lastChange = outcome.then(leave, leave);
    return outcome;
  }

  /** The next change waits for the listener, which therefore must not wait for a change. */
  subscribe(listener: Listener): void {
    this.#listeners.push(listener);
  }

  /** Never the same id twice: a block is stored as taken before any of it is given out. */
  async nextProducerId(): Promise<number> {
    while (this.#producerIds.next === this.#producerIds.end) {
      this.#takingBlock ??= this.#takeBlock().finally(() => {
        this.#takingBlock = undefined;
      });
      await this.#takingBlock;
    }
    return this.#producerIds.next++;
  }

  /** Lets the waiting changes finish. */
  close(): Promise<void> {
    this.#closing ??= this.#lastChange.then(() => this.#journal.close());
    return this.#closing;
  }

  async #takeBlock(): Promise<void> {
    this.#producerIds = await this.change(({ nextProducerId: next }) => {
      const end = next + PRODUCER_IDS_PER_BLOCK;
      return {
        records: [{ type: 'ProducerIds', brokerId: this.#nodeId, brokerEpoch: -1, nextProducerId: end }],
        result: { next, end },
      };
    });
  }

  async #carryOut<T>({ records, result }: Decision<T>): Promise<T> {
    if (records.length === 0) return result;
    try {
      await this.#journal.append(records);
    } catch (error) {
      if (error instanceof ApiError) throw error;
      const message = `The metadata change was not stored: ${messageOf(error)}`;
      this.#logger.error(message);
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, message);
    }
    const change = this.#apply(records);
    if (change.topicNames.size === 0 && !change.brokerConfigs) return result;
    for (const listener of this.#listeners) {
      try {
        await listener(change);
      } catch (error) {
        // The change stands whatever a listener makes of it, so the client is told that it does.
        this.#logger.error(`A metadata change is stored but has not taken full effect: ${messageOf(error)}`);
      }
    }
    return result;
  }

  #apply(records: readonly MetadataRecord[]): MetadataChange {
    const change = { topicNames: new Set<string>(), brokerConfigs: false };
    for (const record of records) {
      if (record.type === 'Config') {
        if (record.resourceType === ResourceType.topic) change.topicNames.add(record.resourceName);
        if (record.resourceType === ResourceType.broker) change.brokerConfigs = true;
      } else if ('topicId' in record) {
        const name = record.type === 'Topic' ? record.name : this.image.topicsById.get(record.topicId)?.name;
        if (name !== undefined) change.topicNames.add(name);
      }
      this.image.apply(record);
    }
    return change;
  }
}
