// What the S3 store takes from its environment. Every address here is a mock's, on loopback.
import { writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { type AddressInfo, connect } from 'node:net';
import { pipeline } from 'node:stream';
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { issue } from '../support/certificates.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { S3_KEYS } from '../support/stores.ts';
import { serve } from './mock-hdfs.ts';
import { bodyOf, linkTo, signal } from './store-contract.ts';

const { 'klamm.remote.region': _, ...KEYS } = S3_KEYS;
const place = (endpoint: string) => ({ 'klamm.remote.url': 's3://b/p', 'klamm.remote.endpoint': endpoint });
let dir: string;

beforeEach(() => {
  dir = temporaryDir();
  for (const name of Object.keys(process.env))
    if (/^AWS_(?!EC2_METADATA_DISABLED)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv('AWS_SHARED_CREDENTIALS_FILE', `${dir}/credentials`);
  vi.stubEnv('AWS_CONFIG_FILE', `${dir}/config`);
  return () => vi.unstubAllEnvs();
});

test.each(['ExpiredToken', 'InvalidAccessKeyId'])('reads the credentials file again after %s', async (code) => {
  let valid = '';
  const renew = (key: string) => {
    writeFileSync(`${dir}/credentials`, `[default]\naws_access_key_id=${key}\naws_secret_access_key=secret\n`);
    valid = key;
  };
  const address = await serve(({ headers }, response) => {
    if (headers.authorization.includes(`Credential=${valid}/`)) response.writeHead(200, { etag: '"e"' }).end(valid);
    else response.writeHead(403).end(`<Error><Code>${code}</Code><Message>no</Message></Error>`);
  });
  const link = linkTo(place(`http://${address}`));
  await expect(link.get('a', undefined, signal)).rejects.toThrow('no credentials were found');
  for (const key of ['FIRST', 'SECOND']) {
    renew(key);
    expect(String(await link.get('a', undefined, signal))).toBe(key);
  }
});

test.each([
  ['nothing', 'us-east-1', () => {}],
  ['AWS_REGION', 'eu-west-1', () => vi.stubEnv('AWS_REGION', 'eu-west-1')],
  ['the config file', 'eu-west-2', () => writeFileSync(`${dir}/config`, '[default]\nregion=eu-west-2\n')],
])('with a region from %s, signs for %s and asks no metadata service', async (_, region, arrange) => {
  const asked: string[] = [];
  const metadata = await serve(({ url }, response) => response.end(asked.push(url) && 'ap-south-1'));
  vi.stubEnv('AWS_EC2_METADATA_SERVICE_ENDPOINT', `http://${metadata}`);
  vi.stubEnv('AWS_EC2_METADATA_DISABLED', undefined);
  vi.stubEnv('AWS_DEFAULTS_MODE', 'auto');
  arrange();
  const address = await serve(({ headers }, response) =>
    response.writeHead(200, { etag: '"e"' }).end(headers.authorization),
  );
  const link = linkTo({ ...place(`http://${address}`), ...KEYS });
  expect([String(await link.get('a', undefined, signal)), asked]).toEqual([expect.stringContaining(`/${region}/`), []]);
});

test.each([
  ['through HTTPS_PROXY', undefined, true],
  ['past it to a host of NO_PROXY', 'example.test,127.0.0.1', false],
])('sends every kind of request %s', async (_, exceptions, isProxied) => {
  const tunnels = new Set<number>();
  const wasProxied: boolean[] = [];
  const respond: RequestListener = async (request, response) => {
    await request.toArray();
    wasProxied.push(tunnels.has(request.socket.remotePort));
    const { range } = request.headers;
    if (range) response.writeHead(206, { etag: '"e"', 'content-range': `${range.replace('=', ' ')}/9` }).end('x');
    else response.writeHead(200, { etag: '"e"' }).end();
  };
  const { key, certificate } = issue({ CN: 'store' }, { hosts: ['127.0.0.1'] });
  const store = createTlsServer({ key, cert: certificate }, respond);
  const portOf = (server: typeof proxy) => (server.address() as AddressInfo).port;
  const proxy = createServer().on('connect', (_, socket) => {
    const onward = connect(portOf(store), '127.0.0.1', () => {
      tunnels.add(onward.localPort);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(socket, onward, socket, () => {});
    });
  });
  for (const server of [store, proxy]) {
    await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
    onTestFinished(() => server.close().closeAllConnections());
  }
  // Node reads further authorities only at its start.
  vi.stubEnv('NODE_TLS_REJECT_UNAUTHORIZED', '0');
  vi.stubEnv('HTTPS_PROXY', `http://127.0.0.1:${portOf(proxy)}`);
  vi.stubEnv('NO_PROXY', exceptions);
  const link = linkTo({ ...place(`https://127.0.0.1:${portOf(store)}`), ...S3_KEYS });
  await link.put('a', bodyOf(Buffer.alloc(3 << 20)), signal);
  for (const position of [0, 1]) expect(String(await link.get('a', { position, sizeBytes: 1 }, signal))).toBe('x');
  expect(wasProxied).toEqual([isProxied, isProxied, isProxied]);
});
