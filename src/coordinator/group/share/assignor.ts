import { groupBy } from '../../../platform/lists.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import { keyOf, type PartitionKey } from '../consumer/partitions.ts';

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
    const vacancies = new Map(keys.map((key) => [key, sharing]));
    const fairCount = Math.floor((sharing * keys.length) / members.length);
    let extraCount = (sharing * keys.length) % members.length;
    for (const { id, own } of members) {
      for (const key of previousOf(id)) {
        const left = vacancies.get(key);
        if (!left) continue;
        if (own.size > fairCount || (own.size === fairCount && extraCount === 0)) break;
        if (own.add(key).size > fairCount) extraCount--;
        vacancies.set(key, left - 1);
      }
    }
    for (const [key, left] of vacancies) {
      for (let count = 0; count < left; count++) {
        const candidates = members.filter(({ own }) => !own.has(key));
        candidates.reduce((least, member) => (member.own.size < least.own.size ? member : least)).own.add(key);
      }
    }
    for (const { id, own } of members) {
      const target = targets.get(id) ?? new Set();
      for (const key of own) target.add(key);
      targets.set(id, target);
    }
  }
  return targets;
}
