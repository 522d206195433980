import { messageOf } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import { sharedRun } from '../platform/semaphore.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { type Actor, audit, type Deed } from '../security/audit.ts';
import type { Cluster } from './cluster.ts';
import { deedsOf } from './deeds.ts';
import type { MetadataImage } from './image.ts';
import { producerIdFloorOf } from './mirrors.ts';
import { type MetadataRecord, OwnResourceType, ResourceType } from './records.ts';
import { fromStored } from './stored-configs.ts';

export interface Decision<T> {
  records: MetadataRecord[];
  result: T;
}

export type Decide<T> = (image: MetadataImage) => Decision<T>;

export interface MetadataChange {
  /** These topics were created, grown, deleted or reconfigured, or have a partition whose state has changed. */
  topicNames: ReadonlySet<string>;
  /** A broker's dynamic configs have changed, or which other brokers there are and what their files say. */
  brokerConfigs: boolean;
  /** A topic's own configs have changed. */
  topicConfigs?: boolean;
  /** A broker has registered, or has been fenced or unfenced. */
  brokers?: boolean;
}

type Listener = (change: MetadataChange) => Promise<void>;

const MAX_WAITING_CHANGES = 10_000;
export const PRODUCER_IDS_PER_BLOCK = 1000;

export interface ProducerIdBlock {
  next: number;
  readonly end: number;
}

export function shuttingDown(): ApiError {
  return new ApiError(ErrorCode.NOT_CONTROLLER, 'The broker is shutting down.');
}

