// DescribeTopicPartitions, version 0. It needs Describe on each topic.

import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeTopicPartitions } from '../../protocol/messages/describe-topic-partitions.ts';
import { split } from '../access/rule.ts';
import { serve } from '../api-handler.ts';
import { authorizedOperations } from '../authorized-operations.ts';
import { describePartitions, topicHeading } from '../topic-description.ts';

export const describeTopicPartitions = serve(DescribeTopicPartitions, (request, call, broker) => {
  const { config, controller } = broker;
  const { image } = controller;
  const { cursor } = request;
  const asked = request.topics.map(({ name }) => name);
  if (cursor && (cursor.partitionIndex < 0 || (asked.length > 0 && !asked.includes(cursor.topicName)))) {
    return { topics: asked.map((name) => ({ errorCode: ErrorCode.INVALID_REQUEST, name })) };
  }

  const { rights } = call;
  const isDue = (name: string): boolean => !cursor || name >= cursor.topicName;
  const [names, denied] =
    asked.length > 0
      ? split([...new Set(asked)].filter(isDue), (name) => rights?.allows('Describe', 'Topic', name) ?? true)
      : [
          [...image.topics.keys()].filter((name) => isDue(name) && (rights?.has('Describe', 'Topic', name) ?? true)),
          [],
        ];
  const topics: object[] = denied.map((name) => ({ errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED, name }));
  let room = Math.max(1, Math.min(request.responsePartitionLimit, config.maxRequestPartitionSizeLimit));
  for (const name of names.sort()) {
    if (room === 0) return { topics, nextCursor: { topicName: name, partitionIndex: 0 } };
    const topic = image.topics.get(name);
    const all = topic ? describePartitions(broker, topic) : [];
    const first = name === cursor?.topicName ? cursor.partitionIndex : 0;
    const partitions = all.slice(first, first + room).map((partition) => {
      const { eligible = [], lastKnown = [] } = topic?.partitions[partition.partitionIndex] ?? {};
      return { ...partition, eligibleLeaderReplicas: eligible, lastKnownElr: lastKnown };
    });
    topics.push({
      ...topicHeading(name, topic),
      partitions,
      topicAuthorizedOperations: authorizedOperations(call, 'Topic', name),
    });
    if (first + room < all.length) return { topics, nextCursor: { topicName: name, partitionIndex: first + room } };
    room -= partitions.length;
  }
  return { topics };
});
