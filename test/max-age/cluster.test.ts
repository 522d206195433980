// `klamm.retention.max.ms` on three brokers, in the remote tier, and what it costs.

import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { truncateLog } from '../../src/storage/manager/truncate.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import { TIERED, type VirtualBroker, type VirtualWorld, withBrokers } from './virtual-brokers.ts';

const MAX = 'klamm.retention.max.ms';
const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const GRACE_MS = 5000;
const topic = { [MAX]: MINUTE };

const having = (world: VirtualWorld, text: string) =>
  world.brokers.filter((each) => each.has(text)).map(({ id }) => id);

test('every replica removes the bytes on time, and one that was down does so as it returns', () =>
  withBrokers({ count: 3, topic }, async (world, one, _two, three) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=front b=young c=behind', [atMs - 40_000, atMs, atMs - 40_000]));
    await three.stop();
    await world.sleepUntil(atMs + 20_000);
    expect([having(world, 'front'), having(world, 'behind')]).toEqual([
      [1, 2, 3],
      [1, 2, 3],
    ]);
    await world.sleepUntil(atMs + 20_000 + GRACE_MS);
    expect([having(world, 'front'), having(world, 'behind')]).toEqual([[3], [3]]);
    await three.start();
    await world.clock.sleep(2000);
    expect([having(world, 'front'), having(world, 'behind'), having(world, 'young')]).toEqual([[], [], [1, 2, 3]]);
    await world.sleepUntil(atMs + MINUTE + GRACE_MS);
    expect([having(world, 'young'), world.brokers.map(({ log }) => log.logStartOffset)]).toEqual([[], [3, 3, 3]]);
  }));

test.for([HOUR, -HOUR / 2])(
  "a follower's clock that is %d ms ahead removes nothing early, even once it is put right",
  (skewMs) =>
    withBrokers({ count: 3, topic, skewsMs: [0, skewMs] }, async (world, one, two, three) => {
      const atMs = world.nowMs;
      await one.append('t', batchOf('a=young b=untimed', [atMs, -1]));
      await world.clock.sleep(20_000);
      two.skewMs = 0;
      await world.clock.sleep(10_000);
      await Promise.all([three.stop(), one.stop()]);
      await three.start();
      await world.sleepUntil(atMs + MINUTE);
      expect([two.has('young'), two.has('untimed'), two.log.logStartOffset]).toEqual([true, true, 0]);
      await world.sleepUntil(atMs + MINUTE + GRACE_MS);
      expect([two.has('young'), two.has('untimed')]).toEqual([false, false]);
    }),
);

test('a replica that copies a record much later knows when it arrived', () =>
  withBrokers({ count: 3, topic: { ...topic, 'min.insync.replicas': 1 } }, async (world, one, two, three) => {
    await Promise.all([two.stop(), three.stop()]);
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=ahead', atMs + HOUR / 2));
    await world.clock.sleep(30_000);
    await two.start();
    await world.when('the copy', () => two.partition.image.isr.includes(2));
    await one.stop();
    await world.sleepUntil(atMs + MINUTE);
    expect(await two.served()).toBe('0:a=ahead');
    await world.sleepUntil(atMs + MINUTE + 1000);
    expect(await two.startOffset('t')).toBe(1);
  }));

test("a follower that gets a response late does not take its leader's clock to be behind", () =>
  withBrokers({ count: 3, topic }, async (world, one, two) => {
    await one.append('t', batchOf('a=1', world.nowMs));
    world.network.delayMs = (from, to) => (from === 'b1' && to === 'b2' ? 2000 : 0);
    await world.clock.sleep(3000);
    const { vouchedMs, estimatedMs } = two.broker.replicas.replication.timeOf(1);
    expect(vouchedMs).toBeLessThan(world.nowMs);
    expect(estimatedMs).toBeGreaterThanOrEqual(world.nowMs);
  }));

test('a follower with a slow disk catches a start that keeps moving', () =>
  withBrokers({ count: 3, topic: { [MAX]: 10_000 } }, async (world, one, _two, three) => {
    await three.stop();
    let isOver = false;
    const producing = (async () => {
      for (; !isOver; await world.clock.sleep(100))
        await one.append('t', batchOf('a=1 b=2', [world.nowMs - 60, world.nowMs]));
    })();
    await world.clock.sleep(15_000);
    await three.start();
    three.disk.latency = () => world.clock.sleep(100);
    await world.when('it to be in sync', () => one.partition.image.isr.includes(3), { limitMs: 20_000 });
    isOver = true;
    await producing;
  }));

test('a cluster has one default', () =>
  withBrokers({ count: 3 }, async (world, one, two) => {
    const setting = { 'klamm.log.retention.max.ms': MINUTE };
    const { errorCode, errorMessage } = await one.configureBroker(setting, '1');
    expect([errorCode, errorMessage]).toEqual([
      ErrorCode.INVALID_REQUEST,
      expect.stringContaining('--broker-defaults'),
    ]);
    await two.stop();
    await two.start(setting);
    expect(two.log.config.maxAgeMs).toBe(Infinity);
    await one.configureBroker(setting);
    await world.when('the default', () => world.brokers.every(({ log }) => log.config.maxAgeMs === MINUTE));
  }));

