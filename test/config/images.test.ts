// Set-ups for the images of Apache, Confluent and Bitnami, each reduced to what makes it special.
import { afterEach, describe, expect, test } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { clusterIdOf, clusterPrefix } from '../../src/storage/remote/keys.ts';
import { type Mounts, mount } from '../support/image.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';

type Variables = Record<string, string>;

const roots: string[] = [];
afterEach(() => roots.splice(0).forEach(removeDir));

function load(variables: Variables, mounts: Mounts = {}, text?: string) {
  const root = temporaryDir();
  roots.push(root);
  const env = { ...mount(root, mounts), ...JSON.parse(JSON.stringify(variables).replaceAll('ROOT/', `${root}/`)) };
  const file = text === undefined ? undefined : { path: 's', bytes: Buffer.from(text) };
  const { settings, warnings } = loadConfigs({ file, overrides: [], env });
  const config = resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file: settings });
  return {
    config,
    get: (key: string) => settings.get(key)?.replaceAll(root, ''),
    warnings: warnings.join('\n').replaceAll(root, ''),
    directory: config.storage.logDirs.join().replaceAll(root, ''),
    listeners: config.listeners.map((each) => `${each.name}://${each.host}:${each.port} as ${each.advertisedHost}`),
    users: config.security.firstCredentials.map(({ name, mechanism, password }) => `${name} ${mechanism} ${password}`),
  };
}

const KRAFT = { KAFKA_PROCESS_ROLES: 'broker,controller', KAFKA_CONTROLLER_QUORUM_VOTERS: '1@kafka:9093' };
const ZOOKEEPER = { KAFKA_ZOOKEEPER_CONNECT: 'zookeeper:2181' };
const bitnami = (protocol = 'PLAINTEXT'): Variables => ({
  KAFKA_CFG_PROCESS_ROLES: 'controller,broker',
  KAFKA_CFG_LISTENERS: 'CLIENT://:9092,CONTROLLER://:9093',
  KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP: `CONTROLLER:PLAINTEXT,CLIENT:${protocol}`,
});
const SASL = { ...bitnami('SASL_PLAINTEXT'), KAFKA_CLIENT_USERS: 'ann', KAFKA_CLIENT_PASSWORDS: 'hunter2' };
const JAAS = 'KafkaServer { org.apache.kafka.common.security.plain.PlainLoginModule required user_eve="e"; };';
const formatted = (directory: string) => ({ [`${directory}/meta.properties`]: '' });

describe('the data', () => {
  test.each([
    ['/data', []],
    ['/var/lib/kafka/data', ['/var/lib/kafka/data', '/etc/kafka/secrets']],
    ['/var/lib/kafka/data', ['/var/lib/kafka']],
    ['/bitnami/kafka/data', ['/bitnami']],
    ['/tmp/kraft-combined-logs', ['/tmp/kraft-combined-logs']],
    ['/data', ['/tmp']],
    ['/data', ['/tmp tmpfs']],
  ])('goes to %s with volumes at %j', (directory, volumes) => {
    expect(load({}, { volumes }).directory).toBe(directory);
  });

  test('stays where it is, whatever else is mounted', () => {
    expect(load({}, { volumes: ['/bitnami'], files: formatted('/data') }).directory).toBe('/data');
    expect(load(KRAFT, { volumes: ['/tmp'], files: formatted('/tmp/kafka-logs') }).directory).toBe('/tmp/kafka-logs');
    const files = { ...formatted('/data'), ...formatted('/bitnami/kafka/data') };
    expect(() => load({}, { files })).toThrow("hold a broker's data. Set this to one");
  });

  test('gets a warning if it misses the volume', () => {
    const volumes = ['/var/lib/kafka/data'];
    const { directory, warnings } = load(
      { KAFKA_LOG_DIRS: 'ROOT/tmp/logs' },
      { volumes, files: formatted(volumes[0]) },
    );
    expect(directory).toBe('/tmp/logs');
    expect(warnings).toContain('/tmp/logs is on no volume');
    expect(warnings).toContain("/var/lib/kafka/data holds a broker's data");
    expect(load({}, { volumes: ['/kafka'] }).warnings).toContain('To keep it on the volume at /kafka');
    expect(load({}, { volumes: ['/tmp tmpfs', '/etc/kafka/secrets'] }).warnings).toBe('');
  });

  test('is not deleted by a variable that the other image ignored', () => {
    expect(() => load({ ...bitnami(), KAFKA_LOG_RETENTION_MS: '1' })).toThrow('Name it KAFKA_CFG_LOG_RETENTION_MS');
    expect(() => load({ ...KRAFT, KAFKA_CFG_LOG_RETENTION_MS: '1' })).toThrow('Name it KAFKA_LOG_RETENTION_MS');
    expect(load({ ...bitnami(), KAFKA_CFG_LOG_RETENTION_MS: '1' }).get('log.retention.ms')).toBe('1');
  });
});

