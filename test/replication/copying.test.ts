import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DeleteRecords } from '../../src/protocol/messages/delete-records.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { fileOf } from '../storage/support.ts';
import { produceBody, Time } from '../support/broker-requests.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { soon, startRig } from './rig.ts';

const QUICK_LAG = { 'replica.lag.time.max.ms': 200, 'replica.fetch.wait.max.ms': 20 };

test('acknowledges acks=all only once every in-sync replica has the batch, and hides it until then', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1'));
  expect([await two.records('t'), await three.records('t')]).toEqual(['0:a=1', '0:a=1']);

  rig.cutOff(three);
  let isAnswered = false;
  const writing = (await one.apart()).append('t', batchOf('b=2')).finally(() => {
    isAnswered = true;
  });
  await soon('the other follower', () => two.log('t').logEndOffset === 2);
  expect(await one.produce('t', batchOf('c=3'), { acks: 1 })).toMatchObject({ errorCode: 0, baseOffset: 2 });
  expect([isAnswered, await readShorthand(one, 't')]).toEqual([false, '0:a=1']);
  rig.reconnect(three);
  expect(await writing).toBe(1);
  await rig.untilLevel('t');
});

test("gives up on a write after the request's timeout, and answers its retry with the same offset", async () => {
  const { rig, one, three } = await startRig();
  const batch = batchOf('a=1', 1000, { producerId: 7, producerEpoch: 0, baseSequence: 0 });
  const send = async (timeoutMs: number) =>
    (await one.send(Produce, 9, { ...produceBody('t', batch), timeoutMs })).responses[0].partitionResponses[0];
  rig.cutOff(three);
  expect((await send(20)).errorCode).toBe(ErrorCode.REQUEST_TIMED_OUT);
  expect((await send(20)).errorCode).toBe(ErrorCode.REQUEST_TIMED_OUT);
  rig.reconnect(three);
  expect(await send(60_000)).toMatchObject({ errorCode: 0, baseOffset: 0 });
  expect(await three.records('t')).toBe('0:a=1');
});

test('sends a client of a follower, or of a broker with no replica, to the leader', async () => {
  const { rig, one, two, three } = await startRig();
  await rig.createTopic('u', {}, [[1, 2]]);
  for (const node of [two, three]) {
    const { responses, nodeEndpoints } = await node.send(Produce, 10, produceBody('u', batchOf('a=1')));
    const currentLeader = { leaderId: 1, leaderEpoch: 0 };
    expect(responses[0].partitionResponses[0]).toMatchObject({
      errorCode: ErrorCode.NOT_LEADER_OR_FOLLOWER,
      currentLeader,
    });
    expect(nodeEndpoints).toMatchObject([{ nodeId: 1, port: one.ports.get('PLAINTEXT') }]);
    const answers = [
      await node.fetch('u', 0),
      await node.listOffset('u', Time.latest),
      await node.deleteRecords('u', 0),
    ];
    expect(answers.map(({ errorCode }) => errorCode)).toEqual(Array(3).fill(ErrorCode.NOT_LEADER_OR_FOLLOWER));
  }
  expect(three.disk.stat('/data/u-0')).toBeUndefined();
});

test('drops a follower that lags, rejects acks=all below min.insync.replicas, and takes it back', async () => {
  const { rig, one, two, three } = await startRig({ 'min.insync.replicas': 2 }, QUICK_LAG);
  rig.cutOff(three);
  await soon('a write without it', async () => (await one.produce('t', batchOf('a=1'))).errorCode === 0);
  await soon(
    'the other to be in sync',
    () => rig.isr('t') === '1,2' && one.log('t').highWatermark === two.log('t').logEndOffset,
  );
  const committed = await one.endOffset('t');

  rig.cutOff(two);
  expect((await one.produce('t', batchOf('b=2'))).errorCode).toBe(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND);
  expect((await one.produce('t', batchOf('c=3'))).errorCode).toBe(ErrorCode.NOT_ENOUGH_REPLICAS);
  expect([rig.isr('t'), await one.endOffset('t')]).toEqual(['1', committed]);

  rig.reconnect(two, three);
  await soon('both to be back', () => rig.isr('t') === '1,2,3');
  await rig.untilLevel('t');
});

test('waits for the old and the proposed members until a proposal is stored', async () => {
  const { rig, one, two, three } = await startRig({}, QUICK_LAG);
  const hold = () => {
    let open: (value?: unknown) => void;
    rig.gate = new Promise((resolve) => {
      open = resolve;
    });
    rig.proposals.length = 0;
    return open;
  };
  const expectStalled = async (records: string) => {
    const { baseOffset } = await one.produce('t', batchOf(records), { acks: 1 });
    await soon(
      'the leader to hear from 2',
      () => one.partition('t').leaderState.isr.follower(2).logEndOffset > baseOffset,
    );
    // Long enough for the lag to have run out.
    const sinceMs = performance.now();
    await soon('the lag', () => performance.now() - sinceMs > 300);
    expect(await one.endOffset('t')).toBe(baseOffset);
  };
  await one.append('t', batchOf('a=1'));
  await soon('all in sync', () => rig.isr('t') === '1,2,3');
  let open = hold();
  rig.cutOff(three);
  await expectStalled('b=2');
  open();
  await soon('the shrink', async () => rig.isr('t') === '1,2' && (await one.endOffset('t')) === 2);

  open = hold();
  rig.reconnect(three);
  await soon('the proposal', () => rig.proposals.length > 0);
  expect(rig.proposals[0].isr).toContainEqual({ brokerId: 3, brokerEpoch: three.epoch });
  rig.cutOff(three);
  await expectStalled('c=3');
  open();
  await soon('the write', async () => (await one.endOffset('t')) === 3);
  expect(await two.records('t')).toBe('0:a=1 1:b=2 2:c=3');
});

