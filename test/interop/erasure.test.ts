import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';
import { startCluster } from '../support/cluster.ts';
import { installed } from '../support/kafka-install.ts';
import { startKafka } from '../support/kafka-process.ts';
import { outputOf } from '../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const erase = ({ address }, ...args: string[]) => runKlamm('erase', ...args, '--bootstrap-server', address);

test('Kafka serves an erased topic, and keeps the order in its snapshots', async () => {
  const klamm = await startKlamm();
  onTestFinished(() => klamm.close());
  await klamm.createTopic('t');
  for (const shorthand of ['a=1 key-7=x', 'key-8=y', 'b=1', 'key-9=z'])
    await klamm.append('t', batchOf(shorthand, Date.now()));
  const keysFile = join(klamm.scratch, 'keys');
  writeFileSync(keysFile, Array.from({ length: 200_000 }, (_, index) => `key-${index}\n`).join(''));
  const { id } = JSON.parse(await outputOf(erase(klamm, '--keys-file', keysFile, '--execute', '--json')));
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
  expect((await erase(kafka, '--key', 'a', '--execute')).stderr).toMatch(/KLAMM_UNSUPPORTED.*are Kafka/);
  const newSnapshot = () => readdirSync(dir).findLast((name) => name.endsWith('.checkpoint') && !before.includes(name));
  await until("Kafka's snapshot", newSnapshot, { timeoutMs: 60_000 });
  await kafka.stop();
  expect(readFileSync(join(dir, newSnapshot())).includes(`erasure.${id}.0`)).toBe(true);

  await klamm.start();
  const receipt = JSON.parse(await outputOf(erase(klamm, '--receipt', id, '--json')));
  expect(receipt).toMatchObject({ keyCount: 200_000, isComplete: true, removed: [{ records: 3 }] });
  expect(await readShorthand(klamm, 't')).toBe(records);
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
