import { readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { startKlamm } from '../support/broker-process.ts';
import { until } from '../support/until.ts';

// A native module that is unloaded with its thread can take the whole process with it.
test.runIf(process.platform === 'linux')('the broker outlives workers that have loaded every codec', async () => {
  const broker = await startKlamm();
  onTestFinished(() => broker.close());
  const threadCount = () => readdirSync(`/proc/${broker.pid}/task`).length;
  await broker.createTopic('t');
  const codecs = ['gzip', 'snappy', 'lz4', 'zstd'] as const;
  const batches = codecs.map((codec) => buildBatch([{ value: Buffer.alloc(4 << 20, 'abc'), timestamp: 1 }], { codec }));
  for (let round = 0; round < 2; round++) {
    for (const batch of batches) await broker.append('t', batch);
    const withWorker = threadCount();
    await until('the worker to exit', () => threadCount() < withWorker);
  }
  expect(await broker.endOffset('t')).toBe(8);
  expect(await broker.stop()).toBe(0);
});
