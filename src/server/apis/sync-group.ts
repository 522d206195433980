// SyncGroup, versions 0 to 5. The response waits until the leader's assignment is stored.
import { sync } from '../../coordinator/group/classic/requests.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { SyncGroup } from '../../protocol/messages/sync-group.ts';
import { serve } from '../api-handler.ts';

export const syncGroup = serve(SyncGroup, (request, { version }, { groups }) => {
  if (version >= 5 && (request.protocolType === null || request.protocolName === null)) {
    return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL };
  }
  const shares = new Map(request.assignments.map(({ memberId, assignment }) => [memberId, Buffer.from(assignment)]));
  return groups.run(request.groupId, (shard) => sync(shard, request, shares)).catch(rejectionOf);
});
