// Real sockets and connections in this process, with handlers that a test supplies.

import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { onTestFinished, vi } from 'vitest';
import { BufferBudget } from '../../src/network/connection-quotas.ts';
import { Placement } from '../../src/network/placement.ts';
import { ServerConnection } from '../../src/network/server-connection.ts';
import { linux } from '../../src/platform/linux.ts';
import { bind } from '../../src/platform/net/node-network.ts';
import { type Clock, systemClock } from '../../src/platform/time/clock.ts';
import type { Api, ResponseBodyOf } from '../../src/protocol/api.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import type { ApiHandler, BrokerContext, Handle } from '../../src/server/context.ts';
import { splitFrames } from '../support/frames.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';

/** Taken before any test sets KLAMM_PORTABLE, since the response is kept. */
export const kernel = linux();
export const PATHS = ['tuned', 'portable'] as const;
const THREAD_ENTRY = new URL('../../dist/network-thread.cjs', import.meta.url);

export const Probe = {
  key: 1000,
  name: 'Probe',
  minVersion: 0,
  maxVersion: 0,
  request: { name: 'ProbeRequest', flexibleFrom: 0, fields: { id: { type: 'int32' }, payload: { type: 'bytes' } } },
  response: {
    name: 'ProbeResponse',
    flexibleFrom: 0,
    fields: { id: { type: 'int32' }, parts: { array: true, type: { records: { type: 'records' } } } },
  },
} as const satisfies Api;
export const OtherProbe = { ...Probe, key: 1001 } as const satisfies Api;

export type ProbeHandle = Handle<typeof Probe>;

export const frame = (id: number, payload: Buffer = Buffer.alloc(0), api: Api = Probe) =>
  encodeRequest(api as typeof Probe, 0, { id, payload }, id);

export const frames = (count: number) => Buffer.concat(Array.from({ length: count }, (_, id) => frame(id)));

/** No two stretches of it are alike, so misplaced bytes show. */
export function patterned(sizeBytes: number, seed = 0): Buffer {
  const words = Uint32Array.from({ length: Math.ceil(sizeBytes / 4) }, (_, at) => Math.imul(at + seed, 0x9e3779b1));
  return Buffer.from(words.buffer, 0, sizeBytes);
}

class Peer {
  readonly responses: ResponseBodyOf<typeof Probe>[] = [];
  readonly closed: Promise<unknown>;
  readonly socket: Socket;

  constructor(socket: Socket) {
    this.socket = socket;
    this.closed = new Promise((resolve) => socket.on('error', () => {}).once('close', resolve));
    socket.on(
      'data',
      splitFrames((bytes) => this.responses.push(decodeResponse(Probe, 0, bytes))),
    );
  }

  get ids() {
    return this.responses.map(({ id }) => id);
  }

  async receive(count: number) {
    await until(`${count} answers`, () => this.responses.length >= count, { everyMs: 1 });
    return this.ids;
  }
}

interface RigOptions {
  endRun?: () => void;
  other?: ProbeHandle;
  clock?: Clock;
  maxIdleMs?: number;
  requestMaxBytes?: number;
  /** Gives the rig two network threads, which are used as KLAMM_THREADS says. */
  threads?: 'always' | 'moving' | 'under load';
}

/** `OtherProbe` answers at once unless it is given a handler. Everything closes with the test. */
export async function rig(path: (typeof PATHS)[number], handle: ProbeHandle, options: RigOptions = {}) {
  const { endRun, other = ({ id }) => ({ id }), clock = systemClock } = options;
  vi.stubEnv('KLAMM_PORTABLE', path === 'portable' ? '1' : '0');
  vi.stubEnv('KLAMM_THREADS', options.threads);
  const { logger, logged, network } = testMachine();
  const config = {
    requestMaxBytes: options.requestMaxBytes ?? 100 << 20,
    limits: { partialRequestTimeoutMs: Infinity },
    connectionsMaxIdleMs: options.maxIdleMs ?? Infinity,
  };
  const security = { quotas: { source: { quotas: new Map() } } };
  const budget = new BufferBudget(Infinity);
  const broker = { config, machine: { clock, logger }, security } as unknown as BrokerContext;
  const handlers = new Map<number, ApiHandler>([
    [Probe.key, { api: Probe, handle, ...(endRun ? { endRun } : {}) }],
    [OtherProbe.key, { api: OtherProbe, handle: other }],
  ]);
  const listener = { name: 'TEST', host: '127.0.0.1', port: 0 };
  const connections = new Set<ServerConnection<BrokerContext>>();
  const placement = options.threads && new Placement({ clock, logger, network }, THREAD_ENTRY, 2, () => connections);
  const server = {
    broker,
    handlers,
    budget,
    maxRequestElements: () => 0,
    isFromFollower: () => false,
    onResponse: () => placement?.noteRequest(),
  };
  const binding = await bind(listener, {
    onAccept: (socket) => {
      const connection = new ServerConnection(placement?.accept(socket, false) ?? socket, server, {
        listener,
        onProven() {},
        onClose: () => connections.delete(connection),
      });
      connections.add(connection);
    },
    onError: (error) => logger.error(error.message),
  });
  const sockets: Socket[] = [];
  onTestFinished(async () => {
    binding.close();
    for (const socket of sockets) socket.destroy();
    for (const connection of connections) connection.close();
    await until('the connections to close', () => connections.size === 0, { everyMs: 1 });
    await placement?.close();
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
  });
  async function peer() {
    const socket = connect({ host: listener.host, port: binding.port, noDelay: true });
    sockets.push(socket);
    await once(socket, 'connect');
    return new Peer(socket);
  }
  /** Round trips on a new connection, which give the others ample turns to do what they are going to. */
  async function letOthersRun() {
    const witness = await peer();
    for (let id = 0; id < 20; id++) {
      witness.socket.write(frame(id, undefined, OtherProbe));
      await witness.receive(id + 1);
    }
    witness.socket.destroy();
  }
  return { peer, letOthersRun, logged, connections, handlers };
}
