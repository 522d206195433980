import type { MetadataImage } from '../../../metadata/image.ts';
import type { Call } from '../../../network/request-handler.ts';
import { assert } from '../../../platform/errors.ts';
import { randomUuid } from '../../../platform/uuid.ts';
import type { RequestOf, ResponseOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ConsumerGroupHeartbeat } from '../../../protocol/messages/consumer-group-heartbeat.ts';
import { type Caller, callerOf, type GroupContext } from '../membership.ts';
import { upgradeRecords } from '../migration/upgrade.ts';
import type { GroupShard } from '../shard.ts';
import { notAConsumerGroup } from '../share/group.ts';
import { NONE } from './current-assignment.ts';
import {
  BLANK_METADATA,
  type ConsumerGroup,
  type ConsumerMember,
  FIRST_EPOCH,
  isClassic,
  type MemberMetadata,
} from './group.ts';
import { admit, currentAssignmentRecord, expectRoomBeside, metadataChanges, stepTowardsTarget } from './members.ts';
import { byTopic, hasSameKeys, keysOf, type PartitionKey } from './partitions.ts';
import { checkPattern, refreshTarget } from './target-assignment.ts';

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
  const member =
    memberEpoch === Epoch.joining ? join(group, request, caller) : group.identify(request.memberId, request.instanceId);
  if (memberEpoch !== Epoch.joining) checkEpoch(member, memberEpoch, reported);
  group.renew(member);
  shard.write(metadataChanges(group, member.id, member.metadata, metadataAfter(member.metadata, request, caller)));
  refreshTarget(group, call.rights);

  const before = member.current;
  stepTowardsTarget(group, member, reported);
  const after = member.current;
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

function groupFor(shard: GroupShard, { groupId, memberEpoch, instanceId }: HeartbeatRequest): ConsumerGroup {
  const before = shard.groups.get(groupId)?.membership;
  if (before?.type === 'consumer') return before;
  if (before?.type === 'share') throw notAConsumerGroup(groupId);
  if (memberEpoch !== Epoch.joining) {
    const message = `Group ${groupId} ${before ? 'is not a consumer group' : 'not found'}.`;
    throw new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, message);
  }
  shard.open(groupId);
  if (before?.isEmpty === false) {
    const changes = upgradeRecords(before);
    // A group must not be upgraded for a member that is then turned away.
    if (!before.members.withInstanceId(instanceId)) expectRoomBeside(before.members.size, groupId, shard.context);
    shard.write(changes);
  } else {
    shard.write([...(before?.tombstones() ?? []), { kind: 'epoch', key: { groupId }, value: { epoch: FIRST_EPOCH } }]);
  }
  const { membership } = shard.expect(groupId);
  assert(membership.type === 'consumer', 'the record of an epoch makes a consumer group');
  membership.resume();
  return membership;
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
  const memberId = request.memberId || randomUuid(group.shard.context.machine.random);
  const former = group.withInstanceId(request.instanceId);
  // A static member of the classic protocol never says that it is going.
  if (former && former.id !== memberId && former.current.epoch !== Epoch.away && !isClassic(former)) {
    const message = `The instance id ${request.instanceId} is in use by ${former.id}, until that leaves or its session ends.`;
    throw new ApiError(ErrorCode.UNRELEASED_INSTANCE_ID, message);
  }
  return admit(group, memberId, metadataAfter(BLANK_METADATA, request, caller));
}

function leave(group: ConsumerGroup, request: HeartbeatRequest): Response {
  const member = group.identify(request.memberId, request.instanceId);
  const { id, current } = member;
  if (request.memberEpoch === Epoch.away) {
    const assigned = new Map([...current.assigned.keys()].map((key) => [key, 0]));
    group.shard.write([
      currentAssignmentRecord(group, id, { ...current, epoch: Epoch.away, assigned, revoking: NONE }),
    ]);
  } else {
    group.remove(new Set([member]), 'has left');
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
    classicMemberMetadata: null,
  };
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
