// One shell that takes a reader's commands in turn, and so keeps its variables and background jobs between them.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { UNSHARE } from '../faults/network.ts';
import { removeDir, spawnChild, temporaryDir } from './leftovers.ts';
import type { CommandResult } from './run-command.ts';

const OWN_LOOPBACK = [...UNSHARE, 'sh', '-ec', 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"', 'sh'];

/** The prefix that gives a command a loopback of its own. Where that is not allowed, the machine's ports must be free. */
export async function claimLoopback(ports: readonly number[]): Promise<string[]> {
  const [command, ...args] = [...OWN_LOOPBACK, 'true'];
  if (spawnSync(command, args).status === 0) return OWN_LOOPBACK;
  for (const port of ports) {
    const probe = createServer().listen(port, '127.0.0.1');
    await once(probe, 'listening');
    await once(probe.close(), 'close');
  }
  return [];
}

export function openTerminal(cwd: string, env: NodeJS.ProcessEnv, wrapper: readonly string[] = []) {
  const scratch = temporaryDir();
  const { child, exited } = spawnChild([...wrapper, 'bash'], { cwd, env, detached: true, stdio: 'pipe' });
  const { stdin, stdout } = child;
  if (!stdin || !stdout) throw new Error('The shell has no pipes');
  const exitCodes = createInterface({ input: stdout })[Symbol.asyncIterator]();
  // The shell leads a process group, which has its jobs. The watcher ends them even if this process is killed.
  stdin.write('set -o pipefail; exec 3> >(cat >/dev/null; kill -KILL 0)\n');
  let count = 0;

  return {
    async run(command: string): Promise<CommandResult> {
      const output = join(scratch, String(++count));
      stdin.write(`{ ${command}\n} </dev/null >'${output}.out' 2>'${output}.err' 3>&-; echo $?\n`);
      const { done, value } = await exitCodes.next();
      if (done) throw new Error(`The shell ended at: ${command}`);
      const read = (stream: string) => readFileSync(`${output}.${stream}`, 'utf8');
      return { exitCode: Number(value), stdout: read('out'), stderr: read('err') };
    },
    async close() {
      child.kill('SIGKILL');
      await exited;
      removeDir(scratch);
    },
  };
}
