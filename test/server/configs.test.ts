// Unless a test says otherwise, the codes, messages, sources and orders here are those that Kafka 4.3.2 gives.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { AlterConfigs } from '../../src/protocol/messages/alter-configs.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../src/protocol/messages/list-config-resources.ts';
import { buildBatch } from '../../src/record/build.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';

const topic = (resourceName: string) => ({ resourceType: 2, resourceName });
const node = (resourceName: string) => ({ resourceType: 4, resourceName });
const BROKER = node('1');
const CLUSTER = node('');
const OK = '0 null';
const OPERATIONS: Record<string, number> = { '=': 0, '': 1, '+=': 2, '-=': 3 };
type Resource = typeof BROKER;

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startKlamm({ settings: { 'log.retention.minutes': 100, 'log.cleaner.min.cleanable.ratio': '.25' } });
  await broker.createTopic('plain');
});
afterAll(() => broker?.close());

/** `a=1` sets, `a` deletes, `a+=1` appends and `a-=1` subtracts. Semicolons separate. */
function editsOf(text: string) {
  return text.split(';').map((edit) => {
    const [, name, operation, value] = /^([\w.]+)([+-]?=|)(.*)$/.exec(edit) ?? [];
    return { name, configOperation: OPERATIONS[operation], value: operation ? value : null };
  });
}

const outcome = (result: { errorCode: number; errorMessage: string | null }) =>
  `${result.errorCode} ${result.errorMessage}`;

async function alter(resource: Resource, edits: string, validateOnly = false) {
  const resources = [{ ...resource, configs: editsOf(edits) }];
  return outcome((await broker.send(IncrementalAlterConfigs, 1, { resources, validateOnly })).responses[0]);
}

async function ask(resource: Resource, configurationKeys: string[] | null = null) {
  const resources = [{ ...resource, configurationKeys }];
  return (await broker.send(DescribeConfigs, 4, { resources, includeSynonyms: true })).results[0];
}

/** The value, its source, and each synonym with its own. */
async function shown(resource: Resource, key: string) {
  const [{ value, configSource, synonyms }] = (await ask(resource, [key])).configs;
  return `${value} from ${configSource} [${synonyms.map((s) => `${s.source}:${s.name}=${s.value}`).join(' ')}]`;
}

