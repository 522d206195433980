import { expect, test } from 'vitest';
import { partitionRecord } from '../../src/metadata/partition.ts';
import { configRecord } from '../../src/metadata/records.ts';
import { readFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { Attribute } from '../../src/record/header.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { markEndUnknown } from '../../src/storage/format/unknown-end.ts';
import { previewImport } from '../../src/tools/import/import.ts';
import { GroupRequests } from '../groups/requests.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { fill, SMALL_SEGMENTS, startOn, stop } from '../storage/support.ts';
import { expectDurable, expectDurableAt } from '../support/durability.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { filesIn, forgetMetadata, importOn, OPTIONS, put } from './support.ts';

const ZOOKEEPER = 'version=0\nbroker.id=3\n';
const imageOf = (broker: MemoryBroker) => broker.node.broker.controller.image;
const openOld = (configs = {}) => MemoryBroker.open(testMachine(), { 'log.dirs': '/old', ...configs });

/** Directories such as `/old/t-0`, each with one batch for each `records@epoch`. */
function diskWith(dirs: Record<string, string[]>) {
  const disk = new MemoryDisk();
  for (const [dir, batches] of Object.entries(dirs)) {
    put(disk, `${dir.slice(0, dir.lastIndexOf('/'))}/meta.properties`, ZOOKEEPER);
    for (const [baseOffset, text] of batches.entries()) {
      const [records, epoch = 0] = text.split('@');
      put(disk, pathOf(dir, baseOffset, '.log'), batchOf(records, 1000, { baseOffset, leaderEpoch: +epoch }));
    }
  }
  return disk;
}

test("a cluster's share keeps its topic ids, configs, ACLs, offsets and open transactions", async () => {
  const old = await openOld({ 'offsets.topic.num.partitions': 4, 'transaction.state.log.num.partitions': 2 });
  const topicId = await old.createTopic('t', { 'retention.ms': 5000, 'min.insync.replicas': 1 }, 3);
  await old.createTopic('elsewhere');
  await (await new GroupRequests(old, 'g').ready()).commit('t', 1);
  const producer = await TransactionalProducer.start(old, 'open', 'bumping');
  await producer.write('t', 'a=aborted');
  await producer.end('abort');
  await producer.write('t', 'a=open');
  const acl = { type: 'AccessControlEntry', id: topicId, resourceName: 't', principal: 'User:x', host: '*' };
  const records = [
    partitionRecord(topicId, 0, {
      leader: 2,
      leaderEpoch: 40,
      partitionEpoch: 50,
      replicas: [2, 1],
      isr: [2, 1],
      directories: [topicId, topicId],
    }),
    configRecord(2, 't', 'message.format.version', '2.8'),
    configRecord(2, 't', 'segment.bytes', '1024'),
    configRecord(4, '', 'min.insync.replicas', '2'),
    configRecord(4, '', 'message.max.bytes', '5000'),
    { ...acl, resourceType: 2, patternType: 3, operation: 3, permissionType: 3 },
  ];
  await old.node.broker.controller.change(() => ({ records, result: undefined }));
  const disk = await stop(old);
  for (const name of ['t-2', 'elsewhere-0']) disk.remove(`/old/${name}`);
  put(disk, pathOf('/old/deleted-0', 0, '.log'), batchOf('a=1'));
  await expect(startOn(disk, { 'log.dirs': '/old' })).rejects.toMatchObject({ code: 'KLAMM_NOT_SINGLE_NODE' });
  const before = filesIn(disk, '/old');

  const { notes } = await importOn(disk);
  for (const text of [
    '/old/deleted-0',
    'sources: elsewhere',
    't:segment.bytes=1024',
    'of t are in no source, and take no writes until `klamm accept-loss`: 2',
  ]) {
    expect(notes).toContainEqual(expect.stringContaining(text));
  }
  const broker = await startOn(disk, { 'authorizer.class.name': '' });
  const image = imageOf(broker);
  expect(image.topics.get('t')).toMatchObject({
    id: topicId,
    partitions: [{ leaderEpoch: 42, replicas: [1] }, {}, {}],
  });
  expect([...image.configs(2, 't')]).toEqual([['retention.ms', '5000']]);
  expect(Object.fromEntries(image.configs(4, ''))).toEqual({ 'min.insync.replicas': '1', 'message.max.bytes': '5000' });
  expect([...image.records()]).toContainEqual(expect.objectContaining(acl));
  expect(await new GroupRequests(broker, 'g').offsets()).toEqual({ 't-0': 1 });
  expect(await producer.copy(broker).end('commit')).toMatchObject({ errorCode: 0 });
  expect(await readCommitted(broker, 't')).toBe('2:a=open');
  expect((await broker.produce('t', batchOf('a=1'), { partition: 2 })).errorMessage).toContain('in no source');
  expect(await broker.newProducerId()).toBeGreaterThan(producer.producerId);
  expect(broker.complaints.filter((text) => !text.includes('t-2 takes no writes'))).toEqual([]);
  expect(filesIn(disk, '/old')).toEqual(before);
});

test.each([50, 37])(
  'finds the offsets in a share of %i partitions, though no metadata gives that number',
  async (count) => {
    const old = await openOld({ 'offsets.topic.num.partitions': count });
    await old.createTopic('t');
    const groups = ['billing', 'audit', 'search'].map((id) => new GroupRequests(old, id));
    for (const group of groups) await (await group.ready()).commit('t', group.groupId.length);
    const unused = old.node.broker.groups.topic.partitions.filter(({ stored }) => stored.log.logEndOffset === 0);
    const disk = await stop(old);
    for (const { name } of unused) disk.remove(`/old/${name}`);
    forgetMetadata(disk);
    await importOn(disk);
    const broker = await startOn(disk);
    for (const { groupId } of groups)
      expect(await new GroupRequests(broker, groupId).offsets()).toEqual({ 't-0': groupId.length });
  },
);

test('starts above every epoch and producer id in the data, and keeps the history and the log start', async () => {
  const disk = diskWith({ '/old/t-0': ['a=0@3', 'a=1@3', 'a=2@7'] });
  const idempotent = { baseOffset: 3, leaderEpoch: 7, producerId: 9_000_000, producerEpoch: 0, baseSequence: 0 };
  put(disk, pathOf('/old/t-0', 3, '.log'), batchOf('a=3', Date.now(), idempotent));
  put(disk, '/old/t-0/leader-epoch-checkpoint', '0\r\n3\r\n3 0\r\n7 2\r\n9 4\r\n');
  put(disk, '/old/log-start-offset-checkpoint', '0\r\n1\r\nt 0 1\r\n');
  await importOn(disk);
  const broker = await startOn(disk);
  expect(imageOf(broker).topics.get('t').partitions[0].leaderEpoch).toBeGreaterThan(9);
  expect(await readShorthand(broker, 't')).toBe('1:a=1 2:a=2 3:a=3');
  const { topics } = await broker.send(OffsetForLeaderEpoch, 4, {
    topics: [{ topic: 't', partitions: [{ partition: 0, leaderEpoch: 3 }] }],
  });
  expect(topics[0].partitions[0]).toMatchObject({ leaderEpoch: 3, endOffset: 2 });
  expect(await broker.newProducerId()).toBeGreaterThan(9_000_000);
});

test('an open transaction whose coordinator is in no source is aborted, and holds no consumer back', async () => {
  const disk = diskWith({ '/old/t-0': ['a=0', 'a=1', 'a=2'] });
  const open = { baseOffset: 1, attributes: Attribute.transactional, producerId: 5, producerEpoch: 0, baseSequence: 0 };
  put(disk, pathOf('/old/t-0', 1, '.log'), batchOf('a=open', 1000, open));
  await importOn(disk);
  const broker = await startOn(disk);
  await broker.machine.clock.advance(1000);
  expect(await readCommitted(broker, 't')).toBe('0:a=0 2:a=2');
});

test('of several replicas takes the one in the latest epoch, and then the longest', async () => {
  const disk = diskWith({
    '/a/t-0': ['a=0@1', 'a=lost@1', 'a=lost@1'],
    '/b/t-0': ['a=0@1', 'a=1@2'],
    '/c/t-0': ['a=0@1'],
    '/a/u-0': ['a=0'],
    '/c/u-0': ['a=0', 'a=1'],
    '/b/v-0': ['a=0'],
  });
  await importOn(disk, { sources: ['/a', '/b', '/c'] });
  const broker = await startOn(disk);
  for (const topic of ['t', 'u']) expect(await readShorthand(broker, topic)).toBe('0:a=0 1:a=1');
  expect(await readShorthand(broker, 'v')).toBe('0:a=0');
});

test("takes the chosen topics, node id and configs, with a topic's own over those for all", async () => {
  const disk = diskWith({ '/old/t-0': ['a=0'], '/old/u-0': ['a=0'], '/old/v-0': ['a=0'] });
  const configs = [
    { topic: 't', name: 'retention.ms', value: '7' },
    { topic: undefined, name: 'retention.ms', value: '9' },
  ];
  await importOn(disk, { topics: ['t', 'u'], nodeId: 0, configs });
  const image = imageOf(await startOn(disk, { 'node.id': 0 }));
  expect([...image.topics.keys()].map((name) => [name, image.configs(2, name).get('retention.ms')])).toEqual([
    ['t', '7'],
    ['u', '9'],
  ]);
});

test('rescues the partitions of a node whose metadata is damaged, and says what recovery cut', async () => {
  const old = await openOld();
  await old.createTopic('t');
  await old.append('t', batchOf('a=1'));
  const disk = old.machine.disk.kill();
  const [metadata, data] = ['__cluster_metadata-0', 't-0'].map((name) => pathOf(`/old/${name}`, 0, '.log'));
  put(disk, metadata, readFile(disk, metadata).fill(7, 70, 80));
  put(disk, data, Buffer.concat([readFile(disk, data), batchOf('a=2').subarray(0, -3)]));
  const { notes } = await importOn(disk);
  expect(notes).toEqual(
    expect.arrayContaining(
      [/metadata log in \/old is damaged/, /set-aside/].map((each) => expect.stringMatching(each)),
    ),
  );
  expect(await readShorthand(await startOn(disk), 't')).toBe('0:a=1');
});

const withId = (dir, letter) => (disk) =>
  put(disk, `${dir}/partition.metadata`, `version: 0\ntopic_id: ${letter.repeat(22)}`);

test.each<[string, object, ((disk) => unknown)[], RegExp]>([
  ['a missing source', { sources: ['/old', '/new'] }, [], /\/new is not a directory.*--to names/],
  ["a partition's directory as the source", { sources: ['/old/t-0'] }, [], /holds no partition directories/],
  ['a target inside the source', { target: '/old/new' }, [], /overlaps the source/],
  ['a target with files', {}, [(disk) => put(disk, '/data/notes.txt', '')], /it holds notes.txt/],
  ['a finished import', {}, [(disk) => importOn(disk)], /is not empty/],
  ["another import's target", {}, [(disk) => put(disk, '/data/meta.properties.importing', '# ')], /other sources/],
  ['an unknown topic', { topics: ['x'] }, [], /No topic x/],
  ['an unknown config', { configs: [{ name: 'retention', value: '1' }] }, [], /Unknown topic config name: retention/],
  ['a value that would stop Kafka', { configs: [{ name: 'segment.bytes', value: '9' }] }, [], /segment.bytes/],
  ['a source in use', {}, [(disk) => Object.assign(disk, { isLocked: () => true })], /in use by a broker/],
  ['too little room', {}, [(disk) => Object.assign(disk, { space: () => ({ usableBytes: 9 }) })], /has room for 9 B/],
  ['a newer format', {}, [(disk) => put(disk, '/old/meta.properties', 'version=2')], /newer/],
  [
    'a directory named for a date',
    {},
    [(disk) => disk.rename('/old/t-0', '/old/t-20240131')],
    /over 100000 partitions/,
  ],
  [
    'two topics of one name',
    { sources: ['/old', '/b'] },
    [withId('/old/t-0', 'B'), withId('/b/t-1', 'C')],
    /different topics/,
  ],
  [
    'two clusters',
    { sources: ['/old', '/b'] },
    ['/old', '/b'].map((path) => (disk) => put(disk, `${path}/meta.properties`, `${ZOOKEEPER}cluster.id=${path}`)),
    /different clusters/,
  ],
])('rejects %s, and writes nothing', async (_, options, changes, message) => {
  const disk = diskWith({ '/old/t-0': ['a=0'], '/b/t-1': ['a=0'] });
  for (const change of changes) await change(disk);
  const before = filesIn(disk, '');
  await expect(importOn(disk, options)).rejects.toThrow(message);
  expect(filesIn(disk, '')).toEqual(before);
});

test('a dry run names the partitions and their sources, and writes nothing', async () => {
  const disk = diskWith({ '/old/t-1': ['a=0'] });
  const { topics } = await previewImport(testMachine({ disk }), OPTIONS);
  expect(topics).toMatchObject([{ name: 't', partitionCount: 2, partitions: [{ partition: 1, source: '/old/t-1' }] }]);
  expect(disk.stat('/data')).toBeUndefined();
});

test('stops if the source changes meanwhile, and a second run copies only what did', async () => {
  const disk = diskWith({ '/old/t-0': ['a=0', 'a=1'] });
  const onProgress = () => put(disk, pathOf('/old/t-0', 2, '.log'), batchOf('a=2', 1000, { baseOffset: 2 }));
  await expect(importOn(disk, { onProgress })).rejects.toThrow('/old/t-0 has changed during the import');
  await expect(startOn(disk)).rejects.toMatchObject({ code: 'KLAMM_IMPORT_UNFINISHED' });
  const copied = [];
  disk.before = (operation, path) => void (operation === 'write' && path.endsWith('.log.part') && copied.push(path));
  await importOn(disk);
  expect(copied).toEqual([`${pathOf('/data/t-0', 2, '.log')}.part`]);
  expect(await readShorthand(await startOn(disk), 't')).toBe('0:a=0 1:a=1 2:a=2');
});

test('after a loss of power at any step the target is whole, or is rejected until a second run has made it so', async () => {
  for (let at = 0; ; at++) {
    const first = diskWith({ '/old/t-0': ['a=0', 'a=1@4'], '/old/u-0': ['b=0'] });
    let [disk, count] = [first, 0];
    first.before = (operation) => {
      if (!/^(open|read|list|stat|size|close)$/.test(operation) && count++ === at)
        disk = first.losePower(seededRandom(at));
    };
    const isDone = await importOn(first).then(Boolean, () => false);
    const hasCrashed = disk !== first;
    if (!hasCrashed) disk = first.losePower(seededRandom(at));
    if (!disk.stat('/data/meta.properties')) {
      expect(isDone).toBe(false);
      if (disk.stat('/data/t-0'))
        await expect(startOn(disk)).rejects.toMatchObject({ code: 'KLAMM_IMPORT_UNFINISHED' });
      await importOn(disk);
    }
    const broker = await startOn(disk);
    expect([await readShorthand(broker, 't'), await readShorthand(broker, 'u')]).toEqual(['0:a=0 1:a=1', '0:b=0']);
    expect(broker.complaints).toEqual([]);
    if (hasCrashed) continue;
    expect(at).toBeGreaterThan(40);
    break;
  }
});

test('a loss of power takes nothing from a target that has its identity, nor that identity once the import ends', async () => {
  const disk = diskWith({ '/old/t-0': ['a=0'], '/old/t-2': ['b=0'] });
  const files = /\.log$|partition\.metadata$|unknown-end$|^\/data\/klamm-metadata/;
  await expectDurableAt(disk, /^rename .*importing$/, files, () => importOn(disk));
  expectDurable(disk, /meta\.properties$/);
});

test('a partition whose end is unknown takes no writes in the new node either', async () => {
  const disk = diskWith({ '/old/t-0': ['a=1'] });
  await markEndUnknown(disk, '/old/t-0', { cause: 'it was restored', reachedOffset: 9 });
  await importOn(disk);
  expect((await (await startOn(disk)).produce('t', batchOf('a=2'))).errorMessage).toContain('since it was restored');
});

test("a first segment that the source has lost is named, and does not pass for retention's work", async () => {
  const old = await openOld();
  await old.createTopic('t', SMALL_SEGMENTS);
  await fill(old, 12);
  const disk = await stop(old);
  disk.remove(pathOf('/old/t-0', 0, '.log'));
  expect((await importOn(disk)).notes).toContainEqual(expect.stringContaining('Offsets 0 to 4 cannot be read'));
  const broker = await startOn(disk);
  expect([await broker.startOffset('t'), (await broker.fetch('t', 0)).errorCode]).toEqual([
    0,
    ErrorCode.KAFKA_STORAGE_ERROR,
  ]);
});
