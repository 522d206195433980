import { expect, type TestContext, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { startKlamm } from '../support/broker-process.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { commitOffset } from './promises.ts';
import { mountSmallDisk } from './small-disk.ts';

const ROUNDS = 30;

/** Gives how many batches each partition has, and the committed offset, after a loss of power on a real ext4. */
async function survivorsOf(context: TestContext, partitionCount: number, { portable = false, more = {} } = {}) {
  const disk = mountSmallDisk('ext4', context);
  const settings = { 'offsets.topic.num.partitions': 1, 'klamm.log.dir.reserve.bytes': 0, ...more };
  const broker = await startKlamm({ directory: `${disk.path}/data`, settings, portable });
  context.onTestFinished(() => broker.close());
  await broker.createTopic('t', { 'internal.segment.bytes': 40_000 }, partitionCount);
  expect(await commitOffset(broker, 't', 7)).toBe(ErrorCode.NONE);
  const partitions = Array.from({ length: partitionCount }, (_, index) => index);
  for (let round = 0; round < ROUNDS; round++) {
    const partitionData = partitions.map((index) => ({ index, records: batchOf(`k=${'x'.repeat(3000)}`, Date.now()) }));
    const { responses } = await broker.send(Produce, 9, {
      acks: -1,
      timeoutMs: 30_000,
      topicData: [{ name: 't', partitionData }],
    });
    expect(responses[0].partitionResponses.filter(({ errorCode }) => errorCode)).toEqual([]);
  }
  await broker.kill();

  const next = await startKlamm({ directory: `${disk.afterPowerCut()}/data`, settings });
  context.onTestFinished(() => next.close());
  const counts = await Promise.all(partitions.map(async (index) => (await fetchAllBatches(next, 't', index)).length));
  const { topics } = await until('the group', async () => {
    const response = await next.send(OffsetFetch, 7, { groupId: 'g', topics: [{ name: 't', partitionIndexes: [0] }] });
    return response.errorCode === ErrorCode.NONE && response;
  });
  return { counts, committedOffset: topics[0].partitions[0].committedOffset };
}

test.for([
  ['one partition', 1, false],
  ['partitions that share their syncs', 16, false],
  ['partitions on the portable path', 16, true],
] as const)('a loss of power takes nothing that was acknowledged for %s', async ([, count, portable], context) => {
  const survivors = await survivorsOf(context, count, { portable });
  expect(survivors).toEqual({ counts: Array(count).fill(ROUNDS), committedOffset: 7 });
});

test('with write caching, the same loss of power takes the end', async (context) => {
  const { counts } = await survivorsOf(context, 1, { more: { 'klamm.write.caching': true } });
  expect(counts[0]).toBeLessThan(ROUNDS);
});
