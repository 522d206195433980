// Reads the files that users bring, as editors and spreadsheets save them. Each format has its library.

import { readUserFile } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { loadPackage } from '../../platform/lazy.ts';
import { sumOf } from '../../platform/lists.ts';

const MAX_FILE_BYTES = 16 << 20;
/** The delimiter is chosen by this many rows. */
const SAMPLE_ROWS = 20;

export const DELIMITERS = [',', ';', '\t'];
export const LINE_BREAK = /\r\n|\r|\n/;

export function fileFault(path: string, line: number | undefined, cause: string): KlammError {
  return new KlammError('KLAMM_BAD_VALUE', `${path}${line === undefined ? '' : `, line ${line}`}: ${cause}`);
}

/** Reads UTF-8, or UTF-16 with a byte order mark. A guess at any other encoding could change a name. */
export function readTextFile(path: string, maxBytes = MAX_FILE_BYTES, advice = 'Save the file as UTF-8.'): string {
  const bytes = readUserFile(path, maxBytes);
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)] ?? 'utf-8';
  const text = new TextDecoder(encoding).decode(bytes);
  const at = text.search(/[\0\ufffd]/);
  // Files that have been joined keep their byte order marks, and DOS ends a file with Ctrl-Z.
  if (at < 0) return text.replaceAll('\ufeff', '').replaceAll('\u001a', '');
  throw fileFault(path, text.slice(0, at).split(LINE_BREAK).length, `this is not UTF-8 text. ${advice}`);
}

export function readJsonFile(path: string): unknown {
  const text = readTextFile(path);
  try {
    return JSON.parse(text);
  } catch (error) {
    const [, position] = /at position (\d+)/.exec(messageOf(error)) ?? [];
    const line = position === undefined ? '' : ` at line ${text.slice(0, Number(position)).split(LINE_BREAK).length}`;
    throw new KlammError('KLAMM_BAD_VALUE', `${path} is not JSON${line} (${messageOf(error).replace(/\s+/g, ' ')}).`);
  }
}

export interface Row {
  readonly line: number;
  readonly cells: string[];
}

/**
 * Blanks around a cell do not count, and rows with nothing in them are left out. `line` is the number of the text's
 * first line in its file.
 */
export function parseRows(
  path: string,
  text: string,
  delimiters: string[],
  { line = 1, maxRows = Infinity } = {},
): Row[] {
  const rows: Row[] = [];
  let nextLine = line;
  try {
    loadPackage<typeof import('csv-parse/sync')>('csv-parse/sync').parse(text, {
      delimiter: delimiters,
      record_delimiter: ['\r\n', '\r', '\n'],
      relax_column_count: true,
      relax_quotes: true,
      trim: true,
      ...(maxRows < Infinity && { to: maxRows }),
      on_record(cells) {
        if (cells.some(Boolean)) rows.push({ line: nextLine, cells });
        nextLine += 1 + sumOf(cells, (cell) => (/[\r\n]/.test(cell) ? cell.split(LINE_BREAK).length - 1 : 0));
        return maxRows < Infinity ? cells : null;
      },
    });
  } catch (error) {
    if (!/QUOTE/.test(codeOf(error) ?? '')) throw error;
    throw fileFault(path, nextLine, 'its quotes do not pair up. Quote a whole cell, and double each quote inside it.');
  }
  return rows;
}

/** The delimiter is the one of comma, semicolon and tab that gives the most cells. */
export function parseTable(path: string, text: string): Row[] {
  // Excel reads and writes this line to name the delimiter.
  const [hint = '', named] = /^"?sep=([,;\t|])"?(?=[\r\n])/i.exec(text) ?? [];
  if (named) return parseRows(path, text.slice(hint.length), [named]);
  const widthOf = (delimiter: string): number => {
    try {
      return sumOf(
        parseRows(path, text.trimStart(), [delimiter], { maxRows: SAMPLE_ROWS }),
        ({ cells }) => cells.length,
      );
    } catch (error) {
      // Under the wrong delimiter, quotes seem to stand in the middle of a cell.
      if (error instanceof KlammError) return 0;
      throw error;
    }
  };
  const widths = DELIMITERS.map(widthOf);
  return parseRows(path, text, [DELIMITERS[widths.indexOf(Math.max(...widths))] ?? ',']);
}
