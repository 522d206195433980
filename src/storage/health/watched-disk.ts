import type { Disk, File } from '../../platform/disk/disk.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { type DirectoryHealth, keptShareFor } from './directory-health.ts';
import type { DeferredFile } from './write-behind.ts';

/** The sync of more bytes than this may take long on any disk. */
const MAX_SMALL_SYNC_BYTES = 16 << 20;

type HealthOf = (path: string) => DirectoryHealth | undefined;

/** Runs the operations on one path in a log directory, and reports their errors to that directory's health. */
class Watch {
  readonly health: DirectoryHealth;
  readonly path: string;
  #keptShare: number | undefined;

  constructor(health: DirectoryHealth, path: string) {
    this.health = health;
    this.path = path;
  }

  run<T>(operation: string, task: () => T): T {
    try {
      return task();
    } catch (error) {
      throw this.health.note(error, operation, this.path);
    }
  }

  note(operation: string, error: unknown): void {
    this.health.note(error, operation, this.path);
  }

  wait<T>(operation: string, task: Promise<T>): Promise<T> {
    return task.catch((error: unknown) => Promise.reject(this.health.note(error, operation, this.path)));
  }

  write(chunks: readonly Uint8Array[], task: () => void): void {
    this.#keptShare ??= keptShareFor(this.path.slice(this.health.path.length + 1));
    try {
      this.health.withRoom(this.#keptShare, task);
    } catch (error) {
      if (isDiskFull(error)) this.health.noteRejected(chunks.reduce((sum, { length }) => sum + length, 0));
      throw this.health.note(error, 'writing', this.path);
    }
  }

  /** This must follow any change of the path but a write. */
  recount(): void {
    this.health.budget?.usage.recount(this.path);
  }

  /** A new name can take a disk block. Retention needs new names, so they may use all of the reserve. */
  name<T>(operation: string, task: () => T): T {
    return this.run(operation, () => this.health.withRoom(0, task));
  }
}

class WatchedFile implements File {
  readonly descriptor: number;
  readonly load: File['load'];
  readonly #file: File;
  readonly #watch: Watch;
  readonly #clock: Clock;
  #deferred: DeferredFile | undefined;
  /** The bytes written since the last sync began. What was written before the file was opened is not known. */
  #unsyncedBytes = Infinity;

  constructor(file: File, watch: Watch, clock: Clock) {
    this.descriptor = file.descriptor;
    const load = file.load?.bind(file);
    this.load = load && (async (position, lengthBytes) => !this.#pending && load(position, lengthBytes));
    this.#file = file;
    this.#watch = watch;
    this.#clock = clock;
    this.#deferred = watch.health.writeBehind.of(watch.path);
  }

  /** The file's deferred changes, while it has any. */
  get #pending(): DeferredFile | undefined {
    return this.#deferred?.changes.length ? this.#deferred : undefined;
  }

  #defer(change: { bytes?: Buffer; position?: number }): void {
    const { health, path } = this.#watch;
    this.#deferred = health.writeBehind.add(this.#pending, path, { file: this.#file, ...change });
  }

  size(): number {
    const sizeBytes = this.#watch.run('reading', () => this.#file.size());
    return this.#pending?.sizeFrom(sizeBytes) ?? sizeBytes;
  }

  read(target: Uint8Array, position: number): number {
    const file = this.#file;
    return this.#watch.run('reading', () => this.#pending?.read(file, target, position) ?? file.read(target, position));
  }

  async readAsync(target: Uint8Array, position: number): Promise<number> {
    if (this.#pending) await this.#pending.written;
    return this.#watch.wait('reading', this.#file.readAsync(target, position));
  }

  noteFailedRead(error: unknown): void {
    this.#watch.note('reading', error);
  }

  isDeferredBelow(endPosition: number): boolean {
    return this.#pending?.touchesBelow(endPosition) ?? false;
  }

  write(chunks: readonly Uint8Array[], position: number): void {
    // Empty files need no room, and a roll makes them so that retention can free some.
    if (chunks.length === 1 && chunks[0]?.length === 0) return;
    const { queue, writeBehind } = this.#watch.health;
    const startedMs = this.#clock.monotonicMs();
    this.#count(chunks, position);
    if (this.#pending || writeBehind.shouldDefer(startedMs)) {
      this.#defer({ bytes: Buffer.concat(chunks), position });
      return;
    }
    this.#watch.write(chunks, () => this.#file.write(chunks, position));
    queue.noteDuration(startedMs, this.#clock.monotonicMs());
  }

  /** A write is counted beforehand, since one that fails may have been made in part. */
  #count(chunks: readonly Uint8Array[], position: number): void {
    let sizeBytes = 0;
    for (const { length } of chunks) sizeBytes += length;
    this.#unsyncedBytes += sizeBytes;
    this.#watch.health.budget?.usage.noteWrite(this.#watch.path, position + sizeBytes);
  }

  async writeAsync(chunks: readonly Uint8Array[], position: number): Promise<void> {
    this.#count(chunks, position);
    this.#defer({ bytes: Buffer.concat(chunks), position });
    await this.#deferred?.written;
  }

  truncate(sizeBytes: number): void {
    if (this.#pending) this.#defer({ position: sizeBytes });
    else this.#watch.run('truncating', () => this.#file.truncate(sizeBytes));
    this.#watch.recount();
  }

  async truncateAsync(sizeBytes: number): Promise<void> {
    this.#defer({ position: sizeBytes });
    this.#watch.recount();
    await this.#deferred?.written;
  }

  isCached(position: number, lengthBytes: number): boolean {
    return this.#file.isCached(position, lengthBytes);
  }

  sync(): void {
    this.#watch.run('syncing', () => {
      this.#watch.health.writeBehind.writeNow(this.#pending);
      this.#file.sync();
    });
  }

