import type { Uuid } from '../../../platform/uuid.ts';
import { Tournament } from '../tournament.ts';
import { keyOf, type PartitionKey, topicIdOf } from './partitions.ts';

export interface Subscriber {
  readonly id: string;
  readonly instanceId: string | null;
  /** Partition counts by topic id. Subscribers that share one map are assigned faster. */
  readonly topics: ReadonlyMap<Uuid, number>;
  readonly previous: ReadonlySet<PartitionKey>;
}

/** The target assignment by member id. Each subscribed partition goes to exactly one of its subscribers. */
export type Targets = Map<string, Set<PartitionKey>>;

interface Topic {
  partitions: PartitionKey[];
  /** Topics that have the same subscribers share this list, which keeps the subscribers' order. */
  subscribers: Subscriber[];
}

function topicsOf(subscribers: readonly Subscriber[]): Map<Uuid, Topic> {
  const subscriptions = [...new Set(subscribers.map(({ topics }) => topics))];
  const found = new Map<Uuid, { length: number; places: number[] }>();
  for (const [place, subscription] of subscriptions.entries()) {
    for (const [id, length] of subscription) {
      if (!found.get(id)?.places.push(place)) found.set(id, { length, places: [place] });
    }
  }
  const readersByPlaces = new Map<string, Subscriber[]>();
  const topics = new Map<Uuid, Topic>();
  for (const [id, { length, places }] of found) {
    const name = places.join();
    const readers = readersByPlaces.get(name) ?? subscribers.filter((each) => each.topics.has(id));
    readersByPlaces.set(name, readers);
    topics.set(id, { partitions: Array.from({ length }, (_, at) => keyOf(id, at)), subscribers: readers });
  }
  return topics;
}

/** Splits each topic into runs, so that topics of one size and the same subscribers are split alike. */
export function assignRanges(subscribers: readonly Subscriber[]): Targets {
  const targets: Targets = new Map(subscribers.map(({ id }) => [id, new Set()]));
  // Members are ordered by instance id where they have one, so that a static member's restart moves nothing.
  const rank = ({ id, instanceId }: Subscriber): string => (instanceId === null ? `1${id}` : `0${instanceId}`);
  const ordered = [...subscribers].sort((a, b) => (rank(a) < rank(b) ? -1 : 1));
  for (const { partitions, subscribers: readers } of topicsOf(ordered).values()) {
    let start = 0;
    for (let at = 0; start < partitions.length; at++) {
      const { id } = readers[at] as Subscriber;
      const end = start + Math.ceil((partitions.length - start) / (readers.length - at));
      for (const key of partitions.slice(start, end)) targets.get(id)?.add(key);
      start = end;
    }
  }
  return targets;
}

/** A member's share of one pool. `load` counts the member's partitions in all pools. */
interface Share {
  readonly load: { count: number };
  readonly partitions: PartitionKey[];
}

/** The partitions of topics that have the same subscribers, any of which is as good as another to even out loads. */
interface Pool {
  readonly shares: Map<string, Share>;
  readonly free: Set<PartitionKey>;
}

/**
 * Leaves partitions where they are, and then moves one only to a subscriber that has at least two fewer. Where all
 * subscribe to the same topics, loads differ by one at most, and no balanced assignment moves fewer partitions.
 */
export function assignUniformly(subscribers: readonly Subscriber[]): Targets {
  const loads = new Map(subscribers.map(({ id }) => [id, { count: 0 }]));
  const poolsByReaders = new Map<Subscriber[], Pool>();
  const poolsByTopic = new Map<Uuid, Pool>();
  for (const [topicId, { partitions, subscribers: readers }] of topicsOf(subscribers)) {
    const shareOf = ({ id }: Subscriber) => [id, { load: loads.get(id), partitions: [] }] as [string, Share];
    const pool = poolsByReaders.get(readers) ?? { shares: new Map(readers.map(shareOf)), free: new Set() };
    for (const key of partitions) pool.free.add(key);
    poolsByReaders.set(readers, pool);
    poolsByTopic.set(topicId, pool);
  }
  for (const { id, previous } of subscribers) {
    for (const key of previous) {
      const pool = poolsByTopic.get(topicIdOf(key));
      const share = pool?.shares.get(id);
      if (share && pool?.free.delete(key)) give(share, key);
    }
  }
  // Partitions with few takers go first, and those with many fill the gaps.
  const pools = [...poolsByReaders.values()].sort((a, b) => a.shares.size - b.shares.size);
  for (const pool of pools) giveFree(pool);
  // Each move lowers the sum of the squares of the loads, so this ends.
  for (let hasMoved = true; hasMoved; ) hasMoved = pools.map(evenOut).includes(true);

  const targets: Targets = new Map(subscribers.map(({ id }) => [id, new Set()]));
  for (const [id, share] of pools.flatMap(({ shares }) => [...shares])) {
    for (const key of share.partitions) targets.get(id)?.add(key);
  }
  return targets;
}

function give(share: Share, key: PartitionKey): void {
  share.partitions.push(key);
  share.load.count++;
}

function giveFree(pool: Pool): void {
  const shares = [...pool.shares.values()];
  const takers = new Tournament(shares.map(({ load }) => load.count));
  for (const key of pool.free) {
    const taker = shares[takers.winner] as Share;
    give(taker, key);
    takers.set(takers.winner, taker.load.count);
  }
}

/** Returns whether any partition moved. */
function evenOut(pool: Pool): boolean {
  const shares = [...pool.shares.values()];
  const surplus = ({ load, partitions }: Share): number => (partitions.length > 0 ? load.count : 0);
  const takers = new Tournament(shares.map(({ load }) => load.count));
  const givers = new Tournament(shares.map((share) => -surplus(share)));
  const rescore = (place: number, share: Share): void => {
    takers.set(place, share.load.count);
    givers.set(place, -surplus(share));
  };
  for (let hasMoved = false; ; hasMoved = true) {
    const to = takers.winner;
    const from = givers.winner;
    const taker = shares[to] as Share;
    const giver = shares[from] as Share;
    if (surplus(giver) - taker.load.count < 2) return hasMoved;
    giver.load.count--;
    give(taker, giver.partitions.pop() as PartitionKey);
    rescore(to, taker);
    rescore(from, giver);
  }
}
