import { messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import { type CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import { offsetsRetentionMs, readGroupConfig } from './config.ts';
import { GroupDeadline } from './deadline.ts';
import type { Shared } from './host.ts';
import type { Change } from './records.ts';
import { expiredIn, orphanedIn, undoneIn } from './removal.ts';
import { type Group, Shard } from './shard.ts';

/** A partition that could not be read is not tried again sooner. */
const RELOAD_AFTER_MS = 30_000;
const REMOVAL_RETRY_MS = 1000;

interface Load {
  shard: Shard;
  /** Never rejects. */
  done: Promise<void>;
  retryAtMs: number;
}

/** Finds each group's shard, and reads the shards in. A partition that is empty and unused costs nothing. */
export class GroupCoordinator {
  readonly topic: InternalTopic;
  readonly #shared: Shared;
  readonly #layers: CoordinatorParts['layers'];
  readonly #loads = new Map<Partition, Load>();
  readonly #nextSweep: GroupDeadline;
  /** A partition may have been repaired or have come online, and its members and offsets must expire unasked. */
  readonly #nextReload: GroupDeadline;
  readonly #loadLater = coalesce(() => this.#shared.machine.clock.nextTurn().then(() => this.#loadAll()));
  #isClosed = false;

  constructor(parts: CoordinatorParts) {
    const { machine, controller } = parts;
    const settings = readGroupConfig(parts.layers());
    this.#layers = parts.layers;
    this.topic = new InternalTopic(parts, settings.topic);
    this.#shared = { machine, image: controller.image, settings, topicsVersion: 0, groupCount: 0, memberCount: 0 };
    this.#nextSweep = new GroupDeadline(this.#shared, () => void this.#sweep());
    this.#nextReload = new GroupDeadline(this.#shared, () => void this.#loadLater());
    controller.subscribe(async ({ topicNames }) => this.#topicsChanged(topicNames));
    this.topic.watch((partition) => this.#leadershipChanged(partition));
  }

  /** Groups that nobody asks for are read in too, since their members and offsets must expire. */
  start(): void {
    void this.#loadLater();
    this.#nextSweep.set(this.#shared.settings.sweepIntervalMs);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#nextSweep.clear();
    this.#nextReload.clear();
    for (const { shard } of this.#loads.values()) shard.stop();
    await Promise.all([...this.#loads.values()].map(({ done }) => done));
  }

  /** Acts on a group's shard, at once unless that must first be read in. Resolves once all it saw is committed. */
  async run<T>(groupId: string, action: (shard: Shard) => T | Promise<T>): Promise<T> {
    const { shard, done } = this.#load(this.topic.partitionFor(groupId));
    if (shard.phase === 'loading') await done;
    if (shard.phase !== 'serving') throw unavailable(shard.partition);
    const result = action(shard);
    const response = result instanceof Promise ? await result : result;
    await (shard.uncommitted && this.topic.soon(shard.uncommitted));
    return response;
  }

  /** Without those of a partition that cannot be read. */
  async list(): Promise<Group[]> {
    await this.#loadAll();
    return [...this.#loads.values()].flatMap(({ shard }) => [...shard.groups.values()]);
  }

  #load(partition: Partition): Load {
    if (this.#isClosed) throw new ApiError(ErrorCode.NOT_COORDINATOR, 'The broker is shutting down.');
    const { clock, logger } = this.#shared.machine;
    const known = this.#loads.get(partition);
    if (known && clock.monotonicMs() < known.retryAtMs) return known;
    // The topic is there a moment before its logs are, and after it has been deleted.
    if (!partition.isLeader || !partition.stored || !this.#shared.image.topics.has(this.topic.name))
      throw unavailable(partition);
    const shard = new Shard(this.#shared, this.topic, partition);
    const done = shard.load().then(
      () => {
        this.#removeUndone(shard);
        if (offsetsRetentionMs(this.#layers()) === undefined) return;
        // A topic may have been deleted just before a crash, or while this was being read.
        this.#remove(shard, (group) => orphanedIn(group, this.#shared.image));
      },
      (error: unknown) => {
        if (shard.phase === 'stopped') return;
        shard.stop();
        load.retryAtMs = clock.monotonicMs() + RELOAD_AFTER_MS;
        this.#reloadLater();
        logger.error(`The groups in ${partition.name} are unavailable. ${messageOf(error)}`);
      },
    );
    const load = { shard, done, retryAtMs: Infinity };
    this.#loads.set(partition, load);
    return load;
  }

  async #loadAll(): Promise<void> {
    for (const partition of this.topic.partitions) {
      if (this.#isClosed || !this.#shared.image.topics.has(this.topic.name)) return;
      if (!partition.isLeader) continue;
      const log = partition.stored?.log;
      if (!log) this.#reloadLater();
      if (!log?.logEndOffset) continue;
      const { shard, done } = this.#load(partition);
      if (shard.phase === 'stopped') this.#reloadLater();
      if (shard.phase !== 'loading') continue;
      await done;
      await this.#shared.machine.clock.nextTurn();
    }
  }

  #reloadLater(): void {
    if (!this.#isClosed && !this.#nextReload.isSet) this.#nextReload.set(RELOAD_AFTER_MS);
  }

  #leadershipChanged(partition: Partition): void {
    this.#loads.get(partition)?.shard.stop();
    this.#loads.delete(partition);
    if (partition.isLeader) void this.#loadLater();
  }

  #topicsChanged(names: ReadonlySet<string>): void {
    if (names.size === 0) return;
    const { image } = this.#shared;
    this.#shared.topicsVersion++;
    if ([...names].every((name) => image.topics.has(name))) return;
    for (const { shard } of this.#loads.values()) {
      if (image.topics.has(this.topic.name)) {
        this.#remove(
          shard,
          (group) => orphanedIn(group, image),
          (group) => group.offsets.hasAnyOf(names),
        );
      } else {
        shard.stop();
        this.#loads.delete(shard.partition);
      }
    }
  }

  async #sweep(): Promise<void> {
    const { machine, image, settings } = this.#shared;
    for (const { shard } of [...this.#loads.values()]) {
      const retentionMs = offsetsRetentionMs(this.#layers());
      // The offsets of unknown topics stay too: a topic that a backup lacks has not been deleted.
      if (retentionMs === undefined) break;
      this.#remove(shard, (group) => orphanedIn(group, image));
      this.#remove(shard, (group) => expiredIn(group, machine.clock.wallMs(), retentionMs));
      await machine.clock.nextTurn();
    }
    if (!this.#isClosed) this.#nextSweep.set(settings.sweepIntervalMs);
  }

  /** A new leader may lack the replicas for a write at first. This cannot wait for a sweep, which a restore holds. */
  #removeUndone(shard: Shard): void {
    if (shard.phase !== 'serving' || this.#isClosed) return;
    try {
      shard.writeInParts([...shard.groups.values()].flatMap((group) => undoneIn(group, this.#shared.image)));
    } catch {
      new GroupDeadline(this.#shared, () => this.#removeUndone(shard)).set(REMOVAL_RETRY_MS);
    }
  }

  /** What cannot be written now is found again by the next sweep. */
  #remove(shard: Shard, tombstonesFor: (group: Group) => Change[], mayHaveAny = (_: Group) => true): void {
    if (shard.phase !== 'serving') return;
    try {
      shard.writeInParts([...shard.groups.values()].filter(mayHaveAny).flatMap(tombstonesFor));
    } catch (error) {
      this.#shared.machine.logger.warn(`Old offsets stay in ${shard.partition.name} for now. ${messageOf(error)}`);
    }
  }
}

function unavailable({ name, isLeader }: Partition): ApiError {
  if (!isLeader) return new ApiError(ErrorCode.NOT_COORDINATOR, `This broker does not lead ${name}.`);
  return new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, `The groups in ${name} are unavailable.`);
}
