import { readdirSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { codeOf } from '../../src/platform/errors.ts';
import { decode, encode } from '../../src/protocol/codec.ts';
import * as controlRecords from '../../src/protocol/control-records.ts';
import { isNullable, isPresent } from '../../src/protocol/layout.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { METADATA_RECORDS } from '../../src/protocol/metadata-records.ts';
import { MAX_ELEMENTS_PER_MESSAGE, Reader } from '../../src/protocol/reader.ts';
import { Writer } from '../../src/protocol/writer.ts';
import { seededRandom } from '../support/random.ts';

const files = readdirSync(new URL('../../src/protocol/messages', import.meta.url));
const modules = await Promise.all(files.map((file) => import(`../../src/protocol/messages/${file.slice(0, -3)}.ts`)));
const apis = modules.flatMap(Object.values);
const span = (from, to) => Array.from({ length: to - from + 1 }, (_, index) => from + index);
const layouts = [
  ...apis.flatMap((api) => [api.request, api.response].map((each) => [each, span(api.minVersion, api.maxVersion)])),
  ...Object.values(METADATA_RECORDS).map((layout) => [layout, span(0, layout.maxVersion)]),
  ...Object.values(controlRecords).map((layout) => [layout, [0]]),
].map(([layout, versions]) => ({ name: layout.name, layout, versions }));

const bytes = fc.uint8Array({ maxLength: 200 }).map((array) => Buffer.from(array));
const SCALARS = {
  bool: fc.boolean(),
  int8: fc.integer({ min: -128, max: 127 }),
  int16: fc.integer({ min: -32768, max: 32767 }),
  uint16: fc.nat(65535),
  int32: fc.integer(),
  int64: fc.oneof(fc.integer(), fc.maxSafeInteger(), fc.constantFrom(Infinity, -Infinity)),
  float64: fc.double(),
  uuid: fc.uint8Array({ minLength: 16, maxLength: 16 }).map((array) => Buffer.from(array).toString('base64url')),
  string: fc.oneof(fc.string(), fc.string({ unit: 'binary' }), fc.string({ minLength: 60, maxLength: 140 })),
  bytes,
  records: bytes,
};

function valuesOf(field, version) {
  const item =
    SCALARS[typeof field.type === 'string' ? field.type : ''] ??
    fc.record(
      Object.fromEntries(
        Object.entries(field.type)
          .filter(([, inner]) => isPresent(inner, version))
          .map(([name, inner]) => [name, valuesOf(inner, version)]),
      ),
    );
  const value = field.array ? fc.array(item, { maxLength: 2 }) : item;
  return isNullable(field, version) ? fc.option(value) : value;
}

function encoded(layout, version, value) {
  const writer = new Writer();
  encode(layout, version, value, writer);
  return writer.toBuffer();
}

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const decodeHex = (layout, version, text) => decode(layout, version, new Reader(hex(text)));

function failureOf(action) {
  try {
    action();
    return 'none';
  } catch (error) {
    return codeOf(error) ?? String(error);
  }
}

describe.each(layouts)('$name', ({ layout, versions }) => {
  const samples = (version) => fc.sample(valuesOf({ type: layout.fields }, version), { seed: version, numRuns: 12 });

  test('reads back what was written, in every version', () => {
    for (const version of versions) {
      for (const value of samples(version)) {
        const reader = new Reader(encoded(layout, version, value));
        expect(decode(layout, version, reader)).toMatchObject(value);
        expect(reader.at).toBe(reader.end);
      }
    }
  });

  test('calls a cut message malformed, and fails in no other way on a damaged one', () => {
    const random = seededRandom(1);
    for (const version of versions) {
      for (const message of samples(version).map((value) => encoded(layout, version, value))) {
        if (message.length === 0) continue;
        const read = (end) => failureOf(() => decode(layout, version, new Reader(message, 0, end)));
        expect(read(random.below(message.length))).toBe('KLAMM_MALFORMED');
        for (let round = 0; round < 8; round++) {
          message[random.below(message.length)] = random.pick([0, 1, 127, 128, 255, random.below(256)]);
          expect(['none', 'KLAMM_MALFORMED']).toContain(read(message.length));
        }
      }
    }
  });
});

test('writes the classic and the flexible form of one value', () => {
  const request = {
    acks: -1,
    timeoutMs: 5,
    topicData: [{ name: 't', partitionData: [{ index: 2, records: hex('ab') }] }],
  };
  expect(encoded(Produce.request, 3, request)).toEqual(
    hex('ffff ffff 00000005 00000001 0001 74 00000001 00000002 00000001 ab'),
  );
  expect(encoded(Produce.request, 9, request)).toEqual(hex('00 ffff 00000005 02 02 74 02 00000002 02 ab 00 00 00'));
});

test('writes tagged fields by tag, and only those that differ from their defaults', () => {
  const change = { partitionId: 1, leader: -2, isr: [], directories: [], lastKnownElr: [7], replicas: null };
  expect(encoded(METADATA_RECORDS.PartitionChange, 2, change).subarray(20)).toEqual(
    hex('03 00 01 01 07 05 02 00000007 08 01 01'),
  );
  expect(encoded(Fetch.request, 15, { replicaState: { replicaId: -1 } })).toEqual(encoded(Fetch.request, 15, {}));
});

test('fills in the defaults of fields that a version lacks', () => {
  expect(decodeHex(Metadata.request, 1, '00000001 0001 74')).toEqual({
    topics: [{ name: 't', topicId: 'AAAAAAAAAAAAAAAAAAAAAA' }],
    allowAutoTopicCreation: true,
    includeClusterAuthorizedOperations: false,
    includeTopicAuthorizedOperations: false,
  });
});

test('skips unknown tagged fields, and keeps a known one within its size', () => {
  expect(decodeHex(METADATA_RECORDS.BeginTransaction, 0, '02 09 02 ffff 00 02 02 74')).toEqual({ name: 't' });
  expect(failureOf(() => decodeHex(METADATA_RECORDS.BeginTransaction, 0, '01 00 01 02 74'))).toBe('KLAMM_MALFORMED');
});

test('rejects null where the version does not allow it', () => {
  expect(decodeHex(Metadata.request, 1, 'ffffffff').topics).toBeNull();
  expect(() => decodeHex(Metadata.request, 0, 'ffffffff')).toThrow('has a null in topics');
  expect(() => encoded(Metadata.request, 0, { topics: null })).toThrow('has no null in topics');
});

test('rejects a count beyond the bytes left, an endless varint and too many elements', () => {
  expect(() => decodeHex(Metadata.request, 1, '7fffffff')).toThrow('an array of 2147483647');
  expect(() => decodeHex(Metadata.request, 9, 'ffffffffff01')).toThrow('more than 32 bits');
  const many = encoded(DeleteTopics.request, 4, { topicNames: new Array(MAX_ELEMENTS_PER_MESSAGE + 1).fill('') });
  expect(() => decode(DeleteTopics.request, 4, new Reader(many))).toThrow('elements');
});

test('refuses to write a string that Kafka could not read', () => {
  const write = (length) => failureOf(() => encoded(DeleteTopics.request, 4, { topicNames: ['x'.repeat(length)] }));
  expect([write(32_767), write(32_768)]).toEqual(['none', 'KLAMM_STRING_TOO_LONG']);
});

test('counts a slice of a file in the length, and notes where its bytes belong', () => {
  const response = (records) => ({ responses: [{ topic: 't', partitions: [{ records }] }] });
  const slice = { sizeBytes: 300 };
  const records = Buffer.alloc(300, 7);
  const writer = new Writer();
  encode(Fetch.response, 12, response(slice), writer);
  const [{ at, slice: noted }] = writer.slices;
  expect(noted).toBe(slice);
  expect(Buffer.concat([writer.bytes.subarray(0, at), records, writer.bytes.subarray(at, writer.at)])).toEqual(
    encoded(Fetch.response, 12, response(records)),
  );
});

test('marks a null struct in a tag with 0, as Kafka does', () => {
  const fields = { inner: { tag: 0, nullableFrom: 0, type: { value: { type: 'int8' } } } };
  const layout = { name: 'Tagged', flexibleFrom: 0, fields };
  expect(encoded(layout, 0, { inner: null }).toString('hex')).toBe('01000100');
  expect(decodeHex(layout, 0, '01000100')).toEqual({ inner: null });
  expect(decodeHex(layout, 0, '010003010700')).toEqual({ inner: { value: 7 } });
});
