// Each type of request, with the least that a user needs for it. `t` and `g` exist, and `gone` does not.

import type { Api, RequestBodyOf } from '../../src/protocol/api.ts';
import { AddOffsetsToTxn } from '../../src/protocol/messages/add-offsets-to-txn.ts';
import { AddPartitionsToTxn } from '../../src/protocol/messages/add-partitions-to-txn.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { AlterConfigs } from '../../src/protocol/messages/alter-configs.ts';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { AlterReplicaLogDirs } from '../../src/protocol/messages/alter-replica-log-dirs.ts';
import { AlterShareGroupOffsets } from '../../src/protocol/messages/alter-share-group-offsets.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { ConsumerGroupDescribe } from '../../src/protocol/messages/consumer-group-describe.ts';
import { ConsumerGroupHeartbeat } from '../../src/protocol/messages/consumer-group-heartbeat.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteAcls } from '../../src/protocol/messages/delete-acls.ts';
import { DeleteGroups } from '../../src/protocol/messages/delete-groups.ts';
import { DeleteRecords } from '../../src/protocol/messages/delete-records.ts';
import { DeleteShareGroupOffsets } from '../../src/protocol/messages/delete-share-group-offsets.ts';
import { DeleteShareGroupState } from '../../src/protocol/messages/delete-share-group-state.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeClientQuotas } from '../../src/protocol/messages/describe-client-quotas.ts';
import { DescribeCluster } from '../../src/protocol/messages/describe-cluster.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { DescribeGroups } from '../../src/protocol/messages/describe-groups.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { DescribeProducers } from '../../src/protocol/messages/describe-producers.ts';
import { DescribeQuorum } from '../../src/protocol/messages/describe-quorum.ts';
import { DescribeShareGroupOffsets } from '../../src/protocol/messages/describe-share-group-offsets.ts';
import { DescribeTopicPartitions } from '../../src/protocol/messages/describe-topic-partitions.ts';
import { DescribeTransactions } from '../../src/protocol/messages/describe-transactions.ts';
import { DescribeUserScramCredentials } from '../../src/protocol/messages/describe-user-scram-credentials.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import { EndTxn } from '../../src/protocol/messages/end-txn.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { Heartbeat } from '../../src/protocol/messages/heartbeat.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { InitializeShareGroupState } from '../../src/protocol/messages/initialize-share-group-state.ts';
import { JoinGroup } from '../../src/protocol/messages/join-group.ts';
import { LeaveGroup } from '../../src/protocol/messages/leave-group.ts';
import { ListConfigResources } from '../../src/protocol/messages/list-config-resources.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { ListPartitionReassignments } from '../../src/protocol/messages/list-partition-reassignments.ts';
import { ListTransactions } from '../../src/protocol/messages/list-transactions.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetDelete } from '../../src/protocol/messages/offset-delete.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { ReadShareGroupState } from '../../src/protocol/messages/read-share-group-state.ts';
import { ReadShareGroupStateSummary } from '../../src/protocol/messages/read-share-group-state-summary.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../src/protocol/messages/sasl-handshake.ts';
import { ShareAcknowledge } from '../../src/protocol/messages/share-acknowledge.ts';
import { ShareFetch } from '../../src/protocol/messages/share-fetch.ts';
import { ShareGroupDescribe } from '../../src/protocol/messages/share-group-describe.ts';
import { ShareGroupHeartbeat } from '../../src/protocol/messages/share-group-heartbeat.ts';
import { SyncGroup } from '../../src/protocol/messages/sync-group.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { UnregisterBroker } from '../../src/protocol/messages/unregister-broker.ts';
import { UpdateFeatures } from '../../src/protocol/messages/update-features.ts';
import { WriteShareGroupState } from '../../src/protocol/messages/write-share-group-state.ts';
import { WriteTxnMarkers } from '../../src/protocol/messages/write-txn-markers.ts';
import { Attribute } from '../../src/record/header.ts';
import { NO_TOPIC } from '../scenarios/harness/versions.ts';
import { batchOf } from '../support/wire-batches.ts';
import { aclOf, credentialFor } from './secured.ts';

export interface Producer {
  transactionalId: string;
  producerId: number;
  producerEpoch: number;
}

export interface World {
  /** By the topic's name. */
  ids: Record<'t' | 'written' | 'doomed', string>;
  /** Its transaction is open, with a record in `in-txn`. */
  open: Producer;
}

export interface RightsCase {
  readonly api: Api;
  readonly label: string;
  readonly needs: readonly string[];
  readonly body: (version: number) => object;
  readonly from?: number;
  readonly to?: number;
  /** Fields in which two correct brokers differ, or which other tests compare. */
  readonly hides?: readonly string[];
}

