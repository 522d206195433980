import {
  type AddressInfo,
  connect,
  createServer,
  Socket as NodeSocket,
  type Server,
  type SocketConstructorOpts,
} from 'node:net';
import { hostname } from 'node:os';
import { codeOf } from '../errors.ts';
import { isPortable, loadLibrary } from '../ffi.ts';
import { lazy } from '../lazy.ts';
import { linux } from '../linux.ts';
import type { Address, Binding, ListenEvents, Network, ReadInto, Socket } from './network.ts';
import { connectSecurely } from './tls.ts';

/** A real socket, which Node's TLS and HTTP servers need. */
export type Accepted = NodeSocket;
type BindEvents = ListenEvents<Accepted>;

const BACKLOG = 1024;
/** A port that is free for IPv4 is seldom taken for IPv6. */
const MAX_PORT_ATTEMPTS = 8;
const NO_IPV6 = ['EADDRNOTAVAIL', 'EAFNOSUPPORT', 'EPROTONOSUPPORT'];

function open(host: string, port: number, events: BindEvents): Promise<Server> {
  const options = { pauseOnConnect: true, allowHalfOpen: true, noDelay: true, keepAlive: true };
  const server = createServer(options, events.onAccept);
  return new Promise((resolve, reject) => {
    server.once('error', reject);
    server.listen({ host: host || undefined, port, backlog: BACKLOG, exclusive: true }, () => {
      resolve(server.off('error', reject).on('error', events.onError));
    });
  });
}

function portOf(server: Server): number {
  return (server.address() as AddressInfo).port;
}

/** Clients differ in which address they take `localhost` to be, so it means both. */
async function openLoopback(port: number, events: BindEvents): Promise<[Server, ...Server[]]> {
  for (let attempts = 1; ; attempts++) {
    const first = await open('127.0.0.1', port, events);
    try {
      return [first, await open('::1', portOf(first), events)];
    } catch (error) {
      if (NO_IPV6.includes(codeOf(error) ?? '')) return [first];
      first.close();
      if (port !== 0 || attempts === MAX_PORT_ATTEMPTS) throw error;
    }
  }
}

export async function bind({ host, port }: Address, events: BindEvents): Promise<Binding> {
  const servers: [Server, ...Server[]] =
    host.toLowerCase() === 'localhost' ? await openLoopback(port, events) : [await open(host, port, events)];
  return {
    port: portOf(servers[0]),
    setBufferSize: (buffer, sizeBytes) => servers.every((server) => setOption(descriptorOf(server), buffer, sizeBytes)),
    close() {
      for (const server of servers) server.close();
    },
  };
}

export const nodeNetwork: Network = {
  get hostname() {
    return hostname();
  },
  listen: bind,
  dial({ host, port }, { tls, readInto, onConnect }) {
    if (tls) return connectSecurely({ host, port }, tls).once('secureConnect', onConnect);
    return connect({ host, port, noDelay: true, onread: readInto }, onConnect);
  },
};

const SOL_SOCKET = 1;
const SOL_TCP = 6;

/** Node has no call for these socket options. */
const OPTIONS = {
  /** Buffer sizes in bytes. Accepted sockets take them from their server. */
  send: [SOL_SOCKET, 7],
  receive: [SOL_SOCKET, 8],
  /** While this is 1, the kernel sends only full packets. */
  cork: [SOL_TCP, 3],
} as const;

const setsockopt = lazy(() => {
  return linux() && loadLibrary('libc.so.6', 'libc.so')?.func('int setsockopt(int, int, int, void *, uint32_t)');
});
const argument = new Int32Array(1);

/** Returns false where the option cannot be set, which is everywhere but on Linux with koffi. */
export function setOption(descriptor: number, option: keyof typeof OPTIONS, value: number): boolean {
  if (descriptor < 0) return false;
  const [level, name] = OPTIONS[option];
  argument[0] = value;
  return setsockopt()?.(descriptor, level, name, argument, argument.byteLength) === 0;
}

