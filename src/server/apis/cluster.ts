// The requests about the cluster: its brokers, its leaders and where its replicas are.

import { brokerValue } from '../../config/precedence.ts';
import { type ApiResult, rejectionOf, SUCCESS } from '../../metadata/decisions/api-result.ts';
import { notRegistered, stillRunning, unregister } from '../../metadata/decisions/brokers.ts';
import type { Draft } from '../../metadata/decisions/draft.ts';
import {
  cancelReassignment,
  electPreferred,
  electUncleanly,
  NOT_NEEDED,
  noReassignment,
  reassign,
} from '../../metadata/decisions/partitions.ts';
import { checkAssignment } from '../../metadata/decisions/placement.ts';
import { decideUpdateFeatures, UpgradeType } from '../../metadata/features.ts';
import type { MetadataImage, TopicImage } from '../../metadata/image.ts';
import { METADATA_TOPIC } from '../../metadata/local/metadata-dir.ts';
import { lazy } from '../../platform/lazy.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../../protocol/messages/alter-partition-reassignments.ts';
import { DescribeCluster } from '../../protocol/messages/describe-cluster.ts';
import { DescribeQuorum } from '../../protocol/messages/describe-quorum.ts';
import { ElectLeaders } from '../../protocol/messages/elect-leaders.ts';
import { ListPartitionReassignments } from '../../protocol/messages/list-partition-reassignments.ts';
import { UnregisterBroker } from '../../protocol/messages/unregister-broker.ts';
import { UpdateFeatures } from '../../protocol/messages/update-features.ts';
import { authorizedOperations } from '../access/rule.ts';
import { type BrokerContext, serve } from '../context.ts';
import { controllerAmong, nodesFor } from '../nodes.ts';
import { placementOn } from '../topic-creation.ts';
import { describePartitions } from '../topic-description.ts';

const EndpointType = { broker: 1, controller: 2 } as const;

export const describeCluster = serve(DescribeCluster, (request, call, broker) => {
  if (request.endpointType === EndpointType.controller) {
    return {
      errorCode: ErrorCode.MISMATCHED_ENDPOINT_TYPE,
      errorMessage: 'The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER',
    };
  }
  if (request.endpointType !== EndpointType.broker) {
    return {
      errorCode: ErrorCode.UNSUPPORTED_ENDPOINT_TYPE,
      errorMessage: `Unsupported endpoint type ${request.endpointType}`,
    };
  }
  const nodes = nodesFor(broker, call, request.includeFencedBrokers);
  return {
    clusterId: broker.clusterId,
    controllerId: controllerAmong(nodes, broker),
    brokers: nodes.map((node) => ({ ...node, brokerId: node.nodeId })),
    clusterAuthorizedOperations: request.includeClusterAuthorizedOperations
      ? authorizedOperations(call, 'Cluster')
      : undefined,
  };
});

/**
 * A single node is the metadata log's only voter, and so its leader. A cluster's
 * voters are etcd's members, which have no node ids, so it has no such log.
 */
export const describeQuorum = serve(
  DescribeQuorum,
  ({ topics }, { listener }, { controller, config, machine, metadataDirectoryId }) => {
    const { nodeId } = config;
    const { offset, epoch } = controller.end;
    const nowMs = machine.clock.wallMs();
    const voter = { replicaId: nodeId, replicaDirectoryId: metadataDirectoryId, logEndOffset: offset };
    const currentVoters = [{ ...voter, lastFetchTimestamp: nowMs, lastCaughtUpTimestamp: nowMs }];
    const quorum = { leaderId: nodeId, leaderEpoch: epoch, highWatermark: offset, currentVoters };
    return {
      topics: topics.map(({ topicName, partitions }) => ({
        topicName,
        partitions: partitions.map(({ partitionIndex }) =>
          topicName === METADATA_TOPIC && partitionIndex === 0 && !controller.cluster
            ? { partitionIndex, ...quorum }
            : { partitionIndex, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION },
        ),
      })),
      nodes: [{ nodeId, listeners: [listener] }],
    };
  },
);

/** `kafka-cluster unregister` sends this for a broker that has gone for good. */
export const unregisterBroker = serve(UnregisterBroker, ({ brokerId }, _call, { controller, config }) => {
  const { cluster } = controller;
  if (!cluster) return rejectionOf(brokerId === config.nodeId ? stillRunning(brokerId) : notRegistered(brokerId));
  return cluster.decide((draft) => unregister(draft, brokerId)).then(() => SUCCESS, rejectionOf);
});

/** Version 0 can only say whether a downgrade is allowed. */
export const updateFeatures = serve(UpdateFeatures, async (request, call, { controller, config, layers }) => {
  const updates = request.featureUpdates.map((update) => {
    return call.version === 0 && update.allowDowngrade ? { ...update, upgradeType: UpgradeType.safeDowngrade } : update;
  });
  const { kraftVersion } = controller;
  const context = {
    nodeId: config.nodeId,
    kraftVersion,
    minInsyncReplicas: String(brokerValue('min.insync.replicas', layers)),
  };
  const result = await controller
    .changeAs(call, (image) => {
      const decision = decideUpdateFeatures(image, updates, context);
      return request.validateOnly ? { ...decision, records: [] } : decision;
    })
    .catch(rejectionOf);
  if (result.errorCode !== ErrorCode.NONE) return result;
  return { errorMessage: null, results: updates.map(({ feature }) => ({ feature, errorMessage: 'NONE' })) };
});

