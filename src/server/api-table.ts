import { guarded } from './access/rules.ts';
import type { ApiHandler } from './api-handler.ts';
import { alterConfigs } from './apis/alter-configs.ts';
import { alterPartitionReassignments } from './apis/alter-partition-reassignments.ts';
import { apiVersions } from './apis/api-versions.ts';
import { createPartitions } from './apis/create-partitions.ts';
import { createTopics } from './apis/create-topics.ts';
import { deleteRecords } from './apis/delete-records.ts';
import { deleteTopics } from './apis/delete-topics.ts';
import { describeCluster } from './apis/describe-cluster.ts';
import { describeConfigs } from './apis/describe-configs.ts';
import { describeLogDirs } from './apis/describe-log-dirs.ts';
import { describeQuorum } from './apis/describe-quorum.ts';
import { describeTopicPartitions } from './apis/describe-topic-partitions.ts';
import { electLeaders } from './apis/elect-leaders.ts';
import { fetch } from './apis/fetch.ts';
import { fetchSpan } from './apis/fetch-span.ts';
import { findCoordinator } from './apis/find-coordinator.ts';
import { incrementalAlterConfigs } from './apis/incremental-alter-configs.ts';
import { initProducerId } from './apis/init-producer-id.ts';
import { listConfigResources } from './apis/list-config-resources.ts';
import { listOffsets } from './apis/list-offsets.ts';
import { listPartitionReassignments } from './apis/list-partition-reassignments.ts';
import { acceptLoss, describeLosses } from './apis/losses.ts';
import { metadata } from './apis/metadata.ts';
import { offsetForLeaderEpoch } from './apis/offset-for-leader-epoch.ts';
import { produce } from './apis/produce.ts';
import { unregisterBroker } from './apis/unregister-broker.ts';
import { GROUP_HANDLERS } from './group-apis.ts';
import { SECURITY_HANDLERS } from './security-apis.ts';
import { TRANSACTION_HANDLERS } from './transaction-apis.ts';

const HANDLERS: readonly ApiHandler[] = [
  alterConfigs,
  alterPartitionReassignments,
  createPartitions,
  createTopics,
  deleteRecords,
  deleteTopics,
  describeCluster,
  describeConfigs,
  describeLogDirs,
  describeQuorum,
  describeTopicPartitions,
  electLeaders,
  fetch,
  findCoordinator,
  incrementalAlterConfigs,
  initProducerId,
  listConfigResources,
  listOffsets,
  listPartitionReassignments,
  metadata,
  offsetForLeaderEpoch,
  produce,
  unregisterBroker,
  ...GROUP_HANDLERS,
  ...TRANSACTION_HANDLERS,
  ...SECURITY_HANDLERS,
];

const OWN_HANDLERS: readonly ApiHandler[] = [acceptLoss, describeLosses, fetchSpan];

/** Every request type that is served, by its key. ApiVersions advertises exactly those that are Kafka's. */
export const API_TABLE: ReadonlyMap<number, ApiHandler> = new Map(
  [...HANDLERS, ...OWN_HANDLERS, apiVersions(HANDLERS.map(({ api }) => api))].map((handler) => [
    handler.api.key,
    guarded(handler),
  ]),
);
