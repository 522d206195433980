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

it.each([
  ['brokers are killed, paused and cut off, and etcd is stopped', 'kill pause isolate stop-etcd lose-power'],
  [
    'files are damaged, a disk fills, etcd is restored and a store is mistyped',
    'flip-and-repair remove-segment kill-all-lose-disk fill-disk restore-etcd toggle-tiering mistype-store',
  ],
])('keeps every promise while %s', async (_, names) => {
  const kinds = names.split(' ');
  const { exitCode, output } = await runFaults('--faults', `${kinds.length}`, '--kinds', ...kinds);
  expect(output).toMatch(/ [1-9]\d+ records acknowledged, [1-9]\d* commits, [1-9]\d* aborts.*\n0 violations/);
  expect(exitCode).toBe(0);
});

it('finds the records that are lost if a leader acknowledges before it replicates', async () => {
  const { exitCode, output } = await runFaults('--mutant', '--faults', '1', '--kinds', 'strand-writes');
  expect(output).toMatch(/^\d+ lost:/m);
  expect(output).toMatch(/^\d+ offset-reused:/m);
  expect(exitCode).toBe(1);
});
