// Reports on three brokers, none of which has an HTTP listener.

import { expect, onTestFinished, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { AskBroker } from '../../src/protocol/own-messages.ts';
import { pack, unpack } from '../../src/reports/cluster/plain-data.ts';
import { clusterSource } from '../../src/reports/cluster/source.ts';
import { compactEverywhere } from '../../src/reports/compact.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import { explainBrokerChange } from '../../src/reports/explain/broker-change.ts';
import { explainNode } from '../../src/reports/explain/overview.ts';
import { explainTopic } from '../../src/reports/explain/topic.ts';
import { reportLag } from '../../src/reports/lag.ts';
import { planTopic } from '../../src/reports/plan/plan.ts';
import { checkRetention } from '../../src/storage/manager/stored-log.ts';
import { GroupRequests } from '../groups/requests.ts';
import { type Node, soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import type { Settings } from '../support/broker-requests.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';

/** The first broker has no replica of partition 1, and leads only partition 0. */
const REPLICAS = [
  [1, 2],
  [2, 3],
  [3, 1],
];
const COUNTS = [4, 5, 6];

/** `wide` has a segment for each record. The second broker coordinates the group. */
async function start(topic: Settings = {}, settings: Settings = {}) {
  const all = { 'offsets.topic.num.partitions': 3, 'min.insync.replicas': 1, ...settings };
  const { cluster, one, two, three } = await WholeCluster.start({}, { settings: all });
  const configs = Object.entries({ 'internal.segment.bytes': 100, 'retention.ms': -1, ...topic }).map(
    ([name, value]) => ({
      name,
      value: `${value}`,
    }),
  );
  const assignments = REPLICAS.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds }));
  await one.client.send(CreateTopics, 7, {
    topics: [{ name: 'wide', numPartitions: -1, replicationFactor: -1, assignments, configs }],
  });
  await one.broker.groups.topic.ensure();
  for (const [partition, leader] of cluster.nodes.entries()) {
    await soon('a leader', () => leader.broker.replicas.byName.get('wide')?.partitions[partition]?.isLeader);
    for (let at = 0; at < COUNTS[partition]; at++) await leader.append('wide', batchOf(`a=${at}`), partition);
    const follower = cluster.nodes[REPLICAS[partition][1] - 1];
    await soon('the copy', () => follower.log('wide', partition).highWatermark === COUNTS[partition]);
  }
  const group = new GroupRequests(
    two.client,
    ['a', 'b', 'c'].find((each) => one.broker.groups.topic.leaderFor(each) === 2),
  );
  await group.ready();
  return { cluster, one, two, three, group };
}

async function deletedAfterCheck(nodes: Node[]) {
  const starts: number[] = [];
  for (const [partition, node] of nodes.entries()) {
    await checkRetention(node.partition('wide', partition).stored);
    starts.push(node.log('wide', partition).localLogStartOffset);
  }
  return starts;
}

test('carries what JSON lacks', () => {
  const value = { limit: Infinity, list: [undefined, -Infinity], map: new Map([['$', new Set([Buffer.from('a')])]]) };
  expect(unpack(pack(value))).toStrictEqual(value);
  expect(unpack(pack(undefined))).toBeUndefined();
});

test('every broker gives the same partitions, groups, disks and plan', async () => {
  const { cluster, group } = await start();
  await group.commit('wide', 1, { partition: 2 });
  for (const { broker } of cluster.nodes) {
    const report = await explainTopic(clusterSource(broker), { topic: 'wide' });
    expect(report).toMatchObject({ partitionCount: 3, segmentCount: 15, records: 15, offline: [], caveats: [] });
    expect(report.partitions.map(({ brokerId, records }) => [brokerId, records])).toEqual([
      [1, 4],
      [2, 5],
      [3, 6],
    ]);
    expect(report.partitions[2]).toMatchObject({
      groups: [{ group: group.groupId, lagRecords: 5 }],
      replicas: [
        { brokerId: 3, role: 'leader', log: { endOffset: 6 } },
        { brokerId: 1, role: 'in-sync', log: { endOffset: 6 } },
      ],
    });
    const page = await explainTopic(clusterSource(broker), { topic: 'wide', from: 1, limit: 1 });
    expect([page.partitions.map(({ partition }) => partition), page.segmentCount]).toEqual([[1], 15]);
    expect(await explainTopic(clusterSource(broker), { topic: 'wide', partition: 1 })).toMatchObject({ records: 5 });
    expect(await reportLag(clusterSource(broker))).toMatchObject([{ partition: 2, lagRecords: 5 }]);
    const { topics, directories } = await explainNode(clusterSource(broker));
    expect(topics.find(({ topic }) => topic === 'wide')).toMatchObject({ partitionCount: 3, segmentCount: 15 });
    expect(directories.map(({ brokerId }) => brokerId)).toEqual([1, 2, 3]);
    const plan = await planTopic(clusterSource(broker), 'wide', { recordsPerSecond: 1 });
    expect(plan).toMatchObject({ partitions: 3, replicationFactor: 2 });
  }
});

