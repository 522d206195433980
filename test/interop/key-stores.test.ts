// Stores as keytool and OpenSSL make them. Each serves a handshake, or is rejected with its true cause.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { type ConnectionOptions, connect } from 'node:tls';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { staticLayers } from '../../src/config/precedence.ts';
import { resolveTls, storesFrom } from '../../src/config/security-config.ts';
import { loadAcceptor } from '../../src/security/tls/listener.ts';
import { openStores } from '../../src/security/tls/stores.ts';
import { Pki } from '../security/secured.ts';
import { HOST } from '../support/broker-process.ts';
import { outputOf, runCommand } from '../support/run-command.ts';

const pki = new Pki();
const at = (name: string) => join(pki.dir, name);
const ODD = 'hünter€2';

// One JVM runs every line, since a start costs more than a store. The file keeps the locale away from the passwords.
const KEYTOOL = `class Stores {
  public static void main(String[] args) throws Exception {
    for (String line : java.nio.file.Files.readAllLines(java.nio.file.Path.of(args[0])))
      Class.forName("sun.security.tools.keytool.Main").getMethod("main", String[].class).invoke(null, (Object) line.split(" "));
  }
}`;

beforeAll(async () => {
  const store = (name: string, password = 'hunter2') =>
    `-keystore ${at(name)} -storetype ${name.split('.')[1].replace('p12', 'PKCS12')} -storepass ${password}`;
  const pair = (name: string, algorithm: string, keyPassword = 'hunter2', password?: string, alias = algorithm) =>
    `-genkeypair ${store(name, password)} -keypass ${keyPassword} -keyalg ${algorithm} -alias ${alias} -dname CN=${algorithm}`;
  const trust = (name: string) =>
    `-importcert -noprompt -file ${pki.write('ca.pem', pki.authority.certificate)} ${store(name)}`;
  const lines = [
    pair('own.jks', 'EC', 'hunter3'),
    trust('own.jks'),
    pair('odd.jks', 'EC', ODD, ODD),
    pair('own.jceks', 'EC'),
    pair('secret.jceks', 'EC'),
    `-genseckey ${store('secret.jceks')} -keypass hunter2 -keyalg AES -keysize 128`,
    pair('secret.p12', 'EC'),
    `-genseckey ${store('secret.p12')} -keyalg AES -keysize 128`,
    pair('pss.p12', 'RSASSA-PSS'),
    pair('both.jks', 'RSA'),
    pair('both.jks', 'EC'),
    pair('twins.jks', 'EC'),
    pair('twins.jks', 'EC', 'hunter2', 'hunter2', 'other'),
    pair('dsa.jks', 'DSA'),
    trust('trust.jks'),
    trust('trust.p12'),
  ];
  const java = ['java', '-XX:TieredStopAtLevel=1', '--add-opens=java.base/sun.security.tools.keytool=ALL-UNNAMED'];
  await outputOf(runCommand([...java, pki.write('Stores.java', KEYTOOL), pki.write('lines', lines.join('\n'))]));

  const openssl = (line: string) => outputOf(runCommand(['openssl', ...line.split(' ')]));
  const own = pki.write('own.pem', pki.broker.key + pki.broker.certificate);
  await openssl(`pkcs12 -export -in ${own} -out ${at('odd.p12')} -passout pass:${ODD}`);
  await openssl(`pkcs12 -export -legacy -in ${own} -out ${at('old.p12')} -passout pass:${ODD}`);
  await openssl(`pkcs12 -export -in ${own} -out ${at('empty.p12')} -passout pass:`);
  await openssl(`pkcs12 -export -nokeys -certpbe NONE -in ${at('ca.pem')} -out ${at('mac.p12')} -passout pass:hunter2`);
  const legacy = '-provider legacy -provider default';
  for (const cipher of ['PBE-MD5-DES', 'PBE-SHA1-RC2-128', 'PBE-SHA1-RC4-128']) {
    const key = await openssl(`pkcs8 -topk8 -v1 ${cipher} ${legacy} -in ${own} -passout pass:hunter2`);
    pki.write(`${cipher}.pem`, key + pki.broker.certificate);
  }
});

function acceptorOf(name: string, password?: string, keyPassword?: string, suites?: string) {
  const configs = Object.entries({
    'ssl.keystore.location': at(name),
    'ssl.keystore.password': password ?? '',
    'ssl.key.password': keyPassword ?? '',
    'ssl.cipher.suites': suites ?? '',
  });
  return loadAcceptor('SSL', resolveTls('SSL', false, staticLayers(new Map(configs))));
}

