// `klamm.retention.max.ms` on one broker.
import { expect, test } from 'vitest';
import { renderMetrics } from '../../src/metrics/families.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { DescribeErasures } from '../../src/protocol/erasure-messages.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { buildBatch } from '../../src/record/build.ts';
import { buildMarker } from '../../src/record/control.ts';
import { Attribute } from '../../src/record/header.ts';
import { appendOwn } from '../../src/replication/partition.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { countsOf, order, wantedOf } from '../erasure/support.ts';
import { parseMetrics } from '../support/metrics.ts';
import { erasureOf, taggedBatch } from '../support/purging.ts';
import { batchOf, batchOfSize, splitBatches } from '../support/wire-batches.ts';
import { readCommitted } from '../transactions/producer.ts';
import { type VirtualBroker, type VirtualWorld, withBrokers } from './virtual-brokers.ts';

const MAX = 'klamm.retention.max.ms';
const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const GRACE_MS = 5000;
const topic = { [MAX]: MINUTE };

/** Expects the start to reach `offset` within a second of `dueMs`, and no sooner. */
async function expectStart(world: VirtualWorld, one: VirtualBroker, offset: number, dueMs: number) {
  await world.sleepUntil(dueMs);
  expect(one.log.logStartOffset).toBeLessThan(offset);
  await world.sleepUntil(dueMs + 1000);
  expect(await one.startOffset('t')).toBe(offset);
}

test.for(['delete', 'compact', 'compact,delete', ''])(
  'the start passes each record on time, inside a batch too, and the bytes follow, under the policy "%s"',
  (policy) =>
    withBrokers({ topic: { ...topic, 'cleanup.policy': policy } }, async (world, one) => {
      const atMs = world.nowMs;
      await one.append('t', batchOf('a=first b=second c=third', [atMs - 20_000, atMs - 10_000, atMs]));
      for (const [index, value] of ['first', 'second', 'third'].entries()) {
        const dueMs = atMs + 40_000 + index * 10_000;
        await expectStart(world, one, index + 1, dueMs);
        await world.sleepUntil(dueMs + GRACE_MS);
        expect(one.has(value)).toBe(false);
        expect(await one.served()).toBe(['1:b=second', '2:c=third'].slice(index).join(' '));
      }
      expect(one.log.segments.all.map(({ sizeBytes }) => sizeBytes)).toEqual([0]);
      expect(one.messages).toMatch(/deleted 1 segment .*klamm\.retention\.max\.ms \(1 ?m/);
    }),
);

test('a batch that the start splits is served without its expired records', () =>
  withBrokers({ topic }, async (world, one) => {
    await one.append('t', batchOf('a=old b=young', [world.nowMs - 59_000, world.nowMs], { codec: 'gzip' }));
    await world.when('the start', () => one.log.logStartOffset === 1);
    expect(await one.served()).toBe('1:b=young');
    expect((await one.fetch('t', 0)).errorCode).toBe(ErrorCode.OFFSET_OUT_OF_RANGE);
  }));

test('old records behind younger ones go by the deadline for bytes, even if they arrive expired', () =>
  withBrokers({ topic }, async (world, one) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=young b=stale c=aging d=young', [atMs, 1000, atMs - 30_000, atMs]));
    await world.sleepUntil(atMs + GRACE_MS);
    expect([one.has('stale'), await one.served()]).toEqual([false, '0:a=young 2:c=aging 3:d=young']);
    await world.sleepUntil(atMs + 30_000);
    expect(await one.served()).toContain('aging');
    await world.sleepUntil(atMs + 30_000 + GRACE_MS);
    expect([one.has('aging'), await one.served()]).toEqual([false, '0:a=young 3:d=young']);
    expect(one.messages).toMatch(/rewrote offsets 0 to 3 .* without 1 record /);
  }));

