import { expect, test } from 'vitest';
import { writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { failWhere } from '../storage/support.ts';
import { Time } from '../support/broker-requests.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';
import { type Node, soon, startRig } from './rig.ts';

const COMPACTED = { 'cleanup.policy': 'compact', 'delete.retention.ms': 0 };
const setAsideBy = ({ disk }: Node) => disk.stat('/data/t-0/set-aside') && disk.list('/data/t-0/set-aside').length;

function compactUntil(nodes: Node[], records: string) {
  return soon(`the logs to be ${records}`, async () => {
    for (const node of nodes) await node.broker.storage.compact(node.partition('t').stored);
    return (await Promise.all(nodes.map((node) => node.records('t')))).every((each) => each === records);
  });
}

test.for(['moved away and given back', 'put back from an old copy'])(
  'a replica that is %s keeps no deleted key, though the leader has changed and restarted',
  async (fate) => {
    const { rig, one, two, three } = await startRig(COMPACTED);
    await one.append('t', batchOf('gone=1 kept=1'));
    await rig.untilLevel('t');
    await three.close();
    const old = three.disk.losePower(seededRandom(0));
    const isMoved = fate.startsWith('moved');
    if (isMoved) await rig.change('t', { leader: 1, isr: [1, 2], replicas: [1, 2] });
    else {
      three.disk = three.disk.kill();
      await rig.start(three);
    }
    for (const records of ['gone', 'kept=2', 'kept=3']) await one.append('t', batchOf(records));
    await rig.untilLevel('t');
    await compactUntil(isMoved ? [one, two] : [one, two, three], '4:kept=3');
    await three.close?.();
    await rig.change('t', { leader: 2, isr: [1, 2], replicas: [1, 2, 3] });
    await rig.crash(two);
    await rig.start(two);

    three.disk = old;
    await rig.start(three);
    await soon('the replica to be in sync', () => rig.isr('t') === '1,2,3');
    expect(await three.records('t')).toBe('4:kept=3');
    expect([one, two, three].map(setAsideBy)).toEqual([undefined, undefined, 1]);
    expect(three.partition('t').stored.purgedOffset).toBe(two.partition('t').stored.purgedOffset);
  },
);

test('a new replica copies a compacted log once, in however many fetches', async () => {
  const { rig, one, two, three } = await startRig(COMPACTED, { 'replica.fetch.max.bytes': 1 });
  await rig.change('t', { leader: 1, isr: [1, 2], replicas: [1, 2] });
  for (const records of ['a=1', 'gone=1', 'b=1', 'gone', 'c=1']) await one.append('t', batchOf(records));
  await compactUntil([one, two], '0:a=1 2:b=1 4:c=1');
  await rig.change('t', { replicas: [1, 2, 3] });
  await soon('the replica to be in sync', () => rig.isr('t') === '1,2,3');
  expect([await three.records('t'), setAsideBy(three)]).toEqual(['0:a=1 2:b=1 4:c=1', undefined]);
});

test("a returning replica forgets the producers of its own tail, if that lies below its leader's start", async () => {
  const { rig, one, two, three } = await startRig();
  const own = batchOf('own=1', 1000, { producerId: 7, producerEpoch: 0, baseSequence: 0 });
  await one.append('t', batchOf('a=1'));
  await rig.untilLevel('t');
  rig.cutOff(two, three);
  await one.produce('t', own, { acks: 1 });
  await one.close();
  await rig.change('t', { leader: 2, isr: [2, 3] });
  rig.reconnect(two, three);
  await two.append('t', batchOf('other=1'));
  two.log('t').maybeIncrementLogStartOffset(2);
  await rig.start(one);
  await soon('it to be back', () => rig.isr('t') === '1,2,3');
  await rig.change('t', { leader: 1 });
  expect([await one.append('t', own), await one.records('t')]).toEqual([2, '2:own=1']);
});

test('a leader that has been deposed meanwhile stores no DeleteRecords', async () => {
  const { rig, one, two } = await startRig();
  await one.append('t', batchOf('a=1 b=2'));
  await rig.untilLevel('t');
  one.isDeaf = true;
  await rig.change('t', { leader: 2 });
  expect((await one.deleteRecords('t', 1)).errorCode).toBe(ErrorCode.NOT_LEADER_OR_FOLLOWER);
  expect([one.log('t').localLogStartOffset, await two.startOffset('t')]).toEqual([0, 0]);
});

test('a wrong high watermark shows no uncommitted record, and drops no committed one unkept', async () => {
  const { rig, one, two, three } = await startRig();
  await one.append('t', batchOf('a=1 b=2'));
  await rig.untilLevel('t');
  rig.cutOff(two, three);
  await one.produce('t', batchOf('c=3'), { acks: 1 });
  await one.close();
  writeFile(one.disk, '/data/replication-offset-checkpoint', '0\n1\nt 0 3\n');
  await rig.start(one);
  expect(one.log('t').highWatermark).toBe(0);
  expect((await one.deleteRecords('t', 2)).errorCode).toBe(ErrorCode.LEADER_NOT_AVAILABLE);
  await rig.change('t', { leader: 2, isr: [2] });
  await soon('the truncation', () => one.log('t')?.logEndOffset === 2);
  expect(setAsideBy(one)).toBe(1);
});

test('a new leader below min.insync.replicas serves fetches after a time, but never calls its high watermark the end', async () => {
  const { rig, one, two, three } = await startRig({ 'min.insync.replicas': 2 }, { 'replica.lag.time.max.ms': 400 });
  rig.gate = new Promise(() => {});
  rig.cutOff(three);
  await one.produce('t', batchOf('a=1'), { acks: 1 });
  await soon('the follower', () => two.log('t').logEndOffset === 1);
  rig.cutOff(one);
  await rig.change('t', { leader: 2, isr: [2] });
  await soon('a fetch', async () => (await two.fetch('t', 0)).errorCode === 0);
  expect((await two.fetch('t', 0)).highWatermark).toBe(0);
  expect((await two.listOffset('t', Time.latest)).errorCode).toBe(ErrorCode.OFFSET_NOT_AVAILABLE);
});

test("a follower that can write nothing still takes its leader's start, by which it frees room", async () => {
  const { rig, one, three } = await startRig();
  await one.append('t', batchOf('a=1 b=2'));
  await rig.untilLevel('t');
  failWhere(three.disk, /write .*\.log$/, 'ENOSPC');
  await one.produce('t', batchOf('c=3'), { acks: 1 });
  await soon('the failure', () => three.messages.includes('ENOSPC'));
  one.log('t').maybeIncrementLogStartOffset(1);
  await soon('the start', () => three.log('t').localLogStartOffset === 1);
  expect(three.log('t').logEndOffset).toBe(2);
});
