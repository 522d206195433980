// The built commands, against a broker with users and ACLs and a directory as the store.

import { mkdirSync, readdirSync, renameSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { startTestBroker } from 'klamm/testing';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Commands } from '../commands/support.ts';
import { aclOf, grant, PASSWORD, type Secured, startSecured } from '../security/secured.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

let secured: Secured;
let admin: Commands;
let store: string;

beforeAll(async () => {
  secured = await startSecured('klamm', startKlamm);
  admin = new Commands(secured.broker.address);
  store = join(secured.broker.scratch, 'backups');
  mkdirSync(store, { mode: 0o755 });
  await secured.broker.createTopic('t');
  await secured.broker.append('t', batchOf('a=1 secret=1 b=1'));
  await admin.ok('configs --alter --user carol --add-config SCRAM-SHA-256=[password=x]');
  await admin.ok('configs --alter --user carol --add-config producer_byte_rate=2048');
});
afterAll(() => secured?.broker.close());

test('needs the rights to read all that it copies, and closes the backup to other users', async () => {
  const properties = [
    'security.protocol=SASL_PLAINTEXT',
    'sasl.mechanism=PLAIN',
    `sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="alice" password="${PASSWORD}";`,
  ];
  const alice = new Commands(`${HOST}:${secured.portOf('SASL_PLAINTEXT')}`);
  const backup = `backup --to ${store} --command-config ${secured.pki.write('alice.properties', properties.join('\n'))}`;
  expect(await alice.rejection(backup)).toContain('needs ClusterAction on the cluster');
  await grant(secured.broker, [aclOf('alice', 'ClusterAction Cluster')]);
  expect(await alice.rejection(backup)).toContain('lacks it on t');
  expect(readdirSync(store)).toEqual([]);
  await grant(secured.broker, [aclOf('alice', 'Read Topic *')]);
  await alice.ok(backup);
  expect(readdirSync(store).map((name) => statSync(join(store, name)).mode & 0o077)).toEqual([0]);
});

test('names what is wrong with a command', async () => {
  expect(await admin.rejection('backup')).toContain('Say where the backups are');
  expect(await admin.rejection(`backup --to ${store}/absent`)).toContain('Make it, or mount it');
  expect(await admin.rejection(`backup --to ${secured.broker.directory}`)).toContain("is a broker's log directory");
  const config = { 'log.dirs': store, 'klamm.backup.url': `file://${store}/inner` };
  await expect(startTestBroker({ config })).rejects.toThrow('needs a directory outside log.dirs');
  await expect(startTestBroker({ from: join(store, readdirSync(store)[0]) })).rejects.toThrow('Give that URL');
  expect(await admin.rejection('backup --to ftp://host/path')).toContain('--to must be like s3://');
  expect(await admin.rejection(`backup --to ${store} --list --keep 2`)).toContain('--keep does not go with --list');
});

test('begins a test broker from a backup, and again at a reset', async () => {
  const broker = await startTestBroker({ from: store, topics: ['more'] });
  onTestFinished(() => broker.close());
  const keys = async () => (await broker.read('t')).map(({ key }) => key);
  await broker.produce('t', [{ key: 'c', value: '1' }]);
  expect(await keys()).toEqual(['a', 'secret', 'b', 'c']);
  await broker.reset();
  expect([await keys(), await broker.read('more')]).toEqual([['a', 'secret', 'b'], []]);
  await broker.advanceTime('8d');
  expect(await keys()).toEqual([]);
  await expect(startTestBroker({ from: secured.pki.dir })).rejects.toMatchObject({ code: 'KLAMM_NO_BACKUP' });
});

test('lists a backup that an erasure has not reached, and restores users, ACLs and quotas without what it has', async () => {
  const erase = async (...args: string[]) => {
    const { exitCode, stdout } = await runKlamm(
      'erase',
      ...args,
      '--json',
      '--bootstrap-server',
      secured.broker.address,
    );
    return { exitCode, ...JSON.parse(stdout) };
  };
  renameSync(store, `${store}.away`);
  const receipt = await erase('--key', 'secret', '--execute');
  expect(receipt).toMatchObject({ exitCode: 2, backups: [{ isReached: false }], unreached: [{ cause: 'backup' }] });
  renameSync(`${store}.away`, store);
  expect(await erase('--receipt', receipt.id)).toMatchObject({ exitCode: 0, backups: [{ isReached: true }] });

  const directory = join(secured.broker.scratch, 'restored');
  expect(await runKlamm('restore', '--from', store, '--override', `log.dirs=${directory}`)).toMatchObject({
    exitCode: 0,
  });
  const copy = await startSecured('klamm', startKlamm, { directory });
  onTestFinished(() => copy.broker.close());
  expect(await readShorthand(copy.broker, 't')).toBe('0:a=1 2:b=1');
  const describe = (commands: Commands) => commands.ok('configs --describe --user carol');
  expect(await describe(new Commands(copy.broker.address))).toMatch(/SCRAM-SHA-256.*2048|2048.*SCRAM-SHA-256/s);
  const fetchAs = async (user: string) =>
    (await (await copy.as(user)).send(Fetch, 12, fetchBody('t', 0))).responses[0].partitions[0];
  expect([(await fetchAs('alice')).errorCode, (await fetchAs('bob')).errorCode]).toEqual([0, 29]);

  const data = join(store, readdirSync(store)[0], 'data');
  truncateSync(join(data, readdirSync(data)[0]), 10);
  expect(await runKlamm('backup', '--to', store, '--list')).toMatchObject({
    exitCode: 2,
    stdout: expect.stringContaining('has 10 bytes'),
  });
  await admin.ok(`backup --to ${store} --forget`);
  expect(await erase('--receipt', receipt.id)).toMatchObject({ exitCode: 0, backups: [] });
});
