// The work on share groups that takes both coordinators. The group's record lists a topic before the share coordinator
// makes its state and until that has deleted it, so whatever a crash cuts short can be done again.

import { isDeepStrictEqual } from 'node:util';
import type { MetadataImage, TopicImage } from '../../../metadata/image.ts';
import { messageOf } from '../../../platform/errors.ts';
import { groupBy, inChunks, maxOf } from '../../../platform/lists.ts';
import { withTimeout } from '../../../platform/time/clock.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import type { ShareCoordinator } from '../../share/coordinator.ts';
import { NO_START } from '../../share/records.ts';
import type { GroupCoordinator } from '../coordinator.ts';
import type { Caller } from '../membership.ts';
import { deleteGroup, notEmpty } from '../offset-requests.ts';
import type { ShareGroup } from './group.ts';
import {
  admit,
  assign,
  checkHeartbeat,
  Epoch,
  expectShareGroup,
  openShareGroup,
  type ShareHeartbeat,
} from './heartbeat.ts';

/** A member that names new topics waits this long for their states, and otherwise gets them with a later heartbeat. */
const MAX_HEARTBEAT_WAIT_MS = 2000;
const CALLS_AT_ONCE = 200;

interface Partitions {
  readonly topic: TopicImage;
  readonly partitions: readonly number[];
}

export interface NewStart {
  readonly topic: TopicImage;
  readonly partition: number;
  readonly startOffset: number;
}

const wholeOf = (topic: TopicImage): Partitions => ({ topic, partitions: [...topic.partitions.keys()] });

export class ShareGroups {
  readonly #groups: GroupCoordinator;
  readonly #states: ShareCoordinator;
  readonly #checkNew: () => void;
  /** The latest work on each group's states. Such work never overlaps. */
  readonly #latestWork = new Map<string, Promise<unknown>>();
  readonly #initializing = new WeakMap<ShareGroup, Promise<undefined>>();
  /** Why each group's states could not be made the last time, so that retries do not log it again. */
  readonly #faults = new WeakMap<ShareGroup, string>();

  /** `checkNew` throws an ApiError while no group may be created. */
  constructor(groups: GroupCoordinator, states: ShareCoordinator, checkNew: () => void) {
    this.#checkNew = checkNew;
    this.#groups = groups;
    this.#states = states;
  }

