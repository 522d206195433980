// What a leader knows of its followers, and which of them are in sync. At all times:
//
//   the stored ISR is the metadata's, and changes only through `update`
//   at most one proposal is in flight, and it keeps the leader and names only replicas
//   a follower is proposed only if it has all that may have been committed
//   no follower is beyond the leader's log end offset
//
// The maximal ISR is the stored one plus the follower that is being added. A proposal whose result is unknown may
// have been stored, so any member of the maximal ISR could be elected, and the high watermark waits for them all.

import type { ReplicationConfig } from '../config/replication-config.ts';
import { brokenInvariantOf, type PartitionImage } from '../metadata/partition.ts';
import { assert } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import type { Clock } from '../platform/time/clock.ts';
import type { Uuid } from '../platform/uuid.ts';
import type { Log } from '../storage/log/log.ts';
import type { ClusterLink } from './cluster-link.ts';

/** The next proposal waits this long after one that was rejected. */
const RETRY_MS = 100;
const NO_FOLLOWERS: readonly FollowerState[] = [];

export interface TopicPartition {
  readonly name: string;
  readonly topic: { readonly name: string; readonly id: Uuid };
  readonly index: number;
}

/** What a leader needs once it has a follower. */
export interface IsrContext {
  readonly link: ClusterLink;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly config: ReplicationConfig;
  readonly changes: { isrShrinks: number; isrExpands: number };
  releaseFollowerFetches(): void;
}

/** What a follower's fetch says of its log. */
export interface FollowerOffsets {
  readonly fetchOffset: number;
  readonly logStartOffset: number;
  readonly cleanedOffset: number;
}

/** The offsets are -1 until the follower's first fetch in this leader epoch. */
class FollowerState {
  readonly id: number;
  brokerEpoch = -1;
  logEndOffset = -1;
  logStartOffset = -1;
  cleanedOffset = -1;
  /** The follower has all that the leader had at this time, by the monotonic clock. */
  lastCaughtUpMs = -Infinity;
  lastFetchMs = -Infinity;
  lastFetchLeaderEndOffset = Infinity;
  membership: 'in-sync' | 'proposed' | 'out-of-sync' = 'out-of-sync';

  constructor(id: number) {
    this.id = id;
  }
}

export type Follower = Readonly<FollowerState>;

export class Isr {
  readonly #partition: TopicPartition;
  readonly #log: Log;
  readonly #context: IsrContext | undefined;
  #image: PartitionImage;
  #followers = NO_FOLLOWERS;
  /** This is Infinity while a proposal is in flight, or is stored and not yet in the image. */
  #proposeAtMs = 0;

  /** The first `update` makes the followers. */
  constructor(partition: TopicPartition, log: Log, image: PartitionImage, context: IsrContext | undefined) {
    this.#partition = partition;
    this.#log = log;
    this.#context = context;
    this.#image = image;
  }

  get #cluster(): IsrContext {
    assert(this.#context, 'only a broker of a cluster has followers');
    return this.#context;
  }

  /** The partition as the metadata has it, with the stored ISR and the leader epoch. */
  get image(): PartitionImage {
    return this.#image;
  }

  get followers(): readonly Follower[] {
    return this.#followers;
  }

  /** Whether a proposal that adds a follower is in flight. */
  get isExpanding(): boolean {
    return this.#followers.some(({ membership }) => membership === 'proposed');
  }

  follower(id: number): Follower | undefined {
    return this.#find(id);
  }

  #find(id: number): FollowerState | undefined {
    for (const follower of this.#followers) if (follower.id === id) return follower;
    return undefined;
  }