test.for([
  ['expires', 50_000, false],
  ['arrives long expired', HOUR, false],
  ['has expired at a start', HOUR, true],
] as const)(
  'in a compacted log a record that %s takes its earlier values along, and never shows them alone',
  ([, ageMs, restarts]) =>
    withBrokers({ topic: { ...topic, 'cleanup.policy': 'compact' } }, async (world, one) => {
      await one.append('t', batchOf('k=earlier other=1', world.nowMs));
      await one.append('t', batchOf('k=latest', world.nowMs - ageMs));
      expect(await one.served()).toBe('0:k=earlier 1:other=1 2:k=latest');
      if (restarts) await one.stop().then(() => one.start());
      const seen = new Set(['0:k=earlier 1:other=1 2:k=latest']);
      await world.when('the purge', async () => seen.add(await one.served()).has('1:other=1'), { everyMs: 200 });
      expect([...seen].slice(1)).toEqual(['1:other=1']);
      expect([one.has('earlier'), one.has('latest')]).toEqual([false, false]);
    }),
);

test.for([
  ['in the future', (nowMs) => nowMs + HOUR / 2, 'none'],
  ['in the future', (nowMs) => nowMs + HOUR / 2, 'stop'],
  ['in the future', (nowMs) => nowMs + HOUR / 2, 'kill'],
  ['not at all', () => -1, 'none'],
  ['not at all', () => -1, 'stop'],
] as const)('records stamped %s go by their arrival (%#)', ([, stampAt, restart]) =>
  withBrokers({ topic }, async (world, one) => {
    const times: number[] = [];
    for (const records of ['a=first', 'b=second']) {
      times.push(world.nowMs);
      await one.append('t', batchOf(records, stampAt(world.nowMs)));
      await world.clock.sleep(2000);
    }
    await world.clock.sleep(GRACE_MS);
    if (restart !== 'none') {
      await one[restart]();
      await one.start();
    }
    for (const [index, atMs] of times.entries()) await expectStart(world, one, index + 1, atMs + MINUTE);
    await world.sleepUntil(times[0] + MINUTE + GRACE_MS);
    expect([one.has('first'), one.has('second')]).toEqual([false, false]);
  }),
);

test('a record without a timestamp amid expired ones is kept', () =>
  withBrokers({ topic }, async (world, one) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=stale b=untimed c=stale', [1000, -1, 1000]));
    await world.sleepUntil(atMs + GRACE_MS);
    expect([one.has('stale'), await one.served()]).toEqual([false, '1:b=untimed']);
    await expectStart(world, one, 3, atMs + MINUTE);
  }));

test("where arrivals went unmarked the file's time stands in, unless it is too early to be true", async () => {
  for (const isTrue of [true, false]) {
    await withBrokers({}, async (world, one) => {
      const atMs = world.nowMs;
      await one.append('t', batchOf('a=1', atMs + HOUR));
      await one.stop();
      if (!isTrue) one.disk.setModified(pathOf('/data/t-0', 0, '.log'), 0);
      await world.clock.sleep(10_000);
      await one.start({ 'klamm.log.retention.max.ms': MINUTE });
      await expectStart(world, one, 1, atMs + MINUTE);
    });
  }
});

test('a large old segment is rewritten once when the topic gets the setting, and then leaves piece by piece', () =>
  withBrokers({}, async (world, one) => {
    const atMs = world.nowMs;
    for (let age = 120; age > 0; age--)
      await one.append('t', batchOf(`k=age${age}.${'x'.repeat(999)}`, atMs - age * 1000));
    await one.deleteRecords('t', 1);
    await one.configure('t', topic);
    expect(await one.served()).not.toContain('age60.');
    for (let age = 60; age > 0; age -= 7) {
      await world.sleepUntil(atMs + (60 - age) * 1000 + GRACE_MS);
      expect([one.has(`age${age}.`), age <= 6 || one.has(`age${age - 6}.`)]).toEqual([false, true]);
    }
    expect(one.messages.match(/rewrote/g)).toHaveLength(1);
  }));

test('files that wait in the trash go when the topic gets the setting, and a deleted topic does not wait', () =>
  withBrokers({ topic: { 'file.delete.delay.ms': HOUR, 'retention.ms': 1 } }, async (world, one) => {
    await one.append('t', batchOf('a=trashed'));
    await world.when('retention', () => one.log.logStartOffset === 1, { everyMs: 1000 });
    await one.configure('t', { ...topic, 'retention.ms': -1 });
    await one.append('t', batchOf('a=live', world.nowMs));
    await world.clock.sleep(1000);
    expect([one.has('trashed'), one.has('live')]).toEqual([false, true]);
    await one.deleteTopic('t');
    await world.clock.sleep(1000);
    expect(one.has('live')).toBe(false);
  }));

