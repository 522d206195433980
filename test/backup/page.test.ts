// Follows docs/backup.md as a reader would.
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { readPage, stepsOf } from '../cli/console-steps.ts';
import { startKlamm } from '../support/broker-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';

const RESTORED = ' --bootstrap-server localhost:9093';

test('the commands on the backup page print what it shows', { timeout: 240_000 }, async () => {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  const start = async (name: string) => {
    const started = await startKlamm({
      directory: join(dir, name),
      settings: { 'group.initial.rebalance.delay.ms': 0 },
    });
    onTestFinished(() => started.close());
    return started;
  };
  let broker = await start('klamm-data');
  const steps = stepsOf(readPage('backup.md'));
  expect(steps.length).toBeGreaterThan(12);
  for (const { command, expected } of steps) {
    if (command.includes(RESTORED) && !broker.directory.endsWith('restored')) {
      await broker.stop();
      broker = await start('restored');
    }
    // The page's brokers have fixed ports.
    const klamm = `klamm() { [[ $1 = restore ]] || set -- "$@" --bootstrap-server ${broker.address}; "${KLAMM_COMMAND.join('" "')}" "$@"; }`;
    const script = `set -o pipefail; cd '${dir}'; ${klamm}; ${command.replace(RESTORED, '')}`;
    expect(await runCommand(['bash', '-c', script]), command).toMatchObject(expected);
  }
});
