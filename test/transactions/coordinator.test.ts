import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ShardLog } from '../../src/coordinator/runtime/shard-log.ts';
import { MAX_TRANSACTIONAL_IDS } from '../../src/coordinator/transaction/coordinator.ts';
import { LAST_EPOCH } from '../../src/coordinator/transaction/rules.ts';
import { decodeValue, encodeKey, encodeValue } from '../../src/coordinator/transaction/transaction.ts';
import { ApiError, ErrorCode } from '../../src/protocol/error-codes.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { ListTransactions } from '../../src/protocol/messages/list-transactions.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Partition } from '../../src/replication/partition.ts';
import { GroupRequests } from '../groups/requests.ts';
import { systemError } from '../support/memory-disk.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { CrashingBroker } from './crashing-broker.ts';
import {
  PROTOCOLS,
  type Protocol,
  readBatches,
  readCommitted,
  stableOffset,
  TransactionalProducer,
} from './producer.ts';

const STATE = '__transaction_state';
const CHECK_MS = 10_000;

/** Runs a test with a topic `t` of two partitions, and a producer with the transactional id `p`. */
function withProducer(
  protocol: Protocol,
  body: (broker: CrashingBroker, producer: TransactionalProducer) => Promise<void>,
  settings = {},
) {
  const broker = new CrashingBroker({ 'transaction.state.log.num.partitions': 1, ...settings });
  return broker.run(async () => {
    await broker.createTopic('t', { 'retention.ms': -1, 'segment.ms': 1e15 }, 2);
    await body(broker, await TransactionalProducer.start(broker, 'p', protocol, 60_000));
  });
}

async function writeBoth(producer: TransactionalProducer, records: string) {
  for (const partition of [0, 1])
    expect(await producer.write('t', records, { partition })).toMatchObject({ errorCode: 0 });
}

const readBoth = async (broker: CrashingBroker) => [
  await readCommitted(broker, 't', 0),
  await readCommitted(broker, 't', 1),
];

function failWrites(broker: CrashingBroker, pattern: RegExp) {
  broker.onOperation = (operation, path) => {
    if (operation === 'write' && pattern.test(path)) throw systemError('ENOSPC', path);
  };
}

/** Gives a function that crashes the broker, and takes from one partition all that was written after this call. */
function markTail(broker: CrashingBroker, topic: string, partition = 0) {
  const { data, sizeBytes } = broker.broker.stored(topic, partition).log.segments.active;
  return () => {
    broker.crash('kill');
    const file = broker.disk.open(data.path, 'write');
    file.truncate(sizeBytes);
    file.close();
  };
}

/** Stores a changed copy of the latest record, as if a long history had led to it. */
async function rewrite(broker: CrashingBroker, changes: object) {
  const [latest] = readRecords((await fetchAllBatches(broker, STATE)).at(-1));
  const value = encodeValue({ ...decodeValue(latest.value), ...changes }, 2);
  const { runtime } = broker.broker.node.broker.transactions;
  await runtime.run('p', ({ log }) => log.append([{ key: encodeKey('p'), value }]));
}

