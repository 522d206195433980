import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { GroupRequests } from '../groups/requests.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { COMPACTED, consumerOf, PATIENT, producerOf, recordsOf, shorthandIn, start, wireTo } from './support.ts';

const DAY_MS = 86_400_000;

test('a jump expires, compacts and removes tombstones, and what a client writes afterwards is new', async () => {
  const broker = await start({ topics: { plain: {}, compacted: COMPACTED, kept: { config: { 'retention.ms': -1 } } } });
  const producer = await producerOf(broker, { idempotent: true });
  const send = (shorthand: string) =>
    producer.sendBatch({
      topicMessages: ['plain', 'compacted', 'kept'].map((topic) => ({ topic, messages: recordsOf(shorthand) })),
    });
  const contents = () => Promise.all(['plain', 'compacted', 'kept'].map((topic) => shorthandIn(broker, topic)));
  await send('a=1 b=1 a=2 b');
  await broker.advanceTime('8d');
  expect(await contents()).toEqual(['', 'a=2', 'a=1 b=1 a=2 b']);
  await send('a');
  await broker.advanceTime('23h');
  expect(await contents()).toEqual(['a', 'a', 'a=1 b=1 a=2 b a']);
  await broker.advanceTime('1h');
  expect(await contents()).toEqual(['a', '', 'a=1 b=1 a=2 b a']);
  expect(await (await wireTo(broker)).startOffset('plain')).toBe(4);
});

test('a group keeps its members and offsets through a jump, and an open transaction its records', async () => {
  const broker = await start({ topics: { t: { records: recordsOf('a=1') } } });
  const { consumer, seen } = await consumerOf(broker, 'g', 't');
  await broker.waitForGroup('g', PATIENT);
  const { members } = await consumer.describeGroup();
  const producer = await producerOf(broker, { transactionalId: 'x', idempotent: true, maxInFlightRequests: 1 });
  const transaction = await producer.transaction();
  await transaction.send({ topic: 't', messages: recordsOf('b=2') });
  await broker.advanceTime('400d');
  await transaction.send({ topic: 't', messages: recordsOf('c=3') });
  await transaction.commit();
  expect(await shorthandIn(broker, 't')).toBe('b=2 c=3');
  await broker.waitForGroup('g', PATIENT);
  expect(seen).toEqual(['1', '2', '3']);
  expect((await consumer.describeGroup()).members).toEqual(members);
  await broker.advanceTime('8d');
  expect(await shorthandIn(broker, 't')).toBe('');
});

test('ages outlast a restart, and not a reset', async () => {
  const broker = await start({
    topics: { t: { records: recordsOf('a=1') }, c: { ...COMPACTED, records: recordsOf('a=1 a') } },
  });
  const contents = async () => [await shorthandIn(broker, 't'), await shorthandIn(broker, 'c')];
  await broker.advanceTime('20h');
  await broker.restart();
  await broker.advanceTime('3h');
  expect(await contents()).toEqual(['a=1', 'a']);
  await broker.advanceTime('6d2h');
  expect(await contents()).toEqual(['', '']);
  await broker.reset();
  await broker.advanceTime('23h');
  expect(await contents()).toEqual(['a=1', 'a']);
});

test('compacting cleans every partition at once, and keeps tombstones', async () => {
  const broker = await start({ topics: { c: { ...COMPACTED, partitions: 40 } } });
  const keys = Array.from({ length: 200 }, (_, key) => `${key}`);
  await broker.produce('c', recordsOf(keys.map((key) => `${key}=old ${key}=new`).join(' ')));
  await broker.produce('c', recordsOf('7'));
  await broker.compact('c');
  const expected = keys.map((key) => (key === '7' ? key : `${key}=new`)).sort();
  expect((await shorthandIn(broker, 'c')).split(' ').sort()).toEqual(expected);
  await broker.advanceTime('1d');
  expect(await broker.read('c')).toHaveLength(199);
});

test('the cleaner merges across jumps as in production, and records still expire jump by jump', async () => {
  const broker = await start({ topics: { t: { config: { 'cleanup.policy': 'compact,delete' } } } });
  for (const shorthand of ['cold=1', 'a=1', 'a=2']) {
    await broker.produce('t', recordsOf(shorthand));
    await broker.advanceTime('2d');
  }
  expect(readdirSync(`${broker.directory}/t-0`).filter((name) => name.endsWith('.log'))).toHaveLength(2);
  expect(await shorthandIn(broker, 't')).toBe('cold=1 a=2');
  await broker.advanceTime('1d');
  expect(await shorthandIn(broker, 't')).toBe('a=2');
});

test.each(['delete', 'compact'])('a jump applies a maximum age under %s, to the bytes too', async (policy) => {
  const config = { 'cleanup.policy': policy, 'retention.ms': -1, 'klamm.retention.max.ms': 30 * DAY_MS };
  const broker = await start({ topics: { t: { config } } });
  const dir = `${broker.directory}/t-0`;
  const onDisk = () =>
    readdirSync(dir).flatMap((name) => readFileSync(`${dir}/${name}`, 'latin1').match(/<\w+>/g) ?? []);
  await broker.produce('t', [
    { key: 'a', value: '<young>' },
    { key: 'b', value: '<old>', timestamp: Date.now() - 20 * DAY_MS },
    { key: 'c', value: '<ahead>', timestamp: Date.now() + 1_800_000 },
  ]);
  await broker.advanceTime('9d23h');
  expect(await shorthandIn(broker, 't')).toBe('a=<young> b=<old> c=<ahead>');
  await broker.produce('t', recordsOf('d=<later>'));
  await broker.advanceTime('1h');
  expect(await shorthandIn(broker, 't')).toBe('a=<young> c=<ahead> d=<later>');
  expect(onDisk()).toEqual(['<young>', '<ahead>', '<later>']);
  await broker.restart();
  await broker.advanceTime('20d1s');
  expect([await shorthandIn(broker, 't'), ...onDisk()]).toEqual(['d=<later>', '<later>']);
  await broker.advanceTime('10d');
  expect([await shorthandIn(broker, 't'), ...onDisk()]).toEqual(['']);
});

