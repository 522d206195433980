// A lock for a process that cannot call `fcntl`: a Unix socket in the directory, on which its holder listens. Unlike a
// name or a process id, it is seen from every container that has the directory. A socket gets its name only once it
// listens, and no name is used twice, so one that refuses a connection is a dead process's and anyone may remove it.
// Each contender shows its own socket before it looks for others, so of two at least one sees the other.

import fs from 'node:fs';
import net from 'node:net';
import { codeOf } from '../errors.ts';
import { nodeCrypto } from '../lazy.ts';

const PREFIX = '.lock-';
const NAME = /^\.lock-[\da-f]{16}(\.new)?$/;
/** A socket's address holds 104 to 108 bytes, and a longer one may be cut short without an error. */
const MAX_ADDRESS_BYTES = 100;

export function isLockSocket(name: string): boolean {
  return NAME.test(name);
}

async function withAddress<T>(directory: string, name: string, use: (address: string) => Promise<T>): Promise<T> {
  const path = `${directory}/${name}`;
  if (Buffer.byteLength(path) <= MAX_ADDRESS_BYTES) return use(path);
  const dir = fs.openSync(directory, fs.constants.O_RDONLY);
  try {
    return await use(`/proc/self/fd/${dir}/${name}`);
  } finally {
    fs.closeSync(dir);
  }
}

function isListening(address: string): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const socket = net.connect(address, () => {
      socket.destroy();
      resolve(true);
    });
    socket.on('error', (error) => {
      const code = codeOf(error);
      if (code === 'ECONNREFUSED' || code === 'ENOENT') resolve(false);
      // The queue of a holder that is paused fills up.
      else if (code === 'EAGAIN' || code === 'ECONNRESET') resolve(true);
      else reject(error);
    });
  });
}

/** Whether a live process has a socket here, other than `own`. */
export async function hasLockSocket(directory: string, { own = '', removesDead = false } = {}): Promise<boolean> {
  for (const name of fs.readdirSync(directory)) {
    if (name === own || !isLockSocket(name)) continue;
    // The process behind a new socket has yet to look for others, and gives up if its socket is removed.
    if (!name.endsWith('.new') && (await withAddress(directory, name, isListening))) return true;
    if (removesDead) fs.rmSync(`${directory}/${name}`, { force: true });
  }
  return false;
}

export interface LockSocket {
  readonly name: string;
  close(): void;
}

/** Gives undefined if another contender has come in between. */
export async function showLockSocket(directory: string): Promise<LockSocket | undefined> {
  const name = PREFIX + nodeCrypto().randomBytes(8).toString('hex');
  const path = `${directory}/${name}`;
  const server = net.createServer((socket) => socket.destroy()).unref();
  const close = (): void => {
    server.close();
    for (const each of [path, `${path}.new`]) fs.rmSync(each, { force: true });
  };
  const listen = (address: string): Promise<void> =>
    new Promise((resolve, reject) => server.on('error', reject).listen({ path: address, exclusive: true }, resolve));
  try {
    await withAddress(directory, `${name}.new`, listen);
    fs.chmodSync(`${path}.new`, 0o600);
    fs.renameSync(`${path}.new`, path);
    return { name, close };
  } catch (cause) {
    const wasRemoved = server.listening && codeOf(cause) === 'ENOENT';
    close();
    if (wasRemoved) return undefined;
    const message = `without the package koffi its lock is a Unix socket, and making one gave ${codeOf(cause)}`;
    throw Object.assign(new Error(message, { cause }), { code: codeOf(cause) });
  }
}
