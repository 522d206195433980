// A log that forgets a producer would store its retry a second time. So a leader whose broker is full forgets only
// producers that have given up retrying, and otherwise has new ones wait. A follower and a recovery cannot turn a batch
// away, and have twice the room before they forget any.
import { maxHeldProducers, maxProducers, type Producer } from '../format/producer-snapshot.ts';

/** The longest that a client retries by default: librdkafka's `delivery.timeout.ms`. */
export const RETRY_WINDOW_MS = 300_000;
/** A search for producers to forget visits them all, so each makes this share of the limit free, if it can. */
const SHED_SHARE = 1 / 8;
const MIN_SEARCH_INTERVAL_MS = 1000;

/** The producers of one log. */
export interface BudgetMember {
  held(): Producer[];
  shed(producer: Producer): void;
}

/** Bounds the producers of all of a broker's logs together. It never forgets one that has an open transaction. */
export class ProducerBudget {
  readonly members = new Set<BudgetMember>();
  count = 0;
  #nextSearchMs = -Infinity;
  /** The count that the latest shedding left, which open transactions can keep above the limit. */
  #leftCount = 0;

  /** Whether a leader may take a new producer. One in a transaction may have other partitions waiting for it. */
  admits(isTransactional: boolean, nowMs: number): boolean {
    const limit = maxProducers();
    if (this.count < limit) return true;
    // The wall clock may have been set back.
    if (nowMs >= this.#nextSearchMs || nowMs < this.#nextSearchMs - RETRY_WINDOW_MS) {
      const oldestMs = this.#shedTo(limit * (1 - SHED_SHARE), nowMs - RETRY_WINDOW_MS);
      const dueMs = Math.min(oldestMs, nowMs) + RETRY_WINDOW_MS;
      this.#nextSearchMs = Math.max(nowMs + MIN_SEARCH_INTERVAL_MS, dueMs);
    }
    return this.count < (isTransactional ? maxHeldProducers() : limit);
  }

  /** Makes room for a producer that must be added, whatever the count. */
  makeRoom(): void {
    const limit = maxHeldProducers();
    this.#leftCount = Math.min(this.#leftCount, this.count);
    if (this.count < Math.max(limit, this.#leftCount) * (1 + SHED_SHARE)) return;
    this.#shedTo(limit, Infinity);
    this.#leftCount = this.count;
  }

  /**
   * Sheds producers after a log's load. A recovery that ran out of room has left no trace of whom it forgot. Forgetting
   * more of them here tells the log which producers to hold back, and leaves room for new ones.
   */
  noteLoaded(): void {
    if (this.count > 0 && this.count >= maxHeldProducers()) this.#shedTo(maxProducers() / 2, Infinity);
  }

  /** Forgets the longest silent, but none seen after `silentSinceMs`. Returns when the next in line was last seen. */
  #shedTo(count: number, silentSinceMs: number): number {
    const candidates: [Producer, BudgetMember][] = [];
    let oldestMs = Infinity;
    for (const member of this.members) {
      for (const producer of member.held()) {
        if (producer.transactionFirstOffset >= 0) continue;
        if (producer.seenMs <= silentSinceMs) candidates.push([producer, member]);
        else oldestMs = Math.min(oldestMs, producer.seenMs);
      }
    }
    const offsetOf = ({ batches }: Producer): number => batches.at(-1)?.lastOffset ?? -1;
    candidates.sort(([a], [b]) => a.seenMs - b.seenMs || offsetOf(a) - offsetOf(b));
    for (const [producer, member] of candidates) {
      if (this.count <= count) return producer.seenMs;
      member.shed(producer);
    }
    return oldestMs;
  }
}
