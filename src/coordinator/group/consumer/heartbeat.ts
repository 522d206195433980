import { isDeepStrictEqual } from 'node:util';
import type { MetadataImage } from '../../../metadata/image.ts';
import type { Call } from '../../../network/request-handler.ts';
import { assert } from '../../../platform/errors.ts';
import { randomUuid } from '../../../platform/uuid.ts';
import type { RequestOf, ResponseOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ConsumerGroupHeartbeat } from '../../../protocol/messages/consumer-group-heartbeat.ts';
import { type Caller, callerOf, expectRoomForMember, type GroupContext } from '../membership.ts';
import type { Change } from '../records.ts';
import type { GroupShard } from '../shard.ts';
import { notAConsumerGroup } from '../share/group.ts';
import { type CurrentAssignment, NONE, reconcile, storedAssignment } from './current-assignment.ts';
import { BLANK_METADATA, type ConsumerGroup, type ConsumerMember, FIRST_EPOCH, type MemberMetadata } from './group.ts';
import { byTopic, hasSameKeys, keysOf, type PartitionKey } from './partitions.ts';
import { checkPattern, refreshTarget, targetRecord } from './target-assignment.ts';

type Response = ResponseOf<typeof ConsumerGroupHeartbeat>;

/** A field is null, or -1, where nothing has changed since the member's last heartbeat. */
type HeartbeatRequest = RequestOf<typeof ConsumerGroupHeartbeat>;

/** These epochs are requests. A static member that is `away` keeps its partitions until its session ends. */
const Epoch = { joining: 0, leaving: -1, away: -2 } as const;

export function hasConsumerProtocol({ features }: MetadataImage): boolean {
  return (features.get('group.version') ?? 0) >= 1;
}

/** Each write on the way leaves the group in a state from which the next heartbeat can go on. */
export function consumerHeartbeat(shard: GroupShard, request: HeartbeatRequest, call: Call): Response {
  checkHeartbeat(request, call.version, shard.context);
  const caller = callerOf(call);
  const { memberEpoch, topicPartitions } = request;
  const group = groupFor(shard, request);
  if (memberEpoch < 0) return leave(group, request);
  const reported = topicPartitions ? new Set(keysOf(topicPartitions)) : undefined;
  const member = memberEpoch === Epoch.joining ? join(group, request, caller) : identify(group, request);
  if (memberEpoch !== Epoch.joining) checkEpoch(member, memberEpoch, reported);
  group.renew(member);
  shard.write(metadataChanges(group, member.id, member.metadata, metadataAfter(member.metadata, request, caller)));
  refreshTarget(group, call.rights);

  const before = member.current;
  const isHeld = (key: PartitionKey): boolean => group.isHeld(key);
  const after = reconcile(before, {
    epoch: group.targetEpoch,
    partitions: group.targetOf(member.id),
    reported,
    isHeld,
  });
  if (after !== before) shard.write([currentAssignmentRecord(group, member.id, after)]);
  group.renew(member);

  // A member that sends every field is either new or has lost a response.
  const isSubscriptionGiven = request.subscribedTopicNames !== null || request.subscribedTopicRegex !== null;
  const saysEverything = request.rebalanceTimeoutMs !== -1 && isSubscriptionGiven && reported !== undefined;
  const isAssignmentDue = saysEverything || !hasSameKeys(before.assigned, after.assigned);
  return {
    memberId: member.id,
    memberEpoch: after.epoch,
    heartbeatIntervalMs: shard.context.settingsOf(group.id).consumer.heartbeatIntervalMs,
    assignment: isAssignmentDue ? { topicPartitions: byTopic(after.assigned.keys()) } : null,
  };
}

