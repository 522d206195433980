import { ErrorCode } from '../../protocol/error-codes.ts';
import type { TopicImage } from '../image.ts';
import type { PartitionImage } from '../partition.ts';
import type { Draft } from './draft.ts';
import { mostComplete, NO_LEADER, restart } from './election.ts';
import { type Outcome, SUCCESS } from './outcome.ts';

export const NOT_NEEDED: Outcome = {
  errorCode: ErrorCode.ELECTION_NOT_NEEDED,
  errorMessage: 'Leader election not needed for topic partition.',
};

export function electPreferred(draft: Draft, topic: TopicImage, index: number): Outcome {
  const partition = topic.partitions[index] as PartitionImage;
  const leader = partition.replicas[0] as number;
  if (partition.leader === leader) return NOT_NEEDED;
  if (draft.stateOf(leader) !== 'active' || !partition.isr.includes(leader)) {
    const errorMessage = `The preferred leader, broker ${leader}, is down or not in sync.`;
    return { errorCode: ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, errorMessage };
  }
  draft.putPartition(topic, index, { ...partition, leader });
  return SUCCESS;
}

/** An operator's word that a partition without a leader is to go on from the best log that is to be had. */
export function electUncleanly(draft: Draft, topic: TopicImage, index: number): Outcome {
  const partition = topic.partitions[index] as PartitionImage;
  if (partition.leader !== NO_LEADER) return NOT_NEEDED;
  const leader = mostComplete(partition, draft.rulesFor(topic, index));
  if (leader === undefined) {
    return { errorCode: ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, errorMessage: 'None of its replicas is up.' };
  }
  draft.putPartition(topic, index, restart(partition, leader));
  draft.elections.push({ name: `${topic.name}-${index}`, leader, reason: 'unclean' });
  return SUCCESS;
}

export function rebalanceLeaders(draft: Draft): void {
  for (const topic of draft.image.topics.values()) {
    for (const index of topic.partitions.keys()) electPreferred(draft, topic, index);
  }
}
