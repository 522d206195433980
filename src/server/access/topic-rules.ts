import { METADATA_TOPIC } from '../../metadata/local/metadata-dir.ts';
import { topicNameFault } from '../../metadata/topic-names.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { CreatePartitions } from '../../protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../protocol/messages/create-topics.ts';
import { DeleteRecords } from '../../protocol/messages/delete-records.ts';
import { DeleteTopics } from '../../protocol/messages/delete-topics.ts';
import { DescribeProducers } from '../../protocol/messages/describe-producers.ts';
import { ListOffsets } from '../../protocol/messages/list-offsets.ts';
import { OffsetForLeaderEpoch } from '../../protocol/messages/offset-for-leader-epoch.ts';
import { DENIED, guard, IN_HANDLER, split } from './rule.ts';

const { errorCode } = DENIED.Topic;

export const TOPIC_RULES = {
  Produce: IN_HANDLER,
  Fetch: IN_HANDLER,
  Metadata: IN_HANDLER,
  DescribeTopicPartitions: IN_HANDLER,

  ListOffsets: guard(ListOffsets, async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Describe', 'Topic', name));
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode })),
    }));
    return { topics: [...topics, ...rejected] };
  }),

  OffsetForLeaderEpoch: guard(OffsetForLeaderEpoch, async (request, { rights, proceed }) => {
    const isBroker = rights.has('ClusterAction', 'Cluster');
    const [allowed, denied] = split(
      request.topics,
      ({ topic }) => isBroker || rights.allows('Describe', 'Topic', topic),
    );
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ topic, partitions }) => ({
      topic,
      partitions: partitions.map(({ partition }) => ({ partition, errorCode })),
    }));
    return { topics: [...topics, ...rejected] };
  }),

  DeleteRecords: guard(DeleteRecords, async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Delete', 'Topic', name));
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, lowWatermark: -1, errorCode })),
    }));
    return { topics: [...topics, ...rejected] };
  }),

  DescribeProducers: guard(DescribeProducers, async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => {
      return topicNameFault(name) !== undefined || rights.allows('Read', 'Topic', name);
    });
    const { topics = [] } = await proceed({ topics: allowed });
    const rejected = denied.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, ...DENIED.Topic })),
    }));
    return { topics: [...topics, ...rejected] };
  }),

  CreatePartitions: guard(CreatePartitions, async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Alter', 'Topic', name));
    const { results = [] } = await proceed({ ...request, topics: allowed });
    return { results: [...results, ...denied.map(({ name }) => ({ name, errorCode, errorMessage: null }))] };
  }),

  CreateTopics: guard(CreateTopics, async (request, { rights, proceed }) => {
    const createsAny = rights.has('Create', 'Cluster');
    const [allowed, denied] = split(request.topics, ({ name }) => {
      return createsAny || name === METADATA_TOPIC || rights.allows('Create', 'Topic', name);
    });
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const shown = topics.map((topic) => {
      const { name = '', topicId } = topic;
      if (topic.errorCode || rights.has('DescribeConfigs', 'Topic', name)) return topic;
      return { name, topicId, errorMessage: null, topicConfigErrorCode: errorCode };
    });
    return {
      topics: [...shown, ...denied.map(({ name }) => ({ name, errorCode, errorMessage: 'Authorization failed.' }))],
    };
  }),

  DeleteTopics: guard(DeleteTopics, async (request, { rights, broker, proceed }) => {
    if (!broker.config.deleteTopics || rights.has('Delete', 'Cluster')) return proceed(request);
    const { topics: byName, topicsById } = broker.controller.image;
    const references = [...request.topics, ...request.topicNames.map((name) => ({ name, topicId: ZERO_UUID }))];
    const [allowed, rejected]: [typeof references, object[]] = [[], []];
    for (const reference of references) {
      const { name, topicId } = reference;
      const known = name ?? topicsById.get(topicId)?.name;
      const isMalformed = name !== null && topicId !== ZERO_UUID;
      if (known === undefined || isMalformed) {
        allowed.push(reference);
        continue;
      }
      const isVisible = rights.has('Describe', 'Topic', known);
      const mayDelete = rights.allows('Delete', 'Topic', known);
      if (mayDelete && (isVisible || name === null)) allowed.push(reference);
      // The guard responds itself, since the topic could come to exist before the handler looks.
      else if (isVisible && !byName.has(known))
        rejected.push({ name, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
      else rejected.push({ name: isVisible ? known : name, topicId, ...DENIED.Topic });
    }
    const { responses = [] } = await proceed({ ...request, topics: allowed, topicNames: [] });
    return { responses: [...responses, ...rejected] };
  }),
} as const;
