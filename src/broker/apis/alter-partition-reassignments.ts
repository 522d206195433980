// AlterPartitionReassignments, versions 0 and 1. On a single node the only valid assignment is the present one.
import { refusalOf } from '../../metadata/decisions/outcome.ts';
import { checkAssignment } from '../../metadata/decisions/placement.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../../protocol/messages/alter-partition-reassignments.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { placementOn } from '../topic-creation.ts';

function check(broker: BrokerContext, name: string, index: number, replicas: readonly number[] | null): void {
  const topic = broker.controller.image.topics.get(name);
  if (!topic?.partitions[index]) {
    const missing = topic ? `partition ${name}:${index}` : `a topic named ${name}`;
    throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `Unable to find ${missing}.`);
  }
  if (!replicas) throw new ApiError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, 'No partition reassignment is in progress.');
  checkAssignment(replicas, placementOn(broker));
}

export const alterPartitionReassignments = serve(AlterPartitionReassignments, (request, _call, broker) => ({
  allowReplicationFactorChange: request.allowReplicationFactorChange,
  errorMessage: null,
  responses: request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partitionIndex, replicas }) => {
      try {
        check(broker, name, partitionIndex, replicas);
        return { partitionIndex, errorMessage: null };
      } catch (error) {
        return { partitionIndex, ...refusalOf(error) };
      }
    }),
  })),
}));
