import { KlammError } from '../platform/errors.ts';
import type { Cluster, TopicMetadata } from './cluster.ts';
import { type Fetched, type FetchOptions, fetchFrom } from './fetch.ts';
import { GapWatch } from './gaps.ts';
import { committedOffsets } from './group-offsets.ts';
import { leaderOf, nameOf, partitionsOf, type TopicPartition } from './leaders.ts';
import { type Membership, mustRejoin } from './membership.ts';
import { offsetsAt, Position } from './offsets.ts';
import { isRejection } from './rejection.ts';

/** A fetch waits for every leader, so an idle one must not hold up the others for long. */
const MAX_WAIT_WITH_MANY_LEADERS_MS = 100;

export interface Place extends TopicPartition {
  /** The next to read. The reader moves it on, and it is what a commit stores. */
  offset: number;
  /** Where reading stops, or Infinity. */
  readonly endOffset: number;
}

export interface ConsumerOptions extends Required<FetchOptions> {
  /** The topics to read, as they are now. */
  findTopics(): Promise<TopicMetadata[]>;
  partition: number | undefined;
  /** Where to begin in partitions that have no committed offset. */
  startOffsets(partitions: readonly TopicPartition[]): Promise<number[]>;
  stopsAtEnd: boolean;
  metadataMaxAgeMs: number;
  group: { id: string; member: Membership; commitIntervalMs: number | undefined } | undefined;
  /** Told of an offset that the log does not hold. It may throw. */
  onOutOfRange(place: Place, nearestOffset: number): void;
}

/** Follows the partitions of some topics: all of them, or its share in a group. */
export class Consumer {
  readonly #cluster: Cluster;
  readonly #options: ConsumerOptions;
  readonly #gaps: GapWatch;
  #places: Place[] = [];
  /** The topics and partition counts from which the places were made. */
  #shape: string | undefined;
  #lookedAtMs = -Infinity;
  #committedAtMs = -Infinity;
  #isBehind = true;

  constructor(cluster: Cluster, options: ConsumerOptions) {
    this.#cluster = cluster;
    this.#options = options;
    this.#gaps = new GapWatch(cluster);
  }

  get isAtEnd(): boolean {
    return this.#options.stopsAtEnd && this.#places.every(({ offset, endOffset }) => offset >= endOffset);
  }

