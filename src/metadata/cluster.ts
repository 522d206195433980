import type { Uuid } from '../platform/uuid.ts';
import type { Draft } from './decisions/draft.ts';

export interface IsrProposal {
  readonly topicId: Uuid;
  readonly partition: number;
  /** Of the state that the proposal builds on. */
  readonly leaderEpoch: number;
  readonly partitionEpoch: number;
  /** The whole new ISR. A member that is being added needs the epoch that its last fetch carried. */
  readonly isr: readonly { readonly brokerId: number; readonly brokerEpoch: number }[];
}

/** This broker's place in a cluster. A single node has none. */
export interface Cluster {
  /** This process's, which its fetches carry. It is set before any log is opened, and stays. */
  readonly brokerEpoch: number;
  /** The broker that reacts when others come and go, or -1. Any broker makes the changes that clients ask for. */
  readonly controllerId: number;
  /** False while etcd does not respond, and changes wait. */
  readonly isInTouch: boolean;
  /**
   * Proposals that wait together are stored together. It resolves, with an error code, only when the proposal can no
   * longer take effect later, however long etcd is away. By then the image and its listeners have the outcome.
   * The codes are NONE, UNKNOWN_TOPIC_ID, FENCED_LEADER_EPOCH, INVALID_UPDATE_VERSION, INELIGIBLE_REPLICA,
   * STALE_BROKER_EPOCH, INVALID_REQUEST, and NOT_CONTROLLER once this broker stops, when the outcome may be unknown.
   */
  alterIsr(proposal: IsrProposal): Promise<number>;
  /** A change to leaders or replicas, as `Controller.change` makes it. */
  decide<T>(decide: (draft: Draft) => T): Promise<T>;
  /**
   * This broker's connection has broken, or it is silent. If its port now rejects, it is fenced without waiting for its
   * lease.
   */
  suspect(brokerId: number): void;
}
