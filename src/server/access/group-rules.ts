import { noOffset, rejectCommit, withoutRepeats } from '../../coordinator/group/offset-requests.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import type { Api, ResponseOf } from '../../protocol/api.ts';
import type { OffsetFetch } from '../../protocol/messages/offset-fetch.ts';
import type { Rights } from '../../security/authorizer.ts';
import type * as groupsApis from '../apis/groups.ts';
import type { BrokerContext } from '../context.ts';
import { DENIED, type Guard, type RulesFor, split } from './rule.ts';
import { offsetsRejection } from './transaction-rules.ts';

const { errorCode } = DENIED.Group;
const TOPIC_CODE = DENIED.Topic.errorCode;
const KEY_TYPES = ['Group', 'TransactionalId', 'Cluster'] as const;
const NOWHERE = { nodeId: -1, host: '', port: -1 };

function asMember<A extends Api>(reject: (version: number) => ResponseOf<A>): Guard<A> {
  return (request, { rights, version, proceed }) =>
    rights.allows('Read', 'Group', (request as { groupId: string }).groupId) ? proceed(request) : reject(version);
}

/**
 * Returns undefined for an id that no topic has, which the handler rejects. Ids are random, so none can come to exist.
 */
function nameOf(
  { name, topicId }: { name: string; topicId?: Uuid },
  { controller }: BrokerContext,
): string | undefined {
  return topicId === undefined || topicId === ZERO_UUID ? name : controller.image.topicsById.get(topicId)?.name;
}

/** The handler rejects a topic id that it does not know. */
function mayCommit(topic: Parameters<typeof nameOf>[0], rights: Rights, broker: BrokerContext): boolean {
  const name = nameOf(topic, broker);
  return name === undefined || rights.allows('Read', 'Topic', name);
}

const offsetFetch: Guard<typeof OffsetFetch> = async (request, { rights, version, broker, proceed }) => {
  type Topic = { name: string; topicId?: Uuid; partitionIndexes: number[] };
  const rejectionsFor = (topics: readonly Topic[], code: number) =>
    topics.map(({ name, topicId, partitionIndexes }) => ({
      name,
      topicId,
      partitions: partitionIndexes.map((index) => noOffset(index, code)),
    }));
  const mayAsk = (topic: Topic): boolean => {
    const name = nameOf(topic, broker);
    return name === undefined || rights.allows('Describe', 'Topic', name);
  };
  const isVisible = ({ name = '' }: { name?: string | undefined }): boolean => rights.has('Describe', 'Topic', name);

  if (version < 8) {
    if (!rights.allows('Describe', 'Group', request.groupId)) {
      // Version 1 has no place for an error but the partitions.
      return { errorCode, topics: rejectionsFor(version === 1 ? (request.topics ?? []) : [], errorCode) };
    }
    const [allowed, denied] = split(request.topics ?? [], mayAsk);
    const response = await proceed({ ...request, topics: request.topics && allowed });
    const rejected = response.errorCode && version > 1 ? [] : rejectionsFor(denied, TOPIC_CODE);
    return { ...response, topics: [...(response.topics?.filter(isVisible) ?? []), ...rejected] };
  }
  const [open, closed] = split(withoutRepeats(request.groups), ({ groupId }) =>
    rights.allows('Describe', 'Group', groupId),
  );
  const parts = open.map((query) => ({ query, topics: split(query.topics ?? [], mayAsk) }));
  const queries = parts.map(({ query, topics: [allowed] }) => ({ ...query, topics: query.topics && allowed }));
  const { groups: responses = [] } = await proceed({ ...request, groups: queries });
  const groups = parts.map(({ query, topics: [, denied] }, at) => {
    const { topics = [], ...response } = responses[at] ?? {};
    if (response.errorCode) return response;
    return {
      ...response,
      topics: query.topics ? [...topics, ...rejectionsFor(denied, TOPIC_CODE)] : topics.filter(isVisible),
    };
  });
  return { groups: [...groups, ...closed.map(({ groupId }) => ({ groupId, errorCode }))] };
};

