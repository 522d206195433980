import type { Uuid } from '../../../platform/uuid.ts';
import { type GroupPosition, NOT_COMMITTED } from '../../../storage/policy/group-hold.ts';
import type { StateSummary } from '../../share/shard.ts';
import type { ShareGroup } from './group.ts';

/** A share group stands at its first unfinished record. */
export function sharePositionOf(group: string, { startOffset, deliveryCompleteCount }: StateSummary): GroupPosition {
  return { group, offset: Math.max(NOT_COMMITTED, startOffset), finishedCount: Math.max(0, deliveryCompleteCount) };
}

/** Asks the share coordinator, and rejects with an ApiError if that has not responded within about `limitMs`. */
export async function readSharePositions(
  { id: groupId, shard }: ShareGroup,
  topicId: Uuid,
  partitions: readonly number[],
  limitMs: number,
): Promise<GroupPosition[]> {
  const states = await shard.context.shareStates();
  const read = async (partition: number): Promise<GroupPosition> =>
    sharePositionOf(groupId, await states.call('summarise', { groupId, topicId, partition }, {}, limitMs));
  return Promise.all(partitions.map(read));
}

/** Gives the group's position in each partition that it has been assigned. */
export async function allSharePositions(group: ShareGroup, limitMs: number) {
  const { topicsById } = group.shard.context.image;
  const reads = group.topics.initializedTopics.map(async ({ topicId, topicName: topic, partitions }) => {
    const positions = topicsById.has(topicId) ? await readSharePositions(group, topicId, partitions, limitMs) : [];
    return positions.map((position, at) => ({ ...position, topic, partition: partitions[at] as number }));
  });
  return (await Promise.all(reads)).flat();
}
