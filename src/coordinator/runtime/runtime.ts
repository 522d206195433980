// A coordinator keeps its state in a compacted topic. Each partition that this broker leads is folded into a shard,
// which is dropped when the lead goes. The runtime does that for every coordinator, on one node and on many.

import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Fold } from './fold.ts';
import { type CoordinatorParts, InternalTopic, type InternalTopicSpec } from './internal-topic.ts';
import { isOnlyReplica, ShardLog } from './shard-log.ts';

/** A coordinator's state for one partition. It changes by appending to its log, which applies the records to it. */
export interface Shard extends Fold {
  readonly log: ShardLog;
  /** The log has been replayed. Requests wait for this, and if it fails the shard is loaded again later. */
  onLoaded(): void | Promise<void>;
  /** The shard is dropped, perhaps in the middle of its load, and must stop its timers. */
  onUnloaded(): void;
}

export interface CoordinatorSpec<S extends Shard> {
  readonly topic: InternalTopicSpec;
  /** What the shards hold, in the plural, for messages. */
  readonly contents: string;
  /** A shard that could not be loaded is tried again after this long. */
  readonly reloadAfterMs: number;
  newShard(log: ShardLog): S;
  /** The runtime has gone through the partitions, after a start, a change of leader or a failed load. */
  afterLoading?(): void;
}

interface Load<S> {
  readonly shard: S;
  state: 'loading' | 'active' | 'failed';
  /** Neither promise rejects. The second also covers `onLoaded`, which may wait for other brokers. */
  readonly replayed: Promise<unknown>;
  readonly ended: Promise<void>;
}

export class CoordinatorRuntime<S extends Shard> {
  readonly topic: InternalTopic;
  readonly #parts: CoordinatorParts;
  readonly #spec: CoordinatorSpec<S>;
  /** An empty partition gets its shard with its first request, so that an unused one costs nothing. */
  readonly #loads = new Map<Partition, Load<S>>();
  /** Why each partition last failed to load, so that a retry does not log the same cause again. */
  readonly #faults = new WeakMap<Partition, string>();
  readonly #nextReload: Deadline;
  #isStarted = false;
  #isClosed = false;

  constructor(parts: CoordinatorParts, spec: CoordinatorSpec<S>) {
    this.topic = new InternalTopic(parts, spec.topic);
    this.#parts = parts;
    this.#spec = spec;
    this.#nextReload = new Deadline(parts.machine.clock, () => {
      for (const [partition, { state }] of this.#loads) if (state === 'failed') this.#loads.delete(partition);
      void this.#loadInBackground();
    });
    parts.replicas.onLeaderChange((partition) => {
      if (partition.topic.name !== this.topic.name) return;
      this.#unload(partition);
      if (this.#isStarted) void this.#loadInBackground();
    });
  }

  /** Shards that nobody asks for are loaded too, since what they hold must time out and expire. */
  start(): void {
    this.#isStarted = true;
    void this.#loadInBackground();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#nextReload.clear();
    const replays = [...this.#loads.values()].map(({ replayed }) => replayed);
    for (const partition of this.#loads.keys()) this.#unload(partition);
    await Promise.all(replays);
  }

  /** The shards that serve requests. */
  get shards(): S[] {
    return [...this.#loads.values()].flatMap(({ shard, state }) => (state === 'active' ? [shard] : []));
  }

  /** Whether `shards` has all that the partition holds. */
  covers(partition: Partition): boolean {
    const load = this.#loads.get(partition);
    return load ? load.state === 'active' : partition.isLeader && partition.stored?.log?.logEndOffset === 0;
  }

  /** Whether a listing of `shards` lacks nothing that this broker coordinates. */
  get isComplete(): boolean {
    return this.topic.partitions.every((each) => !each.isAssignedLeader || !each.stored || this.covers(each));
  }

  /** Throws NotReady while the key's shard is loading, and an ApiError if this broker cannot serve the key. */
  shardFor(key: string): S {
    const partition = this.topic.partitionFor(key);
    const load = this.#loads.get(partition) ?? this.#load(partition);
    if (load?.state === 'active') return load.shard;
    if (load?.state === 'loading') throw new NotReady(this.topic.inTime(load.ended));
    if (this.#isClosed) throw new ApiError(ErrorCode.NOT_COORDINATOR, 'The broker is stopping.');
    const { name, isAssignedLeader } = partition;
    if (!isAssignedLeader) throw new ApiError(ErrorCode.NOT_COORDINATOR, `This broker does not lead ${name}.`);
    throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, `The ${this.#spec.contents} of ${name} are unavailable.`);
  }

  /**
   * Acts on the key's shard, at once unless that is loading, and resolves when all that the action saw is committed.
   * An action that throws NotReady is run again.
   */
  async run<T>(key: string, action: (shard: S) => T | Promise<T>): Promise<T> {
    const { log, result } = await whenReady(() => {
      const shard = this.shardFor(key);
      return { log: shard.log, result: action(shard) };
    });
    const response = result instanceof Promise ? await result : result;
    if (log.uncommitted) await this.topic.inTime(log.uncommitted);
    return response;
  }

  /** Loads each partition that has records, one at a time. This never waits for another broker. */
  async loadAll(): Promise<void> {
    for (const partition of this.topic.partitions) {
      if (this.covers(partition)) continue;
      const load = this.#loads.get(partition) ?? this.#load(partition);
      if (load?.state !== 'loading') continue;
      await (isOnlyReplica(partition) ? load.ended : load.replayed);
      await this.#parts.machine.clock.nextTurn();
    }
  }

  readonly #loadInBackground = coalesce(async () => {
    await this.#parts.machine.clock.nextTurn();
    await this.loadAll();
    if (!this.#isClosed) this.#spec.afterLoading?.();
  });

  #load(partition: Partition): Load<S> | undefined {
    // The partitions of a deleted topic outlive it for a moment.
    if (this.#isClosed || !partition.isLeader || !this.topic.exists) return undefined;
    const shard = this.#spec.newShard(new ShardLog(partition, this.#spec.topic.codec, this.#parts.machine.clock));
    const replaying = shard.log.load(shard);
    const load: Load<S> = {
      shard,
      state: 'loading',
      replayed: replaying.catch(() => {}),
      ended: replaying.then(() => this.#activate(load)).catch((error: unknown) => this.#fail(load, error)),
    };
    this.#loads.set(partition, load);
    return load;
  }

  async #activate(load: Load<S>): Promise<void> {
    const { log } = load.shard;
    log.expectOpen();
    await load.shard.onLoaded();
    log.expectOpen();
    load.state = 'active';
    if (!this.#faults.delete(log.partition)) return;
    this.#parts.machine.logger.info(`The ${this.#spec.contents} of ${log.partition.name} are in service again.`);
  }

  #fail(load: Load<S>, error: unknown): void {
    const { partition } = load.shard.log;
    if (this.#loads.get(partition) !== load) return;
    this.#unload(partition);
    load.state = 'failed';
    this.#loads.set(partition, load);
    if (!this.#nextReload.isSet) this.#nextReload.set(this.#spec.reloadAfterMs);
    const cause = messageOf(error);
    if (this.#faults.get(partition) === cause) return;
    this.#faults.set(partition, cause);
    const message = `The ${this.#spec.contents} of ${partition.name} are out of service, since they cannot be loaded.`;
    this.#parts.machine.logger.error(`${message} ${cause}`);
  }

  #unload(partition: Partition): void {
    const load = this.#loads.get(partition);
    this.#loads.delete(partition);
    if (!load || load.state === 'failed') return;
    load.shard.log.close();
    load.shard.onUnloaded();
  }
}
