import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { type BrokerProcess, HOST } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { installed, QUICK_JVM } from '../support/kafka-install.ts';
import { startKafka } from '../support/kafka-process.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import {
  commitOffsets,
  committedOffsets,
  crash,
  PATIENT,
  pairsOf,
  range,
  readTopic,
  startBroker,
  startProgram,
} from './support.ts';

const PARTITIONS = 3;
const TOPICS = ['orders', 'customers'];
const GROUP = 'billing';
const BYTES = 'org.apache.kafka.connect.converters.ByteArrayConverter';
const POLLING = { timeout: PATIENT.timeoutMs, interval: 500 };

async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** A worker whose group, configs, offsets and status all live in the target. */
function startWorker(target: BrokerProcess, url: string) {
  const file = join(target.scratch, 'worker.properties');
  const settings = {
    'bootstrap.servers': target.address,
    'group.id': 'connect',
    listeners: url,
    'rest.advertised.host.name': HOST,
    'key.converter': BYTES,
    'value.converter': BYTES,
    'plugin.discovery': 'service_load',
    'exactly.once.source.support': 'enabled',
    'scheduled.rebalance.max.delay.ms': 0,
  };
  const state = ['config', 'offset', 'status'].flatMap((kind) => [
    `${kind}.storage.topic=connect-${kind}`,
    `${kind}.storage.replication.factor=1`,
  ]);
  writeFileSync(file, [...pairsOf(settings), ...state].join('\n'));
  // MirrorMaker is that of Kafka 4.3, and does not run on the jars of 4.4.
  const classPath = (['launchers', 'kafka-4.3', 'mirror-maker'] as const).map((name) => join(installed(name), '*'));
  const main = 'org.apache.kafka.connect.cli.ConnectDistributed';
  return startProgram(['java', ...QUICK_JVM, '-cp', classPath.join(delimiter), main, file]);
}

async function addConnector(url: string, name: string, settings: Settings) {
  const isUp = () =>
    fetch(`${url}/health`).then(
      ({ ok }) => ok,
      () => false,
    );
  await until('the worker', isUp, PATIENT);
  const response = await fetch(`${url}/connectors/${name}/config`, {
    method: 'PUT',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ 'connector.class': `org.apache.kafka.connect.mirror.${name}`, ...settings }),
  });
  expect(response.status, await response.text()).toBe(201);
}

test('MirrorMaker copies topics and group offsets from Kafka, and resumes from the state in the target', async () => {
  const source = await startKafka();
  onTestFinished(() => source.close());
  const target = await startBroker();
  onTestFinished(() => target.close());
  await source.createTopic('orders', { 'retention.ms': 86_400_000 }, PARTITIONS);
  await source.createTopic('customers', { 'cleanup.policy': 'compact' }, PARTITIONS);

  const write = async (from: number, to: number) => {
    for (const topic of TOPICS) {
      for (const partition of range(0, PARTITIONS)) {
        const records = range(from, to).map((index) => `key${index}=${topic}-${partition}-${index}`);
        await source.append(topic, batchOf(records.join(' '), Date.now()), partition);
      }
    }
  };
  const expectCopies = async () => {
    for (const topic of TOPICS) {
      // The sort is stable, so it keeps the order within a partition.
      const read = async (broker: BrokerProcess) =>
        (await readTopic(broker, topic, '%p %T %k %s')).sort((a, b) => parseInt(a, 10) - parseInt(b, 10));
      await expect.poll(() => read(target), POLLING).toEqual(await read(source));
    }
  };

  // With the first ten records gone, the two brokers give each record a different offset.
  await write(0, 30);
  for (const partition of range(0, PARTITIONS)) await source.deleteRecords('orders', 10, { partition });
  await commitOffsets(source, GROUP, 'orders', [30, 30, 30]);

  const url = `http://${HOST}:${await freePort()}`;
  const worker = startWorker(target, url);
  const mirroring = {
    'source.cluster.alias': 'old',
    'target.cluster.alias': 'new',
    'source.cluster.bootstrap.servers': source.address,
    'target.cluster.bootstrap.servers': target.address,
    'replication.policy.class': 'org.apache.kafka.connect.mirror.IdentityReplicationPolicy',
    topics: TOPICS.join(','),
  };
  await addConnector(url, 'MirrorSourceConnector', {
    ...mirroring,
    'source.consumer.isolation.level': 'read_committed',
    'replication.factor': 1,
    'offset-syncs.topic.replication.factor': 1,
    'offset.lag.max': 0,
  });
  await expectCopies();
  expect(await target.configsOf('orders')).toMatchObject({ 'retention.ms': '86400000' });
  expect(await target.configsOf('customers')).toMatchObject({ 'cleanup.policy': 'compact' });

  await addConnector(url, 'MirrorCheckpointConnector', {
    ...mirroring,
    'checkpoints.topic.replication.factor': 1,
    'emit.checkpoints.interval.seconds': 1,
    'sync.group.offsets.enabled': true,
    'sync.group.offsets.interval.seconds': 1,
  });
  const expectGroupAfter = async (key: string) => {
    const records = (await readTopic(target, 'orders', '%k %p %o')).map((line) => line.split(' '));
    const offsets = records
      .filter((record) => record[0] === key)
      .sort()
      .map((record) => Number(record[2]) + 1);
    await expect.poll(() => committedOffsets(target, GROUP, 'orders', PARTITIONS), POLLING).toEqual(offsets);
  };
  await expectGroupAfter('key29');

  // The new worker is told nothing: it finds its connectors and their positions in the target.
  await worker.kill();
  await crash(target);
  await write(30, 50);
  await commitOffsets(source, GROUP, 'orders', [50, 50, 50]);
  startWorker(target, url);
  await expectCopies();
  await expectGroupAfter('key49');
});
