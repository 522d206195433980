import { expect, onTestFinished, test } from 'vitest';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { startKlamm } from '../support/broker-process.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { edit, flip } from './support.ts';

test('tells by its exit code what it found, and repairs only a directory that is not in use', async () => {
  const broker = await startKlamm();
  onTestFinished(() => broker.close());
  const { directory } = broker;
  const dir = `${directory}/t-0`;
  await broker.createTopic('t');
  for (const records of ['a=1', 'b=2', 'c=3']) await broker.append('t', batchOf(records, Date.now()));
  expect(await runKlamm('verify', directory)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining('All is sound.'),
  });
  expect(await runKlamm('verify', '--repair', dir)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/^KLAMM_DIRECTORY_LOCKED: .*\n$/),
  });
  await broker.stop();

  edit(nodeDisk, pathOf(dir, 0, '.timeindex'), flip(3));
  expect((await runKlamm('verify', dir)).exitCode).toBe(2);
  edit(nodeDisk, pathOf(dir, 0, '.log'), flip(137));
  const { exitCode, stdout } = await runKlamm('verify', directory);
  expect([exitCode, stdout.split('\n')[0]]).toEqual([
    3,
    'damage    t-0/00000000000000000000.log, byte 70: the checksum of the batch does not match. 70 bytes are unreadable, and held offset 1.',
  ]);
  const repaired = await runKlamm('verify', '--repair', '--json', directory);
  expect([repaired.exitCode, JSON.parse(repaired.stdout).repair.lostOffsetCount]).toEqual([4, 1]);
  expect(await readShorthand(await broker.start(), 't')).toBe('0:a=1 2:c=3');

  const original = `${dir}/set-aside/00000000000000000000.log.original`;
  expect((await runKlamm('explain', directory, '--summary')).stdout).toContain(`${original}: 210 B, offsets 0-2`);
  expect((await runKlamm('dump-log', original)).stdout).toContain('baseOffset: 2');
  const explained = await runKlamm('explain', 't', '--json', '--bootstrap-server', broker.address);
  expect(JSON.parse(explained.stdout).sideCopies.listed).toContainEqual(
    expect.objectContaining({ location: original, baseOffset: 0, endOffset: 3, reason: 'above-start-offset' }),
  );
  expect(await runKlamm('verify', '--drop-doubtful', directory)).toMatchObject({ exitCode: 1 });

  for (const wrong of [`${directory}/none`, `${directory}/meta.properties`, `${dir}/set-aside`]) {
    expect(await runKlamm('verify', wrong)).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/^KLAMM_\w+: .*\n$/),
    });
  }
});
