// DescribeGroups, versions 0 to 6, for classic groups. Before version 6 a missing group is only called dead.

import { describeClassic } from '../../coordinator/group/describe.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeGroups } from '../../protocol/messages/describe-groups.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations as operationsOn } from '../authorized-operations.ts';

export const describeGroups = serve(DescribeGroups, async (request, call, { groups }) => {
  const responses = [];
  for (const groupId of new Set(request.groups)) {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    try {
      responses.push({
        ...(await groups.run(groupId, (shard) => describeClassic(shard, groupId))),
        authorizedOperations,
      });
    } catch (error) {
      const rejection = rejectionOf(error);
      if (rejection.errorCode !== ErrorCode.GROUP_ID_NOT_FOUND) responses.push({ groupId, ...rejection });
      else
        responses.push({ groupId, groupState: 'Dead', ...(call.version >= 6 ? rejection : { authorizedOperations }) });
    }
  }
  return { groups: responses };
});
