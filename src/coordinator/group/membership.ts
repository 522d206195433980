import type { Uuid } from '../../platform/uuid.ts';
import type { Change } from './records.ts';

export interface Committer {
  memberId: string;
  groupInstanceId: string | null;
  /** Or the member's epoch. Below 0 for a client that is no member. */
  generationId: number;
  /** Of OffsetCommit. Undefined in a transaction. */
  version: number | undefined;
}

/** What offsets and listings need to know of a group's members, under either protocol. */
export interface Membership {
  readonly type: 'classic' | 'consumer';
  readonly state: string;
  readonly protocolType: string;
  readonly isEmpty: boolean;
  /** When an unused offset starts to age: at a time, at its own commit, or not at all in this state. */
  readonly offsetsAgeFrom: number | 'commit' | 'never';
  /** Makes a test of whether any member may be reading a topic. */
  subscriptionTest(): (topic: string) => boolean;
  /** Throws an ApiError to reject. */
  admitCommit(committer: Committer, partitions: readonly { topicId: Uuid; partition: number }[]): void;
  /** The records that delete it, once it is empty. */
  tombstones(): Change[];
  /** Starts the timeouts of the members that were found in the log. */
  resume(): void;
  stop(): void;
}
