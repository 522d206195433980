import type { TopicImage } from '../../metadata/image.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Committer } from './membership.ts';
import type { Change } from './records.ts';
import { rejectionOf } from './rejection.ts';
import type { Shard, Transaction } from './shard.ts';

/** From this version of OffsetCommit a client can be told that its group is missing. */
const GROUP_NOT_FOUND_FROM = 9;

interface PartitionCommit {
  partitionIndex: number;
  committedOffset: number;
  committedLeaderEpoch: number;
  committedMetadata: string | null;
}

export interface Commit extends Committer {
  groupId: string;
  /** With an id, a topic is found by that. */
  topics: readonly { name: string; topicId?: Uuid | undefined; partitions: readonly PartitionCommit[] }[];
  retentionTimeMs: number;
  transaction?: Transaction;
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
export function commitOffsets(shard: Shard, commit: Commit) {
  const { image } = shard.shared;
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

function store(shard: Shard, commit: Commit, wanted: readonly Wanted[]): void {
  const { groupId, generationId, version, retentionTimeMs } = commit;
  const { machine, settings } = shard.shared;
  if (generationId >= 0 && !shard.groups.has(groupId)) {
    const isToldWhy = (version ?? 0) >= GROUP_NOT_FOUND_FROM;
    const errorCode = isToldWhy ? ErrorCode.GROUP_ID_NOT_FOUND : ErrorCode.ILLEGAL_GENERATION;
    throw new ApiError(errorCode, `Group ${groupId} not found.`);
  }
  const partitions = wanted.map(({ topic, request }) => ({ topicId: topic.id, partition: request.partitionIndex }));
  shard.open(groupId).membership.admitCommit(commit, partitions);

  const nowMs = machine.clock.wallMs();
  const changes: Change[] = [];
  for (const { topic, request, response } of wanted) {
    const metadata = request.committedMetadata ?? '';
    response.errorCode = ErrorCode.NONE;
    if (metadata.length > settings.maxMetadataLength) response.errorCode = ErrorCode.OFFSET_METADATA_TOO_LARGE;
    // Beyond 2^53 it could not be given back exactly.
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
      },
    });
  }
  shard.write(changes, commit.transaction);
}

function commitErrorOf(error: unknown): number {
  const isTooLarge = error instanceof ApiError && error.errorCode === ErrorCode.MESSAGE_TOO_LARGE;
  return isTooLarge ? ErrorCode.INVALID_COMMIT_OFFSET_SIZE : rejectionOf(error).errorCode;
}
