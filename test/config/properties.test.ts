import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseProperties } from '../../src/config/properties.ts';

const pairs = (content: string | Buffer) => parseProperties(Buffer.from(content)).map(({ key, value }) => [key, value]);

test.each([
  ['a=1', 'a', '1'],
  ['  a : 1', 'a', '1'],
  ['a\t1 2', 'a', '1 2'],
  ['a = = 1', 'a', '= 1'],
  ['a', 'a', ''],
  ['a=1 # kept', 'a', '1 # kept'],
  [String.raw`a\ b\=c=x\:y\t\u00e9\\\q`, 'a b=c', 'x:y\té\\q'],
  ['a=1,\\\n   #2,\\\n\t3', 'a', '1,#2,3'],
  ['a=1\\', 'a', '1'],
  [String.raw`log.dirs=C\:\\kafka\\new\u00e9`, 'log.dirs', String.raw`C:\kafka\newé`],
  [String.raw`log.dirs=C:\\kafka\\new`, 'log.dirs', String.raw`C:\kafka\new`],
])('reads %j as Java does', (text, key, value) => {
  expect(pairs(text)).toEqual([[key, value]]);
});

test('skips comments, which do not continue, and numbers each property by its first line', () => {
  expect(parseProperties(Buffer.from('# a\\\na=1\\\n2\n\n! b\nb=3\\\\\nc=4\\\n\nd=5'))).toEqual([
    { key: 'a', value: '12', line: 2 },
    { key: 'b', value: '3\\', line: 6 },
    { key: 'c', value: '4', line: 7 },
    { key: 'd', value: '5', line: 9 },
  ]);
});

const SAMPLE = 'broker.rack=Zürich\n# note\nlog.dirs=/a,\\\n  /b\n';

test.each([
  ['CRLF', SAMPLE.replaceAll('\n', '\r\n')],
  ['CR', SAMPLE.replaceAll('\n', '\r')],
  ['trailing blanks', SAMPLE.replaceAll('\n', ' \t\n')],
  ['a UTF-8 byte order mark', `\ufeff${SAMPLE}`],
  ['Latin-1', Buffer.from(SAMPLE, 'latin1')],
  ['UTF-16LE', Buffer.from(`\ufeff${SAMPLE}`, 'utf16le')],
  ['UTF-16BE', Buffer.from(`\ufeff${SAMPLE}`, 'utf16le').swap16()],
])('reads the same when saved with %s', (_, content) => {
  expect(pairs(content)).toEqual([
    ['broker.rack', 'Zürich'],
    ['log.dirs', '/a,/b'],
  ]);
});

test.each(['C:\\kafka\\temp\\new', 'C:\\users\\u1234,D:\\logs\\', '.\\data\\raw', '\\\\server\\share'])(
  'keeps the Windows path %s, and the line after it',
  (path) => {
    expect(pairs(`log.dirs=${path}\nnode.id=2`)).toEqual([
      ['log.dirs', path],
      ['node.id', '2'],
    ]);
  },
);

test('continues a list of Windows paths after a comma', () => {
  expect(pairs('log.dirs=C:\\temp,\\\n  D:\\new')).toEqual([['log.dirs', 'C:\\temp,D:\\new']]);
});

test('rejects a broken escape by its line, and a file that is not text', () => {
  expect(() => parseProperties(Buffer.from('a=1\nb=\\u12'), 'x.properties')).toThrow('x.properties, line 2: \\u needs');
  expect(() => pairs(Buffer.from('a=1', 'utf16le'))).toThrow('Save it as UTF-8');
});

test('reads back any text that was escaped', () => {
  const escaped = (text: string) => text.replace(/\W/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const anyText = fc.string({ unit: 'binary', minLength: 1 });
  fc.assert(
    fc.property(fc.array(fc.tuple(anyText, anyText)), (entries) => {
      expect(pairs(entries.map((entry) => entry.map(escaped).join('=')).join('\n'))).toEqual(entries);
    }),
    { seed: 1 },
  );
});
