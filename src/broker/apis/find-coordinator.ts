// FindCoordinator, versions 0 to 6. The broker names itself, so that a client goes on to the request that it wants
// and fails there at once, instead of looking for a coordinator until it times out.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { FindCoordinator } from '../../protocol/messages/find-coordinator.ts';
import { serve } from '../api-handler.ts';

const KeyType = { group: 0, transaction: 1 } as const;

export const findCoordinator = serve(FindCoordinator, ({ keyType, coordinatorKeys }, { listener }, { config }) => {
  const answer =
    keyType === KeyType.group || keyType === KeyType.transaction
      ? { errorMessage: null, nodeId: config.nodeId, host: listener.host, port: listener.port }
      : {
          errorCode: ErrorCode.INVALID_REQUEST,
          errorMessage: `Klamm has no coordinator for keys of type ${keyType}.`,
          nodeId: -1,
          port: -1,
        };
  return { ...answer, coordinators: coordinatorKeys.map((key) => ({ key, ...answer })) };
});
