// ConsumerGroupDescribe, versions 0 and 1.

import { hasConsumerProtocol } from '../../coordinator/group/consumer/heartbeat.ts';
import { describeConsumer } from '../../coordinator/group/describe.ts';
import { expectGroupId, rejectionOf } from '../../coordinator/group/rejection.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ConsumerGroupDescribe } from '../../protocol/messages/consumer-group-describe.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations as operationsOn } from '../authorized-operations.ts';

export const consumerGroupDescribe = serve(ConsumerGroupDescribe, async (request, call, { groups, controller }) => {
  if (!hasConsumerProtocol(controller.image)) {
    return { groups: request.groupIds.map((groupId) => ({ groupId, errorCode: ErrorCode.UNSUPPORTED_VERSION })) };
  }
  const responses = [];
  for (const groupId of new Set(request.groupIds)) {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    try {
      expectGroupId(groupId);
      responses.push({
        ...(await groups.run(groupId, (shard) => describeConsumer(shard, groupId))),
        authorizedOperations,
      });
    } catch (error) {
      responses.push({ groupId, ...rejectionOf(error) });
    }
  }
  return { groups: responses };
});
