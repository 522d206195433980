// The deadlines of `klamm.retention.max.ms` in a tiered topic, and a start that passes records which never went up.

import { expect, test } from 'vitest';
import { batchOf } from '../support/wire-batches.ts';
import { TIERED, type VirtualBroker, type VirtualWorld, withBrokers } from './virtual-brokers.ts';

const MAX = 'klamm.retention.max.ms';
const MINUTE = 60_000;
const GRACE_MS = 5000;
const settings = {
  ...TIERED,
  'remote.log.manager.task.interval.ms': 200,
  'log.retention.check.interval.ms': 200,
  'log.initial.task.delay.ms': 0,
};
const tiered = { [MAX]: MINUTE, 'remote.storage.enable': true };
const topic = { ...tiered, 'local.retention.ms': 1 };
const table = { ...tiered, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0, 'local.retention.bytes': 0 };

async function writeSegment(world: VirtualWorld, leader: VirtualBroker, batch: Buffer) {
  await leader.append('t', batch);
  for (const { log, isUp } of world.brokers) if (isUp) log.roll();
}

test('a record without a timestamp expires, though it left the disk before its arrival was marked', () =>
  withBrokers({ settings, topic }, async (world, one) => {
    await world.clock.sleep(2000);
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=timed b=untimed', [atMs - MINUTE / 2, -1]));
    await world.when('the local copy to go', () => one.log.localLogStartOffset === 2);
    expect(one.log.ages.arrivals.count).toBe(0);
    await world.sleepUntil(atMs + MINUTE);
    expect([one.log.logStartOffset, world.storeContents().includes('untimed')]).toEqual([1, true]);
    await world.sleepUntil(atMs + MINUTE + 1000);
    expect([one.log.logStartOffset, world.storeContents().includes('untimed')]).toEqual([2, false]);
  }));

test('the start passes an expired record once retention has taken the younger ones before it from the store', () =>
  withBrokers({ settings, topic: { ...topic, 'retention.ms': 20_000 } }, async (world, one) => {
    const atMs = world.nowMs;
    await writeSegment(world, one, batchOf('a=young', atMs));
    await world.when('the local copy to go', () => one.log.localLogStartOffset === 1);
    await world.sleepUntil(atMs + 19_000);
    await one.append('t', batchOf('b=expired c=younger', [atMs - MINUTE, world.nowMs]));
    await world.when('retention', () => one.log.logStartOffset > 0);
    await world.clock.sleep(1000);
    expect(one.log.logStartOffset).toBe(2);
  }));

test('the start follows a lower age at once, while a purge waits for other work on the log', () =>
  withBrokers({ topic: { [MAX]: MINUTE } }, async (world, one) => {
    await one.append('t', batchOf('a=young b=behind', [world.nowMs, world.nowMs - MINUTE]));
    void one.partition.stored.work('retention', () => world.clock.sleep(MINUTE));
    await world.clock.sleep(10_000);
    await one.configure('t', { [MAX]: 1000 });
    await world.clock.sleep(1000);
    expect(one.log.logStartOffset).toBe(2);
  }));

test('compaction of the store gives way to a purge, and then goes on', () =>
  withBrokers({ settings, topic: table }, async (world, one) => {
    const keys = [...'abcdefghijkl'];
    for (const key of keys) {
      await writeSegment(world, one, batchOf(`${key}=stale ${key}2=kept`, world.nowMs));
      // These are too far apart to be merged, so each is a step of its own.
      await world.clock.sleep(3000);
    }
    const expiryMs = world.nowMs + 10_000;
    await writeSegment(world, one, batchOf('y=young z=behind', [world.nowMs, expiryMs - MINUTE]));
    const purgeAtMs = expiryMs + GRACE_MS / 4;
    await world.sleepUntil(purgeAtMs - 1000);
    one.bucket.delayMs = () => 15;
    await writeSegment(world, one, batchOf(keys.map((key) => `${key}=fresh`).join(' '), world.nowMs));
    await world.sleepUntil(purgeAtMs + 2000);
    expect(['behind', 'stale'].filter((text) => world.storeContents().includes(text))).toEqual(['stale']);
    await world.when('compaction', () => !world.storeContents().includes('stale'), { limitMs: 10_000 });
  }));

