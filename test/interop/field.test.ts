// Real directories from Kafka 0.11 to 4.3 give the results that are listed beside them.
import { createHash } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DescribeTransactions } from '../../src/protocol/messages/describe-transactions.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute, readHeader } from '../../src/record/header.ts';
import { GroupRequests } from '../groups/requests.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { expectedIn, FIELD_NAMES, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { readCommitted, stableOffset } from '../transactions/producer.ts';

const ABSENT = 'The directory of real directories, ../shared/field, is absent';
/** The data ages. */
const settings = {
  'log.retention.ms': -1,
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': 3_600_000,
};

function scratch() {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  return dir;
}

async function running(starting: Promise<BrokerProcess>) {
  const broker = await starting;
  onTestFinished(() => broker.close());
  return broker;
}

/** Every name, time and byte. */
function fingerprint(directory: string) {
  return ['.', ...readdirSync(directory, { recursive: true, encoding: 'utf8' }).sort()].map((name) => {
    const status = statSync(join(directory, name));
    const isSmall = status.isFile() && status.size < 1 << 20;
    const digest = isSmall
      ? createHash('sha1')
          .update(readFileSync(join(directory, name)))
          .digest('hex')
      : '';
    return `${name} ${status.size} ${status.mtimeMs} ${digest}`;
  });
}

function split(name: string): [string, number] {
  const at = name.lastIndexOf('-');
  return [name.slice(0, at), Number(name.slice(at + 1))];
}

async function factsOf(broker: BrokerProcess, name: string) {
  const [topic, partition] = split(name);
  await broker.untilLeading(topic, partition + 1);
  const [logStart, logEnd] = [await broker.startOffset(topic, partition), await broker.endOffset(topic, partition)];
  const offsets = (await fetchAllBatches(broker, topic, partition))
    .filter((batch) => !(readHeader(batch, 0).attributes & Attribute.control))
    .flatMap(readRecords)
    .flatMap(({ offset }) => (offset >= logStart ? offset : []));
  const committed = await readCommitted(broker, topic, partition);
  return {
    ...{ logStart, logEnd, first: offsets[0], last: offsets.at(-1), records: offsets.length },
    lastStable: await stableOffset(broker, topic, partition),
    readCommitted: [...committed.matchAll(/(?:^| )(\d+):/g)].map(([, offset]) => Number(offset)),
  };
}

async function expectResults(broker: BrokerProcess, expected) {
  for (const [name, facts] of Object.entries<object>(expected.partitions)) {
    expect({ name, ...(await factsOf(broker, name)) }).toMatchObject({ name, ...facts });
  }
  for (const [name, offset] of Object.entries(expected.emptyPartitions)) {
    expect(await factsOf(broker, name)).toMatchObject({ logStart: offset, logEnd: offset, records: 0 });
  }
  for (const [groupId, offsets] of Object.entries(expected.groups)) {
    expect(await (await new GroupRequests(broker, groupId).ready()).offsets()).toEqual(offsets);
  }
  for (const [topic, own] of Object.entries<object>(expected.topicSettings ?? {})) {
    expect(await broker.configsOf(topic)).toMatchObject(own);
  }
  for (const [id, transactionState] of Object.entries(expected.transactions ?? {})) {
    const { transactionStates } = await broker.send(DescribeTransactions, 0, { transactionalIds: [id] });
    expect(transactionStates).toMatchObject([{ errorCode: 0, transactionState }]);
  }
}

