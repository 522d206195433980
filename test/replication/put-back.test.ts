// What an operator puts back from a copy, or takes away under a running broker.
import { describe, expect, test } from 'vitest';
import { DELETION_HOLD } from '../../src/config/precedence.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { GroupRequests } from '../groups/requests.ts';
import { failWhere, SMALL_SEGMENTS } from '../storage/support.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { type Node, soon } from './rig.ts';
import { WholeCluster } from './whole-cluster.ts';

function copyOf(disk: MemoryDisk, copy = new MemoryDisk(), dir = '/data') {
  copy.makeDirectory(dir);
  for (const { name, isDirectory } of disk.list(dir)) {
    const path = `${dir}/${name}`;
    if (isDirectory) copyOf(disk, copy, path);
    else writeFile(copy, path, readFile(disk, path));
  }
  return copy;
}

const codeOfWrite = async (node: Node, topic = 't') => (await node.produce(topic, batchOf('z=1'))).errorCode;

function createOn(node: Node, name: string) {
  const assignments = [{ partitionIndex: 0, brokerIds: [node.id] }];
  const topics = [{ name, numPartitions: -1, replicationFactor: -1, assignments, configs: [] }];
  return node.client.send(CreateTopics, 7, { topics }).then(() => node.untilLeading(name));
}

describe('a directory from an old copy', () => {
  test.each(['stopped', 'running'])('of a %s broker gives out no offset twice', async (state) => {
    const { cluster, one } = await WholeCluster.start({}, { replicas: [1] });
    await one.append('t', batchOf('a=1'));
    if (state === 'stopped') await one.close();
    const copy = copyOf(one.disk);
    if (state === 'stopped') await cluster.up(one);
    await createOn(one, 'later');
    for (const topic of ['t', 'later']) await one.append(topic, batchOf('b=1'));
    await one.close();
    one.disk = copy;
    await cluster.up(one);
    await one.close();
    await cluster.up(one);
    for (const topic of ['t', 'later']) expect(await codeOfWrite(one, topic)).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect((await cluster.klamm('accept-loss', '--execute')).stdout).toContain('t-0: its log directory is a copy');
    await one.append('t', batchOf('c=1'));
    expect(await readShorthand(one, 't')).toBe('0:a=1 1000000001:c=1');
  });

  test.each([1, 3])('on %i of three brokers loses nothing unawares', async (count) => {
    const { cluster } = await WholeCluster.start({});
    await (await cluster.leader()).append('t', batchOf('a=1'));
    const copies = cluster.nodes.slice(0, count).map(({ disk }) => copyOf(disk));
    await (await cluster.leader()).append('t', batchOf('b=1'));
    for (const node of cluster.nodes.toReversed()) await node.close();
    for (const [at, copy] of copies.entries()) cluster.nodes[at].disk = copy;
    for (const node of cluster.nodes) await cluster.up(node);
    if (count === 3) await cluster.klamm('accept-loss', '--execute');
    await cluster.inSync('1,2,3');
    const leader = await cluster.leader();
    await soon('a write', async () => (await codeOfWrite(leader)) === 0);
    expect(await readShorthand(leader, 't')).toBe(count === 3 ? '0:a=1 1000000001:z=1' : '0:a=1 1:b=1 2:z=1');
  });

  test('is not seen in one that had failed', async () => {
    const { cluster, one } = await WholeCluster.start({}, { replicas: [1] });
    failWhere(one.disk, /^write /);
    expect(await codeOfWrite(one)).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    await one.close();
    await cluster.up(one);
    expect(await codeOfWrite(one)).toBe(0);
  });

  test('is not seen after a restore of etcd from too old a backup, and then from the right one', async () => {
    const { cluster, one } = await WholeCluster.start({}, { replicas: [1] });
    const tooOld = cluster.backUpEtcd();
    for (let starts = 0; starts < 6; starts++) await one.close().then(() => cluster.up(one));
    for (const restore of [tooOld, cluster.backUpEtcd()]) {
      for (const node of cluster.nodes) await node.close();
      restore();
      for (const node of cluster.nodes) await cluster.up(node);
    }
    expect(await codeOfWrite(await cluster.leader())).toBe(0);
  });
});

