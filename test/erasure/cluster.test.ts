import { expect, onTestFinished, test, vi } from 'vitest';
import { Properties, readClientConfig } from '../../src/client/client-config.ts';
import { Cluster } from '../../src/client/cluster.ts';
import { awaitErasure, forgetOrder } from '../../src/client/erasure.ts';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { KlammError } from '../../src/platform/errors.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { DescribeErasures } from '../../src/protocol/erasure-messages.ts';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { applyRetention } from '../../src/storage/log/removal.ts';
import { truncateLog } from '../../src/storage/manager/truncate.ts';
import { withBrokers } from '../max-age/virtual-brokers.ts';
import { type Node, soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import { failWhere, fileOf } from '../storage/support.ts';
import { filesWith, taggedBatch } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { BROKER, TIERED } from '../tiering/rig.ts';
import { cannotErase, countsOf, order, SECRET, stallSwaps, wantedOf } from './support.ts';

const KEPT = '0:a=1 2:b=1';
const isClean = ({ disk }: Node) => filesWith(disk, SECRET).length === 0;
const causesOf = ({ unreached }) => unreached.map(({ broker, cause }) => `${broker} ${cause}`);

async function startFilled(options = {}, configs = {}) {
  const started = await WholeCluster.start({ 'min.insync.replicas': 1, 'retention.ms': -1, ...configs }, options);
  await (await started.cluster.leader()).append('t', batchOf(`a=1 ${SECRET}=x b=1`));
  return started;
}

async function clientOf(node: Node) {
  const config = readClientConfig(new Properties([['bootstrap.servers', `127.0.0.1:${node.ports.get('PLAINTEXT')}`]]));
  const client = await Cluster.open(config, { clock: systemClock, network: nodeNetwork, random: seededRandom(1) });
  onTestFinished(() => client.close());
  return client;
}

async function receiptOf(node: Node, id: string, waitMs = 0, onProgress = (_) => {}) {
  return awaitErasure(await clientOf(node), { id, topics: ['t'] }, waitMs, onProgress);
}

test('the command lists, erases every replica, and gives the receipt again', async () => {
  const { cluster, one } = await startFilled();
  const listing = await cluster.klamm('erase', '--key', SECRET, '--key', 'nobody');
  expect(listing.stdout).toMatch(/t +0 +3 +1 +disk\n[\s\S]*1 of 2 matched nothing:\n {2}nobody \(--key\)/);
  expect(cluster.nodes.some(isClean)).toBe(false);
  const keyHex = Buffer.from(SECRET).toString('hex');
  const { exitCode, stdout, stderr } = await cluster.klamm('erase', '--key-hex', keyHex, '--execute', '--json');
  const receipt = JSON.parse(stdout);
  expect([exitCode, receipt.isComplete, cluster.nodes.every(isClean)]).toEqual([0, true, true]);
  expect(countsOf({ places: receipt.removed })).toEqual(['1 t-0 disk 1', '2 t-0 disk 1', '3 t-0 disk 1']);
  expect(stderr).toContain('Erasing: ');
  expect(await readShorthand(one, 't')).toBe(KEPT);
  expect((await cluster.klamm('erase', '--list')).stdout).toContain(receipt.id);
  await cluster.nodes[2].close();
  const again = await cluster.klamm('erase', '--receipt', receipt.id);
  expect([again.exitCode, again.stdout]).toEqual([
    2,
    expect.stringContaining('Not reached: t-0 on broker 3. It is down'),
  ]);
});

test('a replica that was down erases before it joins the ISR', async () => {
  const { cluster, one, three } = await startFilled();
  await three.close();
  const id = await order(one);
  expect(causesOf(await receiptOf(one, id))).toEqual(['3 broker-down']);
  await expect(forgetOrder(await clientOf(one), id)).rejects.toThrow('broker 3 is down');
  await one.append('t', batchOf(`${SECRET}=new`));

  stallSwaps(three.disk);
  await cluster.up(three);
  await soon('the rewrite', () => three.disk.stat(`${fileOf(0, '.log')}.swap`));
  await one.append('t', batchOf('c=1'));
  expect([three.log('t').logEndOffset, cluster.partition.isr.includes(3)]).toEqual([3, false]);

  await cluster.kill(three);
  await cluster.up(three);
  await cluster.inSync('1,2,3');
  expect(await three.records('t')).toBe(`${KEPT} 3:${SECRET}=new 4:c=1`);
  expect(causesOf(await receiptOf(one, id))).toEqual([]);
  await forgetOrder(await clientOf(one), id);
});

test('the receipt names a broker that was down while its replica was moved away', async () => {
  const { cluster, one, three } = await startFilled();
  await three.close();
  const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas: [1, 2] }] }];
  await one.send(AlterPartitionReassignments, 0, { topics, timeoutMs: 10_000 });
  await soon('the move', () => cluster.partition.replicas.length === 2);
  const listing = await cluster.klamm('erase', '--key', SECRET);
  expect([listing.exitCode, listing.stdout]).toEqual([2, expect.stringContaining('Not reached: broker 3. It has no')]);
  const id = await order(one);
  expect([causesOf(await receiptOf(one, id)), isClean(three)]).toEqual([['3 broker-down'], false]);
  // A broker has no address from its registration until it has loaded its logs.
  for (const { broker } of cluster.nodes.slice(0, 2))
    Object.assign(broker.controller.image.brokers.get(3), { endpoints: [] });
  expect(causesOf(await receiptOf(one, id))).toEqual(['3 broker-down']);
  await cluster.up(three);
  expect([causesOf(await receiptOf(one, id)), isClean(three)]).toEqual([[], true]);
});

