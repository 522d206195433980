// The Tab key, in interactive shells on a terminal that util-linux's `script` provides.
import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { quoted } from '../../src/reports/sentences.ts';
import { removeDir, spawnChild, temporaryDir } from '../support/leftovers.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';

const LINES = [
  ['lead\t--election-t\tpre\t--all\t', 'leader-election --election-type preferred --all-topic-partitions'],
  ['acls --resource-pattern-type=pre\t', 'acls --resource-pattern-type=prefixed'],
  [
    'transactions --bootstrap-server list:9092 find\t--max\t',
    'transactions --bootstrap-server list:9092 find-hanging --max-transaction-timeout',
  ],
  ['features describe --command-c\tadm\t', 'features describe --command-config admin.properties'],
  ['completion z\t', 'completion zsh'],
];
const LINE_START = '\u0001';

test.runIf(process.platform === 'linux').each([
  ['bash --norc -i', 'source <(klamm completion bash)'],
  ['zsh -f -i', 'bindkey -e; source <(klamm completion zsh)'],
  ['fish --no-config -i', 'klamm completion fish | source'],
])('%s completes commands, flags, choices and files', async (shell, setUp) => {
  const dir = temporaryDir();
  writeFileSync(join(dir, 'klamm'), `#!/bin/sh\nexec ${KLAMM_COMMAND.map(quoted).join(' ')} "$@"\n`, { mode: 0o755 });
  writeFileSync(join(dir, 'admin.properties'), '');
  const env = { PATH: `${dir}${delimiter}${process.env.PATH}`, HOME: dir, TERM: 'xterm' };
  const { child, exited } = spawnChild(['script', '-qc', `stty cols 200 rows 50; exec ${shell}`, '/dev/null'], {
    cwd: dir,
    env,
    stdio: 'pipe',
  });
  onTestFinished(async () => {
    child.stdin?.end(`${LINE_START}\u000bexit\n`);
    await exited;
    removeDir(dir);
  });
  let screen = '';
  child.stdout?.on('data', (chunk) => (screen += chunk));
  // What is typed is echoed too, so a result is known by brackets that only printf puts around it.
  const print = async (keys: string) => {
    screen = '';
    child.stdin?.write(`${keys}${LINE_START}printf '<%s>' \u0005 '#'\n`);
    await until(`${shell} to print ${keys}`, () => screen.includes('<#>'), { timeoutMs: 60_000 });
    return [...screen.matchAll(/<([\w:=.-]+)>/g)].map(([, word]) => word).join(' ');
  };
  await print('');
  child.stdin?.write(`${setUp}\n`);
  await print('');
  for (const [typed, completed] of LINES) expect(await print(`klamm ${typed}`)).toBe(`klamm ${completed}`);
});
