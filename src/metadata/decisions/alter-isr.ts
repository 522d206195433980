import { ErrorCode } from '../../protocol/error-codes.ts';
import type { IsrProposal } from '../cluster.ts';
import type { PartitionImage } from '../partition.ts';
import type { Draft } from './draft.ts';
import { withIsr } from './election.ts';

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
