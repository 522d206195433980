// Security that is asked for is enforced, or the broker does not start.
import { describe, expect, test } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { decideCreateAcls } from '../../src/metadata/decisions/security.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../src/metadata/records.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { AclIndex, Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';
import { Authorizer } from '../../src/security/authorizer.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { IMAGE_VARIABLES as IMAGE } from '../support/image.ts';
import { testMachine } from '../support/test-machine.ts';

function load(text: string, env = {}) {
  const { settings } = loadConfigs({ file: { path: 's', bytes: Buffer.from(text) }, overrides: [], env });
  return resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file: settings });
}

describe('the start is rejected for', () => {
  test.each([
    ['KAFKA_CLIENT_USERS', 'me', 'no listener uses SASL'],
    ['KAFKA_INTER_BROKER_PASSWORD', 'hunter2', 'no listener uses SASL'],
    ['KAFKA_TLS_CLIENT_AUTH', 'required', 'no listener uses SSL'],
    ['KAFKA_OPTS', '-Xmx1G -Djavax.net.ssl.keyStorePassword=hunter2', 'TLS options'],
    ['KAFKA_SSL_KEYSTORE_FILENAME', 'k.p12', 'no listener uses SSL'],
    ['KAFKA_SSL_KEY_CREDENTIALS', 'hunter2', 'KAFKA_SSL_KEY_PASSWORD'],
    ['KAFKA_SSL_KEYSTORE_LOCATION', '/k.p12', 'no listener uses SSL'],
  ])('the variable %s', (name, value, advice) => {
    expect(() => load('', { ...IMAGE, [name]: value })).toThrow(new RegExp(`^(?!.*hunter2).*${name}.*${advice}`));
  });

  test.each([
    ['ssl.provider=FIPS', 'does not enforce'],
    ['ssl.protocol=TLSv1.1', 'does not enforce'],
    ['ssl.enabled.protocols=TLSv1.1,TLSv1', 'must be one of: TLSv1.2, TLSv1.3'],
    ['ssl.enabled.protocols=TLSv1.1,TLSv1.2,TLS13', 'Invalid value TLS13'],
    ['listener.name.a.gssapi.sasl.jaas.config=x', 'does not enforce'],
    ['sasl.oauthbearer.assertion.file=/a', 'does not enforce'],
    ['create.topic.policy.class.name=my.Policy', 'names Java code'],
    ['authoriser.class.name=x', 'Did you mean authorizer.class.name'],
    ['listener=SASL_SSL://:9093', 'Did you mean listeners'],
    ['listeners=SSL://a:1\nlistener.name.SSL.ssl.client.auth=required', 'lower case: listener.name.ssl.ssl.client'],
    ['klamm.first.user.name=a\nklamm.first.user.password=b', 'clients get in without authentication'],
    ['super.users=User:a', 'every client may do everything'],
    ['allow.everyone.if.no.acl.found=false', 'every client may do everything'],
    ['sasl.jaas.config=Plain required user_a="b";', 'go in listener.name.NAME.plain.sasl.jaas.config'],
    ['sasl.enabled.mechanisms=PLAIN', 'no listener uses SASL'],
    ['listener.name.plaintext.ssl.client.auth=required', 'PLAINTEXT does not use SSL'],
    ['listener.name.outsde.ssl.client.auth=required', 'no listener for clients is named OUTSDE'],
    ['listener.name.http.ssl.client.auth=required', 'klamm.http.tls.enable'],
    ['listeners=SASL_SSL://a:1,SSL://a:2\nssl.client.auth=required', 'listener.name.sasl_ssl.ssl.client.auth'],
  ])('%j', (text, advice) => {
    expect(() => load(text)).toThrow(advice);
  });

  test('a variable that takes away the authentication which the file asks for', () => {
    const file = 'listeners=SASL_PLAINTEXT://:9092';
    expect(() => load(file, { KAFKA_LISTENERS: 'PLAINTEXT://:9092' })).toThrow('without SASL, which s, line 1 asks');
    expect(load(file, { KAFKA_LISTENERS: 'SASL_SSL://:9093' }).listeners[0].tls).toBeDefined();
  });
});

test("Kafka's own defaults pass, and so do the configs of a controller's listener and of ZooKeeper", () => {
  const lines = [
    'listeners=PLAINTEXT://localhost:9092,QUORUM://:9093',
    'controller.listener.names=QUORUM',
    'listener.security.protocol.map=QUORUM:SASL_SSL',
    'listener.name.quorum.gssapi.sasl.jaas.config=x',
    'sasl.mechanism.controller.protocol=GSSAPI',
    'ssl.keystore.location=/k.p12',
    'ssl.protocol=TLSv1.3',
    'ssl.provider=',
    'zookeeper.set.acl=true',
  ];
  expect(load(lines.join('\n'), { KAFKA_OPTS: '-Xmx1G' }).listeners).toHaveLength(1);
});

test('a first user passes without SASL where HTTP asks for one', () => {
  const user = 'klamm.first.user.name=a\nklamm.first.user.password=b';
  expect(load(`${user}\nklamm.http.listener=0.0.0.0:9292`).listeners).toHaveLength(1);
});

