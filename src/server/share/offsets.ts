// The requests that describe, set and delete a share group's offsets.

import { expectGroupId, rejectionOf } from '../../coordinator/group/membership.ts';
import { expectShareGroup } from '../../coordinator/group/share/heartbeat.ts';
import type { NewStart, ShareGroups } from '../../coordinator/group/share/share-groups.ts';
import type { ShareCoordinator } from '../../coordinator/share/coordinator.ts';
import { NO_START } from '../../coordinator/share/records.ts';
import { NO_SUMMARY } from '../../coordinator/share/shard.ts';
import type { TopicImage } from '../../metadata/image.ts';
import { messageOf } from '../../platform/errors.ts';
import { groupBy } from '../../platform/lists.ts';
import { allInTurns } from '../../platform/time/turns.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { AlterShareGroupOffsets } from '../../protocol/messages/alter-share-group-offsets.ts';
import type { DeleteShareGroupOffsets } from '../../protocol/messages/delete-share-group-offsets.ts';
import type { DescribeShareGroupOffsets } from '../../protocol/messages/describe-share-group-offsets.ts';
import { ListOffsets } from '../../protocol/messages/list-offsets.ts';
import type { BrokerContext } from '../context.ts';
import { Time } from '../offset-lookup.ts';

type Query = RequestOf<typeof DescribeShareGroupOffsets>['groups'][number];

const UNKNOWN_CODE = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
const UNKNOWN_MESSAGE = 'There is no such topic or partition.';

export async function describeOffsets({ groupId, topics }: Query, broker: BrokerContext, states: ShareCoordinator) {
  const { image } = broker.controller;
  const asked =
    topics ??
    (await broker.groups.run(groupId, (shard) =>
      shard.groups.get(groupId)?.membership.type === 'share'
        ? expectShareGroup(shard, groupId).topics.initializedTopics.flatMap(({ topicId, partitions }) => {
            const topic = image.topicsById.get(topicId);
            return topic ? { topicName: topic.name, partitions } : [];
          })
        : [],
    ));
  // Repeats must not multiply the work.
  const { clock } = broker.machine;
  const described = allInTurns(
    clock,
    [...groupBy(asked, ({ topicName }) => topicName)],
    async ([topicName, entries]) => {
      const topic = image.topics.get(topicName);
      const indexes = [...new Set(entries.flatMap(({ partitions }) => partitions))];
      const summaries = await allInTurns(clock, indexes, (partition) =>
        topic?.partitions[partition]
          ? states.call('summarise', { groupId, topicId: topic.id, partition }, {})
          : NO_SUMMARY,
      );
      const begun = indexes.filter((_, at) => summaries[at]?.startOffset !== NO_START);
      const ends = topic ? await endOffsetsOf(broker, topic, begun) : undefined;
      const partitions = summaries.map(({ startOffset, leaderEpoch, deliveryCompleteCount }, at) => {
        const partitionIndex = indexes[at] as number;
        const end = ends?.get(partitionIndex);
        if (end instanceof ApiError) return { partitionIndex, ...rejectionOf(end) };
        const lag = end === undefined ? -1 : Math.max(0, end - startOffset - Math.max(0, deliveryCompleteCount));
        return { partitionIndex, startOffset, leaderEpoch, lag };
      });
      return { topicName, topicId: topic?.id, partitions };
    },
  );
  return { groupId, topics: await described };
}

/** The code alone would say that the user lacks a right. Kafka's tool adds the full stop. */
function whyNoEnd(errorCode: number, leader: number, topicName: string): string {
  const fault = `Broker ${leader} does not tell the partition's end`;
  if (errorCode !== ErrorCode.TOPIC_AUTHORIZATION_FAILED) return fault;
  return `${fault} to this broker. Give the brokers' own principal Describe on the topic ${topicName}`;
}

/** Asks the partitions' leaders for their high watermarks. */
async function endOffsetsOf({ replicas }: BrokerContext, topic: TopicImage, indexes: readonly number[]) {
  const ends = new Map<number, number | ApiError>();
  const ask = async ([leader, led]: [number, number[]]): Promise<void> => {
    try {
      if (leader === replicas.nodeId || !replicas.replication) {
        const hosted = replicas.byId.get(topic.id)?.partitions;
        for (const index of led) ends.set(index, hosted?.[index]?.logFor(-1).highWatermark ?? 0);
        return;
      }
      const partitions = led.map((partitionIndex) => ({ partitionIndex, timestamp: Time.latest }));
      const request = { replicaId: -1, topics: [{ name: topic.name, partitions }] };
      const response = await replicas.replication.peers.call(leader, ListOffsets, ListOffsets.maxVersion, request);
      for (const { partitionIndex, errorCode, offset } of response.topics[0]?.partitions ?? [])
        ends.set(partitionIndex, errorCode ? new ApiError(errorCode, whyNoEnd(errorCode, leader, topic.name)) : offset);
    } catch (error) {
      const rejection =
        error instanceof ApiError ? error : new ApiError(ErrorCode.LEADER_NOT_AVAILABLE, messageOf(error));
      for (const index of led) if (!ends.has(index)) ends.set(index, rejection);
    }
  };
  await Promise.all([...groupBy(indexes, (index) => topic.partitions[index]?.leader ?? -1)].map(ask));
  return ends;
}

export async function alterOffsets(
  { groupId, topics }: RequestOf<typeof AlterShareGroupOffsets>,
  { controller: { image } }: BrokerContext,
  groups: ShareGroups,
) {
  expectGroupId(groupId);
  const starts = new Map<string, NewStart>();
  const responses = topics.map(({ topicName, partitions }) => {
    const topic = image.topics.get(topicName);
    const results = partitions.map(({ partitionIndex: partition, startOffset }) => {
      if (!topic?.partitions[partition])
        return { partitionIndex: partition, errorCode: UNKNOWN_CODE, errorMessage: UNKNOWN_MESSAGE };
      if (startOffset < NO_START || !Number.isSafeInteger(startOffset)) {
        const errorMessage = 'A start offset must be 0 or more, or -1 to go by share.auto.offset.reset.';
        return { partitionIndex: partition, errorCode: ErrorCode.INVALID_REQUEST, errorMessage };
      }
      starts.set(`${topicName}-${partition}`, { topic, partition, startOffset });
      return { partitionIndex: partition };
    });
    return { topicName, topicId: topic?.id, partitions: results };
  });
  await groups.alterOffsets(groupId, [...starts.values()]);
  return { responses };
}

export async function deleteOffsets(
  { groupId, topics }: RequestOf<typeof DeleteShareGroupOffsets>,
  { controller: { image } }: BrokerContext,
  groups: ShareGroups,
) {
  expectGroupId(groupId);
  const names = [...new Set(topics.map(({ topicName }) => topicName))];
  const deleted = await groups.deleteOffsets(
    groupId,
    names.flatMap((name) => image.topics.get(name) ?? []),
  );
  const deletedIds = new Map(deleted.map(({ name, id }) => [name, id]));
  const responses = names.map((topicName) => {
    const topicId = deletedIds.get(topicName);
    if (topicId) return { topicName, topicId };
    const errorMessage = image.topics.has(topicName) ? 'There is no offset information to delete.' : UNKNOWN_MESSAGE;
    return { topicName, errorCode: UNKNOWN_CODE, errorMessage };
  });
  return { responses };
}
