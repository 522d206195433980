// A remote part that cannot be read gives an error, and never passes for a shorter log.
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AcceptLoss } from '../../src/protocol/own-messages.ts';
import { startOn } from '../storage/support.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { Rig, TIERED } from './rig.ts';

const CATALOG = '/data/t-0/remote-segments.json';
const FAILS = ErrorCode.KAFKA_STORAGE_ERROR;

async function filled() {
  const rig = await Rig.withTopic();
  await rig.fill(17);
  await rig.rounds();
  return rig;
}

/** The error of a fetch from each segment. */
async function errorCodes(broker) {
  const codes: number[] = [];
  for (const offset of [0, 5, 10, 15]) codes.push((await broker.fetch('t', offset)).errorCode);
  return codes;
}

test.each([
  ['the oldest segment', /\/0+-0+5-/, [FAILS, 0, 0, 0], 'offsets 0 to 4', 5],
  ['one in the middle', /\/0+5-0+10-/, [0, FAILS, 0, 0], 'offsets 5 to 9', 10],
  ['the newest', /\/0+10-0+15-/, [0, 0, FAILS, 0], 'offsets 10 to 14', 15],
  ['all of the partition', /\/0\/|progress/, [FAILS, FAILS, FAILS, 0], 'offsets 0 to 14', 15],
])('passes over nothing when the catalog is lost along with %s', async (_, lost, codes, offsets, endOffset) => {
  const rig = await filled();
  const disk = await rig.stop();
  disk.remove(CATALOG);
  for (const path of rig.objects()) if (lost.test(path)) rig.store.remove(path);
  await rig.start(disk);
  await rig.rounds();
  expect([await rig.broker.startOffset('t'), await errorCodes(rig.broker)]).toEqual([0, codes]);
  expect(rig.trouble).toContain(`has lost ${offsets}`);
  const search = async (time: number) => (await rig.broker.listOffset('t', time, { version: 11 })).errorCode;
  expect([await search(rig.clock.wallMs()), await search(-3)]).toEqual([FAILS, FAILS]);

  await rig.broker.deleteRecords('t', endOffset);
  await rig.rounds();
  expect([rig.trouble, await search(0)]).toEqual([undefined, 0]);
  expect(await fetchAllBatches(rig.broker, 't')).toHaveLength(17 - endOffset);
});

test('with remote storage off, fails the reads of the remote part, and remembers what is deleted meanwhile', async () => {
  const rig = await filled();
  const broker = await startOn(await rig.stop());
  expect(broker.complaints).toEqual([expect.stringContaining('reads of its remote part fail')]);
  expect([await broker.startOffset('t'), await errorCodes(broker)]).toEqual([0, [FAILS, FAILS, FAILS, 0]]);
  expect((await broker.listOffset('t', 0)).errorCode).toBe(FAILS);
  expect((await broker.deleteRecords('t', 7)).lowWatermark).toBe(7);
  await rig.start(broker.machine.disk.kill());
  await rig.rounds();
  expect([(await fetchAllBatches(rig.broker, 't')).length, rig.uploaded]).toEqual([10, [5, 10]]);
});

test('with remote storage off and no catalog, does not take the local start for the start', async () => {
  const disk = await (await filled()).stop();
  disk.remove(CATALOG);
  const broker = await startOn(disk);
  expect([(await broker.listOffset('t', -2)).errorCode, await errorCodes(broker)]).toEqual([
    FAILS,
    [FAILS, FAILS, FAILS, 0],
  ]);
});

test('sees no loss in what retention took before the topic was tiered', async () => {
  const rig = await Rig.withTopic({ 'remote.storage.enable': false, 'retention.bytes': 1 });
  await rig.fill(17);
  await rig.rounds();
  const release = rig.hang();
  await rig.broker.configure('t', { ...TIERED, 'retention.bytes': -1 });
  await rig.start(rig.broker.machine.disk.kill());
  expect(await rig.broker.startOffset('t')).toBe(15);
  release();
  await rig.fill(5);
  await rig.rounds();
  expect([await rig.broker.startOffset('t'), rig.uploaded, rig.trouble]).toEqual([15, [15], undefined]);
});

const acceptLoss = async (broker) =>
  (await broker.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 1000 })).errorCode;

function filesUnder(disk: MemoryDisk, dir: string): [string, Buffer][] {
  return disk.list(dir).flatMap(({ name, isDirectory }) => {
    const path = `${dir}/${name}`;
    return isDirectory ? filesUnder(disk, path) : [[path, readFile(disk, path)]];
  });
}

test.each(['lost', 'from an old backup'])(
  'a log that is %s goes on from all that the right store has',
  async (fault) => {
    const rig = await Rig.withTopic({ 'local.retention.bytes': -1 });
    await rig.fill(7);
    await rig.rounds();
    let disk = await rig.stop();
    const backup = filesUnder(disk, '/data');
    await rig.start(disk);
    await rig.fill(10);
    await rig.rounds();
    disk = await rig.stop();
    disk.remove('/data/t-0');
    for (const [path, bytes] of fault === 'lost' ? [] : backup) {
      disk.makeDirectory(dirname(path));
      writeFile(disk, path, bytes);
    }
    await rig.start(disk);
    await rig.rounds();
    await expect(rig.fill(1)).rejects.toThrow('klamm accept-loss');

    rig.store.makeDirectory('/store2');
    const withoutStore = await startOn(await rig.stop());
    expect(await acceptLoss(withoutStore)).toBe(FAILS);
    await rig.start(withoutStore.machine.disk.kill(), { 'klamm.remote.url': 'file:///store2' });
    expect(await acceptLoss(rig.broker)).toBe(FAILS);

    await rig.start(await rig.stop());
    expect(await acceptLoss(rig.broker)).toBe(0);
    await rig.broker.configure('t', { 'local.retention.bytes': 1 });
    await rig.fill(6);
    await rig.rounds();
    expect([rig.trouble, rig.uploaded, rig.broker.baseOffsets('t')]).toEqual([undefined, [0, 5, 10, 15, 1000], [1005]]);
    const sizes = (await fetchAllBatches(rig.broker, 't')).map(({ length }) => length);
    expect(sizes.filter((size) => size === 200)).toHaveLength(21);
  },
);
