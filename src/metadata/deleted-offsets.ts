// In a cluster, DeleteRecords is stored in the metadata too, so that it binds a replica which was down at the time.
// The resource is the topic's id, the name is the partition's number, and the value is OFFSET/LEADER_EPOCH.
import type { Uuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Draft } from './decisions/draft.ts';
import type { MetadataImage } from './image.ts';
import { configRecord, OwnResourceType } from './records.ts';

/** The records below `offset` are deleted, as far as they were written in `leaderEpoch` or before. */
export interface DeletedOffset {
  readonly offset: number;
  readonly leaderEpoch: number;
}

export interface Deletion extends DeletedOffset {
  readonly topicId: Uuid;
  readonly partition: number;
}

export function deletedOffsetOf(image: MetadataImage, topicId: Uuid, partition: number): DeletedOffset | undefined {
  const fields = image.configs(OwnResourceType.deletedOffsets, topicId).get(String(partition))?.split('/');
  return fields && { offset: Number(fields[0]), leaderEpoch: Number(fields[1]) };
}

/** Returns an error for each deletion by a former leader, whose offsets may belong to other records by now. */
export function storeDeletions({ image, records }: Draft, deletions: readonly Deletion[]): (ApiError | undefined)[] {
  // The deletions go in rising order, since of two records for one partition the later wins.
  const stored = new Set<Deletion>();
  for (const deletion of deletions.toSorted((a, b) => a.offset - b.offset)) {
    const { topicId, partition, offset, leaderEpoch } = deletion;
    if (image.topicsById.get(topicId)?.partitions[partition]?.leaderEpoch !== leaderEpoch) continue;
    stored.add(deletion);
    if (offset <= (deletedOffsetOf(image, topicId, partition)?.offset ?? 0)) continue;
    records.push(configRecord(OwnResourceType.deletedOffsets, topicId, String(partition), `${offset}/${leaderEpoch}`));
  }
  return deletions.map((deletion) =>
    stored.has(deletion) ? undefined : new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, 'The leader has changed.'),
  );
}
