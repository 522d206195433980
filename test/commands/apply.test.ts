import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { readClusterFile } from '../../src/tools/cli/apply/file.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { APPLY_CONFIGS, testApply } from './apply-steps.ts';
import { Commands } from './support.ts';

let broker: BrokerProcess;

beforeAll(async () => {
  broker = await startKlamm({
    settings: { ...APPLY_CONFIGS, 'klamm.max.partitions': 300, 'klamm.write.caching': true },
  });
});

afterAll(() => broker?.close());

function fileOf(content: string | Buffer) {
  writeFileSync(join(broker.scratch, 'file.yaml'), content);
  return join(broker.scratch, 'file.yaml');
}

testApply(() => broker, /would be freed .*: 3 records in 1 segment/);

test('says what was done before a step failed, and deletes nothing after it', async () => {
  const klamm = new Commands(broker.address);
  // Each of the two fits the broker's limit when it is tried, but not both.
  const path = fileOf('topics: { a: { partitions: 150 }, no: { partitions: 160 }, 007: { delete: true } }');
  const { exitCode, stdout, stderr } = await klamm.run(['apply', path, '--execute']);
  expect([exitCode, stdout.split('\n').at(-2)]).toEqual([1, 'Created a.']);
  expect(stderr).toMatch(/Cannot add partitions to no: .*\nThe rest was not done/);
  expect(await klamm.ok('topics --list')).toContain('007');
});

test('a preview tells of what the cleaner would drop sooner, and never that nothing would go', async () => {
  const klamm = new Commands(broker.address);
  const lags = { 'min.compaction.lag.ms': 1e9, 'delete.retention.ms': 1e9 };
  await broker.createTopic('history', { 'cleanup.policy': 'compact', ...lags });
  const preview = async (config: string) =>
    klamm.ok(['apply', fileOf(`topics: { history: { config: { cleanup.policy: compact, ${config} } } }`), '--prune']);
  const shorter = await preview('delete.retention.ms: 1h');
  expect(shorter).toMatch(/supersedes however new they are.*tombstone would go 1h after/s);
  expect(shorter).not.toContain('Nothing would be deleted');
  const longer = await preview('min.compaction.lag.ms: 30d, delete.retention.ms: 30d');
  expect([longer.includes('Nothing would be deleted'), /cleaner|tombstone/.test(longer)]).toEqual([true, false]);
});

test('a config that keeps records safe stays, though the file lacks it', async () => {
  const safe = { 'min.insync.replicas': 2, 'message.timestamp.type': 'LogAppendTime' };
  await broker.createTopic('safe', { ...safe, 'unclean.leader.election.enable': true, 'klamm.write.caching': false });
  const path = fileOf('topics: { safe: { config: {} } }');
  const { kept, changedTopics } = JSON.parse(await new Commands(broker.address).ok(['apply', path, '--json']));
  expect(kept.map((text: string) => /: (.*)=/.exec(text)?.[1]).sort()).toEqual(
    [...Object.keys(safe), 'klamm.write.caching'].sort(),
  );
  expect(changedTopics).toMatchObject([{ config: [{ name: 'unclean.leader.election.enable', to: null }] }]);
});

test('an ACL that nothing can match gets a warning', async () => {
  const klamm = new Commands(broker.address);
  const path = fileOf(
    'acls: [{ principal: user:a, topic: orders*, deny: Read }, { principal: User:a, topic: "*", deny: Read }]',
  );
  expect((await klamm.run(['apply', path])).stderr).toMatch(/^.*topic can match "orders\*".*\n.*match "user:a".*\n$/);
  const { stderr } = await klamm.run('acls --add --deny-principal User:a,User:b --topic a,b');
  expect(stderr).toMatch(/no topic can match "a,b".*\n.*read as one user/);
});

describe('the file', () => {
  test('keeps scalars as they were typed, and may share configs through anchors', () => {
    const text = `x-base: &base { retention.ms: 1d, preallocate: no }
topics:
  1e3: { partitions: 010, config: { <<: *base, retention.ms: 9007199254740993 } }
  off:
  true: { config: *base }`;
    const base = { 'retention.ms': '86400000', preallocate: 'false' };
    const { topics } = readClusterFile(fileOf(Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')));
    expect(
      topics.map(({ name, partitions, config }) => [name, partitions, config && Object.fromEntries(config)]),
    ).toEqual([
      ['1e3', 10, { ...base, 'retention.ms': '9007199254740993' }],
      ['off', undefined, undefined],
      ['true', undefined, base],
    ]);
  });

  test.each([
    ['# nothing', 'it has no topics'],
    ['topic:\n  a:', 'line 1: "topic" is no field here. Did you mean topics?'],
    [
      'topics:\n  a:\n    replication_factor: 3',
      'line 3: "replication_factor" is no field here. Did you mean replicationFactor?',
    ],
    ['topics:\n  a:\n  b:\n  "a":', 'line 4: a is given at line 2 already'],
    ['topics:\n  a.b:\n  a_b:', 'line 3: a_b collides with a.b'],
    ['topics:\n  - name: a', 'line 1: topics must be a mapping'],
    ['topics:\n  __consumer_offsets: { delete: true }', "is the broker's own topic"],
    ['topics:\n  a:\n    partitions: 1.5', 'line 3: partitions must be a whole number'],
    ['topics:\n  a:\n    config:\n      retention.ms:', 'line 4: retention.ms must be given a value'],
    ['topics:\n  a:\n    config:\n      retention.ms: 6M', 'line 4: Invalid value 6M'],
    ['topics:\n  a:\n    config:\n      retention.ms: !env X', 'line 4: Unresolved tag'],
    ['topics:\n\ta:', 'line 2: Tabs are not allowed'],
    ['topics: {}\n---\ntopics: {}', 'line 2: A second document'],
    ['topics:\n  a: *nowhere', 'Unresolved alias'],
    ['acls:\n  - principal: User:a\n    topic: *\n    allow: Read', 'line 3: A * by itself needs quotes'],
    ['acls:\n  - principal: alice\n    topic: a\n    allow: Read', 'line 2: principal must be a type and a name'],
    [
      'acls:\n  - principal: User:a\n    topic: a\n    allow: [Raed]',
      'line 4: entry 1 of allow must be one of All, Read',
    ],
    ['acls:\n  - { principal: User:a, topic: a, group: g, allow: Read }', 'exactly one of topic, group'],
    ['quotas:\n  - { user: a, config: { producer_rate: 1 } }', 'is no field here'],
    ['quotas:\n  - { user: null, config: {} }', 'user must be given a value'],
    ['quotas:\n  - { user: a, config: {} }\n  - { user: a, config: {} }', 'line 3: user a has quotas above already'],
  ])('is rejected if it says %j', (content, cause) => {
    expect(() => readClusterFile(fileOf(content))).toThrow(cause);
  });
});
