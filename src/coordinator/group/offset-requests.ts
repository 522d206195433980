// What the requests that commit, fetch and delete a group's offsets do to its shard.

import type { TopicImage } from '../../metadata/image.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { OffsetDelete } from '../../protocol/messages/offset-delete.ts';
import { type Committer, rejectionOf } from './membership.ts';
import type { Slot } from './offsets.ts';
import type { Change } from './records.ts';
import { groupTombstones, isOfOtherTopic, offsetTombstones } from './removal.ts';
import type { GroupShard, Transaction } from './shard.ts';
import { notAConsumerGroup } from './share/group.ts';

interface PartitionCommit {
  partitionIndex: number;
  committedOffset: number;
  committedLeaderEpoch: number;
  committedMetadata: string | null;
}

export interface Commit extends Committer {
  groupId: string;
  /** A topic that has an id is looked up by the id. */
  topics: readonly { name: string; topicId?: Uuid | undefined; partitions: readonly PartitionCommit[] }[];
  retentionTimeMs: number;
  transaction?: Transaction;
  /** The offsets are those of a mirror's source, and no client here has committed them. */
  isMirrored?: boolean;
}

/** The response's topics, with the same error for each partition. */
export function rejectCommit({ topics }: Pick<Commit, 'topics'>, errorCode: number) {
  return topics.map(({ name, topicId, partitions }) => ({
    name,
    topicId,
    partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode })),
  }));
}

/** Stores the offsets in one batch, and returns the response's topics. */
export function commitOffsets(shard: GroupShard, commit: Commit) {
  const { image } = shard.context;
  const wanted: Wanted[] = [];
  const topics = commit.topics.map(({ name, topicId, partitions }) => {
    const topic = topicId === undefined ? image.topics.get(name) : image.topicsById.get(topicId);
    const missing = topic || topicId === undefined ? ErrorCode.UNKNOWN_TOPIC_OR_PARTITION : ErrorCode.UNKNOWN_TOPIC_ID;
    const responses = partitions.map((request) => {
      const response = { partitionIndex: request.partitionIndex, errorCode: missing as number };
      if (topic?.partitions[request.partitionIndex]) wanted.push({ topic, request, response });
      return response;
    });
    return { name, topicId, partitions: responses };
  });
  try {
    if (wanted.length > 0) store(shard, commit, wanted);
  } catch (error) {
    const errorCode = commitErrorOf(error);
    for (const { response } of wanted) response.errorCode = errorCode;
  }
  return topics;
}

interface Wanted {
  topic: TopicImage;
  request: PartitionCommit;
  response: { errorCode: number };
}

function store(shard: GroupShard, commit: Commit, wanted: readonly Wanted[]): void {
  const { groupId, generationId, isToldWhy, retentionTimeMs } = commit;
  const { machine, config } = shard.context;
  if (generationId >= 0 && !shard.groups.has(groupId)) {
    const errorCode = isToldWhy ? ErrorCode.GROUP_ID_NOT_FOUND : ErrorCode.ILLEGAL_GENERATION;
    throw new ApiError(errorCode, `Group ${groupId} not found.`);
  }
  const partitions = wanted.map(({ topic, request }) => ({ topicId: topic.id, partition: request.partitionIndex }));
  shard.open(groupId).membership.validateOffsetCommit(commit, partitions);

  const nowMs = machine.clock.wallMs();
  const changes: Change[] = [];
  for (const { topic, request, response } of wanted) {
    const metadata = request.committedMetadata ?? '';
    response.errorCode = ErrorCode.NONE;
    if (metadata.length > config.maxMetadataLength) response.errorCode = ErrorCode.OFFSET_METADATA_TOO_LARGE;
    // An offset beyond 2^53 could not be given back exactly.
    else if (!Number.isFinite(request.committedOffset)) response.errorCode = ErrorCode.INVALID_COMMIT_OFFSET_SIZE;
    if (response.errorCode !== ErrorCode.NONE) continue;
    changes.push({
      kind: 'offset',
      key: { group: groupId, topic: topic.name, partition: request.partitionIndex },
      value: {
        offset: request.committedOffset,
        leaderEpoch: Math.max(-1, request.committedLeaderEpoch),
        metadata,
        commitTimestamp: nowMs,
        expireTimestamp: retentionTimeMs === -1 ? -1 : nowMs + retentionTimeMs,
        topicId: topic.id,
        isMirrored: commit.isMirrored === true,
      },
    });
  }
  shard.write(changes, commit.transaction);
}

