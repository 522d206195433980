import { createPrivateKey, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { connect as connectTls, type SecureVersion } from 'node:tls';
import { describe, expect, onTestFinished, test } from 'vitest';
import { storesFrom } from '../../src/config/security-config.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { withSuites } from '../../src/security/tls/ciphers.ts';
import { compilePrincipalRules } from '../../src/security/tls/listener.ts';
import { openStores } from '../../src/security/tls/stores.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { fetchBody, produceBody, type Settings } from '../support/broker-requests.ts';
import { issue, pkcs12Of } from '../support/certificates.ts';
import { until } from '../support/until.ts';
import { batchOfSize, payloadOf } from '../support/wire-batches.ts';
import { Pki, portOf, reach } from './secured.ts';

const pki = new Pki();
const { broker: identity, authority } = pki;
const open = (settings: Record<string, string>) => openStores(storesFrom((name) => settings[`${name.slice(4)}`]));
const flat = (pem: string) => pem.replace(/\s/g, '');

async function start(settings: Settings = {}) {
  const broker = await startKlamm({ moreListeners: [`SSL://${HOST}:0`], settings: { ...pki.settings, ...settings } });
  onTestFinished(() => broker.close());
  const port = portOf(broker, 'SSL');
  const servedName = async () => {
    const socket = connectTls({ host: HOST, port, ca: authority.certificate });
    await once(socket, 'secureConnect');
    const name = socket.getPeerCertificate().subject.CN;
    socket.destroy();
    return name;
  };
  return { broker, port, servedName };
}

describe('a key store', () => {
  const encrypted = createPrivateKey(identity.key)
    .export({ type: 'pkcs8', format: 'pem', cipher: 'aes-128-cbc', passphrase: 'hunter2' })
    .toString();
  const p12 = pki.write('keys.p12', pkcs12Of(identity.key, [identity.certificate, authority.certificate], 'hunter2'));

  test.each<[string, Record<string, string>]>([
    [
      'PEM in any order',
      { 'keystore.location': pki.write('a.pem', authority.certificate + identity.key + identity.certificate) },
    ],
    ['PKCS#12', { 'keystore.location': p12, 'keystore.password': 'hunter2' }],
    [
      'encrypted PEM whose lines have been joined',
      {
        'keystore.key': encrypted.replaceAll('\n', ' '),
        'key.password': 'hunter2',
        'keystore.certificate.chain': (identity.certificate + authority.certificate).replace(/\s+/g, ' '),
      },
    ],
  ])('opens as %s, and its certificates are not trusted for that', (_, settings) => {
    const { key = '', chain = [], trusted } = open(settings);
    expect([key, ...chain].map(flat)).toEqual([identity.key, identity.certificate, authority.certificate].map(flat));
    expect(trusted).toBeUndefined();
  });

  test.each<[Record<string, string>, RegExp]>([
    [
      { 'keystore.location': p12, 'keystore.password': 'hunter3' },
      /does not open as PKCS#12 with ssl.keystore.password/,
    ],
    [{ 'keystore.key': encrypted, 'keystore.certificate.chain': identity.certificate }, /check ssl.key.password/],
    [{ 'keystore.location': pki.write('b.pem', identity.certificate) }, /holds no private key/],
    [{ 'keystore.location': pki.write('c.pem', identity.key + authority.certificate) }, /belongs to its private key/],
    [{ 'keystore.location': pki.write('d.txt', 'hunter2') }, /neither PEM nor PKCS#12/],
    [{ 'keystore.location': pki.dir }, /not a plain file/],
    [
      { 'truststore.location': pki.write('old.jks', Buffer.from('feedfeed00000002', 'hex')) },
      /old\.jks is damaged, cut short, or no JKS store/,
    ],
  ])('that cannot be used says why, and shows no secret (%#)', (settings, reason) => {
    expect(() => open(settings)).toThrow(reason);
    expect(() => open(settings)).not.toThrow(/hunter|MII/);
  });
});

test('a trust store opens as PKCS#12 with no key in it', () => {
  const location = pki.write('trust.p12', pkcs12Of(null, [authority.certificate], 'hunter2'));
  const { trusted } = open({ 'truststore.location': location, 'truststore.password': 'hunter2' });
  expect(trusted?.map(flat)).toEqual([flat(authority.certificate)]);
});

test("cipher suites have Java's names, and leave only the versions that they serve", () => {
  const both = ['TLSv1.2', 'TLSv1.3'];
  expect(
    withSuites(both, ['TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256', 'TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256']),
  ).toEqual({
    protocols: ['TLSv1.2'],
    ciphers: 'ECDHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-CHACHA20-POLY1305',
  });
  expect(() => withSuites(both, ['TLS_NONSENSE'])).toThrow('TLS_NONSENSE');
  expect(() => withSuites(['TLSv1.2'], ['TLS_AES_128_GCM_SHA256'])).toThrow('no suite');
});

test('a principal rule may hold commas and escaped slashes, and a broken one is rejected', () => {
  expect(compilePrincipalRules('RULE:^CN=([^,]*)\\/x,.*$/$1\\/y/U, DEFAULT')('CN=a/x,O=b')).toBe('A/Y');
  for (const rules of ['RULE:a/b', 'DEFAULT,oops', 'RULE:(/b/', ''])
    expect(() => compilePrincipalRules(rules)).toThrow('rules');
});

test.each<[Settings, string]>([
  [{}, 'has no key. Set ssl.keystore.location'],
  [{ ...pki.settings, 'ssl.client.auth': 'required', 'ssl.truststore.location': '' }, 'trusts nobody'],
])('a listener that could not be secure stops the start (%#)', async (settings, reason) => {
  await expect(startKlamm({ moreListeners: [`SSL://${HOST}:0`], settings })).rejects.toThrow(reason);
});

test('a file that names old versions of TLS starts, and only the current ones that it names are spoken', async () => {
  const { broker, port } = await start({ 'ssl.enabled.protocols': 'TLSv1.2,TLSv1.1,TLSv1', 'ssl.protocol': 'TLSv1.2' });
  const handshake = async (version: SecureVersion) => {
    // Without the lowest security level, the client would refuse an old version by itself.
    const limits = { minVersion: version, maxVersion: version, ciphers: 'DEFAULT@SECLEVEL=0' };
    const socket = connectTls({ host: HOST, port, ca: authority.certificate, ...limits });
    onTestFinished(() => void socket.destroy());
    await once(socket, 'secureConnect');
    return socket.getProtocol();
  };
  expect(await handshake('TLSv1.2')).toBe('TLSv1.2');
  for (const version of ['TLSv1', 'TLSv1.1', 'TLSv1.3'] as const) await expect(handshake(version)).rejects.toThrow();
  expect(broker.output()).toContain('stay off, as in Java. Remove TLSv1.1 and TLSv1.');
});

test('large writes and reads come through TLS whole, and are told the TLS port', async () => {
  const { broker, port } = await start();
  await broker.createTopic('t');
  const client = await reach(port, pki.tlsFor());
  const batch = batchOfSize(900_000);
  await Promise.all(Array.from({ length: 8 }, () => client.send(Produce, 9, produceBody('t', batch))));
  const { responses } = await client.send(Fetch, 12, fetchBody('t', 0, { maxBytes: 8 << 20 }));
  const records = responses[0].partitions[0].records ?? Buffer.of();
  expect(records.length).toBe(8 * batch.length);
  expect(payloadOf(records.subarray(7 * batch.length)).equals(payloadOf(batch))).toBe(true);
  expect((await client.send(Metadata, 12, { topics: [] })).brokers[0].port).toBe(port);
});

test('a changed key store is served without a restart, and a broken one is not', async () => {
  const write = (CN: string) => {
    const { key, certificate } = pki.issue({ CN }, { hosts: [HOST] });
    return pki.write('renewed.pem', key + certificate);
  };
  const { broker, port, servedName } = await start({ 'ssl.keystore.location': write('first') });
  const earlier = await reach(port, pki.tlsFor());
  pki.write('renewed.pem', identity.certificate);
  await until(
    'the warning',
    async () => (await servedName()) === 'first' && broker.output().includes('keeps its earlier'),
  );
  write('second');
  await until('the new certificate', async () => (await servedName()) === 'second');
  expect((await earlier.send(Metadata, 12, { topics: [] })).brokers).toHaveLength(1);
});

test('kafka-configs can name another key store, which is checked first and never described', async () => {
  const { broker, servedName } = await start();
  const { key, certificate } = pki.issue({ CN: 'dynamic' }, { hosts: [HOST] });
  const location = pki.write('dynamic.p12', pkcs12Of(key, [certificate], 'hunter2'));
  const alter = async (password: string, listener = 'ssl') => {
    const configs = Object.entries({ location, password }).map(([name, value]) => {
      return { name: `listener.name.${listener}.ssl.keystore.${name}`, value };
    });
    const resources = [{ resourceType: 4, resourceName: '1', configs }];
    return (await broker.send(IncrementalAlterConfigs, 1, { resources })).responses[0].errorCode;
  };
  expect([await alter('hunter3'), await alter('hunter2', 'other')]).toEqual([
    ErrorCode.INVALID_REQUEST,
    ErrorCode.INVALID_REQUEST,
  ]);
  expect(await servedName()).toBe('broker');
  expect(await alter('hunter2')).toBe(ErrorCode.NONE);
  expect(await servedName()).toBe('dynamic');
  const resources = [{ resourceType: 4, resourceName: '1', configurationKeys: null }];
  const described = JSON.stringify(await broker.send(DescribeConfigs, 4, { resources, includeSynonyms: true }));
  expect(described).toContain(location);
  expect(described + broker.output()).not.toContain('hunter');
});

test('an intermediate authority can be trusted alone, and the one above it is not trusted for that', async () => {
  const middle = issue({ CN: 'Middle' }, { issuer: authority, isAuthority: true });
  const trust = {
    'ssl.truststore.location': pki.write('middle.pem', middle.certificate),
    'ssl.client.auth': 'required',
  };
  const { port } = await start(trust);
  const ask = async (issuer: typeof middle) => {
    const client = await reach(port, pki.tlsFor(pki.issue({ CN: 'client' }, { issuer })));
    return client.send(Metadata, 12, { topics: [] });
  };
  await expect(ask(middle)).resolves.toBeDefined();
  await expect(ask(authority)).rejects.toThrow();
  const impostor = issue({ CN: 'Middle' }, { isAuthority: true });
  await expect(ask(impostor)).rejects.toThrow();
});

test('a client that is silent, or does not speak TLS, is closed and named in the log', async () => {
  const { broker, port } = await start({ 'klamm.authentication.timeout.ms': 1000 });
  const sockets = [0, 1].map(() =>
    connect(port, HOST)
      .on('error', () => {})
      .resume(),
  );
  sockets[0].write(Buffer.concat([Buffer.of(0, 0, 0, 40), randomBytes(40)]));
  await until('both to close', () => sockets.every(({ destroyed }) => destroyed));
  await until(
    'the log',
    () => /does not speak TLS/.test(broker.output()) && /did not end within/.test(broker.output()),
  );
});

test('a certificate that has expired is reported once, and a client that leaves in the handshake is let go', async () => {
  const expired = pki.issue({ CN: 'old' }, { isExpired: true });
  const { broker, port } = await start({
    'ssl.keystore.location': pki.write('expired.pem', expired.key + expired.certificate),
    'klamm.authentication.timeout.ms': 600_000,
  });
  for (const sent of ['', '1603010200']) await once(connect(port, HOST).end(sent, 'hex').resume(), 'close');
  expect(broker.output().match(/"level":"warn".*/g)).toEqual([expect.stringContaining('SSL is valid only from')]);
});
