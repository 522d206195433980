import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { OffsetFetch } from '../../../src/protocol/messages/offset-fetch.ts';
import { callForJson, findByClient } from '../../../src/tools/cli/broker-http.ts';
import { HOST, startKlamm } from '../../support/broker-process.ts';
import { KlammCluster, QUICK_CLUSTER } from '../../support/cluster.ts';
import { startEtcd } from '../../support/etcd.ts';
import { installed } from '../../support/kafka-install.ts';
import { SHORT_SESSION, startKafka } from '../../support/kafka-process.ts';
import { removeDir, spawnChild, temporaryDir } from '../../support/leftovers.ts';
import { commit, parseMetrics } from '../../support/metrics.ts';
import { outputOf, runCommand } from '../../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../../support/run-klamm.ts';
import { until } from '../../support/until.ts';
import { batchOf, readShorthand } from '../../support/wire-batches.ts';

/** Beyond those that `claimPorts` gives, and below those that systems hand out. */
const DEV_PORT = 17_000 + 3 * (process.pid % 60);
const PATIENT = { timeoutMs: 120_000, everyMs: 200 };

it('takes a single node into a cluster and another broker out of it, which Kafka then opens', async () => {
  const single = await startKlamm({ settings: QUICK_CLUSTER });
  onTestFinished(() => single.close());
  await single.createTopic('orders', { 'retention.ms': -1 });
  await single.append('orders', batchOf('a=1 b=2'));
  await commit(single, 'readers', 'orders', 1);
  await single.stop();

  const cluster = new KlammCluster(await startEtcd(), { settings: QUICK_CLUSTER });
  onTestFinished(() => cluster.close());
  const move = (command: string, nodeId: number, directory: string) => {
    const settings = [`log.dirs=${directory}`, `node.id=${nodeId}`, `klamm.etcd.endpoints=${cluster.etcd.endpoint}`];
    // The cluster has two brokers, and takes a write while one is down.
    settings.push('min.insync.replicas=1');
    return runKlamm('cluster', command, ...settings.flatMap((setting) => ['--override', setting]));
  };
  expect(await outputOf(move('join', 1, single.directory))).toMatch(
    /^Node 1 is now a broker .* 2 topics and 4 partitions/,
  );
  const [first, second] = [await cluster.add({ directory: single.directory }), await cluster.add()];
  await cluster.start();
  const replicate = (factor: number) =>
    runKlamm('cluster', 'replicate', '--replication-factor', `${factor}`, '--bootstrap-server', second.address);
  expect((await replicate(3)).stderr).toContain('has 2 brokers up');
  expect(await outputOf(replicate(2))).toContain('Adding replicas to 4 partitions');
  // At most one of them is the controller.
  for (const { client, directory } of [first, second]) {
    const target = await findByClient(client, HOST);
    expect(await callForJson(target, '/api/broker')).toMatchObject({ directories: [directory] });
  }
  await until('two copies', async () => (await cluster.partitions()).every(({ isrNodes }) => isrNodes.length === 2));
  await (await cluster.leaderOf('orders')).append('orders', batchOf('c=3'));

  await first.stop();
  expect((await move('leave', 1, first.directory)).stderr).toContain('still runs on broker 2');
  await (await cluster.leaderOf('orders')).append('orders', batchOf('d=4'));
  await second.stop();
  expect((await move('leave', 1, first.directory)).stderr).toContain('may lack records of');
  expect(await outputOf(move('leave', 2, second.directory))).toMatch(/^Node 2 is now a single node/);
  await outputOf(runKlamm('verify', second.directory));

  const settings = { ...SHORT_SESSION, 'node.id': 2, 'offsets.topic.num.partitions': 3 };
  const kafka = await startKafka({ directory: second.directory, settings });
  onTestFinished(() => kafka.close());
  await kafka.untilLeading('orders');
  await kafka.append('orders', batchOf('e=5'));
  expect(await readShorthand(kafka, 'orders')).toBe('0:a=1 1:b=2 2:c=3 3:d=4 4:e=5');
  expect((await kafka.configsOf('orders'))['retention.ms']).toBe('-1');
  const committed = await until('the group to load', async () => {
    const response = await kafka.send(OffsetFetch, 7, { groupId: 'readers', topics: null });
    return response.errorCode === 0 && response.topics;
  });
  expect(committed).toMatchObject([{ name: 'orders', partitions: [{ committedOffset: 1 }] }]);
});

