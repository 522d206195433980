// Whole brokers on their defaults, with disks and an etcd in memory.
import { expect, onTestFinished, test, vi } from 'vitest';
import { describeBrokerConfigs } from '../../src/config/describe.ts';
import { openNode } from '../../src/node/open-node.ts';
import { serveCluster } from '../../src/node/start-broker.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { testMachine } from '../support/test-machine.ts';
import { Node, Rig } from './rig.ts';

/** Broker 1 is whole. The others only register. */
async function clusterOf(count: number, more: Record<string, string> = {}) {
  const rig = new Rig();
  const machine = testMachine({ seed: 1000, clock: rig.clock, metadataStore: rig.etcd.connect() });
  const given = { 'log.dirs': '/data', 'klamm.etcd.endpoints': 'etcd:1', 'klamm.log.dir.reserve.bytes': '0', ...more };
  const settings = new Map(Object.entries(given));
  const opening = openNode({ machine, settings, descriptorLimit: 100 });
  await vi.dynamicImportSettled();
  const node = await rig.run(opening);
  onTestFinished(() => rig.run(node.close()));
  await rig.run(serveCluster(node.lifecycle, node.broker, []));
  for (let id = 2; id <= count; id++) await rig.run(new Node(rig, id).start());
  const broker = new MemoryBroker(machine, node);
  const create = async (replicationFactor = -1) => {
    const topics = [{ name: 'asked', numPartitions: 1, replicationFactor }];
    return (await rig.run(broker.send(CreateTopics, 7, { topics, timeoutMs: 1000 }))).topics[0];
  };
  const autoCreate = () => rig.run(broker.send(Metadata, 12, { topics: [{ name: 'auto' }] }));
  return { rig, machine, broker: node.broker, create, autoCreate };
}

const minIsrOf = ({ configs }) => configs.find(({ name }) => name === 'min.insync.replicas').value;

test('a topic gets three replicas, two of which must be in sync', async () => {
  const { broker, create, autoCreate } = await clusterOf(4);
  const created = await create();
  expect([created.replicationFactor, minIsrOf(created)]).toEqual([3, '2']);
  await autoCreate();
  expect(broker.controller.image.topics.get('auto').partitions[0].replicas).toHaveLength(3);
  const described = describeBrokerConfigs(broker.layers).find(({ name }) => name === 'default.replication.factor');
  expect(described).toMatchObject({ value: '3', configSource: 5, synonyms: [{ value: '3', source: 5 }] });
});

test('with fewer brokers every way to create a topic fails, and names its config', async () => {
  const { rig, machine, broker, create, autoCreate } = await clusterOf(2);
  expect(await create()).toMatchObject({
    errorCode: ErrorCode.INVALID_REPLICATION_FACTOR,
    errorMessage: expect.stringMatching(/only 2 broker.*default\.replication\.factor/),
  });
  await autoCreate();
  await autoCreate();
  expect(machine.logged.filter(({ message }) => message.includes('default.replication.factor'))).toHaveLength(1);
  await expect(rig.run(broker.groups.topic.ensure())).rejects.toThrow('offsets.topic.replication.factor');
  await expect(rig.run(broker.transactions.topic.ensure())).rejects.toThrow('transaction.state.log.replication.factor');
  expect(broker.controller.image.topics.size).toBe(0);
  expect((await create(2)).replicationFactor).toBe(2);
});

test('the file may ask for fewer', async () => {
  const { create } = await clusterOf(1, { 'default.replication.factor': '1', 'min.insync.replicas': '1' });
  const created = await create();
  expect([created.replicationFactor, minIsrOf(created)]).toEqual([1, '1']);
});

test('a single node keeps one of each', async () => {
  const broker = await MemoryBroker.open(testMachine());
  const topics = [{ name: 't', numPartitions: 1, replicationFactor: -1 }];
  const [created] = (await broker.send(CreateTopics, 7, { topics, timeoutMs: 1000 })).topics;
  expect([created.replicationFactor, minIsrOf(created)]).toEqual([1, '1']);
  await broker.node.close();
});
