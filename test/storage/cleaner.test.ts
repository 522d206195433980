import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { Time } from '../support/broker-requests.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { CACHING, fileOf, namesIn, offsetMarkIn, stallSyncs, startOn, startWithTopic, stop } from './support.ts';

const BACKOFF_MS = 15_000;
const COMPACTED = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 };

/** Each batch gets a closed segment. */
async function write(broker: MemoryBroker, topic: string, ...batches: string[]) {
  for (const shorthand of batches) {
    await broker.append(topic, batchOf(shorthand));
    broker.stored(topic).log.roll();
  }
}

async function startWithTopics(topics: string[], settings = {}) {
  const broker = await MemoryBroker.open(testMachine(), settings);
  for (const topic of topics) await broker.createTopic(topic, COMPACTED);
  await broker.machine.clock.advance(1);
  return broker;
}

const cleanedTopics = ({ machine }: MemoryBroker) =>
  machine.logged.flatMap(({ message }) => /^\/data\/(\w+)-0: cleaned/.exec(message)?.[1] ?? []);

test('an uncleanable partition is counted, keeps its cause, stops no other, and is tried again', async () => {
  const broker = await startWithTopics(['t', 'u']);
  const { disk, clock, logged } = broker.machine;
  for (const topic of ['t', 'u']) await write(broker, topic, 'a=1', 'a=2');
  const sound = readFile(disk, fileOf(0, '.log'));
  writeFile(disk, fileOf(0, '.log'), Buffer.from(sound).fill('x', sound.length - 2));
  await clock.advance(3 * BACKOFF_MS);
  expect(broker.stored('t').cleaningFailure).toMatchObject({ count: 2, cause: expect.stringContaining('checksum') });
  expect(logged.findLast(({ level }) => level === 'error')).toMatchObject({ uncleanablePartitions: 1 });
  expect(await readShorthand(broker, 'u')).toBe('1:a=2');
  expect(namesIn(disk, '/data/t-0').filter((name) => name.endsWith('.cleaned'))).toEqual([]);
  writeFile(disk, fileOf(0, '.log'), sound);
  await clock.advance(3 * BACKOFF_MS);
  expect(broker.stored('t').cleaningFailure).toBeUndefined();
  expect(await readShorthand(broker, 't')).toBe('1:a=2');
});

test('an older value stays until the newer one has reached the disk', async () => {
  const broker = await startWithTopics(['t']);
  await broker.configure('t', CACHING);
  const { disk, clock } = broker.machine;
  await write(broker, 't', 'a=1');
  await clock.advance(1);
  stallSyncs(disk, /01\.log$/);
  await write(broker, 't', 'a=2');
  await clock.advance(2 * BACKOFF_MS);
  expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a=2');
});

test('a log is marked as cleaned before the first swap, so its gaps never pass for a loss', async () => {
  const broker = await startWithTopic(COMPACTED, { 'log.cleaner.enable': false });
  await write(broker, 't', 'k=1', 'k=2');
  const { disk } = broker.machine;
  const marksAtSwaps: string[] = [];
  disk.before = (operation, path) => {
    if (operation === 'rename' && path.endsWith('.log.cleaned')) marksAtSwaps.push(offsetMarkIn(disk));
  };
  await broker.node.broker.storage.compact(broker.stored('t'));
  expect(marksAtSwaps[0]).toBe('/data/t-0/klamm-start-0-cleaned-0-purged-2');
});

test('the dirtiest log is cleaned first', async () => {
  const dirtySegments = { some: 2, most: 3, least: 1 };
  const broker = await startWithTopics(Object.keys(dirtySegments));
  for (const topic of Object.keys(dirtySegments)) await write(broker, topic, 'a=1');
  await broker.machine.clock.advance(BACKOFF_MS);
  for (const [topic, count] of Object.entries(dirtySegments)) await write(broker, topic, ...Array(count).fill('a=2'));
  await broker.machine.clock.advance(BACKOFF_MS);
  expect(cleanedTopics(broker).slice(3)).toEqual(['most', 'some', 'least']);
});

test.each([1, 2])('log.cleaner.threads=%i runs that many passes at a time', async (threads) => {
  const broker = await startWithTopics(['t', 'u', 'v'], { 'log.cleaner.threads': threads });
  const { clock, workers } = broker.machine;
  const { run } = workers;
  let [running, most] = [0, 0];
  workers.run = async (job, ...rest) => {
    if (job.name !== 'clean') return run(job, ...rest);
    most = Math.max(most, ++running);
    await clock.sleep(100);
    return run(job, ...rest).finally(() => running--);
  };
  for (const topic of ['t', 'u', 'v']) await write(broker, topic, 'a=1', 'a=2');
  await clock.advance(BACKOFF_MS + 1000);
  expect([most, cleanedTopics(broker).length]).toEqual([threads, 3]);
});

