import { setMaxListeners } from 'node:events';
import type { RemoteConfig } from '../../config/remote-config.ts';
import { type RemoteMode, remoteModeOf } from '../../config/remote-marks.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Cadence } from '../../platform/time/cadence.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import type { RemoteFront } from '../log/expired-front.ts';
import type { Log } from '../log/log.ts';
import type { FoundRecord } from '../log/search.ts';
import type { StoredLog } from '../manager/stored-log.ts';
import { CATALOG_FILE, type Catalog, writeCatalog } from './catalog.ts';
import { continues, findAuxiliaryState, findAuxiliaryStateAtEnd, type Overtaken } from './contents.ts';
import { remoteFrontOf } from './front.ts';
import { partitionPrefix, type SegmentName, topicPrefix } from './keys.ts';
import type { PartitionFacts, VersionGroup } from './old-versions.ts';
import { ownership } from './ownership.ts';
import type { RemoteLogManagerParts, TopicState } from './parts.ts';
import { RemoteReader } from './reader.ts';
import type { RemoteLog } from './remote-log.ts';
import { RemoteMaintenance } from './remote-maintenance.ts';
import { type EraseOrder, nothingErased, type RemoteErasure } from './remote-purger.ts';
import { RemoteStorage } from './remote-storage.ts';
import { LEDGER_FILE, RemoteTopics, readLedger } from './remote-topics.ts';
import { searchBothTiers } from './search.ts';
import { StoreAccess } from './store-access.ts';
import { openTieredLog, type TieredLog } from './tiered-log.ts';

/** Each search holds a chunk outside the cache. */
const MAX_SEARCHES = 4;
/** Each rewrite holds a few chunks in memory, and a scratch file of up to a segment's size. */
const MAX_REWRITES = 4;

/** The remote tier of every log that has one, kept in step with the metadata. */
export class RemoteLogManager {
  config: RemoteConfig;
  readonly reader: RemoteReader;
  readonly #parts: RemoteLogManagerParts;
  readonly #closing = new AbortController();
  readonly #tiered = new Map<Log, TieredLog>();
  readonly #searches = new Semaphore(MAX_SEARCHES);
  /** A log's start must not wait behind clients' searches. */
  readonly #frontReads = new Semaphore(MAX_SEARCHES);
  readonly #updates = new Semaphore(1);
  readonly #slots: Record<'taskSlots' | 'rewriteSlots' | 'passSlots', Semaphore>;
  readonly #erasures = new WeakMap<StoredLog, readonly Erasure[]>();
  readonly #topics: RemoteTopics;
  readonly #expectOwner: () => Promise<void>;
  readonly #access: StoreAccess;
  readonly #maintenance: RemoteMaintenance;
  readonly #isShared: boolean;
  #states: Map<Uuid, TopicState> | undefined;
  /** Untiered logs that have been seen to have no catalog. */
  #plainLogs = new WeakSet<Log>();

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
    this.config = config;
    this.#slots = {
      taskSlots: new Semaphore(config.concurrency),
      rewriteSlots: new Semaphore(MAX_REWRITES),
      // A pass of compaction holds a map of keys.
      passSlots: new Semaphore(1),
    };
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
    this.#access = new StoreAccess({
      ...parts,
      remoteStorage,
      expectOwner: this.#expectOwner,
      copyBytesPerSecond: () => this.config.copyBytesPerSecond,
      onProblem: (problem, isEmpty) => {
        for (const { remote, task, leads } of this.#tiered.values()) {
          if (isEmpty) task.doubtStore();
          if (leads()) remote.problem = problem;
        }
      },
    });
    this.#maintenance = new RemoteMaintenance({
      ...parts,
      remoteStorage,
      remoteTopics: this.#topics,
      currentConfig: () => this.config,
      states: () => this.#states,
      whenUpdated: () => this.#updates.run(async () => {}),
      mayWrite: () => this.#access.mayWrite(),
      partitionOf: (id, partition) => this.#factsOf(id, partition),
      onRound: () => this.reader.sweep(),
    });
  }

  /** Why the store cannot be written to. */
  get problem(): string | undefined {
    return this.#access.problem;
  }

  /** What the last sweep of a bucket with versioning has left. */
  get oldVersions(): readonly VersionGroup[] {
    return this.#maintenance.versions.groups;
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

  /** See `StoreAccess.mayFollow`. */
  mayFollow(log: Log): boolean {
    return !log.remote || this.#access.mayFollow;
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
      this.#maintenance.runSoon();
      for (const { upkeep } of this.#tiered.values()) upkeep.wake();
    });
  }

  /** Call this when a log has been replaced by another. */
  refresh(): Promise<void> {
    this.#plainLogs = new WeakSet();
    return this.update(this.config);
  }

  auxiliaryStateOf(
    topicId: Uuid,
    partition: number,
    localOffset: number,
    overtaken?: Overtaken,
  ): ReturnType<typeof findAuxiliaryState> {
    return this.#askStore(topicId, partition, (...place) => findAuxiliaryState(...place, localOffset, overtaken));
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
    return this.#slots.taskSlots.run(() =>
      ask(remoteStorage, partitionPrefix(clusterId, topicId, partition), generation),
    );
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
    const mayWrite = async (signal: AbortSignal): Promise<void> => {
      await this.#access.mayWrite();
      signal.throwIfAborted();
      const note = this.#states?.get(topicId)?.note;
      if (note) await this.#maintenance.publish(note);
    };
    const shared = { ...this.#slots, access: this.#access, closing: this.#closing.signal, isShared: this.#isShared };
    const tiered = openTieredLog({ topicId, stored, log, modes }, { ...this.#parts, ...shared, mayWrite });
    tiered.remote.erasures = this.#erasures.get(stored) ?? [];
    this.#tiered.set(log, tiered);
    return tiered.remote;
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

  async #detach({ topicId, stored, remote, scheduled, upkeep }: TieredLog): Promise<void> {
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

  /** See `searchBothTiers`. */
  search(
    remote: RemoteLog,
    timestamp: number | undefined,
    locally: () => Promise<FoundRecord | undefined>,
    timeoutMs: number,
  ): Promise<FoundRecord | undefined> {
    const limitMs = timeoutMs > 0 ? timeoutMs : this.config.listOffsetsTimeoutMs;
    const parts = { io: this.#parts.io, closing: this.#closing.signal, slots: this.#searches };
    return searchBothTiers(remote, { timestamp, locally, timeoutMs: limitMs }, parts);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    const tiered = [...this.#tiered.values()];
    await Promise.all(
      [this.#maintenance, ...tiered.flatMap(({ scheduled, upkeep }) => [scheduled, upkeep])].map((each) => each.stop()),
    );
    await Promise.all(tiered.map(({ remote }) => remote.close()));
    await this.#parts.io.close();
  }
}
