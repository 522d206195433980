// DescribeGroups, versions 0 to 6, for classic groups. Before version 6 a missing group is only called dead.

import { describeClassic } from '../../groups/describe.ts';
import { refusalOf } from '../../groups/refusal.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeGroups } from '../../protocol/messages/describe-groups.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations as operationsOn } from '../authorized-operations.ts';

export const describeGroups = serve(DescribeGroups, async (request, call, { groups }) => {
  const answers = [];
  for (const groupId of new Set(request.groups)) {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    try {
      answers.push({
        ...(await groups.run(groupId, (shard) => describeClassic(shard, groupId))),
        authorizedOperations,
      });
    } catch (error) {
      const refusal = refusalOf(error);
      if (refusal.errorCode !== ErrorCode.GROUP_ID_NOT_FOUND) answers.push({ groupId, ...refusal });
      else answers.push({ groupId, groupState: 'Dead', ...(call.version >= 6 ? refusal : { authorizedOperations }) });
    }
  }
  return { groups: answers };
});