test("reads another broker's records", async () => {
  const { one, two } = await start();
  const source = clusterSource(one.broker);
  const view = (await source.readTopic('wide')).partitions[1];
  expect((await source.fetch(view, 3, 1)).records).toEqual((await two.batches('wide', 1))[3]);
  expect(await source.offsetAt(view, 0)).toBe(0);
  expect(source.bytesWrittenTo('wide')).toBeGreaterThan(14 * 60);
});

test.each([
  ["a topic's config", 'retention.bytes'],
  ["the brokers' default", 'log.retention.bytes'],
])('a preview of %s equals what is then deleted', async (_, name) => {
  const { cluster, one, two, group } = await start();
  await group.commit('wide', 1, { partition: 2 });
  const set = [`${name}=140`];
  const source = clusterSource(one.broker);
  const effect =
    name === 'retention.bytes'
      ? (await explainTopic(source, { topic: 'wide', set })).change
      : (await explainBrokerChange(source, { set })).topics.find(({ topic }) => topic === 'wide');
  await (name === 'retention.bytes'
    ? two.configure('wide', { [name]: 140 })
    : two.client.send(IncrementalAlterConfigs, 1, {
        resources: [{ resourceType: 4, resourceName: '', configs: [{ name, value: '140' }] }],
      }));
  await soon('the config', () => cluster.nodes.every((node, at) => node.log('wide', at).config.retentionBytes === 140));
  const starts = await deletedAfterCheck(cluster.nodes);
  expect(starts).toEqual([2, 3, 4]);
  expect(effect).toMatchObject({
    isLatestTime: false,
    deletedRecords: 9,
    deletedSegments: 9,
    losses: [{ group: group.groupId, partition: 2, unreadRecords: 3 }],
  });
});

test('a preview of a budget counts what leaders give up for a follower', async () => {
  const { one, two, three } = await WholeCluster.start({}, { settings: { 'min.insync.replicas': 1 } });
  const configs = Object.entries({ 'internal.segment.bytes': '64000', 'retention.ms': '-1' }).map(([name, value]) => ({
    name,
    value,
  }));
  const leaders = [
    ['a', one],
    ['b', two],
  ] as const;
  for (const [name, leader] of leaders) {
    const assignments = [{ partitionIndex: 0, brokerIds: [leader.id, 3] }];
    await leader.client.send(CreateTopics, 7, {
      topics: [{ name, numPartitions: -1, replicationFactor: -1, assignments, configs }],
    });
    for (let count = 0; count < 8; count++)
      await Promise.all(Array.from({ length: 40 }, () => leader.append(name, batchOfSize(8000))));
    await soon('the copy', () => three.log(name).highWatermark === 320);
  }
  const [name, value] = ['klamm.log.dir.max.bytes', `${4 * 1024 * 1024}`];
  const { topics, budgets } = await explainBrokerChange(clusterSource(one.broker), { set: [`${name}=${value}`] });
  expect(budgets.map(({ why }) => why.includes('is within'))).toEqual([true, true, false]);
  expect(topics.map(({ topic }) => topic)).toEqual(['a', 'b']);

  await one.client.send(IncrementalAlterConfigs, 1, {
    resources: [{ resourceType: 4, resourceName: '', configs: [{ name, value }] }],
  });
  await soon('the trims', () => leaders.every(([topic]) => three.log(topic).logStartOffset > 0));
  for (const [at, [topic, leader]] of leaders.entries())
    expect(
      Math.abs(leader.log(topic).logStartOffset - topics[at].deletedRecords),
      'within a segment',
    ).toBeLessThanOrEqual(8);
});

test("the doctor finds another broker's trouble, and a group beyond the end that a third coordinates", async () => {
  const { one, three, group } = await start({ 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1e15 });
  expect((await examine(clusterSource(one.broker), { topic: 'wide' })).findings).toEqual([]);
  await group.commit('wide', 186, { partition: 2 });
  three.partition('wide', 1).stored.cleaningFailure = {
    cause: 'No luck.',
    count: 1,
    retryAtMs: performance.now() + 60_000,
  };
  const { findings } = await examine(clusterSource(one.broker), { topic: 'wide' });
  expect(findings.map(({ title }) => title)).toEqual([
    'Broker 3: wide-1 cannot be cleaned, so it only grows',
    `Group ${group.groupId} is beyond the end of wide`,
  ]);
  expect(findings[1].evidence[1]).toContain('skips 180 records');
});

