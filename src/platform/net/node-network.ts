import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { hostname } from 'node:os';
import { codeOf } from '../errors.ts';
import { descriptorOf } from './internals.ts';
import type { Address, Binding, ListenEvents, Network } from './network.ts';
import { setOption } from './options.ts';
import { connectSecurely } from './tls.ts';

/** A real socket, which Node's TLS and HTTP servers need. */
export type Accepted = Socket;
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
