// A short run of test/faults. `npm run test:faults` is the long one.
import { fileURLToPath } from 'node:url';
import { expect, it } from 'vitest';
import { runCommand } from '../../support/run-command.ts';

const MAIN = fileURLToPath(new URL('../../faults/main.ts', import.meta.url));

async function runFaults(...flags: string[]) {
  const { exitCode, stdout, stderr } = await runCommand([process.execPath, '--import', 'tsx', MAIN, ...flags]);
  for (const warning of stdout.match(/^No links are cut.*/m) ?? []) console.warn(warning);
  return { exitCode, output: stdout + stderr };
}

it('keeps every promise while brokers are killed, paused and cut off, and etcd is stopped', async () => {
  const { exitCode, output } = await runFaults(
    '--faults',
    '5',
    '--kinds',
    'kill',
    'pause',
    'isolate',
    'stop-etcd',
    'lose-power',
  );
  expect(output).toMatch(/ [1-9]\d+ records acknowledged, [1-9]\d* commits, [1-9]\d* aborts.*\n0 violations/);
  expect(exitCode).toBe(0);
});

it('finds the records that are lost if a leader acknowledges before it replicates', async () => {
  const { exitCode, output } = await runFaults('--mutant', '--faults', '1', '--kinds', 'strand-writes');
  expect(output).toMatch(/^\d+ lost:/m);
  expect(exitCode).toBe(1);
});