function ask<A extends Api>(
  api: A,
  label: string,
  needs: string,
  body: RequestBodyOf<A> | ((version: number) => RequestBodyOf<A>),
  more: Pick<RightsCase, 'from' | 'to' | 'hides'> = {},
): RightsCase {
  const bodyOf = typeof body === 'function' ? body : () => body;
  return { api, label, needs: needs.split(', ').filter(Boolean), body: bodyOf as RightsCase['body'], ...more };
}

const timeoutMs = 30_000;
const [TOPIC, BROKER, GROUP] = [2, 4, 32];
const ANY_ACL = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
const ofPrincipal = (principalFilter: string) => ({
  ...ANY_ACL,
  resourceNameFilter: null,
  hostFilter: null,
  principalFilter,
});

function topicCases({ ids }: World): RightsCase[] {
  const produce = (name: string, topicId: string, records: Buffer, transactionalId: string | null = null) => ({
    acks: -1,
    timeoutMs,
    transactionalId,
    topicData: [{ name, topicId, partitionData: [{ index: 0, records }] }],
  });
  const transactional = batchOf('a=1', 1000, {
    producerId: 77_777,
    producerEpoch: 0,
    baseSequence: 0,
    attributes: Attribute.transactional,
  });
  const fetch =
    (topic: string, topicId: string, replicaId = -1) =>
    (version: number) => ({
      ...(version < 15 ? { replicaId } : { replicaState: { replicaId, replicaEpoch: -1 } }),
      topics: [{ topic, topicId, partitions: [{ partition: 0, fetchOffset: 0, partitionMaxBytes: 1000 }] }],
    });
  const operations = { includeTopicAuthorizedOperations: true, includeClusterAuthorizedOperations: true };
  const metadata = (name: string) => ({ ...operations, topics: [{ name }], allowAutoTopicCreation: false });
  const creation = { name: 'new', numPartitions: 1, replicationFactor: 1 };
  const deletion = (name: string) => ({ timeoutMs, topicNames: [name], topics: [{ name }] });
  // biome-ignore format: a table
  return [
    ask(Produce, '', 'Write Topic written', produce('written', ids.written, batchOf('a=1'))),
    ask(Produce, 'to no topic', 'Write Topic gone', produce('gone', NO_TOPIC.id, batchOf('a=1'))),
    ask(Produce, 'in a transaction', 'Write Topic written, Write TransactionalId x', produce('written', ids.written, transactional, 'x')),
    ask(Fetch, '', 'Read Topic t', fetch('t', ids.t)),
    ask(Fetch, 'from no topic', 'Read Topic gone', fetch('gone', NO_TOPIC.id)),
    ask(Fetch, 'as a follower', 'ClusterAction Cluster', fetch('gone', NO_TOPIC.id, 5)),
    ask(ListOffsets, '', 'Describe Topic t', { replicaId: -1, topics: [{ name: 't', partitions: [{ partitionIndex: 0, timestamp: -1 }] }] }),
    ask(OffsetForLeaderEpoch, '', 'Describe Topic t', { topics: [{ topic: 't', partitions: [{ partition: 0, leaderEpoch: 0 }] }] }),
    ask(OffsetForLeaderEpoch, 'as a follower', 'ClusterAction Cluster', { topics: [{ topic: 't', partitions: [{ partition: 0, leaderEpoch: 0 }] }] }),
    ask(Metadata, '', 'Write Topic t, Describe Cluster', metadata('t')),
    ask(Metadata, 'of no topic', 'Describe Topic gone', metadata('gone'), { from: 4 }),
    ask(Metadata, 'of all topics', 'Describe Topic t', (version) => ({ topics: version === 0 ? [] : null })),
    ask(Metadata, 'by id', 'Describe Topic t', { topics: [{ name: null, topicId: ids.t }] }, { from: 12 }),
    ask(Metadata, 'that creates', 'Describe Topic auto*, Create Topic auto*', (version) => ({ topics: [{ name: `auto${version}` }] }), { from: 12 }),
    ask(Metadata, 'that creates anything', 'Describe Topic any*, Create Cluster', (version) => ({ topics: [{ name: `any${version}` }] }), { from: 12 }),
    ask(DescribeTopicPartitions, '', 'Read Topic t', { topics: [{ name: 't' }], responsePartitionLimit: 10 }),
    ask(DescribeTopicPartitions, 'of all topics', 'Describe Topic t', { topics: [], responsePartitionLimit: 10 }),
    ask(DescribeProducers, '', 'Read Topic t', { topics: [{ name: 't', partitionIndexes: [0] }, { name: 'no/name', partitionIndexes: [0] }] }),
    ask(DeleteRecords, '', 'Delete Topic t', { timeoutMs, topics: [{ name: 't', partitions: [{ partitionIndex: 0, offset: 0 }] }] }),
    ask(CreatePartitions, '', 'Alter Topic t', { timeoutMs, validateOnly: true, topics: [{ name: 't', count: 2, assignments: null }] }),
    ask(CreateTopics, '', 'Create Topic new, DescribeConfigs Topic new', { timeoutMs, validateOnly: true, topics: [creation] }, { hides: ['topicId', 'configs'] }),
    ask(CreateTopics, 'of any name', 'Create Cluster', { timeoutMs, validateOnly: true, topics: [creation] }, { hides: ['topicId'] }),
    ask(DeleteTopics, 'of no topic', 'Describe Topic gone', deletion('gone')),
    ask(DeleteTopics, 'that is only described', 'Describe Topic t', deletion('t')),
    ask(DeleteTopics, 'by id, that is only described', 'Describe Topic t', { timeoutMs, topics: [{ name: null, topicId: ids.t }] }, { from: 6 }),
    ask(DeleteTopics, 'of any name', 'Delete Cluster', deletion('gone')),
    ask(DeleteTopics, '', 'Delete Topic doomed', deletion('doomed'), { from: 6 }),
  ];
}