describe.each(PROTOCOLS)('in the %s protocol', (protocol) => {
  test('aborts a transaction once it has timed out, across a restart', () =>
    withProducer(protocol, async (broker, producer) => {
      await writeBoth(producer, 'a=1');
      await broker.sleep(50_000);
      broker.crash('kill');
      expect(await stableOffset(broker, 't')).toBe(0);
      await broker.sleep(2 * CHECK_MS + 1);
      expect(await readBatches(broker, 't', 1)).toBe('0:a=1 1:abort/1');
      expect(await producer.end('commit')).toMatchObject({ errorCode: protocol === 'bumping' ? 48 : 90 });
      expect(await producer.recover()).toMatchObject({ errorCode: 0, producerEpoch: 1 });
    }));

  test.each([false, true])('aborts a transaction whose state topic is deleted, with a kill: %s', (kills) =>
    withProducer(protocol, async (broker, producer) => {
      await writeBoth(producer, 'a=1');
      await broker.deleteTopic(STATE);
      if (kills) broker.crash('kill');
      await stableOffset(broker, 't');
      await broker.sleep(2 * CHECK_MS);
      expect(await stableOffset(broker, 't')).toBe(2);
      expect(await readBoth(broker)).toEqual(['', '']);
    }),
  );

  test('tries a marker again until it can be written, and holds the next transaction back', () =>
    withProducer(protocol, async (broker, producer) => {
      await writeBoth(producer, 'a=1');
      failWrites(broker, /t-1\/.*log$/);
      expect(await producer.end('commit')).toMatchObject({ errorCode: 0 });
      await broker.sleep(2 * CHECK_MS);
      expect(await producer.describe()).toMatchObject({
        transactionState: 'PrepareCommit',
        topics: [{ partitions: [1] }],
      });
      expect(await producer.write('t', 'a=2')).toMatchObject({ errorCode: producer.bumps ? 51 : 19 });
      expect(await producer.copy().init()).toMatchObject({ errorCode: 51 });
      broker.onOperation = () => {};
      await broker.sleep(CHECK_MS);
      expect(await readBoth(broker)).toEqual(['0:a=1', '0:a=1']);
      expect(await broker.endOffset('t')).toBe(2);
    }));

  test.each(['log', 'txnindex'])('indexes an abort once, though its .%s failed at first', (kind) =>
    withProducer(protocol, async (broker, producer) => {
      await producer.write('t', 'a=1');
      failWrites(broker, new RegExp(`t-0/.*${kind}$`));
      await producer.end('abort');
      broker.onOperation = () => {};
      await broker.sleep(CHECK_MS);
      expect((await broker.fetch('t', 0, { isolationLevel: 1 })).abortedTransactions).toHaveLength(1);
    }),
  );

  test('finishes a half-done commit at the start', () =>
    withProducer(protocol, async (broker, producer) => {
      await writeBoth(producer, 'a=1');
      failWrites(broker, /t-1\/.*log$/);
      await producer.end('commit');
      broker.onOperation = () => {};
      broker.crash('kill');
      expect(await producer.describe()).toMatchObject({ transactionState: 'CompleteCommit' });
      expect(await readBoth(broker)).toEqual(['0:a=1', '0:a=1']);
    }));

  test('aborts a transaction that the state log has lost, and fences its producer', () =>
    withProducer(protocol, async (broker, producer) => {
      const loseTail = markTail(broker, STATE);
      await writeBoth(producer, 'a=1');
      loseTail();
      expect(await producer.end('commit')).toMatchObject({ errorCode: 49 });
      expect(await readBatches(broker, 't', 1)).toBe('0:a=1 1:abort/0');
      expect(broker.broker.complaints.join()).toMatch(/"p" is forgotten/);
    }));

  test('ends a transaction whose marker a partition has lost', () =>
    withProducer(protocol, async (broker, producer) => {
      await writeBoth(producer, 'a=1');
      const loseTail = markTail(broker, 't', 1);
      await producer.end('commit');
      loseTail();
      await producer.describe();
      // Only an epoch of its own shows that this is the transaction that was committed.
      expect(await readBatches(broker, 't', 1)).toBe(producer.bumps ? '0:a=1 1:commit/1' : '0:a=1 1:abort/0');
    }));

  test('lets a new producer in although a partition knows a later epoch than the state log', () =>
    withProducer(protocol, async (broker, producer) => {
      const loseTail = markTail(broker, STATE);
      for (let count = 0; count < 3; count++) await producer.init();
      await writeBoth(producer, 'a=1');
      await producer.end('commit');
      loseTail();
      await producer.init();
      await writeBoth(producer, 'a=2');
    }));

  test('gives a new producer id when the epochs run out, to a retry too', () =>
    withProducer(protocol, async (broker, producer) => {
      await rewrite(broker, { producerEpoch: LAST_EPOCH });
      producer.producerEpoch = LAST_EPOCH;
      await producer.write('t', 'a=1');
      if (!producer.bumps) await producer.end('commit');
      const retrying = producer.copy();
      for (const each of [producer, retrying]) {
        const response = await (each.bumps ? each.end('commit') : each.recover());
        expect(response).toEqual({ errorCode: 0, producerEpoch: 0, isSameId: false });
      }
      expect(retrying.identity).toEqual(producer.identity);
      await producer.write('t', 'a=2');
      await producer.end('commit');
      expect(await readCommitted(broker, 't')).toBe('0:a=1 2:a=2');
    }));

  test('fences a producer in its last epoch', () =>
    withProducer(protocol, async (broker, producer) => {
      await rewrite(broker, { producerEpoch: LAST_EPOCH });
      producer.producerEpoch = LAST_EPOCH;
      await producer.write('t', 'a=1');
      await writeBoth(await TransactionalProducer.start(broker, 'p', protocol), 'a=2');
      expect(await readBatches(broker, 't')).toBe('0:a=1 1:abort/32767 2:a=2');
      expect(await producer.write('t', 'a=3')).toMatchObject({ errorCode: 49 });
    }));
});