async function handshake({ accept }: ReturnType<typeof acceptorOf>, options: ConnectionOptions = {}) {
  const server = createServer((socket) => void accept(socket).catch(() => {})).listen(0, HOST);
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const socket = connect({ host: HOST, port, rejectUnauthorized: false, ...options });
  await once(socket, 'secureConnect');
  const shown = { name: socket.getPeerCertificate().subject.CN, suite: socket.getCipher().standardName };
  socket.destroy();
  return shown;
}

test.each<[string, string, string?, string?]>([
  ['own.jks', 'EC', 'hunter2', 'hunter3'],
  ['odd.jks', 'EC', ODD],
  ['own.jceks', 'EC', 'hunter2'],
  ['secret.p12', 'EC', 'hunter2'],
  ['pss.p12', 'RSASSA-PSS', 'hunter2'],
  ['odd.p12', 'broker', ODD],
  ['old.p12', 'broker', ODD],
  ['empty.p12', 'broker'],
  ['PBE-MD5-DES.pem', 'broker', undefined, 'hunter2'],
  ['PBE-SHA1-RC2-128.pem', 'broker', undefined, 'hunter2'],
])('%s serves a handshake', async (store, name, password, keyPassword) => {
  expect(await handshake(acceptorOf(store, password, keyPassword))).toMatchObject({ name });
});

test('with an RSA and an EC key, each client gets the one that it can use', async () => {
  const acceptor = acceptorOf('both.jks', 'hunter2');
  expect(await handshake(acceptor, { sigalgs: 'rsa_pss_rsae_sha256' })).toMatchObject({ name: 'RSA' });
  expect(await handshake(acceptor, { sigalgs: 'ecdsa_secp256r1_sha256:ecdsa_secp384r1_sha384' })).toMatchObject({
    name: 'EC',
  });
});

test('a DHE suite is served', async () => {
  const suite = 'TLS_DHE_RSA_WITH_AES_128_GCM_SHA256';
  const acceptor = acceptorOf('odd.p12', ODD, undefined, suite);
  expect(await handshake(acceptor, { ciphers: 'DHE-RSA-AES128-GCM-SHA256' })).toEqual({ name: 'broker', suite });
});

test.each<[string, string, string?, string?]>([
  ['own.jks', 'does not open as JKS with ssl.keystore.password. Check', 'hunter3'],
  ['own.jks', 'ssl.keystore.password. It is not set'],
  ['own.jks', 'check ssl.key.password', 'hunter2'],
  ['odd.p12', 'does not open as PKCS#12 with ssl.keystore.password. Check', 'hunter2'],
  ['PBE-MD5-DES.pem', 'check ssl.key.password', undefined, 'hunter3'],
  ['PBE-SHA1-RC4-128.pem', 'an algorithm that Klamm lacks', undefined, 'hunter2'],
  ['secret.jceks', 'holds a secret key as a Java object', 'hunter2'],
  ['twins.jks', 'several private keys of one algorithm', 'hunter2'],
  ['dsa.jks', 'holds a DSA key', 'hunter2'],
  ['trust.jks', 'holds no private key', 'hunter2'],
])('%s is rejected: %s', (store, cause, password, keyPassword) => {
  expect(() => acceptorOf(store, password, keyPassword)).toThrow(cause);
  expect(() => acceptorOf(store, password, keyPassword)).not.toThrow('hunter');
});

test.each(['own.jks', 'secret.p12'])('%s is called damaged wherever it is cut short', (store) => {
  const bytes = readFileSync(at(store));
  for (let size = 4; size < bytes.length - 64; size += 37) {
    pki.write('cut', bytes.subarray(0, size));
    expect(() => acceptorOf('cut', 'hunter2', 'hunter3')).toThrow('is damaged');
  }
});

const trustedBy = (name: string, password?: string) =>
  openStores(storesFrom((key) => ({ 'ssl.truststore.location': at(name), 'ssl.truststore.password': password })[key]))
    .trusted;

test.each<[string, string?]>([['trust.jks', 'hunter2'], ['trust.jks'], ['trust.p12', 'hunter2'], ['mac.p12']])(
  'the trust store %s opens with the password %s',
  (name, password) => {
    expect(trustedBy(name, password)).toEqual([pki.authority.certificate.replaceAll('\r', '')]);
  },
);

test("a trust store needs no key's password, but needs its own if its certificates are encrypted", () => {
  expect(trustedBy('own.jks', 'hunter2')).toHaveLength(2);
  expect(() => trustedBy('trust.p12')).toThrow('ssl.truststore.password. It is not set');
});
