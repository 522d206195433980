// What the charts have seen since the console was opened. The broker keeps no history.
import type { Pulse } from '../reports/console/page.ts';

const KEPT_MS = 10 * 60_000;
/** Rates are taken over this long, since a second holds too few batches to be smooth. */
const RATE_MS = 2500;

export type Sample = readonly [atMs: number, ...values: (number | null)[]];

class Series {
  samples: readonly Sample[] = [];

  /** After more than `gapMs` without a sample, the line breaks. */
  add(sample: Sample, gapMs: number): void {
    const [atMs, ...values] = sample;
    const lastMs = this.samples.at(-1)?.[0] ?? atMs - 1;
    if (atMs <= lastMs) return;
    const gap: Sample[] = atMs - lastMs > gapMs ? [[lastMs + 1, ...values.map(() => null)]] : [];
    this.samples = [...this.samples.filter(([each]) => each > atMs - KEPT_MS), ...gap, sample];
  }
}

export const disk = new Series();
export const throughput = new Series();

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

const traffic = new Rates();

export function notePulse({ nowMs, traffic: counts }: Pulse): void {
  if (!counts) return;
  traffic.add(nowMs, new Map(Object.entries(counts)));
  const rates = ['bytesIn', 'bytesOut'].map((name) => traffic.perSecond(name));
  if (!rates.includes(null)) throughput.add([nowMs, ...rates], 15_000);
}
