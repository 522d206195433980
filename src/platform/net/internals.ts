// All that Klamm takes from the private side of Node's sockets. Each use is detected, and has a portable way round.

import { Socket as NodeSocket, type Server, type SocketConstructorOpts } from 'node:net';
import { isPortable } from '../ffi.ts';
import type { ReadInto, Socket } from './network.ts';

interface WithHandle {
  _handle?: { fd?: unknown; useUserBuffer?: unknown } | null;
}

/** -1 where Node does not tell, as on Windows, and for TLS, which nothing may bypass. */
export function descriptorOf(owner: Socket | Server): number {
  if ('encrypted' in owner) return -1;
  const descriptor = (owner as WithHandle)._handle?.fd;
  return typeof descriptor === 'number' && descriptor >= 0 && !isPortable() ? descriptor : -1;
}

/**
 * Node offers `onread` only to a socket that is being made, so an accepted one, which must not have begun to
 * read, hands its handle to a new one. Where that cannot be done it is returned as it is, and gives `data` events.
 */
export function withOnread(accepted: Socket, onread: ReadInto): Socket {
  const handle = (accepted as WithHandle)._handle;
  if (isPortable() || 'encrypted' in accepted || typeof handle?.useUserBuffer !== 'function') return accepted;
  const socket = new NodeSocket({ handle, onread, allowHalfOpen: true, pauseOnCreate: true } as SocketConstructorOpts);
  if ((socket as WithHandle)._handle !== handle) return accepted;
  (accepted as WithHandle)._handle = null;
  accepted.destroy();
  return socket;
}
