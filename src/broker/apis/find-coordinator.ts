// FindCoordinator, versions 0 to 6. The first request of each kind makes its coordinator's topic.
import { messageOf } from '../../platform/errors.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { FindCoordinator } from '../../protocol/messages/find-coordinator.ts';
import { serve } from '../api-handler.ts';

const NOWHERE = { nodeId: -1, host: '', port: -1 };

export const findCoordinator = serve(FindCoordinator, async ({ keyType, coordinatorKeys }, { listener }, broker) => {
  const topic = [broker.groups.topic, broker.transactions.topic][keyType];
  const unknownType = `Klamm has no coordinator for keys of type ${keyType}.`;
  const answer = topic
    ? await topic.ensure().then(
        () => ({ errorMessage: null, nodeId: broker.config.nodeId, host: listener.host, port: listener.port }),
        (error) => ({ errorCode: ErrorCode.COORDINATOR_NOT_AVAILABLE, errorMessage: messageOf(error), ...NOWHERE }),
      )
    : { errorCode: ErrorCode.INVALID_REQUEST, errorMessage: unknownType, ...NOWHERE };
  return { ...answer, coordinators: coordinatorKeys.map((key) => ({ key, ...answer })) };
});