test('a restore of etcd keeps the offsets of a lost topic, and drops those of a lost partition', async () => {
  const { cluster, one } = await WholeCluster.start({});
  const coordinator = () =>
    soon('a coordinator', () =>
      cluster.nodes.find((node) => node.broker.replicas.byName.get('__consumer_offsets')?.partitions[0]?.isLeader),
    );
  const commit = (topic: string, partition: number) =>
    soon('a commit', async () => {
      return (await new GroupRequests(await coordinator(), 'g').commit(topic, 7, { partition })) === 0;
    });
  await soon('the topic', async () => (await one.send(FindCoordinator, 3, { key: 'g' })).errorCode === 0);
  await commit('t', 0);
  const restoreEtcd = cluster.backUpEtcd();
  await cluster.klamm('topics', '--alter', '--topic', 't', '--partitions', 2);
  await createOn(one, 'later');
  await commit('t', 1);
  await commit('later', 0);
  const restoreNewer = cluster.backUpEtcd();
  const restartAfter = async (restore: () => void) => {
    for (const node of cluster.nodes) await node.close();
    restore();
    for (const node of cluster.nodes) await cluster.up(node);
  };
  await restartAfter(restoreEtcd);
  expect(one.broker.layers.cluster.get(DELETION_HOLD)).toBe('true');
  const offsets = async () => new GroupRequests(await coordinator(), 'g').offsets().catch(() => ({ 't-1': 7 }));
  const removed = () => soon('the removal', async () => !('t-1' in (await offsets())));
  await removed();
  // Only a known topic's offsets are shown.
  await restartAfter(restoreNewer);
  await removed();
  expect(await offsets()).toEqual({ 't-0': 7, 'later-0': 7 });
});

describe('under a running broker', () => {
  test.each([1, 2])('a directory that is removed from broker %i is copied anew', async (id) => {
    const { cluster, one } = await WholeCluster.start({});
    const node = cluster.nodes[id - 1];
    await one.append('t', batchOf('a=1'));
    node.disk.remove('/data/t-0');
    await soon('the copy', () => node.disk.stat('/data/t-0') && node.partition('t').stored?.log?.logEndOffset === 1);
    await cluster.inSync('1,2,3');
    expect(await node.records('t')).toBe('0:a=1');
  });

  test('an only replica whose directory is removed takes no writes until the loss is accepted', async () => {
    const { cluster, one } = await WholeCluster.start({}, { replicas: [1] });
    await one.append('t', batchOf('a=1'));
    one.disk.remove('/data/t-0');
    await soon('the discovery', () => one.partition('t').stored.vanished);
    // While the log is being closed, a write gets NOT_LEADER_OR_FOLLOWER.
    await one.broker.replicas.betweenUpdates(async () => {});
    expect(await codeOfWrite(one)).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    await cluster.klamm('accept-loss', '--execute');
    expect(await one.append('t', batchOf('b=1'))).toBe(1_000_000_001);
  });

  test('a leader whose directory is emptied hands over', async () => {
    const { cluster, one } = await WholeCluster.start({});
    one.disk.remove('/data');
    await cluster.inSync('2,3');
    expect(one.messages).toContain('emptied or unmounted');
  });

  test('a leader that cannot begin a segment hands over', async () => {
    const { cluster, one } = await WholeCluster.start(SMALL_SEGMENTS);
    for (let at = 0; at < 5; at++) await one.append('t', batchOfSize(200));
    failWhere(one.disk, /0{19}5\.index$/, 'ENOSPC');
    expect(await codeOfWrite(one)).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    await soon('the handover', () => cluster.partition.leader === 2);
  });
});
