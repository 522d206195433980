import { expect, test, vi } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetDelete } from '../../src/protocol/messages/offset-delete.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { seededRandom } from '../support/random.ts';
import { consumerOf } from './requests.ts';
import { OFFSETS_TOPIC, QUICK_CLEANER, Rig } from './rig.ts';
import { OffsetTransactions } from './transactions.ts';

const MINUTE_MS = 60_000;
const BRIEF = { 'offsets.retention.minutes': 60, 'offsets.retention.check.interval.ms': 1000 };

async function sweepAfter({ clock }: Rig, minutes: number) {
  clock.jump(minutes * MINUTE_MS);
  await clock.advance(1000);
}

test('expires each offset of a group without members on its own, and then the group', async () => {
  const rig = await Rig.open(BRIEF);
  const { group } = rig;
  await group.commit('t', 1);
  await sweepAfter(rig, 59);
  await group.commit('t', 2, { partition: 1 });
  expect(await group.offsets()).toEqual({ 't-0': 1, 't-1': 2 });
  await sweepAfter(rig, 1);
  expect(await group.offsets()).toEqual({ 't-1': 2 });
  await sweepAfter(rig, 59);
  await rig.kill();
  expect(await group.listed()).toBeUndefined();
});

test('expires no offset while deletion is on hold', async () => {
  const rig = await Rig.open(BRIEF);
  const hold = (value: string) => {
    const resources = [{ resourceType: 4, resourceName: '', configs: [{ name: 'klamm.deletion.hold', value }] }];
    return rig.broker.send(IncrementalAlterConfigs, 1, { resources });
  };
  await rig.group.commit('t', 1);
  await hold('true');
  await sweepAfter(rig, 600);
  expect(await rig.group.offsets()).toEqual({ 't-0': 1 });
  await hold('false');
  await sweepAfter(rig, 1);
  expect(await rig.group.offsets()).toEqual({});
});

test.each([
  ['the streams protocol', 17],
  ['a kind that is yet to come', 99],
])('never expires the offsets of a group of %s, unless Kafka had deleted it', async (_, type) => {
  const rig = await Rig.open(BRIEF);
  const [kept, deleted] = [rig.groupNamed('k'), rig.groupNamed('d')];
  for (const group of [kept, deleted]) await group.commit('t', 1);
  const keyOf = (recordType: number, id: string) => Buffer.of(0, recordType, 0, 1, id.charCodeAt(0));
  const log = await rig.broker.node.broker.groups.run('g', (shard) => shard.log);
  await log.append([
    ...['k', 'd'].flatMap((id) => [type, 19].map((each) => ({ key: keyOf(each, id), value: Buffer.alloc(2) }))),
    ...[keyOf(19, 'k'), keyOf(19, 'd'), keyOf(type, 'd')].map((key) => ({ key, value: null })),
  ]);
  await rig.restart();
  await sweepAfter(rig, 6000);
  expect([await kept.offsets(), await deleted.offsets()]).toEqual([{ 't-0': 1 }, {}]);
});

test('names a streams group at the start, until its application has gone on as a classic group', async () => {
  const rig = await Rig.open(BRIEF);
  const { group } = rig;
  await group.commit('t', 1);
  const log = await rig.broker.node.broker.groups.run('g', (shard) => shard.log);
  const [ofGroup, ofMember] = ['000167', '00016700016d'];
  const keys = [`0011${ofGroup}`, `0013${ofMember}`];
  await log.append(keys.map((hex) => ({ key: Buffer.from(hex, 'hex'), value: Buffer.alloc(2) })));
  await rig.kill();
  await rig.clock.advance(1000);
  expect(rig.broker.complaints).toContainEqual(expect.stringContaining('The group "g" uses the streams protocol'));
  const apply = vi.spyOn(await rig.broker.node.broker.groups.run('g', (shard) => shard), 'applyRecords');
  await group.lead();
  // Kafka 4.4 does not load the partition without all of these, in this order.
  expect(apply.mock.calls[0][0].map(({ key, value }) => [key.toString('hex'), value === null])).toEqual([
    ...['0016', '0015', '0013'].map((type) => [type + ofMember, true]),
    ...['0014', '0017', '0011'].map((type) => [type + ofGroup, true]),
    [`0002${ofGroup}`, false],
  ]);
  await rig.kill();
  expect(await group.offsets()).toEqual({ 't-0': 1 });
  expect(rig.broker.complaints.join()).not.toContain('streams');
});

test("counts a classic group's retention from when it became empty, across a restart", async () => {
  const rig = await Rig.open(BRIEF);
  const { group } = rig;
  const member = await group.lead();
  await group.commit('t', 1, { by: member });
  await sweepAfter(rig, 600);
  await group.leave([member]);
  await rig.restart();
  await sweepAfter(rig, 59);
  expect(await group.offsets()).toEqual({ 't-0': 1 });
  await sweepAfter(rig, 1);
  expect(await group.listed()).toBeUndefined();
});

