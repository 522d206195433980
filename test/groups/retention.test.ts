// `klamm.retention.groups` on a single node.
import { expect, onTestFinished, test } from 'vitest';
import { renderMetrics } from '../../src/metrics/families.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { buildMarker } from '../../src/record/control.ts';
import { appendOwn } from '../../src/replication/partition.ts';
import { cleanJob } from '../../src/storage/cleaner/clean-job.ts';
import { noteLostRecords, refreshGroups } from '../../src/storage/log/groups.ts';
import { groupHoldOf } from '../../src/storage/policy/group-hold.ts';
import { countsOf, erase, SECRET } from '../erasure/support.ts';
import type { Settings } from '../support/broker-requests.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { Rig as TieredRig } from '../tiering/rig.ts';
import { GroupRequests } from './requests.ts';
import { OFFSETS_TOPIC, QUICK_CLEANER, Rig } from './rig.ts';
import { OffsetTransactions } from './transactions.ts';

const GROUPS = 'klamm.retention.groups';
const CHECK_MS = 1000;
const BROKER = { ...QUICK_CLEANER, 'log.retention.check.interval.ms': CHECK_MS, 'offsets.topic.num.partitions': 3 };
const [SET, APPEND, SUBTRACT] = [0, 2, 3];

/** Each record of `t` gets a segment of its own. No limit applies until a test sets one. */
async function open(groups: string, { topic = {} as Settings, broker = {} as Settings } = {}) {
  const rig = await Rig.open({ ...BROKER, ...broker });
  await rig.broker.configure('t', { [GROUPS]: groups, 'internal.segment.bytes': 200, 'retention.ms': -1, ...topic });
  await fill(rig, 6);
  return rig;
}

async function fill(rig: Rig, count: number, partition = 0) {
  for (let at = 0; at < count; at++) await rig.broker.append('t', batchOfSize(200, rig.clock.wallMs()), partition);
}

async function startAfterChecks(rig: Rig, partition = 0) {
  await rig.clock.advance(2 * CHECK_MS);
  return rig.broker.startOffset('t', partition);
}

async function holdOf(rig: Rig, partition = 0) {
  const { log } = rig.broker.stored('t', partition);
  await refreshGroups(log);
  return log.groupHold;
}

async function alter(rig: Rig, configOperation: number, value: string, resourceName = 't') {
  const resources = [{ resourceType: 2, resourceName, configs: [{ name: GROUPS, configOperation, value }] }];
  return (await rig.broker.send(IncrementalAlterConfigs, 1, { resources })).responses[0];
}

test.each([{ 'retention.ms': 1 }, { 'retention.bytes': 0 }])('%j waits for the slowest named group', async (topic) => {
  const rig = await open('g, audit', { topic });
  await rig.groupNamed('other').commit('t', 0);
  await rig.group.commit('t', 4);
  expect(await startAfterChecks(rig)).toBe(0);
  expect(await holdOf(rig)).toEqual({ offset: 0, reason: 'not-committed', group: 'audit' });
  await rig.groupNamed('audit').commit('t', 2);
  expect(await startAfterChecks(rig)).toBe(2);
  await rig.groupNamed('audit').commit('t', 6);
  expect(await startAfterChecks(rig)).toBe(4);
  await rig.group.commit('t', 6);
  expect(await startAfterChecks(rig)).toBe(6);
});

test('* waits for each group with an offset in the topic, also in the partitions where it has none', async () => {
  const rig = await open('*');
  await rig.broker.createTopic('u');
  await rig.groupNamed('elsewhere').commit('u', 0);
  expect(await holdOf(rig)).toEqual({ offset: Infinity, reason: 'no-group' });
  await rig.group.commit('t', 3);
  await rig.broker.send(CreatePartitions, 3, { topics: [{ name: 't', count: 5, assignments: null }] });
  await fill(rig, 3, 4);
  await rig.broker.configure('t', { 'retention.ms': 1 });
  expect([await startAfterChecks(rig), await startAfterChecks(rig, 4)]).toEqual([3, 0]);
  await rig.group.delete();
  expect([await startAfterChecks(rig), await startAfterChecks(rig, 4)]).toEqual([6, 3]);
});

