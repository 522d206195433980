import { METADATA_TOPIC } from '../../metadata/local/metadata-dir.ts';
import { topicNameFault } from '../../metadata/topic-names.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type * as erasureApis from '../apis/erasure.ts';
import type * as logsApis from '../apis/logs.ts';
import type * as topicsApis from '../apis/topics.ts';
import { DENIED, IN_HANDLER, onCluster, type RulesFor, split } from './rule.ts';

const { errorCode } = DENIED.Topic;

export const TOPIC_RULES: RulesFor<typeof erasureApis & typeof logsApis & typeof topicsApis> = {
  DescribeTopicPartitions: IN_HANDLER,
  OrderErasure: IN_HANDLER,
  FindErasable: IN_HANDLER,
  DescribeErasures: IN_HANDLER,
  ForgetErasure: IN_HANDLER,
  ReachBackups: IN_HANDLER,
  DescribeLogDirs: onCluster('Describe', () => DENIED.Cluster),
  AlterReplicaLogDirs: onCluster('Alter', ({ dirs }) => ({
    results: dirs
      .flatMap(({ topics }) => topics)
      .map(({ name, partitions }) => ({
        topicName: name,
        partitions: partitions.map((partitionIndex) => ({ partitionIndex, ...DENIED.Cluster })),
      })),
  })),

  ListOffsets: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Describe', 'Topic', name));
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode })),
    }));
    return { topics: [...topics, ...rejected] };
  },

  OffsetForLeaderEpoch: async (request, { rights, proceed }) => {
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
  },

  DeleteRecords: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Delete', 'Topic', name));
    const { topics = [] } = await proceed({ ...request, topics: allowed });
    const rejected = denied.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, lowWatermark: -1, errorCode })),
    }));
    return { topics: [...topics, ...rejected] };
  },

  DescribeProducers: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => {
      return topicNameFault(name) !== undefined || rights.allows('Read', 'Topic', name);
    });
    const { topics = [] } = await proceed({ topics: allowed });
    const rejected = denied.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, ...DENIED.Topic })),
    }));
    return { topics: [...topics, ...rejected] };
  },

  CreatePartitions: async (request, { rights, proceed }) => {
    const [allowed, denied] = split(request.topics, ({ name }) => rights.allows('Alter', 'Topic', name));
    const { results = [] } = await proceed({ ...request, topics: allowed });
    return { results: [...results, ...denied.map(({ name }) => ({ name, errorCode, errorMessage: null }))] };
  },

  CreateTopics: async (request, { rights, proceed }) => {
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
  },

  DeleteTopics: async (request, { rights, broker, proceed }) => {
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
  },
};
