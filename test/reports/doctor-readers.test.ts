// The findings about consumers, transactions and remote storage. Each is caused for real, and then fixed.
import { describe, expect, test } from 'vitest';
import { WriteTxnMarkers } from '../../src/protocol/messages/write-txn-markers.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import { reportLag } from '../../src/reports/lag.ts';
import { failWhere } from '../storage/support.ts';
import { batchOf } from '../support/wire-batches.ts';
import { stableOffset, TransactionalProducer } from '../transactions/producer.ts';
import { CHECK_MS, Clinic, DAY, HOUR, MINUTE, TIERED } from './clinic.ts';

async function writeHourly(broker: Clinic, hours: number) {
  for (let hour = 0; hour < hours; hour++) {
    await broker.write('t', { count: 10 });
    await broker.pass(HOUR);
  }
}

describe('a group that lags', () => {
  async function startBehind(settings: object) {
    const broker = await Clinic.start();
    await broker.createTopic('t', { 'segment.ms': MINUTE, ...settings });
    await broker.commit('slow', 't', 5);
    return broker;
  }

  test('near retention.ms loses records at the time given', async () => {
    const broker = await startBehind({ 'retention.ms': DAY });
    await writeHourly(broker, 17);
    await broker.expectHealthy();
    await writeHourly(broker, 3);
    const { title, dueAtMs } = await broker.diagnose('group-near-retention');
    expect(title).toBe('Group slow starts to lose records of t in 4h');
    expect(await reportLag(broker.source)).toMatchObject([
      { lagRecords: 195, lossAtMs: dueAtMs, lossBy: 'retention.ms' },
    ]);
    await broker.pass(Number(dueAtMs) - broker.nowMs - CHECK_MS);
    await broker.pass(CHECK_MS - 1);
    expect(await broker.startOffset('t')).toBe(0);
    await broker.pass(1);
    expect(await broker.startOffset('t')).toBe(10);
  });

  test.each([0, 1, 2])('near retention.ms is helped by fix %i', async (choice) => {
    const broker = await startBehind({ 'retention.ms': DAY });
    await writeHourly(broker, 20);
    await broker.apply((await broker.diagnose('group-near-retention')).fixes[choice]);
    await writeHourly(broker, 6);
    await broker.expectHealthy();
  });

  test('near retention.bytes is given an estimate from the rate, and a larger limit', async () => {
    const broker = await startBehind({ 'retention.ms': -1, 'retention.bytes': 24_000 });
    await writeHourly(broker, 18);
    const { title, dueAtMs, fixes } = await broker.diagnose('group-near-retention');
    expect(title).toMatch(/in about 3h/);
    expect(dueAtMs).toBeGreaterThan(broker.nowMs);
    await broker.apply(fixes[0]);
    await writeHourly(broker, 6);
    await broker.expectHealthy();
    expect(await broker.startOffset('t')).toBe(0);
  });

  test('and has lost records is moved to the start', async () => {
    const broker = await startBehind({});
    await writeHourly(broker, 3);
    await broker.deleteRecords('t', 20);
    const { title, fixes } = await broker.diagnose('group-lost-records');
    expect(title).toBe('Group slow has lost 15 unread records of t');
    await broker.apply(fixes[0]);
    await broker.expectHealthy();
  });

  test.each([0, 1])('beyond delete.retention.ms is helped by fix %i', async (choice) => {
    const broker = await startBehind({
      'cleanup.policy': 'compact',
      'delete.retention.ms': 6 * HOUR,
      'segment.ms': 4 * HOUR,
    });
    const write = async (hours: number) => {
      for (let hour = 0; hour < hours; hour++) {
        await broker.write('t', { count: 10, key: (index) => `${broker.nowMs}-${index}` });
        await broker.pass(HOUR);
      }
    };
    await write(5);
    await broker.expectHealthy();
    await write(3);
    const { evidence, fixes } = await broker.diagnose('group-beyond-tombstones');
    expect(evidence[0]).toContain('at offset 5, is 8h old');
    await broker.apply(fixes[choice]);
    await broker.expectHealthy();
  });

  test('only by a transaction marker is in no danger', async () => {
    const broker = await Clinic.start();
    await broker.createTopic('t');
    const producer = await TransactionalProducer.start(broker, 'id', 'bumping');
    await producer.write('t', 'a=1 b=2', { timestamp: broker.nowMs });
    await producer.end('commit');
    await broker.commit('done', 't', 2);
    for (const days of [6, 2]) {
      await broker.pass(days * DAY);
      await broker.expectHealthy();
    }
  });
});

