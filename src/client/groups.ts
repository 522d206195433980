import type { OutboundConnection } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { decode, encodeAfter } from '../protocol/codec.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../protocol/member-records.ts';
import { ConsumerGroupDescribe } from '../protocol/messages/consumer-group-describe.ts';
import { DescribeGroups } from '../protocol/messages/describe-groups.ts';
import { ListGroups } from '../protocol/messages/list-groups.ts';
import { OffsetCommit } from '../protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../protocol/messages/offset-fetch.ts';
import { Reader } from '../protocol/reader.ts';
import { accepted, ask, type Cluster } from './cluster.ts';
import { byTopic, flatten, inOrder, nameOf, type TopicPartition } from './leaders.ts';

export type GroupListing = ResponseBodyOf<typeof ListGroups>['groups'][number];

export interface MemberDescription {
  memberId: string;
  instanceId: string | null;
  clientId: string;
  clientHost: string;
  assignment: TopicPartition[];
  /** These three fields exist only in a group that uses the consumer protocol of KIP-848. */
  target?: TopicPartition[];
  epoch?: number;
  isUpgraded?: boolean | undefined;
}

interface GroupFacts {
  /** The state is `Dead` if there is no such group. */
  state: string;
  assignor: string;
  members: MemberDescription[];
  epoch?: number;
  targetEpoch?: number;
}

export interface GroupDescription extends GroupFacts {
  groupId: string;
  coordinator: Address & { nodeId: number };
}

/** Lists the groups of every type on every broker, in the order of their names. */
export async function listGroups(cluster: Cluster): Promise<GroupListing[]> {
  const listOn = (nodeId: number) => cluster.onBroker(nodeId, ask('list groups', ListGroups, {}));
  const lists = await Promise.all([...cluster.brokers.keys()].map(listOn));
  const byId = new Map(lists.flatMap(({ groups }) => groups).map((group) => [group.groupId, group]));
  return [...byId.values()].sort((a, b) => (a.groupId < b.groupId ? -1 : 1));
}

export function isConsumerGroup({ protocolType }: { protocolType: string }): boolean {
  return protocolType === 'consumer' || protocolType === '';
}

async function describeConsumerProtocol(
  connection: OutboundConnection,
  groupId: string,
): Promise<GroupFacts | undefined> {
  if (connection.versionOf(ConsumerGroupDescribe) < 0) return undefined;
  const [response] = (await connection.call(ConsumerGroupDescribe, { groupIds: [groupId] })).groups;
  const errorCode = response?.errorCode;
  if (errorCode === ErrorCode.GROUP_ID_NOT_FOUND || errorCode === ErrorCode.UNSUPPORTED_VERSION) return undefined;
  const group = accepted(`describe the group ${groupId}`, response);
  const listed = ({ topicPartitions }: (typeof group.members)[number]['assignment']): TopicPartition[] =>
    topicPartitions.flatMap(({ topicName, partitions }) =>
      partitions.map((partition) => ({ topic: topicName, partition })),
    );
  const members = group.members.map((member) => ({
    ...member,
    assignment: listed(member.assignment),
    target: listed(member.targetAssignment),
    epoch: member.memberEpoch,
    isUpgraded: member.memberType < 0 ? undefined : member.memberType === 1,
  }));
  const { groupState, assignorName, groupEpoch, assignmentEpoch } = group;
  return { state: groupState, assignor: assignorName, members, epoch: groupEpoch, targetEpoch: assignmentEpoch };
}

async function describeClassic(connection: OutboundConnection, groupId: string): Promise<GroupFacts> {
  const [response] = (await connection.call(DescribeGroups, { groups: [groupId] })).groups;
  if (response?.errorCode === ErrorCode.GROUP_ID_NOT_FOUND) return { state: 'Dead', assignor: '', members: [] };
  const group = accepted(`describe the group ${groupId}`, response);
  if (!isConsumerGroup(group)) {
    const message = `The group ${groupId} is of the kind "${group.protocolType}", not of consumers. Use that kind's tool.`;
    throw new KlammError('KLAMM_NOT_A_CONSUMER_GROUP', message);
  }
  const members = group.members.map((member) => ({
    ...member,
    instanceId: member.groupInstanceId,
    assignment: decodeAssignment(member.memberAssignment),
  }));
  return { state: group.groupState, assignor: group.protocolData, members };
}

