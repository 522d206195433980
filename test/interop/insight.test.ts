// The reports on what Kafka has written, and on what it then does.
import { existsSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { Clinic, DAY, HOUR, klamm } from '../reports/clinic.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { expectedIn, FIELD_NAMES, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { stableOffset, TransactionalProducer } from '../transactions/producer.ts';

const jsonOf = async (...words: string[]) => JSON.parse((await klamm(...words, '--json')).stdout);

describe.skipIf(!hasField)('a real directory is explained as Kafka reads it', () => {
  const dir = temporaryDir();
  afterAll(() => removeDir(dir));

  test.each(FIELD_NAMES)('%s', async (name) => {
    const expected = expectedIn(name);
    const directory = unpackField(name, dir);
    const { reports, caveats } = await jsonOf('explain', directory);
    const found = reports.flatMap(({ topic, partitions }) =>
      partitions.map((each) => ({ ...each, name: `${topic}-${each.partition}` })),
    );
    const facts = (list: [string, number, number, number, number][]) => list.map((each) => each.join(' ')).sort();
    expect(
      facts(found.map((each) => [each.name, each.logStartOffset, each.lastStableOffset, each.endOffset, each.records])),
    ).toEqual(
      facts([
        ...Object.entries<Record<string, number>>(expected.partitions).map(([at, each]) => [
          at,
          each.logStart,
          each.lastStable ?? each.logEnd,
          each.logEnd,
          each.records,
        ]),
        ...Object.entries<number>(expected.emptyPartitions).map(([at, offset]) => [at, offset, offset, offset, 0]),
      ] as never),
    );
    const groups = {};
    for (const { name: at, groups: lags } of found)
      for (const { group, committedOffset } of lags) groups[group] = { ...groups[group], [at]: committedOffset };
    expect(groups).toEqual(expected.groups);
    expect(found.flatMap(({ damage }) => damage)).toEqual([]);
    expect(caveats.some((caveat) => caveat.includes('ZooKeeper'))).toBe(expected.start === 'zookeeper-era');
    for (const command of ['explain', 'doctor']) expect((await klamm(command, directory)).stderr).toBe('');
  });
});

describe('on the directory of a running Kafka', () => {
  const CHECK_MS = 200;
  const CONFIGS = {
    'log.initial.task.delay.ms': 0,
    'log.retention.check.interval.ms': CHECK_MS,
    'transaction.state.log.num.partitions': 1,
  };
  let kafka: BrokerProcess;
  beforeAll(async () => {
    kafka = await startKafka({ settings: CONFIGS });
  });
  afterAll(() => kafka?.close());

  test('each segment stays until the time given, and then goes', async () => {
    await kafka.createTopic('aging', { 'retention.ms': 3_600_000, 'segment.ms': 500 });
    const dueMs = Date.now() + 6000;
    for (const laterMs of [0, 1000, 2000]) await kafka.append('aging', batchOf('a=1 b=1', dueMs + laterMs - 3_600_001));
    const dir = `${kafka.directory}/aging-0`;
    const { segments } = (await jsonOf('explain', dir)).partitions[0];
    for (const { baseOffset, goesAtMs, sizeBytes } of segments) {
      if (sizeBytes === 0) continue;
      expect(goesAtMs).toBeGreaterThanOrEqual(dueMs + 500 * baseOffset);
      await until('the deletion', () => !existsSync(pathOf(dir, baseOffset, '.log')));
      expect(Date.now()).toBeGreaterThanOrEqual(goesAtMs);
    }
    expect(await kafka.startOffset('aging')).toBe(6);
  });

  async function applyFix({ fixes }, address: string) {
    const [program, ...words] = fixes[0].commands[0];
    expect([program, words[0]]).toEqual(['klamm', 'transactions']);
    await outputOf(
      runKlamm(...words, ...(words.includes('--bootstrap-server') ? [] : ['--bootstrap-server', address])),
    );
  }

  test('a transaction that its coordinator has lost is found, and ends by the command given', async () => {
    await kafka.createTopic('t', { 'retention.ms': -1 });
    const diagnose = async () => (await jsonOf('doctor', kafka.directory, '--topic', 't')).findings;
    const producer = await TransactionalProducer.start(kafka, 'lost', 'bumping');
    await producer.write('t', 'a=1', { timestamp: Date.now() - 3_600_000 });
    expect(await diagnose()).toEqual([]);
    await kafka.deleteTopic('__transaction_state');
    await kafka.catchUp();
    const findings = await diagnose();
    expect(findings).toMatchObject([{ evidence: [expect.stringContaining('No coordinator'), expect.anything()] }]);
    await applyFix(findings[0], kafka.address);
    expect(await stableOffset(kafka, 't')).toBe(2);
    expect(await diagnose()).toEqual([]);
  });

  test('and one that is held open in a Klamm ends by the command given', async () => {
    const broker = await Clinic.start({ 'transaction.max.timeout.ms': DAY });
    await broker.createTopic('t');
    const producer = await TransactionalProducer.start(broker, 'held', 'bumping', DAY);
    await producer.write('t', 'a=1', { timestamp: broker.nowMs });
    await broker.pass(HOUR);
    await applyFix(JSON.parse((await broker.run('doctor', '--json')).stdout).findings[0], broker.address);
    await broker.expectHealthy();
    expect(await stableOffset(broker, 't')).toBe(2);
  });
});
