import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { startKlamm } from '../support/broker-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

test('klamm import makes a directory that a broker serves, and rejects a source that one holds', async () => {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  const [source, directory, link] = ['old', 'new data', 'link'].map((name) => join(dir, name));
  mkdirSync(join(source, 't-0'), { recursive: true });
  writeFileSync(pathOf(join(source, 't-0'), 0, '.log'), batchOf('a=1 b=2'));
  symlinkSync(source, link);
  expect((await runKlamm('import', source, '--to', join(link, 'inside'))).stderr).toContain('overlaps the source');

  const flags = ['--to', directory, '--config', 't:cleanup.policy=compact,delete'];
  const preview = JSON.parse(await outputOf(runKlamm('import', source, ...flags, '--dry-run', '--json')));
  expect(preview.topics).toMatchObject([
    { name: 't', settings: { 'cleanup.policy': 'compact,delete', 'retention.ms': '-1' } },
  ]);
  expect(await outputOf(runKlamm('import', source, ...flags))).toContain(
    `klamm start --override log.dirs='${directory}'`,
  );
  const broker = await startKlamm({ directory });
  onTestFinished(() => broker.close());
  expect(await readShorthand(broker, 't')).toBe('0:a=1 1:b=2');

  if (process.platform !== 'linux') return;
  const rejection = await runKlamm('import', directory, '--to', join(dir, 'third'));
  expect(rejection).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('is in use by a broker') });
});
