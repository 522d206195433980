// What ShareGroupHeartbeat and ShareGroupDescribe do with a share group. Members may share a partition, so none has to
// give one up before another gets it.

import { isDeepStrictEqual } from 'node:util';
import { assert } from '../../../platform/errors.ts';
import { sumOf } from '../../../platform/lists.ts';
import type { RequestOf, ResponseOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ShareGroupHeartbeat } from '../../../protocol/messages/share-group-heartbeat.ts';
import { FIRST_EPOCH } from '../consumer/group.ts';
import { byTopic, hasSameKeys } from '../consumer/partitions.ts';
import { type Caller, expectRoomForMember } from '../membership.ts';
import { memberText, TOPICS_CHANGED } from '../rebalance-log.ts';
import type { Change } from '../records.ts';
import type { GroupShard } from '../shard.ts';
import { assignShares } from './assignor.ts';
import type { ShareGroup } from './group.ts';

export type ShareHeartbeat = RequestOf<typeof ShareGroupHeartbeat>;

export const Epoch = { joining: 0, leaving: -1 } as const;
const MAX_MEMBER_ID_LENGTH = 36;

export function checkMemberId(memberId: string | null): asserts memberId is string {
  if (memberId?.trim() && memberId.length <= MAX_MEMBER_ID_LENGTH) return;
  throw new ApiError(ErrorCode.INVALID_REQUEST, `A member id must have 1 to ${MAX_MEMBER_ID_LENGTH} characters.`);
}

/** Throws an ApiError if the request makes no sense in any group. */
export function checkHeartbeat({ groupId, memberId, memberEpoch, rackId, subscribedTopicNames }: ShareHeartbeat): void {
  checkMemberId(memberId);
  const fault =
    (groupId.trim() === '' && 'The group id is empty.') ||
    (rackId?.trim() === '' && 'The rack id is empty.') ||
    (memberEpoch < Epoch.leaving && `There is no member epoch ${memberEpoch}.`) ||
    (memberEpoch === Epoch.joining && !subscribedTopicNames?.length && 'A member that joins must give topics.');
  if (fault) throw new ApiError(ErrorCode.INVALID_REQUEST, fault);
}

export function expectShareGroup(shard: GroupShard, groupId: string): ShareGroup {
  const { membership } = shard.expect(groupId);
  if (membership.type === 'share') return membership;
  throw new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, `Group ${groupId} is not a share group.`);
}

/** Creates the group unless some group has the id. */
export function openShareGroup(shard: GroupShard, groupId: string): ShareGroup {
  if (shard.groups.has(groupId)) return expectShareGroup(shard, groupId);
  shard.expectRoomForGroup();
  shard.write([{ kind: 'shareEpoch', key: { groupId }, value: { epoch: FIRST_EPOCH } }]);
  const { membership } = shard.expect(groupId);
  assert(membership.type === 'share', 'the record of an epoch makes a share group');
  return membership;
}

/** Lets a member in or checks its epoch, and stores what has changed about it. */
export function admit(group: ShareGroup, request: ShareHeartbeat, caller: Caller): void {
  const { memberId, memberEpoch, subscribedTopicNames: names } = request;
  const { context } = group.shard;
  const member = memberEpoch === Epoch.joining ? group.members.get(memberId) : group.expect(memberId);
  if (!member) {
    const { maxShareMembers } = context.config;
    if (group.members.size >= maxShareMembers) {
      const message = `Group ${group.id} has ${maxShareMembers} members, which is group.share.max.size.`;
      throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
    }
    expectRoomForMember(context);
  } else if (![Epoch.joining, member.epoch, member.previousEpoch].includes(memberEpoch)) {
    const message = `Member ${memberId} is in epoch ${member.epoch}, not ${memberEpoch}. It must join again.`;
    throw new ApiError(ErrorCode.FENCED_MEMBER_EPOCH, message);
  }
  const before = member?.metadata;
  const subscribedTopicNames = names ? [...new Set(names)].sort() : (before?.subscribedTopicNames ?? []);
  const value = { ...caller, rackId: request.rackId ?? before?.rackId ?? null, subscribedTopicNames };
  if (!isDeepStrictEqual(before, value)) {
    const record: Change = { kind: 'shareMember', key: { groupId: group.id, memberId }, value };
    const isSameSubscription = isDeepStrictEqual(before?.subscribedTopicNames, subscribedTopicNames);
    const cause = `${memberText(memberId, value)} ${member ? 'has changed its subscription' : 'has joined'}`;
    group.shard.write(isSameSubscription ? [record] : [record, group.nextEpoch(cause)]);
  }
  group.renew(group.expect(memberId));
}

