import { describe, expect, test, vi } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { commitOffset } from '../endurance/promises.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { settle } from '../support/manual-clock.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { afterPowerLosses, CACHING, failWhere, fill, SMALL_SEGMENTS, startOn, startWithTopic } from './support.ts';

const { NONE, KAFKA_STORAGE_ERROR } = ErrorCode;
const KEPT = { 'retention.ms': -1 };

/** Operations on the matching paths that wait for the disk go on only after `release`. */
function hold(broker: MemoryBroker, pattern: RegExp) {
  let release: () => void;
  const held = new Promise<void>((resolve) => {
    release = resolve;
  });
  broker.machine.disk.latency = async (path) => void (pattern.test(path) && (await held));
  return release;
}

async function isPending(promise: Promise<unknown>) {
  let isSettled = false;
  void promise.then(() => {
    isSettled = true;
  });
  for (let turn = 0; turn < 20; turn++) await settle();
  return !isSettled;
}

describe('on the defaults', () => {
  test('acks=all and consumers wait for the sync, and acks=1 does not', async () => {
    const broker = await startWithTopic(KEPT);
    const release = hold(broker, /\.log$/);
    expect((await broker.produce('t', batchOf('a=1'), { acks: 1 })).errorCode).toBe(NONE);
    const producing = broker.produce('t', batchOf('a=2'));
    expect(await isPending(producing)).toBe(true);
    expect(await broker.fetch('t', 0)).toMatchObject({ highWatermark: 0, records: { length: 0 } });
    const listing = broker.endOffset('t');
    release();
    expect(await listing).toBe(2);
    expect(await producing).toMatchObject({ errorCode: NONE, baseOffset: 1 });
    expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a=2');
  });

  test('the sync follows acks=1 with no timer', async () => {
    const broker = await startWithTopic(KEPT);
    await broker.produce('t', batchOf('a=1'), { acks: 1 });
    await isPending(Promise.resolve());
    for (const disk of afterPowerLosses(broker.machine.disk, 10))
      expect(await readShorthand(await startOn(disk), 't')).toBe('0:a=1');
  });

  test('a retry is not acknowledged before its original is synced', async () => {
    const broker = await startWithTopic(KEPT);
    const batch = batchOf('a=1', 1000, { producerId: await broker.newProducerId(), producerEpoch: 0, baseSequence: 0 });
    const release = hold(broker, /\.log$/);
    await broker.produce('t', batch, { acks: 1 });
    const retrying = broker.produce('t', batch);
    expect(await isPending(retrying)).toBe(true);
    release();
    expect(await retrying).toMatchObject({ errorCode: NONE, baseOffset: 0 });
  });

  test('an offset commit waits for the sync', async () => {
    const broker = await startWithTopic(KEPT, { 'offsets.topic.num.partitions': 1 });
    expect(await commitOffset(broker, 't', 1)).toBe(NONE);
    const release = hold(broker, /__consumer_offsets.*\.log$/);
    const committing = commitOffset(broker, 't', 2);
    expect(await isPending(committing)).toBe(true);
    release();
    expect(await committing).toBe(NONE);
  });

  test('an offset whose sync has failed is not given out before it is synced', async () => {
    const broker = await startWithTopic(KEPT, { 'offsets.topic.num.partitions': 1 });
    expect(await commitOffset(broker, 't', 1)).toBe(NONE);
    failWhere(broker.machine.disk, /^sync \/data\/__consumer_offsets-0$/, 'EMFILE');
    broker.stored('__consumer_offsets').log.flusher.addPath('/data/__consumer_offsets-0/partition.metadata');
    expect(await commitOffset(broker, 't', 2)).not.toBe(NONE);
    const fetchOffsets = () => broker.send(OffsetFetch, 7, { groupId: 'g', topics: null });
    expect((await fetchOffsets()).errorCode).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
    broker.machine.disk.before = () => {};
    expect((await fetchOffsets()).topics[0].partitions[0].committedOffset).toBe(2);
  });

  test.each([1, 5, 6, 11])('a loss of power takes none of %i acknowledged batches, across rolls', async (count) => {
    const broker = await startWithTopic(SMALL_SEGMENTS);
    await fill(broker, count - 1);
    await broker.append('t', batchOfSize(200));
    for (const disk of afterPowerLosses(broker.machine.disk, 10))
      expect(await (await startOn(disk)).endOffset('t')).toBe(count);
  });

  test('what a kill has left unsynced is synced before a consumer sees it', async () => {
    const first = await startWithTopic(KEPT);
    hold(first, /\.log$/);
    await first.produce('t', batchOf('a=1'), { acks: 1 });
    const second = await startOn(first.machine.disk.kill());
    expect(await second.endOffset('t')).toBe(1);
    for (const disk of afterPowerLosses(second.machine.disk, 10))
      expect(await (await startOn(disk)).endOffset('t')).toBe(1);
  });

  test('writes that arrive during a sync share the next one', async () => {
    const broker = await startWithTopic(KEPT);
    await broker.append('t', batchOf('a=0'));
    let syncs = 0;
    broker.machine.disk.before = (operation) => void (operation === 'sync' && syncs++);
    const release = hold(broker, /\.log$/);
    const writes = [];
    for (let count = 0; count < 10; count++) {
      writes.push(broker.append('t', batchOf('a=1')));
      await isPending(writes[count]);
    }
    release();
    await Promise.all(writes);
    expect(syncs).toBeLessThanOrEqual(2);
  });

  test('a producer that keeps five requests in flight gets them into one sync', async () => {
    const broker = await startWithTopic(KEPT);
    await broker.append('t', batchOf('a=0'));
    const { disk, clock } = broker.machine;
    let [syncs, done] = [0, 0];
    disk.latency = () => clock.sleep(5);
    disk.before = (operation) => void (operation === 'sync' && syncs++);
    const keepSending = async (delayMs: number) => {
      for (let count = 0; count < 20; count++, done++) {
        await clock.sleep(delayMs);
        await broker.append('t', batchOf('a=1'));
      }
    };
    const sending = Promise.all([0, 0, 1, 1, 1].map(keepSending));
    await clock.advanceUntil(() => done === 100, 1000);
    await sending;
    expect(syncs).toBeLessThan(25);
  });

  test.each([1, 20])('a failed sync of %i partitions is never acknowledged', async (count) => {
    const broker = await MemoryBroker.open(testMachine());
    await broker.createTopic('t', KEPT, count);
    const partitions = Array.from({ length: count }, (_, partition) => partition);
    for (const partition of partitions) await broker.append('t', batchOf('a=1'), partition);
    const together = vi.spyOn(broker.machine.disk, 'syncTogether');
    failWhere(broker.machine.disk, /^sync .*t-0\/.*\.log$/);
    const responses = await Promise.all(
      partitions.map((partition) => broker.produce('t', batchOf('a=2'), { partition })),
    );
    expect(responses[0].errorCode).toBe(KAFKA_STORAGE_ERROR);
    expect(together).toHaveBeenCalledTimes(count > 1 ? 1 : 0);
  });

  test('records whose sync found no descriptor are committed later, with no further write', async () => {
    const broker = await startWithTopic(KEPT);
    failWhere(broker.machine.disk, /^sync \/data\/t-0$/, 'EMFILE');
    broker.stored('t').log.flusher.addPath('/data/t-0/partition.metadata');
    expect((await broker.produce('t', batchOf('a=1'))).errorCode).toBe(KAFKA_STORAGE_ERROR);
    broker.machine.disk.before = () => {};
    await broker.machine.clock.advance(1100);
    await isPending(Promise.resolve());
    expect(await broker.endOffset('t')).toBe(1);
  });
});

