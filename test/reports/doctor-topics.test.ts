// Each finding is caused for real, and each of its fixes is run as the doctor prints it.

import { describe, expect, test } from 'vitest';
import { sumOf } from '../../src/platform/lists.ts';
import { partitionForKey } from '../../src/record/partitioner.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import { failWhere } from '../storage/support.ts';
import { outputOf } from '../support/run-command.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { Clinic, DAY, HOUR, MIB, MINUTE } from './clinic.ts';

test('a busy, healthy broker gets no findings, from its memory or from its files', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('events', {}, 3);
  await broker.createTopic('users', { 'cleanup.policy': 'compact' });
  await broker.createTopic('capped', { 'retention.bytes': 50 * MIB, 'retention.ms': -1 });
  await broker.createTopic('unused', {}, 2);
  for (let round = 0; round < 48; round++) {
    for (const partition of [0, 1, 2]) {
      const offset = await broker.write('events', { partition, count: 500, valueBytes: 1 });
      await broker.commit('billing', 'events', offset, partition);
    }
    await broker.commit('cache', 'users', await broker.write('users', { count: 5, key: (index) => `user${index}` }));
    await broker.write('capped');
    await broker.pass(8 * HOUR);
    await broker.expectHealthy();
  }
  expect(await broker.startOffset('events')).toBeGreaterThan(0);
  expect((await examine(broker.files)).findings).toEqual([]);
});

test.each([0, 1])('retention by size with the default time still on (fix %i)', async (choice) => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'retention.bytes': 100 * MIB });
  await broker.write('t');
  const { title, fixes } = await broker.diagnose('size-only-retention');
  expect(title).toBe('t is limited by size, but still deletes after 7d');
  await broker.apply(fixes[choice]);
  await broker.expectHealthy();
  await broker.pass(8 * DAY);
  expect(await broker.startOffset('t')).toBe(choice);
});

test("a time that the broker's own configs give is taken to be meant", async () => {
  const broker = await Clinic.start({ 'log.retention.hours': 168 });
  await broker.createTopic('t', { 'retention.bytes': 100 * MIB });
  await broker.expectHealthy();
});

test.each([0, 1])('retention.ms on a topic that only compacts (fix %i)', async (choice) => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'cleanup.policy': 'compact', 'retention.ms': HOUR });
  await broker.write('t');
  await broker.pass(2 * HOUR);
  const { fixes } = await broker.diagnose('retention-on-compacted');
  await broker.apply(fixes[choice]);
  await broker.expectHealthy();
  expect((await broker.startOffset('t')) > 0).toBe(fixes[choice].losesRecords);
});

test('a trickle whose active segment holds records past retention', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'retention.ms': HOUR });
  const trickle = async (count: number) => {
    for (let each = 0; each < count; each++) {
      await broker.write('t');
      await broker.pass(10 * MINUTE);
    }
  };
  await trickle(5);
  await broker.expectHealthy();
  await trickle(15);
  expect(await broker.startOffset('t')).toBe(0);
  const { evidence, fixes } = await broker.diagnose('trickle-past-retention');
  expect(evidence[0]).toContain('a record that is 3h 20m old');
  await broker.apply(fixes[0]);
  await trickle(7);
  await broker.expectHealthy();
  expect(await broker.startOffset('t')).toBeGreaterThanOrEqual(20);
});

test.each([0, 1])('a quiet compacted topic that the cleaner does not reach (fix %i)', async (choice) => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'cleanup.policy': 'compact' });
  await broker.append('t', batchOf('a=1 a=2 a=3', broker.nowMs));
  await broker.pass(2 * DAY);
  expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a=2 2:a=3');
  await broker.apply((await broker.diagnose('quiet-compacted')).fixes[choice]);
  await broker.expectHealthy();
  expect(await readShorthand(broker, 't')).toBe('2:a=3');
});

describe('timestamps in the future', () => {
  const LAX = { 'message.timestamp.after.max.ms': '9223372036854775807', 'internal.segment.bytes': 400 };

  test('that hold back retention', async () => {
    const broker = await Clinic.start();
    await broker.createTopic('t', { ...LAX, 'retention.ms': DAY, 'segment.ms': DAY });
    await broker.write('t', { atMs: broker.nowMs + 365 * DAY });
    for (let count = 0; count < 7; count++) await broker.write('t');
    await broker.pass(2 * DAY);
    expect(await broker.startOffset('t')).toBe(0);
    const { evidence, fixes } = await broker.diagnose('future-timestamps');
    expect(evidence[1]).toContain('so does every later one: 3 segments');
    await broker.apply(fixes[0]);
    await broker.expectHealthy();
    expect(await broker.startOffset('t')).toBe(8);
    expect((await broker.produce('t', batchOf('a=1', broker.nowMs + DAY))).errorCode).toBe(32);
  });

  test('that hold back the cleaner', async () => {
    const broker = await Clinic.start();
    await broker.createTopic('t', { ...LAX, 'cleanup.policy': 'compact', 'min.compaction.lag.ms': MINUTE });
    await broker.write('t', { atMs: broker.nowMs + 365 * DAY });
    for (let count = 0; count < 7; count++) await broker.write('t');
    await broker.pass(HOUR);
    expect((await broker.explain('t')).records).toBe(8);
    await broker.apply((await broker.diagnose('future-timestamps')).fixes[0]);
    await broker.expectHealthy();
    expect((await broker.explain('t')).records).toBe(3);
  });
});

