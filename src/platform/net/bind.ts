import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { codeOf } from '../errors.ts';
import type { Address } from './dial.ts';
import { descriptorOf } from './internals.ts';
import { setOption } from './options.ts';

export type Accepted = Socket;

/** The peer's IP address, with IPv4 as such even on a socket for both kinds. */
export function addressOf(socket: Accepted): string {
  return socket.remoteAddress?.replace(/^::ffff:/, '') ?? '';
}

export interface BindEvents {
  /** The socket has not begun to read. Make a Channel of it, or destroy it. */
  onAccept(socket: Accepted): void;
  /** One connection could not be accepted. The port stays open. */
  onError(error: Error): void;
}

export interface Binding {
  readonly port: number;
  /** False if the system's own size stays. */
  setBufferSize(buffer: 'send' | 'receive', sizeBytes: number): boolean;
  /** Frees the port, and leaves accepted sockets as they are. */
  close(): void;
}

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

/** An empty host is every interface, and port 0 a free one. Rejects with the system's error. */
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