test.for(['stop', 'kill'])('a broker that starts with expired records serves none, after a %s', (how) =>
  withBrokers({ topic }, async (world, one) => {
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=old b=young c=old', [atMs - 40_000, atMs, atMs - 40_000]));
    await one[how]();
    await world.clock.sleep(30_000);
    await one.start();
    expect(await one.served()).toBe('1:b=young');
    await world.clock.sleep(1000);
    expect([one.has('old'), await one.startOffset('t')]).toEqual([false, 1]);
  }),
);

test('a restart reads no segment again', () =>
  withBrokers({ topic: { [MAX]: 24 * HOUR, 'segment.bytes': 1 << 20 } }, async (world, one) => {
    for (let count = 0; count < 400; count++) await one.append('t', batchOfSize(8000, world.nowMs));
    await world.clock.sleep(MINUTE);
    await one.stop();
    await one.start();
    await world.clock.sleep(MINUTE);
    const reads = [...one.disk.bytesRead].filter(([path]) => /t-0\/.*\.log$/.test(path));
    expect(one.log.ages.unread).toEqual([]);
    expect(reads.reduce((sum, [, bytes]) => sum + bytes, 0)).toBeLessThan(400_000);
  }));

test('a damaged time index deletes no young record', () =>
  withBrokers({ topic: { 'index.interval.bytes': 1 } }, async (world, one) => {
    const atMs = world.nowMs;
    for (const [index, ageMs] of [90_000, 0, 0, 0].entries())
      await one.append('t', batchOf(`k=${index}`, atMs - ageMs + index));
    one.log.roll();
    await one.stop();
    const path = pathOf('/data/t-0', 0, '.timeindex');
    const index = readFile(one.disk, path);
    for (let at = 0; at < index.length; at += 12) index.writeBigInt64BE(BigInt(1000 + at), at);
    writeFile(one.disk, path, index);
    await one.start({ 'klamm.log.retention.max.ms': MINUTE });
    await world.clock.sleep(10_000);
    expect(await one.served()).toBe('1:k=1 2:k=2 3:k=3');
  }));

test('a damaged batch holds nothing back for longer than its own age', () =>
  withBrokers({}, async (world, one) => {
    const atMs = world.nowMs;
    for (const value of ['first', 'second', 'third']) await one.append('t', batchOf(`k=${value}`, atMs));
    one.log.roll();
    await one.stop();
    const path = pathOf('/data/t-0', 0, '.log');
    writeFile(
      one.disk,
      path,
      Buffer.from(readFile(one.disk, path).toString('latin1').replace('second', 'SECOND'), 'latin1'),
    );
    await one.start({ 'klamm.log.retention.max.ms': MINUTE });
    await expectStart(world, one, 3, atMs + MINUTE);
    await world.sleepUntil(atMs + MINUTE + GRACE_MS);
    expect([one.has('first'), one.has('SECOND')]).toEqual([false, false]);
  }));

test('transactions and producers carry on when the start passes their records', () =>
  withBrokers({ topic }, async (world, one) => {
    const producer = { producerId: 7, producerEpoch: 0 };
    const attributes = Attribute.transactional;
    const write = (records: string, times: number[], baseSequence: number) =>
      appendOwn(one.partition, batchOf(records, times, { ...producer, baseSequence, attributes }));
    const end = (commits: boolean) =>
      appendOwn(one.partition, buildMarker({ ...producer, commits, coordinatorEpoch: 0, timestamp: world.nowMs }));
    const atMs = world.nowMs;
    await write('a=stale b=aborted', [1000, atMs], 0);
    await world.clock.sleep(GRACE_MS);
    expect([one.log.logStartOffset, one.log.lastStableOffset, one.has('stale')]).toEqual([1, 1, false]);
    await end(false);
    await write('c=stale d=kept', [1000, atMs + 2000], 2);
    await end(true);
    await world.clock.sleep(GRACE_MS);
    one.kill();
    await one.start();
    expect(await readCommitted(one, 't')).toBe('4:d=kept');
    await expectStart(world, one, 4, atMs + MINUTE);
    await world.sleepUntil(atMs + GRACE_MS + MINUTE + GRACE_MS);
    expect(one.log.segments.all.map(({ sizeBytes }) => sizeBytes)).toEqual([0]);
  }));