describe('too many small segments', () => {
  test.each([
    ['segment.ms', { 'segment.ms': MINUTE }],
    ['internal.segment.bytes', { 'internal.segment.bytes': 200 }],
    ['segment.index.bytes', { 'segment.index.bytes': 24, 'index.interval.bytes': 0 }],
  ])('that are due to: %s', async (cause, settings) => {
    const broker = await Clinic.start();
    await broker.createTopic('t', settings);
    const write = async (total: number) => {
      for (let count = 0; count < total; count++) {
        await broker.write('t');
        broker.machine.clock.jump(2 * MINUTE);
      }
    };
    await write(50);
    await broker.expectHealthy();
    await write(170);
    const { evidence, fixes } = await broker.diagnose('small-segments');
    expect(evidence[0]).toContain(cause);
    await broker.apply(fixes[0]);
    const { length } = broker.baseOffsets('t');
    await write(40);
    await broker.expectHealthy();
    expect(broker.baseOffsets('t').length - length).toBeLessThan(6);
  });
});

test('a hot partition, whose keys fall together, is spread by a copy to another number of partitions', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', {}, 4);
  const keys = Array.from({ length: 200 }, (_, index) => `key${index}`).filter(
    (key) => partitionForKey(Buffer.from(key), 4) === 2,
  );
  for (const partition of [0, 1, 3])
    await broker.write('t', { partition, count: 100, key: (index) => `${partition}-${index}` });
  await broker.write('t', { partition: 2, count: 12_000, valueBytes: 1, key: (index) => keys[index % keys.length] });
  await broker.pass(HOUR);
  const { title, fixes } = await broker.diagnose('hot-partition');
  expect(title).toBe('t-2 takes 97.6% of the writes to t');
  expect(await outputOf(broker.run(...fixes[0].commands[0].slice(1)))).toMatch(/key\d+/);
  await broker.apply(fixes[1]);
  await broker.deleteTopic('t');
  await broker.expectHealthy();
  expect((await broker.explain('t-by-5')).records).toBe(12_300);
});

test('a log directory that is offline, until the broker starts again on a sound disk', async () => {
  const broker = await Clinic.start({ 'log.dirs': '/data,/bad' });
  await broker.createTopic('t', { 'flush.messages': 1 }, 2);
  failWhere(broker.machine.disk, /^sync \/bad/);
  await broker.produce('t', batchOf('a=1'), { partition: 1 });
  const { title, evidence } = await broker.diagnose('offline-directory');
  expect(title).toBe('The log directory /bad is offline');
  expect(evidence).toEqual([expect.stringContaining('EIO'), '1 partition cannot be served: t-1.']);
  expect((await broker.explain('t')).offline).toMatchObject([{ partition: 1, directory: '/bad' }]);

  await broker.node.close();
  const again = await Clinic.start({ 'log.dirs': '/data,/bad' }, testMachine({ disk: broker.machine.disk.kill() }));
  await again.expectHealthy();
});

describe('a disk that fills', () => {
  const DISK_BYTES = 12 * MIB;

  async function startOnSmallDisk(settings = {}) {
    const broker = await Clinic.start();
    const { disk } = broker.machine;
    const usedBytes = () => sumOf(disk.list('/data/t-0'), ({ name }) => disk.stat(`/data/t-0/${name}`)?.sizeBytes ?? 0);
    await broker.createTopic('t', { 'file.delete.delay.ms': 0, 'segment.bytes': MIB, ...settings });
    disk.space = () => ({ totalBytes: DISK_BYTES, usableBytes: Math.max(0, DISK_BYTES - usedBytes()) });
    const writeFor = async (hours: number) => {
      for (let hour = 0; hour < hours && disk.space().usableBytes > 0; hour++) {
        await broker.write('t', { valueBytes: MIB / 8 });
        await broker.pass(HOUR);
      }
    };
    return { broker, disk, writeFor };
  }

  test('does so at the date given', async () => {
    const { broker, disk, writeFor } = await startOnSmallDisk();
    await writeFor(30);
    const { dueAtMs } = await broker.diagnose('disk-fills');
    await writeFor(1000);
    expect(disk.space().usableBytes).toBe(0);
    expect(Math.abs(broker.nowMs - Number(dueAtMs))).toBeLessThan(4 * HOUR);
    expect((await broker.diagnose('disk-fills')).title).toBe('The disk of /data is 100% full');
  });

  test('never does after the fix', async () => {
    const { broker, disk, writeFor } = await startOnSmallDisk();
    await writeFor(30);
    const [fix] = (await broker.diagnose('disk-fills')).fixes;
    expect(fix.effect).toMatch(/^Nothing is deleted yet. At today's rates, the disk then keeps about 3d \d+h of t.$/);
    await broker.apply(fix);
    await broker.expectHealthy();
    await writeFor(120);
    await broker.expectHealthy();
    expect(disk.space().usableBytes).toBeGreaterThan(DISK_BYTES / 20);
  });

  test('is not foretold for a topic that retention holds in time', async () => {
    const { broker, writeFor } = await startOnSmallDisk({ 'retention.ms': 2 * DAY, 'segment.ms': 12 * HOUR });
    await writeFor(30);
    await broker.expectHealthy();
  });
});
