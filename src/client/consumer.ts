import { KlammError } from '../platform/errors.ts';
import { type Cluster, isRejection, type TopicMetadata } from './cluster.ts';
import { type Fetched, type FetchOptions, fetchFrom, GapWatch } from './fetch.ts';
import { committedOffsets } from './groups.ts';
import { leaderOf, nameOf, offsetsAt, Position, partitionsOf, type TopicPartition } from './leaders.ts';
import { type Membership, mustRejoin } from './membership.ts';

/** A fetch waits for every leader, so an idle leader must not hold up the others for long. */
const MAX_WAIT_WITH_MANY_LEADERS_MS = 100;

export interface ConsumerPosition extends TopicPartition {
  /** The next offset to read. The caller advances it, and a commit stores it. */
  offset: number;
  /** Where reading stops, or Infinity. */
  readonly endOffset: number;
}

export interface ConsumerOptions extends Required<FetchOptions> {
  /** Returns the current metadata of the topics to read. */
  findTopics(cluster: Cluster): Promise<TopicMetadata[]>;
  partition: number | undefined;
  /** Returns where to begin in partitions that have no committed offset. */
  startOffsets(cluster: Cluster, partitions: readonly TopicPartition[]): Promise<number[]>;
  stopsAtEnd: boolean;
  metadataMaxAgeMs: number;
  group: { id: string; member: Membership; commitIntervalMs: number | undefined } | undefined;
  /** This is called for an offset that the log does not hold, and may throw. */
  onOutOfRange(position: ConsumerPosition, nearestOffset: number): void;
}

/** Follows the partitions of some topics: all of them, or its assignment in a group. */
export class Consumer {
  readonly #cluster: Cluster;
  #options: ConsumerOptions;
  readonly #gaps: GapWatch;
  #positions: ConsumerPosition[] = [];
  /** The topics and partition counts from which the positions were made. */
  #shape: string | undefined;
  #refreshedAtMs = -Infinity;
  #committedAtMs = -Infinity;
  #isBehind = true;

  constructor(cluster: Cluster, options: ConsumerOptions) {
    this.#cluster = cluster;
    this.#options = options;
    this.#gaps = new GapWatch(cluster);
  }

  get isAtEnd(): boolean {
    return this.#options.stopsAtEnd && this.#positions.every(({ offset, endOffset }) => offset >= endOffset);
  }

  /** The offsets that are left to read, or Infinity. */
  get offsetsLeft(): number {
    return this.#positions.reduce((sum, { offset, endOffset }) => sum + Math.max(0, endOffset - offset), 0);
  }

