import { NotReady } from '../../platform/disk/not-ready.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { discardIndexes, type Inspection, inspectJob, installIndexes } from '../recovery/reindex.ts';
import { type CorruptRange, describeCorruptRanges } from '../scan/bounds.ts';
import type { LogState } from './log-state.ts';
import type { Segment } from './segment.ts';
import type { Segments } from './segments.ts';

/** Learns the facts of a log's closed segments when they are first needed, and rebuilds indexes that are bad. */
export class Inspector {
  readonly #log: LogState;
  readonly #segments: Segments;
  #running: Promise<void> | undefined;

  constructor(log: LogState, segments: Segments) {
    this.#log = log;
    this.#segments = segments;
  }

  get running(): Promise<void> | undefined {
    return this.#running;
  }

  /** Throws NotReady until the facts of every segment are known. Policies use `Log.summarise` instead. */
  summarise(): SegmentSummary[] {
    return this.#segments.all.map(({ baseOffset, facts }, index) => {
      if (facts) return { baseOffset, endOffset: this.#segments.endOffsetOf(index), ...facts };
      throw this.inspectUnknown();
    });
  }

  /** Reads the ends of the segments whose facts are not known. The caller throws the result. */
  inspectUnknown(): NotReady {
    return this.#start(() => this.#segments.all.filter((segment) => !segment.facts), false);
  }

  /** Reads a closed segment through, and rebuilds its indexes. The caller throws the result. */
  reindex(segment: Segment): NotReady {
    return this.#start(() => [segment], true);
  }

  /** One inspection runs at a time. A reader that needs another asks again when that one ends. */
  #start(choose: () => Segment[], distrusts: boolean): NotReady {
    this.#running ??= this.#log.context.inspections
      .run(() => this.#run(choose(), distrusts))
      .finally(() => {
        this.#running = undefined;
      });
    return new NotReady(this.#running);
  }

  async #run(chosen: Segment[], distrusts: boolean): Promise<void> {
    const { context, dir, config, closing } = this.#log;
    const byOffset = new Map(chosen.map((segment) => [segment.baseOffset, segment]));
    const segments = chosen.map((segment) => this.#segments.spanOf(segment));
    const input = { dir, segments, indexIntervalBytes: config.indexIntervalBytes, distrusts };
    const found: Inspection[] = [];
    try {
      const onReport = (inspection: Inspection): void => void found.push(inspection);
      await context.workers.run(inspectJob, input, { signal: closing, onReport });
    } catch (error) {
      // Files that are deleted while they are being read are no fault.
      if (!chosen.some((segment) => segment.isRemoved)) throw error;
    } finally {
      for (const inspection of found) this.accept(byOffset.get(inspection.baseOffset) as Segment, inspection);
    }
  }

  accept(segment: Segment, { baseOffset, facts, rebuilt }: Inspection): void {
    const { context, dir, isClosed } = this.#log;
    if (segment.isRemoved || isClosed) {
      if (rebuilt) discardIndexes(context.disk, dir, baseOffset);
      return;
    }
    segment.facts = facts;
    if (rebuilt) this.#takeIndexes(segment, rebuilt, facts.sizeBytes);
    else this.#segments.adoptListedTimes(segment);
    this.#segments.forgetOutline();
  }

  #takeIndexes(segment: Segment, rebuilt: NonNullable<Inspection['rebuilt']>, sizeBytes: number): void {
    const { context, dir } = this.#log;
    const { nextOffset, indexes } = rebuilt;
    const { trust, data } = segment;
    const { endOffset } = this.#segments.spanOf(segment);
    const corruptRanges = [...rebuilt.corruptRanges];
    const lacksEnd = nextOffset < endOffset && corruptRanges.at(-1)?.to.nextOffset !== endOffset;
    trust.isShort ||= lacksEnd && !this.#segments.mayHaveGaps;
    if (trust.isShort && lacksEnd) corruptRanges.push(lostEnd(sizeBytes, nextOffset, endOffset));
    if (!indexes) installIndexes(context.disk, dir, segment.baseOffset);
    segment.reopenIndexes();
    if (indexes) {
      segment.offsets.keepInMemory(indexes.offsetIndex);
      segment.times.keepInMemory(indexes.timeIndex);
    }
    trust.noteReadThrough(corruptRanges);
    for (const line of describeCorruptRanges(data.path, corruptRanges)) context.logger.error(line);
    if (corruptRanges.length > 0) this.#segments.noteCorrupt(segment);
    else context.logger.warn(`Rebuilt the indexes of ${data.path}, which did not match its batches.`);
  }
}

function lostEnd(position: number, nextOffset: number, endOffset: number): CorruptRange {
  const cause =
    position === 0 ? 'the file is gone or empty' : 'the file ends here, and no segment has what should follow';
  return { from: { position, nextOffset }, to: { position, nextOffset: endOffset }, cause };
}
