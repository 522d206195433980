// The commands against a broker in a process of its own, and against its files.
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { outputOf } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { klamm } from './clinic.ts';

let broker: BrokerProcess;
const ask = (...words: string[]) => klamm(...words, '--bootstrap-server', broker.address);
const jsonOf = async (running: ReturnType<typeof klamm>) => JSON.parse((await running).stdout);

beforeAll(async () => {
  broker = await startKlamm({ settings: { 'log.cleaner.backoff.ms': 20, 'log.retention.hours': 5 } });
  await broker.createTopic('users', { 'cleanup.policy': 'compact' }, 2);
  await broker.createTopic('plain');
  await broker.append('plain', batchOf('a=1 b=1', Date.now()));
}, 60_000);
afterAll(() => broker.close());

test('compact rolls and cleans, and says what that freed', async () => {
  await broker.append('users', batchOf('a=1 b=1 c=1', Date.now()));
  await broker.append('users', batchOf('a=2 b=2 c', Date.now()));
  const output = await outputOf(ask('compact', 'users'));
  expect(output).toMatch(/^0 +6 +3 +175 B +\d+ B +tombstones stay until /m);
  expect(output).toMatch(/Compacting users dropped 3 records and freed \d+ B\./);
  expect(await readShorthand(broker, 'users')).toBe('3:a=2 4:b=2 5:c');
  expect(await jsonOf(ask('compact', 'users', '--partition', '1', '--json'))).toMatchObject({
    freedBytes: 0,
    partitions: [{ partition: 1 }],
  });
});

test('a path asks the Klamm that runs on it, unless configs are given, and then no file is changed', async () => {
  const dir = `${broker.directory}/plain-0`;
  const sourceIn = ({ settings }) => settings.find(({ name }) => name === 'retention.ms');
  const live = await jsonOf(klamm('explain', dir, '--json'));
  expect([live.origin, live.records, sourceIn(live).meaning]).toEqual(['broker', 2, '5h']);

  await broker.stop();
  const fingerprint = () =>
    readdirSync(broker.directory, { recursive: true, encoding: 'utf8' }).map((name) => {
      const path = `${broker.directory}/${name}`;
      const status = statSync(path);
      return [name, status.mtimeMs, status.isFile() && createHash('sha1').update(readFileSync(path)).digest('hex')];
    });
  const before = fingerprint();
  const properties = `${broker.scratch}/server.properties`;
  writeFileSync(
    properties,
    'process.roles=broker\nzookeeper.connect=elsewhere\nlog.retention.hours=5\nlog.segment.bytes=1000\n',
  );
  const [bare, told] = await Promise.all([
    jsonOf(klamm('explain', broker.directory, '--json')),
    jsonOf(klamm('explain', dir, '--json', '--config', properties)),
  ]);
  expect(fingerprint()).toEqual(before);
  await broker.start();
  expect(bare.reports.map(({ topic, records }) => `${topic} ${records}`)).toEqual(['plain 2', 'users 3']);
  expect(bare.caveats[0]).toContain('--config');
  expect([told.origin, sourceIn(told).meaning]).toEqual(['directory', '5h']);
  expect(told.partitions[0].segments[0].goesAtMs).toBe(live.partitions[0].segments[0].dueAtMs);
});

test('a damaged batch makes a partition uncleanable, and the fix that the doctor gives repairs it', async () => {
  await broker.createTopic('hurt', {
    'cleanup.policy': 'compact',
    'segment.ms': 60_000,
    'min.compaction.lag.ms': 600_000,
  });
  for (const [index, batch] of ['a=1', 'b=damaged', 'a=2'].entries())
    await broker.append('hurt', batchOf(batch, Date.now() + index));
  await broker.append('hurt', batchOf('c=1', Date.now() + 120_000));
  await broker.stop();
  const path = pathOf(`${broker.directory}/hurt-0`, 0, '.log');
  writeFileSync(path, readFileSync(path, 'latin1').replace('damaged', 'DAMAGED'), 'latin1');
  await broker.start();
  await broker.configure('hurt', { 'min.compaction.lag.ms': 0 });
  await until('the cleaner to fail', () => broker.output().includes('cannot be cleaned'));
  await broker.fetch('hurt', 1);

  const { exitCode, stdout } = await ask('doctor');
  expect(exitCode).toBe(2);
  expect(stdout).toMatch(
    /^CRITICAL: hurt-0 cannot be cleaned, so it only grows \[uncleanable-partition\]\n.*checksum/m,
  );
  expect(stdout).toMatch(/^CRITICAL: hurt-0 is damaged in 1 place \[damage\]\n.*Offset 1 cannot be read/m);
  expect((await ask('compact', 'hurt')).stderr).toMatch(/^hurt-0 was not compacted\. KLAMM_CORRUPT_BATCH/);

  await broker.stop();
  const command = /^ {4}klamm (verify .*)$/m.exec(stdout)?.[1] ?? '';
  await klamm(...command.split(' '));
  await broker.start();
  await until('a pass', async () => (await readShorthand(broker, 'hurt').catch(() => '')) === '2:a=2 3:c=1');
  await until(
    'a clean report',
    async () => (await ask('doctor')).stdout === 'No findings in 3 topics and 4 partitions.\n',
  );
});

