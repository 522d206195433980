// Klamm's commands against three Kafka brokers, beside Kafka's own tools.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createProgram } from '../../src/tools/cli/program.ts';
import { startKafkaCluster } from '../commands/kafka-cluster.ts';
import { expectCopy, expectCopyToSurviveKills, recordsOf } from '../commands/killed-copies.ts';
import { Commands, linesIn, type Words, wordsOf } from '../commands/support.ts';
import { HOST } from '../support/broker-process.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { type KafkaTools, startKafkaTools, type Tool } from '../support/kafka-tools.ts';
import { spawnChild } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { testLikeKafkasTools } from './like-kafkas-tools.ts';

const KILLS = Number(process.env.KLAMM_KILLS ?? 12);
const READER = '--reader-property parse.key=true --reader-property parse.headers=true --reader-property null.marker=~';
const LINES = Array.from({ length: 60 }, (_, at) => {
  return `${at % 3 ? `h:${at},bare:~` : '~'}\t${'kö'.repeat(at % 7)}${at % 11}\t${at % 9 ? `v\t${at}` : '~'}\n`;
}).join('');

let kafka: Awaited<ReturnType<typeof startKafkaCluster>>;
let tools: KafkaTools;
let klamm: Commands;

function fileOf(name: string, content: string) {
  writeFileSync(join(kafka.dir, name), content);
  return join(kafka.dir, name);
}

const toolFor = (command: string) => `kafka-${command.replace(/^(produc|consum)e$/, 'console-$1er')}` as Tool;

function theirs(words: Words, inputFile?: string) {
  const [command, ...args] = wordsOf(words);
  return outputOf(tools.run(toolFor(command), ['--bootstrap-server', klamm.address, ...args], inputFile));
}

/** Where Kafka's tool prints in the order of a hash table, Klamm's sorts. */
const sorted = (text: string) => text.split('\n').sort();

async function expectSame(words: string, shape: (text: string) => unknown = String) {
  const [expected, actual] = await Promise.all([theirs(words), klamm.ok(words)]);
  expect(shape(actual), words).toEqual(shape(expected));
  return actual;
}

/** Each program changes an entity of its own, named where the words have `@`. */
async function expectTwins(words: string, shape: (text: string) => unknown = String) {
  const [expected, actual] = [
    await theirs(words.replaceAll('@', 'java')),
    await klamm.ok(words.replaceAll('@', 'node')),
  ];
  const general = (text: string) => shape(text.replace(/java|node/g, '@').replace(/TopicId: \S+/, ''));
  expect(general(actual), words).toEqual(general(expected));
}

const untilShown = (words: string, pattern: RegExp) =>
  until(`${words} to show ${pattern}`, async () => pattern.test((await klamm.run(words)).stdout), {
    timeoutMs: 120_000,
  });

beforeAll(async () => {
  tools = startKafkaTools();
  kafka = await startKafkaCluster();
  klamm = new Commands(`${HOST}:${kafka.ports[0]}`);
  await klamm.ok('topics --create --topic wide --partitions 12 --replication-factor 2 --config retention.ms=-1');
  await klamm.ok(`produce --topic wide ${READER}`, LINES);
});

afterAll(() => Promise.all([tools?.close(), kafka?.close()]));

const TOOLS = `topics configs log-dirs consumer-groups get-offsets delete-records produce consume acls share-groups
  reassign-partitions leader-election`.split(/\s+/);

test.each(TOOLS)("%s knows every flag of Kafka's tool", async (name) => {
  const { stdout, stderr } = await tools.run(toolFor(name), ['--help']);
  const flags = (stdout + stderr).match(/^--[a-z][\w.-]+/gm) ?? [];
  const { options = [] } = createProgram().commands.find((command) => command.name() === name) ?? {};
  expect(flags).toContain('--bootstrap-server');
  expect(flags.filter((flag) => !options.some(({ long }) => long === flag))).toEqual(['--help', '--version']);
});

test.each(['transactions', 'features'])("%s knows every command of Kafka's tool, and their flags", async (name) => {
  const helpOf = async (...words: string[]) => (await tools.run(toolFor(name), [...words, '--help'])).stdout;
  const { commands = [] } = createProgram().commands.find((command) => command.name() === name) ?? {};
  const listed = (await helpOf()).match(/(?<=^ {4})[a-z][\w-]+/gm) ?? [];
  expect(commands.map((command) => command.name()).sort()).toEqual(listed.sort());
  for (const command of commands) {
    const flags = (await helpOf('--bootstrap-server', klamm.address, command.name())).match(/(?<=^ {2})--[\w-]+/gm);
    const own = command.options.map(({ long }) => long).filter((flag) => flag !== '--json');
    expect(own.sort(), command.name()).toEqual(flags?.sort());
  }
});

