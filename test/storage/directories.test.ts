import { describe, expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { failWhere, fileOf, MARKER, namesIn, startOn, startWithTopic, stop } from './support.ts';

const TWO = { 'log.dirs': '/data,/more' };

/** `t` has a record in `/data`, and `u` has one in `/more`. */
async function twoDirectories() {
  const broker = await startWithTopic({}, TWO);
  await broker.createTopic('u');
  for (const topic of ['t', 'u']) await broker.append(topic, batchOf('a=1'));
  return stop(broker);
}

const edit = (disk, path, pattern, text) => writeFile(disk, path, `${readFile(disk, path)}`.replace(pattern, text));

describe('a start is rejected, with its locks released, for', () => {
  const META = '/more/meta.properties';

  test.each([
    ['another cluster', (disk) => edit(disk, META, /cluster.id=.*/, 'cluster.id=other'), /another cluster than \/data/],
    ['another node', (disk) => edit(disk, META, /node.id=.*/, 'node.id=9'), /Set node.id=9/],
    ['a ZooKeeper broker', (disk) => edit(disk, META, 'version=1', 'version=0'), /ZooKeeper/],
    ['a damaged meta.properties', (disk) => writeFile(disk, META, ''), /is damaged/],
    ['records without meta.properties', (disk) => disk.remove(META), /such as u-0, but no meta.properties/],
    ['a copy', (disk) => writeFile(disk, META, readFile(disk, '/data/meta.properties')), /is a copy of \/data/],
    ['metadata that has gone', (disk) => disk.remove('/data'), /should hold the metadata/],
    ['an unwritable directory', (disk) => failWhere(disk, /\/more/, 'EACCES'), /Set log.dirs to a writable directory/],
    [
      'a partition in two directories',
      (disk) => {
        disk.makeDirectory('/more/t-0');
        writeFile(disk, '/more/t-0/partition.metadata', readFile(disk, '/data/t-0/partition.metadata'));
      },
      /t-0 is in both/,
    ],
  ])('%s', async (_, change, message) => {
    const disk = await twoDirectories();
    change(disk);
    await expect(startOn(disk, TWO)).rejects.toThrow(message);
    expect(await disk.lock('/data/.lock')).toBeDefined();
  });

  test('directories in another order', async () => {
    const reordered = startOn(await twoDirectories(), { 'log.dirs': '/more,/data' });
    await expect(reordered).rejects.toThrow('The metadata is in /data, not in /more');
  });

  test("a partition's directory", async () => {
    await expect(startOn(await twoDirectories(), { 'log.dirs': '/data/t-0' })).rejects.toThrow(
      "one partition's directory",
    );
  });

  test('a directory in use', async () => {
    const { machine } = await startWithTopic();
    const second = startOn(machine.disk, { 'log.dirs': '/more,/data' });
    await expect(second).rejects.toMatchObject({ code: 'KLAMM_DIRECTORY_LOCKED' });
    expect(await machine.disk.lock('/more/.lock')).toBeDefined();
  });
});

test('a partition whose directory is missing is offline, not empty, and is back when the directory is', async () => {
  const without = await startOn(await twoDirectories());
  expect((await without.produce('u', batchOf('a=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  expect(without.complaints).toEqual([expect.stringContaining('is not among log.dirs')]);
  const { topics } = await without.send(Metadata, 12, { topics: null });
  expect(topics.map(({ partitions }) => partitions[0])).toMatchObject([
    { errorCode: 0, leaderId: 1, isrNodes: [1], offlineReplicas: [] },
    { errorCode: ErrorCode.LEADER_NOT_AVAILABLE, leaderId: -1, isrNodes: [], offlineReplicas: [1] },
  ]);
  expect(await readShorthand(without, 't')).toBe('0:a=1');
  expect(await readShorthand(await startOn(await stop(without), TWO), 'u')).toBe('0:a=1');
});

test('a directory that was moved to another directory is served from there', async () => {
  const disk = await twoDirectories();
  disk.rename('/more/u-0', '/data/u-0');
  expect(await readShorthand(await startOn(disk, TWO), 'u')).toBe('0:a=1');
});

test('foreign files and directories are left alone, and an unfinished deletion is finished', async () => {
  const disk = await twoDirectories();
  const [deleted, future] = ['delete', 'future'].map((fate) => `old-0.${'0'.repeat(32)}-${fate}`);
  for (const name of ['data', 'lost+found', deleted, future]) disk.makeDirectory(`/data/${name}`);
  writeFile(disk, '/data/t-0/notes.txt', 'mine');
  const broker = await startOn(disk, TWO);
  await broker.machine.clock.advance(1);
  expect(broker.complaints).toEqual(['/data/data', 'lost+found', future].map((name) => expect.stringContaining(name)));
  expect(namesIn(disk, '/data').filter((name) => /^(data|old|lost)/.test(name))).toEqual([
    'data',
    'lost+found',
    future,
  ]);
  expect(namesIn(disk, '/data/t-0')).toContain('notes.txt');
});

test('records in a directory that names another topic of that name are kept, and not served', async () => {
  const disk = await twoDirectories();
  const records = readFile(disk, fileOf(0, '.log'));
  writeFile(disk, '/data/t-0/partition.metadata', `version: 0\ntopic_id: ${'B'.repeat(22)}`);
  const broker = await startOn(disk, TWO);
  expect((await broker.produce('t', batchOf('a=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  const stray = namesIn(disk, '/data').find((name) => name.endsWith('-stray'));
  expect(readFile(disk, `/data/${stray}/00000000000000000000.log`)).toEqual(records);
});

test('records in a directory that names no topic are offline, and not replaced, until the file is repaired', async () => {
  const disk = await twoDirectories();
  for (const dir of ['/data/t-0', '/more/u-0']) writeFile(disk, `${dir}/partition.metadata`, '');
  const broker = await startOn(disk, TWO);
  expect((await broker.produce('t', batchOf('a=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  const stopped = await stop(broker);
  await repair(stopped, '/data');
  // The second directory does not know its topics' ids.
  expect(verify(stopped, '/more').findings).toMatchObject([
    { severity: 'problem', path: '/more/u-0/partition.metadata', isRepairable: false },
    { severity: 'notice', path: '/more/__cluster_metadata-0' },
  ]);
  const [, ...lines] = /u-0 is offline.* write "(.*?)" and "(.*?)"/.exec(broker.complaints.join('\n'));
  writeFile(stopped, '/more/u-0/partition.metadata', lines.join('\n'));
  const repaired = await startOn(stopped, TWO);
  for (const topic of ['t', 'u']) expect(await readShorthand(repaired, topic)).toBe('0:a=1');
});

test('a log that cannot be read is offline, and only its directory misses the clean marker', async () => {
  const disk = await twoDirectories();
  failWhere(disk, /^read \/data\/t-0\/.*log$/);
  const broker = await startOn(disk, TWO);
  expect((await broker.fetch('t', 0)).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  const stopped = await stop(broker);
  expect([MARKER, '/more/.kafka_cleanshutdown'].map((path) => Boolean(stopped.stat(path)))).toEqual([false, true]);
  expect(await readShorthand(await startOn(stopped, TWO), 't')).toBe('0:a=1');
});

test('new partitions go to the emptiest directory that is not cordoned', async () => {
  const broker = await MemoryBroker.open(testMachine(), { 'log.dirs': '/a,/b,/c', 'cordoned.log.dirs': '/a' });
  await broker.createTopic('t', {}, 3);
  await broker.createTopic('u');
  const partitionsIn = (path) => namesIn(broker.machine.disk, path).filter((name) => /^[tu]-/.test(name));
  expect(['/a', '/b', '/c'].map(partitionsIn)).toEqual([[], ['t-0', 't-2'], ['t-1', 'u-0']]);
});

test('partitions that come with no directory, as in a cluster, are spread although they are made at once', async () => {
  const broker = await MemoryBroker.open(testMachine(), { 'log.dirs': '/a,/b' });
  await broker.createTopic('t');
  const { topicId, log } = broker.stored('t');
  const spec = { topic: 'u', topicId, leaderEpoch: 0, directoryId: ZERO_UUID, config: log.config };
  const made = await Promise.all(
    [0, 1, 2].map((partition) => broker.node.broker.storage.create({ ...spec, partition })),
  );
  expect(made.map(({ directory }) => directory.path)).toEqual(['/b', '/a', '/b']);
});

test('no topic is made while every directory is cordoned', async () => {
  const broker = await MemoryBroker.open(testMachine(), { 'cordoned.log.dirs': '*' });
  await expect(broker.createTopic('t')).rejects.toThrow(/cordoned/);
});

test('a new directory takes its default for min.insync.replicas from the file', async () => {
  const broker = await startWithTopic({}, { 'min.insync.replicas': '2' });
  expect(broker.complaints).toEqual([]);
  const restarted = await startOn(await stop(broker));
  expect((await restarted.configsOf('t'))['min.insync.replicas']).toBe('2');
});
