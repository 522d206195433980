import { basename } from 'node:path';
import { type LogConfig, resolveLogConfig } from '../config/log-config.ts';
import { brokerValue, type ConfigLayers, isDeletionHeld } from '../config/precedence.ts';
import { isTrusted, trustedOf } from '../metadata/decisions/election.ts';
import type { MetadataImage, TopicImage } from '../metadata/image.ts';
import { layersOfTopic } from '../metadata/layers.ts';
import type { PartitionImage } from '../metadata/partition.ts';
import { ResourceType } from '../metadata/records.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { Deadline } from '../platform/time/deadline.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { parseDirName } from '../storage/format/file-names.ts';
import { describeUnknownEnd } from '../storage/format/unknown-end.ts';
import { forgetUnknownEnd, skipOffsets } from '../storage/log/append-as-follower.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import { keepSideCopies } from '../storage/manager/side-copies.ts';
import type { LogSpec, StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog } from '../storage/manager/truncate.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { ClusterLink } from './cluster-link.ts';
import { WakeQueue } from './delayed-operations.ts';
import { FirstBatches } from './first-batches.ts';
import { LogRepairer } from './log-repairer.ts';
import { forgetSourceProducers } from './mirror-end.ts';
import { Partition, type PartitionContext, Traffic, type Write } from './partition.ts';
import type { Replication } from './replication.ts';

/** A log that could not be created, as on a full disk, is retried this often. */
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

interface ReplicaManagerParts {
  machine: Machine;
  storage: LogManager;
  image: MetadataImage;
  nodeId: number;
  layers(): ConfigLayers;
  /** A single node has no link. */
  cluster?: ClusterLink | undefined;
}

/** Every partition, with the logs of those that this node holds, kept in step with the metadata. */
export class ReplicaManager {
  readonly #parts: ReplicaManagerParts;
  readonly #context: PartitionContext;
  readonly #byName = new Map<string, Topic>();
  readonly #byId = new Map<Uuid, Topic>();
  readonly #updates = new Semaphore(1);
  /** Topics that have a partition without a log. */
  readonly #unfinished = new Set<string>();
  readonly #updateListeners: ((topicNames: readonly string[]) => void)[] = [];
  readonly #retry: Deadline;
  #dirCheck: ScheduledTask | undefined;
  #withStaged: Partition[] = [];
  #isClosed = false;
  #replication: Replication | undefined;
  #repairer: LogRepairer | undefined;

  readonly byName: ReadonlyMap<string, HostedTopic> = this.#byName;
  readonly byId: ReadonlyMap<Uuid, HostedTopic> = this.#byId;
  /** The traffic of deleted topics is kept, so that the broker's totals never fall. */
  readonly formerTraffic = new Traffic();
  readonly firstBatches: FirstBatches;

