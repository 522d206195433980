import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { afterAll, expect, test } from 'vitest';
import { erase } from '../../src/tools/cli/admin/erase.ts';
import { readKeysFile } from '../../src/tools/cli/admin/keys-file.ts';

const dir = mkdtempSync(`${tmpdir()}/klamm-keys-`);
afterAll(() => rmSync(dir, { recursive: true }));

function keysOf(content: string | Buffer, column?: string) {
  writeFileSync(`${dir}/keys`, content);
  return readKeysFile(`${dir}/keys`, column).map(({ text }) => text);
}

const utf16 = () => Buffer.from('\ufeffann\r\nzoë 2\r\n', 'utf16le');

test.each([
  ['nothing odd', 'ann\nzoë 2\n'],
  ['a byte order mark, CRLF and no last line end', '\ufeffann\r\nzoë 2'],
  ['bare carriage returns', 'ann\rzoë 2\r'],
  ['UTF-16', utf16()],
  ['big-endian UTF-16', utf16().swap16()],
  ['empty rows and blanks', '\n  ann \t\n\n;;\nzoë 2\u00a0\n\n'],
  ['quotes and empty columns', '"ann",,\n "zoë 2" ,,\n'],
  ['a title', 'Email\nann\nzoë 2\n', 'email'],
  ['rows above the titles', 'Requests, March\n\nsep=;\nday;key;note\n1;ann;"a;\nb"\n2;zoë 2;1,5\n', 'key'],
  ['tabs and no titles', '1\tann\n2\tzoë 2\n', '2'],
])('reads a file with %s', (_, content, column = undefined) => {
  expect(keysOf(content, column)).toEqual(['ann', 'zoë 2']);
});

test('keeps what is in quotes, and JSON', () => {
  expect(keysOf('" a,b "\n"""c"""\n{"id":1,"n":"x"}\n5" disk\n')).toEqual([
    ' a,b ',
    '"c"',
    '{"id":1,"n":"x"}',
    '5" disk',
  ]);
});

test.each([
  ['customer_id\n17\n', undefined, 'line 1: "customer_id" looks like the title'],
  ['ann\nbob,2\n', undefined, 'line 2: it has several columns'],
  [Buffer.from('ann\nzoë\n', 'latin1'), undefined, 'line 2: this is not UTF-8'],
  [Buffer.from('ann\n', 'utf16le'), undefined, 'not UTF-8'],
  ['17\n1.23457E+11\n', undefined, 'line 2: 1.23457E+11 looks like a number'],
  [' \n\n', undefined, 'no keys'],
  ['a,b\n1,2\n', 'key', 'no column has the title'],
  ['key,key\n1,2\n', 'key', 'several columns have'],
  ['name,key\nSmith, Ann,17\n', 'key', 'line 2: it has more columns'],
  ['name,key\nann,\n', 'key', 'line 2: it has no key'],
])('rejects the file %j', (content, column, cause) => {
  expect(() => keysOf(content, column)).toThrow(cause);
});

test.each([
  [{}, 'Say what to erase'],
  [{ key: [''] }, '--key is empty'],
  [{ keyHex: ['abc'] }, 'two hexadecimal digits'],
  [{ header: ['customer='] }, 'name=value'],
  [{ key: ['a'], topic: [''] }, '--topic is empty'],
  [{ key: ['a'], keysColumn: '1' }, 'needs --keys-file'],
  [{ list: true, execute: true }, '--execute does not go with --list'],
  [{ receipt: 'x' }, "no order's id"],
])('rejects the flags %j before it connects', async (flags, cause) => {
  await expect(erase({ ...flags, bootstrapServer: 'no port' })).rejects.toThrow(cause);
});
