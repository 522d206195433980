import { whenReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { Attribute, type Batch } from '../../record/header.ts';
import type { PurgeRule } from '../cleaner/purge-filter.ts';
import { type RecordTimes, readAges, type TimeMark, TimeMarks, writeAges } from '../format/ages.ts';
import { ageSpanMsOf, arrivalBoundOf } from '../policy/max-age.ts';
import type { Ageing, SegmentSummary } from '../policy/summary.ts';
import { readRecordTimes, recordTimesJob } from '../scan/record-times.ts';
import type { LogState } from './log-state.ts';
import type { Segment } from './segment.ts';
import type { Segments } from './segments.ts';

/** Arrivals are rounded up to this, and a timestamp that is less far ahead stands for the arrival. */
const ARRIVAL_STEP_MS = 200;
/** Reading this much costs the event loop less than handing it to a worker does. */
const MAX_INLINE_BYTES = 32 << 10;
/** The file is written once it saves a start this much reading, and a hundred times its own size. */
const MIN_UNSAVED_BYTES = 1 << 20;
const UNSAVED_PER_FILE_BYTE = 100;
/** New arrivals are saved once in a segment's span, or in as many spans as the file has such pages. */
const PAGE_BYTES = 2048;
/** A start is honoured for this long after a client was told it, if it had been the start for no longer than this. */
const TOLD_START_MS = 5000;

/** What a log with a maximum age knows of its records' ages. `manager/max-age.ts` acts on it. */
export class RecordAges {
  readonly arrivals = new TimeMarks();
  /** Every record below this offset has expired. It is above the log's start only while deletion is held. */
  expiredOffset = 0;
  /** The leader has searched for expired records since the log was opened, or got this maximum age. */
  hasFoundStart = false;
  /** This is set while that search is worth waiting for. */
  firstSearch: Promise<void> | undefined;
  readonly #log: LogState & { readonly ageing: Ageing | undefined };
  readonly #segments: Segments;
  readonly #times = new WeakMap<Segment, RecordTimes>();
  /** The log's end when it was opened, or got its maximum age. */
  readonly #inheritedOffset: number;
  /** See `SavedAges`. */
  #markedOffset = 0;
  #unsavedBytes = 0;
  #hasUnsavedArrivals = false;
  #saved = { sizeBytes: 0, atMs: -Infinity };
  #movedAtMs = -Infinity;
  #toldStarts: { offset: number; untilMs: number }[] = [];

  constructor(log: LogState & { readonly ageing: Ageing | undefined }, segments: Segments) {
    this.#log = log;
    this.#segments = segments;
    this.#inheritedOffset = log.logEndOffset;
    const saved = log.logEndOffset > 0 ? readAges(log.context.disk, log.dir) : undefined;
    if (!saved || saved.endOffset > log.logEndOffset) return;
    const isLocal = saved.endOffset > log.localLogStartOffset;
    if (isLocal && log.epochs.epochAt(saved.endOffset - 1) !== saved.leaderEpoch) return;
    this.#markedOffset = saved.markedOffset;
    for (const { endOffset, atMs } of saved.arrivals) this.arrivals.add(endOffset, atMs);
    for (const times of saved.segments) {
      const segment = segments.at(times.baseOffset);
      if (this.#covers(times, segment)) this.#times.set(segment, times);
    }
  }

  #covers(times: RecordTimes, segment: Segment): boolean {
    const { baseOffset, endOffset } = this.#segments.spanOf(segment);
    const hasBounds = times.baseOffset === baseOffset && times.endOffset === endOffset;
    return hasBounds && times.sizeBytes === this.#segments.sizeOf(segment);
  }

  /** The times of all the segment's records, if they have been read. */
  timesOf(segment: Segment): RecordTimes | undefined {
    const times = this.#times.get(segment);
    return times && this.#covers(times, segment) ? times : undefined;
  }

  /** At `nowMs`, a record at `offset` has expired if its age counts from before the result. */
  cutoffAt(nowMs: number, offset: number): number {
    const { config, ageing } = this.#log;
    return nowMs - config.maxAgeMs + (ageing?.agedByMs(offset) ?? 0);
  }

  /** The rule that removes what has expired at `nowMs`, among the records up to `lastOffset`. */
  ruleAt(nowMs: number, lastOffset: number): PurgeRule {
    const arrivedBelowOffset = this.arrivals.endBefore((offset) => this.cutoffAt(nowMs, offset));
    const expiry = { stampedBeforeMs: this.cutoffAt(nowMs, lastOffset), arrivedBelowOffset };
    return { belowOffset: this.#log.logStartOffset, expiry, erasures: [] };
  }

  /** The time that the age of the segment's oldest record counts from, as far as the segment has been read. */
  oldestMsOf(segment: Segment): number | undefined {
    const times = this.#times.get(segment);
    return times && Math.min(times.oldestTimestamp, this.arrivals.timeOf(times.firstOffset));
  }

  /** The same for its newest. The result is Infinity while that is not known. */
  newestMsOf(segment: Segment): number {
    const times = this.timesOf(segment);
    const stampedMs = times && !times.hasUntimed && times.newestTimestamp >= 0 ? times.newestTimestamp : Infinity;
    return Math.min(stampedMs, this.arrivals.timeOf(this.#segments.spanOf(segment).endOffset - 1));
  }

  /** Whether the segment may have records that are older than they were ever checked to be. */
  isUnchecked(segment: Segment): boolean {
    return !this.#times.has(segment) && segment.baseOffset < this.#inheritedOffset;
  }

  /** Adds the exact times to the summaries of the log's segments. */
  annotate(summaries: readonly SegmentSummary[]): SegmentSummary[] {
    return summaries.map((summary, index) => {
      const segment = this.#segments.all[index] as Segment;
      const [oldestMs, newestMs] = [this.oldestMsOf(segment), this.newestMsOf(segment)];
      return { ...summary, ...(oldestMs !== undefined && { oldestMs }), ...(newestMs < Infinity && { newestMs }) };
    });
  }

  /** A leader has written these batches. Their arrival matters only if their timestamps do not bound it. */
  noteArrival(batches: readonly Batch[], nowMs: number): void {
    for (const { header } of batches) {
      const isBound = header.baseTimestamp >= 0 && header.maxTimestamp <= nowMs + ARRIVAL_STEP_MS;
      if (isBound || header.attributes & Attribute.control) continue;
      this.#mark(header.lastOffset + 1, Math.ceil(nowMs / ARRIVAL_STEP_MS) * ARRIVAL_STEP_MS);
    }
  }

  /** A follower takes its leader's marks with the records, since it may copy them long after their arrival. */
  copyArrivals(marks: readonly TimeMark[]): void {
    for (const { endOffset, atMs } of marks) this.#mark(Math.min(endOffset, this.#log.logEndOffset), atMs);
  }

  #mark(endOffset: number, atMs: number): boolean {
    const isNew = this.arrivals.add(endOffset, atMs);
    this.#hasUnsavedArrivals ||= isNew;
    return isNew;
  }

  /** The segments that have records whose times have not been read, in order. */
  get unread(): Segment[] {
    const { localLogStartOffset } = this.#log;
    return this.#segments.all.filter(
      (segment, index) => this.#segments.endOffsetOf(index) > localLogStartOffset && !this.timesOf(segment),
    );
  }

  /**
   * Reads the times of the segment's new records. Its facts must be known. Where arrivals went unmarked, the file's
   * time stands in, corrected by `leaderMs`, the leader's time now. Returns whether that made a mark.
   */
  async read(segment: Segment, leaderMs: number, signal: AbortSignal): Promise<boolean> {
    const log = this.#log;
    const { context, dir } = log;
    const { facts } = segment;
    if (!facts || segment.isRemoved) return false;
    const { sizeBytes } = facts;
    const behindMs = Math.max(0, leaderMs - context.clock.wallMs());
    // Only what has been written since the log was opened is known to have come by the leader's present clock.
    const isNew = this.#segments.spanOf(segment).endOffset > this.#inheritedOffset;
    const modifiedMs = Math.min(facts.modifiedMs + behindMs, isNew ? leaderMs : Infinity);
    const known = this.#times.get(segment);
    const input = { dir, bounds: { ...this.#segments.spanOf(segment), sizeBytes }, known };
    const newBytes = sizeBytes - (known?.sizeBytes ?? 0);
    const onWorker = async (): Promise<RecordTimes> => {
      await context.health.of(dir)?.writeBehind.written(dir);
      return context.workers.run(recordTimesJob, input, { signal });
    };
    const inline = (): RecordTimes | undefined =>
      segment.isRemoved ? undefined : runToEnd(readRecordTimes(segment.data, input, context.disk));
    // A file that is deleted while it is being read is no fault.
    const times = await (newBytes <= MAX_INLINE_BYTES ? whenReady(inline) : onWorker()).catch((error: unknown) =>
      segment.isRemoved ? undefined : Promise.reject(error),
    );
    if (!times || segment.isRemoved) return false;
    this.#times.set(segment, times);
    this.#unsavedBytes += newBytes;
    const { endOffset, newestTimestamp: maxTimestamp } = times;
    const arrivedMs = Math.ceil(arrivalBoundOf({ modifiedMs, maxTimestamp }, log.config));
    // Damage can make records unreadable long after their arrival.
    const isUnmarked = endOffset > this.#markedOffset || this.arrivals.timeOf(endOffset - 1) === Infinity;
    this.#markedOffset = Math.max(this.#markedOffset, endOffset);
    const needsMark = times.hasUntimed || maxTimestamp > arrivedMs + ARRIVAL_STEP_MS;
    return isUnmarked && needsMark && this.#mark(endOffset, arrivedMs);
  }

  /** Saves what has been learnt, if that is worth a write. Returns when to call again, as a delay. */
  saveIfDue(): number {
    const { context, config, logStartOffset } = this.#log;
    this.arrivals.dropBefore(Math.min(logStartOffset, this.#segments.first.baseOffset));
    const { sizeBytes, atMs } = this.#saved;
    const intervalMs = ageSpanMsOf(config) * Math.max(1, sizeBytes / PAGE_BYTES);
    const waitMs = this.#hasUnsavedArrivals ? atMs + intervalMs - context.clock.monotonicMs() : Infinity;
    const savesReading = this.#unsavedBytes >= Math.max(MIN_UNSAVED_BYTES, UNSAVED_PER_FILE_BYTE * sizeBytes);
    if (waitMs > 0 && !savesReading) return waitMs;
    this.save();
    return Infinity;
  }

  /** A failure is only logged, since the file can be made again. */
  save(): void {
    const log = this.#log;
    if (!this.#hasUnsavedArrivals && this.#unsavedBytes <= MAX_INLINE_BYTES) return;
    const endOffset = Math.min(log.highWatermark, log.recoveryPoint);
    const marks = this.arrivals.from(0);
    const ages = {
      endOffset,
      leaderEpoch: log.epochs.epochAt(endOffset - 1),
      markedOffset: Math.min(this.#markedOffset, endOffset),
      arrivals: marks.map((mark) => ({ ...mark, endOffset: Math.min(mark.endOffset, endOffset) })),
      segments: this.#segments.all
        .flatMap((segment) => this.#times.get(segment) ?? [])
        .filter((times) => times.endOffset <= endOffset),
    };
    try {
      this.#saved = { sizeBytes: writeAges(log.context.disk, log.dir, ages), atMs: log.context.clock.monotonicMs() };
      this.#unsavedBytes = 0;
      this.#hasUnsavedArrivals = (marks.at(-1)?.endOffset ?? 0) > endOffset;
    } catch (error) {
      log.warn(`The ages of its records were not saved: ${messageOf(error)}`);
    }
  }

  // Under steady traffic the start moves several times a second. A consumer that asks for it and then fetches would
  // often find it gone, and would begin again, or at the end, or fail. So such a fetch goes on from the new start.

  noteStartMoved(): void {
    this.#movedAtMs = this.#log.context.clock.monotonicMs();
  }

  noteStartTold(): void {
    const { logStartOffset: offset, context } = this.#log;
    const nowMs = context.clock.monotonicMs();
    if (nowMs > this.#movedAtMs + TOLD_START_MS) return;
    this.#toldStarts = this.#toldStarts.filter((told) => told.untilMs >= nowMs && told.offset !== offset);
    this.#toldStarts.push({ offset, untilMs: nowMs + TOLD_START_MS });
  }

  wasToldAsStart(offset: number): boolean {
    const nowMs = this.#log.context.clock.monotonicMs();
    return this.#toldStarts.some((told) => told.offset === offset && told.untilMs >= nowMs);
  }
}
