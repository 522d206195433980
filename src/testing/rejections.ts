// The error response to each request, in all its versions. A field that a version lacks is not encoded.

import { ZERO_UUID } from '../platform/uuid.ts';
import type { BrokerContext } from '../server/context.ts';
import type { FailableRequest } from './types.ts';

/** The fields that requests use to name a topic and its partitions. Each has only some of them. */
export interface TopicEntry {
  name?: string | null;
  topic?: string;
  topicId?: string;
  partitions: (number | { partition?: number; partitionIndex?: number })[];
  partitionData: { index: number }[];
}

export type Fields = Record<string, unknown>;

/** The error goes to each topic that the fault is for, and the others are served. */
export interface ByTopic {
  topicsIn(request: Fields, broker: BrokerContext): TopicEntry[];
  withTopics(topics: TopicEntry[]): Fields;
  responseField: string;
  reject(topic: TopicEntry, errorCode: number): Fields;
}

interface Whole {
  rejectWhole(request: never, errorCode: number): Fields;
}

const indexOf = (partition: TopicEntry['partitions'][number]): number | undefined =>
  typeof partition === 'number' ? partition : (partition.partitionIndex ?? partition.partition);

function byTopic(requestField: string, responseField: string, reject: ByTopic['reject']): ByTopic {
  return {
    topicsIn: (request) => request[requestField] as TopicEntry[],
    withTopics: (topics) => ({ [requestField]: topics }),
    responseField,
    reject,
  };
}

const eachPartition =
  (more: Fields = {}): ByTopic['reject'] =>
  (topic, errorCode) => ({
    ...topic,
    partitions: topic.partitions.map((partition) => ({ partitionIndex: indexOf(partition), errorCode, ...more })),
  });

const wholeTopic: ByTopic['reject'] = ({ name, topicId }, errorCode) => ({ name, topicId, errorCode });
const plain = (more: Fields = {}): Whole => ({ rejectWhole: (_, errorCode) => ({ errorCode, ...more }) });
const NO_NODE = { nodeId: -1, port: -1 };

export const REJECTIONS: Readonly<Record<FailableRequest, ByTopic | Whole>> = {
  Produce: byTopic('topicData', 'responses', (topic, errorCode) => ({
    ...topic,
    partitionResponses: topic.partitionData.map(({ index }) => ({ index, errorCode, baseOffset: -1 })),
  })),
  Fetch: {
    ...byTopic('topics', 'responses', eachPartition({ highWatermark: -1, records: Buffer.alloc(0) })),
    withTopics: (topics) => ({ topics, maxWaitMs: 0 }),
  },
  ListOffsets: byTopic('topics', 'topics', eachPartition()),
  Metadata: {
    ...byTopic('topics', 'topics', wholeTopic),
    topicsIn: ({ topics }, { controller }) =>
      (topics ?? [...controller.image.topics.keys()].map((name) => ({ name, topicId: ZERO_UUID }))) as TopicEntry[],
  },
  OffsetCommit: byTopic('topics', 'topics', eachPartition()),
  OffsetFetch: {
    rejectWhole: (
      request: { topics: { name: string; partitionIndexes: number[] }[] | null; groups: { groupId: string }[] },
      errorCode,
    ) => ({
      errorCode,
      groups: request.groups.map(({ groupId }) => ({ groupId, errorCode })),
      topics: request.topics?.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((partitionIndex) => ({ partitionIndex, committedOffset: -1, errorCode })),
      })),
    }),
  },
  FindCoordinator: {
    rejectWhole: ({ coordinatorKeys }: { coordinatorKeys: string[] }, errorCode) => ({
      errorCode,
      ...NO_NODE,
      coordinators: coordinatorKeys.map((key) => ({ key, errorCode, ...NO_NODE })),
    }),
  },
  JoinGroup: { rejectWhole: ({ memberId }: { memberId: string }, errorCode) => ({ errorCode, memberId }) },
  SyncGroup: plain(),
  Heartbeat: plain(),
  LeaveGroup: plain(),
  ConsumerGroupHeartbeat: plain(),
  InitProducerId: plain({ producerEpoch: -1 }),
  AddPartitionsToTxn: byTopic('v3AndBelowTopics', 'resultsByTopicV3AndBelow', (topic, partitionErrorCode) => ({
    name: topic.name,
    resultsByPartition: topic.partitions.map((partitionIndex) => ({ partitionIndex, partitionErrorCode })),
  })),
  AddOffsetsToTxn: plain(),
  TxnOffsetCommit: byTopic('topics', 'topics', eachPartition()),
  EndTxn: plain(),
  CreateTopics: byTopic('topics', 'topics', wholeTopic),
  CreatePartitions: byTopic('topics', 'results', wholeTopic),
  DeleteRecords: byTopic('topics', 'topics', eachPartition({ lowWatermark: -1 })),
  DeleteTopics: {
    responseField: 'responses',
    reject: wholeTopic,
    topicsIn: ({ topics, topicNames }) =>
      [
        ...(topics as object[]),
        ...(topicNames as string[]).map((name) => ({ name, topicId: ZERO_UUID })),
      ] as TopicEntry[],
    withTopics: (topics) => ({ topics, topicNames: [] }),
  },
};

export function rejectionFor(request: string): ByTopic | Whole | undefined {
  return Object.hasOwn(REJECTIONS, request) ? REJECTIONS[request as FailableRequest] : undefined;
}

/** Gives undefined for a request that is not about topics. */
export function byTopicFor(request: string): ByTopic | undefined {
  const rejection = rejectionFor(request);
  return rejection && 'topicsIn' in rejection ? rejection : undefined;
}

/** Newer versions name a topic by its id alone. */
export function nameOf({ name, topic, topicId }: TopicEntry, { controller }: BrokerContext): string | undefined {
  return name || topic || controller.image.topicsById.get(topicId ?? ZERO_UUID)?.name;
}
