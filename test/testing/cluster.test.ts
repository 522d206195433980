import { execFile } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { promisify } from 'node:util';
import type { BrokerLogEntry } from 'klamm';
import { startTestCluster, type TestCluster } from 'klamm/testing';
import { expect, test } from 'vitest';
import { readSegment } from '../../src/library/log/entry.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { until } from '../support/until.ts';
import { ROOT } from '../support/user-project.ts';
import { batchOf } from '../support/wire-batches.ts';
import { COMPACTED, consumerOf, PATIENT, producerOf, recordsOf, shorthandIn, startCluster, wireTo } from './support.ts';

const isrOf = async (cluster: TestCluster, topic: string) => (await cluster.partitions(topic))[0].isr.toSorted();
const othersThan = (id: number) => [1, 2, 3].filter((each) => each !== id);

/** What each broker's files hold of a topic's first partition. */
const filesOf = (cluster: TestCluster, topic: string) =>
  Promise.all(
    cluster.brokers.map(async ({ directory }) => {
      const words = [];
      const dir = `${directory}/${topic}-0`;
      for (const name of readdirSync(dir).filter((each) => each.endsWith('.log')))
        for await (const { key, value } of readSegment(`${dir}/${name}`))
          words.push(value ? `${key}=${value}` : `${key}`);
      return words.join(' ');
    }),
  );

test('a KafkaJS program kills a leader and loses nothing, with an empty PATH', async () => {
  const program = `${ROOT}test/testing/kill-leader.js`;
  const { stdout } = await promisify(execFile)(process.execPath, [program], { env: { PATH: '' } });
  expect(JSON.parse(stdout)).toMatchObject({ acknowledged: 200, lost: 0, repeated: 0 });
});

test('a broker that is killed recovers its logs, and one that is stopped need not', async () => {
  const log: BrokerLogEntry[] = [];
  const cluster = await startCluster({ topics: ['t'], onLog: (entry) => log.push(entry) });
  await cluster.produce('t', recordsOf('a=1'));
  for (const how of ['stop', 'kill'] as const) {
    const broker = cluster.broker(await cluster.leaderOf('t'));
    await broker[how]();
    await expect(wireTo(broker)).rejects.toThrow('nothing listens there');
    expect(existsSync(`${broker.directory}/.kafka_cleanshutdown`)).toBe(how === 'stop');
    expect(await isrOf(cluster, 't')).toEqual(othersThan(broker.id));
    await cluster.produce('t', recordsOf(`${how}=1`));
    await broker.start();
    expect(await isrOf(cluster, 't')).toEqual([1, 2, 3]);
  }
  expect(await filesOf(cluster, 't')).toEqual(Array(3).fill('a=1 stop=1 kill=1'));
  expect(new Set(log.map(({ nodeId }) => nodeId))).toEqual(new Set([1, 2, 3]));
  expect(log.filter(({ level }) => level === 'error')).toEqual([]);
  await cluster.close();
  expect(existsSync(cluster.broker(1).directory)).toBe(false);
});

test('an isolated leader takes writes with acks=1 only, and gives them up when it is healed', async () => {
  const cluster = await startCluster({ topics: { t: { records: recordsOf('a=1') } } });
  const old = cluster.broker(await cluster.leaderOf('t'));
  const wire = await wireTo(old);
  await old.isolate();
  expect(await isrOf(cluster, 't')).toEqual(othersThan(old.id));
  expect((await wire.produce('t', batchOf('lost=1'), { acks: 1 })).errorCode).toBe(0);
  const unacknowledged = wire.produce('t', batchOf('never=1'), { acks: -1 });
  await cluster.produce('t', recordsOf('b=1'));
  await old.heal();
  expect((await unacknowledged).errorCode).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  expect(await filesOf(cluster, 't')).toEqual(Array(3).fill('a=1 b=1'));
});

test('writes need two brokers, and a crash of all keeps records, offsets and ages', async () => {
  const cluster = await startCluster({ topics: { t: { records: recordsOf('a=1 b=1') } } });
  await cluster.setOffsets('g', [{ topic: 't', offset: 1 }]);
  await cluster.advanceTime('4d');
  await cluster.restart({ crash: true });
  expect(await shorthandIn(cluster, 't')).toBe('a=1 b=1');
  expect(await cluster.readOffsets('g')).toEqual([{ topic: 't', partition: 0, offset: 1 }]);
  await cluster.advanceTime('4d');
  expect(await filesOf(cluster, 't')).toEqual(['', '', '']);

  await cluster.broker(1).kill();
  await cluster.broker(2).isolate();
  await expect(cluster.produce('t', recordsOf('c=1'))).rejects.toThrow('min.insync.replicas');
  await cluster.broker(3).stop();
  await expect(cluster.read('t')).rejects.toMatchObject({ code: 'KLAMM_BROKER_DOWN' });
  await cluster.reset();
  expect([await isrOf(cluster, 't'), await cluster.readOffsets('g')]).toEqual([[1, 2, 3], []]);
  expect(await shorthandIn(cluster, 't')).toBe('a=1 b=1');
});