function groupCases({ ids }: World): RightsCase[] {
  const member = { groupId: 'g', generationId: 1, memberId: 'stranger' };
  const protocols = [{ name: 'range', metadata: Buffer.of() }];
  const topic = { name: 't', topicId: ids.t };
  const offsets = (topics: { name: string; topicId: string; partitionIndexes: number[] }[] | null) => ({
    groupId: 'g',
    topics,
    groups: [{ groupId: 'g', topics }],
  });
  const joining = { groupId: 'joined', memberId: 'm', rebalanceTimeoutMs: 30_000, topicPartitions: [] };
  // biome-ignore format: a table
  return [
    ask(FindCoordinator, 'of a group', 'Describe Group g', { key: 'g', coordinatorKeys: ['g', 'other'] }),
    ask(FindCoordinator, 'of a transaction', 'Describe TransactionalId x', { keyType: 1, key: 'x', coordinatorKeys: ['x'] }, { from: 1 }),
    ask(JoinGroup, '', 'Read Group g', { ...member, sessionTimeoutMs: 30_000, protocolType: 'consumer', protocols }, { hides: ['memberId'] }),
    ask(SyncGroup, '', 'Read Group g', { ...member, protocolType: 'consumer', protocolName: 'range' }),
    ask(Heartbeat, '', 'Read Group g', member),
    ask(LeaveGroup, '', 'Read Group g', { ...member, members: [{ memberId: 'stranger' }] }),
    ask(OffsetCommit, '', 'Read Group g, Read Topic t', { groupId: 'g', topics: [{ ...topic, partitions: [{ partitionIndex: 0, committedOffset: 1 }] }] }),
    ask(OffsetFetch, '', 'Describe Group g, Describe Topic t', offsets([{ ...topic, partitionIndexes: [0] }])),
    ask(OffsetFetch, 'of all topics', 'Describe Group g, Describe Topic t', offsets(null), { from: 2 }),
    ask(OffsetDelete, '', 'Delete Group g, Read Topic written', { groupId: 'g', topics: [{ name: 'written', partitions: [{ partitionIndex: 0 }] }] }),
    ask(DescribeGroups, '', 'Read Group g', { groups: ['g', 'other'], includeAuthorizedOperations: true }),
    ask(ListGroups, '', 'Describe Group g', {}),
    ask(ListGroups, 'of all groups', 'Describe Cluster', {}, { to: 3 }),
    ask(DeleteGroups, '', 'Delete Group gone', { groupsNames: ['gone', 'g'] }),
    ask(ConsumerGroupHeartbeat, '', 'Read Group joined, Describe Topic t', { ...joining, subscribedTopicNames: ['t'] }, { hides: ['memberEpoch', 'assignment'] }),
    ask(ConsumerGroupDescribe, '', 'Describe Group modern, Describe Topic t', { groupIds: ['modern'], includeAuthorizedOperations: true }, { hides: ['groupEpoch', 'assignmentEpoch', 'memberEpoch'] }),
  ];
}

