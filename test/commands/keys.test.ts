import { readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { KeyCounter } from '../../src/reports/keys/keys.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { seededRandom } from '../support/random.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { Commands } from './support.ts';

let broker: BrokerProcess;
let klamm: Commands;

beforeAll(async () => {
  broker = await startKlamm({ settings: { 'transaction.state.log.num.partitions': 1 } });
  klamm = new Commands(broker.address);
  await broker.createTopic('accounts', { 'retention.ms': -1 }, 3);
  await broker.append(
    'accounts',
    batchOf('hot=1 hot=2 gone=1 gone ~=x', [1000, 3000, 3000, 3000, 3000], { codec: 'zstd' }),
  );
  await broker.append('accounts', batchOf('hot=between cold=1', 2000), 1);
  const producer = await TransactionalProducer.start(broker, 'keys', 'bumping');
  await producer.produce('accounts', 'hot=aborted', { timestamp: 4000 });
  await producer.end('abort');
  await producer.produce('accounts', 'hot=3', { timestamp: 5000 });
  await producer.end('commit');
  await producer.produce('accounts', 'hot=open', { timestamp: 6000 });
});

afterAll(() => broker?.close());

/** The report of the broker, which has to equal that of its directory. */
async function report(...flags: string[]) {
  const [live, stored] = await Promise.all([
    klamm.ok(['keys', 'accounts', '--json', ...flags]),
    runKlamm('keys', broker.directory, '--topic', 'accounts', '--json', ...flags),
  ]);
  expect(stored).toEqual({ exitCode: 0, stdout: live, stderr: '' });
  return JSON.parse(live);
}

test('counts committed records by key and by partition', async () => {
  expect(await report('--top', '2')).toMatchObject({
    records: 8,
    keyless: 1,
    tombstones: 1,
    distinctKeys: 3,
    isExact: true,
    skew: 2.25,
    partitions: [{ records: 6, sizeBytes: 22 }, { records: 2 }, { records: 0 }],
    hottest: [
      { key: 'hot', records: 4, isInSeveral: true },
      { key: 'gone', records: 2, partition: 0, isInSeveral: false },
    ],
  });
  expect(await report('--from-time', '3000')).toMatchObject({ records: 5, distinctKeys: 2 });
});

test("shows a key's history across partitions, and its latest value", async () => {
  const { records, history } = await report('--key', 'hot', '--top', '3');
  expect([records, history.map(({ value }) => value)]).toEqual([4, ['between', '2', '3']]);
  expect(await klamm.ok('keys accounts --key hot --value')).toBe('3');
  expect((await runKlamm('keys', `${broker.directory}/accounts-1`, '--key', 'hot', '--value')).stdout).toBe('between');
  expect(await klamm.ok('keys accounts --key gone')).toContain('Latest: deleted');
  expect(await klamm.rejection('keys accounts --key gone --value')).toContain('tombstone');
});

test('a tombstone in another partition does not pass for the end of a key', async () => {
  await broker.createTopic('split', { 'retention.ms': -1 }, 3);
  await broker.append('split', batchOf('k=old k=kept', 1000), 0);
  await broker.append('split', batchOf('k=other k', 1500), 1);
  await broker.append('split', batchOf('k', 2000), 2);
  const text = await klamm.ok('keys split --key k');
  expect(text).toContain(
    'Latest: a tombstone in partition 2\nThe key lives on in partition 0, at offset 1: "kept"\nA record',
  );
  expect(JSON.parse(await klamm.ok('keys split --key k --json')).livesOn).toMatchObject([
    { partition: 0, value: 'kept' },
  ]);
  expect(await klamm.rejection('keys split --key k --value')).toContain('lives on in partition 0');
});

test('a directory tells of deleted records whose bytes remain', async () => {
  await broker.createTopic('trimmed');
  await broker.append('trimmed', batchOf('ann=secret', Date.now()));
  await broker.append('trimmed', batchOf('bob=1 bob=2', Date.now()));
  await broker.deleteRecords('trimmed', 2);
  const dir = `${broker.directory}/trimmed-0`;
  const remain = `remain in ${dir}/00000000000000000000.log`;
  expect((await runKlamm('keys', dir, '--key', 'ann')).stderr).toContain(`1 deleted record ${remain}`);
  expect((await runKlamm('keys', dir)).stdout).toContain(`2 deleted records ${remain}`);
  const { history, remains } = JSON.parse((await runKlamm('keys', dir, '--key', 'bob', '--json')).stdout);
  expect([history, remains]).toMatchObject([[{ value: '2' }], [{ kind: 'deleted', records: 1 }]]);
});

test('fails, and still reports the rest, where a file is damaged', async () => {
  await broker.createTopic('torn');
  for (const records of ['a=1', 'b=2']) await broker.append('torn', batchOf(records, Date.now()));
  const path = `${broker.directory}/torn-0/00000000000000000000.log`;
  writeFileSync(path, readFileSync(path).fill('3', readFileSync(path).length - 2, readFileSync(path).length - 1));
  expect(await runKlamm('keys', `${broker.directory}/torn-0`)).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining('torn: 1 record,'),
    stderr: expect.stringContaining('byte 70'),
  });
});

test.each([1, 2, 3])('a small table finds the hot keys among many, and brackets their counts (seed %i)', (seed) => {
  const random = seededRandom(seed);
  const counter = new KeyCounter(random.bytes(16), 500);
  const truth = new Map<string, number>();
  for (let index = 0; index < 100_000; index++) {
    // The late key turns hot only after the table has been full many times.
    const key =
      index > 90_000 && random.chance(0.5)
        ? 'late'
        : random.chance(0.1)
          ? `hot${random.below(4)}`
          : `${random.below(1e9)}`;
    truth.set(key, (truth.get(key) ?? 0) + 1);
    counter.add(Buffer.from(key), 0, key.length, 1, 0);
  }
  expect(counter.hottest(Infinity).length).toBeLessThanOrEqual(500);
  expect(
    counter
      .hottest(5)
      .map(({ start }) => start)
      .sort(),
  ).toEqual(['hot0', 'hot1', 'hot2', 'hot3', 'late']);
  for (const { start, records, uncounted } of counter.hottest(500)) {
    expect(truth.get(start)).toSatisfy((count: number) => count >= records && count <= records + uncounted);
  }
  expect(counter.distinct() / truth.size).toBeCloseTo(1, 1);
});
