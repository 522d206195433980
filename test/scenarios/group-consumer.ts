import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { type BeatFields, consumerOf } from '../groups/requests.ts';
import { OffsetTransactions } from '../groups/transactions.ts';
import { until } from '../support/until.ts';
import { StagedGroup } from './group-stage.ts';
import type { Scenarios, Stage } from './harness/stage.ts';

/** Ranges by instance id are the one assignment on which two brokers must agree to the partition. */
const ranged = (instanceId: string) => ({ instanceId, serverAssignor: 'range' });

const owning = (stage: Stage, { topic }: StagedGroup, ...partitions: number[]) => ({
  topicPartitions: [{ topicId: stage.idOf(topic), partitions }],
});
const given = (...partitions: number[]) => ({ assignment: { topicPartitions: [{ partitions }] } });

export const groupConsumer: Scenarios = {
  async 'hands a partition over only once it is given up'(stage) {
    const group = await StagedGroup.forConsumers(stage, 4);
    const { topic, groupId } = group;
    const own = (...partitions: number[]) => owning(stage, group, ...partitions);
    group.check('a joins', await group.enter('a', [topic], { ...ranged('a'), rackId: 'r' }), given(0, 1, 2, 3));
    group.check('a says nothing new', await group.beat('a', 2), { memberEpoch: 2, assignment: null });
    group.check('b joins', await group.enter('b', [topic], ranged('b')), { memberEpoch: 3 });
    group.check('a is told to give up two', await group.beat('a', 2), { memberEpoch: 2, ...given(0, 1) });
    group.check('described', await group.describeConsumers(), { groupState: 'Reconciling' });
    group.check('a has not yet', await group.beat('a', 2, own(0, 1, 2)), { memberEpoch: 2, assignment: null });
    group.check('b waits', await group.beat('b', 3), { assignment: null });
    group.check(
      'a commits one of them',
      await group.commit(topic, 5, { partition: 3, by: { memberId: 'a', generationId: 2 } }),
      0,
    );
    group.check('a has', await group.beat('a', 2, own(0, 1)), { memberEpoch: 3 });
    group.check('a has lost that answer', await group.beat('a', 2, own(0, 1)), { memberEpoch: 3 });
    group.check('b takes them', await group.beat('b', 3), given(2, 3));
    group.check('described in v0', await group.describeConsumers(0), { groupState: 'Stable' });
    group.note('listed', await group.listed());
    group.note('described as classic', await group.describe());

    const commit = (generationId: number, options = {}, memberId = 'a') =>
      group.commit(topic, 1, { by: { memberId, generationId }, ...options });
    group.check('a late commit of its own partition', await commit(2), 0);
    group.check("a late commit of another's", await commit(2, { partition: 3 }), 113);
    group.check('from before it had the partition', await commit(2, { partition: 3 }, 'b'), 113);
    group.check('from a later epoch', await commit(4), 113);
    group.check('in v8', await commit(3, { version: 8 }), 35);
    group.check('from no member', await commit(-1, {}, ''), 25);
    const producer = await OffsetTransactions.start(group, topic);
    group.check('late, in a transaction', await producer.commit(topic, 1, { memberId: 'a', generationId: 2 }), 0);
    group.check("late, and another's", await producer.commit(topic, 1, { memberId: 'a', generationId: 2 }, 3), 22);
    await producer.end(false);
    const byId = await OffsetTransactions.start(group, topic, 6);
    group.check("late, and another's, in v6", await byId.commit(topic, 1, { memberId: 'a', generationId: 2 }, 3), 113);
    await byId.end(false);
    for (const [memberId, memberEpoch] of [
      ['a', 3],
      ['a', 2],
      ['c', 3],
      [null, -1],
    ] as const) {
      const { groups } = await stage.send(OffsetFetch, 9, {
        groups: [{ groupId, memberId, memberEpoch, topics: null }],
      });
      group.note(`a fetch by ${memberId} in ${memberEpoch}`, groups[0].errorCode);
    }

    group.check('a later epoch', await group.beat('a', 4), { errorCode: 110 });
    group.check('an earlier epoch, with too much', await group.beat('a', 2, own(0, 1, 2)), { errorCode: 110 });
    group.check('a joins again', await group.enter('a', [topic]), { memberEpoch: 3, ...given(0, 1) });
    stage.differs('and with its instance id', (await group.enter('a', [topic], ranged('a'))).errorCode, {
      because: 'Klamm lets a fenced static member back in',
      kafka: 111,
      klamm: 0,
    });
    group.check('deleting the group', await group.delete(), 68);
    group.check('b leaves', await group.beat('b', -1), { memberEpoch: -1 });
    group.check('described', await group.describeConsumers(), { groupState: 'Assigning' });
    group.check('a takes all', await group.beat('a', 3), { memberEpoch: 4, ...given(0, 1, 2, 3) });
    await group.beat('a', -1);
    group.check('described', await group.describeConsumers(), { groupState: 'Empty' });
    group.check('deleting the group', await group.delete(), 0);
    group.check('described', await group.describeConsumers(), { errorCode: 69 });
  },

  async 'refuses heartbeats that make no sense'(stage) {
    const group = await StagedGroup.forConsumers(stage);
    const faults: [string, BeatFields, number][] = [
      ['no member id', { memberId: '' }, 42],
      ['no group id', { groupId: '' }, 42],
      ['an empty instance id', { instanceId: '' }, 42],
      ['an empty rack', { rackId: '' }, 42],
      ['no rebalance timeout', { rebalanceTimeoutMs: -1 }, 42],
      ['no list of partitions', { topicPartitions: null }, 42],
      ['partitions', owning(stage, group, 0), 42],
      ['no subscription', { subscribedTopicNames: null }, 42],
      ['epoch -3', { memberEpoch: -3 }, 42],
      ['epoch -2 with no instance id', { memberEpoch: -2 }, 42],
      ['an unknown assignor', { serverAssignor: 'other' }, 112],
      ['a broken pattern', { subscribedTopicRegex: '(' }, 128],
      ['a back reference', { subscribedTopicRegex: '(a)\\1' }, 128],
      ['an epoch in no group', { memberEpoch: 1 }, 69],
      ['leaving no group', { memberEpoch: -1 }, 69],
    ];
    for (const [name, fields, errorCode] of faults) {
      group.check(name, await group.enter('a', [group.topic], fields), { errorCode });
    }
    const { memberId, ...response } = await group.enter('', [], {}, 0);
    group.check('no topics, in v0', { ...response, idLength: memberId?.length }, { errorCode: 0, idLength: 22 });
    group.check('a stranger', await group.beat('b', 1), { errorCode: 25 });
    group.check('a stranger leaves', await group.beat('b', -1), { errorCode: 25 });
  },

  async "keeps a static member's partitions while it is away"(stage) {
    const group = await StagedGroup.forConsumers(stage, 2);
    const one = { instanceId: 'one' };
    await group.enter('a', [group.topic], one);
    group.check('its instance id is in use', await group.enter('b', [group.topic], one), { errorCode: 111 });
    group.check('an unknown instance id', await group.beat('a', 2, { instanceId: 'two' }), { errorCode: 25 });
    group.check('it goes away', await group.beat('a', -2, one), { memberEpoch: -2 });
    group.note('described', await group.describeConsumers());
    group.check('it is back', await group.enter('b', [group.topic], one), { memberEpoch: 2, ...given(0, 1) });
    group.check('the old one', await group.beat('a', 2, one), { errorCode: 82 });
    group.check('it leaves for good', await group.beat('b', -1, one), { errorCode: 0 });
    group.check('described', await group.describeConsumers(), { groupState: 'Empty' });
  },

  async 'follows topics as they are made, grown and deleted'(stage) {
    const group = await StagedGroup.forConsumers(stage);
    const name = `${group.topic}-later`;
    let { memberEpoch } = await group.enter('a', [name]);
    const change = (topicPartitions: BeatFields['topicPartitions'] = null) =>
      until('a new assignment', async () => {
        const response = await group.beat('a', memberEpoch, { topicPartitions });
        memberEpoch = response.memberEpoch;
        return response.assignment?.topicPartitions.flatMap(({ partitions }) => partitions);
      });
    await stage.createTopic(name);
    group.check('made', await change(), [0]);
    await stage.send(CreatePartitions, 3, { topics: [{ name, count: 3, assignments: null }], timeoutMs: 60_000 });
    group.check('grown', await change(), [0, 1, 2]);
    await stage.deleteTopic(name);
    group.check('deleted', await change(), []);
  },

  async 'matches a pattern against whole names'(stage) {
    const group = await StagedGroup.forConsumers(stage, 2);
    await stage.createTopic(`${group.topic}-longer`);
    let response = await group.enter('a', null, { subscribedTopicRegex: `(?i)${group.topic.toUpperCase()}\\d*` });
    // Kafka matches in the background.
    await until('the match', async () => {
      if (!response.assignment?.topicPartitions.length) response = await group.beat('a', response.memberEpoch);
      return response.assignment?.topicPartitions.length;
    });
    group.check('assigned', response.assignment, given(0, 1).assignment);
    const dropped = await group.beat('a', response.memberEpoch, { subscribedTopicRegex: '' });
    group.check('without the pattern', dropped.assignment, { topicPartitions: [] });
  },

  async 'changes the protocol of an empty group, and keeps its offsets'(stage) {
    const group = await StagedGroup.forConsumers(stage);
    const { topic } = group;
    const worker = await group.lead();
    await group.commit(topic, 7, { by: worker });
    group.check('while it has a classic member', await group.enter('a', [topic]), { errorCode: 69 });
    group.check('described as a consumer group', await group.describeConsumers(), { errorCode: 69 });
    await group.leave([worker]);
    group.check('once it has none', await group.enter('a', [topic]), given(0));
    group.check('a classic member of another type', await group.join({}, 9), { errorCode: 23 });
    group.check('a classic consumer', (await group.join(consumerOf(topic), 9)).errorCode, 79);
    await group.beat('a', -1);
    await group.lead();
    group.check('back again', await group.listed(), { groupType: 'classic' });
    group.check('offsets', Object.values(await group.offsets()), [7]);
  },

  async 'goes on with a handover after a kill'(stage) {
    const group = await StagedGroup.forConsumers(stage, 2);
    await group.enter('a', [group.topic], ranged('a'));
    await group.enter('b', [group.topic], ranged('b'));
    await group.beat('a', 2);
    await stage.kill();
    await group.ready();
    group.check('b waits', await group.beat('b', 3), { memberEpoch: 3, assignment: null });
    group.check('a gives one up', await group.beat('a', 2, owning(stage, group, 0)), { memberEpoch: 3 });
    group.check('b takes it', await group.beat('b', 3), given(1));
  },
};
