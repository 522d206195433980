import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import { CODECS, type Codec, readHeader } from '../../src/record/header.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { type KafkaTools, startKafkaTools, type Tool } from '../support/kafka-tools.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { codecIn, fetchAllBatches } from '../support/wire-batches.ts';

const PERF_RECORDS = 50_000;

// Nine megabytes of real text. kcat sends no empty line, so those are left out.
const lines = readFileSync(createRequire(import.meta.url).resolve('typescript'), 'utf8')
  .split(/\r?\n/)
  .filter(Boolean);
const text = `${lines.join('\n')}\n`;
const digestOf = (content: string) =>
  `${content.length} characters, ${createHash('sha256').update(content).digest('hex')}`;

let broker: BrokerProcess;
let tools: KafkaTools;
let textFile: string;

beforeAll(async () => {
  tools = startKafkaTools();
  broker = await startKlamm({ settings: { 'log.segment.bytes': 2 << 20 } });
  textFile = join(broker.scratch, 'text');
  writeFileSync(textFile, text);
});

afterAll(async () => {
  await tools?.close();
  await broker?.close();
});

const kcat = (args: string[], inputFile?: string) =>
  outputOf(runCommand(['kcat', '-b', broker.address, ...args], inputFile));
const tool = (name: Tool, args: (string | number)[], inputFile?: string) =>
  outputOf(tools.run(name, ['--bootstrap-server', broker.address, ...args], inputFile));

async function expectStoredAs(topic: string, codec: Codec) {
  // librdkafka sends a batch plain if compressing would not shrink it, which can happen to a few short lines.
  const batches = (await fetchAllBatches(broker, topic)).filter((batch) => readHeader(batch, 0).recordCount >= 100);
  expect([...new Set(batches.map(codecIn))]).toEqual([codec]);
}

describe.each(CODECS)('with compression %s', (codec) => {
  test('kcat writes a large text file to a topic that does not exist yet', async () => {
    await kcat(['-P', '-t', `kcat-${codec}`, '-X', `compression.codec=${codec}`, '-X', 'max.in.flight=1'], textFile);
    await expectStoredAs(`kcat-${codec}`, codec);
  });

  test('kafka-console-producer writes it', async () => {
    await broker.createTopic(`java-${codec}`);
    await tool('kafka-console-producer', ['--topic', `java-${codec}`, '--compression-codec', codec], textFile);
    await expectStoredAs(`java-${codec}`, codec);
  });

  test('kafka-producer-perf-test writes lines drawn from it', async () => {
    const topic = `perf-${codec}`;
    await broker.createTopic(topic);
    const load = ['--num-records', PERF_RECORDS, '--throughput', -1, '--payload-file', textFile];
    const report = await tool('kafka-producer-perf-test', [
      '--topic',
      topic,
      ...load,
      '--command-property',
      `compression.type=${codec}`,
    ]);
    expect(report).toContain(`${PERF_RECORDS} records sent`);
    await expectStoredAs(topic, codec);
    const [known, records] = [new Set(lines), (await fetchAllBatches(broker, topic)).flatMap(readRecords)];
    expect(records.filter(({ value }) => known.has(`${value}`)).length).toBe(PERF_RECORDS);
  });
});

// The kill comes before the clean stop, so that it meets data that was never flushed.
describe.each([
  ['at once', async () => {}],
  ['after kill -9', () => broker.kill().then(() => broker.start())],
  ['after a restart', () => broker.restart()],
])('%s', (_, interrupt) => {
  beforeAll(async () => {
    await interrupt();
    for (const codec of CODECS)
      await Promise.all(['kcat', 'java', 'perf'].map((by) => broker.untilLeading(`${by}-${codec}`)));
  });

  test.each(CODECS)('kcat reads back what Java wrote with %s', async (codec) => {
    const quickEnd = ['-X', 'fetch.wait.max.ms=10', '-X', 'queued.min.messages=1000000'];
    const read = await kcat(['-C', '-t', `java-${codec}`, '-e', '-q', '-X', 'check.crcs=true', ...quickEnd]);
    expect(digestOf(read)).toBe(digestOf(text));
  });

  test.each(CODECS)('kafka-console-consumer reads back what kcat wrote with %s', async (codec) => {
    const range = ['--partition', 0, '--offset', 'earliest', '--max-messages', lines.length, '--timeout-ms', 60_000];
    const read = await tool('kafka-console-consumer', [
      '--topic',
      `kcat-${codec}`,
      ...range,
      '--command-property',
      'fetch.max.wait.ms=10',
    ]);
    expect(digestOf(read)).toBe(digestOf(text));
  });

  test('kafka-get-offsets gives the start and end of each', async () => {
    const offsets = async (time: string) =>
      (await tool('kafka-get-offsets', ['--time', time])).trim().split('\n').sort();
    const ends = { java: lines.length, kcat: lines.length, perf: PERF_RECORDS };
    const expected = Object.entries(ends)
      .flatMap(([by, end]) => CODECS.map((codec) => `${by}-${codec}:0:${end}`))
      .sort();
    expect(await offsets('latest')).toEqual(expected);
    for (const time of ['earliest', '1'])
      expect(await offsets(time)).toEqual(expected.map((line) => line.replace(/\d+$/, '0')));
  });
});
