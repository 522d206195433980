import type * as ChildProcess from 'node:child_process';
import fs, { type StatsFs } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { codeOf } from '../errors.ts';
import { loadPackage } from '../lazy.ts';
import { linux } from '../linux.ts';
import { Semaphore } from '../semaphore.ts';
import type { Disk, File, OpenMode } from './disk.ts';
import { isSeenLocked, lockFile } from './file-lock.ts';
import { forWindows } from './windows-disk.ts';

const MAX_CHUNKS_PER_WRITE = 1024;
const PAGE_BYTES = 4096;
const STAT_TIMEOUT_MS = 2000;
const MAX_REMEMBERED = 256;

/** Each sync of a path holds a descriptor. */
const pathSyncs = new Semaphore(16);
/** Node has four threads for files, and a slow removal must not take them all. */
const removals = new Semaphore(1);
/** Cold reads leave a thread for syncs. */
const loads = new Semaphore(3);
const IS_WINDOWS = process.platform === 'win32';
const PRIVATE_FILE = 0o600;
const PRIVATE_DIRECTORY = 0o700;
const OTHERS_RIGHTS = 0o077;

const { O_RDONLY, O_RDWR, O_CREAT, O_TRUNC } = fs.constants;
const FLAGS: Record<OpenMode, number> = {
  read: O_RDONLY,
  write: O_RDWR | O_CREAT,
  replace: O_RDWR | O_CREAT | O_TRUNC,
};

const read = promisify(fs.read);
const writev = promisify(fs.writev);
const ftruncate = promisify(fs.ftruncate);
const fsync = promisify(fs.fsync);
const fdatasync = promisify(fs.fdatasync);
const close = promisify(fs.close);
const rm = promisify(fs.rm);

export class NodeFile implements File {
  static #openedCount = 0;
  readonly descriptor: number;
  /** A file that was opened later has a higher number. */
  readonly number = NodeFile.#openedCount++;
  #device: number | undefined;

  constructor(descriptor: number) {
    this.descriptor = descriptor;
  }

  get device(): number {
    this.#device ??= fs.fstatSync(this.descriptor).dev;
    return this.#device;
  }

  size(): number {
    return fs.fstatSync(this.descriptor).size;
  }

  read(target: Uint8Array, position: number): number {
    let done = 0;
    while (done < target.length) {
      const count = fs.readSync(this.descriptor, target, done, target.length - done, position + done);
      if (count === 0) break;
      done += count;
    }
    return done;
  }

  async readAsync(target: Uint8Array, position: number): Promise<number> {
    let done = 0;
    while (done < target.length) {
      const { bytesRead } = await read(this.descriptor, target, done, target.length - done, position + done);
      if (bytesRead === 0) break;
      done += bytesRead;
    }
    return done;
  }

  write(chunks: readonly Uint8Array[], position: number): void {
    const gathers = chunks.length > 1 && chunks.length <= MAX_CHUNKS_PER_WRITE;
    let writtenBytes = gathers ? fs.writevSync(this.descriptor, chunks, position) : 0;
    // A short write is continued, so that the error that ended it is thrown.
    let chunkStart = 0;
    for (const chunk of chunks) {
      while (writtenBytes < chunkStart + chunk.length) {
        const at = writtenBytes - chunkStart;
        writtenBytes += fs.writeSync(this.descriptor, chunk, at, chunk.length - at, position + writtenBytes);
      }
      chunkStart += chunk.length;
    }
  }

  async writeAsync(chunks: readonly Uint8Array[], position: number): Promise<void> {
    const { bytesWritten } = await writev(this.descriptor, chunks as Uint8Array[], position);
    // A short write is continued, so that the error that ended it is thrown.
    const sizeBytes = chunks.reduce((sum, { length }) => sum + length, 0);
    if (bytesWritten < sizeBytes)
      await this.writeAsync([Buffer.concat(chunks).subarray(bytesWritten)], position + bytesWritten);
  }

  truncateAsync(sizeBytes: number): Promise<void> {
    return ftruncate(this.descriptor, sizeBytes);
  }

  truncate(sizeBytes: number): void {
    fs.ftruncateSync(this.descriptor, sizeBytes);
  }

  isCached(position: number, lengthBytes: number): boolean {
    return linux()?.isCached(this.descriptor, position, lengthBytes) ?? false;
  }

  async load(position: number, lengthBytes: number): Promise<boolean> {
    const system = linux();
    return !!system && loads.run(() => system.load(this.descriptor, position, lengthBytes)).catch(() => false);
  }

  sync(): void {
    fs.fdatasyncSync(this.descriptor);
  }

  syncAsync(): Promise<void> {
    return fdatasync(this.descriptor);
  }

  close(): void {
    fs.closeSync(this.descriptor);
  }

  closeAsync(): Promise<void> {
    return close(this.descriptor);
  }
}

/** The devices on which a shared sync has failed. It tells of each lost write once, and may have told of any file's. */
const unsharedDevices = new Set<number>();