describe("for Apache's and Confluent's images", () => {
  const TLS = {
    ...KRAFT,
    KAFKA_ADVERTISED_LISTENERS: 'SSL://kafka:9093',
    KAFKA_SSL_KEYSTORE_FILENAME: 'k.jks',
    KAFKA_SSL_KEYSTORE_CREDENTIALS: 'creds',
  };
  const files = { '/etc/kafka/secrets/creds': '\ufeffhunter2\r\n' };

  test('each advertised listener is opened on every interface', () => {
    const { listeners } = load({
      ...ZOOKEEPER,
      KAFKA_ADVERTISED_LISTENERS: 'PLAINTEXT://kafka:29092,PLAINTEXT_HOST://localhost:9092',
      KAFKA_LISTENERS: '',
    });
    expect(listeners).toEqual(['PLAINTEXT://:29092 as kafka', 'PLAINTEXT_HOST://:9092 as localhost']);
  });

  test('stores and their passwords are files among the secrets', () => {
    const { get } = load(TLS, { files });
    expect([get('ssl.keystore.location'), get('ssl.keystore.password')]).toEqual([
      '/etc/kafka/secrets/k.jks',
      'hunter2',
    ]);
  });

  test('a mounted file ranks below the variables', () => {
    const { get } = load(
      { KAFKA_NUM_PARTITIONS: '3', CLUSTER_ID: 'my-cluster' },
      { files: { '/mnt/shared/config/server.properties': 'num.partitions=2\nnode.id=7' } },
    );
    expect(['num.partitions', 'node.id', 'klamm.cluster.id'].map(get)).toEqual(['3', '7', 'my-cluster']);
  });

  test("a listener's name may have an underscore, and a value may run over lines", () => {
    const { get } = load({
      ...ZOOKEEPER,
      KAFKA_ADVERTISED_LISTENERS: 'SASL_PLAINTEXT://kafka:9092',
      KAFKA_SASL_ENABLED_MECHANISMS: 'PLAIN',
      KAFKA_LISTENER_NAME_SASL_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG: 'a.PlainLoginModule required \\\n  user_a="b";\n',
    });
    expect(get('listener.name.sasl_plaintext.plain.sasl.jaas.config')).toBe('a.PlainLoginModule required user_a="b";');
  });

  test('a provider may fill in the listeners', () => {
    const { listeners } = load({
      ...KRAFT,
      KAFKA_CONFIG_PROVIDERS: 'env',
      KAFKA_CONFIG_PROVIDERS_ENV_CLASS: 'org.apache.kafka.common.config.provider.EnvVarConfigProvider',
      KAFKA_ADVERTISED_LISTENERS: ['$', '{env:ADDRESS}'].join(''),
      ADDRESS: 'PLAINTEXT://kafka:1234',
    });
    expect(listeners).toEqual(['PLAINTEXT://:1234 as kafka']);
  });

  test("Confluent's own parts, and names that restate the listeners, get a warning", () => {
    const idle = { KAFKA_SECURITY_PROTOCOL: 'SSL', KAFKA_SSL_ENABLED_MECHANISMS: 'PLAIN,SSL' };
    const { warnings } = load({ ...TLS, ...idle, KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR: '1' }, { files });
    expect(warnings).toMatch(/confluent\.license.*security\.protocol has no effect.*mechanisms has no effect/s);
  });

  test.each([
    [{ ...TLS, KAFKA_SSL_KEY_CREDENTIALS: 'hunter2' }, 'must name a file'],
    [{ ...TLS, KAFKA_SECURITY_PROTOCOL: 'SASL_SSL' }, 'meant for security'],
    [{ ...KRAFT, KAFKA_SSL_ENABLED_MECHANISMS: 'SSL' }, 'meant for security'],
    [{ ...KRAFT, KAFKA_SASL_MECHANISM: 'PLAIN' }, 'meant for security'],
    [{ ...ZOOKEEPER, KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: '3' }, 'asks for several brokers'],
  ])('a refusal names its cause: %#', (variables, cause) => {
    expect(() => load(variables, { files })).toThrow(new RegExp(`^(?!.*hunter2).*${cause}`, 's'));
  });
});