/** This is all that Klamm takes from the private side of Node's sockets. Each use has a portable way round. */
interface WithHandle {
  _handle?: { fd?: unknown; useUserBuffer?: unknown } | null;
}

/** Returns -1 where Node does not tell the descriptor, as on Windows, and for TLS, which nothing may bypass. */
export function descriptorOf(owner: Socket | Server): number {
  if ('encrypted' in owner) return -1;
  const descriptor = (owner as WithHandle)._handle?.fd;
  return typeof descriptor === 'number' && descriptor >= 0 && !isPortable() ? descriptor : -1;
}

const F_DUPFD_CLOEXEC = 1030;
const fcntl = lazy(() => linux() && loadLibrary('libc.so.6', 'libc.so')?.func('int fcntl(int, int, long)'));

export function canHandOver(): boolean {
  return fcntl() !== undefined;
}

/**
 * Ends the socket but not its connection, and returns a descriptor from which any thread can make another with
 * `socketOn`. Where there is none to be had, this returns -1 and leaves the socket as it is.
 */
export function takeDescriptor(socket: Socket): number {
  const own = descriptorOf(socket);
  // Node would drop bytes that it has read and not yet emitted.
  if (own < 0 || (socket as Accepted).readableLength > 0) return -1;
  const descriptor: number = fcntl()?.(own, F_DUPFD_CLOEXEC, 0) ?? -1;
  if (descriptor >= 0) socket.destroy();
  return descriptor;
}

/** The socket is like one that has just been accepted. */
export function socketOn(fd: number): Accepted {
  const options = { fd, readable: true, writable: true, allowHalfOpen: true, pauseOnCreate: true };
  return new NodeSocket(options);
}

/** An accepted socket emits this with the socket that has taken over its connection. */
export const REPLACED = 'replaced';

/** TLS decrypts this much at a time. */
const TLS_RECORD_BYTES = 16 * 1024;

/**
 * A TLS server gives its sockets no `onread`, and each record then gets a buffer of its own, whose allocation and
 * collection cost more than its decryption. This sets what the option would have, once large records come and Node holds
 * none back. Until then, and if Node keeps these fields elsewhere, the socket gives `data` events.
 */
function withLateOnread(socket: Socket, { buffer, callback }: ReadInto): Socket {
  const symbols = Object.getOwnPropertySymbols(socket);
  const keys = ['kBuffer', 'kBufferGen', 'kBufferCb'].flatMap(
    (name) => symbols.find((key) => key.description === name) ?? [],
  );
  const stream = socket as Accepted;
  const change = (): void => {
    const handle = (socket as WithHandle)._handle;
    if (!handle || stream.readableLength > 0 || !stream.listeners('data').includes(watch)) return;
    stream.off('data', watch);
    const values = [buffer(), buffer, callback];
    Object.assign(socket, Object.fromEntries(keys.map((key, at) => [key, values[at]])));
    (handle.useUserBuffer as (target: unknown) => void)(values[0]);
  };
  // The change waits until the socket's owner has taken the chunk, which decides where the next read goes.
  const watch = (chunk: Buffer): void => void (chunk.length >= TLS_RECORD_BYTES && queueMicrotask(change));
  if (keys.length === 3) stream.on('data', watch);
  return socket;
}

/**
 * Node offers `onread` only to a socket that is being made, so an accepted socket, which must not have begun to
 * read, hands its handle to a new socket. Where that cannot be done the socket is returned as it is, and gives `data`
 * events, so its owner must listen for those too.
 */
export function withOnread(accepted: Socket, onread: ReadInto): Socket {
  const handle = (accepted as WithHandle)._handle;
  if (typeof handle?.useUserBuffer !== 'function') return accepted;
  if ('encrypted' in accepted) return withLateOnread(accepted, onread);
  const socket = new NodeSocket({ handle, onread, allowHalfOpen: true, pauseOnCreate: true } as SocketConstructorOpts);
  if ((socket as WithHandle)._handle !== handle) return accepted;
  (accepted as WithHandle)._handle = null;
  (accepted as Accepted).emit(REPLACED, socket);
  accepted.destroy();
  return socket;
}
