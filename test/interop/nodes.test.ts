// A few of the tests on the other versions of Node. `npm run test:nodes` runs them all.
import { expect, it } from 'vitest';
import { ROOT, runIn } from '../support/user-project.ts';

/** Those that lean on what differs: zstd, HTTP, threads, and loading by `import` and `require`. */
const FILES = ['test/record/compression.test.ts', 'test/http/server.test.ts', 'test/library/broker.test.ts'];

it('passes a few of the tests on Node 22 and 24', async () => {
  const command = ['scripts/test-on-nodes.sh', '--versions', '22 24', '--no-build', '--maxWorkers', '1', ...FILES];
  const { exitCode, stdout, stderr } = await runIn(ROOT, command, { NO_COLOR: '1' });
  expect(exitCode, stdout + stderr).toBe(0);
  expect(stdout.match(/^Node v\d+|Test Files +\d+ passed/gm)?.join(' ')).toMatch(
    /v22 Test Files +3 .*v24 Test Files +3 /,
  );
});
