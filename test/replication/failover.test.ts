import { expect, test } from 'vitest';
import { readFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { At } from '../../src/record/header.ts';
import { failWhere } from '../storage/support.ts';
import { produceBody, Time } from '../support/broker-requests.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { type Node, soon, startRig } from './rig.ts';

const from = (baseSequence: number) => ({ producerId: 7, producerEpoch: 0, baseSequence });
const writeAlone = (node: Node, records: string, fields = {}) =>
  node.produce('t', batchOf(records, 1000, fields), { acks: 1 });
/** Without what a leader stamps. */
const bodyOf = (batch: Buffer) => batch.subarray(At.magic).toString('hex');

function setAsideBy({ disk }: Node) {
  const dir = '/data/t-0/set-aside';
  const names = disk.stat(dir) ? disk.list(dir).map(({ name }) => name) : [];
  return names.sort().map((name) => bodyOf(readFile(disk, `${dir}/${name}`)));
}

test('cuts what a deposed leader never got acknowledged, and forgets those sequences', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1', 1000, from(0)));
  rig.cutOff(two, three);
  const writing = (await one.apart()).produce('t', batchOf('lost=1', 1000, from(1)));
  await soon('the write', () => one.log('t').logEndOffset === 2);

  // It does not know that it is deposed, and can acknowledge nothing.
  one.isDeaf = true;
  await rig.change('t', { leader: 2, isr: [2, 3] });
  rig.reconnect(two, three);
  await two.append('t', batchOf('b=2 c=3'));
  await rig.hear(one);
  expect((await writing).errorCode).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  await soon('it to be back', () => rig.isr('t') === '1,2,3');
  await rig.untilLevel('t');

  await rig.change('t', { leader: 1 });
  expect(await one.append('t', batchOf('a=1', 1000, from(0)))).toBe(0);
  expect(await one.append('t', batchOf('lost=1', 1000, from(1)))).toBe(3);
  expect(await readShorthand(one, 't')).toBe('0:a=1 1:b=2 2:c=3 3:lost=1');
  const partitions = [0, 1].map((leaderEpoch) => ({ partition: 0, currentLeaderEpoch: 2, leaderEpoch }));
  const { topics } = await one.send(OffsetForLeaderEpoch, 4, { topics: [{ topic: 't', partitions }] });
  expect(topics[0].partitions.map(({ endOffset }) => endOffset)).toEqual([1, 3]);
});

test('finds where logs part when two replicas have led in turn without hearing from each other', async () => {
  const { rig, one, two, three } = await startRig({ 'internal.segment.bytes': 150 });
  await one.append('t', batchOf('a=0'));
  rig.cutOff(one, two, three);
  for (const [epoch, leader] of [one, two, one, two].entries()) {
    if (epoch > 0) await rig.change('t', { leader: leader.id });
    for (let count = 0; count < (leader === one ? 3 : 2); count++) await writeAlone(leader, `e=${epoch}`);
  }
  rig.reconnect(one, two, three);
  await soon('the cut', () => one.log('t')?.epochs.latestEpoch === 3);
  await rig.untilLevel('t');
  expect(await one.records('t')).toBe('0:a=0 1:e=1 2:e=1 3:e=3 4:e=3');
  await rig.crash(one);
  await rig.start(one);
  expect(one.log('t').epochs.entries).toEqual(two.log('t').epochs.entries);
});

test("gives no consumer a new leader's high watermark until it has reached the old one's", async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1'));
  rig.cutOff(three);
  await writeAlone(one, 'b=2');
  await soon('the follower', () => two.log('t').logEndOffset === 2);
  await rig.change('t', { leader: 2 });
  expect((await two.listOffset('t', Time.latest)).errorCode).toBe(ErrorCode.OFFSET_NOT_AVAILABLE);
  expect((await two.listOffset('t', Time.latest, { version: 4 })).errorCode).toBe(ErrorCode.LEADER_NOT_AVAILABLE);
  expect((await two.listOffset('t', Time.earliest)).offset).toBe(0);
  expect((await two.fetch('t', 0)).errorCode).toBe(ErrorCode.OFFSET_NOT_AVAILABLE);
  const fetching = two.fetch('t', 1, { maxWaitMs: 60_000 });
  rig.reconnect(three);
  expect(await fetching).toMatchObject({ errorCode: 0, highWatermark: 2 });
});

test('follows an unclean leader below what was committed, and says so', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1'));
  rig.cutOff(three);
  await rig.change('t', { isr: [1, 2] });
  await one.append('t', batchOf('b=2 c=3'));
  await rig.change('t', { leader: 3, isr: [3] });
  await three.append('t', batchOf('d=4'));
  await soon('all to be back', () => rig.isr('t') === '1,2,3');
  await rig.untilLevel('t');
  expect(await two.records('t')).toBe('0:a=1 1:d=4');
  expect(one.messages).toContain('Offsets up to 2 had been committed, so what was cut is in');
  expect(setAsideBy(one)).toEqual([bodyOf(batchOf('b=2 c=3'))]);
  expect(setAsideBy(three)).toEqual([]);
});

