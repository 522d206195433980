import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { pathOf } from '../format/file-names.ts';
import { type AbortedTransaction, decodeAborted } from '../format/txn-index.ts';
import type { SegmentSummary } from '../policy/summary.ts';

/** Each producer's aborted transactions, in order. */
export type AbortedByProducer = ReadonlyMap<number, readonly AbortedTransaction[]>;

/** Those that begin below `limitOffset`. Their markers, and so their entries, may lie in any later segment. */
export function* loadAborted(
  disk: Disk,
  dir: string,
  segments: readonly SegmentSummary[],
  limitOffset: number,
): Steps<AbortedByProducer> {
  const aborted = new Map<number, AbortedTransaction[]>();
  for (const { baseOffset } of segments) {
    for (const entry of decodeAborted(readFile(disk, pathOf(dir, baseOffset, '.txnindex')))) {
      if (entry.firstOffset >= limitOffset) continue;
      const ofProducer = aborted.get(entry.producerId) ?? [];
      ofProducer.push(entry);
      aborted.set(entry.producerId, ofProducer);
    }
    yield;
  }
  return aborted;
}

/** Follows transactions through one walk over the log. It must meet every batch, in order. */
export class Transactions {
  readonly #aborted: AbortedByProducer;
  /** How many of each producer's aborted transactions lie behind the walk. */
  readonly #passed = new Map<number, number>();
  /** The producers of which a batch was met since their last marker. */
  readonly #open = new Set<number>();
  #stillAborted: AbortedTransaction[] = [];

  constructor(aborted: AbortedByProducer) {
    this.#aborted = aborted;
  }

  /** Returns whether the batch was aborted. */
  meetData(header: BatchHeader): boolean {
    if (!(header.attributes & Attribute.transactional)) return false;
    this.#open.add(header.producerId);
    return this.#abortedAt(header) !== undefined;
  }

  /** Returns whether the batch is spent: an emptied one, or a marker of whose transaction no batch was met. */
  meetControl(batch: Buffer, header: BatchHeader): boolean {
    const marker = readMarker(batch);
    if (!marker) return header.recordCount === 0;
    if (!this.#open.delete(header.producerId)) return true;
    const entry = this.#abortedAt(header);
    if (marker.commits === (entry !== undefined)) {
      // To go on would let aborted values replace committed ones, or drop committed ones as aborted.
      throw new KlammError('KLAMM_BAD_INDEX', "the marker and the segment's .txnindex disagree on its transaction");
    }
    if (entry) this.#stillAborted.push(entry);
    return false;
  }

  /** The index entries that are still needed, for the markers met since the last call. */
  takeAborted(): AbortedTransaction[] {
    const entries = this.#stillAborted;
    this.#stillAborted = [];
    return entries;
  }

  #abortedAt({ producerId, lastOffset }: BatchHeader): AbortedTransaction | undefined {
    const entries = this.#aborted.get(producerId);
    if (!entries) return undefined;
    let passed = this.#passed.get(producerId) ?? 0;
    while ((entries[passed]?.markerOffset ?? Infinity) < lastOffset) passed++;
    this.#passed.set(producerId, passed);
    const entry = entries[passed];
    return entry && entry.firstOffset <= lastOffset ? entry : undefined;
  }
}
