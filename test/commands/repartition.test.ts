import { afterAll, beforeAll, expect, test } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { expectCopy, expectCopyToSurviveKills, recordsOf } from './killed-copies.ts';
import { Key, passOn, startProxy } from './proxy.ts';
import { Commands } from './support.ts';

/** KLAMM_KILLS=300 makes it a long run. */
const KILLS = Number(process.env.KLAMM_KILLS ?? 18);
const SMALL_ROUNDS = '--config max.message.bytes=1500';

let broker: BrokerProcess;
let klamm: Commands;

beforeAll(async () => {
  const settings = {
    'log.cleaner.backoff.ms': 20,
    'offsets.topic.num.partitions': 1,
    'transaction.state.log.num.partitions': 1,
  };
  broker = await startKlamm({ settings });
  klamm = new Commands(broker.address);
});

afterAll(() => broker?.close());

async function filled(topic: string, count: number, settings = {}) {
  const records = recordsOf(count, count);
  await broker.createTopic(topic, settings, 2);
  await klamm.write(topic, records);
  return records;
}

/** Kills a copy as it sends its nth round, which the broker then gets or not. */
async function killAtRound(words: string, round: number, isDelivered: boolean) {
  const proxy = await startProxy([broker.port]);
  const { child, ended } = new Commands(proxy.address).start(words);
  let left = round;
  proxy.onRequest = async (passage) => {
    if (passage.apiKey !== Key.produce || --left > 0) return passOn(passage);
    if (isDelivered) await passage.deliver();
    child.kill('SIGKILL');
  };
  expect((await ended).exitCode).toBe(null);
}

test("killed part-way and resumed, it leaves each record once, in its key's order", { timeout: 10_000 * KILLS }, () =>
  expectCopyToSurviveKills(klamm, [broker.port], KILLS, KILLS),
);

test('writes each batch once when answers are lost and connections break', async () => {
  const records = await filled('shaky', 500);
  const proxy = await startProxy([broker.port]);
  let writes = 0;
  proxy.onRequest = async (passage) => {
    if (![Key.produce, Key.offsetCommit, Key.fetch].includes(passage.apiKey) || ++writes % 5 > 0)
      return passOn(passage);
    if (writes % 2 === 0) await passage.deliver();
    passage.hangUp();
  };
  await new Commands(proxy.address).ok(`repartition shaky shaky-2 --partitions 3 ${SMALL_ROUNDS}`);
  expect(writes).toBeGreaterThan(20);
  expectCopy(await klamm.read('shaky-2'), records, 3);
});

test('a second copy takes over, and the first, whose batch was on its way, stops', async () => {
  const records = await filled('twice', 400);
  const proxy = await startProxy([broker.port]);
  const words = `repartition twice twice-2 --partitions 3 ${SMALL_ROUNDS}`;
  const first = new Commands(proxy.address).start(words);
  let rounds = 0;
  proxy.onRequest = async (passage) => {
    if (passage.apiKey === Key.produce && ++rounds === 2) await klamm.ok(words);
    return passOn(passage);
  };
  expect(await first.ended).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('KLAMM_TAKEN_OVER') });
  expectCopy(await klamm.read('twice-2'), records, 3);
});

test('of copies that start at once, one finishes the work', async () => {
  const records = await filled('race', 1500);
  const results = await Promise.all(
    [1, 2, 3].map(() => klamm.run(`repartition race race-2 --partitions 3 ${SMALL_ROUNDS}`)),
  );
  expect(results.map(({ exitCode }) => exitCode)).toContain(0);
  for (const { exitCode, stderr } of results) if (exitCode !== 0) expect(stderr).toContain('KLAMM_TAKEN_OVER');
  expectCopy(await klamm.read('race-2'), records, 3);
});

test('loses no latest value when the cleaner thins the round in flight', async () => {
  await broker.createTopic('state', { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1 });
  const records = recordsOf(5, 300).filter(({ key, value }) => key && value);
  await klamm.write('state', records);
  const words = `repartition state state-2 --partitions 3 ${SMALL_ROUNDS} --config min.compaction.lag.ms=999999999999`;
  await killAtRound(words, 2, false);
  await broker.configure('state', { 'min.cleanable.dirty.ratio': 0, 'max.compaction.lag.ms': 1 });
  await until('the cleaner', async () => (await readShorthand(broker, 'state')).split(':').length <= 41);
  await klamm.ok(words);
  const copied = await klamm.read('state-2');
  const latest = (all: typeof records) => Object.fromEntries(all.map(({ key, value }) => [key, value]));
  expect(latest(copied)).toEqual(latest(records));
  expect(new Set(copied.map(({ value }) => value)).size).toBe(copied.length);
  expect(copied.length).toBeLessThan(records.length);
  expect(await broker.configsOf('state-2')).toMatchObject({ 'cleanup.policy': 'compact' });
});

