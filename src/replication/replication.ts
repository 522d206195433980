import { type ReplicationConfig, resolveReplicationConfig } from '../config/replication-config.ts';
import { type DeletedOffset, deletedOffsetOf } from '../metadata/deleted-offsets.ts';
import { messageOf } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import type { Clock } from '../platform/time/clock.ts';
import { Scheduler } from '../platform/time/scheduler.ts';
import { forgetChecks } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog } from '../storage/manager/truncate.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { ClusterLink } from './cluster-link.ts';
import { deletedOffsetIn } from './deleted-records.ts';
import { FollowerFetchState } from './follower-fetch-state.ts';
import { LeaderState } from './leader-state.ts';
import { type Partition, type Waiter, wakeAll } from './partition.ts';
import { Peers } from './peers.ts';
import { ReplicaFetcher } from './replica-fetcher.ts';
import type { ReplicaManagerParts } from './replica-manager.ts';
import { ReplicationThrottle } from './throttle.ts';

const MAX_REVIEW_INTERVAL_MS = 1000;
/** For this long after it gains a partition, a leader keeps followers' fetches short, so that they can add it. */
const HASTE_MS = 1000;
const HASTY_WAIT_MS = 10;

/** All that a broker does because there are others. A single node never loads it. */
export class Replication {
  readonly nodeId: number;
  readonly link: ClusterLink;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly peers: Peers;
  readonly leaderThrottle: ReplicationThrottle;
  readonly followerThrottle: ReplicationThrottle;
  /** Since the start, for the partitions that this broker led. */
  readonly changes = { isrShrinks: 0, isrExpands: 0 };
  /** Followers' fetches that wait. */
  readonly heldFetches = new Set<{ release(): void }>();
  /** Told at once when this broker gains or loses a partition. */
  readonly watchers: ((partition: Partition) => void)[] = [];
  config: ReplicationConfig;
  /** Set if remote storage is on. */
  tiers: RemoteLogManager | undefined;
  isStarted = false;
  isClosed = false;
  readonly #parts: ReplicaManagerParts;
  readonly #scheduler: Scheduler;
  readonly #led = new Map<LeaderState, Partition>();
  readonly #copies = new Map<Partition, FollowerFetchState>();
  readonly #fetchers = new Map<number, ReplicaFetcher>();
  readonly #toWake = new Map<ReadonlySet<Waiter>, number>();
  #gainedAtMs = -Infinity;

  constructor(parts: ReplicaManagerParts, link: ClusterLink) {
    const { machine, nodeId, image } = parts;
    const { clock } = machine;
    this.#parts = parts;
    this.nodeId = nodeId;
    this.link = link;
    this.clock = clock;
    this.logger = machine.logger;
    this.#scheduler = new Scheduler(machine);
    this.peers = new Peers({ nodeId, machine, link, config: () => this.config });
    this.leaderThrottle = new ReplicationThrottle('leader', nodeId, image, clock);
    this.followerThrottle = new ReplicationThrottle('follower', nodeId, image, clock);
    this.config = this.configure();
  }

  configure(): ReplicationConfig {
    this.config = resolveReplicationConfig(this.#parts.layers());
    this.leaderThrottle.bytesPerSecond = this.config.leaderBytesPerSecond;
    this.followerThrottle.bytesPerSecond = this.config.followerBytesPerSecond;
    return this.config;
  }

  start(): void {
    if (this.isStarted) return;
    this.isStarted = true;
    for (const fetcher of this.#fetchers.values()) fetcher.wake();
    const intervalMs = Math.min(MAX_REVIEW_INTERVAL_MS, Math.ceil(this.config.maxLagMs / 4));
    this.#scheduler.repeat(intervalMs, intervalMs, async () => {
      // After a stall, the fetches that have come meanwhile are read first.
      await this.clock.nextTurn();
      for (const leaderState of this.#led.keys()) leaderState.review();
    });
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const partition of [...this.#copies.keys(), ...this.#led.values()]) partition.assume(partition.image);
    this.peers.close();
    await this.#scheduler.stop();
  }

  /** The longest that a follower's fetch is held now. */
  get maxFetchWaitMs(): number {
    return this.clock.monotonicMs() - this.#gainedAtMs < HASTE_MS ? HASTY_WAIT_MS : Infinity;
  }

  /** At the end of this turn, so that one answer has all the partitions that a request has changed. */
  wakeSoon(waiters: ReadonlySet<Waiter>, sizeBytes: number): void {
    if (waiters.size === 0) return;
    if (this.#toWake.size === 0) queueMicrotask(this.#wake);
    this.#toWake.set(waiters, (this.#toWake.get(waiters) ?? 0) + sizeBytes);
  }

  readonly #wake = (): void => {
    for (const [waiters, sizeBytes] of this.#toWake) {
      this.#toWake.delete(waiters);
      wakeAll(waiters, sizeBytes);
    }
  };

  deletedOffsetOf({ topic, index }: Partition): DeletedOffset | undefined {
    return deletedOffsetOf(this.#parts.image, topic.id, index);
  }

  /**
   * After an unclean election a log may end below what has been deleted, where new records would be hidden at once.
   * Then this returns true, and the partition takes its role once its log begins there.
   */
  skipsDeletedRecords(partition: Partition, stored: StoredLog, log: Log): boolean {
    const offset = deletedOffsetIn(log, this.deletedOffsetOf(partition));
    if (offset <= log.logEndOffset) return false;
    this.unfollow(partition);
    this.logger.info(`${partition.name} goes on from offset ${offset}, since all before it has been deleted.`);
    const restart = (): Promise<void> => restartLog(stored, { offset }).finally(() => this.tiers?.refresh());
    partition.withoutRole(restart).catch((error: unknown) => this.logger.error(messageOf(error)));
    return true;
  }

  lead(partition: Partition, log: Log): LeaderState {
    // Nobody has read a follower's files since they were written.
    forgetChecks(log);
    const leaderState = new LeaderState(partition, log, this);
    this.#led.set(leaderState, partition);
    return leaderState;
  }

  /** For when followers have a partition to add to their fetches, or to ask for anew. */
  hasten(): void {
    this.#gainedAtMs = this.clock.monotonicMs();
    for (const fetch of [...this.heldFetches]) fetch.release();
  }

  resign(leaderState: LeaderState): void {
    this.#led.delete(leaderState);
    leaderState.end();
  }

  /** Copies the partition from the leader in its image, if it is not doing so already. */
  follow(partition: Partition, stored: StoredLog, log: Log): void {
    const { leader, leaderEpoch } = partition.image;
    if (this.#copies.get(partition)?.leaderEpoch === leaderEpoch) return;
    const fetcher = this.#fetchers.get(leader) ?? new ReplicaFetcher(leader, this);
    this.#fetchers.set(leader, fetcher);
    this.unfollow(partition);
    log.truncateEpochsFromEnd();
    stored.noteCleanedEverywhere(-1);
    stored.hasExactHighWatermark = false;
    const copy = new FollowerFetchState(partition, stored, this, () => fetcher.wake());
    this.#copies.set(partition, copy);
    fetcher.add(copy);
  }

  unfollow(partition: Partition): void {
    const copy = this.#copies.get(partition);
    this.#copies.delete(partition);
    if (copy) this.#fetchers.get(copy.leaderId)?.remove(copy);
  }

  /** In records, the furthest that a partition which this broker follows is behind its leader's high watermark. */
  get maxLag(): number {
    let lag = 0;
    for (const { leaderOffset, log } of this.#copies.values())
      lag = Math.max(lag, leaderOffset - (log?.logEndOffset ?? Infinity));
    return lag;
  }
}
