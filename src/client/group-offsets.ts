import { OffsetCommit } from '../protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../protocol/messages/offset-fetch.ts';
import type { Cluster } from './cluster.ts';
import { byTopic, flatten, inOrder, nameOf, type TopicPartition } from './leaders.ts';
import { accepted } from './rejection.ts';

export interface GroupOffset extends TopicPartition {
  readonly offset: number;
  readonly metadata?: string;
  readonly leaderEpoch?: number;
}

/** Who commits. Without a member, the group has to be empty. */
export interface Committer {
  groupId: string;
  memberId?: string;
  generationId?: number;
  groupInstanceId?: string | null;
}

/** `requireStable` waits for offsets that an open transaction is about to replace. */
export function committedOffsets(cluster: Cluster, groupId: string, requireStable = false): Promise<GroupOffset[]> {
  return cluster.onCoordinator(groupId, async (connection) => {
    const what = `read the offsets of group ${groupId}`;
    const { topics } = accepted(what, await connection.call(OffsetFetch, { groupId, topics: null, requireStable }));
    return flatten(topics)
      .map((entry) => accepted(what, entry))
      .filter(({ committedOffset }) => committedOffset >= 0)
      .map(({ topic, partition, committedOffset, metadata, committedLeaderEpoch }) => ({
        topic,
        partition,
        offset: committedOffset,
        metadata: metadata ?? '',
        leaderEpoch: committedLeaderEpoch,
      }))
      .sort(inOrder);
  });
}

/** The coordinator stores them in one batch: after a crash, all are there or none. */
export function commitOffsets(cluster: Cluster, committer: Committer, offsets: readonly GroupOffset[]): Promise<void> {
  const { groupId, memberId, generationId, groupInstanceId } = committer;
  const topics = byTopic(offsets, ({ partition, offset, metadata = '' }) => ({
    partitionIndex: partition,
    committedOffset: offset,
    committedMetadata: metadata,
  }));
  const body = { groupId, memberId, generationIdOrMemberEpoch: generationId, groupInstanceId, topics };
  return cluster.onCoordinator(groupId, async (connection) => {
    for (const entry of flatten((await connection.call(OffsetCommit, body)).topics)) {
      accepted(`commit the offset of group ${groupId} in ${nameOf(entry)}`, entry);
    }
  });
}
