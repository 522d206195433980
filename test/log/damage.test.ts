import { describe, expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { whenReady } from '../../src/platform/disk/not-ready.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readHeader } from '../../src/record/header.ts';
import { forgetChecks } from '../../src/storage/log/checks.ts';
import { readLog } from '../../src/storage/log/read.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import {
  afterPowerLosses,
  CACHING,
  fileOf,
  fill,
  namesIn,
  SMALL_SEGMENTS,
  stallSyncs,
  startOn,
  startWithTopic,
  stop,
} from '../storage/support.ts';
import { Time } from '../support/broker-requests.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, batchOfSize, fetchAllBatches, splitBatches } from '../support/wire-batches.ts';

const { KAFKA_STORAGE_ERROR } = ErrorCode;
const CHECKPOINT_INTERVAL_MS = 60_000;

function flip(disk: MemoryDisk, path: string, position: number, bits = 1) {
  const bytes = readFile(disk, path);
  bytes[position] ^= bits;
  writeFile(disk, path, bytes);
}

const truncate = (disk, path, sizeBytes) => withFile(disk, path, 'write', (file) => file.truncate(sizeBytes));

/** Each offset is fetched for itself. Gives those that are rejected, and checks every byte of the others. */
async function rejectedOffsets(broker: MemoryBroker, batches: Buffer[], order = [...batches.keys()]) {
  const rejected: number[] = [];
  for (const offset of order) {
    const { errorCode, records } = await broker.fetch('t', offset);
    if (errorCode === KAFKA_STORAGE_ERROR) rejected.push(offset);
    else {
      const expected = Buffer.concat(batches.slice(offset)).subarray(0, Math.max(1, records.length));
      expect(records.equals(expected), `the fetch at ${offset}`).toBe(true);
    }
  }
  return rejected.sort((a, b) => a - b);
}

describe.each(['a clean stop', 'a kill'])('damage below the recovery point, after %s', (kind) => {
  /** Segments 0, 5 and 10, with offsets up to 13. */
  async function written(settings = {}) {
    const broker = await startWithTopic({ ...SMALL_SEGMENTS, 'flush.messages': 1, ...settings });
    await fill(broker, 14);
    await broker.machine.clock.advance(CHECKPOINT_INTERVAL_MS);
    const batches = await fetchAllBatches(broker, 't');
    return { batches, disk: kind === 'a kill' ? broker.machine.disk.kill() : await stop(broker) };
  }

  // No checksum covers the leader epoch, in bytes 12 to 15, and no record depends on it.
  const POSITIONS = [0, 5, 7, 8, 10, 11, 16, 17, 22, 26, 42, 50, 60, 61, 199];
  // After a kill the checkpoint vouches for all but the last offset.
  const OFFSETS = [0, 2, 4, 10, 12, ...(kind === 'a kill' ? [] : [13])];

  test.each(OFFSETS)('costs the batch at offset %i alone, whichever byte is hit', async (offset) => {
    for (const [turn, at] of POSITIONS.entries()) {
      const { batches, disk } = await written({ 'index.interval.bytes': [0, 300, 4096][turn % 3] });
      const [path, position] = [fileOf(offset - (offset % 5), '.log'), 200 * (offset % 5)];
      flip(disk, path, position + at, [1, 2, 128][(turn + offset) % 3]);
      const damaged = readFile(disk, path);
      const broker = await startOn(disk);
      const order = turn % 2 ? undefined : [...batches.keys()].reverse();
      expect(await rejectedOffsets(broker, batches, order), `byte ${at}`).toEqual([offset]);
      expect(broker.complaints[0]).toMatch(`${path}, byte ${position}: `);
      expect(broker.complaints[0]).toMatch(`Offset ${offset} cannot be read`);
      expect(await broker.append('t', batchOf('a=1'))).toBe(14);
      const again = await startOn(turn % 2 ? disk.kill() : await stop(broker));
      expect(await rejectedOffsets(again, [...batches, ...splitBatches((await again.fetch('t', 14)).records)])).toEqual(
        [offset],
      );
      expect(readFile(again.machine.disk, path).subarray(0, damaged.length)).toEqual(damaged);
    }
  });

  test('keeps the good batches on either side of a run of zeros, and finds them by time', async () => {
    const { batches, disk } = await written();
    withFile(disk, fileOf(5, '.log'), 'write', (file) => file.write([Buffer.alloc(300)], 250));
    const broker = await startOn(disk);
    expect(await broker.listOffset('t', 1008)).toMatchObject({ errorCode: 0, offset: 8 });
    expect(await broker.listOffset('t', 1011)).toMatchObject({ errorCode: 0, offset: 11 });
    expect(await broker.listOffset('t', Time.maxTimestamp)).toMatchObject({ errorCode: 0, offset: 13 });
    expect((await broker.listOffset('t', 1006)).errorCode).toBe(KAFKA_STORAGE_ERROR);
    expect(await rejectedOffsets(broker, batches)).toEqual([6, 7]);
    expect(broker.complaints[0]).toMatch('Offsets 6 to 7 cannot be read');
  });

  test('is served again once the file has been restored', async () => {
    const { batches, disk } = await written();
    flip(disk, fileOf(10, '.log'), 300);
    const broker = await startOn(disk);
    expect(await rejectedOffsets(broker, batches)).toEqual([11]);
    const stopped = await stop(broker);
    flip(stopped, fileOf(10, '.log'), 300);
    expect(await rejectedOffsets(await startOn(stopped), batches)).toEqual([]);
  });

  test.each([400, 450])('that cuts the last segment at byte %i is reported', async (sizeBytes) => {
    const { disk } = await written();
    truncate(disk, fileOf(10, '.log'), sizeBytes);
    const broker = await startOn(disk);
    expect(broker.complaints[0]).toMatch(/10\.log, byte 400: .*ffsets? 12/);
    // After a kill, nothing tells how much followed the flushed batches.
    const { errorCode, baseOffset } = await broker.produce('t', batchOf('a=1'));
    expect([errorCode, baseOffset]).toEqual(kind === 'a kill' ? [ErrorCode.KAFKA_STORAGE_ERROR, -1] : [0, 14]);
  });
});

