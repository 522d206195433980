import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { APPLY_CONFIGS, testApply } from '../commands/apply-steps.ts';
import { Commands } from '../commands/support.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { startCluster } from '../support/cluster.ts';
import { startKafka } from '../support/kafka-process.ts';
import { batchOf } from '../support/wire-batches.ts';

let kafka: BrokerProcess;

beforeAll(async () => {
  kafka = await startKafka({ settings: APPLY_CONFIGS });
});

afterAll(() => kafka?.close());

testApply(() => kafka, /would lose up to 3 records past retention\.ms/);

test('on a cluster of Klamm it previews every broker, adds replicas, and drops none', async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.close());
  const settings = { 'retention.ms': -1, 'min.insync.replicas': 1 };
  await cluster.createTopic('a', { assignment: [[1]], settings });
  await cluster.createTopic('b', { assignment: [[2]], settings });
  await cluster.broker(2).append('b', batchOf('a=1 b=2', [1000, 2000]));
  const [klamm, path] = [new Commands(cluster.broker(1).address), join(cluster.broker(1).scratch, 'cluster.yaml')];
  const apply = (topics: string, ...flags: string[]) => {
    writeFileSync(path, `topics: { ${topics} }`);
    return klamm.run(['apply', path, ...flags]);
  };
  expect((await apply('b: { config: { retention.ms: 1d } }')).stdout).toContain('2 records in 1 segment');

  const grown =
    'a: { partitions: 3, replicationFactor: 3, config: { min.insync.replicas: 2 } }, b: { replicationFactor: 2 }';
  expect(await apply(grown, '--execute')).toMatchObject({ exitCode: 0, stderr: '' });
  expect((await cluster.partitions('a')).map(({ isrNodes }) => isrNodes.length)).toEqual([3, 3, 3]);
  expect((await apply(grown)).stdout).toContain('There is nothing');
  expect((await apply('a: { replicationFactor: 2 }', '--execute')).stderr).toContain('drops none');
  expect((await apply('b: { replicationFactor: 4 }', '--execute')).stderr).toContain('with 3 brokers up');
});
