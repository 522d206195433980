import { cpSync, readFileSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { installed } from '../support/kafka-install.ts';
import { ROOT, runIn, userProject } from '../support/user-project.ts';

test.each([
  ['node-test', /pass 2\n/],
  ['vitest', /Tests +4 passed/],
  ['jest', /Tests: +3 passed/],
  ['pytest', /= 5 passed/],
])('`npm test` passes in the %s example, and ends by itself', async (name, summary) => {
  const dir = userProject();
  cpSync(join(ROOT, 'examples', name), dir, {
    recursive: true,
    filter: (path) => basename(path) !== 'node_modules',
  });
  symlinkSync(join(installed('jest'), 'node_modules/.bin/jest'), join(dir, 'node_modules/.bin/jest'));
  symlinkSync(join(ROOT, 'node_modules/.bin/vitest'), join(dir, 'node_modules/.bin/vitest'));
  const { scripts } = JSON.parse(readFileSync(join(dir, 'package.json'), 'utf8'));
  const env = {
    PATH: `${dir}/node_modules/.bin:${process.env.PATH}`,
    PYTHONPATH: installed('pytest'),
    NO_COLOR: '1',
  };
  const { exitCode, stdout, stderr } = await runIn(dir, ['sh', '-c', scripts.test], env);
  expect(stdout + stderr).toMatch(summary);
  expect(stdout + stderr).not.toMatch(/did not exit|failed to exit/);
  expect(exitCode).toBe(0);
});
