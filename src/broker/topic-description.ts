import type { TopicImage } from '../metadata/image.ts';
import { isInternalTopic, topicNameFault } from '../metadata/topic-names.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { BrokerContext } from './context.ts';

interface TopicHeading {
  errorCode: number;
  name: string;
  topicId: Uuid;
  isInternal: boolean;
}

interface PartitionDescription {
  partitionIndex: number;
  leaderId: number;
  leaderEpoch: number;
  replicaNodes: readonly number[];
  isrNodes: readonly number[];
  offlineReplicas?: readonly number[];
}

/** What Metadata and DescribeTopicPartitions both say of a topic, which may not exist. */
export function topicHeading(name: string, topic: TopicImage | undefined): TopicHeading {
  const isInternal = isInternalTopic(name);
  if (topic) return { errorCode: ErrorCode.NONE, name, topicId: topic.id, isInternal };
  const errorCode = topicNameFault(name) ? ErrorCode.INVALID_TOPIC_EXCEPTION : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  return { errorCode, name, topicId: ZERO_UUID, isInternal };
}

/** A partition whose log is offline has no leader, so that clients and tools can tell. */
export function describePartitions({ replicas: hosted }: BrokerContext, topic: TopicImage): PartitionDescription[] {
  const partitions = hosted.byId.get(topic.id)?.partitions;
  return topic.partitions.map(({ leader, leaderEpoch, replicas, isr }, partitionIndex) => {
    const partition = partitions?.[partitionIndex];
    const description = { partitionIndex, leaderEpoch, replicaNodes: replicas };
    if (!partition || partition.stored?.log?.isUsable) return { ...description, leaderId: leader, isrNodes: isr };
    return { ...description, leaderId: -1, isrNodes: [], offlineReplicas: [leader] };
  });
}