describe('klamm.write.caching', () => {
  test.each([
    ['a topic', CACHING, {}],
    ['a broker', {}, CACHING],
  ])('for %s acknowledges and serves records with no sync', async (_, topic, settings) => {
    const broker = await startWithTopic({ ...KEPT, ...topic }, settings);
    hold(broker, /t-0/);
    await broker.append('t', batchOf('a=1'));
    expect(await readShorthand(broker, 't')).toBe('0:a=1');
  });

  test('leaves flush.messages its meaning', async () => {
    const broker = await startWithTopic({ ...KEPT, ...CACHING, 'flush.messages': 2 });
    const release = hold(broker, /\.log$/);
    await broker.append('t', batchOf('a=1'));
    const producing = broker.produce('t', batchOf('a=2'), { acks: 1 });
    expect(await isPending(producing)).toBe(true);
    release();
    await producing;
  });

  test('once turned off, has what was cached synced', async () => {
    const broker = await startWithTopic({ ...KEPT, ...CACHING });
    await broker.append('t', batchOf('a=1'));
    await broker.configure('t', { 'klamm.write.caching': false });
    await isPending(Promise.resolve());
    for (const disk of afterPowerLosses(broker.machine.disk, 10))
      expect(await (await startOn(disk)).endOffset('t')).toBe(1);
  });
});