test('compacts every replica, and names those of a broker that is down', async () => {
  const { one, three } = await start({ 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1 });
  await three.close();
  await soon('the fence', () => one.broker.controller.image.brokers.get(3).fenced);
  await soon('the new leader', () => one.partition('wide', 2).isLeader);
  const report = await compactEverywhere(one.broker, clusterSource(one.broker), { topic: 'wide' });
  expect(report.partitions.map(({ partition, brokerId, recordsAfter }) => [partition, brokerId, recordsAfter])).toEqual(
    [
      [0, 1, 1],
      [0, 2, 1],
      [1, 2, 1],
      [2, 1, 1],
    ],
  );
  expect(report.failures).toEqual([1, 2].map((partition) => ({ partition, brokerId: 3, cause: 'Broker 3 is down.' })));
});

test('names a broker that hangs up, hangs or is gone, and what is unseen without it', async () => {
  const { cluster, one, two, three } = await start();
  // An earlier release closes the connection of a request that it does not know.
  three.broker.answer = async () => new Error('not served') as never;
  const preview = (caller = {}) =>
    explainTopic(clusterSource(one.broker, caller), { topic: 'wide', set: ['retention.bytes=0'] });
  const partial = await preview();
  expect(partial.partitions.map(({ brokerId }) => brokerId)).toEqual([1, 2, 1]);
  expect(partial.change.isLatestTime).toBe(true);
  expect(partial.caveats).toEqual([
    expect.stringMatching(/^Broker 3 hung up on the question, as an earlier release does\./),
    expect.stringContaining('stands in for the leader of wide-2'),
  ]);

  two.broker.answer = () => new Promise(() => {});
  const blind = await preview({ patienceMs: 250 });
  expect(blind.offline).toMatchObject([{ partition: 1, cause: expect.stringContaining('Broker 2 did not answer') }]);
  expect(blind.caveats.at(-1)).toContain('would also apply to wide-1');

  await cluster.kill(two);
  const { findings } = await examine(clusterSource(one.broker));
  expect(
    findings
      .filter(({ kind }) => kind === 'broker-absent')
      .map(({ brokerId }) => brokerId)
      .sort(),
  ).toEqual([2, 3]);
});

test('a user sees no more through other brokers than its rights allow, and cannot ask them itself', async () => {
  const { one, two, three, group } = await start(
    {},
    {
      'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
      'super.users': 'User:ANONYMOUS',
    },
  );
  await group.commit('wide', 186, { partition: 2 });
  await group.commit('t', 0);
  two.partition('t').stored.cleaningFailure = { cause: 'No luck.', count: 1, retryAtMs: performance.now() + 60_000 };
  await one.configure('t', { 'cleanup.policy': 'compact' });
  const acl = {
    resourceType: 2,
    resourceName: 'wide',
    resourcePatternType: 3,
    principal: 'User:eve',
    permissionType: 3,
  };
  await one.client.send(CreateAcls, 2, { creations: [{ ...acl, host: '10.0.0.1', operation: 2 }] });
  await soon('the ACL', () => [one, two, three].every(({ broker }) => broker.controller.image.access.acls.size === 1));
  const sourceFrom = (host: string) =>
    clusterSource(one.broker, { rights: one.broker.security.authorizer.rightsOf('eve', host) });

  const report = await explainTopic(sourceFrom('10.0.0.1'), { topic: 'wide', set: ['retention.bytes=0'] });
  expect(report).toMatchObject({ records: 15, change: { losses: [] } });
  expect(report.partitions.flatMap(({ groups }) => groups)).toEqual([]);
  expect((await examine(clusterSource(one.broker))).findings.map(({ kind }) => kind).sort()).toEqual([
    'group-beyond-end',
    'uncleanable-partition',
  ]);
  expect(await examine(sourceFrom('10.0.0.1'))).toMatchObject({ topicCount: 1, findings: [] });
  expect((await explainNode(sourceFrom('10.0.0.2'))).topics).toEqual([]);
  await expect(explainTopic(sourceFrom('10.0.0.1'), { topic: 't' })).rejects.toThrow('no topic t');

  const { superUsers } = two.broker.security.authorizer.config;
  (superUsers as Set<string>).clear();
  onTestFinished(() => void (superUsers as Set<string>).add('User:ANONYMOUS'));
  const stranger = await two.apart();
  const request = { question: 'groups', user: null, letter: pack({}) };
  expect(await stranger.client.send(AskBroker, 0, request)).toMatchObject({
    errorCode: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    reply: Buffer.alloc(0),
  });
});

test('rejects a question that is unknown or malformed, and stays up', async () => {
  const { one } = await WholeCluster.start({});
  const ask = (question: string, letter: string) =>
    one.client.send(AskBroker, 0, { question, user: null, letter: Buffer.from(letter) });
  expect(await ask('weather', '[{}]')).toMatchObject({ errorCode: ErrorCode.UNSUPPORTED_VERSION });
  for (const letter of ['{', '[]', '[{"args":7}]'])
    expect(await ask('replicas', letter)).toMatchObject({ errorCode: ErrorCode.INVALID_REQUEST });
  expect(await ask('groups', '[{}]')).toMatchObject({ errorCode: ErrorCode.NONE });
});
