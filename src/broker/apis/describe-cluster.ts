// DescribeCluster, versions 0 to 2.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeCluster } from '../../protocol/messages/describe-cluster.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations } from '../authorized-operations.ts';

const EndpointType = { broker: 1, controller: 2 } as const;

export const describeCluster = serve(DescribeCluster, (request, call, { config, clusterId }) => {
  const { listener } = call;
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
  return {
    clusterId,
    controllerId: config.nodeId,
    brokers: [{ brokerId: config.nodeId, host: listener.host, port: listener.port, rack: config.rack }],
    clusterAuthorizedOperations: request.includeClusterAuthorizedOperations
      ? authorizedOperations(call, 'Cluster')
      : undefined,
  };
});
