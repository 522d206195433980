import { writeFile } from '../../platform/disk/files.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { Clock, Timer } from '../../platform/time/clock.ts';
import { EPOCH_FILE } from '../format/epochs.ts';
import { unflushedMarkOf } from '../format/file-names.ts';
import { SEGMENT_LIST_FILE } from '../format/segment-list.ts';
import type { DirectoryHealth } from '../health/directory-health.ts';
import type { LogState } from './log-state.ts';
import type { Segment } from './segment.ts';
import type { Segments } from './segments.ts';

/** However short `flush.ms` is, a flush that failed waits this long. */
const MIN_RETRY_MS = 1000;
/** A sync waits at most this long after the one before for the writes that it expects. */
const MAX_LINGER_MS = 2;
/** After the writes have failed to come, this many syncs do not wait for any. */
const SYNCS_WITHOUT_LINGER = 32;

/**
 * A producer with several requests in flight sends a new one for each response. Left alone, its requests fall into two
 * groups that take turns at the disk. So a sync lingers until as many writes wait as did at the end of the last one.
 */
class Linger {
  readonly #clock: Clock;
  #waitingCount = 0;
  #syncingCount = 0;
  #expectedCount = 0;
  #untilMs = -Infinity;
  #syncsToSkip = 0;
  #end: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  noteWrites(count: number): void {
    this.#waitingCount += count;
    if (this.#waitingCount >= this.#expectedCount) this.#end?.();
  }

  noteSyncBegun(): void {
    [this.#syncingCount, this.#waitingCount] = [this.#waitingCount, 0];
  }

  noteSyncEnded(startedMs: number, nowMs: number): void {
    // A sync that takes no time is not worth saving.
    this.#expectedCount = nowMs > startedMs && --this.#syncsToSkip < 0 ? this.#syncingCount + this.#waitingCount : 0;
    this.#untilMs = nowMs + MAX_LINGER_MS;
  }

  /** Gives a wait if more writes are expected. */
  wait(): Promise<void> | undefined {
    const isShort = this.#waitingCount > 0 && this.#waitingCount < this.#expectedCount;
    if (!isShort || this.#clock.monotonicMs() >= this.#untilMs) return undefined;
    return new Promise((resolve) => {
      const giveUp = (): void => {
        this.#syncsToSkip = SYNCS_WITHOUT_LINGER;
        this.#end?.();
      };
      const timer = this.#clock.after(MAX_LINGER_MS, giveUp, { isAwaited: true });
      this.#end = () => {
        timer.cancel();
        this.#end = undefined;
        resolve();
      };
    });
  }
}

/**
 * Syncs a log's files, in two stages. The first makes the records survive a loss of power, which is all that an
 * acknowledgement waits for. The second syncs what recovery could otherwise rebuild, and moves the recovery point.
 */
export class Flusher {
  readonly #log: LogState;
  readonly #segments: Segments;
  readonly #health: DirectoryHealth | undefined;
  readonly #syncRecords = coalesce(
    () => (this.#health ?? this.#log.context).flushes.run(() => this.#runSync()),
    () => {
      const nextRound = async (): Promise<void> => this.#health?.queue.nextRound();
      return this.#linger?.wait()?.then(nextRound) ?? nextRound();
    },
  );
  #linger: Linger | undefined;
  readonly #syncRest = coalesce(() => this.#runRest());
  /** These closed segments, and the paths below, have changed since their last sync. */
  #closed: Segment[] = [];
  #paths = new Set<string>();
  #includesActive = false;
  /** The records below this offset survive a loss of power. */
  #syncedOffset: number;
  /** The records of these closed segments are synced, and their indexes are not. */
  #unindexed: Segment[] = [];
  /** The segment that was active when the latest sync of records began. */
  #syncedActive: Segment | undefined;
  /** No segment that ends at or below this has unsynced indexes or padding. */
  #sealedOffset: number;
  #timer: Timer | undefined;

  constructor(log: LogState, segments: Segments) {
    this.#segments = segments;
    this.#log = log;
    this.#health = log.context.health.of(log.dir);
    this.#sealedOffset = log.recoveryPoint;
    this.#syncedOffset = log.recoveryPoint;
  }