describe("for Bitnami's image", () => {
  const certs = (...names: string[]) => ({
    files: Object.fromEntries(names.map((name) => [`/bitnami/kafka/config/certs/kafka.${name}`, name])),
  });

  test("the container's name is advertised", () => {
    const variables = { KAFKA_CFG_PROCESS_ROLES: 'controller,broker', KAFKA_CFG_NODE_ID: '0' };
    expect(load(variables).listeners).toEqual(['PLAINTEXT://:9092 as ']);
  });

  test('clients log in by each mechanism that is on', () => {
    const { get, users } = load(
      {
        ...SASL,
        KAFKA_CLIENT_USERS: 'ann, bob',
        KAFKA_CLIENT_PASSWORDS_FILE: 'ROOT/run/secrets/p',
        KAFKA_CFG_SASL_ENABLED_MECHANISMS: 'PLAIN,SCRAM-SHA-512',
      },
      { files: { '/run/secrets/p': 'a;b"\n' } },
    );
    expect(users).toEqual(['ann SCRAM-SHA-512 a', 'bob SCRAM-SHA-512 b"']);
    expect(get('listener.name.client.plain.sasl.jaas.config')).toContain('"user_ann"="a" "user_bob"="b\\"";');
  });

  test('a mounted JAAS file replaces the users of PLAIN, and one that is only named does not', () => {
    const key = 'listener.name.client.plain.sasl.jaas.config';
    const variables = {
      ...SASL,
      KAFKA_OPTS: '-Djava.security.auth.login.config=/opt/bitnami/kafka/config/kafka_jaas.conf',
    };
    const mounted = load(variables, { files: { '/bitnami/kafka/config/kafka_jaas.conf': JAAS } }).get(key);
    expect(mounted).toMatch(/^(?!.*ann).*user_eve/);
    expect(load(variables).get(key)).toContain('user_ann');
  });

  test('TLS takes the mounted stores, and asks for certificates unless told not to', () => {
    const variables = { ...bitnami('SSL'), KAFKA_CERTIFICATE_PASSWORD: 'p' };
    const { config, get } = load(variables, certs('keystore.jks', 'truststore.jks'));
    expect(config.listeners[0].tls?.clientAuth).toBe('required');
    expect(get('ssl.truststore.location')).toBe('/bitnami/kafka/config/certs/kafka.truststore.jks');
    expect(get('ssl.keystore.password')).toBe('p');
    const open = load({ ...variables, KAFKA_TLS_CLIENT_AUTH: 'none' }, certs('keystore.jks'));
    expect(open.config.listeners[0].tls?.clientAuth).toBe('none');
  });

  test('a mounted server.properties replaces the variables', () => {
    const files = { '/bitnami/kafka/config/server.properties': 'num.partitions=2' };
    const { get, warnings } = load({ KAFKA_CFG_NUM_PARTITIONS: '3' }, { files });
    expect([get('num.partitions'), warnings]).toEqual(['2', expect.stringContaining('KAFKA_CFG_NUM_PARTITIONS')]);
    expect(() => load(SASL, { files })).toThrow('This would not be enforced');
  });

  test.each([
    [bitnami('SASL_PLAINTEXT'), 'well-known password'],
    [{ ...SASL, KAFKA_CLIENT_USERS: 'ann,bob' }, '2 users, but 1 passwords'],
    [{ ...SASL, ...bitnami() }, 'no listener uses SASL'],
    [{ ...SASL, KAFKA_KLAMM_FIRST_USERS: '{"a":"hunter2"}' }, 'in one place'],
    [bitnami('SSL'), 'needs kafka.keystore.jks'],
    [{ ...bitnami(), ALLOW_PLAINTEXT_LISTENER: 'no' }, 'ALLOW_PLAINTEXT_LISTENER'],
  ])('a refusal names its cause: %#', (variables, cause) => {
    expect(() => load(variables)).toThrow(new RegExp(`^(?!.*hunter2).*${cause}`, 's'));
  });
});

describe("a set-up for Klamm's own image", () => {
  test('keeps its backslashes', () => {
    const variables = { KAFKA_LISTENERS: 'SSL://:9093', KAFKA_SSL_KEYSTORE_PASSWORD: 'a\\nb' };
    expect(load(variables).get('ssl.keystore.password')).toBe('a\\nb');
  });

  test("advertises localhost, also with a file that was Kafka's", () => {
    expect(load({}, {}, 'process.roles=broker,controller').listeners).toEqual(['PLAINTEXT://:9092 as localhost']);
  });

  test.each(['hunter2', '["hunter2"]', '{"a":""}', '{"a":{"PLAIN":"hunter2"}}'])('cannot have the users %s', (text) => {
    const variables = { KAFKA_LISTENERS: 'SASL_PLAINTEXT://:9092', KAFKA_KLAMM_FIRST_USERS: text };
    expect(() => load(variables)).toThrow(/^(?!.*hunter2).*must be JSON/);
  });
});

test("the empty cluster id that Confluent's image can write has a prefix of its own in a remote store", () => {
  expect(clusterPrefix('')).toBe('=/');
  expect(['', '=', 'a=b'].map((id) => clusterIdOf(clusterPrefix(id).slice(0, -1)))).toEqual(['', '=', 'a=b']);
});
