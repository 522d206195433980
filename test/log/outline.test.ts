import { expect, test } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import type { Segment } from '../../src/storage/log/segment.ts';
import { Outline } from '../../src/storage/log/segments.ts';
import { startOn, startWithTopic, stop } from '../storage/support.ts';
import { seededRandom } from '../support/random.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';

test('visits a closed segment once for each kind of question, however many are asked', () => {
  const all = Array.from({ length: 1000 }, (_, at) => ({
    facts: { maxTimestamp: 10 * at },
    hasAborted: at === 700,
    trust: { isNewestKnown: true },
  }));
  let visits = 0;
  const counted = new Proxy(all, {
    get(target, name) {
      if (name !== 'length') visits++;
      return target[name];
    },
  });
  const outline = new Outline(counted as Segment[]);
  for (let at = 0; at < all.length; at++) {
    expect(outline.learnTimes()).toBe(true);
    expect(outline.firstReaching(10 * at - 5)).toBe(at);
    expect(outline.nextAborting(at)).toBe(at <= 700 ? 700 : 999);
    expect(outline.firstUnconfirmed()).toBe(999);
  }
  expect(visits).toBe(3 * 999);
});

test.each(['delete', 'compact'])(
  'finds times and hides aborted records while segments come and go: %s',
  async (policy) => {
    const settings = {
      'transaction.state.log.num.partitions': 1,
      'log.initial.task.delay.ms': 0,
      'log.retention.check.interval.ms': 100,
      'log.cleaner.backoff.ms': 100,
      'log.cleaner.dedupe.buffer.size': 1_100_000,
    };
    const retention = { 'cleanup.policy': policy, 'retention.ms': -1, 'retention.bytes': 2000 };
    let broker = await startWithTopic({ 'internal.segment.bytes': 300, ...retention }, settings);
    let producer = await TransactionalProducer.start(broker, 'p', 'bumping');
    const random = seededRandom(1);
    const stepCount = 90;
    let records: ReturnType<typeof readRecords> = [];
    for (let step = 0; step < stepCount; step++) {
      const how = random.chance(0.15) ? 'abort' : 'commit';
      await producer.write('t', `k${step % 30}=${how}`, {
        timestamp: broker.machine.clock.wallMs() + random.below(2000),
      });
      await producer.end(how);
      if (step % 5 === 4) await broker.machine.clock.advance(500);
      if (step === 60) {
        broker = await startOn(await stop(broker), settings);
        producer = producer.copy(broker);
      }
      expect(await readCommitted(broker, 't', 0, 1)).not.toContain('abort');
      records = (await fetchAllBatches(broker, 't')).flatMap(readRecords);
      const { timestamp } = random.pick(records);
      const first = records.find((record) => record.timestamp >= timestamp);
      expect((await broker.listOffset('t', timestamp)).offset).toBe(first.offset);
    }
    expect(records.length).toBeLessThan(2 * stepCount);
  },
);
