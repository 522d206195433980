import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AcceptLoss } from '../../src/protocol/own-messages.ts';
import { decodeSnapshot } from '../../src/storage/format/producer-snapshot.ts';
import { readCatalog } from '../../src/storage/remote/catalog.ts';
import { failWhere, fileOf } from '../storage/support.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { flipByte, Rig, TIERED } from './rig.ts';

const HOUR_MS = 3_600_000;
const state = async (rig: Rig) => ({
  start: await rig.broker.startOffset('t'),
  remote: rig.uploaded,
  local: rig.broker.baseOffsets('t'),
});

async function filled(topicSettings = {}, settings = {}) {
  const rig = await Rig.withTopic(topicSettings, settings);
  await rig.fill(17);
  await rig.rounds();
  return rig;
}

test('uploads closed segments at once, keeps them for local.retention.ms, and deletes them after retention.ms', async () => {
  const rig = await filled({ 'local.retention.bytes': -2, 'local.retention.ms': HOUR_MS, 'retention.ms': 3 * HOUR_MS });
  expect(await state(rig)).toEqual({ start: 0, remote: [0, 5, 10], local: [0, 5, 10, 15] });
  rig.clock.jump(HOUR_MS);
  await rig.rounds();
  // The active segment has rolled, so that it could go up.
  expect(await state(rig)).toEqual({ start: 0, remote: [0, 5, 10, 15], local: [17] });
  rig.clock.jump(2 * HOUR_MS);
  await rig.rounds();
  expect([await state(rig), rig.segmentObjects()]).toEqual([{ start: 17, remote: [], local: [17] }, []]);
});

test('counts a segment that is in both tiers once against retention.bytes', async () => {
  const rig = await filled({ 'local.retention.bytes': 1400, 'retention.bytes': 2400 });
  expect(await state(rig)).toEqual({ start: 5, remote: [5, 10], local: [10, 15] });
  expect((await rig.broker.fetch('t', 4)).errorCode).toBe(ErrorCode.OFFSET_OUT_OF_RANGE);
});

test('expires a tiered topic whose cleanup.policy is empty, as Kafka does', async () => {
  expect((await state(await filled({ 'cleanup.policy': '', 'retention.bytes': 1400 }))).start).toBe(10);
});

test('lets the local copy of a future-dated segment go by its file time', async () => {
  const rig = await Rig.withTopic({ 'local.retention.bytes': -1, 'local.retention.ms': 60_000 });
  await rig.broker.append('t', batchOf('a=1', rig.clock.wallMs() + HOUR_MS / 2));
  await rig.rounds(65);
  expect(await state(rig)).toEqual({ start: 0, remote: [0], local: [1] });
});

test.each([
  [7, [5, 10]],
  [16, []],
])('DeleteRecords to %i survives a kill, and reaches the store', async (start, remote) => {
  const rig = await filled();
  expect((await rig.broker.deleteRecords('t', start)).lowWatermark).toBe(start);
  await rig.start(rig.broker.machine.disk.kill());
  expect((await rig.broker.fetch('t', start - 1)).errorCode).toBe(ErrorCode.OFFSET_OUT_OF_RANGE);
  await rig.rounds();
  expect(await state(rig)).toEqual({ start, remote, local: [15] });
});

test('keeps everything local while the store fails, backs off, says so, and catches up', async () => {
  const rig = await Rig.withTopic({ 'retention.ms': 10_000 });
  await rig.rounds();
  failWhere(rig.store, /./);
  await rig.fill(17);
  rig.calls.length = 0;
  await rig.rounds(60);
  expect([await rig.broker.startOffset('t'), rig.broker.baseOffsets('t')]).toEqual([0, [0, 5, 10, 15]]);
  expect([rig.trouble, rig.broker.complaints]).toEqual([
    expect.stringContaining('EIO'),
    [expect.stringContaining('Uploads wait')],
  ]);
  expect(rig.calls.length).toBeLessThan(50);
  failWhere(rig.store, /^$/);
  await rig.rounds(8);
  expect([await state(rig), rig.trouble]).toEqual([{ start: 17, remote: [], local: [17] }, undefined]);
});

