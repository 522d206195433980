import type { Uuid } from '../platform/uuid.ts';
import type { Draft } from './decisions/draft.ts';

export interface IsrProposal {
  readonly topicId: Uuid;
  readonly partition: number;
  /** The epochs are those of the state that the proposal builds on. */
  readonly leaderEpoch: number;
  readonly partitionEpoch: number;
  /** The whole new ISR. A broker that is being added needs the broker epoch that its last fetch carried. */
  readonly isr: readonly { readonly brokerId: number; readonly brokerEpoch: number }[];
}

/** What a broker can ask of its cluster. A single node has no cluster. */
export interface Cluster {
  /** This process's broker epoch, which its fetches carry. It is set before any log is opened, and never changes. */
  readonly brokerEpoch: number;
  /** The broker that reacts when others come and go, or -1. Any broker makes the changes that clients ask for. */
  readonly controllerId: number;
  /** This is false while etcd does not respond, during which changes wait. */
  readonly isInTouch: boolean;
  /**
   * Proposals that wait together are stored together. It resolves, with an error code, only when the proposal can no
   * longer take effect later, however long etcd is away. By then the image and its listeners have the outcome.
   * The codes are NONE, UNKNOWN_TOPIC_ID, FENCED_LEADER_EPOCH, INVALID_UPDATE_VERSION, INELIGIBLE_REPLICA,
   * STALE_BROKER_EPOCH, INVALID_REQUEST, and NOT_CONTROLLER once this broker stops, when the outcome may be unknown.
   */
  alterIsr(proposal: IsrProposal): Promise<number>;
  /** Makes a change to leaders or replicas, with the guarantees of `Controller.change`. */
  decide<T>(decide: (draft: Draft) => T): Promise<T>;
  /** Reports a broker that is silent or has dropped a connection. If its port is closed, it is fenced at once. */
  suspect(brokerId: number): void;
}
