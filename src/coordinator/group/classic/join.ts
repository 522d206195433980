import type { Random } from '../../../platform/random.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { expectRoomForMember, Session } from '../deadline.ts';
import { expectGroupId, unknownMember } from '../rejection.ts';
import type { Shard } from '../shard.ts';
import type { ClassicGroup } from './group.ts';
import { type ClassicMember, hasSameProtocols, type JoinResult, type Terms } from './member.ts';

const MAX_PENDING_MEMBERS = 10_000;
const MAX_PROTOCOLS = 100;
const MAX_METADATA_BYTES = 16 * 1024 * 1024;
const MAX_ID_PREFIX_BYTES = 1024;
/** A newcomer whose client has given up must not stay for a rebalance timeout that may be days long. */
const NEW_MEMBER_TIMEOUT_MS = 5 * 60_000;
const ID_REQUIRED_FROM = 4;
const SKIP_ASSIGNMENT_FROM = 9;

export interface Join {
  groupId: string;
  memberId: string;
  groupInstanceId: string | null;
  protocolType: string;
  terms: Terms;
  version: number;
}

type Outcome = JoinResult | Promise<JoinResult>;

export function join(shard: Shard, request: Join): Outcome {
  const { memberId, groupInstanceId, terms } = request;
  checkAlone(shard, request);
  const group = groupFor(shard, request);
  if (!group) return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL, memberId };
  const { roster } = group;
  const known = memberId === '' ? roster.withInstanceId(groupInstanceId) : roster.get(memberId);
  if (isFullFor(group, known)) {
    if (known) roster.remove(known);
    if (known) group.rebalance();
    group.dropPending(memberId);
    return { errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED, memberId: '' };
  }
  const isSameType = group.isEmpty ? request.protocolType !== '' : request.protocolType === group.protocolType;
  if (!isSameType || roster.common(terms.protocols.keys()).length === 0) {
    return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL, memberId };
  }
  if (memberId === '') return known ? takeOver(group, known, request) : joinWithoutId(group, request);
  if (groupInstanceId === null && roster.removePending(memberId)) return admit(group, memberId, request);
  return rejoin(group, roster.expect(memberId, groupInstanceId), terms);
}

function checkAlone(shard: Shard, { groupId, terms }: Join): void {
  const { minSessionMs, maxSessionMs } = shard.shared.settings;
  expectGroupId(groupId);
  if (terms.sessionTimeoutMs < minSessionMs || terms.sessionTimeoutMs > maxSessionMs) {
    throw new ApiError(ErrorCode.INVALID_SESSION_TIMEOUT, `A session must last ${minSessionMs} to ${maxSessionMs} ms.`);
  }
  const sizeBytes = [...terms.protocols.values()].reduce((sum, { length }) => sum + length, 0);
  if (terms.protocols.size > MAX_PROTOCOLS || sizeBytes > MAX_METADATA_BYTES) {
    const message = `A member may have ${MAX_PROTOCOLS} protocols, with ${MAX_METADATA_BYTES} bytes of metadata in all.`;
    throw new ApiError(ErrorCode.INVALID_REQUEST, message);
  }
}

/** Undefined if the group has members under the consumer protocol. */
function groupFor(shard: Shard, { groupId, memberId }: Join): ClassicGroup | undefined {
  const before = shard.groups.get(groupId)?.membership;
  if (before?.type === 'classic') return before;
  if (before && !before.isEmpty) return undefined;
  if (memberId !== '') throw unknownMember(groupId, memberId);
  if (before) shard.write(before.tombstones());
  const { membership } = shard.open(groupId);
  return membership.type === 'classic' ? membership : undefined;
}

/** In a rebalance the places go to those that join first, which is how a group shrinks to a lowered limit. */
function isFullFor({ state, roster, host }: ClassicGroup, known: ClassicMember | undefined): boolean {
  const { maxClassicMembers } = host.shared.settings;
  if (roster.size < maxClassicMembers) return false;
  if (state !== 'PreparingRebalance') return !known;
  return !known?.join.isWaiting && roster.members.filter(({ join }) => join.isWaiting).length >= maxClassicMembers;
}

function newMemberId(prefix: string, random: Random): string {
  const hex = random.bytes(16).toString('hex');
  const uuid = hex.replace(/^(.{8})(.{4}).(.{3}).(.{3})/, '$1-$2-4$3-8$4-');
  return `${Buffer.from(prefix).toString('utf8', 0, MAX_ID_PREFIX_BYTES)}-${uuid}`;
}

function joinWithoutId(group: ClassicGroup, request: Join): Outcome {
  const { shared } = group.host;
  const { groupInstanceId, terms, version } = request;
  expectRoomForMember(shared);
  const memberId = newMemberId(groupInstanceId ?? terms.clientId, shared.machine.random);
  if (groupInstanceId !== null || version < ID_REQUIRED_FROM) return admit(group, memberId, request);
  // The client comes back with this id, so one that gives up and retries does not become two members.
  if (group.roster.pending.size >= MAX_PENDING_MEMBERS) return { errorCode: ErrorCode.GROUP_MAX_SIZE_REACHED };
  const session = new Session(shared, () => group.dropPending(memberId));
  session.set(terms.sessionTimeoutMs);
  group.roster.pending.set(memberId, session);
  return { errorCode: ErrorCode.MEMBER_ID_REQUIRED, memberId };
}

function admit(group: ClassicGroup, memberId: string, { groupInstanceId, protocolType, terms }: Join): Outcome {
  group.protocolType = protocolType;
  const member = group.add(memberId, groupInstanceId, terms);
  member.isNew = true;
  member.session.set(NEW_MEMBER_TIMEOUT_MS);
  return awaitGeneration(group, member);
}

function rejoin(group: ClassicGroup, member: ClassicMember, terms: Terms): Outcome {
  // The leader of a stable group joins to ask for a rebalance. Others that say nothing new have missed a response.
  const isSettled = group.state === 'CompletingRebalance' || (group.state === 'Stable' && member !== group.leader);
  if (isSettled && hasSameProtocols(member.terms, terms)) return group.joinResult(member);
  member.terms = terms;
  return awaitGeneration(group, member);
}

/** A static member has restarted. If the group can go on as it is, there is no rebalance. */
function takeOver(group: ClassicGroup, member: ClassicMember, { terms, version }: Join): Outcome {
  const formerLeaderId = group.leader?.id;
  group.roster.rename(member, newMemberId(member.instanceId ?? '', group.host.shared.machine.random));
  member.terms = terms;
  group.renew(member);
  if (group.state !== 'Stable' || group.roster.chooseProtocol() !== group.protocolName) {
    return awaitGeneration(group, member);
  }
  const errorCode = group.store();
  if (errorCode !== ErrorCode.NONE) return { errorCode, memberId: '' };
  const response = group.joinResult(member);
  if (version >= SKIP_ASSIGNMENT_FROM) return { ...response, skipAssignment: member === group.leader };
  // An older client that knew itself the leader would compute an assignment, which a stable group ignores.
  return { ...response, leader: formerLeaderId, members: [] };
}

function awaitGeneration(group: ClassicGroup, member: ClassicMember): Outcome {
  const response = member.join.wait();
  group.rebalance();
  return response;
}