/** The share group `shared` has a member with `t`, and `idle` has only an offset in it. */
function shareCases({ ids }: World): RightsCase[] {
  const inT = (fields: object) => [
    { topicName: 't', topicId: ids.t, partitions: [{ partition: 0, partitionIndex: 0, ...fields }] },
  ];
  const member = { groupId: 'shared', memberId: 'm' };
  const starts = (topics: { topicName: string; partitions: number[] }[] | null) => ({
    groups: [{ groupId: 'idle', topics }],
  });
  const states = [
    InitializeShareGroupState,
    ReadShareGroupState,
    WriteShareGroupState,
    ReadShareGroupStateSummary,
    DeleteShareGroupState,
  ];
  // biome-ignore format: a table
  return [
    ask(FindCoordinator, 'of a share state', 'ClusterAction Cluster', { keyType: 2, coordinatorKeys: [`shared:${NO_TOPIC.id}:0`] }, { from: 6 }),
    ask(ShareGroupHeartbeat, '', 'Read Group shared, Describe Topic t', { ...member, subscribedTopicNames: ['t'] }, { hides: ['memberEpoch', 'assignment'] }),
    ask(ShareGroupDescribe, '', 'Describe Group shared, Describe Topic t', { groupIds: ['shared'], includeAuthorizedOperations: true }, { hides: ['groupEpoch', 'assignmentEpoch', 'members'] }),
    ask(ShareFetch, '', 'Read Group shared, Read Topic t', { ...member, topics: inT({}) }),
    ask(ShareAcknowledge, '', 'Read Group shared', { ...member, memberId: 'stranger', shareSessionEpoch: 1 }),
    ask(DescribeShareGroupOffsets, '', 'Describe Group idle, Describe Topic t', starts([{ topicName: 't', partitions: [0] }])),
    ask(DescribeShareGroupOffsets, 'of all topics', 'Describe Group idle, Describe Topic t', starts(null)),
    // Kafka tells the topic's id also to a user who may not describe it.
    ask(AlterShareGroupOffsets, '', 'Read Group idle, Read Topic t', { groupId: 'idle', topics: inT({ startOffset: 0 }) }, { hides: ['topicId'] }),
    ask(DeleteShareGroupOffsets, '', 'Delete Group idle, Read Topic written', { groupId: 'idle', topics: [{ topicName: 'written' }] }),
    ...states.map((api) => ask(api, '', 'ClusterAction Cluster', { groupId: 'idle', topics: inT({ partition: 7 }) })),
  ];
}

function transactionCases({ open, ids: topicIds }: World): RightsCase[] {
  // No producer has this id, so a request that is allowed fails for that, and changes nothing.
  const producer = { transactionalId: 'x', producerId: 77_777, producerEpoch: 0 };
  const topics = [{ name: 't', partitions: [0] }];
  const fresh = { transactionTimeoutMs: 60_000, producerId: -1, producerEpoch: -1 };
  const ids = { hides: ['producerId'] };
  const added = { v3AndBelowTransactionalId: 'x', v3AndBelowProducerId: 77_777, v3AndBelowTopics: topics };
  // biome-ignore format: a table
  return [
    ask(InitProducerId, 'by a writer', 'Write Topic t', { ...fresh, transactionalId: null }, ids),
    ask(InitProducerId, 'on the cluster', 'IdempotentWrite Cluster', { ...fresh, transactionalId: null }, ids),
    ask(InitProducerId, 'for transactions', 'Write TransactionalId init*', (version) => ({ ...fresh, transactionalId: `init${version}` }), ids),
    ask(AddPartitionsToTxn, '', 'Write TransactionalId x, Write Topic t', added, { to: 3 }),
    ask(AddPartitionsToTxn, 'as a broker', 'ClusterAction Cluster', { transactions: [{ ...producer, topics }] }, { from: 4 }),
    ask(AddOffsetsToTxn, '', 'Write TransactionalId x, Read Group g', { ...producer, groupId: 'g' }),
    ask(TxnOffsetCommit, '', 'Write TransactionalId open, Read Group g, Read Topic t', { ...open, groupId: 'g', topics: [{ name: 't', topicId: topicIds.t, partitions: [{ partitionIndex: 0, committedOffset: 1 }] }] }),
    ask(EndTxn, '', 'Write TransactionalId x', { ...producer, committed: true }),
    ...['Alter Cluster', 'ClusterAction Cluster'].map((needs) =>
      ask(WriteTxnMarkers, `with ${needs}`, needs, { markers: [{ producerId: 77_777, topics: [{ name: 'gone', partitionIndexes: [0] }] }] })),
    ask(DescribeTransactions, '', 'Describe TransactionalId open, Describe Topic in-txn', { transactionalIds: ['open'] }, ids),
    ask(ListTransactions, '', 'Describe TransactionalId open', {}, ids),
  ];
}

