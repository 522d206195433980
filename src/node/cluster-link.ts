import { isActive } from '../metadata/brokers.ts';
import type { Cluster } from '../metadata/cluster.ts';
import { type Deletion, storeDeletions } from '../metadata/deleted-offsets.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { ClusterLink } from '../replication/cluster-link.ts';

export function linkTo(cluster: Cluster, image: MetadataImage): ClusterLink {
  // The deletions of one request are stored in one metadata change.
  let batch: { deletions: Deletion[]; stored: Promise<(ApiError | undefined)[]> } | undefined;
  const newBatch = (): NonNullable<typeof batch> => {
    const deletions: Deletion[] = [];
    const stored = Promise.resolve().then(() => {
      batch = undefined;
      return cluster.decide((draft) => storeDeletions(draft, deletions));
    });
    return { deletions, stored };
  };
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
    async storeDeletion(deletion) {
      batch ??= newBatch();
      const index = batch.deletions.push(deletion) - 1;
      const error = (await batch.stored)[index];
      if (error) throw error;
    },
    async proposeIsr(proposal) {
      const errorCode = await cluster.alterIsr(proposal);
      if (errorCode === ErrorCode.NOT_CONTROLLER) throw new ApiError(errorCode, 'The broker is stopping.');
      return errorCode === ErrorCode.NONE;
    },
  };
}
