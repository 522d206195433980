import { setMaxListeners } from 'node:events';
import type { CleanerConfig } from '../../config/broker-config.ts';
import type { RemoteConfig } from '../../config/remote-config.ts';
import { type RemoteMode, remoteModeOf } from '../../config/remote-marks.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { coalesce, Semaphore } from '../../platform/semaphore.ts';
import type { Cadence } from '../../platform/time/cadence.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { type Schedule, ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import { lookForDamage } from '../log/checks.ts';
import type { RemoteFront } from '../log/expired-front.ts';
import type { Log } from '../log/log.ts';
import type { FoundRecord } from '../log/search.ts';
import type { StoredLog } from '../manager/stored-log.ts';
import { CATALOG_FILE, type Catalog, readCatalog, writeCatalog } from './catalog.ts';
import { continues, findAuxiliaryState, findAuxiliaryStateAtEnd } from './contents.ts';
import { remoteFrontOf } from './front.ts';
import type { RemoteIo } from './io/remote-io.ts';
import { ownersPrefix, partitionPrefix, progressPrefix, type SegmentName, topicPrefix, topicsPrefix } from './keys.ts';
import { OldVersions, type PartitionFacts, type VersionGroup } from './old-versions.ts';
import { beatIntervalMs, type OwnerNote, ownership, storeMarkName } from './ownership.ts';
import { RemoteReader } from './reader.ts';
import { RemoteLog } from './remote-log.ts';
import { RemoteLogTask } from './remote-log-task.ts';
import { type EraseOrder, nothingErased, type RemoteErasure } from './remote-purger.ts';
import { RemoteStorage } from './remote-storage.ts';
import { LEDGER_FILE, RemoteTopics, readLedger, type TopicNote } from './remote-topics.ts';
import { RemoteUpkeep } from './remote-upkeep.ts';
import { searchRemoteByTime, searchRemoteNewest } from './search.ts';

/** Each search holds a chunk outside the cache. */
const MAX_SEARCHES = 4;
/** A store that is slow to give its first response keeps no follower waiting for longer. */
const FIRST_LOOK_MS = 2000;
/** Each rewrite holds a few chunks in memory, and a scratch file of up to a segment's size. */
const MAX_REWRITES = 4;
/** A read that misses an object waits this long for a listing, which is made at most once in the second time. */
const RECHECK_MS = 3000;
const RECHECK_INTERVAL_MS = 10_000;
const CLEANUP_INTERVAL_MS = 86_400_000;

export interface TopicState {
  readonly id: Uuid;
  readonly mode: RemoteMode;
  /** Only a tiered topic has a note. */
  readonly note: TopicNote | undefined;
  readonly logs: readonly StoredLog[];
}

export interface RemoteLogManagerParts {
  machine: Machine;
  io: RemoteIo;
  config: RemoteConfig;
  clusterId: string;
  /** The log directory that holds the metadata. */
  directory: { readonly path: string; readonly id: Uuid };
  /** Remote storage is off for this broker. Then `io` only fails, and the catalogs tell what is out of reach. */
  isOff: boolean;
  /** No topic was tiered before the first update. */
  wasUntiered: boolean;
  /** Gives every topic, as the metadata has it now. */
  topics(): TopicState[];
  isDeleted(topicId: Uuid): boolean;
  isDeletionHeld(): boolean;
  /** The store id that the metadata names, if any. */
  storeId(): string | undefined;
  /** Writes the store id to the metadata, unless another broker has written one first. */
  nameStore(storeId: string): Promise<void>;
  /** This is set only in a cluster. See `RemoteLogTaskParts.term`. */
  termOf?: ((stored: StoredLog) => unknown) | undefined;
  describeNode(): Omit<OwnerNote, 'beat'>;
  cleanerConfig(): CleanerConfig;
  /** A broker of an earlier release would take a segment that several have replaced for lost. */
  maySplit(): boolean;
}

