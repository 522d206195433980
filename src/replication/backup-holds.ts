// A broker's part in the cut of a backup. Nothing here is stored: a backup that finds its hold gone takes a new cut.

import { bytesOf } from '../platform/lists.ts';
import type { Clock } from '../platform/time/clock.ts';
import { Deadline } from '../platform/time/deadline.ts';
import type { Uuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { LeaderState } from './leader-state.ts';
import type { Partition } from './partition.ts';
import type { ReplicaManager } from './replica-manager.ts';

/** The holds of a backup that has been silent for this long end. */
const LEASE_MS = 60_000;
/** After this much silence it is taken to have been killed, and another backup to the same URL may replace it. */
export const TAKEOVER_MS = 5000;
export const MAX_PAUSE_MS = 1600;
const MAX_RUNS = 16;

interface Hold {
  readonly term: LeaderState;
  readonly stored: StoredLog;
}

interface Run {
  readonly url: string;
  readonly holds: Map<Partition, Hold>;
  readonly lease: Deadline;
  readonly pause: Deadline;
  /** These end the pause, and are undefined unless it is on. */
  resumers: (() => void)[] | undefined;
  heardAtMs: number;
}

const lost = (message: string): ApiError => new ApiError(ErrorCode.INVALID_FETCH_SESSION_EPOCH, message);

export class BackupHolds {
  readonly #replicas: ReplicaManager;
  readonly #clock: Clock;
  readonly #runs = new Map<Uuid, Run>();

  constructor(replicas: ReplicaManager, clock: Clock) {
    this.#replicas = replicas;
    this.#clock = clock;
  }

  /** Holds every log that this broker leads, in place of whatever the run held before. */
  hold(runId: Uuid, url: string): void {
    const clock = this.#clock;
    for (const [id, other] of this.#runs) {
      if (id !== runId && other.url !== url) continue;
      if (id !== runId && clock.monotonicMs() - other.heardAtMs < TAKEOVER_MS)
        throw new ApiError(ErrorCode.CONCURRENT_TRANSACTIONS, `Another backup to ${url} is under way.`);
      this.end(id);
    }
    if (this.#runs.size >= MAX_RUNS)
      throw new ApiError(ErrorCode.CONCURRENT_TRANSACTIONS, `${MAX_RUNS} backups are under way, the most.`);
    const run: Run = {
      url,
      holds: new Map(),
      lease: new Deadline(clock, () => this.end(runId)),
      pause: new Deadline(clock, () => endPause(run)),
      resumers: undefined,
      heardAtMs: 0,
    };
    this.#runs.set(runId, run);
    this.renew(runId);
    for (const { partitions } of this.#replicas.byName.values()) {
      for (const partition of partitions) {
        const { leaderState: term, stored } = partition;
        if (!term || !stored) continue;
        stored.backupHolds.add(runId);
        run.holds.set(partition, { term, stored });
      }
    }
  }

  /** The held logs whose high watermark is at least any that a client has been told. */
  logsOf(runId: Uuid): { partition: Partition; log: Log }[] {
    return [...this.renew(runId).holds].flatMap(([partition, hold]) => {
      const log = logOf(runId, partition, hold);
      return log && hold.term.knowsEnd ? { partition, log } : [];
    });
  }

  pause(runId: Uuid, pauseMs: number): void {
    const run = this.renew(runId);
    endPause(run);
    run.resumers = pauseMs > 0 ? [...run.holds.values()].map(({ term }) => term.pauseHighWatermark()) : [];
    if (pauseMs > 0) run.pause.set(Math.min(pauseMs, MAX_PAUSE_MS));
  }

  resume(runId: Uuid): void {
    const run = this.renew(runId);
    if (!run.resumers) throw lost('The brokers did not all respond while their high watermarks stood still.');
    endPause(run);
  }

  /** Throws unless the hold has been unbroken. */
  expectHeld(runId: Uuid, partition: Partition): { stored: StoredLog; log: Log } {
    const hold = this.renew(runId).holds.get(partition);
    const log = hold && logOf(runId, partition, hold);
    if (hold && log) return { stored: hold.stored, log };
    throw lost(`${partition.name} has changed its leader since the cut, or has been compacted on request.`);
  }

  renew(runId: Uuid): Run {
    const run = this.#runs.get(runId);
    if (!run) throw lost('The broker has restarted since the cut, or has not heard from this backup in time.');
    run.heardAtMs = this.#clock.monotonicMs();
    run.lease.set(LEASE_MS);
    return run;
  }

  end(runId: Uuid): void {
    const run = this.#runs.get(runId);
    if (!run) return;
    this.#runs.delete(runId);
    run.lease.clear();
    endPause(run);
    for (const { stored } of run.holds.values()) stored.backupHolds.delete(runId);
  }

  close(): void {
    for (const id of this.#runs.keys()) this.end(id);
  }
}

function logOf(runId: Uuid, partition: Partition, { term, stored }: Hold): Log | undefined {
  return partition.leaderState === term && stored.backupHolds.has(runId) ? stored.servedLog : undefined;
}

function endPause(run: Run): void {
  const { resumers = [] } = run;
  run.resumers = undefined;
  run.pause.clear();
  for (const resume of resumers) resume();
}

/** Both tiers count, each record once. */
export function sizeAcrossTiers({ segments, remote }: Log): number {
  const { baseOffset } = segments.first;
  const earlier = remote?.summarise().segments.filter(({ endOffset }) => endOffset <= baseOffset) ?? [];
  return segments.all.reduce((sum, segment) => sum + segments.sizeOf(segment), bytesOf(earlier));
}
