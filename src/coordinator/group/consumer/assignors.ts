import type { Uuid } from '../../../platform/uuid.ts';
import { keyOf, type PartitionKey, topicIdOf } from './partitions.ts';

export interface Subscriber {
  readonly id: string;
  readonly instanceId: string | null;
  /** Partition counts by topic id. */
  readonly topics: ReadonlyMap<Uuid, number>;
  readonly previous: ReadonlySet<PartitionKey>;
}

/** By member id. Each subscribed partition goes to exactly one of its subscribers. */
export type Targets = Map<string, Set<PartitionKey>>;

interface Topic {
  partitions: PartitionKey[];
  subscribers: Subscriber[];
}

function topicsOf(subscribers: readonly Subscriber[]): Map<Uuid, Topic> {
  const topics = new Map<Uuid, Topic>();
  for (const subscriber of subscribers) {
    for (const [id, length] of subscriber.topics) {
      const topic = topics.get(id) ?? { partitions: Array.from({ length }, (_, at) => keyOf(id, at)), subscribers: [] };
      topic.subscribers.push(subscriber);
      topics.set(id, topic);
    }
  }
  return topics;
}

/** Splits each topic into runs, so that topics of one size and the same subscribers are split alike. */
export function assignRanges(subscribers: readonly Subscriber[]): Targets {
  const targets: Targets = new Map(subscribers.map(({ id }) => [id, new Set()]));
  // By instance id where there is one, so that a static member's restart moves nothing.
  const rank = ({ id, instanceId }: Subscriber): string => (instanceId === null ? `1${id}` : `0${instanceId}`);
  const ordered = [...subscribers].sort((a, b) => (rank(a) < rank(b) ? -1 : 1));
  for (const { partitions, subscribers: readers } of topicsOf(ordered).values()) {
    let start = 0;
    for (const [at, { id }] of readers.entries()) {
      const end = start + Math.ceil((partitions.length - start) / (readers.length - at));
      for (const key of partitions.slice(start, end)) targets.get(id)?.add(key);
      start = end;
    }
  }
  return targets;
}

/** A member's share of one pool. `load` is of all its pools. */
interface ConnectionSlot {
  readonly load: { count: number };
  readonly partitions: PartitionKey[];
}

/** The partitions of topics that have the same subscribers, any of which is as good as another to even out loads. */
interface Pool {
  readonly connectionQuotas: Map<string, ConnectionSlot>;
  readonly free: Set<PartitionKey>;
}

/**
 * Leaves partitions where they are, and then moves one only to a subscriber that has at least two fewer. Where all
 * subscribe to the same topics, loads differ by one at most, and no balanced assignment moves fewer partitions.
 */
export function assignUniformly(subscribers: readonly Subscriber[]): Targets {
  const loads = new Map(subscribers.map(({ id }, index) => [id, { index, count: 0 }]));
  const poolsByReaders = new Map<string, Pool>();
  const poolsByTopic = new Map<Uuid, Pool>();
  for (const [topicId, { partitions, subscribers: readers }] of topicsOf(subscribers)) {
    const name = readers.map(({ id }) => loads.get(id)?.index).join();
    const slotOf = ({ id }: Subscriber) => [id, { load: loads.get(id), partitions: [] }] as [string, ConnectionSlot];
    const pool = poolsByReaders.get(name) ?? { connectionQuotas: new Map(readers.map(slotOf)), free: new Set() };
    for (const key of partitions) pool.free.add(key);
    poolsByReaders.set(name, pool);
    poolsByTopic.set(topicId, pool);
  }
  for (const { id, previous } of subscribers) {
    for (const key of previous) {
      const pool = poolsByTopic.get(topicIdOf(key));
      const slot = pool?.connectionQuotas.get(id);
      if (slot && pool?.free.delete(key)) give(slot, key);
    }
  }
  // Partitions with few takers go first, and those with many fill the gaps.
  const pools = [...poolsByReaders.values()].sort((a, b) => a.connectionQuotas.size - b.connectionQuotas.size);
  for (const { connectionQuotas, free } of pools) {
    const takers = [...connectionQuotas.values()];
    for (const key of free) give(leastLoaded(takers), key);
  }
  // Each move lowers the sum of the squares of the loads, so this ends.
  for (let hasMoved = true; hasMoved; ) hasMoved = pools.map(evenOut).includes(true);

  const targets: Targets = new Map(subscribers.map(({ id }) => [id, new Set()]));
  for (const [id, slot] of pools.flatMap(({ connectionQuotas }) => [...connectionQuotas])) {
    for (const key of slot.partitions) targets.get(id)?.add(key);
  }
  return targets;
}

function give(slot: ConnectionSlot, key: PartitionKey): void {
  slot.partitions.push(key);
  slot.load.count++;
}

function leastLoaded(connectionQuotas: readonly ConnectionSlot[]): ConnectionSlot {
  return connectionQuotas.reduce((least, slot) => (slot.load.count < least.load.count ? slot : least));
}

/** Tells whether anything moved. */
function evenOut(pool: Pool): boolean {
  const connectionQuotas = [...pool.connectionQuotas.values()];
  const surplus = ({ load, partitions }: ConnectionSlot): number => (partitions.length > 0 ? load.count : 0);
  for (let hasMoved = false; ; hasMoved = true) {
    const taker = leastLoaded(connectionQuotas);
    const giver = connectionQuotas.reduce((most, slot) => (surplus(slot) > surplus(most) ? slot : most));
    if (surplus(giver) - taker.load.count < 2) return hasMoved;
    giver.load.count--;
    give(taker, giver.partitions.pop() as PartitionKey);
  }
}