test('finishes a prepared commit without ending the transaction after it', () =>
  withProducer('bumping', async (broker, producer) => {
    await writeBoth(producer, 'a=1');
    failWrites(broker, /t-1\/.*log$/);
    await producer.end('commit');
    const loseTail = markTail(broker, STATE);
    broker.onOperation = () => {};
    await broker.sleep(CHECK_MS);
    await producer.write('t', 'a=2');
    loseTail();
    await producer.describe();
    expect(await readBatches(broker, 't')).toBe('0:a=1 1:commit/1 2:a=2 3:abort/1');
    expect(await readBoth(broker)).toEqual(['0:a=1', '0:a=1']);
  }));

test('does not serve an id that a partition contradicts until it has been forgotten', () =>
  withProducer('bumping', async (broker, producer) => {
    await producer.write('t', 'a=1');
    const loseTail = markTail(broker, STATE);
    await producer.write('t', 'lost=1', { partition: 1 });
    loseTail();
    failWrites(broker, /__transaction_state-0\/.*log$/);
    await producer.describe();
    broker.onOperation = () => {};
    // A commit would now leave out the partition that the record has lost.
    expect(await producer.end('commit')).toMatchObject({ errorCode: 15 });
    await broker.sleep(2 * CHECK_MS);
    expect(await producer.end('commit')).toMatchObject({ errorCode: 49 });
    expect(await readBoth(broker)).toEqual(['', '']);
  }));

test('forgets an unused id for good, but not one in a transaction', () =>
  withProducer(
    'bumping',
    async (broker, producer) => {
      const idle = await TransactionalProducer.start(broker, 'idle', 'bumping');
      await producer.write('t', 'a=1');
      await broker.sleep(4000);
      expect(await idle.describe()).toMatchObject({ errorCode: 0 });
      await broker.sleep(3000);
      broker.crash('kill');
      expect(await idle.write('t', 'a=2')).toMatchObject({ errorCode: 49 });
      expect(await producer.end('commit')).toMatchObject({ errorCode: 0 });
    },
    { 'transactional.id.expiration.ms': 5000, 'transaction.remove.expired.transaction.cleanup.interval.ms': 1000 },
  ));

test('expires the longest unused id early when there are too many', () =>
  withProducer('bumping', async (broker, producer) => {
    const placesEach = 125;
    const ids = Array.from({ length: MAX_TRANSACTIONAL_IDS / placesEach }, (_, index) =>
      `${index}`.padEnd(256 * placesEach, '.'),
    );
    await producer.write('t', 'a=1');
    // The memory disk copies a file at each write.
    await broker.configure(STATE, { 'internal.segment.bytes': 100_000 });
    for (const id of ids.slice(0, -1)) await TransactionalProducer.start(broker, id, 'older');
    // The producer of an id that was used lately may still be asking how its transaction ended.
    await expect(TransactionalProducer.start(broker, ids.at(-1), 'older')).rejects.toThrow('error 15');
    await producer.end('commit');
    broker.clock.jump(300_000);
    await producer.write('t', 'a=2');
    await TransactionalProducer.start(broker, ids.at(-1), 'older');
    const { transactionStates } = await broker.send(ListTransactions, 0, {});
    expect(transactionStates.map(({ transactionalId }) => transactionalId.slice(0, 3))).toEqual(
      [...ids.slice(1, -1), 'p', ids.at(-1)].map((id) => id.slice(0, 3)),
    );
    expect(broker.broker.complaints.join()).toMatch(/expire early/);
  }));

test('aborts open transactions when the state topic is deleted and made again', () =>
  withProducer('bumping', async (broker, producer) => {
    await producer.write('t', 'a=1');
    await broker.deleteTopic(STATE);
    expect(await producer.end('commit')).toMatchObject({ errorCode: 16 });
    await broker.send(FindCoordinator, 4, { keyType: 1, coordinatorKeys: ['p'] });
    expect(await producer.end('commit')).toMatchObject({ errorCode: 49 });
    expect(await readBatches(broker, 't')).toBe('0:a=1 1:abort/0');
  }));

test('leaves open transactions alone while a partition of the state topic cannot be read', () =>
  withProducer('bumping', async (broker, producer) => {
    await producer.write('t', 'a=1');
    const { log } = broker.broker.node.broker.transactions.runtime.shardFor('p');
    expect(() => log.append([{ key: encodeKey('q'), value: Buffer.of(0, 9) }])).toThrow();
    broker.crash('kill');
    expect(await producer.end('commit')).toMatchObject({ errorCode: 15 });
    expect(broker.broker.complaints.join()).toMatch(/out of service.*unknown version 9/);
    expect(await readBatches(broker, 't')).toBe('0:a=1');
  }));

