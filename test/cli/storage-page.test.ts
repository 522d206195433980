// Follows docs/storage.md as a reader would.

import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';
import { readPage, stepsOf } from './console-steps.ts';

const PAGE = readPage('storage.md');
const steps = stepsOf(PAGE);

test('the commands on the storage page print what it shows', { timeout: 240_000 }, async () => {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  mkdirSync(join(dir, 'store'));
  const overrides = [...PAGE.replaceAll('$PWD', dir).matchAll(/--override (\S+?)=(\S+)/g)];
  const settings = Object.fromEntries(overrides.map(([, name, value]) => [name, value]));
  const broker = await startKlamm({ settings, directory: join(dir, 'klamm-data') });
  onTestFinished(() => broker.close());
  // The page's broker has the default port. Given an address, `plan` would take that broker's configs.
  const klamm = `klamm() { [[ $1 = dump-log || $1 = plan ]] || set -- "$@" --bootstrap-server ${broker.address}; "${KLAMM_COMMAND.join('" "')}" "$@"; }`;

  expect(steps.length).toBeGreaterThan(15);
  for (const { command, expected } of steps) {
    const run = () => runCommand(['bash', '-c', `set -o pipefail; cd '${dir}'; ${klamm}; ${command}`]);
    if (command.includes('# after'))
      await expect.poll(run, { timeout: 60_000, message: command }).toMatchObject(expected);
    else expect(await run(), command).toMatchObject(expected);
  }
});