/** Moves a member that has been admitted to its target. */
export function assign(group: ShareGroup, request: ShareHeartbeat): ResponseOf<typeof ShareGroupHeartbeat> {
  const { memberId } = request;
  const member = group.expect(memberId);
  const { epoch, assigned } = member;
  refreshTarget(group);
  if (epoch !== group.targetEpoch) {
    const assignedPartitions = byTopic(group.targetOf(memberId));
    const value = { memberEpoch: group.targetEpoch, previousMemberEpoch: epoch, assignedPartitions };
    group.shard.write([{ kind: 'shareAssignment', key: { groupId: group.id, memberId }, value }]);
  }
  // A member that names its topics is new or has lost a response, as has one that is an epoch behind.
  const isDue = request.subscribedTopicNames !== null || request.memberEpoch !== epoch;
  return {
    memberId,
    memberEpoch: member.epoch,
    heartbeatIntervalMs: group.shard.context.settingsOf(group.id).share.heartbeatIntervalMs,
    assignment: isDue || !hasSameKeys(assigned, member.assigned) ? { topicPartitions: byTopic(member.assigned) } : null,
  };
}

/** The target's epoch is written last, so after a crash or a failed write this is done again. */
function refreshTarget(group: ShareGroup): void {
  const { shard, id: groupId } = group;
  const { image, machine, topicsVersion } = shard.context;
  if (group.checkedTopicsVersion === topicsVersion && group.epoch <= group.targetEpoch) return;
  const nowMs = machine.clock.wallMs();
  if (Math.abs(nowMs - group.assignedAtMs) < shard.context.settingsOf(groupId).share.assignmentIntervalMs) return;
  if (!group.pace.allows(machine.clock.monotonicMs())) return;
  const subscribers = new Map<string, string[]>();
  for (const { id, metadata } of group.members.values()) {
    for (const name of metadata.subscribedTopicNames) if (!subscribers.get(name)?.push(id)) subscribers.set(name, [id]);
  }
  const topics = group.topics.initializedTopics.flatMap(({ topicId, partitions }) => {
    const topic = image.topicsById.get(topicId);
    const memberIds = topic && subscribers.get(topic.name);
    return memberIds ? { topicId, memberIds, partitions: partitions.filter((index) => topic.partitions[index]) } : [];
  });
  const size = sumOf(topics, ({ memberIds, partitions }) => memberIds.length + partitions.length);
  group.pace.charge(size, machine.clock.monotonicMs());
  const targets = assignShares(topics, (memberId) => group.targetOf(memberId));
  const changes = [...group.members.keys()].flatMap((memberId): Change[] => {
    const target = targets.get(memberId) ?? new Set();
    if (hasSameKeys(target, group.targetOf(memberId))) return [];
    return [{ kind: 'shareTarget', key: { groupId, memberId }, value: { topicPartitions: byTopic(target) } }];
  });
  if (changes.length > 0 && group.epoch <= group.targetEpoch) shard.write([group.nextEpoch(TOPICS_CHANGED)]);
  if (group.epoch > group.targetEpoch) {
    const value = { assignmentEpoch: group.epoch, assignmentTimestamp: nowMs };
    shard.writeInParts([...changes, { kind: 'shareTargetEpoch', key: { groupId }, value }]);
  }
  group.checkedTopicsVersion = topicsVersion;
}

export function describeShareGroup(shard: GroupShard, groupId: string) {
  const group = expectShareGroup(shard, groupId);
  const members = [...group.members.values()].map(({ id, metadata, epoch, assigned }) => {
    const topicPartitions = byTopic(assigned).flatMap((entry) => {
      const topic = shard.context.image.topicsById.get(entry.topicId);
      return topic ? { ...entry, topicName: topic.name } : [];
    });
    return { ...metadata, memberId: id, memberEpoch: epoch, assignment: { topicPartitions } };
  });
  const { state: groupState, epoch: groupEpoch, targetEpoch: assignmentEpoch } = group;
  return { groupId, groupState, groupEpoch, assignmentEpoch, assignorName: 'simple', members };
}
