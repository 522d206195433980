import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { assignmentOf, ClassicConsumer } from '../groups/classic-consumer.ts';
import { consumerOf } from '../groups/requests.ts';
import { until } from '../support/until.ts';
import { StagedGroup } from './group-stage.ts';
import type { Scenarios, Stage } from './harness/stage.ts';

/** Ranges by instance id are the one assignment on which two brokers must agree to the partition. */
const ranged = (instanceId: string) => ({ instanceId, serverAssignor: 'range' });
const given = (...partitions: number[]) => ({ assignment: { topicPartitions: [{ partitions }] } });
const owning = (stage: Stage, { topic }: StagedGroup, ...partitions: number[]) => ({
  topicPartitions: [{ topicId: stage.idOf(topic), partitions }],
});

/** A consumer group's answer names no leader and no members. */
async function joined(consumer: ClassicConsumer, ...options: Parameters<ClassicConsumer['join']>) {
  const { memberId, members, leader, ...response } = await consumer.join(...options);
  return { ...response, isLeader: leader === memberId && leader !== '', memberCount: members.length };
}

/** The classic `a` reads 0 and 1, and `b`, of the consumer protocol, reads 2 and 3. Both are in epoch 2. */
async function mixed(stage: Stage) {
  const group = await StagedGroup.forConsumers(stage, 4);
  const a = await new ClassicConsumer(group, group.topic, 'a').lead([0, 1, 2, 3]);
  await group.enter('b', [group.topic], ranged('b'));
  await a.join();
  await a.sync();
  group.check('b has its share', await group.beat('b', 2), given(2, 3));
  return { group, a };
}

