import { DescribeGroups } from '../../src/protocol/messages/describe-groups.ts';
import { Heartbeat } from '../../src/protocol/messages/heartbeat.ts';
import { JoinGroup } from '../../src/protocol/messages/join-group.ts';
import { LeaveGroup } from '../../src/protocol/messages/leave-group.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { SyncGroup } from '../../src/protocol/messages/sync-group.ts';
import { GroupRequests, type JoinFields, protocols } from '../groups/requests.ts';
import { StagedGroup } from './group-stage.ts';
import type { Scenarios } from './harness/stage.ts';
import { versionsOf } from './harness/versions.ts';

/** Two members in the second generation, which awaits its assignment. The first leads. */
async function pairIn(group: StagedGroup, first: JoinFields = {}, second: JoinFields = {}) {
  const { memberId } = await group.lead(first);
  const joining = (await group.aside()).join(second);
  await group.untilItHas(2);
  const leader = await group.join({ ...first, memberId });
  const follower = await joining;
  group.note('the ids', [leader.memberId, follower.memberId]);
  return { leader, follower };
}

export const groupClassic: Scenarios = {
  async 'serves a lone member in every version'(stage) {
    const group = await StagedGroup.on(stage);
    const { memberId } = await group.lead();
    let member = { memberId, generationId: 0 };
    for (const version of versionsOf(JoinGroup)) {
      member = await group.join({ memberId }, version);
      group.check(`JoinGroup v${version}`, member, { errorCode: 0, generationId: version + 2, leader: 'm1' });
      const syncVersion = Math.min(version, SyncGroup.maxVersion);
      group.check('SyncGroup', await group.sync(member, { [memberId]: 'all' }, syncVersion), { assignment: 'all' });
    }
    for (const version of versionsOf(Heartbeat)) group.check('Heartbeat', await group.heartbeat(member, version), 0);
    for (const version of versionsOf(DescribeGroups))
      group.note(`DescribeGroups v${version}`, await group.describe(version));
    for (const version of versionsOf(ListGroups)) group.note(`ListGroups v${version}`, await group.listed({}, version));
    group.note('listed as stable', await group.listed({ statesFilter: [' STABLE'], typesFilter: ['Classic'] }));
    group.check('listed as empty', await group.listed({ statesFilter: ['Empty'] }), undefined);
    group.check('listed as of another type', await group.listed({ typesFilter: ['consumer', 'other'] }), undefined);
    for (const version of versionsOf(LeaveGroup)) {
      group.note(`a stranger's LeaveGroup v${version}`, await group.leave([{ memberId: 'stranger' }], version));
    }
    group.check('deleting it', await group.delete(), 68);
    group.check('leaving', await group.leave([member]), { members: [{ errorCode: 0 }] });
    group.check('then', await group.describe(), { groupState: 'Empty', protocolType: 'connect' });
    group.check('deleting it', await group.delete(), 0);
    for (const version of [5, 6])
      group.check(`then, in v${version}`, await group.describe(version), { groupState: 'Dead' });
  },

  async 'refuses what makes no sense in a classic group'(stage) {
    const group = await StagedGroup.on(stage);
    const stranger = { memberId: 'stranger', generationId: 1 };
    for (const [name, asked] of [
      ['no group', group],
      ['no group id', await new GroupRequests(stage, '').ready()],
    ] as const) {
      for (const version of [6, 7]) group.note(`${name}: join v${version}`, await asked.join(stranger, version));
      group.note('sync', await asked.sync(stranger));
      group.note('heartbeat', await asked.heartbeat(stranger));
      for (const version of [2, 3]) group.note(`leave v${version}`, await asked.leave([stranger], version));
    }
    group.check('deleting no group', await group.delete(), 69);
    group.check('a short session', await group.join({ sessionTimeoutMs: 5999 }, 9), { errorCode: 26 });
    group.check('a long session', await group.join({ sessionTimeoutMs: 1_800_001 }, 9), { errorCode: 26 });
    group.check('no protocol type', await group.join({ protocolType: '' }, 9), { errorCode: 23 });
    group.check('no protocols', await group.join({ protocols: [] }, 9), { errorCode: 23 });

    const member = await group.lead();
    group.check('another type', await group.join({ protocolType: 'other' }, 9), { errorCode: 23 });
    group.check('another protocol', await group.join({ protocols: protocols('q') }, 9), { errorCode: 23 });
    group.check("a stranger's join", await group.join(stranger), { errorCode: 25 });
    group.check("a stranger's sync", await group.sync(stranger), { errorCode: 25 });
    group.check('an unknown instance', await group.heartbeat({ ...member, groupInstanceId: 'i' }), 25);
    group.check('a sync in another generation', await group.sync({ ...member, generationId: 2 }), { errorCode: 22 });
    group.check('a heartbeat in another generation', await group.heartbeat({ ...member, generationId: 0 }), 22);
    const usual = { groupId: group.groupId, ...member, protocolType: 'connect', protocolName: 'p' };
    for (const fields of [{ protocolType: 'other' }, { protocolName: 'q' }, { protocolName: null }]) {
      const response = await stage.send(SyncGroup, 5, { ...usual, ...fields });
      group.check(`a sync with ${Object.entries(fields)[0].map(String).join(' ')}`, response, { errorCode: 23 });
    }
  },

  async 'rebalances when members come and go'(stage) {
    const group = await StagedGroup.on(stage);
    const first = await group.lead({ protocols: protocols('a', 'b') });
    group.note('the first', first);
    const second = await group.aside();
    const offer = { protocols: protocols('c', 'b') };
    const { memberId, ...told } = await second.join(offer, 9);
    group.check('a newcomer', { memberId, ...told }, { errorCode: 79, memberId: 'm2' });
    group.check('a pending member disturbs nobody', await group.heartbeat(first), 0);
    const joining = second.join({ ...offer, memberId });
    await group.untilItHas(2);
    group.note('preparing', await group.describe());
    group.check('a heartbeat', await group.heartbeat(first), 27);
    group.check('a sync', await group.sync(first), { errorCode: 27 });
    group.check('a commit', await group.commit(group.topic, 1, { by: first }), 0);

    const leader = await group.join({ memberId: first.memberId, protocols: protocols('a', 'b') });
    const follower = await joining;
    group.check('the leader', leader, { protocolName: 'b', members: [{ memberId: 'm1' }, { memberId: 'm2' }] });
    group.check('the follower', follower, { generationId: 2, members: [] });
    group.note('completing', await group.describe());
    group.check('a heartbeat', await group.heartbeat(leader), 0);
    group.check('a commit', await group.commit(group.topic, 2, { by: leader }), 27);
    group.check('the same join again', await second.join({ ...offer, memberId }), { generationId: 2 });
    const syncing = second.sync(follower);
    group.check("the leader's share", await group.sync(leader, { [memberId]: 'all', gone: 'x' }), { assignment: '' });
    group.check("the follower's", await syncing, { assignment: 'all' });
    group.check('the same join, when stable', await second.join({ ...offer, memberId }), { generationId: 2 });

    // A cooperative consumer asks for the second round in this way.
    const changed = second.join({ protocols: [{ name: 'b', metadata: Buffer.from('revoked') }], memberId });
    await group.untilItHas(2);
    await group.leave([leader]);
    group.check('once the leader has left', await changed, { generationId: 3, leader: 'm2' });
  },

  async 'sends a waiting sync back when a rebalance starts'(stage) {
    const group = await StagedGroup.on(stage);
    const { leader, follower } = await pairIn(group);
    const syncing = (await group.aside()).sync(follower);
    await group.leave([leader], 1);
    group.check('the sync', await syncing, { errorCode: 27 });
  },

  async 'removes members that do not join or sync in time'(stage) {
    const group = await StagedGroup.on(stage);
    const { memberId } = await group.lead();
    const impatient = { rebalanceTimeoutMs: 500 };
    const slow = await group.join({ ...impatient, memberId });
    await group.sync(slow);
    const next = await group.join(impatient);
    group.check('members in the next generation', next.members.length, 1);
    group.check('the slow member', await group.heartbeat(slow), 25);
    await group.untilItHas(0, 'Empty');
    group.check('the member that did not sync', await group.heartbeat(next), 25);
  },

  async 'lets a static member restart without a rebalance'(stage) {
    const group = await StagedGroup.on(stage);
    const [one, two] = [{ groupInstanceId: 'one' }, { groupInstanceId: 'two' }];
    const { leader, follower } = await pairIn(group, one, two);
    await group.sync(leader, { [leader.memberId]: 'a', [follower.memberId]: 'b' });
    await group.sync(follower);
    const again = await group.join(two);
    group.check('the follower again', again, { generationId: 2, memberId: 'm3', skipAssignment: false });
    group.check('its share', await group.sync({ ...again, ...two }), { assignment: 'b' });
    const old = { ...follower, ...two };
    group.check('the old one: heartbeat', await group.heartbeat(old), 82);
    group.check('sync', await group.sync(old), { errorCode: 82 });
    group.check('join', await group.join({ ...two, memberId: old.memberId }), { errorCode: 82 });
    group.check('commit', await group.commit(group.topic, 1, { by: old }), 82);
    group.check('leave', await group.leave([old]), { members: [{ errorCode: 82 }] });
    group.check('the leader again, in v8', await group.join(one, 8), { leader: 'm1', members: [] });
    group.check('and in v9', await group.join(one), { generationId: 2, skipAssignment: true });
    group.note('removed by instance id', await group.leave([one, { groupInstanceId: 'three' }]));
    group.check('the other', await group.heartbeat({ ...again, ...two }), 27);
  },

  async 'keeps a stable group through a kill and a restart'(stage) {
    const group = await StagedGroup.on(stage);
    const lasting = { sessionTimeoutMs: 600_000 };
    const { leader, follower } = await pairIn(group, lasting, { ...lasting, groupInstanceId: 'two' });
    await group.sync(leader, { [leader.memberId]: 'a', [follower.memberId]: 'b' });
    await group.sync(follower);
    await group.commit(group.topic, 7, { by: follower });
    for (const outage of ['kill', 'restart'] as const) {
      await stage[outage]();
      await group.ready();
      group.check(`after a ${outage}`, await group.describe(), { groupState: 'Stable' });
      group.check('heartbeats', [await group.heartbeat(leader), await group.heartbeat(follower)], [0, 0]);
      group.check('offsets', Object.values(await group.offsets()), [7]);
    }
  },
};