test('a command that is given for a path goes to the broker that runs there, and works as it is printed', async () => {
  const { address } = broker;
  await broker.stop();
  await broker.start({ listeners: `PLAINTEXT://${address}` });
  const dir = `${broker.directory}/plain-0`;
  const sets = ['--set', 'retention.ms=1d', '--set', 'cleanup.policy=compact,delete'];
  const command = /^ {4}klamm (.*)$/m.exec(await outputOf(klamm('explain', dir, ...sets)))?.[1] ?? '';
  expect(command).toBe(
    `configs --alter --topic plain --add-config 'retention.ms=86400000,cleanup.policy=[compact,delete]' --bootstrap-server ${address}`,
  );
  await outputOf(klamm(...command.replaceAll("'", '').split(' ')));
  await broker.configure('plain', { 'cleanup.policy': 'compact' });
  const { findings } = await jsonOf(klamm('doctor', dir, '--json'));
  expect(findings[0].fixes[0].commands[0].slice(-2)).toEqual(['--bootstrap-server', address]);
  await broker.configure('plain', { 'cleanup.policy': 'delete' });
});

test('a mistake gets one line and a non-zero exit', async () => {
  const server = ['--bootstrap-server', broker.address];
  const cases: [string[], string][] = [
    [['explain', 'nothing', ...server], 'KLAMM_UNKNOWN_TOPIC: The broker has no topic nothing'],
    [['explain', `${broker.scratch}/nowhere`], 'does not exist'],
    [['explain', broker.scratch], `is no log directory, but ${broker.directory} is`],
    [['explain', broker.directory, '--set', 'retention.ms=1d'], 'Name it with --topic'],
    [['doctor', broker.directory, '--override', 'retention.ms=1'], 'is no broker config that reports use'],
    [['explain', '--bootstrap-server', /http:\/\/([\d.:]+)/.exec(broker.output())?.[1] ?? ''], 'The response is HTTP'],
    [['compact', 'plain', ...server], 'plain is not a compacted topic'],
    [['plan', '--rate', '5MB/s'], 'A rate in bytes needs --message-size'],
  ];
  for (const [words, message] of cases) {
    const { exitCode, stdout, stderr } = await klamm(...words);
    expect({ exitCode, stdout, lines: stderr.trim().split('\n') }).toEqual({
      exitCode: 1,
      stdout: '',
      lines: [expect.stringContaining(message)],
    });
  }
});

test("a broker's maximum age and budget count in reports on its directory, and in plans", async () => {
  const [file, age] = [`${broker.scratch}/limits.properties`, 'klamm.log.retention.max.ms=3600000'];
  writeFileSync(file, `${age}\nklamm.log.dir.max.bytes=104857600\n`);
  const [byFile, byOverride, plan] = await Promise.all([
    outputOf(klamm('explain', broker.directory, '--config', file)),
    outputOf(klamm('explain', broker.directory, '--override', age)),
    outputOf(klamm('plan', '--message-size', '1KiB', '--rate', '500/s', '--config', file)),
  ]);
  for (const output of [byFile, byOverride]) expect(output).toMatch(/^plain .* at most 1h /m);
  expect(byFile).toContain('of klamm.log.dir.max.bytes, which is 100 MiB');
  expect(plan).toContain('under the budget of 100 MiB');
});

test('plan takes sizes and rates as people write them', async () => {
  const plan = (...words: string[]) =>
    jsonOf(klamm('plan', '--message-size', '1KiB', '--retention', '30d', '--json', ...words));
  const [byRecords, byBytes] = await Promise.all([
    plan('--rate', '61440/m'),
    plan('--rate', '1MiB/s', '--local-retention', '1d'),
  ]);
  expect([byRecords.recordsPerSecond, byBytes.recordsPerSecond]).toEqual([1024, 1024]);
  expect(byBytes.remote.peakBytes / byRecords.peakBytes).toBeCloseTo(1, 2);
  expect(byBytes.peakBytes / byRecords.peakBytes).toBeCloseTo(1 / 30, 2);
});