test.each([
  ['a reset', 'g', (rig: Rig) => rig.group.commit('t', 1), 1],
  [
    "a transaction's reset",
    'g',
    async (rig: Rig) => {
      const producer = await OffsetTransactions.start(rig.group, 'x');
      await producer.commit('t', 1);
      await holdOf(rig);
      await producer.end(true);
    },
    1,
  ],
  ['the deletion of a named group', 'g', (rig: Rig) => rig.group.delete(), 0],
  ['a new group under *', '*', (rig: Rig) => rig.groupNamed('new').commit('t', 2), 2],
])('no deletion goes by offsets from before %s', async (_, groups, moveBack, startOffset) => {
  const rig = await open(groups, { topic: { 'retention.bytes': 1200 } });
  await rig.group.commit('t', 6);
  await rig.clock.advance(CHECK_MS - 1);
  expect((await holdOf(rig)).offset).toBe(6);
  await moveBack(rig);
  await fill(rig, 6);
  expect(await startAfterChecks(rig)).toBe(startOffset);
});

test("an offset beyond the log's end holds everything", async () => {
  const rig = await open('*');
  await rig.group.commit('t', 3);
  await rig.groupNamed('ahead').commit('t', 7);
  await rig.broker.configure('t', { 'retention.ms': 1 });
  expect(await startAfterChecks(rig)).toBe(0);
  expect(await holdOf(rig)).toEqual({ offset: 0, reason: 'beyond-end', group: 'ahead', committedOffset: 7 });
});

test('offsets of an earlier topic of the same name release nothing', async () => {
  const rig = await open('g');
  await rig.group.commit('t', 6);
  expect((await holdOf(rig)).offset).toBe(6);
  await rig.broker.deleteTopic('t');
  await rig.broker.createTopic('t', { [GROUPS]: 'g', 'internal.segment.bytes': 200, 'retention.ms': 1 });
  await fill(rig, 6);
  expect(await startAfterChecks(rig)).toBe(0);
});

test("a transaction's offsets count once it has committed", async () => {
  const rig = await open('g', { topic: { 'retention.ms': 1 } });
  await rig.group.commit('t', 1);
  const producer = await OffsetTransactions.start(rig.group, 'x');
  await producer.commit('t', 5);
  expect(await startAfterChecks(rig)).toBe(1);
  await producer.end(false);
  expect(await startAfterChecks(rig)).toBe(1);
  await producer.commit('t', 4);
  await producer.end(true);
  expect(await startAfterChecks(rig)).toBe(4);
});

test('a commit counts once it is durable', async () => {
  const rig = await open('g', { topic: { 'retention.ms': 1 } });
  await rig.group.commit('t', 1);
  expect(await startAfterChecks(rig)).toBe(1);
  const { disk } = rig.broker.machine;
  disk.latency = (path) => (path.includes(OFFSETS_TOPIC) ? rig.clock.sleep(10 * CHECK_MS) : undefined);
  const committing = rig.group.commit('t', 5);
  await rig.clock.advance(3 * CHECK_MS);
  expect(rig.broker.stored('t').log.logStartOffset).toBe(1);
  expect(rig.broker.stored('t').log.groupHold.reason).toBe('offsets-unknown');
  disk.latency = undefined;
  await rig.clock.advance(10 * CHECK_MS);
  await committing;
  expect(await startAfterChecks(rig)).toBe(5);
});

test('a marker after the last record keeps nothing, and is no loss', async () => {
  const rig = await open('g', { topic: { 'retention.ms': 1 } });
  const { log } = rig.broker.stored('t');
  const marker = buildMarker({ producerId: 1, producerEpoch: 0, coordinatorEpoch: 0, commits: true, timestamp: 1 });
  await appendOwn(rig.broker.node.broker.replicas.byName.get('t').partitions[0], marker);
  await rig.group.commit('t', 6);
  noteLostRecords(log, { cause: 'maximum-age', fromOffset: 0, endOffset: 7 });
  expect([await startAfterChecks(rig), log.logEndOffset]).toEqual([7, 7]);
  expect(rig.broker.complaints).toEqual([]);
});

test('holds after a kill, and does not keep DeleteRecords waiting', async () => {
  const rig = await open('g', { topic: { 'retention.ms': 1 } });
  await rig.group.commit('t', 2);
  await rig.kill();
  expect(await startAfterChecks(rig)).toBe(2);
  await rig.broker.deleteRecords('t', 6);
  expect([await startAfterChecks(rig), rig.broker.baseOffsets('t')]).toEqual([6, [6]]);
});

