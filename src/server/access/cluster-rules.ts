import { ResourceType } from '../../metadata/records.ts';
import { AlterClientQuotas } from '../../protocol/messages/alter-client-quotas.ts';
import { AlterConfigs } from '../../protocol/messages/alter-configs.ts';
import { AlterPartitionReassignments } from '../../protocol/messages/alter-partition-reassignments.ts';
import { AlterUserScramCredentials } from '../../protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../protocol/messages/create-acls.ts';
import { DeleteAcls } from '../../protocol/messages/delete-acls.ts';
import { DescribeAcls } from '../../protocol/messages/describe-acls.ts';
import { DescribeClientQuotas } from '../../protocol/messages/describe-client-quotas.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { DescribeLogDirs } from '../../protocol/messages/describe-log-dirs.ts';
import { DescribeQuorum } from '../../protocol/messages/describe-quorum.ts';
import { DescribeUserScramCredentials } from '../../protocol/messages/describe-user-scram-credentials.ts';
import { ElectLeaders } from '../../protocol/messages/elect-leaders.ts';
import { IncrementalAlterConfigs } from '../../protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../protocol/messages/list-config-resources.ts';
import { ListPartitionReassignments } from '../../protocol/messages/list-partition-reassignments.ts';
import { UnregisterBroker } from '../../protocol/messages/unregister-broker.ts';
import { AcceptLoss, DescribeLosses, FetchSpan } from '../../protocol/own-messages.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { Resource } from '../apis/configs.ts';
import { ANYONE, DENIED, guard, IN_HANDLER, onCluster, split } from './rule.ts';

const GROUP_CONFIGS = 32;

/** Configs that are not a topic's or a group's are the cluster's. */
function splitResources<R extends Resource>(
  resources: readonly R[],
  operation: 'DescribeConfigs' | 'AlterConfigs',
  rights: Rights,
) {
  const typeOf = ({ resourceType }: Resource) =>
    resourceType === ResourceType.topic ? 'Topic' : resourceType === GROUP_CONFIGS ? 'Group' : 'Cluster';
  const [allowed, denied] = split(resources, (resource) => {
    const type = typeOf(resource);
    return rights.allows(operation, type, type === 'Cluster' ? undefined : resource.resourceName);
  });
  const rejected = denied.map((resource) => {
    return { resourceType: resource.resourceType, resourceName: resource.resourceName, ...DENIED[typeOf(resource)] };
  });
  return { allowed, rejected };
}

export const CLUSTER_RULES = {
  ApiVersions: ANYONE,
  SaslHandshake: ANYONE,
  SaslAuthenticate: ANYONE,
  DescribeCluster: IN_HANDLER,

  DescribeConfigs: guard(DescribeConfigs, async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'DescribeConfigs', rights);
    const { results = [] } = await proceed({ ...request, resources: allowed });
    return { results: [...results, ...rejected] };
  }),
  AlterConfigs: guard(AlterConfigs, async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'AlterConfigs', rights);
    const { responses = [] } = await proceed({ ...request, resources: allowed });
    return { responses: [...responses, ...rejected] };
  }),
  IncrementalAlterConfigs: guard(IncrementalAlterConfigs, async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'AlterConfigs', rights);
    const { responses = [] } = await proceed({ ...request, resources: allowed });
    return { responses: [...responses, ...rejected] };
  }),
  ListConfigResources: onCluster(ListConfigResources, 'DescribeConfigs', () => DENIED.Cluster),

  DescribeLogDirs: onCluster(DescribeLogDirs, 'Describe', () => DENIED.Cluster),
  DescribeQuorum: onCluster(DescribeQuorum, 'Describe', () => DENIED.Cluster),
  FetchSpan: onCluster(FetchSpan, 'ClusterAction', () => DENIED.Cluster),
  DescribeLosses: onCluster(DescribeLosses, 'Describe', () => DENIED.Cluster),
  AcceptLoss: onCluster(AcceptLoss, 'Alter', () => DENIED.Cluster),
  UnregisterBroker: onCluster(UnregisterBroker, 'Alter', () => DENIED.Cluster),
  ElectLeaders: onCluster(ElectLeaders, 'Alter', ({ topicPartitions }) => ({
    ...DENIED.Cluster,
    replicaElectionResults: topicPartitions?.map(({ topic, partitions }) => ({
      topic,
      partitionResult: partitions.map((partitionId) => ({ partitionId, ...DENIED.Cluster })),
    })),
  })),
  AlterPartitionReassignments: onCluster(AlterPartitionReassignments, 'Alter', ({ topics }) => ({
    ...DENIED.Cluster,
    responses: topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, ...DENIED.Cluster })),
    })),
  })),
  ListPartitionReassignments: onCluster(ListPartitionReassignments, 'Describe', ({ topics }) => ({
    ...DENIED.Cluster,
    topics: topics?.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex })),
    })),
  })),

  DescribeClientQuotas: onCluster(DescribeClientQuotas, 'DescribeConfigs', () => ({
    ...DENIED.Cluster,
    entries: null,
  })),
  AlterClientQuotas: onCluster(AlterClientQuotas, 'AlterConfigs', ({ entries }) => ({
    entries: entries.map(({ entity }) => ({ entity, ...DENIED.Cluster })),
  })),

  DescribeAcls: onCluster(DescribeAcls, 'Describe', () => DENIED.Cluster),
  CreateAcls: onCluster(CreateAcls, 'Alter', ({ creations }) => ({ results: creations.map(() => DENIED.Cluster) })),
  DeleteAcls: onCluster(DeleteAcls, 'Alter', ({ filters }) => ({ filterResults: filters.map(() => DENIED.Cluster) })),
  DescribeUserScramCredentials: onCluster(DescribeUserScramCredentials, 'Describe', ({ users }) => ({
    ...DENIED.Cluster,
    results: users?.map(() => DENIED.Cluster),
  })),
  AlterUserScramCredentials: onCluster(AlterUserScramCredentials, 'Alter', ({ deletions, upsertions }) => {
    const users = new Set([...deletions, ...upsertions].map(({ name }) => name));
    return { results: [...users].sort().map((user) => ({ user, ...DENIED.Cluster })) };
  }),
} as const;
