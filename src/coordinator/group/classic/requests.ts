// What JoinGroup, SyncGroup, Heartbeat and LeaveGroup do to a classic group. Those for a consumer group are passed on.

import type { Random } from '../../../platform/random.ts';
import type { RequestOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { Heartbeat } from '../../../protocol/messages/heartbeat.ts';
import type { SyncGroup } from '../../../protocol/messages/sync-group.ts';
import type { ConsumerGroup, ConsumerMember } from '../consumer/group.ts';
import { hasSameKeys } from '../consumer/partitions.ts';
import { expectGroupId, expectRoomForMember, rejectionOf, Session, unknownMember } from '../membership.ts';
import { heartbeatInConsumerGroup, joinConsumerGroup, syncConsumerGroup } from '../migration/classic-members.ts';
import { memberText, saying } from '../rebalance-log.ts';
import type { GroupShard } from '../shard.ts';
import type { ClassicGroup } from './group.ts';
import {
  type ClassicMember,
  chooseProtocol,
  hasSameProtocols,
  ID_REQUIRED_FROM,
  type Join,
  type JoinResult,
  type SyncResult,
  topicsIn,
} from './members.ts';

const MAX_PENDING_MEMBERS = 10_000;
const MAX_PROTOCOLS = 100;
const MAX_METADATA_BYTES = 16 * 1024 * 1024;
const MAX_ID_PREFIX_BYTES = 1024;
/** A newcomer whose client has given up must not stay for a rebalance timeout that may be days long. */
const NEW_MEMBER_TIMEOUT_MS = 5 * 60_000;
const SKIP_ASSIGNMENT_FROM = 9;

type JoinResponse = JoinResult | Promise<JoinResult>;

export function join(shard: GroupShard, request: Join): JoinResponse {
  const { memberId, groupInstanceId, parameters } = request;
  checkAlone(shard, request);
  const mixed = consumerGroupIn(shard, request.groupId);
  if (mixed) return joinConsumerGroup(mixed, request);
  const group = groupFor(shard, request);
  if (!group) return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL, memberId };
  const { members } = group;
  const known = memberId === '' ? members.withInstanceId(groupInstanceId) : members.get(memberId);
  if (isFullFor(group, known)) {
    if (known) members.remove(known);
    if (known) group.rebalance('it has more members than group.max.size');
    group.dropPending(memberId);
    return { errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED, memberId: '' };
  }
  const isSameType = group.isEmpty ? request.protocolType !== '' : request.protocolType === group.protocolType;
  if (!isSameType || ![...parameters.protocols.keys()].some((name) => members.allSupport(name))) {
    return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL, memberId };
  }
  if (memberId === '') return known ? takeOver(group, known, request) : joinWithoutId(group, request);
  if (groupInstanceId === null && members.removePending(memberId)) return addMember(group, memberId, request);
  return rejoin(group, members.expect(memberId, groupInstanceId), request);
}

function checkAlone(shard: GroupShard, { groupId, parameters }: Join): void {
  const { minSessionMs, maxSessionMs } = shard.context.config;
  expectGroupId(groupId);
  if (parameters.sessionTimeoutMs < minSessionMs || parameters.sessionTimeoutMs > maxSessionMs) {
    throw new ApiError(ErrorCode.INVALID_SESSION_TIMEOUT, `A session must last ${minSessionMs} to ${maxSessionMs} ms.`);
  }
  const sizeBytes = [...parameters.protocols.values()].reduce((sum, { length }) => sum + length, 0);
  if (parameters.protocols.size > MAX_PROTOCOLS || sizeBytes > MAX_METADATA_BYTES) {
    const message = `A member may have ${MAX_PROTOCOLS} protocols, with ${MAX_METADATA_BYTES} bytes of metadata in all.`;
    throw new ApiError(ErrorCode.INVALID_REQUEST, message);
  }
}

/** An empty consumer group is left out, since it gives way to the first classic member. */
function consumerGroupIn(shard: GroupShard, groupId: string): ConsumerGroup | undefined {
  const membership = shard.groups.get(groupId)?.membership;
  return membership?.type === 'consumer' && !membership.isEmpty ? membership : undefined;
}

