import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ShardLog } from '../../src/coordinator/runtime/shard-log.ts';
import { HangingTransactions } from '../../src/coordinator/transaction/hanging.ts';
import { TransactionOutcome } from '../../src/coordinator/transaction/outcome.ts';
import { encodeKey, encodeValue, type Transaction } from '../../src/coordinator/transaction/transaction.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { CheckTransactions } from '../../src/protocol/own-transaction-fields.ts';
import { GroupRequests } from '../groups/requests.ts';
import { batchOf } from '../support/wire-batches.ts';
import { PROTOCOLS, type Protocol, readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { type Node, soon, startRig } from './rig.ts';

const [OFFSETS, STATE] = ['__consumer_offsets', '__transaction_state'];
const INTERNAL = { 'cleanup.policy': 'compact', 'min.insync.replicas': 2 };

/** The first broker leads `t`. The second coordinates the id, and the third the other ids and the groups. */
async function start(protocol: Protocol, cleanupIntervalMs = 3_600_000) {
  const settings = {
    'transaction.abort.timed.out.transaction.cleanup.interval.ms': cleanupIntervalMs,
    'replica.lag.time.max.ms': 600_000,
  };
  const started = await startRig({}, settings);
  const { rig, one, two } = started;
  await rig.createTopic(STATE, INTERNAL, [
    [2, 3, 1],
    [3, 1, 2],
  ]);
  await rig.createTopic(OFFSETS, INTERNAL, [[3, 1, 2]]);
  const leaderOf = (topic: string) => rig.nodes.get(rig.image.topics.get(topic).partitions[0].leader);
  const send = (api, version, body) =>
    leaderOf(api === Produce ? body.topicData[0].name : STATE).send(api, version, body);
  const newProducer = () => TransactionalProducer.start({ kind: 'klamm', send } as never, 'tx', protocol);
  /** Puts the id back to an earlier record, as the loss of its log's tail does. */
  const rewind = (to: Transaction | undefined) => {
    const record = { key: encodeKey('tx'), value: to ? encodeValue(to, 2) : null };
    return two.broker.transactions.runtime.run('tx', ({ log }) => log.append([record]));
  };
  const isOpen = (node = one, topic = 't') => node.log(topic).producers.inTransaction().length > 0;
  return { ...started, producer: await newProducer(), newProducer, rewind, isOpen };
}

/** As many rounds as it takes to end a hanging transaction. */
async function sweep({ broker }: Node) {
  const hanging = new HangingTransactions(broker as never, broker.transactions);
  await hanging.sweep();
  await hanging.sweep();
}

describe.each(PROTOCOLS)('under the %s protocol', (protocol) => {
  test('aborts a transaction that no coordinator knows, by itself', async () => {
    const { one, producer, rewind, isOpen } = await start(protocol, 20);
    await producer.write('t', 'lost=1');
    await rewind(undefined);
    await soon('the abort', () => !isOpen());
    await one.append('t', batchOf('after=1'));
    expect(await readCommitted(one, 't')).toBe('2:after=1');
    expect(one.messages).toMatch(/t-0: .* is aborted, since no coordinator knows it/);
  });

  test('fences the producer before it aborts a transaction that its id lacks', async () => {
    const { rig, one, two, producer, rewind, isOpen } = await start(protocol);
    await rig.createTopic('u');
    const before = await two.broker.transactions.find('tx');
    await producer.write('t', 'lost=1');
    await rewind(before);
    await producer.write('u', 'rest=1');
    await sweep(one);
    expect(isOpen()).toBe(false);
    expect((await producer.end('commit')).errorCode).toBe(ErrorCode.INVALID_PRODUCER_ID_MAPPING);
    await sweep(one);
    expect(isOpen(one, 'u')).toBe(false);
    await rig.untilLevel('u');
    expect([await readCommitted(one, 't'), await readCommitted(one, 'u')]).toEqual(['', '']);
  });

  test("keeps a successor's commit from taking along what was left open", async () => {
    const { rig, one, two, producer, newProducer, rewind, isOpen } = await start(protocol);
    const before = await two.broker.transactions.find('tx');
    await producer.write('t', 'lost=1');
    await rewind(before);
    const successor = await newProducer();
    expect((await successor.write('t', 'new=1')).errorCode).toBe(ErrorCode.NOT_ENOUGH_REPLICAS);
    await sweep(one);
    expect((await successor.write('t', 'new=1')).errorCode).toBe(0);
    expect((await successor.end('commit')).errorCode).toBe(0);
    await soon('the marker', () => !isOpen());
    await rig.untilLevel('t');
    expect(await readCommitted(one, 't')).toBe('2:new=1');
  });

  test('leaves a transaction open while its coordinator knows it, loads, is away or is of an older version', async () => {
    const { rig, one, two, producer, isOpen } = await start(protocol);
    await producer.write('t', 'a=1');
    await sweep(one);

    const check = vi.spyOn(two.broker.transactions, 'check').mockResolvedValue({ transactionStates: [] } as never);
    await sweep(one);
    expect(check).toHaveBeenCalled();
    check.mockRestore();

    await rig.change(STATE, { leader: -1 });
    await sweep(one);

    const { promise: loading, resolve } = withResolvers();
    const { load } = ShardLog.prototype;
    spyOnLoads().mockImplementation(function (fold) {
      return loading.then(() => load.call(this, fold));
    });
    onTestFinished(resolve);
    await rig.change(STATE, { leader: 3 });
    await sweep(one);

    await rig.crash(two);
    await rig.change(STATE, { isr: [3, 1] });
    await rig.change('t', { isr: [1, 3] });
    expect(isOpen()).toBe(true);
    resolve();
    expect((await producer.end('commit')).errorCode).toBe(0);
    await soon('the commit', async () => (await readCommitted(one, 't')) === '0:a=1');
  });

  test('does not fence a producer whose transaction ends while it is asked about', async () => {
    const { one, two, producer, isOpen } = await start(protocol);
    await producer.write('t', 'a=1');
    const { transactions } = two.broker;
    const check = transactions.check.bind(transactions);
    transactions.check = async (open) => {
      await producer.end('commit');
      return check(open);
    };
    await sweep(one);
    expect([isOpen(), one.log('t').logEndOffset]).toEqual([false, 2]);
    expect((await producer.write('t', 'b=2')).errorCode).toBe(0);
  });
});

function spyOnLoads() {
  const load = vi.spyOn(ShardLog.prototype, 'load');
  onTestFinished(() => load.mockRestore());
  return load;
}

function withResolvers() {
  let resolve: () => void;
  const promise = new Promise<void>((done) => {
    resolve = done;
  });
  return { promise, resolve };
}

test('compares a shard that has no other replica with such partitions before it serves', async () => {
  const { rig, one } = await startRig();
  await rig.createTopic(STATE, {}, [[1]]);
  await rig.createTopic('u', {}, [[1]]);
  const send = (api, version, body) => one.send(api, version, body);
  const producer = await TransactionalProducer.start({ kind: 'klamm', send } as never, 'tx', 'bumping');
  await producer.write('t', 'rest=1');
  const record = { key: encodeKey('tx'), value: encodeValue(await one.broker.transactions.find('tx'), 2) };
  await producer.write('u', 'lost=1');
  await one.broker.transactions.runtime.run('tx', ({ log }) => log.append([record]));
  await rig.crash(one);
  await rig.start(one);
  expect((await producer.end('commit')).errorCode).toBe(ErrorCode.INVALID_PRODUCER_ID_MAPPING);
  expect(one.log('u').producers.inTransaction()).toEqual([]);
});

test('takes no word from a deposed coordinator', async () => {
  const { rig, one, two, producer, rewind, isOpen } = await start('bumping');
  await producer.write('t', 'a=1');
  await rewind(undefined);
  two.isDeaf = true;
  await rig.change(STATE, { leader: 3 });
  await rig.change(STATE, { leader: 2 });
  await sweep(one);
  expect(isOpen()).toBe(true);
  await rig.hear(two);
  await two.broker.transactions.find('tx');
  await sweep(one);
  expect(isOpen()).toBe(false);
});

test('does not fence a producer on the word of a deposed leader', async () => {
  const { rig, one, two, producer, isOpen } = await start('older');
  await producer.write('t', 'a=1');
  one.isDeaf = true;
  await rig.change('t', { leader: 3, isr: [2, 3] });
  await producer.end('commit');
  await two.broker.transactions.find('tx');
  await sweep(one);
  expect(isOpen()).toBe(true);
  expect((await producer.write('t', 'b=2')).errorCode).toBe(0);
});

test('commits a transaction whose marker an unclean election lost, though others have followed it', async () => {
  const { rig, one, three, producer, isOpen } = await start('bumping');
  await rig.createTopic('u');
  await producer.write('t', 'a=1');
  await rig.crash(three);
  for (const topic of ['t', 'u', STATE]) await rig.change(topic, { isr: [1, 2] });
  await producer.end('commit');
  await producer.write('u', 'b=2');
  await producer.end('abort');
  await rig.change('t', { leader: 3, isr: [3] });
  await rig.start(three);
  expect(isOpen(three)).toBe(true);
  await sweep(three);
  await soon('the commit', async () => (await readCommitted(three, 't')) === '0:a=1');
  expect(one.messages).not.toMatch(/left open/);
});

test('aborts offsets that no coordinator knows to be in a transaction', async () => {
  const { three, producer, rewind, isOpen } = await start('bumping');
  const group = new GroupRequests(three, 'g');
  await group.commit('t', 1);
  const topics = [{ name: 't', partitions: [{ partitionIndex: 0, committedOffset: 9 }] }];
  await three.send(TxnOffsetCommit, 5, { ...producer.identity, groupId: 'g', topics });
  await sweep(three);
  expect(isOpen(three, OFFSETS)).toBe(true);
  await rewind(undefined);
  await sweep(three);
  expect(isOpen(three, OFFSETS)).toBe(false);
  const slot = await three.broker.groups.run('g', (shard) => shard.expect('g').offsets.get('t', 0));
  expect(slot).toMatchObject({ committed: { offset: 1 }, pending: undefined });
});

test('tells only a principal with ClusterAction what the coordinator knows', async () => {
  const settings = { 'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer' };
  const openTransactions = [
    { partitionName: 't-0', leaderEpoch: 0, producerId: 1, producerEpoch: 0, isConfirmed: true },
  ];
  const ask = async (more = {}) =>
    (await startRig({}, { ...settings, ...more })).one.send(CheckTransactions, 0, { openTransactions });
  expect(await ask()).toMatchObject({ errorCode: ErrorCode.CLUSTER_AUTHORIZATION_FAILED, outcomes: [], searched: [] });
  expect(await ask({ 'super.users': 'User:ANONYMOUS' })).toMatchObject({
    errorCode: 0,
    outcomes: [TransactionOutcome.unknown],
  });
});

test('has a new coordinator read its partition again, once it can be read', async () => {
  const { rig, producer } = await start('bumping', 20);
  await producer.write('t', 'a=1');
  const load = spyOnLoads().mockRejectedValue(new Error('a batch is damaged'));
  await rig.change(STATE, { leader: 3 });
  await soon('some retries', () => load.mock.calls.length > 3);
  expect((await producer.end('commit')).errorCode).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
  load.mockRestore();
  await soon('the commit', async () => (await producer.end('commit')).errorCode === 0);
});
