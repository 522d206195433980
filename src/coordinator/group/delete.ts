import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { OffsetDelete } from '../../protocol/messages/offset-delete.ts';
import type { Slot } from './offsets.ts';
import { groupTombstones, offsetTombstones } from './removal.ts';
import type { Shard } from './shard.ts';

function notEmpty(groupId: string): ApiError {
  return new ApiError(ErrorCode.NON_EMPTY_GROUP, `Group ${groupId} has members.`);
}

export function deleteGroup(shard: Shard, groupId: string): void {
  const group = shard.expect(groupId);
  if (!group.membership.isEmpty) throw notEmpty(groupId);
  shard.writeInParts(groupTombstones(group));
}

/** Returns the response's topics. */
export function deleteOffsets(shard: Shard, request: RequestOf<typeof OffsetDelete>) {
  const group = shard.expect(request.groupId);
  const { membership, offsets } = group;
  // Only a consumer's subscription can be read, to see which offsets are in use.
  if (!membership.isEmpty && membership.protocolType !== 'consumer') throw notEmpty(group.id);
  const isSubscribed = membership.subscriptionTest();
  const doomed = new Set<Slot>();
  const remove = (topic: string, partition: number): number => {
    if (!shard.shared.image.topics.get(topic)?.partitions[partition]) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
    if (isSubscribed(topic)) return ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC;
    const slot = offsets.get(topic, partition);
    if (slot) doomed.add(slot);
    return ErrorCode.NONE;
  };
  const topics = request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode: remove(name, partitionIndex) })),
  }));
  shard.writeInParts(offsetTombstones(group, [...doomed]));
  return topics;
}
