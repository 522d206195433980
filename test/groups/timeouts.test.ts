import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { settle } from '../support/manual-clock.ts';
import { Rig } from './rig.ts';

const SHORT = { sessionTimeoutMs: 10_000 };

/** What a promise has given so far. */
function watch<T>(promise: Promise<T>) {
  const seen: { response?: T } = {};
  void promise.then((response) => Object.assign(seen, { response }));
  return seen;
}

test('ends a session that neither a heartbeat nor a commit renews, whatever the calendar does', async () => {
  const { group, clock } = await Rig.open();
  const member = await group.lead(SHORT);
  await clock.advance(9000);
  clock.jump(86_400_000);
  expect(await group.heartbeat(member)).toBe(0);
  await clock.advance(9000);
  expect(await group.commit('t', 1, { by: member })).toBe(0);
  await clock.advance(9999);
  expect(await group.describe()).toMatchObject({ groupState: 'Stable' });
  await clock.advance(1);
  expect(await group.describe()).toMatchObject({ groupState: 'Empty' });
});

test('lets a heartbeat that waited in its socket during a stall save the session', async () => {
  const { group, clock } = await Rig.open();
  const member = await group.lead(SHORT);
  const turns: (() => void)[] = [];
  const { nextTurn } = clock;
  clock.nextTurn = () => new Promise((resolve) => turns.push(resolve));
  await clock.advance(20_000);
  expect(await group.heartbeat(member)).toBe(0);
  clock.nextTurn = nextTurn;
  for (const turn of turns) turn();
  await settle();
  expect(await group.heartbeat(member)).toBe(0);
});

test('keeps a member that waits for a rebalance longer than its session', async () => {
  const { group, clock } = await Rig.open();
  const slow = await group.lead();
  const waiting = watch(group.join(SHORT));
  await clock.advance(60_000);
  await group.join({ memberId: slow.memberId });
  await settle();
  expect(waiting.response).toMatchObject({ errorCode: 0, generationId: 2 });
});

test('sends a newcomer away after five minutes of waiting', async () => {
  const { group, clock } = await Rig.open();
  await group.lead({ sessionTimeoutMs: 1_000_000, rebalanceTimeoutMs: 1_000_000 });
  const waiting = watch(group.join());
  await clock.advance(300_000);
  expect(waiting.response).toMatchObject({ errorCode: ErrorCode.UNKNOWN_MEMBER_ID });
});

test('holds a rebalance for a member that has only been given its id, until its session ends', async () => {
  const { group, clock } = await Rig.open();
  const { memberId } = await group.lead();
  const pending = await group.join(SHORT, 9);
  const waiting = watch(group.join({ memberId }));
  await clock.advance(9999);
  expect(waiting).toEqual({});
  await clock.advance(1);
  expect(waiting.response).toMatchObject({ generationId: 2, members: [{ memberId }] });
  expect(await group.join({ memberId: pending.memberId })).toMatchObject({ errorCode: ErrorCode.UNKNOWN_MEMBER_ID });
});

test('keeps a static member that misses a join, and removes it when it misses the sync too', async () => {
  const { group, clock } = await Rig.open();
  await group.lead({ groupInstanceId: 'one', sessionTimeoutMs: 30_000, rebalanceTimeoutMs: 20_000 });
  const joining = group.join({ groupInstanceId: 'two', rebalanceTimeoutMs: 20_000 });
  await clock.advance(20_000);
  const leader = await joining;
  expect(leader).toMatchObject({ leader: leader.memberId, members: [{ groupInstanceId: 'one' }, {}] });
  await group.sync(leader);
  await clock.advance(20_000);
  expect(await group.describe()).toMatchObject({ members: [{ groupInstanceId: 'two' }] });
});

test('gathers members for the initial delay after each join, within the rebalance timeout', async () => {
  const { group, clock } = await Rig.open({ 'group.initial.rebalance.delay.ms': 3000 });
  const first = watch(group.join({ rebalanceTimeoutMs: 6000 }));
  for (const _ of ['second', 'third']) {
    await clock.advance(2500);
    void group.join();
  }
  await clock.advance(999);
  expect(first).toEqual({});
  await clock.advance(1);
  expect(first.response).toMatchObject({ generationId: 1, members: [{}, {}, {}] });
});

test('starts the sessions of stored members anew, although nobody asks for their group', async () => {
  const rig = await Rig.open();
  await rig.group.lead(SHORT);
  await rig.groupNamed('h').enter('a', ['t']);
  await rig.kill();
  await rig.clock.advance(45_000);
  expect(await rig.group.describe()).toMatchObject({ groupState: 'Empty' });
  expect(await rig.groupNamed('h').describeConsumers()).toMatchObject({ groupState: 'Empty' });
});

test('removes a consumer that keeps sending heartbeats but does not give up its partitions', async () => {
  const { group, clock } = await Rig.open();
  const slow = await group.enter('slow', ['t'], { rebalanceTimeoutMs: 10_000 });
  const other = await group.enter('other', ['t']);
  for (const waitMs of [9000, 1000]) {
    expect(await group.beat('slow', slow.memberEpoch, slow.assignment)).toMatchObject({ errorCode: 0 });
    await clock.advance(waitMs);
  }
  expect(await group.beat('slow', slow.memberEpoch)).toMatchObject({ errorCode: ErrorCode.UNKNOWN_MEMBER_ID });
  expect(await group.beat('other', other.memberEpoch)).toMatchObject({ assignment: slow.assignment });
});

test('answers a waiting join when the broker stops', async () => {
  const rig = await Rig.open();
  await rig.group.lead();
  const joining = rig.group.join();
  await rig.restart();
  expect(await joining).toMatchObject({ errorCode: ErrorCode.NOT_COORDINATOR });
});
