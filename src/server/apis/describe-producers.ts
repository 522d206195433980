// DescribeProducers, version 0.
import { topicNameFault } from '../../metadata/topic-names.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeProducers } from '../../protocol/messages/describe-producers.ts';
import type { Partition } from '../../replication/partition.ts';
import { serve } from '../api-handler.ts';

function describe(topic: string, partition: Partition | undefined) {
  const fault = topicNameFault(topic);
  if (fault) return { errorCode: ErrorCode.INVALID_TOPIC_EXCEPTION, errorMessage: `Topic name is invalid: ${fault}` };
  if (!partition) return { errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
  if (!partition.isHosted) return { errorCode: ErrorCode.NOT_LEADER_OR_FOLLOWER };
  const log = partition.stored?.servedLog;
  if (!log) return { errorCode: ErrorCode.KAFKA_STORAGE_ERROR };
  const activeProducers = log.producers.all().map((producer) => ({
    producerId: producer.id,
    producerEpoch: producer.epoch,
    lastSequence: producer.batches.at(-1)?.lastSequence ?? -1,
    lastTimestamp: producer.lastTimestamp,
    coordinatorEpoch: producer.coordinatorEpoch,
    currentTxnStartOffset: producer.transactionFirstOffset,
  }));
  return { activeProducers };
}

export const describeProducers = serve(DescribeProducers, ({ topics }, _call, { replicas }) => {
  // A partition that is named many times would multiply the response.
  const seen = new Set<string>();
  const isNew = (name: string): boolean => seen.size < seen.add(name).size;
  return {
    topics: topics.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes
        .filter((index) => isNew(`${name}-${index}`))
        .map((index) => ({ partitionIndex: index, ...describe(name, replicas.byName.get(name)?.partitions[index]) })),
    })),
  };
});