test('leaves out aborted records, waits for an open transaction, and follows until the cut-over', async () => {
  await broker.createTopic('live');
  const producer = await TransactionalProducer.start(broker, 'live', 'bumping');
  await producer.produce('live', 'a=aborted b=aborted');
  await broker.append('live', batchOf('a=1', Date.now()));
  await producer.end('abort');
  await producer.produce('live', 'a=2');
  expect(await klamm.run('repartition live live-2 --partitions 1 --until-idle 0')).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining('Copied 1 record. live has 1 more offset, as a transaction there is still open.'),
  });

  const copy = klamm.start('repartition live live-2 --follow');
  await until('the copy to follow', () => copy.stderr().includes('following'));
  await producer.end('commit');
  await until('the committed record', async () => (await broker.endOffset('live-2')) === 2);
  await klamm.ok('topics --alter --topic live --partitions 2');
  await broker.append('live', batchOf('a=3 a', Date.now()), 1);
  copy.child.kill('SIGINT');
  expect(await copy.ended).toMatchObject({ exitCode: 0, stdout: 'Copied 3 records. live-2 holds all of live.\n' });
  expect(await readShorthand(broker, 'live-2')).toBe('0:a=1 1:a=2 2:a=3 3:a');
});

test('orders a key that lies in two partitions by time', async () => {
  await broker.createTopic('grown', { 'retention.ms': -1 }, 2);
  await broker.append('grown', batchOf('a=2 a=4', [2000, 4000]), 0);
  await broker.append('grown', batchOf('a=1 a=3', [1000, 3000]), 1);
  await klamm.ok('repartition grown grown-2 --partitions 1');
  expect(await readShorthand(broker, 'grown-2')).toBe('0:a=1 1:a=2 2:a=3 3:a=4');
});

test("keeps the broker's timestamps of a LogAppendTime source, and says how to switch back", async () => {
  await filled('stamped', 20, { 'message.timestamp.type': 'LogAppendTime', 'message.timestamp.before.max.ms': 1 });
  const { stderr } = await klamm.run('repartition stamped stamped-2 --partitions 2');
  expect(stderr).toContain('--topic stamped-2 --add-config message.timestamp.type=LogAppendTime');
  expectCopy(await klamm.read('stamped-2'), await klamm.read('stamped'), 2);
});

test('rejects a target that would not hold a true copy, and goes on once that is repaired', async () => {
  const records = await filled('plain', 100);
  const cases = {
    restamping: [{ 'message.timestamp.type': 'LogAppendTime' }, 'message.timestamp.type=CreateTime'],
    brief: [{ 'retention.ms': 3_600_000 }, 'retention.ms=-1'],
    strict: [{ 'message.timestamp.before.max.ms': 1000 }, 'message.timestamp.before.max.ms='],
    keyed: [{ 'cleanup.policy': 'compact' }, 'cleanup.policy=delete'],
  } as const;
  for (const [target, [settings, advice]] of Object.entries(cases)) {
    await broker.createTopic(target, settings, 2);
    const line = await klamm.rejection(`repartition plain ${target}`);
    expect(line).toContain(advice);
    await klamm.ok(/`klamm (.*?)`/.exec(line)?.[1] ?? '');
    await klamm.ok(`repartition plain ${target}`);
    expectCopy(await klamm.read(target), records, 2);
  }
  await broker.createTopic('other');
  await broker.append('other', batchOf('a=1', Date.now()));
  expect(await klamm.rejection('repartition plain other')).toContain('other has records');
  expect(await klamm.rejection('repartition other keyed')).toContain('a copy of another topic, named plain');
  expect(await klamm.rejection('repartition plain keyed --partitions 9')).toContain('exists, with 2 partitions');
  expect(await klamm.rejection('repartition plain new')).toContain('Add --partitions');
});

test("does not take a stranger's batch for the one that it had in flight", async () => {
  await filled('shared', 100);
  await killAtRound('repartition shared shared-2 --partitions 1', 1, false);
  await broker.append('shared-2', batchOf('stranger=1', Date.now()));
  expect(await klamm.rejection('repartition shared shared-2')).toContain(
    'holds records that this copy did not put there',
  );
});

test('starts afresh into a target that was deleted, and warns of records that went before their turn', async () => {
  await broker.createTopic('again');
  await broker.append('again', batchOf('a=1', Date.now()));
  await klamm.ok('repartition again again-2 --partitions 2');
  await broker.deleteTopic('again-2');
  await klamm.ok('repartition again again-2 --partitions 1');
  await broker.append('again', batchOf('a=2 a=3 a=4', Date.now()));
  await broker.deleteRecords('again', 3);
  expect((await klamm.run('repartition again again-2')).stderr).toContain('the offsets 1 to 2 of again-0 were deleted');
  expect(await readShorthand(broker, 'again-2')).toBe('0:a=1 1:a=4');
});
