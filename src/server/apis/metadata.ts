// Metadata needs Describe on each topic. To create a topic it needs Create on that topic or on the cluster.

import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import { decideCreateTopics, USE_DEFAULT } from '../../metadata/decisions/topics.ts';
import { isInternalTopic, topicNameFault } from '../../metadata/topic-names.ts';
import type { Call } from '../../network/request-handler.ts';
import { inTurns, mapEach, type Pausable } from '../../platform/time/turns.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { Metadata } from '../../protocol/messages/metadata.ts';
import { authorizedOperations, split } from '../access/rule.ts';
import { type BrokerContext, serve } from '../context.ts';
import { controllerAmong, nodesFor } from '../nodes.ts';
import { creationRulesOn } from '../topic-creation.ts';
import { describePartitions, topicHeading } from '../topic-description.ts';

type Request = RequestOf<typeof Metadata>;
type Response = ResponseOf<typeof Metadata>;
type Rejection = NonNullable<Response['topics']>[number];

/** Versions 10 and 11 have the field, but Kafka never served it there. */
const IDS_FROM_VERSION = 12;
const LISTENER_ERROR_FROM_VERSION = 6;
/** Why auto-creation last failed. Clients ask again many times a second, and one line in the log is enough. */
const loggedReasons = new WeakMap<BrokerContext, string>();

export const metadata = serve(
  Metadata,
  (request, call, broker) =>
    inTurns(broker.machine.clock, describe(request, call, broker)) as Response | Promise<Response>,
);

function* describe(request: Request, call: Call, broker: BrokerContext): Pausable<Response | Promise<Response>> {
  const { image } = broker.controller;
  const asked = request.topics ?? [];
  const [ids, askedNames] = [new Set<Uuid>(), new Set<string>()];
  for (const { topicId, name } of asked) {
    if (topicId !== ZERO_UUID) ids.add(topicId);
    if (name !== null) askedNames.add(name);
    yield;
  }
  const lacksName = asked.some(({ name }) => name === null);
  if (call.version < IDS_FROM_VERSION && (ids.size > 0 || lacksName)) return reject(request, ErrorCode.INVALID_REQUEST);
  if (ids.size === 0 && lacksName) return reject(request, ErrorCode.UNKNOWN_SERVER_ERROR);

  const { rights } = call;
  const mayDescribe = (name: string): boolean => rights?.allows('Describe', 'Topic', name) ?? true;
  if (request.topics === null || (call.version === 0 && asked.length === 0)) {
    const visible = [...image.topics.keys()].filter((name) => rights?.has('Describe', 'Topic', name) ?? true);
    return yield* respond(request, call, broker, visible, []);
  }
  if (ids.size > 0) {
    // A single id makes this a request by id, and its names are ignored.
    const names: string[] = [];
    const rejections: Rejection[] = [];
    for (const topicId of ids) {
      const name = image.topicsById.get(topicId)?.name;
      const errorCode = name === undefined ? ErrorCode.UNKNOWN_TOPIC_ID : ErrorCode.TOPIC_AUTHORIZATION_FAILED;
      if (name !== undefined && mayDescribe(name)) names.push(name);
      else rejections.push({ errorCode, name: null, topicId });
      yield;
    }
    return yield* respond(request, call, broker, names, rejections);
  }

  const [present, absent, rejections]: [string[], string[], Rejection[]] = [[], [], []];
  for (const name of askedNames) {
    if (mayDescribe(name)) (image.topics.has(name) ? present : absent).push(name);
    else rejections.push({ errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED, name });
    yield;
  }
  // Waiting for etcd would hold up the records behind this request. The client asks again.
  const canCreate = broker.config.autoCreateTopics && broker.controller.cluster?.isInTouch !== false;
  if (absent.length === 0 || !request.allowAutoTopicCreation || !canCreate) {
    return yield* respond(request, call, broker, [...present, ...absent], rejections);
  }
  const [missing, barred] = split(
    absent,
    (name) => !rights || rights.has('Create', 'Cluster') || rights.allows('Create', 'Topic', name),
  );
  for (const name of barred)
    rejections.push({ errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED, name, isInternal: isInternalTopic(name) });
  const invalid = missing.filter((name) => topicNameFault(name));
  const valid = missing.filter((name) => !topicNameFault(name));
  // As in Kafka, this response says that the topic is unknown, and the client's next request finds it.
  const response = yield* respond(request, call, broker, [...present, ...invalid, ...valid], rejections);
  const internal = [broker.groups.topic, broker.transactions.topic].filter(({ name }) => valid.includes(name));
  const ordinary = valid.filter((name) => !isInternalTopic(name));
  return Promise.allSettled([autoCreate(ordinary, call, broker), ...internal.map((topic) => topic.ensure())]).then(
    () => response,
  );
}

function* respond(
  request: Request,
  call: Call,
  broker: BrokerContext,
  names: string[],
  rejections: Rejection[],
): Pausable<Response> {
  const brokers = nodesFor(broker, call);
  const reachable = new Set(brokers.map(({ nodeId }) => nodeId));
  const noListener =
    call.version >= LISTENER_ERROR_FROM_VERSION ? ErrorCode.LISTENER_NOT_FOUND : ErrorCode.LEADER_NOT_AVAILABLE;
  const described = yield* mapEach(names, (name) => {
    const topic = broker.controller.image.topics.get(name);
    const partitions =
      topic &&
      describePartitions(broker, topic).map((partition) =>
        reachable.has(partition.leaderId)
          ? partition
          : {
              ...partition,
              leaderId: -1,
              errorCode: partition.leaderId < 0 ? ErrorCode.LEADER_NOT_AVAILABLE : noListener,
            },
      );
    const topicAuthorizedOperations = request.includeTopicAuthorizedOperations
      ? authorizedOperations(call, 'Topic', name)
      : undefined;
    const { errorCode, topicId, isInternal } = topicHeading(name, topic);
    return { errorCode, name, topicId, isInternal, partitions, topicAuthorizedOperations };
  });
  return {
    brokers,
    clusterId: broker.clusterId,
    controllerId: controllerAmong(brokers, broker),
    topics: [...rejections, ...described],
    clusterAuthorizedOperations: request.includeClusterAuthorizedOperations
      ? authorizedOperations(call, 'Cluster')
      : undefined,
  };
}

function reject(request: Request, errorCode: number): Response {
  return { errorCode, topics: request.topics?.map(({ name, topicId }) => ({ errorCode, name: name ?? '', topicId })) };
}

async function autoCreate(names: string[], call: Call, broker: BrokerContext): Promise<void> {
  const charge = call.chargeMutations;
  const defaults = { numPartitions: USE_DEFAULT, replicationFactor: USE_DEFAULT, assignments: [], configs: [] };
  const request = { topics: names.map((name) => ({ name, ...defaults })), validateOnly: false };
  const outcomes = await broker.controller
    .changeAs(call, (image) => decideCreateTopics(image, request, { ...creationRulesOn(broker), charge }))
    .catch((error) => [rejectionOf(error)]);
  // As in Kafka, the client only sees that the topic stays unknown, so the log has to give the reason.
  const reason = outcomes.find(({ errorCode }) => errorCode === ErrorCode.INVALID_REPLICATION_FACTOR)?.errorMessage;
  if (!reason || loggedReasons.get(broker) === reason) return;
  loggedReasons.set(broker, reason);
  broker.machine.logger.error(`Topics cannot be created automatically. ${reason}`);
}