test('a follower stays finished when the start moves past the end of an order', async () => {
  const { cluster, one } = await startFilled();
  const id = await order(one);
  await receiptOf(one, id);
  for (const offset of [4, 6]) {
    await one.append('t', batchOf(`d=1 ${SECRET}=new`));
    await one.deleteRecords('t', offset);
    await soon('the start', () => cluster.nodes.every((node) => node.log('t').logStartOffset === offset));
    expect(causesOf(await receiptOf(one, id))).toEqual([]);
  }
  await one.append('t', batchOf('e=1 f=1'));
  await one.deleteRecords('t', 8);
  for (const node of cluster.nodes) expect((await node.send(DescribeErasures, 0, { id })).isWorking).toBe(false);
});

test('the receipt names a replica that has moved away while its files are still there', async () => {
  const { cluster, one, three } = await startFilled();
  const resume = stallSwaps(three.disk);
  const id = await order(one);
  await soon('the swap', () => three.disk.list('/data/t-0').some(({ name }) => name.endsWith('.swap')));
  const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas: [1, 2] }] }];
  await one.send(AlterPartitionReassignments, 0, { topics, timeoutMs: 10_000 });
  await soon('the move', () => !three.broker.replicas.byName.get('t').partitions[0].stored);
  expect([causesOf(await receiptOf(one, id)), isClean(three)]).toEqual([['3 side-copy'], false]);
  resume();
  expect([causesOf(await receiptOf(one, id, 60_000)), cluster.nodes.every(isClean)]).toEqual([[], true]);
});

test('the receipt waits for a broker that is killed meanwhile', async () => {
  const { cluster, one, three } = await startFilled();
  stallSwaps(three.disk);
  const id = await order(one);
  const seen: number[][] = [];
  const receipt = receiptOf(one, id, 60_000, ({ awaitedBrokers }) => void seen.push(awaitedBrokers));
  await soon('progress', () => seen.length > 2);
  await cluster.kill(three);
  await soon('the wait', () => seen.at(-1).includes(3));
  await cluster.up(three);
  expect([causesOf(await receipt), cluster.nodes.every(isClean)]).toEqual([[], true]);
});

test('covers a partition with no leader, and nothing that it takes later', async () => {
  const { cluster, one, two } = await startFilled({ replicas: [1] });
  await one.close();
  await soon('no leader', () => two.broker.controller.image.topics.get('t').partitions[0].leader < 0);
  const id = await order(two);
  await cluster.up(one);
  await (await cluster.leader()).append('t', batchOf(`${SECRET}=new`));
  expect(causesOf(await receiptOf(two, id))).toEqual([]);
  expect(await one.records('t')).toBe(`${KEPT} 3:${SECRET}=new`);
});

test('begins a new epoch where the leader does not tell its end', async () => {
  const { cluster, one, two } = await startFilled();
  const { leaderEpoch } = cluster.partition;
  const { peers } = two.broker.replicas.replication;
  vi.spyOn(peers, 'call').mockRejectedValueOnce(new Error('cut off'));
  const id = await order(two);
  expect(one.partition('t').image.leaderEpoch).toBe(leaderEpoch + 1);
  await one.append('t', batchOf(`${SECRET}=new`));
  await receiptOf(one, id);
  for (const node of cluster.nodes) expect(await node.records('t')).toBe(`${KEPT} 3:${SECRET}=new`);
});

test('confirms an order only once a leader that has not heard of it can commit nothing more', () =>
  withBrokers({ count: 3, topic: { 'retention.ms': -1 } }, async (world, one, two, three) => {
    await one.append('t', batchOf(`a=1 ${SECRET}=x b=1`));
    const [storeOfOne] = world.etcd.stores;
    storeOfOne.isCutOff = true;
    vi.spyOn(three.broker.replicas.replication.peers, 'call').mockRejectedValueOnce(new Error('cut off'));
    await order(three);
    expect(three.partition.image.leader).toBe(2);
    await two.append('t', batchOf(`${SECRET}=new`));
    await world.clock.sleep(2000);
    expect(await two.served()).toBe(`${KEPT} 3:${SECRET}=new`);
  }));

