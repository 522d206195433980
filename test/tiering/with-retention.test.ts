// Waiting groups, and reads of what a purge has emptied, in a tiered topic.
import { describe, expect, test } from 'vitest';
import { readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';
import { order, SECRET } from '../erasure/support.ts';
import { GroupRequests } from '../groups/requests.ts';
import { TIERED, type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, splitBatches } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { Rig } from './rig.ts';

const GROUPS = 'klamm.retention.groups';
const settings = {
  ...TIERED,
  'remote.log.manager.task.interval.ms': 1000,
  'log.retention.check.interval.ms': 1000,
  'log.cleaner.backoff.ms': 1000,
  'log.initial.task.delay.ms': 0,
  'log.segment.delete.delay.ms': 0,
  'offsets.topic.num.partitions': 1,
};
const tiered = { 'remote.storage.enable': true, 'local.retention.bytes': 0, 'retention.ms': -1 };

const running = (world: VirtualWorld) => world.brokers.filter(({ isUp }) => isUp);
const startsOf = (world: VirtualWorld) => running(world).map(({ log }) => log.logStartOffset);
const storedOf = (world: VirtualWorld, ...texts: string[]) =>
  texts.filter((text) => world.storeContents().includes(text));

async function writeSegment(world: VirtualWorld, ...batches: (string | Buffer)[]) {
  const leader = await world.leader();
  for (const batch of batches)
    await leader.append('t', typeof batch === 'string' ? batchOf(batch, world.nowMs) : batch);
  for (const { log } of running(world)) log.roll();
  await world.clock.sleep(4000);
}

async function commit(world: VirtualWorld, offset: number) {
  await running(world)[0].broker.groups.topic.ensure();
  await world.when('the commit', async () => {
    const codes = running(world).map(({ client }) => new GroupRequests(client, 'billing').commit('t', offset));
    return (await Promise.all(codes)).includes(0);
  });
  await world.clock.sleep(15_000);
}

describe('waiting groups', () => {
  test.each([{ 'retention.ms': 1000 }, { 'retention.bytes': 0 }])(
    'hold the store against %j and not the disks, under every leader',
    (limit) =>
      withBrokers(
        { count: 3, settings, topic: { ...tiered, ...limit, [GROUPS]: 'billing' } },
        async (world, one, _two, three) => {
          const values = ['alpha', 'bravo', 'charlie', 'delta'];
          await writeSegment(world, 'k=alpha', 'k=bravo');
          await three.stop();
          await writeSegment(world, 'k=charlie');
          await writeSegment(world, 'k=delta');
          expect([startsOf(world), storedOf(world, ...values), one.has('delta')]).toEqual([[0, 0], values, false]);
          await commit(world, 1);
          expect(await one.served()).toBe('0:k=alpha 1:k=bravo 2:k=charlie 3:k=delta');
          await commit(world, 2);
          expect([startsOf(world), storedOf(world, ...values)]).toEqual([[2, 2], values.slice(2)]);

          await three.start();
          await world.when('the ISR', () => one.partition.image.isr.length === 3);
          one.kill();
          await world.clock.sleep(30_000);
          expect(await (await world.leader()).served()).toBe('2:k=charlie 3:k=delta');
          await commit(world, 3);
          await one.start();
          await world.when('the ISR', () => three.partition.image.isr.length === 3);
          await (await world.leader()).stop();
          await world.clock.sleep(30_000);
          expect([startsOf(world), await (await world.leader()).served()]).toEqual([[3, 3], '3:k=delta']);
          await commit(world, 4);
          expect([startsOf(world), storedOf(world, ...values)]).toEqual([[4, 4], []]);
        },
      ),
  );

  test('hold a tombstone in the store under a new leader, and not the value that it deletes', () => {
    const policy = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 0 };
    return withBrokers(
      { count: 3, settings, topic: { ...tiered, ...policy, [GROUPS]: 'billing' } },
      async (world, one) => {
        for (const segment of ['gone=prior', 'gone', 'b=1']) await writeSegment(world, segment);
        await commit(world, 1);
        one.kill();
        await world.leader();
        await one.start();
        await world.clock.sleep(30_000);
        expect(await (await world.leader()).served()).toBe('1:gone 2:b=1');
        await commit(world, 2);
        expect([await (await world.leader()).served(), storedOf(world, 'gone')]).toEqual(['2:b=1', []]);
      },
    );
  });

  test('give way to a maximum age in the store, and are named', () =>
    withBrokers(
      { count: 3, settings, topic: { ...tiered, [GROUPS]: 'billing', 'klamm.retention.max.ms': 60_000 } },
      async (world, one) => {
        await writeSegment(world, 'k=unread');
        await commit(world, 0);
        expect(storedOf(world, 'unread')).toEqual(['unread']);
        await world.clock.sleep(46_000);
        expect([startsOf(world), storedOf(world, 'unread')]).toEqual([[1, 1, 1], []]);
        expect(one.messages).toContain('Group "billing" had not committed past records');
      },
    ));

  test("need not commit past a transaction's marker at the end of a remote segment", async () => {
    const rig = await Rig.withTopic(
      { 'local.retention.bytes': 0, 'retention.bytes': 0, [GROUPS]: 'billing' },
      { 'offsets.topic.num.partitions': 1 },
    );
    const producer = await TransactionalProducer.start(rig.broker, 'one', 'bumping');
    await producer.write('t', 'a=1 b=1', { timestamp: rig.clock.wallMs() });
    await producer.end('commit');
    const group = await new GroupRequests(rig.broker.client, 'billing').ready();
    const { log } = rig.broker.stored('t');
    await group.commit('t', 1);
    await rig.rounds(10);
    expect([log.logStartOffset, log.localLogStartOffset]).toEqual([0, 3]);
    await group.commit('t', 2);
    await rig.rounds(10);
    expect([log.logStartOffset, rig.uploaded]).toEqual([3, []]);
  });
});

