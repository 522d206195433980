import { describe, expect, test } from 'vitest';
import { sumOf } from '../../src/platform/lists.ts';
import { compactTopic } from '../../src/reports/compact.ts';
import { explainTopic } from '../../src/reports/explain/topic.ts';
import { outputOf } from '../support/run-command.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { Clinic, DAY, HOUR, MINUTE, TIERED } from './clinic.ts';

/** A segment of ten records for each of the last five days. */
async function startWithFiveDays(settings = {}, brokerSettings = {}) {
  const broker = await Clinic.start(brokerSettings);
  await broker.createTopic('t', { 'segment.ms': HOUR, ...settings });
  for (let day = 0; day < 5; day++) {
    await broker.write('t', { count: 10 });
    await broker.pass(DAY);
  }
  return broker;
}

test('a topic reads as a table of its segments, what each waits for, and its configs', async () => {
  const broker = await startWithFiveDays({}, { 'log.retention.hours': 144 });
  await broker.commit('billing', 't', 15);
  expect(await outputOf(broker.run('explain', 't'))).toMatchInlineSnapshot(`
    "t: 1 partition, 5 segments, 50 records, 5.67 KiB
    A segment is deleted once its newest record is 6d old.

    t-0: 50 records, 5.67 KiB, offsets 0-49
      OFFSETS  RECORDS      SIZE  AGE  TIER   STATE   DELETED AT                    REASON
      0-9           10  1.13 KiB   5d  local  closed  2027-01-21T08:00:01Z (in 1d)  within retention.ms
      10-19         10  1.13 KiB   4d  local  closed  2027-01-22T08:00:01Z (in 2d)  within retention.ms
      20-29         10  1.13 KiB   3d  local  closed  2027-01-23T08:00:01Z (in 3d)  within retention.ms
      30-39         10  1.13 KiB   2d  local  closed  2027-01-24T08:00:01Z (in 4d)  within retention.ms
      40-49         10  1.13 KiB   1d  local  active  2027-01-25T08:00:01Z (in 5d)  within retention.ms
      The active segment is older than segment.ms, and waits for a write to roll it.
      Group billing: At offset 15, 35 behind. If it reads no further, it starts to lose records at 2027-01-22T08:00:01Z (in 2d).

    CONFIG                           VALUE       SOURCE
    cleanup.policy                   delete      default
    retention.ms                     6d          broker, static (log.retention.hours)
    retention.bytes                  no limit    default
    segment.bytes                    1.00 GiB    default
    segment.ms                       1h          topic
    message.timestamp.type           CreateTime  default
    file.delete.delay.ms             1m          default
    log.retention.check.interval.ms  1s          broker, static
    "
  `);
});

test('a tiered topic shows where each segment lies', async () => {
  const broker = await startWithFiveDays({ 'remote.storage.enable': true, 'local.retention.ms': 3.5 * DAY }, TIERED);
  const output = await outputOf(broker.run('explain', 't', '--set', 'retention.ms=4d12h'));
  expect(output.replace(broker.address, 'ADDRESS')).toMatchInlineSnapshot(`
    "If retention.ms went from 7d to 4d 12h:
      0 B local, 1.13 KiB remote would be freed at the next check, 2027-01-20T08:00:01Z (in 1s): 10 records in 1 segment.
      No group would lose an unread record.
    Nothing has been changed. What follows is as it would be.

    t: 1 partition, 5 segments, 50 records, 3.40 KiB local, 4.54 KiB remote
    A segment is deleted once its newest record is 4d 12h old. A closed segment is uploaded, and its local copy is deleted once its newest record is 3d 12h old.

    t-0: 50 records, 3.40 KiB local, 4.54 KiB remote, offsets 0-49
      OFFSETS  RECORDS      SIZE  AGE  TIER    STATE   DELETED AT                        REASON
      0-9           10  1.13 KiB   5d  remote  closed  2027-01-20T08:00:01Z (in 1s)      past retention.ms, and waits for the next check
      10-19         10  1.13 KiB   4d  remote  closed  2027-01-20T20:00:01Z (in 12h)     within retention.ms
      20-29         10  1.13 KiB   3d  both    closed  2027-01-21T20:00:01Z (in 1d 12h)  within retention.ms; its local copy is deleted in 12h
      30-39         10  1.13 KiB   2d  both    closed  2027-01-22T20:00:01Z (in 2d 12h)  within retention.ms; its local copy is deleted in 1d 12h
      40-49         10  1.13 KiB   1d  local   active  2027-01-23T20:00:01Z (in 3d 12h)  within retention.ms
      The active segment is older than segment.ms, and waits for a write to roll it.
      Remote: Remote storage holds 4.54 KiB in 4 segments, and the local log starts at offset 20. Uploads are up to date.

    CONFIG                               VALUE               SOURCE
    cleanup.policy                       delete              default
    retention.ms                         4d 12h              proposed
    retention.bytes                      no limit            default
    remote.storage.enable                true                topic
    local.retention.ms                   3d 12h              topic
    local.retention.bytes                as retention.bytes  default
    segment.bytes                        1.00 GiB            default
    segment.ms                           1h                  topic
    message.timestamp.type               CreateTime          default
    file.delete.delay.ms                 1m                  default
    log.retention.check.interval.ms      1s                  broker, static
    remote.log.manager.task.interval.ms  1s                  broker, static

    To make the change, for the whole topic:
        klamm configs --alter --topic t --add-config retention.ms=388800000 --bootstrap-server ADDRESS
    "
  `);
});

