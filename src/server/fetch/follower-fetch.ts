// What a leader does for a fetch from another broker, besides reading.

import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { FetchRequest, Replica, WantedPartition } from '../../protocol/replica-fetch.ts';
import type { Follower } from '../../replication/isr.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Log } from '../../storage/log/log.ts';
import type { BrokerContext } from '../context.ts';
import { findTopic } from '../context.ts';

/** Undefined for a consumer. A single node has no followers, and takes every fetch for a consumer's. */
export function replicaOf({ replicaId, replicaState }: FetchRequest, { replicas }: BrokerContext): Replica | undefined {
  if (!replicas.replication) return undefined;
  if (replicaState.replicaId >= 0) return replicaState;
  return replicaId >= 0 ? { replicaId, replicaEpoch: -1 } : undefined;
}

/** For a partition that this broker leads. Throws an ApiError if the fetch is not from one of its followers. */
export function expectFollower(partition: Partition, { replicaId, replicaEpoch }: Replica): Follower {
  const { name, leaderState } = partition;
  // A follower that had caught up could be elected, and would know nothing of the loss.
  partition.expectKnownEnd();
  const follower = leaderState?.isr.follower(replicaId);
  if (!follower) throw new ApiError(ErrorCode.UNKNOWN_LEADER_EPOCH, `Broker ${replicaId} is no follower of ${name}.`);
  if (replicaEpoch === -1 || replicaEpoch >= follower.brokerEpoch) return follower;
  throw new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `Broker ${replicaId} has started again since this fetch.`);
}

function agrees(log: Log, { fetchOffset, lastFetchedEpoch }: WantedPartition): boolean {
  if (fetchOffset < log.localLogStartOffset || fetchOffset > log.logEndOffset) return false;
  const end = log.epochs.endOf(lastFetchedEpoch, log.logEndOffset);
  if (lastFetchedEpoch === -1) return true;
  return end !== undefined && end.epoch === lastFetchedEpoch && end.endOffset >= fetchOffset;
}

/**
 * Takes the offsets that a follower asks for as proof of what it has. It comes before the read, which it may change.
 */
export function noteProgress(topics: FetchRequest['topics'], replica: Replica, broker: BrokerContext): void {
  for (const { topic, topicId, partitions } of topics) {
    const hosted = findTopic(broker, topic, topicId);
    for (const wanted of partitions) {
      const partition = hosted?.partitions[wanted.partition];
      if (!partition?.leaderState) continue;
      try {
        const log = partition.logFor(wanted.currentLeaderEpoch);
        const { id } = expectFollower(partition, replica);
        if (agrees(log, wanted)) partition.leaderState.updateFollowerFetchState(id, replica.replicaEpoch, wanted);
      } catch (error) {
        // The read meets the same rejection, and reports it.
        if (!(error instanceof ApiError)) throw error;
      }
    }
  }
}
