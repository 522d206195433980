// What the S3 store takes from its environment, with the SDK as the build bundles it. Every address is a mock's, on
// loopback.
import { hash } from 'node:crypto';
import dns from 'node:dns';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { createRequire } from 'node:module';
import { type AddressInfo, connect } from 'node:net';
import { pipeline } from 'node:stream';
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { VENDOR_FILES } from '../../tsdown.vendor.ts';
import { issue } from '../support/certificates.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { S3_KEYS } from '../support/stores.ts';
import { ROOT } from '../support/user-project.ts';
import { serve } from './mock-hdfs.ts';
import { bodyOf, linkTo, signal } from './store-contract.ts';

const { 'klamm.remote.region': _, ...KEYS } = S3_KEYS;
const place = (endpoint: string) => ({ 'klamm.remote.url': 's3://b/p', 'klamm.remote.endpoint': endpoint });
let dir: string;

vi.stubGlobal(
  'VENDOR_FILES',
  Object.fromEntries(Object.entries(VENDOR_FILES).map(([name, file]) => [name, `${ROOT}dist/${file}`])),
);
// If the SDK overlooked a mock's address, it would otherwise turn to Amazon's.
const { lookup } = dns;
vi.spyOn(dns, 'lookup').mockImplementation((host, ...rest) => {
  if (host !== '127.0.0.1') throw new Error(`${host} is not a mock`);
  return lookup(host, ...rest);
});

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

const FOUND = { AccessKeyId: 'FOUND', SecretAccessKey: 'secret', Expiration: '2100-01-01T00:00:00Z' };

/** Plays the instance metadata service, a container's endpoint, STS and the SSO portal. */
const credentialServices: RequestListener = async (request, response) => {
  const action = /Action=(\w+)/.exec(Buffer.concat(await request.toArray()).toString())?.[1];
  const fields = Object.entries({ ...FOUND, SessionToken: 't' }).map(([name, value]) => `<${name}>${value}</${name}>`);
  const result = `<${action}Result><Credentials>${fields.join('')}</Credentials></${action}Result>`;
  const roleCredentials = { accessKeyId: 'FOUND', secretAccessKey: 's', sessionToken: 't', expiration: 4e12 };
  if (action) response.end(`<${action}Response>${result}</${action}Response>`);
  else if (request.url.startsWith('/federation')) response.end(JSON.stringify({ roleCredentials }));
  else response.end(/(token|credentials\/)$/.test(request.url) ? 'name' : JSON.stringify({ ...FOUND, Token: 't' }));
};

const ROLE = 'arn:aws:iam::123456789012:role/klamm';
const profile = (...lines: string[]) => writeFileSync(`${dir}/config`, ['[default]', ...lines, ''].join('\n'));
const SOURCES: Record<string, (url: string) => unknown> = {
  variables: () => ({ AWS_ACCESS_KEY_ID: 'FOUND', AWS_SECRET_ACCESS_KEY: 'secret' }),
  'a process': () => {
    writeFileSync(`${dir}/output`, JSON.stringify({ Version: 1, ...FOUND }));
    profile(`credential_process=cat ${dir}/output`);
  },
  'an assumed role': () =>
    profile(
      `role_arn=${ROLE}`,
      'source_profile=base',
      '[profile base]',
      'aws_access_key_id=BASE',
      'aws_secret_access_key=s',
    ),
  'a web identity': () => {
    writeFileSync(`${dir}/token`, 'token');
    return { AWS_WEB_IDENTITY_TOKEN_FILE: `${dir}/token`, AWS_ROLE_ARN: ROLE };
  },
  'single sign-on': (url) => {
    mkdirSync(`${dir}/.aws/sso/cache`, { recursive: true });
    const token = { accessToken: 'token', expiresAt: FOUND.Expiration };
    writeFileSync(`${dir}/.aws/sso/cache/${hash('sha1', 's')}.json`, JSON.stringify(token));
    profile(
      'sso_session=s',
      'sso_account_id=1',
      'sso_role_name=r',
      '[sso-session s]',
      `sso_start_url=${url}`,
      'sso_region=us-east-1',
    );
    return { HOME: dir };
  },
  'a container': (url) => ({ AWS_CONTAINER_CREDENTIALS_FULL_URI: `${url}/container` }),
  'the instance': (url) => ({ AWS_EC2_METADATA_SERVICE_ENDPOINT: url, AWS_EC2_METADATA_DISABLED: undefined }),
};

test.each(Object.keys(SOURCES))('takes its credentials from %s', async (source) => {
  const url = `http://${await serve(credentialServices)}`;
  for (const [name, value] of Object.entries({ AWS_ENDPOINT_URL: url, ...SOURCES[source](url) }))
    vi.stubEnv(name, value);
  const address = await serve(({ headers }, response) =>
    response.writeHead(200, { etag: '"e"' }).end(headers.authorization),
  );
  const link = linkTo({ ...place(`http://${address}`), 'klamm.remote.region': 'us-east-1' });
  expect(String(await link.get('a', undefined, signal))).toContain('Credential=FOUND/');
  expect(createRequire(import.meta.url).cache).toHaveProperty([`${ROOT}dist/vendor/aws-s3.cjs`]);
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
