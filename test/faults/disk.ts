import { mkdirSync, rmSync, statfsSync } from 'node:fs';
import { fillDisk, freeDisk } from '../endurance/small-disk.ts';
import { outputOf, runCommand } from '../support/run-command.ts';

const SIZE_BYTES = 1 << 30;
const REFILL_MS = 100;

const run = (...command: string[]) => outputOf(runCommand(command));

/**
 * A broker's own file system, in memory. This process has to be in a mount namespace of its own, which takes it along.
 */
export class Disk {
  readonly path: string;

  private constructor(path: string) {
    this.path = path;
  }

  static async mount(path: string): Promise<Disk> {
    mkdirSync(path);
    await run('mount', '-t', 'tmpfs', '-o', `size=${SIZE_BYTES}`, 'tmpfs', path);
    return new Disk(path);
  }

  /** It shrinks first, so that little has to be written. What the broker frees meanwhile is taken too. */
  async whileFull(work: () => Promise<void>) {
    const { blocks, bfree, bsize } = statfsSync(this.path);
    await this.#resize((blocks - bfree) * bsize + (4 << 20));
    fillDisk(this.path);
    const refilling = setInterval(fillDisk, REFILL_MS, this.path);
    try {
      await work();
    } finally {
      clearInterval(refilling);
      freeDisk(this.path);
      await this.#resize(SIZE_BYTES);
    }
  }

  #resize(sizeBytes: number) {
    return run('mount', '-o', `remount,size=${sizeBytes}`, this.path);
  }

  async unmount() {
    await run('umount', '--lazy', this.path);
    rmSync(this.path, { recursive: true });
  }
}
