import type { Producer, Producers } from '../../log/producers.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { MarkerRemains } from './remains.ts';
import type { OffsetRange } from './report.ts';

/** A partition with more is reported, but not repaired. */
export const MAX_HOLES = 100_000;

/** A transaction that was open when a hole began. Its marker may have been in that hole, or in a later one. */
export interface Interrupted extends Pick<Producer, 'id' | 'epoch' | 'coordinatorEpoch' | 'lastTimestamp'> {
  /** The first of the holes between the producer's batches. */
  firstHole: number;
  /** The producer's first good batch after it. */
  next: BatchHeader | undefined;
}

/** Bytes of a segment that must go. There are none if the file was cut short between two batches. */
export interface Hole {
  baseOffset: number;
  position: number;
  end: number;
  cause: string;
  lost: OffsetRange | undefined;
  /** The header that makes the bytes a good batch again, if one does. */
  mendedHeader?: Buffer;
  leaderEpoch: number;
  isFlushed: boolean;
  marker: MarkerRemains | undefined;
}

/** What a repair needs to know of a partition's damage. */
export class Holes {
  readonly all: Hole[] = [];
  readonly interrupted: Interrupted[] = [];
  count = 0;
  readonly #waiting = new Map<number, Interrupted>();

  add(hole: Hole, producers: Producers): void {
    if (++this.count > MAX_HOLES) return;
    this.all.push(hole);
    if (!hole.lost || producers.firstUnstableOffset(Infinity) === Infinity) return;
    for (const { id, epoch, coordinatorEpoch, lastTimestamp, transactionFirstOffset } of producers.all()) {
      if (transactionFirstOffset < 0 || this.#waiting.has(id)) continue;
      const transaction = {
        id,
        epoch,
        coordinatorEpoch,
        lastTimestamp,
        firstHole: this.all.length - 1,
        next: undefined,
      };
      this.#waiting.set(id, transaction);
      this.interrupted.push(transaction);
    }
  }

  noteBatch(header: BatchHeader): void {
    const transaction = this.#waiting.size > 0 && this.#waiting.get(header.producerId);
    // A marker that the cleaner has emptied ends nothing.
    if (!transaction || (header.attributes & Attribute.control && header.recordCount === 0)) return;
    transaction.next = header;
    this.#waiting.delete(header.producerId);
  }
}
