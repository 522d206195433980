import { basename } from 'node:path';
import type { LogConfig } from '../config/log-config.ts';
import { resolveLogConfig } from '../config/log-config.ts';
import { brokerValue, type ConfigLayers } from '../config/precedence.ts';
import { ResourceType } from '../metadata/config-records.ts';
import { isTrusted, trustedOf } from '../metadata/decisions/election.ts';
import type { MetadataImage, PartitionImage, TopicImage } from '../metadata/image.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { Semaphore } from '../platform/semaphore.ts';
import type { Timer } from '../platform/time/clock.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import { parseDirName } from '../storage/format/dir-names.ts';
import { describeUnknownEnd } from '../storage/format/unknown-end.ts';
import { forgetUnknownEnd } from '../storage/log/append-as-follower.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import { keepSideCopies } from '../storage/manager/side-copies.ts';
import type { LogSpec, StoredLog } from '../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { ClusterLink } from './cluster-link.ts';
import { FirstBatches } from './first-batches.ts';
import { Healer } from './healer.ts';
import { Partition, type Write } from './partition.ts';
import type { Replication } from './replication.ts';
import { Traffic } from './traffic.ts';

/** A log that could not be made, as on a full disk, is tried again this often. */
const CREATE_RETRY_MS = 10_000;
/** Open files outlive their directory, so a replica that has lost it would notice nothing until it rolls. */
const HEARTBEATS_PER_DIR_CHECK = 10;

export interface HostedTopic {
  readonly name: string;
  readonly id: Uuid;
  readonly partitions: readonly Partition[];
  readonly traffic: Traffic;
}

interface Topic extends HostedTopic {
  partitions: Partition[];
  config: LogConfig;
}

export interface ReplicaManagerParts {
  machine: Machine;
  storage: LogManager;
  image: MetadataImage;
  nodeId: number;
  layers(): ConfigLayers;
  /** Undefined on a single node. */
  cluster?: ClusterLink | undefined;
}

/** Every partition, with the logs of those that this node holds, kept in step with the metadata. */
export class ReplicaManager {
  readonly #parts: ReplicaManagerParts;
  readonly #byName = new Map<string, Topic>();
  readonly #byId = new Map<Uuid, Topic>();
  readonly #updates = new Semaphore(1);
  /** Topics that have a partition without a log. */
  readonly #unfinished = new Set<string>();
  #retry: Timer | undefined;
  #dirCheck: Timer | undefined;
  #withStaged: Partition[] = [];
  #isClosed = false;
  #replication: Replication | undefined;
  #healer: Healer | undefined;

  readonly byName: ReadonlyMap<string, HostedTopic> = this.#byName;
  readonly byId: ReadonlyMap<Uuid, HostedTopic> = this.#byId;
  /** Of the topics that have been deleted, so that the broker's totals never fall. */
  readonly formerTraffic = new Traffic();
  readonly firstBatches: FirstBatches;

  constructor(parts: ReplicaManagerParts) {
    this.#parts = parts;
    this.firstBatches = new FirstBatches(parts.machine.clock);
  }

  /** Undefined on a single node. */
  get replication(): Replication | undefined {
    return this.#replication;
  }

  get nodeId(): number {
    return this.#parts.nodeId;
  }

  /** Calls back in the turn in which a partition's `leaderState` changes. */
  onLeaderChange(listener: (partition: Partition) => void): void {
    this.#replication?.watchers.push(listener);
  }