test("the image's defaults rank below the user's file", () => {
  const shown = (text: string, env = {}) => {
    const { listeners, storage } = load(text, { ...IMAGE, ...env });
    const [{ name, host, port, advertisedHost, sasl }] = listeners;
    return `${storage.logDirs} ${name}://${host}:${port} as ${advertisedHost} ${sasl ? 'closed' : 'open'}`;
  };
  expect(shown('')).toBe('/data PLAINTEXT://:9092 as localhost open');
  expect(shown('listeners=SASL_PLAINTEXT://a:9092\nlog.dir=/b')).toBe('/b SASL_PLAINTEXT://a:9092 as a closed');
  expect(shown('log.dirs=/b', { KAFKA_LISTENERS: 'PLAINTEXT://0.0.0.0:9092' })).toBe(
    '/b PLAINTEXT://0.0.0.0:9092 as localhost open',
  );
});

const denial = (host: string) => ({
  resourceType: Resource.Topic,
  resourceName: 't',
  patternType: Pattern.literal,
  principal: 'User:*',
  host,
  operation: Operation.Read,
  permissionType: Permission.deny,
});

describe('what Kafka has stored', () => {
  async function starterWith(record: MetadataRecord) {
    const machine = testMachine();
    const { node } = await MemoryBroker.open(machine);
    await node.broker.controller.change(() => ({ records: [record], result: undefined }));
    await node.close();
    return async (settings = {}) => (await MemoryBroker.open(machine, settings)).node.close();
  }

  test.each([
    ['1', 'listener.name.ssl.ssl.client.auth', 'required', true],
    ['1', 'listeners', 'SASL_SSL://localhost:9093', true],
    ['', 'ssl.enabled.protocols', 'TLSv1.3', true],
    ['', 'principal.builder.class', 'my.Builder', false],
  ])('for broker %j as %s stops the start, until the file follows or waives it', async (id, name, value, isKnown) => {
    const start = await starterWith(configRecord(ResourceType.broker, id, name, value));
    await expect(start()).rejects.toThrow(`klamm.ignored.dynamic.configs=${name}`);
    if (isKnown) await start({ [name]: value });
    await start({ 'klamm.ignored.dynamic.configs': name });
  });

  test('as an ACL stops a start that does not say whether there is an authorizer', async () => {
    const start = await starterWith({ ...denial('*'), type: 'AccessControlEntry', id: ZERO_UUID });
    await expect(start()).rejects.toThrow('authorizer.class.name is not set');
    await start({ 'authorizer.class.name': '' });
  });
});

describe("an ACL's host", () => {
  test.each([
    ['127.0.0.0/8', '127.1.2.3', '128.0.0.1'],
    ['010.0.0.0/08', '10.1.2.3', '8.0.0.1'],
    ['0.0.0.0/0', '10.0.0.1', '::1'],
    ['::/0', '::1', '10.0.0.1'],
    ['2001:db8::/32', '2001:db8:1::5', '2001:db9::5'],
    ['::1', '::1', '::2'],
    ['[::1]', '::1', '127.0.0.1'],
    ['0:0:0:0:0:0:0:1', '::1', '1::'],
    ['FE80:0000::0001', 'fe80::1%eth0', 'fe80::2%eth0'],
    ['::ffff:10.0.0.1', '10.0.0.1', '10.0.0.2'],
  ])('%s covers %s and not %s', (host, inside, outside) => {
    const index = new AclIndex();
    for (const acl of [denial(host), { ...denial('*'), permissionType: Permission.allow }]) index.add(acl);
    const config = { superUsers: new Set<string>(), allowsIfNoAcl: false };
    const authorizer = new Authorizer(config, index, testMachine());
    const mayRead = (address: string) => authorizer.rightsOf('a', address).has('Read', 'Topic', 't');
    expect([mayRead(inside), mayRead(outside)]).toEqual([false, true]);
  });

  // The first two codes are Kafka 4.4's at metadata level 30. It stores the next three, and never matches them.
  test('cannot be a new range, nor in a denial anything but an address', () => {
    const hosts = ['127.0.0.0/8', '', 'localhost', '10.0.*', '010.0.0.1', '::1', '10.0.0.1', '*'];
    const { result, records } = decideCreateAcls(new MetadataImage(), hosts.map(denial), () => ZERO_UUID);
    expect([result.map(({ errorCode }) => errorCode), records.length]).toEqual([[35, 42, 42, 42, 42, 0, 0, 0], 3]);
  });

  // These codes are Kafka 4.4's.
  test('can be a range from metadata level 32, if Kafka would enforce it too', () => {
    const image = new MetadataImage();
    image.apply({ type: 'FeatureLevel', name: 'metadata.version', featureLevel: 32 });
    const codesOf = (hosts) =>
      decideCreateAcls(image, hosts.split(' ').map(denial), () => ZERO_UUID).result.map(({ errorCode }) => errorCode);
    expect(codesOf('10.0.0.1/8 ::/0 0.0.0.0/0 2001:db8::/32 [::1]/128 010.0.0.0/08')).toEqual(Array(6).fill(0));
    const bad = '10.0.0.0/33 10.0.0.0/ /8 x/8 ::ffff:10.0.0.0/104 10.0.0.0/+8 fe80::1%lo/64 10.1/16 ::1/129';
    expect(codesOf(bad)).toEqual(Array(9).fill(42));
  });
});