describe('describing', () => {
  test("lists a topic's configs in Kafka's order, which kafka-topics shows", async () => {
    const names =
      `compression.type errors.deadletterqueue.group.enable remote.copy.lag.bytes remote.log.delete.on.disable
      leader.replication.throttled.replicas remote.storage.enable min.insync.replicas segment.jitter.ms remote.log.copy.disable local.retention.ms
      cleanup.policy flush.ms follower.replication.throttled.replicas compression.lz4.level segment.bytes retention.ms
      compression.gzip.level remote.copy.lag.ms
      flush.messages compression.zstd.level max.compaction.lag.ms file.delete.delay.ms
      max.message.bytes min.compaction.lag.ms message.timestamp.type local.retention.bytes preallocate
      index.interval.bytes min.cleanable.dirty.ratio unclean.leader.election.enable retention.bytes delete.retention.ms
      message.timestamp.after.max.ms max.decompressed.message.bytes message.timestamp.before.max.ms segment.ms
      segment.index.bytes`.split(/\s+/);
    await broker.createTopic('tiny', { 'internal.segment.bytes': 500 });
    const namesOf = async (name: string) => (await ask(topic(name), [])).configs.map((config) => config.name);
    expect(await namesOf('plain')).toEqual(names);
    expect(await namesOf('tiny')).toEqual(['internal.segment.bytes', ...names]);
  });

  test.each([
    [topic('plain'), 'retention.ms', '6000000 from 5 []'],
    [topic('plain'), 'remote.copy.lag.ms', '0 from 5 [5:log.remote.copy.lag.ms=0]'],
    [topic('plain'), 'remote.copy.lag.bytes', '-1 from 5 [5:log.remote.copy.lag.bytes=-1]'],
    [topic('plain'), 'flush.ms', '9223372036854775807 from 5 []'],
    [topic('plain'), 'min.insync.replicas', '1 from 3 [3:min.insync.replicas=1 5:min.insync.replicas=1]'],
    [
      topic('plain'),
      'min.cleanable.dirty.ratio',
      '0.25 from 4 [4:log.cleaner.min.cleanable.ratio=.25 5:log.cleaner.min.cleanable.ratio=0.5]',
    ],
    [BROKER, 'log.retention.ms', 'null from 5 []'],
    [BROKER, 'log.retention.minutes', '100 from 4 [4:log.retention.minutes=100 5:log.retention.hours=168]'],
    [CLUSTER, 'min.insync.replicas', '1 from 3 [3:min.insync.replicas=1]'],
  ])('gives the source and synonyms of %j %s', async (resource, key, expected) => {
    expect(await shown(resource, key)).toBe(expected);
  });

  test.each([1, 2, 3, 4])('version %i gives synonyms, types and documentation only where asked', async (version) => {
    const resources = [{ ...BROKER, configurationKeys: ['log.roll.hours', 'no.such.key'] }];
    const described = async (wanted: boolean) => {
      const request = { resources, includeSynonyms: wanted, includeDocumentation: wanted && version >= 3 };
      return (await broker.send(DescribeConfigs, version, request)).results[0].configs;
    };
    const entry = { value: '168', readOnly: true, isSensitive: false, configType: version >= 3 ? 3 : 0 };
    expect(await described(false)).toMatchObject([{ ...entry, synonyms: [] }]);
    expect((await described(false))[0].documentation).toBeFalsy();
    const [full] = await described(true);
    expect(full.synonyms).toEqual([{ name: 'log.roll.hours', value: '168', source: 5 }]);
    expect(Boolean(full.documentation)).toBe(version >= 3);
  });

  test.each([
    [topic('absent'), '3 '],
    [topic(''), '17 Topic name is invalid: the empty string is not allowed'],
    [node('2'), '42 Unexpected broker id, expected 1 or empty string, but received 2'],
    [node('x'), '42 Broker id must be an integer, but it is: x'],
  ])('rejects %j', async (resource, expected) => {
    expect(outcome(await ask(resource))).toBe(expected);
  });

  test('lists the resources of the types asked for', async () => {
    const list = (version: number, resourceTypes: number[]) =>
      broker.send(ListConfigResources, version, { resourceTypes });
    expect((await list(1, [])).configResources).toEqual(expect.arrayContaining([BROKER, topic('plain')]));
    expect((await list(1, [4, 32])).configResources).toEqual([BROKER]);
    expect(await list(1, [3])).toMatchObject({ errorCode: 35, configResources: [] });
    expect(await list(0, [])).toMatchObject({ errorCode: 0, configResources: [] });
  });
});