test('topics', async () => {
  await expectTwins(
    'topics --create --topic t@ --replica-assignment 1:2,2:3 --config cleanup.policy=compact,delete --config segment.ms=60000',
  );
  await expectTwins('topics --create --topic t@ --if-not-exists');
  await expectTwins('topics --alter --topic t@ --partitions 3 --replica-assignment 1:2,2:3,3:1');
  await expectTwins('topics --describe --topic t@');
  await expectSame('topics --list');
  await expectSame('topics --describe --topic wide --partition-size-limit-per-response 5');
  await expectSame('topics --describe --topics-with-overrides --topic t.*,wide', sorted);
  await expectTwins('topics --delete --topic t@');
  expect(await expectSame('topics --list --topic t.*')).toBe('\n');
});

test('configs', async () => {
  for (const name of ['cjava', 'cnode']) await klamm.ok(`topics --create --topic ${name}`);
  const changes = {
    '--topic c@': ['retention.ms=5000000,cleanup.policy=[compact,delete]', /retention.ms=5000000/],
    '--group @': ['consumer.session.timeout.ms=50000', /=50000/],
    '--user @': ['producer_byte_rate=10485760,request_percentage=12.5,consumer_byte_rate=1024', /=12.5/],
    '--entity-type users --entity-name @ --entity-type clients --entity-default': ['consumer_byte_rate=5', /=5/],
    '--user s@': ['SCRAM-SHA-512=[iterations=8192,password=a,b=c]', /8192/],
  } as const;
  for (const [entity, [settings, pattern]] of Object.entries(changes)) {
    await expectTwins(`configs --alter ${entity} --add-config ${settings}`);
    await untilShown(`configs --describe ${entity.replace('@', 'node')}`, pattern);
    await expectTwins(`configs --describe ${entity}`);
  }
  await expectSame('configs --describe --entity-type users', sorted);
  await expectSame('configs --describe --topic cnode --all');
  await expectSame('configs --describe --broker 3 --all');
  await klamm.ok('configs --alter --broker 2 --add-config log.cleaner.backoff.ms=14000');
  await expectSame('configs --alter --broker-defaults --add-config log.cleaner.backoff.ms=16000');
  await untilShown('configs --describe --broker 2', /14000.*16000/);
  await expectSame('configs --describe --entity-type brokers', sorted);
  await expectTwins('configs --alter --user s@ --delete-config SCRAM-SHA-512');
});

test('produce and consume', async () => {
  await klamm.ok('topics --create --topic by-java --partitions 12');
  await theirs(`produce --topic by-java ${READER} --timeout 0 --compression-codec snappy`, fileOf('lines', LINES));
  const untimed = async (topic: string) =>
    (await klamm.read(topic)).map((record) => ({ ...record, topic: '', timestamp: 0 }));
  expect(await untimed('wide')).toEqual(await untimed('by-java'));
  const all = ['timestamp', 'partition', 'offset', 'headers', 'key'].map(
    (part) => `--formatter-property print.${part}=true`,
  );
  await expectSame(
    `consume --topic wide --from-beginning --max-messages 60 ${all.join(' ')} --formatter-property null.literal=-`,
    sorted,
  );
  await expectSame('consume --topic by-java --partition 1 --offset 1 --max-messages 2');
});

test('get-offsets, log-dirs and delete-records', async () => {
  for (const flags of [
    '--topic wide',
    '--topic wide --time -3',
    '--topic-partitions wide:2-4,wide:10-,by.*:1 --time 1000',
  ]) {
    await expectSame(`get-offsets ${flags}`);
  }
  await expectSame('log-dirs --describe --topic-list by-java --broker-list 1,3', (text) => {
    // Kafka's tool has both the directories and their partitions in the order of a hash table.
    const inOrder = (_: string, value: unknown) =>
      Array.isArray(value) ? value.map((each) => JSON.stringify(each)).sort() : value;
    return text.split('\n').map((line) => (line.startsWith('{') ? JSON.stringify(JSON.parse(line, inOrder)) : line));
  });
  const partitions = [1, 2, 3].map((partition) => ({ topic: 'by-java', partition, offset: partition === 1 ? 1 : -1 }));
  await expectSame(
    `delete-records --offset-json-file ${fileOf('cut.json', JSON.stringify({ version: 1, partitions }))}`,
    sorted,
  );
});

