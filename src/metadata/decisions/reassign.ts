import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { TopicImage } from '../image.ts';
import type { PartitionImage } from '../partition.ts';
import type { Draft } from './draft.ts';
import { dropReplicas, without } from './election.ts';
import { badAssignment } from './placement.ts';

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
  // What an overridden reassignment was adding stays marked so, or cancelling would keep it.
  const adding = without(replicas, without(partition.replicas, partition.adding));
  draft.putPartition(topic, index, { ...partition, replicas, adding, removing });
}

export function cancelReassignment(draft: Draft, topic: TopicImage, index: number): void {
  const partition = topic.partitions[index] as PartitionImage;
  if (!partition.adding && !partition.removing) throw noReassignment();
  const reverted = dropReplicas(partition, partition.adding);
  const copiesOf = ({ isr, eligible = [], lastKnown = [] }: PartitionImage): number[] =>
    isr.length > 0 ? [...isr] : [...eligible, ...lastKnown];
  const losesRecords = copiesOf(partition).length > 0 && without(copiesOf(partition), partition.adding).length === 0;
  if (losesRecords && !draft.rulesFor(topic, index).allowsUnclean) {
    throw badAssignment(
      `Unable to revert partition assignment for ${topic.name}:${index} because it would require an unclean leader election.`,
    );
  }
  draft.putPartition(topic, index, reverted);
}
