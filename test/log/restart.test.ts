import { describe, expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { readHeader } from '../../src/record/header.ts';
import {
  afterPowerLosses,
  CACHING,
  failWhere,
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
import { settle } from '../support/manual-clock.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';

const FLUSHED = { ...SMALL_SEGMENTS, 'flush.messages': 1 };
const CHECKPOINT_INTERVAL_MS = 60_000;

const bytesReadFrom = (disk, baseOffset) => disk.bytesRead.get(fileOf(baseOffset, '.log')) ?? 0;
const truncate = (disk, path, sizeBytes) => withFile(disk, path, 'write', (file) => file.truncate(sizeBytes));
const idempotent = (baseSequence) => batchOf('a=1', 1000, { producerId: 7, producerEpoch: 0, baseSequence });

describe('how much a start reads', () => {
  /** Two closed segments of 400 KB, and an active one of 360 KB. */
  async function large(settings = {}) {
    const broker = await startWithTopic({ 'internal.segment.bytes': 400_000, 'retention.ms': -1, ...settings });
    await fill(broker, 290, { sizeBytes: 4000 });
    await broker.machine.clock.advance(CHECKPOINT_INTERVAL_MS);
    return broker;
  }

  test('after a clean stop, only the tail', async () => {
    const disk = await stop(await large());
    expect(await (await startOn(disk)).endOffset('t')).toBe(290);
    expect([bytesReadFrom(disk, 0), bytesReadFrom(disk, 100)]).toEqual([0, 0]);
    expect(bytesReadFrom(disk, 200)).toBeLessThan(20_000);
  });

  test.each([{}, { 'flush.messages': 1 }])('after a kill, no flushed closed segment, with %o', async (settings) => {
    const disk = (await large(settings)).machine.disk.kill();
    expect(await (await startOn(disk)).endOffset('t')).toBe(290);
    expect([bytesReadFrom(disk, 0), bytesReadFrom(disk, 100)]).toEqual([0, 0]);
    expect(bytesReadFrom(disk, 200)).toBeLessThan(361_000);
  });
});

describe.each(['a clean stop', 'a kill'])('what is derived is rebuilt, after %s', (kind) => {
  const DAMAGES = {
    missing: (disk, path) => disk.remove(path),
    empty: (disk, path) => writeFile(disk, path, ''),
    'cut short': (disk, path) => truncate(disk, path, disk.stat(path).sizeBytes - 3),
    zeros: (disk, path) => writeFile(disk, path, Buffer.alloc(disk.stat(path).sizeBytes)),
    garbage: (disk, path) => writeFile(disk, path, Buffer.alloc(disk.stat(path).sizeBytes, 'Zq\xf0', 'latin1')),
  };
  const FILES = {
    'closed offset index': /0{20}\.index/,
    'closed time index': /0{20}\.timeindex/,
    'active offset index': /10\.index/,
    'active time index': /10\.timeindex/,
    'epoch file': /leader-epoch/,
    snapshots: /snapshot$/,
    checkpoints: /offset-checkpoint$/,
  };

  describe.each(Object.entries(FILES))('%s', (_, pattern) => {
    test.each(Object.entries(DAMAGES))('%s', async (_, damage) => {
      const first = await startWithTopic();
      await fill(first, 7);
      const second = await startOn(await stop(first));
      await second.append('t', idempotent(0));
      await fill(second, 5);
      await second.machine.clock.advance(CHECKPOINT_INTERVAL_MS);
      const batches = await fetchAllBatches(second, 't');
      const disk = kind === 'a kill' ? second.machine.disk.kill() : await stop(second);
      const paths = ['/data', '/data/t-0'].flatMap((at) => namesIn(disk, at).map((name) => `${at}/${name}`));
      const damaged = paths.filter((path) => pattern.test(path));
      expect(damaged).not.toEqual([]);
      for (const path of damaged) if (disk.stat(path).sizeBytes > 0) damage(disk, path);

      const broker = await startOn(disk);
      for (const [offset, batch] of batches.entries()) {
        expect((await broker.fetch('t', offset, { maxBytes: 1 })).records).toEqual(batch);
        if (offset !== 7) expect((await broker.listOffset('t', 1000 + offset)).offset).toBe(offset);
      }
      const topics = [
        { topic: 't', partitions: [{ partition: 0, leaderEpoch: readHeader(batches[0], 0).leaderEpoch }] },
      ];
      expect((await broker.send(OffsetForLeaderEpoch, 4, { topics })).topics[0].partitions[0].endOffset).toBe(7);
      expect(await broker.append('t', idempotent(0))).toBe(7);
      expect(await broker.append('t', idempotent(1))).toBe(13);
    });
  });
});

test('sets a torn tail aside, and says so', async () => {
  const first = await startWithTopic();
  await fill(first, 3);
  const disk = first.machine.disk.kill();
  truncate(disk, fileOf(0, '.log'), 550);
  const tail = readFile(disk, fileOf(0, '.log')).subarray(400);
  const broker = await startOn(disk);
  expect(readFile(disk, '/data/t-0/set-aside/00000000000000000000.log.400.damaged')).toEqual(tail);
  expect(broker.complaints).toEqual([expect.stringContaining('The log now ends at offset 2')]);
  expect(await broker.append('t', batchOf('a=1'))).toBe(2);
});

test('does not end in an empty segment beyond lost batches, where consumers would stall', async () => {
  const first = await startWithTopic(SMALL_SEGMENTS, CACHING);
  stallSyncs(first.machine.disk, /\.log$/);
  await fill(first, 11);
  const disk = first.machine.disk.kill();
  truncate(disk, fileOf(0, '.log'), 600);
  for (const baseOffset of [5, 10]) truncate(disk, fileOf(baseOffset, '.log'), 0);
  const broker = await startOn(disk);
  expect(await broker.endOffset('t')).toBe(3);
  expect(namesIn(disk, '/data/t-0').filter((name) => /^0+[1-9]/.test(name))).toEqual([]);
});

test('remembers producers when a loss of power leaves the log shorter than its start offset', async () => {
  const first = await startWithTopic();
  await first.append('t', idempotent(0));
  await fill(first, 1);
  await first.deleteRecords('t', 2);
  const disk = first.machine.disk.kill();
  truncate(disk, fileOf(0, '.log'), idempotent(0).length);
  const broker = await startOn(disk);
  expect([await broker.startOffset('t'), await broker.endOffset('t')]).toEqual([2, 2]);
  expect(await broker.append('t', idempotent(0))).toBe(0);
});

test('does not hold a producer to a snapshot from before the first segment', async () => {
  const first = await startWithTopic({ 'retention.ms': 1 });
  await first.append('t', idempotent(0));
  const second = await startOn(await stop(first));
  await second.append('t', idempotent(1));
  second.machine.disk.isFull = true;
  await second.machine.clock.advance(CHECKPOINT_INTERVAL_MS);
  const broker = await startOn(second.machine.disk.kill());
  expect([await broker.startOffset('t'), await broker.append('t', idempotent(2))]).toEqual([2, 2]);
});

test('recovers a flushed segment whose roll had not reached the disk', async () => {
  const first = await startWithTopic({ ...FLUSHED, preallocate: true });
  for (const time of [10, 90, 20]) await first.append('t', batchOf(`a=${time}`, time));
  const { disk, clock } = first.machine;
  await clock.advance(CHECKPOINT_INTERVAL_MS);
  stallSyncs(disk, /t-0/);
  first.stored('t').log.roll();
  for (const survivor of afterPowerLosses(disk)) {
    const broker = await startOn(survivor);
    expect(survivor.stat(fileOf(0, '.log')).sizeBytes).toBe(3 * batchOf('a=10').length);
    expect((await broker.listOffset('t', Time.maxTimestamp)).offset).toBe(1);
  }
});

test('keeps what is flushed after a kill during its creation, if the power then fails', async () => {
  const first = await startOn(testMachine().disk);
  stallSyncs(first.machine.disk, /partition\.metadata|t-0$/);
  void first.createTopic('t', FLUSHED);
  await settle();
  const second = await startOn(first.machine.disk.kill());
  const offset = await second.append('t', batchOf('safe=1'));
  for (const disk of afterPowerLosses(second.machine.disk)) {
    expect(await readShorthand(await startOn(disk), 't')).toContain(`${offset}:safe=1`);
  }
});

test("does not apply a deleted topic's checkpoints to a new one of its name", async () => {
  const first = await startWithTopic(FLUSHED);
  const { disk } = first.machine;
  await fill(first, 3);
  await first.deleteRecords('t', 3);
  failWhere(disk, /checkpoint\.tmp$/, 'EMFILE');
  await first.deleteTopic('t');
  await settle();
  disk.before = () => {};
  await first.createTopic('t', FLUSHED);
  await first.append('t', batchOf('a=1'));
  expect(await readShorthand(await startOn(disk.kill()), 't')).toBe('0:a=1');
});

test('keeps a closed segment that has rotted, and serves the others', async () => {
  const first = await startWithTopic();
  await fill(first, 12);
  const disk = await stop(first);
  withFile(disk, fileOf(0, '.log'), 'write', (file) => file.write([Buffer.alloc(100)], 400));
  const broker = await startOn(disk);
  expect((await broker.fetch('t', 2)).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  expect((await broker.fetch('t', 5)).records).toHaveLength(1000);
  expect(disk.stat(fileOf(0, '.log')).sizeBytes).toBe(1000);
});
