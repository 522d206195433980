// Only committed records can be deleted. If producers that wait for no follower filled every broker with uncommitted
// ones, no follower would have room to fetch them, and none would ever be committed.

import { BUDGET } from '../config/broker-config.ts';
import { NotReady } from '../platform/disk/not-ready.ts';
import { sumOf } from '../platform/lists.ts';
import { type Clock, sleep } from '../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { type DirectoryBudget, MAX_HOLD_MS } from '../storage/health/directory-budget.ts';
import type { Log } from '../storage/log/log.ts';
import type { Partition } from './partition.ts';

/** Uncommitted records may take this share of the room that can be reused, and at least the second of the budget. */
const MAX_SHARE = 1 / 4;
const MIN_BUDGET_SHARE = 1 / 64;
/** They are counted each time that this share of their limit has been written. */
const STEP_SHARE = 1 / 8;
const MIN_POLL_MS = 5;
const POLL_MS_PER_LOG = 0.02;

/** Holds back the producers whose followers are furthest behind, while one directory has too much that is uncommitted. */
export class LagLimit {
  readonly #budget: DirectoryBudget;
  readonly #clock: Clock;
  readonly #replicas: () => { partition: Partition; log: Log }[];
  /** Since when each partition has been held back. */
  #held = new Map<Partition, number>();
  #bytesUntilCount = 0;
  #countDueAtMs = Infinity;

  constructor(budget: DirectoryBudget, clock: Clock, replicas: () => { partition: Partition; log: Log }[]) {
    this.#budget = budget;
    this.#clock = clock;
    this.#replicas = replicas;
  }

  /** Throws as `DirectoryBudget.admit` does. */
  admit(partition: Partition, sizeBytes: number): void {
    const nowMs = this.#clock.monotonicMs();
    if (this.#bytesUntilCount <= 0 || nowMs >= this.#countDueAtMs) this.#count(nowMs);
    const sinceMs = this.#held.get(partition);
    if (sinceMs === undefined) this.#bytesUntilCount -= sizeBytes;
    else if (nowMs - sinceMs < MAX_HOLD_MS) throw new NotReady(sleep(this.#clock, this.#countDueAtMs - nowMs));
    else {
      const message = `${partition.name} has as many uncommitted records as ${BUDGET} allows. Its followers must catch up.`;
      partition.stored?.log?.warn(message);
      throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, message);
    }
  }

  /** The limit depends on the budget. */
  forget(): void {
    this.#bytesUntilCount = 0;
  }

  #count(nowMs: number): void {
    const { maxBytes, usage } = this.#budget;
    const replicas = this.#replicas();
    const reusableBytes = sumOf(replicas, ({ log: { config, dir } }) =>
      config.tiering || (config.deletes && !config.compacts) ? usage.bytesAt(dir) : 0,
    );
    const limitBytes = Math.max(MIN_BUDGET_SHARE * maxBytes, MAX_SHARE * (maxBytes - usage.usedBytes + reusableBytes));
    const lags = replicas
      .filter(({ partition, log }) => partition.isLeader && log.highWatermark < log.logEndOffset)
      .map(({ partition, log }) => ({ partition, sizeBytes: uncommittedBytesOf(log) }));
    const totalBytes = sumOf(lags, ({ sizeBytes }) => sizeBytes);
    const worst = totalBytes > limitBytes ? lags.filter(({ sizeBytes }) => sizeBytes * lags.length >= totalBytes) : [];
    this.#held = new Map(worst.map(({ partition }) => [partition, this.#held.get(partition) ?? nowMs]));
    this.#bytesUntilCount = STEP_SHARE * limitBytes;
    const pollMs = Math.max(MIN_POLL_MS, POLL_MS_PER_LOG * replicas.length);
    this.#countDueAtMs = worst.length > 0 ? nowMs + pollMs : Infinity;
  }
}

/** The records of the segment with the high watermark are taken to be of one size. */
function uncommittedBytesOf({ segments, highWatermark }: Log): number {
  return sumOf(segments.all.slice(segments.indexOf(highWatermark)), (segment) => {
    const { baseOffset, endOffset } = segments.spanOf(segment);
    const share = baseOffset >= highWatermark ? 1 : (endOffset - highWatermark) / (endOffset - baseOffset);
    return Math.ceil(share * segments.sizeOf(segment));
  });
}