function clusterCases(): RightsCase[] {
  const resource = (resourceType: number, resourceName: string, name: string) => ({
    validateOnly: true,
    resources: [{ resourceType, resourceName, configurationKeys: [name], configs: [{ name, value: '5000' }] }],
  });
  const [ofTopic, ofBroker] = [resource(TOPIC, 't', 'retention.ms'), resource(BROKER, '1', 'log.cleaner.backoff.ms')];
  const ofGroup = resource(GROUP, 'g', 'share.heartbeat.interval.ms');
  const quorum = { topics: [{ topicName: '__cluster_metadata', partitions: [{ partitionIndex: 0 }] }] };
  // biome-ignore format: a table
  return [
    ask(ApiVersions, '', '', { clientSoftwareName: 'test', clientSoftwareVersion: '1' }, { hides: ['apiKeys', 'supportedFeatures', 'finalizedFeatures', 'finalizedFeaturesEpoch'] }),
    ask(SaslHandshake, '', '', { mechanism: 'PLAIN' }),
    ask(SaslAuthenticate, '', '', {}),
    ask(DescribeCluster, '', 'Alter Cluster', { includeClusterAuthorizedOperations: true }),
    ask(DescribeConfigs, 'of a topic', 'DescribeConfigs Topic t', ofTopic),
    ask(DescribeConfigs, 'of the broker', 'DescribeConfigs Cluster', ofBroker),
    ...[AlterConfigs, IncrementalAlterConfigs].flatMap((api) => [
      ask(api, 'of a topic', 'AlterConfigs Topic t', ofTopic),
      ask(api, 'of the broker', 'AlterConfigs Cluster', ofBroker),
    ]),
    ask(DescribeConfigs, 'of a group', 'DescribeConfigs Group g', ofGroup),
    ask(IncrementalAlterConfigs, 'of a group', 'AlterConfigs Group g', ofGroup),
    ask(ListConfigResources, '', 'DescribeConfigs Cluster', { resourceTypes: [BROKER] }, { from: 1 }),
    ask(DescribeLogDirs, '', 'Describe Cluster', { topics: [] }, { hides: ['totalBytes', 'usableBytes'] }),
    ask(AlterReplicaLogDirs, '', 'Alter Cluster', { dirs: [{ path: '/none', topics: [{ name: 't', partitions: [0] }] }] }),
    ask(DescribeQuorum, '', 'Describe Cluster', quorum, { hides: ['leaderEpoch', 'highWatermark', 'currentVoters', 'listeners'] }),
    ask(ElectLeaders, '', 'Alter Cluster', { timeoutMs, topicPartitions: [{ topic: 't', partitions: [0] }] }),
    ask(AlterPartitionReassignments, '', 'Alter Cluster', { topics: [{ name: 't', partitions: [{ partitionIndex: 0, replicas: null }] }] }),
    ask(UpdateFeatures, '', 'Alter Cluster', { featureUpdates: [{ feature: 'group.version', maxVersionLevel: 1 }] }),
    ask(UnregisterBroker, '', 'Alter Cluster', { brokerId: 99 }),
    ask(ListPartitionReassignments, '', 'Describe Cluster', { topics: [{ name: 't', partitionIndexes: [0] }] }),
    ask(DescribeClientQuotas, '', 'DescribeConfigs Cluster', { components: [] }),
    ask(AlterClientQuotas, '', 'AlterConfigs Cluster', { validateOnly: true, entries: [{ entity: [{ entityType: 'user', entityName: 'x' }], ops: [{ key: 'producer_byte_rate', value: 1000 }] }] }),
    ask(CreateAcls, '', 'Alter Cluster', { creations: [aclOf('made', 'Read Topic t')] }),
    ask(DescribeAcls, '', 'Describe Cluster', ofPrincipal('User:fixed')),
    ask(DeleteAcls, '', 'Alter Cluster', { filters: [ofPrincipal('User:made')] }),
    ask(AlterUserScramCredentials, '', 'Alter Cluster', { upsertions: [credentialFor('made', 'SCRAM-SHA-256')] }),
    ask(DescribeUserScramCredentials, '', 'Describe Cluster', { users: [{ name: 'carol' }, { name: 'gone' }] }),
  ];
}

export function rightsCases(world: World): RightsCase[] {
  return [
    ...topicCases(world),
    ...groupCases(world),
    ...shareCases(world),
    ...transactionCases(world),
    ...clusterCases(),
  ];
}
