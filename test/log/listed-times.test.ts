// A search by time believes a time index whose checksum is in the list of segments, and checks only what it reads.
import { describe, expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { readSegmentList, SEGMENT_LIST_FILE } from '../../src/storage/format/segment-list.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { fileOf, startOn, startWithTopic, stop } from '../storage/support.ts';
import { Time } from '../support/broker-requests.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';

const BATCH_BYTES = batchOfSize(60_000).length;
const PER_SEGMENT = 20;
const SETTINGS = { 'segment.bytes': PER_SEGMENT * BATCH_BYTES, 'segment.ms': 1e15, 'retention.ms': -1 };
const LIST = `/data/t-0/${SEGMENT_LIST_FILE}`;
/** These fill a closed segment and nearly all of the active one. Each segment has its newest record in its middle. */
const TIMES = Array.from({ length: 38 }, (_, at) => (at % PER_SEGMENT === 9 ? 10 * at + 145 : 10 * at + 10));
const BASES = [0, PER_SEGMENT];

async function append(broker: MemoryBroker, times: number[]) {
  for (const time of times) await broker.append('t', batchOfSize(60_000, time));
}

async function written(times = TIMES) {
  const broker = await startWithTopic(SETTINGS);
  await append(broker, times);
  return stop(broker);
}

/** Starts a broker, and notes the segments that it reads through. */
async function watched(disk: MemoryDisk) {
  const broker = await startOn(disk);
  const { workers } = broker.machine;
  const [run, audited] = [workers.run, [] as number[]];
  workers.run = (job, input, options) => {
    if (job.name === 'check-range') audited.push(input.bounds.baseOffset);
    return run(job, input, options);
  };
  return { broker, audited };
}

async function expectRightResults(broker: MemoryBroker, times = TIMES) {
  for (const time of times.flatMap((each) => [each + 1, each]).reverse()) {
    const offset = times.findIndex((each) => each >= time);
    expect(await broker.listOffset('t', time), `time ${time}`).toMatchObject({ errorCode: 0, offset });
  }
  expect((await broker.listOffset('t', Time.maxTimestamp)).offset).toBe(times.indexOf(Math.max(...times)));
}

/** Changes a file and keeps its time, as a failing disk does. */
function rewrite(disk: MemoryDisk, path: string, change: (bytes: Buffer) => Buffer) {
  const { modifiedMs } = disk.stat(path);
  writeFile(disk, path, change(readFile(disk, path)));
  disk.setModified(path, modifiedMs);
}

const flipped = (position: number) => (bytes: Buffer) => bytes.fill(bytes[position] ^ 1, position, position + 1);

test('the first search after a clean stop reads a few batches, and no segment through', async () => {
  const disk = await written();
  const { broker, audited } = await watched(disk);
  disk.bytesRead.clear();
  expect((await broker.listOffset('t', TIMES[25])).offset).toBe(25);
  expect(disk.bytesRead.get(fileOf(0, '.log')) ?? 0).toBeLessThan(BATCH_BYTES);
  expect(disk.bytesRead.get(fileOf(PER_SEGMENT, '.log'))).toBeLessThan(8 * BATCH_BYTES);
  await expectRightResults(broker);
  expect([audited, broker.complaints]).toEqual([[], []]);
});

test('the checksum follows appends and a roll after a restart', async () => {
  const second = await startOn(await written());
  await append(second, [500]);
  const third = await startOn(await stop(second));
  await append(third, [510, 505]);
  const { broker, audited } = await watched(await stop(third));
  await expectRightResults(broker, [...TIMES, 500, 510, 505]);
  expect(audited).toEqual([2 * PER_SEGMENT]);
});

test('after a kill, only the segment that was being written is read through', async () => {
  const second = await startOn(await written());
  await append(second, [500]);
  const { broker, audited } = await watched(second.machine.disk.kill());
  await expectRightResults(broker, [...TIMES, 500]);
  expect(audited).toEqual([PER_SEGMENT]);
});

test('segments that another program has left are read through once, and not again after the next start', async () => {
  const disk = await written();
  disk.remove(LIST);
  const first = await watched(disk);
  await expectRightResults(first.broker);
  expect(first.audited.sort()).toEqual(BASES);
  const second = await watched(await stop(first.broker));
  await expectRightResults(second.broker);
  expect(second.audited).toEqual([]);
});

describe.each(BASES)('in the segment at offset %i', (base) => {
  const [indexPath, logPath] = [fileOf(base, '.timeindex'), fileOf(base, '.log')];
  /** Its entries are true to the batches that they name, but the last hides the newer batch before it. */
  const misleading = (bytes: Buffer) => {
    const entry = Buffer.alloc(12);
    entry.writeBigInt64BE(BigInt(TIMES[base + 12]));
    entry.writeInt32BE(12, 8);
    return Buffer.concat([bytes.subarray(0, -24), entry, bytes.subarray(-12)]);
  };
  const WRONG_INDEXES: Record<string, (bytes: Buffer, disk: MemoryDisk) => Buffer> = {
    'is right at its ends and misleads in between': misleading,
    'has a flipped bit': flipped(43),
    'is an older copy': (bytes) => bytes.subarray(0, 48),
    'is empty': () => Buffer.alloc(0),
    "is the other segment's": (_, disk) => readFile(disk, fileOf(PER_SEGMENT - base, '.timeindex')),
  };

  test.each(Object.keys(WRONG_INDEXES))('a time index that %s gives no wrong result', async (name) => {
    const disk = await written();
    rewrite(disk, indexPath, (bytes) => WRONG_INDEXES[name](bytes, disk));
    const broker = await startOn(disk);
    await expectRightResults(broker);
    await expectRightResults(await startOn(await stop(broker)));
  });

  test('a wrong time index does not become right through a run that appends and never searches', async () => {
    const disk = await written();
    rewrite(disk, indexPath, misleading);
    const second = await startOn(disk);
    await append(second, [500]);
    await expectRightResults(await startOn(await stop(second)), [...TIMES, 500]);
  });

  test('other batches of the same size are not searched by the old index', async () => {
    const times = TIMES.with(base + 2, TIMES[base + 8]);
    const [disk, other] = [await written(), await written(times)];
    const { modifiedMs } = disk.stat(logPath);
    writeFile(disk, logPath, readFile(other, logPath));
    disk.setModified(logPath, modifiedMs + 1);
    await expectRightResults(await startOn(disk), times);
  });

  // These are in the base offset, the length, the largest timestamp and a record.
  test.each([7, 11, 42, 1000])('damage at byte %i of the batch that a search finds is noticed', async (at) => {
    const disk = await written();
    rewrite(disk, logPath, flipped(5 * BATCH_BYTES + at));
    const broker = await startOn(disk);
    expect((await broker.listOffset('t', TIMES[base + 5])).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect(broker.complaints.join()).toMatch(`Offset ${base + 5} cannot be read`);
  });

  test('what a repair has rewritten is read through again', async () => {
    const disk = await written();
    rewrite(disk, logPath, flipped(9 * BATCH_BYTES + 1000));
    await repair(disk, '/data');
    expect(readSegmentList(disk, '/data/t-0').segments.find((each) => each.baseOffset === base)?.times).toBeUndefined();
    await expectRightResults(await startOn(disk), TIMES.with(base + 9, 1));
  });
});

test('what the cleaner has rewritten is not searched by what was listed before', async () => {
  const first = await startWithTopic(SETTINGS, { 'log.initial.task.delay.ms': 0 });
  const large = (key: string, time: number) => batchOf(`${key}=${'x'.repeat(59_000)}`, time);
  // The newest record of the first segment is overwritten by the one after it.
  for (const [at, time] of TIMES.entries()) await first.append('t', large(`k${at === 9 ? 10 : at}`, time));
  await first.configure('t', { 'cleanup.policy': 'compact' });
  await first.machine.clock.advance(60_000);
  await expectRightResults(await startOn(await stop(first)), TIMES.with(9, 1));
});
