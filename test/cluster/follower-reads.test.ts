// Consumers that read from a follower in their rack, on whole brokers and a virtual clock.
import { expect, test } from 'vitest';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { order, wantedOf } from '../erasure/support.ts';
import { TIERED, withBrokers } from '../max-age/virtual-brokers.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { batchOf, shorthandOf, splitBatches } from '../support/wire-batches.ts';

const SELECTOR = { 'replica.selector.class': 'org.apache.kafka.common.replica.RackAwareReplicaSelector' };

/** Broker N is in the rack `rN`, and the first leads. */
function withRacks(settings, story, topic = {}) {
  return withBrokers(
    { count: 3, settings, topic, ownSettings: (id) => ({ 'broker.rack': `r${id}` }) },
    async (world, ...brokers) => {
      await brokers[0].append('t', batchOf('a=1 b=2', world.nowMs));
      await world.clock.sleep(10);
      return story(world, ...brokers);
    },
  );
}

async function ask(broker, rackId, offset = 0, { version = 12, ...options } = {}) {
  const { responses } = await broker.send(Fetch, version, { ...fetchBody('t', offset, options), rackId });
  const { errorCode, preferredReadReplica, records } = responses[0].partitions[0];
  if (errorCode) return `error ${errorCode}`;
  if (preferredReadReplica >= 0) return `ask ${preferredReadReplica}`;
  return splitBatches(records).flatMap(readRecords).map(shorthandOf).join(' ');
}

test("the leader names the in-sync follower in the consumer's rack, and serves all other consumers", () =>
  withRacks(SELECTOR, async (world, one, two, three) => {
    const answers = [];
    for (const rack of ['r1', 'r2', 'r3', 'elsewhere', '']) answers.push(await ask(one, rack));
    expect(answers).toEqual(['0:a=1 1:b=2', 'ask 2', 'ask 3', '0:a=1 1:b=2', '0:a=1 1:b=2']);
    expect([await ask(two, 'r2'), await ask(two, '', 0, { version: 10 })]).toEqual(['0:a=1 1:b=2', 'error 6']);
    await three.stop();
    await world.when('the leader to serve', async () => (await ask(one, 'r3')) === '0:a=1 1:b=2');
  }));

test('a consumer that waits at a follower gets a record as soon as it is committed, and not before', () =>
  withRacks(SELECTOR, async (world, one, two, three) => {
    const waiting = ask(two, 'r2', 2, { maxWaitMs: 5000 });
    await world.clock.sleep(100);
    await one.append('t', batchOf('c=3', world.nowMs));
    const committedAtMs = world.nowMs;
    expect(await waiting).toBe('2:c=3');
    expect(world.nowMs - committedAtMs).toBeLessThan(10);

    three.disk.latency = () => world.clock.sleep(3000);
    await one.produce('t', batchOf('d=4', world.nowMs), { acks: 1 });
    await world.clock.sleep(100);
    expect([two.log.logEndOffset, await ask(two, 'r2', 3)]).toEqual([4, '']);
  }));

test('a follower sends a consumer to the leader for an offset that it lacks, and hides what is erased', () =>
  withRacks(SELECTOR, async (world, one, two) => {
    expect([await ask(two, 'r2', 9), await ask(one, 'r2', 9)]).toEqual(['error 6', 'error 1']);
    await order(one, wantedOf({ keys: ['a'] }));
    await world.clock.sleep(5);
    expect(await ask(two, 'r2')).toBe('1:b=2');
  }));

test('only the leader serves what is in the store, since a follower does not hear of its rewrites', () =>
  withRacks(
    { ...SELECTOR, ...TIERED, 'log.retention.check.interval.ms': 1000 },
    async (world, one, two) => {
      for (const { log } of world.brokers) log.roll();
      await one.append('t', batchOf('c=3', world.nowMs));
      await world.when('the local copies to go', () => world.brokers.every(({ log }) => log.localLogStartOffset === 2));
      await order(one, wantedOf({ keys: ['a'] }));
      const patiently = { maxWaitMs: 500 };
      await ask(two, 'r2', 0, patiently);
      await world.clock.sleep(5000);
      expect([await ask(two, 'r2', 0, patiently), await ask(one, 'r2', 0, patiently)]).toEqual(['error 6', '1:b=2']);
      expect([await ask(one, 'r2', 2), await ask(two, 'r2', 2)]).toEqual(['ask 2', '2:c=3']);
    },
    { 'remote.storage.enable': true, 'local.retention.bytes': 1 },
  ));

test('without the selector only the leader serves', () =>
  withRacks({}, async (_world, one, two) => {
    expect([await ask(one, 'r2'), await ask(two, 'r2')]).toEqual(['0:a=1 1:b=2', 'error 6']);
  }));
