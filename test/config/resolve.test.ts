import { expect, test } from 'vitest';
import { alterBroker, alterTopic } from '../../src/config/alter.ts';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { parseValue, printValue, rejectionOf } from '../../src/config/definition.ts';
import { BROKER_CONFIGS } from '../../src/config/definitions/broker.ts';
import { TOPIC_CONFIGS } from '../../src/config/definitions/topic.ts';
import { describeBrokerConfigs, describeClusterConfigs, describeTopicConfigs } from '../../src/config/describe.ts';
import { resolveLogConfig } from '../../src/config/log-config.ts';
import { overriddenWarnings } from '../../src/config/precedence.ts';
import { validateTopicConfigs } from '../../src/config/validate.ts';

const map = (entries: Record<string, string> = {}) => new Map(Object.entries(entries));
const layersOf = ({ broker = {}, cluster = {}, file = {} } = {}) => ({
  broker: map(broker),
  cluster: map(cluster),
  file: map(file),
});

test("a topic with nothing set has Kafka's defaults", () => {
  expect(resolveLogConfig(map(), layersOf())).toEqual({
    deletes: true,
    compacts: false,
    compressionType: 'producer',
    compressionLevels: { gzip: -1, lz4: 9, zstd: 3 },
    deleteRetentionMs: 86_400_000,
    fileDeleteDelayMs: 60_000,
    flushMessages: Infinity,
    flushMs: Infinity,
    writeCaching: false,
    indexIntervalBytes: 4096,
    isDeletionHeld: false,
    maxAgeMs: Infinity,
    maxCompactionLagMs: Infinity,
    maxDecompressedMessageBytes: 2_147_483_639,
    maxMessageBytes: 1_048_588,
    minCleanableDirtyRatio: 0.5,
    minCompactionLagMs: 0,
    minInsyncReplicas: 1,
    preallocate: false,
    retentionBytes: Infinity,
    retentionMs: 604_800_000,
    segmentBytes: 1_073_741_824,
    segmentIndexBytes: 10_485_760,
    segmentJitterMs: 0,
    segmentMs: 604_800_000,
    timestampAfterMaxMs: 3_600_000,
    timestampBeforeMaxMs: Infinity,
    timestampType: 'CreateTime',
  });
});

test('each source of retention gives way to the one before it', () => {
  const topic = map({ 'retention.ms': '1' });
  const layers = layersOf({
    broker: { 'log.retention.ms': '2' },
    cluster: { 'log.retention.ms': '3' },
    file: { 'log.retention.ms': '4', 'log.retention.minutes': '5', 'log.retention.hours': '6' },
  });
  const seen = [topic, layers.broker, layers.cluster, layers.file, layers.file, layers.file].map((source) => {
    const { retentionMs } = resolveLogConfig(topic, layers);
    source.delete([...source.keys()][0] ?? '');
    return retentionMs;
  });
  expect(seen).toEqual([1, 2, 3, 4, 300_000, 21_600_000]);
});

test.each([
  [
    { 'retention.ms': '-1', 'retention.bytes': '-5' },
    { retentionMs: Infinity, retentionBytes: Infinity },
  ],
  [
    { 'retention.ms': '0', 'retention.bytes': '0' },
    { retentionMs: 0, retentionBytes: 0 },
  ],
  [{ 'segment.ms': '9223372036854775807' }, { segmentMs: Infinity }],
  [{ 'cleanup.policy': ' delete , compact' }, { deletes: true, compacts: true }],
  [{ 'cleanup.policy': '' }, { deletes: false, compacts: false }],
  [{ 'compression.type': 'uncompressed' }, { compressionType: 'none' }],
  [{ 'compression.type': 'zstd' }, { compressionType: 'zstd' }],
  [{ 'internal.segment.bytes': '100', 'segment.bytes': '2000000' }, { segmentBytes: 100 }],
])('resolves %j', (topic, expected) => {
  expect(resolveLogConfig(map(topic), layersOf())).toMatchObject(expected);
});

test('negative hours on the broker mean no limit', () => {
  expect(resolveLogConfig(map(), layersOf({ file: { 'log.retention.hours': '-1' } })).retentionMs).toBe(Infinity);
});

test('a static config that a dynamic one overrides is named', () => {
  const layers = layersOf({
    cluster: { 'min.insync.replicas': '1', 'log.roll.ms': '5' },
    file: { 'min.insync.replicas': '2', 'log.roll.ms': '05', 'num.partitions': '3' },
  });
  expect(overriddenWarnings(layers)).toEqual([expect.stringContaining('min.insync.replicas=2 has no effect')]);
});