function commitErrorOf(error: unknown): number {
  const isTooLarge = error instanceof ApiError && error.errorCode === ErrorCode.MESSAGE_TOO_LARGE;
  return isTooLarge ? ErrorCode.INVALID_COMMIT_OFFSET_SIZE : rejectionOf(error).errorCode;
}

export interface OffsetQuery {
  groupId: string;
  memberId: string | null;
  memberEpoch: number;
  /** Null asks for all topics that have an offset. A topic that has an id is looked up by the id. */
  topics: readonly { name: string; topicId?: Uuid | undefined; partitionIndexes: readonly number[] }[] | null;
}

export function noOffset(partitionIndex: number, errorCode: number) {
  return { partitionIndex, committedOffset: -1, committedLeaderEpoch: -1, metadata: '', errorCode };
}

/** Repeats of a few bytes must not each bring all of a group's offsets. */
export function withoutRepeats<Query extends { groupId: string; topics: unknown }>(queries: readonly Query[]): Query[] {
  const askedForAll = new Set<string>();
  return queries.filter(({ groupId, topics }) => topics || askedForAll.size < askedForAll.add(groupId).size);
}

/** The response's topics. With `requireStable`, an offset that an open transaction may replace is withheld. */
export function fetchOffsets(shard: GroupShard, query: OffsetQuery, requireStable: boolean) {
  const { image } = shard.context;
  const group = shard.groups.get(query.groupId);
  if (group?.membership.type === 'consumer') group.membership.validateOffsetFetch(query.memberId, query.memberEpoch);

  const responseFor = (partitionIndex: number, slot: Slot | undefined, topicId: Uuid) => {
    if (requireStable && slot?.pending) return noOffset(partitionIndex, ErrorCode.UNSTABLE_OFFSET_COMMIT);
    if (!slot?.committed || isOfOtherTopic(slot.committed, topicId)) return noOffset(partitionIndex, ErrorCode.NONE);
    const { offset: committedOffset, leaderEpoch: committedLeaderEpoch, metadata } = slot.committed;
    return { partitionIndex, committedOffset, committedLeaderEpoch, metadata, errorCode: ErrorCode.NONE };
  };

  if (query.topics) {
    return query.topics.map(({ name, topicId, partitionIndexes }) => {
      const topic = topicId === undefined ? image.topics.get(name) : image.topicsById.get(topicId);
      const missing = topicId === undefined ? ErrorCode.NONE : ErrorCode.UNKNOWN_TOPIC_ID;
      const partitions = partitionIndexes.map((index) =>
        topic ? responseFor(index, group?.offsets.get(topic.name, index), topic.id) : noOffset(index, missing),
      );
      return { name, topicId, partitions };
    });
  }
  return [...(group?.offsets.topics ?? [])].flatMap((name) => {
    const topicId = image.topics.get(name)?.id;
    const slots = group?.offsets.slotsOf(name).filter(({ committed }) => committed) ?? [];
    if (topicId === undefined || slots.length === 0) return [];
    return { name, topicId, partitions: slots.map((slot) => responseFor(slot.partition, slot, topicId)) };
  });
}

/** Returns the response's topics. */
export function deleteOffsets(shard: GroupShard, request: RequestOf<typeof OffsetDelete>) {
  const group = shard.expect(request.groupId);
  const { membership, offsets } = group;
  if (membership.type === 'share') throw notAConsumerGroup(group.id);
  // Only a consumer's subscription can be read, to see which offsets are in use.
  if (!membership.isEmpty && membership.protocolType !== 'consumer') throw notEmpty(group.id);
  const isSubscribed = membership.subscriptionTest();
  const doomed = new Set<Slot>();
  const remove = (topic: string, partition: number): number => {
    if (!shard.context.image.topics.get(topic)?.partitions[partition]) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
    if (isSubscribed(topic)) return ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC;
    const slot = offsets.get(topic, partition);
    if (slot) doomed.add(slot);
    return ErrorCode.NONE;
  };
  const topics = request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode: remove(name, partitionIndex) })),
  }));
  shard.writeInParts(offsetTombstones(group, [...doomed]));
  return topics;
}

export function notEmpty(groupId: string): ApiError {
  return new ApiError(ErrorCode.NON_EMPTY_GROUP, `Group ${groupId} has members.`);
}

export function deleteGroup(shard: GroupShard, groupId: string): void {
  const group = shard.expect(groupId);
  if (!group.membership.isEmpty) throw notEmpty(groupId);
  shard.writeInParts(groupTombstones(group));
}