function groupFor(shard: GroupShard, { groupId, memberEpoch }: HeartbeatRequest): ConsumerGroup {
  const before = shard.groups.get(groupId)?.membership;
  if (before?.type === 'consumer') return before;
  if (before?.type === 'share') throw notAConsumerGroup(groupId);
  if (memberEpoch !== Epoch.joining || before?.isEmpty === false) {
    const advice = 'A group can change its protocol only while it has no members.';
    const message = before ? `Group ${groupId} is not a consumer group. ${advice}` : `Group ${groupId} not found.`;
    throw new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, message);
  }
  shard.open(groupId);
  shard.write([...(before?.tombstones() ?? []), { kind: 'epoch', key: { groupId }, value: { epoch: FIRST_EPOCH } }]);
  const { membership } = shard.expect(groupId);
  assert(membership.type === 'consumer', 'the record of an epoch makes a consumer group');
  return membership;
}

function withInstanceId(group: ConsumerGroup, instanceId: string | null): ConsumerMember | undefined {
  if (instanceId === null) return undefined;
  return [...group.members.values()].find(({ metadata }) => metadata.instanceId === instanceId);
}

function identify(group: ConsumerGroup, { memberId, instanceId }: HeartbeatRequest): ConsumerMember {
  if (instanceId === null || group.members.get(memberId)?.metadata.instanceId === instanceId)
    return group.expect(memberId);
  const holder = withInstanceId(group, instanceId);
  if (!holder) throw new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `No member has the instance id ${instanceId}.`);
  throw new ApiError(ErrorCode.FENCED_INSTANCE_ID, `The instance ${instanceId} has joined again as ${holder.id}.`);
}

/** A member may be one response behind, as long as it reads only partitions that are still assigned to it. */
function checkEpoch({ id, current }: ConsumerMember, epoch: number, reported: Set<PartitionKey> | undefined): void {
  if (epoch === current.epoch) return;
  const isOneBehind = epoch < current.epoch && epoch === current.previousEpoch;
  if (isOneBehind && reported && [...reported].every((key) => current.assigned.has(key))) return;
  const message = `Member ${id} is in epoch ${current.epoch}, not ${epoch}. It must give up its partitions and join again.`;
  throw new ApiError(ErrorCode.FENCED_MEMBER_EPOCH, message);
}

function join(group: ConsumerGroup, request: HeartbeatRequest, caller: Caller): ConsumerMember {
  const { context } = group.shard;
  const memberId = request.memberId || randomUuid(context.machine.random);
  const former = withInstanceId(group, request.instanceId);
  if (former && former.id !== memberId) {
    takeOver(group, former, memberId);
  } else if (!group.members.has(memberId)) {
    const { maxConsumerMembers } = context.config;
    if (group.members.size >= maxConsumerMembers) {
      const message = `Group ${group.id} has ${maxConsumerMembers} members, which is group.consumer.max.size.`;
      throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
    }
    expectRoomForMember(context);
    group.shard.write(metadataChanges(group, memberId, BLANK_METADATA, metadataAfter(BLANK_METADATA, request, caller)));
  }
  return group.expect(memberId);
}

/** A static member has restarted, and goes on where it was. */
function takeOver(group: ConsumerGroup, { id, metadata, current }: ConsumerMember, memberId: string): void {
  if (current.epoch !== Epoch.away) {
    const message = `The instance id ${metadata.instanceId} is in use by ${id}, until that leaves or its session ends.`;
    throw new ApiError(ErrorCode.UNRELEASED_INSTANCE_ID, message);
  }
  group.shard.write([
    ...group.memberTombstones(id),
    { kind: 'member', key: { groupId: group.id, memberId }, value: metadata },
    targetRecord(group.id, memberId, group.targetOf(id)),
    currentAssignmentRecord(group, memberId, { ...current, epoch: Epoch.joining, previousEpoch: Epoch.joining }),
    // If the new id was a member already, its former target assignment now belongs to nobody.
    ...(group.members.has(memberId) ? [group.nextEpoch()] : []),
  ]);
}

