import { cpSync, existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { createMachine } from '../../src/node/machine.ts';
import { expectUntorn } from '../../src/storage/manager/torn-copy.ts';
import { startKlamm } from '../support/broker-process.ts';
import { seededRandom } from '../support/random.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

const COMPACTED = { 'cleanup.policy': 'compact', 'internal.segment.bytes': 2000, 'min.cleanable.dirty.ratio': 0 };
const KEY_COUNT = 200;
const warnings: string[] = [];
const machine = createMachine({ info() {}, warn: (line) => warnings.push(line), error() {} });

it('rejects a copy that was made file by file under compaction, and takes one of a single moment', async () => {
  const broker = await startKlamm({ settings: { 'log.cleaner.backoff.ms': 10, 'log.initial.task.delay.ms': 0 } });
  onTestFinished(() => broker.close());
  await broker.createTopic('t', { ...COMPACTED, 'file.delete.delay.ms': 0 });
  const random = seededRandom(1);
  const write = async (count: number) => {
    for (let left = count; left > 0; left--) {
      const words = Array.from({ length: 10 }, () => `k${random.below(KEY_COUNT)}=${'v'.repeat(30)}`);
      await broker.append('t', batchOf(words.join(' '), Date.now()));
    }
  };
  const passes = () => broker.output().split('cleaned up to').length;
  const writeUntilCleaned = async () => {
    const before = passes();
    await until('two passes', () => write(3).then(() => passes() > before + 1));
  };
  await writeUntilCleaned();

  const [source, copy] = [broker.directory, join(broker.scratch, 'copy')];
  const copyOne = (name: string) => {
    try {
      cpSync(join(source, name), join(copy, name), { recursive: true, preserveTimestamps: true });
    } catch {
      // As `tar` does, this passes over a file that has gone since the listing.
    }
  };
  const beginCopy = () => {
    rmSync(copy, { recursive: true, force: true });
    mkdirSync(join(copy, 't-0'), { recursive: true });
    for (const name of readdirSync(source)) if (name !== 't-0') copyOne(name);
    return readdirSync(join(source, 't-0')).map((name) => `t-0/${name}`);
  };
  for (const listAt of ['first', 'last']) {
    const others = beginCopy().filter((name) => name !== 't-0/klamm-segments');
    if (listAt === 'first') copyOne('t-0/klamm-segments');
    await writeUntilCleaned();
    for (const name of [...others, ...(listAt === 'last' ? ['t-0/klamm-segments'] : [])]) copyOne(name);
    expect(() => expectUntorn(machine, copy)).toThrow("is a torn copy of a running broker's directory");
  }
  await expect(startKlamm({ directory: copy })).rejects.toThrow('is a torn copy');

  // The broker is caught at any point of its rolls and swaps, as by a snapshot or a kill.
  for (let round = 0; round < 25; round++) {
    await write(1 + random.below(6));
    await new Promise((resolve) => setTimeout(resolve, random.below(15)));
    broker.pause();
    await new Promise((resolve) => setTimeout(resolve, 20));
    for (const name of beginCopy()) copyOne(name);
    broker.resume();
    expectUntorn(machine, copy);
  }
  expect(warnings).toHaveLength(25);
  await broker.kill();
  expectUntorn(machine, source);
  expect(warnings).toHaveLength(25);
  await broker.start();
  await broker.stop();
  expect(existsSync(join(source, 'klamm-running'))).toBe(false);
});
