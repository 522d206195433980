// What `export` writes, what `produce --json` makes of it, and the filters that `export` and `consume` share.
import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { oddRecords } from './odd-records.ts';
import { Commands, linesIn } from './support.ts';

const ALL = '--from-beginning --until-end';
const DAY_MS = 86_400_000;

let broker: BrokerProcess;
let klamm: Commands;

beforeAll(async () => {
  broker = await startKlamm({ settings: { 'transaction.state.log.num.partitions': 1 } });
  klamm = new Commands(broker.address);
});

afterAll(() => broker?.close());

async function exported(topic: string, ...flags: string[]) {
  const path = join(temporaryDir(), 'out.jsonl');
  await klamm.ok(['export', '--topic', topic, '--to', path, ...flags]);
  return readFileSync(path, 'utf8');
}

const parsed = (text: string) => linesIn(text).map((line) => JSON.parse(line));

test('a copy keeps every byte, partition and timestamp, also from a file that an editor has saved', async () => {
  for (const topic of ['odd', 'odd-2', 'odd-3']) await broker.createTopic(topic, {}, 3);
  await klamm.write('odd', oddRecords('odd'));
  const text = await exported('odd');
  expect(parsed(text)).toEqual(oddRecords('odd'));
  await klamm.ok('produce --topic odd-2 --json', `\ufeff${text.replaceAll('\n', '\r\n\r\n')}`);
  await klamm.ok('produce --topic odd-3 --json', await klamm.ok(`consume --topic odd-2 ${ALL} --json`));
  expect(parsed(await exported('odd-3'))).toEqual(oddRecords('odd-3'));
  expect(await klamm.rejection('produce --topic odd-3 --json', Buffer.from(`\ufeff${text}`, 'utf16le'))).toContain(
    'UTF-16',
  );
});

test('an aborted record never becomes committed', async () => {
  await broker.createTopic('txn');
  const producer = await TransactionalProducer.start(broker, 'export', 'bumping');
  for (const end of ['abort', 'commit', undefined] as const) {
    await producer.produce('txn', `k=${end}`, { timestamp: Date.now() });
    if (end) await producer.end(end);
  }
  const path = join(temporaryDir(), 'txn.jsonl');
  expect((await klamm.run(`export --topic txn --to ${path}`)).stderr).toContain('a transaction is still open');
  expect(parsed(readFileSync(path, 'utf8'))).toMatchObject([{ value: 'commit' }]);
  const uncommitted = await klamm.ok(`consume --topic txn ${ALL} --json`);
  expect(await klamm.rejection('produce --topic txn-2 --json', uncommitted)).toMatch(
    /Line 1 .*aborted.*acknowledged: 0/,
  );
  const committed = await klamm.ok(`consume --topic txn ${ALL} --json --isolation-level read_committed`);
  await klamm.ok('produce --topic txn-2 --json', committed);
  expect(await klamm.read('txn-2')).toMatchObject([{ value: 'commit' }]);
});

test.for([
  ['short', { 'retention.ms': DAY_MS }, 0, 'retention.ms=-1', '--allow-expiry'],
  ['aged', { 'cleanup.policy': 'compact', 'klamm.retention.max.ms': DAY_MS }, 0, 'klamm.retention.max.ms=-1'],
  ['stamped', { 'message.timestamp.type': 'LogAppendTime' }, 0, 'would replace'],
  ['narrow', {}, 1, 'has 1 partition', '--repartition'],
] as const)('a topic that would change a copy is refused: %s', async ([topic, configs, partition, cause, flag]) => {
  await broker.createTopic(topic, configs);
  const line = JSON.stringify({ partition, offset: 7, timestamp: Date.now() - 2 * DAY_MS, key: 'k', value: 'v' });
  const message = await klamm.rejection(`produce --topic ${topic} --json`, line);
  expect([message.includes(cause), message.includes('acknowledged: 0')], message).toEqual([true, true]);
  if (flag) await klamm.ok(`produce --topic ${topic} --json ${flag}`, line);
});

test('a file is checked to its end before its first record is written', async () => {
  await broker.createTopic('whole');
  const path = join(temporaryDir(), 'in.jsonl');
  const load = (...flags: string[]) =>
    runCommand(klamm.commandFor(['produce', '--topic', 'whole', '--json', ...flags]), path);
  writeFileSync(path, `${'{"partition":0,"value":"first"}\n'.repeat(5000)}{"partition":1,"value":"last"}`);
  expect((await load()).stderr).toMatch(/Line 5001 is for partition 1.*acknowledged: 0/);
  expect((await load('--repartition')).exitCode).toBe(0);
  expect(await klamm.read('whole')).toHaveLength(5001);
});

