import { expect, test } from 'vitest';
import { BatchCursor } from '../../src/record/batch-cursor.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readMarker } from '../../src/record/control.ts';
import { findByTime, readRecords } from '../../src/record/cursor.ts';
import { hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { exactHeader, upgradeBatch } from '../../src/record/upgrade.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';

const RECORDS = [
  { offset: 70, key: 'a', value: 'first', timestamp: 1000 },
  { offset: 71, key: null, value: '', timestamp: 3000 },
  { offset: 75, key: '', value: null, timestamp: 2000 },
];
const text = (bytes) => bytes?.toString() ?? null;
const contentOf = (batch) =>
  readRecords(batch).map(({ offset, key, value, timestamp }) => ({
    offset,
    key: text(key),
    value: text(value),
    timestamp,
  }));
const seenIn = (magic) => RECORDS.map((record) => (magic === 0 ? { ...record, timestamp: -1 } : record));

function walk(file: Buffer) {
  const source = { read: (target, position) => file.copy(target, 0, position) };
  const cursor = new BatchCursor(source, 0, file.length, Buffer.alloc(64));
  const offsets = [];
  for (let header = cursor.next(); header; header = cursor.next()) offsets.push(header.lastOffset);
  return { offsets, damage: cursor.damage };
}

test.for([0, 1])('reads plain messages in format v%i', (magic) => {
  const messages = RECORDS.map((record) => legacyMessage(magic, record));
  expect(messages.flatMap(contentOf)).toEqual(seenIn(magic));
  expect(messages.every(hasValidChecksum)).toBe(true);
  expect(readHeader(messages[0], 0)).toMatchObject({ magic, baseOffset: 70, leaderEpoch: -1, producerId: -1 });
  messages[0][messages[0].length - 1] ^= 1;
  expect(hasValidChecksum(messages[0])).toBe(false);
});

test.for([0, 1].flatMap((magic) => ['gzip', 'snappy', 'lz4'].map((codec) => ({ magic, codec }))))(
  'reads a v$magic message in $codec with gaps, and makes a v2 batch of it',
  ({ magic, codec }) => {
    const message = legacyWrapper(magic, codec, RECORDS);
    const header = readHeader(message, 0);
    expect(contentOf(message)).toEqual(seenIn(magic));
    expect(exactHeader(message, header)).toMatchObject({ baseOffset: 70, lastOffset: 75, recordCount: 3 });
    const batch = upgradeBatch(message, header);
    expect(hasValidChecksum(batch)).toBe(true);
    expect(readHeader(batch, 0)).toMatchObject({
      magic: 2,
      baseOffset: 70,
      lastOffset: 75,
      attributes: header.attributes,
    });
    expect(contentOf(batch)).toEqual(seenIn(magic));
    expect(findByTime(message, 1500, 0)).toEqual(magic === 0 ? undefined : { offset: 71, timestamp: 3000 });
  },
);

test("under LogAppendTime the outer message's time is that of every record", () => {
  const message = legacyWrapper(1, 'gzip', RECORDS, { appendTime: 9000 });
  for (const batch of [message, upgradeBatch(message, readHeader(message, 0))]) {
    expect(contentOf(batch).map(({ timestamp }) => timestamp)).toEqual([9000, 9000, 9000]);
  }
});

test('walks a file that mixes formats and ends in the shortest message', () => {
  const batch = buildBatch([{ timestamp: 1 }], { baseOffset: 1 });
  const file = Buffer.concat([legacyMessage(1, { offset: 0 }), batch, legacyMessage(0, { offset: 2 })]);
  expect(walk(file)).toEqual({ offsets: [0, 1, 2], damage: undefined });
  expect(walk(file.subarray(0, -1))).toEqual({ offsets: [0, 1], damage: expect.any(String) });
});

test('takes neither zeros nor a batch with a damaged magic byte for a message', () => {
  expect(walk(Buffer.alloc(200))).toEqual({ offsets: [], damage: expect.any(String) });
  const batch = buildBatch([{ timestamp: 1_700_000_000_000, value: Buffer.from('x') }]);
  for (const magic of [0, 1]) {
    batch[16] = magic;
    expect(walk(batch)).toEqual({ offsets: [], damage: expect.any(String) });
  }
});

test.for([
  ['nests another', () => legacyWrapper(1, 'gzip', [{ offset: 0, value: 'x', attributes: 1 }])],
  ['has no value', () => legacyMessage(1, { offset: 0, attributes: 1 })],
  ['goes backwards', () => legacyWrapper(0, 'gzip', [{ offset: 4 }, { offset: 3 }, { offset: 5 }])],
] as const)('rejects a compressed message that %s', ([, make]) => {
  expect(() => readRecords(make())).toThrow(expect.objectContaining({ code: 'KLAMM_BAD_RECORDS' }));
});

test('a message is no marker, whatever lies where a batch has its attributes', () => {
  expect(readMarker(legacyMessage(0, { offset: 0, key: Buffer.alloc(4, 0xff), value: 'x' }))).toBeUndefined();
  expect(readMarker(legacyMessage(1, { offset: 0, timestamp: -1, value: 'x' }))).toBeUndefined();
});
