// FindCoordinator, versions 0 to 6. The first request of each kind makes its coordinator's topic.

import { partitionIndexFor } from '../../coordinator/runtime/internal-topic.ts';
import { messageOf } from '../../platform/errors.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { FindCoordinator } from '../../protocol/messages/find-coordinator.ts';
import { serve } from '../api-handler.ts';
import { nodesFor } from '../nodes.ts';

function nowhere(errorCode: number, errorMessage: string) {
  return { errorCode, errorMessage, nodeId: -1, host: '', port: -1 };
}

export const findCoordinator = serve(FindCoordinator, async ({ key, keyType, coordinatorKeys }, call, broker) => {
  const topic = [broker.groups.topic, broker.transactions.topic][keyType];
  const rejection = topic
    ? await topic.ensure().catch((error) => nowhere(ErrorCode.COORDINATOR_NOT_AVAILABLE, messageOf(error)))
    : nowhere(ErrorCode.INVALID_REQUEST, `Klamm has no coordinator for keys of type ${keyType}.`);
  const partitions = broker.controller.image.topics.get(topic?.name ?? '')?.partitions ?? [];
  const nodes = nodesFor(broker, call);
  const find = (id: string) => {
    if (rejection) return rejection;
    const index = partitionIndexFor(id, partitions.length);
    const node = nodes.find(({ nodeId }) => nodeId === partitions[index]?.leader);
    if (!node) return nowhere(ErrorCode.COORDINATOR_NOT_AVAILABLE, `${topic?.name}-${index} has no leader.`);
    return { errorMessage: null, nodeId: node.nodeId, host: node.host, port: node.port };
  };
  return { ...find(key), coordinators: coordinatorKeys.map((each) => ({ key: each, ...find(each) })) };
});
