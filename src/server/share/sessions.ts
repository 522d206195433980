// A share session is one member's dealings with this broker: the partitions that it fetches, and the locks that it holds.
// It ends with its connection. A group's share partitions stay in memory while it has a session here, or work to finish.

import { brokerValue } from '../../config/precedence.ts';
import { keyOf, type PartitionKey } from '../../coordinator/group/consumer/partitions.ts';
import type { ShareCoordinator } from '../../coordinator/share/coordinator.ts';
import type { Call } from '../../network/request-handler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext } from '../context.ts';
import { ShareCounts, SharePartition, type ShareParts } from './share-partition.ts';

export const SessionEpoch = { opening: 0, closing: -1 } as const;
const MAX_EPOCH = 2 ** 31 - 1;
/** All sessions together name at most this many partitions. */
const MAX_PARTITIONS = 1_000_000;

export interface PartitionId {
  readonly topicId: Uuid;
  readonly index: number;
}

export interface ShareSession {
  readonly group: LocalGroup;
  readonly memberId: string;
  readonly partitions: Map<PartitionKey, PartitionId>;
  /** The epoch that the next request must have. */
  epoch: number;
  isOpen: boolean;
  /** This is set while a fetch of the session waits. */
  wake: (() => void) | undefined;
  stopWatching(): void;
}

/** What this broker has of one share group. */
interface LocalGroup extends ShareParts {
  readonly id: string;
  readonly sessions: Map<string, ShareSession>;
  readonly shares: Map<Partition, SharePartition>;
}

export class ShareSessions {
  readonly #broker: BrokerContext;
  readonly #states: ShareCoordinator;
  readonly #groups = new Map<string, LocalGroup>();
  readonly #maxCount: number;
  #count = 0;
  #partitionCount = 0;
  readonly counts = new ShareCounts();

  constructor(broker: BrokerContext, states: ShareCoordinator) {
    this.#broker = broker;
    this.#states = states;
    this.#maxCount = Number(brokerValue('group.share.max.share.sessions', broker.layers));
    broker.replicas.onLeaderChange((partition) => {
      const cause = () =>
        new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `The leader of ${partition.name} has changed.`);
      for (const { shares } of this.#groups.values()) shares.get(partition)?.close(cause());
    });
  }

  get count(): number {
    return this.#count;
  }

  get shares(): SharePartition[] {
    return [...this.#groups.values()].flatMap(({ shares }) => [...shares.values()]);
  }

  /** A session that the member has already is replaced, and its locks go on. */
  open(groupId: string, memberId: string, { connection }: Call): ShareSession {
    const former = this.#groups.get(groupId)?.sessions.get(memberId);
    if (former) this.#remove(former);
    if (this.#count >= this.#maxCount) {
      const message = `This broker has ${this.#maxCount} share sessions, which is group.share.max.share.sessions.`;
      throw new ApiError(ErrorCode.SHARE_SESSION_LIMIT_REACHED, message);
    }
    const group = this.#groups.get(groupId) ?? this.#addGroup(groupId);
    const session: ShareSession = {
      group,
      memberId,
      partitions: new Map(),
      epoch: 1,
      isOpen: true,
      wake: undefined,
      stopWatching() {},
    };
    group.sessions.set(memberId, session);
    this.#count++;
    if (connection) session.stopWatching = connection.whenClosed(() => this.end(session));
    return session;
  }

  /** Returns the session of a request that follows the first, or throws an ApiError. */
  resume(groupId: string, memberId: string, epoch: number): ShareSession {
    const session = this.#groups.get(groupId)?.sessions.get(memberId);
    if (!session)
      throw new ApiError(ErrorCode.SHARE_SESSION_NOT_FOUND, `Member ${memberId} has no share session here.`);
    if (epoch === SessionEpoch.closing) return session;
    if (epoch !== session.epoch) {
      const message = `The share session expects epoch ${session.epoch}, not ${epoch}.`;
      throw new ApiError(ErrorCode.INVALID_SHARE_SESSION_EPOCH, message);
    }
    session.epoch = (epoch % MAX_EPOCH) + 1;
    return session;
  }

  /** Throws an ApiError, and ends the session, if the broker's sessions would name too many partitions. */
  update(session: ShareSession, added: readonly PartitionId[], forgotten: readonly PartitionId[]): void {
    const { partitions, group } = session;
    if (!session.isOpen) return;
    this.#partitionCount -= partitions.size;
    for (const id of added) {
      const key = keyOf(id.topicId, id.index);
      if (partitions.has(key)) continue;
      partitions.set(key, id);
      const partition = this.#broker.replicas.byId.get(id.topicId)?.partitions[id.index];
      if (partition) void group.shares.get(partition)?.verify();
    }
    for (const { topicId, index } of forgotten) partitions.delete(keyOf(topicId, index));
    this.#partitionCount += partitions.size;
    if (this.#partitionCount <= MAX_PARTITIONS) return;
    this.end(session);
    const message = `This broker's share sessions would have more than ${MAX_PARTITIONS} partitions.`;
    throw new ApiError(ErrorCode.SHARE_SESSION_LIMIT_REACHED, message);
  }

  /** Releases the member's locks. Each counts as a delivery. */
  end(session: ShareSession): void {
    if (!session.isOpen) return;
    const { group, memberId } = session;
    this.#remove(session);
    for (const share of group.shares.values()) {
      share.releaseLocksOf(memberId);
      group.onQuiet(share);
    }
    this.#dropIfUnused(group);
  }

  /** Starts to load the share partition if it is not in memory. This broker must lead the partition. */
  shareOf({ group }: ShareSession, partition: Partition): SharePartition {
    const share = group.shares.get(partition) ?? new SharePartition(group, group.id, partition);
    group.shares.set(partition, share);
    return share;
  }

  close(): void {
    const cause = new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, 'The broker is stopping.');
    for (const share of this.shares) share.close(cause);
    for (const { sessions } of this.#groups.values()) for (const session of sessions.values()) this.end(session);
  }

  #addGroup(id: string): LocalGroup {
    const group: LocalGroup = {
      id,
      broker: this.#broker,
      states: this.#states,
      counts: this.counts,
      sessions: new Map(),
      shares: new Map(),
      onQuiet: (share) => {
        if (!share.failure) {
          if (group.sessions.size === 0 && share.isIdle)
            share.close(new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, 'The share partition is idle.'));
        } else if (group.shares.get(share.partition) === share) {
          group.shares.delete(share.partition);
          this.#dropIfUnused(group);
        }
      },
    };
    this.#groups.set(id, group);
    return group;
  }

  #dropIfUnused({ id, sessions, shares }: LocalGroup): void {
    if (sessions.size + shares.size === 0) this.#groups.delete(id);
  }

  #remove(session: ShareSession): void {
    session.isOpen = false;
    session.group.sessions.delete(session.memberId);
    this.#count--;
    this.#partitionCount -= session.partitions.size;
    session.stopWatching();
    session.wake?.();
  }
}
