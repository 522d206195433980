import type { TopicImage } from '../metadata/image.ts';
import { isInternalTopic, topicNameFault } from '../metadata/topic-names.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { BrokerContext } from './context.ts';

const NONE: readonly number[] = [];

/** What Metadata and DescribeTopicPartitions both say of a topic, which may not exist. */
export function topicHeading(name: string, topic: TopicImage | undefined) {
  const isInternal = isInternalTopic(name);
  if (topic) return { errorCode: ErrorCode.NONE, name, topicId: topic.id, isInternal };
  const errorCode = topicNameFault(name) ? ErrorCode.INVALID_TOPIC_EXCEPTION : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  return { errorCode, name, topicId: ZERO_UUID, isInternal };
}

/** A partition whose log is offline has no leader, so that clients and tools can tell. */
export function describePartitions(broker: BrokerContext, topic: TopicImage) {
  const { replicas: hosted, controller, config } = broker;
  const { brokers } = controller.image;
  const partitions = hosted.byId.get(topic.id)?.partitions;
  return topic.partitions.map(({ leader, leaderEpoch, replicas, isr }, partitionIndex) => {
    const partition = partitions?.[partitionIndex];
    const isOffline = leader === config.nodeId && !partition?.stored?.log?.isUsable;
    // On a single node a partition whose log is still being created keeps its leader, so that clients log no warning.
    const lacksLeader = isOffline && (controller.cluster || partition);
    const leaderId = lacksLeader ? -1 : leader;
    const lacksReplica = lacksLeader && !controller.cluster;
    const fenced = controller.cluster ? replicas.filter((id) => brokers.get(id)?.fenced ?? true) : NONE;
    const isrNodes = lacksReplica ? NONE : isr;
    const offlineReplicas = lacksReplica ? [leader] : fenced;
    // A spread here would take most of a Metadata request's time.
    return { partitionIndex, leaderId, leaderEpoch, replicaNodes: replicas, isrNodes, offlineReplicas };
  });
}
