// The system calls that Node lacks. Everything here is optional: callers have a portable way too.
import { closeSync, openSync, readFileSync } from 'node:fs';
import { constants, release } from 'node:os';
import { promisify } from 'node:util';
import { koffi, loadLibrary } from './ffi.ts';
import { lazy } from './lazy.ts';

export interface Linux {
  /** These two return the bytes sent, 0 if the socket is full, or minus an errno: ENODATA at the file's end. */
  sendfile(socket: number, file: number, position: number, lengthBytes: number): number;
  /** With `hasMore`, the kernel holds a part-filled packet back for what follows. */
  send(socket: number, bytes: Uint8Array, lengthBytes: number, hasMore: boolean): number;
  /** This is also false where the kernel cannot tell. */
  isCached(file: number, position: number, lengthBytes: number): boolean;
  /** `f_frsize` of the file system that holds the path. */
  fragmentBytes(path: string): number | undefined;
  /** Whether `syncFileSystem` is as safe as a sync of each file, and has little else to wait for. */
  maySyncFileSystem(file: number, pathCount: number): boolean;
  /** Calls `syncfs` on a file thread, and resolves to whether it succeeded. */
  syncFileSystem(file: number): Promise<boolean>;
  /** Reads a range into the page cache on a file thread, by sending it to /dev/null. Resolves to whether it could. */
  load(file: number, position: number, lengthBytes: number): Promise<boolean>;
  /** A write lock on the whole file that conflicts with Java's, and with another descriptor's in this process. */
  lock(file: number): 'taken' | 'held' | 'unsupported';
}

const F_OFD_SETLK = 37;
const F_WRLCK = 1;
const FLOCK_BYTES = 32;
const STATVFS_BYTES = 112;
const FRSIZE_POSITION = 8;
const MSG_NOSIGNAL = 0x4000;
const MSG_MORE = 0x8000;
const SYS_CACHESTAT = 451;
const SMALLEST_PAGE_BYTES = 4096;
const STATFS_BYTES = 120;
/** ext4, XFS and btrfs. On a network's or FUSE's file systems, `syncfs` need not reach the other side's disk. */
const SYNCABLE_FILE_SYSTEMS = [0xef53, 0x58465342, 0x9123683e];
/** `syncfs` waits for every program's writes. With more than this in the page cache, that takes too long. */
const MAX_DIRTY_KIB = 64 << 10;
/** A disk writes about this much in the time that it takes to open and sync one path. */
const DIRTY_KIB_PER_PATH = 64;
const DIRTY_CHECK_MS = 10;

/** Before Linux 5.17, `syncfs` does not report every error. */
const reportsSyncErrors = lazy(() => {
  // A numeric `localeCompare` would load 3 MB of Unicode's tables.
  const [major = 0, minor = 0] = release()
    .split('.')
    .map((part) => Number.parseInt(part, 10));
  return major > 5 || (major === 5 && minor >= 17);
});

function dirtyKib(): number {
  try {
    return Number(/^Dirty: +(\d+)/m.exec(readFileSync('/proc/meminfo', 'latin1'))?.[1]);
  } catch {
    return Infinity;
  }
}

export const linux = lazy((): Linux | undefined => {
  // The system call numbers and layouts above hold only for these platforms.
  if (process.platform !== 'linux' || !['x64', 'arm64'].includes(process.arch)) return undefined;
  const ffi = koffi();
  const libc = loadLibrary('libc.so.6', 'libc.so');
  if (!ffi || !libc) return undefined;
  const { EAGAIN, EINTR, EACCES, ENODATA } = constants.errno;
  const sendfile = libc.func('long sendfile(int, int, void *, size_t)');
  const send = libc.func('long send(int, void *, size_t, int)');
  const syscall = libc.func('long syscall(long, long, void *, void *, long)');
  const fcntl = libc.func('int fcntl(int, int, void *)');
  const statvfs = libc.func('int statvfs(const char *, void *)');
  const fstatfs = libc.func('int fstatfs(int, void *)');
  const syncfs = libc.func('int syncfs(int)');
  const pageBytes = Math.max(SMALLEST_PAGE_BYTES, libc.func('int getpagesize()')());
  // The range is two int64s, each with its low half first.
  const range = new Uint32Array(4);
  const pageCounts = new Uint32Array(10);
  const fileSystem = Buffer.alloc(STATFS_BYTES);
  let dirty = { kib: 0, validUntilMs: -Infinity };
  const setRange = (position: number, lengthBytes: number): void => {
    range[0] = position;
    range[1] = position / 2 ** 32;
    range[2] = lengthBytes;
  };
  const failure = (): number => (ffi.errno() === EAGAIN || ffi.errno() === EINTR ? 0 : -ffi.errno());
  return {
    sendfile(socket, file, position, lengthBytes) {
      setRange(position, 0);
      const sentBytes: number = sendfile(socket, file, range, lengthBytes);
      return sentBytes > 0 ? sentBytes : sentBytes === 0 ? -ENODATA : failure();
    },
    send(socket, bytes, lengthBytes, hasMore) {
      const sentBytes: number = send(socket, bytes, lengthBytes, MSG_NOSIGNAL | (hasMore ? MSG_MORE : 0));
      return sentBytes >= 0 ? sentBytes : failure();
    },
    isCached(file, position, lengthBytes) {
      setRange(position, lengthBytes);
      const pages = Math.ceil((position + lengthBytes) / pageBytes) - Math.floor(position / pageBytes);
      return syscall(SYS_CACHESTAT, file, range, pageCounts, 0) === 0 && (pageCounts[0] ?? 0) >= pages;
    },
    fragmentBytes(path) {
      const status = Buffer.alloc(STATVFS_BYTES);
      return (statvfs(path, status) === 0 && status.readUInt32LE(FRSIZE_POSITION)) || undefined;
    },
    maySyncFileSystem(file, pathCount) {
      if (performance.now() > dirty.validUntilMs)
        dirty = { kib: dirtyKib(), validUntilMs: performance.now() + DIRTY_CHECK_MS };
      const isSyncable = fstatfs(file, fileSystem) === 0 && SYNCABLE_FILE_SYSTEMS.includes(fileSystem.readUInt32LE(0));
      return isSyncable && reportsSyncErrors() && dirty.kib <= MAX_DIRTY_KIB + pathCount * DIRTY_KIB_PER_PATH;
    },
    syncFileSystem: (file) =>
      new Promise((resolve) => syncfs.async(file, (error: unknown, result: number) => resolve(!error && result === 0))),
    async load(file, position, lengthBytes) {
      const nowhere = openSync('/dev/null', 'w');
      const from = BigInt64Array.of(BigInt(position));
      try {
        const sentBytes: number = await promisify(sendfile.async)(nowhere, file, from, lengthBytes);
        // The kernel writes to `from`, and koffi does not keep it from the collector meanwhile. This use does.
        return Number(from[0]) === position + sentBytes;
      } finally {
        closeSync(nowhere);
      }
    },
    lock(file) {
      const wholeFile = Buffer.alloc(FLOCK_BYTES);
      wholeFile.writeInt16LE(F_WRLCK);
      if (fcntl(file, F_OFD_SETLK, wholeFile) === 0) return 'taken';
      return ffi.errno() === EAGAIN || ffi.errno() === EACCES ? 'held' : 'unsupported';
    },
  };
});
