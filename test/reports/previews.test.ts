import { describe, expect, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { type BrokerChangeReport, explainBrokerChange } from '../../src/reports/explain/broker-change.ts';
import { explainTopic } from '../../src/reports/explain/topic.ts';
import { describeEffect } from '../../src/reports/sentences.ts';
import { seededRandom } from '../support/random.ts';
import { outputOf } from '../support/run-command.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { Clinic, MIB, MINUTE, TIERED } from './clinic.ts';

const SLOW_CHECKS = {
  'log.retention.check.interval.ms': 5 * MINUTE,
  'log.cleaner.backoff.ms': 3 * MINUTE,
  'remote.log.manager.task.interval.ms': 2 * MINUTE,
};

/** A segment of 20 records for each of the last 20 minutes and a half. */
async function startWithTwentyMinutes(settings: object) {
  const broker = await Clinic.start({ ...TIERED, ...SLOW_CHECKS });
  await broker.createTopic('t', { 'segment.ms': 1000, 'min.cleanable.dirty.ratio': 1, ...settings });
  for (let minute = 0; minute < 20; minute++) {
    await broker.write('t', { count: 20, key: (index) => `${minute}-${index}` });
    await broker.machine.clock.advance(MINUTE);
  }
  await broker.machine.clock.advance(MINUTE / 2);
  await broker.commit('billing', 't', 110);
  return broker;
}

test.each([
  ['the retention check', {}, 4.5 * MINUTE, 180],
  ["the tier's round", { 'remote.storage.enable': true }, 1.5 * MINUTE, 120],
  ['the look that the change brings', { 'cleanup.policy': 'compact,delete' }, 0, 100],
])('a preview counts to %s', async (_, settings, untilMs, records) => {
  const broker = await startWithTwentyMinutes(settings);
  const retentionMs = 16 * MINUTE + 1000;
  const { change, nowMs, sizeBytes } = await broker.explain('t', { set: [`retention.ms=${retentionMs}`] });
  const losses = records > 110 ? [{ group: 'billing', unreadRecords: records - 110 }] : [];
  expect(change).toMatchObject({ checkAtMs: nowMs + untilMs, deletedRecords: records, losses });

  await broker.configure('t', { 'retention.ms': retentionMs });
  if (untilMs > 0) {
    await broker.machine.clock.advance(untilMs - 1);
    expect(await broker.startOffset('t')).toBe(0);
  }
  await broker.machine.clock.advance(1);
  expect(await broker.startOffset('t')).toBe(records);
  await broker.machine.clock.advance(Math.max(0, Number(change?.localCheckAtMs) - broker.nowMs));
  expect((await broker.explain('t')).sizeBytes).toBe(sizeBytes - Number(change?.freedBytes));
});

test('a preview includes what goes anyway, and says so', async () => {
  const broker = await startWithTwentyMinutes({ 'retention.ms': 23.5 * MINUTE });
  const { change, nowMs } = await broker.explain('t', { set: ['retention.ms=20m30s'] });
  expect(change && describeEffect(change, nowMs)).toMatchInlineSnapshot(`
    [
      "11.3 KiB would be freed at the next check, 2027-01-15T08:25:00Z (in 4m 30s): 100 records in 5 segments.",
      "4.51 KiB of that goes without the change too.",
      "No group would lose an unread record.",
    ]
  `);
});

test('a preview of a directory counts to the latest time that the check can have', async () => {
  const broker = await startWithTwentyMinutes({});
  const { change, nowMs } = await explainTopic(broker.files, { topic: 't', set: ['retention.ms=16m10s'] });
  expect(change && describeEffect(change, nowMs)).toMatchInlineSnapshot(`
    [
      "Up to 22.6 KiB would be freed at the next check, within 5m: 200 records in 10 segments.",
      "Group billing would lose 90 unread records, in partition 0.",
    ]
  `);
});

/** Gives the offsets that a consumer gets. */
async function offsetsIn(broker: Clinic) {
  const startOffset = await broker.startOffset('t');
  const records = (await fetchAllBatches(broker, 't')).flatMap(readRecords);
  return records.map(({ offset }) => offset).filter((offset) => offset >= startOffset);
}

describe('a preview of a maximum age', () => {
  test.each([1, 2, 3, 4, 5, 6])('names the records that go, wherever they lie (seed %i)', async (seed) => {
    const random = seededRandom(seed);
    const broker = await Clinic.start(SLOW_CHECKS);
    const policy = random.pick(['delete', 'compact']);
    await broker.createTopic('t', {
      'cleanup.policy': policy,
      'min.cleanable.dirty.ratio': 1,
      'internal.segment.bytes': 900,
    });
    for (let minute = 0; minute < 30; minute++) {
      const records = [0, 1, 2].map((index) => ({
        key: Buffer.from(`${minute}-${index}`),
        value: Buffer.alloc(50),
        timestamp: broker.nowMs - (random.chance(0.2) ? random.below(25) * MINUTE : 0),
      }));
      await broker.append('t', buildBatch(records, {}));
      await broker.pass(MINUTE);
    }
    const committed = random.below(80);
    await broker.commit('billing', 't', committed);
    const set = ['klamm.retention.max.ms=15m30s'];
    const { change, nowMs } = await broker.explain('t', { set });
    const read = await explainTopic(broker.files, { topic: 't', set });
    expect(read.change).toEqual(change);

    const before = await offsetsIn(broker);
    await broker.configure('t', { 'klamm.retention.max.ms': 15.5 * MINUTE });
    await broker.machine.clock.advance(10_000);
    const after = await offsetsIn(broker);
    const gone = before.filter((offset) => !after.includes(offset));
    const unreadRecords = gone.filter((offset) => offset >= committed).length;
    expect(change).toMatchObject({
      checkAtMs: nowMs,
      deletedRecords: gone.length,
      losses: unreadRecords > 0 ? [{ group: 'billing', unreadRecords }] : [],
    });
    expect(gone.at(-1)).toBeGreaterThan(Number(after[0]));
  });

  test('reads as sentences, and names a group that has yet to commit', async () => {
    const broker = await startWithTwentyMinutes({ 'klamm.retention.groups': 'audit,billing' });
    const output = await outputOf(broker.run('explain', 't', '--set', 'klamm.retention.max.ms=14m'));
    expect(output.replace(broker.address, 'ADDRESS')).toMatchInlineSnapshot(`
      "If klamm.retention.max.ms went from no limit to 14m:
        15.8 KiB would be freed at once: 140 records in 7 segments.
        Where a segment must be rewritten for that, its bytes go within 8s.
        Group audit would lose 140 unread records, in partition 0.
        Group billing would lose 30 unread records, in partition 0.
        From then on, each record expires when it is 14m old, read or not, and its bytes are gone within 8s.
      Nothing has been changed. What follows is as it would be.

      t: 1 partition, 20 segments, 400 records, 45.3 KiB
      A segment is deleted once its newest record is 7d old. No segment goes until audit and billing have committed past it. Read or not, every record expires when it is 14m old, and its bytes are gone within 8s.

      t-0: 400 records, 45.3 KiB, offsets 0-399
        OFFSETS  RECORDS      SIZE      AGE  TIER   STATE   DELETED AT                         REASON
        0-19          20  2.26 KiB  20m 30s  local  closed  now                                past klamm.retention.max.ms
        20-39         20  2.26 KiB  19m 30s  local  closed  now                                past klamm.retention.max.ms
        40-59         20  2.26 KiB  18m 30s  local  closed  now                                past klamm.retention.max.ms
        60-79         20  2.26 KiB  17m 30s  local  closed  now                                past klamm.retention.max.ms
        80-99         20  2.26 KiB  16m 30s  local  closed  now                                past klamm.retention.max.ms
        100-119       20  2.26 KiB  15m 30s  local  closed  now                                past klamm.retention.max.ms
        120-139       20  2.26 KiB  14m 30s  local  closed  now                                past klamm.retention.max.ms
        140-159       20  2.26 KiB  13m 30s  local  closed  2027-01-15T08:21:00Z (in 30s)      within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        160-179       20  2.26 KiB  12m 30s  local  closed  2027-01-15T08:22:00Z (in 1m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        180-199       20  2.26 KiB  11m 30s  local  closed  2027-01-15T08:23:00Z (in 2m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        200-219       20  2.28 KiB  10m 30s  local  closed  2027-01-15T08:24:00Z (in 3m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        220-239       20  2.28 KiB   9m 30s  local  closed  2027-01-15T08:25:00Z (in 4m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        240-259       20  2.28 KiB   8m 30s  local  closed  2027-01-15T08:26:00Z (in 5m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        260-279       20  2.28 KiB   7m 30s  local  closed  2027-01-15T08:27:00Z (in 6m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        280-299       20  2.28 KiB   6m 30s  local  closed  2027-01-15T08:28:00Z (in 7m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        300-319       20  2.28 KiB   5m 30s  local  closed  2027-01-15T08:29:00Z (in 8m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        320-339       20  2.28 KiB   4m 30s  local  closed  2027-01-15T08:30:00Z (in 9m 30s)   within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        340-359       20  2.28 KiB   3m 30s  local  closed  2027-01-15T08:31:00Z (in 10m 30s)  within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        360-379       20  2.28 KiB   2m 30s  local  closed  2027-01-15T08:32:00Z (in 11m 30s)  within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        380-399       20  2.28 KiB   1m 30s  local  active  2027-01-15T08:33:00Z (in 12m 30s)  within klamm.retention.max.ms; group "audit" has committed no offset in this partition
        The active segment is older than segment.ms, and waits for a write to roll it.
        Waiting: t-0 keeps all its records up to their maximum age, since group "audit" has committed no offset in this partition.
        Group billing: At offset 110, 290 behind. If it reads no further, it starts to lose records now, by klamm.retention.max.ms.

      CONFIG                           VALUE          SOURCE
      cleanup.policy                   delete         default
      retention.ms                     7d             default
      retention.bytes                  no limit       default
      klamm.retention.max.ms           14m            proposed
      klamm.retention.groups           audit,billing  topic
      segment.bytes                    1.00 GiB       default
      segment.ms                       1s             topic
      message.timestamp.type           CreateTime     default
      file.delete.delay.ms             1m             default
      log.retention.check.interval.ms  5m             broker, static

      To make the change, for the whole topic:
          klamm configs --alter --topic t --add-config klamm.retention.max.ms=840000 --bootstrap-server ADDRESS
      "
    `);
  });

  test('is rejected for an internal topic, which a default does not reach either', async () => {
    const broker = await Clinic.start({ 'klamm.log.retention.max.ms': MINUTE });
    await broker.createTopic('t');
    await broker.commit('billing', 't', 0);
    const topic = '__consumer_offsets';
    await expect(broker.explain(topic, { set: ['klamm.retention.max.ms=1h'] })).rejects.toThrow('exempt');
    for (const source of [broker.source, broker.files])
      expect((await explainTopic(source, { topic, set: ['segment.ms=1h'] })).policy).not.toContain('expires');
  });
});

describe('a preview of waiting groups', () => {
  const SHORT = { 'retention.ms': 15 * MINUTE };

  test('stops at the segment that the group is in', async () => {
    const broker = await startWithTwentyMinutes({});
    const { change } = await broker.explain('t', { set: ['retention.ms=15m', 'klamm.retention.groups=billing'] });
    expect(change).toMatchObject({ deletedRecords: 100, losses: [], waiting: expect.stringContaining('offset 110') });
    await broker.configure('t', { ...SHORT, 'klamm.retention.groups': 'billing' });
    await broker.machine.clock.advance(Number(change?.checkAtMs) - broker.nowMs);
    expect(await broker.startOffset('t')).toBe(100);
  });

  test('says what goes, and who loses it, once nothing waits', async () => {
    const broker = await startWithTwentyMinutes({ ...SHORT, 'klamm.retention.groups': 'audit' });
    const [live, read] = [await broker.explain('t'), await explainTopic(broker.files, { topic: 't' })];
    expect(live.partitions[0].waiting).toMatchObject({ group: 'audit', reason: 'not-committed', offset: 0 });
    expect(read.partitions[0].waiting).toEqual(live.partitions[0].waiting);

    const { change } = await broker.explain('t', { set: ['klamm.retention.groups='] });
    expect(change?.losses.map(({ group, unreadRecords }) => `${group} ${unreadRecords}`)).toEqual([
      'audit 200',
      'billing 90',
    ]);
    await broker.configure('t', { 'klamm.retention.groups': '' });
    await broker.machine.clock.advance(Number(change?.checkAtMs) - broker.nowMs);
    expect(await broker.startOffset('t')).toBe(change?.deletedRecords);
  });
});

describe("a preview of the broker's configs", () => {
  const QUIET = { ...TIERED, ...SLOW_CHECKS, 'klamm.log.dir.reserve.bytes': 0 };
  const TOPICS = {
    large: [{}, 100],
    medium: [{}, 60],
    small: [{}, 10],
    users: [{ 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1 }, 20],
    tiered: [{ 'remote.storage.enable': true }, 20],
  } as const;

  /** Each record has a segment, and they are written a second apart. */
  async function startFilled() {
    const broker = await Clinic.start(QUIET);
    for (const [name, [settings, count]] of Object.entries(TOPICS)) {
      await broker.createTopic(name, { 'internal.segment.bytes': 30_000, ...settings });
      for (let index = 0; index < count; index++) {
        await broker.write(name, { valueBytes: 24_000, key: () => `${index}` });
        await broker.machine.clock.advance(1000);
      }
    }
    await broker.commit('billing', 'large', 7);
    await broker.machine.clock.advance(2 * MINUTE);
    return broker;
  }
  const startsOf = async (broker: Clinic) => {
    const starts = Object.keys(TOPICS).map(async (name) => [name, await broker.startOffset(name)] as const);
    return (await Promise.all(starts)).filter(([, offset]) => offset > 0);
  };
  const deletionsOf = ({ topics }: BrokerChangeReport) =>
    topics.flatMap(({ topic, deletedRecords }) => (deletedRecords ? [[topic, deletedRecords]] : []));

  test.each([6, 5, 3])('names what a budget of %i MiB takes of each topic', async (mebibytes) => {
    const broker = await startFilled();
    const set = [`klamm.log.dir.max.bytes=${mebibytes}MiB`];
    const report = await explainBrokerChange(broker.source, { set });
    expect(deletionsOf(await explainBrokerChange(broker.files, { set }))).toEqual(deletionsOf(report));
    expect(await startsOf(broker)).toEqual([]);

    await outputOf(
      broker.run(
        'configs',
        '--alter',
        '--broker-defaults',
        '--add-config',
        `klamm.log.dir.max.bytes=${mebibytes * MIB}`,
      ),
    );
    await broker.machine.clock.advance(1000);
    // The change itself is written to the directory, and one block can tip one more segment.
    const withinOne = ([topic, records]: unknown[]) => [
      topic,
      expect.toSatisfy((lost) => Math.abs(lost - Number(records)) <= 1),
    ];
    expect(await startsOf(broker)).toEqual(deletionsOf(report).map(withinOne));
    expect(deletionsOf(report)).not.toEqual([]);
  });

  test('reads as sentences, and rejects what a broker would', async () => {
    const broker = await startFilled();
    const output = await outputOf(broker.run('explain', '--set', 'klamm.log.dir.max.bytes=4MiB'));
    expect(output.replace(broker.address, 'ADDRESS')).toMatchInlineSnapshot(`
      "If klamm.log.dir.max.bytes went from no limit to 4.00 MiB:
        /data uses 6.68 MiB, and would give up 2.77 MiB at once for a budget of 4.00 MiB.

      large
        1.26 MiB would be freed at once: about 55 records in 55 segments.
        Group billing would lose 48 unread records, in partition 0.

      medium
        353 KiB would be freed at once: about 15 records in 15 segments.
        No group would lose an unread record.

      tiered
        447 KiB would be freed at once: copies of what remote storage keeps.

      Nothing has been changed. To make the change:
          klamm configs --alter --broker-defaults --add-config klamm.log.dir.max.bytes=4194304 --bootstrap-server ADDRESS
      "
    `);
    for (const [assignment, message] of [
      ['klamm.log.dir.max.bytes=1MiB', 'leaves no room'],
      ['klamm.log.retention.max.ms=30', 'at least 1000'],
      ['log.retention.hours=1', 'Cannot update'],
      ['num.io.threads=1', 'no config that decides'],
    ])
      await expect(explainBrokerChange(broker.source, { set: [assignment] })).rejects.toThrow(message);
    await expect(broker.explain('large', { set: ['klamm.log.dir.max.bytes=4MiB'] })).rejects.toThrow('and no topic');
  });

  test('covers every topic under a default maximum age', async () => {
    const broker = await startFilled();
    const report = await explainBrokerChange(broker.source, { set: ['klamm.log.retention.max.ms=200500'] });
    await outputOf(
      broker.run('configs', '--alter', '--broker-defaults', '--add-config', 'klamm.log.retention.max.ms=200500'),
    );
    await broker.machine.clock.advance(400);
    expect(await startsOf(broker)).toEqual([
      ['large', 100],
      ['medium', 30],
    ]);
    expect(deletionsOf(report)).toEqual(await startsOf(broker));
  });

  test('leaves out a topic that a default does not reach', async () => {
    const broker = await Clinic.start(SLOW_CHECKS);
    await broker.createTopic('own', { 'klamm.retention.max.ms': MINUTE });
    await broker.createTopic('plain');
    for (const topic of ['own', 'plain']) await broker.write(topic);
    await broker.machine.clock.advance(20_000);
    const report = await explainBrokerChange(broker.source, { set: ['klamm.log.retention.max.ms=10s'] });
    expect(deletionsOf(report)).toEqual([['plain', 1]]);
  });

  test('is what klamm release shows', async () => {
    const broker = await startFilled();
    const alter = (config: string) =>
      outputOf(broker.run('configs', '--alter', '--broker-defaults', '--add-config', config));
    await alter(`klamm.deletion.hold=true,klamm.log.dir.max.bytes=${6 * MIB}`);
    await broker.configure('small', { 'klamm.retention.max.ms': MINUTE });
    await broker.configure('medium', { 'retention.ms': MINUTE, 'klamm.retention.groups': 'audit' });
    await broker.commit('audit', 'medium', 5);
    expect(await outputOf(broker.run('release'))).toMatchInlineSnapshot(`
      "TOPIC               POLICY   RETENTION  SIZE LIMIT  MAXIMUM AGE  WAITS FOR  WOULD DELETE
      __consumer_offsets  compact  -          -           -            -          all but each key's latest record
      large               delete   7d         -           -            -          about 3 records by 2027-01-15T08:10:00Z (in 4m 30s)
      medium              delete   1m         -           -            audit      5 records by 2027-01-15T08:10:00Z (in 4m 30s)
      small               delete   7d         -           1m           -          10 records by 2027-01-15T08:10:00Z (in 4m 30s)
      tiered              delete   7d         -           -            -          nothing yet
      users               compact  -          -           -            -          all but each key's latest record

      /data uses 6.68 MiB, and would give up 876 KiB at once for a budget of 6.00 MiB.
      An idle group's offsets expire after 694d 10h, and those of unknown topics at once.
      Deletion is on hold. Correct any config with klamm configs, and then add --execute.
      "
    `);
    await outputOf(broker.run('release', '--execute'));
    await broker.machine.clock.advance(5 * MINUTE);
    // The budget takes less if the maximum age has made room first.
    expect(await broker.startOffset('large')).toBeLessThanOrEqual(3);
    expect([await broker.startOffset('medium'), await broker.startOffset('small')]).toEqual([5, 10]);
  });
});

test("only a compacted topic's tombstones are said to wait for a group", async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'cleanup.policy': 'compact', 'klamm.retention.groups': 'audit' });
  await broker.write('t');
  await broker.pass();
  expect((await broker.explain('t')).partitions[0].waiting?.why).toContain('t-0 keeps all its tombstones, since');
});

describe('the active segment rolls no later than is said', () => {
  test('under a budget', async () => {
    const broker = await Clinic.start({ 'klamm.log.dir.max.bytes': 64 * MIB });
    await broker.createTopic('t');
    await broker.pass();
    await broker.write('t');
    const { rolling, sizeBytes } = (await broker.explain('t')).partitions[0];
    expect(rolling).toMatchObject({ roomBytes: MIB - sizeBytes, why: expect.stringContaining('at most') });
    await broker.write('t', { valueBytes: rolling?.roomBytes });
    expect((await broker.explain('t')).partitions[0].segments).toHaveLength(2);
  });

  test('under a maximum age, though its first timestamp lies ahead', async () => {
    const broker = await Clinic.start();
    await broker.createTopic('t', { 'klamm.retention.max.ms': 100 * MINUTE });
    await broker.write('t', { atMs: broker.nowMs + 50 * MINUTE });
    const waitMs = Number((await broker.explain('t')).partitions[0].rolling?.byWriteAtMs) - broker.nowMs;
    expect(waitMs).toBeLessThan(MINUTE);
    await broker.machine.clock.advance(waitMs);
    await broker.write('t');
    expect((await broker.explain('t')).partitions[0].segments).toHaveLength(2);
  });
});
