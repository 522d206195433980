import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { listDirectory } from '../../src/reports/source/directory-listing.ts';
import { formatOffsets, parseOffsets } from '../../src/storage/manager/checkpoint.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { importOn } from '../import/support.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { fileOf, fill, offsetMarkIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from './support.ts';

const STARTS = '/data/log-start-offset-checkpoint';

/** Twelve records, of which those below `deletedOffset` are deleted. */
async function written(deletedOffset: number, end: 'stop' | 'kill') {
  const broker = await startWithTopic();
  await fill(broker, 12);
  if (deletedOffset > 0) await broker.deleteRecords('t', deletedOffset);
  return end === 'stop' ? stop(broker) : broker.machine.disk.kill();
}

async function offsetsOn(disk: MemoryDisk) {
  const { logStartOffset } = listDirectory(disk, '/data').partitions[0];
  const broker = await startOn(disk);
  const offsets = [await broker.startOffset('t'), await broker.endOffset('t')];
  expect(logStartOffset).toBe(offsets[0]);
  await stop(broker);
  return offsets;
}

test.for([
  [0, 'stop'],
  [0, 'kill'],
  [3, 'stop'],
  [3, 'kill'],
] as const)('a start of %i holds after a %s, whatever becomes of its checkpoint', async ([offset, end]) => {
  const bytes = readFile(await written(offset, end), STARTS);
  const flips = [...bytes.keys()].map((at) => Buffer.from(bytes.map((byte, each) => (each === at ? byte ^ 4 : byte))));
  for (const content of ['', 'junk', '0\n1\nt 0 1\n', '0\n1\nt 0 9\n', '0\n1\nt 0 90\n', ...flips]) {
    const disk = await written(offset, end);
    writeFile(disk, STARTS, content);
    expect(await offsetsOn(disk)).toEqual([offset, 12]);
  }
});

/**
 * Leaves the checkpoints as Kafka or an earlier release does, which both ignore the marks and the lists of segments.
 */
function runAnother(disk: MemoryDisk, starts: string) {
  writeFile(disk, STARTS, starts);
  writeFile(disk, '/data/replication-offset-checkpoint', '0\n1\nt 0 12\n');
}

test("another program's DeleteRecords holds, also in an import", async () => {
  const disk = await written(3, 'stop');
  runAnother(disk, '0\n1\nt 0 9\n');
  const { topics } = await importOn(disk, { sources: ['/data'], target: '/new' });
  expect(topics[0].partitions).toMatchObject([{ startOffset: 9 }]);
  expect(await offsetsOn(disk)).toEqual([9, 12]);
});

test("what another program's retention has removed is no damage, to verify or to a start", async () => {
  const disk = await written(0, 'stop');
  for (const kind of ['.log', '.index', '.timeindex']) disk.remove(fileOf(0, kind));
  expect(verify(disk, '/data', {}).findings).toMatchObject([{ severity: 'damage' }]);
  runAnother(disk, '0\n0\n');
  expect(verify(disk, '/data', {}).findings).toEqual([]);
  const broker = await startOn(disk);
  expect([await broker.startOffset('t'), broker.complaints]).toEqual([5, []]);
});

test("a repaired checkpoint does not pass for another program's", async () => {
  const disk = await written(3, 'stop');
  writeFile(disk, '/data/replication-offset-checkpoint', formatOffsets([['t', 0, 13]], true));
  await repair(disk, '/data', {});
  const repaired = parseOffsets(readFile(disk, '/data/replication-offset-checkpoint'));
  expect(repaired).toEqual({ rows: [['t', 0, 12]], isSealed: true });
});

test('a directory from before a DeleteRecords does not bring its records back', async () => {
  const disk = await written(3, 'stop');
  disk.rename(offsetMarkIn(disk), '/data/t-0/klamm-start-0');
  expect(await offsetsOn(disk)).toEqual([3, 12]);
});

test('a wrong cleaner offset does not let a tombstone go before the value that it deletes', async () => {
  const settings = { ...SMALL_SEGMENTS, 'cleanup.policy': 'compact', 'delete.retention.ms': 0 };
  const first = await startWithTopic({ ...settings, 'internal.segment.bytes': 100 }, { 'log.cleaner.enable': false });
  for (const records of ['gone=1', 'gone', 'a=1', 'b=1']) await first.append('t', batchOf(records));
  const disk = await stop(first);
  writeFile(disk, '/data/cleaner-offset-checkpoint', '0\n1\nt 0 2\n');
  const broker = await startOn(disk, { 'log.cleaner.enable': false });
  await broker.node.broker.storage.compact(broker.stored('t'));
  expect(await readShorthand(broker, 't')).toBe('2:a=1 3:b=1');
});

test('no flipped bit in a checkpoint passes for another offset', async () => {
  const bytes = readFile(await written(3, 'stop'), '/data/replication-offset-checkpoint');
  expect(parseOffsets(bytes)).toEqual({ rows: [['t', 0, 12]], isSealed: true });
  for (let bit = 0; bit < 8 * bytes.length; bit++) {
    const file = parseOffsets(Buffer.from(bytes.map((byte, at) => (at === bit >> 3 ? byte ^ (1 << (bit & 7)) : byte))));
    if (file) expect(file.rows[0]).toEqual(['t', 0, 12]);
  }
});
