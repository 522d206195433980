import type { Deletion } from '../metadata/deleted-offsets.ts';
import type { Address } from '../platform/net/network.ts';
import type { Uuid } from '../platform/uuid.ts';

export interface IsrProposal {
  readonly topicId: Uuid;
  readonly partition: number;
  /** Of the state on which the proposal rests. */
  readonly leaderEpoch: number;
  readonly partitionEpoch: number;
  /** A broker epoch of -1 is not checked. Only a member that is in the ISR already has that. */
  readonly isr: readonly { readonly brokerId: number; readonly brokerEpoch: number }[];
}

/** What replication needs of a cluster's control plane. A single node has none. */
export interface ClusterLink {
  /** This broker's, or -1 while it is not registered. */
  readonly brokerEpoch: number;
  /** Undefined if the broker is not registered, or has no such listener. */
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
  /** Resolves once the metadata has it. Rejects with an ApiError if the leader has changed, or etcd is away. */
  storeDeletion(deletion: Deletion): Promise<void>;
}
