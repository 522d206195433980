import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { protocols } from './requests.ts';
import { OFFSETS_TOPIC, Rig } from './rig.ts';

const FULL = { errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED };

test('rejects members beyond the size that is set, under either protocol', async () => {
  const rig = await Rig.open({ 'group.max.size': 1, 'group.consumer.max.size': 1 });
  await rig.group.lead({ groupInstanceId: 'one' });
  expect(await rig.group.join()).toMatchObject(FULL);
  expect(await rig.group.join({ groupInstanceId: 'one' })).toMatchObject({ errorCode: 0 });
  await rig.groupNamed('h').enter('a', ['t']);
  expect(await rig.groupNamed('h').enter('b', ['t'])).toMatchObject(FULL);
});

test('shrinks a group to a lowered size', async () => {
  const rig = await Rig.open();
  const { group } = rig;
  const { memberId } = await group.lead();
  const [second, first] = await Promise.all([group.join(), group.join({ memberId })]);
  await group.sync(first);
  await rig.restart({ 'group.max.size': 1 });
  expect(await group.heartbeat(first)).toBe(ErrorCode.REBALANCE_IN_PROGRESS);
  const responses = await Promise.all([group.join({ memberId: second.memberId }), group.join({ memberId })]);
  expect(responses).toMatchObject([{ errorCode: 0, members: [{}] }, FULL]);
});

test('gives out no more than 10,000 ids that are not used, and more once those have expired', async () => {
  const { group, clock } = await Rig.open();
  const ask = () => group.join({ sessionTimeoutMs: 6000 }, 9);
  await ask();
  await clock.advance(1000);
  await Promise.all(Array.from({ length: 9999 }, ask));
  expect(await ask()).toMatchObject(FULL);
  await clock.advance(5000);
  expect(await ask()).toMatchObject({ errorCode: ErrorCode.MEMBER_ID_REQUIRED });
});

test('counts groups and members against the limits of the broker, and stops counting those that go', async () => {
  const rig = await Rig.open();
  const shared = await rig.broker.node.broker.groups.run('g', (shard) => shard.context);
  Object.assign(shared, { groupCount: 99_998, memberCount: 99_998 });
  const [classic, consumers, third] = ['a', 'b', 'c'].map((id) => rig.groupNamed(id));
  const member = await classic.lead();
  await consumers.enter('a', ['t']);
  expect([await classic.join({}, 9), await consumers.enter('b', ['t'])]).toMatchObject([FULL, FULL]);
  expect(await third.commit('t', 1)).toBe(FULL.errorCode);
  await Promise.all([classic.leave([member]), consumers.beat('a', -1)]);
  await Promise.all([classic.delete(), consumers.delete()]);
  expect(shared).toMatchObject({ groupCount: 99_998, memberCount: 99_998 });
});

test('refuses too many protocols, and patterns that are too large', async () => {
  const { group } = await Rig.open();
  const many = protocols(...Array.from({ length: 101 }, (_, index) => `p${index}`));
  expect(await group.join({ protocols: many })).toMatchObject({ errorCode: ErrorCode.INVALID_REQUEST });
  for (const subscribedTopicRegex of ['a'.repeat(10_001), '[ab]{1000}'.repeat(30), '((a{1000}){1000}){1000}']) {
    const { errorCode } = await group.enter('a', null, { subscribedTopicRegex });
    expect(errorCode).toBe(ErrorCode.INVALID_REGULAR_EXPRESSION);
  }
});

test('rejects a pattern that holds the broker up', async () => {
  const { group, broker } = await Rig.open();
  const { clock } = broker.machine;
  const steady = clock.monotonicMs;
  let slowMs = 0;
  clock.monotonicMs = () => {
    slowMs += 2000;
    return steady() + slowMs;
  };
  const { errorCode, errorMessage } = await group.enter('a', null, { subscribedTopicRegex: 'slow.*' });
  expect([errorCode, errorMessage]).toEqual([
    ErrorCode.INVALID_REGULAR_EXPRESSION,
    expect.stringContaining('too long'),
  ]);
});

test('matches a pattern on which backtracking would never end', async () => {
  const { group, broker } = await Rig.open();
  await broker.createTopic('a'.repeat(200));
  const response = await group.enter('a', null, { subscribedTopicRegex: '(a+)+b' });
  expect(response).toMatchObject({ errorCode: 0, assignment: { topicPartitions: [] } });
});

test('rejects what is too large for a batch, and deletes a large group in several', async () => {
  const { group, broker } = await Rig.open();
  await broker.configure(OFFSETS_TOPIC, { 'max.message.bytes': 200 });
  const partitions = [0, 1, 2, 3].map((partitionIndex) => ({ partitionIndex, committedOffset: 1 }));
  const { topics } = await broker.send(OffsetCommit, 9, { groupId: 'g', topics: [{ name: 't', partitions }] });
  expect(topics[0].partitions[0].errorCode).toBe(ErrorCode.INVALID_COMMIT_OFFSET_SIZE);
  expect(await group.commit('t', Infinity)).toBe(ErrorCode.INVALID_COMMIT_OFFSET_SIZE);
  expect(await group.offsets()).toEqual({});

  const member = await group.join();
  expect(await group.sync(member, { [member.memberId]: 'x'.repeat(200) })).toMatchObject({ errorCode: -1 });
  expect(broker.complaints).toEqual([expect.stringContaining('max.message.bytes')]);
  expect(await group.heartbeat(member)).toBe(ErrorCode.REBALANCE_IN_PROGRESS);
  await group.leave([member]);

  await broker.createTopic('wide', {}, 30);
  for (let partition = 0; partition < 30; partition++) await group.commit('wide', 1, { partition });
  expect([await group.delete(), await group.listed()]).toEqual([0, undefined]);
});

test('serves the consumer protocol only where the feature is on', async () => {
  const { group, broker } = await Rig.open();
  const records = [{ type: 'FeatureLevel', name: 'group.version', featureLevel: 0 } as const];
  await broker.node.broker.controller.change(() => ({ records, result: undefined }));
  const off = { errorCode: ErrorCode.UNSUPPORTED_VERSION };
  expect([await group.enter('a', ['t']), await group.describeConsumers()]).toMatchObject([off, off]);
});
