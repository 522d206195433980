// On few cores these clients are slower than either broker, so the broker's CPU time says more than the rate.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { closeSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Codec } from '../../src/record/header.ts';
import { ShareGroupRequests } from '../../test/share/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { type KafkaTools, startKafkaTools, type Tool } from '../../test/support/kafka-tools.ts';
import { spawnChild } from '../../test/support/leftovers.ts';
import { outputOf } from '../../test/support/run-command.ts';
import { until } from '../../test/support/until.ts';
import { codecIn, splitBatches } from '../../test/support/wire-batches.ts';
import { untilCoordinating } from '../clients/coordinators.ts';
import { pipelineLine } from '../clients/pipeline.ts';
import type { Group, Line } from '../line.ts';
import { events } from '../load/events.ts';
import { fillTopic, recordCountOf } from '../load/produce.ts';
import { flushDisk, withTopic } from '../topics.ts';
import { MB } from '../units.ts';
import { costOf, throughputFigures } from '../usage.ts';

export const RECORDS = 1_000_000;
export const VALUE_BYTES = 100;
const DISTINCT_VALUES = 10_000;
const STORED = { topic: 'stored', sizeBytes: 550 * MB };
const QUEUE = 'queue';
const KCAT_TIMEOUT_MS = 120_000;
/** librdkafka stops fetching for a second whenever its queue is full, which would be all that was measured. */
const ROOMY_QUEUE = ['-X', 'queued.min.messages=10000000', '-X', 'queued.max.messages.kbytes=2000000'];

/** One JVM for both brokers and all runs, so that the client is warm too. */
let tools: KafkaTools | undefined;

function runTool(tool: Tool, args: readonly (string | number)[]): Promise<string> {
  tools ??= startKafkaTools(['-Xmx512M']);
  return outputOf(tools.run(tool, args));
}

export async function closeTools() {
  await tools?.close();
  tools = undefined;
}

export function writeLines(broker: BrokerProcess, count: number): string {
  const file = join(broker.scratch, 'sent');
  const text = `${events(DISTINCT_VALUES, VALUE_BYTES).join('\n')}\n`;
  writeFileSync(file, Buffer.alloc(count * (VALUE_BYTES + 1), text));
  return file;
}

export async function checkStored(broker: BrokerProcess, topic: string, count: number, codec: Codec) {
  assert.equal(await broker.endOffset(topic), count, 'Not every record was stored once');
  const codecs = splitBatches((await broker.fetch(topic, 0)).records).map(codecIn);
  assert(codecs.includes(codec), `The client did not compress with ${codec}`);
}