test('time passes on every replica, and on one that was down', async () => {
  const aged = { config: { 'klamm.retention.max.ms': 86_400_000 } };
  const cluster = await startCluster({ topics: { users: COMPACTED, events: {}, aged } });
  await cluster.produce('users', recordsOf('a=1 b=1 a b=2'));
  await cluster.produce('aged', recordsOf('a=1'));
  await cluster.compact('users');
  expect(await filesOf(cluster, 'users')).toEqual(Array(3).fill('a b=2'));
  await cluster.advanceTime('1d1s');
  expect(await filesOf(cluster, 'users')).toEqual(Array(3).fill('b=2'));
  expect(await filesOf(cluster, 'aged')).toEqual(['', '', '']);

  await cluster.produce('events', recordsOf('old=1'));
  const away = cluster.broker(await cluster.leaderOf('events'));
  await away.kill();
  await cluster.advanceTime('4d');
  await cluster.produce('events', recordsOf('new=1'));
  await away.start();
  for (const id of othersThan(away.id)) {
    await cluster.broker(id).stop();
    await cluster.broker(id).start();
  }
  expect(await cluster.leaderOf('events')).toBe(away.id);
  await cluster.advanceTime('4d');
  expect(await shorthandIn(cluster, 'events')).toBe('new=1');
});

test('a replica that was away for a compaction is compacted by the next jump', async () => {
  const cluster = await startCluster({ topics: { users: { ...COMPACTED, records: recordsOf('a=1 a=2') } } });
  await cluster.broker(3).kill();
  await cluster.advanceTime('1d');
  await cluster.broker(3).start();
  expect(await filesOf(cluster, 'users')).toEqual(['a=2', 'a=2', 'a=1 a=2']);
  await cluster.advanceTime(0);
  expect(await filesOf(cluster, 'users')).toEqual(Array(3).fill('a=2'));
});

test('a group and a transaction go on when the coordinator is killed', async () => {
  const cluster = await startCluster({ topics: { t: { partitions: 3, records: recordsOf('a=1 b=2 c=3') } } });
  const { consumer } = await consumerOf(cluster, 'g', 't');
  await cluster.waitForGroup('g', PATIENT);
  await consumer.disconnect();
  await cluster.broker(await cluster.coordinatorOf('g')).kill();
  const { seen } = await consumerOf(cluster, 'g', 't');
  const transaction = await (await producerOf(cluster, { transactionalId: 'x' })).transaction();
  await transaction.send({ topic: 't', messages: recordsOf('d=4') });
  await transaction.commit();
  await cluster.read('t', { atLeast: 4, ...PATIENT });
  await cluster.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['4']);
});

test('faults spare replication, and can name a broker', async () => {
  const cluster = await startCluster({ topics: ['t'] });
  const leader = await cluster.leaderOf('t');
  const [follower] = othersThan(leader);
  const fetches = await cluster.injectFault({ request: 'Fetch', drop: 'before', times: Infinity });
  const elsewhere = await cluster.injectFault({ request: 'Produce', drop: 'before', broker: follower });
  expect((await (await wireTo(cluster.broker(leader))).produce('t', batchOf('a=1'), { acks: -1 })).errorCode).toBe(0);
  expect([await fetches.hits(), await elsewhere.hits()]).toEqual([0, 0]);

  const full = await cluster.fillDisk({ broker: follower });
  await cluster.produce('t', recordsOf('b=1'));
  expect(await isrOf(cluster, 't')).toEqual(othersThan(follower));
  await full.remove();
  await until('the follower to catch up', async () => (await isrOf(cluster, 't')).length === 3);
});

test('a small cluster replicates as far as it can, and mistakes are named', async () => {
  const cluster = await startCluster({ brokers: 2, topics: { t: {}, single: { replicationFactor: 1 } } });
  expect(await isrOf(cluster, 't')).toEqual([1, 2]);
  await cluster.broker(await cluster.leaderOf('single')).kill();
  expect(await cluster.partitions('single')).toMatchObject([{ leader: null }]);
  await expect(cluster.read('single', { timeout: 0 })).rejects.toThrow('single-0 has no leader');
  expect(() => cluster.broker(3)).toThrow('numbered from 1 to 2');
  expect(() => cluster.broker('1')).toThrow('must be a whole number, 0 or more, not "1"');
  await expect(cluster.fillDisk({ broker: 3 })).rejects.toThrow('No broker has the id 3');
  await expect(startTestCluster({ brokers: 0 })).rejects.toThrow('from 1 to 9');
  await expect(startTestCluster({ config: { 'node.id': 4 } })).rejects.toThrow('Remove node.id');
});
