import { writeFileSync } from 'node:fs';
import { devNull } from 'node:os';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import { seededRandom } from '../support/random.ts';
import { runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf, codecIn, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { Key, passOn, startProxy } from './proxy.ts';
import { Commands, linesIn } from './support.ts';

const ALL = '--from-beginning --until-end';
const numbers = (count: number) => Array.from({ length: count }, (_, index) => `${index}\n`).join('');
const quoted = (command: string[]) => command.map((word) => `'${word}'`).join(' ');

let broker: BrokerProcess;
let klamm: Commands;

beforeAll(async () => {
  broker = await startKlamm({
    settings: { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1 },
  });
  klamm = new Commands(broker.address);
});

afterAll(() => broker?.close());

test('any bytes come out of a pipe as they went in', async () => {
  const input = Buffer.concat([seededRandom(1).bytes(300_000), Buffer.from(`\r\n\n${'x'.repeat(200_000)}\n`)]);
  await klamm.ok('produce --topic bytes --compression-codec lz4', input);
  expect((await klamm.run(`consume --topic bytes ${ALL}`)).bytes.equals(input)).toBe(true);
  expect((await fetchAllBatches(broker, 'bytes')).map(codecIn)).toContain('lz4');

  await klamm.ok('produce --topic bytes-2 --json', await klamm.ok(`consume --topic bytes ${ALL} --json`));
  expect((await klamm.run(`consume --topic bytes-2 ${ALL}`)).bytes.equals(input)).toBe(true);
});

test.skipIf(process.platform !== 'linux')('nothing that is stored can drive a terminal', async () => {
  const escapes = '\u001b]0;title\u0007\u009b2J\u202e';
  await klamm.write('hostile', [{ key: escapes, value: escapes, headers: [{ key: escapes, value: escapes }] }]);
  await klamm.ok(`consume --topic hostile ${ALL} --group ${escapes}`);
  const commands = [
    `consume --topic hostile ${ALL} --property print.key=true --property print.headers=true`,
    `consume --topic hostile ${ALL} --json`,
    'consumer-groups --list',
    'consumer-groups --describe --all-groups',
    'keys hostile',
    `keys hostile --key-hex ${Buffer.from(escapes).toString('hex')} --value`,
  ];
  for (const words of commands) {
    const { stdout } = await runCommand(['script', '-qec', quoted(klamm.commandFor(words)), devNull]);
    expect(stdout, words).toContain('\\u001b]0;title\\u0007\\u009b2J\\u202e');
    expect(stdout.replaceAll('\r\u001b[K', '').replace(/[\r\n\t]/g, ''), words).not.toMatch(/[\p{Cc}\u202e]/u);
  }
  expect(await klamm.ok('consumer-groups --list')).toContain(escapes);
});

test('`| head` ends it quietly, and its group goes on without waiting', async () => {
  await klamm.ok('produce --topic many', numbers(200_000));
  const command = quoted(klamm.commandFor('consume --topic many --from-beginning --group heads'));
  const result = await runCommand(['bash', '-o', 'pipefail', '-c', `${command} | head -2`]);
  expect(result).toEqual({ exitCode: 0, stdout: '0\n1\n', stderr: '' });
  expect(await klamm.ok('consumer-groups --list --state empty')).toContain('heads');
});

test('starts at an offset or a time, in the middle of a batch', async () => {
  await broker.createTopic('times', { 'retention.ms': -1 });
  await broker.append('times', batchOf('a=1 b=2 c d=4', [1000, 2000, 3000, 4000], { codec: 'gzip' }));
  expect(await klamm.ok('consume --topic times --offset 1 --max-messages 2')).toBe('2\nnull\n');
  expect(await klamm.ok('consume --topic times --from-time 1970-01-01T00:00:03.5Z --until-end')).toBe('4\n');
  expect(await klamm.ok('consume --topic times --from-time 5000 --timeout-ms 0')).toBe('');
  expect(await klamm.rejection('consume --topic times --offset 5')).toContain('Give one from 0 to 4');
});

test('hides aborted and open transactions only from read_committed', async () => {
  await broker.createTopic('money');
  const producer = await TransactionalProducer.start(broker, 'money', 'bumping');
  for (const [records, outcome] of [
    ['a=1', 'commit'],
    ['a=2', 'abort'],
    ['a=3', 'commit'],
  ] as const) {
    await producer.produce('money', records);
    await producer.end(outcome);
  }
  await producer.produce('money', 'a=4');
  expect(await klamm.ok(`consume --topic money ${ALL}`)).toBe('1\n2\n3\n4\n');
  expect(await klamm.ok(`consume --topic money ${ALL} --isolation-level read_committed`)).toBe('1\n3\n');
});

test('reads old formats, and reaches the end of a log whose last records an older cleaner took', async () => {
  const old = await startKlamm({ settings: { 'offsets.topic.num.partitions': 1 } });
  onTestFinished(() => old.close());
  await old.createTopic('old', { 'cleanup.policy': 'compact' });
  await old.stop();
  const wrapped = [1, 2].map((offset) => ({ offset, key: 'k', value: `${offset}`, timestamp: 1000 * offset }));
  const messages = [legacyMessage(0, { offset: 0, key: 'k', value: '0' }), legacyWrapper(1, 'gzip', wrapped)];
  writeFileSync(pathOf(`${old.directory}/old-0`, 0, '.log'), Buffer.concat(messages));
  writeFileSync(pathOf(`${old.directory}/old-0`, 9, '.log'), '');
  const commands = new Commands((await old.start({ 'log.cleaner.enable': false })).address);
  expect(await old.endOffset('old')).toBe(9);
  const words = `consume --topic old ${ALL} --property print.timestamp=true --command-property fetch.max.wait.ms=10`;
  expect(await commands.ok(words)).toBe('NO_TIMESTAMP\t0\nCreateTime:1000\t1\nCreateTime:2000\t2\n');
  expect(await commands.ok('repartition old new --partitions 1')).toContain('new holds all of old');
  expect((await commands.read('new')).map(({ timestamp }) => timestamp)).toEqual([-1, 1000, 2000]);
});

test('a group commits exactly what was printed, up to a record that cannot be', async () => {
  await klamm.ok('produce --topic steps', 'aa\nbb\ncc\nd\nee\n');
  const words = 'consume --topic steps --from-beginning --group steps';
  expect(await klamm.ok(`${words} --max-messages 2`)).toBe('aa\nbb\n');
  expect(await klamm.run(`${words} --value-deserializer Short`)).toMatchObject({ exitCode: 1, stdout: '25443\n' });
  expect(await klamm.ok(`${words} --until-end`)).toBe('d\nee\n');
});

test('members share the partitions, and hand them over without a repeat', async () => {
  await broker.createTopic('shared', {}, 4);
  const words = 'consume --topic shared --from-beginning --group pair --command-property heartbeat.interval.ms=50';
  const members = [klamm.start(words), klamm.start(words)];
  await until(
    'two members',
    async () =>
      (await klamm.run('consumer-groups --describe --group pair --members')).stdout.match(/ 2 +$/gm)?.length === 2,
  );
  const feed = (value: string) =>
    Promise.all([0, 1, 2, 3].map((at) => broker.append('shared', batchOf(`k=${value}${at}`, Date.now()), at)));
  await feed('a');
  await until('each share', () => members.every(({ stdout }) => linesIn(stdout()).length === 2));
  members[0].child.kill('SIGTERM');
  expect(await members[0].ended).toMatchObject({ exitCode: 0, stderr: 'Processed a total of 2 messages\n' });
  await feed('b');
  await until('the rest', () => linesIn(members[1].stdout()).length >= 6);
  expect(
    linesIn(members[0].stdout() + members[1].stdout())
      .sort()
      .join(' '),
  ).toBe('a0 a1 a2 a3 b0 b1 b2 b3');
});

test('a pattern takes in new topics from their start, and lets go of deleted ones', async () => {
  await klamm.ok('produce --topic log.a', 'a\n');
  const reader = klamm.start('consume --include log\\..* --from-beginning --command-property metadata.max.age.ms=0');
  await until('the first topic', () => reader.stdout() === 'a\n');
  await broker.deleteTopic('log.a');
  await klamm.ok('produce --topic log.b', 'b\n');
  await until('the second topic', () => reader.stdout() === 'a\nb\n');
});

test('produce writes each line once, though answers are lost', async () => {
  const proxy = await startProxy([broker.port]);
  let requests = 0;
  proxy.onRequest = async (passage) => {
    if (passage.apiKey !== Key.produce || ++requests % 3 > 0) return passOn(passage);
    await passage.deliver();
    passage.hangUp();
  };
  await new Commands(proxy.address).ok('produce --topic retried --batch-size 200', numbers(300));
  expect(requests).toBeGreaterThan(10);
  expect(await klamm.ok(`consume --topic retried ${ALL}`)).toBe(numbers(300));
});

test.each(['--request-required-acks 0', '--request-required-acks 1 --sync', '--timeout 60000 --max-memory-bytes 1'])(
  'produce %s sends everything before it exits',
  async (flags) => {
    const topic = flags.replaceAll(' ', '');
    await klamm.ok(`produce --topic=${topic} ${flags}`, 'a\nb');
    // Without acknowledgements the command can end before the broker has read its request.
    await until('the records', async () => (await broker.endOffset(topic)) === 2);
    expect(await readShorthand(broker, topic)).toBe('0:~=a 1:~=b');
  },
);

test('produce says where it stopped, and does not wait for more input after a rejection', async () => {
  const line = await klamm.rejection('produce --topic lines --property parse.key=true', 'a\t1\nb\nc\t3\n');
  expect(line).toContain('Line 2 lacks the key.separator "\\t". Records acknowledged: 1.');
  expect(await klamm.rejection('produce --topic lines --json', '{"key":"a"}')).toContain('Line 1 has no "value"');
  expect(await readShorthand(broker, 'lines')).toBe('0:a=1');

  await broker.createTopic('small', { 'max.message.bytes': 200 });
  const { child, ended } = klamm.start('produce --topic small');
  child.stdin?.write(`${'x'.repeat(300)}\n`);
  expect(await ended).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('MESSAGE_TOO_LARGE') });
});