test.each(['classic', 'consumer'])('expires only unsubscribed topics in a %s group with members', async (type) => {
  const rig = await Rig.open(BRIEF);
  const { group } = rig;
  await rig.broker.createTopic('dropped');
  await group.commit('t', 1);
  await group.commit('dropped', 2);
  await (type === 'classic' ? group.lead(consumerOf('t')) : group.enter('a', null, { subscribedTopicRegex: 't' }));
  await sweepAfter(rig, 600);
  expect(await group.offsets()).toEqual({ 't-0': 1 });
});

test("follows an old client's own retention, and spares an offset that a transaction is replacing", async () => {
  const rig = await Rig.open(BRIEF);
  const { group } = rig;
  const topics = [{ name: 't', partitions: [0, 1].map((partitionIndex) => ({ partitionIndex, committedOffset: 1 })) }];
  await rig.broker.send(OffsetCommit, 2, { groupId: 'g', retentionTimeMs: MINUTE_MS, topics });
  await (await OffsetTransactions.start(group, 'p')).commit('t', 2);
  await rig.restart();
  await sweepAfter(rig, 1);
  expect(await group.offsets()).toEqual({ 't-0': 1 });
});

test('drops the offsets of a topic that was deleted and made again while they could not be removed', async () => {
  const rig = await Rig.open();
  await rig.group.commit('t', 1);
  await rig.broker.node.broker.groups.close();
  await rig.broker.deleteTopic('t');
  await rig.broker.createTopic('t');
  await rig.kill();
  expect(await rig.group.offsets()).toEqual({});
});

test('starts afresh when its topic is deleted', async () => {
  const { group, broker } = await Rig.open();
  const member = await group.lead();
  await group.commit('t', 1, { by: member });
  await broker.deleteTopic(OFFSETS_TOPIC);
  expect(await group.heartbeat(member)).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
  await group.ready();
  expect([await group.heartbeat(member), await group.offsets()]).toEqual([ErrorCode.UNKNOWN_MEMBER_ID, {}]);
});

test('skips the records of other kinds of group in silence, and damaged ones with a warning', async () => {
  const rig = await Rig.open();
  const log = await rig.broker.node.broker.groups.run('g', (shard) => shard.log);
  const keys = ['0063000167', '0011000167', '0001ff'].map((hex) => Buffer.from(hex, 'hex'));
  await log.append(keys.map((key) => ({ key, value: Buffer.alloc(8) })));
  await rig.group.commit('t', 1);
  await rig.kill();
  expect(await rig.group.offsets()).toEqual({ 't-0': 1 });
  expect(rig.broker.complaints.filter((line) => line.includes('skipping'))).toEqual([
    expect.stringContaining('offset 2'),
  ]);
});

test.each(seedsToRun(5))(
  'the latest commit that counts wins, through compaction and kills, with seed %i',
  async (seed) => {
    const random = seededRandom(seed);
    const rig = await Rig.open(QUICK_CLEANER, seed);
    const { group } = rig;
    await rig.compactEagerly();
    const producers = [await OffsetTransactions.start(group, 'new'), await OffsetTransactions.start(group, 'old', 3)];
    /** Offsets are step numbers, so of those that count the greatest is the latest. */
    let written: { partition: number; offset: number; openIn?: OffsetTransactions }[] = [];
    const open = new Set<OffsetTransactions>();

    for (let offset = 0; offset < 150; offset++) {
      const [partition, producer, roll] = [random.below(3), random.pick(producers), random.below(20)];
      if (roll < 3 || offset === 0) {
        expect(await group.commit('t', offset, { partition })).toBe(0);
        written.push({ partition, offset });
      } else if (roll < 8) {
        expect(await producer.commit('t', offset, {}, partition)).toBe(0);
        written.push({ partition, offset, openIn: producer });
        open.add(producer);
      } else if (roll < 14 && open.delete(producer)) {
        const commits = random.chance(0.6);
        await producer.end(commits, { isAlone: false });
        written = written.filter(({ openIn }) => commits || openIn !== producer);
        for (const each of written) if (each.openIn === producer) each.openIn = undefined;
      } else if (roll === 14) {
        const topics = [{ name: 't', partitions: [{ partitionIndex: partition }] }];
        await rig.broker.send(OffsetDelete, 0, { groupId: 'g', topics });
        written = written.filter((each) => each.partition !== partition);
      } else if (roll === 15) {
        await rig.kill();
      }
      await rig.clock.advance(700);

      const counted = written.filter(({ openIn }) => !openIn);
      const latest = Object.fromEntries(counted.map((each) => [`t-${each.partition}`, each.offset]));
      expect(await group.offsets()).toEqual(latest);
      for (const each of written)
        if (each.openIn && `t-${each.partition}` in latest) latest[`t-${each.partition}`] = 'unstable';
      expect(await group.offsets({ requireStable: true })).toEqual(latest);
    }
    expect(await rig.isCompacted()).toBe(true);
  },
);
