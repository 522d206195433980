/** Rates are taken over this long, since a second holds too few batches to be smooth. */
const RATE_MS = 2500;

/** Turns the counts that a page is given into rates. */
export class Rates {
  #seen: { atMs: number; counts: ReadonlyMap<string, number> }[] = [];

  add(atMs: number, counts: ReadonlyMap<string, number>): void {
    if (atMs === this.#seen.at(-1)?.atMs) return;
    const first = this.#seen.findLastIndex((each) => each.atMs <= atMs - RATE_MS);
    this.#seen = [...this.#seen.slice(Math.max(0, first)), { atMs, counts }];
  }

  /** A rate is null until there are two samples, and after a restart of the broker. */
  perSecond(name: string): number | null {
    const [first, last] = [this.#seen[0], this.#seen.at(-1)];
    if (!first || !last) return null;
    const rate = (1000 * (Number(last.counts.get(name)) - Number(first.counts.get(name)))) / (last.atMs - first.atMs);
    return rate >= 0 ? rate : null;
  }
}