function leave(group: ConsumerGroup, request: HeartbeatRequest): Response {
  const { id, current } = identify(group, request);
  if (request.memberEpoch === Epoch.away) {
    const assigned = new Map([...current.assigned.keys()].map((key) => [key, 0]));
    group.shard.write([
      currentAssignmentRecord(group, id, { ...current, epoch: Epoch.away, assigned, revoking: NONE }),
    ]);
  } else {
    group.remove(id);
  }
  return { memberId: id, memberEpoch: request.memberEpoch };
}

function metadataAfter(before: MemberMetadata, request: HeartbeatRequest, caller: Caller): MemberMetadata {
  const names = request.subscribedTopicNames;
  return {
    ...caller,
    instanceId: request.instanceId ?? before.instanceId,
    rackId: request.rackId ?? before.rackId,
    subscribedTopicNames: names ? [...new Set(names)].sort() : before.subscribedTopicNames,
    subscribedTopicRegex: request.subscribedTopicRegex ?? before.subscribedTopicRegex,
    rebalanceTimeoutMs: request.rebalanceTimeoutMs === -1 ? before.rebalanceTimeoutMs : request.rebalanceTimeoutMs,
    serverAssignor: request.serverAssignor ?? before.serverAssignor,
    isClassic: false,
  };
}

function metadataChanges(
  group: ConsumerGroup,
  memberId: string,
  before: MemberMetadata,
  after: MemberMetadata,
): Change[] {
  if (isDeepStrictEqual(before, after)) return [];
  const wishes = (metadata: MemberMetadata) => [
    metadata.subscribedTopicNames,
    metadata.subscribedTopicRegex,
    metadata.serverAssignor,
  ];
  const record: Change = { kind: 'member', key: { groupId: group.id, memberId }, value: after };
  return isDeepStrictEqual(wishes(before), wishes(after)) ? [record] : [record, group.nextEpoch()];
}

function currentAssignmentRecord(group: ConsumerGroup, memberId: string, current: CurrentAssignment): Change {
  return { kind: 'currentAssignment', key: { groupId: group.id, memberId }, value: storedAssignment(current) };
}

/** Throws an ApiError if the request makes no sense in any group. */
function checkHeartbeat(request: HeartbeatRequest, version: number, context: GroupContext): void {
  const { assignors } = context.config;
  const fault = faultOf(request, version);
  if (fault) throw new ApiError(ErrorCode.INVALID_REQUEST, fault);
  const { serverAssignor, subscribedTopicRegex } = request;
  if (serverAssignor !== null && !assignors.includes(serverAssignor)) {
    const message = `ServerAssignor ${serverAssignor} is not supported. Supported assignors: ${assignors.join(', ')}.`;
    throw new ApiError(ErrorCode.UNSUPPORTED_ASSIGNOR, message);
  }
  if (subscribedTopicRegex) checkPattern(subscribedTopicRegex, context);
}

function faultOf(request: HeartbeatRequest, version: number): string | undefined {
  const { memberEpoch, instanceId } = request;
  const needsMemberId = version >= 1 || memberEpoch > 0 || memberEpoch === Epoch.leaving;
  if (needsMemberId && request.memberId.trim() === '') return 'The member id is empty.';
  if (request.groupId.trim() === '') return 'The group id is empty.';
  if (instanceId?.trim() === '') return 'The instance id is empty.';
  if (request.rackId?.trim() === '') return 'The rack id is empty.';
  if (memberEpoch < Epoch.away) return `There is no member epoch ${memberEpoch}.`;
  if (memberEpoch === Epoch.away && instanceId === null)
    return 'Only a member with an instance id can leave for a while.';
  if (memberEpoch !== Epoch.joining) return undefined;
  if (request.rebalanceTimeoutMs === -1) return 'A member that joins must give its rebalance timeout.';
  if (request.topicPartitions?.length !== 0) return 'A member that joins must give an empty list of partitions.';
  const isSubscribed = request.subscribedTopicNames !== null || request.subscribedTopicRegex !== null;
  return isSubscribed ? undefined : 'A member that joins must give topics or a pattern.';
}