  async heartbeat(request: ShareHeartbeat, caller: Caller) {
    checkHeartbeat(request);
    const { groupId, memberId, memberEpoch } = request;
    const response = await this.#groups.runInTurn(groupId, (shard) => {
      const isJoining = memberEpoch === Epoch.joining;
      if (isJoining && !shard.groups.has(groupId)) this.#checkNew();
      const group = (isJoining ? openShareGroup : expectShareGroup)(shard, groupId);
      if (memberEpoch === Epoch.leaving) {
        group.remove(memberId, 'has left');
        return { memberId, memberEpoch };
      }
      admit(group, request, caller);
      const initializing = unconfirmedIn(group).length > 0 ? this.#initialize(group) : undefined;
      if (!initializing || request.subscribedTopicNames === null) return assign(group, request);
      return withTimeout(shard.context.machine.clock, MAX_HEARTBEAT_WAIT_MS, initializing, () => undefined);
    });
    return response ?? this.#groups.runInTurn(groupId, (shard) => assign(expectShareGroup(shard, groupId), request));
  }

  /** Gives the group a state in each partition that it subscribes to. It never rejects: a later heartbeat tries again. */
  #initialize(group: ShareGroup): Promise<undefined> {
    const { id: groupId } = group;
    const work = async (): Promise<undefined> => {
      const { topics, undeleted, stateEpoch } = await this.#run(groupId, (current) => {
        const topics = unconfirmedIn(current);
        const undeleted = topics.filter(({ id }) =>
          current.topics.deletingTopics.some(({ topicId }) => topicId === id),
        );
        return { topics, undeleted, stateEpoch: current.epoch };
      });
      await this.#deleteStates(groupId, undeleted);
      const starts = topics.flatMap((topic) =>
        topic.partitions.map((_, partition) => ({ topic, partition, startOffset: NO_START })),
      );
      const wanted = topics.map(wholeOf);
      await this.#makeStates(groupId, wanted, starts, stateEpoch);
      for (const { topic, partitions } of wanted) group.confirmedCounts.set(topic.id, partitions.length);
    };
    const running =
      this.#initializing.get(group) ??
      this.#inTurn(groupId, work)
        .catch((error: unknown): undefined => {
          const message = `The share group ${groupId} cannot be given new partitions yet. ${messageOf(error)}`;
          if (this.#faults.get(group) !== message) group.shard.context.machine.logger.warn(message);
          this.#faults.set(group, message);
        })
        .finally(() => this.#initializing.delete(group));
    this.#initializing.set(group, running);
    return running;
  }

  /** Sets where a group without members goes on, and forgets what it has done beyond. Creates the group if need be. */
  alterOffsets(groupId: string, starts: readonly NewStart[]): Promise<void> {
    return this.#inTurn(groupId, async () => {
      const startsByTopic = groupBy(starts, ({ topic }) => topic);
      const topics = [...startsByTopic.keys()];
      const undeleted = await this.#groups.run(groupId, (shard) => {
        if (!shard.groups.has(groupId)) this.#checkNew();
        const { deletingTopics } = expectEmpty(openShareGroup(shard, groupId)).topics;
        return topics.filter(({ id }) => deletingTopics.some(({ topicId }) => topicId === id));
      });
      await this.#deleteStates(groupId, undeleted);
      const keys = starts.map(({ topic, partition }) => ({ groupId, topicId: topic.id, partition }));
      const summaries = await this.#all(keys, (key) => this.#states.call('summarise', key, {}));
      // A higher epoch fences the leaders that still hold the former state.
      const stateEpoch = await this.#run(groupId, (group) => {
        const epoch = maxOf(summaries, (summary) => summary.stateEpoch, expectEmpty(group).epoch) + 1;
        group.shard.write([group.nextEpoch(undefined, epoch)]);
        return epoch;
      });
      const unset = keys.filter((_, index) => starts[index]?.startOffset === NO_START);
      const wanted = [...startsByTopic].map(([topic, own]) => ({
        topic,
        partitions: own.map(({ partition }) => partition),
      }));
      await this.#rewinding(topics, async () => {
        await this.#all(unset, (key) => this.#states.call('delete', key, {}));
        await this.#makeStates(groupId, wanted, starts, stateEpoch);
      });
    });
  }

  /** As `alterOffsets`, but only for the partitions in which the group has not come as far. */
  async advanceOffsets(groupId: string, starts: readonly NewStart[]): Promise<void> {
    const own = await this.#all(starts, ({ topic, partition }) =>
      this.#states.call('summarise', { groupId, topicId: topic.id, partition }, {}),
    );
    const ahead = starts.filter(({ startOffset }, index) => startOffset > (own[index]?.startOffset ?? NO_START));
    if (ahead.length > 0) await this.alterOffsets(groupId, ahead);
  }

  /** Returns those of the topics in which the group had a state. */
  deleteOffsets(groupId: string, topics: readonly TopicImage[]): Promise<TopicImage[]> {
    return this.#inTurn(groupId, async () => {
      const known = await this.#run(groupId, (group) => {
        const listed = new Set(listedIn(expectEmpty(group)));
        return topics.filter((topic) => listed.has(topic));
      });
      await this.#deleteStates(groupId, known);
      return known;
    });
  }

  delete(groupId: string): Promise<void> {
    return this.#inTurn(groupId, async () => {
      await this.#deleteStates(groupId, await this.#run(groupId, (group) => listedIn(expectEmpty(group))));
      await this.#groups.run(groupId, (shard) => deleteGroup(shard, groupId));
    });
  }

  async #makeStates(groupId: string, wanted: readonly Partitions[], starts: readonly NewStart[], stateEpoch: number) {
    await this.#run(groupId, (group) => relist(group, wanted, 'initializing'));
    await this.#all(starts, ({ topic, partition, startOffset }) =>
      this.#states.call('initialize', { groupId, topicId: topic.id, partition }, { stateEpoch, startOffset }),
    );
    await this.#run(groupId, (group) => relist(group, wanted, 'initialized'));
  }

  async #deleteStates(groupId: string, topics: readonly TopicImage[]): Promise<void> {
    if (topics.length === 0) return;
    const doomed = topics.map(wholeOf);
    await this.#run(groupId, (group) => relist(group, doomed, 'deleting'));
    const keys = doomed.flatMap(({ topic, partitions }) =>
      partitions.map((partition) => ({ groupId, topicId: topic.id, partition })),
    );
    await this.#rewinding(topics, () => this.#all(keys, (key) => this.#states.call('delete', key, {})));
    await this.#run(groupId, (group) => relist(group, doomed, 'deleted'));
  }

  /** Retention that waits for the group must read its offsets again, since `work` may move them back. */
  async #rewinding(topics: readonly TopicImage[], work: () => Promise<unknown>): Promise<void> {
    await work().finally(() => {
      for (const { name } of topics) this.#groups.holds.forget(name);
    });
  }

  #all<T, R>(items: readonly T[], call: (item: T) => Promise<R>): Promise<R[]> {
    return items.length > CALLS_AT_ONCE ? this.#allInChunks(items, call) : Promise.all(items.map(call));
  }

  /** Calls that wait for the share coordinator to load all go on in one turn, so only a few are under way. */
  async #allInChunks<T, R>(items: readonly T[], call: (item: T) => Promise<R>): Promise<R[]> {
    const results: R[] = [];
    for (const chunk of inChunks(items, CALLS_AT_ONCE)) {
      await this.#groups.parts.machine.clock.nextTurn();
      results.push(...(await Promise.all(chunk.map(call))));
    }
    return results;
  }

  #run<T>(groupId: string, action: (group: ShareGroup) => T): Promise<T> {
    return this.#groups.run(groupId, (shard) => action(expectShareGroup(shard, groupId)));
  }

  #inTurn<T>(groupId: string, work: () => Promise<T>): Promise<T> {
    const result = (this.#latestWork.get(groupId) ?? Promise.resolve()).then(work);
    const ended: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.#latestWork.get(groupId) === ended && this.#latestWork.delete(groupId));
    this.#latestWork.set(groupId, ended);
    return result;
  }
}

