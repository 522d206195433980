import { expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { commitOffset } from '../endurance/promises.ts';
import { fileOf, fill, MARKER, namesIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { seededRandom } from '../support/random.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';

/** Segments begin at 0, 5 and 10, and the log ends at 14. */
async function stoppedWithRecords(change: (broker) => Promise<unknown> = async () => {}) {
  const broker = await startWithTopic();
  await fill(broker, 14);
  await change(broker);
  return stop(broker);
}

test("says that a partition's folder is gone", async () => {
  const disk = await stoppedWithRecords();
  disk.remove('/data/t-0');
  expect((await startOn(disk)).complaints).toEqual([expect.stringContaining('t-0 is gone: offsets up to 13')]);
});

test("a checkpoint's start beyond the end is ignored after a clean stop", async () => {
  const disk = await stoppedWithRecords();
  writeFile(disk, '/data/log-start-offset-checkpoint', '0\n1\nt 0 90\n');
  const broker = await startOn(disk);
  expect(broker.complaints).toEqual([expect.stringContaining('start of 90 is ignored')]);
  expect(await fetchAllBatches(await startOn(broker.machine.disk.kill()), 't')).toHaveLength(14);
});

test("a checkpoint's start beyond the end has the segments set aside after a crash", async () => {
  const disk = await stoppedWithRecords();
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
    const starting = startOn(disk).then(async (broker) => (await broker.settingsOf('t'))['retention.bytes']);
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
