import type { Machine } from '../../platform/machine.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { DirectoryHealth, isDiskFault } from './directory-health.ts';
import { watchedDisk } from './watched-disk.ts';

/** Node has four file threads. One directory leaves one of them for reads, and each of several leaves two. */
const MAX_RUNNING = { alone: 3, amongOthers: 2 };

/** Wraps a machine's disk and workers, so that every error reaches the health of its log directory. */
export class DiskHealth {
  readonly machine: Machine;
  /** The longest path comes first, since one directory may lie in another. */
  readonly directories: DirectoryHealth[] = [];
  readonly #bare: Machine;
  readonly #descriptorLimit: number;

  constructor(bare: Machine, descriptorLimit: number) {
    this.#descriptorLimit = descriptorLimit;
    this.#bare = bare;
    this.machine = { ...bare, disk: watchedDisk(bare, (path) => this.of(path)), workers: this.#watchWorkers() };
  }

  /** A directory that is watched already stays as it is. */
  watch(path: string, reserveBytes: number): DirectoryHealth {
    const known = this.directories.find((each) => each.path === path);
    if (known) return known;
    const health = new DirectoryHealth(this.#bare, path, reserveBytes, this.#descriptorLimit);
    this.directories.push(health);
    this.directories.sort((a, b) => b.path.length - a.path.length);
    const maxRunning = this.directories.length === 1 ? MAX_RUNNING.alone : MAX_RUNNING.amongOthers;
    for (const { queue } of this.directories) queue.maxRunning = maxRunning;
    return health;
  }

  of(path: string): DirectoryHealth | undefined {
    return this.directories.find((each) => path.startsWith(each.path) && (path[each.path.length] ?? '/') === '/');
  }

  /** A worker has a disk of its own, so it sees no deferred write, and its faults show only in how its job ends. */
  #watchWorkers(): JobRunner {
    const { workers } = this.#bare;
    return {
      run: (job, input, options) => {
        // The orders in a list are all for one log.
        const { dir } = Object(Array.isArray(input) ? input[0] : input);
        const health = typeof dir === 'string' ? this.of(dir) : undefined;
        const run = () => {
          const running = workers.run(job, input, options);
          return health?.budget?.usage.pollDuring(dir, running) ?? running;
        };
        return (health?.writeBehind.written(dir)?.then(run) ?? run()).catch((error: unknown) => {
          if (isDiskFault(error)) health?.note(error, 'work on', dir);
          throw error;
        });
      },
    };
  }
}
