// Share groups with tiering, retention and erasure, on a broker in memory.
import { expect, onTestFinished, test } from 'vitest';
import { erase, order, outcomeOf, SECRET, stallSwaps, wantedOf } from '../erasure/support.ts';
import { taggedBatch } from '../support/purging.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { Rig } from '../tiering/rig.ts';
import { allowDeadLetters, groupAtStart } from './requests.ts';

const LETTERS = { 'errors.deadletterqueue.topic.name': 'dlq.t', 'errors.deadletterqueue.copy.record.enable': true };
const TAKES_LETTERS = { 'errors.deadletterqueue.group.enable': true };
const TIME_TYPE = 'message.timestamp.type';
const LOCAL = { 'remote.storage.enable': false, 'local.retention.bytes': -2 };

async function open(topic = {}, configs = {}) {
  const counts = { 'offsets.topic.num.partitions': 1, 'share.coordinator.state.topic.num.partitions': 1 };
  const rig = await Rig.withTopic(topic, counts);
  onTestFinished(() => rig.stop().then(() => {}));
  const { broker } = rig;
  await allowDeadLetters(broker);
  const { group, readerOn } = await groupAtStart(broker, 'g', 't', configs);
  return { rig, broker, group, reader: readerOn(broker) };
}

test('reads from the remote tier, and copies a dead letter from there', async () => {
  const { rig, broker, group, reader } = await open({}, LETTERS);
  await broker.createTopic('dlq.t', TAKES_LETTERS);
  await broker.append('t', batchOf('first=1', rig.clock.wallMs()));
  await rig.fill(20);
  await rig.rounds(5);
  expect(broker.baseOffsets('t')[0]).toBeGreaterThan(10);
  expect(await rig.until(reader.fetch({ maxWaitMs: 5000, maxRecords: 1 }))).toBe('0#1');
  await reader.acknowledge('reject 0');
  for (let next = 1; next <= 20; ) {
    const [first, last = first] = (await rig.until(reader.fetch({ maxWaitMs: 5000 })))
      .replace('#1', '')
      .split('-')
      .map(Number);
    expect(first).toBe(next);
    await reader.acknowledge(`accept ${first}-${last}`);
    next = last + 1;
  }
  await rig.rounds();
  expect(await readShorthand(broker, 'dlq.t')).toBe('0:first=1');
  expect(await group.startIn('t')).toEqual({ startOffset: 21, lag: 0 });
});

test.each(['g', '*'])('klamm.retention.groups=%s keeps all from the first unfinished record', async (groups) => {
  const { rig, broker, reader } = await open({ ...LOCAL, 'retention.ms': 1, 'klamm.retention.groups': groups });
  await rig.fill(20);
  await rig.rounds(7);
  for (const segment of ['0-4#1', '5-9#1', '10-14#1', '15-19#1']) expect(await reader.fetch()).toBe(segment);
  await reader.acknowledge('accept 0-10, accept 12-19');
  await rig.rounds(7);
  expect(await broker.startOffset('t')).toBe(10);
  await reader.acknowledge('reject 11');
  await rig.rounds(7);
  expect(await broker.startOffset('t')).toBe(20);
});

test('goes on from the start of the log once retention has overtaken the group', async () => {
  const { rig, broker, group, reader } = await open({ ...LOCAL, 'retention.ms': 1000 });
  await rig.fill(10);
  expect(await reader.fetch({ maxRecords: 2 })).toBe('0-1#1');
  await reader.acknowledge('release 0-1');
  await rig.rounds();
  await broker.append('t', batchOf('a=1', rig.clock.wallMs()));
  expect(await reader.fetch()).toBe('10#1');
  expect(await group.startIn('t')).toEqual({ startOffset: 10, lag: 1 });
});

