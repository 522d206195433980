import { describe, expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { systemError } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { afterPowerLosses, failWhere, startOn, startWithTopic, stop } from './support.ts';

const { KAFKA_STORAGE_ERROR, NONE } = ErrorCode;
const TWO = { 'log.dirs': '/good,/bad' };
const FLUSHED = { 'flush.messages': 1, 'retention.ms': -1 };

/** Partitions 0 and 2 are in /good, and 1 and 3 in /bad. Each has one record. */
async function startOnTwo() {
  const broker = await startOn(testMachine().disk, TWO);
  await broker.createTopic('t', FLUSHED, 4);
  for (const partition of [0, 1, 2, 3]) await broker.append('t', batchOf('a=1'), partition);
  return broker;
}

async function expectBadIsOffline(broker: MemoryBroker) {
  const codes = [NONE, KAFKA_STORAGE_ERROR, NONE, KAFKA_STORAGE_ERROR];
  for (const [partition, code] of codes.entries()) {
    expect((await broker.produce('t', batchOf('a=2'), { partition })).errorCode).toBe(code);
    expect((await broker.fetch('t', 0, { partition })).errorCode).toBe(code);
  }
  const { partitions } = (await broker.send(Metadata, 12, { topics: [{ name: 't' }] })).topics[0];
  expect(partitions.map(({ leaderId }) => leaderId)).toEqual([1, -1, 1, -1]);
  expect(partitions.map(({ offlineReplicas }) => offlineReplicas)).toEqual([[], [1], [], [1]]);
  const { results } = await broker.send(DescribeLogDirs, 4, { topics: null });
  expect(results.map(({ errorCode }) => errorCode)).toEqual([NONE, KAFKA_STORAGE_ERROR]);
  await broker.createTopic('new', {}, 3);
  expect([0, 1, 2].map((index) => broker.stored('new', index).directory.path)).toEqual(['/good', '/good', '/good']);
  expect(broker.complaints.filter((line) => /^KLAMM_DIRECTORY_OFFLINE: \/bad is offline/.test(line))).toHaveLength(1);
}

describe('a directory goes offline, and no other, until a restart', () => {
  const produce = (broker: MemoryBroker) => broker.produce('t', batchOf('lost=1'), { partition: 1 });
  test.each([
    ['a sync fails', /^sync \/bad.*log$/, 'EIO', produce],
    ['a sync finds no room', /^sync \/bad.*log$/, 'ENOSPC', produce],
    ['a write fails', /^write \/bad/, 'EIO', produce],
    ['its file system turns read-only', /^write \/bad/, 'EROFS', produce],
    ['a read fails', /^read \/bad/, 'EIO', (broker) => broker.fetch('t', 0, { partition: 1 })],
    ['a checkpoint is not synced', /^sync \/bad$/, 'EIO', (broker) => broker.machine.clock.advance(60_000)],
  ])('when %s', async (_, pattern, code, provoke) => {
    const broker = await startOnTwo();
    const { disk } = broker.machine;
    failWhere(disk, pattern, code);
    await provoke(broker);
    const touched: string[] = [];
    disk.before = (operation, path) => /^(write|sync|rename) \/bad/.test(`${operation} ${path}`) && touched.push(path);
    await expectBadIsOffline(broker);
    await broker.machine.clock.advance(600_000);
    const stopped = await stop(broker);
    expect(touched).toEqual([]);
    expect(['/good', '/bad'].map((path) => !!stopped.stat(`${path}/.kafka_cleanshutdown`))).toEqual([true, false]);
    expect(await (await startOn(stopped, TWO)).append('t', batchOf('a=2'), 3)).toBe(1);
  });

  test.each([/ \/bad/, /^sync \/bad$/, /^open \/bad\/rec/, /^list \/bad$/, /^read \/bad\/t-1\/.*log$/])(
    'at a start that fails to %s',
    async (at) => {
      const directoriesOf = ({ node }: MemoryBroker) =>
        node.broker.controller.image.topics.get('t').partitions.map(({ directories }) => directories);
      const first = await startOnTwo();
      const disk = await stop(first);
      failWhere(disk, at);
      const broker = await startOn(disk, TWO);
      await expectBadIsOffline(broker);
      expect(directoriesOf(broker)).toEqual(directoriesOf(first));
      expect(await (await startOn(await stop(broker), TWO)).append('t', batchOf('a=2'), 1)).toBe(1);
    },
  );
});

test('no change is acknowledged on the word of a metadata file that has failed a sync', async () => {
  const broker = await startOn(testMachine().disk, { 'log.dirs': '/bad,/good' });
  const { disk } = broker.machine;
  await broker.createTopic('t');
  disk.before = (operation, path) => {
    if (operation !== 'sync') return;
    disk.before = () => {};
    disk.forget(path);
    throw systemError('EIO', path);
  };
  await expect(broker.createTopic('refused')).rejects.toThrow('was not stored');
  await broker.createTopic('acknowledged');
  for (const after of afterPowerLosses(disk, 5)) {
    const { node } = await startOn(after, { 'log.dirs': '/bad,/good' });
    expect([...node.broker.replicas.byName.keys()]).toEqual(['t', 'acknowledged']);
  }
});

test('a lack of descriptors takes nothing offline', async () => {
  const broker = await startWithTopic(FLUSHED);
  failWhere(broker.machine.disk, /^open .*log$/, 'EMFILE');
  expect((await broker.produce('t', batchOf('a=1'))).errorCode).toBe(KAFKA_STORAGE_ERROR);
  broker.machine.disk.before = () => {};
  await broker.append('t', batchOf('a=2'));
  expect(await readShorthand(broker, 't')).toBe('0:a=2');
});

test('with every directory offline, a new topic is rejected with the cause, and an old one can be deleted', async () => {
  const broker = await startWithTopic(FLUSHED);
  failWhere(broker.machine.disk, /^sync .*t-0/);
  await broker.produce('t', batchOf('a=1'));
  await expect(broker.createTopic('u')).rejects.toThrow(/error 56: No log directory is open. \/data is offline/);
  await broker.deleteTopic('t');
  expect((await startOn(await stop(broker))).stored('t')).toBeUndefined();
});
