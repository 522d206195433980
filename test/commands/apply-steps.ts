// What `klamm apply` must do on Klamm and on Kafka alike.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { BrokerProcess } from '../support/broker-process.ts';
import { batchOf } from '../support/wire-batches.ts';
import { Commands } from './support.ts';

export const APPLY_CONFIGS = {
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'super.users': 'User:ANONYMOUS',
  'log.retention.hours': 48,
};

const FILE = `topics:
  "007":
    partitions: 1
    replicationFactor: 1
    config: {}
  "no":
    partitions: 2
    replicationFactor: 1
    config:
      cleanup.policy: [compact, delete]
      max.compaction.lag.ms: 9223372036854775807
      min.cleanable.dirty.ratio: 0.25
      preallocate: false
      retention.bytes: 10GiB
      retention.ms: 30d
acls:
  - principal: User:*
    cluster: true
    host: 10.0.0.1
    deny: [Alter]
  - principal: User:CN=a b,O=c
    topic: "no"
    pattern: prefixed
    allow: [Read, Describe]
quotas:
  - userDefaults: true
    client: app
    config:
      request_percentage: 12.5
  - user: alice
    config:
      producer_byte_rate: 1MiB
`;

/** `preview` is what the broker says of three old records that a shorter retention would delete. */
export function testApply(brokerOf: () => BrokerProcess, preview: RegExp) {
  const klamm = () => new Commands(brokerOf().address);
  const apply = (content: string, ...flags: string[]) => {
    const path = join(brokerOf().scratch, 'cluster.yaml');
    writeFileSync(path, content);
    return klamm().run(['apply', path, ...flags]);
  };
  const applied = async (content: string, ...flags: string[]) => {
    const { exitCode, stdout, stderr } = await apply(content, ...flags);
    expect([exitCode, stderr]).toEqual([0, '']);
    return stdout;
  };
  const exported = (...flags: string[]) => klamm().ok(['topics', '--export', ...flags]);

  test('changes nothing without --execute, and then makes the cluster whose export is that file', async () => {
    expect(await apply(FILE, '--check')).toMatchObject({
      exitCode: 2,
      stdout: expect.stringContaining('make 7 changes'),
    });
    expect(await exported()).toBe('topics: {}\nacls: []\nquotas: []\n');
    await applied(FILE, '--execute');
    expect(await exported()).toBe(FILE);
    const respelt = FILE.replace('0.25', '.250').replace('compact, delete', 'delete, compact').replace('30d', '720h');
    expect(await applied(respelt, '--check', '--prune')).toContain('There is nothing to change');
    expect(await klamm().ok('configs --describe --topic no')).toContain('retention.ms=2592000000');
  });

  test('makes no change if one is rejected, and names every problem', async () => {
    const { exitCode, stderr } = await apply(
      'topics: { fine: {}, wide: { replicationFactor: 2 }, no: { partitions: 1 }, 007: { config: { retention.hours: 24 } } }',
      '--execute',
    );
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(
      /cannot shrink to 1.*\n.*wide.*REPLICATION_FACTOR.*\n.*Did you mean retention.ms=24h\?\nNothing was/,
    );
    expect(await exported()).toBe(FILE);
  });

  test('keeps what the file lacks, but for the harmless configs of what it lists, until --prune', async () => {
    const file = 'topics: { no: { config: { retention.bytes: 10GiB } } }\nacls: []\nquotas: []';
    const report = JSON.parse(await applied(file, '--execute', '--json'));
    expect(report).toMatchObject({ isExecuted: true, unlistedTopics: ['007'], removedAcls: [], changedQuotas: [] });
    expect(report.kept).toContain('topic no: retention.ms=30d, without which it may lose records');
    expect(await exported()).toBe(FILE.replace(/^ +(cleanup|max\.c|min\.c|prealloc).*\n/gm, ''));

    expect(await applied(file, '--execute', '--prune')).toContain('- retention.ms: 30d (would inherit 2d)');
    expect(await exported()).toMatch(/"007":.*config:\n +retention.bytes: 10GiB\nacls: \[\]\nquotas: \[\]\n$/s);
  });

  test('previews what a shorter retention deletes, and deletes a topic only when the file says so', async () => {
    await brokerOf().createTopic('old', { 'retention.ms': -1 });
    await brokerOf().append('old', batchOf('a=1 b=2 c=3', [1000, 2000, 3000]));
    const grown = await applied('topics: { old: { partitions: 2, config: { retention.ms: 1d } } }');
    expect(grown).toMatch(preview);
    expect(grown).toContain('Keys would move');
    await applied('topics: { old: { partitions: 2 } }', '--execute', '--prune');
    expect(await exported('--topic', 'old')).toMatch(/partitions: 2.*retention.ms: -1/s);

    const file = 'topics: { old: { delete: true }, absent: { delete: true } }';
    expect(await applied(file, '--execute')).toMatch(/- topic old\n.*up to 3 records.*Deleted old\.\n$/s);
    expect(await klamm().ok('topics --list')).toBe('007\nno\n');
  });
}
