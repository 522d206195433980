import type { IsrProposal } from '../metadata/cluster.ts';
import type { Deletion } from '../metadata/deleted-offsets.ts';
import type { Address } from '../platform/net/network.ts';

/** What replication needs of a cluster's control plane. A single node has none. */
export interface ClusterLink {
  /** This broker's epoch, or -1 while it is not registered. */
  readonly brokerEpoch: number;
  /** Returns undefined if the broker is not registered, or has no such listener. */
  endpointOf(brokerId: number, listenerName: string): (Address & { readonly rack: string | null }) | undefined;
  /** Whether the broker is registered under this epoch, alive, and not shutting down. */
  isEligible(brokerId: number, brokerEpoch: number): boolean;
  /** The connection to the broker has broken or was rejected, so it may be dead. */
  suspect(brokerId: number): void;
  /**
   * Resolves to true once the change is stored, and to false once it never will be, however long that takes. It
   * rejects only when this broker stops.
   */
  proposeIsr(proposal: IsrProposal): Promise<boolean>;
  /** Resolves once the deletion is stored. Rejects with an ApiError if the leader has changed, or etcd is away. */
  storeDeletion(deletion: Deletion): Promise<void>;
}
