// This file loads with the first connection, so that a broker which nobody asks pays nothing for HTTP.

import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { KlammError, messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { addressOf } from '../platform/net/network.ts';
import type { Accepted } from '../platform/net/node-network.ts';
import type { Clock, Timer } from '../platform/time/clock.ts';
import type { BrokerContext } from '../server/context.ts';
import { authorize, authorizeTopics, rejectForeign } from './access.ts';
import { Content, HttpError, parseObject, type Route } from './route.ts';
import { ROUTES } from './routes.ts';

/** A whole request must arrive within this time of the previous response, and a response must be taken within it. */
export const REQUEST_TIMEOUT_MS = 30_000;

export interface Site {
  readonly machine: Machine;
  /** The Host header may have these names, besides those of loopback. */
  readonly names: ReadonlySet<string>;
  /** The listener is bound to loopback. */
  readonly isPrivate: boolean;
  readonly moreRoutes: readonly Route[];
  state(): BrokerContext | 'starting' | 'stopping';
  readonly standIn?: (() => BrokerContext | undefined) | undefined;
}

const TESTING = '/testing/';

export function findRoute<R extends Pick<Route, 'method' | 'path'>>(
  routes: readonly R[],
  method: string,
  path: string,
): R {
  const candidates = routes.filter((route) => route.path === path);
  const route = candidates.find((each) => each.method === (method === 'HEAD' ? 'GET' : method));
  if (route) return route;
  const allow = candidates.map((each) => each.method).join(', ');
  if (allow) throw new HttpError(405, 'KLAMM_BAD_METHOD', `${path} takes ${allow}, not ${method}.`, { allow });
  throw new HttpError(404, 'KLAMM_NO_SUCH_ROUTE', `Nothing is served at ${path}. ${adviceFor(path, routes)}`);
}

function adviceFor(path: string, routes: readonly Pick<Route, 'path'>[]): string {
  if (!path.startsWith(TESTING)) return 'Try /, /metrics, /health or /ready.';
  const names = routes.flatMap((route) => (route.path.startsWith(TESTING) ? route.path.slice(TESTING.length) : []));
  if (names.length === 0) return 'Only a broker that was started with --testing has such routes.';
  const more = names.includes('kill') ? '' : ' Those of a cluster need --brokers.';
  return `${TESTING} has ${names.join(', ')}.${more}`;
}

/** Holds the user that each connection's certificate names. */
const certifiedUsers = new WeakMap<Accepted, string>();

async function respond(
  site: Site,
  request: IncomingMessage,
  signal: AbortSignal,
  onRead: () => void,
): Promise<unknown> {
  rejectForeign(request, site.names);
  const [, path = '', search] = /^([^?]*)(.*)$/s.exec(request.url ?? '') ?? [];
  const { method = '' } = request;
  // Recovery can take minutes, and a supervisor must not take that for death.
  if (path === '/health' && (method === 'GET' || method === 'HEAD')) return { status: 'alive' };
  const route = findRoute([...ROUTES, ...site.moreRoutes], method, path);
  const serving = (): BrokerContext => {
    const state = site.state();
    if (typeof state !== 'string') return state;
    const standIn = site.moreRoutes.includes(route) && site.standIn?.();
    if (standIn) return standIn;
    throw new HttpError(503, 'KLAMM_NOT_READY', `The broker is ${state}. Try again later.`);
  };
  const expected = request.headers['klamm-cluster-id'];
  if (expected !== undefined && expected !== serving().clusterId) {
    const message = "Another cluster's broker has this HTTP address. Check the intended one's klamm.http.listener.";
    throw new HttpError(421, 'KLAMM_WRONG_BROKER', message);
  }
  const { user, rights } = await authorize(route, request, serving(), {
    isPrivate: site.isPrivate,
    certifiedUser: certifiedUsers.get(request.socket),
  });
  const body = await readBody(request);
  onRead();
  const query = new URLSearchParams(search);
  authorizeTopics(route, rights, [...query.getAll('topic'), body.topic]);
  const clientId = request.headers['user-agent'] ?? null;
  const actor = { user, clientAddress: addressOf(request.socket), clientId, isHttp: true };
  return route.respond({ broker: serving(), actor, rights, query, body, signal });
}

function rejectionFor(error: unknown, { logger }: Pick<Machine, 'logger'>): HttpError {
  if (error instanceof HttpError) return error;
  if (error instanceof KlammError) return new HttpError(400, error.code, error.message);
  logger.error(`An HTTP request failed: ${messageOf(error)}`, { stack: error instanceof Error ? error.stack : '' });
  return new HttpError(500, 'KLAMM_INTERNAL', "The request failed. The broker's log has the cause.");
}

type ServeSocket = (socket: Accepted, user?: string) => void;

export function createHttpServer(site: Site): ServeSocket {
  return serveResponses(site.machine, (...call) => respond(site, ...call));
}

/** `responseTo` calls `onRead` once it has the whole request, after which it may take its time. */
export function serveResponses(
  machine: Pick<Machine, 'clock' | 'logger'>,
  responseTo: (request: IncomingMessage, signal: AbortSignal, onRead: () => void) => Promise<unknown>,
): ServeSocket {
  const { clock } = machine;
  const deadlines = new WeakMap<Accepted, Timer>();
  const stopWaiting = (socket: Accepted): void => deadlines.get(socket)?.cancel();
  const wait = (socket: Accepted): void => {
    stopWaiting(socket);
    const giveUp = (): void => void socket.destroy();
    if (!socket.destroyed) deadlines.set(socket, clock.after(REQUEST_TIMEOUT_MS, giveUp));
  };

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { socket } = request;
    // A pipelined request has no socket for its response yet. Serving those would let one connection queue any amount
    // of work.
    if (!response.socket) return void socket.destroy();
    const caller = new AbortController();
    const sending = { clock, signal: caller.signal };
    response.once('close', () => caller.abort()).once('finish', () => wait(socket));
    try {
      const result = await responseTo(request, caller.signal, () => stopWaiting(socket));
      wait(socket);
      await reply(response, result, sending);
    } catch (error) {
      if (socket.destroyed) return;
      const { status, code, message, headers } = rejectionFor(error, machine);
      if (response.headersSent) return void socket.destroy();
      wait(socket);
      response.statusCode = status;
      for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
      request.resume();
      await reply(response, { error: { code, message } }, sending);
    }
  }

  const server = createServer((request, response) => void serve(request, response));
  return (socket, user) => {
    if (user !== undefined) certifiedUsers.set(socket, user);
    wait(socket);
    server.emit('connection', socket);
    socket.once('close', () => stopWaiting(socket)).resume();
  };
}

