import { once } from 'node:events';
import { request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { describe, expect, it, onTestFinished } from 'vitest';
import { authorize, rejectForeign } from '../../src/http/access.ts';
import { listenForHttp, MAX_HTTP_CONNECTIONS } from '../../src/http/listener.ts';
import { Content, type Route } from '../../src/http/route.ts';
import { REQUEST_TIMEOUT_MS } from '../../src/http/server.ts';
import { KlammError } from '../../src/platform/errors.ts';
import type { BrokerContext } from '../../src/server/context.ts';
import { callForJson } from '../../src/tools/cli/broker-http.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';

const host = '127.0.0.1';
const route = (path: string, respond: Route['respond'], method: Route['method'] = 'GET'): Route => {
  return { method, path, needs: method === 'GET' ? 'describe' : 'alter', respond };
};
const ECHO = route('/echo', ({ body, query }) => ({ body, a: query.getAll('a') }), 'POST');

async function serve(httpRoutes: Route[] = [], { isServing = true, more = {} } = {}) {
  const machine = testMachine();
  const settings = new Map(Object.entries({ 'klamm.http.listener': `${host}:0`, ...more }));
  const listener = await listenForHttp({ machine, settings, httpRoutes });
  if (!listener) throw new Error('it is off');
  onTestFinished(listener.close);
  const layers = { broker: new Map(), cluster: new Map(), file: settings };
  const config = { metadataLogDir: '/data', storage: { logDirs: [] }, listeners: [] };
  const broker = { machine, config, layers, security: {} } as unknown as BrokerContext;
  if (isServing) listener.serve(broker);
  const { port } = listener.address;
  const call = async (path: string, { method = 'GET', headers = {}, body = '' } = {}) => {
    const [response] = await once(request({ host, port, path, method, headers, agent: false }).end(body), 'response');
    return { ...JSON.parse((await text(response)) || '{}'), status: response.statusCode };
  };
  const open = async (bytes = '') => {
    const socket = connect(port, host).on('error', () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket.resume(), 'connect');
    socket.write(bytes);
    return socket;
  };
  return { machine, listener, broker, call, open };
}

it('is alive but not ready while the broker starts and stops', async () => {
  const { listener, broker, call } = await serve([], { isServing: false });
  const statuses = async () => [(await call('/health')).status, (await call('/ready')).status];
  expect(await statuses()).toEqual([200, 503]);
  listener.serve(broker);
  expect(await statuses()).toEqual([200, 200]);
  expect(await call('/ready', { method: 'HEAD' })).toEqual({ status: 200 });
  listener.retire();
  expect(await statuses()).toEqual([200, 503]);
});

it('falls back to a free port only if its address was not set', async () => {
  const { listener, machine } = await serve();
  const taken = new Map([['klamm.http.listener', `${host}:${listener.address.port}`]]);
  await expect(listenForHttp({ machine, settings: taken })).rejects.toMatchObject({ code: 'KLAMM_CANNOT_LISTEN' });
  const both = await Promise.all([1, 2].map(() => listenForHttp({ machine, settings: new Map() })));
  for (const each of both) each?.close();
  expect(both[0]?.address.port).not.toBe(both[1]?.address.port);
});

describe('who may call', () => {
  it.each([
    [{ host: 'localhost:1' }, undefined],
    [{ host: '[::1]' }, undefined],
    [{ host: 'Broker.Example.:9' }, undefined],
    [{ host: 'localhost:1', origin: 'http://localhost:1' }, undefined],
    [{ host: 'other.example' }, 'KLAMM_FOREIGN_HOST'],
    [{ host: 'localhost.other.example' }, 'KLAMM_FOREIGN_HOST'],
    [{ host: '127.0.0.1.other.example' }, 'KLAMM_FOREIGN_HOST'],
    [{ host: 'other.example@localhost' }, 'KLAMM_FOREIGN_HOST'],
    [{ host: '192.0.2.1' }, 'KLAMM_FOREIGN_HOST'],
    [{ host: 'localhost:1', origin: 'http://localhost:2' }, 'KLAMM_FOREIGN_ORIGIN'],
    [{ origin: 'https://other.example' }, 'KLAMM_FOREIGN_ORIGIN'],
    [{ origin: 'null' }, 'KLAMM_FOREIGN_ORIGIN'],
  ])('the headers %j give %s', async (headers, code) => {
    const { call } = await serve([], { more: { 'klamm.http.allowed.hosts': 'broker.example' } });
    const { error } = await call('/health', { headers });
    expect(error?.code).toBe(code);
  });

  const afar = { headers: { host: '192.0.2.1:80' }, socket: { localAddress: '192.0.2.2', remoteAddress: '192.0.2.3' } };

  it('takes any address for a host beyond loopback, where a port may be mapped', () => {
    expect(() => rejectForeign(afar as never, new Set())).not.toThrow();
  });

  it('wants a password once it is bound beyond loopback', async () => {
    const { broker } = await serve();
    await expect(authorize(ECHO, afar as never, broker, { isPrivate: false })).rejects.toMatchObject({ status: 401 });
  });
});

it('gives a route its query and body, and the client its rejection', async () => {
  const reject = route('/refuse', () => Promise.reject(new KlammError('KLAMM_NO', 'Not now.')));
  const { address } = (await serve([ECHO, reject])).listener;
  const response = await callForJson(address, '/echo', { query: { a: ['1', '&'], b: undefined }, body: { c: 'é' } });
  expect(response).toEqual({ a: ['1', '&'], body: { c: 'é' } });
  await expect(callForJson(address, '/refuse')).rejects.toMatchObject({ code: 'KLAMM_NO', message: 'Not now.' });
});

it.each([
  ['/nothing', {}, 404],
  ['/echo', {}, 405],
  ['/echo', { method: 'POST', body: '{' }, 400],
  ['/echo', { method: 'POST', body: '[]' }, 400],
  ['/echo', { method: 'POST', headers: { 'content-length': 1e9 } }, 413],
  ['/bug', {}, 500],
])('answers %s %j with status %i and a code', async (path, options, status) => {
  const { call } = await serve([ECHO, route('/bug', () => Promise.reject(new Error('a secret')))]);
  const response = await call(path, options);
  expect(response).toMatchObject({ status, error: { code: expect.stringMatching(/^KLAMM_/) } });
  expect(response.error.message).not.toContain('secret');
});

it('rejects a body that grows too large without having said so', async () => {
  const { call } = await serve([ECHO]);
  const headers = { 'transfer-encoding': 'chunked', connection: 'keep-alive' };
  expect(await call('/echo', { method: 'POST', headers, body: ' '.repeat(5 << 20) })).toMatchObject({ status: 413 });
});

it('bounds its connections, and frees those that never finish a request', async () => {
  const { machine, open, call } = await serve();
  await call('/health');
  const sockets: Socket[] = [];
  for (let count = 0; count < MAX_HTTP_CONNECTIONS + 1; count++) sockets.push(await open('GET /health HT'));
  await until('one to be rejected', () => sockets.some(({ closed }) => closed));
  expect(sockets.filter(({ closed }) => closed).length).toBeLessThanOrEqual(2);
  await machine.clock.advance(REQUEST_TIMEOUT_MS);
  await until('all to be closed', () => sockets.every(({ closed }) => closed));
  expect(await call('/health')).toMatchObject({ status: 200 });
});

it('waits for a slow route, and tells it when its caller has gone', async () => {
  let signal: AbortSignal | undefined;
  const slow = route('/slow', (call) => {
    signal = call.signal;
    return new Promise(() => {});
  });
  const { machine, open, call } = await serve([slow]);
  const socket = await open('GET /slow HTTP/1.1\r\nHost: localhost\r\n\r\n');
  await until('the route to be called', () => signal);
  await machine.clock.advance(10 * REQUEST_TIMEOUT_MS);
  await call('/health');
  expect(signal?.aborted).toBe(false);
  socket.destroy();
  await until('the route to be told', () => signal?.aborted);
});

it('stops making an endless answer once its reader has gone', async () => {
  let hasEnded = false;
  async function* endless() {
    try {
      for (;;) yield 'x'.repeat(65_536);
    } finally {
      hasEnded = true;
    }
  }
  const { open } = await serve([route('/endless', () => new Content('text/plain', endless()))]);
  const socket = await open('GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n');
  await once(socket, 'data');
  socket.destroy();
  await until('the response to be dropped', () => hasEnded);
  expect(hasEnded).toBe(true);
});
