// Metadata, versions 0 to 13.
import { decideCreateTopics, USE_DEFAULT } from '../../metadata/decisions/create-topics.ts';
import { refusalOf } from '../../metadata/decisions/outcome.ts';
import { isInternalTopic, topicNameFault } from '../../metadata/topic-names.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { Metadata } from '../../protocol/messages/metadata.ts';
import { type Call, serve } from '../api-handler.ts';
import { CLUSTER_OPERATIONS, TOPIC_OPERATIONS } from '../authorized-operations.ts';
import type { BrokerContext } from '../context.ts';
import { creationRulesOn } from '../topic-creation.ts';
import { describePartitions, topicHeading } from '../topic-description.ts';

type Request = RequestOf<typeof Metadata>;
type Response = ResponseOf<typeof Metadata>;

/** Versions 10 and 11 have the field, but Kafka never served it there. */
const IDS_FROM_VERSION = 12;

export const metadata = serve(Metadata, (request, call, broker) => {
  const { image } = broker.controller;
  const asked = request.topics ?? [];
  const ids = [...new Set(asked.map(({ topicId }) => topicId))].filter((id) => id !== ZERO_UUID);
  const lacksName = asked.some(({ name }) => name === null);
  if (call.version < IDS_FROM_VERSION && (ids.length > 0 || lacksName))
    return refuse(request, ErrorCode.INVALID_REQUEST);
  if (ids.length === 0 && lacksName) return refuse(request, ErrorCode.UNKNOWN_SERVER_ERROR);

  if (request.topics === null || (call.version === 0 && asked.length === 0)) {
    return answer(request, call, broker, [...image.topics.keys()], []);
  }
  if (ids.length > 0) {
    // One id makes it a request by id, and the names in it count for nothing.
    const names = ids.flatMap((id) => image.topicsById.get(id)?.name ?? []);
    return answer(
      request,
      call,
      broker,
      names,
      ids.filter((id) => !image.topicsById.has(id)),
    );
  }

  const names = [...new Set(asked.flatMap(({ name }) => name ?? []))];
  const present = names.filter((name) => image.topics.has(name));
  const missing = names.filter((name) => !image.topics.has(name));
  if (missing.length === 0 || !request.allowAutoTopicCreation || !broker.config.autoCreateTopics) {
    return answer(request, call, broker, [...present, ...missing], []);
  }
  const invalid = missing.filter((name) => topicNameFault(name));
  const valid = missing.filter((name) => !topicNameFault(name));
  // As with Kafka, this answer says that the topic is unknown, and the client's next request finds it.
  const response = answer(request, call, broker, [...present, ...invalid, ...valid], []);
  const internal = [broker.groups.topic, broker.transactions.topic].filter(({ name }) => valid.includes(name));
  const ordinary = valid.filter((name) => !isInternalTopic(name));
  return Promise.allSettled([autoCreate(ordinary, broker), ...internal.map((topic) => topic.ensure())]).then(
    () => response,
  );
});

function answer(request: Request, call: Call, broker: BrokerContext, names: string[], unknownIds: string[]): Response {
  const { nodeId, rack } = broker.config;
  const topicAuthorizedOperations = request.includeTopicAuthorizedOperations ? TOPIC_OPERATIONS : undefined;
  return {
    brokers: [{ nodeId, host: call.listener.host, port: call.listener.port, rack }],
    clusterId: broker.clusterId,
    controllerId: nodeId,
    topics: [
      ...unknownIds.map((topicId) => ({ errorCode: ErrorCode.UNKNOWN_TOPIC_ID, name: null, topicId })),
      ...names.map((name) => {
        const topic = broker.controller.image.topics.get(name);
        const partitions =
          topic &&
          describePartitions(broker, topic).map((partition) =>
            partition.leaderId < 0 ? { ...partition, errorCode: ErrorCode.LEADER_NOT_AVAILABLE } : partition,
          );
        return { ...topicHeading(name, topic), partitions, topicAuthorizedOperations };
      }),
    ],
    clusterAuthorizedOperations: request.includeClusterAuthorizedOperations ? CLUSTER_OPERATIONS : undefined,
  };
}

function refuse(request: Request, errorCode: number): Response {
  return { errorCode, topics: request.topics?.map(({ name, topicId }) => ({ errorCode, name: name ?? '', topicId })) };
}

async function autoCreate(names: string[], broker: BrokerContext): Promise<void> {
  const defaults = { numPartitions: USE_DEFAULT, replicationFactor: USE_DEFAULT, assignments: [], configs: [] };
  const request = { topics: names.map((name) => ({ name, ...defaults })), validateOnly: false };
  // The response has no place for a refusal: the topic just stays unknown.
  await broker.controller
    .change((image) => decideCreateTopics(image, request, creationRulesOn(broker)))
    .catch(refusalOf);
}