const MAX_BODY_BYTES = 4 * 1024 * 1024;

/** Reads a request's JSON object. A missing body counts as an empty object. */
async function readBody(request: IncomingMessage): Promise<Record<string, unknown>> {
  const tooLarge = (): HttpError =>
    new HttpError(413, 'KLAMM_BODY_TOO_LARGE', `A body may have ${MAX_BODY_BYTES} bytes. Send less at a time.`);
  if (Number(request.headers['content-length']) > MAX_BODY_BYTES) throw tooLarge();
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    sizeBytes += chunk.length;
    if (sizeBytes > MAX_BODY_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  const body = sizeBytes === 0 ? {} : parseObject(Buffer.concat(chunks).toString());
  if (body) return body;
  throw new HttpError(400, 'KLAMM_BAD_REQUEST', 'The body must be a JSON object.');
}

/** A page runs only the console's own files, calls only its own origin, and cannot turn text into markup. */
const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
];
const HEADERS = {
  'cache-control': 'no-store',
  'content-security-policy': POLICY.join('; '),
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
};

function asJson(value: unknown): Content {
  const text = JSON.stringify(value ?? {}, (_key, item) => (typeof item === 'bigint' ? String(item) : item));
  return new Content('application/json; charset=utf-8', `${text}\n`);
}

async function reply(
  response: ServerResponse,
  result: unknown,
  { clock, signal }: { clock: Clock; signal: AbortSignal },
): Promise<void> {
  const { type, body } = result instanceof Content ? result : asJson(result);
  for (const [name, value] of Object.entries({ ...HEADERS, 'content-type': type })) response.setHeader(name, value);
  if (typeof body === 'string' || body instanceof Uint8Array) return void response.end(body);
  for await (const piece of body) {
    if (!response.write(piece)) await once(response, 'drain', { signal });
    await clock.nextTurn();
    signal.throwIfAborted();
  }
  response.end();
}
