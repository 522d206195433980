import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { BrokerProcess } from '../support/broker-process.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { commitOffsets, java, PATIENT, startBroker, startProgram } from './support.ts';

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startBroker({
    'log.initial.task.delay.ms': 0,
    'log.retention.check.interval.ms': 100,
    'log.cleaner.backoff.ms': 100,
    'log.segment.bytes': 1 << 20,
  });
});
afterAll(() => broker?.close());

const CONSOLE_CONSUMER = 'org.apache.kafka.tools.consumer.ConsoleConsumer';

/** Each prints one value, and has a group of its topic's name. */
const CONSUMERS = [
  ...['classic', 'consumer'].map((protocol) => ({
    name: `java-${protocol}`,
    rejection: /OffsetOutOfRangeException/,
    command: (topic: string, policy: string) => [
      ...java(CONSOLE_CONSUMER, '--bootstrap-server', broker.address, '--topic', topic, '--group', topic),
      ...['--command-property', `auto.offset.reset=${policy}`, '--command-property', `group.protocol=${protocol}`],
      ...['--max-messages', '1'],
    ],
  })),
  {
    name: 'kcat',
    rejection: /Offset out of range/,
    command: (topic: string, policy: string) => [
      ...['kcat', '-b', broker.address, '-X', `auto.offset.reset=${policy === 'none' ? 'error' : policy}`],
      ...['-c', '1', '-G', topic, topic],
    ],
  },
];

/** Leaves a group at offset 1 of a log that retention has cut to offsets 3 and 4. */
async function fallBehind(topic: string) {
  await broker.createTopic(topic, { 'retention.ms': -1 });
  await broker.append(topic, batchOf('k=read k=missed k=missed', Date.now() - 7_200_000));
  await commitOffsets(broker, topic, topic, [1]);
  await broker.configure(topic, { 'retention.ms': 3_600_000 });
  await until('retention', async () => (await broker.startOffset(topic)) === 3);
  await broker.append(topic, batchOf('k=oldest k=kept', Date.now()));
}

describe.each(CONSUMERS)('$name, once retention has passed its committed offset', ({ name, command, rejection }) => {
  test('goes on from the oldest record with `earliest`', async () => {
    const topic = `${name}-earliest`;
    await fallBehind(topic);
    expect(await outputOf(runCommand(command(topic, 'earliest')))).toBe('oldest\n');
  });

  test('skips to new records with `latest`', async () => {
    const topic = `${name}-latest`;
    await fallBehind(topic);
    const values: string[] = [];
    startProgram(command(topic, 'latest'), (value) => values.push(value));
    const hasRead = async () => (await broker.append(topic, batchOf('k=new', Date.now()))) && values.length > 0;
    await until('a record', hasRead, PATIENT);
    expect(values).toEqual(['new']);
  });

  test('reports OFFSET_OUT_OF_RANGE with `none`', async () => {
    const topic = `${name}-none`;
    await fallBehind(topic);
    const { stdout, stderr } = await runCommand(command(topic, 'none'));
    expect(stdout).toBe('');
    expect(stderr).toMatch(rejection);
  });
});

test.each(['none', 'lz4'])("Kafka's compaction tester finds the last value of every key (%s)", async (codec) => {
  const output = await outputOf(
    runCommand([
      ...java(`-Djava.io.tmpdir=${broker.scratch}`, 'org.apache.kafka.tools.LogCompactionTester'),
      ...['--bootstrap-server', broker.address, '--compression-type', codec, '--messages', '500000'],
      ...['--duplicates', '10', '--percent-deletes', '10', '--sleep', '5'],
    ]),
  );
  expect(output).toContain('Data verification is completed');
  expect(output).toMatch(/Validated \d+ values, 0 mismatches/);
  // It also passes where nothing was cleaned.
  expect(Number(/([\d.]+)% reduction/.exec(output)?.[1]), output).toBeGreaterThan(0);
});
