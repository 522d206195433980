// The same groups on both brokers, seen through Kafka's tools, and then by each broker on the other's directory.

import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Writer } from '../../src/protocol/writer.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { ClassicConsumer } from '../groups/classic-consumer.ts';
import { consumerOf, GroupRequests, type Member } from '../groups/requests.ts';
import { OffsetTransactions } from '../groups/transactions.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { expectedIn, FIELD, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { type KafkaTools, startKafkaTools } from '../support/kafka-tools.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

const SESSION_MS = 900_000;
const OFFSETS_PARTITIONS = 3;
const CONFIGS = {
  'log.retention.ms': -1,
  'offsets.topic.num.partitions': OFFSETS_PARTITIONS,
  'transaction.state.log.num.partitions': 1,
  'group.initial.rebalance.delay.ms': 0,
  'group.consumer.assignment.interval.ms': 0,
  'group.consumer.session.timeout.ms': SESSION_MS,
  'group.consumer.max.session.timeout.ms': SESSION_MS,
};
const GROUP_IDS = ['classic', 'modern', 'idle', 'switched', 'in-transaction', 'doomed', 'gone', 'mixed', 'back'];

const COMMANDS = `
--list
--list --state --type
--list --state stable --type consumer
--describe --all-groups
--describe --group classic --verbose
--describe --group modern --verbose
--describe --all-groups --members --verbose
--describe --all-groups --state --verbose
--describe --group missing
--reset-offsets --group idle --topic orders --to-datetime 1970-01-01T00:00:02.500Z --dry-run
--reset-offsets --group idle --all-topics --to-datetime 1970-01-01T00:00:01.500Z --execute
--reset-offsets --group classic --topic orders --to-earliest --execute
--reset-offsets --group modern --topic orders --to-earliest --execute
--describe --group idle
--delete-offsets --group idle --topic orders:0
--delete-offsets --group classic --topic orders
--delete-offsets --group modern --topic orders
--delete-offsets --group missing --topic orders
--delete --group doomed
--delete --group classic
--delete --group missing
--describe --all-groups
`;

let kafka: BrokerProcess;
let klamm: BrokerProcess;
let tools: KafkaTools;
const classicMembers = new Map<BrokerProcess, Member>();
const migrating = new Map<BrokerProcess, ClassicConsumer[]>();

/** A consumer's assignment of both partitions of `orders`, in version 0. Every byte of it is valid UTF-8. */
function wholeTopic() {
  const writer = new Writer();
  writer.int16(0);
  writer.int32(1);
  writer.string('orders', false);
  for (const number of [2, 0, 1, 0]) writer.int32(number);
  return writer.toBuffer().toString();
}

async function fill(broker: BrokerProcess) {
  await broker.createTopic('orders', {}, 2);
  for (const partition of [0, 1]) await broker.append('orders', batchOf('a=1 b=2 c=3', [1000, 2000, 3000]), partition);
  const groups = [];
  for (const groupId of GROUP_IDS) groups.push(await new GroupRequests(broker, groupId).ready());
  const [classic, modern, idle, switched, inTransaction, doomed, gone, mixed, back] = groups;
  for (const group of [idle, switched, doomed, gone]) await group.commit('orders', 3);

  const terms = { ...consumerOf('orders'), groupInstanceId: 'one', sessionTimeoutMs: SESSION_MS };
  const member = await classic.lead(terms, wholeTopic());
  classicMembers.set(broker, member);
  await classic.commit('orders', 1, { by: member });

  // This one is left in the middle of a handover.
  const ranged = (instanceId: string) => ({ instanceId, serverAssignor: 'range', rebalanceTimeoutMs: SESSION_MS });
  await modern.enter('first', ['orders'], ranged('a'));
  await modern.beat('first', -2, { instanceId: 'a' });
  await modern.enter('a', ['orders'], ranged('a'));
  await modern.enter('b', ['orders'], ranged('b'));
  await modern.beat('a', 2);
  await modern.commit('orders', 2, { by: { memberId: 'a', generationId: 2 } });

  await switched.leave([await switched.lead(consumerOf('orders'))]);
  await switched.enter('a', ['orders']);
  await switched.beat('a', -1);
  await gone.enter('a', null, { subscribedTopicRegex: 'ord.*' });
  await gone.beat('a', -1);
  await gone.delete();

  // One has members of both protocols. The other had, until its static member came back as a classic one.
  const patient = { sessionTimeoutMs: SESSION_MS, rebalanceTimeoutMs: SESSION_MS };
  for (const group of [mixed, back]) {
    const a = await new ClassicConsumer(group, 'orders', 'a').lead([0, 1], {}, patient);
    await group.enter('b', ['orders'], ranged('b'));
    await a.join({}, patient);
    await a.sync();
    await group.beat('b', 2);
    migrating.set(broker, [...(migrating.get(broker) ?? []), a]);
  }
  const returning = new ClassicConsumer(back, 'orders', 'b');
  await returning.join({}, patient);
  await returning.sync();

  const producer = await OffsetTransactions.start(inTransaction, 'producer');
  for (const offset of [1, 2]) {
    await producer.commit('orders', offset);
    await producer.end(offset === 1);
  }
}

beforeAll(async () => {
  tools = startKafkaTools();
  kafka = await startKafka({ settings: CONFIGS });
  klamm = await startKlamm({ settings: CONFIGS });
  for (const broker of [kafka, klamm]) await fill(broker);
});

