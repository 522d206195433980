import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import { pathOf } from '../format/file-names.ts';
import {
  listedAsBegun,
  listedAsItIs,
  type OffsetSpan,
  SegmentList,
  type SegmentListing,
} from '../format/segment-list.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import type { LoadedLog } from '../recovery/load.ts';
import { standIn } from '../recovery/losses.ts';
import { discardIndexes, type Inspection, inspectJob, installIndexes } from '../recovery/reindex.ts';
import { type CorruptRange, describeCorruptRanges } from '../scan/bounds.ts';
import { AbortedChecks } from './checks/aborted-checks.ts';
import type { Log } from './log.ts';
import { Outline } from './outline.ts';
import { BadIndex, Segment } from './segment.ts';

/** For one run of the broker. */
const MAX_WRONG_EPOCHS = 1000;

/** A log's segments in order, and the work of learning about closed ones and repairing their indexes. */
export class Segments {
  /** Never empty. The last is the active one. Only `replace` takes any out. */
  readonly all: Segment[];
  readonly aborted: AbortedChecks;
  readonly list: SegmentList;
  /** Something else has written to their files, and they have not been read through since. */
  readonly changed = new Set<Segment>();
  readonly #corrupt = new Set<Segment>();
  /** Before this start, so that offsets may be missing whatever the policy is now. */
  wereCleaned = false;
  readonly #log: Log;
  #inspecting: Promise<void> | undefined;
  #outline: Outline | undefined;

  constructor(log: Log, all: Segment[], listed: SegmentListing) {
    this.#log = log;
    this.all = all;
    this.aborted = new AbortedChecks(log);
    this.list = new SegmentList(log.context.disk, log.dir, listed);
  }

  /** Takes up what loading has found wrong. */
  noteLosses({ shortSegments, changedOffsets }: LoadedLog): void {
    for (const offset of changedOffsets) this.changed.add(this.all[this.indexOf(offset)] as Segment);
    for (const inspection of shortSegments) {
      const segment = this.all[this.indexOf(inspection.baseOffset)] as Segment;
      segment.isShort = true;
      this.#accept(segment, inspection);
    }
  }

  /** Whether compaction may have left offsets out. */
  get mayHaveGaps(): boolean {
    return this.wereCleaned || this.list.wasCleaned || this.#log.config.compacts;
  }

