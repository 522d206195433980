import { KlammError } from '../platform/errors.ts';
import { NotReady } from '../platform/not-ready.ts';
import { AbortedChecks } from './checks/aborted-checks.ts';
import { describeFlaws } from './checks/flaw.ts';
import type { Log } from './log.ts';
import { Outline } from './outline.ts';
import { discardIndexes, type Inspection, inspectJob, installIndexes } from './recovery/reindex.ts';
import { BadIndex, type Segment } from './segment.ts';
import type { SegmentSummary } from './summary.ts';

/** A log's segments in order, and the work of learning about closed ones and mending their indexes. */
export class Segments {
  /** Never empty. The last is the active one. Only `replace` takes any out. */
  readonly all: Segment[];
  readonly aborted: AbortedChecks;
  /** Before this start, so that offsets may be missing whatever the policy is now. */
  wereCleaned = false;
  readonly #log: Log;
  #inspecting: Promise<void> | undefined;
  #outline: Outline | undefined;

  constructor(log: Log, all: Segment[]) {
    this.#log = log;
    this.all = all;
    this.aborted = new AbortedChecks(log);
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
    this.all.splice(index, count, ...successors);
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
    return this.all[index + 1]?.baseOffset ?? this.#log.endOffset;
  }

  /** Throws NotReady until the facts of every segment are known. */
  summarise(): SegmentSummary[] {
    return this.all.map(({ baseOffset, facts }, index) => {
      if (facts) return { baseOffset, endOffset: this.endOffsetOf(index), ...facts };
      throw this.#inspectUnknown();
    });
  }

  /** Of the first that goes beyond `offset` and reaches `timestamp`, or else the count of all. Throws as `summarise`. */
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
  mend(error: unknown): unknown {
    if (!(error instanceof BadIndex)) return error;
    const { segment } = error;
    if (segment.wasReindexed) {
      return new KlammError(
        'KLAMM_CORRUPT_BATCH',
        `${segment.data.path} has been damaged since it was checked. Restart to have it checked again.`,
      );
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
    const { context, folder, config, closing } = this.#log;
    const byOffset = new Map(segments.map((segment) => [segment.baseOffset, segment]));
    const closed = segments.map(({ baseOffset }) => ({
      baseOffset,
      endOffset: this.endOffsetOf(this.indexOf(baseOffset)),
    }));
    const input = { folder, segments: closed, indexIntervalBytes: config.indexIntervalBytes };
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
    const { context, folder, isClosed } = this.#log;
    if (segment.isRemoved || isClosed) {
      if (rebuilt) discardIndexes(context.disk, folder, baseOffset);
      return;
    }
    if (rebuilt) this.#takeIndexes(segment, rebuilt);
    segment.facts = facts;
    this.forgetOutline();
  }

  #takeIndexes(segment: Segment, { flaws, nextOffset, indexes }: NonNullable<Inspection['rebuilt']>): void {
    const { context, folder, config } = this.#log;
    const { path } = segment.data;
    if (!indexes) installIndexes(context.disk, folder, segment.baseOffset);
    segment.reopenIndexes();
    if (indexes) {
      segment.offsets.keepInMemory(indexes.offsetIndex);
      segment.times.keepInMemory(indexes.timeIndex);
    }
    Object.assign(segment, { flaws, wasReindexed: true, inherited: undefined });
    for (const line of describeFlaws(path, flaws)) context.logger.error(line);
    if (flaws.length > 0) return;
    const endOffset = this.endOffsetOf(this.indexOf(segment.baseOffset));
    const isShort = nextOffset < endOffset && !config.compacts && !segment.findings?.isShort;
    const gap = isShort
      ? ` It lacks offsets ${nextOffset} to ${endOffset - 1}, which are lost unless it was compacted.`
      : '';
    context.logger.warn(`Rebuilt the indexes of ${path}, which did not match its batches.${gap}`);
  }
}
