// `klamm verify` on what Kafka wrote, and Kafka on what `--repair` leaves.
import { rmSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { FIELD_NAMES, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { untilCleaned } from '../support/log-files.ts';
import { seededRandom } from '../support/random.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';
import { readCommitted, stableOffset } from '../transactions/producer.ts';
import {
  damageSegments,
  EAGER_CLEANER,
  EAGERLY_COMPACTED,
  FEW_PARTITIONS,
  without,
  writeTransactions,
} from '../verify/support.ts';

async function verify(...args: string[]) {
  const { exitCode, stdout, stderr } = await runKlamm('verify', '--json', '--deep', ...args);
  return { exitCode, stderr, ...(stdout && JSON.parse(stdout)) };
}

test.skipIf(!hasField).each(FIELD_NAMES)('raises no alarm for the directory %s', async (name) => {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  const directory = unpackField(name, dir);
  const missingIndexes = name === 'kafka-2.8' ? 4 : 0;
  expect(await verify(directory)).toMatchObject({
    exitCode: 0,
    counts: { damage: 0, problem: 0, notice: missingIndexes },
  });
  expect(await verify('--repair', directory)).toMatchObject({
    exitCode: 0,
    findings: [],
    repair: { count: missingIndexes },
  });
});

test("Kafka and Klamm serve every good batch of Kafka's directory once it is repaired", async () => {
  const random = seededRandom(1);
  const kafka = await startKafka({ settings: { ...FEW_PARTITIONS, ...EAGER_CLEANER } });
  onTestFinished(() => kafka.close());
  const { directory } = kafka;
  const topics = ['a', 'b', 'c', 'd', 'e', 'f'];
  for (const topic of topics)
    await kafka.createTopic(topic, { 'internal.segment.bytes': 1000, 'index.interval.bytes': 100 });
  await kafka.createTopic('compacted', EAGERLY_COMPACTED);
  const producers = await writeTransactions(kafka, [...topics, 'compacted'], random, Date.now());
  // It takes three passes to remove an aborted transaction.
  for (let pass = 0; pass < 4; pass++) {
    const offset = await kafka.append('compacted', batchOf(`k=${'x'.repeat(600)}`, Date.now()));
    if (pass > 0) await untilCleaned(directory, 'compacted', offset);
  }
  const [visible, endOffset] = [await readCommitted(kafka, 'a'), await kafka.endOffset('a')];
  expect(await verify(directory)).toMatchObject({ exitCode: 0, stoppedCleanly: false });
  expect(await verify('--repair', `${directory}/a-0`)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('in use'),
  });
  await kafka.stop();
  expect(await verify(directory)).toMatchObject({ exitCode: 0, findings: [] });

  const harmed = topics.map((topic) => damageSegments(nodeDisk, `${directory}/${topic}-0`, random));
  expect((await verify(directory)).exitCode).toBe(3);
  const repaired = await verify('--repair', directory);
  expect(repaired).toMatchObject({ exitCode: 4, findings: [] });
  expect(JSON.stringify(repaired.repair)).toMatch(/(?=.*Wrote the commit)(?=.*Wrote the abort)/);

  async function expectServed(broker: BrokerProcess) {
    for (const [index, topic] of topics.entries()) {
      await broker.untilLeading(topic);
      const served = await readCommitted(broker, topic);
      expect(without(served, harmed[index])).toEqual(without(visible, harmed[index]));
      expect(visible.split(' ')).toEqual(expect.arrayContaining(served.split(' ')));
      expect([await broker.endOffset(topic), await stableOffset(broker, topic)]).toEqual([endOffset, endOffset]);
      const kcat = [
        'kcat',
        '-C',
        '-b',
        broker.address,
        '-t',
        topic,
        '-e',
        '-q',
        '-X',
        'fetch.wait.max.ms=10',
        '-f',
        '%o:%k=%s ',
      ];
      expect((await outputOf(runCommand(kcat))).trim()).toBe(served);
    }
  }
  await expectServed(await kafka.start());
  await kafka.stop();
  const klamm = await startKlamm({ directory });
  onTestFinished(() => klamm.close());
  await expectServed(klamm);
  await klamm.stop();

  // Without these, Kafka replays every segment, and makes the indexes and producers anew from the repaired batches.
  for (const name of ['.kafka_cleanshutdown', 'recovery-point-offset-checkpoint']) rmSync(`${directory}/${name}`);
  await expectServed(await kafka.start());
  const producer = producers[1];
  await producer.init();
  expect((await producer.write('a', 'after=repair')).baseOffset).toBe(endOffset);
  await kafka.stop();
  expect(await verify(directory)).toMatchObject({ exitCode: 0, findings: [] });
});
