import { type ErasureOrder, ErasureOrders } from '../../metadata/erasure-orders.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Logger } from '../../platform/logger.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { backoffMs, type Clock } from '../../platform/time/clock.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { EVERYTHING } from '../../storage/cleaner/erasure.ts';
import type { PurgeRule } from '../../storage/cleaner/purge-filter.ts';
import { dirNameOf, parseDirName } from '../../storage/format/file-names.ts';
import type { LogContext } from '../../storage/log/log-context.ts';
import type { LogManager } from '../../storage/manager/log-manager.ts';
import type { CopyOwner, PurgedCopy, SideCopyPurger } from '../../storage/manager/side-copy-purger.ts';
import type { StoredLog } from '../../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import type { Partition } from '../partition.ts';
import type { ReplicaManager } from '../replica-manager.ts';
import { Findings, HELD } from './findings.ts';
import { type EraserContext, erasureOf, type PartitionOrder, ReplicaEraser } from './replica-eraser.ts';

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 30_000;

interface EraserParts {
  readonly context: LogContext;
  readonly image: MetadataImage;
  readonly replicas: ReplicaManager;
  readonly storage: LogManager;
  readonly copies: SideCopyPurger;
  tiers(): RemoteLogManager | undefined;
  isDeletionHeld(): boolean;
}

export type ErasureStatus = Pick<Findings, 'places' | 'obstacles' | 'tiered'> & {
  readonly isWorking: boolean;
  readonly unreadBytes: number;
};

function ordersFor(orders: readonly ErasureOrder[], topicId: Uuid, partition: number): PartitionOrder[] {
  return orders.flatMap((order) => {
    const end = order.ends.get(topicId)?.[partition];
    return end ? { order, end } : [];
  });
}

/**
 * Carries out the stored orders on one broker: on each of its replicas, and on the copies that lie outside the logs.
 */
export class Eraser implements EraserContext {
  readonly orders: ErasureOrders;
  readonly clock: Clock;
  readonly logger: Logger;
  /** One large step at a time leaves the other cores and most of the disk to the clients. */
  readonly turns = {
    small: new Semaphore(4),
    large: new Semaphore(1),
    store: new Semaphore(2),
    search: new Semaphore(1),
  };
  readonly #parts: EraserParts;
  readonly #replicas = new Map<StoredLog, ReplicaEraser>();
  readonly #closing = new AbortController();
  readonly #retry: Deadline;
  /** What each order has removed from side copies since this start, and what its latest sweep could not reach. */
  readonly #copies = new Map<Uuid, Findings>();
  /** A deleted topic's files wait in the trash under its name, so each ordered topic's name outlives it here. */
  readonly #topicNames = new Set<string>();
  #known: ReadonlyMap<Uuid, ErasureOrder> = new Map();
  #isSweepDue = false;
  #sweeping: Promise<void> | undefined;
  #failedSweeps = 0;

  constructor(parts: EraserParts) {
    this.#parts = parts;
    this.orders = new ErasureOrders(parts.image);
    this.clock = parts.context.clock;
    this.logger = parts.context.logger;
    this.#retry = new Deadline(this.clock, () => this.noteNewCopies());
  }