export const GROUP_RULES: RulesFor<typeof groupsApis> = {
  JoinGroup: asMember((version) => ({ errorCode, protocolName: version >= 7 ? null : '' })),
  SyncGroup: asMember(() => ({ errorCode })),
  Heartbeat: asMember(() => ({ errorCode })),
  LeaveGroup: asMember(() => ({ errorCode })),
  OffsetFetch: offsetFetch,

  FindCoordinator: async (request, { rights, version, proceed }) => {
    const type = KEY_TYPES[request.keyType];
    if (!type) return proceed(request);
    const rejection = { ...DENIED[type], ...NOWHERE };
    // Only brokers look for the share coordinator.
    const mayAsk = (key: string) =>
      type === 'Cluster' ? rights.allows('ClusterAction', type) : rights.allows('Describe', type, key);
    if (version < 4) return mayAsk(request.key) ? proceed(request) : rejection;
    const [allowed, denied] = split(request.coordinatorKeys, mayAsk);
    // The handler creates the coordinator's topic, which an unauthorized client must not bring about.
    const { coordinators = [] } = allowed.length > 0 ? await proceed({ ...request, coordinatorKeys: allowed }) : {};
    return { coordinators: [...coordinators, ...denied.map((key) => ({ key, ...rejection }))] };
  },

  // The handler lets a pattern match only the topics that the member may describe.
  ConsumerGroupHeartbeat: (request, { rights, proceed }) => {
    if (!rights.allows('Read', 'Group', request.groupId)) return DENIED.Group;
    const isRejected = request.subscribedTopicNames?.some((name) => !rights.allows('Describe', 'Topic', name));
    return isRejected ? DENIED.Topic : proceed(request);
  },

  OffsetCommit: async (request, { rights, broker, proceed }) => {
    if (!rights.allows('Read', 'Group', request.groupId)) return { topics: rejectCommit(request, errorCode) };
    const [allowed, denied] = split(request.topics, (topic) => mayCommit(topic, rights, broker));
    const { topics = [] } = allowed.length > 0 ? await proceed({ ...request, topics: allowed }) : {};
    return { topics: [...rejectCommit({ topics: denied }, TOPIC_CODE), ...topics] };
  },

  TxnOffsetCommit: async (request, { rights, broker, proceed }) => {
    const rejection = offsetsRejection(rights, request);
    if (rejection) return { topics: rejectCommit(request, rejection) };
    const [allowed, denied] = split(request.topics, (topic) => mayCommit(topic, rights, broker));
    const { topics = [] } = allowed.length > 0 ? await proceed({ ...request, topics: allowed }) : {};
    return { topics: [...rejectCommit({ topics: denied }, TOPIC_CODE), ...topics] };
  },

  OffsetDelete: async (request, { rights, proceed }) => {
    if (!rights.allows('Delete', 'Group', request.groupId)) return { errorCode };
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Read', 'Topic', name));
    const response = await proceed({ ...request, topics: allowed });
    if (response.errorCode) return response;
    const rejected = denied.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode: TOPIC_CODE })),
    }));
    return { topics: [...rejected, ...(response.topics ?? [])] };
  },

  DeleteGroups: async ({ groupsNames }, { rights, proceed }) => {
    const [allowed, denied] = split([...new Set(groupsNames)], (id) => rights.allows('Delete', 'Group', id));
    const { results = [] } = await proceed({ groupsNames: allowed });
    return { results: [...results, ...denied.map((groupId) => ({ groupId, errorCode }))] };
  },

  ListGroups: async (request, { rights, proceed }) => {
    const response = await proceed(request);
    if (rights.has('Describe', 'Cluster')) return response;
    return {
      ...response,
      groups: response.groups?.filter(({ groupId = '' }) => rights.has('Describe', 'Group', groupId)),
    };
  },

  DescribeGroups: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.groups, (id) => rights.allows('Describe', 'Group', id));
    const { groups = [] } = await proceed({ ...request, groups: allowed });
    return { groups: [...denied.map((groupId) => ({ groupId, errorCode })), ...groups] };
  },

  ConsumerGroupDescribe: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.groupIds, (id) => rights.allows('Describe', 'Group', id));
    const { groups = [] } = await proceed({ ...request, groupIds: allowed });
    const shown = groups.map((group) => {
      const assigned = (group.members ?? [])
        .flatMap(({ assignment, targetAssignment }) => [assignment, targetAssignment])
        .flatMap((assignment) => assignment?.topicPartitions ?? []);
      if (assigned.every(({ topicName = '' }) => rights.allows('Describe', 'Topic', topicName))) return group;
      const errorMessage = 'The group has described topic(s) that the client is not authorized to describe.';
      return { groupId: group.groupId, errorCode: TOPIC_CODE, errorMessage };
    });
    return { groups: [...denied.map((groupId) => ({ groupId, errorCode })), ...shown] };
  },
};
