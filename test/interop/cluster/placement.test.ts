// Real clients and Kafka's tool against three brokers, each in a rack of its own and with two log directories.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type KlammCluster, startCluster } from '../../support/cluster.ts';
import { type KafkaTools, startKafkaTools } from '../../support/kafka-tools.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { scrape } from '../../support/metrics.ts';
import { outputOf, runCommand } from '../../support/run-command.ts';
import { until } from '../../support/until.ts';
import { batchOf } from '../../support/wire-batches.ts';

const root = temporaryDir();
const dirOf = (id: number, name: string) => join(root, `${id}-${name}`);
let cluster: KlammCluster;
let tools: KafkaTools;

beforeAll(async () => {
  tools = startKafkaTools();
  cluster = await startCluster({
    settings: { 'replica.selector.class': 'org.apache.kafka.common.replica.RackAwareReplicaSelector' },
    perBroker: (id) => ({ settings: { 'broker.rack': `r${id}`, 'log.dirs': `${dirOf(id, 'a')},${dirOf(id, 'b')}` } }),
  });
});
afterAll(async () => {
  await Promise.all([tools?.close(), cluster?.close()]);
  removeDir(root);
});

const tool = (name, ...args) => outputOf(tools.run(name, [...args, '--bootstrap-server', cluster.broker(1).address]));
const kcat = (topic, ...args) =>
  outputOf(runCommand(['kcat', '-b', cluster.broker(1).address, '-C', '-q', '-t', topic, ...args]));

test("Java's consumer and librdkafka read from the follower in their rack", async () => {
  await cluster.createTopic('near', { assignment: [[1, 2, 3]] });
  await cluster.broker(1).append('near', batchOf('a=1 b=2', Date.now()));
  const haveServed = () =>
    Promise.all(
      cluster.brokers.map(async (each) => (await scrape(each)).kafka_server_brokertopicmetrics_bytesout_total > 0),
    );
  const range = ['--topic', 'near', '--partition', 0, '--offset', 'earliest', '--max-messages', 2];
  expect(await tool('kafka-console-consumer', ...range, '--command-property', 'client.rack=r2')).toBe('1\n2\n');
  expect(await haveServed()).toEqual([false, true, false]);
  expect(await kcat('near', '-c', '2', '-X', 'client.rack=r3')).toBe('1\n2\n');
  expect(await haveServed()).toEqual([false, true, true]);
});

test('kafka-reassign-partitions moves replicas between log directories while Java produces', async () => {
  await cluster.createTopic('moved', { assignment: [[1, 2]] });
  const producer = startKafkaTools();
  const load = ['--topic', 'moved', '--num-records', 6000, '--record-size', 1000, '--throughput', 1500];
  const producing = outputOf(
    producer.run('kafka-producer-perf-test', [...load, '--bootstrap-server', cluster.bootstrapServers]),
  ).finally(() => producer.close());
  await until('records', async () => (await cluster.broker(1).listOffset('moved', -1)).offset > 0, {
    timeoutMs: 60_000,
  });

  // One replica changes its directory, and a new one is made in the directory that the plan names.
  const freeDirOf = (id: number) => dirOf(id, existsSync(join(dirOf(id, 'a'), 'moved-0')) ? 'b' : 'a');
  const dirs = [freeDirOf(1), dirOf(3, 'a')];
  const plan = ['--reassignment-json-file', join(root, 'plan.json')];
  const partitions = [{ topic: 'moved', partition: 0, replicas: [1, 3], log_dirs: dirs }];
  writeFileSync(plan[1], JSON.stringify({ version: 1, partitions }));
  await tool('kafka-reassign-partitions', '--execute', ...plan, '--replica-alter-log-dirs-throttle', 50_000_000);
  await expect
    .poll(() => tool('kafka-reassign-partitions', '--verify', ...plan), { timeout: 60_000, interval: 300 })
    .toMatch(/moved-0 is completed.*moved-0-1 completed successfully.*moved-0-3 completed successfully/s);
  expect(dirs.map((dir) => existsSync(join(dir, 'moved-0')))).toEqual([true, true]);

  expect(await producing).toContain('6000 records sent');
  expect(await kcat('moved', '-e', '-f', '%o\n')).toBe(Array.from({ length: 6000 }, (_, at) => `${at}\n`).join(''));
});