describe('a slow disk', () => {
  /** Partition 0 is in /good and partition 1 in /slow, whose last sync has been under way for a second. */
  async function startSlow(topic = {}) {
    const broker = await MemoryBroker.open(testMachine(), { 'log.dirs': '/good,/slow' });
    await broker.createTopic('t', { ...KEPT, ...topic }, 2);
    for (const partition of [0, 1]) await broker.append('t', batchOf('a=1'), partition);
    const { disk, clock } = broker.machine;
    const release = hold(broker, /^\/slow/);
    await isPending(broker.produce('t', batchOf('a=2'), { partition: 1 }));
    await clock.advance(1000);
    const blocking = [];
    disk.before = (operation, path) => void (operation === 'write' && path.startsWith('/slow') && blocking.push(path));
    return { broker, release, blocking };
  }

  /** The only log directory has just taken ten seconds over a sync. */
  async function startSlowAlone() {
    const broker = await startWithTopic(KEPT);
    await broker.append('t', batchOf('a=0'));
    const release = hold(broker, /t-0/);
    const appending = broker.append('t', batchOf('a=1'));
    await isPending(appending);
    await broker.machine.clock.advance(10_000);
    release();
    await appending;
    return broker;
  }

  test('takes one change of the metadata after another', async () => {
    const broker = await startSlowAlone();
    const { disk, clock } = broker.machine;
    disk.latency = () => clock.sleep(50);
    const creating = broker.createTopic('u', KEPT).then(() => broker.createTopic('v', KEPT));
    await Promise.all([creating, clock.advance(5000)]);
    expect(broker.complaints).toEqual([]);
  });

  test('takes no write on the event loop, through rolls too, and holds back only its own producers', async () => {
    const { broker, release, blocking } = await startSlow(SMALL_SEGMENTS);
    const writes = Array.from({ length: 12 }, () => broker.produce('t', batchOfSize(200), { partition: 1, acks: 1 }));
    expect(await isPending(Promise.any(writes))).toBe(true);
    expect(await broker.append('t', batchOf('b=1'))).toBe(1);
    expect(blocking).toEqual([]);
    release();
    expect((await Promise.all(writes)).map(({ baseOffset }) => baseOffset)).toEqual(writes.map((_, at) => 2 + at));
    const restarted = await startOn(broker.machine.disk.kill(), { 'log.dirs': '/good,/slow' });
    expect([await restarted.endOffset('t', 1), restarted.complaints]).toEqual([14, []]);
  });

  test('serves what is committed while later writes wait', async () => {
    const { broker } = await startSlow();
    await isPending(broker.produce('t', batchOf('a=3'), { partition: 1 }));
    const fetching = broker.fetch('t', 0, { partition: 1 });
    expect(await isPending(fetching)).toBe(false);
    expect((await fetching).records.length).toBe(batchOf('a=1').length);
  });

  test('has made every write by the end of a clean stop', async () => {
    const broker = await startSlowAlone();
    const { disk, clock } = broker.machine;
    disk.latency = (path, operation) => clock.sleep(operation === 'write' && /klamm-/.test(path) ? 5000 : 1);
    let openFiles: number | undefined;
    void broker.node.close().then(() => {
      openFiles = disk.openFiles;
    });
    await clock.advanceUntil(() => openFiles !== undefined, 60_000);
    expect(openFiles).toBe(0);
  });

  test('holds at most 32 MiB and a batch', async () => {
    const { broker, release } = await startSlow();
    const writes = [];
    for (let count = 0; count < 40; count++) {
      writes.push(broker.produce('t', batchOfSize(1_000_000), { partition: 1 }));
      await settle();
    }
    expect(broker.stored('t', 1).log.logEndOffset).toBe(2 + 34);
    release();
    expect((await Promise.all(writes)).map(({ errorCode }) => errorCode)).toEqual(writes.map(() => NONE));
  });

  test('keeps within the descriptors when one request writes to more partitions than that', async () => {
    const broker = await MemoryBroker.open(testMachine(), {}, 128);
    await broker.createTopic('t', KEPT, 300);
    const { disk, clock } = broker.machine;
    broker.stored('t').directory.health.queue.noteDuration(clock.monotonicMs() - 10_000, clock.monotonicMs());
    let [openFiles, writes, deferredWrites] = [0, 0, 0];
    disk.latency = (_, operation) => {
      if (operation === 'write') deferredWrites++;
      return clock.sleep(1);
    };
    disk.before = (operation) => {
      if (operation === 'write') writes++;
      openFiles = Math.max(openFiles, disk.openFiles);
    };
    const partitionData = Array.from({ length: 300 }, (_, index) => ({ index, records: batchOf('a=1') }));
    const body = { acks: -1, timeoutMs: 30_000, topicData: [{ name: 't', partitionData }] };
    const [{ responses }] = await Promise.all([broker.send(Produce, 9, body), clock.advance(2000)]);
    expect(responses[0].partitionResponses.filter(({ errorCode }) => errorCode !== NONE)).toEqual([]);
    expect(openFiles).toBeLessThan(128);
    expect(deferredWrites).toBe(writes);
  });

  test('gets its reserve back with one write', async () => {
    const broker = await startWithTopic(KEPT, { 'klamm.log.dir.reserve.bytes': 4 << 20 });
    const { disk } = broker.machine;
    disk.remove('/data/.klamm-reserve');
    const writes = [];
    disk.before = (operation, path) => void (operation === 'write' && writes.push(path));
    broker.stored('t').directory.health.lookForRoom();
    expect([writes, disk.stat('/data/.klamm-reserve').sizeBytes]).toEqual([['/data/.klamm-reserve'], 4 << 20]);
  });

  test('goes offline if a deferred write fails, and acknowledges none', async () => {
    const { broker, release } = await startSlow();
    const writes = [-1, 1].map((acks) => broker.produce('t', batchOf('a=3'), { partition: 1, acks }));
    await isPending(Promise.any(writes));
    failWhere(broker.machine.disk, /^write \/slow/, 'ENOSPC');
    release();
    await broker.machine.clock.advance(10);
    for (const write of writes) expect((await write).errorCode).toBe(KAFKA_STORAGE_ERROR);
    expect(await broker.append('t', batchOf('b=1'))).toBe(1);
  });
});
