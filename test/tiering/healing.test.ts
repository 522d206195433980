import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AcceptLoss, DescribeLosses } from '../../src/protocol/own-messages.ts';
import { readHeader } from '../../src/record/header.ts';
import { fileOf } from '../storage/support.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { flipByte, Rig } from './rig.ts';

/** Segments begin at 0, 5 and 10, and the first two are in both tiers. */
async function uploaded(settings = { 'local.retention.bytes': -2 }) {
  const rig = await Rig.withTopic(settings);
  await rig.fill(14);
  await rig.rounds();
  expect(rig.uploaded).toEqual([0, 5]);
  return { rig, batches: await fetchAllBatches(rig.broker, 't'), disk: await rig.stop() };
}

test('a damaged local segment is healed from the store once a read has found it', async () => {
  const { rig, batches, disk } = await uploaded();
  flipByte(disk, fileOf(5, '.log'), 300);
  await rig.start(disk);
  expect((await rig.broker.fetch('t', 6)).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  await rig.rounds();
  expect(await fetchAllBatches(rig.broker, 't')).toEqual(batches);
  await rig.fill(5);
  await rig.rounds();
  expect([rig.uploaded, rig.trouble]).toEqual([[0, 5, 10], undefined]);
});

test('a crash at any step of healing leaves a log that is healed at the next start', async () => {
  let crashes = 0;
  for (let step = 0; crashes === step; step++) {
    const { rig, batches, disk } = await uploaded();
    disk.remove(fileOf(0, '.log'));
    flipByte(disk, fileOf(5, '.log'), 300);
    disk.sync('/data/t-0');
    disk.sync(fileOf(5, '.log'));
    await rig.start(disk);
    await rig.broker.fetch('t', 6);
    let [left, after] = [step, undefined];
    disk.before = (operation) => {
      if (/write|sync|rename|remove/.test(operation) && left-- === 0) after = disk.losePower(seededRandom(step));
    };
    await rig.rounds();
    if (after) {
      crashes++;
      await rig.start(after);
      await rig.broker.fetch('t', 6);
      await rig.rounds();
    }
    expect(await fetchAllBatches(rig.broker, 't'), `step ${step}`).toEqual(batches);
  }
  expect(crashes).toBeGreaterThan(10);
});

test('a partition whose directory is gone goes on with all that the store has, once the loss is accepted', async () => {
  const { rig, batches, disk } = await uploaded({ 'local.retention.bytes': 1 });
  disk.remove('/data/t-0');
  const broker = await rig.start(disk);
  await rig.rounds();
  const { replicas } = await broker.client.send(DescribeLosses, 0, {});
  expect(replicas).toMatchObject([{ topic: 't', endOffset: 10, reachedOffset: 14 }]);
  const { errorCode } = await broker.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 100 });
  expect([errorCode, await broker.append('t', batchOf('a=1', rig.clock.wallMs()))]).toEqual([0, 100]);
  await rig.rounds();
  const served = await fetchAllBatches(broker, 't');
  expect(served.slice(0, 10)).toEqual(batches.slice(0, 10));
  expect(served.slice(10).map((batch) => readHeader(batch, 0).lastOffset)).toEqual([100]);
  expect([rig.uploaded, rig.trouble]).toEqual([[0, 5, 10], undefined]);
});