test('deletes what an unfinished upload left only after the grace period, and never a stranger', async () => {
  const rig = await Rig.withTopic({}, { 'klamm.remote.orphan.grace.ms': 60_000 });
  await rig.fill(6);
  let failures = 3;
  rig.store.before = (operation, path) => {
    if (operation === 'open' && path.includes('.manifest') && failures-- > 0) throw new Error('reset');
  };
  await rig.rounds();
  expect(rig.segmentObjects().sort()).toEqual(['0-5.indexes', '0-5.indexes', '0-5.log', '0-5.log', '0-5.manifest']);
  const stranger = rig.pathOf(0, '.log').replace(/[^/]+$/, 'README');
  writeFile(rig.store, stranger, 'mine');
  await rig.rounds(62);
  expect([rig.segmentObjects(), rig.objects().includes(stranger)]).toEqual([
    ['0-5.indexes', '0-5.log', '0-5.manifest'],
    true,
  ]);
});

test('uploads again what the store has lost while it is still local, before the local copy goes', async () => {
  const rig = await filled({ 'local.retention.bytes': -1 });
  const disk = await rig.stop();
  rig.store.remove(rig.pathOf(5, '.log'));
  await rig.start(disk);
  await rig.broker.configure('t', { 'local.retention.bytes': 1 });
  await rig.rounds();
  expect([await state(rig), rig.segmentObjects().length]).toEqual([{ start: 0, remote: [0, 5, 10], local: [15] }, 9]);
  expect(await fetchAllBatches(rig.broker, 't')).toHaveLength(17);
});

test('uploads and forgets nothing when it is pointed at the wrong store for a while', async () => {
  const rig = await filled();
  rig.store.makeDirectory('/store2');
  await rig.start(await rig.stop(), { 'klamm.remote.url': 'file:///store2' });
  await rig.broker.createTopic('new', TIERED);
  for (const topic of ['t', 'new']) await rig.fill(12, topic);
  await rig.rounds();
  expect([rig.trouble, rig.objects('/store2')]).toEqual([expect.stringContaining('KLAMM_REMOTE_EMPTY'), []]);
  await rig.start(await rig.stop());
  await rig.rounds();
  expect([(await fetchAllBatches(rig.broker, 't')).length, rig.trouble]).toEqual([29, undefined]);
  expect(await fetchAllBatches(rig.broker, 'new')).toHaveLength(12);
});

test('keeps its local copies when the store is emptied under it, and begins again once it is told to', async () => {
  const rig = await filled({ 'local.retention.bytes': -1 });
  for (const path of rig.objects()) rig.store.remove(path);
  await rig.rounds();
  await rig.broker.configure('t', { 'local.retention.bytes': 1 });
  await rig.rounds();
  expect([rig.broker.baseOffsets('t'), rig.objects()]).toEqual([[0, 5, 10, 15], []]);
  const ledger = /delete (\S+)\.$/.exec(rig.trouble)[1];
  const disk = await rig.stop();
  disk.remove(ledger);
  await rig.start(disk);
  await rig.rounds();
  expect([await state(rig), rig.trouble]).toEqual([{ start: 0, remote: [0, 5, 10], local: [15] }, undefined]);
});

test('a start removes what an interrupted download has left', async () => {
  const rig = await filled();
  const [disk, left] = [await rig.stop(), [`${fileOf(10, '.log')}.tmp`, `${fileOf(15, '.snapshot')}.tmp`]];
  for (const path of left) writeFile(disk, path, 'half');
  await rig.start(disk);
  expect(left.filter((path) => disk.stat(path))).toEqual([]);
});

