import type { Uuid } from '../../platform/uuid.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type { Slot } from './offsets.ts';
import { isOfOtherTopic } from './removal.ts';
import type { Shard } from './shard.ts';

export interface OffsetQuery {
  groupId: string;
  memberId: string | null;
  memberEpoch: number;
  /** Null for all that have an offset. With an id, a topic is found by that. */
  topics: readonly { name: string; topicId?: Uuid | undefined; partitionIndexes: readonly number[] }[] | null;
}

export function noOffset(partitionIndex: number, errorCode: number) {
  return { partitionIndex, committedOffset: -1, committedLeaderEpoch: -1, metadata: '', errorCode };
}

/** Repeats of a few bytes must not each bring all of a group's offsets. */
export function withoutRepeats<Query extends OffsetQuery>(queries: readonly Query[]): Query[] {
  const askedForAll = new Set<string>();
  return queries.filter(({ groupId, topics }) => topics || askedForAll.size < askedForAll.add(groupId).size);
}

/** The response's topics. With `requireStable`, an offset that an open transaction may replace is withheld. */
export function fetchOffsets(shard: Shard, query: OffsetQuery, requireStable: boolean) {
  const { image } = shard.shared;
  const group = shard.groups.get(query.groupId);
  if (group?.membership.type === 'consumer') group.membership.admitFetch(query.memberId, query.memberEpoch);

  const responseFor = (partitionIndex: number, slot: Slot | undefined, topicId: Uuid) => {
    if (requireStable && slot?.pending) return noOffset(partitionIndex, ErrorCode.UNSTABLE_OFFSET_COMMIT);
    if (!slot?.committed || isOfOtherTopic(slot.committed, topicId)) return noOffset(partitionIndex, ErrorCode.NONE);
    const { offset: committedOffset, leaderEpoch: committedLeaderEpoch, metadata } = slot.committed;
    return { partitionIndex, committedOffset, committedLeaderEpoch, metadata, errorCode: ErrorCode.NONE };
  };

  if (query.topics) {
    return query.topics.map(({ name, topicId, partitionIndexes }) => {
      const topic = topicId === undefined ? image.topics.get(name) : image.topicsById.get(topicId);
      const missing = topicId === undefined ? ErrorCode.NONE : ErrorCode.UNKNOWN_TOPIC_ID;
      const partitions = partitionIndexes.map((index) =>
        topic ? responseFor(index, group?.offsets.get(topic.name, index), topic.id) : noOffset(index, missing),
      );
      return { name, topicId, partitions };
    });
  }
  return [...(group?.offsets.topics ?? [])].flatMap((name) => {
    const topicId = image.topics.get(name)?.id;
    const slots = group?.offsets.slotsOf(name).filter(({ committed }) => committed) ?? [];
    if (topicId === undefined || slots.length === 0) return [];
    return { name, topicId, partitions: slots.map((slot) => responseFor(slot.partition, slot, topicId)) };
  });
}
