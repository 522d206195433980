// A file of keys has one on each line, or is a table with one in each row. Erasing the wrong keys cannot be undone, so
// whatever could be read in two ways is rejected.

import { DELIMITERS, fileFault, LINE_BREAK, parseRows, parseTable, readTextFile } from '../user-files.ts';

const MAX_FILE_BYTES = 64 << 20;
const LIKE_A_TITLE =
  /^(user|customer|account|record|message|[a-z _]{1,30}[ _])?(id|key|e-?mail|name|number)s?$|^(user|customer)s?$/i;
/** This is how a spreadsheet saves a long number, without its last digits. */
const ROUNDED_NUMBER = /^\d([.,]\d+)?E\+\d+$/;

export interface FileKey {
  readonly line: number;
  readonly text: string;
}

function keysOfLines(path: string, text: string): FileKey[] {
  const keys = text.split(LINE_BREAK).flatMap((content, index): FileKey | [] => {
    const line = index + 1;
    // A key in JSON has commas and quotes of its own.
    if (/^\s*[{[]/.test(content)) return { line, text: content.trim() };
    const isPlain = !/[",;\t]/.test(content);
    const cells = isPlain ? [content.trim()] : (parseRows(path, content, DELIMITERS, { line })[0]?.cells ?? []);
    const [key, ...others] = cells.filter(Boolean);
    if (others.length === 0) return key === undefined ? [] : { line, text: key };
    const advice = 'Choose one with --keys-column, or put a key that has a comma, semicolon or tab in double quotes.';
    throw fileFault(path, line, `it has several columns. ${advice}`);
  });
  const [first, second] = keys;
  if (first && second && LIKE_A_TITLE.test(first.text)) {
    const advice = `If it is, add --keys-column '${first.text}'. If it is a key, add --keys-column 1.`;
    throw fileFault(path, first.line, `"${first.text}" looks like the title of a column. ${advice}`);
  }
  return keys;
}

function keysOfColumn(path: string, text: string, column: string): FileKey[] {
  const rows = parseTable(path, text);
  const isTitle = (cell: string): boolean => cell.toLowerCase() === column.trim().toLowerCase();
  const isNumber = /^[1-9]\d*$/.test(column);
  const titlesAt = isNumber ? -1 : rows.findIndex(({ cells }) => cells.some(isTitle));
  const titles = rows[titlesAt]?.cells;
  if (!isNumber && titles?.filter(isTitle).length !== 1) {
    const cause = `${titles ? 'several columns have' : 'no column has'} the title "${column}".`;
    throw fileFault(
      path,
      undefined,
      `${cause} Give --keys-column a title or, if the file has none, a number from 1 on.`,
    );
  }
  const index = titles?.findIndex(isTitle) ?? Number(column) - 1;
  const width = (titles ?? rows[0]?.cells ?? []).length;
  return rows.slice(titlesAt + 1).flatMap(({ line, cells }) => {
    if (cells.slice(width).some(Boolean)) {
      throw fileFault(
        path,
        line,
        'it has more columns than the first row. Put a cell that has a delimiter in double quotes.',
      );
    }
    const key = cells[index];
    if (!key) throw fileFault(path, line, `it has no key in column ${column}. Add the key, or remove the row.`);
    // Files that have been joined repeat their titles.
    return titles && isTitle(key) ? [] : { line, text: key };
  });
}

/** `column` is a title, or a number if the table has no titles. Without it each line is a key. */
export function readKeysFile(path: string, column: string | undefined): FileKey[] {
  const content = readTextFile(path, MAX_FILE_BYTES, 'Save the file as UTF-8, or give binary keys with --key-hex.');
  const keys = column === undefined ? keysOfLines(path, content) : keysOfColumn(path, content, column);
  if (keys.length === 0) throw fileFault(path, undefined, 'it has no keys. Put one on each line.');
  const rounded = keys.find(({ text }) => ROUNDED_NUMBER.test(text));
  if (!rounded) return keys;
  const advice = 'Export the column as text or, if that is the key, give it with --key.';
  throw fileFault(path, rounded.line, `${rounded.text} looks like a number that a spreadsheet has rounded. ${advice}`);
}
