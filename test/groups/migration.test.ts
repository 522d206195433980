import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import type { Settings } from '../support/broker-requests.ts';
import { assignmentOf, ClassicConsumer } from './classic-consumer.ts';
import { OFFSETS_TOPIC, Rig } from './rig.ts';
import { OffsetTransactions } from './transactions.ts';

const ALL = [0, 1, 2, 3];

/** The classic `a` and `b`, of the consumer protocol, have two partitions each. */
async function mixed(settings: Settings = {}, options: Parameters<ClassicConsumer['join']>[0] = {}) {
  const rig = await Rig.open(settings);
  const a = await new ClassicConsumer(rig.group, 't').lead(ALL, options);
  const { memberEpoch } = await rig.group.enter('b', ['t'], { instanceId: 'b' });
  await a.join(options);
  await a.sync();
  await rig.group.beat('b', memberEpoch);
  return { rig, group: rig.group, a };
}

test.each([
  ['bidirectional', 0, 0, 'classic'],
  ['UPGRADE', 0, 0, 'consumer'],
  ['downgrade', ErrorCode.GROUP_ID_NOT_FOUND, 0, 'classic'],
  ['disabled', ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.INCONSISTENT_GROUP_PROTOCOL, 'consumer'],
])('follows the migration policy %s', async (policy, upgrading, joining, groupType) => {
  const { rig, group } = await mixed();
  await rig.restart({ 'group.consumer.migration.policy': policy });
  const classic = rig.groupNamed('classic');
  await new ClassicConsumer(classic, 't').lead(ALL);
  expect((await classic.enter('b', ['t'])).errorCode).toBe(upgrading);
  expect((await new ClassicConsumer(group, 't').join()).errorCode).toBe(joining);
  await group.beat('b', -1);
  expect(await group.listed()).toMatchObject({ groupType });
});

test('rebalances a downgraded group even if the broker is killed first', async () => {
  const { rig, group, a } = await mixed();
  await group.beat('b', -1);
  await rig.kill();
  expect(await a.heartbeat()).toBe(ErrorCode.REBALANCE_IN_PROGRESS);
  expect(await a.join()).toMatchObject({ leader: a.memberId });
});

test('downgrades a group whose last member of the consumer protocol has died', async () => {
  const { rig, group, a } = await mixed();
  await rig.clock.advance(45_000);
  expect(await group.listed()).toMatchObject({ groupType: 'classic' });
  expect(await a.heartbeat()).toBe(ErrorCode.REBALANCE_IN_PROGRESS);
});

test('gives no fatal error to a member whose first assignor is not the one that the downgrade chooses', async () => {
  const names = ['sticky', 'range'];
  const leaving = await mixed();
  const c = new ClassicConsumer(leaving.group, 't');
  await c.join({ names });
  await leaving.group.beat('b', -1);
  expect(await c.sync()).toMatchObject({ errorCode: ErrorCode.REBALANCE_IN_PROGRESS });

  const restarting = await mixed();
  const b = new ClassicConsumer(restarting.group, 't', 'b');
  await b.join({ names });
  expect(await restarting.group.listed()).toMatchObject({ groupType: 'classic', groupState: 'Stable' });
  expect(await b.sync()).toMatchObject({ errorCode: 0, protocolName: 'range' });
});

test('leaves a group classic for a member that has no room in it', async () => {
  const { group } = await Rig.open({ 'group.consumer.max.size': 1 });
  const a = await new ClassicConsumer(group, 't').lead(ALL);
  expect(await group.enter('b', ['t'])).toMatchObject({ errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED });
  expect([(await group.listed())?.groupType, await a.heartbeat()]).toEqual(['classic', 0]);
});

test('leaves a group classic whose leader gives a partition to two members', async () => {
  const { group, clock } = await Rig.open();
  const [a, b] = [await new ClassicConsumer(group, 't').lead(ALL), new ClassicConsumer(group, 't', 'b')];
  const joining = b.join();
  await clock.advance(1);
  await Promise.all([a.join(), joining]);
  await a.sync({ [a.memberId]: assignmentOf('t', ALL), [b.memberId]: assignmentOf('t', ALL) });
  expect((await group.enter('c', ['t'])).errorMessage).toContain('gives one partition to several members');
  expect(await a.heartbeat()).toBe(0);
});

test('keeps serving the classic members of a group whose change of type does not fit in a batch', async () => {
  const large = { topics: ['t', ...Array.from({ length: 40 }, (_, at) => `${at}`.padEnd(100, 'x'))] };
  const { rig, group, a } = await mixed({}, large);
  const other = rig.groupNamed('other');
  const alone = await new ClassicConsumer(other, 't').lead(ALL, large);
  await rig.broker.configure(OFFSETS_TOPIC, { 'max.message.bytes': 3000 });

  expect((await other.enter('b', ['t'])).errorMessage).toContain('max.message.bytes');
  expect(await alone.heartbeat()).toBe(0);
  await group.beat('b', -1);
  expect(rig.broker.complaints.join()).toContain('stays a consumer group');
  expect(await a.heartbeat()).toBe(ErrorCode.REBALANCE_IN_PROGRESS);
  await a.join(large);
  expect(await a.sync()).toMatchObject({ partitions: ALL });
});

test('commits the offsets of a transaction that was open through both changes of type', async () => {
  const { group } = await Rig.open();
  await new ClassicConsumer(group, 't').lead(ALL);
  const producer = await OffsetTransactions.start(group, 'producer');
  await producer.commit('t', 7);
  await group.enter('b', ['t']);
  await group.beat('b', -1);
  expect(await group.offsets({ requireStable: true })).toEqual({});
  await producer.end(true);
  expect(await group.offsets()).toEqual({ 't-0': 7 });
});