interface Tiered {
  readonly topicId: Uuid;
  readonly stored: StoredLog;
  readonly leads: () => boolean;
  readonly remote: RemoteLog;
  readonly task: RemoteLogTask;
  readonly scheduled: ScheduledTask;
  readonly upkeep: RemoteUpkeep;
}

/** The remote tier of every log that has one, kept in step with the metadata. */
export class RemoteLogManager {
  config: RemoteConfig;
  /** Why the store cannot be written to. */
  problem: string | undefined;
  readonly reader: RemoteReader;
  readonly #parts: RemoteLogManagerParts;
  readonly #closing = new AbortController();
  readonly #tiered = new Map<Log, Tiered>();
  readonly #searches = new Semaphore(MAX_SEARCHES);
  /** A log's start must not wait behind clients' searches. */
  readonly #frontReads = new Semaphore(MAX_SEARCHES);
  readonly #updates = new Semaphore(1);
  readonly #taskSlots: Semaphore;
  readonly #rewriteSlots = new Semaphore(MAX_REWRITES);
  /** A pass of compaction holds a map of keys. */
  readonly #passSlots = new Semaphore(1);
  readonly #erasures = new WeakMap<StoredLog, readonly Erasure[]>();
  readonly #topics: RemoteTopics;
  readonly #expectOwner: () => Promise<void>;
  readonly #maintenance: ScheduledTask;
  readonly #versions: OldVersions;
  /** Sweeps run apart from the maintenance, since a long one must not delay a heartbeat. Only a bucket is swept. */
  readonly #sweeps: ScheduledTask[];
  readonly #isShared: boolean;
  #states: Map<Uuid, TopicState> | undefined;
  /** Untiered logs that have been seen to have no catalog. */
  #plainLogs = new WeakSet<Log>();
  #cleanupDueAtMs = -Infinity;
  readonly #startedMs: number;
  /** What the listings since the start have shown of the store. Once the store has been the right one, that stands. */
  #storeSeen: 'right' | 'wrong' | 'unreachable' | undefined;

