// Windows may refuse to rename or remove an open file, or a directory that holds one, and cannot sync a directory. The
// rest of Klamm does all three, as POSIX allows. This closes what is in the way, and opens it again where it has gone.
import { resolve, sep } from 'node:path';
import { codeOf } from '../errors.ts';
import type { Disk, File, OpenMode } from './disk.ts';

/** What another thread, or a virus scanner, has open is usually free again in a moment. */
const RETRY_DELAYS_MS = [1, 2, 5, 10, 20, 50, 100, 200];
/** A small file, such as the list of segments, may be replaced during its sync, so its handle must not outlive the turn. */
const MAX_INLINE_SYNC_BYTES = 1 << 20;
const IN_USE = ['EPERM', 'EACCES', 'EBUSY'];

function retrying(change: () => void): void {
  for (const delayMs of RETRY_DELAYS_MS) {
    try {
      change();
      return;
    } catch (error) {
      if (!IN_USE.includes(codeOf(error) ?? '')) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, delayMs);
    }
  }
  change();
}

/** A file whose handle can be given up between two calls. */
class MovableFile implements File {
  readonly descriptor = -1;
  /** The path is undefined once the file has been removed. */
  path: string | undefined;
  readonly #disk: Disk;
  readonly #mode: 'read' | 'write';
  readonly #onClose: () => void;
  #file: File | undefined;
  #syncs = 0;

  constructor(disk: Disk, path: string, mode: OpenMode, onClose: () => void) {
    this.#file = disk.open(path, mode);
    this.path = resolve(path);
    this.#disk = disk;
    this.#mode = mode === 'read' ? 'read' : 'write';
    this.#onClose = onClose;
  }

  get #open(): File {
    if (this.#file) return this.#file;
    if (this.path === undefined) throw Object.assign(new Error('ENOENT: the file was removed'), { code: 'ENOENT' });
    this.#file = this.#disk.open(this.path, this.#mode);
    return this.#file;
  }

  /** A sync under way keeps the handle. Klamm waits for a file's syncs before it moves it. */
  letGo(): void {
    if (this.#syncs > 0) return;
    this.#file?.close();
    this.#file = undefined;
  }

  size = (): number => this.#open.size();
  read = (target: Uint8Array, position: number): number => this.#open.read(target, position);
  /** The read runs on this thread, since a rename could not wait for another thread. */
  readAsync = async (target: Uint8Array, position: number): Promise<number> => this.read(target, position);
  write = (chunks: readonly Uint8Array[], position: number): void => this.#open.write(chunks, position);
  truncate = (sizeBytes: number): void => this.#open.truncate(sizeBytes);
  writeAsync = async (chunks: readonly Uint8Array[], position: number): Promise<void> => this.write(chunks, position);
  truncateAsync = async (sizeBytes: number): Promise<void> => this.truncate(sizeBytes);
  /** Reading ahead would gain nothing. */
  isCached = (): boolean => true;
  sync = (): void => this.#open.sync();
  closeAsync = async (): Promise<void> => this.close();

  syncAsync = async (): Promise<void> => {
    this.#syncs++;
    try {
      await this.#open.syncAsync();
    } finally {
      this.#syncs--;
    }
  };

  close = (): void => {
    this.#onClose();
    this.path = undefined;
    this.#file?.close();
    this.#file = undefined;
  };
}

export function forWindows(disk: Disk): Disk {
  const files = new Set<MovableFile>();
  const clear = (path: string): MovableFile[] => {
    const root = resolve(path);
    const found = [...files].filter((file) => file.path === root || file.path?.startsWith(root + sep));
    for (const file of found) file.letGo();
    return found;
  };
  const forget = (gone: readonly MovableFile[]): void => {
    for (const file of gone) file.path = undefined;
  };
  const isDir = (path: string): boolean => disk.stat(path)?.isDirectory === true;
  return {
    ...disk,
    open(path, mode) {
      const file: MovableFile = new MovableFile(disk, path, mode, () => files.delete(file));
      files.add(file);
      return file;
    },
    rename(from, to) {
      const [moved, replaced] = [clear(from), clear(to)];
      retrying(() => disk.rename(from, to));
      forget(replaced);
      for (const file of moved) file.path = resolve(to) + file.path?.slice(resolve(from).length);
    },
    remove(path) {
      const removed = clear(path);
      retrying(() => disk.remove(path));
      forget(removed);
    },
    async removeAsync(path) {
      forget(clear(path));
      await disk.removeAsync(path).catch(() => retrying(() => disk.remove(path)));
    },
    sync: (path) => (isDir(path) ? undefined : disk.sync(path)),
    async syncAsync(path) {
      const status = disk.stat(path);
      if (status?.isDirectory) return;
      return status && status.sizeBytes <= MAX_INLINE_SYNC_BYTES ? disk.sync(path) : disk.syncAsync(path);
    },
  };
}
