import type { Kind } from './brokers.ts';
import type { Figure } from './line.ts';
import { formatNumber } from './units.ts';

const HEADINGS = ['Line', 'Unit', 'Kafka', 'Klamm', 'Times better'];

type Row = Omit<Figure, 'value'> & Record<Kind, number[]>;

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function withSpread(middle: number, values: readonly number[]): string {
  if (values.length === 0) return '';
  if (values.length === 1) return formatNumber(middle);
  return `${formatNumber(middle)} (${formatNumber(Math.min(...values))} to ${formatNumber(Math.max(...values))})`;
}

function ratioOf({ unit, kafka, klamm }: Row): string {
  const isComparable = kafka.length === klamm.length && [...kafka, ...klamm].every((value) => value > 0);
  if (!isComparable) return '';
  const [over, under] = unit.endsWith('/s') ? [klamm, kafka] : [kafka, klamm];
  const ofEachRun = over.map((value, run) => value / under[run]);
  return withSpread(median(over) / median(under), ofEachRun);
}

/** Collects the figures of every run, and prints them as Markdown. */
export class Table {
  readonly #rows = new Map<string, Row>();

  add(kind: Kind, { title, unit, value }: Figure): void {
    const key = `${title}, ${unit}`;
    if (!Number.isFinite(value)) throw new Error(`${key} came out as ${value} on ${kind}`);
    const row = this.#rows.get(key) ?? { title, unit, kafka: [], klamm: [] };
    row[kind].push(value);
    this.#rows.set(key, row);
  }

  toString(): string {
    const body = [...this.#rows.values()].map((row) => [
      row.title,
      row.unit,
      withSpread(median(row.kafka), row.kafka),
      withSpread(median(row.klamm), row.klamm),
      ratioOf(row),
    ]);
    const widths = HEADINGS.map((heading, at) => Math.max(heading.length, ...body.map((cells) => cells[at].length)));
    return [HEADINGS, widths.map((width) => '-'.repeat(width)), ...body]
      .map((cells) => `| ${cells.map((cell, at) => cell.padEnd(widths[at])).join(' | ')} |`)
      .join('\n');
  }
}