test('touches nothing in the store for a log that has begun again', async () => {
  const rig = await filled();
  const [disk, before] = [await rig.stop(), rig.segmentObjects()];
  const dir = rig.pathOf(0, '.log').replace(/\/[^/]+$/, '');
  disk.remove('/data/t-0');
  // The loss is accepted while the objects are away.
  rig.store.rename(dir, '/away');
  await rig.start(disk);
  await rig.broker.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 17 });
  const later = await rig.stop();
  rig.store.rename('/away', dir);
  await rig.start(later);
  await rig.fill(22);
  await rig.rounds();
  expect([rig.segmentObjects(), rig.broker.baseOffsets('t')[0]]).toEqual([before, 0]);
  expect(rig.trouble).toContain('KLAMM_REMOTE_CONFLICT: From offset 0');
});

test('does not upload a damaged segment', async () => {
  const rig = await Rig.withTopic();
  await rig.fill(17);
  flipByte(rig.broker.machine.disk, fileOf(5, '.log'), 500);
  await rig.rounds();
  expect(await state(rig)).toEqual({ start: 0, remote: [0], local: [5, 10, 15] });
  expect(rig.trouble).toContain('00000000000000000005.log, byte 400: the checksum of the batch does not match');
});

test('rebuilds missing producer snapshots for the upload', async () => {
  const rig = await Rig.withTopic({ 'internal.segment.bytes': 100 });
  for (const producerId of [7, 8, 9])
    await rig.broker.append('t', batchOf('a=1', rig.clock.wallMs(), { producerId, producerEpoch: 0, baseSequence: 0 }));
  for (const offset of [1, 2]) rig.broker.machine.disk.remove(fileOf(offset, '.snapshot'));
  await rig.rounds();
  const { position } = readCatalog(rig.broker.machine.disk, '/data/t-0').segments[1].parts['.snapshot'];
  const snapshot = readFile(rig.store, rig.pathOf(1, '.indexes')).subarray(position);
  expect(decodeSnapshot(snapshot).map(({ id }) => id)).toEqual([7, 8]);
});

test('uploads, and so makes room, on a full disk', async () => {
  const rig = await Rig.withTopic();
  await rig.rounds();
  const release = rig.hang();
  await rig.fill(17);
  await rig.rounds();
  rig.broker.machine.disk.isFull = true;
  release();
  await rig.rounds();
  expect(await state(rig)).toEqual({ start: 0, remote: [0, 5, 10], local: [15] });
  await rig.start(rig.broker.machine.disk.kill());
  await rig.rounds();
  expect(await fetchAllBatches(rig.broker, 't')).toHaveLength(17);
});

test('holds uploads to remote.log.manager.copy.max.bytes.per.second', async () => {
  const rig = await Rig.withTopic({}, { 'remote.log.manager.copy.max.bytes.per.second': 100 });
  await rig.fill(17);
  await rig.rounds(25);
  expect(rig.uploaded).toEqual([0, 5]);
  await rig.rounds(7);
  expect(rig.uploaded).toEqual([0, 5, 10]);
});

test('with remote.log.copy.disable it serves what is there, uploads no more, and expires both tiers', async () => {
  const rig = await filled({ 'retention.ms': HOUR_MS });
  await rig.broker.configure('t', { 'remote.log.copy.disable': true, 'local.retention.bytes': -2 });
  await rig.fill(10);
  await rig.rounds();
  expect(await state(rig)).toEqual({ start: 0, remote: [0, 5, 10], local: [15, 20, 25] });
  expect(await fetchAllBatches(rig.broker, 't')).toHaveLength(27);
  rig.clock.jump(HOUR_MS);
  await rig.rounds();
  expect(await state(rig)).toEqual({ start: 27, remote: [], local: [27] });
});

test('turning it off moves the start to the local one and empties the store, and turning it on brings nothing back', async () => {
  const rig = await filled();
  const release = rig.hang();
  await rig.broker.configure('t', { 'remote.storage.enable': false, 'remote.log.delete.on.disable': true });
  expect(await rig.broker.startOffset('t')).toBe(15);
  await rig.broker.configure('t', { 'remote.storage.enable': true });
  release();
  await rig.fill(4);
  await rig.rounds();
  expect(await state(rig)).toEqual({ start: 15, remote: [15], local: [20] });
  await rig.broker.configure('t', { 'remote.storage.enable': false });
  await rig.rounds();
  expect([await rig.broker.startOffset('t'), rig.objects()]).toEqual([20, [expect.stringContaining('/owners/')]]);
});

