import { describe, expect, test } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { BROKER_CONFIGS } from '../../src/config/definitions/broker.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { kafkaOnlyNames } from '../../src/config/unknown-keys.ts';

function load(text: string, { overrides = [] as string[], env = {} } = {}) {
  const { settings, warnings } = loadConfigs({
    file: { path: 's.properties', bytes: Buffer.from(text) },
    overrides,
    env,
  });
  return { settings, warnings, config: resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file: settings }) };
}

function failure(...args: Parameters<typeof load>) {
  try {
    load(...args);
  } catch (error) {
    expect(error).toMatchObject({ code: 'KLAMM_BAD_SETTING' });
    return (error as Error).message;
  }
  throw new Error('the configs were accepted');
}

const addresses = (...args: Parameters<typeof load>) =>
  load(...args).config.listeners.map((l) => `${l.name} ${l.host}:${l.port} as ${l.advertisedHost}:${l.advertisedPort}`);

describe('sources', () => {
  test('with nothing set, Klamm is node 1 on localhost, with its data nearby', () => {
    const { config, warnings } = load('');
    expect(config).toMatchObject({ nodeId: 1, metadataLogDir: './klamm-data', storage: { logDirs: ['./klamm-data'] } });
    expect(addresses('')).toEqual(['PLAINTEXT localhost:9092 as localhost:9092']);
    expect(warnings).toEqual([]);
  });

  test('an override beats a variable, which beats the file', () => {
    const { config } = load('num.partitions=bad\nbroker.rack=file\nbroker.id=7', {
      env: { KAFKA_NUM_PARTITIONS: '3', KAFKA_BROKER_RACK: 'variable' },
      overrides: ['num.partitions=4'],
    });
    expect(config).toMatchObject({ numPartitions: 4, rack: 'variable', nodeId: 7 });
  });

  test("passes over the variables of Kafka's scripts and of Kubernetes", () => {
    const env = {
      PATH: '/bin',
      KAFKA_HEAP_OPTS: '-Xmx1G',
      KAFKA_JMX_PORT: '9101',
      KAFKA_PORT: 'tcp://10.0.0.1:9092',
      KAFKA_PORT_9092_TCP_ADDR: '10.0.0.1',
      KAFKA_UI_SERVICE_PORT_HTTP: '80',
    };
    expect(load('', { env })).toMatchObject({ settings: new Map(), warnings: [] });
  });

  test('starts from the environment of a combined node in a container', () => {
    const env = {
      KAFKA_NODE_ID: '1',
      KAFKA_PROCESS_ROLES: 'broker,controller',
      KAFKA_LISTENERS: 'CTRL://:29093,PLAINTEXT_HOST://0.0.0.0:9092,PLAINTEXT://:19092',
      KAFKA_ADVERTISED_LISTENERS: 'PLAINTEXT_HOST://localhost:9092,PLAINTEXT://broker:19092',
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: 'CTRL:SSL,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT',
      KAFKA_CONTROLLER_LISTENER_NAMES: 'CTRL',
      KAFKA_CONTROLLER_QUORUM_VOTERS: '1@broker:29093',
      KAFKA_AUTHORIZER_CLASS_NAME: '',
    };
    expect(addresses('', { env })).toEqual([
      'PLAINTEXT_HOST 0.0.0.0:9092 as localhost:9092',
      'PLAINTEXT :19092 as broker:19092',
    ]);
  });
});

describe('warnings', () => {
  test("names Kafka's configs without a meaning once, together", () => {
    const { warnings, settings } = load(
      'num.io.threads=8\nnum.io.threads=9\nlistener.name.a.num.network.threads=hunter2',
    );
    expect(warnings).toEqual([
      'These Kafka configs have no effect in Klamm: num.io.threads, listener.name.a.num.network.threads.',
    ]);
    expect(settings.size).toBe(0);
  });

  test('no config is both acted on and listed as having no effect', () => {
    expect([...kafkaOnlyNames()].filter((name) => BROKER_CONFIGS.has(name))).toEqual([]);
  });

  test.each([
    ['log.cleaner.max.compaction.lg.ms=5', 'Did you mean log.cleaner.max.compaction.lag.ms?'],
    ['retention.ms=5', 'For every topic, set log.retention.ms.'],
    ['remote.storage.enable=true', 'Set it on the topic.'],
    ['klamm.http.port=1', 'klamm.http.port is not a config, and has no effect.'],
    ['zookeeper.connect=localhost:2181', 'runs as a single node'],
    ['port=9093', 'port is no longer a config, and has no effect. Use listeners.'],
    ['default.replication.factor=3', 'Set it to 1.'],
    ['log.dirs=/a, ~/b', 'Write the full path.'],
    ['process.roles=broker,controller', 'set log.dirs=/tmp/kafka-logs'],
    ['process.roles=broker', 'runs as a single node'],
    ['num.partitions=2\nnum.partitions=3', 'set again at s.properties, line 2, which wins'],
  ])('explains %j', (text, advice) => {
    const { warnings } = load(text);
    expect(warnings).toEqual([expect.stringContaining(advice)]);
    expect(warnings[0]).toMatch(/^s\.properties, line 1: /);
  });

  test('suggests a variable for a variable', () => {
    expect(load('', { env: { KAFKA_NODE_IDD: '0' } }).warnings[0]).toContain('Did you mean KAFKA_NODE_ID?');
  });

  test('prints no secret, even from a line that was broken or run on', () => {
    const printed = [
      failure('ssl.keystore.pasword=hunter2'),
      ...load('listeners=SSL://a:1\nssl.keystore.key=BEGIN\nMIIhunter2+AB==').warnings,
      failure('log.dirs=/a,\\\nssl.key.password=hunter2'),
      failure('', { overrides: ['hunter2'] }),
    ];
    expect(printed).toHaveLength(4);
    expect(printed.join()).not.toContain('hunter2');
  });
});

