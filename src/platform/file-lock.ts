// Two locks guard a directory, and the system frees both when a process dies. Kafka's is an `fcntl` lock,
// which takes native code. Klamm's own is a name that only one listener can have, so that two Klamms
// exclude each other without it.
import fs from 'node:fs';
import net from 'node:net';
import { dirname } from 'node:path';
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
  return {
    async release() {
      fs.rmSync(path, { force: true });
      fs.closeSync(descriptor);
      if (name) await new Promise((resolve) => name.close(resolve));
    },
  };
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
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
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