test("does not take a batch inside a damaged batch's value for one of the log", async () => {
  const first = await startWithTopic({ 'retention.ms': -1 });
  const inner = batchOf('forged=1');
  inner.writeInt32BE(1, 4);
  await first.append('t', batchOf('a=1'));
  await first.append('t', buildBatch([{ key: null, value: inner, timestamp: 1000 }]));
  await first.append('t', batchOf('a=2'));
  const batches = await fetchAllBatches(first, 't');
  const disk = await stop(first);
  flip(disk, fileOf(0, '.log'), batches[0].length + 30);
  expect(await rejectedOffsets(await startOn(disk), batches)).toEqual([1]);
});

test('in the unflushed tail the log ends at the damage, and the rest is set aside', async () => {
  const first = await startWithTopic();
  await fill(first, 3);
  const disk = first.machine.disk.kill();
  flip(disk, fileOf(0, '.log'), 300);
  const rest = readFile(disk, fileOf(0, '.log')).subarray(200);
  const broker = await startOn(disk);
  expect(await broker.endOffset('t')).toBe(1);
  expect(readFile(disk, '/data/t-0/set-aside/00000000000000000000.log.200.damaged')).toEqual(rest);
  expect(broker.complaints).toEqual([expect.stringMatching(/0\.log, byte 200: the checksum.*ends at offset 1,/)]);
});

test('an epoch file of zeros is rebuilt from the batches', async () => {
  const first = await startWithTopic();
  await fill(first, 3);
  const second = await startOn(await stop(first));
  await fill(second, 4);
  const [disk, path] = [await stop(second), '/data/t-0/leader-epoch-checkpoint'];
  const { entries } = second.stored('t').log.epochs;
  expect(entries.map(({ startOffset }) => startOffset)).toEqual([0, 3]);
  writeFile(disk, path, readFile(disk, path).fill(0));
  const broker = await startOn(disk);
  expect(broker.stored('t').log.epochs.entries.slice(0, 2)).toEqual(entries);
  expect(await fetchAllBatches(broker, 't')).toHaveLength(7);
});

test('a log without records keeps no damaged epoch file, which would stop Kafka', async () => {
  const [disk, path] = [await stop(await startWithTopic()), '/data/t-0/leader-epoch-checkpoint'];
  writeFile(disk, path, '0\n1\x020 0\n');
  const left = readFile(await stop(await startOn(disk)), path);
  expect(left?.toString() ?? '0\n0\n').toMatch(/^0\n\d\n/);
});

test('a loss of power leaves no hole before a later segment', async () => {
  const first = await startWithTopic(SMALL_SEGMENTS, CACHING);
  stallSyncs(first.machine.disk, /t-0/);
  await fill(first, 12);
  const cut = first.machine.disk.kill();
  const survivors = afterPowerLosses(first.machine.disk);
  truncate(cut, fileOf(0, '.log'), 600);
  for (const disk of [cut, ...survivors]) {
    const offsets = (await fetchAllBatches(await startOn(disk), 't')).map((batch) => readHeader(batch, 0).baseOffset);
    expect(offsets).toEqual([...offsets.keys()]);
  }
  expect(namesIn(cut, '/data/t-0/set-aside')).toHaveLength(2);
  expect(namesIn(cut, '/data/t-0').filter((name) => name.includes('.unflushed'))).toEqual([]);
});

