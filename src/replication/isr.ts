import type { Partition } from './partition.ts';
import type { Replication } from './replication.ts';

/** After a proposal that was not stored. */
const RETRY_MS = 100;

/** What a leader knows of a follower, from its fetches. Offsets are -1 until the first. */
export class Follower {
  readonly id: number;
  brokerEpoch = -1;
  endOffset = -1;
  startOffset = -1;
  cleanedOffset = -1;
  /** By the monotonic clock: it has all that the leader had then. */
  caughtUpMs = -Infinity;
  fetchedMs = -Infinity;
  /** The leader's, at `fetchedMs`. */
  leaderEndOffset = Infinity;
  isInSync = false;
  /** A proposal that adds it may have been stored, so it could be elected. */
  isProposed = false;

  constructor(id: number) {
    this.id = id;
  }
}

/** A leader's followers, and its proposals of which are in sync. */
export class Followers {
  all: Follower[] = [];
  readonly #partition: Partition;
  readonly #replication: Replication;
  #leaderEpoch = -1;
  #partitionEpoch = -1;
  /** Infinity while a proposal is under way, or is stored and not yet in the image. */
  #proposeAtMs = 0;

  constructor(partition: Partition, replication: Replication) {
    this.#partition = partition;
    this.#replication = replication;
  }

  find(id: number): Follower | undefined {
    for (const follower of this.all) if (follower.id === id) return follower;
    return undefined;
  }

  /** For a change in the partition's image, which ends any proposal. */
  update(): void {
    const { leader, leaderEpoch, partitionEpoch, replicas, isr } = this.#partition.image;
    if (partitionEpoch === this.#partitionEpoch) return;
    if (leaderEpoch !== this.#leaderEpoch) this.all = [];
    [this.#leaderEpoch, this.#partitionEpoch] = [leaderEpoch, partitionEpoch];
    this.#proposeAtMs = 0;
    const hasNewcomer = replicas.some((id) => id !== leader && !this.find(id));
    this.all = replicas.filter((id) => id !== leader).map((id) => this.find(id) ?? new Follower(id));
    for (const follower of this.all) {
      const isInSync = isr.includes(follower.id);
      // One that joins gets the whole of its time, and one that has left must catch up anew to be waited for.
      if (isInSync !== follower.isInSync)
        follower.caughtUpMs = isInSync ? this.#replication.clock.monotonicMs() : -Infinity;
      follower.isInSync = isInSync;
      follower.isProposed = false;
    }
    if (hasNewcomer) this.#replication.hasten();
  }

  /**
   * The offset up to which all that count have the log. One that keeps up counts before it joins, or under a steady
   * load it would never be level with the high watermark.
   */
  commonOffset(ownOffset: number): number {
    let offset = ownOffset;
    for (const follower of this.all) {
      if (follower.endOffset >= offset) continue;
      if (follower.isInSync || follower.isProposed || (this.#keepsUp(follower) && this.mayJoin(follower))) {
        offset = follower.endOffset;
      }
    }
    return offset;
  }

  mayJoin({ id, brokerEpoch }: Follower): boolean {
    return this.#replication.link.isEligible(id, brokerEpoch);
  }

  #keepsUp({ caughtUpMs }: Follower): boolean {
    const { clock, config } = this.#replication;
    return clock.monotonicMs() - caughtUpMs <= config.maxLagMs;
  }

  /** For a follower that has all that may have been committed. */
  admit(follower: Follower): void {
    if (!this.#mayPropose || !this.mayJoin(follower)) return;
    follower.isProposed = true;
    this.#propose([...this.#partition.image.isr, follower.id], `broker ${follower.id} has caught up`);
  }

  /** A follower that leads nothing has no fetcher to notice its death. */
  suspectSilent(endOffset: number): void {
    const { clock, config, link } = this.#replication;
    const sinceMs = clock.monotonicMs() - 2 * config.fetchWaitMs;
    for (const each of this.all) {
      if (each.isInSync && each.endOffset < endOffset && each.fetchedMs < sinceMs) link.suspect(each.id);
    }
  }

  dropLaggards(endOffset: number): void {
    const behind = this.all.filter((each) => each.isInSync && each.endOffset !== endOffset && !this.#keepsUp(each));
    if (!this.#mayPropose || behind.length === 0) return;
    const ids = behind.map(({ id }) => id);
    const lag = `${ids.length > 1 ? `brokers ${ids.join(' and ')} have` : `broker ${ids[0]} has`} not caught up for replica.lag.time.max.ms (${this.#replication.config.maxLagMs})`;
    const kept = this.#partition.image.isr.filter((id) => !ids.includes(id));
    this.#propose(kept, lag);
  }

  get #mayPropose(): boolean {
    return this.#replication.clock.monotonicMs() >= this.#proposeAtMs;
  }

  #propose(ids: readonly number[], reason: string): void {
    const { link, clock, logger, changes } = this.#replication;
    const { name, topic, index, image } = this.#partition;
    const { leaderEpoch, partitionEpoch } = image;
    const isr = ids.map((brokerId) => {
      return { brokerId, brokerEpoch: image.isr.includes(brokerId) ? -1 : (this.find(brokerId)?.brokerEpoch ?? -1) };
    });
    this.#proposeAtMs = Infinity;
    const conclude = (isStored: boolean): void => {
      if (isStored) {
        changes[ids.length > image.isr.length ? 'isrExpands' : 'isrShrinks']++;
        const fields = { event: 'isr', partition: name };
        logger.info(`${name} is in sync on brokers ${ids.join(', ')}, since ${reason}.`, fields);
      } else if (this.#partitionEpoch === partitionEpoch) {
        this.#proposeAtMs = clock.monotonicMs() + RETRY_MS;
        for (const follower of this.all) follower.isProposed = false;
      }
    };
    // With the outcome unknown, the high watermark goes on waiting for both the old and the proposed members.
    link.proposeIsr({ topicId: topic.id, partition: index, leaderEpoch, partitionEpoch, isr }).then(conclude, () => {});
  }
}