test('a compacted topic in two tiers says how far each is clean, and what the lag keeps back', async () => {
  const broker = await Clinic.start(TIERED);
  const tiered = { 'remote.storage.enable': true, 'local.retention.ms': 1.5 * DAY, 'remote.copy.lag.ms': 1.5 * DAY };
  await broker.createTopic('t', {
    ...tiered,
    'cleanup.policy': 'compact',
    'min.cleanable.dirty.ratio': 0.9,
    'segment.ms': HOUR,
  });
  for (let day = 0; day < 5; day++) {
    await broker.write('t', { count: 10, key: (index) => `${index}` });
    await broker.pass(day < 4 ? DAY : MINUTE);
  }
  expect((await outputOf(broker.run('explain', 't'))).split('CONFIG')[0]).toMatchInlineSnapshot(`
    "t: 1 partition, 5 segments, 50 records, 2.27 KiB local, 3.40 KiB remote
    Each key's latest record is kept for ever. A closed segment is uploaded, and its local copy is deleted once its newest record is 1d 12h old.

    t-0: 50 records, 2.27 KiB local, 3.40 KiB remote, offsets 0-49
      OFFSETS  RECORDS      SIZE  AGE  TIER    STATE   DELETED AT       REASON
      0-9           10  1.13 KiB   4d  remote  clean   as keys change   it holds keys' latest records
      10-19         10  1.13 KiB   3d  remote  dirty   in a later pass  not compacted yet
      20-29         10  1.13 KiB   2d  remote  dirty   in a later pass  not compacted yet
      30-39         10  1.13 KiB   1d  local   clean   as keys change   it holds keys' latest records; not uploaded yet
      40-49         10  1.13 KiB   1m  local   active  after writes     the cleaner never cleans the active segment
      The active segment rolls after 1.00 GiB more, or with the first write from 2027-01-19T09:00:00Z (in 59m) on.
      Cleaner: The dirty ratio is 0%. It waits for writes: 10.2 KiB more in closed segments would pass min.cleanable.dirty.ratio (90%). Remote storage is compacted up to offset 10, and 66.7% dirty.
      Remote: Remote storage holds 3.40 KiB in 3 segments, and the local log starts at offset 30. Uploads are up to date. remote.copy.lag.ms keeps 1 closed segment back, the first until 2027-01-19T20:00:00Z (in 11h 59m).

    "
  `);
  const compacting = compactTopic(broker.node.broker, { topic: 't' });
  await broker.pass();
  expect((await compacting).partitions).toMatchObject([{ recordsBefore: 50, recordsAfter: 10 }]);
  const { records, partitions } = await broker.explain('t');
  expect([records, partitions[0].cleaning?.remote?.firstDirtyOffset]).toEqual([10, 50]);
});

describe('--set', () => {
  test('changes nothing, and foretells what the change then frees and who loses by it', async () => {
    const broker = await startWithFiveDays();
    await broker.commit('slow', 't', 15);
    await broker.commit('quick', 't', 45);
    const before = await broker.explain('t');
    const { change } = await broker.explain('t', { set: ['retention.ms=2d12h'] });
    expect(change).toMatchObject({
      deletedSegments: 3,
      deletedRecords: 30,
      losses: [{ group: 'slow', unreadRecords: 15 }],
    });
    await broker.pass();
    expect(await broker.startOffset('t')).toBe(0);

    await broker.configure('t', { 'retention.ms': 2.5 * DAY });
    await broker.pass();
    const after = await broker.explain('t');
    expect(before.sizeBytes - after.sizeBytes).toBe(change?.freedBytes);
    expect(after.records).toBe(20);
    expect(after.partitions[0].groups.find(({ group }) => group === 'slow')?.lostRecords).toBe(15);
  });

  test('tells local copies from records, on a tiered topic', async () => {
    const broker = await startWithFiveDays({ 'remote.storage.enable': true }, TIERED);
    await broker.commit('slow', 't', 0);
    const { change, sizeBytes } = await broker.explain('t', { set: ['local.retention.ms=2d12h'] });
    expect(change).toMatchObject({ deletedRecords: 0, freedRemoteBytes: 0, losses: [] });
    await broker.configure('t', { 'local.retention.ms': 2.5 * DAY });
    await broker.pass();
    expect(await broker.explain('t')).toMatchObject({ records: 50, sizeBytes: sizeBytes - Number(change?.freedBytes) });
    expect(change?.freedBytes).toBeGreaterThan(0);
  });

  test.each([
    ['retention.ms', 'is not a config'],
    ['retention.ms=soon', 'is not a duration'],
    ['retention.msec=1', 'Unknown topic config name'],
    ['segment.bytes=1KiB', 'at least 1048576'],
  ])('rejects %s', async (setting, message) => {
    const broker = await startWithFiveDays();
    await expect(broker.explain('t', { set: [setting] })).rejects.toThrow(message);
  });
});

