import fc from 'fast-check';
import { expect, it } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { buildMarker, readMarker } from '../../src/record/control.ts';
import { findByTime, readRecords } from '../../src/record/cursor.ts';
import { CODECS, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { record } from './support.ts';

it('reads back what it builds, with null apart from empty', () => {
  const bytes = fc.option(fc.uint8Array({ maxLength: 200 }).map((array) => Buffer.from(array)));
  const headers = fc.array(fc.record({ name: fc.string({ unit: 'grapheme' }), value: bytes }), { maxLength: 3 });
  const timestamp = fc.integer({ min: 0, max: Number.MAX_SAFE_INTEGER });
  const records = fc.array(fc.record({ key: bytes, value: bytes, timestamp, headers }), { minLength: 1 });
  const property = fc.property(records, fc.constantFrom(...CODECS), (sent, codec) => {
    const batch = buildBatch(sent, { codec, baseOffset: 2 ** 40 });
    expect(hasValidChecksum(batch)).toBe(true);
    expect(readRecords(batch)).toEqual(sent.map((fields, index) => ({ ...fields, offset: 2 ** 40 + index })));
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

it('keeps records intact when another batch is decompressed', () => {
  const [first] = readRecords(buildBatch([record()], { codec: 'lz4' }));
  readRecords(buildBatch([record({ value: Buffer.from('w') })], { codec: 'lz4' }));
  expect(String(first.value)).toBe('v');
});

it.each(CODECS)('finds the first record at or after a time and an offset, under codec %s', (codec) => {
  const records = [10, 30, 20].map((timestamp) => record({ timestamp }));
  const batch = buildBatch(records, { codec, baseOffset: 100 });
  expect(findByTime(batch, 11, 0)).toEqual({ offset: 101, timestamp: 30 });
  expect(findByTime(batch, 20, 102)).toEqual({ offset: 102, timestamp: 20 });
  expect(findByTime(batch, 21, 102)).toBeUndefined();
  expect(findByTime(batch, 31, 0)).toBeUndefined();
});

it.each([false, true])("builds and reads Kafka's 78-byte marker, with commits %s", (commits) => {
  const marker = buildMarker({ commits, coordinatorEpoch: 6, producerId: 4, producerEpoch: 1, timestamp: 5 });
  expect(readHeader(marker, 0)).toMatchObject({ sizeBytes: 78, attributes: 48, baseSequence: -1, producerId: 4 });
  expect(readMarker(marker)).toEqual({ commits, coordinatorEpoch: 6 });
  expect([...readRecords(marker)][0].key).toEqual(Buffer.of(0, 0, 0, commits ? 1 : 0));
});

it('sees no marker in data, or in another kind of control record', () => {
  expect(readMarker(buildBatch([record({ key: Buffer.alloc(4), value: Buffer.alloc(6) })]))).toBeUndefined();
  const leaderChange = buildBatch([record({ key: Buffer.of(0, 0, 0, 2) })], { attributes: 32 });
  expect(readMarker(leaderChange)).toBeUndefined();
});
