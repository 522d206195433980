import { expect, test } from 'vitest';
import { loadConfigs } from '../../src/config/load.ts';
import { unregister } from '../../src/metadata/decisions/brokers.ts';
import { openNode } from '../../src/node/open-node.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Node, Rig, startRig } from './rig.ts';

const openAlone = ({ machine }: Node) =>
  openNode({ machine, settings: new Map([['log.dirs', '/data']]), descriptorLimit: 100 });

test('empty brokers that start together form one cluster, with one controller', async () => {
  const { nodes } = await startRig({ brokers: 5 });
  expect(new Set(nodes.map(({ clusterId }) => clusterId)).size).toBe(1);
  expect(new Set(nodes.map(({ lifecycle }) => lifecycle.controllerId)).size).toBe(1);
  expect(new Set(nodes.map(({ lifecycle }) => lifecycle.brokerEpoch)).size).toBe(5);
  expect(nodes[4].fencedIds).toEqual([]);
});

test('a start waits for etcd, but not for ever', async () => {
  const rig = new Rig();
  rig.etcd.isAway = true;
  await expect(rig.run(new Node(rig, 1).start())).rejects.toThrow(/does not respond.*Start etcd/);
  const starting = new Node(rig, 1).start();
  await rig.clock.advance(30_000);
  rig.etcd.isAway = false;
  await rig.run(starting);
});

test('a second process with the id of a running broker is rejected, and formats nothing', async () => {
  const { rig, nodes } = await startRig();
  const twin = new Node(rig, 2);
  await expect(rig.run(twin.start())).rejects.toThrow(/Node 2 is running on .*Give each broker its own node.id/);
  expect(twin.machine.disk.stat('/data')).toBeUndefined();
  expect(nodes[0].partition().isr).toEqual([1, 2, 3]);
});

test('a broker that finds its id taken while it was out of touch stops', async () => {
  const { rig, nodes } = await startRig();
  nodes[1].store.isCutOff = true;
  const successor = new Node(rig, 2);
  await rig.run(successor.start());
  nodes[1].store.isCutOff = false;
  await rig.letLeasesEnd();
  expect(nodes[1].failure).toMatchObject({ code: 'KLAMM_DUPLICATE_NODE' });
  await rig.run(nodes[1].stop());
  expect([successor.failure, successor.fencedIds]).toEqual([undefined, []]);
});

test("a directory is rejected by another cluster's etcd, by an empty one, and by a single node", async () => {
  const { rig, nodes } = await startRig();
  await rig.run(nodes[0].stop());
  const other = new Rig();
  const moved = Object.assign(new Node(other, 1), { machine: nodes[0].machine });
  await expect(moved.start()).rejects.toThrow(/belongs to cluster .* holds no cluster.*restore etcd/);
  expect(other.etcd.keys.size).toBe(0);
  await other.run(new Node(other, 2).start());
  await expect(moved.start()).rejects.toThrow(/belongs to cluster .* holds cluster /);
  await expect(openAlone(nodes[0])).rejects.toThrow(/belongs to a broker of a cluster.*klamm cluster leave/);
});

test("a single node's directory is rejected until it has joined", async () => {
  const rig = new Rig();
  const node = new Node(rig, 1);
  await (await openAlone(node)).close();
  await expect(node.start()).rejects.toThrow(/belongs to a single node.*klamm cluster join/);
  expect(rig.etcd.keys.size).toBe(0);
});

test('only a broker that is down can be unregistered', async () => {
  const { rig, nodes } = await startRig();
  const remove = () => rig.run(nodes[0].lifecycle.decide((draft) => unregister(draft, 3)));
  await expect(remove()).rejects.toThrow('Broker 3 is running');
  await rig.run(nodes[2].stop());
  await remove();
  expect([...nodes[1].controller.image.brokers.keys()].sort()).toEqual([1, 2]);
  await expect(remove()).rejects.toMatchObject({ errorCode: ErrorCode.BROKER_ID_NOT_REGISTERED });
});

test.each([
  [['klamm.etcd.endpoints=http://me:hunter2@etcd:2379'], /^(?!.*hunter2).*must be http:\/\/host:port/],
  [['klamm.etcd.endpoints=etcd'], /must be http:\/\/host:port/],
  [['klamm.etcd.endpoints=http://a:1,https://b:1'], /mixes http and https/],
  [['klamm.etcd.prefix=/a/'], /klamm.etcd.endpoints is not/],
  [['klamm.etcd.endpoints=a:1', 'klamm.etcd.username=me'], /needs klamm.etcd.password/],
  [['klamm.etcd.endpoints=a:1', 'klamm.etcd.ssl.ca.location=ca.pem'], /does not begin with https/],
])('the configs %j are rejected', (overrides, message) => {
  expect(() => loadConfigs({ overrides, env: {} })).toThrow(message);
});

test('configs that a single node or a cluster has no use for get a warning', () => {
  const overrides = ['broker.session.timeout.ms=9000', 'replica.lag.time.max.ms=9000', 'metadata.log.dir=/meta'];
  expect(loadConfigs({ overrides, env: {} }).warnings).toEqual([
    'These configs have no effect on a single node: broker.session.timeout.ms, replica.lag.time.max.ms.',
  ]);
  const { warnings } = loadConfigs({ overrides: [...overrides, 'klamm.etcd.endpoints=a:1'], env: {} });
  expect(warnings).toEqual([expect.stringContaining('metadata.log.dir has no effect. The metadata is in etcd.')]);
});
