import type { CleanerConfig } from '../../config/broker-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import { type Cadence, untilNextBeat } from '../../platform/time/cadence.ts';
import { backoffMs, type Timer } from '../../platform/time/clock.ts';
import { cadenceOf } from '../../platform/time/scheduler.ts';
import { lookForDamage } from '../log/checks.ts';
import type { Log } from '../log/log.ts';
import type { LogContext } from '../log/log-context.ts';
import { type CleaningPlan, planCleaning } from '../policy/cleaning.ts';
import { cleanOnce, type Pass } from './clean-pass.ts';
import { checkRetention, type StoredLog } from './stored-log.ts';

/** However short `max.compaction.lag.ms` is, the cleaner looks at the logs no more often than this. */
const MIN_LAG_LOOK_MS = 100;
const MAX_REST_MS = 5000;
const MAX_QUEUE_TO_REVISIT = 8;
const MIN_RETRY_MS = 500;
const MAX_RETRY_MS = 600_000;

type Candidate = { stored: StoredLog; plan: Pass['plan'] };

/** Decides when each compacted log is cleaned, and keeps `log.cleaner.threads` passes going. */
export class LogCleaner {
  readonly #machine: LogContext;
  readonly #logs: () => StoredLog[];
  readonly #passes = new Map<StoredLog, Promise<void>>();
  readonly #look = coalesce(() => this.#lookOnce());
  /** The logs that the latest look found dirty and that wait for a thread, the most urgent last. */
  #queue: StoredLog[] = [];
  /** A log in each of these directories has had a pass since the latest look. */
  readonly #unsavedDirectories = new Set<StoredLog['directory']>();
  /** Whatever looks come in between, there is one every `log.cleaner.backoff.ms` from this monotonic time. */
  readonly #beatMs: number;
  #nextLookMs = 0;
  #config: CleanerConfig;
  #timer: Timer | undefined;
  #isStopped = false;

  constructor(machine: LogContext, config: CleanerConfig, logs: () => StoredLog[]) {
    this.#machine = machine;
    this.#config = config;
    this.#logs = logs;
    this.#beatMs = machine.clock.monotonicMs();
  }

