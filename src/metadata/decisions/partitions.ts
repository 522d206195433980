import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { IsrProposal } from '../cluster.ts';
import type { TopicImage } from '../image.ts';
import type { PartitionImage } from '../partition.ts';
import { type ApiResult, failure, SUCCESS } from './api-result.ts';
import type { Draft } from './draft.ts';
import { dropReplicas, mostComplete, NO_LEADER, withIsr, without, withSoleLeader } from './election.ts';
import { badAssignment } from './placement.ts';

interface Proposer {
  readonly id: number;
  readonly epoch: number;
}

/** Gives an error code for each proposal. */
export function alterIsrs(draft: Draft, proposer: Proposer, proposals: readonly IsrProposal[]): number[] {
  const changed = new Set<PartitionImage>();
  return proposals.map((proposal) => {
    const topic = draft.image.topicsById.get(proposal.topicId);
    const partition = topic?.partitions[proposal.partition];
    if (!topic || !partition) return ErrorCode.UNKNOWN_TOPIC_ID;
    const errorCode = changed.has(partition)
      ? ErrorCode.INVALID_UPDATE_VERSION
      : faultOf(draft, proposer, proposal, partition);
    if (errorCode !== ErrorCode.NONE) return errorCode;
    changed.add(partition);
    const isr = proposal.isr.map(({ brokerId }) => brokerId);
    const wanted = withIsr(partition, partition.leader, isr, draft.rulesFor(topic, proposal.partition));
    draft.putPartition(topic, proposal.partition, wanted, true);
    return ErrorCode.NONE;
  });
}

function faultOf(draft: Draft, proposer: Proposer, proposal: IsrProposal, partition: PartitionImage): number {
  const { brokers } = draft.image;
  if (brokers.get(proposer.id)?.epoch !== proposer.epoch) return ErrorCode.STALE_BROKER_EPOCH;
  if (proposal.leaderEpoch !== partition.leaderEpoch) return ErrorCode.FENCED_LEADER_EPOCH;
  if (partition.leader !== proposer.id) return ErrorCode.INVALID_REQUEST;
  if (proposal.partitionEpoch !== partition.partitionEpoch) return ErrorCode.INVALID_UPDATE_VERSION;
  const ids = proposal.isr.map(({ brokerId }) => brokerId);
  const isSound = new Set(ids).size === ids.length && ids.every((id) => partition.replicas.includes(id));
  if (!isSound || !ids.includes(proposer.id)) return ErrorCode.INVALID_REQUEST;
  // A fetch from before a restart proves nothing about the log that the broker has now.
  const isEligible = ({ brokerId, brokerEpoch }: IsrProposal['isr'][number]): boolean =>
    partition.isr.includes(brokerId) ||
    (draft.stateOf(brokerId) === 'active' && brokers.get(brokerId)?.epoch === brokerEpoch);
  return proposal.isr.every(isEligible) ? ErrorCode.NONE : ErrorCode.INELIGIBLE_REPLICA;
}

export const NOT_NEEDED = failure(ErrorCode.ELECTION_NOT_NEEDED, 'Leader election not needed for topic partition.');

export function electPreferred(draft: Draft, topic: TopicImage, index: number): ApiResult {
  const partition = topic.partitions[index] as PartitionImage;
  const leader = partition.replicas[0] as number;
  if (partition.leader === leader) return NOT_NEEDED;
  if (draft.stateOf(leader) !== 'active' || !partition.isr.includes(leader)) {
    const errorMessage = `The preferred leader, broker ${leader}, is down or not in sync.`;
    return failure(ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, errorMessage);
  }
  draft.putPartition(topic, index, { ...partition, leader });
  return SUCCESS;
}

/** Elects the most complete log that is up for a partition without a leader, because an operator has asked. */
export function electUncleanly(draft: Draft, topic: TopicImage, index: number): ApiResult {
  const partition = topic.partitions[index] as PartitionImage;
  if (partition.leader !== NO_LEADER) return NOT_NEEDED;
  const leader = mostComplete(partition, draft.rulesFor(topic, index));
  if (leader === undefined) return failure(ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, 'None of its replicas is up.');
  draft.putPartition(topic, index, withSoleLeader(partition, leader));
  draft.elections.push({ name: `${topic.name}-${index}`, leader, reason: 'unclean' });
  return SUCCESS;
}

export function rebalanceLeaders(draft: Draft): void {
  for (const topic of draft.image.topics.values()) {
    for (const index of topic.partitions.keys()) electPreferred(draft, topic, index);
  }
}

export function noReassignment(): ApiError {
  return new ApiError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, 'No partition reassignment is in progress.');
}

/** The partition has the old replicas and the new until the new are in sync. `target` has been checked. */
export function reassign(
  draft: Draft,
  topic: TopicImage,
  index: number,
  { target, mayResize }: { target: readonly number[]; mayResize: boolean },
): void {
  const partition = topic.partitions[index] as PartitionImage;
  const factor = without(partition.replicas, partition.removing).length;
  if (!mayResize && target.length !== factor) {
    const message = `The replication factor is changed from ${factor} to ${target.length}`;
    throw new ApiError(ErrorCode.INVALID_REPLICATION_FACTOR, message);
  }
  const removing = without(partition.replicas, target);
  const replicas = [...target, ...removing];
  // Replicas that an overridden reassignment was adding stay marked as such, or a cancellation would keep them.
  const adding = without(replicas, without(partition.replicas, partition.adding));
  draft.putPartition(topic, index, { ...partition, replicas, adding, removing });
}

export function cancelReassignment(draft: Draft, topic: TopicImage, index: number): void {
  const partition = topic.partitions[index] as PartitionImage;
  if (!partition.adding && !partition.removing) throw noReassignment();
  const reverted = dropReplicas(partition, partition.adding);
  const completeReplicasOf = ({ isr, eligible = [], lastKnown = [] }: PartitionImage): number[] =>
    isr.length > 0 ? [...isr] : [...eligible, ...lastKnown];
  const losesRecords =
    completeReplicasOf(partition).length > 0 && without(completeReplicasOf(partition), partition.adding).length === 0;
  if (losesRecords && !draft.rulesFor(topic, index).allowsUnclean) {
    throw badAssignment(
      `Unable to revert partition assignment for ${topic.name}:${index} because it would require an unclean leader election.`,
    );
  }
  draft.putPartition(topic, index, reverted);
}
