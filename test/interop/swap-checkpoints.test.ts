import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';
import { startKafka } from '../support/kafka-process.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';

test("Kafka reads Klamm's checkpoints, and each keeps the other's DeleteRecords", async () => {
  const klamm = await startKlamm();
  onTestFinished(() => klamm.close());
  const { directory } = klamm;
  const traces = () =>
    ['log-start', 'replication'].map((kind) =>
      readFileSync(join(directory, `${kind}-offset-checkpoint`), 'utf8').includes('klamm:crc32c'),
    );
  await klamm.createTopic('t');
  for (let count = 0; count < 6; count++) await klamm.append('t', batchOf('a=1', Date.now()));
  await klamm.deleteRecords('t', 2);
  await klamm.stop();
  expect(traces()).toEqual([true, true]);

  const kafka = await startKafka({ directory });
  onTestFinished(() => kafka.close());
  await kafka.untilLeading('t');
  expect([await kafka.startOffset('t'), await kafka.endOffset('t')]).toEqual([2, 6]);
  await kafka.deleteRecords('t', 4);
  await kafka.stop();
  expect(traces()).toEqual([false, false]);
  const report = JSON.parse(await outputOf(runKlamm('verify', directory, '--json')));
  expect(report.partitions).toContainEqual(expect.objectContaining({ name: 't-0', startOffset: 4 }));

  await klamm.start();
  expect(await klamm.startOffset('t')).toBe(4);
}, 300_000);
