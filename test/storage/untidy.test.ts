// Directories as Kafka, operators and other systems leave them.
import { expect, test } from 'vitest';
import { dataBatch } from '../../src/metadata/local/format.ts';
import { loadLog } from '../../src/metadata/local/load.ts';
import { readMetadataImage } from '../../src/metadata/read-image.ts';
import { encodeRecords } from '../../src/metadata/records.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { directorySource } from '../../src/reports/source/directory.ts';
import { storedBatches } from '../../src/reports/source/directory-records.ts';
import { DIR } from '../metadata/fixtures.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { fileOf, fill, MARKER, namesIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from './support.ts';

const TWO = { 'log.dirs': '/data,/more' };
const FUTURE = `t-0.${'0'.repeat(32)}-future`;

const edit = (disk, path, change) => writeFile(disk, path, change(`${readFile(disk, path)}`));
const idOf = (disk, directory) => /directory\.id=(.*)/.exec(`${readFile(disk, `${directory}/meta.properties`)}`)[1];
const partitionIn = (disk) => readMetadataImage(disk, '/data').topics.get('t').partitions[0];

function appendMetadata(disk, record) {
  const { end, active } = loadLog(disk, DIR);
  writeFile(
    disk,
    active.path,
    Buffer.concat([readFile(disk, active.path), dataBatch(encodeRecords([record], 30), end, 0)]),
  );
}

async function stoppedWithRecord(settings = {}) {
  const broker = await startWithTopic({}, settings);
  await broker.append('t', batchOf('a=1'));
  return stop(broker);
}

test.each([
  [
    'from under ZooKeeper',
    (disk) => writeFile(disk, '/data/meta.properties', 'version=0\nbroker.id=0\n'),
    /ZooKeeper-era.*klamm import \/data --to/,
  ],
  [
    "of a cluster's node 2",
    (disk) => {
      edit(disk, '/data/meta.properties', (text) => text.replace('node.id=1', 'node.id=2'));
      appendMetadata(disk, { type: 'RegisterBroker', brokerId: 2 });
    },
    /share of a cluster with the node ids 1, 2.*klamm import \/data --to/,
  ],
  [
    'with a newer meta.properties',
    (disk) => edit(disk, '/data/meta.properties', (text) => text.replace('version=1', 'version=2')),
    /version 2, which is newer/,
  ],
  [
    'whose id is blank',
    (disk) => edit(disk, '/data/meta.properties', (text) => text.replace(/directory\.id=.*/, 'directory.id=')),
    /its directory.id is no id/,
  ],
  [
    'at a newer level',
    (disk) => appendMetadata(disk, { type: 'FeatureLevel', name: 'metadata.version', featureLevel: 34 }),
    /level 34/,
  ],
])('a directory %s is rejected with nothing but reads, and no lock', async (_, change, message) => {
  const disk = await stoppedWithRecord();
  change(disk);
  const seen = new Set<string>();
  disk.before = (operation) => void seen.add(operation);
  disk.lock = async () => void seen.add('lock');
  await expect(startOn(disk, TWO)).rejects.toThrow(message);
  expect(
    [...seen].filter((operation) => !['open', 'read', 'list', 'stat', 'size', 'close'].includes(operation)),
  ).toEqual([]);
  expect(disk.stat('/more')).toBeUndefined();
});