afterAll(() => Promise.all([tools?.close(), kafka?.close(), klamm?.close()]));

/** Without addresses, generated ids, stack frames, and the order and padding of rows. */
function linesOf(text: string) {
  const general = text
    .replace(/127\.0\.0\.1:\d+/g, ' ADDRESS ')
    .replace(/-[\da-f-]{36}/g, '-ID')
    .replace(/(?<=\s)[\w-]{22}(?=\s+(b\s+)?\/127)/g, 'ID')
    .replace(/adminclient-\d+/g, 'adminclient');
  const lines = general.split('\n').filter((line) => !/^\t(at |\.\.\. \d+ more)/.test(line));
  return lines.map((line) => line.replace(/\s+/g, ' ').trim()).sort();
}

async function run(broker: BrokerProcess, line: string) {
  const args = ['--bootstrap-server', broker.address, ...line.split(' ')];
  const { exitCode, stdout, stderr } = await tools.run('kafka-consumer-groups', args);
  return { exitCode, stdout: linesOf(stdout), stderr: linesOf(stderr) };
}

describe('kafka-consumer-groups prints the same for Klamm and for Kafka', () => {
  test.each(COMMANDS.trim().split('\n'))('%s', async (line) => {
    const expected = await run(kafka, line);
    expect(expected.stdout.join('')).not.toBe('');
    expect(await run(klamm, line)).toEqual(expected);
  });

  test('and that includes the lag', async () => {
    const { stdout } = await run(klamm, '--describe --group classic');
    expect(stdout).toContainEqual(expect.stringMatching(/^classic orders 0 1 3 2 one-ID/));
  });
});

test('kafka-dump-log decodes the same offsets from both, in the same partitions, and every record of Klamm', async () => {
  const decoded = async ({ directory }: BrokerProcess) => {
    const lines: string[] = [];
    for (let partition = 0; partition < OFFSETS_PARTITIONS; partition++) {
      const file = pathOf(join(directory, `__consumer_offsets-${partition}`), 0, '.log');
      const dump = await outputOf(tools.run('kafka-dump-log', ['--offsets-decoder', '--files', file]));
      lines.push(...dump.split('\n').flatMap((line) => (line.startsWith('|') ? `${partition} ${line}` : [])));
    }
    return lines.filter((line) => !line.includes('endTxnMarker'));
  };
  const offsetsIn = (lines: string[]) =>
    lines
      .filter((line) => line.includes('key: {"type":"1"'))
      .map((line) => line.replace(/ \|.* key:|"commitTimestamp":\d+|,"topicId":"[^"]*"/g, ''))
      .sort();
  const [expected, actual] = [await decoded(kafka), await decoded(klamm)];
  expect(offsetsIn(actual)).toEqual(offsetsIn(expected));
  const types = new Set(actual.map((line) => /key: \{"type":"(\d+)".* payload: (\{"version|<DELETE>)/.exec(line)?.[1]));
  expect(types).toEqual(new Set(['1', '2', '3', '4', '5', '6', '7', '8', '16']));
});

test("each broker goes on with the other's groups", async () => {
  const viewOf = async (broker: BrokerProcess) => {
    for (const groupId of GROUP_IDS) await new GroupRequests(broker, groupId).ready();
    await broker.untilLeading('orders', 2);
    const views = [];
    for (const view of ['--offsets', '--members', '--state']) {
      views.push(await run(broker, `--describe --all-groups --verbose ${view}`));
    }
    return views;
  };
  const expected = await viewOf(kafka);
  await Promise.all([kafka.stop(), klamm.stop()]);
  for (const [start, former] of [
    [startKafka, klamm],
    [startKlamm, kafka],
  ] as const) {
    const broker = await start({ directory: former.directory, settings: CONFIGS });
    onTestFinished(() => broker.close());
    expect(await viewOf(broker)).toEqual(expected);
    expect(await new GroupRequests(broker, 'classic').heartbeat(classicMembers.get(former))).toBe(0);

    for (const consumer of migrating.get(former) ?? []) {
      consumer.group = new GroupRequests(broker, consumer.group.groupId);
      expect(await consumer.sync()).toMatchObject({ errorCode: 0, partitions: [0] });
    }

    const modern = new GroupRequests(broker, 'modern');
    const waiting = await modern.beat('b', 3);
    expect(waiting).toMatchObject({ errorCode: 0, assignment: null });
    expect(await modern.beat('a', 2, { topicPartitions: [] })).toMatchObject({ errorCode: 0 });
    const taken = await until('the handover', async () => (await modern.beat('b', waiting.memberEpoch)).assignment);
    expect(taken).toMatchObject({ topicPartitions: [{ partitions: [1] }] });
  }
});

test.for(['kafka-3.9', 'kafka-4.3', 'kafka-4.3-killed'])('serves the offsets in %s', async (name, { skip }) => {
  skip(!hasField, `${FIELD} is absent`);
  const { groups } = expectedIn(name);
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  const broker = await startKlamm({ directory: unpackField(name, dir), settings: { 'log.retention.ms': -1 } });
  onTestFinished(() => broker.close());
  for (const [groupId, offsets] of Object.entries(groups)) {
    expect(await new GroupRequests(broker, groupId).offsets()).toEqual(offsets);
  }
  expect(broker.output()).not.toContain('cannot be read');
});
