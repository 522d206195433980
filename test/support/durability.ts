import { expect } from 'vitest';
import type { Disk } from '../../src/platform/disk/disk.ts';
import { readFile } from '../../src/platform/disk/files.ts';
import { settle } from './manual-clock.ts';
import type { MemoryDisk } from './memory-disk.ts';
import { seededRandom } from './random.ts';

export type Files = Record<string, string>;

export function filesOf(disk: Disk, dir = ''): Files {
  const entries = disk.list(dir).flatMap(({ name, isDirectory }) => {
    const path = `${dir}/${name}`;
    return isDirectory ? Object.entries(filesOf(disk, path)) : [[path, readFile(disk, path).toString('latin1')]];
  });
  return Object.fromEntries(entries);
}

export function syncAll(disk: Disk, dir = '') {
  disk.sync(dir);
  for (const { name, isDirectory } of disk.list(dir)) {
    if (isDirectory) syncAll(disk, `${dir}/${name}`);
    else disk.sync(`${dir}/${name}`);
  }
}

/** Some of the states that a loss of power could leave now. The disk lives on. */
export const lossesOf = (disk: MemoryDisk, count = 30) =>
  Array.from({ length: count }, (_, seed) => disk.view().losePower(seededRandom(seed)));

/** Asserts that a loss of power would leave the matching files as they are. */
export function expectDurable(disk: MemoryDisk, pattern = /./) {
  const matching = (each: Disk) => Object.entries(filesOf(each)).filter(([path]) => pattern.test(path));
  const now = matching(disk.view()).sort();
  for (const each of lossesOf(disk)) expect(matching(each).sort()).toEqual(now);
}

/** Asserts that whenever the change makes a matching operation, the matching files would outlast a loss of power. */
export async function expectDurableAt(disk: MemoryDisk, operations: RegExp, files: RegExp, change: () => unknown) {
  const faults: unknown[] = [];
  let count = 0;
  disk.latency = settle;
  disk.before = (operation, path) => {
    if (!operations.test(`${operation} ${path}`)) return;
    count++;
    try {
      expectDurable(disk, files);
    } catch (error) {
      faults.push(error);
    }
  };
  await change();
  disk.before = () => {};
  if (faults.length > 0) throw faults[0];
  expect(count).toBeGreaterThan(0);
}
