import type { ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { ConsumerGroupDescribe } from '../../protocol/messages/consumer-group-describe.ts';
import type { DescribeGroups } from '../../protocol/messages/describe-groups.ts';
import { byTopic } from './consumer/partitions.ts';
import type { GroupShard } from './shard.ts';

type ClassicDescription = NonNullable<ResponseOf<typeof DescribeGroups>['groups']>[number];
type ConsumerDescription = NonNullable<ResponseOf<typeof ConsumerGroupDescribe>['groups']>[number];

const MemberType = { classic: 0, consumer: 1 } as const;

function wrongType(groupId: string, type: string): ApiError {
  return new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, `Group ${groupId} is not a ${type} group.`);
}

export function describeClassic(shard: GroupShard, groupId: string): ClassicDescription {
  const group = shard.expect(groupId).membership;
  if (group.type !== 'classic') throw wrongType(groupId, 'classic');
  const isStable = group.state === 'Stable';
  const members = group.members.all.map((member) => ({
    memberId: member.id,
    groupInstanceId: member.instanceId,
    clientId: member.parameters.clientId,
    clientHost: member.parameters.clientHost,
    memberMetadata: isStable ? group.metadataOf(member) : undefined,
    memberAssignment: member.assignment,
  }));
  const protocolData = (isStable && group.protocolName) || '';
  return { groupId, groupState: group.state, protocolType: group.protocolType, protocolData, members };
}

export function describeConsumer(shard: GroupShard, groupId: string): ConsumerDescription {
  const group = shard.expect(groupId).membership;
  if (group.type !== 'consumer') throw wrongType(groupId, 'consumer');
  const named = (partitions: Iterable<string>) => ({
    topicPartitions: byTopic(partitions).flatMap((entry) => {
      const topic = shard.context.image.topicsById.get(entry.topicId);
      return topic ? { ...entry, topicName: topic.name } : [];
    }),
  });
  const members = [...group.members.values()].map(({ id, metadata, current }) => ({
    ...metadata,
    memberId: id,
    memberEpoch: current.epoch,
    assignment: named([...current.assigned.keys(), ...current.revoking.keys()]),
    targetAssignment: named(group.targetOf(id)),
    memberType: MemberType[metadata.classicMemberMetadata ? 'classic' : 'consumer'],
  }));
  const { state: groupState, epoch: groupEpoch, targetEpoch: assignmentEpoch, assignorName } = group;
  return { groupId, groupState, groupEpoch, assignmentEpoch, assignorName, members };
}
