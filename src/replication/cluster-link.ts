import { isActive } from '../metadata/brokers.ts';
import type { Cluster, IsrProposal } from '../metadata/cluster.ts';
import { type Deletion, storeDeletions } from '../metadata/deleted-offsets.ts';
import type { MetadataImage } from '../metadata/image.ts';
import type { Address } from '../platform/net/network.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';

/** What replication needs of a cluster's control plane. A single node has none. */
export interface ClusterLink extends Pick<Cluster, 'brokerEpoch' | 'suspect'> {
  /** Returns undefined if the broker is not registered, or has no such listener. */
  endpointOf(brokerId: number, listenerName: string): (Address & { readonly rack: string | null }) | undefined;
  /** Whether the broker is registered under this epoch, alive, and not shutting down. */
  isEligible(brokerId: number, brokerEpoch: number): boolean;
  /**
   * Resolves to true once the change is stored, and to false once it never will be, however long that takes. It
   * rejects only when this broker stops.
   */
  proposeIsr(proposal: IsrProposal): Promise<boolean>;
  /** Resolves once the deletion is stored. Rejects with an ApiError if the leader has changed, or etcd is away. */
  storeDeletion(deletion: Deletion): Promise<void>;
}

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
