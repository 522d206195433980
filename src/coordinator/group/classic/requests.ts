// What members of a classic group ask once they have joined.
import type { RequestOf } from '../../../protocol/api.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import type { Heartbeat } from '../../../protocol/messages/heartbeat.ts';
import type { SyncGroup } from '../../../protocol/messages/sync-group.ts';
import { expectGroupId, rejectionOf, unknownMember } from '../rejection.ts';
import type { Shard } from '../shard.ts';
import type { ClassicGroup } from './group.ts';
import type { SyncResult } from './member.ts';

interface Identity {
  memberId: string;
  groupInstanceId: string | null;
}

function groupOf(shard: Shard, groupId: string, memberId: string): ClassicGroup {
  expectGroupId(groupId);
  const membership = shard.groups.get(groupId)?.membership;
  if (membership?.type !== 'classic') throw unknownMember(groupId, memberId);
  return membership;
}

export function sync(
  shard: Shard,
  request: RequestOf<typeof SyncGroup>,
  shares: ReadonlyMap<string, Buffer>,
): SyncResult | Promise<SyncResult> {
  const group = groupOf(shard, request.groupId, request.memberId);
  const member = group.expectCurrent(request);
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
export function classicHeartbeat(shard: Shard, request: RequestOf<typeof Heartbeat>): number {
  const group = groupOf(shard, request.groupId, request.memberId);
  group.renew(group.expectCurrent(request));
  return group.state === 'PreparingRebalance' ? ErrorCode.REBALANCE_IN_PROGRESS : ErrorCode.NONE;
}

/** An administrator names a static member by its instance id alone. */
export function leave(shard: Shard, groupId: string, leavers: readonly Identity[]) {
  expectGroupId(groupId);
  let shrunk: ClassicGroup | undefined;
  const responses = leavers.map(({ memberId, groupInstanceId }) => {
    try {
      const group = groupOf(shard, groupId, memberId);
      if (!group.dropPending(memberId)) {
        const named = memberId === '' ? group.roster.withInstanceId(groupInstanceId) : undefined;
        group.roster.remove(named ?? group.roster.expect(memberId, groupInstanceId));
        shrunk = group;
      }
      return { memberId, groupInstanceId, errorCode: ErrorCode.NONE };
    } catch (error) {
      return { memberId, groupInstanceId, errorCode: rejectionOf(error).errorCode };
    }
  });
  shrunk?.rebalance();
  return responses;
}
