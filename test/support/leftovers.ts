// Every process and directory that a test makes is noted here, so that none outlives the test's own process.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const children = new Set<ChildProcess>();
const dirs = new Set<string>();

function sweep() {
  for (const child of children) child.kill('SIGKILL');
  for (const dir of dirs) removeDir(dir);
}

process.on('exit', sweep);
// A signal's default action skips the exit handlers, and Vitest ends its workers with one.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.once(signal, () => {
    sweep();
    process.kill(process.pid, signal);
  });
}

export function temporaryDir(): string {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), 'klamm-test-')));
  dirs.add(dir);
  return dir;
}

export function removeDir(dir: string): void {
  // The retries are for a process that was killed a moment ago and is still writing.
  rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
  dirs.delete(dir);
}

/** As `spawn`. `exited` gives the exit code, or null after a signal, and rejects if the command cannot be run. */
export function spawnChild([command, ...args]: readonly string[], options: SpawnOptions) {
  const child = spawn(command, args, options);
  children.add(child);
  const exited = new Promise<number | null>((resolve, reject) => {
    child.on('error', reject).on('close', resolve);
  }).finally(() => children.delete(child));
  return { child, exited };
}
