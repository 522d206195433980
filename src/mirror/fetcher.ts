import { accepted } from '../client/cluster.ts';
import { MAX_FETCH_BYTES } from '../client/fetch.ts';
import { byTopic } from '../client/leaders.ts';
import { topicsOfMirror } from '../metadata/mirrors.ts';
import { messageOf } from '../platform/errors.ts';
import { coalesce } from '../platform/semaphore.ts';
import { Deadline } from '../platform/time/deadline.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import type { Partition } from '../replication/partition.ts';
import { MirrorFollower } from './follower.ts';
import type { MirrorParts } from './parts.ts';
import type { Source } from './source.ts';

/** From Kafka 2.1 a fetch names the leader epoch, so that no election at the source goes unnoticed. */
const MIN_FETCH_VERSION = 10;
const MAX_WAIT_MS = 500;
const PARTITION_MAX_BYTES = 4 << 20;

/** Fetches one mirror's partitions that this broker leads, with one connection to each leader at the source. */
export class MirrorFetcher {
  readonly #name: string;
  readonly #source: Source;
  readonly #parts: MirrorParts;
  #followers = new Map<Partition, MirrorFollower>();
  /** The ids of the source's brokers that are being fetched from. */
  readonly #fetching = new Set<number>();
  readonly #nextSearch: Deadline;
  #isSearchPlanned = false;
  #isClosed = false;

  constructor(name: string, source: Source, parts: MirrorParts) {
    this.#name = name;
    this.#source = source;
    this.#parts = parts;
    this.#nextSearch = new Deadline(parts.machine.clock, () => void this.#findLeaders());
  }

  get followers(): MirrorFollower[] {
    return [...this.#followers.values()];
  }

  /** This must follow each change of the mirror's topics or of their leaders. */
  update(): void {
    const { controller, replicas } = this.#parts;
    const topics = this.#isClosed ? [] : topicsOfMirror(controller.image, this.#name);
    const led = topics.flatMap(
      ({ id }) => replicas.byId.get(id)?.partitions.filter((each) => each.isAssignedLeader) ?? [],
    );
    const followerOf = (partition: Partition): MirrorFollower =>
      this.#followers.get(partition) ?? new MirrorFollower(this.#name, partition, this.#parts, this.#planSearch);
    this.#followers = new Map(led.map((partition) => [partition, followerOf(partition)]));
    this.#planSearch();
  }

  close(): void {
    this.#isClosed = true;
    this.#followers.clear();
    this.#nextSearch.clear();
  }

  get #leaderless(): MirrorFollower[] {
    return this.followers.filter(({ leader, isHalted }) => !leader && !isHalted);
  }

  /** All the partitions of a lost connection back off in one turn. */
  readonly #planSearch = (): void => {
    if (this.#isSearchPlanned) return;
    this.#isSearchPlanned = true;
    queueMicrotask(() => {
      this.#isSearchPlanned = false;
      const dueAtMs = this.#leaderless.reduce((first, { retryAtMs }) => Math.min(first, retryAtMs), Infinity);
      if (dueAtMs < Infinity) this.#nextSearch.set(Math.max(1, dueAtMs - this.#parts.machine.clock.monotonicMs()));
    });
  };

  readonly #findLeaders = coalesce(async () => {
    const nowMs = this.#parts.machine.clock.monotonicMs();
    const due = this.#leaderless.filter(({ retryAtMs }) => retryAtMs <= nowMs);
    try {
      const topics = due.length > 0 ? await this.#source.describe(due.map(({ topic }) => topic)) : [];
      const byName = new Map(topics.map((topic) => [topic.name, topic]));
      await Promise.all(due.map((follower) => follower.findLeader(byName.get(follower.topic))));
    } catch (error) {
      for (const follower of due) follower.backOff(messageOf(error));
    }
    for (const { leader } of due) if (leader && !this.#fetching.has(leader.id)) void this.#fetchFrom(leader.id);
    this.#planSearch();
  });

  async #fetchFrom(leaderId: number): Promise<void> {
    const ledThere = (): MirrorFollower[] => this.followers.filter(({ leader }) => leader?.id === leaderId);
    this.#fetching.add(leaderId);
    for (let followers = ledThere(); followers.length > 0; followers = ledThere()) {
      try {
        await this.#fetchOnce(leaderId, followers);
      } catch (error) {
        for (const follower of ledThere()) follower.backOff(messageOf(error));
      }
    }
    this.#fetching.delete(leaderId);
  }

  async #fetchOnce(leaderId: number, followers: readonly MirrorFollower[]): Promise<void> {
    const cluster = await this.#source.open();
    const connection = await cluster.connectionTo(leaderId, 'data');
    const nowMs = cluster.clock.monotonicMs();
    // The longer that a partition has been busy, the less often it is looked at.
    const maxWaitMs = followers.reduce(
      (least, { busySinceMs = -Infinity }) => Math.min(least, Math.ceil(1 + (nowMs - busySinceMs) / 4)),
      MAX_WAIT_MS,
    );
    const ready = followers.filter(({ busySinceMs, leader }) => leader && busySinceMs === undefined);
    if (ready.length === 0) return cluster.sleep(maxWaitMs);
    // Only the first partition with records may exceed the limits, so each gets its turn at the front.
    const asked = ready
      .sort((a, b) => a.servedAtMs - b.servedAtMs)
      .map((follower) => {
        const { topic, partition, leader, fetchOffset } = follower;
        return { topic, partition: partition.index, currentLeaderEpoch: leader?.epoch ?? -1, fetchOffset, follower };
      });
    const byName = new Map(asked.map((each) => [each.follower.partition.name, each]));
    const topics = byTopic(asked, (each) => ({ ...each, partitionMaxBytes: PARTITION_MAX_BYTES }));
    const body = {
      maxWaitMs,
      minBytes: 1,
      maxBytes: MAX_FETCH_BYTES,
      topics: topics.map(({ name, partitions }) => ({ topic: name, partitions })),
    };
    let throttleMs = 0;
    await connection.borrow(Fetch, connection.requireVersion(Fetch, MIN_FETCH_VERSION), body, maxWaitMs, (response) => {
      throttleMs = response.throttleTimeMs;
      for (const { topic, partitions } of accepted('read the source', response).responses) {
        for (const fetched of partitions) {
          const { follower, fetchOffset = -1 } = byName.get(`${topic}-${fetched.partitionIndex}`) ?? {};
          if (follower?.leader && this.#followers.get(follower.partition) === follower)
            follower.handleResponse(fetched, fetchOffset, cluster);
        }
      }
    });
    if (throttleMs > 0) await cluster.sleep(Math.min(throttleMs, cluster.config.requestTimeoutMs));
  }
}
