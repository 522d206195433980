import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { readOffsetsFile } from '../../src/tools/cli/admin/offsets-file.ts';
import { readJsonFile } from '../../src/tools/cli/user-files.ts';

const dir = mkdtempSync(join(tmpdir(), 'klamm-files-'));
afterAll(() => rmSync(dir, { recursive: true }));

function saved(content: string | Buffer): string {
  writeFileSync(join(dir, 'file'), content);
  return join(dir, 'file');
}

const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');

describe('a file of offsets', () => {
  test.each([
    ['as --export writes it', 'orders,0,5\norders,1,1234\n\n'],
    ['with the group', 'g,orders,0,5\ng,orders,1,1234'],
    ['with quotes, a byte order mark and CRLF', '\ufeff"orders","0","5"\r\n"orders","1","1234"\r\n'],
    ['with semicolons and empty rows', '"orders";0;5\n;;\n\n"orders";1;1234\n'],
    ['with blanks and empty columns', ', orders , 0 , 5 ,\n, orders , 1 , 1234 ,\n'],
    ['as Unicode text, with tabs and titles', utf16('Topic\tPartition\tOffset\r\norders\t0\t5\r\norders\t1\t1234\r\n')],
    ['with a heading and its own order', 'Plan\n\nNew offset,Note,Topic,Partition\n5,"a\nb",orders,0\n1234,,orders,1'],
    ['with formatted numbers', 'sep=;\norders;0,0;5.00\norders;1;1.234'],
    ['as a dry run prints it', '\nGROUP  TOPIC   PARTITION  NEW-OFFSET\ng      orders  0    5\ng  orders  1  1234\n'],
  ])('is read %s', (_, content) => {
    expect(readOffsetsFile(saved(content), 'g')).toEqual([
      { groupId: 'g', topic: 'orders', partition: 0, offset: 5 },
      { groupId: 'g', topic: 'orders', partition: 1, offset: 1234 },
    ]);
  });

  test.each([
    ['orders,0,5\n\norders,1,1.23457E+11', 'line 3: the offset "1.23457E+11" has an exponent'],
    ['orders;0;1.000', 'line 1: the offset "1.000" is no plain whole number'],
    ['orders,0,5\norders,1,1,234', 'line 2: it has 4 columns'],
    ['topic,partition,offset\norders,1,1,234', 'line 2: it has more columns'],
    ['topic,partition,offset\norders,1,', 'line 2: the offset ""'],
    ['topic,partition,offset,new-offset\norders,1,1,2', 'several columns could be the offset'],
    ['orders,0,5\n"orders,1,6\n', 'line 2: its quotes do not pair up'],
    ['orders,5', 'line 1: it is not topic,partition,offset'],
  ])('is rejected if it says %j', (content, cause) => {
    expect(() => readOffsetsFile(saved(content), 'g')).toThrow(cause);
  });
});

test('a JSON file is read as PowerShell saves it, and a fault in it has its line', () => {
  expect(readJsonFile(saved(utf16('{"a":\r\n1}')))).toEqual({ a: 1 });
  expect(() => readJsonFile(saved('{\n"a": 1,\n}'))).toThrow('is not JSON at line 3');
});