const ElectionType = { preferred: 0, unclean: 1 } as const;

type ElectRequest = RequestOf<typeof ElectLeaders>;
type Elect = (topic: TopicImage) => (index: number) => ApiResult;

function electAll({ topicPartitions }: ElectRequest, image: MetadataImage, elect: Elect) {
  const asked =
    topicPartitions ??
    [...image.topics.values()].map(({ name, partitions }) => ({ topic: name, partitions: [...partitions.keys()] }));
  // A partition that is named twice has one election.
  const outcomes = new Map<object, ApiResult>();
  const replicaElectionResults = asked.map(({ topic: name, partitions }) => {
    const topic = image.topics.get(name);
    const electOne = topic && elect(topic);
    const results = partitions.map((partitionId) => {
      const partition = topic?.partitions[partitionId];
      if (!partition || !electOne) {
        const errorMessage = topic ? `No such partition as ${name}-${partitionId}` : `No such topic as ${name}`;
        return { partitionId, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage };
      }
      const outcome = outcomes.get(partition) ?? electOne(partitionId);
      outcomes.set(partition, outcome);
      return { partitionId, ...outcome };
    });
    // A request for all partitions hears only of those that need an election.
    const isWanted = ({ errorCode }: ApiResult): boolean => !!topicPartitions || errorCode !== NOT_NEEDED.errorCode;
    return { topic: name, partitionResult: results.filter(isWanted) };
  });
  return { replicaElectionResults };
}

/** A partition's only replica is its preferred one, so no election can change anything. */
function onSingleNode(broker: BrokerContext, isPreferred: boolean): Elect {
  const errorCode = isPreferred ? ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE : ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE;
  return (topic) => {
    const partitions = lazy(() => describePartitions(broker, topic));
    return (index) =>
      partitions()[index]?.leaderId === -1 ? { errorCode, errorMessage: 'Its log is offline.' } : NOT_NEEDED;
  };
}

export const electLeaders = serve(ElectLeaders, (request, _call, broker) => {
  const { cluster, image } = broker.controller;
  const isPreferred = request.electionType === ElectionType.preferred;
  if (!cluster) return electAll(request, image, onSingleNode(broker, isPreferred));
  const reject = (outcome: ApiResult) => ({
    errorCode: outcome.errorCode,
    ...electAll(request, image, () => () => outcome),
  });
  if (!isPreferred && request.electionType !== ElectionType.unclean) {
    return reject({
      errorCode: ErrorCode.INVALID_REQUEST,
      errorMessage: `Unknown election type ${request.electionType}`,
    });
  }
  const elect = isPreferred ? electPreferred : electUncleanly;
  return cluster
    .decide((draft) => electAll(request, image, (topic) => (index) => elect(draft, topic, index)))
    .catch((error) => reject(rejectionOf(error)));
});

function alterAll(request: RequestOf<typeof AlterPartitionReassignments>, broker: BrokerContext, draft?: Draft) {
  const { allowReplicationFactorChange } = request;
  const placement = placementOn(broker);
  const seen = new Set<object>();
  const alter = (name: string, index: number, target: readonly number[] | null): void => {
    const topic = broker.controller.image.topics.get(name);
    const partition = topic?.partitions[index];
    if (!topic || !partition) {
      const missing = topic ? `partition ${name}:${index}` : `a topic named ${name}`;
      throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `Unable to find ${missing}.`);
    }
    if (target) checkAssignment(target, placement);
    if (!draft && !target) throw noReassignment();
    if (!draft) return;
    if (seen.has(partition)) throw new ApiError(ErrorCode.INVALID_REQUEST, `${name}:${index} is named twice.`);
    seen.add(partition);
    if (target) reassign(draft, topic, index, { target, mayResize: allowReplicationFactorChange });
    else cancelReassignment(draft, topic, index);
  };
  const responses = request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partitionIndex, replicas }) => {
      try {
        alter(name, partitionIndex, replicas);
        return { partitionIndex, errorMessage: null };
      } catch (error) {
        return { partitionIndex, ...rejectionOf(error) };
      }
    }),
  }));
  return { allowReplicationFactorChange, errorMessage: null, responses };
}

/** On a single node the only valid assignment is the present one. */
export const alterPartitionReassignments = serve(AlterPartitionReassignments, (request, _call, broker) => {
  const { cluster } = broker.controller;
  return cluster?.decide((draft) => alterAll(request, broker, draft)).catch(rejectionOf) ?? alterAll(request, broker);
});

/** As in Kafka, unknown topics are left out without an error. */
export const listPartitionReassignments = serve(ListPartitionReassignments, (request, _call, { controller }) => {
  const { topics: known } = controller.image;
  const asked =
    request.topics ??
    [...known.values()].map(({ name, partitions }) => ({ name, partitionIndexes: [...partitions.keys()] }));
  const topics = asked.flatMap(({ name, partitionIndexes }) => {
    const partitions = [...new Set(partitionIndexes)].flatMap((partitionIndex) => {
      const { replicas, adding, removing } = known.get(name)?.partitions[partitionIndex] ?? {};
      const addingReplicas = adding?.filter((id) => !removing?.includes(id));
      return adding || removing ? { partitionIndex, replicas, addingReplicas, removingReplicas: removing } : [];
    });
    return partitions.length > 0 ? { name, partitions } : [];
  });
  return { errorMessage: null, topics };
});
