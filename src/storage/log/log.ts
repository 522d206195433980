import type { LogConfig } from '../../config/log-config.ts';
import { ifThereIsRoom, writeFile } from '../../platform/disk/files.ts';
import type { NotReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { Attribute, type Batch } from '../../record/header.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import { EPOCH_FILE, EpochHistory } from '../format/epochs.ts';
import { pathOf, unflushedMarkOf } from '../format/file-names.ts';
import { TOPIC_ID_FILE, topicIdText } from '../format/meta-properties.ts';
import { encodeSnapshot, type Producer } from '../format/producer-snapshot.ts';
import { emptyFacts, listedAsBegun, NOTHING_LISTED, writeEmptySegment } from '../format/segment-list.ts';
import type { UnknownEnd } from '../format/unknown-end.ts';
import { type GroupHold, unknownHold } from '../policy/group-hold.ts';
import type { Ageing, LogSummary } from '../policy/summary.ts';
import type { LoadedLog } from '../recovery/load.ts';
import { ProducerStateManager } from '../scan/producers.ts';
import { ActiveSegment } from './active-segment.ts';
import { noteRoll, type RollCause } from './activity.ts';
import { Flusher } from './flusher.ts';
import { Inspector } from './inspector.ts';
import type { LogContext } from './log-context.ts';
import { LogState } from './log-state.ts';
import { RecordAges } from './record-ages.ts';
import { Segment, type SegmentOwner } from './segment.ts';
import { Segments } from './segments.ts';
import type { AbortedTrust } from './trust.ts';

/**
 * One partition's directory: its segments, the producers that have written to them, and the offsets of `LogState`.
 * Appending, reading, searching, retention and the cleaner's swap are functions over it, in the files beside this.
 */
export class Log extends LogState implements SegmentOwner {
  readonly segments: Segments;
  readonly producers: ProducerStateManager;
  readonly flusher: Flusher;
  readonly inspector: Inspector;
  readonly abortedTrust: AbortedTrust;
  #writer: ActiveSegment;
  /** In rising order. Each segment's base has a snapshot of the producers, and so has the latest clean stop. */
  #snapshotOffsets: number[];
  /** The base of the oldest segment that a loss of power could leave on the disk. */
  durableBaseOffset: number;
  /** While this is set, records may have been lost from the end, so only a follower's appends are allowed. */
  unknownEnd: UnknownEnd | undefined;
  /** Whether it has asked a leader for the producers before its start, or has been open since it had all batches. */
  hasLeadersProducers: boolean;
  /** Only a test broker sets this. */
  ageing: Ageing | undefined;
  /** Only a log with a maximum age has this. */
  ages: RecordAges | undefined;
  /** The erasures that have yet to be applied to this log, in either tier. Consumers are not served their records. */
  erasures: readonly Erasure[] = [];

  constructor(context: LogContext, dir: string, loaded: LoadedLog, config: LogConfig) {
    super(context, dir, loaded, config);
    this.producers = ProducerStateManager.open(loaded.producers, context.producers, context.clock.wallMs());
    this.#snapshotOffsets = loaded.snapshotOffsets;
    this.segments = new Segments(this, this.#openSegments(loaded), loaded);
    this.flusher = new Flusher(this, this.segments);
    this.inspector = new Inspector(this, this.segments);
    this.abortedTrust = { inheritedOffset: this.logEndOffset };
    this.#noteUnflushed();
    this.unknownEnd = loaded.unknownEnd;
    this.hasLeadersProducers = this.logEndOffset === 0;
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
    this.#writer = new ActiveSegment(context, active, loaded.active.facts, config);
    if (loaded.active.rest === 'untruncated') this.#writer.holdTail(context, dir);
    const { sizeBytes, maxTimestamp } = loaded.active.facts;
    if (sizeBytes > 0) active.trust.inherit({ sizeBytes, maxTimestamp, endOffset: this.logEndOffset });
    this.segments.adoptListedTimes(active);
    for (const inspection of loaded.shortSegments) {
      const segment = this.segments.at(inspection.baseOffset);
      segment.trust.isShort = true;
      this.inspector.accept(segment, inspection);
    }
    this.segments.noteWrongEpochs(loaded.wrongEpochs ?? []);
    this.#followMaxAge();
  }

  #followMaxAge(): void {
    if (this.config.maxAgeMs < Infinity) this.ages ??= new RecordAges(this, this.segments);
    else {
      this.ages?.save();
      this.ages = undefined;
    }
  }

  #openSegments({ baseOffsets, abortingOffsets }: LoadedLog): Segment[] {
    const aborting = new Set(abortingOffsets);
    return baseOffsets.map((baseOffset, index) => {
      const endOffset = baseOffsets[index + 1] ?? Infinity;
      const segment = new Segment(this, baseOffset, endOffset > this.recoveryPoint ? 'write' : 'read');
      segment.hasAborted = aborting.has(baseOffset);
      if (endOffset !== Infinity) segment.trust.inherit();
      return segment;
    });
  }

  /** After a kill, what lies beyond the recovery point may be in the page cache alone. */
  #noteUnflushed(): void {
    const { dir, segments, flusher, recoveryPoint } = this;
    for (const offset of this.#snapshotOffsets) {
      if (offset > recoveryPoint) flusher.addPath(pathOf(dir, offset, '.snapshot'));
    }
    for (const [index, segment] of segments.all.entries()) {
      if (segments.endOffsetOf(index) <= recoveryPoint) continue;
      for (const file of segment.files) file.isDirty = true;
      if (segment.hasAborted) flusher.addPath(pathOf(dir, segment.baseOffset, '.txnindex'));
      if (segment === segments.active) flusher.addPath(segment.data.path);
      else flusher.addSegment(segment);
    }
  }

  get writer(): ActiveSegment {
    return this.#writer;
  }

  updateConfig(config: LogConfig): void {
    const before = this.config;
    if (config.flushMs !== before.flushMs) this.flusher.unschedule();
    this.setConfig(config);
    this.#followMaxAge();
    if (before.writeCaching && !config.writeCaching) this.flusher.inBackground(this.flusher.flushAll());
    this.flusher.schedule();
  }

  get lastStableOffset(): number {
    const unstableOffset = this.producers.firstUnstableOffset(this.highWatermark);
    return Math.max(this.localLogStartOffset, Math.min(this.highWatermark, unstableOffset));
  }

  /** What `klamm.retention.groups` keeps, by the offsets that were read last. */
  get groupHold(): GroupHold | undefined {
    const { retentionGroups } = this.config;
    if (!retentionGroups) return undefined;
    return (
      this.context.groups?.holdOf(this.dir, retentionGroups, this.logEndOffset) ?? unknownHold('the broker is starting')
    );
  }

  /** Returns all that policies may know of the log. May throw NotReady. */
  summarise(): LogSummary {
    this.expectUsable();
    const { localLogStartOffset: logStartOffset, lastStableOffset, highWatermark, remote, ageing, groupHold } = this;
    const local = {
      logStartOffset,
      lastStableOffset,
      highWatermark,
      segments: this.ages?.annotate(this.inspector.summarise()) ?? this.inspector.summarise(),
      ...(groupHold && { groupHold }),
    };
    const summary = remote ? { ...local, remote: remote.summarise() } : local;
    return ageing ? ageing.apply(summary) : summary;
  }

  /** Begins a new segment, unless the active one is empty. The old one is flushed in the background. */
  roll(cause: RollCause = 'requested', baseOffset = this.logEndOffset): void {
    this.expectAppendable(baseOffset, baseOffset);
    const closed = this.segments.active;
    if (closed.sizeBytes === 0 && closed.baseOffset === baseOffset) return;
    this.#writer.seal();
    // A full disk may go without the snapshot, since recovery can replay from an older one.
    ifThereIsRoom(() => this.#takeSnapshot(baseOffset));
    ifThereIsRoom(() => writeFile(this.context.disk, unflushedMarkOf(this.dir, closed.baseOffset), ''));
    // The first segment is listed before there is a second, or its loss would pass for retention.
    const { list, first } = this.segments;
    if (!list.get(first.baseOffset)) list.replace([], listedAsBegun(first.baseOffset));
    try {
      this.#writer = ActiveSegment.create(this, baseOffset, this.config);
    } catch (error) {
      this.#writer.failedAtMs = this.context.clock.monotonicMs();
      throw error;
    }
    this.updateLogEndOffset(baseOffset, baseOffset, -1);
    this.segments.all.push(this.#writer.segment);
    this.flusher.addSegment(closed);
    this.flusher.inBackground(this.flusher.flushClosed());
    noteRoll(this, closed, cause);
  }

  /** Writes batches that have their offsets to the active segment. If this throws, none of them is in the log. */
  write(batches: readonly Batch[], nowMs: number): void {
    this.expectAppendable((batches[0] as Batch).header.baseOffset, (batches.at(-1) as Batch).header.lastOffset + 1);
    this.#writer.write(batches, this.config, nowMs);
    for (const { header } of batches) {
      this.updateLogEndOffset(header.baseOffset, header.lastOffset + 1, header.leaderEpoch);
      if (!(header.attributes & Attribute.control)) this.producers.applyData(header, nowMs);
    }
    this.observer?.onWrite();
  }

  /** A follower learns from its leader of the batches before its start, so that it knows their retries if it leads. */
  adoptProducers(producers: readonly Producer[]): void {
    this.hasLeadersProducers = true;
    if (!this.producers.adopt(producers, this.context.clock.wallMs())) return;
    if (this.#snapshotOffsets.at(-1) === this.logEndOffset) this.#snapshotOffsets.pop();
    ifThereIsRoom(() => this.#takeSnapshot(this.logEndOffset));
    this.flusher.inBackground(this.flusher.flushAll());
  }

  /** Writes the producers as they stand. The next flush syncs the file. */
  #takeSnapshot(offset: number): void {
    if (offset <= (this.#snapshotOffsets.at(-1) ?? 0)) return;
    const path = pathOf(this.dir, offset, '.snapshot');
    try {
      writeFile(this.context.disk, path, encodeSnapshot(this.producers.all()));
    } catch (error) {
      this.context.disk.remove(path);
      throw error;
    }
    this.#snapshotOffsets.push(offset);
    this.flusher.addPath(path);
  }

  /** Gives up the snapshots that are at no segment's base, but for the latest, and returns their offsets. */
  takeOrphanedSnapshots(): number[] {
    const offsets = this.#snapshotOffsets;
    const kept = new Set([...this.segments.all.map((segment) => segment.baseOffset), offsets.at(-1)]);
    this.#snapshotOffsets = offsets.filter((offset) => kept.has(offset));
    return offsets.filter((offset) => !kept.has(offset));
  }

  repair(segment: Segment): NotReady | KlammError {
    if (segment.trust.wasReadThrough) {
      return new KlammError('KLAMM_CORRUPT_BATCH', `${segment.data.path} has been damaged since it was checked.`);
    }
    if (segment === this.segments.active) this.roll('bad-index');
    return this.inspector.reindex(segment);
  }

  async #checksSettled(): Promise<void> {
    const checks = this.segments.all.flatMap(({ trust }) => trust.running ?? []);
    await Promise.allSettled([this.inspector.running, this.abortedTrust.running, ...checks]);
  }

  /** Leaves files that need no recovery, or else rejects. Background work on the log must have ended. */
  async close(): Promise<void> {
    this.flusher.unschedule();
    this.enterPhase('closing');
    try {
      if (this.failure) throw this.failure;
      await this.#checksSettled();
      this.#writer.seal();
      this.#takeSnapshot(this.logEndOffset);
      await this.flusher.flushSealed();
      this.ages?.save();
    } finally {
      await this.abandon();
    }
  }

  /** Closes the files as they are, for a log that is being deleted or truncated. */
  async abandon(): Promise<void> {
    this.flusher.unschedule();
    this.enterPhase('closed');
    this.producers.close();
    await Promise.all([this.flusher.settled(), this.#checksSettled()]);
    for (const segment of this.segments.all) segment.close();
  }
}

export interface NewLog {
  topicId: Uuid;
  leaderEpoch: number;
  config: LogConfig;
}

/** Makes an empty log in a directory that holds no records. The caller syncs the directory's parent. */
export async function createLog(context: LogContext, dir: string, spec: NewLog): Promise<Log> {
  const { disk, clock } = context;
  const epochs = [{ epoch: spec.leaderEpoch, startOffset: 0 }];
  disk.makeDirectory(dir);
  writeFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(spec.topicId));
  writeFile(disk, `${dir}/${EPOCH_FILE}`, new EpochHistory(epochs).format());
  writeEmptySegment(disk, dir, 0);
  await Promise.all([disk.syncAsync(`${dir}/${TOPIC_ID_FILE}`), disk.syncAsync(dir)]);

  const facts = emptyFacts(clock.wallMs());
  const empty = {
    baseOffsets: [0],
    active: { facts, nextOffset: 0, leaderEpoch: -1, offsetEntries: 0, timeEntries: 0 },
    logStartOffset: 0,
    recoveryPoint: 0,
    producers: [],
    snapshotOffsets: [],
    abortingOffsets: [],
    unwrittenIndexes: [],
    epochs,
    areEpochsSaved: true,
    listed: NOTHING_LISTED,
    shortSegments: [],
    changedOffsets: [],
    unknownEnd: undefined,
  };
  const log = new Log(context, dir, empty, spec.config);
  log.flusher.addPath(`${dir}/${EPOCH_FILE}`);
  return log;
}