  syncAsync(): Promise<void> {
    const [file, { queue, writeBehind }] = [this.#file, this.#watch.health];
    if (writeBehind.failure) return Promise.reject(writeBehind.failure);
    const isSmall = this.#unsyncedBytes <= MAX_SMALL_SYNC_BYTES;
    this.#unsyncedBytes = 0;
    const sync = (): Promise<void> => queue.run(() => file.syncAsync(), isSmall, file);
    return this.#watch.wait('syncing', this.#pending?.written.then(sync) ?? sync());
  }

  close(): void {
    if (this.#pending) this.#defer({});
    else this.#watch.run('closing', () => this.#file.close());
  }

  async closeAsync(): Promise<void> {
    if (!this.#pending) return this.#watch.wait('closing', this.#file.closeAsync());
    this.#defer({});
    await this.#pending.written;
  }
}

/**
 * The same disk, as each log directory has it: errors reach the directory's health, writes may draw on its reserve and
 * are deferred while it is slow, syncs wait in its queue, and its budget counts every change.
 */
export function watchedDisk({ disk, clock }: Machine, healthOf: HealthOf): Disk {
  const watchOf = (path: string): Watch | undefined => {
    const health = healthOf(path);
    return health && new Watch(health, path);
  };
  const run = <T>(operation: string, path: string, task: () => T): T => {
    const watch = watchOf(path);
    return watch ? watch.run(operation, task) : task();
  };
  const recount = (path: string): void => healthOf(path)?.budget?.usage.recount(path);
  return {
    open(path, mode) {
      const watch = watchOf(path);
      const open = (): File => disk.open(path, mode);
      if (!watch) return open();
      const file = new WatchedFile(
        mode === 'read' ? watch.run('opening', open) : watch.name('opening', open),
        watch,
        clock,
      );
      // Writes that were deferred earlier are yet to land in the emptied file.
      if (mode === 'replace' && watch.health.writeBehind.of(path)) file.truncate(0);
      if (mode === 'replace') watch.recount();
      return file;
    },
    rename(from, to) {
      const watch = watchOf(from);
      if (watch) watch.name('renaming', () => disk.rename(from, to));
      else disk.rename(from, to);
      watch?.health.writeBehind.move(from, to);
      watch?.recount();
      recount(to);
    },
    stat(path) {
      const status = run('reading', path, () => disk.stat(path));
      const deferred = healthOf(path)?.writeBehind.of(path);
      return status && deferred ? { ...status, sizeBytes: deferred.sizeFrom(status.sizeBytes) } : status;
    },
    list: (path) => run('listing', path, () => disk.list(path)),
    makeDirectory(path) {
      run('making', path, () => disk.makeDirectory(path));
      recount(path);
    },
    remove(path) {
      run('removing', path, () => disk.remove(path));
      healthOf(path)?.writeBehind.move(path, undefined);
      recount(path);
    },
    removeAsync(path) {
      const watch = watchOf(path);
      watch?.health.writeBehind.move(path, undefined);
      const removal = watch?.wait('removing', disk.removeAsync(path)) ?? disk.removeAsync(path);
      return watch?.health.budget?.usage.countUntil(path, removal) ?? removal;
    },
    setModified: (path, timeMs) => run('dating', path, () => disk.setModified(path, timeMs)),
    sync(path) {
      const writeBehind = healthOf(path)?.writeBehind;
      run('syncing', path, () => {
        writeBehind?.writeNow(writeBehind.of(path));
        disk.sync(path);
      });
    },
    async syncAsync(path) {
      const watch = watchOf(path);
      if (!watch) return disk.syncAsync(path);
      const { queue, writeBehind } = watch.health;
      const deferred = writeBehind.of(path);
      if (deferred) await deferred.written;
      if (writeBehind.failure) throw writeBehind.failure;
      return watch.wait(
        'syncing',
        queue.run(() => disk.syncAsync(path), false),
      );
    },
    // Each file's sync goes through its directory's queue, which shares syncs by itself.
    syncTogether: async () => false,
    async syncPaths(paths) {
      try {
        for (const health of new Set(paths.map(healthOf))) {
          await health?.writeBehind.written();
          if (health?.writeBehind.failure) return false;
        }
        return (await disk.syncPaths?.(paths)) ?? false;
      } catch {
        // The sync of each path will tell which has failed.
        return false;
      }
    },
    space: (path) => run('measuring', path, () => disk.space(path)),
    lock: (path) => disk.lock(path),
  };
}
