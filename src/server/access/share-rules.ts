import { withoutRepeats } from '../../coordinator/group/offset-requests.ts';
import type * as shareApis from '../apis/share.ts';
import { DENIED, IN_HANDLER, type RulesFor, split } from './rule.ts';

export const SHARE_RULES: RulesFor<typeof shareApis> = {
  ShareFetch: IN_HANDLER,
  ShareAcknowledge: IN_HANDLER,
  InitializeShareGroupState: IN_HANDLER,
  ReadShareGroupState: IN_HANDLER,
  WriteShareGroupState: IN_HANDLER,
  DeleteShareGroupState: IN_HANDLER,
  ReadShareGroupStateSummary: IN_HANDLER,

  ShareGroupHeartbeat: (request, { rights, proceed }) => {
    if (!rights.allows('Read', 'Group', request.groupId)) return DENIED.Group;
    const isRejected = request.subscribedTopicNames?.some((name) => !rights.allows('Describe', 'Topic', name));
    return isRejected ? DENIED.Topic : proceed(request);
  },

  ShareGroupDescribe: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.groupIds, (id) => rights.allows('Describe', 'Group', id));
    const { groups = [] } = await proceed({ ...request, groupIds: allowed });
    const shown = groups.map((group) => {
      const assigned = (group.members ?? []).flatMap(({ assignment }) => assignment?.topicPartitions ?? []);
      if (assigned.every(({ topicName = '' }) => rights.allows('Describe', 'Topic', topicName))) return group;
      const errorMessage = 'The group has described topic(s) that the client is not authorized to describe.';
      return { groupId: group.groupId, errorCode: DENIED.Topic.errorCode, errorMessage };
    });
    return { groups: [...denied.map((groupId) => ({ groupId, errorCode: DENIED.Group.errorCode })), ...shown] };
  },

  DescribeShareGroupOffsets: async (request, { rights, proceed }) => {
    const [open, closed] = split(withoutRepeats(request.groups), ({ groupId }) =>
      rights.allows('Describe', 'Group', groupId),
    );
    const parts = open.map(({ topics }) =>
      split(topics ?? [], ({ topicName }) => rights.allows('Describe', 'Topic', topicName)),
    );
    const queries = open.map(({ groupId, topics }, at) => ({ groupId, topics: topics && (parts[at]?.[0] ?? []) }));
    const { groups = [] } = await proceed({ groups: queries });
    const shown = groups.map((group, at) => {
      const visible = (group.topics ?? []).filter(({ topicName = '' }) => rights.has('Describe', 'Topic', topicName));
      const rejected = (parts[at]?.[1] ?? []).map(({ topicName, partitions }) => ({
        topicName,
        partitions: partitions.map((partitionIndex) => ({ partitionIndex, startOffset: -1, ...DENIED.Topic })),
      }));
      return group.errorCode ? group : { ...group, topics: [...visible, ...rejected] };
    });
    return { groups: [...shown, ...closed.map(({ groupId }) => ({ groupId, ...DENIED.Group }))] };
  },

  AlterShareGroupOffsets: async (request, { rights, proceed }) => {
    if (!rights.allows('Read', 'Group', request.groupId)) return DENIED.Group;
    const [allowed, denied] = split(request.topics, ({ topicName }) => rights.allows('Read', 'Topic', topicName));
    const response = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ topicName, partitions }) => ({
      topicName,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, ...DENIED.Topic })),
    }));
    return response.errorCode ? response : { responses: [...rejected, ...(response.responses ?? [])] };
  },

  DeleteShareGroupOffsets: async (request, { rights, proceed }) => {
    if (!rights.allows('Delete', 'Group', request.groupId)) return DENIED.Group;
    const [allowed, denied] = split(request.topics, ({ topicName }) => rights.allows('Read', 'Topic', topicName));
    const response = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ topicName }) => ({ topicName, ...DENIED.Topic }));
    return response.errorCode ? response : { responses: [...rejected, ...(response.responses ?? [])] };
  },
};
