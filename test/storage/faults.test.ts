import { describe, expect, test } from 'vitest';
import { withFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { Time } from '../support/broker-requests.ts';
import { settle } from '../support/manual-clock.ts';
import { systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, batchOfSize, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';
import {
  afterPowerLosses,
  age,
  CACHING,
  failWhere,
  fileOf,
  fill,
  MARKER,
  namesIn,
  SMALL_SEGMENTS,
  startOn,
  startWithTopic,
  stop,
} from './support.ts';

const { KAFKA_STORAGE_ERROR, NONE } = ErrorCode;
const RETENTION_CHECK_MS = 300_000;

test('a failed sync of an index leaves no clean marker, even with few descriptors', async () => {
  const broker = await MemoryBroker.open(testMachine(), {}, 8);
  const { disk } = broker.machine;
  for (const topic of ['t', 'u', 'v']) await broker.createTopic(topic, SMALL_SEGMENTS);
  for (const topic of ['t', 'u', 'v']) await fill(broker, 3, { topic });
  failWhere(disk, /^sync .*\/t-0\/.*\.index$/);
  expect((await stop(broker)).stat(MARKER)).toBeUndefined();
});

test('under flush.messages=1, the writes that arrive during one sync share the next', async () => {
  const broker = await startWithTopic({ 'flush.messages': 1 });
  const { disk, clock } = broker.machine;
  await broker.append('t', batchOf('a=0'));
  let [syncs, responses] = [0, 0];
  disk.latency = () => clock.sleep(100);
  disk.before = (operation) => operation === 'sync' && syncs++;
  for (let count = 0; count < 20; count++) {
    void broker.append('t', batchOf('a=1')).then(() => responses++);
    await clock.advance(1);
  }
  expect([responses, (await broker.fetch('t', 0)).highWatermark]).toEqual([0, 1]);
  await clock.advance(100);
  expect(responses).toBe(1);
  await clock.advance(100);
  expect([responses, syncs]).toEqual([20, 2]);
});

test('a search by time goes by the stamps, however far a test has aged the log', async () => {
  const broker = await startWithTopic();
  await fill(broker, 8);
  await age(broker, 500);
  expect((await broker.listOffset('t', 1003)).offset).toBe(3);
  expect((await broker.listOffset('t', Time.maxTimestamp)).offset).toBe(7);
});

describe('flush.ms', () => {
  test('makes a record safe within that time', async () => {
    const broker = await startWithTopic({ ...CACHING, 'flush.ms': 100 });
    const { disk, clock } = broker.machine;
    await broker.append('t', batchOf('a=1'));
    await clock.advance(99);
    expect(broker.stored('t').log.recoveryPoint).toBe(0);
    await clock.advance(1);
    for (const survivor of afterPowerLosses(disk))
      expect(await readShorthand(await startOn(survivor), 't')).toBe('0:a=1');
  });

  test('tries again when there was no descriptor to be had', async () => {
    const broker = await startWithTopic({ ...CACHING, 'flush.ms': 100 });
    const { disk, clock } = broker.machine;
    await broker.append('t', batchOf('a=1'));
    failWhere(disk, /^sync .*leader-epoch/, 'EMFILE');
    await clock.advance(100);
    disk.before = () => {};
    await clock.advance(1000);
    expect(broker.stored('t').log.recoveryPoint).toBe(1);
  });
});

describe('a full disk', () => {
  test('rejects writes, serves reads, deletes what is due, and takes writes when there is room', async () => {
    const broker = await startWithTopic();
    const { disk, clock } = broker.machine;
    await fill(broker, 12);
    await broker.configure('t', { 'retention.bytes': 400 });
    disk.isFull = true;
    expect((await broker.produce('t', batchOf('a=1'))).errorCode).toBe(KAFKA_STORAGE_ERROR);
    expect(await fetchAllBatches(broker, 't')).toHaveLength(12);
    await clock.advance(RETENTION_CHECK_MS);
    expect(namesIn(disk, '/data/t-0').filter((name) => name.includes('.log'))).toEqual(['00000000000000000010.log']);
    disk.isFull = false;
    expect(await broker.append('t', batchOf('a=1'))).toBe(12);
  });

  test('is not said to have room while the batches that it rejects would not fit', async () => {
    const broker = await startWithTopic({});
    const { disk, clock } = broker.machine;
    const [{ health }] = broker.node.broker.storage.directories;
    const isFullWith = async (usableBytes: number, ms = 5000) => {
      disk.space = () => ({ totalBytes: 2 ** 40, usableBytes });
      await clock.advance(ms);
      return health.isFull;
    };
    const reject = async () => {
      disk.isFull = true;
      expect((await broker.produce('t', batchOfSize(500_000))).errorCode).toBe(KAFKA_STORAGE_ERROR);
      disk.isFull = false;
    };
    await reject();
    expect([await isFullWith(200_000), await isFullWith(600_000)]).toEqual([true, false]);
    await reject();
    expect(await isFullWith(200_000, 70_000)).toBe(false);
  });

  test('does not keep an expired active segment whose torn tail has no room to go', async () => {
    const first = await startWithTopic({ 'retention.ms': 1000 });
    await fill(first, 4);
    const disk = first.machine.disk.kill();
    withFile(disk, fileOf(0, '.log'), 'write', (file) => file.truncate(700));
    disk.isFull = true;
    const broker = await startOn(disk);
    expect(await fetchAllBatches(broker, 't')).toHaveLength(3);
    await broker.machine.clock.advance(RETENTION_CHECK_MS);
    expect([await broker.startOffset('t'), await broker.endOffset('t')]).toEqual([3, 3]);
  });

  test('does not keep an expired active segment, though the reserve is spent', async () => {
    const settings = { 'klamm.log.dir.reserve.bytes': 1000 };
    const broker = await startWithTopic({ 'retention.ms': 1000, 'index.interval.bytes': 0 }, settings);
    const { disk, clock } = broker.machine;
    await fill(broker, 4);
    disk.isFull = true;
    await clock.advance(RETENTION_CHECK_MS);
    expect([await broker.startOffset('t'), await broker.endOffset('t')]).toEqual([4, 4]);
    expect(disk.stat(fileOf(0, '.log'))).toBeUndefined();
  });

  test('does not keep a log offline after a stop, where retention could never free it', async () => {
    const first = await startWithTopic({ ...SMALL_SEGMENTS, 'retention.bytes': 1000 });
    await fill(first, 10);
    first.machine.disk.isFull = true;
    await first.produce('t', batchOfSize(200));
    const disk = await stop(first);
    disk.isFull = true;
    const broker = await startOn(disk);
    expect(await fetchAllBatches(broker, 't')).toHaveLength(10);
    await broker.machine.clock.advance(RETENTION_CHECK_MS);
    expect(await broker.startOffset('t')).toBe(5);
    expect((await broker.listOffset('t', 1007)).offset).toBe(7);
    disk.isFull = false;
    await fill(broker, 1);
    const again = await startOn(await stop(broker));
    expect((await again.listOffset('t', 1007)).offset).toBe(7);
    expect(again.complaints).toEqual([]);
  });
});

test('file.delete.delay.ms keeps the files that long, and a read in flight outlasts them', async () => {
  const broker = await startWithTopic({ ...SMALL_SEGMENTS, 'file.delete.delay.ms': 5000 });
  const { disk, clock } = broker.machine;
  await fill(broker, 6);
  const { data } = broker.stored('t').log.segments.first;
  const [pinned, expected] = [data.pin(), (await broker.fetch('t', 0)).records];
  await broker.deleteRecords('t', 5);
  const deleted = () => namesIn(disk, '/data/t-0').filter((name) => name.endsWith('.deleted'));
  await clock.advanceUntil(() => deleted().length > 0, RETENTION_CHECK_MS);
  await clock.advance(4999);
  expect(deleted()).toHaveLength(3);
  await clock.advance(1);
  expect(deleted()).toEqual([]);
  const bytes = Buffer.alloc(1000);
  pinned.read(bytes, 0);
  expect(bytes).toEqual(expected);
  data.unpin();
  await broker.node.close();
  expect(disk.openFiles).toBe(0);
});

describe.each(['EIO', 'ENOSPC', 'EMFILE'])('%s at any operation', (code) => {
  const CONFIGS = { 'log.cleaner.backoff.ms': 100 };
  const TOPIC = { ...SMALL_SEGMENTS, 'cleanup.policy': 'compact', 'flush.messages': 1, 'file.delete.delay.ms': 0 };
  const mayFail = (operation: string) => code !== 'EMFILE' || operation === 'open';

  test.each([1, 5])('loses no acknowledged value when %i fail in a row', async (length) => {
    for (let at = 0, count = Infinity; at < count; at++) {
      const broker = await startWithTopic(TOPIC, CONFIGS);
      const { disk, clock } = broker.machine;
      count = 0;
      disk.before = (operation, path) => {
        if (mayFail(operation) && ++count > at && count <= at + length) throw systemError(code, path);
      };
      const acknowledged: string[] = [];
      for (let step = 0; step < 9; step++) {
        const batch = batchOf(`key${step}=1 shared=${'x'.repeat(200)}`);
        const { errorCode, baseOffset } = await broker.produce('t', batch);
        if (errorCode === NONE) acknowledged.push(`${baseOffset}:key${step}=1`);
        else expect(errorCode).toBe(KAFKA_STORAGE_ERROR);
        await clock.advance(100);
      }
      await broker.node.close().catch(() => {});
      expect(disk.openFiles, `operation ${at}`).toBe(0);
      const again = await startOn(at % 2 ? disk.kill() : disk.losePower(seededRandom(at)));
      await settle();
      const records = (await readShorthand(again, 't')).split(' ');
      expect(records, `operation ${at}`).toEqual(expect.arrayContaining(acknowledged));
      expect(await again.append('t', batchOfSize(200))).toBeGreaterThanOrEqual(2 * acknowledged.length);
    }
  });
});
