import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { type AbortedTransaction, readTxnIndex } from '../format/txn-index.ts';
import type { SegmentSummary } from '../policy/summary.ts';

/** Loads the aborted transactions that begin below `limitOffset`. Their entries may lie in any later segment. */
export function* loadAborted(
  disk: Disk,
  dir: string,
  segments: readonly SegmentSummary[],
  limitOffset: number,
): Steps<AbortedTransaction[]> {
  const aborted: AbortedTransaction[] = [];
  for (const { baseOffset } of segments) {
    for (const entry of readTxnIndex(disk, dir, baseOffset)) if (entry.firstOffset < limitOffset) aborted.push(entry);
    yield;
  }
  return aborted;
}

/** Follows transactions through one walk over the log. It must meet every batch, in order. */
export class Transactions {
  readonly #aborted: AbortedFilter<AbortedTransaction>;
  /** The producers of which a batch was met since their last marker. */
  readonly #open = new Set<number>();
  #stillAborted: AbortedTransaction[] = [];

  constructor(aborted: readonly AbortedTransaction[]) {
    this.#aborted = new AbortedFilter(aborted);
  }

  /** Returns whether the batch was aborted. */
  meetData(header: BatchHeader): boolean {
    if (!(header.attributes & Attribute.transactional)) return false;
    this.#open.add(header.producerId);
    return this.#aborted.transactionOf(header) !== undefined;
  }

  /** Returns whether the batch is spent: an emptied one, or a marker of whose transaction no batch was met. */
  meetControl(batch: Buffer, header: BatchHeader): boolean {
    const marker = readMarker(batch);
    if (!marker) return header.recordCount === 0;
    if (!this.#open.delete(header.producerId)) return true;
    const entry = this.#aborted.transactionOf(header);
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
}
