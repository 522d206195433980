import { NotReady, whenReady } from '../../../platform/disk/not-ready.ts';
import { pathOf } from '../../format/file-names.ts';
import { encodeAborted, replaceAborted } from '../../format/txn-index.ts';
import { type FoundMarkers, readMarkersJob } from '../../scan/read-markers.ts';
import type { Log } from '../log.ts';
import type { Segment } from '../segment.ts';
import { CheckedRanges } from './checked-ranges.ts';
import { AbortedCorrector } from './correct-aborted.ts';
import { locateChecked } from './first-read.ts';

/** Sees to it that the `.txnindex` files are right about records from before this start, when those are first used. */
export class AbortedChecks {
  running: Promise<void> | undefined;
  readonly #log: Log;
  readonly #inheritedOffset: number;
  /** Of offsets, not positions. */
  #checked: CheckedRanges | undefined;

  constructor(log: Log) {
    this.#log = log;
    this.#inheritedOffset = log.logEndOffset;
  }

  /** For bytes of `segment` that have just been read, and so checked. */
  mayDoubt(offset: number, { inherited, findings }: Segment): boolean {
    return offset < this.#inheritedOffset && (!inherited || findings?.hasTransactions === true);
  }

  /** Throws NotReady until they have been checked. */
  expect(offset: number, endOffset: number): void {
    if (offset >= this.#inheritedOffset) return;
    this.#checked ??= new CheckedRanges();
    const fromOffset = this.#checked.at(offset)?.to.position ?? offset;
    if (fromOffset >= Math.min(endOffset, this.#inheritedOffset, this.#log.lastStableOffset)) return;
    try {
      this.running ??= this.#start(fromOffset, this.#checked).finally(() => {
        this.running = undefined;
      });
    } catch (error) {
      throw this.#log.segments.repair(error);
    }
    throw new NotReady(this.running);
  }

  /** All from the log's start to `endOffset`. */
  confirm(endOffset: number, signal?: AbortSignal): Promise<void> {
    return whenReady(() => {
      signal?.throwIfAborted();
      this.#log.expectUsable();
      this.expect(this.#log.localLogStartOffset, endOffset);
    });
  }

  #start(offset: number, checked: CheckedRanges): Promise<void> {
    const log = this.#log;
    const { context, dir, segments } = log;
    // Only the facts tell a closed segment's size without opening it.
    const all = segments.summarise().slice(segments.indexOf(offset));
    const read = segments.all.slice(-all.length);
    const first = read[0] as Segment;
    const found = locateChecked(log, first, first.firstGoodOffset(offset));
    const from = { position: found?.position ?? first.sizeBytes, nextOffset: found?.header.baseOffset ?? offset };
    const bounds = all.map(({ baseOffset, endOffset, sizeBytes }) => ({ baseOffset, endOffset, sizeBytes }));
    const input = {
      dir,
      segments: bounds,
      from,
      limitOffset: Math.min(this.#inheritedOffset, log.lastStableOffset),
    };
    const hasChanged = (): boolean => !log.isUsable || read.some((segment) => segment.isRemoved);
    return context.checks
      .run(() => context.workers.run(readMarkersJob, input, { signal: log.closing }))
      .then(
        (markers) => {
          if (hasChanged()) return;
          this.#correct(read, from.nextOffset, markers);
          const nextOffset = Math.max(markers.nextOffset, offset + 1);
          checked.add(offset, { position: nextOffset, nextOffset });
        },
        (error: unknown) => (hasChanged() ? undefined : Promise.reject(error)),
      );
  }

  #correct(read: readonly Segment[], fromOffset: number, markers: FoundMarkers): void {
    const { context, dir, segments } = this.#log;
    const corrector = new AbortedCorrector(fromOffset, markers);
    const firstIndex = segments.indexOf((read[0] as Segment).baseOffset);
    for (const [index, segment] of read.entries()) {
      const entries = segment.hasAborted ? segment.readAborted() : [];
      const bytes = encodeAborted(
        corrector.correct(entries, segment.baseOffset, segments.endOffsetOf(firstIndex + index)),
      );
      if (bytes.equals(encodeAborted(entries))) continue;
      const path = pathOf(dir, segment.baseOffset, '.txnindex');
      replaceAborted(context.disk, path, bytes);
      segment.reopenAborted();
      this.#log.segments.forgetOutline();
      context.logger.warn(`Rebuilt the entries of ${path} that did not match the transactions' markers.`);
    }
  }
}