  /** Opens the log of every partition that the metadata puts here. */
  async load(): Promise<void> {
    await this.#updates.run(() => this.#load());
    const lacking = [...this.#byName.values()].filter(({ partitions }) => partitions.some((each) => !each.stored));
    // In a cluster the metadata has not waited.
    await this.update(this.#replication ? this.#byName.keys() : lacking.map(({ name }) => name));
  }

  /** Begins to copy from leaders, to watch followers, and to heal damage. */
  start(tiers?: RemoteLogManager): void {
    this.#replication?.start();
    this.#healer?.start(tiers);
    this.#checkDirsLater();
  }

  #checkDirsLater(): void {
    if (!this.#replication || this.#isClosed) return;
    const { clock, logger } = this.#parts.machine;
    const heartbeatMs = Number(brokerValue('broker.heartbeat.interval.ms', this.#parts.layers()));
    this.#dirCheck = clock.after(HEARTBEATS_PER_DIR_CHECK * heartbeatMs, () => {
      this.#updates
        .run(() => this.#dropVanished())
        .then((names) => (names.length > 0 ? this.update(names) : undefined))
        .catch((error: unknown) => logger.error(`The partitions' directories were not checked: ${messageOf(error)}`))
        .finally(() => this.#checkDirsLater());
    });
  }

  /** Leaves each log whose directory is gone as a start would find it. Returns their topics. */
  async #dropVanished(): Promise<string[]> {
    const { machine, storage } = this.#parts;
    const names: string[] = [];
    for (const stored of this.#isClosed ? [] : storage.logsWithoutDir()) {
      const partition = this.#byName.get(stored.topic)?.partitions[stored.partition];
      if (partition?.stored !== stored) continue;
      machine.logger.error(
        `The directory of ${partition.name} is gone from ${stored.directory.path}. It is copied anew if another replica is in sync, and otherwise takes no writes.`,
      );
      await partition.withoutRole(() => stored.vanish(), { endsRole: true });
      names.push(stored.topic);
    }
    return names;
  }

  async #load(): Promise<void> {
    const { storage, image, cluster } = this.#parts;
    if (cluster) this.#replication = new (await import('./replication.ts')).Replication(this.#parts, cluster);
    this.#healer = new Healer(this.#parts.machine, this.#replication);
    storage.watchDamage((dir) => this.#noteDamage(dir));
    const partitions = new Map<LogSpec, Partition>();
    for (const wanted of image.topics.values()) {
      const topic = this.#host(wanted);
      for (let index = 0; index < wanted.partitions.length; index++) {
        const partition = this.#newPartition(topic, wanted, index);
        topic.partitions.push(partition);
        if (partition.isHosted) partitions.set(this.specOf(partition), partition);
      }
    }
    const opened = await storage.load([...partitions.keys()], image.brokers.get(this.#parts.nodeId)?.logDirs);
    for (const [spec, stored] of opened) {
      const partition = partitions.get(spec) as Partition;
      partition.hold(stored);
      this.#healer.consider(partition);
      const { unknownEnd } = stored;
      // Where other replicas are trusted too, it fetches from them, and nothing is lost.
      const isLast = !this.#replication || trustedOf(partition.image).every((id) => id === this.#parts.nodeId);
      if (unknownEnd && isLast) this.#parts.machine.logger.error(describeUnknownEnd(partition.name, unknownEnd));
    }
  }

  #noteDamage(dir: string): void {
    const name = parseDirName(basename(dir));
    const partition = name && this.#byName.get(name.topic)?.partitions[name.partition];
    if (partition) this.#healer?.consider(partition, { isNews: true });
  }

  /** For a task that must not meet a log that is being made or deleted. */
  betweenUpdates<T>(task: () => Promise<T>): Promise<T> {
    return this.#updates.run(task);
  }

  /**
   * Takes up new roles at once. Then makes, deletes and reconfigures logs until these topics are as the metadata has
   * them.
   */
  update(topicNames: Iterable<string>): Promise<void> {
    const names = [...topicNames];
    if (this.#replication) {
      this.#replication.configure();
      for (const name of names) this.#assumeRoles(name);
    }
    return this.#updates.run(async () => {
      if (!this.#isClosed) await Promise.all(names.map((name) => this.#updateTopic(name)));
      if (this.#unfinished.size === 0 || this.#retry || this.#isClosed) return;
      this.#retry = this.#parts.machine.clock.after(CREATE_RETRY_MS, () => {
        this.#retry = undefined;
        void this.update(this.#unfinished);
      });
    });
  }

  #assumeRoles(name: string): void {
    const topic = this.#byName.get(name);
    const wanted = topic && this.#parts.image.topicsById.get(topic.id);
    for (const [index, image] of wanted?.partitions.entries() ?? []) {
      const partition = topic?.partitions[index];
      if (partition && partition.image !== image) partition.assume(image);
    }
  }

  async #updateTopic(name: string): Promise<void> {
    const { storage, image } = this.#parts;
    this.#unfinished.delete(name);
    const hosted = this.#byName.get(name);
    if (hosted && hosted.id !== image.topics.get(name)?.id) await this.#delete(hosted);
    const wanted = image.topics.get(name);
    if (!wanted) return;
    const topic = this.#byName.get(name) ?? this.#host(wanted);
    topic.config = this.#configOf(name);
    for (const { stored } of topic.partitions) if (stored) storage.configureLog(stored, topic.config);
    if (this.#replication) await this.#updateReplicas(topic, wanted);
    else await this.#updateLogs(topic, wanted);
    for (const partition of topic.partitions) this.#healer?.consider(partition);
  }

  async #updateLogs(topic: Topic, wanted: TopicImage): Promise<void> {
    // Until its log is made a new partition is unknown, which clients retry in silence.
    const partitions = wanted.partitions.map((_, index) => {
      const known = topic.partitions[index];
      return known?.stored ? known : this.#newPartition(topic, wanted, index);
    });
    await this.#create(
      topic,
      partitions.filter(({ stored }) => !stored),
    );
    topic.partitions = partitions;
  }

