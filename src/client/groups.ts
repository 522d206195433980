import type { OutboundConnection } from '../network/outbound-connection.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ConsumerGroupDescribe } from '../protocol/messages/consumer-group-describe.ts';
import { DescribeGroups } from '../protocol/messages/describe-groups.ts';
import { ListGroups } from '../protocol/messages/list-groups.ts';
import type { Cluster } from './cluster.ts';
import { decodeAssignment } from './consumer-protocol.ts';
import type { TopicPartition } from './leaders.ts';
import { accepted } from './rejection.ts';

export type GroupListing = ResponseBodyOf<typeof ListGroups>['groups'][number];

export interface MemberDescription {
  memberId: string;
  instanceId: string | null;
  clientId: string;
  clientHost: string;
  assignment: TopicPartition[];
  /** These three are known only in a group of the newer protocol. */
  target?: TopicPartition[];
  epoch?: number;
  isUpgraded?: boolean | undefined;
}

interface GroupFacts {
  /** `Dead` if there is no such group. */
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

/** Of every kind, from every broker, by name. */
export async function listGroups(cluster: Cluster): Promise<GroupListing[]> {
  const listOn = async (connection: OutboundConnection): Promise<GroupListing[]> =>
    accepted('list groups', await connection.call(ListGroups, {})).groups;
  const lists = await Promise.all([...cluster.brokers.keys()].map((nodeId) => cluster.onBroker(nodeId, listOn)));
  const byId = new Map(lists.flat().map((group) => [group.groupId, group]));
  return [...byId.values()].sort((a, b) => (a.groupId < b.groupId ? -1 : 1));
}

export function isConsumerGroup({ protocolType }: { protocolType: string }): boolean {
  return protocolType === 'consumer' || protocolType === '';
}

async function describeNewer(connection: OutboundConnection, groupId: string): Promise<GroupFacts | undefined> {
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

export function describeGroup(cluster: Cluster, groupId: string): Promise<GroupDescription> {
  return cluster.onCoordinator(groupId, async (connection, nodeId) => {
    const facts = (await describeNewer(connection, groupId)) ?? (await describeClassic(connection, groupId));
    return { ...facts, groupId, coordinator: { ...connection.address, nodeId } };
  });
}
