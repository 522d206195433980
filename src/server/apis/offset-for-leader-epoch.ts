import { ErrorCode } from '../../protocol/error-codes.ts';
import { OffsetForLeaderEpoch } from '../../protocol/messages/offset-for-leader-epoch.ts';
import { serve } from '../api-handler.ts';

export const offsetForLeaderEpoch = serve(OffsetForLeaderEpoch, (request, _call, { replicas, tiers }) => ({
  topics: request.topics.map(({ topic, partitions }) => ({
    topic,
    partitions: partitions.map(({ partition: index, currentLeaderEpoch, leaderEpoch }) => {
      const partition = replicas.byName.get(topic)?.partitions[index];
      if (!partition) return { partition: index, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
      try {
        const log = partition.logFor(currentLeaderEpoch);
        const end = (tiers?.of(log)?.epochs() ?? log.epochs).endOf(leaderEpoch, log.logEndOffset);
        return { partition: index, leaderEpoch: end?.epoch ?? -1, endOffset: end?.endOffset ?? -1 };
      } catch (error) {
        return { partition: index, errorCode: partition.errorCodeFor(error) };
      }
    }),
  })),
}));
