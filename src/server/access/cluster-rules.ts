import { ResourceType } from '../../metadata/records.ts';
import type { Rights } from '../../security/authorizer.ts';
import type * as backupApis from '../apis/backup.ts';
import type * as budgetApis from '../apis/budget.ts';
import type * as clusterApis from '../apis/cluster.ts';
import type * as configsApis from '../apis/configs.ts';
import type { Resource } from '../apis/configs.ts';
import type * as mirrorsApis from '../apis/mirrors.ts';
import type * as positionsApis from '../apis/positions.ts';
import type { REPAIR_HANDLERS } from '../apis/repair.ts';
import type * as reportsApis from '../apis/reports.ts';
import type * as securityApis from '../apis/security.ts';
import { ANYONE, DENIED, IN_HANDLER, onCluster, type RulesFor, split } from './rule.ts';

const NO_BACKUP = {
  ...DENIED.Cluster,
  errorMessage: "A backup has the users' credentials and the ACLs, so it needs ClusterAction on the cluster.",
};

/** Configs that are not a topic's or a group's are the cluster's. */
function splitResources<R extends Resource>(
  resources: readonly R[],
  operation: 'DescribeConfigs' | 'AlterConfigs',
  rights: Rights,
) {
  const typeOf = ({ resourceType }: Resource) =>
    resourceType === ResourceType.topic ? 'Topic' : resourceType === ResourceType.group ? 'Group' : 'Cluster';
  const [allowed, denied] = split(resources, (resource) => {
    const type = typeOf(resource);
    return rights.allows(operation, type, type === 'Cluster' ? undefined : resource.resourceName);
  });
  const rejected = denied.map((resource) => {
    return { resourceType: resource.resourceType, resourceName: resource.resourceName, ...DENIED[typeOf(resource)] };
  });
  return { allowed, rejected };
}

export const CLUSTER_RULES: RulesFor<
  typeof clusterApis &
    typeof configsApis & { repair: (typeof REPAIR_HANDLERS)[number] } & typeof securityApis &
    typeof positionsApis &
    typeof mirrorsApis &
    typeof budgetApis &
    typeof reportsApis &
    typeof backupApis
> = {
  SaslHandshake: ANYONE,
  SaslAuthenticate: ANYONE,
  DescribeCluster: IN_HANDLER,

  DescribeConfigs: async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'DescribeConfigs', rights);
    const { results = [] } = await proceed({ ...request, resources: allowed });
    return { results: [...results, ...rejected] };
  },
  AlterConfigs: async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'AlterConfigs', rights);
    const { responses = [] } = await proceed({ ...request, resources: allowed });
    return { responses: [...responses, ...rejected] };
  },
  IncrementalAlterConfigs: async (request, { rights, proceed }) => {
    const { allowed, rejected } = splitResources(request.resources, 'AlterConfigs', rights);
    const { responses = [] } = await proceed({ ...request, resources: allowed });
    return { responses: [...responses, ...rejected] };
  },
  ListConfigResources: onCluster('DescribeConfigs', () => DENIED.Cluster),

  DescribeQuorum: onCluster('Describe', () => DENIED.Cluster),
  ReadPositions: onCluster('ClusterAction', () => DENIED.Cluster),
  AskBroker: onCluster('ClusterAction', () => DENIED.Cluster),
  FetchSpan: onCluster('ClusterAction', () => DENIED.Cluster),
  TrimLogs: onCluster('ClusterAction', () => DENIED.Cluster),
  DescribeMirroredLogs: onCluster('ClusterAction', () => DENIED.Cluster),
  CommitMirroredOffsets: onCluster('ClusterAction', () => DENIED.Cluster),
  DescribeMirrors: onCluster('Describe', () => DENIED.Cluster),
  PutMirror: onCluster('Alter', () => DENIED.Cluster),
  StopMirror: onCluster('Alter', () => DENIED.Cluster),
  CutLogs: onCluster('ClusterAction', () => NO_BACKUP),
  CheckCut: onCluster('ClusterAction', () => NO_BACKUP),
  ReadMetadata: onCluster('ClusterAction', () => NO_BACKUP),
  NoteBackup: onCluster('ClusterAction', () => NO_BACKUP),
  DescribeLosses: onCluster('Describe', () => DENIED.Cluster),
  AcceptLoss: onCluster('Alter', () => DENIED.Cluster),
  UnregisterBroker: onCluster('Alter', () => DENIED.Cluster),
  UpdateFeatures: onCluster('Alter', () => DENIED.Cluster),
  ElectLeaders: onCluster('Alter', ({ topicPartitions }) => ({
    ...DENIED.Cluster,
    replicaElectionResults: topicPartitions?.map(({ topic, partitions }) => ({
      topic,
      partitionResult: partitions.map((partitionId) => ({ partitionId, ...DENIED.Cluster })),
    })),
  })),
  AlterPartitionReassignments: onCluster('Alter', ({ topics }) => ({
    ...DENIED.Cluster,
    responses: topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, ...DENIED.Cluster })),
    })),
  })),
  ListPartitionReassignments: onCluster('Describe', ({ topics }) => ({
    ...DENIED.Cluster,
    topics: topics?.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex })),
    })),
  })),

  DescribeClientQuotas: onCluster('DescribeConfigs', () => ({
    ...DENIED.Cluster,
    entries: null,
  })),
  AlterClientQuotas: onCluster('AlterConfigs', ({ entries }) => ({
    entries: entries.map(({ entity }) => ({ entity, ...DENIED.Cluster })),
  })),

  DescribeAcls: onCluster('Describe', () => DENIED.Cluster),
  CreateAcls: onCluster('Alter', ({ creations }) => ({ results: creations.map(() => DENIED.Cluster) })),
  DeleteAcls: onCluster('Alter', ({ filters }) => ({ filterResults: filters.map(() => DENIED.Cluster) })),
  DescribeUserScramCredentials: onCluster('Describe', ({ users }) => ({
    ...DENIED.Cluster,
    results: users?.map(() => DENIED.Cluster),
  })),
  AlterUserScramCredentials: onCluster('Alter', ({ deletions, upsertions }) => {
    const users = new Set([...deletions, ...upsertions].map(({ name }) => name));
    return { results: [...users].sort().map((user) => ({ user, ...DENIED.Cluster })) };
  }),
};