  constructor(parts: ReplicaManagerParts) {
    const { machine, nodeId, image } = parts;
    const { clock, logger } = machine;
    this.#parts = parts;
    this.#context = {
      nodeId,
      image,
      clock,
      logger,
      maxAge: parts.storage.maxAge,
      wakeQueue: new WakeQueue(),
      leaderListeners: [forgetSourceProducers],
      replication: undefined,
      tiers: undefined,
    };
    this.#retry = new Deadline(clock, () => void this.update(this.#unfinished));
    this.firstBatches = new FirstBatches(clock);
  }

  /** A single node has none, and never loads its code. */
  get replication(): Replication | undefined {
    return this.#replication;
  }

  get nodeId(): number {
    return this.#parts.nodeId;
  }

  /** Calls back in the turn in which a partition's `leaderState` changes. */
  onLeaderChange(listener: (partition: Partition) => void): void {
    this.#context.leaderListeners.push(listener);
  }

  /** Calls back once the logs of these topics have been created, deleted and reconfigured. */
  onUpdate(listener: (topicNames: readonly string[]) => void): void {
    this.#updateListeners.push(listener);
  }

  useRemoteStorage(tiers: RemoteLogManager): void {
    this.#context.tiers = tiers;
  }

  /** Opens the log of every partition that the metadata puts here. */
  async load(): Promise<void> {
    await this.#updates.run(() => this.#load());
    const isIncomplete = ({ isHosted, stored }: Partition): boolean => isHosted && (!stored || !!stored.unknownEnd);
    await this.update(
      [...this.#byName.values()].flatMap((topic) => (topic.partitions.some(isIncomplete) ? topic.name : [])),
    );
  }

  /** Begins to fetch from leaders, to watch followers, and to repair damage. */
  start(): void {
    const { machine, layers } = this.#parts;
    this.#repairer?.start();
    if (!this.#replication || this.#isClosed) return;
    this.#replication.start();
    const intervalMs = (): number =>
      HEARTBEATS_PER_DIR_CHECK * Number(brokerValue('broker.heartbeat.interval.ms', layers()));
    this.#dirCheck ??= new ScheduledTask(machine, { intervalMs }, async () => {
      const names = await this.#updates.run(() => this.#dropVanished());
      if (names.length > 0) await this.update(names);
    });
  }

  /** Puts each log whose directory is gone into the state that a start would find, and returns their topics. */
  async #dropVanished(): Promise<string[]> {
    const { machine, storage } = this.#parts;
    const names: string[] = [];
    for (const stored of this.#isClosed ? [] : storage.logsWithoutDir()) {
      const partition = this.#byName.get(stored.topic)?.partitions[stored.partition];
      if (partition?.stored !== stored) continue;
      machine.logger.error(
        `The directory of ${partition.name} is gone from ${stored.directory.path}. It is copied anew if another replica is in sync, and otherwise takes no writes.`,
      );
      await partition.replaceLog(() => stored.vanish());
      names.push(stored.topic);
    }
    return names;
  }

  async #load(): Promise<void> {
    const { machine, storage, image, nodeId, layers, cluster } = this.#parts;
    if (cluster) {
      const { Replication } = await import('./replication.ts');
      this.#replication = new Replication(machine, this.#context, cluster, layers);
      this.#context.replication = this.#replication;
    }
    this.#repairer = new LogRepairer(this.#context, this.#replication?.peers);
    storage.watchDamage((dir) => this.#noteDamage(dir));
    const partitions = new Map<LogSpec, Partition>();
    for (const wanted of image.topics.values()) {
      const topic = this.#host(wanted);
      for (let index = 0; index < wanted.partitions.length; index++) {
        const partition = this.#newPartition(topic, wanted, index);
        topic.partitions.push(partition);
        if (partition.isHosted) partitions.set(this.#specOf(partition), partition);
      }
    }
    const opened = await storage.load([...partitions.keys()], image.brokers.get(nodeId)?.logDirs);
    for (const [spec, stored] of opened) {
      const partition = partitions.get(spec) as Partition;
      partition.setLog(stored);
      this.#repairer.consider(partition);
      const { unknownEnd } = stored;
      // Nothing is lost while another replica is trusted too, since this one will fetch from it.
      if (unknownEnd && trustedOf(partition.image).every((id) => id === nodeId))
        machine.logger.error(describeUnknownEnd(partition.name, unknownEnd));
    }
  }

  #noteDamage(dir: string): void {
    const name = parseDirName(basename(dir));
    const partition = name && this.#byName.get(name.topic)?.partitions[name.partition];
    if (partition) this.#repairer?.consider(partition, { hasNewDamage: true });
  }

  /** Runs a task that must not meet a log that is being created or deleted. */
  betweenUpdates<T>(task: () => Promise<T>): Promise<T> {
    return this.#updates.run(task);
  }

  /** Changes roles at once, and then creates, deletes and reconfigures logs until these topics match the metadata. */
  update(topicNames: Iterable<string>): Promise<void> {
    const names = [...topicNames];
    this.#replication?.configure();
    this.changeRoles(names);
    return this.#updates.run(async () => {
      if (!this.#isClosed) await Promise.all(names.map((name) => this.#updateTopic(name)));
      for (const listener of this.#updateListeners) listener(names);
      if (this.#unfinished.size > 0 && !this.#retry.isSet && !this.#isClosed) this.#retry.set(CREATE_RETRY_MS);
    });
  }

  /** Leads and follows as the metadata says, without waiting for any disk. */
  changeRoles(topicNames: Iterable<string>): void {
    for (const name of topicNames) this.#applyImages(name);
  }

  #applyImages(name: string): void {
    const topic = this.#byName.get(name);
    const wanted = topic && this.#parts.image.topicsById.get(topic.id);
    for (const [index, image] of wanted?.partitions.entries() ?? []) {
      const partition = topic?.partitions[index];
      if (partition && partition.image !== image) partition.applyImage(image);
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
    topic.config = this.configOf(name);
    const partitions = wanted.partitions.map(
      (_, index) => topic.partitions[index] ?? this.#newPartition(topic, wanted, index),
    );
    const steps: Promise<void>[] = [];
    for (const partition of partitions) {
      const { stored } = partition;
      if (!stored) continue;
      storage.configureLog(stored, topic.config);
      partition.watchMaxAge();
      if (!partition.isHosted) steps.push(this.#deleteMoved(partition, stored));
      else if (stored.unknownEnd && !isTrusted(partition.image, this.nodeId))
        steps.push(this.#forgetLoss(partition, stored));
      else partition.leaderState?.update();
      forgetSourceProducers(partition);
    }
    await Promise.all(steps);
    const created = await this.#createLogs(partitions.filter(({ isHosted, stored }) => isHosted && !stored));
    // A new partition is unknown until its log exists, which clients retry in silence. Its leader may have changed.
    topic.partitions = partitions;
    this.#applyImages(name);
    for (const [partition, stored] of created) partition.setLog(stored);
    for (const partition of partitions) this.#repairer?.consider(partition);
  }

  async #deleteMoved(partition: Partition, stored: StoredLog): Promise<void> {
    const { storage, machine } = this.#parts;
    const { name, topic } = partition;
    partition.setLog(undefined);
    try {
      await stored.retire();
      if (!stored.directory.health.failure) keepSideCopies(machine, stored.directory.path, stored);
      await storage.delete(stored);
      const fields = { event: 'deletion', topic: topic.name, reason: 'replica-moved' };
      machine.logger.info(`Deleted the log of ${name}, since it has moved to other brokers.`, fields);
    } catch (error) {
      machine.logger.error(`The directory of ${name} was not deleted: ${messageOf(error)}`);
    }
  }

  /** Once nobody counts on a replica, what it has lost no longer matters, and it follows like any that is behind. */
  async #forgetLoss(partition: Partition, stored: StoredLog): Promise<void> {
    if (stored.log) return forgetUnknownEnd(stored.log);
    partition.setLog(undefined);
    await this.#parts.storage.delete(stored);
  }

  /**
   * Makes a log go on from `nextOffset`, and returns where it had ended. It must run `betweenUpdates`. The mark of the
   * unknown end is removed last, so that after a crash the loss is accepted again.
   */
  async acceptLoss(partition: Partition, nextOffset: number): Promise<number> {
    const { tiers } = this.#context;
    const [stored, spec] = [partition.stored as StoredLog, this.#specOf(partition)];
    const uploads = await tiers?.auxiliaryStateAtEnd(spec.topicId, spec.partition, stored.log);
    const endOffset = uploads?.offset ?? stored.log?.logEndOffset ?? 0;
    const reachedOffset = Math.max(endOffset, uploads?.reachedOffset ?? 0, stored.unknownEnd?.reachedOffset ?? 0);
    if (nextOffset < reachedOffset)
      throw new ApiError(ErrorCode.OFFSET_OUT_OF_RANGE, `${partition.name} had reached offset ${reachedOffset}.`);
    await partition.replaceLog(async () => {
      if (stored.vanished) await this.#parts.storage.remake(stored, spec);
      if (uploads && uploads.offset > 0) {
        await restartLog(stored, uploads);
        await tiers?.replaceCatalog(stored.expectLog(), uploads.catalog);
      }
      const log = stored.expectLog();
      await skipOffsets(log, nextOffset, partition.image.leaderEpoch);
      await forgetUnknownEnd(log);
    });
    return endOffset;
  }

  async #createLogs(partitions: readonly Partition[]): Promise<Map<Partition, StoredLog>> {
    const { storage, machine } = this.#parts;
    const created = new Map<Partition, StoredLog>();
    const create = async (partition: Partition): Promise<void> => {
      try {
        created.set(partition, await storage.create(this.#specOf(partition)));
      } catch (error) {
        this.#unfinished.add(partition.topic.name);
        machine.logger.error(`${partition.name} is offline, since its log could not be made. ${messageOf(error)}`);
      }
    };
    await Promise.all(partitions.map(create));
    await storage.noteCreated([...created.values()]);
    return created;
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
    const topic = { name, id, partitions: [], traffic: new Traffic(), config: this.configOf(name) };
    this.#byName.set(name, topic);
    this.#byId.set(id, topic);
    return topic;
  }

  configOf(name: string): LogConfig {
    const { image, layers } = this.#parts;
    return resolveLogConfig(image.configs(ResourceType.topic, name), layersOfTopic(name, layers()));
  }

  #newPartition(topic: Topic, wanted: TopicImage, index: number): Partition {
    return new Partition(topic, index, wanted.partitions[index] as PartitionImage, this.#context);
  }

  #specOf({ topic, index, image }: Partition): LogSpec {
    const { nodeId, image: metadata, layers } = this.#parts;
    return {
      topic: topic.name,
      partition: index,
      topicId: topic.id,
      leaderEpoch: image.leaderEpoch,
      directoryId: image.directories[image.replicas.indexOf(nodeId)] ?? ZERO_UUID,
      config: (this.#byId.get(topic.id) as Topic).config,
      isReplicated: image.replicas.length > 1,
      isStale: !isTrusted(image, nodeId),
      // A lone start's hold does not count: a broker that had given a log up would have noticed the restore itself.
      mayBeRestored: isDeletionHeld({ ...layers(), cluster: metadata.configs(ResourceType.broker, '') }),
    };
  }

  /** Holds a write until `appendStaged`, so that a run of requests costs each partition one system call. */
  stage(partition: Partition, write: Write): void {
    if (partition.staged) partition.staged.push(write);
    else {
      partition.staged = [write];
      this.#withStaged.push(partition);
      // The next write must meet the backlog that this one adds to.
      if (partition.stored?.log?.flusher.isDiskSlow) this.appendStaged();
    }
  }

  appendStaged(): void {
    const partitions = this.#withStaged;
    this.#withStaged = [];
    for (const partition of partitions) {
      const writes = partition.staged as Write[];
      partition.staged = undefined;
      partition.append(writes);
    }
    this.#context.wakeQueue.flush();
  }

  /** Lets the update under way finish. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#retry.clear();
    this.#repairer?.close();
    await Promise.all([this.#dirCheck?.stop(), this.#replication?.close(), this.update([])]);
  }
}