test.each([
  ['a clean stop', false],
  ['a kill', true],
])('leftovers, padded and missing indexes, and text from Windows do no harm after %s', async (_, isKilled) => {
  const broker = await startWithTopic(SMALL_SEGMENTS);
  await fill(broker, 17);
  await broker.deleteRecords('t', 2);
  const before = await readShorthand(broker, 't');
  const disk = await stop(broker);
  if (isKilled) disk.remove(MARKER);

  const texts = ['log-start', 'recovery-point', 'replication'].map((kind) => `${kind}-offset-checkpoint`);
  for (const name of [...texts, 'meta.properties', 't-0/partition.metadata', 't-0/leader-epoch-checkpoint']) {
    edit(disk, `/data/${name}`, (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}\r\n`);
  }
  const foreign = ['/data', '/data/t-0', DIR].flatMap((dir) => [`${dir}/.DS_Store`, `${dir}/._${'0'.repeat(20)}.log`]);
  for (const path of foreign) writeFile(disk, path, 'Finder');
  for (const path of [`${fileOf(0, '.log')}.deleted`, `${fileOf(15, '.log')}.cleaned`]) {
    writeFile(disk, path, batchOf('old=1'));
  }
  // A swap that was decided, and whose old segment had gone.
  disk.rename(fileOf(10, '.log'), `${fileOf(10, '.log')}.swap`);
  for (const kind of ['.index', '.timeindex']) {
    disk.remove(fileOf(5, kind));
    writeFile(disk, fileOf(15, kind), Buffer.concat([readFile(disk, fileOf(15, kind)), Buffer.alloc(2400)]));
  }

  const tidied = await startOn(disk);
  expect(await readShorthand(tidied, 't')).toBe(before);
  expect((await tidied.listOffset('t', 1016)).offset).toBe(16);
  expect(await tidied.append('t', batchOf('a=1'))).toBe(17);
  expect(namesIn(disk, '/data/t-0').filter((name) => /\.(deleted|swap|cleaned)$/.test(name))).toEqual([]);
  expect(foreign.filter((path) => !disk.stat(path))).toEqual([]);
  expect(tidied.complaints.filter((text) => !/Rebuilt/.test(text))).toEqual([]);
});

test('a cleaning that was not decided is undone', async () => {
  const disk = await stoppedWithRecord();
  writeFile(disk, `${fileOf(0, '.log')}.swap`, batchOf('other=1'));
  writeFile(disk, `${fileOf(0, '.index')}.cleaned`, '');
  expect(await readShorthand(await startOn(disk), 't')).toBe('0:a=1');
  expect(namesIn(disk, '/data/t-0').filter((name) => /\.(swap|cleaned)$/.test(name))).toEqual([]);
});

test('the metadata learns where a moved partition lies, under the same leader epoch', async () => {
  const disk = await stoppedWithRecord(TWO);
  disk.rename('/data/t-0', '/more/t-0');
  await startOn(disk, TWO);
  expect(partitionIn(disk)).toMatchObject({ directories: [idOf(disk, '/more')], leader: 1, leaderEpoch: 1, isr: [1] });
});

test.each([
  ['takes the place of an original that is gone', true, '/more'],
  ['is left alone beside its original', false, '/data'],
])("Kafka's finished copy of a partition %s", async (_, isGone, home) => {
  const disk = await stoppedWithRecord(TWO);
  // Kafka names the copy's directory in the metadata before it renames either directory.
  disk.rename('/data/t-0', '/more/t-0');
  const moved = await stop(await startOn(disk, TWO));
  moved.rename('/more/t-0', isGone ? `/more/${FUTURE}` : '/data/t-0');
  if (!isGone) {
    moved.makeDirectory(`/more/${FUTURE}`);
    writeFile(moved, `/more/${FUTURE}/partition.metadata`, readFile(moved, '/data/t-0/partition.metadata'));
  }
  expect(await readShorthand(await startOn(moved, TWO), 't')).toBe('0:a=1');
  expect(namesIn(moved, '/more').includes(FUTURE)).toBe(!isGone);
  expect(partitionIn(moved).directories).toEqual([idOf(moved, home)]);
});

test.each([
  ['has gone', false],
  ['is still there', true],
])('reports read a cleaned segment whose swap a stop interrupted, if the old one %s', async (_, hasOld) => {
  const broker = await startWithTopic();
  await fill(broker, 17);
  const [disk, { clock }] = [await stop(broker), broker.machine];
  // The first two segments have been cleaned into one, without the batch at offset 0.
  const cleaned = Buffer.concat([0, 5].map((offset) => readFile(disk, fileOf(offset, '.log')))).subarray(200);
  writeFile(disk, `${fileOf(0, '.log')}.swap`, cleaned);
  for (const offset of hasOld ? [] : [0, 5]) disk.remove(fileOf(offset, '.log'));

  const source = directorySource({ disk, clock, path: '/data' });
  const [view] = (await source.readTopic('t')).partitions;
  expect(view.log.segments.map(({ baseOffset }) => baseOffset)).toEqual([0, 10, 15]);
  expect((await source.countRecords(view, view.log.segments)).map(({ records }) => records)).toEqual([9, 5, 2]);
  expect((await source.fetch(view, 0, cleaned.length)).records).toEqual(cleaned);
  const caveats = new Set<string>();
  const offsets = Array.from(storedBatches(disk, view, caveats), ({ header }) => header.baseOffset);
  expect([offsets, [...caveats]]).toEqual([Array.from({ length: 16 }, (_, index) => index + 1), []]);
});