/** Its output goes straight to a file, as reading a pipe would take CPU from the broker. */
export async function kcat(broker: BrokerProcess, args: string[], outputFile: string) {
  const output = openSync(outputFile, 'w');
  const { exited } = spawnChild(['kcat', '-b', broker.address, '-q', ...args], {
    stdio: ['ignore', output, 'inherit'],
    timeout: KCAT_TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
  closeSync(output);
  assert.equal(await exited, 0, `kcat ${args.join(' ')} failed`);
}

function kcatLine(name: string, codec: Codec): Line {
  return {
    name,
    measure: (broker, scale) =>
      withTopic(broker, {}, async (topic) => {
        const count = Math.ceil(RECORDS * scale);
        const [sent, received] = [writeLines(broker, count), join(broker.scratch, 'received')];
        const run = (...args: string[]) =>
          costOf(broker, () => kcat(broker, ['-t', topic, '-p', '0', ...args], received));
        const writing = await run('-P', '-X', `compression.codec=${codec}`, '-l', sent);
        await checkStored(broker, topic, count, codec);
        const reading = await run('-C', '-o', '0', '-c', `${count}`, '-X', 'fetch.wait.max.ms=10', ...ROOMY_QUEUE);
        assert(readFileSync(received).equals(readFileSync(sent)), 'kcat read back something other than it wrote');
        for (const file of [sent, received]) rmSync(file);
        return [
          ...throughputFigures(`kcat produces, compression ${codec}`, count * VALUE_BYTES, writing),
          ...throughputFigures(`kcat consumes, compression ${codec}`, count * VALUE_BYTES, reading),
        ];
      }),
  };
}

export function runPerfTest(broker: BrokerProcess, topic: string, count: number, codec: Codec = 'none') {
  return runTool('kafka-producer-perf-test', [
    ...['--bootstrap-server', broker.address, '--topic', topic, '--num-records', count, '--throughput', -1],
    ...['--payload-file', writeLines(broker, DISTINCT_VALUES), '--command-property', `compression.type=${codec}`],
  ]);
}

function perfTestLine(name: string, codec: Codec): Line {
  return {
    name,
    measure: (broker, scale) =>
      withTopic(broker, {}, async (topic) => {
        const count = Math.ceil(RECORDS * scale);
        const cost = await costOf(broker, () => runPerfTest(broker, topic, count, codec));
        await checkStored(broker, topic, count, codec);
        return throughputFigures(`kafka-producer-perf-test, compression ${codec}`, count * VALUE_BYTES, cost);
      }),
  };
}

/** A consumer's report has a line of titles, and ends with one of figures. */
function figuresIn(report: string): (title: string) => number {
  const lines = report
    .trim()
    .split('\n')
    .map((line) => line.split(', '));
  const titles = lines.find((line) => line.includes('nMsg.sec')) ?? [];
  return (title) => Number(lines.at(-1)?.[titles.indexOf(title)]);
}

/** In a new group. The time is the tool's own, which includes joining, but not the close's wait for a last fetch. */
const consumerPerfTestLine: Line = {
  name: 'java-consumer',
  async prepare(broker, scale) {
    await fillTopic(broker, STORED.topic, STORED.sizeBytes * scale);
    await flushDisk(broker);
    await untilCoordinating(broker);
  },
  async measure(broker) {
    const count = await recordCountOf(broker, STORED.topic);
    const args = [
      '--bootstrap-server',
      broker.address,
      '--topic',
      STORED.topic,
      '--num-records',
      count,
      '--group',
      randomUUID(),
    ];
    let report = '';
    const { cpuSeconds } = await costOf(broker, async () => {
      report = await runTool('kafka-consumer-perf-test', args);
    });
    const reported = figuresIn(report);
    assert.equal(reported('data.consumed.in.nMsg'), count, `Not every record was read once:\n${report}`);
    const seconds = count / reported('nMsg.sec');
    return throughputFigures('kafka-consumer-perf-test', count * VALUE_BYTES, { seconds, cpuSeconds });
  },
};

/** In a new share group, which is there with its start before the tool joins. The time is the tool's own. */
function sharePerfTestLine(name: string, threads: number): Line {
  return {
    name,
    prepare: fillQueue,
    async measure(broker) {
      const count = await broker.endOffset(QUEUE);
      const group = await new ShareGroupRequests(broker, randomUUID()).ready();
      await group.configure({ 'share.assignment.interval.ms': 0 });
      await until('the share group', async () => (await group.alterStart(QUEUE, 0)).errorCode === 0);
      const args = ['--bootstrap-server', broker.address, '--topic', QUEUE, '--num-records', count];
      let report = '';
      const { cpuSeconds } = await costOf(broker, async () => {
        report = await runTool('kafka-share-consumer-perf-test', [
          ...args,
          '--group',
          group.groupId,
          '--threads',
          threads,
        ]);
      });
      const reported = figuresIn(report);
      assert.equal(reported('data.consumed.in.nMsg'), count, `Not every record was read once:\n${report}`);
      const title = `kafka-share-consumer-perf-test, ${threads} ${threads === 1 ? 'consumer' : 'consumers'}`;
      return throughputFigures(title, count * VALUE_BYTES, { seconds: count / reported('nMsg.sec'), cpuSeconds });
    },
  };
}

/** The records come from Kafka's producer, in batches of its default size. */
async function fillQueue(broker: BrokerProcess, scale: number) {
  await broker.createTopic(QUEUE);
  await runPerfTest(broker, QUEUE, Math.ceil(RECORDS * scale));
}

export const clients: Group = {
  name: 'clients',
  // Or Kafka would keep each new group waiting for three seconds.
  settings: { 'group.initial.rebalance.delay.ms': 0 },
  warmUpSeconds: 25,
  lines: [
    kcatLine('kcat', 'none'),
    kcatLine('kcat-lz4', 'lz4'),
    perfTestLine('java', 'none'),
    perfTestLine('java-lz4', 'lz4'),
    consumerPerfTestLine,
    sharePerfTestLine('java-share', 1),
    sharePerfTestLine('java-share-4', 4),
    pipelineLine,
  ],
  finish: closeTools,
};
