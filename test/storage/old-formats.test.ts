// Message formats v0 and v1 on the disk, through a whole broker.
import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import { batchOf, codecIn, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';
import { fileOf, MARKER, namesIn, startOn, startWithTopic, stop } from './support.ts';

const record = (offset, key, value, timestamp = -1) => ({ offset, key, value, timestamp });

const SEGMENTS = {
  0: [
    legacyMessage(0, record(0, 'a', '0')),
    legacyWrapper(0, 'lz4', [record(1, 'b', '1'), record(2, 'a', '2')]),
    legacyMessage(0, record(3, null, null)),
  ],
  4: [
    legacyMessage(1, record(4, 'c', '4', 400)),
    legacyWrapper(1, 'gzip', [record(5, 'b', '5', 900), record(6, 'd', '6', 600), record(7, 'd', '7', 700)]),
  ],
  8: [batchOf('e=8', 800, { baseOffset: 8, leaderEpoch: 0 }), legacyMessage(1, record(9, 'c', null, 850))],
};
const ALL = '0:a=0 1:b=1 2:a=2 3:~ 4:c=4 5:b=5 6:d=6 7:d=7 8:e=8 9:c';

/** The topic `t` holds those segments, with no index and no clean marker. */
async function oldDisk(settings = {}) {
  const disk = await stop(await startWithTopic({ 'retention.ms': -1, 'index.interval.bytes': 0, ...settings }));
  for (const path of [MARKER, fileOf(0, '.index'), fileOf(0, '.timeindex')]) disk.remove(path);
  for (const [offset, batches] of Object.entries(SEGMENTS))
    writeFile(disk, fileOf(+offset, '.log'), Buffer.concat(batches));
  return disk;
}

test('recovers old messages, serves them as they lie, and appends after them', async () => {
  const recovered = await startOn(await oldDisk());
  expect(await fetchAllBatches(recovered, 't')).toEqual(Object.values(SEGMENTS).flat());
  expect((await recovered.fetch('t', 6)).records).toEqual(SEGMENTS[4][1]);
  const restarted = await startOn(await stop(recovered));
  expect(await restarted.append('t', batchOf('f=10'))).toBe(10);
  expect(await readShorthand(restarted, 't')).toBe(`${ALL} 10:f=10`);
  expect([...recovered.complaints, ...restarted.complaints]).toEqual([]);
});

test('finds records by time inside a compressed message, and none that is deleted', async () => {
  const broker = await startOn(await oldDisk());
  const find = async (time) => (await broker.listOffset('t', time)).offset;
  expect(await Promise.all([0, 401, 900, 901, Time.maxTimestamp].map(find))).toEqual([4, 5, 5, -1, 5]);
  await broker.deleteRecords('t', 6);
  expect(await Promise.all([0, 601, Time.maxTimestamp].map(find))).toEqual([6, 7, 9]);
});

test('ends the log at an old message whose checksum is wrong, and keeps the bytes', async () => {
  const disk = await oldDisk();
  const bytes = readFile(disk, fileOf(8, '.log'));
  bytes[bytes.length - 5] ^= 1;
  writeFile(disk, fileOf(8, '.log'), bytes);
  expect(await (await startOn(disk)).endOffset('t')).toBe(9);
  expect(namesIn(disk, '/data/t-0/set-aside')).toHaveLength(1);
});

test('compaction leaves v2 batches with the same codecs, offsets and times', async () => {
  const broker = await startOn(await oldDisk({ 'cleanup.policy': 'compact' }));
  await broker.node.broker.storage.compact(broker.stored('t'));
  expect(await readShorthand(broker, 't')).toBe('2:a=2 5:b=5 7:d=7 8:e=8 9:c');
  const batches = await fetchAllBatches(broker, 't');
  expect(batches.map((batch) => `${readHeader(batch, 0).magic} ${codecIn(batch)}`)).toEqual(
    ['lz4', 'gzip', 'none', 'none'].map((codec) => `2 ${codec}`),
  );
  expect(batches.flatMap(readRecords).map(({ timestamp }) => timestamp)).toEqual([-1, 900, 700, 800, 850]);
});
