// The commands, on a real broker whose store is a directory.
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { scrape } from '../support/metrics.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { checkNumbered, writeNumbered } from './numbered.ts';
import { localLog, remoteMetric, runWithStore, startTiered, storeLister, tiered, untilTiered } from './real-broker.ts';

function dir() {
  const path = temporaryDir();
  onTestFinished(() => removeDir(path));
  return path;
}

/** Offsets 0 to 2999 are remote, in three segments, and 500 more are local. */
async function filled(settings = {}) {
  const root = dir();
  const store = { 'klamm.remote.url': `${pathToFileURL(root)}`, ...settings };
  const broker = await startTiered(store);
  await broker.createTopic('t', { ...tiered(), 'retention.ms': 999_999_999 });
  await writeNumbered(broker, 't', 3500);
  await untilTiered(broker, 't');
  const list = storeLister(store);
  const pathOf = async (pattern: RegExp) =>
    join(
      root,
      (await list()).find((key) => pattern.test(key)),
    );
  return { broker, store, list, pathOf };
}

test('restores a topic with its configs and its start, and takes over once the old broker is silent', async () => {
  const { broker, store, list } = await filled({ 'klamm.remote.takeover.ms': 500 });
  await broker.deleteRecords('t', 1100);
  await until('the deletion', async () => !(await list()).some((key) => /\/0{20}-/.test(key)));
  await broker.kill();
  const directory = join(dir(), 'data');
  expect(JSON.parse(await outputOf(runWithStore(store, directory, 'restore', '--dry-run', '--json')))).toMatchObject({
    partitions: [{ topic: 't', startOffset: 1100, endOffset: 3000, segments: 2 }],
    losses: [],
  });
  expect(existsSync(directory)).toBe(false);

  await outputOf(runWithStore(store, directory, 'restore'));
  const again = await runWithStore(store, directory, 'restore');
  expect([again.exitCode, again.stderr]).toEqual([1, expect.stringContaining('KLAMM_CANNOT_RESTORE')]);
  const restored = await startTiered(store, directory);
  expect(await restored.configsOf('t')).toMatchObject({ 'retention.ms': '999999999' });
  const at = ['--execute', '--bootstrap-server', restored.address];
  expect((await restored.produce('t', batchOf('a=1'))).errorCode).not.toBe(0);
  expect(await checkNumbered(restored, 't')).toEqual([1100, 3000]);
  await outputOf(runKlamm('accept-loss', '--topic', 't', '--partition', 0, '--next-offset', 3500, ...at));
  await restored.deleteRecords('t', 3500);
  await outputOf(runKlamm('release', ...at));
  await writeNumbered(restored, 't', 6000);
  await untilTiered(restored, 't');
  expect([await checkNumbered(restored, 't'), localLog(restored, 't').bases]).toEqual([[3500, 6000], [5500]]);
});

test('a restore beside a live broker reads, and neither uploads nor deletes', async () => {
  const { broker, store, list } = await filled({ 'klamm.remote.takeover.ms': 250 });
  const directory = join(dir(), 'data');
  await outputOf(runWithStore(store, directory, 'restore'));
  const segments = async () => (await list()).filter((key) => !key.includes('/owners/'));
  const before = await segments();
  const drill = await startTiered({ ...store, 'klamm.remote.takeover.ms': 60_000 }, directory);
  await until('the warning', () => drill.output().includes('Another broker of cluster'));
  // The key that it could be told to delete is the live broker's.
  expect(drill.output()).not.toContain('/owners/');
  expect(await checkNumbered(drill, 't')).toEqual([0, 3000]);
  const at = ['--execute', '--bootstrap-server', drill.address];
  await outputOf(runKlamm('accept-loss', '--topic', 't', '--partition', 0, '--next-offset', 3500, ...at));
  await outputOf(runKlamm('release', ...at));
  await writeNumbered(drill, 't', 5000);
  await drill.deleteTopic('t');
  expect((await scrape(drill)).klamm_remote_store_writable).toBe(0);
  await drill.stop();
  expect([await segments(), await checkNumbered(broker, 't')]).toEqual([before, [0, 3500]]);
});

test('a restore gives each transaction that spans the end of the uploads its own outcome', async () => {
  const store = { 'klamm.remote.url': `${pathToFileURL(dir())}`, 'transaction.state.log.num.partitions': 1 };
  const broker = await startTiered(store);
  await broker.createTopic('t', tiered());
  const [good, bad] = [
    await TransactionalProducer.start(broker, 'good', 'bumping'),
    await TransactionalProducer.start(broker, 'bad', 'bumping'),
  ];
  await good.write('t', 'good=1', { timestamp: Date.now() });
  await bad.write('t', 'bad=1', { timestamp: Date.now() });
  // It is as large as a batch may be, so it opens the next segment.
  await broker.append('t', batchOf(`big=${'x'.repeat((1 << 20) - 100)}`, Date.now()));
  await broker.configure('t', { 'segment.bytes': 4 << 20 });
  await good.end('commit');
  await bad.end('abort');
  await until('the upload', async () => (await remoteMetric(broker, 't', 'logmetadatacount')) === 1);
  await broker.kill();
  rmSync(broker.directory, { recursive: true });
  await outputOf(runWithStore(store, broker.directory, 'restore'));
  await broker.start();
  expect([await readCommitted(broker, 't'), await broker.endOffset('t')]).toEqual(['0:good=1', 4]);
  expect(await broker.newProducerId()).toBeGreaterThan(bad.producerId);
});

