// A coordinator's response to ReadPositions: where its groups stand, reduced to what retention needs.

import { EVERY_GROUP, MAX_NAMED_GROUPS } from '../../config/retention-groups.ts';
import { type Clock, withTimeout } from '../../platform/time/clock.ts';
import type { RequestOf, ResponseBodyOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type { ReadPositions } from '../../protocol/read-positions.ts';
import { type GroupPosition, isBehind, NOT_COMMITTED } from '../../storage/policy/group-hold.ts';
import { partitionIndexFor } from '../runtime/internal-topic.ts';
import type { CoordinatorRuntime } from '../runtime/runtime.ts';
import type { GroupOffsets } from './offsets.ts';
import { isOfOtherTopic } from './removal.ts';
import type { GroupShard } from './shard.ts';
import type { ShareGroup } from './share/group.ts';
import { readSharePositions } from './share/positions.ts';

export type PositionsRequest = RequestOf<typeof ReadPositions>;
export type PositionsResponse = ResponseBodyOf<typeof ReadPositions>;
export type TopicQuery = PositionsRequest['topics'][number];

/** A shard whose latest write is not committed by then is unavailable, and the others are still of use. */
const MAX_COMMIT_WAIT_MS = 500;
/** Clients get a turn after the shard that takes the count of groups read beyond this. */
const GROUPS_PER_TURN = 100;
/** A group that has lost records in more of a topic's partitions is reported for the first of them. */
export const MAX_LOSSES_PER_GROUP = 9;

/** Collects the positions that matter in one topic. */
class TopicPositions {
  readonly query: TopicQuery;
  readonly #isAboutLoss: boolean;
  /** These two are in the order of the query's partitions. */
  readonly #lowest: GroupPosition[] = [];
  readonly #highest: GroupPosition[] = [];
  readonly #byGroup = new Map<string, { partition: number; offset: number; finishedCount: number }[]>();

  constructor(query: TopicQuery, isAboutLoss: boolean) {
    this.query = query;
    this.#isAboutLoss = isAboutLoss;
  }

  /** A named group comes through `add`, whether it exists or not. */
  addUnlessNamed(group: string, offsets: GroupOffsets): void {
    const { name, topicId, groups } = this.query;
    if (groups[0] === EVERY_GROUP) {
      const isOfTopic = offsets.some(name, (slot) => !slot.committed || !isOfOtherTopic(slot.committed, topicId));
      if (isOfTopic) this.add(group, offsets, true);
    } else if (this.#isAboutLoss && !groups.includes(group)) this.add(group, offsets, false);
  }

  add(group: string, offsets: GroupOffsets | undefined, isWaitedFor: boolean): void {
    const { name, topicId } = this.query;
    this.#addEach(isWaitedFor, (partition) => {
      const committed = offsets?.get(name, partition)?.committed;
      return { group, offset: committed && !isOfOtherTopic(committed, topicId) ? committed.offset : NOT_COMMITTED };
    });
  }

  async addShareGroup(group: ShareGroup): Promise<void> {
    const { topicId, groups, partitions } = this.query;
    const isWaitedFor = groups[0] === EVERY_GROUP || groups.includes(group.id);
    if (!isWaitedFor && !this.#isAboutLoss) return;
    const numbers = partitions.map(({ partition }) => partition);
    const positions = await readSharePositions(group, topicId, numbers, MAX_COMMIT_WAIT_MS);
    this.#addEach(isWaitedFor, (_, index) => positions[index] as GroupPosition);
  }

  #addEach(isWaitedFor: boolean, positionIn: (partition: number, index: number) => GroupPosition): void {
    for (const [index, { partition, endOffset }] of this.query.partitions.entries()) {
      const position = positionIn(partition, index);
      if (!this.#isAboutLoss) this.#compare(index, position);
      else if (position.offset < endOffset && (position.offset >= 0 || isWaitedFor)) {
        if (this.#keep(partition, position) === MAX_LOSSES_PER_GROUP) return;
      }
    }
  }

  #compare(index: number, position: GroupPosition): void {
    const [lowest, highest] = [this.#lowest[index], this.#highest[index]];
    if (!lowest || isBehind(position, lowest)) this.#lowest[index] = position;
    if (!highest || isBehind(highest, position)) this.#highest[index] = position;
  }

  /** Returns how many positions the group now has. */
  #keep(partition: number, { group, offset, finishedCount = -1 }: GroupPosition): number {
    const kept = this.#byGroup.get(group) ?? [];
    this.#byGroup.set(group, kept);
    return kept.push({ partition, offset, finishedCount });
  }

  finish(): PositionsResponse['topics'][number] {
    for (const [index, { partition }] of this.query.partitions.entries()) {
      for (const position of new Set([this.#lowest[index], this.#highest[index]]))
        if (position) this.#keep(partition, position);
    }
    return { name: this.query.name, groups: [...this.#byGroup].map(([group, positions]) => ({ group, positions })) };
  }
}

/** Tells whether the work succeeds within MAX_COMMIT_WAIT_MS. */
function inTime(work: Promise<void>, clock: Clock): Promise<boolean> {
  const outcome = work.then(
    () => true,
    () => false,
  );
  return withTimeout(clock, MAX_COMMIT_WAIT_MS, outcome, () => false);
}

/** A shard has applied writes that may yet be lost, so what was read of it counts once they are committed. */
async function isCommitted({ log }: GroupShard, clock: Clock): Promise<boolean> {
  const { uncommitted } = log;
  return (!uncommitted || (await inTime(uncommitted, clock))) && log.isOpen;
}

export async function readPositions(
  runtime: CoordinatorRuntime<GroupShard>,
  clock: Clock,
  request: PositionsRequest,
): Promise<PositionsResponse> {
  if (request.topics.some(({ groups }) => groups.length > MAX_NAMED_GROUPS))
    return { errorCode: ErrorCode.INVALID_REQUEST, unavailableShards: [], topics: [] };
  const { partitions } = runtime.topic;
  const wanted = new Set(request.shards);
  const unavailableShards = [...wanted].filter((index) => {
    const partition = partitions[index];
    return !partition || !runtime.covers(partition) || partition.stored?.unknownEnd !== undefined;
  });
  for (const index of unavailableShards) wanted.delete(index);
  const shards = new Map(
    runtime.shards.flatMap((shard) =>
      wanted.has(shard.log.partition.index) ? [[shard.log.partition.index, shard]] : [],
    ),
  );

  const topics = new Map(request.topics.map((query) => [query.name, new TopicPositions(query, request.isAboutLoss)]));
  /** Each of these tells whether a share group's positions could be read. They are kept by the group's shard. */
  const shareReads = new Map<number, Promise<boolean>[]>();
  const readShareGroup = (topic: TopicPositions, group: ShareGroup, index: number): void => {
    const read = inTime(topic.addShareGroup(group), clock);
    if (!shareReads.get(index)?.push(read)) shareReads.set(index, [read]);
  };
  for (const topic of topics.values()) {
    for (const group of topic.query.groups) {
      const index = partitionIndexFor(group, partitions.length);
      if (group === EVERY_GROUP || !wanted.has(index)) continue;
      const { membership, offsets } = shards.get(index)?.groups.get(group) ?? {};
      if (membership?.type === 'share') readShareGroup(topic, membership, index);
      else topic.add(group, offsets, true);
    }
  }
  const asksForAll = request.isAboutLoss || request.topics.some(({ groups }) => groups[0] === EVERY_GROUP);
  let groupCount = 0;
  for (const shard of asksForAll ? shards.values() : []) {
    for (const { id, offsets, membership } of shard.groups.values()) {
      for (const name of offsets.topics) topics.get(name)?.addUnlessNamed(id, offsets);
      if (membership.type !== 'share') continue;
      for (const { topicName, topicId } of membership.topics.initializedTopics) {
        const topic = topics.get(topicName);
        const isNamed = id !== EVERY_GROUP && topic?.query.groups.includes(id);
        if (topic?.query.topicId === topicId && !isNamed) readShareGroup(topic, membership, shard.log.partition.index);
      }
    }
    groupCount += shard.groups.size;
    if (groupCount < GROUPS_PER_TURN) continue;
    groupCount = 0;
    await clock.nextTurn();
  }

  await Promise.all(
    [...shards].map(async ([index, shard]) => {
      const checks = await Promise.all([isCommitted(shard, clock), ...(shareReads.get(index) ?? [])]);
      if (checks.includes(false)) unavailableShards.push(index);
    }),
  );
  return { errorCode: ErrorCode.NONE, unavailableShards, topics: [...topics.values()].map((topic) => topic.finish()) };
}