export const groupMigration: Scenarios = {
  async 'upgrades a running group, whose cooperative member hands partitions over'(stage) {
    const group = await StagedGroup.forConsumers(stage, 4);
    const a = await new ClassicConsumer(group, group.topic, 'a').lead([0, 1, 2, 3]);
    await a.commit(0);
    group.check('b joins', await group.enter('b', [group.topic], ranged('b')), { errorCode: 0, memberEpoch: 2 });
    group.check('described', await group.describeConsumers(), { groupState: 'Reconciling' });
    group.check('listed', await group.listed(), { groupType: 'consumer' });
    group.check('described as classic', await group.describe(), { errorCode: 69 });
    group.check('a is told to join', await a.heartbeat(), 27);
    group.check('a syncs without joining', await a.sync(), { errorCode: 27 });
    group.check('a commits meanwhile, in v2', await a.commit(3, { version: 2 }), 0);
    group.check('a joins with all four', await joined(a, { owned: [0, 1, 2, 3] }), {
      generationId: 1,
      isLeader: false,
    });
    group.check('a is left two', await a.sync(), { partitions: [0, 1] });
    group.check('b waits', await group.beat('b', 2), { assignment: null });
    group.check('a is told to join again', await a.heartbeat(), 27);
    group.check('a joins with two', await joined(a, { owned: [0, 1] }), { generationId: 2 });
    group.check('a keeps them', await a.sync(), { partitions: [0, 1] });
    group.check('a is settled', await a.heartbeat(), 0);
    group.check('b takes the others', await group.beat('b', 2), given(2, 3));
    group.check('described again', await group.describeConsumers(), { groupState: 'Stable' });
    group.check('offsets', Object.values(await group.offsets()), [1, 1]);
  },

  async 'lets a classic consumer into a consumer group, and has it wait for its partitions'(stage) {
    const group = await StagedGroup.forConsumers(stage, 4);
    await group.enter('a', [group.topic], ranged('a'));
    const b = new ClassicConsumer(group, group.topic, 'b');
    group.check('b joins', await joined(b, { version: 0, names: ['sticky', 'range'] }), { generationId: 3 });
    group.name(b.memberId, 'b');
    group.check('b gets nothing yet', await b.sync(), { version: 0, partitions: [] });
    group.check('b waits', await b.heartbeat(), 0);
    await group.beat('a', 2);
    await group.beat('a', 2, owning(stage, group, 0, 1));
    group.check('b is told to join', await b.heartbeat(), 27);
    group.check('b joins again', await joined(b, { version: 1 }), { generationId: 3 });
    group.check('b has its share', await b.sync(), { version: 1, partitions: [2, 3] });
    group.note('described', await group.describeConsumers());

    const dynamic = new ClassicConsumer(group, group.topic);
    group.check('with no protocol in common', await joined(dynamic, { names: ['other'] }), { errorCode: 23 });
    group.check('a dynamic member', await joined(dynamic), { generationId: 4 });
    const { errorCode, generationId } = await group.join(consumerOf(group.topic), 3);
    group.check('one that needs no id, in v3', { errorCode, generationId }, { errorCode: 0, generationId: 5 });
    const garbage = { protocolType: 'consumer', protocols: [{ name: 'range', metadata: Buffer.of(0) }] };
    group.check('with a subscription that cannot be read', (await group.join(garbage, 3)).errorCode, 23);
  },

  async 'checks the classic requests to a consumer group'(stage) {
    const { group, a } = await mixed(stage);
    const { groupId } = group;
    const { memberId } = a;
    for (const [label, member] of Object.entries({
      'a stranger': { memberId: 'x', generationId: 2 },
      'an unknown instance': { memberId, generationId: 2, groupInstanceId: 'x' },
      "another's instance": { memberId: 'x', generationId: 2, groupInstanceId: 'a' },
      'a member of the consumer protocol': { memberId: 'b', generationId: 2 },
      'an earlier generation': { memberId, generationId: 1 },
    })) {
      const synced = await a.sync({}, { groupInstanceId: null, ...member });
      group.note(`a heartbeat and a sync by ${label}`, {
        heartbeat: await group.heartbeat(member),
        sync: synced.errorCode,
      });
    }
    group.check('a sync of another type', await a.sync({}, { protocolType: 'connect' }), { errorCode: 23 });
    group.check('a sync of another protocol', await a.sync({}, { protocolName: 'other' }), { errorCode: 23 });
    group.check("a join with another's instance", await joined(a, {}, { memberId: 'x' }), { errorCode: 82 });
    group.check('a join with an unknown instance', await joined(a, {}, { groupInstanceId: 'x' }), { errorCode: 25 });
    group.check('a late commit of its own partition', await a.commit(0, { generationId: 1 }), 0);
    group.check("a late commit of another's", await a.commit(3, { generationId: 1 }), 22);
    group.check('a commit from a later generation', await a.commit(0, { generationId: 3 }), 22);
    const { groups } = await stage.send(OffsetFetch, 9, {
      groups: [{ groupId, memberId, memberEpoch: 1, topics: null }],
    });
    group.check('a fetch from an earlier generation', groups[0].errorCode, 22);
  },

  async 'downgrades a group when its last member of the consumer protocol leaves'(stage) {
    const { group, a } = await mixed(stage);
    await a.commit(0);
    group.check('b leaves', await group.beat('b', -1), { errorCode: 0 });
    group.check('listed', await group.listed(), { groupType: 'classic', groupState: 'PreparingRebalance' });
    group.check('a is told to join', await a.heartbeat(), 27);
    group.check('a commits meanwhile', await a.commit(1), 0);
    group.check('a leads', await joined(a), { generationId: 3, isLeader: true, memberCount: 1 });
    const all = assignmentOf(group.topic, [0, 1, 2, 3]);
    group.check('a assigns', await a.sync({ [a.memberId]: all }), { partitions: [0, 1, 2, 3] });
    group.check('offsets', Object.values(await group.offsets()), [1, 1]);
    group.check('upgraded again', await group.enter('b', [group.topic], ranged('b')), { memberEpoch: 4 });
  },

  async 'lets a static member restart with the other protocol, and keep its partitions'(stage) {
    const { group, a } = await mixed(stage);
    const again = await group.enter('a2', [group.topic], ranged('a'));
    group.check('a, with the consumer protocol', again, given(0, 1));
    group.check('the former a', await a.heartbeat(), 82);
    const { memberEpoch } = await group.beat('b', 2);
    await group.beat('a2', -2, { instanceId: 'a' });
    const classicA = new ClassicConsumer(group, group.topic, 'a');
    group.check('a, classic again', await joined(classicA), { generationId: memberEpoch });
    group.check('its share', await classicA.sync(), { partitions: [0, 1] });
    await group.beat('b', -2, { instanceId: 'b' });
    group.check('while b is away', await group.listed(), { groupType: 'consumer' });
    const classicB = new ClassicConsumer(group, group.topic, 'b');
    group.check('b, classic too', await joined(classicB), { generationId: memberEpoch });
    group.check('listed', await group.listed(), { groupType: 'classic', groupState: 'Stable' });
    group.check("b's share", await classicB.sync(), { partitions: [2, 3] });
    group.check('a goes on', await classicA.heartbeat(), 0);
  },

  async 'rebalances if the static member that ends the migration has other topics'(stage) {
    const { group, a } = await mixed(stage);
    const b = new ClassicConsumer(group, group.topic, 'b');
    const { generationId, ...response } = await joined(b, { topics: [group.topic, await stage.topic()] });
    group.check('b', response, { errorCode: 0 });
    stage.differs('its generation', generationId, {
      because: 'Kafka gives it one that its sync is then rejected for',
      kafka: 0,
      klamm: 2,
    });
    group.check('listed', await group.listed(), { groupType: 'classic', groupState: 'PreparingRebalance' });
    group.check('a is told to join', await a.heartbeat(), 27);
  },

  async 'removes members of either protocol that LeaveGroup names'(stage) {
    const { group, a } = await mixed(stage);
    await group.enter('c', [group.topic], ranged('c'));
    const strangers = [
      { memberId: 'x' },
      { memberId: '', groupInstanceId: 'x' },
      { memberId: 'y', groupInstanceId: 'b' },
    ];
    group.note('strangers', await group.leave(strangers));
    const evicted = await group.leave([{ memberId: '', groupInstanceId: 'b' }]);
    group.check('b, by its instance id', evicted, { members: [{ errorCode: 0 }] });
    group.check('b is out', await group.beat('b', 2), { errorCode: 25 });
    group.check('c gets its partitions', await group.beat('c', 3), given(2, 3));
    group.check('a, in v1', await group.leave([a], 1), { errorCode: 0 });
    group.check('c gets those too', await group.beat('c', 4), given(0, 1, 2, 3));
    group.note('c, twice', await group.leave([{ memberId: 'c' }, { memberId: 'c' }]));
    group.check('listed', await group.listed(), { groupType: 'consumer', groupState: 'Empty' });
    group.note('from the empty group', await group.leave([{ memberId: 'c' }]));
  },

  async 'upgrades a group in the middle of a rebalance'(stage) {
    const group = await StagedGroup.forConsumers(stage, 3);
    const a = await new ClassicConsumer(group, group.topic, 'a').lead([0, 1, 2]);
    const b = new ClassicConsumer(await group.aside(), group.topic, 'b');
    const waiting = joined(b);
    await group.untilItHas(2);
    group.check('c joins', await group.enter('c', [group.topic], ranged('c')), { memberEpoch: 2 });
    group.check('the join that was waiting', await waiting, { errorCode: 27 });
    for (const [name, consumer] of Object.entries({ a, b })) {
      group.check(`${name} joins`, await joined(consumer), { generationId: 2 });
      group.note(`${name} syncs`, await consumer.sync());
    }
    group.check('c has its share', await group.beat('c', 2), given(2));
  },

  async 'leaves a group classic if the broker cannot stand in for its assignor'(stage) {
    for (const [label, bytesOf] of Object.entries({
      'with data of its own': (topic: string) => assignmentOf(topic, [0], Buffer.from('tasks')),
      'that cannot be read': () => Buffer.of(0, 0, 9),
    })) {
      const group = await StagedGroup.forConsumers(stage);
      const { memberId, generationId } = await group.lead(
        consumerOf(group.topic),
        bytesOf(group.topic).toString('latin1'),
      );
      group.check(`an assignment ${label}`, (await group.enter('b', [group.topic])).errorCode, 69);
      group.check('the classic member goes on', await group.heartbeat({ memberId, generationId }), 0);
    }
  },

  async 'removes a classic member of a consumer group that does not join when it is told to'(stage) {
    const group = await StagedGroup.forConsumers(stage, 2);
    const a = await new ClassicConsumer(group, group.topic, 'a').lead([0, 1]);
    await group.enter('b', [group.topic], ranged('b'));
    await a.join({}, { rebalanceTimeoutMs: 3000 });
    await a.sync();
    await group.enter('c', [group.topic], ranged('c'));
    await until('a to be removed', async () => (await a.heartbeat()) === 25);
    group.note('members', (await group.describeConsumers()).members.map(({ memberId }) => memberId).sort());
  },

  async 'starts a generation when a static member returns with one more topic'(stage) {
    const group = await StagedGroup.on(stage);
    await new ClassicConsumer(group, group.topic, 'a').lead([0]);
    const same = await joined(new ClassicConsumer(group, group.topic, 'a'), { owned: [0] });
    group.check('with the same topic', same, { generationId: 1 });
    const wider = await joined(new ClassicConsumer(group, group.topic, 'a'), {
      topics: [group.topic, await stage.topic()],
    });
    stage.differs('with one more', wider.generationId, {
      because: 'Kafka leaves the new topic unread until the next rebalance',
      kafka: 1,
      klamm: 2,
    });
  },

  async 'keeps a group of both protocols through a kill'(stage) {
    const { group, a } = await mixed(stage);
    await stage.kill();
    await group.ready();
    group.check('a goes on', await a.heartbeat(), 0);
    group.check('with its share', await a.sync(), { partitions: [0, 1] });
    group.check('b goes on', await group.beat('b', 2), { memberEpoch: 2 });
    group.note('described', await group.describeConsumers());
  },
};
