// JoinGroup, versions 0 to 9. The response waits until the rest of the group has joined.
import { join } from '../../coordinator/group/classic/join.ts';
import type { JoinResult } from '../../coordinator/group/classic/member.ts';
import { callerOf } from '../../coordinator/group/host.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { JoinGroup } from '../../protocol/messages/join-group.ts';
import { serve } from '../api-handler.ts';

export const joinGroup = serve(JoinGroup, async (request, call, { groups }) => {
  const { groupId, memberId, groupInstanceId, protocolType, sessionTimeoutMs } = request;
  const { version } = call;
  const terms = {
    ...callerOf(call),
    sessionTimeoutMs,
    rebalanceTimeoutMs: version === 0 ? sessionTimeoutMs : request.rebalanceTimeoutMs,
    protocols: new Map(request.protocols.map(({ name, metadata }) => [name, Buffer.from(metadata)])),
  };
  const response: JoinResult = await groups
    .run(groupId, (shard) => join(shard, { groupId, memberId, groupInstanceId, protocolType, terms, version }))
    .catch(rejectionOf);
  return { memberId, protocolName: version >= 7 ? null : '', ...response };
});