describe('reads across emptied remote batches', () => {
  /** Follows a consumer from an offset to the end. Only the last response may be without a record. */
  async function consume(broker: VirtualBroker, fromOffset: number, options: object) {
    const [offsets, endOffset] = [[] as number[], await broker.endOffset('t')];
    for (let offset = fromOffset; offset < endOffset; ) {
      const { errorCode, records } = await broker.fetch('t', offset, { maxWaitMs: 500, ...options });
      const batches = splitBatches(records);
      expect([errorCode, batches.length > 0], `at ${offset}`).toEqual([0, true]);
      const read = batches.flatMap((batch) => (readMarker(batch) ? [] : readRecords(batch).map((each) => each.offset)));
      offsets.push(...read.filter((each) => each >= offset));
      offset = readHeader(batches.at(-1), 0).lastOffset + 1;
      if (read.length === 0) expect(offset).toBe(endOffset);
    }
    return offsets;
  }

  test.each([0, 1, 2, 3, 4, 5])('history %i gives every survivor from every offset, and by time', (seed) => {
    const [random, byAge] = [seededRandom(seed), seed % 2 === 1];
    const topic = { ...tiered, 'local.retention.bytes': 1, ...(byAge && { 'klamm.retention.max.ms': 1_000_000 }) };
    return withBrokers({ count: 3, settings, topic }, async (world, one) => {
      const survivors: { offset: number; timestamp: number }[] = [];
      let endOffset = 0;
      const batchWith = (share: number) => {
        const stays = Array.from({ length: 1 + random.below(3) }, () => random.below(4) < share);
        const timestamps = stays.map((isKept) => world.nowMs - (byAge && !isKept ? 940_000 : 0));
        for (const isKept of stays) {
          if (isKept) survivors.push({ offset: endOffset, timestamp: world.nowMs });
          endOffset++;
        }
        return batchOf(stays.map((isKept) => (isKept ? 'k=1' : `${SECRET}=x`)).join(' '), timestamps);
      };
      for (const share of [4, 0, 0, 1, 2, 0, 1, 0])
        await writeSegment(world, ...Array.from({ length: 1 + random.below(4) }, () => batchWith(share)));
      await one.append('t', batchWith(seed < 2 ? 4 : 0));
      await world.clock.sleep(3000);
      expect([storedOf(world, SECRET), one.log.localLogStartOffset > survivors[0].offset]).toEqual([[SECRET], true]);
      if (!byAge) await order(one);
      await world.when('the purge', () => storedOf(world, SECRET).length === 0, { everyMs: 500 });
      await world.clock.sleep(40_000);

      const check = async (leader: VirtualBroker) => {
        for (let offset = 0; offset < endOffset; offset++) {
          const expected = survivors.flatMap((each) => (each.offset >= offset ? each.offset : []));
          const options = { isolationLevel: offset % 2, maxBytes: random.below(2) ? 1 : 1 << 20 };
          expect(await consume(leader, offset, options)).toEqual(expected);
        }
        for (const { timestamp } of survivors) {
          const next = survivors.find((each) => each.timestamp > timestamp);
          expect((await leader.listOffset('t', timestamp + 1)).offset).toBe(next?.offset ?? -1);
        }
        const newest = survivors.find(({ timestamp }) => timestamp === survivors.at(-1).timestamp);
        expect((await leader.listOffset('t', -3)).offset).toBe(newest.offset);
      };
      await check(one);
      await one.stop();
      const leader = await world.leader();
      await world.when('it to settle', () => leader.partition.leaderState.isSettled);
      await check(leader);
    });
  });
});
