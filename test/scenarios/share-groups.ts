import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { DeleteShareGroupState } from '../../src/protocol/messages/delete-share-group-state.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitializeShareGroupState } from '../../src/protocol/messages/initialize-share-group-state.ts';
import { ListConfigResources } from '../../src/protocol/messages/list-config-resources.ts';
import { OffsetDelete } from '../../src/protocol/messages/offset-delete.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { ReadShareGroupState } from '../../src/protocol/messages/read-share-group-state.ts';
import { ReadShareGroupStateSummary } from '../../src/protocol/messages/read-share-group-state-summary.ts';
import { WriteShareGroupState } from '../../src/protocol/messages/write-share-group-state.ts';
import { GROUP_RESOURCE, ShareGroupRequests } from '../share/requests.ts';
import { until } from '../support/until.ts';
import type { Scenarios } from './harness/stage.ts';
import { StagedShares } from './share-stage.ts';

const countOf = ({ assignment }: { assignment: { topicPartitions: { partitions: number[] }[] } | null }) =>
  assignment?.topicPartitions.flatMap(({ partitions }) => partitions).length;

export const shareGroups: Scenarios = {
  async "spreads partitions over a share group's members"(stage) {
    const shares = await StagedShares.configured(stage, {}, 2);
    const { topic, group } = shares;
    const first = await group.untilAssigned('a', [topic], 2);
    // Kafka takes an epoch more, for a first response without partitions.
    const { memberEpoch: joined, ...rest } = first;
    stage.check('a has joined', { ...rest, assignment: countOf(first) }, { heartbeatIntervalMs: 5000 });
    const again = await group.shareBeat('a', joined);
    stage.check('a says nothing new', [again.memberEpoch - joined, again.assignment], [0, null]);
    stage.check('b joins', countOf(await group.shareBeat('b', 0, [topic], { rackId: 'r' })), 1);
    stage.check('a gives one up at once', countOf(await group.shareBeat('a', joined)), 1);
    stage.check('a has lost that response', (await group.shareBeat('a', joined)).memberEpoch - joined, 1);
    stage.check('c shares', Number(countOf(await group.shareBeat('c', 0, [topic]))) > 0, true);
    stage.check('an old epoch', (await group.shareBeat('a', joined - 1)).errorCode, 110);
    stage.check('a later epoch', (await group.shareBeat('a', 9)).errorCode, 110);
    stage.note('a stranger', await group.shareBeat('x', 3));
    stage.note('a stranger leaves', await group.shareBeat('x', -1));
    stage.note('listed', shares.plain(await group.listed()));
    stage.check('deleted with members', await group.delete(), 68);
    for (const memberId of ['a', 'c']) stage.note(`${memberId} leaves`, await group.shareBeat(memberId, -1));
    await stage.send(CreatePartitions, 3, {
      topics: [{ name: topic, count: 3, assignments: null }],
      timeoutMs: 30_000,
    });
    await stage.untilLeading(topic, 3);
    const { memberEpoch } = await group.untilAssigned('b', [topic], 3, joined + 1);
    const { groupEpoch, assignmentEpoch, members, ...described } = await group.describeShares();
    const [{ assignment, memberEpoch: epoch, ...member }] = members;
    stage.check(
      'the epochs agree',
      [groupEpoch, assignmentEpoch, epoch].map((each) => each - memberEpoch),
      [0, 0, 0],
    );
    assignment.topicPartitions[0].partitions.sort();
    stage.check('described', shares.plain({ ...described, member, assignment }), { groupState: 'Stable' });
    stage.check('b subscribes to nothing', countOf(await group.shareBeat('b', memberEpoch, [])), 0);
    await group.shareBeat('b', -1);
    stage.check('empty', (await group.describeShares()).groupState, 'Empty');
    stage.check('deleted', await group.delete(), 0);
    stage.note('gone', shares.plain(await group.describeShares()));
  },

  async "rejects a share group's malformed heartbeats"(stage) {
    const { topic, group } = await StagedShares.configured(stage);
    stage.note('no group yet', await group.shareBeat('a', 1));
    stage.note('none to leave', await group.shareBeat('a', -1));
    for (const [label, fields] of Object.entries({
      'no group id': { groupId: '' },
      'no member id': { memberId: '' },
      'a long member id': { memberId: 'x'.repeat(37) },
      'an empty rack': { rackId: '' },
      'no topics': { subscribedTopicNames: null },
      'an empty list': { subscribedTopicNames: [] },
      'epoch -2': { memberEpoch: -2 },
    }))
      stage.check(label, (await group.shareBeat('a', 0, [topic], fields)).errorCode, 42);
    stage.note('a topic that does not exist', await group.shareBeat('a', 0, [`${topic}-not`]));
    stage.note('described without an id', await new ShareGroupRequests(stage, '').describeShares());
  },

  async 'keeps share groups and the other kinds apart'(stage) {
    const shares = await StagedShares.on(stage);
    const { topic, group, groupId } = shares;
    stage.note('joined', (await group.join()).errorCode);
    stage.note('a classic heartbeat', await group.heartbeat({ memberId: 'a', generationId: 1 }));
    stage.note('entered', (await group.enter('a', [topic])).errorCode);
    stage.note('a commit', await group.commit(topic, 1));
    stage.note(
      'its offsets',
      (await stage.send(OffsetFetch, 9, { groups: [{ groupId, topics: null }] })).groups[0].errorCode,
    );
    const topics = [{ name: topic, partitions: [{ partitionIndex: 0 }] }];
    stage.note('their deletion', await stage.send(OffsetDelete, 0, { groupId, topics }));
    stage.note('described as classic', shares.plain(await group.describe()));
    stage.note('described as consumers', (await group.describeConsumers()).errorCode);

    const other = await new ShareGroupRequests(stage, `${groupId}-offsets`).ready();
    await other.commit(topic, 1);
    stage.note('a share member in a group of offsets', (await other.shareBeat('a', 0, [topic])).errorCode);
    stage.note('described as a share group', (await other.describeShares()).errorCode);
    stage.note('its starts', { ...(await other.describeStarts()), groupId: '' });
    stage.note('set', (await other.alterStart(topic, 0)).errorCode);
    stage.note('deleted', (await other.deleteStarts(topic)).errorCode);
  },

  async "describes, sets and deletes a share group's offsets"(stage) {
    const shares = await StagedShares.configured(stage, {}, 2);
    const { topic, group } = shares;
    const starts = async (...args: Parameters<typeof group.describeStarts>) =>
      shares.plain(await group.describeStarts(...args));
    await stage.write(topic, 'a=0 b=1 c=2');
    await (await StagedShares.on(stage)).group.ready();
    stage.note('of no group', await starts());
    stage.note(
      'by name',
      await starts([
        { topicName: topic, partitions: [0, 7] },
        { topicName: 'no-such-topic', partitions: [0] },
      ]),
    );
    stage.note('deleted in no group', await group.deleteStarts(topic));
    stage.note('set, which makes the group', await group.alterStart(topic, 1));
    stage.note('in an unknown partition', await group.alterStart(topic, 1, 2));
    stage.note('in an unknown topic', await group.alterStart('no-such-topic', 1));
    stage.note('without a group id', await new ShareGroupRequests(stage, '').alterStart(topic, 1));
    await until('the start', async () => (await group.describeStarts()).topics.length > 0);
    stage.note('described', await starts());
    stage.note('in v0', await starts(null, 0));

    await group.untilAssigned('a', [topic], 2);
    const a = await shares.reader('a');
    stage.check('read from there', await a.next(), '1-2#1');
    await a.close('accept 1-2');
    await shares.untilAt('with a member', { startOffset: 3, lag: 0 });
    stage.check('set with a member', await group.alterStart(topic, 0), { errorCode: 68 });
    stage.check('deleted with a member', await group.deleteStarts(topic), { errorCode: 68 });
    await group.shareBeat('a', -1);
    (a.via as { close(): void }).close();
    await group.alterStart(topic, 0);
    const b = await shares.reader('b');
    stage.check('read again', await until('records', async () => /^0/.exec(await b.next())?.input), '0-2#1');
    stage.note('deleted', await group.deleteStarts(topic, 'no-such-topic'));
    stage.note('deleted again', await group.deleteStarts(topic));
    stage.note('none is left', await starts());
  },

  async "stores a share group's state for the leader of its partition"(stage) {
    const { topicId, groupId } = await StagedShares.on(stage).then(({ topicId, groupId }) => ({
      topicId,
      groupId: `${groupId}-own`,
    }));
    const ask = async (api: typeof WriteShareGroupState, fields: object, version = api.maxVersion) => {
      const topics = [{ topicId, partitions: [{ partition: 0, ...fields }] }];
      return until('the share coordinator', async () => {
        const [result] = (await stage.send(api, version, { groupId, topics })).results[0].partitions;
        return ![14, 15, 16].includes(result.errorCode) && result;
      });
    };
    const [initialize, read, write, summarise, remove] = [
      InitializeShareGroupState,
      ReadShareGroupState,
      WriteShareGroupState,
      ReadShareGroupStateSummary,
      DeleteShareGroupState,
    ].map(
      (api) =>
        (fields = {}) =>
          ask(api as never, fields),
    );
    const batch = (firstOffset: number, lastOffset: number, deliveryState: number, deliveryCount: number) => ({
      firstOffset,
      lastOffset,
      deliveryState,
      deliveryCount,
    });
    const find = async (key: string, version = 6) =>
      (await stage.send(FindCoordinator, version, { keyType: 2, coordinatorKeys: [key] })).coordinators[0].errorCode;
    stage.check('found', await find(`${groupId}:${topicId}:0`), 0);
    stage.check('by a bad key', await find(groupId), 42);
    stage.check('in v5', await find(`${groupId}:${topicId}:0`, 5), 42);
    stage.note('no summary', await summarise());
    stage.note('nothing to read', (await read()).errorCode);
    stage.note('nothing to write', (await write()).errorCode);
    stage.note('nothing to delete', await remove());
    stage.note('an unknown partition', await initialize({ partition: 1 }));
    stage.note('initialized', await initialize({ stateEpoch: 5, startOffset: 10 }));
    stage.note('in an earlier epoch', await initialize({ stateEpoch: 4, startOffset: 0 }));
    stage.note('read', await read({ leaderEpoch: 3 }));
    const usual = { stateEpoch: 5, leaderEpoch: 3, startOffset: 10, deliveryCompleteCount: 3 };
    stage.note('written', await write({ ...usual, stateBatches: [batch(10, 19, 0, 1), batch(25, 26, 4, 1)] }));
    await write({
      ...usual,
      startOffset: 12,
      deliveryCompleteCount: 5,
      stateBatches: [batch(14, 15, 2, 1), batch(19, 21, 0, 2)],
    });
    await write({ ...usual, stateBatches: [batch(10, 20, 0, 1)] });
    stage.note('by an earlier leader', await write({ ...usual, leaderEpoch: 2 }));
    stage.note('in an earlier state', await write({ ...usual, stateEpoch: 4 }));
    stage.note('read by an earlier leader', (await read({ leaderEpoch: 2 })).errorCode);
    stage.note('merged', await read({ leaderEpoch: 4 }));
    stage.note('summarised', await summarise());
    await initialize({ stateEpoch: 6, startOffset: 0 });
    const { leaderEpoch, ...anew } = await summarise();
    stage.note('initialized anew', anew);
    stage.differs('its leader', leaderEpoch, { because: 'Klamm keeps earlier leaders fenced', kafka: 0, klamm: 4 });
    stage.note('deleted', await remove());
    stage.note('gone', await summarise());
  },

  async "checks and describes a group's configs"(stage) {
    const { group, groupId, topic } = await StagedShares.configured(stage);
    for (const [name, value] of [
      ['x', 1],
      ['share.record.lock.duration.ms', 10],
      ['share.record.lock.duration.ms', 100_000],
      ['share.session.timeout.ms', 'x'],
      ['share.auto.offset.reset', 'none'],
      ['share.auto.offset.reset', 'by_duration:-PT1H'],
      ['share.auto.offset.reset', 'by_duration:P1DT2H3M4.5S'],
      ['share.isolation.level', 'x'],
      ['share.delivery.count.limit', 11],
      ['share.delivery.count.limit', 10],
      ['errors.deadletterqueue.topic.name', '__x'],
      ['consumer.heartbeat.interval.ms', 10],
      ['consumer.heartbeat.interval.ms', 7000],
      ['consumer.assignment.interval.ms', 0],
    ] as const) {
      const { errorCode, errorMessage } = await group.configure({ [name]: value });
      stage.note(`${name}=${value}`, `${errorCode} ${errorMessage}`);
    }
    stage.note(
      'for no group',
      (await new ShareGroupRequests(stage, '').configure({ 'share.delivery.count.limit': 3 })).errorCode,
    );
    await stage.catchUp();
    const resources = [{ resourceType: GROUP_RESOURCE, resourceName: groupId, configurationKeys: null }];
    const { results } = await stage.send(DescribeConfigs, 4, { resources, includeSynonyms: true });
    for (const { synonyms, ...config } of results[0].configs.toSorted((a, b) => (a.name < b.name ? -1 : 1)))
      if (!config.name.startsWith('streams.'))
        stage.note(config.name, { ...config, synonyms: synonyms.map(({ name, source }) => `${name} ${source}`) });
    const { configResources } = await stage.send(ListConfigResources, 1, { resourceTypes: [GROUP_RESOURCE] });
    stage.check(
      'listed',
      configResources.some(({ resourceName }) => resourceName === groupId),
      true,
    );
    stage.check('in force', (await group.enter('a', [topic])).heartbeatIntervalMs, 7000);
  },
};
