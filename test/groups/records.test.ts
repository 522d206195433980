import { expect, test } from 'vitest';
import { type Change, encodeChanges, readGroupRecord } from '../../src/coordinator/group/records.ts';
import { encode } from '../../src/protocol/codec.ts';
import { LegacyOffsetCommitKey, LegacyOffsetCommitValue } from '../../src/protocol/group-records.ts';
import { Writer } from '../../src/protocol/writer.ts';

const key = Buffer.from('000500016700016d', 'hex');
/** Up to the tagged fields: the client `c` on `h`, subscribed to `t`. */
const UNTAGGED = '0000' + '0000' + '0263' + '0268' + '020274' + '01' + '000493e0' + '00';

test("reads and writes a member's record as Kafka does", () => {
  const value = Buffer.from(`${UNTAGGED}01000100`, 'hex');
  const record = readGroupRecord(key, value);
  expect(record?.value).toMatchObject({
    subscribedTopicNames: ['t'],
    rebalanceTimeoutMs: 300_000,
    classicMemberMetadata: null,
  });
  expect(encodeChanges([record as Change])).toEqual([{ key, value }]);
});

test('knows a classic member in a group of both protocols', () => {
  const value = Buffer.from(`${UNTAGGED}010007010000afc80100`, 'hex');
  expect(readGroupRecord(key, value)?.value).toMatchObject({ classicMemberMetadata: { sessionTimeoutMs: 45_000 } });
});

test('reads an offset in the oldest format', () => {
  const [key, value] = [new Writer(), new Writer()];
  for (const writer of [key, value]) writer.int16(0);
  encode(LegacyOffsetCommitKey, 0, { group: 'g', topic: 't', partition: 1 }, key);
  encode(LegacyOffsetCommitValue, 0, { offset: 7, commitTimestamp: 9 }, value);
  expect(readGroupRecord(key.toBuffer(), value.toBuffer())).toMatchObject({
    kind: 'offset',
    key: { group: 'g', topic: 't', partition: 1 },
    value: { offset: 7, leaderEpoch: -1, commitTimestamp: 9, expireTimestamp: -1 },
  });
});

test('gives up on a batch that repeats a long group id too often', () => {
  const change: Change = { kind: 'classic', key: { group: 'g'.repeat(32_000) }, value: null };
  expect(() => encodeChanges(Array(100_000).fill(change))).toThrow('The change takes more than');
});

test.each([
  [8, 3],
  [11, 4],
])('at metadata level %i an offset is written in version %i, which that Kafka reads', (level, version) => {
  const change = { kind: 'offset', key: { group: 'g', topic: 't', partition: 0 }, value: { offset: 7 } } as const;
  const [{ key, value }] = encodeChanges([change], level);
  expect(value.readInt16BE(0)).toBe(version);
  expect(readGroupRecord(key, value)).toMatchObject(change);
});
