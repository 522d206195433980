import type { LogConfig } from '../../config/log-config.ts';
import { ifThereIsRoom, writeFile } from '../../platform/disk/files.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { EpochHistory } from '../format/epochs.ts';
import { pathOf, unflushedMarkOf } from '../format/file-names.ts';
import type { UnknownEnd } from '../format/unknown-end.ts';
import type { DirectoryHealth } from '../health/directory-health.ts';
import type { LogSummary, RemoteSummary } from '../policy/summary.ts';
import { aged, type TimeJump } from '../policy/time-jumps.ts';
import type { LoadedLog } from '../recovery/load.ts';
import { Producers } from '../scan/producers.ts';
import { ActiveSegment } from './active-segment.ts';
import { noteRoll, type RollCause } from './activity.ts';
import { Flusher } from './flusher.ts';
import type { LogContext } from './log-context.ts';
import { type Inherited, Segment } from './segment.ts';
import { Segments } from './segments.ts';
import { Snapshots } from './snapshots.ts';

/** A fault that every request meets is logged once in this time. */
const WARNING_INTERVAL_MS = 10_000;
const WHOLE: Inherited = {};

interface RemotePart {
  readonly startOffset: number;
  readonly catalog: { readonly deletedBefore: number };
  deleteBefore(offset: number): void;
  summarise(): RemoteSummary;
}

/**
 * The state of one partition's directory. Appending, reading, searching, removal and swapping are files beside this.
 */
export class Log {
  readonly context: LogContext;
  readonly dir: string;
  readonly segments: Segments;
  readonly producers: Producers;
  readonly epochs: EpochHistory;
  readonly snapshots: Snapshots;
  readonly flusher: Flusher;
  writer: ActiveSegment;
  /** Of the local part. Clients are told `logStartOffset`. */
  localLogStartOffset: number;
  /** Set by the remote tier, for a log that has one. */
  remote: RemotePart | undefined;
  /** Its owner moves it. */
  highWatermark: number;
  logEndOffset: number;
  /** The base of the oldest segment that a loss of power could leave on the disk. */
  durableBaseOffset: number;
  /** While this is set, the log takes no records but a leader's. */
  unknownEnd: UnknownEnd | undefined;
  isClosed = false;
  /** Only a test broker has any. */
  jumps: readonly TimeJump[] = [];
  #config: LogConfig;
  readonly #health: DirectoryHealth | undefined;
  #failure: KlammError | undefined;
  /** Kept beside the signal, which is slow to ask when there are thousands. */
  #isClosing = false;
  readonly #closing = new AbortController();
  #warnedAtMs = -Infinity;

  constructor(context: LogContext, dir: string, loaded: LoadedLog, config: LogConfig) {
    this.context = context;
    this.dir = dir;
    this.#config = config;
    this.#health = context.health.of(dir);
    this.localLogStartOffset = loaded.logStartOffset;
    this.highWatermark = loaded.logStartOffset;
    this.logEndOffset = loaded.active.nextOffset;
    this.producers = Producers.open(loaded.producers, context.producers, context.clock.wallMs());
    this.epochs = new EpochHistory(loaded.epochs);
    this.snapshots = new Snapshots(this, loaded.snapshotOffsets);
    this.flusher = new Flusher(this, loaded.recoveryPoint, loaded.areEpochsSaved ? this.epochs.latestEpoch : -1);
    this.segments = new Segments(this, this.#openSegments(loaded), loaded.listed);
    this.unknownEnd = loaded.unknownEnd;
    this.durableBaseOffset = this.segments.first.baseOffset;
    const { active, all } = this.segments;
    active.offsets.setCount(loaded.active.offsetEntries);
    active.times.setCount(loaded.active.timeEntries);
    for (const { baseOffset, facts, offsetIndex, timeIndex } of loaded.unwrittenIndexes) {
      const segment = all.find((each) => each.baseOffset === baseOffset);
      if (!segment) continue;
      segment.facts = facts;
      segment.offsets.setUnwritten(offsetIndex);
      segment.times.setUnwritten(timeIndex);
    }
    this.writer = new ActiveSegment(context, active, loaded.active.facts, config);
    if (loaded.active.rest === 'uncut') this.writer.holdTail(context, dir);
    const { sizeBytes, maxTimestamp } = loaded.active.facts;
    if (sizeBytes > 0) active.inherited = { sizeBytes, maxTimestamp, endOffset: this.logEndOffset };
    this.segments.noteLosses(loaded);
  }

  /** After a kill, what lies beyond the recovery point may be in the page cache alone. */
  #openSegments({ baseOffsets, recoveryPoint, snapshotOffsets, abortingOffsets }: LoadedLog): Segment[] {
    const aborting = new Set(abortingOffsets);
    for (const offset of snapshotOffsets) {
      if (offset > recoveryPoint) this.flusher.addPath(pathOf(this.dir, offset, '.snapshot'));
    }
    return baseOffsets.map((baseOffset, index) => {
      const isActive = index === baseOffsets.length - 1;
      const isUnflushed = (baseOffsets[index + 1] ?? this.logEndOffset) > recoveryPoint;
      const segment = new Segment(this.context, this.dir, baseOffset, isActive || isUnflushed ? 'write' : 'read');
      segment.hasAborted = aborting.has(baseOffset);
      if (!isActive) segment.inherited = WHOLE;
      if (!isUnflushed) return segment;
      for (const file of segment.files) file.isDirty = true;
      if (segment.hasAborted) this.flusher.addPath(pathOf(this.dir, baseOffset, '.txnindex'));
      if (isActive) this.flusher.addPath(segment.data.path);
      else this.flusher.addSegment(segment);
      return segment;
    });
  }

