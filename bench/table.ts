import type { Kind } from './brokers.ts';
import type { Figure } from './line.ts';
import { formatNumber } from './units.ts';

/** The limit is the figure of the bare server or of the disk. SQLite takes Kafka's place in a table that has it. */
export type Column = Kind | 'sqlite' | 'limit';

type Row = Omit<Figure, 'value'> & Record<Column, number[]>;

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function withSpread(middle: number, values: readonly number[]): string {
  if (values.length === 0) return '';
  if (values.length === 1) return formatNumber(middle);
  return `${formatNumber(middle)} (${formatNumber(Math.min(...values))} to ${formatNumber(Math.max(...values))})`;
}

function ratioOf({ unit, klamm }: Row, rival: number[]): string {
  const isComparable = rival.length === klamm.length && [...rival, ...klamm].every((value) => value > 0);
  if (!isComparable) return '';
  const [over, under] = unit.endsWith('/s') ? [klamm, rival] : [rival, klamm];
  const ofEachRun = over.map((value, run) => value / under[run]);
  return withSpread(median(over) / median(under), ofEachRun);
}

/** Collects the figures of every run, and prints them as Markdown. */
export class Table {
  readonly #rows = new Map<string, Row>();

  add(column: Column, { title, unit, value }: Figure): void {
    const key = `${title}, ${unit}`;
    if (!Number.isFinite(value)) throw new Error(`${key} came out as ${value} on ${column}`);
    const row = this.#rows.get(key) ?? { title, unit, kafka: [], sqlite: [], klamm: [], limit: [] };
    row[column].push(value);
    this.#rows.set(key, row);
  }

  get isEmpty(): boolean {
    return this.#rows.size === 0;
  }

  toString(): string {
    const rows = [...this.#rows.values()];
    const has = (column: Column) => rows.some((row) => row[column].length > 0);
    const [rival, rivalName] = has('sqlite') ? (['sqlite', 'SQLite'] as const) : (['kafka', 'Kafka'] as const);
    const headings = ['Line', 'Unit', rivalName, 'Klamm', 'Times better', ...(has('limit') ? ['Limit'] : [])];
    const cellOf = (values: number[]) => withSpread(median(values), values);
    const body = rows.map((row) => [
      row.title,
      row.unit,
      cellOf(row[rival]),
      cellOf(row.klamm),
      ratioOf(row, row[rival]),
      cellOf(row.limit),
    ]);
    const widths = headings.map((heading, at) => Math.max(heading.length, ...body.map((cells) => cells[at].length)));
    return [headings, widths.map((width) => '-'.repeat(width)), ...body]
      .map((cells) => `| ${widths.map((width, at) => cells[at].padEnd(width)).join(' | ')} |`)
      .join('\n');
  }
}
