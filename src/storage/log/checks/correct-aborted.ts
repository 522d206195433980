import { floorSlot } from '../../format/index-format.ts';
import type { AbortedTransaction } from '../../format/txn-index.ts';
import type { FoundMarker, FoundMarkers } from '../../scan/read-markers.ts';

/** The last of `markers` whose marker is at or before `offset`. */
function slotAt(markers: readonly FoundMarker[], offset: number): number {
  return floorSlot({ count: markers.length, keyAt: (slot) => (markers[slot] as FoundMarker).markerOffset }, offset);
}

/** Holds `.txnindex` entries against the markers from `fromOffset` on. What those cannot judge is left as it is. */
export class AbortedCorrector {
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

  /** The entries that a segment with these offsets should have. */
  correct(entries: readonly AbortedTransaction[], baseOffset: number, endOffset: number): AbortedTransaction[] {
    const byMarker = new Map<number, AbortedTransaction>();
    for (const entry of entries) {
      const corrected = entry.markerOffset >= baseOffset && entry.markerOffset < endOffset && this.#correctOne(entry);
      if (corrected) byMarker.set(entry.markerOffset, corrected);
    }
    const own = this.#aborts.slice(slotAt(this.#aborts, baseOffset - 1) + 1, slotAt(this.#aborts, endOffset - 1) + 1);
    for (const { producerId, firstOffset = 0, markerOffset } of own) {
      if (byMarker.get(markerOffset)?.producerId === producerId) continue;
      // Too low a stable offset only makes readers look further.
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