test('spares later writes that an unclean election has given the same offsets', async () => {
  const { cluster, one, two, three } = await startFilled(
    { replicas: [1, 2] },
    { 'unclean.leader.election.enable': true },
  );
  await two.close();
  await one.append('t', batchOf(`${SECRET}=lost`));
  cannotErase(one.disk);
  const id = await order(one);
  await one.close();
  await cluster.up(two);
  await (await cluster.leader()).append('t', batchOf(`${SECRET}=new`));
  await cluster.up(one);
  await cluster.inSync('1,2');
  expect(causesOf(await receiptOf(three, id))).toEqual([]);
  for (const node of [one, two]) {
    expect([await node.records('t'), filesWith(node.disk, 'lost')]).toEqual([`${KEPT} 3:${SECRET}=new`, []]);
  }
});

test("covers a returning replica's divergent tail beyond the end", async () => {
  const { cluster, one, two } = await startFilled({ replicas: [1, 2] }, { 'unclean.leader.election.enable': true });
  await two.close();
  for (const shorthand of ['c=1', `${SECRET}=tail`]) await one.append('t', batchOf(shorthand));
  await one.close();
  await cluster.up(two);
  const id = await order(await cluster.leader());
  await cluster.up(one);
  await cluster.inSync('1,2');
  await receiptOf(two, id);
  expect([isClean(one), await one.records('t')]).toEqual([true, KEPT]);
});

test.each(['a truncation', 'a repair', 'a move'])(
  '%s brings nothing back from a leader that has not erased',
  async (how) => {
    const { cluster, one, two, three } = await startFilled({ replicas: [1, 2] });
    cannotErase(one.disk);
    const id = await order(one);
    await soon('the follower', async () => isClean(two) && !(await two.send(DescribeErasures, 0, { id })).isWorking);
    const node = how === 'a move' ? three : two;
    if (how === 'a truncation') await two.partition('t').replaceLog(() => truncateLog(two.partition('t').stored, 0));
    else if (how === 'a repair') {
      await two.close();
      const [path, { modifiedMs }] = [fileOf(0, '.log'), two.disk.stat(fileOf(0, '.log'))];
      withFile(two.disk, path, 'write', (file) => file.write([Buffer.of(~readFile(two.disk, path)[70])], 70));
      two.disk.setModified(path, modifiedMs + 1000);
      await cluster.up(two);
    } else {
      const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas: [1, 2, 3] }] }];
      await one.send(AlterPartitionReassignments, 0, { topics, timeoutMs: 10_000 });
    }
    const expected = [`t-0 disk ${node === two ? 2 : 1}`];
    await soon(
      'the erasure',
      async () => `${countsOf(await node.send(DescribeErasures, 0, { id }))}` === `${expected}`,
    );
    await receiptOf(one, id);
    expect([isClean(one), isClean(node), await node.records('t')]).toEqual([false, true, KEPT]);
    expect(await readShorthand(one, 't')).toBe(KEPT);
  },
);

test('a repair does not keep the earlier value of a record that the leader has erased for its header', async () => {
  const { cluster, one, two } = await WholeCluster.start(
    { 'min.insync.replicas': 1, 'cleanup.policy': 'compact' },
    { replicas: [1, 2] },
  );
  await one.append('t', batchOf('k=old other=1'));
  await one.append('t', taggedBatch('k=new', { customer: SECRET }));
  await one.append('t', batchOf('last=1'));
  await two.close();
  const [path, { modifiedMs }] = [fileOf(0, '.log'), two.disk.stat(fileOf(0, '.log'))];
  const position = readFile(two.disk, path).indexOf(SECRET);
  withFile(two.disk, path, 'write', (file) => file.write([Buffer.from('!')], position));
  two.disk.setModified(path, modifiedMs + 1000);
  const id = await order(one, wantedOf({ headers: { customer: SECRET } }));
  await receiptOf(one, id);
  await cluster.up(two);
  await cluster.inSync('1,2');
  for (const node of [one, two]) expect(await node.records('t')).toBe('1:other=1 3:last=1');
});