/** To the requests about consumer groups, a share group does not exist. */
async function rejectShareGroup(connection: OutboundConnection, groupId: string): Promise<void> {
  const { groups } = await connection.call(ListGroups, {});
  if (!groups.some((group) => group.groupId === groupId && group.protocolType === 'share')) return;
  const message = `${groupId} is a share group, and not a consumer group. Use klamm share-groups.`;
  throw new KlammError('KLAMM_NOT_A_CONSUMER_GROUP', message);
}

export function describeGroup(cluster: Cluster, groupId: string): Promise<GroupDescription> {
  return cluster.onCoordinator(groupId, async (connection, nodeId) => {
    const facts = (await describeConsumerProtocol(connection, groupId)) ?? (await describeClassic(connection, groupId));
    if (facts.state === 'Dead') await rejectShareGroup(connection, groupId);
    return { ...facts, groupId, coordinator: { ...connection.address, nodeId } };
  });
}

// Consumers in a classic group send each other these messages as opaque bytes. Each message opens with its version
// (2 bytes), and later versions only add fields at the end, so every version can be read as the first.

export function encodeSubscription(topics: readonly string[]): Buffer {
  return encodeAfter(0, ConsumerProtocolSubscription, 0, { topics });
}

export function decodeSubscription(bytes: Buffer): string[] {
  return bytes.length === 0 ? [] : decode(ConsumerProtocolSubscription, 0, new Reader(bytes, 2)).topics;
}

export function encodeAssignment(assignment: readonly TopicPartition[]): Buffer {
  const topics = byTopic(assignment, ({ partition }) => partition);
  const assignedPartitions = topics.map(({ name, partitions }) => ({ topic: name, partitions }));
  return encodeAfter(0, ConsumerProtocolAssignment, 0, { assignedPartitions });
}

export function decodeAssignment(bytes: Buffer): TopicPartition[] {
  if (bytes.length === 0) return [];
  const { assignedPartitions } = decode(ConsumerProtocolAssignment, 0, new Reader(bytes, 2));
  return assignedPartitions.flatMap(({ topic, partitions }) => partitions.map((partition) => ({ topic, partition })));
}

export interface GroupOffset extends TopicPartition {
  readonly offset: number;
  readonly metadata?: string;
  readonly leaderEpoch?: number;
}

/** Identifies who commits. A commit without a member succeeds only if the group is empty. */
export interface Committer {
  groupId: string;
  memberId?: string;
  generationId?: number;
  groupInstanceId?: string | null;
}

/** `requireStable` waits for offsets that an open transaction is about to replace. */
export function committedOffsets(cluster: Cluster, groupId: string, requireStable = false): Promise<GroupOffset[]> {
  return cluster.onCoordinator(groupId, async (connection) => {
    const what = `read the offsets of group ${groupId}`;
    const { topics } = accepted(what, await connection.call(OffsetFetch, { groupId, topics: null, requireStable }));
    return flatten(topics)
      .map((entry) => accepted(what, entry))
      .filter(({ committedOffset }) => committedOffset >= 0)
      .map(({ topic, partition, committedOffset, metadata, committedLeaderEpoch }) => ({
        topic,
        partition,
        offset: committedOffset,
        metadata: metadata ?? '',
        leaderEpoch: committedLeaderEpoch,
      }))
      .sort(inOrder);
  });
}

/** The coordinator stores the offsets in one batch, so after a crash either all of them are there or none. */
export function commitOffsets(cluster: Cluster, committer: Committer, offsets: readonly GroupOffset[]): Promise<void> {
  const { groupId, memberId, generationId, groupInstanceId } = committer;
  const topics = byTopic(offsets, ({ partition, offset, metadata = '' }) => ({
    partitionIndex: partition,
    committedOffset: offset,
    committedMetadata: metadata,
  }));
  const body = { groupId, memberId, generationIdOrMemberEpoch: generationId, groupInstanceId, topics };
  return cluster.onCoordinator(groupId, async (connection) => {
    for (const entry of flatten((await connection.call(OffsetCommit, body)).topics)) {
      accepted(`commit the offset of group ${groupId} in ${nameOf(entry)}`, entry);
    }
  });
}