describe('the count of records', () => {
  test('leaves out markers, what compaction dropped, and what lies below the start', async () => {
    const broker = await Clinic.start();
    await broker.createTopic('t', { 'cleanup.policy': 'compact,delete' });
    const producer = await TransactionalProducer.start(broker, 'id', 'bumping');
    await broker.append('t', batchOf('a=1 b=1 c=1 d=1', broker.nowMs));
    await producer.write('t', 'd=2 e=1', { timestamp: broker.nowMs });
    await producer.end('commit');
    expect((await broker.explain('t')).partitions[0].segments).toMatchObject([{ records: 6, markers: 1 }]);
    const { partitions } = await compactTopic(broker.node.broker, { topic: 't' });
    expect(partitions).toMatchObject([{ recordsBefore: 6, recordsAfter: 5 }]);
    await broker.deleteRecords('t', 2);
    expect((await broker.explain('t')).records).toBe(3);
  });

  test('reads each byte once, however often it is asked for', async () => {
    const broker = await startWithFiveDays();
    const { bytesRead } = broker.machine.disk;
    const readBy = async (work: Promise<unknown>) => {
      bytesRead.clear();
      await work;
      return sumOf([...bytesRead.values()], (sizeBytes) => sizeBytes);
    };
    const twice = Promise.all([broker.explain('t'), broker.explain('t')]);
    expect(await readBy(twice)).toBe((await twice)[0].sizeBytes);
    expect(await readBy(broker.explain('t'))).toBe(0);
    const batch = batchOf('a=1', broker.nowMs - DAY);
    await broker.append('t', batch);
    expect(await readBy(broker.explain('t'))).toBe(batch.length);
    expect((await broker.explain('t')).records).toBe(51);
  });

  test('is left open by a response that cannot wait, and goes on for the next', async () => {
    const broker = await startWithFiveDays();
    const { workers } = broker.machine;
    const { run } = workers;
    const { promise: released, resolve: release } = withResolvers();
    workers.run = (...call) => released.then(() => run(...call));
    const asking = broker.explain('t', { waitMs: 100 });
    await broker.machine.clock.advance(100);
    const { records, uncountedBytes, sizeBytes } = await asking;
    expect({ records, uncountedBytes }).toEqual({ records: null, uncountedBytes: sizeBytes });
    release();
    expect(await broker.explain('t')).toMatchObject({ records: 50, uncountedBytes: 0 });
  });
});

function withResolvers() {
  let resolve!: () => void;
  const promise = new Promise<void>((done) => {
    resolve = done;
  });
  return { promise, resolve };
}

test.each([
  [{}, 'a=1 a=2', 'writes', 'It waits for a write to roll the active segment'],
  [{ 'max.compaction.lag.ms': HOUR }, 'a=1', 'time', 'when a record has waited for max.compaction.lag.ms (1h)'],
  [
    { 'segment.ms': 1, 'min.compaction.lag.ms': HOUR },
    'a=1 | a=2',
    'time',
    'leaves segments alone for min.compaction.lag.ms',
  ],
  [
    { 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0.9 },
    'a=1 | a=2 | a=3',
    'writes',
    'more in closed segments would pass',
  ],
  [{ 'segment.ms': 1 }, 'a | b=1', 'writes', 'The oldest tombstones are removed in the first pass after'],
])('with %j and %s, the cleaner waits for %s', async (settings, batches, waitsFor, words) => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'cleanup.policy': 'compact', ...settings });
  for (const batch of batches.split(' | ')) {
    await broker.append('t', batchOf(batch, broker.nowMs));
    await broker.pass(MINUTE);
  }
  const { cleaning } = (await broker.explain('t')).partitions[0];
  expect(cleaning).toMatchObject({ waitsFor, why: expect.stringContaining(words) });
});

