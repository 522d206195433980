import { groupBy } from '../../../platform/lists.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import { keyOf, type PartitionKey } from '../consumer/partitions.ts';
import { Tournament } from '../tournament.ts';

export interface SharedTopic {
  readonly topicId: Uuid;
  readonly partitions: readonly number[];
  /** The ids of the members that subscribe to the topic, in one order for all topics. There is at least one. */
  readonly memberIds: readonly string[];
}

/**
 * Gives every partition a member and every member a partition, with as little sharing as that allows. Members keep what
 * they had as far as the balance permits. Topics with the same subscribers are spread together.
 */
export function assignShares(
  topics: readonly SharedTopic[],
  previousOf: (memberId: string) => ReadonlySet<PartitionKey>,
): Map<string, Set<PartitionKey>> {
  const targets = new Map<string, Set<PartitionKey>>();
  for (const pool of groupBy(topics, ({ memberIds }) => JSON.stringify(memberIds)).values()) {
    const keys = pool.flatMap(({ topicId, partitions }) => partitions.map((partition) => keyOf(topicId, partition)));
    const members = (pool[0] as SharedTopic).memberIds.map((id) => ({ id, own: new Set<PartitionKey>() }));
    if (keys.length === 0) continue;
    const sharing = Math.ceil(members.length / keys.length);
    // Each partition has the places of the members that read it.
    const readersByKey = new Map(keys.map((key): [PartitionKey, number[]] => [key, []]));
    const fairCount = Math.floor((sharing * keys.length) / members.length);
    let extraCount = (sharing * keys.length) % members.length;
    for (const [place, { id, own }] of members.entries()) {
      for (const key of previousOf(id)) {
        const readers = readersByKey.get(key);
        if (!readers || readers.length === sharing) continue;
        if (own.size > fairCount || (own.size === fairCount && extraCount === 0)) break;
        if (own.add(key).size > fairCount) extraCount--;
        readers.push(place);
      }
    }
    const takers = new Tournament(members.map(({ own }) => own.size));
    for (const [key, readers] of readersByKey) {
      if (readers.length === sharing) continue;
      // A member that reads the partition cannot take it again.
      for (const place of readers) takers.set(place, Infinity);
      while (readers.length < sharing) {
        readers.push(takers.winner);
        takers.set(takers.winner, Infinity);
      }
      for (const place of readers) takers.set(place, members[place]?.own.add(key).size ?? Infinity);
    }
    for (const { id, own } of members) {
      const target = targets.get(id) ?? new Set();
      for (const key of own) target.add(key);
      targets.set(id, target);
    }
  }
  return targets;
}
