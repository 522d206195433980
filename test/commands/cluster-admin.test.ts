// What the comparison with Kafka's tools in test/interop leaves out: JSON, a broker that is down, and questions.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startTestCluster, type TestCluster } from 'klamm/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { AUTHORIZER } from '../security/secured.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { until } from '../support/until.ts';
import { Commands } from './support.ts';

const dir = temporaryDir();
let cluster: TestCluster;
let klamm: Commands;

beforeAll(async () => {
  cluster = await startTestCluster({ brokers: 3, config: { ...AUTHORIZER, 'super.users': 'User:ANONYMOUS' } });
  klamm = new Commands(cluster.broker(1).bootstrapServers);
  await klamm.ok('topics --create --topic orders --replica-assignment 3:1,3:1,3:1');
  await klamm.ok('produce --topic orders --partition 0', 'a\nb\n');
});

afterAll(async () => {
  await cluster?.close();
  removeDir(dir);
});

const json = async (words: string) => JSON.parse(await klamm.ok(`${words} --json`));

/** As Notepad saves it. */
function fileOf(name: string, content: object) {
  writeFileSync(join(dir, name), `\ufeff${JSON.stringify(content, undefined, 2).replaceAll('\n', '\r\n')}`);
  return join(dir, name);
}

test('each listing has JSON, with null for what is missing', async () => {
  await Promise.all([
    klamm.ok('consumer-groups --reset-offsets --group billing --topic orders:0 --to-offset 1 --execute'),
    klamm.ok('share-groups --reset-offsets --group workers --topic orders:0 --to-earliest --execute'),
    klamm.ok('transactions forceTerminateTransaction --transactionalId idle'),
    klamm.ok('configs --alter --user-defaults --add-config producer_byte_rate=1048576'),
  ]);
  const first = { topic: 'orders', partition: 0 };
  const listings = {
    'topics --list --exclude-internal': [{ name: 'orders', isInternal: false }],
    'topics --describe --topic orders': [
      { replicationFactor: 2, partitions: Array(3).fill({ leader: 3, replicas: [3, 1] }) },
    ],
    'topics --describe --unavailable-partitions': [],
    'get-offsets --topic orders --partitions 0': [{ ...first, offset: 2 }],
    'log-dirs --broker-list 2 --topic-list orders': { brokers: [{ broker: 2, logDirs: [{ partitions: [] }] }] },
    'configs --describe --user-defaults': [{ entity: { users: null }, quotas: { producer_byte_rate: 1048576 } }],
    'configs --describe --topic orders': [{ entity: { topics: 'orders' }, configs: [] }],
    'consumer-groups --list': [{ groupId: 'billing', state: 'Empty' }],
    'consumer-groups --describe --group billing': [{ members: [], offsets: [{ ...first, lag: 1, memberId: null }] }],
    'share-groups --describe --all-groups': [{ groupId: 'workers', offsets: [{ ...first, startOffset: 0, lag: 2 }] }],
    'transactions describe --transactional-id idle': [{ transactionState: 'Empty', startTimeMs: null, partitions: [] }],
    'features version-mapping --release-version 4.1': { 'metadata.version': 27, 'share.version': 0 },
    release: { isOnHold: false },
  };
  for (const [words, expected] of Object.entries(listings)) expect(await json(words), words).toMatchObject(expected);
});

test('acls removes only what it is told to, and only after a yes', async () => {
  const name = 'a\u001b[2J';
  await klamm.ok(['acls', '--add', '--allow-principal', 'User:a', '--group', name, '--group', 'b']);
  expect(await klamm.rejection('acls --remove --group b --operation Read --force')).toContain('--allow-principal');
  expect(await klamm.rejection('acls --remove --group b')).toContain('Add --force');
  expect(await klamm.ok(['acls', '--remove', '--group', name, '--group', 'b'], 'n\r\nY\r\n')).toContain('(y/n)');
  await expect
    .poll(() => json('acls --list'), { timeout: 30_000 })
    .toEqual([
      {
        resourceType: 'GROUP',
        name,
        patternType: 'LITERAL',
        principal: 'User:a',
        host: '*',
        operation: 'ALL',
        permissionType: 'ALLOW',
      },
    ]);
});

test('replicas move off a broker that is down, under a throttle that is then cleared', async () => {
  await cluster.broker(3).kill();
  const election = await klamm.run('leader-election --election-type preferred --topic orders --partition 0');
  expect(election).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('PreferredLeaderNotAvailable') });

  const topics = `--topics-to-move-json-file ${fileOf('topics.json', { topics: [{ topic: 'orders' }] })}`;
  expect(await klamm.rejection(`reassign-partitions --generate ${topics} --broker-list 1`)).toContain('has 2 replicas');
  const { current, proposed } = await json(`reassign-partitions --generate ${topics} --broker-list 1,2`);
  expect(current.partitions[0].log_dirs).toEqual(['any', expect.stringMatching(/\//)]);
  expect(proposed.partitions.map(({ replicas }) => `${replicas}`)).toEqual(['1,2', '2,1', '1,2']);

  const plan = `--reassignment-json-file ${fileOf('plan.json', proposed)}`;
  const started = await klamm.run(`reassign-partitions --execute ${plan} --throttle 10MiB/s`);
  expect(started).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('set to 10485760 B/s') });
  expect(started.stderr).toContain('broker 3 is not up');
  await until('the moves', async () => (await json(`reassign-partitions --verify ${plan}`)).clearsThrottles);
  expect((await cluster.partitions('orders')).map(({ replicas }) => `${replicas}`)).toEqual(['1,2', '2,1', '1,2']);
  await expect.poll(() => klamm.ok('configs --describe --broker 2'), { timeout: 30_000 }).not.toContain('throttled');
});

test('apply adds no replicas to a topic that has one on a broker that is down', async () => {
  await cluster.broker(3).start();
  await klamm.ok('topics --create --topic lone --replica-assignment 3,1');
  await cluster.broker(3).kill();
  const file = fileOf('lone.yaml', { topics: { lone: { replicationFactor: 2 } } });
  expect((await klamm.run(`apply ${file} --execute`)).stderr).toMatch(/broker 3, which is down.*\nNothing was changed/);
});
