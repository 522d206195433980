// Kafka would store again the batches that a stop leaves unacknowledged, since it starts with only the last of them known.
import { expect, test } from 'vitest';
import { type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { batchOf } from '../support/wire-batches.ts';

/** Stops the broker while three batches wait for a sync, and a fetch for more records than there will be. */
async function stopWhileSyncing(world: VirtualWorld, broker: VirtualBroker, syncMs: number) {
  await broker.append('t', batchOf('a=0', world.nowMs));
  broker.disk.latency = (path, operation) =>
    world.clock.sleep(operation === 'sync' && /t-0.*log$/.test(path) ? syncMs : 2);
  const outcomeOf = (response: Promise<unknown>) => response.catch(() => `closed after ${world.nowMs - stopMs} ms`);
  const appends = [1, 2, 3].map((value) => outcomeOf(broker.append('t', batchOf(`a=${value}`, world.nowMs))));
  const fetch = outcomeOf(broker.fetch('t', 1, { minBytes: 1 << 20, maxWaitMs: 20_000 }));
  await world.when('the batches', () => broker.log.logEndOffset === 4);
  const stopMs = world.nowMs;
  await broker.stop();
  return { appends: await Promise.all(appends), fetch: await fetch };
}

test('a clean stop acknowledges the batches that it has written, and waits for no fetch', () =>
  withBrokers({}, async (world, broker) => {
    expect(await stopWhileSyncing(world, broker, 300)).toEqual({
      appends: [1, 2, 3],
      fetch: expect.stringMatching(/^closed after \d{3} ms/),
    });
  }));

test('a clean stop waits no more than 5 s to acknowledge', () =>
  withBrokers({}, async (world, broker) => {
    const { appends } = await stopWhileSyncing(world, broker, 8000);
    expect(appends).toEqual(Array(3).fill(expect.stringMatching(/^closed after 50\d\d ms/)));
  }));
