import { isActive } from '../metadata/brokers.ts';
import type { Cluster } from '../metadata/cluster.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { ClusterLink } from '../replication/cluster-link.ts';

export function linkTo(cluster: Cluster, image: MetadataImage): ClusterLink {
  return {
    brokerEpoch: cluster.brokerEpoch,
    endpointOf(brokerId, listenerName) {
      const broker = image.brokers.get(brokerId);
      const endpoint = broker?.endpoints.find(({ name }) => name === listenerName);
      return broker && endpoint && { host: endpoint.host, port: endpoint.port, rack: broker.rack };
    },
    isEligible(brokerId, brokerEpoch) {
      const broker = image.brokers.get(brokerId);
      return broker?.epoch === brokerEpoch && isActive(broker);
    },
    suspect: (brokerId) => cluster.suspect(brokerId),
    async proposeIsr(proposal) {
      const errorCode = await cluster.alterIsr(proposal);
      if (errorCode === ErrorCode.NOT_CONTROLLER) throw new ApiError(errorCode, 'The broker is stopping.');
      return errorCode === ErrorCode.NONE;
    },
  };
}