const TIERED_TOPIC = { ...topic, 'remote.storage.enable': true, 'local.retention.ms': 1 };
const QUICK_TIERS = {
  ...TIERED,
  'remote.log.manager.task.interval.ms': 1000,
  'log.retention.check.interval.ms': 1000,
  'log.initial.task.delay.ms': 0,
};

test('the start passes each record on time in the remote tier, and whole segments while the store is down', () =>
  withBrokers({ settings: QUICK_TIERS, topic: TIERED_TOPIC }, async (world, one) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=1 b=2 c=3', [atMs - 2400, atMs - 1200, atMs]));
    await world.clock.sleep(10_000);
    await one.append('t', batchOf('d=4 e=5', [atMs + 8000, atMs + 10_000]));
    await world.when('the local copies to go', () => one.log.localLogStartOffset === 5);
    for (const [offset, dueMs] of [
      [1, atMs - 2400],
      [2, atMs - 1200],
      [3, atMs],
    ]) {
      await world.sleepUntil(dueMs + MINUTE);
      expect(one.log.logStartOffset).toBe(offset - 1);
      await world.sleepUntil(dueMs + MINUTE + 1000);
      expect(await one.startOffset('t')).toBe(offset);
    }
    await one.stop();
    world.objects.isAway = true;
    await one.start();
    await world.sleepUntil(atMs + 10_000 + MINUTE);
    expect(one.log.logStartOffset).toBeLessThan(5);
    await world.clock.sleep(1000);
    expect(one.log.logStartOffset).toBe(5);
  }));

/** Counts the bytes that are written to the disk from now on, and its syncs. */
function meter(disk: MemoryDisk) {
  const counts = { bytes: 0, syncs: 0 };
  const open = disk.open.bind(disk);
  disk.open = (path, mode) => {
    const file = open(path, mode);
    const { write } = file;
    file.write = (chunks, position) => {
      for (const { length } of chunks) counts.bytes += length;
      write(chunks, position);
    };
    return file;
  };
  disk.before = (operation) => {
    if (operation.startsWith('sync')) counts.syncs++;
  };
  return counts;
}

async function steadyCost(count: number, settings: Record<string, number>, aheadMs: number) {
  return withBrokers({ count, topic: settings }, async (world, one: VirtualBroker) => {
    const meters = world.brokers.map(({ disk }) => meter(disk));
    for (let index = 0; index < 600; index++) {
      await one.append('t', batchOfSize(2000, world.nowMs + aheadMs));
      await world.clock.sleep(50);
    }
    const rewrites = world.brokers.filter(({ messages }) => messages.includes('rewrote'));
    return { meters, rewrites, startOffset: one.log.logStartOffset };
  });
}

test.for([
  [1, 0],
  [1, MINUTE],
  [3, 0],
])(
  'steady traffic of 40 kB/s to %d broker(s), stamped %d ms ahead, costs under a tenth more writes',
  async ([count, aheadMs]) => {
    const [plain, limited] = [
      await steadyCost(count, {}, aheadMs),
      await steadyCost(count, { [MAX]: 10_000 }, aheadMs),
    ];
    expect([limited.rewrites.length, limited.startOffset > 400]).toEqual([0, true]);
    for (const [index, { bytes }] of limited.meters.entries())
      expect(bytes / plain.meters[index].bytes).toBeLessThan(1.1);
    // Twelve rolls and eight deletions take these. The start has moved fifty times.
    for (const [index, { syncs }] of limited.meters.entries())
      expect(syncs - plain.meters[index].syncs).toBeLessThan(100);
  },
);

test('reaches a replica that had moved away before the setting', () =>
  withBrokers({ count: 3 }, async (world, one, _, three) => {
    await one.append('t', batchOf('key=expired', world.nowMs));
    const topics = [{ name: 't', partitions: [{ partitionIndex: 0, replicas: [1, 2] }] }];
    await one.send(AlterPartitionReassignments, 0, { topics, timeoutMs: 10_000 });
    await world.when('the move', () => !three.log);
    await world.clock.sleep(1000);
    expect(three.has('expired')).toBe(true);
    await one.configure('t', { 'klamm.retention.max.ms': 1000 });
    await world.when('the trash', () => !three.has('expired'), { limitMs: 5000 });
  }));

test('an empty follower catches up when the log starts inside a batch and a later record has been purged', () =>
  withBrokers({ count: 3, topic: { 'cleanup.policy': 'compact,delete' } }, async (world, one, _, three) => {
    await three.stop();
    await one.append('t', batchOf('a=1 b=1', world.nowMs));
    await one.append('t', batchOf('c=1', world.nowMs - 100_000));
    await one.deleteRecords('t', 1);
    await one.configure('t', { 'klamm.retention.max.ms': 60_000 });
    await world.when('the purge', () => one.partition.stored.purgedOffset === 3);
    await three.start();
    await world.when('the ISR', () => one.partition.image.isr.length === 3, { limitMs: 20_000 });
  }));

test('a replica that has truncated still knows when the records that it keeps arrived', () =>
  withBrokers({ count: 3, topic }, async (world, one, two) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('b=ahead', atMs + HOUR / 2));
    await world.clock.sleep(1000);
    await one.append('t', batchOf('c=cut', world.nowMs));
    await two.partition.replaceLog(() => truncateLog(two.partition.stored, 1));
    await world.when('the copy', () => two.log.logEndOffset === 2);
    expect(two.log.ages.arrivals.timeOf(0)).toBeLessThanOrEqual(atMs + 300);
  }));