  /**
   * The recovery point for the checkpoint. Recovery trusts every segment that ends at or below it, and the active
   * one could end just there before its indexes are synced.
   */
  get checkpointOffset(): number {
    const { recoveryPoint } = this.#log;
    return this.#sealedOffset >= recoveryPoint ? recoveryPoint : recoveryPoint - 1;
  }

  /** This replica counts as having the records below this offset as soon as it takes up a role. */
  get storedOffset(): number {
    return this.#log.config.writeCaching ? this.#log.logEndOffset : this.#syncedOffset;
  }

  /** While too much waits for a slow disk, a promise that resolves once producers may go on. */
  get backlog(): Promise<void> | undefined {
    return this.#health?.writeBehind.backlog;
  }

  get isDiskSlow(): boolean {
    return this.#health?.queue.isSlowAt(this.#log.context.clock.monotonicMs()) ?? false;
  }

  /**
   * Unless that holds already, gives a promise that this replica has stored all that has been appended. Only such
   * records count towards the high watermark. They are synced, unless `klamm.write.caching` is set. A leader tells how
   * many writes it has just appended.
   */
  whenStored(writeCount = 0): Promise<unknown> | undefined {
    const { config, logEndOffset, context } = this.#log;
    if (config.writeCaching) return this.whenWritten();
    if (writeCount > 0) {
      this.#linger ??= new Linger(context.clock);
      this.#linger.noteWrites(writeCount);
    }
    return this.#syncedOffset < logEndOffset ? this.#syncAll() : undefined;
  }

  /** The same for `acks=1`, for which the records need only survive a kill, unless `flush.messages` is reached. */
  whenWritten(): Promise<unknown> | undefined {
    const { config, logEndOffset, dir } = this.#log;
    if (logEndOffset - this.#syncedOffset >= config.flushMessages) return this.#syncAll();
    return this.#health?.writeBehind.written(dir);
  }

  addSegment(closed: Segment): void {
    this.#closed.push(closed);
  }

  /** Has the next flush sync this file, and the log's directory. */
  addPath(path: string): void {
    this.#paths.add(path);
  }

  /** The paths that the next flush is to sync, apart from the log's directory. */
  get unsyncedPaths(): ReadonlySet<string> {
    return this.#paths;
  }

  /** Something else has synced these paths and the directory, and nothing has written to them since that began. */
  noteSynced(paths: readonly string[]): void {
    const { data } = this.#segments.active;
    for (const path of paths) this.#paths.delete(path);
    if (paths.includes(data.path)) data.isDirty = false;
  }

  /** Syncs all but the active segment. */
  flushClosed(): Promise<void> {
    return this.#syncRecords().then(this.#syncRest);
  }

  flushAll(): Promise<void> {
    return this.#syncAll().then(this.#syncRest);
  }

  #syncAll(): Promise<void> {
    this.#includesActive = true;
    return this.#syncRecords();
  }

  /** Syncs everything, indexes included, for a log whose active segment has been sealed for good. */
  async flushSealed(): Promise<void> {
    await this.flushAll();
    await this.#syncIndexes(this.#segments.active);
    this.#sealedOffset = this.#log.recoveryPoint;
    this.#segments.listSealed();
  }

