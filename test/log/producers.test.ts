import { afterEach, describe, expect, test, vi } from 'vitest';
import { readFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { decodeSnapshot } from '../../src/storage/format/producer-snapshot.ts';
import { RETRY_WINDOW_MS } from '../../src/storage/scan/producer-budget.ts';
import { startRig } from '../replication/rig.ts';
import { systemError } from '../support/memory-disk.ts';
import { batchOf } from '../support/wire-batches.ts';
import { CrashingBroker } from '../transactions/crashing-broker.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';

const heap = vi.hoisted(() => ({ producers: 2 ** 20 }));
vi.mock('../../src/platform/lazy.ts', async (original) => ({
  ...(await original()),
  heapLimitBytes: () => heap.producers * 4096,
}));
afterEach(() => {
  heap.producers = 2 ** 20;
});

const { DUPLICATE_SEQUENCE_NUMBER: DUPLICATE, OUT_OF_ORDER_SEQUENCE_NUMBER: OUT_OF_ORDER } = ErrorCode;
const WAIT = ErrorCode.NOT_ENOUGH_REPLICAS;
const LIMIT = 16;

class Broker extends CrashingBroker {
  /** Gives the offset, or the error code negated. */
  async put(producerId: number, baseSequence: number, { records = 'a=1', partition = 0, producerEpoch = 0 } = {}) {
    const batch = batchOf(records, this.clock.wallMs(), { producerId, producerEpoch, baseSequence });
    const { errorCode, baseOffset } = await this.produce('t', batch, { partition });
    return errorCode ? -errorCode : baseOffset;
  }

  get log() {
    return this.broker.stored('t').log;
  }

  /** The start then knows the producers from a snapshot alone. */
  async restartFromSnapshot() {
    await this.broker.node.close();
    this.crash('kill');
    await this.sleep(1);
  }

  get held() {
    return [0, 1].flatMap((index) =>
      this.broker
        .stored('t', index)
        .log.producers.all()
        .map(({ id }) => id),
    );
  }
}

function withBroker(body: (broker: Broker) => Promise<void>) {
  const broker = new Broker({ 'transaction.state.log.num.partitions': 1 });
  return broker.run(async () => {
    await broker.createTopic('t', { 'retention.ms': -1 }, 2);
    await body(broker);
  });
}

describe('a retry from before the last five batches', () => {
  test('is known across the wrap of sequences, and a batch that was never stored is not taken for one', () =>
    withBroker(async (broker) => {
      const sequence = (index: number) => (2 ** 31 - 3 + index) % 2 ** 31;
      for (let index = 0; index < 10; index++) await broker.put(1, sequence(index));
      expect(await broker.put(1, sequence(0))).toBe(-DUPLICATE);
      expect(await broker.put(1, sequence(2), { records: 'a=1 b=2' })).toBe(-DUPLICATE);
      expect(await broker.put(1, sequence(-1))).toBe(-OUT_OF_ORDER);
      expect(await broker.put(1, sequence(-1), { records: 'a=1 b=2' })).toBe(-OUT_OF_ORDER);
      expect(await broker.put(1, sequence(9), { records: 'a=1 b=2' })).toBe(-OUT_OF_ORDER);
      expect(await broker.put(1, sequence(11))).toBe(-OUT_OF_ORDER);
      expect(await broker.put(1, sequence(0), { producerEpoch: 1 })).toBe(-OUT_OF_ORDER);
      expect(await broker.endOffset('t')).toBe(10);
    }));

  test('is found in the log after a restart, however many came between, unless it was never stored', () =>
    withBroker(async (broker) => {
      expect(await broker.put(1, 7, { records: 'a=1 b=2' })).toBe(0);
      for (let sequence = 0; sequence < 300; sequence++) await broker.put(2, sequence);
      broker.log.roll();
      for (const sequence of [9, 10]) await broker.put(1, sequence);
      await broker.restartFromSnapshot();
      expect(broker.log.producers.get(1).batches).toHaveLength(1);
      expect([await broker.put(1, 7, { records: 'a=1 b=2' }), await broker.put(1, 9)]).toEqual([0, 302]);
      expect(await broker.put(2, 0)).toBe(2);
      expect(await broker.put(1, 6)).toBe(-OUT_OF_ORDER);
      expect(await broker.put(1, 11)).toBe(304);
    }));
});

test('knows the retry of a live producer that has expired by its old timestamps', () =>
  withBroker(async (broker) => {
    const put = async (baseSequence: number) =>
      (await broker.produce('t', batchOf('a=1', 1000, { producerId: 1, producerEpoch: 0, baseSequence }))).baseOffset;
    const expireAfter = (delayMs: number) => broker.log.producers.expire(broker.clock.wallMs() + delayMs, 86_400_000);
    for (const sequence of [0, 1]) await put(sequence);
    expireAfter(0);
    expect(broker.held).toEqual([]);
    expect([await put(1), await put(2), await put(0)]).toEqual([1, 2, 0]);
    expireAfter(86_400_000);
    expect(broker.log.context.producers.count).toBe(0);
  }));

describe("a producer's second batch", () => {
  const failFirst = async (broker: Broker, producerId: number, sequence: number) => {
    broker.onOperation = (operation, path) => {
      if (operation === 'write' && path.endsWith('.log')) throw systemError('ENOSPC', path);
    };
    expect(await broker.put(producerId, sequence)).toBe(-ErrorCode.KAFKA_STORAGE_ERROR);
    broker.onOperation = () => {};
    await broker.sleep(5000);
  };

  test.each([0, 40])('does not get in ahead of a first, at sequence %i, that met a full disk', (first) =>
    withBroker(async (broker) => {
      await failFirst(broker, 1, first);
      expect(await broker.put(1, first + 1)).toBe(-OUT_OF_ORDER);
      expect([await broker.put(1, first), await broker.put(1, first + 1)]).toEqual([0, 1]);
    }),
  );

  test('does not get in when there are too many first batches to remember', () =>
    withBroker(async (broker) => {
      await failFirst(broker, 1, 0);
      const { firstBatches } = broker.broker.node.broker.replicas;
      const other = batchOf('a=1', 0, { producerId: 2, producerEpoch: 0, baseSequence: 0 });
      for (let index = 0; index < 10_000; index++) firstBatches.note(other, 'u', index);
      expect([await broker.put(1, 1), await broker.put(1, 0), await broker.put(1, 1)]).toEqual([-WAIT, 0, 1]);
    }));
});

describe('the limit on producers', () => {
  test('has new ones wait, on any partition, until others can no longer be retrying', () =>
    withBroker(async (broker) => {
      heap.producers = LIMIT;
      for (let id = 100; id < 100 + LIMIT; id++) await broker.put(id, 0, { partition: id % 2 });
      expect(await broker.put(200, 0)).toBe(-WAIT);
      expect(broker.broker.complaints.join()).toMatch(/has to wait.*--max-old-space-size/);
      expect(await broker.put(102, 0)).toBe(1);
      expect((await broker.produce('t', batchOf('plain=1'))).errorCode).toBe(0);
      const open = await TransactionalProducer.start(broker, 'p', 'bumping', 900_000);
      expect((await open.write('t', 'open=1')).errorCode).toBe(0);

      await broker.sleep(RETRY_WINDOW_MS - 10_000);
      const offset = await broker.put(100, 1);
      expect(await broker.put(200, 0)).toBe(-WAIT);
      await broker.sleep(20_000);
      expect(await broker.put(200, 0)).toBe(offset + 1);
      expect(broker.held.length).toBeLessThanOrEqual(LIMIT);
      expect(await broker.put(100, 1)).toBe(offset);
      await open.end('commit');
      expect(await readCommitted(broker, 't')).toContain('open=1');
    }));

  test('frees the places of a deleted topic', () =>
    withBroker(async (broker) => {
      heap.producers = LIMIT;
      for (let id = 0; id < LIMIT; id++) await broker.put(id, 0);
      await broker.deleteTopic('t');
      await broker.createTopic('t');
      expect(await broker.put(LIMIT, 0)).toBe(0);
    }));

  test.each(['log', 'snapshot'])('holds at a start whose %s has too many, and lets no retry in twice', (source) =>
    withBroker(async (broker) => {
      const open = await TransactionalProducer.start(broker, 'p', 'bumping', 900_000);
      await open.write('t', 'open=1');
      for (let id = 100; id < 300; id++) await broker.put(id, 0);
      heap.producers = LIMIT;
      if (source === 'log') broker.crash('kill');
      else await broker.restartFromSnapshot();
      await broker.sleep(1);
      expect(broker.held.length).toBeLessThanOrEqual(LIMIT);
      expect(broker.log.lastStableOffset).toBe(0);
      expect([await broker.put(299, 0), await broker.put(100, 0), await broker.put(300, 0)]).toEqual([200, -WAIT, 201]);
      broker.log.roll();
      const snapshot = readFile(broker.disk, pathOf(broker.log.dir, 202, '.snapshot'));
      expect(decodeSnapshot(snapshot).map(({ id }) => id)).toEqual(broker.held);
      await broker.sleep(RETRY_WINDOW_MS);
      expect(await broker.put(100, 1)).toBe(202);
    }),
  );

  test('holds on a follower, which as leader lets no retry in twice', async () => {
    const { rig, one, two } = await startRig();
    const batch = (producerId: number) => batchOf('a=1', Date.now(), { producerId, producerEpoch: 0, baseSequence: 0 });
    await rig.crash(two);
    await rig.change('t', { isr: [1, 3] });
    for (let id = 0; id < 100; id++) await one.append('t', batch(id));
    heap.producers = LIMIT;
    await rig.start(two);
    await rig.untilLevel('t');
    expect(two.log('t').producers.all().length).toBeLessThanOrEqual(2.25 * LIMIT);
    await rig.change('t', { leader: 2, isr: [1, 2, 3] });
    heap.producers = 2 ** 20;
    expect(await two.produce('t', batch(99))).toMatchObject({ errorCode: 0, baseOffset: 99 });
    expect(await two.produce('t', batch(0))).toMatchObject({ errorCode: WAIT });
  });
});