  /** When the cleaner will look at the logs. The end of a pass brings a look too, which may be at any moment. */
  get looks(): Cadence | undefined {
    if (!this.#config.enabled) return undefined;
    const nextMs = this.#passes.size > 0 ? 0 : this.#nextLookMs;
    return cadenceOf(this.#machine.clock, this.#beatMs, Math.max(1, this.#config.backoffMs), nextMs);
  }

  /** Restarts the passes under way, since a pass at a low rate could take days to notice a higher one. */
  configure(config: CleanerConfig): void {
    const isSame = Object.entries(config).every(([key, value]) => this.#config[key as keyof CleanerConfig] === value);
    if (isSame) return;
    this.#config = config;
    for (const stored of this.#passes.keys()) stored.abortCleaning();
    this.wake();
  }

  wake(): void {
    this.#look().catch((error: unknown) => this.#machine.logger.error(`The cleaner failed: ${messageOf(error)}`));
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    for (const stored of this.#passes.keys()) stored.abortCleaning();
    await Promise.all([this.#look(), ...this.#passes.values()]);
  }

  async #lookOnce(): Promise<void> {
    const { clock } = this.#machine;
    this.#timer?.cancel();
    this.#nextLookMs = 0;
    if (this.#isStopped) return;
    // A checkpoint lists every log, so it is not saved after each pass. An older one only costs work.
    for (const directory of this.#unsavedDirectories) void directory.saveCheckpoints([directory.cleanerOffsets]);
    this.#unsavedDirectories.clear();
    if (!this.#config.enabled) return;
    const startedMs = clock.monotonicMs();
    const candidates: Candidate[] = [];
    let waitMs = Infinity;
    for (const stored of this.#logs()) {
      if (this.#isStopped) return;
      if (!stored.log?.config.compacts) continue;
      await checkRetention(stored);
      // A record that arrives just after this look must still meet its deadline.
      waitMs = Math.min(waitMs, Math.max(MIN_LAG_LOOK_MS, stored.log.config.maxCompactionLagMs));
      const plan = await this.#plan(stored);
      await clock.nextTurn();
      if (plan?.action === 'clean') candidates.push({ stored, plan });
      if (plan?.action === 'wait' && plan.dueAtMs) waitMs = Math.min(waitMs, plan.dueAtMs - clock.wallMs());
    }
    if (this.#isStopped) return;
    this.#queue = candidates
      .sort(byUrgency)
      .map(({ stored }) => stored)
      .reverse();
    this.#beginQueued();
    this.#machine.activity.cleanerLookedAtMs = clock.monotonicMs();
    // Looking takes at most about a tenth of the time while passes are waiting.
    const restMs = this.#queue.length > 0 ? 10 * (clock.monotonicMs() - startedMs) : 0;
    const untilBeatMs = untilNextBeat(clock.monotonicMs() - this.#beatMs, Math.max(1, this.#config.backoffMs));
    const delayMs = Math.ceil(Math.max(1, Math.min(waitMs, untilBeatMs), Math.min(restMs, MAX_REST_MS)));
    this.#nextLookMs = clock.monotonicMs() + delayMs;
    this.#timer = clock.after(delayMs, () => this.wake());
  }

  #beginQueued(): void {
    while (!this.#isStopped && this.#queue.length > 0 && this.#passes.size < this.#config.threads) {
      this.#begin(this.#queue.pop() as StoredLog);
    }
  }

  /** Carries out a planned roll at once. The result is undefined for a log that is busy, or waits for its retry. */
  async #plan(stored: StoredLog): Promise<CleaningPlan | undefined> {
    const { clock } = this.#machine;
    const log = stored.idleLog;
    if (!log || stored.backupHolds.size > 0) return undefined;
    if ((stored.cleaningFailure?.retryAtMs ?? 0) > clock.monotonicMs()) return undefined;
    const plan = (): CleaningPlan => planCleaning(log.summarise(), log.config, stored.cleanerState, clock.wallMs());
    try {
      return await whenReady(() => {
        const first = plan();
        if (first.action === 'wait') stored.cleaningFailure = undefined;
        if (first.action !== 'roll') return first;
        log.roll(first.reason);
        return plan();
      });
    } catch (error) {
      this.#noteFailure(stored, log, error);
      return undefined;
    }
  }

  #begin(stored: StoredLog): void {
    const log = stored.idleLog;
    if (!log) return;
    const pass = stored.work('cleaning', (signal) =>
      this.#clean(stored, log, signal).catch((error: unknown) => {
        if (!signal.aborted) this.#noteFailure(stored, log, error);
      }),
    );
    const ended = pass.then(() => {
      this.#passes.delete(stored);
      // A look visits every log, so with many waiting it is not repeated after each.
      if (this.#queue.length > MAX_QUEUE_TO_REVISIT) this.#beginQueued();
      if (this.#passes.size < this.#config.threads) this.wake();
    });
    this.#passes.set(stored, ended);
  }

  async #clean(stored: StoredLog, log: Log, signal: AbortSignal): Promise<void> {
    const { clock } = this.#machine;
    // The log may have changed while the others were being looked at.
    const summary = await whenReady(() => log.summarise());
    const plan = planCleaning(summary, log.config, stored.cleanerState, clock.wallMs());
    if (plan.action !== 'clean' || stored.backupHolds.size > 0) return;
    await cleanOnce(stored, log, { summary, plan, cleaner: this.#config, signal });
    this.#unsavedDirectories.add(stored.directory);
  }

  #noteFailure(stored: StoredLog, log: Log, error: unknown): void {
    if (!log.isUsable) return;
    lookForDamage(log, error);
    const { clock, logger } = this.#machine;
    const count = (stored.cleaningFailure?.count ?? 0) + 1;
    const delayMs = backoffMs(Math.max(MIN_RETRY_MS, this.#config.backoffMs), count - 1, MAX_RETRY_MS);
    const cause = messageOf(error);
    stored.cleaningFailure = { cause, count, retryAtMs: clock.monotonicMs() + delayMs };
    const uncleanablePartitions = this.#logs().filter((each) => each.cleaningFailure).length;
    logger.error(
      `${log.dir} cannot be cleaned, and is tried again in ${delayMs} ms (uncleanable partitions: ${uncleanablePartitions}). ${cause}`,
      { uncleanablePartitions },
    );
  }
}

/** A deadline that has passed comes first, and then the dirtiest log. */
function byUrgency(a: Candidate, b: Candidate): number {
  const isDeadline = ({ plan }: Candidate): number =>
    Number(plan.reason === 'max-lag' || plan.reason === 'tombstones-due');
  return isDeadline(b) - isDeadline(a) || b.plan.dirtyRatio - a.plan.dirtyRatio;
}
