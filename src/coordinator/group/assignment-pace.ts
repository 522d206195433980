// An assignment takes time in proportion to its group's size, so one for each of many joins would take the square of
// that. Kafka leaves a second between any two. Here only a large group that keeps changing waits, and never for longer.

/** A size counts the partitions, and each member's topics. Up to this, an assignment costs no more than a request. */
const MAX_FREE_SIZE = 200;
/** This keeps a group's assignments to a few hundredths of a core. */
const SIZE_PER_MS = 20;
/** This is the default of Kafka's assignment interval. */
const MAX_WAIT_MS = 1000;
/** A group may be this far ahead of its pace, so that a few changes in a row are all assigned at once. */
const BURST_MS = 500;

/** Says when a group may next be assigned. It goes by sizes and not by measured time, so that a simulation replays. */
export class AssignmentPace {
  #paidUntilMs = -Infinity;

  /** The times are by the monotonic clock. */
  allows(nowMs: number): boolean {
    return this.#paidUntilMs - nowMs <= BURST_MS;
  }

  charge(size: number, nowMs: number): void {
    if (size <= MAX_FREE_SIZE) return;
    this.#paidUntilMs = Math.max(this.#paidUntilMs, nowMs) + Math.min(MAX_WAIT_MS, size / SIZE_PER_MS);
  }
}