  get config(): LogConfig {
    return this.#config;
  }

  set config(config: LogConfig) {
    const changesFlushMs = config.flushMs !== this.#config.flushMs;
    this.#config = config;
    if (changesFlushMs) this.flusher.unschedule();
    this.flusher.schedule();
  }

  /** Aborts when the log starts to close. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Why the log, or its whole directory, is offline. Its files are left for the next start to recover. */
  get failure(): KlammError | undefined {
    return this.#failure ?? this.#health?.failure;
  }

  get isUsable(): boolean {
    return !this.failure && !this.#isClosing;
  }

  get logStartOffset(): number {
    return this.remote?.startOffset ?? this.localLogStartOffset;
  }

  /** Followers may delete what lies below it. A tiered log's local start says nothing of that. */
  get deletedOffset(): number {
    return this.remote?.catalog.deletedBefore ?? (this.#config.tiering ? 0 : this.localLogStartOffset);
  }

  get lastStableOffset(): number {
    const unstableOffset = this.producers.firstUnstableOffset(this.highWatermark);
    return Math.max(this.localLogStartOffset, Math.min(this.highWatermark, unstableOffset));
  }

  /** For the start of any step that follows an `await`. */
  expectUsable(): void {
    if (this.failure) throw this.failure;
    if (this.#isClosing) this.#closing.signal.throwIfAborted();
  }

  /** May throw NotReady. */
  summarise(): LogSummary {
    this.expectUsable();
    const { localLogStartOffset: logStartOffset, lastStableOffset, highWatermark } = this;
    const segments = this.segments.summarise().map((segment) => aged(segment, this.jumps));
    return {
      logStartOffset,
      lastStableOffset,
      highWatermark,
      segments,
      ...(this.remote && { remote: this.remote.summarise() }),
    };
  }

  /** Begins a new segment, unless the active one is empty. The old one is flushed in the background. */
  roll(cause: RollCause = 'requested'): void {
    const closed = this.segments.active;
    if (closed.sizeBytes === 0 && closed.baseOffset === this.logEndOffset) return;
    this.writer.seal();
    // Without its snapshot, recovery replays from an older one.
    ifThereIsRoom(() => this.snapshots.take());
    ifThereIsRoom(() => writeFile(this.context.disk, unflushedMarkOf(this.dir, closed.baseOffset), ''));
    try {
      this.writer = ActiveSegment.create(this.context, this.dir, this.logEndOffset, this.#config);
    } catch (error) {
      this.writer.failedAtMs = this.context.clock.monotonicMs();
      throw error;
    }
    this.segments.all.push(this.writer.segment);
    this.flusher.addSegment(closed);
    this.flusher.inBackground(this.flusher.flushClosed());
    noteRoll(this, closed, cause);
  }

  /** Never lowers it. */
  raiseStartOffset(offset: number): void {
    if (offset <= this.localLogStartOffset) return;
    // Without tiering no segment goes as a mere local copy, so a remote part that is left goes with it.
    if (!this.#config.tiering) this.remote?.deleteBefore(offset);
    this.localLogStartOffset = offset;
    this.epochs.dropBefore(offset);
    this.flusher.savedEpoch = -1;
  }

  warn(message: string): void {
    const nowMs = this.context.clock.monotonicMs();
    if (!this.isUsable || nowMs - this.#warnedAtMs < WARNING_INTERVAL_MS) return;
    this.#warnedAtMs = nowMs;
    this.context.logger.warn(`${this.dir}: ${message}`);
  }

  /** Takes the log offline, for a fault after which its memory and its files may disagree. */
  fail(what: string, cause: unknown): KlammError {
    if (this.failure) return this.failure;
    const message = `${this.dir} is offline, since ${what} (${messageOf(cause)}). Check the disk and restart.`;
    this.#failure = new KlammError('KLAMM_LOG_OFFLINE', message, { cause });
    this.context.logger.error(messageOf(this.#failure));
    return this.#failure;
  }

  /** Whatever its code, a failed sync takes the directory offline: the disk has lost bytes that it had accepted. */
  failSync(cause: unknown): KlammError {
    return this.#health?.fail(`a sync in ${this.dir} failed`, cause) ?? this.fail('a sync failed', cause);
  }

  /** Leaves files that need no recovery, or else rejects. Background work on the log must have ended. */
  async close(): Promise<void> {
    this.#beginClosing();
    try {
      if (this.failure) throw this.failure;
      await this.segments.settled();
      this.writer.seal();
      this.snapshots.take();
      await this.flusher.flushSealed();
    } finally {
      await this.abandon();
    }
  }

  /** Lets go of the files as they are, for a log that is being deleted. */
  async abandon(): Promise<void> {
    this.#beginClosing();
    this.isClosed = true;
    this.producers.close();
    await Promise.all([this.flusher.settled(), this.segments.settled()]);
    for (const segment of this.segments.all) segment.close();
  }

  #beginClosing(): void {
    this.flusher.unschedule();
    this.#isClosing = true;
    this.#closing.abort(new KlammError('KLAMM_LOG_CLOSED', `${this.dir} is closed.`));
  }
}
