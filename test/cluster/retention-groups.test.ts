// `klamm.retention.groups` on three brokers.
import { expect, onTestFinished, test } from 'vitest';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { ReadPositions } from '../../src/protocol/read-positions.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import type { ApiHandler } from '../../src/server/context.ts';
import { noteLostRecords, refreshGroups } from '../../src/storage/log/groups.ts';
import { checkRetention } from '../../src/storage/manager/stored-log.ts';
import { GroupRequests } from '../groups/requests.ts';
import { type Node, soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import type { Settings } from '../support/broker-requests.ts';
import { batchOf } from '../support/wire-batches.ts';

const GROUPS = 'klamm.retention.groups';
const EXPIRED = { 'internal.segment.bytes': 100, 'retention.ms': 1 };
const SIX = ['a=0', 'a=1', 'a=2', 'a=3', 'a=4', 'a=5'];

/** The first broker leads `t`. `group` is coordinated by the second, and `local` by the first. */
async function start(topic: Settings, batches = SIX) {
  const settings = { 'offsets.topic.num.partitions': 3, 'log.cleaner.backoff.ms': 20 };
  const { cluster, one, two, three } = await WholeCluster.start(topic, { settings });
  await one.broker.groups.topic.ensure();
  const groupOn = async (node: Node) => {
    const id = ['a', 'b', 'c'].find((each) => one.broker.groups.topic.leaderFor(each) === node.id);
    const group = new GroupRequests(node.client, id);
    await group.ready();
    return group;
  };
  const [local, group] = [await groupOn(one), await groupOn(two)];
  for (const batch of batches) await one.append('t', batchOf(batch));
  await soon('the copies', () => cluster.nodes.every((node) => node.log('t').highWatermark === batches.length));
  return { cluster, one, two, three, local, group };
}

/** Runs retention, and gives where the broker's files begin. */
async function baseAfterRetention(node: Node) {
  const { stored } = node.partition('t');
  await refreshGroups(stored.log);
  await soon('the log to be idle', () => stored.idleLog);
  await checkRetention(stored);
  return stored.log.segments.first.baseOffset;
}

const untilAllBeginAt = (nodes: Node[], offset: number) =>
  soon(`the logs to begin at ${offset}`, async () =>
    (await Promise.all(nodes.map(baseAfterRetention))).every((each) => each === offset),
  );

/** Has every broker serve ReadPositions through `change`, until the test ends. */
function intercept(change: (real: ApiHandler) => ApiHandler['handle']) {
  const [table, real] = [API_TABLE as Map<number, ApiHandler>, API_TABLE.get(ReadPositions.key)];
  const restore = () => void table.set(ReadPositions.key, real);
  table.set(ReadPositions.key, { ...real, handle: change(real) });
  onTestFinished(restore);
  return restore;
}

test("followers delete by their leader's start alone, and free the active segment too", async () => {
  const { cluster, one, two, three, group } = await start({ ...EXPIRED, [GROUPS]: 'absent' });
  await group.commit('t', 4);
  await one.configure('t', { [GROUPS]: group.groupId });
  await soon('the hold', async () => (await baseAfterRetention(three)) === 0 && three.log('t').groupHold.offset === 4);
  expect([await baseAfterRetention(two), await baseAfterRetention(three)]).toEqual([0, 0]);
  await untilAllBeginAt(cluster.nodes, 4);
  await group.commit('t', 6);
  await untilAllBeginAt(cluster.nodes, 6);
});

test('everything is held while a coordinator is dead, and its successor has the same offsets', async () => {
  const { cluster, one, two, three, local, group } = await start({ ...EXPIRED, [GROUPS]: '*' });
  await local.commit('t', 6);
  await group.commit('t', 3);
  await soon('the hold', () => refreshGroups(one.log('t')).then(() => one.log('t').groupHold.offset === 3));
  await cluster.kill(two);
  const base = await baseAfterRetention(one);
  expect([base, one.log('t').groupHold.reason]).toBeOneOf([
    [0, 'offsets-unknown'],
    [3, 'committed'],
  ]);
  await untilAllBeginAt([one, three], 3);
  await cluster.up(two);
  await untilAllBeginAt(cluster.nodes, 3);
});

test('a new leader waits for the groups as the old one did', async () => {
  const { cluster, one, two, three, local } = await start({ ...EXPIRED, [GROUPS]: '*' });
  await local.commit('t', 2);
  await one.close();
  await cluster.leader();
  await untilAllBeginAt([two, three], 2);
});

test('a coordinator that does not know the request holds what it may coordinate, and nothing else', async () => {
  const { one, local, group } = await start({ ...EXPIRED, [GROUPS]: 'absent' });
  await local.commit('t', 2);
  await group.commit('t', 6);
  const upgrade = intercept(() => () => new Error('an unknown request'));
  await one.configure('t', { [GROUPS]: `${local.groupId},${group.groupId}` });
  expect(await baseAfterRetention(one)).toBe(0);
  expect(one.log('t').groupHold.cause).toMatch(/is on broker 2, which is down or runs an earlier release/);
  await one.configure('t', { [GROUPS]: local.groupId });
  expect(await baseAfterRetention(one)).toBe(2);
  upgrade();
  await one.configure('t', { [GROUPS]: group.groupId });
  await untilAllBeginAt([one], 6);
});

test('one request to each broker covers all topics and partitions', async () => {
  const { one } = await start({ [GROUPS]: '*' });
  const configs = [{ name: GROUPS, value: '*' }];
  await one.send(CreateTopics, 7, { topics: [{ name: 'u', numPartitions: 6, replicationFactor: 3, configs }] });
  await soon('the logs', () => one.broker.replicas.byName.get('u')?.partitions[5]?.stored);
  await refreshGroups(one.log('t'));
  const sizes: number[] = [];
  intercept((real) => (request, call, broker) => {
    if (call.clientId === 'broker-1' && request.topics.length > 0)
      sizes.push(request.topics.flatMap(({ partitions }) => partitions).length);
    return real.handle(request, call, broker);
  });
  await soon('a reading', () => refreshGroups(one.log('t')).then(() => one.log('t').groupHold.reason === 'no-group'));
  expect(new Set(sizes)).toEqual(new Set([7]));
});

test('every replica keeps a tombstone until the group has committed past it', async () => {
  const compacted = { 'cleanup.policy': 'compact', 'delete.retention.ms': 0, 'max.compaction.lag.ms': 1 };
  const { cluster, one, group } = await start({ ...compacted, [GROUPS]: 'absent' }, ['a=1', 'a', 'b', 'c=1']);
  const untilAllHave = (records: string) =>
    soon(records, async () => {
      await Promise.all(cluster.nodes.map((node) => refreshGroups(node.log('t'))));
      const all = await Promise.all(cluster.nodes.map((node) => node.records('t').catch(() => 'being swapped')));
      return all.every((each) => each === records);
    });
  await soon('the tombstones to be due', () =>
    cluster.nodes.every((node) => node.partition('t').stored.heldOffset === 1),
  );
  await group.commit('t', 2);
  await one.configure('t', { [GROUPS]: group.groupId });
  await untilAllHave('2:b 3:c=1');
  await group.commit('t', 4);
  await untilAllHave('3:c=1');
});

test('the leader alone names a group that loses records, whichever broker coordinates it', async () => {
  const { cluster, one, group } = await start({});
  await group.commit('t', 2);
  for (const node of cluster.nodes) noteLostRecords(node.log('t'), { cause: 'erasure', fromOffset: 1, endOffset: 4 });
  const line = `Group "${group.groupId}" had not committed past records that an erasure has removed, within offsets 2 to 3 of t-0.`;
  await soon('the line', () => one.messages.includes(line));
  expect(cluster.nodes.map(({ messages }) => messages.includes(line))).toEqual([true, false, false]);
});
