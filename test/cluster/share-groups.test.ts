// A share group on three brokers.
import { expect, test, vi } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { brokerSource } from '../../src/reports/source/broker.ts';
import { soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import { allowDeadLetters, groupAtStart, ShareGroupRequests } from '../share/requests.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

test.each(['the partition', 'the state'])(
  'acknowledgements and delivery counts outlast the leader of %s',
  async (lost) => {
    const settings = { 'offsets.topic.num.partitions': 3, 'share.coordinator.state.topic.num.partitions': 1 };
    const { cluster, one } = await WholeCluster.start({}, { settings });
    const leaderOf = (topic: string, asked = one) =>
      cluster.nodes.find(({ id }) => id === asked.broker.controller.image.topics.get(topic).partitions[0].leader);
    await one.broker.groups.topic.ensure();
    const coordinator = cluster.nodes.find(({ id }) => id === one.broker.groups.topic.leaderFor('g'));
    const { readerOn } = await groupAtStart(coordinator.client, 'g', 't');
    await one.append('t', batchOf('a=0 b=1 c=2 d=3', Date.now()));
    const reader = readerOn(one.client);
    expect(await reader.next()).toBe('0-3#1');
    expect(await reader.acknowledge('accept/release/reject 0-2')).toBe(0);
    for (const { broker } of cluster.nodes) {
      const source = brokerSource(broker);
      expect(await source.readCommitsIn(await source.readTopic('t'))).toMatchObject([
        { group: 'g', offset: 1, finishedCount: 1 },
      ]);
    }

    const victim = lost === 'the partition' ? one : leaderOf('__share_group_state');
    const survivor = cluster.nodes.find((node) => node !== victim);
    await cluster.kill(victim);
    if (victim !== one) expect(await reader.close()).toBeUndefined();
    const leader = await soon('a leader', () =>
      cluster.nodes.find((node) => node !== victim && node.partition('t').isLeader),
    );
    await soon('the election', () => ![undefined, victim].includes(leaderOf('t', survivor)));
    expect(await readerOn(leader.client, 'b').next()).toBe('1#2 3#2');
  },
);

test('a lag that the brokers may not ask each other for names the right that they lack', async () => {
  const settings = { 'offsets.topic.num.partitions': 3, 'share.coordinator.state.topic.num.partitions': 1 };
  const { cluster, one } = await WholeCluster.start({}, { settings });
  const { topic } = one.broker.groups;
  await topic.ensure();
  const groupId = ['a', 'b', 'c'].find((each) => topic.leaderFor(each) !== one.id);
  const { client, broker } = cluster.nodes.find(({ id }) => id === topic.leaderFor(groupId));
  const { readerOn } = await groupAtStart(client, groupId, 't');
  await one.append('t', batchOf('a=0', Date.now()));
  await readerOn(one.client).next();
  const { peers } = broker.replicas.replication;
  const call = peers.call.bind(peers);
  const denial = { topics: [{ partitions: [{ partitionIndex: 0, errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED }] }] };
  vi.spyOn(peers, 'call').mockImplementation(async (id, api, ...rest) =>
    api === ListOffsets ? denial : call(id, api, ...rest),
  );
  const { topics } = await new ShareGroupRequests(client, groupId).describeStarts();
  expect(topics[0].partitions[0].errorMessage).toContain("Give the brokers' own principal Describe on the topic t");
});

test('a dead letter reaches a topic that another broker leads, also after that one is killed', async () => {
  const settings = { 'share.coordinator.state.topic.num.partitions': 1 };
  const { cluster, one, two, three } = await WholeCluster.start({}, { settings });
  expect(await allowDeadLetters(one.client)).toMatchObject({ errorCode: 0 });
  const configs = [{ name: 'errors.deadletterqueue.group.enable', value: 'true' }];
  const assignments = [{ partitionIndex: 0, brokerIds: [2, 3, 1] }];
  const topic = { name: 'dlq.t', numPartitions: -1, replicationFactor: -1, assignments, configs };
  await one.client.send(CreateTopics, 7, { topics: [topic] });
  await one.broker.groups.topic.ensure();
  const coordinator = cluster.nodes.find(({ id }) => id === one.broker.groups.topic.leaderFor('g'));
  const letters = { 'errors.deadletterqueue.topic.name': 'dlq.t', 'errors.deadletterqueue.copy.record.enable': true };
  const reader = (await groupAtStart(coordinator.client, 'g', 't', letters)).readerOn(one.client);
  await one.append('t', batchOf('a=0 b=1', Date.now()));
  expect(await reader.next()).toBe('0-1#1');
  expect(await reader.acknowledge('reject 0')).toBe(0);
  await until('the first letter', async () => (await readShorthand(two, 'dlq.t')) === '0:a=0');
  await cluster.kill(two);
  expect(await reader.acknowledge('reject 1')).toBe(0);
  await until('the second letter', async () => (await readShorthand(three, 'dlq.t').catch(String)).endsWith(':b=1'));
});