test('copies many segments to a new replica, and deletes the log of one that has moved away', async () => {
  const { rig, one, two, three } = await startRig();
  await rig.createTopic('u', { 'internal.segment.bytes': 4000, 'flush.messages': 5 }, [[1, 2]]);
  for (let count = 0; count < 20; count++) await one.append('u', batchOfSize(1500));
  await rig.change('u', { replicas: [1, 2, 3] });
  await soon('the newcomer', () => rig.isr('u') === '1,2,3');
  await rig.change('u', { leader: 1, replicas: [1, 3], isr: [1, 3] });
  await one.append('u', batchOf('z=1'));
  await rig.untilLevel('u');
  expect([two.disk.stat('/data/u-0'), three.log('u').segments.all.length]).toEqual([undefined, 10]);
  await rig.change('u', { replicas: [1, 3, 2] });
  await rig.untilLevel('u');
});

test('answers DeleteRecords once the followers have the new start, and restarts one that is behind it', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1 b=2'));
  expect(await one.deleteRecords('t', 1)).toMatchObject({ errorCode: 0, lowWatermark: 1 });
  expect([two.log('t').localLogStartOffset, three.log('t').localLogStartOffset]).toEqual([1, 1]);

  rig.cutOff(three);
  const topics = [{ name: 't', partitions: [{ partitionIndex: 0, offset: 2 }] }];
  const late = await one.send(DeleteRecords, 2, { topics, timeoutMs: 20 });
  expect(late.topics[0].partitions[0].errorCode).toBe(ErrorCode.REQUEST_TIMED_OUT);

  await rig.crash(three);
  await rig.change('t', { isr: [1, 2] });
  await one.append('t', batchOf('c=3'));
  await one.append('t', batchOf('d=4 e=5 f=6'));
  expect(await one.deleteRecords('t', 4)).toMatchObject({ errorCode: 0, lowWatermark: 4 });
  rig.reconnect(three);
  await rig.start(three);
  await rig.untilLevel('t');
  await soon('the start', () => three.log('t').localLogStartOffset === 4);
});

test.each([
  ['was behind', 3, 'leads'],
  ['was behind', 4, 'restarts and leads'],
  ['had lost its segment', 3, 'leads'],
])(
  'a replica that %s, at a start of %i, knows the retry of a deleted batch when it %s',
  async (state, offset, next) => {
    const { rig, one, three } = await startRig({ 'retention.ms': -1 });
    const sent = (baseSequence: number) =>
      batchOf('a=1', Date.now(), { producerId: 7, producerEpoch: 0, baseSequence });
    const leave = () => rig.crash(three).then(() => rig.change('t', { isr: [1, 2] }));
    await one.append('t', sent(0));
    if (state === 'was behind') await leave();
    for (const batch of [sent(1), batchOf('b=1'), batchOf('c=1')]) await one.append('t', batch);
    await one.deleteRecords('t', offset);
    if (state !== 'was behind') await leave().then(() => three.disk.remove(fileOf(0, '.log')));
    await rig.start(three);
    await soon('the ISR', () => rig.isr('t') === '1,2,3');
    if (next !== 'leads')
      await rig.crash(three).then(() => rig.change('t', { leader: 3 }).then(() => rig.start(three)));
    else await rig.change('t', { leader: 3 });
    expect([await three.append('t', sent(1)), await three.append('t', sent(2))]).toEqual([1, 4]);
  },
);

test('keeps the high watermark through a restart, and commits nothing more without its followers', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1'));
  rig.cutOff(two, three);
  await one.produce('t', batchOf('b=2'), { acks: 1 });
  await one.close();
  await rig.change('t', { leader: 1 });
  await rig.start(one);
  expect(one.log('t')).toMatchObject({ highWatermark: 1, logEndOffset: 2 });
  rig.reconnect(two, three);
  await rig.untilLevel('t');
});

test.each(['leader', 'follower'])("holds a replica that is not in sync to the %s's throttle", async (side) => {
  const { rig, one, three } = await startRig({}, { 'replica.fetch.max.bytes': 5000 });
  await rig.createTopic('u', { [`${side}.replication.throttled.replicas`]: side === 'leader' ? '0:1' : '*' }, [[1, 2]]);
  await rig.configure(undefined, { [`${side}.replication.throttled.rate`]: 100 });
  for (let count = 0; count < 10; count++) await one.append('u', batchOfSize(5000));
  await rig.change('u', { replicas: [1, 2, 3] });
  await soon('the first batch', () => three.log('u').logEndOffset > 0);
  // Other partitions, and replicas that are in sync, go on over the same connection.
  for (let count = 0; count < 20; count++) for (const topic of ['t', 'u']) await one.append(topic, batchOf('a=1'));
  expect(three.log('u').logEndOffset).toBeLessThan(3);
  await rig.configure(undefined, { [`${side}.replication.throttled.rate`]: 1e9 });
  await rig.untilLevel('u');
});