test("a named group's offsets outlive offsets.retention.minutes in that topic alone, and under * they expire", async () => {
  const broker = { 'offsets.retention.minutes': 1, 'offsets.retention.check.interval.ms': CHECK_MS };
  const rig = await open('g', { broker });
  await rig.broker.createTopic('u', { [GROUPS]: '*' });
  for (const topic of ['t', 'u']) await rig.group.commit(topic, 0);
  await rig.clock.advance(65_000);
  expect(await rig.group.offsets()).toEqual({ 't-0': 0 });
  await rig.broker.configure('t', { [GROUPS]: '' });
  await rig.clock.advance(2 * CHECK_MS);
  expect(await rig.group.listed()).toBeFalsy();
});

test('a tombstone stays until the groups have committed past it, while superseded values go', async () => {
  const rig = await Rig.open(BROKER);
  const compacted = { 'cleanup.policy': 'compact', 'delete.retention.ms': 0, 'max.compaction.lag.ms': 100 };
  await rig.broker.configure('t', { [GROUPS]: 'g', ...compacted });
  for (const records of ['a=1 b=1', 'a', 'b', 'c=1'])
    await rig.broker.append('t', batchOf(records, rig.clock.wallMs()));
  const afterCleaning = () => rig.clock.advance(8000).then(() => readShorthand(rig.broker, 't'));
  expect(await afterCleaning()).toBe('2:a 3:b 4:c=1');
  await rig.group.commit('t', 3);
  expect(await afterCleaning()).toBe('3:b 4:c=1');
  await rig.broker.configure('t', { [GROUPS]: '' });
  expect(await afterCleaning()).toBe('4:c=1');
});

test('a pass of the cleaner stops when a group moves back behind its tombstones', async () => {
  const rig = await Rig.open(BROKER);
  await rig.broker.configure('t', { [GROUPS]: 'g', 'cleanup.policy': 'compact', 'delete.retention.ms': 1000 });
  for (const records of ['a=1', 'a', 'b=1']) await rig.broker.append('t', batchOf(records, rig.clock.wallMs()));
  await rig.group.commit('t', 3);
  const compact = () => rig.broker.node.broker.storage.compact(rig.broker.stored('t'));
  await compact();
  rig.clock.jump(2000);
  const { workers } = rig.broker.machine;
  const run = workers.run.bind(workers);
  workers.run = async (job, input, options) => {
    if (job === cleanJob) await rig.group.commit('t', 0).then(() => holdOf(rig));
    return run(job, input, options);
  };
  await expect(compact()).rejects.toMatchObject({ code: 'KLAMM_COMPACTION_INTERRUPTED' });
  expect(await readShorthand(rig.broker, 't')).toBe('1:a 2:b=1');
});

test('in a tiered topic the uploaded local copies go, and the remote segments wait', async () => {
  const rig = await TieredRig.withTopic({ [GROUPS]: 'g', 'retention.ms': 100 }, { 'offsets.topic.num.partitions': 1 });
  onTestFinished(async () => void (await rig.stop()));
  await rig.fill(17);
  await rig.rounds(4);
  const state = async () => [await rig.broker.startOffset('t'), rig.uploaded, rig.broker.baseOffsets('t')];
  expect(await state()).toEqual([0, [0, 5, 10, 15], [17]]);
  const group = new GroupRequests(rig.broker.client, 'g');
  await group.ready();
  await group.commit('t', 12);
  await rig.rounds();
  expect(await state()).toEqual([10, [10, 15], [17]]);
});

