// The CSV of `--reset-offsets --export` and `--from-file`. Each row is topic,partition,offset, and unless one --group
// was named, the group comes first. A file that has been through a spreadsheet may also have titles, in any order.

import type { GroupOffset } from '../../../client/groups.ts';
import { fileFault, parseTable, type Row, readTextFile } from '../user-files.ts';

export interface PlannedOffset extends GroupOffset {
  readonly groupId: string;
}

const FIELDS = ['group', 'topic', 'partition', 'offset'] as const;
type Field = (typeof FIELDS)[number];

const TITLE = /^(?:consumer|new)?(group|topic|partition|offset)(?:id|name)?s?$/;
const MAX_PARTITION = 2 ** 31 - 1;

export function csvLine({ groupId, topic, partition, offset }: PlannedOffset, namesGroup: boolean): string {
  const group = /^[\w.-]+$/.test(groupId) ? groupId : `"${groupId.replaceAll('"', '""')}"`;
  return `${namesGroup ? `${group},` : ''}${topic},${partition},${offset}`;
}

const fieldOf = (title: string): string | undefined => TITLE.exec(title.toLowerCase().replace(/[^a-z\d]/g, ''))?.[1];

const isHeader = ({ cells }: Row): boolean => FIELDS.slice(1).every((field) => cells.map(fieldOf).includes(field));

/** Spreadsheets add `.0` or group the digits. `1,000` may be either, so it is not read. */
function wholeNumberOf(text: string): number {
  if (/^\d{1,3}[.,]000$/.test(text)) return NaN;
  if (/^[1-9]\d{0,2}([.,' \u00a0\u202f\u2019])\d{3}(\1\d{3})*$/.test(text)) return Number(text.replace(/\D/g, ''));
  return Number(/^(-?\d+)([.,]0+)?$/.exec(text)?.[1]);
}

/** Gives the rows that hold offsets, each cut down to its group, if it has one, topic, partition and offset. */
function dataRows(path: string): Row[] {
  const table = parseTable(path, readTextFile(path));
  // The table that a dry run prints has only blanks between its columns.
  const isSpaced = table.every(({ cells }) => cells.length === 1);
  const rows = isSpaced ? table.map(({ line, cells }) => ({ line, cells: cells.join().split(/\s+/) })) : table;
  const header = rows.find(isHeader);
  if (!header) {
    return rows.map(({ line, cells }) => ({
      line,
      cells: cells.slice(cells.findIndex(Boolean), cells.findLastIndex(Boolean) + 1),
    }));
  }
  const fields = header.cells.map(fieldOf);
  const twice = FIELDS.find((field) => fields.indexOf(field) !== fields.lastIndexOf(field));
  if (twice) throw fileFault(path, header.line, `several columns could be the ${twice}. Remove all but one.`);
  const columns = FIELDS.map((field) => fields.indexOf(field)).filter((index) => index >= 0);
  // A heading may stand above the titles, but files that have been joined may have offsets there.
  const isHeading = ({ line, cells }: Row): boolean => line < header.line && cells.filter(Boolean).length < 3;
  return rows.flatMap((row) => {
    if (isHeading(row) || isHeader(row)) return [];
    if (row.cells.slice(fields.length).some(Boolean))
      throw fileFault(
        path,
        row.line,
        'it has more columns than the titles. Put a cell that has a delimiter in quotes.',
      );
    return { line: row.line, cells: columns.map((index) => row.cells[index] ?? '') };
  });
}

export function readOffsetsFile(path: string, soleGroupId: string | undefined): PlannedOffset[] {
  const form = `${soleGroupId === undefined ? 'group,' : ''}topic,partition,offset`;
  const rows = dataRows(path);
  return rows.map(({ line, cells }) => {
    const [groupId, topic = '', partition = '', offset = ''] = cells.length === 3 ? [soleGroupId, ...cells] : cells;
    if (cells.length < 3 || cells.length > 4 || !groupId)
      throw fileFault(path, line, `it is not ${form}. Write it as --export does.`);
    // A comma in an offset would otherwise make the topic a group, whose row is passed over.
    if (cells.length !== rows[0]?.cells.length)
      throw fileFault(path, line, `it has ${cells.length} columns, unlike the first row. Write each as ${form}.`);
    if (!/^[\w.-]+$/.test(topic))
      throw fileFault(path, line, `"${topic}" is no topic's name. Write each row as ${form}.`);
    const whole = (field: Field, text: string, min: number, max: number): number => {
      const value = wholeNumberOf(text);
      if (value >= min && value <= max) return value;
      const cause = /\dE\+\d/i.test(text)
        ? 'has an exponent, so a spreadsheet may have rounded it'
        : 'is no plain whole number';
      throw fileFault(path, line, `the ${field} "${text}" ${cause}. Write only its digits.`);
    };
    return {
      groupId,
      topic,
      partition: whole('partition', partition, 0, MAX_PARTITION),
      offset: whole('offset', offset, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
    };
  });
}
