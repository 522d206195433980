// A `.txnindex` has no checksum, and a wrong entry would show aborted records or hide committed ones. So the entries
// for records from before this start are held against the transactions' markers when they are first used.

import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { pathOf } from '../format/file-names.ts';
import { type AbortedTransaction, encodeAborted, floorSlot, replaceAborted } from '../format/index-format.ts';
import { type FoundMarker, type FoundMarkers, readMarkersJob } from '../scan/read-markers.ts';
import { locateChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';
import { CheckedRanges } from './trust.ts';

/** Whether the index must be checked for bytes of `segment` that have just been read from `offset` on. */
export function mayDoubtAborted({ abortedTrust }: Log, offset: number, segment: Segment): boolean {
  return offset < abortedTrust.inheritedOffset && segment.trust.mayHaveTransactions;
}

/** Throws NotReady until the entries for these offsets have been checked. */
export function expectAbortedChecked(log: Log, offset: number, endOffset: number): void {
  const trust = log.abortedTrust;
  if (offset >= trust.inheritedOffset) return;
  trust.checked ??= new CheckedRanges();
  const fromOffset = trust.checked.at(offset)?.to.position ?? offset;
  const limitOffset = Math.min(trust.inheritedOffset, log.lastStableOffset);
  if (fromOffset >= Math.min(endOffset, limitOffset)) return;
  trust.running ??= start(log, fromOffset, limitOffset, trust.checked).finally(() => {
    trust.running = undefined;
  });
  throw new NotReady(trust.running);
}

/** Checks the entries for all records from the log's start to `endOffset`. */
export function confirmAborted(log: Log, endOffset: number, signal?: AbortSignal): Promise<void> {
  return whenReady(() => {
    signal?.throwIfAborted();
    log.expectUsable();
    expectAbortedChecked(log, log.localLogStartOffset, endOffset);
  });
}

function start(log: Log, offset: number, limitOffset: number, checked: CheckedRanges): Promise<void> {
  const { context, dir, segments } = log;
  const all = log.inspector.summarise().slice(segments.indexOf(offset));
  const read = segments.all.slice(-all.length);
  const first = read[0] as Segment;
  const found = locateChecked(log, first, first.firstGoodOffset(offset));
  const from = { position: found?.position ?? first.sizeBytes, nextOffset: found?.header.baseOffset ?? offset };
  const bounds = all.map(({ baseOffset, endOffset, sizeBytes }) => ({ baseOffset, endOffset, sizeBytes }));
  const input = { dir, segments: bounds, from, limitOffset };
  const hasChanged = (): boolean => !log.isUsable || read.some((segment) => segment.isRemoved);
  return context.checks
    .run(() => context.workers.run(readMarkersJob, input, { signal: log.closing }))
    .then(
      (markers) => {
        if (hasChanged()) return;
        correctFiles(log, read, new AbortedCorrector(from.nextOffset, markers));
        const nextOffset = Math.max(markers.nextOffset, offset + 1);
        checked.add(offset, { position: nextOffset, nextOffset });
      },
      (error: unknown) => (hasChanged() ? undefined : Promise.reject(error)),
    );
}

function correctFiles({ context, dir, segments }: Log, read: readonly Segment[], corrector: AbortedCorrector): void {
  for (const segment of read) {
    const { baseOffset, endOffset } = segments.spanOf(segment);
    const entries = segment.hasAborted ? segment.readAborted() : [];
    const bytes = encodeAborted(corrector.correct(entries, baseOffset, endOffset));
    if (bytes.equals(encodeAborted(entries))) continue;
    const path = pathOf(dir, baseOffset, '.txnindex');
    replaceAborted(context.disk, path, bytes);
    segment.reopenAborted();
    segments.forgetOutline();
    context.logger.warn(`Rebuilt the entries of ${path} that did not match the transactions' markers.`);
  }
}

/** Returns the place of the last marker at or before `offset`. */
function slotAt(markers: readonly FoundMarker[], offset: number): number {
  return floorSlot({ count: markers.length, keyAt: (slot) => (markers[slot] as FoundMarker).markerOffset }, offset);
}

/** Checks `.txnindex` entries against the markers from `fromOffset` on. An entry that those cannot judge stays. */
class AbortedCorrector {
  readonly #fromOffset: number;
  readonly #endOffset: number;
  readonly #aborts: FoundMarker[];
  readonly #byProducer = new Map<number, FoundMarker[]>();
  /** For each abort, the lowest first offset of it and all later ones. */
  readonly #lowestFirst: number[] = [];

  constructor(fromOffset: number, { markers, endOffset }: FoundMarkers) {
    this.#fromOffset = fromOffset;
    this.#endOffset = endOffset;
    this.#aborts = markers.filter(({ commits, firstOffset }) => commits === false && firstOffset !== undefined);
    for (const marker of markers) {
      const own = this.#byProducer.get(marker.producerId) ?? [];
      this.#byProducer.set(marker.producerId, own);
      own.push(marker);
    }
    let lowest = Infinity;
    for (const { firstOffset = Infinity } of this.#aborts.toReversed()) {
      lowest = Math.min(lowest, firstOffset);
      this.#lowestFirst.push(lowest);
    }
    this.#lowestFirst.reverse();
  }

  /** Returns the entries that a segment with these offsets should have. */
  correct(entries: readonly AbortedTransaction[], baseOffset: number, endOffset: number): AbortedTransaction[] {
    const byMarker = new Map<number, AbortedTransaction>();
    for (const entry of entries) {
      const corrected = entry.markerOffset >= baseOffset && entry.markerOffset < endOffset && this.#correctOne(entry);
      if (corrected) byMarker.set(entry.markerOffset, corrected);
    }
    const own = this.#aborts.slice(slotAt(this.#aborts, baseOffset - 1) + 1, slotAt(this.#aborts, endOffset - 1) + 1);
    for (const { producerId, firstOffset = 0, markerOffset } of own) {
      if (byMarker.get(markerOffset)?.producerId === producerId) continue;
      // A last stable offset that is too low is safe, since it only makes readers look further.
      byMarker.set(markerOffset, { producerId, firstOffset, markerOffset, lastStableOffset: 0 });
    }
    return [...byMarker.values()].sort((a, b) => a.markerOffset - b.markerOffset);
  }

  #correctOne(entry: AbortedTransaction): AbortedTransaction | undefined {
    const { producerId, markerOffset } = entry;
    const own = this.#byProducer.get(producerId) ?? [];
    const slot = slotAt(own, markerOffset - 1);
    const marker = own[slot + 1]?.markerOffset === markerOffset ? own[slot + 1] : undefined;
    const wasRead = markerOffset >= this.#fromOffset && markerOffset < this.#endOffset;
    if (marker ? marker.commits : wasRead) return undefined;
    const [lowest, highest] = [(own[slot]?.markerOffset ?? -1) + 1, marker?.firstOffset ?? markerOffset];
    const firstOffset = Math.min(Math.max(entry.firstOffset, lowest), highest);
    const laterFirst = this.#lowestFirst[slotAt(this.#aborts, markerOffset) + 1] ?? Infinity;
    const lastStableOffset = Math.min(entry.lastStableOffset, markerOffset + 1, laterFirst);
    return { producerId, firstOffset, markerOffset, lastStableOffset };
  }
}
