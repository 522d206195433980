// What the doctor says once the disk is full. Each fix is run, and must free the room that it promises.

import { expect, test } from 'vitest';
import { formatBytes } from '../../src/config/units.ts';
import { writeFile } from '../../src/platform/disk/files.ts';
import { sumOf } from '../../src/platform/lists.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import { directorySource } from '../../src/reports/source/directory.ts';
import { Clinic, MIB, MINUTE } from './clinic.ts';

/** Each topic is a `segment.bytes` in MiB, and then the MiB in each of its partitions. */
async function fill(topics: Record<string, number[]>) {
  const broker = await Clinic.start({ 'klamm.log.dir.reserve.bytes': 0 });
  const { disk } = broker.machine;
  for (const [topic, [segmentMebibytes, ...sizes]] of Object.entries(topics)) {
    await broker.createTopic(topic, { 'segment.bytes': segmentMebibytes * MIB }, sizes.length);
    for (const [partition, mebibytes] of sizes.entries())
      for (let half = 0; half < 2 * mebibytes; half++)
        await broker.write(topic, { valueBytes: MIB / 2 - 100, partition });
  }
  const bytesIn = (dir: string): number =>
    sumOf(disk.list(dir), ({ name, isDirectory }) =>
      isDirectory ? bytesIn(`${dir}/${name}`) : (disk.stat(`${dir}/${name}`)?.sizeBytes ?? 0),
    );
  const totalBytes = bytesIn('/data') + 16_384;
  disk.space = () => ({ totalBytes, usableBytes: Math.max(0, totalBytes - bytesIn('/data')) });
  const sizeOf = async (topic: string) => (await broker.explain(topic)).sizeBytes;
  return { broker, disk, sizeOf };
}

test('the fix passes over a topic that no limit can shrink, frees what it says, and is not asked for twice', async () => {
  const { broker, sizeOf } = await fill({ wide: [1024, 4, 4, 4], long: [1, 8] });
  await broker.commit('slow', 'long', 1);
  const before = await sizeOf('long');
  const [fix] = (await broker.diagnose('disk-fills')).fixes;
  const { disk, clock } = broker.machine;
  const guess = await examine(directorySource({ disk, clock, path: '/data' }));
  expect(guess.findings[0].fixes[0].commands.join(), 'a time that may be too short').not.toContain('retention.ms');

  await broker.apply(fix);
  const lost = (await broker.startOffset('long')) - 1;
  const freed = formatBytes(before - (await sizeOf('long')));
  expect(fix.effect).toMatch(RegExp(`^That frees ${freed} at .*, and group slow loses ${lost} unread record.$`));
  await broker.commit('slow', 'long', 16);
  const [wait] = (await broker.diagnose('disk-fills')).fixes;
  expect(wait).toEqual({
    summary: `Wait: ${freed} will leave the disk with no change`,
    commands: [],
    losesRecords: false,
  });
  await broker.machine.clock.advance(MINUTE);
  await broker.expectHealthy();
});

test('a topic with one large partition gives up only what is needed', async () => {
  const { broker, sizeOf } = await fill({ skewed: [1, 16, 0, 0, 1] });
  await broker.apply((await broker.diagnose('disk-fills')).fixes[0]);
  await broker.machine.clock.advance(MINUTE);
  await broker.expectHealthy();
  expect(await sizeOf('skewed')).toBeGreaterThan(14 * MIB);
});

test('with only active segments, the smallest topic that will do is emptied, and then keeps records again', async () => {
  const { broker, sizeOf } = await fill({ large: [1024, 4, 4], small: [1024, 3], tiny: [1024, 0] });
  const [fix] = (await broker.diagnose('disk-fills')).fixes;
  await broker.apply(fix);
  await broker.apply({ ...fix, commands: fix.afterwards ?? [] });
  await broker.write('small');
  await broker.machine.clock.advance(MINUTE);
  await broker.expectHealthy();
  expect([(await broker.explain('small')).records, (await sizeOf('large')) > 7 * MIB]).toEqual([1, true]);
});