it('runs a local cluster, whose doctor and metrics show each broker that is killed', async () => {
  const dir = temporaryDir();
  const dev = [...KLAMM_COMMAND, 'cluster', 'dev', '--dir', dir, '--port', `${DEV_PORT}`];
  expect((await runCommand(['env', 'PATH=/nowhere', ...dev])).stderr).toContain('There is no etcd on the PATH');

  const env = { ...process.env, PATH: `${installed('etcd')}${delimiter}${process.env.PATH}` };
  const { child, exited } = spawnChild([...dev, '--override', 'broker.session.timeout.ms=3000'], { env });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => (output += chunk));
  onTestFinished(async () => {
    child.kill('SIGTERM');
    await exited;
    removeDir(dir);
  });
  await until('the cluster', () => output.includes('is ready') || child.exitCode !== null, PATIENT);
  const pids = [...output.matchAll(/^\d .* (\d+) +\S+\.log$/gm)].map(([, pid]) => Number(pid));
  expect(pids, output).toHaveLength(3);
  expect((await runCommand(dev)).stderr).toContain('runs in');

  const server = ['--bootstrap-server', `127.0.0.1:${DEV_PORT}`];
  for (const [topic, replicas] of [
    ['wide', '1:2:3'],
    ['narrow', '3'],
  ]) {
    await outputOf(runKlamm('topics', '--create', '--topic', topic, '--replica-assignment', replicas, ...server));
  }
  const read = async (path: string) => (await fetch(`http://127.0.0.1:${DEV_PORT + 200}${path}`)).text();
  const untilShown = async (kinds: string[], counts: number[]) => {
    const found = async () =>
      JSON.parse(await read('/api/doctor'))
        .findings.map(({ kind }) => kind)
        .filter((kind) => kind !== 'disk-fills')
        .sort();
    await expect.poll(found, { timeout: PATIENT.timeoutMs }).toEqual(kinds);
    const metrics = parseMetrics(await read('/metrics'));
    expect([
      metrics.kafka_server_replicamanager_underreplicatedpartitions,
      metrics.kafka_server_replicamanager_underminisrpartitioncount,
      metrics.kafka_controller_kafkacontroller_offlinepartitionscount,
      metrics.kafka_controller_kafkacontroller_activebrokercount,
      metrics.kafka_server_replicamanager_partitioncount,
    ]).toEqual(counts);
  };
  await untilShown(['unreplicated'], [0, 0, 0, 3, 1]);
  expect(await outputOf(runKlamm('explain', 'narrow', ...server))).toContain('Replicas: broker 3 (leader');
  expect(await outputOf(runKlamm('explain', 'narrow', '--local', ...server))).toContain('This is broker 1 of 3');
  process.kill(pids[2], 'SIGKILL');
  await untilShown(['broker-absent', 'leaderless-partitions', 'under-replicated'], [1, 0, 1, 2, 1]);
  process.kill(pids[1], 'SIGKILL');
  await untilShown(['broker-absent', 'broker-absent', 'leaderless-partitions', 'under-min-isr'], [1, 1, 1, 1, 1]);
  expect((await runKlamm('doctor', ...server)).stdout).toContain('Start brokers 2 and 3');
  expect(output).toContain(`Broker 2 has ended (SIGKILL). Start it again with: klamm start ${dir}/broker-2.properties`);

  child.kill('SIGINT');
  expect(await exited).toBe(0);
  expect(readFileSync(join(dir, 'broker-1.log'), 'utf8')).toContain('"Stopped"');
  expect(await outputOf(runKlamm('explain', join(dir, 'broker-1')))).toContain('in etcd');
});
