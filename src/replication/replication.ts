import type { ConfigLayers } from '../config/precedence.ts';
import { type ReplicationConfig, resolveReplicationConfig } from '../config/replication-config.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import type { Clock } from '../platform/time/clock.ts';
import { Scheduler } from '../platform/time/scheduler.ts';
import { forgetChecks } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import type { LeaderTime } from '../storage/manager/max-age.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { ClusterLink } from './cluster-link.ts';
import { type FollowerContext, FollowerFetchState } from './follower-fetch-state.ts';
import type { IsrContext } from './isr.ts';
import type { FetcherManager, Partition, PartitionContext } from './partition.ts';
import { Peers } from './peers.ts';
import { ReplicaFetcher } from './replica-fetcher.ts';
import { ReplicationThrottle } from './throttle.ts';

const MAX_REVIEW_INTERVAL_MS = 1000;
/** For this long after it gains a follower, a leader keeps all fetches short, so that the partition is soon added. */
const SHORT_FETCHES_MS = 1000;
const SHORT_FETCH_WAIT_MS = 10;

/**
 * All that a broker does because there are others: fetchers, connections, throttles and the watch on lagging followers.
 */
export class Replication implements IsrContext, FollowerContext, FetcherManager {
  readonly nodeId: number;
  readonly link: ClusterLink;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly peers: Peers;
  readonly leaderThrottle: ReplicationThrottle;
  readonly followerThrottle: ReplicationThrottle;
  /** These count from the start, for the partitions that this broker led. */
  readonly changes = { isrShrinks: 0, isrExpands: 0 };
  /** Followers' fetches that wait for records. */
  readonly heldFetches = new Set<{ release(): void }>();
  config: ReplicationConfig;
  isStarted = false;
  isClosed = false;
  readonly #context: PartitionContext;
  readonly #layers: () => ConfigLayers;
  readonly #scheduler: Scheduler;
  readonly #led = new Set<Partition>();
  readonly #followed = new Map<Partition, FollowerFetchState>();
  readonly #fetchers = new Map<number, ReplicaFetcher>();
  #releasedAtMs = -Infinity;
  #hasStoppedFetching = false;

  constructor(machine: Machine, context: PartitionContext, link: ClusterLink, layers: () => ConfigLayers) {
    const { nodeId, image, clock } = context;
    this.#context = context;
    this.#layers = layers;
    this.nodeId = nodeId;
    this.link = link;
    this.clock = clock;
    this.logger = machine.logger;
    this.#scheduler = new Scheduler(machine);
    this.peers = new Peers({ nodeId, machine, link, config: () => this.config });
    this.leaderThrottle = new ReplicationThrottle('leader', nodeId, image, clock);
    this.followerThrottle = new ReplicationThrottle('follower', nodeId, image, clock);
    this.config = this.configure();
    context.leaderListeners.push((partition) => this.#noteLeaderChange(partition));
  }

  get tiers(): RemoteLogManager | undefined {
    return this.#context.tiers;
  }

  configure(): ReplicationConfig {
    this.config = resolveReplicationConfig(this.#layers());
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
      for (const { leaderState } of this.#led) leaderState?.review();
    });
  }

  stopFetching(): void {
    this.#hasStoppedFetching = true;
    for (const partition of [...this.#followed.keys()]) this.removeFetcher(partition);
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const partition of [...this.#followed.keys(), ...this.#led]) partition.applyImage(partition.image);
    this.peers.close();
    await this.#scheduler.stop();
  }

  #noteLeaderChange(partition: Partition): void {
    const log = partition.isLeader ? partition.stored?.log : undefined;
    if (log) {
      this.#led.add(partition);
      // Nobody has read a follower's files since they were written.
      forgetChecks(log);
    } else this.#led.delete(partition);
  }

  /** The longest that a follower's fetch is held now. */
  get maxFetchWaitMs(): number {
    return this.clock.monotonicMs() - this.#releasedAtMs < SHORT_FETCHES_MS ? SHORT_FETCH_WAIT_MS : Infinity;
  }

  /** Responds to the fetches that wait, since followers have a partition to add to them or to request anew. */
  releaseFollowerFetches(): void {
    this.#releasedAtMs = this.clock.monotonicMs();
    for (const fetch of [...this.heldFetches]) fetch.release();
  }

  addFetcher(partition: Partition, stored: StoredLog, log: Log): void {
    const { leader, leaderEpoch } = partition.image;
    if (this.#hasStoppedFetching || this.#followed.get(partition)?.leaderEpoch === leaderEpoch) return;
    const fetcher = this.#fetchers.get(leader) ?? new ReplicaFetcher(leader, this);
    this.#fetchers.set(leader, fetcher);
    this.removeFetcher(partition);
    log.truncateEpochsFromEnd();
    stored.noteCleanedEverywhere(-1);
    stored.hasExactHighWatermark = false;
    const state = new FollowerFetchState(partition, stored, this, () => fetcher.wake());
    this.#followed.set(partition, state);
    fetcher.add(state);
  }

  removeFetcher(partition: Partition): void {
    const state = this.#followed.get(partition);
    this.#followed.delete(partition);
    if (state) this.#fetchers.get(state.leaderId)?.remove(state);
  }

  timeOf(leaderId: number): LeaderTime | undefined {
    return this.#fetchers.get(leaderId)?.leaderTime;
  }

  /** The most records by which a partition that this broker follows is behind its leader's high watermark. */
  get maxLag(): number {
    let lag = 0;
    for (const { leaderHighWatermark, log } of this.#followed.values())
      lag = Math.max(lag, leaderHighWatermark - (log?.logEndOffset ?? Infinity));
    return lag;
  }
}