describe('bytes from before this start', () => {
  const COUNT = 1000;

  async function restarted() {
    const first = await startWithTopic({ 'retention.ms': -1 });
    const batch = batchOfSize(8000);
    for (let count = 0; count < COUNT / 100; count++) {
      await Promise.all(Array.from({ length: 100 }, () => first.append('t', batch)));
    }
    const broker = await startOn(await stop(first));
    const { workers } = broker.machine;
    const [run, checked] = [workers.run, [] as number[]];
    workers.run = async (job, input, options) => {
      const result = await run(job, input, options);
      if (job.name === 'check-range') checked.push(result.to.position - input.from.position);
      return result;
    };
    return { broker, checkedBytes: () => checked.reduce((sum, bytes) => sum + bytes, 0) };
  }

  test('are checked on a worker, once, and only near where they are read', async () => {
    const { broker, checkedBytes } = await restarted();
    await broker.fetch('t', 500, { maxBytes: 1 });
    expect(checkedBytes()).toBeGreaterThan(0);
    expect(checkedBytes()).toBeLessThan(1_100_000);
    expect(await fetchAllBatches(broker, 't')).toHaveLength(COUNT);
    const once = checkedBytes();
    expect(once).toBeGreaterThanOrEqual(8000 * (COUNT - 4));
    await broker.append('t', batchOfSize(8000));
    expect(await fetchAllBatches(broker, 't')).toHaveLength(COUNT + 1);
    expect(checkedBytes()).toBe(once);
  });
});

describe('a time index that looks right at its ends', () => {
  const NOW = 1_800_000_000_000;

  /** The newest record of segment 0 is in its middle, and the index knows only the second. */
  async function misled(settings = {}) {
    const first = await startWithTopic({ ...SMALL_SEGMENTS, 'segment.ms': 1e15, ...settings });
    for (const time of [10, 20, NOW, 15, 16, 30]) await first.append('t', batchOfSize(200, time));
    const disk = await stop(first);
    writeFile(disk, fileOf(0, '.timeindex'), Buffer.from('000000000000001400000001', 'hex'));
    return startOn(disk, { 'log.initial.task.delay.ms': 0 });
  }

  test.each([25, Time.maxTimestamp])('gives no wrong answer for time %i', async (time) => {
    expect((await (await misled()).listOffset('t', time)).offset).toBe(2);
  });

  test('has no segment deleted', async () => {
    const broker = await misled({ 'retention.ms': 3_600_000 });
    await broker.machine.clock.advance(1000);
    expect(await broker.startOffset('t')).toBe(0);
    expect(broker.complaints).toEqual([expect.stringContaining('Rebuilt the indexes')]);
  });

  test('has no young record compacted', async () => {
    const broker = await misled({ 'min.compaction.lag.ms': 3_600_000 });
    await broker.configure('t', { 'cleanup.policy': 'compact' });
    await broker.machine.clock.advance(60_000);
    expect(await fetchAllBatches(broker, 't')).toHaveLength(6);
    expect(broker.complaints[0]).toMatch('Rebuilt the indexes');
  });
});

test.each(['.index', '.timeindex'])('no flipped bit in a %s gives a wrong answer', async (kind) => {
  const TIMES = [10, 30, 30, 20, 40, 50, 50, 45, 60];
  const first = await startWithTopic();
  for (const time of TIMES) await first.append('t', batchOfSize(200, time));
  const batches = await fetchAllBatches(first, 't');
  const stopped = await stop(first);
  const files = [fileOf(0, kind), fileOf(5, kind)].map((path) => ({ path, ...stopped.stat(path) }));
  for (const { path, sizeBytes } of files) {
    for (let at = 0; at < sizeBytes; at++) {
      for (const bits of at % 4 === 3 ? [1, 2, 3, 16] : [128]) {
        const [disk] = afterPowerLosses(stopped, 1);
        flip(disk, path, at, bits);
        const broker = await startOn(disk);
        for (const time of [60, 50, 41, 40, 31, 30, 11, 10]) {
          const expected = TIMES.findIndex((each) => each >= time);
          expect((await broker.listOffset('t', time)).offset, `${path} ${at} ${bits}`).toBe(expected);
        }
        expect(await rejectedOffsets(broker, batches)).toEqual([]);
      }
    }
  }
});

test('a segment whose index has been rebuilt is still checked again for bytes that go bad later', async () => {
  const first = await startWithTopic(SMALL_SEGMENTS);
  await fill(first, 14);
  const batches = await fetchAllBatches(first, 't');
  const disk = await stop(first);
  const broker = await startOn(disk);
  // The first check fails, and the fault is gone by the time that the segment is read through.
  flip(disk, fileOf(5, '.log'), 300);
  const { log } = broker.stored('t');
  const { trust } = log.segments.at(5);
  void log.context.inspections.run(async () => {});
  const reading = whenReady(() => readLog(log, { offset: 6, endOffset: 14, maxBytes: 200, mayExceed: true }));
  expect(trust.state).toBe('suspect');
  flip(disk, fileOf(5, '.log'), 300);
  await reading;
  expect(trust.state).toBe('reindexed');
  flip(disk, fileOf(5, '.log'), 500);
  forgetChecks(log);
  expect(await rejectedOffsets(broker, batches)).toEqual([7]);
  expect(trust.state).toBe('corrupt');
});