test("deletes a topic's objects even after an outage and a kill, and not those of its successor", async () => {
  const rig = await filled();
  const release = rig.hang();
  await rig.broker.deleteTopic('t');
  await rig.broker.createTopic('t', TIERED);
  await rig.fill(6);
  const disk = rig.broker.machine.disk.kill();
  release();
  await rig.start(disk);
  await rig.rounds();
  expect([rig.uploaded, rig.objects().length]).toEqual([[0], 6]);
});

test('two clusters share a prefix and a topic name without harm', async () => {
  const one = await filled();
  const two = new Rig(one.clock, one.store);
  await two.start(undefined, { 'klamm.remote.orphan.grace.ms': 0 }, 99);
  await two.broker.createTopic('t', TIERED);
  await two.fill(12);
  await two.rounds();
  expect(await fetchAllBatches(two.broker, 't')).toHaveLength(12);
  await two.broker.deleteTopic('t');
  await two.rounds();
  expect([(await fetchAllBatches(one.broker, 't')).length, one.uploaded]).toEqual([17, [0, 5, 10]]);
});

test.each([
  [
    { 'retention.ms': 5, 'local.retention.ms': 6 },
    'Invalid value 6 for configuration local.retention.ms: Value must not be more than retention.ms property value: 5',
  ],
  [{ 'retention.bytes': 5, 'local.retention.bytes': -1 }, 'Value must not be -1 as retention.bytes value is set as 5.'],
  [{ 'remote.copy.lag.ms': -2 }, 'Invalid value -2 for configuration remote.copy.lag.ms: Value must be at least -1'],
  [
    { 'remote.copy.lag.ms': 6, 'local.retention.ms': 5 },
    'Invalid value 6 for configuration remote.copy.lag.ms: Value must not exceed local.retention.ms .effective value: 5.',
  ],
  [{ 'remote.copy.lag.bytes': 2 }, 'Value must not exceed local.retention.bytes .effective value: 1.'],
  [{ 'remote.log.copy.disable': true }, 'must be set to the identical value'],
  [{ 'remote.storage.enable': false }, 'It is invalid to disable remote storage without deleting remote data.'],
])('rejects %o', async (change, message) => {
  const { broker } = await Rig.withTopic();
  await expect(broker.configure('t', change)).rejects.toThrow(new RegExp(`error 40: .*${message}`));
});

test.each([
  [{ 'remote.copy.lag.ms': 10_000 }, [], [0, 5, 10]],
  [{ 'remote.copy.lag.ms': 10_000, 'remote.copy.lag.bytes': 1200 }, [0, 5], [0, 5, 10]],
  [{ 'remote.copy.lag.ms': 10_000, 'remote.copy.lag.bytes': 0 }, [0, 5, 10], [0, 5, 10]],
  [{ 'remote.copy.lag.ms': -1, 'local.retention.bytes': 1201 }, [0], [0]],
  [{ 'remote.copy.lag.ms': -1 }, [], []],
  [{ 'remote.copy.lag.bytes': 100_000 }, [0, 5, 10], [0, 5, 10]],
])('with %o uploads %j at once and %j in time', async (configs, atOnce, inTime) => {
  const rig = await Rig.withTopic({ 'local.retention.bytes': -2, ...configs });
  await rig.fill(16);
  await rig.rounds(9);
  expect(rig.uploaded).toEqual(atOnce);
  await rig.rounds(3);
  expect(rig.uploaded).toEqual(inTime);
  await rig.until(rig.broker.node.broker.tiers.uploadNow(rig.broker.stored('t').log));
  expect(rig.uploaded).toEqual([0, 5, 10]);
});