test('a young marker at the front does not hold back a record that arrives expired', () =>
  withBrokers({ topic }, async (world, one) => {
    const marker = { producerId: 7, producerEpoch: 0, commits: true, coordinatorEpoch: 0, timestamp: world.nowMs };
    await appendOwn(one.partition, buildMarker(marker));
    await world.clock.sleep(GRACE_MS);
    await one.append('t', batchOf('a=stale'));
    await world.clock.sleep(1000);
    expect(await one.startOffset('t')).toBe(2);
  }));

test('a jump of the calendar is noticed', () =>
  withBrokers({ topic: { [MAX]: 24 * HOUR } }, async (world, one) => {
    await one.append('t', batchOf('a=gone', world.nowMs));
    await world.clock.sleep(MINUTE);
    one.skewMs = 25 * HOUR;
    await world.clock.sleep(2000);
    expect([one.log.logStartOffset, one.has('gone')]).toEqual([1, false]);
  }));

test('while deletion is held nothing expired is served or removed, and a higher setting brings it back', () =>
  withBrokers({ topic }, async (world, one) => {
    await one.configureBroker({ 'klamm.deletion.hold': true });
    const atMs = world.nowMs;
    await one.append('t', batchOf('a=old b=young', [atMs - 50_000, atMs]));
    for (let count = 0; count < 20; count++) await one.append('t', batchOf('c=old', atMs - 50_000));
    await one.append('t', batchOf('d=young', atMs));
    await world.clock.sleep(20_000);
    expect(await one.served()).toBe('1:b=young 22:d=young');
    const [batch] = splitBatches((await one.fetch('t', 2, { maxBytes: 1 })).records);
    expect(batch.includes('young')).toBe(true);
    await world.clock.sleep(MINUTE);
    await one.stop();
    await one.start();
    expect([await one.served(), await one.startOffset('t')]).toEqual(['', 0]);
    await one.configure('t', { [MAX]: HOUR });
    expect((await one.served()).split(' ')).toHaveLength(23);
    await one.configure('t', topic);
    await one.configureBroker({ 'klamm.deletion.hold': false });
    await world.clock.sleep(1000);
    expect([one.has('old'), one.has('young'), await one.startOffset('t')]).toEqual([false, false, 23]);
  }));

test('a fetch passes over megabytes of hidden records, and hides what an erasure names', () =>
  withBrokers({}, async (_, one) => {
    const large = buildBatch([{ key: Buffer.from('gone'), value: Buffer.alloc(900_000), timestamp: 1000 }]);
    for (let count = 0; count < 12; count++) await one.append('t', large);
    await one.append('t', batchOf('gone=1 kept=1'));
    one.log.erasures = [erasureOf({ keys: ['gone'] })];
    expect(splitBatches((await one.fetch('t', 0)).records).map((batch) => batch.includes('kept'))).toEqual([true]);
    expect(await one.served()).toBe('13:kept=1');
  }));

test.for(['delete', 'compact'])('a long erasure gives way to the maximum age, under the policy "%s"', (policy) =>
  withBrokers({ topic: { ...topic, 'cleanup.policy': policy } }, async (world, one) => {
    const [atMs, count] = [world.nowMs, 40];
    await one.append('t', batchOf('a=expiring', atMs - MINUTE + 1000));
    for (let index = 0; index < count; index++) {
      one.log.roll();
      await one.append('t', taggedBatch(`k${index}=erased`, { user: 'u' }, atMs));
    }
    await one.log.flusher.flushAll();
    one.disk.latency = (path) => world.clock.sleep(path === '/data/t-0' ? 80 : 2);
    const id = await order(one, wantedOf({ headers: { user: 'u' } }));
    await world.sleepUntil(atMs + 1000 + GRACE_MS);
    expect([one.has('expiring'), one.has('erased')]).toEqual([false, true]);
    const status = () => one.send(DescribeErasures, 0, { id });
    await world.when('the erasure', async () => !(await status()).isWorking, { limitMs: 40_000 });
    expect([one.has('erased'), countsOf(await status())]).toEqual([false, [`t-0 disk ${count}`]]);
  }),
);

