import { spawnSync } from 'node:child_process';
import {
  closeSync,
  copyFileSync,
  mkdirSync,
  openSync,
  rmSync,
  statfsSync,
  truncateSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import type { TestContext } from 'vitest';
import { isDiskFull } from '../../src/platform/disk/files.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';

const SIZE_BYTES = 16 << 20;
const MAX_FILLERS = 8;

function run(command: string, ...args: string[]): void {
  const { status, stderr, error } = spawnSync(command, args, { encoding: 'utf8' });
  if (status !== 0) throw new Error(`${command} failed: ${error?.message ?? stderr.trim()}`);
}

/** As another program would, to the last byte. The disk has at most 16 MiB free. */
export function fillDisk(path: string): void {
  // On ext4 a file in many pieces needs two blocks to grow by one, so the last block goes to a new file.
  for (let count = 0; count < MAX_FILLERS && (count === 0 || statfsSync(path).bavail > 0); count++) {
    const descriptor = openSync(`${path}/filler-${count}`, 'a');
    for (const sizeBytes of [1 << 20, 4096, 1]) {
      try {
        for (let written = 0; written <= SIZE_BYTES; ) written += writeSync(descriptor, Buffer.alloc(sizeBytes, 1));
      } catch (error) {
        if (!isDiskFull(error)) throw error;
      }
    }
    closeSync(descriptor);
  }
}

export function freeDisk(path: string): void {
  for (let count = 0; count < MAX_FILLERS; count++) rmSync(`${path}/filler-${count}`, { force: true });
}

/** A real file system of 16 MiB, until the test ends. The test is skipped if this user or system cannot mount one. */
export function mountSmallDisk(type: 'tmpfs' | 'ext4', context: TestContext, copiedImage?: string) {
  const { skip, onTestFinished } = context;
  const scratch = temporaryDir();
  const [path, image] = [`${scratch}/mount`, `${scratch}/image`];
  try {
    mkdirSync(path);
    if (type === 'tmpfs') run('mount', '-t', 'tmpfs', '-o', `size=${SIZE_BYTES}`, 'tmpfs', path);
    else {
      if (copiedImage) copyFileSync(copiedImage, image);
      else {
        writeFileSync(image, '');
        truncateSync(image, SIZE_BYTES);
        run('mkfs.ext4', '-q', '-m', '0', '-b', '4096', image);
      }
      run('mount', '-o', 'loop,errors=remount-ro', image, path);
    }
  } catch (error) {
    removeDir(scratch);
    skip(`This test needs to mount ${type}, as root can on Linux. ${error.message}`);
  }
  const detach = () => void spawnSync('umount', ['--lazy', path]);
  process.prependListener('exit', detach);
  onTestFinished(() => {
    process.off('exit', detach);
    detach();
    removeDir(scratch);
  });
  return {
    path,
    fill: () => fillDisk(path),
    free: () => freeDisk(path),
    /** For ext4: it acts as if its device had failed. */
    fail: () => run('mount', '-o', 'remount,abort', path),
    /** For ext4: mounts what a loss of power would leave now, which is only what has reached the device. */
    afterPowerCut: (): string => mountSmallDisk('ext4', context, image).path,
    freeBlocks: () => statfsSync(path).bavail,
  };
}
