import { expect, test } from 'vitest';
import { RebalanceLog } from '../../src/coordinator/group/rebalance-log.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { ShareGroupRequests } from '../share/requests.ts';
import { testMachine } from '../support/test-machine.ts';
import { SESSION_MS } from './requests.ts';
import { Rig } from './rig.ts';

const AT_ONCE = {
  'group.initial.rebalance.delay.ms': 0,
  'group.consumer.assignment.interval.ms': 0,
  'group.share.assignment.interval.ms': 0,
};

const causesIn = ({ broker }: Rig) =>
  broker.machine.logged
    .filter((line) => 'event' in line && line.event === 'rebalance')
    .map(({ message }) => message.replace(/ \(.*?client id ".*?"\)/, '').replace(/"[^"]*-[\da-f-]{36}"/, 'M'));

test('says why a classic group rebalances, with the reasons that its clients give', async () => {
  const rig = await Rig.open(AT_ONCE);
  const { group } = rig;
  const { memberId } = await group.lead();
  await group.lead({ memberId, reason: 'new\nmetadata' });
  await group.leave([{ memberId, reason: 'closing' } as never]);
  await group.lead();
  await rig.clock.advance(SESSION_MS + 1000);
  expect(causesIn(rig)).toEqual(
    [
      'has joined',
      'has asked for it, saying "new\\nmetadata"',
      'has left, saying "closing"',
      'has joined',
      `has sent no heartbeat for its session timeout of ${SESSION_MS} ms`,
    ].map((deed) => `The classic group "g" rebalances, since the member M ${deed}.`),
  );
});

test('says why a consumer group rebalances, and nothing when it is loaded again', async () => {
  const rig = await Rig.open(AT_ONCE);
  const { group } = rig;
  let { memberEpoch } = await group.enter('a', ['t']);
  ({ memberEpoch } = await group.beat('a', memberEpoch, { subscribedTopicNames: ['t', 'u'] }));
  await rig.broker.send(CreatePartitions, 3, { topics: [{ name: 't', count: 5, assignments: null }] });
  await group.beat('a', memberEpoch);
  await group.enter('b', ['t']);
  await group.beat('b', -1);
  await rig.restart();
  await group.ready();
  await rig.clock.advance(60_000);
  expect(causesIn(rig)).toEqual(
    [
      'the member "a" has joined',
      'the member "a" has changed its subscription',
      'the topics that it reads, or their partitions, have changed',
      'the member "b" has joined',
      'the member "b" has left',
      'the member "a" is removed, as its session has timed out',
    ].map((cause) => `The consumer group "g" rebalances, since ${cause}.`),
  );
});

test('says why a share group rebalances', async () => {
  const rig = await Rig.open({ ...AT_ONCE, 'share.coordinator.state.topic.num.partitions': 1 });
  const group = new ShareGroupRequests(rig.group.via, 's');
  for (const memberId of ['a', 'b']) await group.shareBeat(memberId, 0, ['absent']);
  await group.shareBeat('a', -1);
  await rig.clock.advance(60_000);
  expect(causesIn(rig)).toEqual(
    ['"a" has joined', '"b" has joined', '"a" has left', '"b" is removed, as its session has timed out'].map(
      (cause) => `The share group "s" rebalances, since the member ${cause}.`,
    ),
  );
});

test('bounds a flood, from one group or from many, and counts what it leaves out', async () => {
  const machine = testMachine();
  const log = new RebalanceLog(machine);
  for (let count = 0; count < 5000; count++) log.note('noisy', 'classic', 'x');
  log.note('quiet', 'classic', 'y');
  expect(machine.logged).toHaveLength(21);
  for (let count = 0; count < 5000; count++) log.note(`g${count}`, 'consumer', 'x');
  expect(machine.logged).toHaveLength(1000);
  await machine.clock.advance(60_001);
  expect(machine.logged.slice(1000)).toMatchObject([
    { level: 'warn', omitted: 9001, message: expect.stringContaining('"noisy" had most, 5000 in all') },
  ]);
  log.note('noisy', 'classic', 'x');
  expect(machine.logged).toHaveLength(1002);
});