/** Runs changes one at a time: decide, store, apply, tell the listeners, respond. */
export abstract class Controller {
  readonly image: MetadataImage;
  /** This is undefined on a single node. */
  cluster: Cluster | undefined;
  /** A cluster has the level that `klamm cluster leave` gives a directory. */
  kraftVersion = 1;
  readonly #nodeId: number;
  readonly #logger: Logger;
  readonly #listeners: Listener[] = [];
  #lastChange: Promise<unknown> = Promise.resolve();
  #waitingChanges = 0;
  #isDraining = false;
  #producerIds: ProducerIdBlock = { next: 0, end: 0 };
  readonly #renewBlock = sharedRun(async () => {
    this.#producerIds = await this.takeBlock();
  });

  constructor(parts: { image: MetadataImage; nodeId: number; logger: Logger }) {
    this.image = parts.image;
    this.#nodeId = parts.nodeId;
    this.#logger = parts.logger;
  }

  abstract get end(): MetadataLog['end'];

  /**
   * Rejects with what `decide` throws, or with an ApiError if the change was not stored. In a cluster `decide` runs
   * again if another broker's change came first, and after REQUEST_TIMED_OUT the change may still be stored.
   */
  abstract change<T>(decide: Decide<T>): Promise<T>;

  /** As `change`, and the log says who made it. It leaves out the values of the `hidden` configs. */
  async changeAs<T>(actor: Actor, decide: Decide<T>, hidden: readonly string[] = []): Promise<T> {
    let deeds: Deed[] = [];
    try {
      const result = await this.change((image) => {
        const decision = decide(image);
        deeds = deedsOf(decision.records, image, hidden);
        return decision;
      });
      audit(this.#logger, actor, deeds);
      return result;
    } catch (error) {
      if (error instanceof ApiError && error.errorCode === ErrorCode.REQUEST_TIMED_OUT)
        audit(this.#logger, actor, deeds, true);
      throw error;
    }
  }

  /** Lets the change under way finish, and on a single node those that wait too. */
  abstract close(): Promise<void>;

  /** The next change waits for the listener, which therefore must not wait for a change. */
  subscribe(listener: Listener, { isFirst = false } = {}): void {
    if (isFirst) this.#listeners.unshift(listener);
    else this.#listeners.push(listener);
  }

  /** No id is given twice, since a block is stored as taken before any of it is given out. */
  async nextProducerId(): Promise<number> {
    const isUsable = ({ next, end }: ProducerIdBlock): boolean => next < end && next >= producerIdFloorOf(this.image);
    while (!isUsable(this.#producerIds)) await this.#renewBlock();
    return this.#producerIds.next++;
  }

  protected takeBlock(): Promise<ProducerIdBlock> {
    return this.change(({ nextProducerId: next }) => {
      const end = next + PRODUCER_IDS_PER_BLOCK;
      return {
        records: [{ type: 'ProducerIds', brokerId: this.#nodeId, brokerEpoch: -1, nextProducerId: end }],
        result: { next, end },
      };
    });
  }

  protected async enqueue<T>(work: () => Promise<T>): Promise<T> {
    if (this.#isDraining) throw shuttingDown();
    if (this.#waitingChanges >= MAX_WAITING_CHANGES) {
      throw new ApiError(ErrorCode.THROTTLING_QUOTA_EXCEEDED, 'Too many metadata changes are waiting. Try again.');
    }
    this.#waitingChanges++;
    const outcome = this.#lastChange.then(work);
    const leave = (): number => this.#waitingChanges--;
    this.#lastChange = outcome.then(leave, leave);
    return outcome;
  }

  /** Logs why a change was not stored, and gives the error for the client. */
  protected notStored(error: unknown): ApiError {
    const message = `The metadata change was not stored: ${messageOf(error)}`;
    this.#logger.error(message);
    return new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, message);
  }

  protected async drain(): Promise<void> {
    this.#isDraining = true;
    await this.#lastChange;
  }

  /** Applies stored records, and tells the listeners. With `isSnapshot` they replace the image. */
  protected async publish(records: readonly MetadataRecord[], isSnapshot = false): Promise<void> {
    const change = this.#apply(records, isSnapshot);
    if (change.topicNames.size === 0 && !change.brokerConfigs && !change.brokers) return;
    for (const listener of this.#listeners) {
      try {
        await listener(change);
      } catch (error) {
        // The change stands whatever a listener makes of it, so the client is told that it does.
        this.#logger.error(`A metadata change is stored but has not taken full effect: ${messageOf(error)}`);
      }
    }
  }

  #apply(records: readonly MetadataRecord[], isSnapshot: boolean): MetadataChange {
    const topicNames = new Set(isSnapshot ? this.image.topics.keys() : []);
    const change: MetadataChange = { topicNames, brokerConfigs: isSnapshot };
    if (isSnapshot) this.image.clear();
    for (const stored of records) {
      const record = fromStored(stored, this.image);
      if (record.type === 'Config') {
        if (record.resourceType === ResourceType.topic) topicNames.add(record.resourceName);
        if (record.resourceType === ResourceType.topic) change.topicConfigs = true;
        if (record.resourceType === ResourceType.broker) change.brokerConfigs = true;
        if (record.resourceType === OwnResourceType.brokerFile) change.brokerConfigs = true;
      } else if ('topicId' in record) {
        const name = record.type === 'Topic' ? record.name : this.image.topicsById.get(record.topicId)?.name;
        if (name !== undefined) topicNames.add(name);
      } else if (record.type === 'RegisterBroker' || record.type === 'UnregisterBroker') {
        change.brokers = true;
        if (record.type === 'UnregisterBroker' || !this.image.brokers.has(record.brokerId)) change.brokerConfigs = true;
      }
      this.image.apply(record);
    }
    return change;
  }
}

/** Where changes are kept. Calls never overlap, and each change is in the image before the next call. */
export interface MetadataLog {
  /** The offset after the last stored record, and the epoch in which the next is written. */
  readonly end: { readonly offset: number; readonly epoch: number };
  /**
   * Stores all of the records or none, and resolves once they would survive a loss of power. After a rejection
   * they are not applied, and no later change is stored on top of them.
   */
  append(records: readonly MetadataRecord[]): Promise<void>;
  close(): Promise<void>;
}

export function changeTooLarge(): ApiError {
  return new ApiError(ErrorCode.POLICY_VIOLATION, 'Unable to perform excessively large batch operation.');
}