test('a jump waits for groups, with segments and tombstones, but not beyond a maximum age', async () => {
  const waiting = { 'klamm.retention.groups': 'g' };
  const topics = {
    t: { config: waiting, records: recordsOf('a=1 a') },
    c: { config: { ...waiting, 'cleanup.policy': 'compact' }, records: recordsOf('a=1 a') },
    capped: { config: { ...waiting, 'klamm.retention.max.ms': 30 * DAY_MS }, records: recordsOf('a=1 a') },
  };
  const broker = await start({ topics });
  const contents = () => Promise.all(Object.keys(topics).map((topic) => shorthandIn(broker, topic)));
  await broker.advanceTime('29d');
  expect(await contents()).toEqual(['a=1 a', 'a', 'a=1 a']);
  await broker.advanceTime('1d');
  expect(await contents()).toEqual(['a=1 a', 'a', '']);
  const group = await new GroupRequests(await wireTo(broker), 'g').ready();
  for (const topic of ['t', 'c']) await group.commit(topic, 2);
  await broker.advanceTime(0);
  expect(await contents()).toEqual(['', '', '']);
});

test.each([{}, { 'min.compaction.lag.ms': DAY_MS }, { 'remote.copy.lag.ms': DAY_MS, 'local.retention.ms': DAY_MS }])(
  'one jump compacts the remote tier and removes its tombstones, with %j',
  async (more) => {
    const store = temporaryDir();
    const config = { 'remote.log.storage.system.enable': true, 'klamm.remote.url': `file://${store}` };
    const tiered = { 'remote.storage.enable': true, 'local.retention.ms': 1000, 'cleanup.policy': 'compact', ...more };
    const broker = await start({ config, topics: { t: { config: tiered, records: recordsOf('a=<1> b=<2> c=<3>') } } });
    const inStore = () =>
      readdirSync(store, { recursive: true, encoding: 'utf8' })
        .filter((name) => name.endsWith('.log'))
        .flatMap((name) => readFileSync(`${store}/${name}`, 'latin1').match(/<\d>/g) ?? []);
    await broker.advanceTime('2d');
    expect(inStore()).toEqual(['<1>', '<2>', '<3>']);
    await broker.produce('t', recordsOf('a=<4> b'));
    await broker.advanceTime('3d');
    expect(await shorthandIn(broker, 't')).toBe('c=<3> a=<4>');
    expect(inStore().sort()).toEqual(['<3>', '<4>']);
  },
);

test('a jump applies a maximum age in the remote tier', async () => {
  const store = temporaryDir();
  const config = { 'remote.log.storage.system.enable': true, 'klamm.remote.url': `file://${store}` };
  const tiered = { 'remote.storage.enable': true, 'local.retention.ms': 1000, 'klamm.retention.max.ms': 5 * DAY_MS };
  const records = [{ value: '<young>' }, { value: '<old>', timestamp: Date.now() - 3 * DAY_MS }];
  const broker = await start({ config, topics: { t: { config: tiered, records } } });
  const inStore = () =>
    readdirSync(store, { recursive: true, encoding: 'utf8' })
      .filter((name) => name.endsWith('.log'))
      .flatMap((name) => readFileSync(`${store}/${name}`, 'latin1').match(/<\w+>/g) ?? []);
  await broker.advanceTime('1d');
  expect(inStore()).toEqual(['<young>', '<old>']);
  await broker.advanceTime('1d');
  expect(await broker.read('t')).toHaveLength(1);
  await broker.advanceTime('72m');
  expect(inStore()).toEqual(['<young>']);
  await broker.advanceTime('3d');
  expect([inStore(), await broker.read('t')]).toEqual([[], []]);
});

test('with the cleaner turned off, only compacting on request cleans', async () => {
  const topics = { c: { ...COMPACTED, records: recordsOf('a=1 a=2') } };
  const broker = await start({ topics, config: { 'log.cleaner.enable': false } });
  await broker.advanceTime('8d');
  expect(await shorthandIn(broker, 'c')).toBe('a=1 a=2');
  await broker.compact('c');
  expect(await shorthandIn(broker, 'c')).toBe('a=2');
});

test('a jump moves records to the remote tier, where they are still read, and later expires them there', async () => {
  const config = { 'remote.log.storage.system.enable': true, 'klamm.remote.url': `file://${temporaryDir()}` };
  const tiered = { 'remote.storage.enable': true, 'local.retention.ms': 3_600_000 };
  const broker = await start({ config, topics: { t: { config: tiered, records: recordsOf('a=1 b=2') } } });
  await broker.advanceTime('2d');
  expect(readdirSync(`${broker.directory}/t-0`).filter((name) => name.endsWith('.log'))).toEqual([
    `${'2'.padStart(20, '0')}.log`,
  ]);
  await broker.produce('t', recordsOf('c=3'));
  await broker.restart();
  expect(await shorthandIn(broker, 't')).toBe('a=1 b=2 c=3');
  await broker.advanceTime('6d');
  expect(await shorthandIn(broker, 't')).toBe('c=3');
});
