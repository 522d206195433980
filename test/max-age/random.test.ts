// Seeded histories of records with any timestamps, under restarts, against the promises of the maximum age.
import { expect, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { seededRandom } from '../support/random.ts';
import { TIERED, withBrokers } from './virtual-brokers.ts';

const MAX_AGE_MS = 12_000;
const GRACE_MS = 5000;
const SEEDS = Array.from({ length: Number(process.env.KLAMM_SEEDS ?? 4) }, (_, index) => index + 1);

interface Written {
  offset: number;
  value: string;
  /** It expires between these, since its arrival is known only to lie within its request. */
  earliestMs: number;
  latestMs: number;
  arrivedMs: number;
  goesByArrival: boolean;
}

test.for(SEEDS)('nothing goes early and nothing stays late, with seed %d', (seed) => {
  const random = seededRandom(seed);
  const count = seed % 2 === 0 ? 3 : 1;
  const isTiered = seed % 4 >= 2;
  const topic = {
    'klamm.retention.max.ms': MAX_AGE_MS,
    'cleanup.policy': isTiered ? 'delete' : random.pick(['delete', 'compact', 'compact,delete', '']),
    'internal.segment.bytes': random.pick([1000, 1 << 20]),
    'index.interval.bytes': random.pick([1, 4096]),
    ...(isTiered && { 'remote.storage.enable': true, 'local.retention.ms': 1 }),
  };
  const settings = {
    'log.cleaner.backoff.ms': 700,
    'log.cleaner.dedupe.buffer.size': 1 << 14,
    'log.retention.check.interval.ms': 1000,
    'log.initial.task.delay.ms': 0,
    ...(isTiered && { ...TIERED, 'remote.log.manager.task.interval.ms': random.pick([700, 30_000]) }),
  };
  return withBrokers({ count, topic, settings }, async (world) => {
    const written: Written[] = [];
    let calmSinceMs = -Infinity;
    const isWild = random.chance(0.7);
    const produce = async () => {
      const leader = await world.leader();
      const sentMs = world.nowMs;
      const isUntimed = random.chance(0.05);
      const stamp = () => sentMs + (isWild ? random.pick([0, 0, -random.below(20_000), random.below(20_000)]) : 0);
      const records = Array.from({ length: 1 + random.below(3) }, (_, index) => {
        const value = Buffer.from(`<${written.length + index}>`);
        return { key: value, value, timestamp: isUntimed ? -1 : stamp() };
      });
      const baseOffset = await leader.append('t', buildBatch(records));
      for (const [index, { value, timestamp }] of records.entries()) {
        const [earliestMs, latestMs] = [sentMs, world.nowMs].map(
          (atMs) => Math.min(atMs, isUntimed ? atMs : timestamp) + MAX_AGE_MS,
        );
        const goesByArrival = isUntimed || timestamp > sentMs;
        written.push({
          offset: baseOffset + index,
          value: `${value}`,
          earliestMs,
          latestMs,
          arrivedMs: world.nowMs,
          goesByArrival,
        });
      }
    };
    const restart = async () => {
      const broker = random.pick(world.brokers);
      if (random.chance(0.5)) await broker.stop();
      else {
        broker.kill({ losesPower: random.chance(0.5) });
        // The latest marks of arrival are lost, and the time of a segment's last write stands in.
        for (const each of written)
          if (each.goesByArrival && count === 1)
            each.latestMs = Math.max(each.latestMs, each.earliestMs + GRACE_MS / 2);
      }
      await world.clock.sleep(random.below(6000));
      await broker.start();
      await world.when('all to be in sync', async () => (await world.leader()).partition.image.isr.length === count);
      calmSinceMs = world.nowMs;
    };
    const check = async () => {
      const leader = await world.leader();
      const served = await leader.served();
      const { nowMs } = world;
      const early = written.filter(({ value, earliestMs }) => earliestMs >= nowMs && !served.includes(value));
      expect(early, 'records that have gone early').toEqual([]);
      const young = written.find(
        ({ latestMs, arrivedMs }) => Math.max(latestMs, arrivedMs, calmSinceMs) + 1000 >= nowMs,
      );
      const front = written.slice(0, young?.offset);
      // The cleaner drops what tells the age of offsets whose records went before they had reached the front.
      const last = topic['cleanup.policy'].includes('compact')
        ? front.toSorted((a, b) => a.latestMs - b.latestMs)
        : front;
      expect(leader.log.logStartOffset, 'the start').toBeGreaterThan(last.at(-1)?.offset ?? -1);
      const due = written.filter(
        ({ latestMs, arrivedMs }) => Math.max(latestMs, arrivedMs, calmSinceMs) + GRACE_MS < nowMs,
      );
      const held = [...world.brokers.map((each) => each.contents()), world.storeContents()];
      const late = due.flatMap((each) =>
        held.flatMap((text, place) => (text.includes(each.value) ? { ...each, place, nowMs } : [])),
      );
      expect(late, 'bytes that have stayed late').toEqual([]);
    };
    for (let step = 0; step < 120; step++) {
      if (random.chance(0.02)) await restart();
      else if (step < 90) await produce();
      await world.clock.sleep(step < 90 ? random.pick([10, 100, 300, 900]) : 700);
      if (step % 2 === 1) await check();
    }
  });
});