/** Returns undefined if the group is a share group. */
function groupFor(shard: GroupShard, { groupId, memberId }: Join): ClassicGroup | undefined {
  const before = shard.groups.get(groupId)?.membership;
  if (before?.type === 'classic') return before;
  if (before?.type === 'share') return undefined;
  if (memberId !== '') throw unknownMember(groupId, memberId);
  if (before) shard.write(before.tombstones());
  const { membership } = shard.open(groupId);
  return membership.type === 'classic' ? membership : undefined;
}

/** A rebalance keeps the members that join first, which is how a group shrinks to a lowered limit. */
function isFullFor({ state, members, shard }: ClassicGroup, known: ClassicMember | undefined): boolean {
  const { maxClassicMembers } = shard.context.config;
  if (members.size < maxClassicMembers) return false;
  if (state !== 'PreparingRebalance') return !known;
  return !known?.join.isWaiting && members.all.filter(({ join }) => join.isWaiting).length >= maxClassicMembers;
}

function newMemberId(prefix: string, random: Random): string {
  const hex = random.bytes(16).toString('hex');
  const uuid = hex.replace(/^(.{8})(.{4}).(.{3}).(.{3})/, '$1-$2-4$3-8$4-');
  return `${Buffer.from(prefix).toString('utf8', 0, MAX_ID_PREFIX_BYTES)}-${uuid}`;
}

function joinWithoutId(group: ClassicGroup, request: Join): JoinResponse {
  const { context } = group.shard;
  const { groupInstanceId, parameters, version } = request;
  expectRoomForMember(context);
  const memberId = newMemberId(groupInstanceId ?? parameters.clientId, context.machine.random);
  if (groupInstanceId !== null || version < ID_REQUIRED_FROM) return addMember(group, memberId, request);
  // The client comes back with this id, so a client that gives up and retries does not become two members.
  if (group.members.pending.size >= MAX_PENDING_MEMBERS) return { errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED };
  const session = new Session(context, () => group.dropPending(memberId));
  session.set(parameters.sessionTimeoutMs);
  group.members.pending.set(memberId, session);
  return { errorCode: ErrorCode.MEMBER_ID_REQUIRED, memberId };
}

function addMember(
  group: ClassicGroup,
  memberId: string,
  { groupInstanceId, protocolType, parameters, reason }: Join,
): JoinResponse {
  group.protocolType = protocolType;
  const member = group.add(memberId, groupInstanceId, parameters);
  member.isNew = true;
  member.session.set(NEW_MEMBER_TIMEOUT_MS);
  return awaitGeneration(group, member, `has joined${saying(reason)}`);
}

function rejoin(group: ClassicGroup, member: ClassicMember, { parameters, reason }: Join): JoinResponse {
  // The leader of a stable group joins to ask for a rebalance. Any other member with nothing new has missed a response.
  const isSettled = group.state === 'CompletingRebalance' || (group.state === 'Stable' && member !== group.leader);
  const isSame = hasSameProtocols(member.parameters, parameters);
  if (isSettled && isSame) return group.joinResult(member);
  group.members.update(member, parameters);
  const deed = isSame ? 'has asked for it' : 'has joined again with another subscription or other partitions';
  return awaitGeneration(group, member, deed + saying(reason));
}

/** A static member has restarted. If the group can go on as it is, there is no rebalance. */
function takeOver(group: ClassicGroup, member: ClassicMember, { parameters, version }: Join): JoinResponse {
  const formerLeaderId = group.leader?.id;
  const formerTopics = subscribedTopicsOf(group, member);
  group.members.rename(member, newMemberId(member.instanceId ?? '', group.shard.context.machine.random));
  group.members.update(member, parameters);
  group.renew(member);
  // Only the leader can give the member the partitions of a topic that it has added.
  const hasSameTopics = hasSameKeys(formerTopics, subscribedTopicsOf(group, member));
  if (group.state !== 'Stable' || chooseProtocol(group.members.all) !== group.protocolName || !hasSameTopics) {
    return awaitGeneration(
      group,
      member,
      `has restarted as a static member${hasSameTopics ? '' : ', with other topics'}`,
    );
  }
  const errorCode = group.store();
  if (errorCode !== ErrorCode.NONE) return { errorCode, memberId: '' };
  const response = group.joinResult(member);
  if (version >= SKIP_ASSIGNMENT_FROM) return { ...response, skipAssignment: member === group.leader };
  // An older client that knew itself the leader would compute an assignment, which a stable group ignores.
  return { ...response, leader: formerLeaderId, members: [] };
}

