// Every process and folder that a test makes is noted here, so that none outlives the test's own process.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const children = new Set<ChildProcess>();
const folders = new Set<string>();

function sweep() {
  for (const child of children) child.kill('SIGKILL');
  for (const folder of folders) removeFolder(folder);
}

process.on('exit', sweep);
// A signal's default action skips the exit handlers, and Vitest ends its workers with one.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.once(signal, () => {
    sweep();
    process.kill(process.pid, signal);
  });
}

export function temporaryFolder(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'klamm-test-')));
  folders.add(folder);
  return folder;
}

export function removeFolder(folder: string): void {
  // The retries are for a process that was killed a moment ago and is still writing.
  rmSync(folder, { recursive: true, force: true, maxRetries: 10 });
  folders.delete(folder);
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