test('keeps every committed segment that an empty leader lacks', async () => {
  const { rig, one, three } = await startRig({ 'internal.segment.bytes': 100 });
  rig.cutOff(three);
  await rig.change('t', { isr: [1, 2] });
  for (const records of ['a=1', 'b=2']) await one.append('t', batchOf(records));
  await rig.change('t', { leader: 3, isr: [3] });
  await three.append('t', batchOf('c=3'));
  await soon('all to be back', () => rig.isr('t') === '1,2,3');
  expect(await one.records('t')).toBe('0:c=3');
  expect(setAsideBy(one)).toEqual([bodyOf(batchOf('a=1')), bodyOf(batchOf('b=2'))]);
});

test.each(['before', 'during'])('stays in service if its disk is full %s setting records aside', async (when) => {
  const { rig, one, three } = await startRig();
  await one.append('t', batchOf('a=1'));
  rig.cutOff(three);
  await rig.change('t', { isr: [1, 2] });
  await one.append('t', batchOf('b=2'));
  if (when === 'before') one.disk.freeBytes = 0;
  else failWhere(one.disk, /^write .*\.damaged/, 'ENOSPC');
  await rig.change('t', { leader: 3, isr: [3] });
  await three.append('t', batchOf('c=3'));
  await soon('the warning', () => one.messages.includes('There is no room to set aside its records from offset 1'));
  await soon('its log', () => one.log('t')?.isUsable);
  Object.assign(one.disk, { freeBytes: Infinity, before: () => {} });
  await soon('all to be back', () => rig.isr('t') === '1,2,3');
  expect([await one.records('t'), setAsideBy(one)]).toEqual(['0:a=1 1:c=3', [bodyOf(batchOf('b=2'))]]);
});

test('recovers from a loss of power at any step of a cut', async () => {
  const { rig, one, two, three } = await startRig({ 'internal.segment.bytes': 220, 'flush.messages': 1 });
  for (let step = 1, hasCrashed = true; hasCrashed; step += 3) {
    await one.append('t', batchOf(`kept=${step}`));
    rig.cutOff(one, two, three);
    for (let count = 0; count < 5; count++) await writeAlone(one, 'lost=1');
    await rig.change('t', { leader: 2, isr: [2, 3] });
    rig.reconnect(two, three);
    await two.append('t', batchOf('new=1 new=2'));
    let left = step;
    let crashing: Promise<void> | undefined;
    const { disk } = one;
    disk.before = () => {
      if (--left === 0) crashing = rig.crash(one, 'power', seededRandom(step));
    };
    rig.reconnect(one);
    await soon('the cut or the crash', () => crashing !== undefined || rig.isr('t') === '1,2,3');
    disk.before = () => {};
    hasCrashed = crashing !== undefined;
    await crashing;
    if (hasCrashed) await rig.start(one);
    await soon('it to be back', () => rig.isr('t') === '1,2,3');
    await rig.untilLevel('t');
    expect(one.messages).not.toMatch(/are missing|offline/);
    await rig.change('t', { leader: 1 });
  }
  expect(await one.records('t')).not.toContain('lost');
  expect(setAsideBy(one)).toEqual([]);
});

test("does not let a producer's second batch in ahead of a first that came too early", async () => {
  const { rig, two } = await startRig();
  const send = async (sequence: number) =>
    (await two.produce('t', batchOf(`s=${sequence}`, 1000, from(sequence)))).errorCode;
  expect(await send(0)).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  await rig.change('t', { leader: 2 });
  expect([await send(1), await send(0), await send(1)]).toEqual([ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, 0, 0]);
});

test("does not let a producer's second batch in ahead of a first that went to the former leader", async () => {
  const { rig, two } = await startRig();
  const send = async (sequence: number, producerId = 7) =>
    (await two.produce('t', batchOf(`s=${sequence}`, 1000, { ...from(sequence), producerId }))).errorCode;
  await rig.change('t', { leader: 2 });
  const retriable = ErrorCode.NOT_ENOUGH_REPLICAS;
  expect([await send(1), await send(2)]).toEqual([retriable, retriable]);
  expect([await send(0), await send(1), await send(2)]).toEqual([0, 0, 0]);
  // One that has expired has nothing earlier to send.
  expect([await send(40, 8), await send(40, 8)]).toEqual([retriable, 0]);
});

test('tells a producer that an older batch is stored, once it is committed under the new leader', async () => {
  const { rig, one, two, three } = await startRig({}, { 'replica.lag.time.max.ms': 600_000 });
  rig.cutOff(three);
  for (let sequence = 0; sequence < 8; sequence++) await writeAlone(one, `s=${sequence}`, from(sequence));
  await soon('the copies', () => two.log('t').logEndOffset === 8);
  await rig.change('t', { leader: 2 });
  const retry = async (timeoutMs: number) => {
    const body = { ...produceBody('t', batchOf('s=0', 1000, from(0))), acks: -1, timeoutMs };
    return (await two.send(Produce, 9, body)).responses[0].partitionResponses[0].errorCode;
  };
  expect(await retry(1)).toBe(ErrorCode.REQUEST_TIMED_OUT);
  rig.reconnect(three);
  expect(await retry(30_000)).toBe(ErrorCode.DUPLICATE_SEQUENCE_NUMBER);
  expect(two.log('t').logEndOffset).toBe(8);
});

test('a leader has the port of a silent follower tried, long before that counts as lagging', async () => {
  const { rig, one, three } = await startRig({}, { 'replica.lag.time.max.ms': 600_000 });
  await one.append('t', batchOf('a=1'));
  await rig.crash(three);
  rig.suspicions.clear();
  await writeAlone(one, 'b=2');
  await soon('a suspicion', () => rig.suspicions.has('1 suspects 3'));
});
