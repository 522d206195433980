import { describe, expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AcceptLoss } from '../../src/protocol/own-messages.ts';
import { readHeader } from '../../src/record/header.ts';
import { commitOffset } from '../endurance/promises.ts';
import {
  afterPowerLosses,
  fileOf,
  fill,
  MARKER,
  namesIn,
  offsetMarkIn,
  SMALL_SEGMENTS,
  startOn,
  startWithTopic,
  stop,
} from '../storage/support.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, fetchAllBatches, splitBatches } from '../support/wire-batches.ts';

/** Segments begin at 0, 5 and 10, and the log ends at 14. */
async function stoppedWithRecords(change: (broker) => Promise<unknown> = async () => {}) {
  const broker = await startWithTopic();
  await fill(broker, 14);
  await change(broker);
  return stop(broker);
}

const removeSegment = (disk, baseOffset: number) => {
  for (const kind of ['.log', '.index', '.timeindex', '.snapshot']) disk.remove(fileOf(baseOffset, kind));
};
const shorten = (disk, baseOffset: number, sizeBytes: number) =>
  withFile(disk, fileOf(baseOffset, '.log'), 'write', (file) => file.truncate(sizeBytes));

async function unreadableOffsets(broker) {
  const offsets = [];
  for (let offset = 0; offset < 14; offset++) {
    if ((await broker.fetch('t', offset)).errorCode === ErrorCode.KAFKA_STORAGE_ERROR) offsets.push(offset);
  }
  return offsets.join(' ');
}

describe.each([false, true])('in a log that has been cleaned: %s', (wasCleaned) => {
  test.each([
    ['the end of a closed segment', (disk) => shorten(disk, 5, 600), '8 9'],
    ['the first segment', (disk) => removeSegment(disk, 0), '0 1 2 3 4'],
    ['a middle segment', (disk) => removeSegment(disk, 5), '5 6 7 8 9'],
    ['the last segment', (disk) => removeSegment(disk, 10), '10 11 12 13'],
    ['the end of the last segment', (disk) => shorten(disk, 10, 400), '12 13'],
    ['every segment', (disk) => [0, 5, 10].map((each) => removeSegment(disk, each)), '0 1 2 3 4 5 6 7 8 9 10 11 12 13'],
  ])('reads of %s fail at every start, and writes go on beyond it', async (_, harm, lost) => {
    const disk = await stoppedWithRecords();
    harm(disk);
    if (wasCleaned) writeFile(disk, '/data/cleaner-offset-checkpoint', '0\n1\nt 0 10\n');
    const first = await startOn(disk);
    expect(first.complaints.join()).toMatch(/Offsets \d+ to \d+ cannot be read/);
    expect([await unreadableOffsets(first), await first.append('t', batchOf('a=1'))]).toEqual([lost, 14]);
    expect(await unreadableOffsets(await startOn(await stop(first)))).toBe(lost);
  });
});

test('a segment that is put back is served again', async () => {
  const disk = await stoppedWithRecords();
  const bytes = readFile(disk, fileOf(5, '.log'));
  removeSegment(disk, 5);
  const again = await stop(await startOn(disk));
  writeFile(again, fileOf(5, '.log'), bytes);
  expect(await fetchAllBatches(await startOn(again), 't')).toHaveLength(14);
});

test('without a list of segments, a gap is a loss unless the log has been cleaned', async () => {
  for (const wasCleaned of [false, true]) {
    const disk = await stoppedWithRecords();
    removeSegment(disk, 5);
    disk.remove('/data/t-0/klamm-segments');
    disk.remove(offsetMarkIn(disk));
    if (wasCleaned) writeFile(disk, '/data/cleaner-offset-checkpoint', '0\n1\nt 0 10\n');
    expect(await unreadableOffsets(await startOn(disk))).toBe(wasCleaned ? '' : '5 6 7 8 9');
  }
});

