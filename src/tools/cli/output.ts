import { codeOf, messageOf } from '../../platform/errors.ts';
import { printable } from '../../platform/logger.ts';

let isWatching = false;
let farewell: (() => Promise<unknown>) | undefined;
let exiting: Promise<unknown> | undefined;

/** Bounded work to do if the output breaks, such as leaving a group. */
export function beforeQuietExit(work: () => Promise<unknown>): void {
  farewell = work;
}

/** A reader that has seen enough, such as `head`, is no failure. */
function onError(error: Error): void {
  if (exiting) return;
  const hasLeft = codeOf(error) === 'EPIPE';
  if (!hasLeft) process.stderr.write(`The output could not be written: ${messageOf(error)}\n`);
  const exit = (): never => process.exit(hasLeft ? 0 : 1);
  exiting = farewell ? farewell().finally(exit) : exit();
}

/** Writes to standard output exactly, and resolves once the bytes may be reused and more may follow. */
export function write(content: string | Uint8Array): Promise<void> {
  if (!isWatching) process.stdout.on('error', onError);
  isWatching = true;
  return new Promise((resolve) => process.stdout.write(content, (error) => (error ? onError(error) : resolve())));
}

/** Each stays one line, whatever users' text it holds. */
export function printLines(lines: readonly string[]): Promise<void> {
  return write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** JSON has no infinity, so "never" and "no limit" print as null. */
export function printJson(report: unknown): Promise<void> {
  return printLines(JSON.stringify(report, undefined, 2).split('\n'));
}

/** A line on standard error, which stays out of a pipe. */
export function remark(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}
