// ConsumerGroupDescribe, versions 0 and 1.

import { hasConsumerProtocol } from '../../groups/consumer/heartbeat.ts';
import { describeConsumer } from '../../groups/describe.ts';
import { expectGroupId, refusalOf } from '../../groups/refusal.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ConsumerGroupDescribe } from '../../protocol/messages/consumer-group-describe.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations as operationsOn } from '../authorized-operations.ts';

export const consumerGroupDescribe = serve(ConsumerGroupDescribe, async (request, call, { groups, controller }) => {
  if (!hasConsumerProtocol(controller.image)) {
    return { groups: request.groupIds.map((groupId) => ({ groupId, errorCode: ErrorCode.UNSUPPORTED_VERSION })) };
  }
  const answers = [];
  for (const groupId of new Set(request.groupIds)) {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    try {
      expectGroupId(groupId);
      answers.push({
        ...(await groups.run(groupId, (shard) => describeConsumer(shard, groupId))),
        authorizedOperations,
      });
    } catch (error) {
      answers.push({ groupId, ...refusalOf(error) });
    }
  }
  return { groups: answers };
});
