// ConsumerGroupHeartbeat, versions 0 and 1. In version 1 a member brings its own id, and may subscribe to a pattern.
import { checkHeartbeat } from '../../coordinator/group/consumer/check.ts';
import { beat, hasConsumerProtocol } from '../../coordinator/group/consumer/heartbeat.ts';
import { callerOf } from '../../coordinator/group/host.ts';
import { rejectionOf } from '../../coordinator/group/rejection.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ConsumerGroupHeartbeat } from '../../protocol/messages/consumer-group-heartbeat.ts';
import { serve } from '../api-handler.ts';

export const consumerGroupHeartbeat = serve(ConsumerGroupHeartbeat, (request, call, { groups, controller }) => {
  if (!hasConsumerProtocol(controller.image)) {
    const errorMessage = 'The consumer protocol needs the feature group.version at 1. Use group.protocol=classic.';
    return { errorCode: ErrorCode.UNSUPPORTED_VERSION, errorMessage };
  }
  return groups
    .run(request.groupId, (shard) => {
      checkHeartbeat(request, call.version, shard.shared);
      return beat(shard, request, callerOf(call), call.rights);
    })
    .catch(rejectionOf);
});
