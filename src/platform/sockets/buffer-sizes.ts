import type { Server } from 'node:net';
import { loadLibrary } from '../ffi.ts';
import { linux } from '../linux.ts';
import { descriptorOf } from './internals.ts';

const SOL_SOCKET = 1;
const OPTIONS = { send: 7, receive: 8 };

/** For the sockets that the server accepts from now on. Node has no call for this, so it is false off the tuned path. */
export function setBufferSize(server: Server, buffer: keyof typeof OPTIONS, sizeBytes: number): boolean {
  const descriptor = descriptorOf(server);
  if (descriptor < 0 || !linux()) return false;
  const setsockopt = loadLibrary('libc.so.6', 'libc.so')?.func('int setsockopt(int, int, int, void *, unsigned)');
  const value = Int32Array.of(sizeBytes);
  return setsockopt?.(descriptor, SOL_SOCKET, OPTIONS[buffer], value, value.byteLength) === 0;
}
