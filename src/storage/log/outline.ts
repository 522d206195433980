import { floorSlot } from '../format/index-format.ts';
import { isAudited } from './checks/first-read.ts';
import type { Segment } from './segment.ts';

/**
 * Lets a request pass over closed segments without visiting each. It learns of new ones as it is asked, and must be
 * replaced once one has left or changed. Its responses are places in `all`, and the active segment is never passed
 * over.
 */
export class Outline {
  readonly #all: readonly Segment[];
  /** For each closed segment, the largest timestamp in it or before it. */
  readonly #newest: number[] = [];
  /** The places of those that have aborted transactions, among the first `#abortsSeen`. */
  readonly #aborting: number[] = [];
  #abortsSeen = 0;
  #auditedCount = 0;

  constructor(all: readonly Segment[]) {
    this.#all = all;
  }

  get #closedCount(): number {
    return this.#all.length - 1;
  }

  /** Whether the times of every segment are known, as `firstReaching` needs. */
  learnTimes(): boolean {
    const newest = this.#newest;
    while (newest.length < this.#closedCount) {
      const facts = this.#all[newest.length]?.facts;
      if (!facts) return false;
      newest.push(Math.max(newest.at(-1) ?? -Infinity, facts.maxTimestamp));
    }
    return true;
  }

  /** Every segment before it is older than `timestamp`, which is a whole number. */
  firstReaching(timestamp: number): number {
    return firstFrom(this.#newest, timestamp);
  }

  /** Every segment before it has been audited. */
  firstUnaudited(): number {
    while (this.#auditedCount < this.#closedCount && isAudited(this.#all[this.#auditedCount] as Segment)) {
      this.#auditedCount++;
    }
    return this.#auditedCount;
  }

  /** No segment from `index` up to it has an aborted transaction. */
  nextAborting(index: number): number {
    for (; this.#abortsSeen < this.#closedCount; this.#abortsSeen++) {
      if (this.#all[this.#abortsSeen]?.hasAborted) this.#aborting.push(this.#abortsSeen);
    }
    return this.#aborting[firstFrom(this.#aborting, index)] ?? Math.max(index, this.#closedCount);
  }
}

/** The place of the first that is at least `least`, or the length. */
function firstFrom(rising: readonly number[], least: number): number {
  return floorSlot({ count: rising.length, keyAt: (slot) => rising[slot] as number }, least - 1) + 1;
}