test('a recovery point that is too high, or gone, changes nothing', async () => {
  for (const rows of ['1\nt 0 90\n', '0\n']) {
    const disk = await stoppedWithRecords();
    writeFile(disk, '/data/recovery-point-offset-checkpoint', `0\n${rows}`);
    const broker = await startOn(disk);
    expect([await broker.append('t', batchOf('a=1')), broker.complaints]).toEqual([14, []]);
  }
});

test('damage in a flushed segment does not end the log, though the checkpoint lags', async () => {
  const first = await startWithTopic();
  await fill(first, 14);
  const disk = first.machine.disk.kill();
  shorten(disk, 0, 500);
  const broker = await startOn(disk);
  expect([await unreadableOffsets(broker), await broker.append('t', batchOf('a=1'))]).toEqual(['2 3 4', 14]);
});

describe.each([
  ['its directory is gone', 'stop', (disk) => disk.remove('/data/t-0')],
  ['its directory is gone', 'kill', (disk) => disk.remove('/data/t-0')],
  [
    'its directory is empty',
    'stop',
    (disk) => namesIn(disk, '/data/t-0').map((name) => disk.remove(`/data/t-0/${name}`)),
  ],
  [
    'the checkpoint is gone too',
    'stop',
    (disk) => ['t-0', 'recovery-point-offset-checkpoint'].map((name) => disk.remove(`/data/${name}`)),
  ],
  ['its last segment is gone', 'kill', (disk) => removeSegment(disk, 10)],
  [
    'its segments and their list are gone',
    'kill',
    (disk) => [0, 5, 10].map((each) => removeSegment(disk, each)) && disk.remove('/data/t-0/klamm-segments'),
  ],
])('a partition of which %s after a %s', (_, how, harm) => {
  test('takes no writes, through restarts, until the loss is accepted', async () => {
    let broker = await startWithTopic();
    await fill(broker, 14);
    let disk = how === 'stop' ? await stop(broker) : broker.machine.disk.kill();
    harm(disk);
    for (let starts = 0; starts < 3; starts++) {
      broker = await startOn(disk);
      expect(broker.complaints.join()).toContain('t-0 takes no writes');
      expect((await broker.produce('t', batchOf('a=1'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
      disk = starts === 0 ? broker.machine.disk.kill() : starts === 1 ? await stop(broker) : disk;
    }
    const accept = (nextOffset: number) => broker.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset });
    expect((await accept(5_000_000_000)).errorCode).toBe(0);
    expect((await accept(6_000_000_000)).errorCode).toBe(ErrorCode.INVALID_REQUEST);
    for (const after of afterPowerLosses(broker.machine.disk, 3)) {
      const again = await startOn(after);
      expect(await again.append('t', batchOf('a=1'))).toBe(5_000_000_000);
      // A consumer that had read the lost records steps to the next.
      const batches = splitBatches((await again.fetch('t', 14)).records);
      expect(batches.map((batch) => readHeader(batch, 0).recordCount)).toEqual([1]);
    }
  });
});

test('a directory that is put back is served again, and its end cannot be accepted below where it was', async () => {
  const disk = await stoppedWithRecords();
  disk.rename('/data/t-0', '/away');
  const broker = await startOn(disk);
  const rejection = await broker.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 13 });
  expect(rejection.errorMessage).toBe('t-0 had reached offset 14.');
  const again = await stop(broker);
  again.rename('/away', '/data/t-0');
  expect(await (await startOn(again)).append('t', batchOf('a=1'))).toBe(14);
});

test('a directory that is put back from an older copy takes no writes at the offsets that it lacks', async () => {
  const disk = await stoppedWithRecords();
  const older = namesIn(disk, '/data/t-0').map((name) => [name, readFile(disk, `/data/t-0/${name}`)] as const);
  const broker = await startOn(disk);
  await fill(broker, 3);
  const later = await stop(broker);
  later.remove('/data/t-0');
  later.makeDirectory('/data/t-0');
  for (const [name, bytes] of older) writeFile(later, `/data/t-0/${name}`, bytes);
  const { errorMessage } = await (await startOn(later)).produce('t', batchOf('a=1'));
  expect(errorMessage).toContain('It had reached offset 17 at least');
});