  /** From now on, it reads only up to where the partitions end now. */
  async stopAtEnd(): Promise<void> {
    if (this.#options.stopsAtEnd) return;
    this.#refreshedAtMs = -Infinity;
    await this.keepUp();
    this.#options = { ...this.#options, stopsAtEnd: true };
    await this.#assign(this.#positions, this.#positions, this.#options.startOffsets);
  }

  /** Rebalances and commits if either is due. Returns true if the positions are new. */
  async keepUp(): Promise<boolean> {
    const { group, findTopics, metadataMaxAgeMs, stopsAtEnd } = this.#options;
    const nowMs = this.#cluster.clock.monotonicMs();
    if (nowMs - this.#committedAtMs >= (group?.commitIntervalMs ?? Infinity)) await this.commit();
    const error = group?.member.heartbeatError;
    if (error && !mustRejoin(error)) throw error;
    if (this.#shape !== undefined && !error && (stopsAtEnd || nowMs - this.#refreshedAtMs < metadataMaxAgeMs))
      return false;

    this.#refreshedAtMs = nowMs;
    const topics = await findTopics(this.#cluster);
    if (group) await this.#cluster.describe(group.member.watched);
    if (!error && this.#shapeOf(topics) === this.#shape) return false;
    await (group ? this.#rejoin(group, topics) : this.#takeAll(topics));
    this.#shape = this.#shapeOf(topics);
    return true;
  }

  async fetch(maxWaitMs: number): Promise<[ConsumerPosition, Fetched][]> {
    const [cluster, options] = [this.#cluster, this.#options];
    // Taking turns at the front keeps a busy partition from filling every response.
    this.#positions.push(...this.#positions.splice(0, 1));
    const open = this.#positions.filter(({ offset, endOffset }) => offset < endOffset);
    const leaders = new Set(open.map((position) => leaderOf(cluster, position)));
    const waitMs = Math.min(maxWaitMs, options.maxWaitMs, leaders.size > 1 ? MAX_WAIT_WITH_MANY_LEADERS_MS : Infinity);
    if (open.length === 0) await cluster.sleep(waitMs);
    const responses: [ConsumerPosition, Fetched][] = [];
    for (const [position, outcome] of await fetchFrom(cluster, open, {
      ...options,
      maxWaitMs: this.#isBehind ? 0 : waitMs,
    })) {
      if (!(outcome instanceof KlammError)) responses.push([position, outcome]);
      else if (isRejection(outcome, 'OFFSET_OUT_OF_RANGE')) await this.#resetOffset(position);
      else if (isRejection(outcome, 'UNKNOWN_TOPIC_OR_PARTITION') && !outcome.isRetriable && !options.stopsAtEnd)
        this.#drop(position);
      else throw outcome;
    }
    this.#isBehind = responses.some(([, { records }]) => records?.length);
    for (const position of options.stopsAtEnd ? await this.#gaps.check(responses) : [])
      position.offset = position.endOffset;
    return responses;
  }

  /** In a rebalance that has gone on without this member, the next owner reads some records again. */
  async commit(): Promise<boolean> {
    const { group } = this.#options;
    this.#committedAtMs = this.#cluster.clock.monotonicMs();
    if (group?.commitIntervalMs === undefined || this.#positions.length === 0) return true;
    try {
      await group.member.commit(this.#positions);
      return true;
    } catch (error) {
      if (!mustRejoin(error) && !isRejection(error, 'UNKNOWN_TOPIC_OR_PARTITION')) throw error;
      group.member.heartbeatError ??= mustRejoin(error) ? error : undefined;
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
    // A partition that has appeared since the start is read from its beginning, since all its records are new.
    const fromStart: ConsumerOptions['startOffsets'] = (cluster, fresh) => offsetsAt(cluster, fresh, Position.earliest);
    await this.#assign(partitions, this.#positions, this.#shape === undefined ? this.#options.startOffsets : fromStart);
  }

  async #rejoin(
    { id, member }: NonNullable<ConsumerOptions['group']>,
    topics: readonly TopicMetadata[],
  ): Promise<void> {
    await this.commit();
    const before = this.#positions.splice(0);
    const assignment = await member.join(topics.map(({ name }) => name));
    const committed = await committedOffsets(this.#cluster, id, true);
    const stored = new Map(committed.map((entry) => [nameOf(entry), entry.offset]));
    const ahead = before.filter((position) => position.offset > (stored.get(nameOf(position)) ?? -1));
    await this.#assign(assignment, [...committed, ...ahead], this.#options.startOffsets);
  }

  async #assign(
    partitions: readonly TopicPartition[],
    known: readonly (TopicPartition & { offset: number })[],
    startOffsets: ConsumerOptions['startOffsets'],
  ): Promise<void> {
    const { stopsAtEnd, isolation } = this.#options;
    const offsets = new Map(known.map((entry) => [nameOf(entry), entry.offset]));
    const fresh = partitions.filter((partition) => !offsets.has(nameOf(partition)));
    const starts = fresh.length > 0 ? await startOffsets(this.#cluster, fresh) : [];
    for (const [index, partition] of fresh.entries()) offsets.set(nameOf(partition), starts[index] ?? 0);
    const ends = stopsAtEnd ? await offsetsAt(this.#cluster, partitions, Position.latest, isolation) : [];
    this.#positions = partitions.map((partition, index) => ({
      ...partition,
      offset: offsets.get(nameOf(partition)) ?? 0,
      endOffset: ends[index] ?? Infinity,
    }));
  }

  /** The partition's topic has been deleted. The next metadata refresh tells whether that is an error. */
  #drop(position: ConsumerPosition): void {
    this.#positions = this.#positions.filter((other) => other !== position);
    [this.#shape, this.#refreshedAtMs] = ['', -Infinity];
  }

  async #resetOffset(position: ConsumerPosition): Promise<void> {
    const [start = 0] = await offsetsAt(this.#cluster, [position], Position.earliest);
    const [end = 0] = await offsetsAt(this.#cluster, [position], Position.latest);
    const nearest = Math.min(Math.max(position.offset, start), end);
    if (nearest !== position.offset) this.#options.onOutOfRange(position, nearest);
    position.offset = nearest;
  }
}