test('a star cordons every log directory', () => {
  const layers = layersOf({ broker: { 'cordoned.log.dirs': '*' }, file: { 'log.dirs': '/a, /b' } });
  expect(resolveBrokerConfig(layers).storage.cordonedLogDirs).toEqual(['/a', '/b']);
});

test('every default is valid, and prints back as it is written', () => {
  for (const definition of [...TOPIC_CONFIGS.values(), ...BROKER_CONFIGS.values()]) {
    if (definition.defaultText === null) continue;
    expect(rejectionOf(definition, definition.defaultText)).toBeUndefined();
    expect(printValue(parseValue(definition.type, definition.defaultText) ?? '?')).toBe(definition.defaultText);
  }
});

test('prints doubles as Java does', () => {
  const printed = [0, 1, 0.001, 0.0001, 9_999_999, 1e7, 12_345_678.9, -2.5e-7].map(printValue);
  expect(printed).toEqual(['0.0', '1.0', '0.001', '1.0E-4', '9999999.0', '1.0E7', '1.23456789E7', '-2.5E-7']);
});

test('a new topic may repeat a config, but not leave one null', () => {
  const entries = (...values: (string | null)[]) => values.map((value) => ({ name: 'retention.ms', value }));
  expect(validateTopicConfigs(entries('x', '1'), layersOf())).toEqual(map({ 'retention.ms': '1' }));
  expect(() => validateTopicConfigs(entries(null), layersOf())).toThrow(
    'Null value not supported for topic configs: retention.ms',
  );
});

const FROM_KAFKA = layersOf({
  broker: { listeners: 'SSL://:1', 'ssl.key.password': 'hunter2', 'log.cleaner.io.buffer.load.factor': '7' },
  cluster: { 'num.io.threads': '16', 'log.retention.ms': '5' },
});

test('configs that Kafka stored and Klamm lacks do not stop it, and are not revealed', () => {
  expect(resolveBrokerConfig(FROM_KAFKA)).toEqual(resolveBrokerConfig(layersOf()));
  const described = [...describeBrokerConfigs(FROM_KAFKA), ...describeClusterConfigs(FROM_KAFKA)];
  const stored = described.filter(({ isSensitive, synonyms }) => isSensitive && synonyms.length > 0);
  expect(stored.map(({ name }) => name)).toEqual(['num.io.threads', 'ssl.key.password', 'num.io.threads']);
  expect(JSON.stringify(described)).not.toContain('hunter2');
});

test('configs that Kafka stored block no other change, and can be deleted', () => {
  const edits = [
    { name: 'log.roll.ms', value: '5' },
    { name: 'ssl.key.password', value: null, configOperation: 1 },
  ];
  expect(alterBroker('broker', { edits, replacesAll: false }, FROM_KAFKA)).toEqual([
    { name: 'ssl.key.password', value: null },
    { name: 'log.roll.ms', value: '5' },
  ]);
});

test('a topic from an older Kafka keeps its small segments, and loses unknown names when it is changed', () => {
  const topic = map({ 'segment.bytes': '1000', 'message.format.version': '2.8' });
  expect(resolveLogConfig(topic, layersOf()).segmentBytes).toBe(1000);
  expect(describeTopicConfigs(topic, layersOf()).filter(({ configSource }) => configSource === 1)).toHaveLength(1);
  const edits = [{ name: 'segment.bytes', value: '1048576' }];
  expect(alterTopic(topic, { edits, replacesAll: false }, layersOf())).toEqual([
    ...edits,
    { name: 'message.format.version', value: null },
  ]);
});

test.each([false, true])(
  "a later release's topic config is deleted only by its name (replacesAll: %s)",
  (replacesAll) => {
    const topic = map({ 'klamm.later': '1' });
    const edits = [{ name: 'retention.ms', value: '5' }];
    expect(alterTopic(topic, { edits, replacesAll }, layersOf())).toEqual(edits);
    const deletion = [{ name: 'klamm.later', value: null, configOperation: 1 }];
    expect(alterTopic(topic, { edits: deletion, replacesAll }, layersOf())).toEqual([
      { name: 'klamm.later', value: null },
    ]);
  },
);

test('the older AlterConfigs ends the hold on deletion only by naming it', () => {
  const layers = layersOf({ cluster: { 'klamm.deletion.hold': 'true', 'log.retention.ms': '5' } });
  expect(resolveLogConfig(map(), layers).isDeletionHeld).toBe(true);
  const dropped = { name: 'log.retention.ms', value: null };
  expect(alterBroker('cluster', { edits: [], replacesAll: true }, layers)).toEqual([dropped]);
  const edits = [{ name: 'klamm.deletion.hold', value: 'false' }];
  expect(alterBroker('cluster', { edits, replacesAll: true }, layers)).toEqual([...edits, dropped]);
});
