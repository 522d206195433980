import type { StorageConfig } from '../../config/broker-config.ts';
import type { LogConfig } from '../../config/log-config.ts';
import { assert, KlammError, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Cadence } from '../../platform/time/cadence.ts';
import { type ScheduledTask, Scheduler } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { dirNameOf, fatedDirName } from '../format/file-names.ts';
import { IDENTITY_FILE } from '../format/meta-properties.ts';
import { markEndUnknown } from '../format/unknown-end.ts';
import { forgetChecks } from '../log/checks.ts';
import { createLog } from '../log/log.ts';
import type { LogContext } from '../log/log-context.ts';
import { type Compaction, compactLog } from './clean-pass.ts';
import { OLD_COPY_CAUSE } from './last-run.ts';
import { LogCleaner } from './log-cleaner.ts';
import { type ClaimedDirectory, LogDirectory } from './log-directory.ts';
import { MaxAgeEnforcer } from './max-age.ts';
import { Scrubber } from './scrubber.ts';
import { checkRetention, type LogSpec, StoredLog } from './stored-log.ts';
import { clearDir, loadLogs, surveyDirs } from './survey.ts';

/** This many logs are created or closed at a time. Their syncs overlap, and other work gets its turn in between. */
const MAX_LOGS_IN_TRANSITION = 16;
const ROOM_CHECK_INTERVAL_MS = 5000;
/** Bytes that have gone bad are sent to consumers for no longer than this. */
const CHECK_LIFETIME_MS = 600_000;
/** Kafka's directory ids for "unassigned", "lost" and "migrating" all begin like this. */
const RESERVED_DIRECTORY_ID = /^A{10}/;

/** Every log of a node, in its directories, with the background work on them. */
export class LogManager {
  /** These are in the order of `log.dirs`. */
  readonly directories: readonly LogDirectory<StoredLog>[];
  readonly maxAge: MaxAgeEnforcer;
  /** AlterReplicaLogDirs has named these directories, by partition, for replicas that are yet to be assigned here. */
  readonly preferredDirectories = new Map<string, LogDirectory<StoredLog>>();
  readonly #context: LogContext;
  readonly #scheduler: Scheduler;
  readonly #cleaner: LogCleaner;
  readonly #transitions = new Semaphore(MAX_LOGS_IN_TRANSITION);
  /** These logs are being created, and their directories do not list them yet. */
  readonly #creating = new Set<StoredLog>();
  /** A pass on request takes a cleaner thread's memory on top of the cleaner's own. */
  readonly #requested = new Semaphore(1);
  #config: StorageConfig;
  #isLoaded = false;
  #retentionChecks: ScheduledTask | undefined;

  /** `claimed` are those of `config.logDirs`, in that order. */
  constructor(context: LogContext, claimed: readonly ClaimedDirectory[], config: StorageConfig) {
    this.#context = context;
    this.#config = config;
    this.directories = claimed.map((directory) => {
      return new LogDirectory<StoredLog>(context, directory, context.health.watch(directory.path, config.reserveBytes));
    });
    this.maxAge = new MaxAgeEnforcer(context.clock);
    this.#scheduler = new Scheduler(context);
    this.#cleaner = new LogCleaner(context, config.cleaner, () => this.logs);
  }

  get activity(): LogContext['activity'] {
    return this.#context.activity;
  }

