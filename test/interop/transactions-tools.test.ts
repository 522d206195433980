// One history on each broker, and then what Kafka's tools and the state log say of it.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { decodeKey, decodeValue } from '../../src/coordinator/transaction/transaction.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { startKafka } from '../support/kafka-process.ts';
import { type KafkaTools, startKafkaTools } from '../support/kafka-tools.ts';
import { until } from '../support/until.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { PROTOCOLS, readBatches, TransactionalProducer } from '../transactions/producer.ts';

const STATE = '__transaction_state';
const CONFIGS = {
  'transaction.state.log.num.partitions': 1,
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': 100,
};

let kafka: BrokerProcess;
let klamm: BrokerProcess;
let tools: KafkaTools;
const responses = new Map<BrokerProcess, unknown[]>();

async function live(broker: BrokerProcess) {
  const said: unknown[] = [];
  await broker.createTopic('t', { 'retention.ms': -1 }, 2);
  for (const protocol of PROTOCOLS) {
    const producer = await TransactionalProducer.start(broker, protocol, protocol);
    for (const how of ['commit', 'abort'] as const) {
      await producer.write('t', 'a=1');
      await producer.end(how);
    }
    await producer.write('t', 'a=2');
    await TransactionalProducer.start(broker, protocol, protocol);

    const slow = await TransactionalProducer.start(broker, `${protocol}-slow`, protocol, 2000);
    await slow.write('t', 'a=3');
    await until('the timeout', async () => (await slow.describe()).transactionState === 'CompleteAbort');
    said.push(await slow.produce('t', 'a=4').then(({ errorCode }) => errorCode));
    said.push(await slow.end('commit'), await slow.copy().end('abort'), await slow.recover());
  }
  const open = await TransactionalProducer.start(broker, 'open', 'bumping');
  await open.write('t', 'a=5', { partition: 1, timestamp: 1000 });
  responses.set(broker, [...said, await readBatches(broker, 't')]);
}

beforeAll(async () => {
  tools = startKafkaTools();
  kafka = await startKafka({ settings: CONFIGS });
  klamm = await startKlamm({ settings: CONFIGS });
  await Promise.all([live(kafka), live(klamm)]);
});

afterAll(() => Promise.all([tools?.close(), kafka?.close(), klamm?.close()]));

/** Without times and the tool's own stack frames. The rows of a table come in no set order. */
function linesOf(text: string) {
  const lines = text
    .replace(/\b\d{13}\b/g, 'TIME')
    .replace(/adminclient-\d+/g, 'adminclient')
    .split('\n');
  return lines.filter((line) => !/^\t(at |\.\.\. \d+ more)/.test(line)).map((line) => line.replace(/\s+/g, ' '));
}

test('a producer whose transaction has timed out gets the same answers', () => {
  expect(responses.get(klamm)).toEqual(responses.get(kafka));
});

/** The two records of an InitProducerId that raised the epoch. Klamm adds the epoch of its retry, in a tagged field. */
const WITH_RETRY_EPOCH = [15, 31];
const TAGGED_FIELD_BYTES = 5;

test('the state topic has the same configs and the same records, but for the epoch of a retry', async () => {
  const recordsOf = async (broker: BrokerProcess) =>
    (await fetchAllBatches(broker, STATE)).flatMap(readRecords).map(({ key, value }) => {
      const { startedMs, updatedMs, ...rest } = decodeValue(value);
      return { id: decodeKey(key), ...rest, hasStarted: startedMs >= 0, sizeBytes: value.length };
    });
  const expected = (await recordsOf(kafka)).map((record, offset) =>
    WITH_RETRY_EPOCH.includes(offset)
      ? { ...record, retryEpoch: 0, sizeBytes: record.sizeBytes + TAGGED_FIELD_BYTES }
      : record,
  );
  expect(await recordsOf(klamm)).toEqual(expected);
  expect(await klamm.configsOf(STATE)).toEqual(await kafka.configsOf(STATE));
});

test("kafka-dump-log --transaction-log-decoder reads Klamm's state topic as it reads Kafka's", async () => {
  const dump = async ({ directory }: BrokerProcess) => {
    const file = pathOf(join(directory, `${STATE}-0`), 0, '.log');
    const { exitCode, stdout } = await tools.run('kafka-dump-log', ['--transaction-log-decoder', '--files', file]);
    return { exitCode, lines: linesOf(stdout).filter((line) => line.startsWith('|')) };
  };
  const expected = await dump(kafka);
  expect(expected.lines.join()).toContain('"transactionalId":"open"');
  const lines = expected.lines.map((line, offset) =>
    WITH_RETRY_EPOCH.includes(offset)
      ? line.replace(/(?<=valueSize: )\d+/, (size) => String(Number(size) + TAGGED_FIELD_BYTES))
      : line,
  );
  expect(await dump(klamm)).toEqual({ ...expected, lines });
});

test.each([
  [0, 'list'],
  [0, 'list --duration-filter 3600000'],
  [0, 'list --transactional-id-pattern .*-slow'],
  [1, 'list --transactional-id-pattern ('],
  [0, 'describe --transactional-id open'],
  [0, 'describe --transactional-id older'],
  [1, 'describe --transactional-id unknown'],
  [0, 'describe-producers --topic t --partition 0'],
  [0, 'describe-producers --topic t --partition 1'],
  [0, 'find-hanging --topic t --max-transaction-timeout 0'],
  [1, 'abort --topic t --partition 1 --start-offset 5'],
  [0, 'abort --topic t --partition 1 --start-offset 0'],
  [0, 'describe-producers --topic t --partition 1'],
  [0, 'forceTerminateTransaction --transactionalId open'],
  [0, 'describe --transactional-id open'],
])('kafka-transactions exits with %i and prints the same for: %s', async (exitCode, line) => {
  const run = async ({ address }: BrokerProcess) => {
    const result = await tools.run('kafka-transactions', ['--bootstrap-server', address, ...line.split(' ')]);
    const stdout = linesOf(result.stdout.replace(/(\d{13}\s+)\d+(\s+t-)/, '$1DURATION$2')).sort();
    return { exitCode: result.exitCode, stdout, stderr: linesOf(result.stderr) };
  };
  const expected = await run(kafka);
  expect(expected).toMatchObject({ exitCode });
  expect(await run(klamm)).toEqual(expected);
});