function subscribedTopicsOf(group: ClassicGroup, member: ClassicMember): Set<string> {
  return new Set(group.protocolType === 'consumer' ? topicsIn(group.metadataOf(member)) : []);
}

function awaitGeneration(group: ClassicGroup, member: ClassicMember, deed: string): JoinResponse {
  const response = member.join.wait();
  group.rebalance(`${memberText(member.id, member.parameters)} ${deed}`);
  return response;
}

interface Identity {
  memberId: string;
  groupInstanceId: string | null;
  reason?: string | null;
}

function groupOf(shard: GroupShard, groupId: string, memberId: string): ClassicGroup {
  expectGroupId(groupId);
  const membership = shard.groups.get(groupId)?.membership;
  if (membership?.type !== 'classic') throw unknownMember(groupId, memberId);
  return membership;
}

export function sync(
  shard: GroupShard,
  request: RequestOf<typeof SyncGroup>,
  shares: ReadonlyMap<string, Buffer>,
): SyncResult | Promise<SyncResult> {
  const mixed = consumerGroupIn(shard, request.groupId);
  if (mixed) return syncConsumerGroup(mixed, request);
  const group = groupOf(shard, request.groupId, request.memberId);
  const member = group.expectCurrent(request);
  // A member that joined just before a downgrade was told its own first protocol, which need not be the group's.
  if (!group.leader) return { errorCode: ErrorCode.REBALANCE_IN_PROGRESS };
  const { protocolType, protocolName } = group;
  if (
    (request.protocolType ?? protocolType) !== protocolType ||
    (request.protocolName ?? protocolName) !== protocolName
  ) {
    return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL };
  }
  if (group.state === 'PreparingRebalance') return { errorCode: ErrorCode.REBALANCE_IN_PROGRESS };
  member.owesSync = false;
  group.renew(member);
  if (group.state === 'Stable') return { protocolType, protocolName, assignment: member.assignment };
  const response = member.sync.wait();
  if (member === group.leader) group.assign(shares);
  return response;
}

/** Returns an error code. */
export function classicHeartbeat(shard: GroupShard, request: RequestOf<typeof Heartbeat>): number {
  const mixed = consumerGroupIn(shard, request.groupId);
  if (mixed) return heartbeatInConsumerGroup(mixed, request);
  const group = groupOf(shard, request.groupId, request.memberId);
  group.renew(group.expectCurrent(request));
  return group.state === 'PreparingRebalance' ? ErrorCode.REBALANCE_IN_PROGRESS : ErrorCode.NONE;
}

/** An administrator names a static member by its instance id alone. */
export function leave(shard: GroupShard, groupId: string, leavers: readonly Identity[]) {
  expectGroupId(groupId);
  const mixed = consumerGroupIn(shard, groupId);
  const leaving = new Set<ConsumerMember>();
  let shrunk: ClassicGroup | undefined;
  let cause = '';
  const responses = leavers.map(({ memberId, groupInstanceId, reason }) => {
    const instanceAlone = memberId === '' ? groupInstanceId : null;
    try {
      if (mixed) {
        leaving.add(mixed.withInstanceId(instanceAlone) ?? mixed.identify(memberId, groupInstanceId));
      } else {
        const group = groupOf(shard, groupId, memberId);
        if (!group.dropPending(memberId)) {
          const { members } = group;
          const member = members.withInstanceId(instanceAlone) ?? members.expect(memberId, groupInstanceId);
          members.remove(member);
          cause ||= `${memberText(member.id, member.parameters)} has left${saying(reason)}`;
          shrunk = group;
        }
      }
      return { memberId, groupInstanceId, errorCode: ErrorCode.NONE };
    } catch (error) {
      return { memberId, groupInstanceId, errorCode: rejectionOf(error).errorCode };
    }
  });
  mixed?.remove(leaving, `has left${saying(leavers[0]?.reason)}`);
  shrunk?.rebalance(cause);
  return responses;
}
