// DescribeLosses and AcceptLoss, version 0, which are Klamm's own. `klamm accept-loss` sends both.

import { NO_LEADER, restart } from '../../metadata/decisions/election.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AcceptLoss, DescribeLosses } from '../../protocol/own-messages.ts';
import { goOnFrom, type LossParts, uploadsOf } from '../../replication/accept-loss.ts';
import type { Partition } from '../../replication/partition.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';

function isConcerned({ stored, image }: Partition, { replicas }: BrokerContext): boolean {
  const isLeaderless = replicas.replication !== undefined && image.leader === NO_LEADER;
  return stored?.unknownEnd !== undefined || (isLeaderless && stored?.servedLog !== undefined);
}

function partsFor(partition: Partition, { storage, tiers, replicas }: BrokerContext): LossParts {
  return { storage, tiers, spec: replicas.specOf(partition) };
}

export const describeLosses = serve(DescribeLosses, async (_request, _call, broker) => {
  const all = [...broker.replicas.byName.values()].flatMap(({ partitions }) => partitions);
  const replicas = all
    .filter((partition) => isConcerned(partition, broker))
    .map(async (partition) => {
      const { topic, index, stored } = partition;
      const [log, unknownEnd] = [stored?.log, stored?.unknownEnd];
      // Accepting the loss meets the same fault of the store, and reports it.
      const uploaded = await uploadsOf(partition, partsFor(partition, broker)).catch(() => undefined);
      const endOffset = uploaded?.offset ?? log?.logEndOffset ?? 0;
      return {
        topic: topic.name,
        partition: index,
        cause: unknownEnd?.cause ?? null,
        reachedOffset: Math.max(endOffset, unknownEnd?.reachedOffset ?? 0, uploaded?.reachedOffset ?? 0),
        lastEpoch: uploaded?.catalog.segments.at(-1)?.epochs.at(-1)?.epoch ?? log?.epochs.epochAt(endOffset - 1) ?? -1,
        endOffset,
      };
    });
  return { replicas: await Promise.all(replicas) };
});

export const acceptLoss = serve(AcceptLoss, async ({ topic, partition: index, nextOffset }, _call, broker) => {
  const { replicas, controller, machine, config } = broker;
  const partition = replicas.byName.get(topic)?.partitions[index];
  if (!partition) return { errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage: null };
  const { name } = partition;
  try {
    const { leaderEpoch } = partition.image;
    const lostOffset = await replicas.betweenUpdates(() => {
      if (isConcerned(partition, broker)) return goOnFrom(partition, nextOffset, partsFor(partition, broker));
      throw new ApiError(ErrorCode.INVALID_REQUEST, `${name} has no loss to accept on this broker.`);
    });
    await controller.cluster?.decide((draft) => {
      const wanted = draft.image.topicsById.get(partition.topic.id);
      const before = wanted?.partitions[index];
      if (!wanted || !before || before.leader === config.nodeId) return;
      if (before.leaderEpoch !== leaderEpoch) {
        throw new ApiError(ErrorCode.ELECTION_NOT_NEEDED, `${name} has got a leader meanwhile.`);
      }
      draft.putPartition(wanted, index, restart(before, config.nodeId));
    });
    const message = `${name} goes on from offset ${nextOffset}, since an operator accepted the loss of all from offset ${lostOffset} on.`;
    machine.logger.warn(message, { event: 'accepted-loss', partition: name, lostOffset, nextOffset });
    return { errorMessage: null };
  } catch (error) {
    if (error instanceof ApiError) return rejectionOf(error);
    return { errorCode: ErrorCode.KAFKA_STORAGE_ERROR, errorMessage: messageOf(error) };
  }
});
