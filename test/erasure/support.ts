import { expect } from 'vitest';
import { createLatch } from '../../src/platform/semaphore.ts';
import { randomUuid } from '../../src/platform/uuid.ts';
import { DescribeErasures, OrderErasure } from '../../src/protocol/erasure-messages.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { failWhere, namesIn } from '../storage/support.ts';
import type { BrokerRequests } from '../support/broker-requests.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { erasureOf } from '../support/purging.ts';
import { seededRandom } from '../support/random.ts';

export const SECRET = 'customer-17';

const random = seededRandom(20);
export const newOrderId = () => randomUuid(random);

export function wantedOf(terms: object = { keys: [SECRET] }, topics: string[] | null = null) {
  const { salt, keys, headers } = erasureOf(terms);
  return { topics, salt, keys, headers };
}

/** Stores an order, and gives its id. */
export async function order(broker: BrokerRequests, wanted = wantedOf()) {
  const id = newOrderId();
  expect(await broker.send(OrderErasure, 0, { id, ...wanted })).toMatchObject({ errorCode: 0 });
  return id;
}

/** Moves the broker's clock until it has no more to do for the order. */
export async function outcomeOf(broker: MemoryBroker, id: string) {
  for (let round = 0; round < 100; round++) {
    await broker.machine.clock.advance(100);
    const status = await broker.send(DescribeErasures, 0, { id });
    if (!status.isWorking) return status;
  }
  throw new Error('The erasure did not end.');
}

export const erase = async (broker: MemoryBroker, wanted = wantedOf()) =>
  outcomeOf(broker, await order(broker, wanted));

export const cannotErase = (disk: MemoryDisk) => failWhere(disk, /^write .*\.cleaned/, 'ENOSPC');

/** Holds the swap of a rewritten segment of `t` until the result is called. */
export function stallSwaps(disk: MemoryDisk) {
  const { opened, open } = createLatch();
  const isSwapping = () => namesIn(disk, '/data/t-0').some((name) => name.endsWith('.swap'));
  disk.latency = (path) => (path === '/data/t-0' && isSwapping() ? opened : Promise.resolve());
  return open;
}

export const countsOf = ({ places }) =>
  places.map(({ broker, topic, partition, place, records }) =>
    [broker, `${topic}-${partition}`, place, records].filter((part) => part !== undefined).join(' '),
  );