test.each(PROTOCOLS)(
  'gives a repeated InitProducerId the same epoch after a restart, under the %s protocol',
  (protocol) =>
    withProducer(protocol, async (broker, producer) => {
      const first = producer.copy();
      expect(await producer.recover()).toMatchObject({ errorCode: 0, producerEpoch: 1 });
      broker.crash('kill');
      expect(await first.copy().recover()).toMatchObject({ errorCode: 0, producerEpoch: 1 });

      // A successor's start is no retry, though it too leaves the producer one epoch behind.
      await TransactionalProducer.start(broker, 'p', protocol);
      broker.crash('kill');
      expect(await producer.recover()).toMatchObject({ errorCode: 90 });
    }),
);

test('goes on with an InitProducerId that aborted a transaction before a restart', () =>
  withProducer('bumping', async (broker, producer) => {
    await producer.write('t', 'a=1');
    expect(await producer.recover()).toMatchObject({ errorCode: 51 });
    broker.crash('kill');
    expect(await producer.recover()).toMatchObject({ errorCode: 0, producerEpoch: 1 });
  }));

test('has both coordinators read a partition again by themselves, once it can be read', () =>
  withProducer('bumping', async (broker, producer) => {
    await producer.write('t', 'a=1');
    await broker.send(FindCoordinator, 4, { keyType: 0, coordinatorKeys: ['g'] });
    expect(await new GroupRequests(broker, 'g').commit('t', 5)).toBe(0);
    const load = vi.spyOn(ShardLog.prototype, 'load').mockRejectedValue(new Error('a batch is damaged'));
    onTestFinished(() => load.mockRestore());
    broker.crash('kill');
    await broker.sleep(100_000);
    expect(await producer.end('commit')).toMatchObject({ errorCode: 15 });
    expect(broker.broker.complaints.filter((line) => /ids .* out of service/.test(line))).toHaveLength(1);
    expect(await readBatches(broker, 't')).toBe('0:a=1');

    const listings = async () => [
      (await broker.send(ListTransactions, 0, {})).errorCode,
      (await broker.send(ListGroups, 4, {})).errorCode,
    ];
    expect(await listings()).toEqual([14, 14]);

    load.mockRestore();
    await broker.sleep(60_000);
    expect(broker.broker.node.broker.groups.topic.partitionFor('g').fold).toBeDefined();
    expect(await readBatches(broker, 't')).toBe('0:a=1 1:abort/1');
    expect(await new GroupRequests(broker, 'g').offsets()).toEqual({ 't-0': 5 });
    expect(await listings()).toEqual([0, 0]);
  }));

test('serves the ids of a log that comes online late, and ends what another such log has left open', () =>
  withProducer('bumping', async (broker, producer) => {
    const loseState = markTail(broker, STATE);
    await producer.write('t', 'a=1');
    loseState();
    const hold = vi.spyOn(Partition.prototype, 'logFor').mockImplementation(() => {
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, 'offline');
    });
    onTestFinished(() => hold.mockRestore());
    await broker.sleep(3 * CHECK_MS);
    expect(broker.broker.stored('t').log.logEndOffset).toBe(1);
    const { replicas } = broker.broker.node.broker;
    const [partition] = replicas.byName.get('t').partitions;
    const { stored } = partition;
    partition.setLog(undefined);
    hold.mockRestore();
    await broker.sleep(2 * CHECK_MS);
    expect(await producer.describe()).toMatchObject({ errorCode: 0, transactionState: 'Empty' });

    partition.setLog(stored);
    await broker.sleep(3 * CHECK_MS);
    expect(await readBatches(broker, 't')).toBe('0:a=1 1:abort/0');
    expect(await producer.end('commit')).toMatchObject({ errorCode: 49 });
  }));

test('rejects a pattern that is too large, and matches a nested one in linear time', () =>
  withProducer('bumping', async (broker) => {
    await TransactionalProducer.start(broker, 'a'.repeat(200), 'older');
    const list = (transactionalIdPattern: string) => broker.send(ListTransactions, 2, { transactionalIdPattern });
    expect(await list('(a+)+b')).toMatchObject({ errorCode: 0, transactionStates: [] });
    expect(await list('a{1000}b{1000}c{1000}')).toMatchObject({ errorCode: 128 });
  }));
