// Delays and counts the syncs of other processes, and checks that they left nothing unsynced.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { openSync, readdirSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { lazy } from '../../src/platform/lazy.ts';
import { removeDir, temporaryDir } from '../../test/support/leftovers.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { pagesOf } from '../kernel.ts';

export const DELAY_MS = 2;

export const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));
export const titleWith = (delayMs: number, title: string) => (delayMs ? `${title}, ${delayMs} ms more a sync` : title);

export const programs = lazy(() => {
  const directory = temporaryDir();
  const [shim, disk] = [join(directory, 'sync-shim.so'), join(directory, 'disk')];
  execFileSync('cc', ['-O2', '-shared', '-fPIC', `-DSHIM_PATH="${shim}"`, '-o', shim, beside('sync-shim.c'), '-ldl']);
  execFileSync('cc', ['-O2', '-pthread', '-o', disk, beside('disk.c')]);
  return { shim, disk };
});

/** The shim's delay and its two counts. The file is in memory, or each syncfs would have to write it too. */
const control = lazy(() => {
  const path = `/dev/shm/klamm-bench-${randomUUID()}`;
  const file = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  writeSync(file, new Uint32Array(3));
  return file;
});

export const shimEnv = () => ({
  LD_PRELOAD: programs().shim,
  BENCH_SYNC_CONTROL: `/proc/${process.pid}/fd/${control()}`,
});

/** Also gives the number of syncs that processes with the shim made meanwhile. */
export async function withDelay<T>(delayMs: number, work: () => Promise<T>): Promise<T & { syncs: number }> {
  const words = Uint32Array.of(1000 * delayMs, 0, 0);
  writeSync(control(), words, 0, words.byteLength, 0);
  try {
    const result = await work();
    readSync(control(), words, 0, words.byteLength, 0);
    const [, ofFiles, ofFileSystems] = words;
    console.error(`  ${ofFiles} fsync or fdatasync, ${ofFileSystems} syncfs`);
    return { ...result, syncs: ofFiles + ofFileSystems };
  } finally {
    writeSync(control(), new Uint32Array(1), 0, Uint32Array.BYTES_PER_ELEMENT, 0);
  }
}

/** Too few syncs mean that writes were acknowledged without one, or that the syncs escape the shim and its delay. */
export function checkSyncCount(syncs: number, writes: number, maxWritesAtOnce: number): void {
  assert(writes > 0, 'Nothing was written');
  assert(syncs >= writes / maxWritesAtOnce, `The shim saw only ${syncs} syncs for ${writes} writes`);
}

/** Looks at the segments in those directories whose names begin with `prefix`. */
export function checkSynced(directory: string, prefix: string): void {
  const logs = readdirSync(directory, { withFileTypes: true })
    .filter((entry) => entry.isDirectory() && entry.name.startsWith(prefix))
    .flatMap((entry) => readdirSync(join(directory, entry.name)).map((name) => join(directory, entry.name, name)))
    .filter((path) => path.endsWith('.log'));
  assert(logs.length > 0, `${directory} has no segment of ${prefix}`);
  for (const path of logs) assert.equal(pagesOf(path).unsynced, 0, `${path} is acknowledged, and not on the disk`);
}

/** Runs a program under the shim, in a new directory that is its first argument. It prints a count and the seconds. */
export async function runWriter(program: readonly string[], args: readonly number[], delayMs: number) {
  const directory = temporaryDir();
  const variables = Object.entries(shimEnv()).map(([name, value]) => `${name}=${value}`);
  try {
    await outputOf(runCommand(['sync', '--file-system', directory]));
    return await withDelay(delayMs, async () => {
      const printed = await outputOf(runCommand(['env', ...variables, ...program, directory, ...args.map(String)]));
      const [count, seconds] = printed.split(' ').map(Number);
      return { count, seconds };
    });
  } finally {
    removeDir(directory);
  }
}