function expectEmpty(group: ShareGroup): ShareGroup {
  if (!group.isEmpty) throw notEmpty(group.id);
  return group;
}

/** The group's record is not taken for proof of a state, since an import or a restore may have brought only the one. */
function unconfirmedIn(group: ShareGroup): TopicImage[] {
  const { topics } = group.shard.context.image;
  return [...group.subscribedTopics]
    .flatMap((name) => topics.get(name) ?? [])
    .filter(({ id, partitions }) => (group.confirmedCounts.get(id) ?? 0) < partitions.length);
}

/** The topics in which the group may have a state. The share coordinator removes those of deleted topics by itself. */
function listedIn({ topics, shard }: ShareGroup): TopicImage[] {
  const ids = new Set(
    [...topics.initializingTopics, ...topics.initializedTopics, ...topics.deletingTopics].map(({ topicId }) => topicId),
  );
  return [...ids].flatMap((id) => shard.context.image.topicsById.get(id) ?? []);
}

type Listing = Map<Uuid, ReadonlySet<number>>;

function entriesOf(listing: Listing, { topicsById }: MetadataImage) {
  return [...listing].flatMap(([topicId, partitions]) => {
    const topicName = topicsById.get(topicId)?.name;
    return topicName && partitions.size > 0 ? { topicId, topicName, partitions: [...partitions] } : [];
  });
}

/** Moves partitions to a stage in the group's record, and drops the topics that have been deleted. */
function relist(
  group: ShareGroup,
  moved: readonly Partitions[],
  stage: 'initializing' | 'initialized' | 'deleting' | 'deleted',
): void {
  const { topics: before, shard } = group;
  const listingOf = (entries: readonly { topicId: Uuid; partitions?: number[] }[]): Listing =>
    new Map(entries.map(({ topicId, partitions = [0] }) => [topicId, new Set(partitions)]));
  const [initializing, initialized, deleting] = [
    listingOf(before.initializingTopics),
    listingOf(before.initializedTopics),
    listingOf(before.deletingTopics),
  ];
  for (const {
    topic: { id },
    partitions,
  } of moved) {
    if (stage === 'deleting' || stage === 'deleted') {
      for (const listing of [initializing, initialized, deleting]) listing.delete(id);
      group.confirmedCounts.delete(id);
      if (stage === 'deleting') deleting.set(id, new Set(partitions));
      continue;
    }
    const done = new Set([...(initialized.get(id) ?? []), ...(stage === 'initialized' ? partitions : [])]);
    initialized.set(id, done);
    initializing.set(id, new Set([...(initializing.get(id) ?? []), ...partitions].filter((index) => !done.has(index))));
  }
  const { image } = shard.context;
  const value = {
    initializingTopics: entriesOf(initializing, image),
    initializedTopics: entriesOf(initialized, image),
    deletingTopics: entriesOf(deleting, image).map(({ topicId, topicName }) => ({ topicId, topicName })),
  };
  if (!isDeepStrictEqual(value, before)) shard.write([{ kind: 'shareTopics', key: { groupId: group.id }, value }]);
}
