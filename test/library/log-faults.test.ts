import { describe, expect, it, onTestFinished } from 'vitest';
import { openOn } from '../../src/library/log/open.ts';
import type { Log } from '../../src/library/log/types.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { buildBatch } from '../../src/record/build.ts';
import { buildMarker } from '../../src/record/control.ts';
import { Attribute } from '../../src/record/header.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { du } from '../budget/rig.ts';
import { systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';

it.each([1, 2, 3, 4, 5])(
  'keeps what was flushed through a loss of power, and no half of an append (seed %i)',
  async (seed) => {
    const machine = testMachine();
    const log = await openOn(machine, '/data', { 'internal.segment.bytes': 500 });
    const append = async (count: number) => {
      for (let done = 0; done < count; done++) await log.append([{ value: 'first' }, { value: 'second' }]);
    };
    await append(12);
    await log.flush();
    await append(12);
    const again = await openOn(testMachine({ disk: machine.disk.losePower(seededRandom(seed)) }), '/data', {});
    onTestFinished(() => again.close());
    const values: string[] = [];
    for await (const { value } of again.read()) values.push(String(value));
    expect(values.length).toBeGreaterThanOrEqual(24);
    expect(values.join('')).toBe('firstsecond'.repeat(again.endOffset / 2));
  },
);

it.each([false, true])('keeps a deletion through a loss of power, with klamm.write.caching=%s', async (isCached) => {
  const machine = testMachine();
  const log = await openOn(machine, '/data', { 'internal.segment.bytes': 200, 'klamm.write.caching': isCached });
  const appends = [...'abcdef'].map((value) => log.append({ value }));
  expect(await log.deleteBefore(5)).toBe(5);
  expect(await log.deleteBefore(2)).toBe(5);
  await expect(log.read(4).next()).rejects.toMatchObject({ code: 'KLAMM_OFFSET_OUT_OF_RANGE' });
  await Promise.all(appends);

  const after = testMachine({ disk: machine.disk.losePower(seededRandom(1)) });
  const again = await openOn(after, '/data', {});
  onTestFinished(() => again.close());
  expect([again.startOffset, String((await again.read().next()).value.value)]).toEqual([5, 'f']);
  await after.clock.advance(2000);
  expect(after.disk.stat(pathOf('/data/log-0', 0, '.log'))).toBeUndefined();
  expect(await again.deleteBefore(again.endOffset)).toBe(6);
  expect(await again.append({ value: 'g' })).toBe(6);
});

describe('a maximum age', () => {
  const CONFIG = { 'klamm.retention.max.ms': 60_000 };
  const valuesOf = async (log: Log) => {
    const values: string[] = [];
    for await (const { value } of log.read()) values.push(String(value));
    return values;
  };
  const isOnDisk = ({ disk }: ReturnType<typeof testMachine>, text: string) =>
    disk.list('/data/log-0').some(({ name }) => readFile(disk, `/data/log-0/${name}`)?.includes(text));

  it('holds while the log is idle, also for an old record behind a younger one', async () => {
    const machine = testMachine();
    const log = await openOn(machine, '/data', CONFIG);
    onTestFinished(() => log.close());
    await log.append([{ value: 'younger' }, { value: 'older', timestamp: machine.clock.wallMs() - 30_000 }]);
    await machine.clock.advance(30_000);
    expect(await valuesOf(log)).toEqual(['younger', 'older']);
    await machine.clock.advance(1);
    expect(await valuesOf(log)).toEqual(['younger']);
    await machine.clock.advance(5000);
    expect([isOnDisk(machine, 'older'), isOnDisk(machine, 'younger')]).toEqual([false, true]);
    await machine.clock.advance(30_000);
    expect([log.startOffset, isOnDisk(machine, 'younger')]).toEqual([2, false]);
  });

  it('has removed what is due when the log has opened', async () => {
    const machine = testMachine();
    const log = await openOn(machine, '/data', {});
    await log.append({ value: 'older' });
    machine.clock.jump(40_000);
    await log.append({ value: 'younger' });
    await log.close();
    machine.clock.jump(40_000);
    const again = await openOn(machine, '/data', CONFIG);
    onTestFinished(() => again.close());
    expect([again.startOffset, isOnDisk(machine, 'older')]).toEqual([1, false]);
    expect(await valuesOf(again)).toEqual(['younger']);
  });
});

describe('a budget', () => {
  const MAX_BYTES = 2 << 20;
  const value = Buffer.alloc(30_000);
  /** The budget's rounds need the clock. */
  async function settle<T>({ clock }: ReturnType<typeof testMachine>, work: Promise<T>): Promise<T> {
    let isDone = false;
    const ended = Promise.allSettled([work]).then(() => (isDone = true));
    for (let round = 0; round < 5000 && !isDone; round++) await clock.advance(10);
    return ended.then(() => work);
  }

  it('is kept under appends that do not wait for each other, which stay in order', async () => {
    const machine = testMachine();
    const log = await openOn(machine, '/data', { 'klamm.log.dir.max.bytes': MAX_BYTES });
    let peakBytes = 0;
    machine.disk.before = (operation) => {
      if (operation === 'remove') peakBytes = Math.max(peakBytes, du(machine.disk, '/data'));
    };
    const appends = Array.from({ length: 200 }, () => log.append({ value }));
    expect(await settle(machine, Promise.all(appends))).toEqual([...appends.keys()]);
    expect(log.startOffset).toBeGreaterThan(130);
    expect(peakBytes / MAX_BYTES).toBeCloseTo(1, 1);
    await log.close();
  });

  it('rejects appends to a log that it may not trim', async () => {
    const machine = testMachine();
    const log = await openOn(machine, '/data', { 'klamm.log.dir.max.bytes': MAX_BYTES, 'cleanup.policy': 'compact' });
    const appends = Array.from({ length: 100 }, (_, key) => log.append({ key: `${key}`, value }));
    const outcomes = await settle(machine, Promise.allSettled(appends));
    expect(outcomes.at(-1)).toMatchObject({
      reason: { code: 'KLAMM_DISK_FULL', message: expect.stringContaining('compacted') },
    });
    expect([log.startOffset, log.endOffset]).toEqual([
      0,
      outcomes.filter(({ status }) => status === 'fulfilled').length,
    ]);
    await log.close();
  });
});

it.each(['klamm.log.dir.max.bytes', 'klamm.retention.groups', 'klamm.log.retention.max.ms'])(
  'rejects %s by name',
  async (name) => {
    await expect(openOn(testMachine(), '/data', { [name]: '5000' })).rejects.toMatchObject({
      code: 'KLAMM_BAD_SETTING',
      message: expect.stringContaining(name),
    });
  },
);

it('says why it deletes nothing', async () => {
  const log = await openOn(testMachine(), '/data', { 'cleanup.policy': 'compact' });
  await log.append({ key: 'a', value: '1' });
  for (const offset of [-1, 0.5, '1', undefined])
    await expect(log.deleteBefore(offset as number)).rejects.toMatchObject({ code: 'KLAMM_BAD_ARGUMENT' });
  await expect(log.deleteBefore(2)).rejects.toMatchObject({ code: 'KLAMM_OFFSET_OUT_OF_RANGE' });
  await expect(log.deleteBefore(1)).rejects.toThrow(/KLAMM_WRITE_REFUSED|compact,delete/);
  expect(log.startOffset).toBe(0);
  await log.close();
  await expect(log.deleteBefore(0)).rejects.toMatchObject({ code: 'KLAMM_LOG_CLOSED' });
});

it('rejects records on a full disk, and takes them once there is room', async () => {
  const machine = testMachine();
  const log = await openOn(machine, '/data', {});
  await log.append({ value: 'a' });
  machine.disk.isFull = true;
  await expect(log.append({ value: 'b' })).rejects.toMatchObject({ code: 'KLAMM_DISK_FULL' });
  machine.disk.isFull = false;
  expect(await log.append({ value: 'c' })).toBe(1);
  await log.close();
  expect(machine.disk.openFiles).toBe(0);
});

it.each(['/data/log-0', pathOf('/data/log-0', 2, '.log')])(
  'says that the end is unknown once %s is gone, and what to do',
  async (path) => {
    const machine = testMachine();
    const settings = { 'internal.segment.bytes': 100 };
    const log = await openOn(machine, '/data', settings);
    for (const value of 'abc') await log.append({ value });
    await log.close();
    const disk = machine.disk.kill();
    for (const each of [path, '/data/.kafka_cleanshutdown']) disk.remove(each);
    const appending = openOn(testMachine({ disk }), '/data', settings).then((again) => {
      onTestFinished(() => again.close());
      return again.append({ value: 'd' });
    });
    await expect(appending).rejects.toMatchObject({
      code: 'KLAMM_UNKNOWN_END',
      message: expect.stringContaining('log.dirs=/data'),
    });
  },
);

it('rejects a closing whose sync fails, and lets go of the directory all the same', async () => {
  const machine = testMachine();
  const log = await openOn(machine, '/data', { 'klamm.write.caching': true });
  await log.append({ value: 'a' });
  machine.disk.before = (operation, path) => {
    if (operation === 'sync' && path.endsWith('.log')) throw systemError('EIO', path);
  };
  await expect(log.close()).rejects.toMatchObject({ code: expect.stringMatching(/^KLAMM_\w+_OFFLINE$/) });
  machine.disk.before = () => {};
  await (await openOn(machine, '/data', {})).close();
});

it('leaves out the aborted transactions and the markers that a broker has written', async () => {
  const machine = testMachine();
  await (await openOn(machine, '/data', {})).close();
  const timestamp = machine.clock.wallMs();
  const producer = { producerId: 7, producerEpoch: 0 };
  const batches = [false, true].flatMap((commits, index) => [
    buildBatch([{ value: Buffer.from(`${commits}`), timestamp }], {
      ...producer,
      baseOffset: 2 * index,
      baseSequence: index,
      attributes: Attribute.transactional,
      leaderEpoch: 0,
    }),
    buildMarker({ ...producer, baseOffset: 2 * index + 1, commits, coordinatorEpoch: 0, timestamp, leaderEpoch: 0 }),
  ]);
  writeFile(machine.disk, `/data/log-0/${'0'.repeat(20)}.log`, Buffer.concat(batches));
  machine.disk.remove('/data/.kafka_cleanshutdown');
  const log = await openOn(machine, '/data', {});
  onTestFinished(() => log.close());
  const seen: string[] = [];
  for await (const { offset, value } of log.read()) seen.push(`${offset} ${value}`);
  expect([seen, log.endOffset]).toEqual([['2 true'], 4]);
});

it.each([
  [{}, 0],
  [{ 'retention.ms': 1000 }, 1],
])('goes by the configs %j, and never by those from last time', async (config, startOffset) => {
  const machine = testMachine();
  const policy = { 'cleanup.policy': 'compact,delete' };
  const first = await openOn(machine, '/data', { ...policy, 'retention.ms': 1000 });
  await first.append({ key: 'a', value: 'old' });
  await first.close();
  machine.clock.jump(5000);
  const log = await openOn(machine, '/data', { ...policy, ...config });
  await machine.clock.advance(3000);
  expect(log.startOffset).toBe(startOffset);
  await log.close();
});