test('neither delivers an erased record again nor copies it', async () => {
  const { rig, broker, reader } = await open(LOCAL, LETTERS);
  await broker.createTopic('dlq.t', TAKES_LETTERS);
  await broker.append('t', batchOf(`${SECRET}=0 ${SECRET}=1 ${SECRET}=2 kept=3`, rig.clock.wallMs()));
  await reader.fetch();
  await reader.acknowledge('reject 0, release 2-3');
  await rig.rounds(1);
  expect(await readShorthand(broker, 'dlq.t')).toBe(`0:${SECRET}=0`);
  await erase(broker);
  await reader.acknowledge('reject 1');
  expect(await reader.nextRecords({ maxWaitMs: 0 })).toBe('3:kept=3');
  await rig.rounds(1);
  expect([await broker.endOffset('dlq.t'), await readShorthand(broker, 'dlq.t')]).toEqual([2, '1:~']);
});

test('copies nothing from a compacted topic while an erasure by header waits for its rewrite', async () => {
  const { rig, broker, reader } = await open({ ...LOCAL, 'cleanup.policy': 'compact' }, LETTERS);
  await broker.createTopic('dlq.t', TAKES_LETTERS);
  await broker.append('t', taggedBatch(`k=${SECRET}`, { customer: '17' }, rig.clock.wallMs()));
  expect(await reader.fetch()).toBe('0#1');
  const resume = stallSwaps(broker.machine.disk);
  const id = await order(broker, wantedOf({ headers: { customer: '17' } }));
  await reader.acknowledge('reject 0');
  await rig.rounds(1);
  expect(await broker.endOffset('dlq.t')).toBe(0);
  resume();
  await outcomeOf(broker, id);
  await rig.rounds(6);
  expect(await readShorthand(broker, 'dlq.t')).toBe('0:~');
});

test('a copy of a record from the future ages from the arrival of that record', async () => {
  const maxAge = { 'klamm.retention.max.ms': 100_000 };
  const { rig, broker, reader } = await open({ ...LOCAL, ...maxAge }, LETTERS);
  await broker.createTopic('dlq.t', { ...TAKES_LETTERS, ...maxAge });
  await broker.append('t', batchOf('a=0', rig.clock.wallMs() + 1_000_000));
  await rig.clock.advance(80_000);
  await reader.fetch();
  await reader.acknowledge('reject 0');
  await rig.clock.advance(1000);
  expect(await readShorthand(broker, 'dlq.t')).toBe('0:a=0');
  await rig.clock.advance(30_000);
  expect(await readShorthand(broker, 'dlq.t')).toBe('');
});

test('holds a record until its dead letter can be written, and lets no copy outlive its maximum age', async () => {
  const maxAge = { 'klamm.retention.max.ms': 600_000 };
  const { rig, broker, group, reader } = await open({ ...LOCAL, ...maxAge }, LETTERS);
  await broker.append('t', batchOf('a=0', rig.clock.wallMs() - 490_000));
  await reader.fetch();
  await reader.acknowledge('reject 0');
  for (const [advice, follow] of [
    ['There is no topic dlq.t', () => broker.createTopic('dlq.t', { [TIME_TYPE]: 'LogAppendTime' })],
    ['Set errors.deadletterqueue.group.enable=true', () => broker.configure('dlq.t', TAKES_LETTERS)],
    [
      'Set klamm.retention.max.ms=600000 or less on dlq.t, since it gets copies from t.',
      () => broker.configure('dlq.t', maxAge),
    ],
    [`Set ${TIME_TYPE}=CreateTime`, () => broker.configure('dlq.t', { [TIME_TYPE]: 'CreateTime' })],
  ] as const) {
    await rig.rounds(6);
    expect(broker.complaints.at(-1)).toContain(advice);
    expect([await group.startIn('t'), await reader.fetch()]).toEqual([{ startOffset: 0, lag: 1 }, '']);
    await follow();
  }
  await rig.rounds(6);
  expect([await group.startIn('t'), await readShorthand(broker, 'dlq.t')]).toEqual([
    { startOffset: 1, lag: 0 },
    '0:a=0',
  ]);
  await rig.rounds(110);
  expect(await readShorthand(broker, 'dlq.t')).toBe('');
});
