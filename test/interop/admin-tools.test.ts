import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { startKafka } from '../support/kafka-process.ts';
import { type KafkaTools, startKafkaTools, type Tool } from '../support/kafka-tools.ts';
import { batchOfSize } from '../support/wire-batches.ts';
import * as commands from './admin-commands.ts';

/** In both brokers' static configs, so that this source shows among the synonyms. */
const CONFIGS = {
  'log.retention.minutes': 600,
  'log.index.interval.bytes': 8192,
  'share.coordinator.state.topic.replication.factor': 1,
  'share.coordinator.state.topic.min.isr': 1,
};
/** These say where and how each broker was started, which is not the same for the two. */
const STARTUP_CONFIG =
  /^ {2}(listeners|advertised\.listeners|log\.dirs?|node\.id|broker\.id|process\.roles|controller\.[\w.]+|offsets\.topic\.replication\.factor|transaction\.state\.log\.[\w.]+)=/;
/** Klamm leaves socket buffers to the system, and has no controller to tell of a failed directory. */
const OWN_CONFIG =
  /^ {2}(socket\.(send|receive)\.buffer\.bytes|log\.dir\.failure\.timeout\.ms|group\.initial\.rebalance\.delay\.ms)=/;
/** docs/settings.md lists them. */
const OWN_DEFAULTS = [
  'group.consumer.assignment.interval.ms',
  'group.share.assignment.interval.ms',
  'broker.heartbeat.interval.ms',
  'broker.session.timeout.ms',
  'max.connections',
  'max.connections.per.ip',
  'num.network.threads',
  'queued.max.request.bytes',
  'sasl.enabled.mechanisms',
  'sasl.mechanism.inter.broker.protocol',
  'sasl.server.max.receive.size',
];
/** Kafka takes these, and does not describe them unless they are set. */
const UNDESCRIBED = [
  'allow.everyone.if.no.acl.found',
  'super.users',
  'leader.replication.throttled.rate',
  'follower.replication.throttled.rate',
  'replica.alter.log.dirs.io.max.bytes.per.second',
  'sasl.oauthbearer.header.urlencode',
  'share.coordinator.state.topic.prune.interval.ms',
  'remote.log.manager.task.retry.backoff.ms',
  'remote.log.manager.task.retry.backoff.max.ms',
];

function isComparable(row: string) {
  const name = row.split('=')[0].trim();
  const isOwn = name.startsWith('klamm.') || OWN_DEFAULTS.includes(name) || UNDESCRIBED.includes(name);
  return !isOwn && !STARTUP_CONFIG.test(row) && !OWN_CONFIG.test(row);
}

let kafka: BrokerProcess;
let klamm: BrokerProcess;
let tools: KafkaTools;

beforeAll(async () => {
  tools = startKafkaTools();
  kafka = await startKafka({ settings: CONFIGS });
  klamm = await startKlamm({ settings: CONFIGS });
  for (const broker of [kafka, klamm]) {
    await broker.createTopic('filled', {}, 2);
    for (const partition of [0, 0, 0, 1]) await broker.append('filled', batchOfSize(500, Date.now()), partition);
  }
});

afterAll(() => Promise.all([tools?.close(), kafka?.close(), klamm?.close()]));

function offsetFile(name: string) {
  const partitions = commands.OFFSET_FILES[name].map(([topic, partition, offset]) => ({ topic, partition, offset }));
  const file = join(kafka.scratch, `${name}.json`);
  writeFileSync(file, JSON.stringify({ version: 1, partitions }));
  return file;
}

/** Without ids, paths, addresses and the tool's own stack frames. */
function linesOf(text: string, broker: BrokerProcess) {
  const general = text
    .replaceAll(broker.directory, 'DIRECTORY')
    .replaceAll(broker.address, 'ADDRESS')
    .replace(/TopicId: [\w-]{22}/g, 'TopicId: ID')
    .replace(/adminclient-\d+/g, 'adminclient');
  return general.split('\n').filter((line) => !/^\t(at |\.\.\. \d+ more)/.test(line));
}

async function run(broker: BrokerProcess, tool: Tool, words: string[]) {
  const args = words.map((word) => (word.startsWith('@') ? offsetFile(word.slice(1)) : word));
  const { exitCode, stdout, stderr } = await tools.run(tool, ['--bootstrap-server', broker.address, ...args]);
  await broker.catchUp();
  return { exitCode, stdout: linesOf(stdout, broker), stderr: linesOf(stderr, broker) };
}

describe.each<[Tool, string, string]>([
  ['kafka-topics', 'topics', commands.TOPICS],
  ['kafka-configs', 'topics', commands.TOPIC_CONFIGS],
  ['kafka-configs', 'brokers', commands.BROKER_CONFIGS],
  ['kafka-log-dirs', 'partitions', commands.LOG_DIRS],
  ['kafka-delete-records', 'partitions', commands.DELETE_RECORDS],
])('%s prints the same for the %s of Klamm and of Kafka', (tool, _, script) => {
  const lines = script
    .trim()
    .split('\n')
    .map((line) => [line.slice(2), Number(line[0])] as const);

  test.each(lines)('%s', async (line, exitCode) => {
    const [expected, actual] = [await run(kafka, tool, line.split(' ')), await run(klamm, tool, line.split(' '))];
    expect(expected).toMatchObject({ exitCode });
    if (line.endsWith('--broker 1 --all')) {
      // Klamm lacks many of Kafka's broker configs, but none that governs a log.
      const nameIn = (row: string) => row.split('=')[0];
      const known = new Set(actual.stdout.map(nameIn));
      expected.stdout = expected.stdout.filter((row) => known.has(nameIn(row)) || row.startsWith('  log.'));
      for (const result of [expected, actual]) result.stdout = result.stdout.filter(isComparable);
    }
    expect(actual).toEqual(expected);
  });
});
