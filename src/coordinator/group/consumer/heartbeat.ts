import { isDeepStrictEqual } from 'node:util';
import type { MetadataImage } from '../../../metadata/image.ts';
import { assert } from '../../../platform/errors.ts';
import { randomUuid } from '../../../platform/uuid.ts';
import type { ResponseOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ConsumerGroupHeartbeat } from '../../../protocol/messages/consumer-group-heartbeat.ts';
import type { Rights } from '../../../security/authorizer.ts';
import { expectRoomForMember } from '../deadline.ts';
import type { Caller } from '../host.ts';
import type { Change } from '../records.ts';
import type { Shard } from '../shard.ts';
import { type Beat, Epoch } from './check.ts';
import { type CurrentAssignment, NONE, reconcile, storedAssignment } from './current-assignment.ts';
import { BLANK_PROFILE, type ConsumerGroup, type ConsumerMember, FIRST_EPOCH, type Profile } from './group.ts';
import { byTopic, hasSameKeys, keysOf, type PartitionKey } from './partitions.ts';
import { refreshTarget, targetRecord } from './target-assignment.ts';

type Response = ResponseOf<typeof ConsumerGroupHeartbeat>;

export function hasConsumerProtocol({ features }: MetadataImage): boolean {
  return (features.get('group.version') ?? 0) >= 1;
}

/** Each write on the way leaves the group in a state from which the next heartbeat can go on. */
export function consumerHeartbeat(shard: Shard, request: Beat, caller: Caller, rights?: Rights): Response {
  const { memberEpoch, topicPartitions } = request;
  const group = groupFor(shard, request);
  if (memberEpoch < 0) return leave(group, request);
  const reported = topicPartitions ? new Set(keysOf(topicPartitions)) : undefined;
  const member = memberEpoch === Epoch.joining ? join(group, request, caller) : identify(group, request);
  if (memberEpoch !== Epoch.joining) checkEpoch(member, memberEpoch, reported);
  group.renew(member);
  shard.write(profileChanges(group, member.id, member.profile, profileAfter(member.profile, request, caller)));
  refreshTarget(group, rights);

  const before = member.holding;
  const isHeld = (key: PartitionKey): boolean => group.isHeld(key);
  const after = reconcile(before, {
    epoch: group.targetEpoch,
    partitions: group.targetOf(member.id),
    reported,
    isHeld,
  });
  if (after !== before) shard.write([currentAssignmentRecord(group, member.id, after)]);
  group.renew(member);

  // A member that says everything is new, or has lost a response.
  const isSubscriptionGiven = request.subscribedTopicNames !== null || request.subscribedTopicRegex !== null;
  const saysEverything = request.rebalanceTimeoutMs !== -1 && isSubscriptionGiven && reported !== undefined;
  const isAssignmentDue = saysEverything || !hasSameKeys(before.assigned, after.assigned);
  return {
    memberId: member.id,
    memberEpoch: after.epoch,
    heartbeatIntervalMs: shard.shared.settings.heartbeatIntervalMs,
    assignment: isAssignmentDue ? { topicPartitions: byTopic(after.assigned.keys()) } : null,
  };
}

function groupFor(shard: Shard, { groupId, memberEpoch }: Beat): ConsumerGroup {
  const before = shard.groups.get(groupId)?.membership;
  if (before?.type === 'consumer') return before;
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
  return [...group.members.values()].find(({ profile }) => profile.instanceId === instanceId);
}

function identify(group: ConsumerGroup, { memberId, instanceId }: Beat): ConsumerMember {
  if (instanceId === null || group.members.get(memberId)?.profile.instanceId === instanceId)
    return group.expect(memberId);
  const holder = withInstanceId(group, instanceId);
  if (!holder) throw new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `No member has the instance id ${instanceId}.`);
  throw new ApiError(ErrorCode.FENCED_INSTANCE_ID, `The instance ${instanceId} has joined again as ${holder.id}.`);
}

/** A member may be one answer behind, if it reads nothing that it should not. */
function checkEpoch({ id, holding }: ConsumerMember, epoch: number, reported: Set<PartitionKey> | undefined): void {
  if (epoch === holding.epoch) return;
  const isOneBehind = epoch < holding.epoch && epoch === holding.previousEpoch;
  if (isOneBehind && reported && [...reported].every((key) => holding.assigned.has(key))) return;
  const message = `Member ${id} is in epoch ${holding.epoch}, not ${epoch}. It must give up its partitions and join again.`;
  throw new ApiError(ErrorCode.FENCED_MEMBER_EPOCH, message);
}

function join(group: ConsumerGroup, request: Beat, caller: Caller): ConsumerMember {
  const { shared } = group.host;
  const memberId = request.memberId || randomUuid(shared.machine.random);
  const former = withInstanceId(group, request.instanceId);
  if (former && former.id !== memberId) {
    takeOver(group, former, memberId);
  } else if (!group.members.has(memberId)) {
    const { maxConsumerMembers } = shared.settings;
    if (group.members.size >= maxConsumerMembers) {
      const message = `Group ${group.id} has ${maxConsumerMembers} members, which is group.consumer.max.size.`;
      throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
    }
    expectRoomForMember(shared);
    group.host.write(profileChanges(group, memberId, BLANK_PROFILE, profileAfter(BLANK_PROFILE, request, caller)));
  }
  return group.expect(memberId);
}

/** A static member has restarted, and goes on where it was. */
function takeOver(group: ConsumerGroup, { id, profile, holding }: ConsumerMember, memberId: string): void {
  if (holding.epoch !== Epoch.away) {
    const message = `The instance id ${profile.instanceId} is in use by ${id}, until that leaves or its session ends.`;
    throw new ApiError(ErrorCode.UNRELEASED_INSTANCE_ID, message);
  }
  group.host.write([
    ...group.memberTombstones(id),
    { kind: 'member', key: { groupId: group.id, memberId }, value: profile },
    targetRecord(group.id, memberId, group.targetOf(id)),
    currentAssignmentRecord(group, memberId, { ...holding, epoch: Epoch.joining, previousEpoch: Epoch.joining }),
    // If it was a member already, the target that it had is now nobody's.
    ...(group.members.has(memberId) ? [group.nextEpoch()] : []),
  ]);
}

function leave(group: ConsumerGroup, request: Beat): Response {
  const { id, holding } = identify(group, request);
  if (request.memberEpoch === Epoch.away) {
    const assigned = new Map([...holding.assigned.keys()].map((key) => [key, 0]));
    group.host.write([currentAssignmentRecord(group, id, { ...holding, epoch: Epoch.away, assigned, revoking: NONE })]);
  } else {
    group.remove(id);
  }
  return { memberId: id, memberEpoch: request.memberEpoch };
}

function profileAfter(before: Profile, request: Beat, caller: Caller): Profile {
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

function profileChanges(group: ConsumerGroup, memberId: string, before: Profile, after: Profile): Change[] {
  if (isDeepStrictEqual(before, after)) return [];
  const wishes = (profile: Profile) => [
    profile.subscribedTopicNames,
    profile.subscribedTopicRegex,
    profile.serverAssignor,
  ];
  const record: Change = { kind: 'member', key: { groupId: group.id, memberId }, value: after };
  return isDeepStrictEqual(wishes(before), wishes(after)) ? [record] : [record, group.nextEpoch()];
}

function currentAssignmentRecord(group: ConsumerGroup, memberId: string, holding: CurrentAssignment): Change {
  return { kind: 'holding', key: { groupId: group.id, memberId }, value: storedAssignment(holding) };
}
