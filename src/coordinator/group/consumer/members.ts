// How a member enters a consumer group, changes and moves towards its target, whichever protocol it speaks.

import { isDeepStrictEqual } from 'node:util';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { expectRoomForMember, type GroupContext } from '../membership.ts';
import { memberText } from '../rebalance-log.ts';
import type { Change } from '../records.ts';
import { type CurrentAssignment, reconcile, storedAssignment } from './current-assignment.ts';
import { BLANK_METADATA, type ConsumerGroup, type ConsumerMember, type MemberMetadata } from './group.ts';
import type { PartitionKey } from './partitions.ts';
import { targetRecord } from './target-assignment.ts';

export function expectRoomBeside(memberCount: number, groupId: string, context: GroupContext): void {
  const { maxConsumerMembers } = context.config;
  if (memberCount >= maxConsumerMembers) {
    const message = `Group ${groupId} has ${maxConsumerMembers} members, which is group.consumer.max.size.`;
    throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
  }
  expectRoomForMember(context);
}

export function expectRoomIn({ id, members, shard }: ConsumerGroup, memberId: string): void {
  if (!members.has(memberId)) expectRoomBeside(members.size, id, shard.context);
}

/** Returns the member that joins. It has `metadata` only if it is new, and takes the place of no static member. */
export function admit(group: ConsumerGroup, memberId: string, metadata: MemberMetadata): ConsumerMember {
  const former = group.withInstanceId(metadata.instanceId);
  if (former && former.id !== memberId) {
    takeOver(group, former, memberId);
  } else if (!group.members.has(memberId)) {
    expectRoomIn(group, memberId);
    group.shard.write(metadataChanges(group, memberId, BLANK_METADATA, metadata));
  }
  return group.expect(memberId);
}

/** A static member has restarted, and goes on where it was. */
function takeOver(group: ConsumerGroup, { id, metadata, current }: ConsumerMember, memberId: string): void {
  group.shard.write([
    ...group.memberTombstones(id),
    { kind: 'member', key: { groupId: group.id, memberId }, value: metadata },
    targetRecord(group.id, memberId, group.targetOf(id)),
    currentAssignmentRecord(group, memberId, { ...current, epoch: 0, previousEpoch: 0 }),
    // If the new id was a member already, its former target assignment now belongs to nobody.
    ...(group.members.has(memberId)
      ? [group.nextEpoch(`${memberText(memberId, metadata)} has taken a static member's place`)]
      : []),
  ]);
}

export function metadataChanges(
  group: ConsumerGroup,
  memberId: string,
  before: MemberMetadata,
  after: MemberMetadata,
): Change[] {
  if (isDeepStrictEqual(before, after)) return [];
  const record: Change = { kind: 'member', key: { groupId: group.id, memberId }, value: after };
  const assignorName = group.assignorAfter(before.serverAssignor, after.serverAssignor);
  const isSameSubscription = hasSameSubscription(before, after);
  if (isSameSubscription && assignorName === group.assignorName) return [record];
  const change = isSameSubscription ? `has changed the assignor to ${assignorName}` : 'has changed its subscription';
  return [
    record,
    group.nextEpoch(`${memberText(memberId, after)} ${group.members.has(memberId) ? change : 'has joined'}`),
  ];
}

export function hasSameSubscription(a: MemberMetadata, b: MemberMetadata): boolean {
  return (
    a.subscribedTopicRegex === b.subscribedTopicRegex &&
    isDeepStrictEqual(a.subscribedTopicNames, b.subscribedTopicNames)
  );
}

/** `reported` is what the member says it reads, or undefined if it does not say. */
export function stepTowardsTarget(
  group: ConsumerGroup,
  { id, current }: ConsumerMember,
  reported: ReadonlySet<PartitionKey> | undefined,
): void {
  const isHeld = (key: PartitionKey): boolean => group.isHeld(key);
  const next = reconcile(current, { epoch: group.targetEpoch, partitions: group.targetOf(id), reported, isHeld });
  if (next !== current) group.shard.write([currentAssignmentRecord(group, id, next)]);
}

export function currentAssignmentRecord(group: ConsumerGroup, memberId: string, current: CurrentAssignment): Change {
  return { kind: 'currentAssignment', key: { groupId: group.id, memberId }, value: storedAssignment(current) };
}