  get tiers(): RemoteLogManager | undefined {
    return this.#parts.tiers();
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  get isClosed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** This must come before the broker serves or fetches. */
  start(): void {
    const { replicas } = this.#parts;
    replicas.onLeaderChange(({ stored }) => stored && this.#replicas.get(stored)?.review());
    replicas.onUpdate((names) => this.#update(names));
    this.#update([], { isStarting: true });
  }

  #update(changed: readonly string[], { isStarting = false } = {}): void {
    const { replicas } = this.#parts;
    const orders = this.orders.byId;
    if (this.isClosed || (orders.size === 0 && this.#known.size === 0)) return;
    const isNew = orders.size !== this.#known.size || [...orders.keys()].some((id) => !this.#known.has(id));
    this.#known = orders;
    for (const name of isNew ? replicas.byName.keys() : changed) {
      for (const partition of replicas.byName.get(name)?.partitions ?? []) this.#updateReplica(partition, isStarting);
    }
    for (const [stored, replica] of this.#replicas) {
      if (stored.directory.logs.has(stored)) continue;
      this.#replicas.delete(stored);
      void replica.close();
      this.#isSweepDue = true;
    }
    for (const id of this.#copies.keys()) if (!orders.has(id)) this.#copies.delete(id);
    if (isNew || this.#isSweepDue) this.noteNewCopies();
  }

  #updateReplica(partition: Partition, isStarting: boolean): void {
    const { stored, topic, index, image } = partition;
    const orders = ordersFor([...this.#known.values()], topic.id, index);
    if (orders.length > 0) this.#topicNames.add(topic.name);
    let replica = stored && this.#replicas.get(stored);
    if (!replica && stored?.log && orders.length > 0) {
      replica = new ReplicaEraser(partition, stored, stored.log, this);
      this.#replicas.set(stored, replica);
      stored.erasing = replica;
    }
    replica?.setOrders(orders, isStarting || !image.isr.includes(this.#parts.replicas.nodeId));
  }

  noteNewCopies(): void {
    this.#isSweepDue = true;
    this.#sweeping ??= this.#sweepWhileDue();
  }

  async #sweepWhileDue(): Promise<void> {
    await this.clock.nextTurn();
    while (this.#isSweepDue && !this.isClosed && !this.#parts.isDeletionHeld()) {
      this.#isSweepDue = false;
      const orders = [...this.#known.values()];
      const swept = new Map(orders.map(({ id }) => [id, new Findings()]));
      await this.#sweep(orders, swept).catch((error: unknown) => {
        const message = `The side copies could not be erased: ${messageOf(error)}`;
        for (const each of swept.values())
          each.addObstacle(undefined, { cause: 'side-copy', message, isRetriable: true });
      });
      for (const [id, findings] of swept) {
        findings.places.unshift(...(this.#copies.get(id)?.places ?? []));
        this.#copies.set(id, findings);
      }
      const obstacle = [...swept.values()].flatMap(({ obstacles }) => obstacles).find(({ isRetriable }) => isRetriable);
      this.#failedSweeps = obstacle ? this.#failedSweeps + 1 : 0;
      if (!obstacle || this.isClosed) continue;
      this.logger.warn(`An erasure is not complete, and is tried again. ${obstacle.message}`);
      this.#retry.set(backoffMs(FIRST_RETRY_MS, this.#failedSweeps, MAX_RETRY_MS));
    }
    this.#sweeping = undefined;
  }

  async #sweep(orders: readonly ErasureOrder[], swept: ReadonlyMap<Uuid, Findings>): Promise<void> {
    const { topicsById } = this.#parts.image;
    const ofKnown = ({ topicId = ZERO_UUID, partition }: CopyOwner) => ordersFor(orders, topicId, partition);
    const ofUnknown = ({ topicId = ZERO_UUID, topic }: CopyOwner): PartitionOrder[] => {
      const names = ({ ends }: ErasureOrder): boolean =>
        [...ends.keys()].some((id) => topicsById.get(id)?.name === topic);
      const own = topicsById.has(topicId) ? [] : orders.filter(({ ends }) => !ends.has(topicId));
      return own.flatMap((order) => (order.isForAllTopics || names(order) ? { order, end: EVERYTHING } : []));
    };
    await this.#purgeCopies(ofKnown, false, (id, copy, index) => swept.get(id)?.addCopy(copy, index));
    await this.#purgeCopies(ofUnknown, true, (id, copy, index) => swept.get(id)?.addUnknownCopy(copy, index));
    await this.#emptyTrash(orders);
  }

  async #purgeCopies(
    ordersOf: (owner: CopyOwner) => PartitionOrder[],
    dryRun: boolean,
    note: (orderId: Uuid, copy: PurgedCopy, index: number) => void,
  ): Promise<void> {
    const ruleOf = (owner: CopyOwner): PurgeRule | undefined => {
      const erasures = ordersOf(owner).map(({ order, end }) => erasureOf(order, end));
      return erasures.length > 0 ? { belowOffset: 0, erasures } : undefined;
    };
    const purge = { topics: this.#topicNames, ruleOf, dryRun, signal: this.#closing.signal };
    for (const copy of await this.#parts.copies.purge(purge)) {
      for (const [index, { order }] of ordersOf(copy.owner).entries()) note(order.id, copy, index);
    }
  }

  /** The trash also has the directories of deleted topics, and of replicas that have moved away. */
  async #emptyTrash(orders: readonly ErasureOrder[]): Promise<void> {
    const { context, storage } = this.#parts;
    const isForAll = orders.some(({ id, isForAllTopics }) => isForAllTopics && !this.#copies.has(id));
    for (const { path, health } of storage.directories) {
      const names = health.failure ? [] : context.disk.list(path).flatMap(({ name }) => parseDirName(name) ?? []);
      const dirs = names.filter(({ topic }) => this.#topicNames.has(topic)).map((name) => `${path}/${dirNameOf(name)}`);
      for (const dir of isForAll ? [path] : dirs) {
        const [stuck] = await context.trash.hurry(dir);
        if (stuck !== undefined) throw new Error(`${stuck} cannot be removed.`);
      }
    }
  }

  /** Tells how far this broker has come with an order. */
  statusOf(order: ErasureOrder, listsStore = false): ErasureStatus {
    const { context, replicas, storage, isDeletionHeld } = this.#parts;
    const findings = new Findings();
    // The replicas learn of an order a moment after the image has it.
    let [isWorking, unreadBytes] = [!this.#known.has(order.id), 0];
    for (const [topicId, ends] of order.ends) {
      for (const partition of replicas.byId.get(topicId)?.partitions.slice(0, ends.length) ?? []) {
        const replica = partition.stored && this.#replicas.get(partition.stored);
        if (listsStore) replica?.doubtStore();
        const leftBytes = replica?.report(order.id, findings);
        isWorking ||= replica ? leftBytes !== undefined : findings.addReplica(partition) !== undefined;
        unreadBytes += leftBytes ?? 0;
      }
    }
    for (const replica of this.#replicas.values()) replica.reportIfLeaving(order.id, findings);
    const copies = this.#copies.get(order.id);
    findings.places.push(...(copies?.places ?? []));
    findings.obstacles.push(...(copies?.obstacles.filter(({ path }) => !path || context.disk.stat(path)) ?? []));
    if (isDeletionHeld()) findings.addObstacle(undefined, HELD);
    else isWorking ||= !copies || (this.#sweeping !== undefined && this.#failedSweeps === 0);
    findings.addOfflineDirectories(storage);
    return { ...findings, isWorking, unreadBytes };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    this.#retry.clear();
    await Promise.all([this.#sweeping, ...[...this.#replicas.values()].map((replica) => replica.close())]);
  }
}