test("each config's source is that of the value in force", async () => {
  const broker = await Clinic.start({ 'log.retention.minutes': 90, 'log.segment.bytes': 2 ** 21 });
  await broker.createTopic('t', { 'segment.ms': HOUR });
  await outputOf(
    broker.run(
      'configs',
      '--alter',
      '--entity-type',
      'brokers',
      '--entity-default',
      '--add-config',
      'log.segment.bytes=4194304',
    ),
  );
  const { settings } = await broker.explain('t', { set: ['retention.bytes=1GiB'] });
  expect(settings.slice(0, 5).map(({ givenAs, meaning, source }) => `${givenAs} ${meaning} ${source}`)).toEqual([
    'log.cleanup.policy delete default',
    'log.retention.minutes 1h 30m file',
    'retention.bytes 1.00 GiB proposed',
    'log.segment.bytes 4.00 MiB cluster',
    'segment.ms 1h topic',
  ]);
});

test('the routes page topics, partitions and segments, and reject bad arguments by name', async () => {
  const broker = await startWithFiveDays();
  await broker.createTopic('wide', {}, 7);
  const get = async (path: string) => (await fetch(`http://${broker.httpAddress}/api/${path}`)).json();
  expect(await get('overview?from=1&limit=5')).toMatchObject({
    topicCount: 2,
    topics: [{ topic: 'wide', partitionCount: 7 }],
  });
  expect(await get('explain?topic=wide&from=5&limit=5')).toMatchObject({
    partitionCount: 7,
    partitions: [{ partition: 5 }, { partition: 6 }],
  });
  const [{ segments, segmentCount, records }] = (await get('explain?topic=t&segmentsFrom=1&segmentsLimit=2'))
    .partitions;
  expect([segmentCount, records, ...segments.map(({ baseOffset }) => baseOffset)]).toEqual([5, 50, 10, 20]);
  for (const [path, code] of [
    ['explain', 'KLAMM_BAD_USAGE'],
    ['explain?topic=t&limit=-1', 'KLAMM_BAD_USAGE'],
    ['explain?topic=none', 'KLAMM_UNKNOWN_TOPIC'],
    ['explain?topic=t&partition=1', 'KLAMM_UNKNOWN_PARTITION'],
    ['doctor?partition=0', 'KLAMM_BAD_USAGE'],
    ['plan?topic=wide', 'KLAMM_NOTHING_TO_MEASURE'],
    ['plan?messageBytes=1&recordsPerSecond=NaN', 'KLAMM_BAD_USAGE'],
  ]) {
    expect((await get(path)).error.code, path).toBe(code);
  }
});

test('says that the bytes of deleted records remain, until their segment goes', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('orders', { 'retention.ms': DAY });
  for (let count = 0; count < 3; count++) await broker.write('orders', { count: 4 });
  const remainsOn = async (source = broker.source) =>
    (await explainTopic(source, { topic: 'orders' })).partitions[0].remains;
  expect(await remainsOn()).toBeNull();
  await broker.deleteRecords('orders', 6);
  await broker.write('orders');
  expect(await remainsOn()).toMatchObject({ records: 6, fromOffset: 0, goesAtMs: expect.any(Number) });
  expect(await remainsOn(broker.files)).toMatchObject({ records: 6 });
  const { stdout } = await broker.run('explain', 'orders');
  expect(stdout).toContain('its file still has 6 deleted records');
  expect(stdout).toContain('Deleted: The bytes of 6 deleted records remain in the files, below offset 6.');
  await broker.deleteRecords('orders', 13);
  expect(await remainsOn()).toMatchObject({ records: 13 });
  await broker.pass(DAY + MINUTE);
  expect(await remainsOn()).toBeNull();
});

test('dates the bytes of expired records by the grace period, and not by their segment', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('orders', { 'retention.ms': 7 * DAY, 'segment.ms': 50 * DAY });
  await broker.write('orders', { atMs: broker.nowMs - 40 * DAY });
  await broker.write('orders');
  await broker.configure('orders', { 'klamm.retention.max.ms': 30 * DAY });
  await broker.pass(MINUTE);
  const remainsNow = async () => (await explainTopic(broker.source, { topic: 'orders' })).partitions[0].remains;
  const remains = await remainsNow();
  expect(remains.why).toMatch(/Those past klamm.retention.max.ms go within 7h \d+m. Any others go with segment 0/);
  await broker.pass(remains.expiredGoAtMs - broker.nowMs);
  expect(await remainsNow()).toBeNull();
  await broker.write('orders', { count: 2 });
  await broker.deleteRecords('orders', 3);
  expect(await remainsNow()).toMatchObject({ expiredGoAtMs: null, why: expect.stringContaining('They go with') });
});

test('gives records that arrive expired their grace period', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('orders', { 'retention.ms': -1 });
  await broker.write('orders');
  await broker.write('orders', { atMs: broker.nowMs - 40 * DAY });
  const { partitions } = await broker.explain('orders', { set: ['klamm.retention.max.ms=30d'] });
  expect(partitions[0].segments[0].why).toMatch(/whose bytes go within 7h/);
});