  /** In a cluster a partition outlasts its replica here, and is known before that is made. */
  async #updateReplicas(topic: Topic, wanted: TopicImage): Promise<void> {
    const { storage, machine } = this.#parts;
    topic.partitions = wanted.partitions.map(
      (_, index) => topic.partitions[index] ?? this.#newPartition(topic, wanted, index),
    );
    const steps = topic.partitions.map(async (partition) => {
      const { name, stored, isHosted } = partition;
      if (isHosted) return stored?.unknownEnd ? this.#settleLoss(partition, stored) : partition.leaderState?.update();
      if (!stored) return;
      partition.hold(undefined);
      const remove = async (): Promise<void> => {
        await stored.retire();
        if (!stored.directory.health.failure) keepSideCopies(machine, stored.directory.path, stored);
        await storage.delete(stored);
      };
      await remove().then(
        () =>
          machine.logger.info(`Deleted the log of ${name}, since it has moved to other brokers.`, {
            event: 'deletion',
            topic: topic.name,
            reason: 'replica-moved',
          }),
        (error: unknown) => machine.logger.error(`The directory of ${name} was not deleted: ${messageOf(error)}`),
      );
    });
    await Promise.all(steps);
    await this.#create(
      topic,
      topic.partitions.filter(({ isHosted, stored }) => isHosted && !stored),
    );
  }

  /** Once nobody counts on a replica, what it has lost no longer matters, and it follows like any that is behind. */
  async #settleLoss(partition: Partition, stored: StoredLog): Promise<void> {
    const { storage, nodeId } = this.#parts;
    if (isTrusted(partition.image, nodeId)) return partition.leaderState?.update();
    if (stored.log) return forgetUnknownEnd(stored.log);
    partition.hold(undefined);
    await storage.delete(stored);
  }

  async #create(topic: Topic, partitions: readonly Partition[]): Promise<void> {
    const { storage, machine } = this.#parts;
    const made = new Map<Partition, StoredLog>();
    const create = async (partition: Partition): Promise<void> => {
      try {
        made.set(partition, await storage.create(this.specOf(partition)));
      } catch (error) {
        this.#unfinished.add(topic.name);
        machine.logger.error(`${partition.name} is offline, since its log could not be made. ${messageOf(error)}`);
      }
    };
    await Promise.all(partitions.map(create));
    await storage.noteCreated([...made.values()]);
    for (const [partition, stored] of made) partition.hold(stored);
  }

  async #delete(topic: Topic): Promise<void> {
    const { storage, machine } = this.#parts;
    this.#byName.delete(topic.name);
    this.#byId.delete(topic.id);
    this.formerTraffic.add(topic.traffic);
    const deletions = topic.partitions.map(({ name, stored }) =>
      (stored ? storage.delete(stored) : Promise.resolve()).catch((error: unknown) => {
        machine.logger.error(`The directory of ${name} was not deleted: ${messageOf(error)}`);
      }),
    );
    // The logs are out of service by now, so the fetches that this wakes find them changed.
    for (const partition of topic.partitions) partition.markDeleted();
    await Promise.all(deletions);
    const fields = { event: 'deletion', topic: topic.name, reason: 'topic-deleted' };
    machine.logger.info(`Deleted the logs of ${topic.name}, since the topic was deleted.`, fields);
  }

  #host({ name, id }: TopicImage): Topic {
    const topic = { name, id, partitions: [], traffic: new Traffic(), config: this.#configOf(name) };
    this.#byName.set(name, topic);
    this.#byId.set(id, topic);
    return topic;
  }

  #configOf(name: string): LogConfig {
    return resolveLogConfig(this.#parts.image.configs(ResourceType.topic, name), this.#parts.layers());
  }

  #newPartition(topic: Topic, wanted: TopicImage, index: number): Partition {
    return new Partition(topic, index, wanted.partitions[index] as PartitionImage, this.#replication);
  }

  specOf({ topic, index, image }: Partition): LogSpec {
    const { nodeId } = this.#parts;
    return {
      topic: topic.name,
      partition: index,
      topicId: topic.id,
      leaderEpoch: image.leaderEpoch,
      directoryId: image.directories[image.replicas.indexOf(nodeId)] ?? ZERO_UUID,
      config: (this.#byId.get(topic.id) as Topic).config,
      isReplicated: this.#replication !== undefined && image.replicas.length > 1,
      isStale: this.#replication !== undefined && !isTrusted(image, nodeId),
    };
  }

  /** Holds a write until `appendStaged`, so that a run of requests costs each partition one system call. */
  stage(partition: Partition, write: Write): void {
    if (partition.staged.push(write) === 1) this.#withStaged.push(partition);
  }

  appendStaged(): void {
    const partitions = this.#withStaged;
    this.#withStaged = [];
    for (const partition of partitions) {
      const writes = partition.staged;
      partition.staged = [];
      partition.append(writes);
    }
  }

  /** Lets the update under way finish. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#retry?.cancel();
    this.#dirCheck?.cancel();
    this.#healer?.close();
    await Promise.all([this.#replication?.close(), this.update([])]);
  }
}