describe('rejections', () => {
  const invalid = (value: string, name: string) => `Invalid value ${value} for configuration ${name}:`;
  const dynamic = (cause: string) =>
    `42 Invalid value org.apache.kafka.common.config.ConfigException: ${cause} for configuration Invalid dynamic configuration`;

  // biome-ignore format: a table
  test.each([
    ['message.format.version=3.0', '40 Unknown topic config name: message.format.version'],
    ['retention.ms=9223372036854775808', `40 ${invalid('9223372036854775808', 'retention.ms')} Not a number of type LONG`],
    ['segment.ms=0;retention.ms=x;segment.bytes=1', `40 ${invalid('1', 'segment.bytes')} Value must be at least 1048576`],
    ['preallocate=yes', `40 ${invalid('yes', 'preallocate')} Expected value to be either true or false`],
    ['min.cleanable.dirty.ratio=2', `40 ${invalid('2.0', 'min.cleanable.dirty.ratio')} Value must be no more than 1`],
    ['cleanup.policy=Compact', `40 ${invalid('Compact', 'cleanup.policy')} String must be one of: compact, delete`],
    ['cleanup.policy=delete,', "40 Configuration 'cleanup.policy' values must not be empty."],
    ['compression.gzip.level=0', `40 ${invalid('0', 'compression.gzip.level')} Value must be between 1 and 9 or equal to -1`],
    ['min.compaction.lag.ms=10;max.compaction.lag.ms=5',
      '40 conflict topic config setting min.compaction.lag.ms (10) > max.compaction.lag.ms (5)'],
    ['remote.storage.enable=true',
      '40 Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log storage.'],
    ['retention.ms+=1', "40 Can't APPEND to key retention.ms because its type is not LIST."],
    ['retention.ms=1;retention.ms=2', '42 Error due to duplicate config keys'],
  ])('a topic rejects %s', async (edits, expected) => {
    expect(await alter(topic('plain'), edits)).toBe(expected);
  });

  // biome-ignore format: a table
  test.each([
    [BROKER, 'log.retention.hours=1;log.dirs=/x;node.id=3;log.roll.hours=2',
      '42 Cannot update these configs dynamically: [log.retention.hours, node.id, log.roll.hours, log.dirs]'],
    [BROKER, 'log.retention.ms=x', `42 ${invalid('x', 'log.retention.ms')} Not a number of type LONG`],
    [BROKER, 'log.retention.ms=0',
      '42 requirement failed: log.retention.ms must be unlimited (-1) or, greater than or equal to 1'],
    [BROKER, 'log.retention.ms-=1', '40 Config value subtract is not allowed for config key: log.retention.ms'],
    [BROKER, 'log.cleaner.threads=3',
      dynamic('Log cleaner threads cannot be increased to more than double the current value 1')],
    [BROKER, 'log.retention.bytes=5;log.local.retention.bytes=7',
      dynamic(`${invalid('7', 'log.local.retention.bytes')} Value must not be more than log.retention.bytes property value: 5`)],
    // The next two are Kafka 4.4's.
    [BROKER, 'log.remote.copy.lag.ms=-2', `42 ${invalid('-2', 'log.remote.copy.lag.ms')} Value must be at least -1`],
    [CLUSTER, 'log.remote.copy.lag.bytes=6;log.retention.bytes=5',
      dynamic(`${invalid('6', 'log.remote.copy.lag.bytes')} Value must not exceed log.local.retention.bytes (effective value: 5)`)],
    [BROKER, 'cordoned.log.dirs=/x',
      '42 requirement failed: All entries in cordoned.log.dirs must be present in log.dirs or log.dir. Missing entries : /x'],
    [BROKER, 'min.insync.replicas=2', '40 Broker-level min.insync.replicas cannot be altered while ELR is enabled.'],
    [CLUSTER, 'min.insync.replicas', '40 Cluster-level min.insync.replicas cannot be removed while ELR is enabled.'],
    [CLUSTER, 'cordoned.log.dirs=*',
      '42 Cannot update these configs at default cluster level, broker id must be specified: [cordoned.log.dirs]'],
    [node('2'), 'log.roll.ms=1', '42 Unexpected broker id, expected 1, but received 2'],
    [topic('absent'), 'flush.ms=1', "3 The topic 'absent' does not exist."],
    [topic(''), 'flush.ms=1', '42 Default topic resources are not allowed.'],
    [{ resourceType: 3, resourceName: 'x' }, 'flush.ms=1', '42 Unknown resource type 3'],
  ])('%j rejects %s', async (resource, edits, expected) => {
    expect(await alter(resource, edits)).toBe(expected);
  });

  test('thread counts at most halve', async () => {
    for (const n of [2, 4]) {
      expect(await alter(BROKER, `log.cleaner.threads=${n};num.recovery.threads.per.data.dir=${n}`)).toBe(OK);
    }
    expect(await alter(BROKER, 'log.cleaner.threads=1')).toBe(
      dynamic('Log cleaner threads cannot be reduced to less than half the current value 4'),
    );
    expect(await alter(BROKER, 'num.recovery.threads.per.data.dir=1')).toBe(
      dynamic(
        'Dynamic thread count update validation failed for num.recovery.threads.per.data.dir=1, ' +
          'value should be at least half the current value 4',
      ),
    );
  });

  test('a repeated resource and a null value are rejected', async () => {
    const resources = [BROKER, BROKER, topic('plain')].map((resource) => ({
      ...resource,
      configs: [{ name: 'compression.type', value: null }],
    }));
    expect((await broker.send(IncrementalAlterConfigs, 0, { resources })).responses.map(outcome)).toEqual([
      '42 Each resource must appear at most once.',
      '42 Each resource must appear at most once.',
      '42 Null value not supported for : compression.type',
    ]);
  });
});