test.for(FIELD_NAMES)('klamm start on %s', async (name, { skip }) => {
  skip(!hasField, ABSENT);
  const [directory, expected] = [unpackField(name, scratch()), expectedIn(name)];
  if (expected.start === 'zookeeper-era') {
    const before = fingerprint(directory);
    await expect(startKlamm({ directory })).rejects.toThrow(/KLAMM_ZOOKEEPER_ERA.*klamm import/);
    expect(fingerprint(directory)).toEqual(before);
    return;
  }
  const klamm = await running(startKlamm({ directory, settings }));
  await expectResults(klamm, expected);
  expect(klamm.output()).not.toMatch(/"level":"error"|stray|set-aside/);
  await klamm.restart();
  await expectResults(klamm, expected);
  if (!expected.brokerSettings) return;
  expect((await klamm.configsOf('shapes'))['max.message.bytes']).toBe(expected.brokerSettings['message.max.bytes']);
  expect((await klamm.configsOf('compacted'))['retention.ms']).toBe(expected.clusterSettings['log.retention.ms']);
});

test.for(FIELD_NAMES)('klamm import of %s', async (name, { skip }) => {
  skip(!hasField, ABSENT);
  const [source, directory] = [unpackField(name, scratch()), join(scratch(), 'new')];
  const before = fingerprint(source);
  await outputOf(runKlamm('import', source, '--to', directory));
  // Retention runs at once, and the import's own configs must hold it off.
  const eager = { ...settings, 'log.retention.ms': 1000, 'log.initial.task.delay.ms': 0 };
  const klamm = await running(startKlamm({ directory, settings: eager }));
  await expectResults(klamm, expectedIn(name));
  const [topic, partition] = split(Object.keys(expectedIn(name).partitions)[0]);
  await klamm.append(topic, batchOf('a=1', Date.now()), partition);
  expect(klamm.output()).not.toMatch(/"level":"(error|warn)","message":"(?!log.retention.ms)/);
  expect(fingerprint(source)).toEqual(before);
});

test('Kafka opens an import of the old formats, and serves, searches and compacts it as Klamm does', async ({
  skip,
}) => {
  skip(!hasField, ABSENT);
  const name = 'kafka-old-formats';
  const [ours, theirs] = [join(scratch(), 'new'), join(scratch(), 'new')];
  await outputOf(runKlamm('import', unpackField(name, scratch()), '--to', ours));
  cpSync(ours, theirs, { recursive: true });
  const quick = { ...settings, 'log.cleaner.backoff.ms': 100, 'log.cleaner.dedupe.buffer.size': 4_000_000 };
  const topics = Object.keys(expectedIn(name).partitions).map((each) => split(each)[0]);
  const laterMs = Date.now() + 600_000;

  async function observe(broker: BrokerProcess) {
    await expectResults(broker, expectedIn(name));
    const seen = {};
    for (const topic of topics) {
      const kcat = ['kcat', '-C', '-b', broker.address, '-t', topic, '-e', '-Z', '-f', '%o %T %k %s\n'];
      const consumed = await outputOf(runCommand(kcat));
      const stored = await fetchAllBatches(broker, topic);
      const times = new Set(stored.flatMap(readRecords).map(({ timestamp }) => Math.max(0, timestamp)));
      const found = [];
      for (const time of [-3, ...times]) found.push(await broker.listOffset(topic, time));

      const roll = { 'cleanup.policy': 'compact', 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0 };
      await broker.configure(topic, { ...roll, 'message.timestamp.type': 'CreateTime' });
      await broker.append(topic, batchOf('end=1', laterMs));
      const cleaned = await until(`${topic} to be compacted`, async () => {
        const batches = await fetchAllBatches(broker, topic);
        return batches.every((batch) => readHeader(batch, 0).magic === 2) && batches.slice(0, -1);
      });
      const shapeOf = (batch) => {
        const { baseOffset, lastOffset, attributes, maxTimestamp, leaderEpoch } = readHeader(batch, 0);
        return { baseOffset, lastOffset, attributes, maxTimestamp, leaderEpoch, records: readRecords(batch) };
      };
      seen[topic] = { consumed, stored, found, cleaned: cleaned.map(shapeOf) };
    }
    return seen;
  }
  const fromKlamm = await observe(await running(startKlamm({ directory: ours, settings: quick })));
  expect(fromKlamm).toEqual(await observe(await running(startKafka({ directory: theirs, settings: quick }))));
});
