import { expect, test } from 'vitest';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { type MemoryDisk, systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { readCommitted, stableOffset } from '../transactions/producer.ts';
import { contentsOf, damageSegments, FEW_PARTITIONS, without, writeTransactions } from './support.ts';

const SOUND = { damage: 0, problem: 0, notice: 0 };

/** The list of segments follows the repair, and has no original. */
const keptOf = (contents: Record<string, string>) =>
  Object.entries(contents).flatMap(([path, bytes]) => (bytes && !path.endsWith('klamm-segments') ? bytes : []));

async function damagedLog(seed: number) {
  const random = seededRandom(seed);
  const broker = await startWithTopic(SMALL_SEGMENTS, FEW_PARTITIONS);
  const producers = await writeTransactions(broker, ['t'], random, broker.machine.clock.wallMs());
  const [visible, endOffset] = [await readCommitted(broker, 't'), await broker.endOffset('t')];
  const states = await Promise.all(producers.map((producer) => producer.stateIn('t')));
  const disk = await stop(broker);
  expect(verify(disk, '/data').counts).toEqual(SOUND);
  const harmed = damageSegments(disk, '/data/t-0', random);

  async function expectServed(repaired: MemoryDisk) {
    expect(verify(repaired, '/data', { opensRecords: true }).findings).toEqual([]);
    // Half of the time the broker has to replay the repaired log, and must come to the same.
    const replays = seed % 2 === 1;
    if (replays)
      for (const name of ['.kafka_cleanshutdown', 'recovery-point-offset-checkpoint']) repaired.remove(`/data/${name}`);
    const next = await startOn(repaired, FEW_PARTITIONS);
    const served = await readCommitted(next, 't');
    expect(without(served, harmed)).toEqual(without(visible, harmed));
    expect(visible.split(' ')).toEqual(expect.arrayContaining(without(served, new Set())));
    expect([await next.endOffset('t'), await stableOffset(next, 't')]).toEqual([endOffset, endOffset]);
    if (!replays)
      expect(await Promise.all(producers.map((producer) => producer.copy(next).stateIn('t')))).toEqual(states);
    expect(next.complaints).toEqual([]);
  }
  return { random, disk, harmed, expectServed };
}

test.each(seedsToRun(30))(
  'serves every good batch, and only committed ones, after a repair, with seed %i',
  async (seed) => {
    const { disk, harmed, expectServed } = await damagedLog(seed);
    const before = contentsOf(disk, '/data');
    const found = verify(disk, '/data');
    expect(contentsOf(disk, '/data')).toEqual(before);
    if (harmed.size > 0) expect(found.findings).not.toEqual([]);

    const { counts, repair: done } = await repair(disk, '/data');
    expect(counts.damage + counts.problem).toBe(0);
    expect(done?.lostOffsetCount).toBeLessThanOrEqual(harmed.size);
    expect(Object.values(contentsOf(disk, '/data'))).toEqual(expect.arrayContaining(keptOf(before)));
    await expectServed(disk);
  },
);

test.each(seedsToRun(20))('can be run again after a crash or a full disk at any step, with seed %i', async (seed) => {
  const { random, expectServed, disk: first } = await damagedLog(1000 + seed);
  const originals = keptOf(contentsOf(first, '/data/t-0'));
  let disk = first;
  for (let failures = 0; failures < 4; failures++) {
    const running = disk;
    let left = random.below(60);
    running.before = (operation, path) => {
      if (!/write|sync|rename|remove/.test(operation) || path.endsWith('.lock') || left-- !== 0) return;
      if (random.chance(0.3)) throw systemError('ENOSPC', path);
      disk = random.chance(0.5) ? running.losePower(random) : running.kill(random);
    };
    await repair(running, '/data').catch((error) => expect(error.code).toMatch(/KLAMM_REPAIR_FAILED|EIO/));
    running.before = () => {};
    expect(Object.values(contentsOf(disk, '/data/t-0'))).toEqual(expect.arrayContaining(originals));
  }
  await repair(disk, '/data');
  await expectServed(disk.losePower(random));
});