describe('changes', () => {
  test('each resource changes wholly or not at all, and validation changes nothing', async () => {
    await broker.createTopic('whole');
    const resources = [
      { ...topic('plain'), configs: editsOf('flush.ms=1;segment.ms=0') },
      { ...topic('whole'), configs: editsOf('flush.ms= +05 ;min.cleanable.dirty.ratio=1e-4') },
    ];
    const { responses } = await broker.send(IncrementalAlterConfigs, 1, { resources });
    expect(responses.map(({ errorCode }) => errorCode)).toEqual([40, 0]);
    expect(await alter(topic('whole'), 'flush.ms=7', true)).toBe(OK);
    expect(await broker.configsOf('plain')).toMatchObject({ 'flush.ms': '9223372036854775807' });
    expect(await broker.configsOf('whole')).toMatchObject({ 'flush.ms': '5', 'min.cleanable.dirty.ratio': '1.0E-4' });
  });

  test('appends to and subtracts from a list, beginning with its default', async () => {
    await broker.createTopic('list');
    const policies = [];
    for (const edit of ['+=compact', '+=compact', '-=delete', '-=compact', '']) {
      expect(await alter(topic('list'), `cleanup.policy${edit}`)).toBe(OK);
      policies.push((await broker.configsOf('list'))['cleanup.policy']);
    }
    expect(policies).toEqual(['delete,compact', 'delete,compact', 'compact', '', 'delete']);
  });

  test.each([0, 1, 2])('AlterConfigs version %i deletes what it does not name', async (version) => {
    const name = `legacy${version}`;
    await broker.createTopic(name, { 'segment.ms': 5 });
    const resources = [{ ...topic(name), configs: editsOf('flush.ms=5') }];
    expect((await broker.send(AlterConfigs, version, { resources })).responses.map(outcome)).toEqual([OK]);
    expect(await broker.configsOf(name)).toMatchObject({ 'flush.ms': '5', 'segment.ms': '604800000' });
  });

  test('a change at any level applies to the next write', async () => {
    await broker.createTopic('live');
    const batch = () => buildBatch([{ value: Buffer.alloc(2000), timestamp: Date.now() }]);
    const codes = [];
    for (const [resource, edit] of [
      [CLUSTER, 'message.max.bytes=1000'],
      [BROKER, 'message.max.bytes=9000'],
      [topic('live'), 'max.message.bytes=1000'],
      [topic('live'), 'max.message.bytes'],
    ] as const) {
      expect(await alter(resource, edit)).toBe(OK);
      codes.push((await broker.produce('live', batch())).errorCode);
    }
    expect(codes).toEqual([10, 0, 10, 0]);
  });

  test('every level survives a kill, and gives way to the next when it is deleted', async () => {
    await broker.createTopic('kept', { 'retention.ms': 1000 });
    expect(await alter(BROKER, 'log.retention.ms=077')).toBe(OK);
    expect(await alter(CLUSTER, 'log.retention.ms=-7')).toBe(OK);
    await broker.kill();
    await broker.start();
    const below = '3:log.retention.ms=-7 4:log.retention.minutes=100 5:log.retention.hours=168';
    expect(await shown(topic('kept'), 'retention.ms')).toBe(
      `1000 from 1 [1:retention.ms=1000 2:log.retention.ms=077 ${below}]`,
    );
    expect(await shown(BROKER, 'log.retention.minutes')).toMatch(/^null from 4 /);
    expect(await alter(topic('kept'), 'retention.ms')).toBe(OK);
    // After a restart Kafka has been seen to give the cluster's value here, against its own synonyms.
    expect(await shown(topic('kept'), 'retention.ms')).toBe(`77 from 2 [2:log.retention.ms=077 ${below}]`);
    expect(await alter(BROKER, 'log.retention.ms')).toBe(OK);
    await broker.restart();
    expect(await shown(topic('kept'), 'retention.ms')).toBe(`-1 from 3 [${below}]`);
    expect(await alter(CLUSTER, 'log.retention.ms')).toBe(OK);
  });
});

