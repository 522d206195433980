// Which offsets and groups go, as the tombstones that remove them.
import { EVERY_GROUP } from '../../config/retention-groups.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import type { Group } from './membership.ts';
import type { Slot, StoredOffset } from './offsets.ts';
import type { Change } from './records.ts';

export function offsetTombstones(group: Group, slots: readonly Slot[]): Change[] {
  return slots.map(({ topic, partition }) => ({
    kind: 'offset',
    key: { group: group.id, topic, partition },
    value: null,
  }));
}

export function groupTombstones(group: Group): Change[] {
  return [...offsetTombstones(group, group.offsets.slots()), ...group.membership.tombstones()];
}

/** Whether the offset was committed for an earlier topic of the same name. Older records do not say. */
export function isOfOtherTopic(offset: StoredOffset, topicId: string): boolean {
  return offset.topicId !== ZERO_UUID && offset.topicId !== topicId;
}

/** The offsets of topics that have been deleted. */
export function orphanedIn(group: Group, image: MetadataImage): Change[] {
  const orphans = group.offsets.slots().filter(({ topic, committed, pending }) => {
    const topicId = image.topics.get(topic)?.id;
    return topicId === undefined || (committed && !pending && isOfOtherTopic(committed, topicId));
  });
  return offsetTombstones(group, orphans);
}

/** The offsets of partitions that a restore of the metadata has undone. A partition that is added again begins at 0. */
export function undoneIn(group: Group, image: MetadataImage): Change[] {
  const undone = group.offsets
    .slots()
    .filter(({ topic, partition }) => partition >= (image.topics.get(topic)?.partitions.length ?? Infinity));
  return offsetTombstones(group, undone);
}

/**
 * The offsets that have outlived their use, and the group itself if nothing else is left of it. They never expire in a
 * topic whose `klamm.retention.groups` names the group. Under `*` they do, or any passing reader would stop retention.
 */
export function expiredIn(
  group: Group,
  nowMs: number,
  retentionMs: number,
  retentionGroupsOf: (topic: string) => readonly string[] | undefined,
): Change[] {
  const { membership, offsets } = group;
  const { offsetsAgeFrom } = membership;
  // The members of a foreign group cannot join, so their silence does not show that they are gone.
  if (offsetsAgeFrom === 'never' || group.isForeign()) return [];
  const isSubscribed = membership.subscriptionTest();
  const slots = offsets.slots();
  const isNamedBy = (topic: string): boolean =>
    group.id !== EVERY_GROUP && !!retentionGroupsOf(topic)?.includes(group.id);
  const waiting = new Set([...offsets.topics].filter(isNamedBy));
  const expired = slots.filter(({ topic, committed, pending }) => {
    if (!committed || pending || isSubscribed(topic) || waiting.has(topic)) return false;
    if (committed.expireTimestamp !== -1) return nowMs >= committed.expireTimestamp;
    // An offset that is set on a group which has long been empty still gets its whole time.
    const sinceMs = Math.max(committed.commitTimestamp, offsetsAgeFrom === 'commit' ? 0 : offsetsAgeFrom);
    return nowMs - sinceMs >= retentionMs;
  });
  const isUnused = membership.isEmpty && expired.length === slots.length;
  return isUnused ? groupTombstones(group) : offsetTombstones(group, expired);
}
