import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';
import { batchOf } from '../support/wire-batches.ts';
import { Key, passOn, startProxy } from './proxy.ts';
import { Commands, linesIn } from './support.ts';

let broker: BrokerProcess;
let klamm: Commands;

beforeAll(async () => {
  broker = await startKlamm({ settings: { 'offsets.topic.num.partitions': 1 } });
  klamm = new Commands(broker.address);
  await broker.createTopic('orders', { 'retention.ms': -1 }, 2);
  await broker.append('orders', batchOf('a=1 b=2 c=3', [1000, 2000, 3000]));
});

afterAll(() => broker?.close());

function fileOf(name: string, content: string) {
  writeFileSync(join(broker.scratch, name), content);
  return join(broker.scratch, name);
}

test.each([
  ['topics', 'exactly one of --list'],
  ['topics --lst', 'Did you mean --list?'],
  ['topics --list --partitions 3', '--partitions does not go with --list'],
  ['topics --delete --topic a --topic b', '--topic only once'],
  ['topics --describe --topic (', 'neither a topic nor a pattern'],
  ['topics --create --topic orders', 'TOPIC_ALREADY_EXISTS'],
  ['topics --list --command-property request.timeout.ms=soon', 'request.timeout.ms is "soon"'],
  ['configs --describe --bootstrap-controller localhost:1', '--bootstrap-controller is not supported'],
  ['configs --alter --broker= --add-config log.retention.ms=1', 'The name is empty'],
  ['consumer-groups --describe --group nobody', 'does not exist'],
  ['consumer-groups --reset-offsets --group g --topic orders:7 --to-latest', 'no such topic or partition'],
  ['consumer-groups --reset-offsets --group g --topic orders --by-duration P1M', 'not a duration'],
  ['get-offsets --time yesterday', 'not a time'],
  ['consume --topic ordres', 'no such topic'],
  ['consume --topic orders --property print.kye=true', 'knows no print.kye'],
  ['produce --topic bad/name', 'INVALID_TOPIC_EXCEPTION'],
])('%s gets one line', async (words, reason) => {
  expect(await klamm.rejection(words)).toContain(reason);
});

test('deletes only the topic that is named, though its dot would match others', async () => {
  for (const topic of ['eu.sales', 'eu-sales']) await broker.createTopic(topic);
  await klamm.ok('topics --delete --topic eu.sales');
  expect(await klamm.ok('topics --list --topic eu.*')).toBe('eu-sales\n');
});

test('changes nothing without --execute, and restores what it exported', async () => {
  const reset = (flags: string) => klamm.ok(['consumer-groups', '--reset-offsets', ...flags.split(' ')]);
  await reset('--group a,"b --topic orders:0 --to-offset 2 --execute');
  const file = fileOf('offsets.csv', await reset('--all-groups --all-topics --to-current --export'));
  await reset('--all-groups --all-topics --to-earliest');
  expect(await reset('--group a,"b --all-topics --shift-by -1 --execute --export')).toBe('orders,0,1\n\n');
  await reset(`--all-groups --from-file ${file} --execute`);
  expect(
    linesIn(await klamm.ok('consumer-groups --describe --all-groups'))[1]
      .split(/ +/)
      .join(' '),
  ).toBe('a,"b orders 0 2 3 1 - - -');
});

test('deletes no records if any line of the file is wrong, and fails if a partition does', async () => {
  await broker.createTopic('cut');
  await broker.append('cut', batchOf('a=1 b=2', Date.now()));
  const run = (second: object) => {
    const partitions = [{ topic: 'cut', partition: 0, offset: 1 }, second];
    return klamm.rejection(`delete-records --offset-json-file ${fileOf('cut.json', JSON.stringify({ partitions }))}`);
  };
  expect(await run({ topic: 'cut', partition: 1 })).toContain('in entry 2');
  expect(await broker.startOffset('cut')).toBe(0);
  expect(await run({ topic: 'cut', partition: 1, offset: 0 })).toContain('cut-1');
  expect(await broker.startOffset('cut')).toBe(1);
  expect(await klamm.ok('delete-records --topic cut --partition 0 --offset -1')).toContain('cut-0\tlow_watermark: 2');
});

test('warns of a client property that has no effect', async () => {
  const { exitCode, stderr } = await klamm.run(
    `topics --list --command-config ${fileOf('client', 'client.id=x\nacks=1')}`,
  );
  expect([exitCode, stderr]).toEqual([0, 'Warning: this command has no use for acks.\n']);
});

test('names the advertised address that it cannot reach, and passes over a dead bootstrap server', async () => {
  // Nothing listens on this socket's own port, and nobody else can take it.
  const socket = connect({ host: HOST, port: broker.port, localAddress: HOST });
  onTestFinished(() => void socket.destroy());
  await once(socket, 'connect');
  const dead = `${HOST}:${socket.localPort}`;
  expect(await new Commands(dead).rejection('topics --list')).toContain('nothing listens there. Start the');
  expect(await new Commands(`${dead},${broker.address}`).ok('topics --list')).toContain('orders');

  const lost = await startKlamm({ settings: { 'advertised.listeners': `PLAINTEXT://${dead}` } });
  onTestFinished(() => lost.close());
  const line = await new Commands(lost.address).rejection('log-dirs --command-property default.api.timeout.ms=2000');
  expect(line).toContain(`${dead}: nothing listens there. Check that broker, and its advertised.listeners`);
});

test('gives up on a broker that stops answering', async () => {
  const proxy = await startProxy([broker.port]);
  proxy.onRequest = async (passage) => passage.apiKey === Key.fetch || passOn(passage);
  const words =
    'consume --topic orders --command-property default.api.timeout.ms=1000 --command-property fetch.max.wait.ms=0';
  expect(await new Commands(proxy.address).rejection(words)).toContain('KLAMM_TIMED_OUT');
});

test('asks an old broker only what it serves, and names what it cannot do', async () => {
  // The highest versions of Kafka 2.4, by request key.
  const served = {
    0: 8,
    1: 11,
    2: 5,
    3: 9,
    8: 8,
    9: 6,
    10: 3,
    11: 6,
    12: 4,
    13: 4,
    14: 4,
    15: 5,
    16: 3,
    18: 3,
    19: 5,
    22: 2,
    32: 2,
  };
  const proxy = await startProxy([broker.port]);
  proxy.onRequest = async (passage) => {
    if (!(passage.version <= served[passage.apiKey])) return passage.hangUp();
    const response = await passage.deliver();
    for (let at = 10; passage.apiKey === Key.apiVersions && at < response.length; at += 6) {
      response.writeInt16BE(served[response.readInt16BE(at)] ?? -1, at + 4);
    }
    passage.response(response);
  };
  const old = new Commands(proxy.address);
  await old.ok('repartition orders orders-old --partitions 1');
  expect(await old.ok('consume --topic orders-old --from-beginning --until-end --group old')).toBe('1\n2\n3\n');
  expect(await old.ok('consumer-groups --describe --group old')).toMatch(/orders-old +0 +3 +3 +0/);
  expect(await old.ok('topics --describe --topic orders-old')).toContain('Elr: N/A');
  expect(await old.rejection('get-offsets --topic orders --time max-timestamp')).toContain('only up to version 5');
});
