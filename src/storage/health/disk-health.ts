import type { Disk, File } from '../../platform/disk/disk.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import type { Machine } from '../../platform/machine.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { DirectoryHealth, isDiskFault, keptShareFor } from './directory-health.ts';

/** Wraps a machine's disk and workers, so that every error reaches the health of its log directory. */
export class DiskHealth {
  readonly machine: Machine;
  /** The longest path comes first, since one directory may lie in another. */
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

type HealthOf = (path: string) => DirectoryHealth | undefined;

/** Runs the operations on one path in a log directory, and reports their errors to that directory's health. */
class Watch {
  readonly #health: DirectoryHealth;
  readonly #path: string;
  #keptShare: number | undefined;

  constructor(health: DirectoryHealth, path: string) {
    this.#health = health;
    this.#path = path;
  }

  run<T>(operation: string, task: () => T): T {
    try {
      return task();
    } catch (error) {
      throw this.#health.note(error, operation, this.#path);
    }
  }

  note(operation: string, error: unknown): void {
    this.#health.note(error, operation, this.#path);
  }

  wait<T>(operation: string, task: Promise<T>): Promise<T> {
    return task.catch((error: unknown) => Promise.reject(this.#health.note(error, operation, this.#path)));
  }

  write(chunks: readonly Uint8Array[], task: () => void): void {
    this.#keptShare ??= keptShareFor(this.#path.slice(this.#health.path.length + 1));
    try {
      this.#health.withRoom(this.#keptShare, task);
    } catch (error) {
      if (isDiskFull(error)) this.#health.noteRejected(chunks.reduce((sum, { length }) => sum + length, 0));
      throw this.#health.note(error, 'writing', this.#path);
    }
  }

  /** A new name can take a disk block. Retention needs new names, so they may use all of the reserve. */
  name<T>(operation: string, task: () => T): T {
    return this.run(operation, () => this.#health.withRoom(0, task));
  }
}

class WatchedFile implements File {
  readonly descriptor: number;
  readonly #file: File;
  readonly #watch: Watch;

  constructor(file: File, watch: Watch) {
    this.descriptor = file.descriptor;
    this.#file = file;
    this.#watch = watch;
  }

  size(): number {
    return this.#watch.run('reading', () => this.#file.size());
  }

  read(target: Uint8Array, position: number): number {
    return this.#watch.run('reading', () => this.#file.read(target, position));
  }

  readAsync(target: Uint8Array, position: number): Promise<number> {
    return this.#watch.wait('reading', this.#file.readAsync(target, position));
  }

  noteFailedRead(error: unknown): void {
    this.#watch.note('reading', error);
  }

  write(chunks: readonly Uint8Array[], position: number): void {
    // Empty files need no room, and a roll makes them so that retention can free some.
    if (chunks.length === 1 && chunks[0]?.length === 0) return;
    this.#watch.write(chunks, () => this.#file.write(chunks, position));
  }

  truncate(sizeBytes: number): void {
    this.#watch.run('truncating', () => this.#file.truncate(sizeBytes));
  }

  isCached(position: number, lengthBytes: number): boolean {
    return this.#file.isCached(position, lengthBytes);
  }

  sync(): void {
    this.#watch.run('syncing', () => this.#file.sync());
  }

  syncAsync(): Promise<void> {
    return this.#watch.wait('syncing', this.#file.syncAsync());
  }

  close(): void {
    this.#watch.run('closing', () => this.#file.close());
  }

  closeAsync(): Promise<void> {
    return this.#watch.wait('closing', this.#file.closeAsync());
  }
}

/** The same disk, where every error reaches its log directory's health, and writes may draw on its reserve. */
export function watchedDisk(disk: Disk, healthOf: HealthOf): Disk {
  const watchOf = (path: string): Watch | undefined => {
    const health = healthOf(path);
    return health && new Watch(health, path);
  };
  const run = <T>(operation: string, path: string, task: () => T): T => {
    const watch = watchOf(path);
    return watch ? watch.run(operation, task) : task();
  };
  const wait = (operation: string, path: string, task: Promise<void>): Promise<void> =>
    watchOf(path)?.wait(operation, task) ?? task;
  return {
    open(path, mode) {
      const watch = watchOf(path);
      const open = (): File => disk.open(path, mode);
      if (!watch) return open();
      return new WatchedFile(mode === 'read' ? watch.run('opening', open) : watch.name('opening', open), watch);
    },
    rename(from, to) {
      const watch = watchOf(from);
      if (watch) watch.name('renaming', () => disk.rename(from, to));
      else disk.rename(from, to);
    },
    stat: (path) => run('reading', path, () => disk.stat(path)),
    list: (path) => run('listing', path, () => disk.list(path)),
    makeDirectory: (path) => run('making', path, () => disk.makeDirectory(path)),
    remove: (path) => run('removing', path, () => disk.remove(path)),
    removeAsync: (path) => wait('removing', path, disk.removeAsync(path)),
    setModified: (path, timeMs) => run('dating', path, () => disk.setModified(path, timeMs)),
    sync: (path) => run('syncing', path, () => disk.sync(path)),
    syncAsync: (path) => wait('syncing', path, disk.syncAsync(path)),
    space: (path) => run('measuring', path, () => disk.space(path)),
    lock: (path) => disk.lock(path),
  };
}