test('consumer-groups, on groups without members', async () => {
  for (const reset of [
    '--topic wide --to-latest',
    '--topic wide:1,2 --shift-by -2',
    '--all-topics --to-offset 3',
    '--topic wide:4 --to-datetime 2020-01-01T00:00:00.000+01',
  ]) {
    await expectTwins(`consumer-groups --reset-offsets --group g@ ${reset} --execute`, sorted);
  }
  await expectTwins('consumer-groups --delete-offsets --group g@ --topic wide:0,5');
  await expectTwins('consumer-groups --describe --group g@');
  await expectSame(
    'consumer-groups --reset-offsets --group gjava --group gnode --all-topics --by-duration P1DT1H --export --dry-run',
    sorted,
  );
  await expectSame('consumer-groups --describe --group gjava --group gnode --state');
  await expectTwins('consumer-groups --delete --group g@');
});

test("consume shares a group with Java's consumer, and consumer-groups describes both protocols", async ({
  onTestFinished,
}) => {
  const consumer = 'org.apache.kafka.tools.consumer.ConsoleConsumer';
  for (const protocol of ['classic', 'consumer']) {
    const args = `--bootstrap-server ${klamm.address} --topic wide --group ${protocol} --command-property group.protocol=${protocol} --command-property auto.commit.interval.ms=200`;
    const { child } = spawnChild(javaCommand(QUICK_JVM, consumer, ...args.split(' ')), { stdio: 'ignore' });
    onTestFinished(() => void child.kill('SIGKILL'));
  }
  klamm.start(
    'consume --topic wide --group classic --command-property group.instance.id=one --command-property auto.commit.interval.ms=200',
  );
  await untilShown('consumer-groups --describe --group classic --members', / 6 +\n.* 6 +\n/);
  await untilShown('consumer-groups --describe --group classic --group consumer', /(?: 0 +\S+ +\/[\s\S]*?){24}/);
  for (const flags of ['--verbose', '--members', '--members --verbose', '--state --verbose']) {
    await expectSame(`consumer-groups --describe --group classic --group consumer ${flags}`, sorted);
  }
  await expectSame('consumer-groups --list --type --state stable', sorted);
  expect(
    await klamm.rejection('consumer-groups --reset-offsets --group consumer --all-topics --to-earliest'),
  ).toContain('Stop its members');
});

test("keys reads Kafka's directory as it reads the cluster", async () => {
  await klamm.ok('topics --create --topic local --replica-assignment 2,2');
  await klamm.ok(`produce --topic local ${READER}`, LINES);
  const stored = await outputOf(runKlamm('keys', join(kafka.dir, 'data-2'), '--topic', 'local'));
  expect(linesIn(stored)[0]).toBe('local: 60 records, 60 keys, 7 tombstones, 0 without a key.');
  expect(await klamm.ok('keys local')).toBe(stored);
});

test(
  "repartition, killed part-way and resumed, leaves each record once, in its key's order",
  { timeout: 25_000 * KILLS },
  () => expectCopyToSurviveKills(klamm, kafka.ports, KILLS, KILLS, '--replication-factor 2'),
);

testLikeKafkasTools('kafka', () => ({ address: klamm.address, logDirs: kafka.logDirs, tools }));

test('produce and repartition go on while a broker stops, and topics shows what is missing', async () => {
  await klamm.ok('topics --create --topic moving --partitions 6 --replication-factor 3');
  await klamm.ok('topics --create --topic lonely --replica-assignment 3,1');
  const records = recordsOf(1, 20_000);
  const copy = klamm.start('repartition moving moving-2 --partitions 4 --follow --config max.message.bytes=3000');
  await until('the copy to follow', () => copy.stderr().includes('following'));
  const producer = klamm.start('produce --topic moving --json');
  let stopping: Promise<void> | undefined;
  for (let at = 0; at < records.length; at += 500) {
    if (at === 2000) stopping = kafka.order('stop', 3);
    if (at === 18_000) await stopping;
    const text = records
      .slice(at, at + 500)
      .map((record) => `${JSON.stringify(record)}\n`)
      .join('');
    await new Promise((resolve) => producer.child.stdin?.write(text, resolve));
  }
  producer.child.stdin?.end();
  expect(await producer.ended).toMatchObject({ exitCode: 0, stderr: '' });
  copy.child.kill('SIGINT');
  expect(await copy.ended).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('holds all') });
  expectCopy(await klamm.read('moving-2'), records, 4);

  expect(await expectSame('topics --describe --unavailable-partitions --topic lonely')).toContain('Leader: none');
  expect(linesIn(await expectSame('topics --describe --under-replicated-partitions --topic moving'))).toHaveLength(6);
  for (const type of ['preferred', 'unclean']) {
    const args = ['--election-type', type, '--topic', 'lonely', '--partition', '0'];
    const { stdout } = await tools.run('kafka-leader-election', ['--bootstrap-server', klamm.address, ...args]);
    expect(stdout).toContain('NotAvailableException');
    expect(await klamm.run(['leader-election', ...args])).toMatchObject({ exitCode: 1, stdout });
  }
});
