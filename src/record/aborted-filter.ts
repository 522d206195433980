import { readMarker } from './control.ts';
import { Attribute, type BatchHeader } from './header.ts';

/** A transaction index knows where the abort marker is, and a fetch response does not say. */
interface Aborted {
  readonly producerId: number;
  readonly firstOffset: number;
  readonly markerOffset?: number;
}

/** Tells which batches belong to aborted transactions. It must be asked about them in the order of their offsets. */
export class AbortedFilter<T extends Aborted = Aborted> {
  /** The transactions that have not begun yet, with the earliest last. */
  readonly #upcoming: T[];
  /** Each producer's latest transaction that has begun. */
  readonly #begun = new Map<number, T>();

  constructor(aborted: readonly T[]) {
    this.#upcoming = aborted.toSorted((a, b) => a.firstOffset - b.firstOffset).reverse();
  }

  /** The aborted transaction of which the batch is a part, or the marker. */
  transactionOf({ attributes, producerId, lastOffset }: BatchHeader): T | undefined {
    if (!(attributes & Attribute.transactional)) return undefined;
    const upcoming = this.#upcoming;
    for (let next = upcoming.at(-1); next && next.firstOffset <= lastOffset; next = upcoming.at(-1)) {
      this.#begun.set(next.producerId, next);
      upcoming.pop();
    }
    const transaction = this.#begun.get(producerId);
    return transaction && lastOffset <= (transaction.markerOffset ?? Infinity) ? transaction : undefined;
  }

  /** Whether a `read_committed` consumer skips the cursor's batch, as a control batch or as an aborted one. */
  hides(header: BatchHeader, cursor: { bytes(): Buffer }): boolean {
    const transaction = this.transactionOf(header);
    if (!(header.attributes & Attribute.control)) return transaction !== undefined;
    const awaitsMarker = transaction !== undefined && transaction.markerOffset === undefined;
    if (awaitsMarker && readMarker(cursor.bytes())?.commits === false) this.#begun.delete(header.producerId);
    return true;
  }
}
