import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { startCluster } from '../support/cluster.ts';
import { mapFiles } from '../support/disk-usage.ts';
import { installed } from '../support/kafka-install.ts';
import { startKafka } from '../support/kafka-process.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const erase = ({ address }, ...args: string[]) => runKlamm('erase', ...args, '--bootstrap-server', address);

const HOUR_MS = 3_600_000;
const PROMISES = { 'klamm.retention.max.ms': '300000', 'klamm.retention.groups': 'billing' };
const BUDGET = 'klamm.log.dir.max.bytes=1000000000';

const kcatRead = ({ address }, topic: string) =>
  outputOf(runCommand(['kcat', '-b', address, '-C', '-t', topic, '-e', '-f', '%o:%k=%s ']));
const isOnDisk = (broker: BrokerProcess, text: string) =>
  mapFiles(broker, (path, stats) => stats.isFile() && readFileSync(path).includes(text)).includes(true);

test('Kafka serves an erased and an age-limited topic, and the order and the configs hold afterwards', async () => {
  const klamm = await startKlamm();
  onTestFinished(() => klamm.close());
  await klamm.createTopic('t');
  for (const shorthand of ['a=1 key-7=x', 'key-8=y', 'b=1', 'key-9=z'])
    await klamm.append('t', batchOf(shorthand, Date.now()));
  const keysFile = join(klamm.scratch, 'keys');
  writeFileSync(keysFile, Array.from({ length: 200_000 }, (_, index) => `key-${index}\n`).join(''));
  const { id } = JSON.parse(await outputOf(erase(klamm, '--keys-file', keysFile, '--execute', '--json')));
  await klamm.createTopic('aged', PROMISES);
  const configs = (...args: string[]) =>
    outputOf(runKlamm('configs', '--broker-defaults', ...args, '--bootstrap-server', klamm.address));
  await configs('--alter', '--add-config', BUDGET);
  // The start lies inside the second batch, which has a gap too.
  const [youngMs, oldMs] = [Date.now(), Date.now() - HOUR_MS];
  await klamm.append('aged', batchOf('a=outdated', oldMs));
  await klamm.append('aged', batchOf('b=outdated c=young d=outdated e=young', [oldMs, youngMs, oldMs, youngMs]));
  await until('the old records to go', () => !isOnDisk(klamm, 'outdated'), { everyMs: 500 });
  await klamm.stop();

  const dir = join(klamm.directory, '__cluster_metadata-0');
  const before = readdirSync(dir);
  const settings = { 'metadata.log.max.record.bytes.between.snapshots': 1 };
  const kafka = await startKafka({ directory: klamm.directory, settings });
  onTestFinished(() => kafka.close());
  await kafka.untilLeading('t');
  await kafka.append('t', batchOf('key-7=new', Date.now()));
  const records = '0:a=1 3:b=1 5:key-7=new';
  expect(await readShorthand(kafka, 't')).toBe(records);
  await kafka.untilLeading('aged');
  await kafka.append('aged', batchOf('f=outdated', oldMs));
  expect(await kafka.startOffset('aged')).toBe(2);
  expect(await kcatRead(kafka, 'aged')).toBe('2:c=young 4:e=young 5:f=outdated ');
  expect((await erase(kafka, '--key', 'a', '--execute')).stderr).toMatch(/KLAMM_UNSUPPORTED.*are Kafka/);
  const newSnapshot = () => readdirSync(dir).findLast((name) => name.endsWith('.checkpoint') && !before.includes(name));
  await until("Kafka's snapshot", newSnapshot, { timeoutMs: 60_000 });
  await kafka.stop();
  expect(readFileSync(join(dir, newSnapshot())).includes(`erasure.${id}.0`)).toBe(true);

  await klamm.start();
  const receipt = JSON.parse(await outputOf(erase(klamm, '--receipt', id, '--json')));
  expect(receipt).toMatchObject({ keyCount: 200_000, isComplete: true, removed: [{ records: 3 }] });
  expect(await readShorthand(klamm, 't')).toBe(records);
  expect(await klamm.configsOf('aged')).toMatchObject(PROMISES);
  expect(await configs('--describe')).toContain(BUDGET);
  await until("Kafka's old record to go", () => !isOnDisk(klamm, 'outdated'), { everyMs: 500 });
  expect(await kcatRead(klamm, 'aged')).toBe('2:c=young 4:e=young ');
}, 300_000);

test('a broker of the release is named in the receipt, and erases when it is upgraded', async () => {
  const program = join(installed('released'), 'bin', 'klamm.js');
  const cluster = await startCluster({ brokers: 2, perBroker: (id) => (id === 1 ? { program } : {}) });
  onTestFinished(() => cluster.close());
  const [old, current] = cluster.brokers;
  const segmentOn = ({ directory }) => readFileSync(join(directory, 't-0', `${'0'.repeat(20)}.log`));
  await cluster.createTopic('t', { assignment: [[1, 2]] });
  await old.append('t', batchOf('a=1 customer-17=address', Date.now()));
  const { exitCode, stdout } = await erase(old, '--key', 'customer-17', '--execute', '--json');
  const { id, unreached } = JSON.parse(stdout);
  expect([exitCode, unreached]).toMatchObject([2, [{ broker: 1, cause: 'old-release' }]]);
  expect([old, current].map((broker) => segmentOn(broker).includes('address'))).toEqual([true, false]);
  await old.append('t', batchOf('customer-17=new', Date.now()));

  await old.stop();
  old.program = KLAMM_COMMAND[1];
  await old.start();
  await outputOf(erase(current, '--receipt', id));
  expect(segmentOn(old).includes('address')).toBe(false);
  expect(await readShorthand(current, 't')).toBe('0:a=1 2:customer-17=new');
}, 300_000);
