import { expect, test } from 'vitest';
import { failWhere, startWithTopic } from '../storage/support.ts';
import { readCommitted, TransactionalProducer } from './producer.ts';

test.each([
  ['asks once', 1],
  ['asks again', 2],
])('a commit whose sync is put off takes effect with that sync, if its producer %s', async (_, tries) => {
  const broker = await startWithTopic({ 'retention.ms': -1 }, { 'transaction.state.log.num.partitions': 1 });
  const { disk, clock } = broker.machine;
  const producer = await TransactionalProducer.start(broker, 'id', 'older');
  await producer.write('t', 'a=1');
  // The decision begins a segment, whose name cannot be synced without a free descriptor.
  await broker.configure('__transaction_state', { 'internal.segment.bytes': 200 });
  failWhere(disk, /^sync .*__transaction_state-0$/, 'EMFILE');
  for (let count = 0; count < tries; count++) {
    const ending = producer.end('commit');
    await clock.advance(10_000);
    expect((await ending).errorCode).not.toBe(0);
  }
  // A loss of power could still undo the decision, and the transaction would then be aborted.
  expect(await readCommitted(broker, 't')).toBe('');

  disk.before = () => {};
  await clock.advance(10_000);
  expect(await readCommitted(broker, 't')).toBe('0:a=1');
  expect((await producer.end('commit')).errorCode).toBe(0);
});

test('a retry of AddPartitionsToTxn succeeds only once the record of the first try is synced', async () => {
  const broker = await startWithTopic({ 'retention.ms': -1 }, { 'transaction.state.log.num.partitions': 1 });
  const producer = await TransactionalProducer.start(broker, 'id', 'older');
  await broker.configure('__transaction_state', { 'internal.segment.bytes': 200 });
  failWhere(broker.machine.disk, /^sync .*__transaction_state-0$/, 'EMFILE');
  for (let count = 0; count < 2; count++) expect(await producer.add({ t: [0] })).not.toEqual([0]);
  broker.machine.disk.before = () => {};
  expect(await producer.add({ t: [0] })).toEqual([0]);
});
