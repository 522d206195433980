import type { PartitionImage, TopicImage } from '../metadata/image.ts';
import { isInternalTopic, topicNameFault } from '../metadata/topic-names.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';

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
}

/** What Metadata and DescribeTopicPartitions both say of a topic, which may not exist. */
export function topicHeading(name: string, topic: TopicImage | undefined): TopicHeading {
  const isInternal = isInternalTopic(name);
  if (topic) return { errorCode: ErrorCode.NONE, name, topicId: topic.id, isInternal };
  const errorCode = topicNameFault(name) ? ErrorCode.INVALID_TOPIC_EXCEPTION : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  return { errorCode, name, topicId: ZERO_UUID, isInternal };
}

export function describePartition(partition: PartitionImage, partitionIndex: number): PartitionDescription {
  const { leader, leaderEpoch, replicas, isr } = partition;
  return { partitionIndex, leaderId: leader, leaderEpoch, replicaNodes: replicas, isrNodes: isr };
}
