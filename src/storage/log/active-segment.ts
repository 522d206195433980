import { dirname } from 'node:path';
import type { LogConfig } from '../../config/log-config.ts';
import { ifThereIsRoom } from '../../platform/disk/files.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import type { Clock } from '../../platform/time/clock.ts';
import type { Batch, BatchHeader } from '../../record/header.ts';
import { Indexer } from '../format/indexer.ts';
import { emptyFacts, type SegmentFacts, writeEmptySegment } from '../format/segment-list.ts';
import type { DirectoryHealth } from '../health/directory-health.ts';
import { planRoll, type RollReason } from '../policy/roll.ts';
import { earliestTimeOf } from '../policy/summary.ts';
import { truncateSegment } from '../recovery/set-aside.ts';
import type { LogContext } from './log-context.ts';
import { Segment, type SegmentOwner } from './segment.ts';

/** The writing side of a log's last segment. */
export class ActiveSegment {
  readonly segment: Segment;
  /** When the latest write failed, by the monotonic clock. It is -Infinity after a write that succeeded. */
  failedAtMs = -Infinity;
  readonly #clock: Clock;
  readonly #health: DirectoryHealth | undefined;
  readonly #dir: string;
  readonly #facts: SegmentFacts;
  readonly #indexer: Indexer;
  readonly #openedMs: number;
  readonly #jitterMs: number;
  /** The file may be longer than its batches: it was preallocated, or a write failed part of the way. */
  #needsTrimming = false;
  #hasFailedWrite = false;
  /** Sets aside the torn batch for which recovery had no room, or throws. */
  #setTailAside: (() => void) | undefined;

  /** The segment's indexes must be whole, with their closing entry. */
  constructor(context: LogContext, segment: Segment, facts: SegmentFacts, config: LogConfig) {
    this.segment = segment;
    this.#clock = context.clock;
    this.#dir = dirname(segment.data.path);
    this.#health = context.health.of(this.#dir);
    this.#facts = facts;
    segment.facts = facts;
    facts.firstWriteMs = earliestTimeOf(facts);
    const { baseOffset, offsets, times } = segment;
    // All that an empty index gains is known to be right.
    if (facts.sizeBytes === 0 && times.count === 0) times.expectChecksum(0);
    this.#indexer = new Indexer(baseOffset, config.indexIntervalBytes, offsets, times, facts.maxTimestamp);
    this.#openedMs = context.clock.wallMs();
    this.#jitterMs = context.random.below(Math.min(config.segmentJitterMs, config.segmentMs, Number.MAX_SAFE_INTEGER));
  }

  static create(log: SegmentOwner, baseOffset: number, config: LogConfig): ActiveSegment {
    const { context, dir } = log;
    writeEmptySegment(context.disk, dir, baseOffset);
    const segment = new Segment(log, baseOffset, 'write');
    segment.offsets.setCount(0);
    segment.times.setCount(0);
    return new ActiveSegment(context, segment, emptyFacts(context.clock.wallMs()), config);
  }

  /**
   * Returns why `batch` cannot follow `run`, which has `runBytes` and is about to be written. Each batch of the run is
   * taken to need index entries, so the result is exact only for an empty run.
   */
  rollReason(
    run: readonly Batch[],
    runBytes: number,
    batch: BatchHeader,
    config: LogConfig,
    nowMs: number,
  ): RollReason | undefined {
    const { sizeBytes, firstBatchTimestamp, firstWriteMs = nowMs } = this.#facts;
    const first = run[0];
    const state = {
      baseOffset: this.segment.baseOffset,
      sizeBytes: sizeBytes + runBytes,
      firstBatchTimestamp: sizeBytes === 0 && first ? first.header.maxTimestamp : firstBatchTimestamp,
      firstWriteMs: sizeBytes === 0 ? nowMs : firstWriteMs,
      openedMs: this.#openedMs,
      jitterMs: this.#jitterMs,
      offsetEntries: this.segment.offsets.count + run.length,
      timeEntries: this.segment.times.count + run.length,
      budgetBytes: this.#health?.budget?.segmentBytesOf(this.#dir, config.compacts),
    };
    return planRoll(state, batch, config, nowMs);
  }

  /** Writes the whole run in one system call. If this throws, none of the run is part of the segment. */
  write(run: readonly Batch[], config: LogConfig, nowMs: number): void {
    try {
      this.#write(run, config, nowMs);
      this.failedAtMs = -Infinity;
    } catch (error) {
      this.failedAtMs = this.#clock.monotonicMs();
      throw error;
    }
  }

  #write(run: readonly Batch[], config: LogConfig, nowMs: number): void {
    const { data, offsets, times } = this.segment;
    const facts = this.#facts;
    if (this.#hasFailedWrite || this.#setTailAside) this.#trim();
    offsets.writeIfPageIsFull();
    times.writeIfPageIsFull();
    // A budget would have to count the padding.
    if (config.preallocate && facts.sizeBytes === 0 && !this.#health?.budget) {
      this.#needsTrimming = true;
      data.truncate(config.segmentBytes);
    }
    const chunks = run.map((batch) => batch.bytes);
    let runBytes = 0;
    for (const { header } of run) runBytes += header.sizeBytes;
    try {
      data.write(chunks, facts.sizeBytes, runBytes);
    } catch (error) {
      this.#hasFailedWrite = true;
      this.#needsTrimming = true;
      this.#trim();
      throw error;
    }
    if (facts.sizeBytes === 0) facts.firstWriteMs = nowMs;
    for (const { header } of run) {
      if (facts.sizeBytes === 0) facts.firstBatchTimestamp = header.maxTimestamp;
      this.#indexer.add(header, facts.sizeBytes);
      facts.sizeBytes += header.sizeBytes;
    }
    facts.maxTimestamp = this.#indexer.maxTimestamp;
    facts.modifiedMs = nowMs;
  }

  /** Leaves the files as a closed segment's must be. Writing may still go on. */
  seal(): void {
    this.#trim();
    this.#indexer.addTimeEntry();
    // On a full disk, the flush that follows writes the indexes again.
    ifThereIsRoom(() => this.segment.writeIndexes());
  }

  /** Blocks writing and sealing until the disk has room to set aside the torn batch at the end of the file. */
  holdTail({ disk, logger }: LogContext, dir: string): void {
    const { baseOffset, data, sizeBytes } = this.segment;
    this.#setTailAside = (): void => {
      if (disk.space(dir).usableBytes < data.open().size() - sizeBytes) {
        throw Object.assign(new Error(`ENOSPC: no room to set the end of ${data.path} aside`), { code: 'ENOSPC' });
      }
      const keptPath = runToEnd(truncateSegment(disk, dir, baseOffset, sizeBytes));
      logger.warn(`${data.path} now ends at byte ${sizeBytes}, and what was cut is in ${keptPath}.`);
    };
  }

  /** Drops the torn batch of a segment that is due for deletion, so that it cannot keep the disk full. */
  giveUpTail(): void {
    this.#needsTrimming ||= this.#setTailAside !== undefined;
    this.#setTailAside = undefined;
  }

  #trim(): void {
    this.#setTailAside?.();
    this.#setTailAside = undefined;
    if (this.#needsTrimming) this.segment.data.truncate(this.#facts.sizeBytes);
    this.#needsTrimming = false;
    this.#hasFailedWrite = false;
  }
}