  /** Rebalances and commits if either is due. True if the places are new. */
  async keepUp(): Promise<boolean> {
    const { group, findTopics, metadataMaxAgeMs, stopsAtEnd } = this.#options;
    const nowMs = this.#cluster.clock.monotonicMs();
    if (nowMs - this.#committedAtMs >= (group?.commitIntervalMs ?? Infinity)) await this.commit();
    const trouble = group?.member.trouble;
    if (trouble && !mustRejoin(trouble)) throw trouble;
    if (this.#shape !== undefined && !trouble && (stopsAtEnd || nowMs - this.#lookedAtMs < metadataMaxAgeMs))
      return false;

    this.#lookedAtMs = nowMs;
    const topics = await findTopics();
    if (group) await this.#cluster.describe(group.member.watched);
    if (!trouble && this.#shapeOf(topics) === this.#shape) return false;
    await (group ? this.#rejoin(group, topics) : this.#takeAll(topics));
    this.#shape = this.#shapeOf(topics);
    return true;
  }

  async fetch(maxWaitMs: number): Promise<[Place, Fetched][]> {
    const [cluster, options] = [this.#cluster, this.#options];
    // Taking turns at the front keeps a busy partition from filling every response.
    this.#places.push(...this.#places.splice(0, 1));
    const open = this.#places.filter(({ offset, endOffset }) => offset < endOffset);
    const leaders = new Set(open.map((place) => leaderOf(cluster, place)));
    const waitMs = Math.min(maxWaitMs, options.maxWaitMs, leaders.size > 1 ? MAX_WAIT_WITH_MANY_LEADERS_MS : Infinity);
    if (open.length === 0) await cluster.sleep(waitMs);
    const responses: [Place, Fetched][] = [];
    for (const [place, outcome] of await fetchFrom(cluster, open, {
      ...options,
      maxWaitMs: this.#isBehind ? 0 : waitMs,
    })) {
      if (!(outcome instanceof KlammError)) responses.push([place, outcome]);
      else if (isRejection(outcome, 'OFFSET_OUT_OF_RANGE')) await this.#moveIntoLog(place);
      else if (isRejection(outcome, 'UNKNOWN_TOPIC_OR_PARTITION') && !outcome.isRetriable && !options.stopsAtEnd)
        this.#drop(place);
      else throw outcome;
    }
    this.#isBehind = responses.some(([, { records }]) => records?.length);
    for (const place of options.stopsAtEnd ? await this.#gaps.check(responses) : []) place.offset = place.endOffset;
    return responses;
  }

  /** In a rebalance that has gone on without this member, the next owner reads some records again. */
  async commit(): Promise<boolean> {
    const { group } = this.#options;
    this.#committedAtMs = this.#cluster.clock.monotonicMs();
    if (group?.commitIntervalMs === undefined || this.#places.length === 0) return true;
    try {
      await group.member.commit(this.#places);
      return true;
    } catch (error) {
      if (!mustRejoin(error) && !isRejection(error, 'UNKNOWN_TOPIC_OR_PARTITION')) throw error;
      group.member.trouble ??= mustRejoin(error) ? error : undefined;
      return false;
    }
  }

  #shapeOf(topics: readonly TopicMetadata[]): string {
    const others = this.#options.group?.member.watched.map((name) => this.#cluster.topics.get(name)) ?? [];
    return [...topics, ...others].map((topic) => `${topic?.name} ${topic?.topicId} ${topic?.partitions.length}`).join();
  }

  async #takeAll(topics: readonly TopicMetadata[]): Promise<void> {
    const only = this.#options.partition;
    const partitions = topics.flatMap(partitionsOf).filter(({ partition }) => partition === (only ?? partition));
    // All that a partition holds is new if the partition is.
    const fromStart = (fresh: readonly TopicPartition[]): Promise<number[]> =>
      offsetsAt(this.#cluster, fresh, Position.earliest);
    await this.#place(partitions, this.#places, this.#shape === undefined ? this.#options.startOffsets : fromStart);
  }

  async #rejoin(
    { id, member }: NonNullable<ConsumerOptions['group']>,
    topics: readonly TopicMetadata[],
  ): Promise<void> {
    await this.commit();
    const before = this.#places.splice(0);
    const share = await member.join(topics.map(({ name }) => name));
    const committed = await committedOffsets(this.#cluster, id, true);
    const stored = new Map(committed.map((entry) => [nameOf(entry), entry.offset]));
    const ahead = before.filter((place) => place.offset > (stored.get(nameOf(place)) ?? -1));
    await this.#place(share, [...committed, ...ahead], this.#options.startOffsets);
  }

  async #place(
    partitions: readonly TopicPartition[],
    known: readonly (TopicPartition & { offset: number })[],
    startOffsets: ConsumerOptions['startOffsets'],
  ): Promise<void> {
    const { stopsAtEnd, isolation } = this.#options;
    const offsets = new Map(known.map((entry) => [nameOf(entry), entry.offset]));
    const fresh = partitions.filter((partition) => !offsets.has(nameOf(partition)));
    const starts = fresh.length > 0 ? await startOffsets(fresh) : [];
    for (const [index, partition] of fresh.entries()) offsets.set(nameOf(partition), starts[index] ?? 0);
    const ends = stopsAtEnd ? await offsetsAt(this.#cluster, partitions, Position.latest, isolation) : [];
    this.#places = partitions.map((partition, index) => ({
      ...partition,
      offset: offsets.get(nameOf(partition)) ?? 0,
      endOffset: ends[index] ?? Infinity,
    }));
  }

  /** Its topic is deleted. The next look at the topics tells whether that is an error. */
  #drop(place: Place): void {
    this.#places = this.#places.filter((other) => other !== place);
    [this.#shape, this.#lookedAtMs] = ['', -Infinity];
  }

  async #moveIntoLog(place: Place): Promise<void> {
    const [start = 0] = await offsetsAt(this.#cluster, [place], Position.earliest);
    const [end = 0] = await offsetsAt(this.#cluster, [place], Position.latest);
    const nearest = Math.min(Math.max(place.offset, start), end);
    if (nearest !== place.offset) this.#options.onOutOfRange(place, nearest);
    place.offset = nearest;
  }
}
