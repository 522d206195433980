import { describe, expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { GroupRequests } from '../groups/requests.ts';
import {
  PROTOCOLS,
  type Protocol,
  readCommitted,
  stableOffset,
  TransactionalProducer,
} from '../transactions/producer.ts';
import { type Node, soon, startRig } from './rig.ts';

const [OFFSETS, STATE] = ['__consumer_offsets', '__transaction_state'];
const INTERNAL = { 'cleanup.policy': 'compact', 'min.insync.replicas': 2 };

/** The first broker leads the topic, the second the transactions and the third the groups. */
async function start(settings = {}) {
  const started = await startRig({}, settings);
  const { rig } = started;
  await rig.createTopic(STATE, INTERNAL, [[2, 3, 1]]);
  await rig.createTopic(OFFSETS, INTERNAL, [[3, 1, 2]]);
  const leaderOf = (topic: string) => rig.nodes.get(rig.image.topics.get(topic).partitions[0].leader);
  const send = (api, version, body) =>
    leaderOf(api === Produce ? body.topicData[0].name : STATE).send(api, version, body);
  const producer = (protocol: Protocol, timeoutMs?: number) =>
    TransactionalProducer.start({ kind: 'klamm', send } as never, 'tx', protocol, timeoutMs);
  const untilStable = (node: Node, offset: number) =>
    soon('the marker', async () => (await stableOffset(node, 't')) === offset);
  return { ...started, producer, untilStable };
}

test('moves a group with its partition, and has the old coordinator say so', async () => {
  const { rig, one, three } = await start();
  const [before, after] = [new GroupRequests(three, 'g'), new GroupRequests(one, 'g')];
  const member = await before.lead();
  expect(await before.commit('t', 5, { by: member })).toBe(0);
  expect(await after.heartbeat(member)).toBe(ErrorCode.NOT_COORDINATOR);

  await rig.change(OFFSETS, { leader: 1 });
  expect(await before.heartbeat(member)).toBe(ErrorCode.NOT_COORDINATOR);
  expect(await three.broker.groups.list()).toEqual([]);
  expect([await after.heartbeat(member), await after.commit('t', 6, { by: member })]).toEqual([0, 0]);
  await rig.change(OFFSETS, { leader: 3 });
  expect(await before.offsets()).toEqual({ 't-0': 6 });
});

test('neither acknowledges nor shows an offset that is not replicated', async () => {
  const { rig, one, two, three } = await start();
  await new GroupRequests(three, 'g').commit('t', 1);
  rig.cutOff(one, two);
  const committing = new GroupRequests(await three.apart(), 'g').commit('t', 2);
  await soon('the record', () => three.log(OFFSETS).logEndOffset === 2);
  const reading = new GroupRequests(three, 'g').offsets().catch(() => 'refused');
  await rig.change(OFFSETS, { leader: 1 });
  rig.reconnect(one, two);
  expect(await committing).toBe(ErrorCode.NOT_COORDINATOR);
  expect(await reading).not.toEqual({ 't-0': 2 });
  expect(await new GroupRequests(one, 'g').offsets()).toEqual({ 't-0': 1 });

  await rig.crash(two);
  await rig.crash(three);
  await rig.change(OFFSETS, { isr: [1] });
  expect(await new GroupRequests(one, 'g').commit('t', 3)).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
});

describe.each(PROTOCOLS)('under the %s protocol', (protocol) => {
  test('commits and aborts across brokers, and a follower that takes over knows which was which', async () => {
    const { rig, one, three, producer, untilStable } = await start();
    const writer = await producer(protocol);
    for (const how of ['commit', 'abort', 'commit'] as const) {
      expect((await writer.write('t', `${how}=1`)).errorCode).toBe(0);
      expect((await writer.end(how)).errorCode).toBe(0);
    }
    await writer.write('t', 'open=1');
    await untilStable(one, 6);
    await rig.change('t', { leader: 3 });
    await untilStable(three, 6);
    expect(await readCommitted(three, 't')).toBe('0:commit=1 4:commit=1');
  });

  test('has the next coordinator deliver the markers of a decided transaction', async () => {
    const { rig, one, two, producer, untilStable } = await start();
    const writer = await producer(protocol);
    await writer.write('t', 'a=1');
    await rig.change('t', { leader: -1 });
    expect((await writer.end('commit')).errorCode).toBe(0);
    await rig.crash(two);
    await rig.change(STATE, { leader: 3, isr: [3, 1] });
    await rig.change('t', { leader: 1, isr: [1, 3] });
    await untilStable(one, 2);
    expect(await readCommitted(one, 't')).toBe('0:a=1');
    expect((await writer.write('t', 'b=2')).errorCode).toBe(0);
  });

  test('rejects a write that comes after its transaction, and one from a fenced producer', async () => {
    const { rig, one, producer, untilStable } = await start();
    await rig.createTopic('u');
    const writer = await producer(protocol);
    await writer.write('t', 'a=1');
    const late = writer.copy();
    await writer.end('abort');
    await untilStable(one, 2);
    const expected = protocol === 'older' ? ErrorCode.TRANSACTION_ABORTABLE : ErrorCode.INVALID_PRODUCER_EPOCH;
    expect([(await late.produce('t', 'b=2')).errorCode, (await late.produce('u', 'b=2')).errorCode]).toEqual([
      expected,
      expected,
    ]);
    await producer(protocol);
    expect((await writer.produce('u', 'b=2')).errorCode).toBe(ErrorCode.INVALID_PRODUCER_EPOCH);
  });
});

test('asks again if a marker overtakes the response of the coordinator', async () => {
  const { one, two, producer, untilStable } = await start();
  const writer = await producer('older');
  await writer.add({ t: [0] });
  const { transactions } = two.broker;
  const find = transactions.find.bind(transactions);
  transactions.find = async (id) => {
    transactions.find = find;
    const found = await find(id);
    await writer.end('abort');
    await soon('the marker', () => one.log('t').logEndOffset === 1);
    return found;
  };
  expect((await writer.produce('t', 'late=1')).errorCode).toBe(ErrorCode.TRANSACTION_ABORTABLE);
  await untilStable(one, 1);
});

test('commits offsets in a transaction whose coordinator is another broker', async () => {
  const { three, producer } = await start();
  const writer = await producer('bumping');
  const topics = [{ name: 't', partitions: [{ partitionIndex: 0, committedOffset: 9 }] }];
  const response = await three.send(TxnOffsetCommit, 5, { ...writer.identity, groupId: 'g', topics });
  expect(response.topics[0].partitions[0].errorCode).toBe(0);
  const group = new GroupRequests(three, 'g');
  expect(await group.offsets()).toEqual({});
  await writer.end('commit');
  await soon('the offset', async () => (await group.offsets())['t-0'] === 9);
});

test('aborts a transaction that times out under its next coordinator, and leaves those of others open', async () => {
  const { rig, one, three, producer, untilStable } = await start({
    'transaction.abort.timed.out.transaction.cleanup.interval.ms': 20,
  });
  const writer = await producer('bumping');
  await writer.write('t', 'a=1');
  await one.close();
  await rig.change('t', { leader: 1 });
  await rig.start(one);
  await writer.end('commit');
  await untilStable(one, 2);
  expect(await readCommitted(one, 't')).toBe('0:a=1');

  const slow = await producer('bumping', 300);
  await slow.write('t', 'b=2');
  await rig.change(STATE, { leader: 3 });
  await untilStable(one, 4);
  expect(await readCommitted(one, 't')).toBe('0:a=1');
  expect((await three.broker.transactions.find('tx')).state).toMatch(/Abort$/);
});

test('a replica that was moved away before an abort serves none of its records when it is given back', async () => {
  const { rig, one, two, three, producer, untilStable } = await start();
  await rig.configure('t', { 'cleanup.policy': 'compact', 'delete.retention.ms': 0 });
  const writer = await producer('bumping');
  await writer.write('t', 'aborted=1');
  await rig.untilLevel('t');
  await three.close();
  await rig.change('t', { leader: 1, isr: [1, 2], replicas: [1, 2] });
  await rig.change(STATE, { isr: [2, 1] });
  await writer.end('abort');
  await untilStable(one, 2);
  const compact = (node: Node) => node.broker.storage.compact(node.partition('t').stored);
  // A marker's time begins with the pass after the one that takes its records.
  await compact(one);
  await writer.write('t', 'committed=1');
  await writer.end('commit');
  await untilStable(one, 4);
  await soon('the abort marker to go', async () => {
    for (const node of [one, two]) await compact(node);
    return (await one.batches('t')).length === 2;
  });

  await rig.change('t', { replicas: [1, 2, 3] });
  await rig.start(three);
  await soon('the replica', () => rig.isr('t') === '1,2,3');
  await rig.change('t', { leader: 3 });
  await untilStable(three, 4);
  expect(await readCommitted(three, 't')).toBe('2:committed=1');
});