test('max.compaction.lag.ms is a deadline on a quiet topic, for values and then for tombstones', async () => {
  const settings = { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 4000, 'delete.retention.ms': 2000 };
  const broker = await startWithTopic(settings);
  const { clock } = broker.machine;
  await clock.advance(123);
  await broker.append('t', batchOf('a=secret b=1 a', clock.wallMs()));
  await clock.advance(4000);
  expect(await readShorthand(broker, 't')).toBe('0:a=secret 1:b=1 2:a');
  await clock.advance(1);
  expect(await readShorthand(broker, 't')).toBe('1:b=1 2:a');
  await clock.advance(2000);
  expect(await readShorthand(broker, 't')).toBe('1:b=1');
});

test('a record stamped in the future does not put off the deadline, nor do later writes', async () => {
  const broker = await startWithTopic({ 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 4000 });
  const { clock } = broker.machine;
  await broker.append('t', batchOf('future=1', clock.wallMs() + 1_800_000));
  await broker.append('t', batchOf('a=secret a', clock.wallMs()));
  await clock.advance(3000);
  await broker.append('t', batchOf('b=1', clock.wallMs()));
  await clock.advance(1001);
  expect(await readShorthand(broker, 't')).toBe('0:future=1 2:a 3:b=1');
});

test('records that are stamped long ago share one pass, at the deadline of the first to arrive', async () => {
  const broker = await startWithTopic({ 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 4000 });
  const { clock } = broker.machine;
  for (const value of [1, 2, 3, 4]) {
    await broker.append('t', batchOf(`a=${value}`, 1000));
    await clock.advance(1000);
  }
  expect(await readShorthand(broker, 't')).toBe('0:a=1 1:a=2 2:a=3 3:a=4');
  await clock.advance(1);
  expect(await readShorthand(broker, 't')).toBe('3:a=4');
});

test('many partitions that fall due together all meet the deadline', async () => {
  const broker = await startWithTopic();
  const { clock } = broker.machine;
  const topics = Array.from({ length: 40 }, (_, index) => `many-${index}`);
  for (const topic of topics) {
    await broker.createTopic(topic, { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 4000 });
    await broker.append(topic, batchOf('a=1 a=2', clock.wallMs()));
  }
  await clock.advance(4001);
  for (const topic of topics) expect(await readShorthand(broker, topic)).toBe('1:a=2');
});

test('a due tombstone goes after a restart too', async () => {
  const first = await startWithTopic({ ...COMPACTED, 'max.compaction.lag.ms': 1000, 'delete.retention.ms': 60_000 });
  await write(first, 't', 'a=1 b=1 a');
  await first.machine.clock.advance(1000);
  const broker = await startOn(await stop(first));
  expect(await readShorthand(broker, 't')).toBe('1:b=1 2:a');
  await broker.machine.clock.advance(61_000);
  expect(await readShorthand(broker, 't')).toBe('1:b=1');
});

test('the newest record is found when the cleaner has emptied a newer batch', async () => {
  const broker = await startWithTopic(COMPACTED);
  await broker.append('t', batchOf('a=1', 900, { producerId: 7, producerEpoch: 0, baseSequence: 0 }));
  await broker.append('t', batchOf('a=2 b=1', [100, 200]));
  broker.stored('t').log.roll();
  await broker.machine.clock.advance(BACKOFF_MS);
  expect(await broker.listOffset('t', Time.maxTimestamp)).toMatchObject({ offset: 2, timestamp: 200 });
});

test('passes over many logs do not each visit every other log', async () => {
  const topics = Array.from({ length: 60 }, (_, index) => `t${index}`);
  const broker = await startWithTopics(topics, { 'log.cleaner.dedupe.buffer.size': 1_100_000 });
  await broker.createTopic('idle');
  for (const topic of topics) await write(broker, topic, 'a=1', 'a=2');
  let visits = 0;
  Object.defineProperty(broker.stored('idle'), 'purgedOffset', { get: () => 0 * visits++ });
  await broker.machine.clock.advance(BACKOFF_MS + 1000);
  expect(new Set(cleanedTopics(broker)).size).toBe(topics.length);
  expect(visits).toBeLessThan(topics.length / 3);
  const checkpoint = readFile(broker.machine.disk, '/data/cleaner-offset-checkpoint').toString();
  expect(checkpoint.match(/^t\d+ 0 2$/gm)).toHaveLength(topics.length);
});