test('a topic whose directory has vanished can be deleted and made again', async () => {
  const disk = await stoppedWithRecords();
  disk.remove('/data/t-0');
  const broker = await startOn(disk);
  await broker.deleteTopic('t');
  await broker.createTopic('t');
  expect(await broker.append('t', batchOf('a=1'))).toBe(0);
});

test("Kafka's start beyond the end is ignored after a clean stop", async () => {
  const disk = await stoppedWithRecords();
  disk.remove(offsetMarkIn(disk));
  writeFile(disk, '/data/log-start-offset-checkpoint', '0\n1\nt 0 90\n');
  const broker = await startOn(disk);
  expect(broker.complaints).toEqual([expect.stringContaining('start of 90 is ignored')]);
  expect(await fetchAllBatches(await startOn(broker.machine.disk.kill()), 't')).toHaveLength(14);
});

test("Kafka's start beyond the end has the segments set aside after a crash", async () => {
  const disk = await stoppedWithRecords();
  disk.remove(offsetMarkIn(disk));
  const segments = [0, 5, 10].map((offset) => readFile(disk, fileOf(offset, '.log')));
  writeFile(disk, '/data/log-start-offset-checkpoint', '0\n1\nt 0 90\n');
  disk.remove(MARKER);
  const broker = await startOn(disk);
  expect(await broker.startOffset('t')).toBe(90);
  expect(broker.complaints).toEqual([expect.stringContaining('what was cut is in /data/t-0/set-aside')]);
  const kept = namesIn(disk, '/data/t-0/set-aside').sort();
  expect(kept.map((name) => readFile(disk, `/data/t-0/set-aside/${name}`))).toEqual(segments);
});

test('after a clean stop, no damaged byte of the metadata undoes its last change', async () => {
  const sound = await stoppedWithRecords((broker) => broker.configure('t', { 'retention.bytes': 123_456_789 }));
  const path = '/data/__cluster_metadata-0/00000000000000000000.log';
  const bytes = readFile(sound, path);
  const outcomes = new Set();
  for (let position = bytes.length - 1; position > bytes.length - 200; position -= 13) {
    const disk = sound.losePower(seededRandom(0));
    withFile(disk, path, 'write', (file) => file.write([Buffer.from([~bytes[position]])], position));
    const starting = startOn(disk).then(async (broker) => (await broker.configsOf('t'))['retention.bytes']);
    outcomes.add(await starting.catch(({ code }) => code));
  }
  expect(outcomes).toEqual(new Set(['123456789', 'KLAMM_METADATA_DAMAGED']));
});

test('a coordinator does not read past a damaged commit, and says where it is', async () => {
  const settings = { 'offsets.topic.num.partitions': 1 };
  const first = await startWithTopic(SMALL_SEGMENTS, settings);
  for (const offset of [1, 2, 3]) expect(await commitOffset(first, 't', offset)).toBe(0);
  const disk = await stop(first);
  const path = fileOf(0, '.log', '__consumer_offsets');
  withFile(disk, path, 'write', (file) => file.write([Buffer.from('rot')], file.size() >> 1));
  const broker = await startOn(disk, settings);
  expect(await commitOffset(broker, 't', 4)).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
  expect(broker.complaints[0]).toMatch(/offsets-0\/0+\.log, byte \d+: .* Offset 1 cannot be read/);
});

test('bytes that go bad after they were read are sent for ten minutes at most', async () => {
  const broker = await startWithTopic();
  await fill(broker, 14);
  for (const [baseOffset, unreadable] of [
    [5, '6'],
    [10, '6 11'],
  ] as const) {
    await unreadableOffsets(broker);
    withFile(broker.machine.disk, fileOf(baseOffset, '.log'), 'write', (file) => file.write([Buffer.from('rot')], 300));
    await broker.machine.clock.advance(600_000);
    expect(await unreadableOffsets(broker)).toBe(unreadable);
  }
});
