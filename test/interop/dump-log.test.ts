// `klamm dump-log` beside `kafka-dump-log`, with the same arguments.
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { CODECS } from '../../src/record/header.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { FIELD_NAMES, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { writeSamples } from './dump-log-samples.ts';

const tools = startKafkaTools();
afterAll(() => tools.close());

const SEGMENTS = /\.(log|checkpoint)$/;
const MODES: [files: RegExp, ...flags: string[]][] = [
  [/(\.(log|checkpoint|index|timeindex|txnindex|snapshot)|meta\.properties)$/],
  [SEGMENTS, '--deep-iteration'],
  [SEGMENTS, '--print-data-log'],
  [SEGMENTS, '--print-data-log', '--skip-record-metadata', '--max-bytes', '1000'],
  [/index$/, '--verify-index-only'],
  [/(rolled|v1)-0.*0\.index$/, '--index-sanity-check'],
  [/__consumer_offsets.*\.log$/, '--offsets-decoder'],
  [/__transaction_state.*\.log$/, '--transaction-log-decoder'],
  [/__share_group_state.*\.log$/, '--share-group-state-decoder'],
  [/__cluster_metadata.*\.log$|\.checkpoint$/, '--cluster-metadata-decoder'],
];

function scratch() {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  return dir;
}

/** Gives the output. Kafka's warnings come in the order of a hash table. */
async function expectSameDump(args: string[]): Promise<string> {
  const [ours, theirs] = await Promise.all([runKlamm('dump-log', ...args), tools.run('kafka-dump-log', args)]);
  const [ourLines, theirLines] = [ours, theirs].map(({ stdout }) => stdout.split('\n'));
  const differing = theirLines.flatMap((line, index) => (line === ourLines[index] ? [] : [index])).slice(0, 5);
  expect(
    differing.map((index) => ourLines[index]),
    ours.stderr,
  ).toEqual(differing.map((index) => theirLines[index]));
  expect(ours.stderr.split('\n').sort()).toEqual(theirs.stderr.split('\n').sort());
  expect([ourLines.length, ours.exitCode, theirs.exitCode]).toEqual([theirLines.length, 0, 0]);
  return ours.stdout;
}

async function expectSameInEveryMode(dir: string): Promise<string> {
  const names = readdirSync(dir, { recursive: true, encoding: 'utf8' }).sort();
  // Kafka's tool gives up at the index of an empty segment that was never trimmed.
  const isUsable = (path: string) => !path.endsWith('index') || statSync(path.replace(/\.\w+$/, '.log')).size > 0;
  const paths = names.map((name) => `${dir}/${name}`).filter(isUsable);
  let output = '';
  for (const [wanted, ...flags] of MODES) {
    const files = paths.filter((path) => wanted.test(path));
    if (files.length > 0) output += await expectSameDump(['--files', files.join(','), ...flags]);
  }
  return output;
}

test('prints the same for a directory that Kafka has just written', async () => {
  const internal = {
    'offsets.topic': 'num.partitions',
    'transaction.state.log': 'num.partitions',
    'share.coordinator.state.topic': 'num.partitions',
  };
  const settings = {
    ...Object.fromEntries(Object.entries(internal).map((name) => [name.join('.'), 1])),
    'share.coordinator.state.topic.replication.factor': 1,
    'share.coordinator.state.topic.min.isr': 1,
    'group.initial.rebalance.delay.ms': 0,
    'group.share.min.heartbeat.interval.ms': 100,
    'group.share.heartbeat.interval.ms': 100,
  };
  const kafka = await startKafka({ settings });
  onTestFinished(() => kafka.close());
  await kafka.createTopic('rolled', { 'internal.segment.bytes': 1000, 'index.interval.bytes': 100 });
  const producer = await TransactionalProducer.start(kafka, 'ledger', 'bumping');
  for (const [index, codec] of [...CODECS, ...CODECS].entries()) {
    await kafka.produce('rolled', batchOf('a=1 ~=2 c', Date.now(), { codec }));
    await producer.write('rolled', 'd=4 e=5', { codec });
    if (index < 9) await producer.end(index % 2 === 0 ? 'abort' : 'commit');
  }
  const server = ['--bootstrap-server', kafka.address];
  const read = [...server, '--topic', 'rolled', '--max-messages', 3];
  await outputOf(tools.run('kafka-console-consumer', [...read, '--group', 'readers', '--from-beginning']));
  const fromStart = [
    '--entity-type',
    'groups',
    '--entity-name',
    'sharers',
    '--add-config',
    'share.auto.offset.reset=earliest',
  ];
  await outputOf(tools.run('kafka-configs', [...server, '--alter', ...fromStart]));
  await outputOf(tools.run('kafka-console-share-consumer', [...read, '--group', 'sharers']));
  await kafka.stop();

  const output = await expectSameInEveryMode(kafka.directory);
  const signs = [
    'compresscodec: zstd',
    'lastStableOffset',
    'OptionalLong[',
    'KRaftVoters',
    'TOPIC_RECORD',
    'stateBatches',
  ];
  for (const sign of [...signs, '"assignedPartitions"', '"transactionStatus"', 'passed sanity'])
    expect(output).toContain(sign);

  const [offsets, times] = (['.index', '.timeindex'] as const).map((kind) =>
    pathOf(`${kafka.directory}/rolled-0`, 0, kind),
  );
  for (const [path, ...places] of [
    [offsets, 3],
    [times, 5, 23],
  ] as const) {
    const bytes = readFileSync(path);
    for (const at of places) bytes[at] ^= 0x81 & (at === 5 ? 255 : 1);
    writeFileSync(path, bytes);
  }
  await expectSameDump(['--files', `${offsets},${times}`]);
  expect((await runKlamm('dump-log', offsets, times)).stderr).toMatch(/Mismatches in.*timestamp mismatch/s);
});

test.skipIf(!hasField).each(FIELD_NAMES)('prints the same for the directory %s', async (name) => {
  expect(await expectSameInEveryMode(unpackField(name, scratch()))).toContain('payload: ');
});

test('prints the same for every version of every internal record, and for values at the edges', async () => {
  for (const args of writeSamples(scratch())) expect(await expectSameDump(args)).not.toContain('Error at');
});