test('a follower empties its trash of records that retention has taken as soon as they were fetched', () =>
  withBrokers({ count: 2, topic: { 'retention.ms': -1 } }, async (world, one, two) => {
    await one.append('t', batchOf(`a=1 ${SECRET}=x b=1`));
    cannotErase(one.disk);
    const id = await order(one);
    const isFinished = async () => {
      const { errorCode, isWorking, obstacles } = await two.send(DescribeErasures, 0, { id });
      return errorCode === 0 && !isWorking && obstacles.length === 0;
    };
    await world.when('the follower', isFinished);
    await two.partition.replaceLog(() => truncateLog(two.partition.stored, 0));
    await world.when('the fetch', () => two.log.highWatermark === 3, { everyMs: 1 });
    two.log.roll();
    two.log.maybeIncrementLogStartOffset(3);
    await applyRetention(two.log);
    expect(filesWith(two.disk, SECRET)).toEqual([`${fileOf(0, '.log')}.deleted`]);
    await world.when('the follower', isFinished);
    expect(filesWith(two.disk, SECRET)).toEqual([]);
  }));

test('a new leader erases from the store what the old one could not', async () => {
  const settings = { ...BROKER, 'remote.log.manager.task.interval.ms': 10, 'log.retention.check.interval.ms': 10 };
  const { cluster, one, two } = await startFilled({ settings }, TIERED);
  const { store } = cluster.remote;
  for (const node of cluster.nodes) node.log('t').roll();
  await one.append('t', batchOf('c=1'));
  await soon('the upload', () => cluster.nodes.every((node) => node.log('t').localLogStartOffset === 3));
  failWhere(store, /^write/, 'EACCES');
  const id = await order(two);
  expect(causesOf(await receiptOf(two, id))).toEqual(['1 store-failed']);
  await one.close();
  failWhere(store, /never/);
  const leader = await cluster.leader();
  expect(countsOf(await receiptOf(leader, id))).toEqual([`${leader.id} t-0 store 1`]);
  expect(filesWith(store, SECRET, '/store')).toEqual([]);
  for (const node of cluster.nodes.slice(1)) expect(node.log('t').erasures).toEqual([]);
});

test("the receipt covers a deposed leader's upload that came after the store was erased", async () => {
  const settings = { ...BROKER, 'remote.log.manager.task.interval.ms': 10, 'log.retention.check.interval.ms': 10 };
  const { cluster, one } = await startFilled({ settings }, TIERED);
  const { store } = cluster.remote;
  for (const node of cluster.nodes) node.log('t').roll();
  await one.append('t', batchOf('c=1'));
  await soon('the upload', () => cluster.nodes.every((node) => node.log('t').localLogStartOffset === 3));
  const stem = filesWith(store, SECRET, '/store')[0].replace(/\.log$/, '');
  const objects = filesWith(store, '', '/store').filter((path) => path.startsWith(stem));
  const upload = objects.map((path) => [path, readFile(store, path)] as const);
  const id = await order(one);
  await receiptOf(one, id);
  for (const [path, bytes] of upload) writeFile(store, path, bytes);
  expect(filesWith(store, SECRET, '/store')).toHaveLength(1);
  expect(causesOf(await receiptOf(one, id))).toEqual([]);
  expect(filesWith(store, SECRET, '/store')).toEqual([]);
});

test('the receipt has the store listed again if a broker comes back after the listing', async () => {
  const { one } = await startFilled();
  const [id, client] = [await order(one), await clientOf(one)];
  const callOwn = client.callOwn.bind(client);
  let listingCount = 0;
  vi.spyOn(client, 'callOwn').mockImplementation(async (broker, api, body) => {
    if (broker === 1 && body.listsStore) listingCount++;
    if (broker === 3 && listingCount === 0) throw new KlammError('KLAMM_UNREACHABLE', 'It is cut off.');
    const response = await callOwn(broker, api, body);
    // A listing takes time.
    return { ...response, isWorking: response.isWorking || body.listsStore };
  });
  expect(causesOf(await awaitErasure(client, { id, topics: ['t'] }, 0, () => {}))).toEqual([]);
  expect(listingCount).toBe(2);
});

test('gives no receipt if no broker can say which brokers there are', async () => {
  const { cluster, one } = await startFilled();
  const [id, client] = [await order(one), await clientOf(one)];
  await Promise.all(cluster.nodes.map((node) => node.close()));
  await expect(awaitErasure(client, { id, topics: ['t'] }, 0, () => {})).rejects.toThrow(`--receipt ${id}`);
});

test('names a broker of a release that cannot erase', async () => {
  const { one, three } = await startFilled();
  const id = await order(one);
  const handler = API_TABLE.get(DescribeErasures.key) as { handle };
  const { handle } = handler;
  handler.handle = (request, call, broker) =>
    broker === three.broker ? new Error('unknown') : handle(request, call, broker);
  onTestFinished(() => void Object.assign(handler, { handle }));
  expect(causesOf(await receiptOf(one, id, 60_000))).toEqual(['3 old-release']);
});
