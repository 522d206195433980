// The requests that create, delete and describe topics.

import { describeTopicConfigs } from '../../config/describe.ts';
import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import {
  type Creation,
  decideCreatePartitions,
  decideCreateTopics,
  decideDeleteTopics,
} from '../../metadata/decisions/topics.ts';
import type { Call } from '../../network/request-handler.ts';
import { inNameOrder } from '../../platform/lists.ts';
import { inTurns, type Pausable } from '../../platform/time/turns.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { CreatePartitions } from '../../protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../protocol/messages/create-topics.ts';
import { DeleteTopics } from '../../protocol/messages/delete-topics.ts';
import { DescribeTopicPartitions } from '../../protocol/messages/describe-topic-partitions.ts';
import { authorizedOperations, split } from '../access/rule.ts';
import { type BrokerContext, serve } from '../context.ts';
import { creationRulesOn, limitedPlacementOn } from '../topic-creation.ts';
import { describePartitions, topicHeading } from '../topic-description.ts';

export const createTopics = serve(CreateTopics, async (request, call, broker) => {
  const creations = await broker.controller
    .changeAs(call, (image) =>
      decideCreateTopics(image, request, { ...creationRulesOn(broker), charge: call.chargeMutations }),
    )
    .catch((error): Creation[] => request.topics.map(({ name }) => ({ name, ...rejectionOf(error) })));
  return {
    topics: creations.map(({ created, ...outcome }) => ({
      ...outcome,
      topicId: created?.id,
      numPartitions: created?.partitionCount,
      replicationFactor: created?.replicationFactor,
      configs: created && describeTopicConfigs(created.settings, broker.layers).sort(inNameOrder),
    })),
  };
});

export const createPartitions = serve(CreatePartitions, async (request, call, broker) => ({
  results: await broker.controller
    .changeAs(call, (image) =>
      decideCreatePartitions(image, request, { ...limitedPlacementOn(broker), charge: call.chargeMutations }),
    )
    .catch((error) => request.topics.map(({ name }) => ({ name, ...rejectionOf(error) }))),
}));

/** Older clients do not know TOPIC_DELETION_DISABLED. */
const DELETION_DISABLED_FROM_VERSION = 3;

export const deleteTopics = serve(DeleteTopics, async (request, call, { config, controller }) => {
  const references = [...request.topics, ...request.topicNames.map((name) => ({ name, topicId: ZERO_UUID }))];
  if (!config.deleteTopics) {
    const knowsError = call.version >= DELETION_DISABLED_FROM_VERSION;
    const errorCode = knowsError ? ErrorCode.TOPIC_DELETION_DISABLED : ErrorCode.INVALID_REQUEST;
    return { responses: references.map((reference) => ({ ...reference, errorCode })) };
  }
  return {
    responses: await controller
      .changeAs(call, (image) => decideDeleteTopics(image, references, call.chargeMutations))
      .catch((error) => references.map((reference) => ({ ...reference, ...rejectionOf(error) }))),
  };
});

/** The client needs Describe on each topic. */
export const describeTopicPartitions = serve(DescribeTopicPartitions, (request, call, broker) =>
  inTurns(broker.machine.clock, describePage(request, call, broker)),
);

function* describePage(
  request: RequestOf<typeof DescribeTopicPartitions>,
  call: Call,
  broker: BrokerContext,
): Pausable<ResponseOf<typeof DescribeTopicPartitions>> {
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
    yield;
  }
  return { topics };
}