describe('bad values', () => {
  test.each([
    ['log.retention.hours=168 # a week', '168'],
    ['log.retention.hours="7d"', '7d'],
    ['log.retention.ms=Long.MAX_VALUE', '9223372036854775807'],
    ['log.retention.ms=2.1e+07', '21000000'],
    ['log.retention.ms=604,800,000', '604800000'],
    ['log.retention.ms=24 * 60 * 60 * 1000L', '86400000'],
    ['log.retention.bytes=–1', '-1'],
    ['log.segment.bytes=512MB # half', '512MB'],
    ['log.cleaner.min.cleanable.ratio=0,5', '0.5'],
    ['log.cleanup.policy=[Compact, "delete"]', 'compact,delete'],
    ['log.dirs=/data # fast disk', '/data'],
    ['log.dirs="/data"', '/data'],
    ['compression.type=none', 'uncompressed'],
    ['log.preallocate=yes', 'true'],
  ])('shows the corrected line for %s', (line, value) => {
    const [complaint, correction] = failure(`\n${line}`).split(' Write: ');
    expect(complaint).toMatch(/^s\.properties, line 2: Invalid value /);
    expect(correction).toBe(`${line.split('=')[0]}=${value}`);
  });

  test.each(['log.retention.ms=1.000', 'log.retention.hours=90m', 'log.segment.bytes=4GB', 'log.retention.ms='])(
    'does not guess at %s',
    (line) => {
      expect(failure(line)).not.toContain('Write:');
    },
  );

  test('reports them all at once, each by where it was set', () => {
    const message = failure('log.segment.bytes=5\nauthorizer.class.name=X', {
      env: { KAFKA_NUM_PARTITIONS: '"3"' },
      overrides: ['log.retention.hours=0'],
    });
    expect(message.split('\n  ')).toEqual([
      '4 configs cannot be used.',
      's.properties, line 1: Invalid value 5 for configuration log.segment.bytes: Value must be at least 1048576',
      expect.stringMatching(/^s\.properties, line 2: authorizer\.class\.name /),
      expect.stringMatching(/^KAFKA_NUM_PARTITIONS: .* Write: KAFKA_NUM_PARTITIONS=3$/),
      expect.stringMatching(/^--override: .*log\.retention\.hours must be unlimited/),
    ]);
  });

  test.each([
    ['sasl.enabled.mechanisms=GSSAPI', 'must be one of: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512'],
    ['listener.name.a.plain.sasl.server.callback.handler.class=my.Check', 'names Java code'],
    ['super.users=User:a,User:b', 'semicolons'],
    ['klamm.first.user.name=admin', 'Set both'],
    ['listeners=IN://:1', 'Add IN:PLAINTEXT to listener.security.protocol.map'],
    ['listener.security.protocol.map=IN', 'must be NAME:PROTOCOL'],
    ['listeners=localhost:9092', 'NAME://host:port'],
    ['listeners=PLAINTEXT://:65536', 'NAME://host:port'],
    ['listeners=CONTROLLER://:9093', 'Add one for clients'],
    ['listeners=PLAINTEXT://:1,plaintext://:2', 'names PLAINTEXT twice'],
    ['listeners=PLAINTEXT://:1,B://:1\nlistener.security.protocol.map=B:PLAINTEXT', 'share port 1'],
    ['listeners=PLAINTEXT://0.0.0.0:9092', 'advertised.listeners=PLAINTEXT://localhost:9092'],
    ['advertised.listeners=PLAINTEXT://0.0.0.0:9092', 'cannot be advertised'],
    ['advertised.listeners=B://b:1\nlisteners=PLAINTEXT://:1', 'names B, but listeners does not'],
    ['remote.log.storage.system.enable=TRUE', 'Set klamm.remote.url'],
    ['process.roles=controller', 'lacks "broker"'],
    ['controller.quorum.voters=1@a:1,2@b:1,3@c:1', 'single node'],
    ['broker.id=2\nnode.id=3', 'Set only node.id'],
    ['log.dirs=', 'must not be empty'],
    [`log.dirs=\${DATA}/kafka`, 'Placeholders are not filled in'],
    ['cordoned.log.dirs=/elsewhere', 'Missing entries : /elsewhere'],
    ['log.cleaner.dedupe.buffer.size=1048576', 'at least 1MB per cleaner thread'],
  ])('%j stops the start', (text, reason) => {
    const message = failure(text);
    expect(message).toMatch(/^s\.properties, line 1: /);
    expect(message).toContain(reason);
  });
});

describe('listeners', () => {
  test('reads IPv6, an empty host and port 0, and leaves the controller out', () => {
    const map = 'listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT,C:PLAINTEXT,D:PLAINTEXT';
    expect(addresses(`listeners=a://[::1]:5, B://127.0.0.1:5,C://:0,D://[::]:0,CONTROLLER://:9\n${map}`)).toEqual([
      'A ::1:5 as ::1:5',
      'B 127.0.0.1:5 as 127.0.0.1:5',
      'C :0 as :0',
      'D :::0 as :0',
    ]);
  });

  test('derives them from the advertised ones, but stays on loopback and says so', () => {
    const text =
      'advertised.listeners=PLAINTEXT://broker:29092,OUT://localhost:9092\nlistener.security.protocol.map=OUT:PLAINTEXT';
    expect(addresses(text)).toEqual([
      'PLAINTEXT localhost:29092 as broker:29092',
      'OUT localhost:9092 as localhost:9092',
    ]);
    expect(load(text).warnings).toEqual([expect.stringContaining('listeners=PLAINTEXT://:29092,OUT://:9092')]);
  });
});
