import { codeOf, messageOf } from '../../platform/errors.ts';
import { maxOf } from '../../platform/lists.ts';
import { type Logger, printable } from '../../platform/logger.ts';

let isWatching = false;
/** The terminal's last line is a line of progress, which any other output takes away first. */
let isProgressDrawn = false;
let exitWork: (() => Promise<unknown>) | undefined;
let exiting: Promise<unknown> | undefined;

/** Sets work to do if the output breaks, such as leaving a group. The work must have a timeout of its own. */
export function beforeQuietExit(work: () => Promise<unknown>): void {
  exitWork = work;
}

/** A reader that has seen enough, such as `head`, is no failure. */
function onError(error: Error): void {
  if (exiting) return;
  const hasLeft = codeOf(error) === 'EPIPE';
  if (!hasLeft) process.stderr.write(`The output could not be written: ${messageOf(error)}\n`);
  const exit = (): never => process.exit(hasLeft ? 0 : 1);
  exiting = exitWork ? exitWork().finally(exit) : exit();
}

/** Writes to standard output exactly, and resolves once the bytes may be reused and more may follow. */
export function write(content: string | Uint8Array): Promise<void> {
  if (!isWatching) process.stdout.on('error', onError);
  isWatching = true;
  if (process.stdout.isTTY) clearProgress();
  return new Promise((resolve) => process.stdout.write(content, (error) => (error ? onError(error) : resolve())));
}

/** Each line stays one line, whatever text of users it holds. */
export function printLines(lines: readonly string[]): Promise<void> {
  return write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** JSON has no infinity, so "never" and "no limit" print as null. */
export function printJson(report: unknown): Promise<void> {
  return printLines(JSON.stringify(report, undefined, 2).split('\n'));
}

/** Prints a line on standard error, which stays out of a pipe. */
export function remark(line: string): void {
  clearProgress();
  process.stderr.write(`${printable(line)}\n`);
}

/** A command's logger prints warnings and errors as remarks. */
export const REMARKS: Logger = { info() {}, warn: remark, error: remark };

export interface Column<Row> {
  readonly title: string;
  readonly cell: (row: Row) => string | number;
  readonly align?: 'right';
}

export function numeric<Row>(title: string, cell: Column<Row>['cell']): Column<Row> {
  return { title, cell, align: 'right' };
}

/** Lines for `printLines`: the titles, then a line for each row. */
export function formatTable<Row>(columns: readonly Column<Row>[], rows: readonly Row[]): string[] {
  const cells = rows.map((row) => columns.map(({ cell }) => printable(String(cell(row)))));
  const lines = [columns.map(({ title }) => title), ...cells];
  const widths = columns.map((_, index) => maxOf(lines, (line) => line[index]?.length ?? 0));
  const pad = (text: string, index: number): string =>
    columns[index]?.align === 'right' ? text.padStart(widths[index] ?? 0) : text.padEnd(widths[index] ?? 0);
  return lines.map((line) => line.map(pad).join('  ').trimEnd());
}

/** This is also the wait before the first line, so that quick work shows no progress. */
const REDRAW_MS = 250;
const CLEAR_LINE = '\r\u001b[K';

function clearProgress(): void {
  if (isProgressDrawn) process.stderr.write(CLEAR_LINE);
  isProgressDrawn = false;
}

export interface Progress {
  /** An update is cheap enough for every batch. `total` may be an estimate, or unknown. */
  update(done: number, total?: number): void;
  /** Takes the line away. Call it when the work ends or fails; a later `update` brings the line back. */
  clear(): void;
}

/** Shows one line on standard error, if that is a terminal. `format` spells an amount, as `formatBytes` does. */
export function showProgress(label: string, format: (amount: number) => string = String): Progress {
  const { stderr } = process;
  let drawnAtMs = performance.now();
  return {
    update(done, total) {
      if (!stderr.isTTY || performance.now() - drawnAtMs < REDRAW_MS) return;
      drawnAtMs = performance.now();
      const share = total ? ` of ${format(total)} (${Math.min(100, Math.floor((100 * done) / total))}%)` : '';
      stderr.write(CLEAR_LINE + printable(`${label}: ${format(done)}${share}`).slice(0, (stderr.columns || 80) - 1));
      isProgressDrawn = true;
    },
    clear: clearProgress,
  };
}