  /** Those that are known to be damaged above the log's start, in order. */
  get corrupt(): Segment[] {
    if (this.#corrupt.size === 0) return [];
    const { localLogStartOffset: startOffset } = this.#log;
    return [...this.#corrupt]
      .filter(
        ({ isRemoved, corruptRanges }) => !isRemoved && corruptRanges.some(({ to }) => to.nextOffset > startOffset),
      )
      .sort((a, b) => a.baseOffset - b.baseOffset);
  }

  /** For batches that are served as they are, and that another replica may have a better copy of. */
  noteHole(span: OffsetSpan): void {
    const { context, dir } = this.#log;
    const others = this.list.holes.filter(
      (hole) => hole.endOffset <= span.baseOffset || hole.baseOffset >= span.endOffset,
    );
    this.list.holes = [...others, span].sort((a, b) => a.baseOffset - b.baseOffset);
    this.list.replace([]);
    // A follower tells of a batch just before it appends it.
    queueMicrotask(() => {
      for (const watcher of context.damageWatchers) watcher(dir);
    });
  }

  /** A follower cannot copy such a batch. Each is healed once, since every other copy may be the same. */
  noteWrongEpochs(spans: readonly OffsetSpan[]): void {
    const { context, dir, isUsable } = this.#log;
    for (const span of isUsable ? spans : []) {
      const key = `${dir} ${span.baseOffset}`;
      if (context.wrongEpochs.has(key) || context.wrongEpochs.size >= MAX_WRONG_EPOCHS) continue;
      context.wrongEpochs.add(key);
      context.logger.warn(
        `${dir}: the batch at offset ${span.baseOffset} has a wrong leader epoch. Its records are whole.`,
      );
      this.noteHole(span);
    }
  }

  /** For work that would take a gap for the cleaner's, and so hide it. */
  expectWhole(fromOffset: number, endOffset: number): void {
    for (const segment of this.corrupt) {
      const corruptRange = segment.corruptRanges.find(
        ({ from, to }) => to.nextOffset > fromOffset && from.nextOffset < endOffset,
      );
      if (corruptRange) throw segment.errorFor(corruptRange);
    }
  }

  /** For closed segments that have been synced, and the active one whose name has. */
  listFlushed(closed: readonly Segment[], active?: Segment): void {
    const { context, dir } = this.#log;
    const whole = closed.filter((each) => !each.isRemoved && !each.isShort && each.corruptRanges.length === 0);
    const entries = whole.flatMap((segment) => {
      const { baseOffset } = segment;
      const entry = listedAsItIs(context.disk, dir, {
        baseOffset,
        endOffset: this.endOffsetOf(this.indexOf(baseOffset)),
      });
      // What something else has done to the file must not become what is expected of it.
      const sizeBytes = segment.facts?.sizeBytes ?? entry.sizeBytes;
      return { ...entry, sizeBytes, modifiedMs: this.changed.has(segment) ? 0 : entry.modifiedMs };
    });
    if (active && !active.isRemoved && !this.list.get(active.baseOffset))
      entries.push(listedAsBegun(active.baseOffset));
    this.list.add(entries);
  }

  /** For a log that has been synced and takes no more appends. */
  listSealed(): void {
    if (this.active.sizeBytes > 0) this.listFlushed([this.active]);
    this.list.writeIfChanged();
  }

  /** Has a segment read through, whatever was known of it. Resolves once its corrupt ranges are known. */
  async doubt(doubted: Segment): Promise<void> {
    const log = this.#log;
    const { context, dir } = log;
    if (doubted === this.active) log.roll('bad-index');
    await log.flusher.flushClosed();
    log.expectUsable();
    if (doubted.isRemoved) return;
    const { baseOffset, hasAborted } = doubted;
    const found = context.disk.stat(pathOf(dir, baseOffset, '.log'));
    const listed = this.list.get(baseOffset) ?? listedAsBegun(baseOffset);
    if (!found) standIn(context.disk, dir, listed);
    // The old one knows a size, and may have a file open, that are no longer there.
    const segment = new Segment(context, dir, baseOffset, 'read');
    Object.assign(segment, { hasAborted, isShort: !found || found.sizeBytes < listed.sizeBytes, inherited: {} });
    this.replace(this.indexOf(baseOffset), 1, segment);
    doubted.isRemoved = true;
    doubted.close();
    await whenReady(() => {
      if (!segment.wasReindexed && !segment.isRemoved && log.isUsable) throw this.#inspect(() => [segment], true);
    });
  }

  get first(): Segment {
    return this.all[0] as Segment;
  }

  get active(): Segment {
    return this.all[this.all.length - 1] as Segment;
  }

  get outline(): Outline {
    this.#outline ??= new Outline(this.all);
    return this.#outline;
  }

  /** For when a closed segment's times or aborted transactions have changed. */
  forgetOutline(): void {
    this.#outline = undefined;
  }

  replace(index: number, count: number, ...successors: Segment[]): void {
    for (const gone of this.all.splice(index, count, ...successors)) {
      this.changed.delete(gone);
      this.#corrupt.delete(gone);
    }
    this.forgetOutline();
  }

  /** Of the last segment that begins at or before `offset`, or else of the first. */
  indexOf(offset: number): number {
    let [low, high] = [0, this.all.length - 1];
    if (this.active.baseOffset <= offset) return high;
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if ((this.all[middle] as Segment).baseOffset <= offset) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  endOffsetOf(index: number): number {
    return this.all[index + 1]?.baseOffset ?? this.#log.logEndOffset;
  }

  /** Throws NotReady until the facts of every segment are known. */
  summarise(): SegmentSummary[] {
    return this.all.map(({ baseOffset, facts }, index) => {
      if (facts) return { baseOffset, endOffset: this.endOffsetOf(index), ...facts };
      throw this.#inspectUnknown();
    });
  }

  /**
   * Of the first that goes beyond `offset` and reaches `timestamp`, or else the count of all. Throws as `summarise`.
   */
  indexReaching(offset: number, timestamp: number): number {
    const { all, outline } = this;
    if (!outline.learnTimes()) throw this.#inspectUnknown();
    let index = Math.max(this.indexOf(offset), outline.firstReaching(timestamp));
    for (; index < all.length; index++) {
      if (this.endOffsetOf(index) > offset && (all[index]?.facts?.maxTimestamp ?? Infinity) >= timestamp) break;
    }
    return index;
  }

  #inspectUnknown(): NotReady {
    return this.#inspect(() => this.all.filter((segment) => !segment.facts), false);
  }

  /** What a read should throw in place of `error`: the segment is read through and reindexed, once, while it waits. */
  repair(error: unknown): unknown {
    if (!(error instanceof BadIndex)) return error;
    const { segment } = error;
    if (segment.wasReindexed) {
      return new KlammError('KLAMM_CORRUPT_BATCH', `${segment.data.path} has been damaged since it was checked.`);
    }
    if (segment === this.active) this.#log.roll('bad-index');
    return this.#inspect(() => [segment], true);
  }

  async settled(): Promise<void> {
    await Promise.allSettled([
      this.#inspecting,
      this.aborted.running,
      ...this.all.flatMap(({ findings }) => findings?.running ?? []),
    ]);
  }

  /** One inspection runs at a time. A reader who needs another asks again when it ends. */
  #inspect(choose: () => Segment[], distrusts: boolean): NotReady {
    this.#inspecting ??= this.#log.context.inspections
      .run(() => this.#runInspection(choose(), distrusts))
      .finally(() => {
        this.#inspecting = undefined;
      });
    return new NotReady(this.#inspecting);
  }

  async #runInspection(segments: Segment[], distrusts: boolean): Promise<void> {
    const { context, dir, config, closing } = this.#log;
    const byOffset = new Map(segments.map((segment) => [segment.baseOffset, segment]));
    const closed = segments.map(({ baseOffset }) => ({
      baseOffset,
      endOffset: this.endOffsetOf(this.indexOf(baseOffset)),
    }));
    const input = { dir, segments: closed, indexIntervalBytes: config.indexIntervalBytes };
    const found: Inspection[] = [];
    try {
      const options = { signal: closing, onReport: (inspection: Inspection) => void found.push(inspection) };
      await context.workers.run(inspectJob, { ...input, distrusts }, options);
    } catch (error) {
      // Files that leave while they are being read are no fault.
      if (!segments.some((segment) => segment.isRemoved)) throw error;
    } finally {
      for (const inspection of found) this.#accept(byOffset.get(inspection.baseOffset) as Segment, inspection);
    }
  }

  #accept(segment: Segment, { baseOffset, facts, rebuilt }: Inspection): void {
    const { context, dir, isClosed } = this.#log;
    if (segment.isRemoved || isClosed) {
      if (rebuilt) discardIndexes(context.disk, dir, baseOffset);
      return;
    }
    segment.facts = facts;
    if (rebuilt) this.#takeIndexes(segment, rebuilt, facts.sizeBytes);
    this.forgetOutline();
  }

  #takeIndexes(segment: Segment, rebuilt: NonNullable<Inspection['rebuilt']>, sizeBytes: number): void {
    const { context, dir } = this.#log;
    const { nextOffset, indexes } = rebuilt;
    const { path } = segment.data;
    const endOffset = this.endOffsetOf(this.indexOf(segment.baseOffset));
    const corruptRanges = [...rebuilt.corruptRanges];
    const lacksEnd = nextOffset < endOffset && corruptRanges.at(-1)?.to.nextOffset !== endOffset;
    segment.isShort ||= lacksEnd && !this.mayHaveGaps;
    if (segment.isShort && lacksEnd) corruptRanges.push(lostEnd(sizeBytes, nextOffset, endOffset));
    if (!indexes) installIndexes(context.disk, dir, segment.baseOffset);
    segment.reopenIndexes();
    if (indexes) {
      segment.offsets.keepInMemory(indexes.offsetIndex);
      segment.times.keepInMemory(indexes.timeIndex);
    }
    Object.assign(segment, { corruptRanges, wasReindexed: true, inherited: undefined });
    this.changed.delete(segment);
    for (const line of describeCorruptRanges(path, corruptRanges)) context.logger.error(line);
    if (corruptRanges.length > 0) {
      this.#noteCorrupt(segment);
      return;
    }
    segment.isShort = false;
    this.#corrupt.delete(segment);
    context.logger.warn(`Rebuilt the indexes of ${path}, which did not match its batches.`);
  }

  #noteCorrupt(segment: Segment): void {
    const { context, dir } = this.#log;
    this.#corrupt.add(segment);
    this.list.hasLosses ||= segment.isShort;
    const listed = this.list.get(segment.baseOffset);
    // The next start must not take it for sound.
    if (listed?.modifiedMs && listed.sizeBytes <= (segment.facts?.sizeBytes ?? Infinity))
      this.list.replace([], { ...listed, modifiedMs: 0 });
    for (const watcher of context.damageWatchers) watcher(dir);
  }
}

function lostEnd(position: number, nextOffset: number, endOffset: number): CorruptRange {
  const cause =
    position === 0 ? 'the file is gone or empty' : 'the file ends here, and no segment has what should follow';
  return { from: { position, nextOffset }, to: { position, nextOffset: endOffset }, cause };
}
