import { writeFile } from '../../platform/disk/files.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { Timer } from '../../platform/time/clock.ts';
import { EPOCH_FILE } from '../format/epochs.ts';
import { unflushedMarkOf } from '../format/file-names.ts';
import type { LogState } from './log-state.ts';
import type { Segment } from './segment.ts';
import type { Segments } from './segments.ts';

/** However short `flush.ms` is, a flush that failed waits this long. */
const MIN_RETRY_MS = 1000;

/** Syncs a log's files and moves its recovery point. Every wait for durability goes through here. */
export class Flusher {
  readonly #log: LogState;
  readonly #segments: Segments;
  readonly #flush = coalesce(() => this.#log.context.flushes.run(() => this.#run()));
  /** These closed segments, and the paths below, have changed since their last sync. */
  #closed: Segment[] = [];
  #paths = new Set<string>();
  #includesActive = false;
  /** No segment that ends at or below this has unsynced indexes or padding. */
  #sealedOffset: number;
  #timer: Timer | undefined;

  constructor(log: LogState, segments: Segments) {
    this.#segments = segments;
    this.#log = log;
    this.#sealedOffset = log.recoveryPoint;
  }

  /**
   * The recovery point for the checkpoint. Recovery trusts every segment that ends at or below it, and the active
   * one could end just there before its indexes are synced.
   */
  get checkpointOffset(): number {
    const { recoveryPoint } = this.#log;
    return this.#sealedOffset >= recoveryPoint ? recoveryPoint : recoveryPoint - 1;
  }

  /** Whether `flush.messages` asks for a flush before the latest records are committed. */
  get isDue(): boolean {
    const { logEndOffset: endOffset, config } = this.#log;
    return endOffset - this.#log.recoveryPoint >= config.flushMessages;
  }

  addSegment(closed: Segment): void {
    this.#closed.push(closed);
  }

  /** Has the next flush sync this file, and the log's directory. */
  addPath(path: string): void {
    this.#paths.add(path);
  }

  /** Syncs all but the active segment. */
  flushClosed(): Promise<void> {
    return this.#flush();
  }

  flushAll(): Promise<void> {
    this.#includesActive = true;
    return this.#flush();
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

  /** Resolves once no flush is under way, whatever became of it. */
  async settled(): Promise<void> {
    await this.#flush().catch(() => {});
  }

  async #run(): Promise<void> {
    const log = this.#log;
    if (log.failure) throw log.failure;
    if (log.isClosed) return;
    const active = this.#segments.active;
    const [segments, paths, includesActive] = [this.#closed, this.#paths, this.#includesActive];
    [this.#closed, this.#paths, this.#includesActive] = [[], new Set(), false];
    const startedMs = log.context.clock.monotonicMs();
    const targetOffset = includesActive ? log.logEndOffset : active.baseOffset;
    try {
      for (const { data } of includesActive ? [...segments, active] : segments) await this.#sync(data.sync());
      for (const { baseOffset } of segments) log.context.disk.remove(unflushedMarkOf(log.dir, baseOffset));
      for (const path of paths) await this.#sync(log.context.disk.syncAsync(path));
      if (paths.size > 0 || segments.length > 0) await this.#sync(log.context.disk.syncAsync(log.dir));
      // The steps that can fail on a full disk come last. Recovery rebuilds the active segment's indexes.
      for (const segment of segments) await this.#syncIndexes(segment);
      await log.saveEpochs(targetOffset, (text) => this.#writeEpochs(text));
    } catch (error) {
      this.#closed.unshift(...segments);
      for (const path of paths) this.#paths.add(path);
      this.#includesActive ||= includesActive;
      throw error;
    }
    // The kernel reports a lost write only once, and another sync of the same file may have received that error.
    if (log.failure) throw log.failure;
    const hasSynced = includesActive || segments.length > 0;
    if (hasSynced) log.context.activity.flushes.add(startedMs, log.context.clock.monotonicMs());
    this.#sealedOffset = Math.max(this.#sealedOffset, active.baseOffset);
    log.maybeIncrementRecoveryPoint(targetOffset);
    if (segments.length > 0 && !log.isClosed) this.#segments.listFlushed(segments, active);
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
