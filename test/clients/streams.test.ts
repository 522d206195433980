import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { Time } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';

import { crash, java, PATIENT, pairsOf, range, readTopic, startBroker, startProgram, sum } from './support.ts';

const PARTITIONS = 3;
const CHANGELOG = 'words-store-changelog';
const WORDS = range(0, 40).map((index) => `word${index}`);
const VICTIMS = ['application', 'broker', 'application', 'broker', 'both', 'application', 'broker'];

test('a word count stays exact through kills, and restores its store from the compacted changelog', async () => {
  const broker = await startBroker({ 'log.cleaner.backoff.ms': 200, 'log.initial.task.delay.ms': 0 });
  onTestFinished(() => broker.close());
  for (const topic of ['lines', 'counts']) await broker.createTopic(topic, {}, PARTITIONS);
  const stateDir = join(broker.scratch, 'state');
  const settings = {
    'bootstrap.servers': broker.address,
    'application.id': 'words',
    'processing.guarantee': 'exactly_once_v2',
    'state.dir': stateDir,
    // Without a cache every count is written, so that one lost or doubled record shows.
    'statestore.cache.max.bytes': 0,
    'session.timeout.ms': 6000,
    'heartbeat.interval.ms': 500,
  };
  let restored: number[] = [];
  const startApplication = () => {
    restored = [];
    return startProgram(java(`-Djava.io.tmpdir=${broker.scratch}`, 'WordCount', ...pairsOf(settings)), (line) => {
      if (line.startsWith('restored ')) restored.push(Number(line.split(' ')[1]));
    });
  };

  /** Every line has each word once, so this is also the right count for each. */
  let lineCount = 0;
  const writeLine = async () => {
    const record = { key: null, value: Buffer.from(WORDS.join(' ')), timestamp: Date.now() };
    await broker.append('lines', buildBatch([record]), lineCount++ % PARTITIONS);
  };
  const outputSize = async (isolationLevel: number) => {
    const ask = (partition: number) => broker.listOffset('counts', Time.latest, { partition, isolationLevel });
    return sum((await Promise.all(range(0, PARTITIONS).map(ask))).map(({ offset }) => offset));
  };
  const expectExactCounts = async () => {
    const records = await until(
      'the last counts',
      async () => {
        const all = await readTopic(broker, 'counts', '%k %s');
        return all.length >= lineCount * WORDS.length && all;
      },
      { ...PATIENT, everyMs: 500 },
    );
    for (const word of WORDS) {
      const counts = records.filter((record) => record.startsWith(`${word} `)).map((record) => record.split(' ')[1]);
      expect(counts.map(Number), word).toEqual(range(1, lineCount + 1));
    }
  };

  let application = startApplication();
  for (const victim of VICTIMS) {
    // Each kill comes after new work has been committed, and while a transaction is open.
    const goal = (await outputSize(0)) + 40 * WORDS.length;
    const isBusy = async () => {
      const before = await outputSize(0);
      for (let count = 0; count < 10; count++) await writeLine();
      // Waiting for output keeps a slow machine from building up a backlog.
      await until('more counts', async () => (await outputSize(0)) > before, { ...PATIENT, everyMs: 10 });
      const stable = await outputSize(1);
      return stable > goal && (await outputSize(0)) > stable;
    };
    await until(`work before killing the ${victim}`, isBusy, PATIENT);
    if (victim !== 'broker') await application.kill();
    if (victim !== 'application') await crash(broker);
    if (victim !== 'broker') application = startApplication();
    for (const topic of ['lines', 'counts']) await broker.untilLeading(topic, PARTITIONS);
  }
  await expectExactCounts();

  const isCompacted = async () => {
    // A segment rolls only on a write.
    await writeLine();
    return (await readTopic(broker, CHANGELOG, '%k')).length < (lineCount * WORDS.length) / 10;
  };
  await until('the changelog to be compacted', isCompacted, { ...PATIENT, everyMs: 500 });
  await application.kill();
  rmSync(stateDir, { recursive: true });
  startApplication();
  await writeLine();
  await expectExactCounts();
  expect(sum(restored)).toBeGreaterThanOrEqual(WORDS.length);
  expect(sum(restored)).toBeLessThan((lineCount * WORDS.length) / 5);
});
