import type * as ChildProcess from 'node:child_process';
import type { StatsFs } from 'node:fs';
import { loadPackage } from '../lazy.ts';
import { linux } from '../linux.ts';

const FUSE = 0x65735546;
const PAGE_BYTES = 4096;
const STAT_TIMEOUT_MS = 2000;
const MAX_REMEMBERED = 256;

/** By path and `bsize`, since a process costs too much to start for each look at a disk. */
const remembered = new Map<string, number | undefined>();

function askStat(path: string, bsize: number): number | undefined {
  const key = `${bsize} ${path}`;
  if (remembered.has(key)) return remembered.get(key);
  if (remembered.size === MAX_REMEMBERED) remembered.clear();
  const { spawnSync } = loadPackage<typeof ChildProcess>('node:child_process');
  const { stdout } = spawnSync('stat', ['-f', '-c', '%S', '--', path], {
    encoding: 'latin1',
    timeout: STAT_TIMEOUT_MS,
  });
  remembered.set(key, Number(stdout) || undefined);
  return remembered.get(key);
}

/**
 * The unit in which `statfs` counts blocks. On Linux that is `frsize`, which Node leaves out. Its `bsize` is the best
 * size for a transfer, and on virtiofs 256 times as much.
 */
export function blockBytesOf(path: string, { type, bsize }: Pick<StatsFs, 'type' | 'bsize'>): number {
  if (process.platform !== 'linux' || (bsize <= PAGE_BYTES && type !== FUSE)) return bsize;
  return linux()?.fragmentBytes(path) ?? askStat(path, bsize) ?? bsize;
}