test('takes APPEND and SUBTRACT, and rejects what it could only misread', async () => {
  const rig = await Rig.open();
  await alter(rig, APPEND, 'a, b,a');
  await alter(rig, APPEND, 'c');
  await alter(rig, SUBTRACT, 'b');
  expect(rig.broker.stored('t').log.config.retentionGroups).toEqual(['a', 'c']);
  const many = Array.from({ length: 101 }, (_, at) => `g${at}`).join();
  for (const [response, advice] of [
    [await alter(rig, APPEND, '*'), 'Give either * or names'],
    [await alter(rig, SET, 'a,,b'), 'must not be empty'],
    [await alter(rig, SET, 'billing-*'), 'looks like a pattern'],
    [await alter(rig, SET, many), 'At most 100 groups'],
    [await alter(rig, SET, 'a', OFFSETS_TOPIC), 'Internal topics are exempt'],
  ] as const) {
    expect(response).toMatchObject({
      errorCode: ErrorCode.INVALID_CONFIG,
      errorMessage: expect.stringContaining(advice),
    });
  }
  await alter(rig, SUBTRACT, 'a,c');
  expect(rig.broker.stored('t').log.config.retentionGroups).toBeUndefined();
});

test('gives the bytes that groups hold back as metrics', async () => {
  const rig = await open('g', { topic: { 'retention.bytes': 400 } });
  await rig.group.commit('t', 1);
  await startAfterChecks(rig);
  let text = '';
  for await (const piece of renderMetrics(rig.broker.node.broker)) text += piece;
  expect(text).toContain('klamm_log_group_held_bytes{topic="t",partition="0",consumergroup="g"} 600\n');
  expect(text).toContain('klamm_log_group_unread_bytes{topic="t",partition="0",consumergroup="g"} 1000\n');
});

test('names each group that loses records at once, and then sums up once a minute', async () => {
  const rig = await open('absent');
  await rig.groupNamed('slow\nforged').commit('t', 1);
  await rig.groupNamed('level').commit('t', 6);
  await rig.groupNamed('elsewhere').commit('t', 0, { partition: 1 });
  const { log } = rig.broker.stored('t');
  for (const fromOffset of [0, 2, 4]) {
    noteLostRecords(log, { cause: 'maximum-age', fromOffset, endOffset: fromOffset + 2 });
    await rig.clock.advance(CHECK_MS);
  }
  const line = (group: string, offsets: string) =>
    `Group "${group}" had not committed past records that klamm.retention.max.ms has removed, within offsets ${offsets} of t-0.`;
  expect(rig.broker.complaints).toEqual([line('absent', '0 to 1'), line('slow\\nforged', '1 to 1')]);
  await rig.clock.advance(180_000);
  expect(rig.broker.complaints.slice(2)).toEqual([line('absent', '2 to 5'), line('slow\\nforged', '2 to 5')]);
});

test('the maximum age does not wait, and names the group that it overtakes', async () => {
  const rig = await open('g', { topic: { 'klamm.retention.max.ms': 5000 } });
  await rig.group.commit('t', 2);
  await rig.clock.advance(5000);
  expect(await startAfterChecks(rig)).toBe(6);
  expect(rig.broker.complaints).toEqual([expect.stringMatching(/^Group "g" .* offsets 2 to 5 of t-0/)]);
});

test('an erasure does not wait, and names only the group that had not read the record', async () => {
  const rig = await open('g');
  await rig.broker.append('t', batchOf(`${SECRET}=x a=1`, rig.clock.wallMs()));
  await rig.group.commit('t', 6);
  await rig.groupNamed('past').commit('t', 7);
  expect(countsOf(await erase(rig.broker))).toEqual(['t-0 disk 1']);
  await rig.clock.advance(CHECK_MS);
  expect(rig.broker.complaints).toEqual([expect.stringMatching(/^Group "g" .* an erasure .* offsets 6 to 6 of t-0/)]);
});

test("the offsets in a stopped broker's directory give the same hold as the running broker", async () => {
  const commits = [
    { group: 'g', partition: 0, offset: 4 },
    { group: 'h', partition: 0, offset: 2 },
    { group: 'h', partition: 1, offset: 0 },
    { group: 'g', partition: 2, offset: 9 },
    { group: 'h', partition: 2, offset: 0 },
  ];
  const rig = await open('*');
  for (const { group, partition, offset } of commits) await rig.groupNamed(group).commit('t', offset, { partition });
  for (const groups of ['*', 'g', 'h,g', 'g,absent']) {
    await rig.broker.configure('t', { [GROUPS]: groups });
    for (const partition of [0, 1, 2, 3]) {
      const { logEndOffset } = rig.broker.stored('t', partition).log;
      expect(groupHoldOf(groups.split(','), commits, { partition, logEndOffset })).toEqual(
        await holdOf(rig, partition),
      );
    }
  }
});