  /** A new partition epoch ends any proposal, which was either stored or can no longer be. */
  update(image: PartitionImage): void {
    const before = this.#image;
    this.#image = image;
    const { leader, partitionEpoch, replicas, isr } = image;
    if (partitionEpoch === before.partitionEpoch && this.#followers.length === replicas.length - 1) return;
    if (image.leaderEpoch !== before.leaderEpoch) this.#followers = NO_FOLLOWERS;
    this.#proposeAtMs = 0;
    const ids = replicas.filter((id) => id !== leader);
    const hasNewFollower = ids.some((id) => !this.#find(id));
    this.#followers = ids.length === 0 ? NO_FOLLOWERS : ids.map((id) => this.#find(id) ?? new FollowerState(id));
    for (const follower of this.#followers) {
      const isInSync = isr.includes(follower.id);
      // A follower that joins gets the whole lag time. A follower that has left must catch up again to be waited for.
      if (isInSync !== (follower.membership === 'in-sync'))
        follower.lastCaughtUpMs = isInSync ? this.#cluster.clock.monotonicMs() : -Infinity;
      follower.membership = isInSync ? 'in-sync' : 'out-of-sync';
    }
    if (hasNewFollower) this.#cluster.releaseFollowerFetches();
  }

  /**
   * The lowest log end offset in the maximal ISR. A follower that has caught up counts even before it is proposed, or
   * under a steady load it would never reach the high watermark.
   */
  minEndOffset(leaderEndOffset: number): number {
    let offset = leaderEndOffset;
    for (const follower of this.#followers) {
      if (follower.logEndOffset >= offset) continue;
      if (follower.membership !== 'out-of-sync' || (this.#isCaughtUp(follower) && this.#isEligible(follower)))
        offset = follower.logEndOffset;
    }
    return offset;
  }

  /** Whether no follower that is in sync, or is alive and could join, starts below `offset`. */
  allStartFrom(offset: number): boolean {
    return this.#followers.every(
      (each) => each.logStartOffset >= offset || !(each.membership === 'in-sync' || this.#isEligible(each)),
    );
  }

  #isEligible({ id, brokerEpoch }: Follower): boolean {
    return this.#cluster.link.isEligible(id, brokerEpoch);
  }

  #isCaughtUp({ lastCaughtUpMs }: Follower): boolean {
    const { clock, config } = this.#cluster;
    return clock.monotonicMs() - lastCaughtUpMs <= config.maxLagMs;
  }

  /** A follower that had all of the log until this append was caught up until now, however old its last fetch is. */
  noteAppend(formerEndOffset: number): void {
    for (const follower of this.#followers) {
      if (follower.membership === 'in-sync' && follower.logEndOffset === formerEndOffset)
        follower.lastCaughtUpMs = this.#cluster.clock.monotonicMs();
    }
  }

  updateFollowerFetchState(id: number, brokerEpoch: number, offsets: FollowerOffsets): void {
    const { fetchOffset, logStartOffset, cleanedOffset } = offsets;
    const { logEndOffset } = this.#log;
    const follower = this.#find(id);
    if (!follower || fetchOffset > logEndOffset) {
      const invariant = follower ? "a follower must not pass its leader's log end offset" : 'only a replica may follow';
      this.#log.failInvariant(invariant, `broker ${id} at offset ${fetchOffset}`);
      return;
    }
    const nowMs = this.#cluster.clock.monotonicMs();
    if (fetchOffset === logEndOffset) follower.lastCaughtUpMs = nowMs;
    else if (fetchOffset >= follower.lastFetchLeaderEndOffset)
      follower.lastCaughtUpMs = Math.max(follower.lastCaughtUpMs, follower.lastFetchMs);
    follower.lastFetchMs = nowMs;
    follower.lastFetchLeaderEndOffset = logEndOffset;
    follower.brokerEpoch = brokerEpoch;
    follower.logEndOffset = fetchOffset;
    follower.logStartOffset = logStartOffset;
    follower.cleanedOffset = cleanedOffset;
  }

  /** Proposes to add the follower, if it has all that this leader or an earlier one may have committed. */
  maybeExpand(id: number, inheritedOffset: number): void {
    const follower = this.#find(id);
    if (!follower || follower.membership === 'in-sync') return;
    if (follower.logEndOffset < Math.max(this.#log.highWatermark, inheritedOffset)) return;
    if (!this.#mayPropose || !this.#isEligible(follower)) return;
    follower.membership = 'proposed';
    this.#propose([...this.#image.isr, id], `broker ${id} has caught up`);
  }

  /** Proposes to remove the followers that have lagged for `replica.lag.time.max.ms`. */
  maybeShrink(): void {
    const ids = this.#lagging.flatMap((follower) => (this.#isCaughtUp(follower) ? [] : follower.id));
    if (ids.length === 0 || !this.#mayPropose) return;
    const subject = ids.length > 1 ? `brokers ${ids.join(' and ')} have` : `broker ${ids[0]} has`;
    this.#propose(
      this.#image.isr.filter((id) => !ids.includes(id)),
      `${subject} not caught up for replica.lag.time.max.ms (${this.#cluster.config.maxLagMs})`,
    );
  }

  /** No fetcher notices the death of a broker that leads nothing, so its leaders report its silence. */
  suspectSilentFollowers(): void {
    const { clock, config, link } = this.#cluster;
    const sinceMs = clock.monotonicMs() - 2 * config.fetchWaitMs;
    for (const { id, lastFetchMs } of this.#lagging) if (lastFetchMs < sinceMs) link.suspect(id);
  }

  get #lagging(): Follower[] {
    const { logEndOffset } = this.#log;
    return this.#followers.filter((each) => each.membership === 'in-sync' && each.logEndOffset < logEndOffset);
  }

  get #mayPropose(): boolean {
    return this.#cluster.clock.monotonicMs() >= this.#proposeAtMs;
  }

  #propose(ids: readonly number[], reason: string): void {
    const { link, clock, logger, changes } = this.#cluster;
    const { name, topic, index } = this.#partition;
    const image = this.#image;
    const { leaderEpoch, partitionEpoch } = image;
    const broken = brokenInvariantOf({ ...image, isr: ids });
    if (broken) {
      this.#log.failInvariant(broken, `a proposed ISR of ${ids.join(', ')}`);
      return;
    }
    const isr = ids.map((brokerId) => {
      return { brokerId, brokerEpoch: image.isr.includes(brokerId) ? -1 : (this.#find(brokerId)?.brokerEpoch ?? -1) };
    });
    this.#proposeAtMs = Infinity;
    const conclude = (isStored: boolean): void => {
      if (isStored) {
        changes[ids.length > image.isr.length ? 'isrExpands' : 'isrShrinks']++;
        const fields = { event: 'isr', partition: name };
        logger.info(`${name} is in sync on brokers ${ids.join(', ')}, since ${reason}.`, fields);
      } else if (this.#image.partitionEpoch === partitionEpoch) {
        this.#proposeAtMs = clock.monotonicMs() + RETRY_MS;
        for (const each of this.#followers) if (each.membership === 'proposed') each.membership = 'out-of-sync';
      }
    };
    // A rejected promise leaves the result unknown, so the maximal ISR stays as it is.
    link.proposeIsr({ topicId: topic.id, partition: index, leaderEpoch, partitionEpoch, isr }).then(conclude, () => {});
  }
}
