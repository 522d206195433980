import type { Machine } from '../../platform/machine.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { DirectoryHealth, isDiskFault } from './directory-health.ts';
import { watchedDisk } from './watched-disk.ts';

/** The health of the directories that it is told to watch, as seen through `machine`. */
export class DiskHealth {
  readonly machine: Machine;
  /** The longest path first, since one directory may lie in another. */
  readonly directories: DirectoryHealth[] = [];
  readonly #bare: Machine;

  constructor(bare: Machine) {
    this.#bare = bare;
    this.machine = { ...bare, disk: watchedDisk(bare.disk, (path) => this.of(path)), workers: this.#watchWorkers() };
  }

  /** A directory that is watched already stays as it is. */
  watch(path: string, reserveBytes: number): DirectoryHealth {
    const known = this.directories.find((each) => each.path === path);
    if (known) return known;
    const health = new DirectoryHealth(this.#bare, path, reserveBytes);
    this.directories.push(health);
    this.directories.sort((a, b) => b.path.length - a.path.length);
    return health;
  }

  of(path: string): DirectoryHealth | undefined {
    return this.directories.find((each) => path.startsWith(each.path) && (path[each.path.length] ?? '/') === '/');
  }

  /** A worker has a disk of its own, so its faults show only in how its job ends. */
  #watchWorkers(): JobRunner {
    return {
      run: (job, input, options) =>
        this.#bare.workers.run(job, input, options).catch((error: unknown) => {
          const { dir } = Object(input);
          if (typeof dir === 'string' && isDiskFault(error)) this.of(dir)?.note(error, 'work on', dir);
          throw error;
        }),
    };
  }
}
