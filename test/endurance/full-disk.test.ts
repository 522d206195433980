import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { describe, expect, type TestContext, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { commitOffset } from './promises.ts';
import { mountSmallDisk } from './small-disk.ts';

const { KAFKA_STORAGE_ERROR, NONE } = ErrorCode;
const CONFIGS = {
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 50,
  'log.segment.delete.delay.ms': 0,
  'log.segment.bytes': 1 << 20,
  'offsets.topic.num.partitions': 1,
};
const batch = () => batchOf(`k=${'x'.repeat(100_000)}`, Date.now());

describe.each(['tmpfs', 'ext4'] as const)('a full %s', (type) => {
  async function startOnSmallDisk(context: TestContext) {
    const disk = mountSmallDisk(type, context);
    const broker = await startKlamm({ directory: `${disk.path}/data`, settings: CONFIGS });
    context.onTestFinished(() => broker.close());
    for (const topic of ['t', 'u']) await broker.createTopic(topic);
    for (let count = 0; count < 25; count++) await broker.append('u', batch());
    return { disk, broker };
  }

  const expectRejected = async (broker: BrokerProcess) =>
    expect((await broker.produce('t', batch())).errorCode).toBe(KAFKA_STORAGE_ERROR);
  const untilAccepted = (broker: BrokerProcess) =>
    until('room', async () => {
      const response = await broker.produce('t', batch());
      return response.errorCode === NONE && response;
    });

  test('rejects records, serves, restarts, deletes, and resumes by itself', async (context) => {
    const { disk, broker } = await startOnSmallDisk(context);
    expect(await commitOffset(broker, 't', 0)).toBe(NONE);
    let count = 0;
    while ((await broker.produce('t', batch())).errorCode === NONE) count++;
    expect(count).toBeGreaterThan(30);
    const fillUp = async () => {
      // A checkpoint that is being replaced gives a block back.
      await until('a full disk', () => disk.fill() ?? disk.freeBlocks() === 0);
      await expectRejected(broker);
    };
    await fillUp();
    expect(broker.output()).toContain('data is full. Records are rejected');
    // More than the last block of the log has room for.
    for (let offset = 1; offset < 60; offset++) expect(await commitOffset(broker, 't', offset)).toBe(NONE);

    for (const stop of ['kill', 'stop'] as const) {
      await broker[stop]();
      expect(existsSync(`${broker.directory}/.kafka_cleanshutdown`)).toBe(stop === 'stop');
      disk.fill();
      await broker.start();
      await fillUp();
      expect(await fetchAllBatches(broker, 't')).toHaveLength(count);
    }

    expect(await broker.deleteRecords('t', 1)).toMatchObject({ errorCode: NONE, lowWatermark: 1 });
    await fillUp();
    await broker.deleteTopic('u');
    expect((await untilAccepted(broker)).baseOffset).toBe(count);
    await until('the deletion', () => !readdirSync(broker.directory).some((name) => name.startsWith('u-')));

    await fillUp();
    await broker.configure('t', { 'retention.bytes': 1 << 20 });
    expect((await untilAccepted(broker)).baseOffset).toBe(count + 1);
    expect(await broker.startOffset('t')).toBeGreaterThan(1);
    expect(broker.output()).not.toContain('offline');
  });

  test.for(['its reserve', 'no reserve'])('with %s serves a log whose tail is torn', async (reserve, context) => {
    const { disk, broker } = await startOnSmallDisk(context);
    for (let count = 0; count < 3; count++) await broker.append('t', batch());
    await broker.kill();
    const path = `${broker.directory}/t-0/${'0'.repeat(20)}.log`;
    const [goodBytes, torn] = [statSync(path).size, batch().subarray(0, 50_000)];
    appendFileSync(path, torn);
    if (reserve === 'no reserve') rmSync(`${broker.directory}/.klamm-reserve`);
    disk.fill();
    await broker.start();
    expect(await fetchAllBatches(broker, 't')).toHaveLength(3);
    await expectRejected(broker);
    expect(statSync(path).size).toBe(goodBytes + (reserve === 'no reserve' ? torn.length : 0));

    disk.free();
    expect((await untilAccepted(broker)).baseOffset).toBe(3);
    const [, keptPath] = /what was cut is in (\S+\.damaged)/.exec(broker.output());
    expect(readFileSync(keptPath).equals(torn)).toBe(true);
    await broker.kill();
    await broker.start();
    expect(await fetchAllBatches(broker, 't')).toHaveLength(4);
  });
});
