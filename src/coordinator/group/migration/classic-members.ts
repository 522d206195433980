// What JoinGroup, SyncGroup and Heartbeat do to a consumer group. The broker assigns, so a classic member is never the
// leader and never waits for the others. It is told to rebalance whenever it can take a step towards its target: its
// join reports what it reads and takes that step, and its sync fetches the result. Its generation is its epoch.
import { randomUuid } from '../../../platform/uuid.ts';
import type { RequestOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { Heartbeat } from '../../../protocol/messages/heartbeat.ts';
import type { SyncGroup } from '../../../protocol/messages/sync-group.ts';
import { ID_REQUIRED_FROM, type Join, type JoinResult, NO_BYTES, type SyncResult } from '../classic/members.ts';
import { MemberState } from '../consumer/current-assignment.ts';
import { type ConsumerGroup, type ConsumerMember, isClassic } from '../consumer/group.ts';
import { admit, expectRoomIn, hasSameSubscription, metadataChanges, stepTowardsTarget } from '../consumer/members.ts';
import { refreshTargetForClassic } from '../consumer/target-assignment.ts';
import { protocolAfterDowngrade } from './downgrade.ts';
import { keysOfNamed, readSubscription, writeAssignment } from './embedded.ts';
import { classicMetadata } from './upgrade.ts';

const INCONSISTENT = { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL };

export function joinConsumerGroup(group: ConsumerGroup, request: Join): JoinResult {
  const { groupInstanceId: instanceId, parameters, version } = request;
  const { config, image, machine } = group.shard.context;
  const { mayUpgrade, mayDowngrade } = config.migration;
  if (!mayUpgrade && !mayDowngrade) return INCONSISTENT;
  const memberId = request.memberId || randomUuid(machine.random);
  const former = group.withInstanceId(instanceId);
  if (!former) expectRoomIn(group, memberId);
  const [[protocolName, subscriptionBytes] = ['', NO_BYTES]] = parameters.protocols;
  const subscription = readSubscription(subscriptionBytes);
  // The classic members must keep a protocol in common, for the day that the group is theirs again.
  const isShared = [...parameters.protocols.keys()].some((name) => group.isSupportedByAllClassic(name));
  if (request.protocolType !== group.protocolType || !isShared || !subscription) return INCONSISTENT;
  if (request.memberId === '' && instanceId === null && version >= ID_REQUIRED_FROM) {
    return { errorCode: ErrorCode.MEMBER_ID_REQUIRED, memberId };
  }
  if (request.memberId !== '' && instanceId !== null) group.identify(memberId, instanceId);

  const metadata = classicMetadata(instanceId, parameters, subscription);
  const isReplacingOtherProtocol = former !== undefined && !isClassic(former);
  const member = admit(group, memberId, metadata);
  group.renew(member);
  const changes = metadataChanges(group, memberId, member.metadata, metadata);
  const reported = keysOfNamed(subscription.ownedPartitions, image);
  const respond = () => ({ memberId, generationId: member.current.epoch, protocolType: 'consumer', protocolName });

  const everyone = () => [...group.members.values()];
  if (
    isReplacingOtherProtocol &&
    group.mayDowngradeTo(everyone().map((each) => (each === member ? { metadata } : each)))
  ) {
    // A new epoch would only cost the other members their generation, since their leader will assign from now on.
    const isTargetStale = !hasSameSubscription(member.metadata, metadata);
    group.shard.write(changes.filter(({ kind }) => kind !== 'epoch'));
    group.checkedTopicsVersion = -1;
    stepTowardsTarget(group, member, reported);
    // The member's sync will go to the classic group, which knows only the protocol of its own choice.
    const response = { ...respond(), protocolName: protocolAfterDowngrade(everyone()) };
    if (group.downgrade(everyone(), isTargetStale || group.state !== 'Stable')) return response;
  } else {
    group.shard.write(changes);
  }
  refreshTargetForClassic(group);
  stepTowardsTarget(group, member, reported);
  group.renew(member);
  member.nextRequest.set(parameters.rebalanceTimeoutMs);
  return respond();
}

function expectCurrent(group: ConsumerGroup, request: RequestOf<typeof Heartbeat>) {
  const { memberId, groupInstanceId, generationId } = request;
  const member = group.identify(memberId, groupInstanceId);
  const classic = member.metadata.classicMemberMetadata;
  if (!classic)
    throw new ApiError(ErrorCode.UNKNOWN_MEMBER_ID, `Member ${memberId} does not use the classic protocol.`);
  if (generationId === member.current.epoch) return { member, protocol: classic.supportedProtocols[0] };
  throw new ApiError(ErrorCode.ILLEGAL_GENERATION, `Member ${memberId} is in generation ${member.current.epoch}.`);
}

function askToJoin({ nextRequest, metadata }: ConsumerMember): number {
  if (!nextRequest.isSet) nextRequest.set(metadata.rebalanceTimeoutMs);
  return ErrorCode.REBALANCE_IN_PROGRESS;
}

export function syncConsumerGroup(group: ConsumerGroup, request: RequestOf<typeof SyncGroup>): SyncResult {
  const { member, protocol } = expectCurrent(group, request);
  const { protocolType, protocolName } = request;
  // A member that joined just before the upgrade was told the group's choice, which need not be its own first.
  const isSupported = member.metadata.classicMemberMetadata?.supportedProtocols.some(
    ({ name }) => name === protocolName,
  );
  if ((protocolType ?? group.protocolType) !== group.protocolType || (protocolName !== null && !isSupported)) {
    return INCONSISTENT;
  }
  const { epoch, state, assigned } = member.current;
  // A member that must give up partitions stays in its epoch, and this response is how it learns which.
  if (epoch < group.targetEpoch && state !== MemberState.unrevoked) return { errorCode: askToJoin(member) };
  member.nextRequest.clear();
  group.renew(member);
  const assignment = writeAssignment(assigned.keys(), protocol?.metadata ?? NO_BYTES, group.shard.context.image);
  return { protocolType, protocolName, assignment };
}

/** Returns an error code. */
export function heartbeatInConsumerGroup(group: ConsumerGroup, request: RequestOf<typeof Heartbeat>): number {
  const { member } = expectCurrent(group, request);
  group.renew(member);
  refreshTargetForClassic(group);
  const { epoch, state, assigned } = member.current;
  // Each join stops an eager member, so it is asked for one only when all that it waits for is free.
  const canTakeAll = () => [...group.targetOf(member.id)].every((key) => assigned.has(key) || !group.isHeld(key));
  const canStep = state === MemberState.unrevoked || (state === MemberState.unreleased && canTakeAll());
  return epoch < group.targetEpoch || canStep ? askToJoin(member) : ErrorCode.NONE;
}
