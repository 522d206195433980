import { DeleteGroups } from '../../src/protocol/messages/delete-groups.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetDelete } from '../../src/protocol/messages/offset-delete.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { consumerOf, GroupRequests } from '../groups/requests.ts';
import { OffsetTransactions } from '../groups/transactions.ts';
import { until } from '../support/until.ts';
import { StagedGroup } from './group-stage.ts';
import type { Scenarios } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

export const groupOffsets: Scenarios = {
  async 'commits and fetches offsets in every version'(stage) {
    const group = await StagedGroup.on(stage, 3);
    const { groupId, topic: name } = group;
    const known = { name, topicId: stage.idOf(name) };
    const unknown = { name: NO_TOPIC.name, topicId: NO_TOPIC.id };
    for (const version of versionsOf(OffsetCommit)) {
      const at = (partitionIndex: number, committedMetadata: string | null) => {
        return { partitionIndex, committedOffset: version, committedLeaderEpoch: 0, committedMetadata };
      };
      const partitions = [at(0, 'note'), at(1, null), at(2, 'x'.repeat(4097)), at(3, '')];
      const topics = [
        { ...known, partitions },
        { ...unknown, partitions: [at(0, '')] },
      ];
      group.note(`OffsetCommit v${version}`, await stage.send(OffsetCommit, version, { groupId, topics }));
      group.check('stored', Object.values(await group.offsets()), [version, version]);
    }
    const named = [
      { ...known, partitionIndexes: [0, 2, 3] },
      { ...unknown, partitionIndexes: [0] },
    ];
    for (const version of versionsOf(OffsetFetch)) {
      for (const topics of version === 1 ? [named] : [named, null]) {
        const response = await stage.send(OffsetFetch, version, { groupId, topics, groups: [{ groupId, topics }] });
        group.note(`OffsetFetch v${version} of ${topics ? 'some' : 'all'}`, response);
      }
    }
    await new GroupRequests(stage, 'no-such-group').ready();
    const several = [groupId, 'no-such-group'].map((id) => ({ groupId: id, topics: named.slice(0, 1) }));
    const { groups } = await stage.send(OffsetFetch, 8, { groups: several });
    group.note(
      'of two groups',
      groups.map(({ topics }) => topics[0].partitions[0].committedOffset),
    );
    group.check('the group', await group.describe(), { groupState: 'Empty', protocolType: '' });
    group.note('listed', await group.listed());
    group.note('the settings of the topic', await stage.configsOf('__consumer_offsets'));
  },

  async 'takes commits only from the current members of a group that has any'(stage) {
    const group = await StagedGroup.on(stage);
    const commit = (by = {}, version = 9) => group.commit(group.topic, 1, { by, version });
    const stranger = { memberId: 'stranger', generationId: 1 };
    group.check('to no group, in v8 and v9', [await commit(stranger, 8), await commit(stranger)], [22, 69]);
    const member = await group.lead();
    group.check('from no member', await commit(), 25);
    group.check('from a stranger', await commit(stranger), 25);
    group.check('in another generation', await commit({ ...member, generationId: 2 }), 22);
    group.check('from the member', await commit(member), 0);
    await group.leave([member]);
    group.check('from one that has left', await commit(member), 25);
    group.check('from no member, once empty', await commit(), 0);
    const nameless = await new GroupRequests(stage, '').ready();
    group.check('to the empty group id', await nameless.commit(group.topic, 1), 0);
  },

  async 'deletes offsets that no member is subscribed to'(stage) {
    const group = await StagedGroup.on(stage);
    const other = await stage.topic();
    const topics = [group.topic, other, NO_TOPIC.name].map((name) => ({
      name,
      partitions: [{ partitionIndex: 0 }, { partitionIndex: 1 }],
    }));
    const remove = (groupId = group.groupId) => stage.send(OffsetDelete, 0, { groupId, topics });
    group.check('of no group', await remove(), { errorCode: 69 });
    group.check('of no group id', await remove(''), { errorCode: 24 });
    await group.commit(group.topic, 1);
    await group.commit(other, 2);
    const worker = await group.lead();
    group.check('with members that are no consumers', await remove(), { errorCode: 68 });
    await group.leave([worker]);
    const consumer = await group.lead(consumerOf(group.topic));
    group.note('with a consumer', await remove());
    group.check('left', Object.values(await group.offsets()), [1]);
    await group.leave([consumer]);
    group.note('when empty', await remove());
    group.check('left', await group.offsets(), {});
    for (const version of versionsOf(DeleteGroups)) {
      await group.commit(other, 3);
      group.check(`DeleteGroups v${version}`, await group.delete(version), 0);
      group.check('left', Object.values(await group.offsets()), []);
    }
  },

  async 'forgets the offsets of a deleted topic'(stage) {
    const group = await StagedGroup.on(stage);
    const doomed = `${group.topic}-doomed`;
    await stage.createTopic(doomed);
    await group.commit(group.topic, 1);
    await group.commit(doomed, 2);
    await stage.deleteTopic(doomed);
    await until('the offset to go', async () => Object.keys(await group.offsets()).length === 1);
    await stage.createTopic(doomed);
    group.check('once it is made again', Object.values(await group.offsets()), [1]);
  },

  async 'shows an offset of a transaction once that has committed'(stage) {
    const group = await StagedGroup.on(stage);
    const seen = async () => ({
      plain: Object.values(await group.offsets())[0],
      stable: Object.values(await group.offsets({ requireStable: true }))[0],
    });
    await group.commit(group.topic, 100);
    let last = 100;
    for (const version of versionsOf(TxnOffsetCommit)) {
      const producer = await OffsetTransactions.start(group, `${group.topic}-v${version}`, version);
      group.check(`v${version}`, await producer.commit(group.topic, version), 0);
      group.check('open', await seen(), { plain: last, stable: 'unstable' });
      const commits = version !== 2;
      await producer.end(commits);
      if (commits) last = version;
      group.check(commits ? 'committed' : 'aborted', await seen(), { plain: last, stable: last });
    }
    const producer = await OffsetTransactions.start(group, group.topic);
    await producer.commit(group.topic, 20);
    await group.commit(group.topic, 10);
    await producer.end(true);
    group.check('a later plain commit wins', await seen(), { stable: 10 });
  },

  async 'fences the offsets of a transaction by producer and by member'(stage) {
    const group = await StagedGroup.on(stage);
    const { topic } = group;
    const old = await OffsetTransactions.start(group, topic, 3);
    const outside = await old.send(topic, 1);
    stage.check('outside a transaction', [48, 120].includes(outside), true);
    stage.differs('its code', outside, { because: "Kafka's depends on other producers' versions", klamm: 48 });
    const producer = await OffsetTransactions.start(group, topic);
    group.note('from a fenced producer', await old.send(topic, 1));
    group.check('to no group', await producer.commit(topic, 1, { memberId: 'stranger', generationId: 1 }), 22);
    const member = await group.lead({ groupInstanceId: 'one' });
    group.check('from a stranger', await producer.commit(topic, 1, { memberId: 'stranger', generationId: 1 }), 25);
    group.check('in another generation', await producer.commit(topic, 1, { ...member, generationId: 2 }), 22);
    group.check('from a fenced instance', await producer.commit(topic, 1, { ...member, memberId: 'old' }), 82);
    group.check('of an unknown topic', await producer.commit(NO_TOPIC.name, 1), 3);
    group.check('from no member', await producer.commit(topic, 1), 0);
    group.check('from the member', await producer.commit(topic, 2, member), 0);
    await producer.end(true);
    group.check('stored', Object.values(await group.offsets()), [2]);
    const byId = await OffsetTransactions.start(await StagedGroup.on(stage), topic, 6);
    group.check('to no group, in v6', await byId.commit(topic, 1, { memberId: 'stranger', generationId: 1 }), 69);
    group.note('of an unknown topic, in v6', await byId.commit(NO_TOPIC.name, 1));
  },
};
