// Makes groups' offsets follow the source's. The controller reads them, and each group's coordinator commits them.

import { type Cluster, Rejection } from '../client/cluster.ts';
import { committedOffsets, listGroups } from '../client/groups.ts';
import { byTopic, flatten, nameOf } from '../client/leaders.ts';
import { commitOffsets } from '../coordinator/group/offset-requests.ts';
import { mirrorOf } from '../metadata/mirrors.ts';
import { messageOf } from '../platform/errors.ts';
import { Semaphore } from '../platform/semaphore.ts';
import type { RequestOf } from '../protocol/api.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { CommitMirroredOffsets } from '../protocol/mirror-messages.ts';
import type { MirrorParts, PartitionStatus } from './parts.ts';
import { followShareConfigs, shareStartsAt } from './share-groups.ts';

const GROUPS_AT_ONCE = 32;

type Commit = RequestOf<typeof CommitMirroredOffsets>;

export interface OffsetOutcome {
  readonly groups: string[];
  /** These groups' offsets could not be taken this time. */
  readonly failures: string[];
  readonly notes: string[];
}

/** Runs on the group's coordinator. Rejects with NON_EMPTY_GROUP if the group has members here. */
export async function commitMirrored({ name, groupId, isShare, offsets }: Commit, parts: MirrorParts) {
  const { groups, controller } = parts;
  if (isShare) {
    const starts = offsets.flatMap(({ topic: topicName, partition, offset }) => {
      const topic = controller.image.topics.get(topicName);
      return topic && mirrorOf(controller.image, topicName) === name ? { topic, partition, startOffset: offset } : [];
    });
    return parts.advanceShareGroup(groupId, starts);
  }
  const responses = await groups.run(groupId, (shard) => {
    const group = shard.groups.get(groupId);
    if (group && !group.membership.isEmpty) throw new ApiError(ErrorCode.NON_EMPTY_GROUP, 'It has members here.');
    const due = offsets.filter(({ topic, partition, offset, metadata }) => {
      const own = group?.offsets.get(topic, partition)?.committed;
      if (mirrorOf(controller.image, topic) !== name) return false;
      if (!own || own.offset < offset) return true;
      // What a client has committed here must not be sent back to where it left the source, even if it joins no group.
      const mayRewind = own.isMirrored && !group?.membership.protocolType;
      return mayRewind && (own.offset !== offset || own.metadata !== metadata);
    });
    const topics = byTopic(due, ({ partition, offset, metadata }) => ({
      partitionIndex: partition,
      committedOffset: offset,
      // The source's leader epochs mean nothing here.
      committedLeaderEpoch: -1,
      committedMetadata: metadata,
    }));
    const committer = { memberId: '', groupInstanceId: null, generationId: -1, version: 9, isToldWhy: true };
    return commitOffsets(shard, { ...committer, groupId, topics, retentionTimeMs: -1, isMirrored: true });
  });
  const failed = flatten(responses).find(({ errorCode }) => errorCode !== ErrorCode.NONE);
  if (failed) throw new ApiError(failed.errorCode, new Rejection(`commit in ${nameOf(failed)}`, failed).message);
}

export class OffsetFollower {
  readonly #name: string;
  readonly #parts: MirrorParts;

  constructor(name: string, parts: MirrorParts) {
    this.#name = name;
    this.#parts = parts;
  }

  /** No offset goes beyond the end of its copy, as `partitions` have it. */
  async follow(cluster: Cluster, partitions: readonly PartitionStatus[]): Promise<OffsetOutcome> {
    const copies = partitions.filter(({ isHalted, isFollowing }) => !isHalted && isFollowing);
    const ends = new Map(copies.map((each) => [nameOf(each), each.endOffset]));
    const outcome: OffsetOutcome = { groups: [], failures: [], notes: [] };
    const take = async (groupId: string, isShare: boolean): Promise<void> => {
      const offsets = (await (isShare ? shareStartsAt : committedOffsets)(cluster, groupId)).flatMap((each) => {
        const endOffset = ends.get(nameOf(each));
        if (endOffset === undefined) return [];
        return { ...each, offset: Math.min(each.offset, endOffset), metadata: each.metadata ?? '' };
      });
      if (offsets.length === 0) return;
      if (isShare) outcome.notes.push(...(await followShareConfigs(cluster, groupId, this.#parts)));
      await this.#commit({ name: this.#name, groupId, isShare, offsets });
      outcome.groups.push(groupId);
    };
    const turns = new Semaphore(GROUPS_AT_ONCE);
    const takes = (await listGroups(cluster)).map(({ groupId, protocolType }) =>
      turns
        .run(() => take(groupId, protocolType === 'share'))
        .catch((error: unknown) => {
          if (error instanceof ApiError && error.errorCode === ErrorCode.NON_EMPTY_GROUP)
            outcome.notes.push(`The group ${groupId} has members here, so its offsets do not follow.`);
          else outcome.failures.push(`The offsets of the group ${groupId} were not taken. ${messageOf(error)}`);
        }),
    );
    await Promise.all(takes);
    outcome.groups.sort();
    return outcome;
  }

  async #commit(commit: Commit): Promise<void> {
    const { groups, replicas } = this.#parts;
    await groups.topic.ensure();
    const coordinator = groups.topic.leaderFor(commit.groupId);
    if (!replicas.replication || coordinator === replicas.nodeId) return commitMirrored(commit, this.#parts);
    const { errorCode, errorMessage } = await replicas.replication.peers.call(
      coordinator,
      CommitMirroredOffsets,
      0,
      commit,
    );
    if (errorCode !== ErrorCode.NONE) throw new ApiError(errorCode, errorMessage ?? '');
  }
}