async function syncTogether(files: readonly File[], pathCount = 0): Promise<boolean> {
  const system = linux();
  if (!system || !files.every((file) => file instanceof NodeFile)) return false;
  // A descriptor hears of the writes that have been lost since it was opened.
  const oldest = files.reduce((a, b) => (b.number < a.number ? b : a));
  const { descriptor, device } = oldest;
  if (unsharedDevices.has(device) || files.some((file) => file.device !== device)) return false;
  if (!system.maySyncFileSystem(descriptor, pathCount)) return false;
  if (!(await system.syncFileSystem(descriptor))) {
    unsharedDevices.add(device);
    return false;
  }
  // ext4 without a journal writes its inodes after it has flushed the device's cache, and this flushes that again.
  await oldest.syncAsync();
  return true;
}

async function syncPaths(paths: readonly string[]): Promise<boolean> {
  if (!linux() || paths[0] === undefined) return false;
  const file = new NodeFile(openToSync(paths[0]));
  try {
    // A link or a mount may lead to another file system.
    const isOnDevice = (path: string): boolean => fs.statSync(path, { throwIfNoEntry: false })?.dev === file.device;
    return paths.every(isOnDevice) && (await syncTogether([file], paths.length));
  } finally {
    file.close();
  }
}

/** Windows syncs only what is open for writing. */
function openToSync(path: string): number {
  return fs.openSync(path, IS_WINDOWS ? O_RDWR : O_RDONLY);
}

function leadsToDirectory(link: string): boolean {
  try {
    return nodeDisk.stat(link)?.isDirectory === true;
  } catch (error) {
    // A broker's link into /proc is closed to other users, who may still read the rest of its directory.
    if (fs.readlinkSync(link).startsWith('/proc/')) return false;
    throw error;
  }
}

function makePrivate(parent: string, names: readonly string[]): void {
  if (IS_WINDOWS || !(fs.statSync(parent).mode & OTHERS_RIGHTS)) return;
  for (const name of names) {
    try {
      const { mode } = fs.statSync(`${parent}/${name}`);
      if (mode & OTHERS_RIGHTS) fs.chmodSync(`${parent}/${name}`, mode & 0o7777 & ~OTHERS_RIGHTS);
    } catch {
      // The entry is another user's, or the file system has no modes. A fault of the disk shows when the entry is used.
    }
  }
}

const plainDisk: Disk = {
  open: (path, mode) => new NodeFile(fs.openSync(path, FLAGS[mode], PRIVATE_FILE)),
  stat(path) {
    try {
      const status = fs.statSync(path, { throwIfNoEntry: false });
      return (
        status && { sizeBytes: status.size, modifiedMs: Math.round(status.mtimeMs), isDirectory: status.isDirectory() }
      );
    } catch (error) {
      if (codeOf(error) === 'ENOTDIR') return undefined;
      throw error;
    }
  },
  identityOf: (path) => String(fs.statSync(path, { bigint: true }).ino),
  list: (directory) =>
    fs.readdirSync(directory, { withFileTypes: true }).map((entry) => ({
      name: entry.name,
      isDirectory: entry.isSymbolicLink() ? leadsToDirectory(`${directory}/${entry.name}`) : entry.isDirectory(),
    })),
  makeDirectory: (path) => void fs.mkdirSync(path, { recursive: true, mode: PRIVATE_DIRECTORY }),
  rename: (from, to) => fs.renameSync(from, to),
  remove: (path) => fs.rmSync(path, { recursive: true, force: true }),
  removeAsync: (path) => removals.run(() => rm(path, { recursive: true, force: true })),
  setModified: (path, timeMs) => fs.utimesSync(path, timeMs / 1000, timeMs / 1000),
  sync(path) {
    const descriptor = openToSync(path);
    try {
      fs.fsyncSync(descriptor);
    } finally {
      fs.closeSync(descriptor);
    }
  },
  syncAsync: (path) =>
    pathSyncs.run(async () => {
      const descriptor = openToSync(path);
      await fsync(descriptor).finally(() => fs.closeSync(descriptor));
    }),
  syncTogether,
  syncPaths,
  space(path) {
    const status = fs.statfsSync(path);
    const blockBytes = blockBytesOf(path, status);
    return { totalBytes: blockBytes * status.blocks, usableBytes: blockBytes * status.bavail };
  },
  lock: lockFile,
  isLocked: isSeenLocked,
  makePrivate,
};

export const nodeDisk: Disk = IS_WINDOWS ? forWindows(plainDisk) : plainDisk;

/** Makes a path absolute, and resolves the links in as much of it as exists. */
export function realPath(path: string): string {
  const absolute = resolve(path);
  if (fs.existsSync(absolute)) return fs.realpathSync(absolute);
  return dirname(absolute) === absolute ? absolute : join(realPath(dirname(absolute)), basename(absolute));
}

/** How many descriptors this process may hold. Where the system does not say, a figure that all allow. */
export function descriptorLimit(): number {
  const FALLBACK = 1024;
  try {
    return Number(/^Max open files +(\d+)/m.exec(fs.readFileSync('/proc/self/limits', 'latin1'))?.[1] ?? FALLBACK);
  } catch {
    return FALLBACK;
  }
}

const FUSE = 0x65735546;

/** Sizes are cached by path and `bsize`, since starting a process for each look at a disk costs too much. */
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
function blockBytesOf(path: string, { type, bsize }: Pick<StatsFs, 'type' | 'bsize'>): number {
  if (process.platform !== 'linux' || (bsize <= PAGE_BYTES && type !== FUSE)) return bsize;
  return linux()?.fragmentBytes(path) ?? askStat(path, bsize) ?? bsize;
}