test('a consumer that has just been told a moving start may begin there', () =>
  withBrokers({ topic: { [MAX]: 2000 } }, async (world, one) => {
    const produce = async (count: number) => {
      for (; count > 0; count--) await one.append('t', batchOf('k=v', world.nowMs)).then(() => world.clock.sleep(100));
    };
    await produce(30);
    const startOffset = await one.startOffset('t');
    await produce(10);
    expect(one.log.logStartOffset).toBeGreaterThan(startOffset + 1);
    const errorAt = async (offset: number) => (await one.fetch('t', offset)).errorCode;
    expect([await errorAt(startOffset), await errorAt(startOffset + 1)]).toEqual([0, ErrorCode.OFFSET_OUT_OF_RANGE]);
    await world.clock.sleep(5000);
    expect(await errorAt(startOffset)).toBe(ErrorCode.OFFSET_OUT_OF_RANGE);
  }));

test("the metrics have the oldest record's age, and the bytes that are overdue", () =>
  withBrokers({ topic }, async (world, one) => {
    const scrape = async () => {
      let text = '';
      for await (const piece of renderMetrics(one.broker)) text += piece;
      const values = parseMetrics(text);
      const names = ['oldest_record_age_seconds', 'max_age_overdue_bytes'];
      return names.map((name) => values[`klamm_log_${name}{partition="0",topic="t"}`]);
    };
    await one.configureBroker({ 'klamm.deletion.hold': true });
    const batch = batchOf('a=1 b=2', [world.nowMs, world.nowMs - 50_000]);
    await one.append('t', batch);
    await world.clock.sleep(5000);
    expect(await scrape()).toEqual([55, 0]);
    await world.clock.sleep(15_000);
    expect(await scrape()).toEqual([70, batch.length]);
    await one.configureBroker({ 'klamm.deletion.hold': false });
    await world.clock.sleep(2000);
    expect(await scrape()).toEqual([22, 0]);
  }));

test('idle partitions set no timers of their own', async () => {
  const eventsOver = (settings) =>
    withBrokers({ topic: settings, partitionCount: 200 }, async (world, one) => {
      for (let index = 0; index < 200; index++) await one.append('t', batchOf('k=v', world.nowMs), index);
      await world.clock.sleep(MINUTE);
      const before = world.loop.eventCount;
      await world.clock.sleep(MINUTE);
      return world.loop.eventCount - before;
    });
  // One check of the clock each second takes a timer and a turn, whatever the number of partitions.
  expect((await eventsOver({ [MAX]: HOUR })) - (await eventsOver({}))).toBeLessThan(200);
});

test('a value that makes no sense is rejected, and internal topics are exempt', () =>
  withBrokers({ settings: { 'klamm.log.retention.max.ms': MINUTE } }, async (_, one) => {
    for (const value of [0, 30, -2])
      await expect(one.configure('t', { [MAX]: value })).rejects.toThrow('at least 1000, or -1');
    const configs = [{ name: MAX, value: '5000' }];
    const topics = [{ name: '__transaction_state', numPartitions: 1, replicationFactor: 1, configs }];
    expect((await one.send(CreateTopics, 7, { topics })).topics[0].errorMessage).toContain(
      'Internal topics are exempt',
    );
    await one.broker.groups.topic.ensure();
    await expect(one.configure('__consumer_offsets', topic)).rejects.toThrow('Internal topics are exempt');
    const maxAgeOf = (name: string) => one.broker.replicas.byName.get(name).partitions[0].stored.log.config.maxAgeMs;
    expect([maxAgeOf('t'), maxAgeOf('__consumer_offsets')]).toEqual([MINUTE, Infinity]);
  }));
