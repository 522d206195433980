import type { LogConfig } from '../../config/log-config.ts';
import { ifThereIsRoom, writeFile } from '../../platform/disk/files.ts';
import { Attribute } from '../../record/header.ts';
import { pathOf, unflushedMarkOf } from '../format/file-names.ts';
import type { UnknownEnd } from '../format/unknown-end.ts';
import type { LogSummary } from '../policy/summary.ts';
import { aged, type TimeJump } from '../policy/time-jumps.ts';
import type { LoadedLog } from '../recovery/load.ts';
import { Producers } from '../scan/producers.ts';
import { ActiveSegment, type Batch, type PendingRun } from './active-segment.ts';
import { noteRoll, type RollCause } from './activity.ts';
import { Flusher } from './flusher.ts';
import type { LogContext } from './log-context.ts';
import { LogState } from './log-state.ts';
import { type Inherited, Segment } from './segment.ts';
import { Segments } from './segments.ts';
import { Snapshots } from './snapshots.ts';

const WHOLE: Inherited = {};

/**
 * The state of one partition's directory. Appending, reading, searching, removal and swapping are files beside this.
 */
export class Log extends LogState {
  readonly segments: Segments;
  readonly producers: Producers;
  readonly snapshots: Snapshots;
  readonly flusher: Flusher;
  writer: ActiveSegment;
  /** The base of the oldest segment that a loss of power could leave on the disk. */
  durableBaseOffset: number;
  /** While this is set, the log takes no records but a leader's. */
  unknownEnd: UnknownEnd | undefined;
  /** Only a test broker has any. */
  jumps: readonly TimeJump[] = [];

  constructor(context: LogContext, dir: string, loaded: LoadedLog, config: LogConfig) {
    super(context, dir, loaded, config);
    this.producers = Producers.open(loaded.producers, context.producers, context.clock.wallMs());
    this.snapshots = new Snapshots(this, loaded.snapshotOffsets);
    this.flusher = new Flusher(this);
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

  updateConfig(config: LogConfig): void {
    if (config.flushMs !== this.config.flushMs) this.flusher.unschedule();
    this.setConfig(config);
    this.flusher.schedule();
  }

  get lastStableOffset(): number {
    const unstableOffset = this.producers.firstUnstableOffset(this.highWatermark);
    return Math.max(this.localLogStartOffset, Math.min(this.highWatermark, unstableOffset));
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
  roll(cause: RollCause = 'requested', baseOffset = this.logEndOffset): void {
    this.expectAppendable(baseOffset, baseOffset);
    const closed = this.segments.active;
    if (closed.sizeBytes === 0 && closed.baseOffset === baseOffset) return;
    this.writer.seal();
    // Without its snapshot, recovery replays from an older one.
    ifThereIsRoom(() => this.snapshots.take(baseOffset));
    ifThereIsRoom(() => writeFile(this.context.disk, unflushedMarkOf(this.dir, closed.baseOffset), ''));
    try {
      this.writer = ActiveSegment.create(this.context, this.dir, baseOffset, this.config);
    } catch (error) {
      this.writer.failedAtMs = this.context.clock.monotonicMs();
      throw error;
    }
    this.updateLogEndOffset(baseOffset, baseOffset, -1);
    this.segments.all.push(this.writer.segment);
    this.flusher.addSegment(closed);
    this.flusher.inBackground(this.flusher.flushClosed());
    noteRoll(this, closed, cause);
  }

  /** Writes batches that have their offsets to the active segment. If this throws, none of them is in the log. */
  write(run: PendingRun, nowMs: number): void {
    const { batches } = run;
    this.expectAppendable((batches[0] as Batch).header.baseOffset, (batches.at(-1) as Batch).header.lastOffset + 1);
    this.writer.write(run, this.config, nowMs);
    for (const { header } of batches) {
      this.updateLogEndOffset(header.baseOffset, header.lastOffset + 1, header.leaderEpoch);
      if (!(header.attributes & Attribute.control)) this.producers.applyData(header, nowMs);
    }
  }

  /** Leaves files that need no recovery, or else rejects. Background work on the log must have ended. */
  async close(): Promise<void> {
    this.flusher.unschedule();
    this.enterPhase('closing');
    try {
      if (this.failure) throw this.failure;
      await this.segments.settled();
      this.writer.seal();
      this.snapshots.take(this.logEndOffset);
      await this.flusher.flushSealed();
    } finally {
      await this.abandon();
    }
  }

  /** Lets go of the files as they are, for a log that is being deleted. */
  async abandon(): Promise<void> {
    this.flusher.unschedule();
    this.enterPhase('closed');
    this.producers.close();
    await Promise.all([this.flusher.settled(), this.segments.settled()]);
    for (const segment of this.segments.all) segment.close();
  }
}
