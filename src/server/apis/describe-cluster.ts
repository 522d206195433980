// DescribeCluster, versions 0 to 2.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeCluster } from '../../protocol/messages/describe-cluster.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations } from '../authorized-operations.ts';
import { controllerAmong, nodesFor } from '../nodes.ts';

const EndpointType = { broker: 1, controller: 2 } as const;

export const describeCluster = serve(DescribeCluster, (request, call, broker) => {
  if (request.endpointType === EndpointType.controller) {
    return {
      errorCode: ErrorCode.MISMATCHED_ENDPOINT_TYPE,
      errorMessage: 'The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER',
    };
  }
  if (request.endpointType !== EndpointType.broker) {
    return {
      errorCode: ErrorCode.UNSUPPORTED_ENDPOINT_TYPE,
      errorMessage: `Unsupported endpoint type ${request.endpointType}`,
    };
  }
  const nodes = nodesFor(broker, call, request.includeFencedBrokers);
  return {
    clusterId: broker.clusterId,
    controllerId: controllerAmong(nodes, broker),
    brokers: nodes.map((node) => ({ ...node, brokerId: node.nodeId })),
    clusterAuthorizedOperations: request.includeClusterAuthorizedOperations
      ? authorizedOperations(call, 'Cluster')
      : undefined,
  };
});
