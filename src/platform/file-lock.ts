// Two locks guard a directory, and the system frees both when a process dies. Kafka's is an `fcntl` lock,
// which takes native code. Klamm's own is a name that only one listener can have, so that two Klamms
// exclude each other without it.
import fs from 'node:fs';
import net from 'node:net';
import { basename, dirname } from 'node:path';
import type { Lock } from './disk.ts';
import { codeOf } from './errors.ts';
import { linux } from './linux.ts';

const MAX_ATTEMPTS = 5;
/** The BSDs take a lock while opening, and theirs conflicts with `fcntl`'s. */
const O_EXLOCK = ['darwin', 'freebsd', 'openbsd'].includes(process.platform) ? 0x20 | fs.constants.O_NONBLOCK : 0;

export async function lockFile(path: string): Promise<Lock | undefined> {
  const name = await claimName(dirname(path));
  if (name === 'held') return undefined;
  let descriptor: number | undefined;
  try {
    descriptor = openLocked(path);
  } finally {
    if (descriptor === undefined) name?.close();
  }
  if (descriptor === undefined) return undefined;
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
      if (name) await new Promise((resolve) => name.close(resolve));
    },
  };
}

/** The link goes through a descriptor of the file's folder, which a later process with this id is unlikely to match. */
function linkThroughProcess(link: string, path: string): (() => void) | undefined {
  const unlink = (): void => attempt(() => fs.unlinkSync(link));
  unlink();
  let folder: number | undefined;
  attempt(() => {
    // In a process namespace, `process.pid` may not be the id that this /proc goes by.
    const self = fs.readlinkSync('/proc/self');
    folder = fs.openSync(dirname(path), fs.constants.O_RDONLY);
    fs.symlinkSync(`/proc/${self}/fd/${folder}/${basename(path)}`, link);
  });
  if (folder === undefined) return undefined;
  return () => {
    unlink();
    fs.closeSync(folder as number);
  };
}

/** For an extra guard, which a full disk, or a system without /proc or links, does without. */
function attempt(step: () => void): void {
  try {
    step();
  } catch {}
}

export function isSeenLocked(path: string): boolean {
  const status = fs.statSync(path, { throwIfNoEntry: false });
  return status !== undefined && isListedAsLocked(status.dev, status.ino);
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

function openLocked(path: string): number | undefined {
  for (let tries = 0; tries < MAX_ATTEMPTS; tries++) {
    let descriptor: number;
    try {
      descriptor = fs.openSync(path, fs.constants.O_RDWR | fs.constants.O_CREAT | O_EXLOCK);
    } catch (error) {
      if (codeOf(error) === 'EAGAIN') return undefined;
      throw error;
    }
    const { dev, ino } = fs.fstatSync(descriptor);
    const outcome = linux()?.lock(descriptor) ?? 'unsupported';
    const isHeld = outcome === 'held' || (outcome === 'unsupported' && isListedAsLocked(dev, ino));
    // A holder that stops removes the file, and a lock on the removed one would guard nothing.
    if (!isHeld && fs.statSync(path, { throwIfNoEntry: false })?.ino === ino) return descriptor;
    fs.closeSync(descriptor);
    if (isHeld) return undefined;
  }
  return undefined;
}

/** Without native code Kafka's lock cannot be taken, but Linux shows whether someone has it. */
function isListedAsLocked(device: number, inode: number): boolean {
  const hex = (value: number): string => value.toString(16).padStart(2, '0');
  const [major, minor] = [(device >>> 8) & 0xfff, (device & 0xff) | ((device >>> 12) & 0xfff00)];
  try {
    return fs.readFileSync('/proc/locks', 'latin1').includes(` ${hex(major)}:${hex(minor)}:${inode} `);
  } catch {
    return false;
  }
}
