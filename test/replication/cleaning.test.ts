import { expect, test } from 'vitest';
import { writeInt64 } from '../../src/platform/bytes.ts';
import { whenReady } from '../../src/platform/disk/not-ready.ts';
import { reportCleaning } from '../../src/reports/explain/cleaning.ts';
import { viewPartition } from '../../src/reports/source/broker.ts';
import { appendAsFollower, checkedFollowerBatches } from '../../src/storage/log/append-as-follower.ts';
import { batchOf } from '../support/wire-batches.ts';
import { type Node, soon, startRig } from './rig.ts';

const compact = (node: Node) => node.broker.storage.compact(node.partition('t').stored);
const at = (offset: number, records: string, leaderEpoch = 0) => {
  const batch = batchOf(records);
  writeInt64(batch, 0, offset);
  batch.writeInt32BE(leaderEpoch, 12);
  return batch;
};

test('keeps a tombstone until every replica has cleaned past it, so that no deleted key comes back', async () => {
  const { rig, one, two, three } = await startRig({ 'cleanup.policy': 'compact', 'delete.retention.ms': 0 });
  await one.append('t', batchOf('gone=1 kept=1'));
  await rig.untilLevel('t');
  rig.cutOff(three);
  await rig.change('t', { isr: [1, 2] });
  for (const records of ['gone', 'kept=2', 'kept=3']) await one.append('t', batchOf(records));
  await soon('the follower', () => two.log('t').highWatermark === 5);
  for (const node of [one, two, one, two]) await compact(node);
  expect([await one.records('t'), await two.records('t')]).toEqual(['2:gone 4:kept=3', '2:gone 4:kept=3']);
  const view = await whenReady(() => viewPartition(one.partition('t').stored));
  expect(reportCleaning(view, one.broker.config.storage.cleaner, Date.now()).why).toContain('from offset 2 on are due');

  rig.reconnect(three);
  await soon('the copy', () => three.log('t').highWatermark === 5);
  expect(await three.records('t')).toBe('0:gone=1 1:kept=1 2:gone 4:kept=3');
  for (const node of [three, one, two]) {
    await soon(`the tombstone to leave ${node.id}`, async () => {
      await compact(node);
      return (await node.records('t')) === '4:kept=3';
    });
  }
});

test('applies retention on a follower', async () => {
  const settings = { 'log.initial.task.delay.ms': 0, 'log.retention.check.interval.ms': 10 };
  const { one, three } = await startRig({ 'internal.segment.bytes': 100, 'retention.bytes': 150 }, settings);
  for (let count = 0; count < 8; count++) await one.append('t', batchOf('a=1', Date.now()));
  await soon('the files to go', () => three.log('t').segments.first.baseOffset === 5);
});

test("rejects a leader's damaged or misplaced batch, and stops at a cut one or one from a later epoch", () => {
  const [first, second] = [at(5, 'a=1 b=2'), at(9, 'c=3')];
  const offsetsOf = (...parts: Buffer[]) =>
    checkedFollowerBatches(Buffer.concat(parts), 5, 0).map(({ header }) => header.baseOffset);
  expect(offsetsOf(first, second)).toEqual([5, 9]);
  for (let end = 0; end < second.length; end++) expect(offsetsOf(first, second.subarray(0, end))).toEqual([5]);
  expect(offsetsOf(first, at(7, 'c=3', 1))).toEqual([5]);
  expect(() => offsetsOf(first, at(6, 'c=3'))).toThrow('out of order');
  expect(() => offsetsOf(at(2, 'c=3'))).toThrow('out of order');
  expect(() => offsetsOf(first, Buffer.alloc(100))).toThrow('damaged header');
  second[second.length - 1] ^= 1;
  expect(() => offsetsOf(first, second)).toThrow('checksum');
});

test('copies across a gap that is wider than a segment can span', async () => {
  const { rig, one, two } = await startRig();
  const far = 2 ** 33;
  appendAsFollower(one.log('t'), checkedFollowerBatches(Buffer.concat([at(far, 'a=1'), at(2 * far, 'b=2')]), 0, 0));
  await one.append('t', batchOf('c=3'));
  await rig.untilLevel('t');
  await rig.crash(two);
  await rig.start(two);
  expect(await two.records('t')).toBe(`${far}:a=1 ${2 * far}:b=2 ${2 * far + 1}:c=3`);
});