test('a late record leaves a slow store on time, though its keys have earlier values in several younger objects', () =>
  withBrokers({ settings, topic: { ...table, 'min.compaction.lag.ms': MINUTE } }, async (world, one) => {
    const keys = [...'abcd'];
    for (const key of keys) await writeSegment(world, one, batchOf(`${key}=earlier ${key}2=kept`, world.nowMs));
    const expiryMs = world.nowMs + 10_000;
    await writeSegment(world, one, batchOf(keys.map((key) => `${key}=behind`).join(' '), expiryMs - MINUTE));
    await world.sleepUntil(expiryMs);
    const stored = () => ['behind', 'earlier', 'kept'].filter((text) => world.storeContents().includes(text));
    expect(stored()).toEqual(['behind', 'earlier', 'kept']);
    one.bucket.delayMs = () => 20;
    await world.sleepUntil(expiryMs + GRACE_MS);
    expect(stored()).toEqual(['kept']);
  }));

test('a follower that has had to wait for its leader removes an expired record on time', () =>
  withBrokers({ count: 3, settings, topic: table }, async (world, one) => {
    await writeSegment(world, one, batchOf('k=earlier y=young', world.nowMs));
    await world.clock.sleep(5000);
    await one.configure('t', { 'remote.log.copy.disable': true, 'local.retention.bytes': -2 });
    const expiryMs = world.nowMs + 5000;
    await one.append('t', batchOf('k=behind', expiryMs - MINUTE));
    // The leader is through with the store 0.3 s before the deadline.
    await world.sleepUntil(expiryMs + 2000);
    void one.partition.stored.work('retention', () => world.sleepUntil(expiryMs + 4700));
    await world.sleepUntil(expiryMs + GRACE_MS);
    expect(world.brokers.filter((each) => each.has('behind')).map(({ id }) => id)).toEqual([]);
  }));

const unclean = { ...tiered, 'unclean.leader.election.enable': true, 'min.insync.replicas': 1 };

test.for([false, true])(
  'a replica that has skipped deleted records does not take them for lost by the store (restarted: %s)',
  (restarts) =>
    withBrokers({ count: 3, settings, topic: unclean }, async (world, one, two, three) => {
      await world.when('deletion to be free', () => !one.log.config.isDeletionHeld);
      await Promise.all([two.stop(), three.stop()]);
      one.bucket.fault = () => 'failed';
      await one.append('t', batchOf('a=1 b=2', world.nowMs - MINUTE));
      await world.when('the deletion', () => one.log.segments.first.baseOffset === 2);
      world.network.delayMs = (from, to) => (from === 'b1' && to === 'b3' ? 200 : 0);
      await three.start();
      await world.when('the skip', () => three.messages.includes('now ends at 2'));
      one.kill();
      if (restarts) {
        three.kill({ losesPower: true });
        await three.start();
      }
      expect(await world.leader()).toBe(three);
      await world.clock.sleep(2000);
      expect(three.messages).not.toContain('KLAMM_REMOTE_DAMAGED');
      expect(await three.startOffset('t')).toBe(2);
    }),
);

test('the store learns the start before it gets a segment that follows records which never went up', () =>
  withBrokers({ settings: TIERED, topic: { 'remote.storage.enable': true } }, async (world, one) => {
    await world.clock.sleep(1000);
    await writeSegment(world, one, batchOf('a=1', world.nowMs));
    await writeSegment(world, one, batchOf('b=2', world.nowMs));
    await one.deleteRecords('t', 1);
    await world.clock.sleep(1000);
    const kinds = [...world.objects.objects.keys()].flatMap((key) => /\.(start|manifest)$/.exec(key)?.[1] ?? []);
    expect(kinds).toEqual(['start', 'manifest']);
  }));

test("a new leader finds its predecessor's late upload, though the age is set only afterwards", () =>
  withBrokers({ count: 3, settings, topic: { ...topic, [MAX]: -1 } }, async (world, one) => {
    await world.when('deletion to be free', () => world.brokers.every(({ log }) => !log.config.isDeletionHeld));
    one.bucket.fault = (operation, key) => (operation === 'put' && key.endsWith('.log') ? 'late' : undefined);
    await one.append('t', batchOf('a=young', world.nowMs));
    await world.clock.sleep(2000);
    await one.stop();
    const leader = await world.leader();
    await world.clock.sleep(500);
    // Another listing comes before the upload, and must not count as the second.
    await leader.broker.tiers.erase(leader.log, { erasures: [], dryRun: true });
    one.bucket.release();
    const isLeft = () => [...world.objects.objects.keys()].some((key) => /-0-[\da-f]+\.log$/.test(key));
    expect(isLeft()).toBe(true);
    await leader.configure('t', { [MAX]: MINUTE });
    await world.clock.sleep(GRACE_MS);
    expect(isLeft()).toBe(false);
  }));
