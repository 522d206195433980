import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';

export interface RunningProgram {
  readonly pid: number;
  /** How it ended, such as `SIGKILL` or `exit code 1`. */
  readonly ended: Promise<string>;
  signal(name: 'SIGTERM' | 'SIGKILL'): void;
}

/**
 * Runs a program with its output in a file. A terminal's Ctrl-C passes it by, so that its starter chooses the order.
 */
export function runProgram(
  [command = '', ...args]: readonly string[],
  { outputPath, env }: { outputPath: string; env: NodeJS.ProcessEnv },
): Promise<RunningProgram> {
  const output = openSync(outputPath, 'w', 0o600);
  try {
    const detached = process.platform !== 'win32';
    const child = spawn(command, args, { stdio: ['ignore', output, output], env, detached });
    const ended = new Promise<string>((resolve) => {
      child.once('exit', (code, signal) => resolve(signal ?? `exit code ${code}`));
    });
    return new Promise((resolve, reject) => {
      child.on('error', reject);
      child.once('spawn', () => resolve({ pid: child.pid as number, ended, signal: (name) => void child.kill(name) }));
    });
  } finally {
    closeSync(output);
  }
}
