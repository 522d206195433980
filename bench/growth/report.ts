// The two sizes side by side, which the main table has no columns for.
import { formatCount, formatNumber, percentile } from '../units.ts';
import type { Dimension, Reading } from './dimension.ts';

export const FACTOR = 10;

export interface Run {
  usualCount: number;
  /** Before anything was added. */
  idleMb: number;
  usual: Reading;
  large: Reading;
}

type Pair = readonly [usual: number, large: number];

export const timesIn = ({ usual, large }: Run, title: string, kind: 'wallUs' | 'cpuUs'): Pair => [
  usual.timings.get(title)?.[kind] ?? Number.NaN,
  large.timings.get(title)?.[kind] ?? Number.NaN,
];
export const addedMbIn = ({ usual, large, idleMb }: Run): Pair => [usual.memoryMb - idleMb, large.memoryMb - idleMb];
export const quotientOf = ([usual, large]: Pair) => large / usual;

const median = (values: number[]) => formatNumber(percentile(values, 50));
const cellsOf = (pairs: Pair[]) => [
  median(pairs.map(([usual]) => usual)),
  median(pairs.map(([, large]) => large)),
  median(pairs.map(quotientOf)),
];

function markdownOf(headings: string[], rows: string[][]): string {
  return [headings, headings.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function reportOf(runsOf: ReadonlyMap<Dimension, readonly Run[]>): string {
  const times: string[][] = [];
  const memory: string[][] = [];
  for (const [{ name }, runs] of runsOf) {
    const [{ usualCount, usual }] = runs;
    const size = `${formatCount(usualCount)} ${name}`;
    for (const title of usual.timings.keys()) {
      const cellsFor = (kind: 'wallUs' | 'cpuUs') => cellsOf(runs.map((run) => timesIn(run, title, kind)));
      times.push([size, title, ...cellsFor('wallUs'), ...cellsFor('cpuUs')]);
    }
    const bytesEach = runs.map(addedMbIn).map(([few, many]) => (1e6 * (many - few)) / ((FACTOR - 1) * usualCount));
    memory.push([size, ...cellsOf(runs.map(addedMbIn)), median(bytesEach)]);
  }
  const larger = [`At ${FACTOR} times`, 'Quotient'];
  return `
Growth of Klamm, as the medians of its runs. Flat time has a quotient of 1, and memory that keeps pace has ${FACTOR}.

${markdownOf(['Usual size', 'Operation', 'Time, µs', ...larger, 'Broker CPU, µs', ...larger], times)}

${markdownOf(['Usual size', 'Memory above an idle broker, MB', ...larger, 'Bytes for each further one'], memory)}`;
}