  constructor(parts: RemoteLogManagerParts) {
    const { machine, io, config, clusterId, directory } = parts;
    // Each call to the store listens to this signal, so more than ten listeners are no leak.
    setMaxListeners(0, this.#closing.signal);
    const remoteStorage = new RemoteStorage(io, this.#closing.signal);
    const isMember = parts.termOf !== undefined;
    const ledger = { ...readLedger(machine.disk, directory.path), ...(isMember && { wasMember: true }) };
    const { replacesBeat, wasMember = false } = ledger;
    this.#isShared = wasMember;
    this.#parts = parts;
    this.#startedMs = machine.clock.monotonicMs();
    this.config = config;
    this.#taskSlots = new Semaphore(config.concurrency);
    this.reader = new RemoteReader(machine.clock, remoteStorage, config.cacheBytes);
    this.#topics = new RemoteTopics(machine, remoteStorage, { clusterId, directory: directory.path }, ledger);
    this.#expectOwner = ownership({
      machine,
      config,
      remoteStorage,
      clusterId,
      directoryId: directory.id,
      replacesBeat,
      isMember,
      wasMember,
      ledgerPath: `${directory.path}/${LEDGER_FILE}`,
      hasStoredTopics: () => this.#topics.topicIds.some((id) => !this.#topics.isDeleted(id)),
      storeId: parts.storeId,
      describe: parts.describeNode,
    });
    const taskIntervalMs = Math.min(config.taskIntervalMs, beatIntervalMs(config));
    this.#maintenance = new ScheduledTask(machine, { ...scheduleOf(config), intervalMs: taskIntervalMs }, () =>
      this.#maintain(),
    );
    this.#versions = new OldVersions({
      ...parts,
      roundMs: config.taskIntervalMs,
      mayWrite: () => this.#mayWrite(),
      modeOf: (id) => this.#states?.get(id)?.mode,
      partitionOf: (id, partition) => this.#factsOf(id, partition),
    });
    const isBucket = config.store.scheme === 's3' || config.store.scheme === 'gs';
    this.#sweeps = isBucket
      ? [new ScheduledTask(machine, scheduleOf(config), () => this.#sweepVersions(remoteStorage))]
      : [];
  }

  /** What the last sweep of a bucket with versioning has left. */
  get oldVersions(): readonly VersionGroup[] {
    return this.#versions.groups;
  }

  async #sweepVersions(remoteStorage: RemoteStorage): Promise<void> {
    // The logs that say what is deleted must be attached first.
    await this.#updates.run(async () => {});
    if (this.#states) await this.#versions.round(remoteStorage);
  }

  #factsOf(topicId: Uuid, partition: number): PartitionFacts | undefined {
    const stored = this.#states?.get(topicId)?.logs.find((each) => each.partition === partition);
    const { termOf = () => true } = this.#parts;
    const remote = stored?.log && this.#tiered.get(stored.log)?.remote;
    const hasReplaced = (segment: SegmentName): boolean => remote?.hasReplaced(segment) === true;
    return (
      stored && { deletedBefore: remote?.catalog.deletedBefore ?? 0, leads: termOf(stored) !== undefined, hasReplaced }
    );
  }

  of(log: Log): RemoteLog | undefined {
    return log.remote && this.#tiered.get(log)?.remote;
  }

  roundsOf(log: Log): Cadence | undefined {
    return this.#tiered.get(log)?.scheduled.cadence();
  }

  /** This is undefined while remote storage is off. */
  get url(): string | undefined {
    return this.#parts.isOff ? undefined : this.config.store.url;
  }

  /** Every log that has a catalog, be its topic tiered or not. */
  get all(): { stored: StoredLog; remote: RemoteLog }[] {
    return [...this.#tiered.values()];
  }

  /** See `RemoteTopics.forgotten`. */
  get forgottenTopics(): { name: string; prefix: string }[] {
    return [...this.#topics.forgotten].map(([id, name]) => ({ name, prefix: topicPrefix(this.#parts.clusterId, id) }));
  }

  /**
   * Whether this broker may fetch the log as a follower, and so join the ISR. A broker that has started on another
   * store than the cluster's could not serve the remote part. A store that fails later fails for the whole cluster, and
   * must not stop writes.
   */
  mayFollow(log: Log): boolean {
    const { isOff, machine, storeId } = this.#parts;
    if (!log.remote || this.#storeSeen === 'right' || isOff || storeId() === undefined) return true;
    return this.#storeSeen
      ? this.#storeSeen !== 'wrong'
      : machine.clock.monotonicMs() - this.#startedMs > FIRST_LOOK_MS;
  }

  /** Follows a change of configs or topics. It never waits for the store. */
  update(config: RemoteConfig): Promise<void> {
    this.config = config;
    this.reader.limiter.bytesPerSecond = config.fetchBytesPerSecond;
    return this.#updates.run(async () => {
      if (this.#closing.signal.aborted) return;
      const topics = this.#parts.topics();
      const before = this.#states;
      this.#states = new Map(topics.map((topic) => [topic.id, topic]));
      const wanted = new Set<Log | undefined>();
      const saves = topics.flatMap((topic) =>
        topic.logs.flatMap((stored) => {
          wanted.add(stored.log);
          const former = !before && this.#parts.wasUntiered ? remoteModeOf(new Map()) : before?.get(topic.id)?.mode;
          return this.#follow(topic, stored, former)?.saveIfThereIsRoom() ?? [];
        }),
      );
      const detached = [...this.#tiered].flatMap(([log, tiered]) => (wanted.has(log) ? [] : this.#detach(tiered)));
      const deletedIds = [...(before?.values() ?? [])].flatMap(({ id, note }) =>
        this.#parts.isDeleted(id) && (note || this.#topics.topicIds.includes(id)) ? id : [],
      );
      await Promise.all([...saves, ...detached, this.#topics.noteDeleted(deletedIds)]);
      if (!before) return;
      this.#maintenance.run().catch(() => {});
      for (const { upkeep } of this.#tiered.values()) upkeep.wake();
    });
  }

  /** Call this when a log has been replaced by another. */
  refresh(): Promise<void> {
    this.#plainLogs = new WeakSet();
    return this.update(this.config);
  }

  auxiliaryStateOf(topicId: Uuid, partition: number, localOffset: number): ReturnType<typeof findAuxiliaryState> {
    return this.#askStore(topicId, partition, (...place) => findAuxiliaryState(...place, localOffset));
  }

  /**
   * For a partition that has lost its end or its whole log, gives the state to go on from if the store has more
   * records. `reachedOffset` is the furthest that the store knows the log to have gone.
   */
  async auxiliaryStateAtEnd(
    topicId: Uuid,
    partition: number,
    log: Log | undefined,
  ): Promise<Awaited<ReturnType<typeof findAuxiliaryStateAtEnd>> | undefined> {
    if (!this.#states?.get(topicId)?.mode.isTiered && !log?.remote) return undefined;
    // A wrong store would pass for an empty one, so that error stands. A node that may only read has the right store.
    await this.#expectOwner().catch((error: unknown) => {
      if (codeOf(error) !== 'KLAMM_REMOTE_NOT_OWNER') throw error;
    });
    const auxiliaryState = await this.#askStore(topicId, partition, findAuxiliaryStateAtEnd);
    return !log || log.logEndOffset === 0 || continues(auxiliaryState, log) ? auxiliaryState : undefined;
  }

  /**
   * Writes the catalog of a log that has been restarted from auxiliary state. The `refresh` that must follow attaches
   * the log.
   */
  replaceCatalog(log: Log, catalog: Catalog): Promise<void> {
    return this.#updates.run(async () => {
      // The replaced log may still be saving its catalog, and the new log may have been attached with that catalog.
      const others = [...this.#tiered.values()].filter(({ remote }) => remote.log.dir === log.dir);
      await Promise.all(others.map((tiered) => this.#detach(tiered)));
      await writeCatalog(log.context.disk, log.dir, catalog);
    });
  }

  /** Saves in a tiered log's catalog that the records below `offset` are deleted. That may be beyond the log's end. */
  async deleteBefore(log: Log, offset: number): Promise<void> {
    if (log.config.tiering && !this.#tiered.has(log)) await this.refresh();
    log.remote?.deleteBefore(offset);
    await log.remote?.saveIfThereIsRoom();
  }

  #askStore<T>(
    topicId: Uuid,
    partition: number,
    ask: (remoteStorage: RemoteStorage, prefix: string, generation: number) => Promise<T>,
  ): Promise<T> {
    const { io, clusterId } = this.#parts;
    const remoteStorage = new RemoteStorage(io, this.#closing.signal);
    const generation = this.#states?.get(topicId)?.mode.generation ?? 0;
    return this.#taskSlots.run(() => ask(remoteStorage, partitionPrefix(clusterId, topicId, partition), generation));
  }

  /**
   * Gives checked, whole batches from the one that reaches `offset`, even if that offset is local too, or undefined if
   * the catalog has no sound copy. It rejects if the store cannot be reached.
   */
  async readUploaded(log: Log, offset: number): Promise<Buffer | undefined> {
    const remote = this.of(log);
    const remoteStorage = new RemoteStorage(this.#parts.io, this.#closing.signal);
    // Two leaders' segments can overlap, and either will do.
    for (const segment of remote?.segments.slice(remote.indexOf(offset)) ?? []) {
      if (!remote || segment.baseOffset > offset) break;
      try {
        const batches = await this.#searches.run(() => remoteStorage.downloadFrom(remote.prefix, segment, offset));
        remote.traffic.fetchedBytes += batches?.length ?? 0;
        if (batches) return batches;
      } catch (error) {
        if (codeOf(error) !== 'KLAMM_REMOTE_DAMAGED') throw error;
      }
    }
    return undefined;
  }

  frontOf(log: Log): RemoteFront | undefined {
    const remote = this.of(log);
    return remote && remoteFrontOf(remote, new RemoteStorage(this.#parts.io, this.#closing.signal), this.#frontReads);
  }

  /** Gives the log's remote part if its catalog must be saved at once. */
  #follow({ id, mode }: TopicState, stored: StoredLog, before: RemoteMode | undefined): RemoteLog | undefined {
    const log = stored.servedLog;
    if (!log) return undefined;
    const known = this.#tiered.get(log)?.remote;
    if (known) {
      const { catalog } = known;
      known.follow(mode);
      return known.catalog === catalog ? undefined : known;
    }
    const mayHaveObjects = mode.isDiscarded && (mode.generation > 0 || this.#topics.topicIds.includes(id));
    if (!mode.isTiered && !mayHaveObjects) {
      if (this.#plainLogs.has(log)) return undefined;
      this.#plainLogs.add(log);
      if (!log.context.disk.stat(`${log.dir}/${CATALOG_FILE}`)) return undefined;
    }
    const remote = this.#attach(id, stored, log, { mode, before });
    return log.logEndOffset > 0 ? remote : undefined;
  }

  #attach(
    topicId: Uuid,
    stored: StoredLog,
    log: Log,
    modes: { mode: RemoteMode; before: RemoteMode | undefined },
  ): RemoteLog {
    const { machine, io, clusterId, config, isOff } = this.#parts;
    const isMember = this.#parts.termOf !== undefined;
    const prefix = partitionPrefix(clusterId, topicId, stored.partition);
    const remote = new RemoteLog(log, prefix, readCatalog(machine.disk, log.dir), { ...modes, isMember });
    const mayWrite = async (signal: AbortSignal): Promise<void> => {
      await this.#mayWrite();
      signal.throwIfAborted();
      const note = this.#states?.get(topicId)?.note;
      if (note) await this.#publish(note);
    };
    const { termOf = () => true } = this.#parts;
    const task = new RemoteLogTask(remote, {
      config,
      taskSlots: this.#taskSlots,
      mayWrite,
      term: () => termOf(stored),
      isShared: this.#isShared,
      isMember,
      maySplit: this.#parts.maySplit,
      bindStore: (isSuspect) => this.#bindStore(isSuspect),
      onChange: () => upkeep.wake(),
    });
    const scheduled = new ScheduledTask(machine, { ...scheduleOf(config), keepsBeat: true }, async (signal) => {
      try {
        remote.follow(remote.mode);
        if (log.isUsable) await (isOff ? remote.saveIfThereIsRoom() : task.round(new RemoteStorage(io, signal)));
        remote.problem = undefined;
        upkeep.wake();
      } catch (error) {
        if (signal.aborted || !log.isUsable) return;
        lookForDamage(log, error);
        remote.problem = messageOf(error);
        remote.traffic.copyErrors++;
        if (remote.problem !== this.problem) log.warn(`Its segments stay local for now. ${remote.problem}`);
        throw error;
      }
    });
    const leads = (): boolean => termOf(stored) !== undefined;
    if (leads()) remote.problem = this.problem;
    const slots = { rewriteSlots: this.#rewriteSlots, passSlots: this.#passSlots };
    const upkeep: RemoteUpkeep = new RemoteUpkeep(remote, stored, task, {
      ...this.#parts,
      ...slots,
      closing: this.#closing.signal,
      leads,
      runRound: scheduled.run,
    });
    const tiered = { topicId, stored, leads, remote, task, scheduled, upkeep };
    stored.tier = upkeep;
    remote.erasures = this.#erasures.get(stored) ?? [];
    remote.recheck = this.#recheckOf(tiered);
    this.#tiered.set(log, tiered);
    if (remote.isServed && !modes.mode.isTiered) {
      const advice = 'They are served as before. Set remote.storage.enable=true, and uploads go on too.';
      machine.logger.warn(`${log.dir}: its topic is not tiered, yet records of it are in the remote store. ${advice}`);
    }
    return remote;
  }

  /** Another leader may have rewritten a segment since the last listing. A single node has no other. */
  #recheckOf({ remote, task, leads }: Tiered): () => Promise<void> {
    const { machine, io, isOff } = this.#parts;
    let latest = { atMs: -Infinity, done: Promise.resolve() };
    return () => {
      const [nowMs, isListed] = [machine.clock.monotonicMs(), task.listingDueAtMs > -Infinity && remote.isConfirmed];
      const mayBeStale = !isListed || (this.#isShared && nowMs - latest.atMs >= RECHECK_INTERVAL_MS);
      if (isOff || !leads() || !mayBeStale || nowMs - latest.atMs < RECHECK_MS) return latest.done;
      const listing = task
        .inTurn(new RemoteStorage(io, this.#closing.signal), async () => {}, { mustList: true })
        .catch(() => {});
      latest = { atMs: nowMs, done: withTimeout(machine.clock, RECHECK_MS, listing, () => {}) };
      return latest.done;
    };
  }

  /** Call this when a maximum age has moved the log's start. */
  noteStartMoved(log: Log): void {
    this.#tiered.get(log)?.upkeep.noteStartMoved();
  }

  /** Takes all the stored erasures that the replica's own log has been through. */
  noteErased(stored: StoredLog, erasures: readonly Erasure[]): void {
    this.#erasures.set(stored, erasures);
    const tiered = stored.log && this.#tiered.get(stored.log);
    if (tiered) tiered.remote.erasures = erasures;
  }

  /** The leader calls this once its own log has been through the erasures. It rejects if the store fails. */
  async erase(log: Log, order: EraseOrder): Promise<RemoteErasure> {
    // The log may be about to be attached.
    await this.#updates.run(async () => {});
    const tiered = this.#tiered.get(log);
    if (!tiered && log.config.tiering)
      throw new KlammError('KLAMM_REMOTE_FAILED', `The remote part of ${log.dir} is not open yet.`);
    if (!tiered) return nothingErased(order);
    const { remote, upkeep } = tiered;
    if (!this.#parts.isOff) return upkeep.erase(order);
    const fault = `Remote storage is off on this broker, so the segments in ${remote.prefix} are as they were.`;
    return { ...nothingErased(order), unreached: remote.isServed || remote.segments.length > 0 ? [fault] : [] };
  }

  /** The most that the rewrites under way write to a log directory. */
  scratchBytes(path: string): number {
    return sumOf(this.all, ({ stored, remote }) => (stored.directory.path === path ? remote.scratchBytes : 0));
  }

  /**
   * The first broker of a cluster to upload marks its store. The others then find that mark in theirs, or upload
   * nothing.
   */
  async #bindStore(isSuspect: boolean): Promise<void> {
    const { termOf, storeId, config } = this.#parts;
    if (!termOf || storeId() !== undefined) return;
    if (isSuspect) {
      const advice = 'Check klamm.remote.url, put the objects there, or pass over them with `klamm delete-records`.';
      throw new KlammError('KLAMM_REMOTE_EMPTY', `${config.store.url} holds none of its remote segments. ${advice}`);
    }
    await this.#markStore();
    await this.#mayWrite();
  }

  readonly #markStore = coalesce(async () => {
    const { machine, io, clusterId, storeId, nameStore } = this.#parts;
    if (storeId() !== undefined) return;
    const [id, remoteStorage] = [machine.random.bytes(8).toString('hex'), new RemoteStorage(io, this.#closing.signal)];
    await remoteStorage.write(ownersPrefix(clusterId) + storeMarkName(id), {});
    await nameStore(id);
  });

  #publish(note: TopicNote): Promise<void> {
    return this.#topics.publish(note, () => this.#states?.get(note.id)?.note !== undefined);
  }

  async #detach({ topicId, stored, remote, scheduled, upkeep }: Tiered): Promise<void> {
    const { log } = remote;
    this.#tiered.delete(log);
    if (stored.tier === upkeep) stored.tier = undefined;
    // The task may be waiting for a slot, or for a listing that it shares with others.
    this.#topics.holdUntil(
      topicId,
      Promise.all([scheduled.stop(), upkeep.stop()]).then(() => {}),
    );
    await remote.close();
  }

  async #mayWrite(): Promise<void> {
    const { logger } = this.#parts.machine;
    try {
      await this.#expectOwner();
      await this.#parts.io.call('limitUploads', this.config.copyBytesPerSecond, this.#closing.signal);
    } catch (error) {
      const isEmpty = codeOf(error) === 'KLAMM_REMOTE_EMPTY';
      if (this.#storeSeen !== 'right') this.#storeSeen = isEmpty ? 'wrong' : (this.#storeSeen ?? 'unreachable');
      if (isEmpty) for (const { task } of this.#tiered.values()) task.doubtStore();
      const isRejection = isEmpty || codeOf(error) === 'KLAMM_REMOTE_NOT_OWNER';
      const isNews = !this.problem || (isRejection && this.problem !== messageOf(error));
      this.problem = messageOf(error);
      for (const { remote, leads } of this.#tiered.values()) if (leads()) remote.problem = this.problem;
      if (isNews && !this.#closing.signal.aborted)
        logger.warn(`Uploads wait, and segments stay local. ${this.problem}`);
      throw error;
    }
    this.#storeSeen = 'right';
    if (this.problem) logger.info(`Uploads to ${this.config.store.url} go on.`);
    this.problem = undefined;
  }

  async #maintain(): Promise<void> {
    const { isDeleted, isDeletionHeld, isOff, machine } = this.#parts;
    this.reader.sweep();
    if (isOff) return;
    await this.#mayWrite();
    try {
      for (const { note } of this.#states?.values() ?? [])
        if (note && !this.#topics.isPublished(note)) await this.#publish(note);
      for (const id of this.#topics.topicIds) {
        const modeOf = (): RemoteMode | undefined => this.#states?.get(id)?.mode;
        const isGone = (): boolean => !modeOf() && isDeleted(id);
        const isDiscarded = (): boolean => !isDeletionHeld() && modeOf()?.isDiscarded === true;
        if (!isGone()) {
          if (isDiscarded()) await this.#topics.withdraw(id, modeOf()?.generation ?? 0, isDiscarded);
        } else if (this.#topics.isDeleted(id)) await this.#topics.remove(id, () => isGone() && !isDeletionHeld());
        else await this.#topics.lookFor(id);
      }
      await this.#removeTemporaries();
    } catch (error) {
      if (!this.#closing.signal.aborted)
        machine.logger.warn(`The store's topics are not up to date: ${messageOf(error)}`);
      throw error;
    }
  }

  /** Each partition's task cleans up under its own prefix, and this covers the other prefixes. */
  async #removeTemporaries(): Promise<void> {
    const { machine, io, clusterId } = this.#parts;
    const [nowMs, { orphanGraceMs }] = [machine.clock.wallMs(), this.config];
    if (nowMs < this.#cleanupDueAtMs || this.#parts.isDeletionHeld()) return;
    const remoteStorage = new RemoteStorage(io, this.#closing.signal);
    const prefixes = [ownersPrefix(clusterId), topicsPrefix(clusterId), progressPrefix(clusterId)];
    const young = await Promise.all(
      prefixes.map((prefix) => remoteStorage.removeTemporaries(prefix, nowMs - orphanGraceMs)),
    );
    this.#cleanupDueAtMs = nowMs + (young.includes(true) ? orphanGraceMs : CLEANUP_INTERVAL_MS);
  }

  /** Uploads a log's closed segments, whatever `remote.copy.lag.*` says. */
  async uploadNow(log: Log): Promise<void> {
    await this.#tiered.get(log)?.upkeep.uploadNow();
  }

  /** Does all that is due for one log now. Resolves to whether that was anything. */
  async catchUp(log: Log): Promise<boolean> {
    const tiered = this.#tiered.get(log);
    const before = tiered?.task.changes;
    await tiered?.scheduled.run();
    await tiered?.upkeep.catchUp();
    return tiered?.task.changes !== before;
  }

  /** The first record of either tier at or after `timestamp`, or with no timestamp the first of the newest. */
  async search(
    remote: RemoteLog,
    timestamp: number | undefined,
    locally: () => Promise<FoundRecord | undefined>,
    timeoutMs: number,
  ): Promise<FoundRecord | undefined> {
    const { log } = remote;
    const abort = new AbortController();
    const late = new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'The remote store did not respond in time.');
    const timer = log.context.clock.after(timeoutMs > 0 ? timeoutMs : this.config.listOffsetsTimeoutMs, () =>
      abort.abort(late),
    );
    const closing = this.#closing.signal;
    const leave = (): void => abort.abort(new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, 'The broker is stopping.'));
    if (closing.aborted) leave();
    closing.addEventListener('abort', leave);
    const remoteStorage = new RemoteStorage(this.#parts.io, abort.signal);
    // A search that the catalog settles must not queue behind those that wait for the store.
    const remotely = (from: number, search: typeof searchRemoteByTime): Promise<FoundRecord | undefined> => {
      const mustRead = remote.segments.some(
        (each) => each.maxTimestamp >= from && each.baseOffset < log.localLogStartOffset,
      );
      return mustRead
        ? this.#searches.run(() => search(remoteStorage, remote, from))
        : search(remoteStorage, remote, from);
    };
    try {
      // A segment that leaves the disk between the two searches would be missed by both.
      for (let startOffset = log.localLogStartOffset; ; startOffset = log.localLogStartOffset) {
        const local = await locally();
        const [from, search] =
          timestamp === undefined ? [local?.timestamp ?? 0, searchRemoteNewest] : [timestamp, searchRemoteByTime];
        const { segments } = remote;
        const remotePart = await remotely(from, search).catch(async (error: unknown) => {
          if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') await remote.recheck();
          // A segment may have been replaced or deleted under the search.
          if (codeOf(error) !== 'KLAMM_REMOTE_DAMAGED' || segments.every((each) => remote.has(each))) throw error;
          return 'again' as const;
        });
        abort.signal.throwIfAborted();
        if (remotePart === 'again') continue;
        const found = remotePart ?? local;
        // A gap may have held the record that is sought.
        const [gap] = remote.gaps;
        if (gap && (timestamp === undefined || !found || found.offset >= gap.baseOffset)) remote.rejectGap(gap);
        if (found !== local || log.localLogStartOffset === startOffset) return found;
      }
    } finally {
      timer.cancel();
      closing.removeEventListener('abort', leave);
    }
  }

  async close(): Promise<void> {
    this.#closing.abort();
    const tiered = [...this.#tiered.values()];
    await Promise.all(
      [this.#maintenance, ...this.#sweeps, ...tiered.flatMap(({ scheduled, upkeep }) => [scheduled, upkeep])].map(
        (each) => each.stop(),
      ),
    );
    await Promise.all(tiered.map(({ remote }) => remote.close()));
    await this.#parts.io.close();
  }
}

function scheduleOf(config: RemoteConfig): Schedule {
  return { firstDelayMs: 0, intervalMs: config.taskIntervalMs, retry: config };
}
