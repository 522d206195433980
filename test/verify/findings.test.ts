import { expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { buildBatch } from '../../src/record/build.ts';
import { At } from '../../src/record/header.ts';
import { readSegmentList } from '../../src/storage/format/segment-list.ts';
import { markMember } from '../../src/storage/manager/membership.ts';
import { verifyLines } from '../../src/tools/cli/verify.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { fileOf, fill, MARKER, namesIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { batchOf, patched, readShorthand } from '../support/wire-batches.ts';
import { readCommitted, stableOffset, TransactionalProducer } from '../transactions/producer.ts';
import { contentsOf, edit, FEW_PARTITIONS, flip } from './support.ts';

/** Segments at 0, 5 and 10, with 13 batches of 200 bytes in all. */
async function stoppedLog() {
  const broker = await startWithTopic();
  await fill(broker, 13);
  return stop(broker);
}

const summaryOf = (disk: MemoryDisk, path = '/data', options = {}) =>
  verify(disk, path, options).findings.map(({ severity, kind, position, lostOffsets: lost }) =>
    [severity, kind, position !== undefined && `@${position}`, lost && `${lost.first}-${lost.last}`]
      .filter(Boolean)
      .join(' '),
  );

const pad = (bytes: Buffer) => Buffer.concat([bytes, Buffer.alloc(240)]);
const replace = (from: string, to: string) => (bytes: Buffer) => Buffer.from(bytes.toString().replace(from, to));
const withoutOriginals = (disk: MemoryDisk) =>
  Object.entries(contentsOf(disk, '/data/t-0')).filter(([path]) => !/set-aside|klamm-segments/.test(path));

test.each([
  ['a position in an index', fileOf(5, '.index'), flip(7), 'problem index'],
  ['an offset in an index', fileOf(5, '.index'), flip(11, 2), 'problem index'],
  ['a padded index', fileOf(5, '.index'), pad, 'problem index'],
  ['a padded time index', fileOf(10, '.timeindex'), pad, 'problem index'],
  ['a time in an index', fileOf(0, '.timeindex'), flip(5), 'problem index'],
  ['a time index without its last entry', fileOf(0, '.timeindex'), (bytes) => bytes.subarray(0, -12), 'problem index'],
  ['an index that ends inside an entry', fileOf(0, '.index'), (bytes) => bytes.subarray(0, -3), 'problem index'],
  ['a snapshot', fileOf(5, '.snapshot'), flip(3), 'problem snapshot'],
  ['zeros in the epoch file', '/data/t-0/leader-epoch-checkpoint', (bytes) => bytes.fill(0), 'problem epochs'],
  ['a wrong epoch', '/data/t-0/leader-epoch-checkpoint', replace('0 0', '3 0'), 'problem epochs'],
  ["the topic's id", '/data/t-0/partition.metadata', (bytes) => bytes.fill(0), 'problem identity'],
  ['a damaged checkpoint', '/data/replication-offset-checkpoint', flip(0), 'problem checkpoint'],
  ['a checkpoint beyond the end', '/data/recovery-point-offset-checkpoint', replace('13', '93'), 'problem checkpoint'],
  [
    'a start that would empty the log',
    '/data/log-start-offset-checkpoint',
    () => Buffer.from('0\n1\nt 0 70\n'),
    'problem checkpoint',
  ],
  ["a batch's length", fileOf(5, '.log'), flip(200 + At.length + 1), 'damage bad-batch @200'],
  ["a batch's leader epoch", fileOf(5, '.log'), flip(200 + At.leaderEpoch + 2), 'damage bad-batch @200'],
  ["a batch's format", fileOf(5, '.log'), flip(200 + At.magic, 3), 'damage bad-batch @200'],
  ['an offset that is raised by one', fileOf(5, '.log'), flip(200 + 7), 'damage bad-batch @200'],
  ["the last batch's offset", fileOf(10, '.log'), flip(400 + 6), 'damage bad-batch @400'],
  [
    'a batch that is there twice',
    fileOf(0, '.log'),
    (bytes) => Buffer.concat([bytes, bytes.subarray(-200)]),
    'damage bad-batch @1000',
  ],
])('finds %s, and puts back what was there', async (_, path, change, finding) => {
  const disk = await stoppedLog();
  const sound = withoutOriginals(disk);
  edit(disk, path, change);
  const changed = readFile(disk, path);
  expect(summaryOf(disk)).toEqual([finding]);
  const { findings, repair: done } = await repair(disk, '/data');
  expect([findings, done?.lostOffsetCount]).toEqual([[], 0]);
  expect(readFile(disk, done?.actions[0].original as string)).toEqual(changed);
  expect(withoutOriginals(disk).sort()).toEqual(sound.sort());
  expect(disk.openFiles).toBe(0);
});

test.each([
  ['first', 0, 8],
  ['last', 800, 8],
  ['middle', 400, 1],
])("serves no wrong leader epoch in a segment's %s batch, and puts the right one back", async (_, position, mask) => {
  let disk = await stoppedLog();
  for (const count of [12, 1]) {
    const broker = await startOn(disk);
    await fill(broker, count);
    disk = await stop(broker);
  }
  const [path, offset] = [fileOf(15, '.log'), 15 + position / 200];
  const sound = readFile(disk, path);
  edit(disk, path, flip(position + At.leaderEpoch + 3, mask));
  const broker = await startOn(disk);
  expect((await broker.fetch('t', offset)).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  const stopped = await stop(broker);
  expect(summaryOf(stopped)).toEqual([`damage bad-batch @${position}`]);
  expect([(await repair(stopped, '/data')).findings, readFile(stopped, path)]).toEqual([[], sound]);
});

const removing = (pattern: RegExp) => (disk: MemoryDisk) => {
  for (const name of namesIn(disk, '/data/t-0')) if (pattern.test(name)) disk.remove(`/data/t-0/${name}`);
};

test.each([
  ['a value', (disk) => edit(disk, fileOf(5, '.log'), flip(300)), 'bad-batch @200 6-6'],
  ['the last batch', (disk) => edit(disk, fileOf(10, '.log'), flip(-5)), 'bad-batch @400 12-12'],
  [
    'the end of the log',
    (disk) => edit(disk, fileOf(10, '.log'), (bytes) => bytes.subarray(0, 200)),
    'missing-records @200 11-12',
  ],
  ['a segment', removing(/05\./), 'missing-records @0 5-9'],
  ['the last segment', removing(/10\./), 'missing-records @0 10-12'],
  ['every segment', removing(/\.log$/), 'missing-records @0 0-4', 'missing-records @0 5-9', 'missing-records @0 10-12'],
])('gives up %s, and keeps the other records and the end offset', async (_, harm, ...findings) => {
  const disk = await stoppedLog();
  harm(disk);
  expect(summaryOf(disk).filter((line) => !line.startsWith('notice'))).toEqual(
    findings.map((each) => `damage ${each}`),
  );
  expect((await repair(disk, '/data')).findings).toEqual([]);
  const broker = await startOn(disk);
  const lost = findings.flatMap((each) => each.split(' ').at(-1).split('-').map(Number));
  const [first, last] = [lost[0], lost.at(-1)];
  const kept = [...Array(13).keys()].filter((offset) => offset < first || offset > last);
  expect((await readShorthand(broker, 't')).match(/\d+(?=:)/g)?.map(Number) ?? []).toEqual(kept);
  expect([await broker.append('t', batchOf('a=1')), broker.complaints]).toEqual([13, []]);
});

test.each([
  ['the first segment', removing(/00\./), '@0 0-4'],
  ['a later segment', removing(/05\./), '@0 5-9'],
  [
    'the end of a segment',
    (disk) => {
      edit(disk, fileOf(5, '.log'), (bytes) => bytes.subarray(0, 400));
      removing(/05\..*index/)(disk);
    },
    '@400 7-9',
  ],
])("does not take the loss of %s for the cleaner's work, and lists the hole for healing", async (_, harm, finding) => {
  const broker = await startWithTopic({ ...SMALL_SEGMENTS, 'cleanup.policy': 'compact' });
  await fill(broker, 13);
  const disk = await stop(broker);
  harm(disk);
  expect(summaryOf(disk)).toEqual([`damage missing-records ${finding}`]);
  expect((await repair(disk, '/data')).findings).toEqual([]);
  const holes = readSegmentList(disk, '/data/t-0').holes.map((hole) => `${hole.baseOffset}-${hole.endOffset - 1}`);
  expect(holes).toEqual([finding.split(' ')[1]]);
});

test.each([
  ['is gone', removing(/10\./)],
  ['is cut short', (disk) => edit(disk, fileOf(10, '.log'), (bytes) => bytes.subarray(0, 250))],
])('marks the end as unknown after a kill, if the last segment %s', async (_, harm) => {
  const broker = await startOn(await stoppedLog());
  await fill(broker, 1);
  const disk = broker.machine.disk.kill();
  harm(disk);
  const { findings } = await repair(disk, '/data');
  expect(findings).toMatchObject([{ kind: 'unknown-end', message: expect.stringContaining('klamm accept-loss') }]);
  expect((await startOn(disk)).stored('t').log.unknownEnd).toMatchObject({ reachedOffset: 13 });
});

test("asks for no metadata log on a cluster's broker, and sends its damage to the other replicas", async () => {
  const disk = await stoppedLog();
  disk.remove('/data/__cluster_metadata-0');
  await markMember(disk, '/data');
  expect(summaryOf(disk)).toEqual([]);
  removing(/05\./)(disk);
  expect(summaryOf(disk)).toEqual(['damage missing-records @0 5-9']);
  expect(verifyLines(verify(disk, '/data')).at(-1)).toMatch('Start the broker, which fetches them');
});

test('takes a torn last write for what a kill leaves, unless the stop was clean or good batches follow', async () => {
  const broker = await startWithTopic();
  await fill(broker, 3);
  const disk = broker.machine.disk.kill();
  edit(disk, fileOf(0, '.log'), (bytes) => bytes.subarray(0, -50));
  expect(summaryOf(disk)).toEqual(['notice torn-tail @400']);
  writeFile(disk, MARKER, '');
  expect(summaryOf(disk)).toEqual(['damage bad-batch @400 2-2']);
  disk.remove(MARKER);
  edit(disk, fileOf(0, '.log'), flip(100));
  expect(summaryOf(disk)).toEqual(['damage bad-batch @0 0-0', 'notice torn-tail @400']);
});

test("does not let a raised offset in the last unflushed batch move a dense log's end", async () => {
  const first = await startOn(await stoppedLog());
  await fill(first, 2);
  const disk = first.machine.disk.kill();
  edit(disk, fileOf(10, '.log'), flip(800 + 6));
  expect(summaryOf(disk).filter((line) => line.startsWith('damage'))).toEqual(['damage doubtful-offset @800']);
  const broker = await startOn(disk);
  expect([await broker.endOffset('t'), broker.complaints]).toEqual([
    14,
    [expect.stringMatching('byte 800: .*out of order')],
  ]);
});

function loneDir(...batches: Buffer[]) {
  const disk = new MemoryDisk();
  disk.makeDirectory('/copy');
  writeFile(disk, '/copy/00000000000000000000.log', Buffer.concat(batches));
  return disk;
}
const damageIn = (disk: MemoryDisk, options = {}) =>
  summaryOf(disk, '/copy', options).filter((line) => line.startsWith('damage'));

test("never salvages a batch that is only a record's value", () => {
  const forged = batchOf('forged=1', 1000, { baseOffset: 1 });
  const carrier = buildBatch([{ value: forged, timestamp: 1 }, { timestamp: 1 }], { baseOffset: 1 });
  flip(At.maxTimestamp + 7)(carrier);
  expect(damageIn(loneDir(batchOf('a=1'), carrier, batchOf('c=1', 1000, { baseOffset: 3 })))).toEqual([
    'damage bad-batch @70 1-2',
  ]);
});

test('salvages messages in formats v0 and v1', async () => {
  const wrapper = (offset: number) =>
    legacyWrapper(
      1,
      'gzip',
      [0, 1].map((delta) => ({ offset: offset + delta, value: 'v', timestamp: 5 })),
    );
  const batches = [
    legacyMessage(0, { offset: 0, value: 'a' }),
    legacyMessage(0, { offset: 1, value: 'b' }),
    wrapper(2),
    wrapper(4),
  ];
  flip(-1)(batches[1]);
  const disk = loneDir(...batches);
  expect(damageIn(disk)).toEqual(['damage bad-batch @27 1-1']);
  expect(await repair(disk, '/copy', { opensRecords: true })).toMatchObject({
    findings: [],
    partitions: [{ batches: 4, endOffset: 6 }],
  });
});

test('finds records that are malformed under a good checksum only when asked to open them', () => {
  const disk = loneDir(
    patched(batchOf('a=1 b=2'), (batch) => batch.writeInt32BE(3, At.recordCount)),
    batchOf('c=1', 1, { baseOffset: 2 }),
  );
  expect([damageIn(disk), damageIn(disk, { opensRecords: true })]).toEqual([[], ['damage bad-batch @0 0-1']]);
});

test('reports damaged metadata, and leaves it as it is', async () => {
  const disk = await stoppedLog();
  const dir = '/data/__cluster_metadata-0';
  const name = namesIn(disk, dir).find((each) => each.endsWith('.log'));
  edit(disk, `${dir}/${name}`, flip(70));
  const before = contentsOf(disk, '/data');
  const { findings } = await repair(disk, '/data');
  expect(findings).toMatchObject([
    { kind: 'bad-batch', isRepairable: false },
    { kind: 'metadata', severity: 'damage' },
  ]);
  expect(contentsOf(disk, '/data')).toEqual(before);
});

test('rejects a directory from a newer format, and leaves it as it is', async () => {
  const disk = await stoppedLog();
  edit(disk, '/data/meta.properties', replace('version=1', 'version=2'));
  edit(disk, fileOf(0, '.log'), flip(At.magic));
  const before = contentsOf(disk, '/data');
  await expect(repair(disk, '/data/t-0')).rejects.toMatchObject({ code: 'KLAMM_NEWER_FORMAT' });
  expect(contentsOf(disk, '/data')).toEqual(before);
});

test("reports a partition's directory that is gone, and one that cannot be read", async () => {
  const disk = await stoppedLog();
  disk.before = (operation, path) => {
    if (operation === 'read' && path === fileOf(5, '.log')) throw Object.assign(new Error('EIO'), { code: 'EIO' });
  };
  expect([summaryOf(disk), disk.openFiles]).toEqual([['damage unreadable'], 0]);
  disk.remove('/data/t-0');
  expect(summaryOf(disk)).toEqual(['damage missing-records']);
});

test('rebuilds a lost index of aborted transactions, and a lost snapshot of an open one', async () => {
  const broker = await startWithTopic(SMALL_SEGMENTS, FEW_PARTITIONS);
  const producer = await TransactionalProducer.start(broker, 'writer', 'older');
  const timestamp = broker.machine.clock.wallMs();
  for (const how of ['abort', 'commit', undefined] as const) {
    await producer.write('t', `k=${how}`, { timestamp });
    if (how) await producer.end(how);
  }
  const disk = await stop(broker);
  removing(/txnindex|snapshot/)(disk);
  expect(summaryOf(disk)).toEqual(['problem transaction-index', 'problem snapshot']);
  await repair(disk, '/data/t-0');
  const next = await startOn(disk, FEW_PARTITIONS);
  expect([await readCommitted(next, 't'), await stableOffset(next, 't')]).toEqual(['2:k=commit', 4]);
});