test('a file is also checked for what the broker would reject', async () => {
  await broker.createTopic('picky', { 'cleanup.policy': 'compact', 'message.timestamp.before.max.ms': DAY_MS });
  const path = join(temporaryDir(), 'in.jsonl');
  const load = (last: object, ...flags: string[]) => {
    writeFileSync(path, `{"key":"k","value":"first"}\n${JSON.stringify(last)}`);
    return runCommand(klamm.commandFor(['produce', '--topic', 'picky', '--json', ...flags]), path);
  };
  const large = { key: 'k', value: 'v'.repeat(3_000_000) };
  expect((await load({ value: 'v' })).stderr).toMatch(/Line 2 has no key.*acknowledged: 0/);
  expect((await load({ key: 'k', value: 'v', timestamp: 5 })).stderr).toMatch(/Line 2 .*before.max.*acknowledged: 0/);
  expect((await load(large)).stderr).toMatch(/Line 2 takes 3000\d+ bytes.*--compression-codec.*acknowledged: 0/);
  expect((await load(large, '--compression-codec', 'gzip')).exitCode).toBe(0);
  expect(await klamm.ok('get-offsets --topic picky')).toBe('picky:0:2\n');
});

test('a value that escapes would swell beyond the limit of a line is still loaded', async () => {
  for (const topic of ['zeros', 'zeros-2']) await broker.createTopic(topic);
  const zeros = Buffer.alloc(12_000_000);
  await klamm.ok('produce --topic zeros --compression-codec gzip', zeros);
  await klamm.ok('produce --topic zeros-2 --json --compression-codec gzip', await exported('zeros'));
  const { bytes } = await klamm.run(`consume --topic zeros-2 ${ALL}`);
  expect(bytes.subarray(0, -1).equals(zeros)).toBe(true);
});

test('times may be now, seconds get a warning, and waits take units', async () => {
  await broker.createTopic('timed');
  await klamm.ok('produce --topic timed --timeout 1s --batch-size 16KiB', 'a');
  const consume = 'consume --topic timed --from-beginning --timeout-ms 1m --until-time';
  expect(await klamm.ok(`${consume} now`)).toBe('a\n');
  expect((await klamm.run(`${consume} 1799073323`)).stderr).toContain('If it is seconds, write 1799073323000');
});

test('filters go by key, text, header and time, over several topics', async () => {
  for (const topic of ['a', 'b']) await broker.createTopic(topic, { 'retention.ms': -1 });
  // The last record is late, so a read that stopped at the first newer one would miss it.
  await broker.append(
    'a',
    batchOf('ann=early ann=one anna=two ann=new ann=late', [500, 1000, 1500, 2000, 1999], { codec: 'lz4' }),
  );
  await klamm.write('b', [
    {
      timestamp: 1200,
      key: 'ann',
      value: 'three',
      headers: [
        { key: 'h', value: '1' },
        { key: 'h', value: '=2' },
      ],
    },
    { timestamp: 700, value: 'old ann', headers: [{ key: 'h', value: null }] },
  ]);
  const found = async (flags: string) => linesIn(await klamm.ok(`consume --topic a --topic b ${flags}`)).sort();
  expect(await found('--from-time 1000 --until-time 2000 --key ann')).toEqual(['late', 'one', 'three']);
  expect(await found(`${ALL} --contains ann --contains o`)).toEqual(['old ann', 'one', 'two']);
  expect(await found(`${ALL} --header h --property print.topic=true`)).toEqual(['Topic:b\told ann', 'Topic:b\tthree']);
  expect(parsed(await exported('b', '--header', 'h==2'))).toMatchObject([{ value: 'three' }]);
  expect(await klamm.rejection('consume --topic a --key ann --group g')).toContain('would commit past');
  expect((await klamm.run('consume --topic a --until-end')).stderr).toContain('add --from-beginning');
});

test('an end time that has yet to come is waited for', async () => {
  await broker.createTopic('soon');
  await broker.append('soon', batchOf('k=now k=never', [Date.now(), Date.now() + 600_000]));
  const untilMs = Date.now() + 1000;
  expect(await klamm.ok(`consume --topic soon --from-beginning --until-time ${untilMs}`)).toBe('now\n');
  expect(Date.now()).toBeGreaterThanOrEqual(untilMs);
});

test('an export that fails or is stopped leaves the old file and nothing else', async () => {
  await klamm.write('framed', [{ value: 'x'.repeat(300_000) }, { value: '\0\0\0\0\x01payload' }]);
  let requests = 0;
  const registry = createServer((_, response) => (++requests === 1 ? response.writeHead(403).end() : undefined));
  await new Promise<void>((resolve) => registry.listen(0, HOST, resolve));
  onTestFinished(() => void registry.close());
  const dir = temporaryDir();
  const path = join(dir, 'out.jsonl');
  writeFileSync(path, 'old');
  expect(await klamm.rejection(`export --topic framed --to ${path}`)).toContain('--overwrite');
  const words = `export --topic framed --to ${path} --overwrite --schema-registry http://${HOST}:${(registry.address() as AddressInfo).port}`;
  expect(await klamm.rejection(words)).toContain('status 403');
  const running = klamm.start(words);
  await until('the export waits for a schema', () => requests === 2);
  expect(readdirSync(dir)).toHaveLength(2);
  running.child.kill('SIGINT');
  expect((await running.ended).exitCode).toBe(1);
  expect([readdirSync(dir), readFileSync(path, 'utf8')]).toEqual([['out.jsonl'], 'old']);
  symlinkSync(path, join(dir, 'link.jsonl'));
  expect(await klamm.rejection(`export --topic framed --to ${dir}/link.jsonl --overwrite`)).toContain(
    'not a plain file',
  );
});
