// Kafka's own tools against four brokers in three racks. The tests build on each other.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { buildBatch } from '../../../src/record/build.ts';
import { type KlammCluster, QUICK_CLUSTER, startCluster } from '../../support/cluster.ts';
import { type KafkaTools, startKafkaTools, type Tool } from '../../support/kafka-tools.ts';
import { until } from '../../support/until.ts';

const PATIENT = { timeoutMs: 120_000, everyMs: 50 };
const RACKS = ['a', 'a', 'b', 'c'];
let cluster: KlammCluster;
let tools: KafkaTools;

beforeAll(async () => {
  tools = startKafkaTools();
  const settings = { ...QUICK_CLUSTER, 'broker.session.timeout.ms': 10_000, 'replica.lag.time.max.ms': 30_000 };
  cluster = await startCluster({
    brokers: 4,
    settings,
    perBroker: (id) => ({ settings: { 'broker.rack': RACKS[id - 1] } }),
  });
});
afterAll(() => Promise.all([tools?.close(), cluster?.close()]));

async function run(tool: Tool, ...args: (string | number)[]) {
  const { stdout, stderr } = await tools.run(tool, [...args, '--bootstrap-server', cluster.firstRunning.address]);
  return stdout + stderr;
}

function jsonFile(content: object) {
  const path = join(cluster.etcd.scratch, 'plan.json');
  writeFileSync(path, JSON.stringify({ version: 1, ...content }));
  return path;
}

const plan = (replicas: number[]) => [
  '--reassignment-json-file',
  jsonFile({ partitions: [{ topic: 'moving', partition: 0, replicas }] }),
];
const elect = (type: string, topic: string) =>
  run('kafka-leader-election', '--election-type', type, '--topic', topic, '--partition', 0);

function untilEveryoneSees(topic: string, wanted: object) {
  const sees = async (broker) => expect((await cluster.partitions(topic, broker))[0]).toMatchObject(wanted);
  const running = cluster.brokers.filter(({ isRunning }) => isRunning);
  return until(JSON.stringify(wanted), () => Promise.all(running.map(sees)).catch(() => false), PATIENT);
}

test('kafka-topics makes a topic across the racks, and kafka-cluster lists the brokers', async () => {
  await run('kafka-topics', '--create', '--topic', 'spread', '--partitions', 8, '--replication-factor', 3);
  await untilEveryoneSees('spread', { errorCode: 0 });
  const partitions = await cluster.partitions('spread');
  for (const { replicaNodes } of partitions) expect(new Set(replicaNodes.map((id) => RACKS[id - 1])).size).toBe(3);
  expect(partitions.map(({ leaderId }) => leaderId).sort()).toEqual([1, 1, 2, 2, 3, 3, 4, 4]);
  expect((await run('kafka-cluster', 'list-endpoints')).match(/unfenced/g)).toHaveLength(4);
  const topics = ['--topics-to-move-json-file', jsonFile({ topics: [{ topic: 'spread' }] })];
  expect(await run('kafka-reassign-partitions', '--generate', ...topics, '--broker-list', '2,3,4')).toContain(
    'Proposed',
  );
});

test('kafka-reassign-partitions throttles, lists, cancels and finishes a move', async () => {
  await cluster.createTopic('moving', { assignment: [[1, 2]] });
  const batch = () => buildBatch([{ key: null, value: Buffer.alloc(900_000), timestamp: Date.now() }], {});
  for (let count = 0; count < 8; count++) await cluster.broker(1).append('moving', batch());

  const started = await run('kafka-reassign-partitions', '--execute', ...plan([3, 2]), '--throttle', 1000);
  expect(started).toContain('Successfully started partition reassignment for moving-0');
  await untilEveryoneSees('moving', { replicaNodes: [3, 2, 1] });
  expect(await run('kafka-reassign-partitions', '--list')).toContain(
    'moving-0: replicas: 3,2,1. adding: 3. removing: 1.',
  );
  expect(await run('kafka-reassign-partitions', '--cancel', ...plan([3, 2]))).toContain('Successfully cancelled');
  await untilEveryoneSees('moving', { leaderId: 1, replicaNodes: [2, 1] });

  await run('kafka-reassign-partitions', '--execute', ...plan([3, 4, 2]));
  await untilEveryoneSees('moving', { leaderId: 3, replicaNodes: [3, 4, 2] });
  expect(await run('kafka-reassign-partitions', '--verify', ...plan([3, 4, 2]))).toContain('moving-0 is completed');
  expect((await (await cluster.leaderOf('moving')).listOffset('moving', -1)).offset).toBe(8);
  await until('the old replica to go', () => !existsSync(join(cluster.broker(1).directory, 'moving-0')), PATIENT);
});

test('kafka-leader-election brings a preferred leader back after its restart', async () => {
  await cluster.broker(3).stop();
  await untilEveryoneSees('moving', { leaderId: 4, offlineReplicas: [3] });
  expect(await elect('preferred', 'moving')).toContain('PreferredLeaderNotAvailableException');
  await cluster.broker(3).start();
  await cluster.untilInSync('moving');
  expect(await elect('preferred', 'moving')).toContain('Successfully completed leader election (PREFERRED)');
  await untilEveryoneSees('moving', { leaderId: 3 });
});

test('a partition whose last replica in sync is gone waits for an unclean election', async () => {
  await cluster.createTopic('lost', { assignment: [[4, 3]], settings: { 'min.insync.replicas': 1 } });
  await cluster.broker(3).stop();
  await cluster.broker(4).stop();
  await cluster.broker(3).start();
  await untilEveryoneSees('lost', { leaderId: -1, isrNodes: [4] });
  expect(await run('kafka-topics', '--describe', '--unavailable-partitions')).toMatch(
    /lost\s+Partition: 0\s+Leader: none/,
  );
  expect(await elect('unclean', 'lost')).toContain('Successfully completed leader election (UNCLEAN)');
  await untilEveryoneSees('lost', { leaderId: 3, isrNodes: [3] });
  expect(await run('kafka-cluster', 'unregister', '--id', 4)).toContain('Broker 4 is no longer registered');
});
