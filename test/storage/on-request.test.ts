import { expect, test } from 'vitest';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { age, startWithTopic } from './support.ts';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const COMPACTED = { 'cleanup.policy': 'compact' };

const write = (broker: MemoryBroker, shorthand: string) =>
  broker.append('t', batchOf(shorthand, broker.machine.clock.wallMs()));
const compact = (broker: MemoryBroker) => broker.node.broker.storage.compact(broker.stored('t'));

test('compacting on request takes in the active segment, ignores the dirty ratio, and says what it freed', async () => {
  const broker = await startWithTopic({ ...COMPACTED, 'min.cleanable.dirty.ratio': 0.99 });
  await write(broker, 'a=1 b=1 c=1 d=1 a=2');
  const first = await compact(broker);
  expect(first).toMatchObject({ topic: 't', partition: 0, cleanedUpToOffset: 5, heldBy: undefined });
  expect(first.bytesBefore - first.bytesAfter).toBe(9);
  await write(broker, 'b');
  expect(await compact(broker)).toMatchObject({ tombstonesDueAtMs: broker.machine.clock.wallMs() + DAY });
  expect(await readShorthand(broker, 't')).toBe('2:c=1 3:d=1 4:a=2 5:b');
  broker.machine.clock.jump(DAY);
  expect(await compact(broker)).toMatchObject({ tombstonesDueAtMs: undefined });
  expect(await readShorthand(broker, 't')).toBe('2:c=1 3:d=1 4:a=2');
});

test('compacting on request keeps what the minimum lag protects, and says so', async () => {
  const broker = await startWithTopic({ ...COMPACTED, 'min.compaction.lag.ms': HOUR });
  await write(broker, 'a=1 a=2');
  expect(await compact(broker)).toMatchObject({ heldBy: 'min-lag', cleanedUpToOffset: 0 });
  expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a=2');
});

test('a topic that is not compacted is rejected, and not rolled', async () => {
  const broker = await startWithTopic({});
  await write(broker, 'a=1');
  await expect(compact(broker)).rejects.toMatchObject({ code: 'KLAMM_NOT_COMPACTED' });
  expect(broker.baseOffsets('t')).toEqual([0]);
});

test.each(['delete', 'compact,delete'])(
  'under %s, each record ages by the jumps that came after it',
  async (policy) => {
    const broker = await startWithTopic({ 'cleanup.policy': policy });
    await write(broker, 'a=1');
    await age(broker, 5 * DAY);
    await write(broker, 'b=1');
    await age(broker, 2 * DAY);
    expect(await readShorthand(broker, 't')).toBe('0:a=1 1:b=1');
    await age(broker, 1);
    expect(await readShorthand(broker, 't')).toBe('1:b=1');
    await age(broker, 5 * DAY);
    expect(await readShorthand(broker, 't')).toBe('');
  },
);

test('a tombstone goes after the minimum lag and then its own time, in one jump or in many', async () => {
  for (const strides of [[25 * HOUR - 1], [HOUR / 2, 12 * HOUR, 12.5 * HOUR - 1]]) {
    const broker = await startWithTopic({ ...COMPACTED, 'min.compaction.lag.ms': HOUR });
    await age(broker, 30 * DAY);
    await write(broker, 'a=1 b=1 a');
    for (const strideMs of strides) await age(broker, strideMs);
    expect(await readShorthand(broker, 't')).toBe('1:b=1 2:a');
    await age(broker, 1);
    expect(await readShorthand(broker, 't')).toBe('1:b=1');
  }
});

test('other work that is due runs until it has no more to do, with retention in between', async () => {
  const broker = await startWithTopic({});
  const responses = [true, true, false, false];
  await age(broker, DAY, { catchUp: async () => responses.shift() });
  expect(responses).toEqual([]);
});
