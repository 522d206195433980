// AlterPartitionReassignments, versions 0 and 1. On a single node the only valid assignment is the present one.
import type { Draft } from '../../metadata/decisions/draft.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { checkAssignment } from '../../metadata/decisions/placement.ts';
import { cancelReassignment, noReassignment, reassign } from '../../metadata/decisions/reassign.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../../protocol/messages/alter-partition-reassignments.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { placementOn } from '../topic-creation.ts';

function alterAll(request: RequestOf<typeof AlterPartitionReassignments>, broker: BrokerContext, draft?: Draft) {
  const { allowReplicationFactorChange } = request;
  const placement = placementOn(broker);
  const seen = new Set<object>();
  const alter = (name: string, index: number, target: readonly number[] | null): void => {
    const topic = broker.controller.image.topics.get(name);
    const partition = topic?.partitions[index];
    if (!topic || !partition) {
      const missing = topic ? `partition ${name}:${index}` : `a topic named ${name}`;
      throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `Unable to find ${missing}.`);
    }
    if (target) checkAssignment(target, placement);
    if (!draft && !target) throw noReassignment();
    if (!draft) return;
    if (seen.has(partition)) throw new ApiError(ErrorCode.INVALID_REQUEST, `${name}:${index} is named twice.`);
    seen.add(partition);
    if (target) reassign(draft, topic, index, { target, mayResize: allowReplicationFactorChange });
    else cancelReassignment(draft, topic, index);
  };
  const responses = request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partitionIndex, replicas }) => {
      try {
        alter(name, partitionIndex, replicas);
        return { partitionIndex, errorMessage: null };
      } catch (error) {
        return { partitionIndex, ...rejectionOf(error) };
      }
    }),
  }));
  return { allowReplicationFactorChange, errorMessage: null, responses };
}

export const alterPartitionReassignments = serve(AlterPartitionReassignments, (request, _call, broker) => {
  const { cluster } = broker.controller;
  return cluster?.decide((draft) => alterAll(request, broker, draft)).catch(rejectionOf) ?? alterAll(request, broker);
});