test('verify and restore name what the store has damaged or lost, and restore --local then changes nothing', async () => {
  const { broker, store, list, pathOf } = await filled();
  const verify = () => runWithStore(store, broker.directory, 'verify', broker.directory, '--json', '--remote');
  await broker.stop();
  expect(JSON.parse(await outputOf(verify())).partitions.find(({ name }) => name === 't-0').remote).toMatchObject({
    segments: 3,
    lagBytes: 0,
  });
  const damaged = await pathOf(/\/0{20}-.*\.log$/);
  writeFileSync(damaged, readFileSync(damaged).fill(0, 5000, 5001));
  rmSync(await pathOf(/\/0+1000-.*\.log$/));
  const { exitCode, stdout } = await verify();
  expect([exitCode === 0, JSON.parse(stdout).findings.map(({ lostOffsets }) => lostOffsets)]).toEqual([
    false,
    expect.arrayContaining([
      { first: 0, last: 999 },
      { first: 1000, last: 1999 },
    ]),
  ]);
  const lost = expect.stringContaining('t-0: the store has lost offsets 1000 to 1999.');
  expect(await runWithStore(store, join(dir(), 'data'), 'restore')).toMatchObject({ exitCode: 2, stdout: lost });
  expect(await runWithStore(store, broker.directory, 'restore', '--local')).toMatchObject({
    exitCode: 1,
    stderr: lost,
  });
  expect(localLog(broker, 't').bases).toEqual([3000]);

  // As a bucket's expiry rule does, which leaves nothing of the oldest.
  for (const key of await list()) if (/\/0+(1000)?-/.test(key)) rmSync(await pathOf(new RegExp(key)));
  expect(await runWithStore(store, join(dir(), 'data'), 'restore', '--dry-run')).toMatchObject({
    exitCode: 2,
    stdout: expect.stringContaining('t-0: the store has lost offsets 0 to 1999.'),
  });
});

test('restore --local rejects a running broker, and afterwards the topic needs no store', async () => {
  const { broker, store } = await filled();
  expect((await runWithStore(store, broker.directory, 'restore', '--local')).stderr).toContain('in use');
  await broker.stop();
  await outputOf(runWithStore(store, broker.directory, 'restore', '--local'));
  await outputOf(runKlamm('verify', broker.directory));
  expect(await outputOf(runKlamm('explain', broker.directory))).toMatch(/since\s+klamm\s+restore\s+--local/);
  const copy = join(dir(), 'copy');
  cpSync(broker.directory, copy, { recursive: true });
  rmSync(join(copy, 't-0', `${'0'.repeat(20)}.log`));
  expect((await runKlamm('verify', copy)).stdout).toContain('offsets 0 to 999');
  const plain = await startKlamm({ directory: broker.directory });
  onTestFinished(() => plain.close());
  expect(await checkNumbered(plain, 't')).toEqual([0, 3500]);
  expect(await plain.configsOf('t')).toMatchObject({ 'remote.storage.enable': 'false' });
});

test('restore --local rejects a directory from a backup, whose store goes further', async () => {
  const { broker, store } = await filled();
  await broker.stop();
  const backup = join(dir(), 'backup');
  cpSync(broker.directory, backup, { recursive: true });
  await broker.start();
  await writeNumbered(broker, 't', 4500);
  await untilTiered(broker, 't');
  await broker.stop();
  const { exitCode, stderr } = await runWithStore(store, backup, 'restore', '--local');
  expect([exitCode, stderr]).toEqual([
    1,
    expect.stringContaining('ends at offset 3500, and the store has records up to 3999'),
  ]);
});

test('shows a secret in no log, report or description of the configs', async () => {
  const secret = 'wJalr-hush-hush';
  const keys = { 'klamm.remote.access.key.id': 'id', 'klamm.remote.secret.access.key': secret };
  // Another broker's port stands in for a store that makes no sense.
  const other = await startKlamm();
  onTestFinished(() => other.close());
  const endpoint = { 'klamm.remote.endpoint': `http://${other.address}`, 'klamm.remote.region': 'us-east-1' };
  const broker = await startTiered({ 'klamm.remote.url': 's3://b/p', ...endpoint, ...keys });
  await broker.createTopic('t', tiered());
  await until('the warning', () => broker.output().includes('Uploads wait'));
  const at = ['--bootstrap-server', broker.address];
  const [settings, doctor] = await Promise.all([
    outputOf(runKlamm('configs', ...at, '--describe', '--all', '--entity-type', 'brokers', '--entity-name', 1)),
    until('the finding', async () => {
      const { stdout } = await runKlamm('doctor', ...at);
      return stdout.includes('s3://b/p failed') && stdout;
    }),
  ]);
  expect(settings).toContain('klamm.remote.secret.access.key=null sensitive=true');
  expect(settings + doctor + broker.output()).not.toContain(secret);
});

test.each([
  [{}, 'klamm.remote.url'],
  [{ 'klamm.remote.url': 'ftp://host/path' }, 'klamm.remote.url'],
  [{ 'klamm.remote.url': 's3://key:hush@bucket' }, 'klamm.remote.url'],
  [{ 'klamm.remote.url': 's3://bucket', 'klamm.remote.access.key.id': 'id' }, 'klamm.remote.secret.access.key'],
])('does not start with %o, and names %s', async (store, name) => {
  const { exitCode, stdout, stderr } = await runWithStore(store, dir(), 'start');
  expect([exitCode, stdout + stderr]).toEqual([1, expect.stringContaining(name)]);
  expect(stdout + stderr).not.toContain('hush');
});
