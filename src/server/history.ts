// The last hour of a broker's size and traffic, for the console's charts. It is in memory, and begins with each start.

import { bytesOf, sumOf } from '../platform/lists.ts';
import type { Machine } from '../platform/machine.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import type { ReplicaManager } from '../replication/replica-manager.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';

export const HISTORY_STEP_MS = 10_000;
const KEPT_MS = 3_600_000;
/** A rate is taken over at least this long, since a second holds too few batches to be smooth. */
const MIN_RATE_MS = 2500;
/** Sizes are added up again after this long for each segment, so that a large broker spends no greater share on it. */
const FRESH_MS_PER_SEGMENT = 2;

/** The local bytes are of all replicas here, and the remote bytes of the partitions that this broker leads. */
export type HistorySample = readonly [
  atMs: number,
  localBytes: number,
  remoteBytes: number,
  bytesInPerSecond: number,
  bytesOutPerSecond: number,
];

interface Traffic {
  readonly monotonicMs: number;
  readonly bytesIn: number;
  readonly bytesOut: number;
}

export class BrokerHistory {
  readonly startedAtMs: number;
  readonly #machine: Machine;
  readonly #replicas: ReplicaManager;
  readonly #tiers: () => RemoteLogManager | undefined;
  #samples: HistorySample[] = [];
  /** The traffic at the last two samples, with the later one first. */
  #earlier: readonly [Traffic, Traffic];
  #sizes = { localBytes: 0, remoteBytes: 0, freshUntilMs: -Infinity };
  #task: ScheduledTask | undefined;

  constructor(machine: Machine, replicas: ReplicaManager, tiers: () => RemoteLogManager | undefined) {
    [this.#machine, this.#replicas, this.#tiers] = [machine, replicas, tiers];
    this.startedAtMs = machine.clock.wallMs();
    const none = { monotonicMs: machine.clock.monotonicMs(), bytesIn: 0, bytesOut: 0 };
    this.#earlier = [none, none];
  }

  /** Every broker samples at the same multiples of the wall clock, so that their histories add up. */
  start(): void {
    const { clock } = this.#machine;
    const nearestStepMs = (): number => HISTORY_STEP_MS * Math.round(clock.wallMs() / HISTORY_STEP_MS);
    const intervalMs = (): number => nearestStepMs() + HISTORY_STEP_MS - clock.wallMs();
    this.#task = new ScheduledTask(this.#machine, { intervalMs }, () => {
      const [atMs, traffic] = [nearestStepMs(), this.#traffic()];
      // The wall clock may have been set back.
      this.#samples = this.#samples.filter(([eachMs]) => eachMs < atMs && eachMs >= atMs - KEPT_MS);
      this.#samples.push(this.#sample(atMs, traffic));
      this.#earlier = [traffic, this.#earlier[0]];
    });
  }

  async close(): Promise<void> {
    await this.#task?.stop();
  }

  /** The oldest comes first. */
  get samples(): readonly HistorySample[] {
    return this.#samples;
  }

  now(): HistorySample {
    return this.#sample(this.#machine.clock.wallMs(), this.#traffic());
  }

  #sample(atMs: number, traffic: Traffic): HistorySample {
    const from = this.#earlier[traffic.monotonicMs - this.#earlier[0].monotonicMs < MIN_RATE_MS ? 1 : 0];
    const rateOf = (name: 'bytesIn' | 'bytesOut'): number =>
      Math.round((1000 * (traffic[name] - from[name])) / Math.max(MIN_RATE_MS, traffic.monotonicMs - from.monotonicMs));
    if (traffic.monotonicMs >= this.#sizes.freshUntilMs) this.#measure(traffic.monotonicMs);
    return [atMs, this.#sizes.localBytes, this.#sizes.remoteBytes, rateOf('bytesIn'), rateOf('bytesOut')];
  }

  #traffic(): Traffic {
    let { bytesIn, bytesOut } = this.#replicas.formerTraffic;
    for (const { traffic } of this.#replicas.byName.values()) {
      bytesIn += traffic.bytesIn;
      bytesOut += traffic.bytesOut;
    }
    return { monotonicMs: this.#machine.clock.monotonicMs(), bytesIn, bytesOut };
  }

  #measure(nowMs: number): void {
    let [localBytes, remoteBytes, segmentCount] = [0, 0, 0];
    for (const { partitions } of this.#replicas.byName.values()) {
      for (const { stored, isLeader } of partitions) {
        const log = stored?.servedLog;
        if (!log) continue;
        const remote = (isLeader && this.#tiers()?.of(log)?.segments) || [];
        localBytes += sumOf(log.segments.all, (segment) => log.segments.sizeOf(segment));
        remoteBytes += bytesOf(remote);
        segmentCount += log.segments.all.length + remote.length;
      }
    }
    this.#sizes = { localBytes, remoteBytes, freshUntilMs: nowMs + segmentCount * FRESH_MS_PER_SEGMENT };
  }
}
