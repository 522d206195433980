// Seeded histories of share consumers, lock timeouts and losses of power, against a model of each record.
import { expect, test } from 'vitest';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf } from '../support/wire-batches.ts';
import { groupAtStart } from './requests.ts';

const [LIMIT, LOCK_MS] = [4, 15_000];
const SETTINGS = {
  'offsets.topic.num.partitions': 1,
  'share.coordinator.state.topic.num.partitions': 1,
  'share.coordinator.snapshot.update.records.per.snapshot': 7,
  'share.coordinator.state.topic.prune.interval.ms': LOCK_MS,
};

async function open(seed: number) {
  const world = { broker: await MemoryBroker.open(testMachine({ seed }), SETTINGS) };
  const send: OutboundConnection['send'] = (api, version, body) => world.broker.send(api, version, body);
  await world.broker.createTopic('t');
  const configs = { 'share.delivery.count.limit': LIMIT, 'share.record.lock.duration.ms': LOCK_MS };
  const { group, readerOn } = await groupAtStart({ send }, 'g', 't', configs);
  const crash = async () => {
    const { disk, random } = world.broker.machine;
    world.broker = await MemoryBroker.open(testMachine({ random, disk: disk.kill(seededRandom(seed)) }), SETTINGS);
  };
  return { world, group, crash, reader: (memberId: string) => readerOn({ send }, memberId) };
}

test.each([1, 2, 3, 4, 5, 6])(
  'each record has one owner, and is delivered until it is finished (seed %i)',
  async (seed) => {
    const random = seededRandom(seed);
    const { below } = random;
    const { world, group, crash, reader } = await open(seed);
    const records: { count: number; owner?: string; isFinished?: boolean }[] = [];
    let readers = ['a', 'b', 'c'].map(reader);
    const release = (isReleased: (record: (typeof records)[number]) => boolean) => {
      for (const record of records.filter((each) => each.owner && isReleased(each)))
        Object.assign(record, { owner: undefined, isFinished: record.count === LIMIT });
    };
    const fetch = async (member: (typeof readers)[number]) => {
      const { responses } = await member.send({ maxRecords: 1 + below(8), shareAcquireMode: below(2) });
      for (const { firstOffset, lastOffset, deliveryCount } of responses[0]?.partitions[0].acquiredRecords ?? []) {
        for (const record of records.slice(firstOffset, lastOffset + 1)) {
          expect([record.owner, Boolean(record.isFinished), record.count + 1]).toEqual([
            undefined,
            false,
            deliveryCount,
          ]);
          Object.assign(record, { owner: member.identity.memberId, count: deliveryCount });
        }
      }
    };
    const acknowledge = async (member: (typeof readers)[number], types: string[]) => {
      const own = [...records.keys()].filter((offset) => records[offset].owner === member.identity.memberId);
      const acks = own.filter(() => random.chance(0.7)).map((offset) => [types[below(types.length)], offset] as const);
      if (acks.length === 0) return;
      expect(await member.acknowledge(acks.map((ack) => ack.join(' ')).join(', '))).toBe(ErrorCode.NONE);
      for (const [type, offset] of acks) {
        if (type === 'release') release((record) => record === records[offset]);
        else Object.assign(records[offset], { owner: undefined, isFinished: true });
      }
    };

    for (let step = 0; step < 300; step++) {
      const [choice, member] = [below(100), readers[below(readers.length)]];
      if (choice < 15) {
        const added = Array.from({ length: 1 + below(6) }, () => ({ count: 0 }));
        await world.broker.append('t', batchOf(added.map(() => 'k=v').join(' '), world.broker.machine.clock.wallMs()));
        records.push(...added);
      } else if (choice < 55) await fetch(member);
      else if (choice < 93) await acknowledge(member, ['accept', 'release', 'release', 'reject']);
      else {
        await (choice < 97 ? world.broker.machine.clock.advance(LOCK_MS) : crash());
        if (choice >= 97) readers = ['a', 'b', 'c'].map(reader);
        release(() => true);
      }
    }
    for (let round = 0; round < 1000 && records.some(({ isFinished }) => !isFinished); round++) {
      for (const member of readers) await fetch(member).then(() => acknowledge(member, ['accept']));
    }
    await fetch(readers[0]);
    expect(records.filter(({ isFinished }) => !isFinished)).toEqual([]);
    await expect.poll(() => group.startIn('t')).toEqual({ startOffset: records.length, lag: 0 });
    await world.broker.node.close();
  },
);

test('pruning empties the state topic of what snapshots have replaced, and an idle group keeps its place', async () => {
  const { world, group, crash, reader } = await open(1);
  await world.broker.append('t', batchOf('a=0 b=1 c=2', world.broker.machine.clock.wallMs()));
  const idle = await groupAtStart(world.broker, 'idle', 't');
  const early = idle.readerOn(world.broker);
  await early.fetch();
  await early.close('accept 1');
  const busy = reader('a');
  await busy.fetch();
  await busy.acknowledge('accept 0-2');
  for (let offset = 3; offset < 600; offset++) {
    await world.broker.append('t', batchOf('k=v', world.broker.machine.clock.wallMs()));
    await busy.fetch();
    await busy.acknowledge(`accept ${offset}`);
  }
  await world.broker.machine.clock.advance(LOCK_MS);
  const { logStartOffset, logEndOffset } = world.broker.stored('__share_group_state').log;
  expect(logEndOffset - logStartOffset).toBe(2);
  await crash();
  expect(await group.startIn('t')).toEqual({ startOffset: 600, lag: 0 });
  expect(await idle.readerOn(world.broker).fetch({ maxRecords: 2 })).toBe('0#2 2#2');
  await world.broker.node.close();
});
