import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { startKlamm } from '../support/broker-process.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { batchOf } from '../support/wire-batches.ts';
import { mountSmallDisk } from './small-disk.ts';

test('a real file system that fails takes its directory offline, and not the broker or its next start', async (context) => {
  const disk = mountSmallDisk('ext4', context);
  const broker = await startKlamm({ settings: { 'log.dirs': `${temporaryDir()},${disk.path}/data` } });
  context.onTestFinished(() => broker.close());
  await broker.createTopic('t', { 'flush.messages': 1 }, 2);
  disk.fail();
  for (let start = 0; start < 2; start++) {
    if (start > 0) await broker.restart();
    const rejected = await broker.produce('t', batchOf('a=1', Date.now()), { partition: 1 });
    expect(rejected.errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect(await broker.append('t', batchOf('a=1', Date.now()))).toBe(start);
    const { results } = await broker.send(DescribeLogDirs, 4, { topics: null });
    expect(results.map(({ errorCode }) => errorCode)).toEqual([ErrorCode.NONE, ErrorCode.KAFKA_STORAGE_ERROR]);
    expect(broker.output()).toContain(`KLAMM_DIRECTORY_OFFLINE: ${disk.path}/data is offline`);
  }
  expect(await broker.stop()).toBe(0);
});