describe('unlike Kafka', () => {
  test.each([
    [
      BROKER,
      'num.io.threads=9',
      '40 num.io.threads is a Kafka config that has no effect in Klamm, so it cannot be set.',
    ],
    [CLUSTER, 'log.retenton.ms=9', 'Did you mean log.retention.ms?'],
    [CLUSTER, 'retention.ms=9', 'For every topic, set log.retention.ms.'],
    [topic('plain'), 'min.cleanable.dirty.ratio=NaN', 'Not a number of type DOUBLE'],
    [
      { resourceType: 16, resourceName: 'm' },
      'a=1',
      '42 Klamm has configs for topics, brokers and groups, but none for client metrics.',
    ],
  ])('%j rejects %s', async (resource, edits, expected) => {
    expect(await alter(resource, edits)).toContain(expected);
  });

  test('subtracts an item that was written after a space', async () => {
    await broker.createTopic('spaced', { 'cleanup.policy': 'compact, delete' });
    expect(await alter(topic('spaced'), 'cleanup.policy-=delete')).toBe(OK);
    expect(await broker.configsOf('spaced')).toMatchObject({ 'cleanup.policy': 'compact' });
  });

  test('stops describing a resource that a request repeats without end', async () => {
    const resources = Array.from({ length: 1100 }, () => ({ ...topic('plain'), configurationKeys: ['flush.ms'] }));
    const { results } = await broker.send(DescribeConfigs, 4, { resources });
    expect([results[999].errorCode, results[1099].errorCode]).toEqual([0, 42]);
  });

  test('cuts a message short that would not fit the response', async () => {
    const resources = [{ ...topic('plain'), configs: editsOf(`flush.ms=${'x'.repeat(32_767)}`) }];
    expect((await broker.send(AlterConfigs, 0, { resources })).responses[0].errorCode).toBe(40);
  });
});

test('klamm.write.caching is inherited like any config, but listed only by a topic that sets it', async () => {
  const name = 'klamm.write.caching';
  const isListed = async () => (await ask(topic('cached'))).configs.some((config) => config.name === name);
  await broker.createTopic('cached');
  expect(await shown(topic('cached'), name)).toBe(`false from 5 [5:${name}=false]`);
  expect(await alter(CLUSTER, `${name}=true`)).toBe(OK);
  expect(await alter(BROKER, `${name}=false`)).toBe(OK);
  const inherited = `2:${name}=false 3:${name}=true 5:${name}=false`;
  expect(await shown(BROKER, name)).toBe(`false from 2 [${inherited}]`);
  // MirrorMaker 2 would give Kafka an inherited value, which Kafka rejects.
  expect(await isListed()).toBe(false);

  expect(await alter(topic('cached'), `${name}=maybe`)).toMatch(/^40 .*either true or false/);
  expect(await alter(topic('cached'), `${name}=true`)).toBe(OK);
  expect(await shown(topic('cached'), name)).toBe(`true from 1 [1:${name}=true ${inherited}]`);
  expect(await isListed()).toBe(true);
  for (const resource of [topic('cached'), BROKER, CLUSTER]) expect(await alter(resource, name)).toBe(OK);
  expect(await isListed()).toBe(false);
});