test('room that no segment takes is accounted for', async () => {
  const { broker, disk } = await fill({ kept: [1024, 1], gone: [1024, 6] });
  await broker.deleteTopic('gone');
  const stray = `/data/old-0.${'0'.repeat(32)}-stray`;
  for (const [dir, name] of [
    [stray, '00000000000000000000.log'],
    ['/data/kept-0/set-aside', 'cut'],
    ['/data/backups', 'all.tar'],
  ]) {
    disk.makeDirectory(dir);
    writeFile(disk, `${dir}/${name}`, Buffer.alloc(MIB));
  }
  disk.space = () => ({ totalBytes: 12 * MIB, usableBytes: 0 });
  const { evidence, fixes } = await broker.diagnose('disk-fills');
  expect(evidence.slice(2, 5)).toEqual([
    '6.00 MiB more are deleted already, but still on the disk.',
    expect.stringMatching(/^2.00 MiB are in directories that no log reads: (?=.*-stray)(?=.*set-aside)/),
    'Other files on this disk take 3.00 MiB.',
  ]);
  expect(fixes.filter(({ losesRecords }) => losesRecords)).toEqual([]);

  await broker.machine.clock.advance(MINUTE);
  const { fixes: later } = await broker.diagnose('disk-fills');
  expect(
    later.map(({ losesRecords }) => losesRecords),
    'other files go before records',
  ).toEqual([false, true]);
});

test('a longer retention for a slow group comes with a warning if it does not fit', async () => {
  const { broker } = await fill({ t: [1, 3] });
  await broker.commit('slow', 't', 0);
  await broker.configure('t', { 'retention.bytes': 2 * MIB, 'retention.ms': -1 });
  const [full, slow] = await broker.findings();
  expect([full.kind, slow.kind]).toEqual(['disk-fills', 'group-near-retention']);
  expect(slow.fixes[0].effect).toMatch(/^Take care: t can then grow by 3.00 MiB, and \/data has only/);
});

test('with more growing topics than one fix limits, it makes room and empties none', async () => {
  const names = [...'abcdefghijkl'];
  const { broker, disk } = await fill({ old: [1, 4], ...Object.fromEntries(names.map((name) => [name, [1, 0]])) });
  for (let round = 0; round < 3; round++) {
    await broker.pass(10 * MINUTE);
    for (const name of names) await broker.write(name, { valueBytes: 10_000 });
  }
  disk.space = () => ({ totalBytes: 5 * MIB, usableBytes: 0 });
  const [{ summary, commands }] = (await broker.diagnose('disk-fills')).fixes;
  expect([summary, commands.join()]).toEqual([
    expect.stringContaining('for now'),
    expect.stringMatching(/old.*bytes=2097152/),
  ]);
});

test.each([0, 1])(
  'finds limits by size that add up to more than the disk before any write, and fix %i ends that',
  async (index) => {
    const broker = await Clinic.start({ 'klamm.log.dir.reserve.bytes': 0 });
    broker.machine.disk.space = () => ({ totalBytes: 1000 * MIB, usableBytes: 900 * MIB });
    const limits = { 'retention.bytes': 100 * MIB, 'retention.ms': -1 };
    await broker.createTopic('orders', limits, 9);
    await broker.createTopic('users', { 'cleanup.policy': 'compact' }, 9);
    await broker.expectHealthy();
    await broker.createTopic('clicks', limits, 3);
    const { title, fixes } = await broker.diagnose('retention-exceeds-disk');
    expect(title).toBe('retention.bytes lets /data hold 1.17 GiB, and its disk has room for 900 MiB');
    expect((await examine(broker.files)).findings).toMatchObject([{ title }]);
    expect(fixes[0].losesRecords).toBe(false);
    await broker.apply(fixes[index]);
    await broker.expectHealthy();
  },
);