describe('a hanging transaction', () => {
  async function leaveOpen() {
    const broker = await Clinic.start({ 'transaction.max.timeout.ms': 7 * DAY });
    await broker.createTopic('t');
    const producer = await TransactionalProducer.start(broker, 'pay ments', 'bumping', 7 * DAY);
    // Its records are old, and it is not.
    await producer.write('t', 'a=1', { timestamp: broker.nowMs - HOUR });
    await broker.append('t', batchOf('b=1 c=1', broker.nowMs));
    await broker.expectHealthy();
    await broker.pass(HOUR);
    return { broker, producer };
  }

  // These send what Kafka's tool sends. The interop tests run the tool itself.
  test('that its coordinator knows is ended there', async () => {
    const { broker } = await leaveOpen();
    const finding = await broker.diagnose('hanging-transaction');
    expect(finding.title).toBe('A transaction has been open in t-0 for 1h');
    expect((await examine(broker.files)).findings).toEqual([finding]);
    expect(await stableOffset(broker, 't')).toBe(0);
    const [, , action, , id] = finding.fixes[0].commands[0];
    expect(action).toBe('forceTerminateTransaction');
    await TransactionalProducer.start(broker, id, 'bumping');
    await broker.expectHealthy();
    expect(await stableOffset(broker, 't')).toBe(4);
  });

  test('that no coordinator knows is aborted in its partition', async () => {
    const { broker, producer } = await leaveOpen();
    // As in a Kafka whose coordinator lost the partition: the files have the transaction, and no record of its id.
    const { files } = broker;
    files.readTransactions = async () => [];
    const [{ evidence, fixes }] = (await examine(files)).findings;
    expect(evidence[0]).toContain('No coordinator here knows of it');
    expect(fixes[0].commands).toEqual([
      ['klamm', 'transactions', 'abort', '--topic', 't', '--partition', '0', '--start-offset', '0'],
    ]);
    const marker = { ...producer.identity, transactionResult: false, coordinatorEpoch: 0 };
    await broker.send(WriteTxnMarkers, 1, { markers: [{ ...marker, topics: [{ name: 't', partitionIndexes: [0] }] }] });
    expect((await examine(broker.files)).findings).toEqual([]);
    expect(await stableOffset(broker, 't')).toBe(4);
  });
});

describe('on a tiered topic', () => {
  async function startTiered(settings = {}) {
    const broker = await Clinic.start({ ...TIERED, ...settings });
    await broker.createTopic('t', {
      'remote.storage.enable': true,
      'local.retention.ms': 8 * HOUR,
      'segment.ms': MINUTE,
    });
    return broker;
  }

  test('a replay that hits remote storage ends when the group reaches the local log', async () => {
    const broker = await startTiered();
    await writeHourly(broker, 12);
    await broker.expectHealthy();
    for (const clear of ['by reading on', 'by the fix']) {
      await broker.commit('replay', 't', 0);
      const { evidence, fixes } = await broker.diagnose('remote-replay');
      expect(evidence[0]).toBe('It is at offset 0 of t-0, whose local log starts at 40.');
      if (clear === 'by reading on') await broker.commit('replay', 't', 100);
      else await broker.apply(fixes[1]);
      const left = (await broker.findings()).map(({ title }) => title);
      expect(left).toEqual([]);
    }
  });

  test('a group that is about to fall off the local disk is given more of it', async () => {
    const broker = await startTiered();
    await broker.commit('slow', 't', 5);
    await writeHourly(broker, 7);
    const { title, fixes } = await broker.diagnose('remote-replay');
    expect(title).toBe('Group slow will soon have to read t from remote storage');
    await broker.apply(fixes[0]);
    await writeHourly(broker, 3);
    await broker.expectHealthy();
    expect(broker.baseOffsets('t')[0]).toBe(0);
  });

  test('uploads that fail are reported until the store is back', async () => {
    const broker = await startTiered();
    await writeHourly(broker, 2);
    failWhere(broker.machine.disk, / \/store/, 'EACCES');
    await writeHourly(broker, 3);
    const { evidence } = await broker.diagnose('uploads-failing');
    expect(evidence.slice(0, 2)).toEqual([expect.stringContaining('EACCES'), expect.stringContaining('3 segments')]);
    expect((await broker.explain('t')).partitions[0].remote).toMatchObject({ segmentCount: 1, uploadLagSegments: 3 });
    broker.machine.disk.before = () => {};
    await broker.machine.clock.advance(MINUTE);
    await broker.expectHealthy();
  });

  test('a store that has lost a segment is not said to have lost nothing', async () => {
    const broker = await startTiered();
    await writeHourly(broker, 12);
    const { disk } = broker.machine;
    const dir = `/store/${broker.stored('t').log.remote.prefix}`;
    for (const { name } of disk.list(dir)) if (/^0+-/.test(name)) disk.remove(dir + name);
    await writeHourly(broker, 2);
    expect(await broker.findings()).toMatchObject([{ kind: 'remote-damage', severity: 'critical' }]);
    await broker.deleteRecords('t', 10);
    await broker.expectHealthy();
  });

  test('a tiered topic on a broker without a store is reported', async () => {
    const { machine, node } = await startTiered();
    await node.close();
    const broker = await Clinic.start({}, machine);
    expect(await broker.findings()).toMatchObject([{ kind: 'remote-storage-off', topic: 't' }]);
  });

  test('uploads that a limit holds back catch up once it is raised', async () => {
    const broker = await startTiered({ 'remote.log.manager.copy.max.bytes.per.second': 10 });
    await writeHourly(broker, 6);
    await broker.apply((await broker.diagnose('uploads-behind')).fixes[0]);
    await broker.machine.clock.advance(4 * MINUTE);
    await broker.expectHealthy();
    expect((await broker.explain('t')).partitions[0].remote).toMatchObject({ segmentCount: 5, uploadLagSegments: 0 });
  });
});

test("finds a group beyond the log's end, and each fix ends that", async () => {
  const broker = await Clinic.start();
  await broker.createTopic('orders');
  await broker.write('orders', { count: 20 });
  await broker.commit('billing', 'orders', 20);
  await broker.expectHealthy();
  for (const index of [0, 1]) {
    await broker.commit('billing', 'orders', 200);
    const { evidence, fixes } = await broker.diagnose('group-beyond-end');
    expect(evidence.join(' ')).toMatch(/at offset 200 of orders-0, which ends at 20\..*skips 180 records/);
    await broker.apply(fixes[index]);
    await broker.expectHealthy();
  }
});