  get checks(): { retention: Cadence | undefined; cleaner: Cadence | undefined } {
    return { retention: this.#retentionChecks?.cadence(), cleaner: this.#cleaner.looks };
  }

  get logs(): StoredLog[] {
    return this.directories.flatMap((directory) => [...directory.logs]);
  }

  /**
   * Opens the wanted logs that are on the disk, or once were. The caller creates those that the result lacks.
   * `knownIds` are the ids of the log directories that the metadata gives this broker.
   */
  async load(specs: readonly LogSpec[], knownIds: readonly Uuid[] = []): Promise<Map<LogSpec, StoredLog>> {
    await Promise.all(this.directories.map((directory) => directory.open()));
    const found = this.#survey(specs);
    const [opened, toLoad] = [new Map<LogSpec, StoredLog>(), new Map<StoredLog, LogSpec>()];
    for (const [spec, { directory, state }] of found) {
      if (state === 'blank') continue;
      const stored = new StoredLog(spec, directory);
      directory.logs.add(stored);
      opened.set(spec, stored);
      if (state === 'log') toLoad.set(stored, spec);
    }
    for (const spec of specs) {
      const stored = opened.has(spec) ? undefined : this.#findVanished(spec, knownIds);
      stored?.directory.logs.add(stored);
      if (stored) opened.set(spec, stored);
    }
    await loadLogs(this.#context, toLoad, this.#config.recoveryThreadsPerDirectory * this.directories.length);
    // A log that recovery has shortened must not grow back under offsets from before.
    await Promise.all(this.directories.map((directory) => directory.saveCheckpoints()));
    this.#isLoaded = true;
    return opened;
  }

  /**
   * Explains why a log has no directory. Undefined means that it was never created, as after a crash during creation.
   */
  #findVanished(spec: LogSpec, knownIds: readonly Uuid[]): StoredLog | undefined {
    const { directories } = this;
    // The partition may be in a log directory that cannot be read.
    if (spec.isStale || directories.some(({ health }) => health.failure)) return undefined;
    const isGone = (id: Uuid): boolean =>
      !RESERVED_DIRECTORY_ID.test(id) && !directories.some((each) => each.id === id);
    const goneId = [spec.directoryId, ...knownIds].find(isGone);
    const home =
      directories.find(({ recoveryPoints }) => recoveryPoints.savedOffsetOf(spec) !== undefined) ??
      directories.find(({ recoveryPoints, listsItsLogs }) => !listsItsLogs || recoveryPoints.mayMention(spec)) ??
      directories.find(({ isOldCopy }) => isOldCopy);
    if (!home && goneId === undefined && !spec.mayBeRestored) return undefined;
    const directory = home ?? (directories[0] as LogDirectory<StoredLog>);
    const stored = new StoredLog(spec, directory);
    const guess = home
      ? ''
      : ' (if it was moved after the backup of etcd, another broker has it as a -stray directory)';
    const absence = directory.isOldCopy ? OLD_COPY_CAUSE : `its directory is gone from ${directory.path}${guess}`;
    const cause =
      goneId === undefined
        ? absence
        : `the directory with id ${goneId} is not among log.dirs, and no other has its directory`;
    const offsets = [directory.recoveryPoints, directory.highWatermarks].map((each) => each.savedOffsetOf(spec) ?? 0);
    stored.vanished = { cause, reachedOffset: Math.max(...offsets) };
    return stored;
  }

  /**
   * Returns the open logs whose directories have been removed. A log directory that is gone as a whole goes offline.
   */
  logsWithoutDir(): StoredLog[] {
    const { disk } = this.#context;
    return this.#online.flatMap(({ path, logs, health }) => {
      const gone = [...logs].filter(({ servedLog }) => servedLog && !disk.stat(servedLog.dir));
      if (gone.length === 0 || disk.stat(`${path}/${IDENTITY_FILE}`)) return gone;
      health.fail('it has been emptied or unmounted', new Error(`${IDENTITY_FILE} is gone`));
      return [];
    });
  }

  /** Gives a vanished log an empty directory, marked so that its end is still unknown after a crash. */
  async remake(stored: StoredLog, spec: LogSpec): Promise<void> {
    const { directory, vanished } = stored;
    assert(vanished, 'only a log that has vanished is made anew');
    const dir = `${directory.path}/${dirNameOf(spec)}`;
    clearDir(this.#context, directory, spec);
    this.#context.disk.makeDirectory(dir);
    await markEndUnknown(this.#context.disk, dir, vanished);
    const [log] = await Promise.all([createLog(this.#context, dir, spec), directory.syncNames()]);
    log.unknownEnd = vanished;
    [stored.log, stored.vanished] = [log, undefined];
    await directory.expectCheckpointsSaved();
  }

  /**
   * This comes between `create` and the first write. From then on, a log whose directory is gone is known to be lost.
   */
  async noteCreated(logs: readonly StoredLog[]): Promise<void> {
    const directories = new Set(logs.map(({ directory }) => directory));
    await Promise.all([...directories].map((directory) => directory.saveCheckpoints([directory.recoveryPoints])));
  }

  /** The watcher is told the directory of each log in which damage is found. */
  watchDamage(watcher: (dir: string) => void): void {
    this.#context.damageWatchers.push(watcher);
  }

  get #online(): LogDirectory<StoredLog>[] {
    return this.directories.filter(({ health }) => !health.failure);
  }

  /** The survey begins again if a log directory goes offline meanwhile. */
  #survey(specs: readonly LogSpec[]): ReturnType<typeof surveyDirs> {
    const online = this.#online;
    try {
      return surveyDirs(this.#context, online, specs);
    } catch (error) {
      if (this.#online.length === online.length) throw error;
      return this.#survey(specs);
    }
  }

  startBackgroundWork(): void {
    const config = this.#config;
    const {
      initialTaskDelayMs: delayMs,
      highWatermarkCheckpointIntervalMs,
      producerIdExpirationCheckIntervalMs,
    } = config;
    const checks = { firstDelayMs: delayMs, intervalMs: config.retentionCheckIntervalMs, keepsBeat: true };
    this.#retentionChecks = this.#scheduler.add(checks, () => this.#sweepRetention());
    this.#scheduler.repeat(producerIdExpirationCheckIntervalMs, producerIdExpirationCheckIntervalMs, () => {
      const nowMs = this.#context.clock.wallMs();
      for (const { log } of this.logs) log?.producers.expire(nowMs, this.#config.producerIdExpirationMs);
    });
    for (const health of this.#context.health.directories) {
      this.#scheduler.repeat(ROOM_CHECK_INTERVAL_MS, ROOM_CHECK_INTERVAL_MS, () => health.lookForRoom());
    }
    for (const directory of this.directories) {
      for (const [checkpoint, firstDelayMs, intervalMs] of [
        [directory.recoveryPoints, delayMs, config.recoveryPointCheckpointIntervalMs],
        [directory.startOffsets, delayMs, config.startOffsetCheckpointIntervalMs],
        [directory.highWatermarks, highWatermarkCheckpointIntervalMs, highWatermarkCheckpointIntervalMs],
      ] as const) {
        this.#scheduler.repeat(firstDelayMs, intervalMs, () => directory.saveCheckpoints([checkpoint]));
      }
    }
    this.#scheduler.repeat(CHECK_LIFETIME_MS, CHECK_LIFETIME_MS, () => {
      for (const { servedLog } of this.logs) if (servedLog) forgetChecks(servedLog);
    });
    if (config.scrubIntervalMs > 0) {
      const scrubber = new Scrubber(config.scrubIntervalMs, () => this.logs, this.#context.random);
      this.#scheduler.repeat(scrubber.stepMs, scrubber.stepMs, () => scrubber.step());
    }
    this.#cleaner.wake();
    this.maxAge.start();
  }

  async #sweepRetention(): Promise<void> {
    for (const stored of this.logs) {
      await checkRetention(stored);
      await this.#context.clock.nextTurn();
    }
  }

  /** Rolls and cleans one compacted log now, and says what that freed. */
  compact(stored: StoredLog): Promise<Compaction> {
    return this.#requested.run(() => compactLog(stored, this.#config.cleaner));
  }

  configure(config: StorageConfig): void {
    this.#config = config;
    this.#cleaner.configure(config.cleaner);
  }

  configureLog(stored: StoredLog, config: LogConfig): void {
    if (!stored.log) return;
    const before = stored.log.config;
    stored.log.updateConfig(config);
    // The pass under way could remove what the new configs keep.
    const keepsMore =
      config.minCompactionLagMs > before.minCompactionLagMs || config.deleteRetentionMs > before.deleteRetentionMs;
    if (!config.compacts || config.isDeletionHeld || keepsMore) stored.abortCleaning();
    if (`${config.retentionGroups}` !== `${before.retentionGroups}`) stored.noteGroupsMoved();
    if (config.compacts) this.#cleaner.wake();
  }

  isCordoned(directory: LogDirectory<StoredLog>): boolean {
    const { logDirs, cordonedLogDirs } = this.#config;
    return cordonedLogDirs.includes(logDirs[this.directories.indexOf(directory)] as string);
  }

  /** Each call of the result picks the open directory with the fewest logs, counting its earlier picks. */
  directoryChooser(): () => Uuid | undefined {
    const uncordoned = this.directories.filter((directory) => !this.isCordoned(directory));
    const online = uncordoned.filter(({ health }) => !health.failure);
    const failure = online.length === 0 && uncordoned[0]?.health.failure;
    if (failure) throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, `No log directory is open. ${failure.message}`);
    const open = online.some(({ health }) => !health.isFull) ? online.filter(({ health }) => !health.isFull) : online;
    const counts = open.map((directory) => ({
      id: directory.id,
      count: directory.logs.size + [...this.#creating].filter((stored) => stored.directory === directory).length,
    }));
    return () => {
      const fewest = Math.min(...counts.map(({ count }) => count));
      const choice = counts.find(({ count }) => count === fewest);
      if (choice) choice.count++;
      return choice?.id;
    };
  }

  /** Makes an empty log. It is on the disk for good before this resolves, unless its directory is offline. */
  create(spec: LogSpec): Promise<StoredLog> {
    return this.#transitions.run(async () => {
      const directory = this.#directoryFor(spec);
      const stored = new StoredLog(spec, directory);
      if (directory.health.failure) {
        directory.logs.add(stored);
        return stored;
      }
      this.#creating.add(stored);
      try {
        // Offsets of an earlier topic of this name would have recovery delete, or trust, the new one's records.
        const stale = directory.checkpoints.filter((checkpoint) => checkpoint.mayMention(spec));
        await Promise.all(stale.map((checkpoint) => checkpoint.save()));
        clearDir(this.#context, directory, spec);
        const dir = `${directory.path}/${dirNameOf(spec)}`;
        const creating = createLog(this.#context, dir, spec);
        [stored.log] = await Promise.all([creating, directory.syncNames()]);
      } finally {
        this.#creating.delete(stored);
      }
      directory.logs.add(stored);
      if (spec.config.compacts) this.#cleaner.wake();
      return stored;
    });
  }

  #directoryFor(spec: LogSpec): LogDirectory<StoredLog> {
    const { disk } = this.#context;
    const name = dirNameOf(spec);
    const preferred = this.preferredDirectories.get(name);
    this.preferredDirectories.delete(name);
    // A partition with no log directory on record may be in one that cannot be read.
    const offline = this.directories.find(({ health }) => health.failure);
    const isUnassigned = RESERVED_DIRECTORY_ID.test(spec.directoryId);
    const id = isUnassigned ? (offline?.id ?? preferred?.id ?? this.directoryChooser()()) : spec.directoryId;
    const directory =
      this.directories.find((each) => each.id === id) ??
      this.#online.find(({ path }) => disk.stat(`${path}/${name}`)) ??
      offline ??
      this.directories.find((each) => each.id === this.directoryChooser()());
    if (directory) return directory;
    throw new KlammError('KLAMM_DIRECTORY_MISSING', `${name} has no directory, since all of log.dirs are cordoned.`);
  }

  /** The directory is renamed at once, and removed after `file.delete.delay.ms`. */
  async delete(stored: StoredLog): Promise<void> {
    const { disk, random, trash } = this.#context;
    this.maxAge.watch(stored, undefined);
    await stored.retire();
    const { directory, log } = stored;
    await log?.abandon();
    const path = `${directory.path}/${fatedDirName(stored, 'delete', random)}`;
    directory.logs.delete(stored);
    // The next start finds that no topic has the directory's id.
    if (directory.health.failure) return;
    if (!stored.vanished) {
      disk.rename(`${directory.path}/${dirNameOf(stored)}`, path);
      trash.removeAfter(log?.config.fileDeleteDelayMs ?? 0, [path]);
    }
    // A row that stayed could make a later topic of this name look as if it had lost its directory.
    await directory.saveCheckpoints();
  }

  /** A directory whose logs all close well is marked clean. The next start recovers any other. */
  async stopRewrites(): Promise<void> {
    await Promise.all([this.#cleaner.stop(), this.maxAge.stop()]);
  }

  async close(): Promise<void> {
    await Promise.all([this.#scheduler.stop(), this.stopRewrites(), ...this.logs.map((stored) => stored.retire())]);
    if (this.#isLoaded) await Promise.all(this.directories.map((directory) => this.#closeDirectory(directory)));
    await this.#context.trash.close();
    await this.#context.files.settled();
  }

  async #closeDirectory(directory: LogDirectory<StoredLog>): Promise<void> {
    const closeLog = async ({ log }: StoredLog): Promise<void> => {
      if (!log) throw directory.health.failure ?? new Error('a log did not load');
      await this.#transitions.run(() => log.close());
    };
    const outcomes = await Promise.allSettled([...directory.logs].map(closeLog));
    const areSaved = await directory.saveCheckpoints();
    try {
      for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
      // Once the lock is released, a late write could land among another process's.
      await directory.health.writeBehind.written();
      if (areSaved) await directory.markClean();
    } catch (error) {
      this.#context.logger.warn(`${directory.path} will be recovered at the next start: ${messageOf(error)}`);
    }
  }
}
