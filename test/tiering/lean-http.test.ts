import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { leanAgent, leanGet, lentPieces } from '../../src/storage/remote/stores/lean-http.ts';
import { issue } from '../support/certificates.ts';

const { key, certificate: cert } = issue({ CN: 'store' }, { hosts: ['127.0.0.1'] });

test.each([
  ['HTTP', http],
  ['HTTPS', https],
])('downloads that share one read buffer arrive whole over %s, on connections that are kept', async (_, transport) => {
  const bodies = [3_000_001, 10, 700_000].map((sizeBytes) => randomBytes(sizeBytes));
  const server = transport.createServer({ key, cert }, ({ url }, response) => response.end(bodies[url.slice(1)]));
  let connectionCount = 0;
  server.on('connection', () => connectionCount++);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => server.close().closeAllConnections());
  const options = {
    host: '127.0.0.1',
    port: (server.address() as AddressInfo).port,
    agent: leanAgent(transport),
    ca: cert,
  };
  const isWhole = async (body: Buffer, index: number) => {
    const response = await leanGet(transport, { ...options, path: `/${index}` });
    const pieces: Buffer[] = [];
    for await (const piece of lentPieces(response)) {
      await new Promise(setImmediate);
      pieces.push(Buffer.from(piece));
    }
    return Buffer.concat(pieces).equals(body);
  };
  for (const _round of [1, 2]) expect(await Promise.all(bodies.map(isWhole))).toEqual([true, true, true]);
  expect(connectionCount).toBe(3);
});

test('a download arrives whole if the parser copies nothing', async () => {
  const body = randomBytes(1_000_000);
  const server = http.createServer((_, reply) =>
    reply.writeHead(200, { 'content-length': body.length }).flushHeaders(),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  const [[, reply], response] = await Promise.all([
    once(server, 'request'),
    leanGet(http, { host: '127.0.0.1', port, agent: leanAgent(http) }),
  ]);
  // This listener takes the parser's place, and passes on the very bytes that the socket gives it.
  const reads: Buffer[] = [];
  response.socket.removeAllListeners('data').on('data', (bytes: Buffer) => {
    reads.push(bytes);
    response.push(bytes);
    if (response.readableLength === body.length) response.emit('all');
  });
  reply.end(body);
  await once(response, 'all');
  expect(new Set(reads.map(({ buffer }) => buffer)).size).toBe(1);
  expect(response.read(body.length).equals(body)).toBe(true);
});