  inBackground(flush: Promise<void>): void {
    flush.catch((error: unknown) => this.#log.warn(`A flush did not finish: ${messageOf(error)}`));
  }

  /** Ensures that what is unflushed now is flushed within `flush.ms`. */
  schedule(minDelayMs = 0): void {
    const { config, context, logEndOffset: endOffset } = this.#log;
    if (config.flushMs === Infinity || this.#timer || endOffset === this.#log.recoveryPoint) return;
    this.#timer = context.clock.after(Math.max(config.flushMs, minDelayMs), () => {
      this.#timer = undefined;
      const flush = this.flushAll();
      this.inBackground(flush);
      flush.catch(() => this.#log.isUsable && this.schedule(MIN_RETRY_MS));
    });
  }

  unschedule(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  /** Resolves once no flush and no deferred write is under way, whatever became of it. */
  async settled(): Promise<void> {
    await this.#syncRecords().catch(() => {});
    await this.#syncRest().catch(() => {});
    await this.#health?.writeBehind.written(this.#log.dir)?.catch(() => {});
  }

  async #runSync(): Promise<void> {
    const log = this.#log;
    const { clock, disk, activity } = log.context;
    if (log.failure) throw log.failure;
    if (log.isClosed) {
      if (this.#includesActive && this.#syncedOffset < log.logEndOffset) log.expectUsable();
      return;
    }
    const active = this.#segments.active;
    const [segments, paths, includesActive] = [this.#closed, this.#paths, this.#includesActive];
    [this.#closed, this.#paths, this.#includesActive] = [[], new Set(), false];
    const startedMs = clock.monotonicMs();
    const targetOffset = includesActive ? log.logEndOffset : active.baseOffset;
    this.#linger?.noteSyncBegun();
    try {
      for (const { data } of segments) await this.#sync(data.sync());
      if (includesActive) await this.#sync(active.data.sync());
      for (const { baseOffset } of segments) disk.remove(unflushedMarkOf(log.dir, baseOffset));
      for (const path of paths) await this.#sync(disk.syncAsync(path));
      if (paths.size > 0 || segments.length > 0) await this.#sync(disk.syncAsync(log.dir));
    } catch (error) {
      this.#closed.unshift(...segments);
      for (const path of paths) this.#paths.add(path);
      this.#includesActive ||= includesActive;
      throw error;
    }
    // The kernel reports a lost write only once, and another sync of the same file may have received that error.
    if (log.failure) throw log.failure;
    const endedMs = clock.monotonicMs();
    if (includesActive || segments.length > 0) activity.flushes.add(startedMs, endedMs);
    this.#linger?.noteSyncEnded(startedMs, endedMs);
    this.#syncedOffset = Math.max(this.#syncedOffset, targetOffset);
    this.#syncedActive = active;
    this.#unindexed.push(...segments);
    this.inBackground(this.#syncRest());
  }

  /** A full disk can fail this stage, and the next flush then tries again. */
  async #runRest(): Promise<void> {
    const log = this.#log;
    const [segments, active, targetOffset] = [[...this.#unindexed], this.#syncedActive, this.#syncedOffset];
    if (log.failure) throw log.failure;
    if (log.isClosed || !active) return;
    // Recovery rebuilds the active segment's indexes.
    for (const segment of segments) await this.#syncIndexes(segment);
    await log.saveEpochs(targetOffset, (text) => this.#writeEpochs(text));
    if (log.failure) throw log.failure;
    this.#unindexed.splice(0, segments.length);
    this.#sealedOffset = Math.max(this.#sealedOffset, active.baseOffset);
    log.maybeIncrementRecoveryPoint(targetOffset);
    if (segments.length === 0 || log.isClosed) return;
    this.#segments.listFlushed(segments, active);
    // Without the list, a segment that goes missing after a loss of power would pass for retention.
    await this.#sync(log.context.disk.syncAsync(`${log.dir}/${SEGMENT_LIST_FILE}`));
    await this.#sync(log.context.disk.syncAsync(log.dir));
  }

  async #syncIndexes(segment: Segment): Promise<void> {
    if (segment.isRemoved) return;
    segment.writeIndexes();
    for (const { file } of [segment.offsets, segment.times]) await this.#sync(file.sync());
  }

  async #writeEpochs(text: string): Promise<void> {
    const { context, dir } = this.#log;
    const path = `${dir}/${EPOCH_FILE}`;
    writeFile(context.disk, `${path}.tmp`, text);
    await context.disk.syncAsync(`${path}.tmp`);
    context.disk.rename(`${path}.tmp`, path);
    await this.#sync(context.disk.syncAsync(dir));
  }

  /** After a failed sync the kernel may have dropped the bytes, and a second sync would claim success. */
  async #sync(syncing: Promise<void>): Promise<void> {
    try {
      await syncing;
    } catch (error) {
      const code = codeOf(error);
      // Retention has deleted the file meanwhile.
      if (code === 'ENOENT') return;
      // Without a free descriptor the sync never began, so it can be tried again.
      throw code === 'EMFILE' || code === 'ENFILE' ? error : this.#log.failSync(error);
    }
  }
}
