// The system frees each of a directory's locks when its process dies. Kafka's is an `fcntl` lock, which takes native
// code. A Klamm without that listens on a socket in the directory instead, and looks for the `fcntl` lock in /proc.
// Each shows its own lock before it looks for the other kind. Before all that comes a name that only one listener can
// have, which settles it within one network namespace, and on Windows.
import fs from 'node:fs';
import net from 'node:net';
import { basename, dirname } from 'node:path';
import { codeOf } from '../errors.ts';
import { linux } from '../linux.ts';
import type { Lock } from './disk.ts';
import { hasLockSocket, type LockSocket, showLockSocket } from './lock-socket.ts';

const MAX_ATTEMPTS = 5;
/** The BSDs take a lock while opening, and theirs conflicts with `fcntl`'s. */
const O_EXLOCK = ['darwin', 'freebsd', 'openbsd'].includes(process.platform) ? 0x20 | fs.constants.O_NONBLOCK : 0;
const USES_SOCKETS = !O_EXLOCK && process.platform !== 'win32';

interface LockedFile {
  readonly descriptor: number;
  readonly socket: LockSocket | undefined;
}

export async function lockFile(path: string): Promise<Lock | undefined> {
  const name = await claimName(dirname(path));
  if (name === 'held') return undefined;
  let locked: LockedFile | undefined;
  try {
    locked = await openLocked(path);
  } finally {
    if (!locked) name?.close();
  }
  if (!locked) return undefined;
  const { descriptor, socket } = locked;
  let removeLink: (() => void) | undefined;
  return {
    showAt(link) {
      removeLink = linkThroughProcess(link, path);
    },
    async release() {
      removeLink?.();
      // Windows does not remove an open file. There the name alone keeps others out meanwhile.
      const removesFirst = process.platform !== 'win32';
      if (removesFirst) fs.rmSync(path, { force: true });
      fs.closeSync(descriptor);
      if (!removesFirst) attempt(() => fs.rmSync(path));
      socket?.close();
      if (name) await new Promise((resolve) => name.close(resolve));
    },
  };
}

/**
 * The link goes through a descriptor of the file's directory, which a later process with this id is unlikely to match.
 */
function linkThroughProcess(link: string, path: string): (() => void) | undefined {
  const unlink = (): void => attempt(() => fs.unlinkSync(link));
  unlink();
  let dir: number | undefined;
  attempt(() => {
    // In a process namespace, `process.pid` may not be the id that this /proc goes by.
    const self = fs.readlinkSync('/proc/self');
    dir = fs.openSync(dirname(path), fs.constants.O_RDONLY);
    fs.symlinkSync(`/proc/${self}/fd/${dir}/${basename(path)}`, link);
  });
  if (dir === undefined) return undefined;
  return () => {
    unlink();
    fs.closeSync(dir as number);
  };
}

/** Runs a step that is only an extra guard, and that may fail on a full disk or on a system without /proc or links. */
function attempt(step: () => void): void {
  try {
    step();
  } catch {}
}

export async function isSeenLocked(path: string): Promise<boolean> {
  if (!fs.existsSync(path)) return false;
  const descriptor = fs.openSync(path, fs.constants.O_RDONLY);
  try {
    return isListedAsLocked(descriptor) || (USES_SOCKETS && (await hasLockSocket(dirname(path))));
  } finally {
    fs.closeSync(descriptor);
  }
}

async function claimName(directory: string): Promise<net.Server | 'held' | undefined> {
  if (O_EXLOCK) return undefined;
  const { dev, ino } = fs.statSync(directory, { bigint: true });
  const path = `${process.platform === 'win32' ? '\\\\.\\pipe\\' : '\0'}klamm-lock-${dev}-${ino}`;
  const server = net.createServer((socket) => socket.destroy()).unref();
  return new Promise((resolve, reject) => {
    server.on('error', (error) => (codeOf(error) === 'EADDRINUSE' ? resolve('held') : reject(error)));
    server.listen({ path, exclusive: true }, () => resolve(server));
  });
}

async function openLocked(path: string): Promise<LockedFile | undefined> {
  for (let tries = 0; tries < MAX_ATTEMPTS; tries++) {
    let descriptor: number;
    try {
      descriptor = fs.openSync(path, fs.constants.O_RDWR | fs.constants.O_CREAT | O_EXLOCK, 0o600);
    } catch (error) {
      if (codeOf(error) === 'EAGAIN') return undefined;
      throw error;
    }
    let socket: LockSocket | undefined;
    let isLocked = false;
    try {
      const outcome = linux()?.lock(descriptor) ?? 'unsupported';
      if (outcome === 'held') return undefined;
      if (USES_SOCKETS) {
        const directory = dirname(path);
        // A dead holder's socket goes first, since a full disk may have no room for a second.
        if (await hasLockSocket(directory, { removesDead: true })) return undefined;
        if (outcome === 'unsupported') {
          socket = await showLockSocket(directory);
          // This process has met another contender. The next try finds out whether that one has stayed.
          if (!socket || (await hasLockSocket(directory, { own: socket.name }))) continue;
          if (isListedAsLocked(descriptor)) return undefined;
        }
      }
      // A holder that stops removes the file, and a lock on the removed one would guard nothing.
      isLocked = fs.statSync(path, { throwIfNoEntry: false })?.ino === fs.fstatSync(descriptor).ino;
      if (isLocked) return { descriptor, socket };
    } finally {
      if (!isLocked) {
        fs.closeSync(descriptor);
        socket?.close();
      }
    }
  }
  return undefined;
}

/**
 * Without native code Kafka's lock cannot be taken, but Linux shows who has it: a Klamm in any container, or a Kafka in
 * this one.
 */
function isListedAsLocked(descriptor: number): boolean {
  const read = (path: string): string => fs.readFileSync(`/proc/${path}`, 'latin1');
  const { dev, ino } = fs.fstatSync(descriptor, { bigint: true });
  const devices = [[(dev >> 8n) & 0xfffn, (dev & 0xffn) | ((dev >> 12n) & 0xfff00n)]];
  // On btrfs and overlays, the list has the device of the mount, and `stat` another.
  attempt(() => {
    const mountId = /^mnt_id:\s*(\d+)/m.exec(read(`self/fdinfo/${descriptor}`))?.[1];
    const mount = new RegExp(`^${mountId} \\d+ (\\d+):(\\d+) `, 'm').exec(read('self/mountinfo'));
    if (mount) devices.push(mount.slice(1).map(BigInt));
  });
  try {
    const locks = read('locks');
    const hex = (value: bigint): string => value.toString(16).padStart(2, '0');
    return devices.some((device) => locks.includes(` ${device.map(hex).join(':')}:${ino} `));
  } catch {
    return false;
  }
}
