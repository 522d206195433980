// Carries out `klamm.retention.max.ms` on the local disk, and moves the log's start in both tiers. Each log has two
// tasks, so that the start never waits for a rewrite. Each sleeps until its next due time, or until the log changes.

import { formatBytes, formatDuration } from '../../config/units.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import { createLatch, Semaphore } from '../../platform/semaphore.ts';
import { backoffMs, type Clock, withTimeout } from '../../platform/time/clock.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { removedCountOf } from '../cleaner/purge-filter.ts';
import { ExpiredFront, type RemoteFront } from '../log/expired-front.ts';
import { noteLostRecords } from '../log/groups.ts';
import type { Log } from '../log/log.ts';
import type { LogObserver } from '../log/log-state.ts';
import type { RecordAges } from '../log/record-ages.ts';
import { removeForMaxAge } from '../log/removal.ts';
import type { Segment } from '../log/segment.ts';
import { ageSpanMsOf, closingTimeOf, planMaxAge, purgeTimeOf } from '../policy/max-age.ts';
import { type PurgeResult, purgeLog } from './purge.ts';
import type { StoredLog } from './stored-log.ts';

/** The start moves on these ticks of the clock, so that all logs share their wake-ups. */
const TICK_MS = 400;
/** New records are read this soon at the latest, while the page cache still has them. */
const MAX_READ_DELAY_MS = 30_000;
/** A round reads, and rewrites, about this much, and then deletes what has expired meanwhile. */
const BYTES_PER_ROUND = 256 << 20;
const MAX_RETRY_MS = 2000;
/** A follower fails until its leader has done its part. These tries cover the rest of the shortest grace period. */
const QUICK_TRIES = 10;
/** Timers go by the monotonic clock. The calendar is compared with it this often, since it can jump. */
const CLOCK_CHECK_MS = 1000;
const MAX_CLOCK_DRIFT_MS = 200;
/** The consumers of a compacted log wait this long for its start to be found, and are then served through the filter. */
const MAX_FIRST_SEARCH_MS = 1000;
const TASKS_PER_TURN = 16;
/** Work on at most this many bytes has threads of its own, so that a backlog elsewhere does not make it late. */
const SMALL_JOB_BYTES = 16 << 20;
const MAX_SMALL_JOBS = 4;
const MAX_LARGE_JOBS = 2;

/** A leader's wall clock, as a follower knows it. */
export interface LeaderTime {
  /** This stands still soon after the leader's last response. Records expire by it. */
  readonly vouchedMs: number;
  /** This runs on. It bounds arrivals, since records may have come from another leader since that response. */
  readonly estimatedMs: number;
}

/** What this broker is to a log. */
export interface AgeRole {
  /** Only a leader moves the log's start. */
  readonly leads: boolean;
  /** The time that a follower's leader has vouched for. A follower removes nothing by its own clock alone. */
  leaderTime?(): LeaderTime | undefined;
  remoteFront?(log: Log): RemoteFront | undefined;
  onStartMoved?(log: Log): void;
}

/** What the logs share, so that thousands that are due together neither stall the broker nor take all its threads. */
class Turns {
  readonly #clock: Clock;
  readonly #tasks = new Semaphore(TASKS_PER_TURN);
  readonly #smallJobs = new Semaphore(MAX_SMALL_JOBS);
  readonly #largeJobs = new Semaphore(MAX_LARGE_JOBS);

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  next(): Promise<void> {
    return this.#tasks.run(() => this.#clock.nextTurn());
  }

  /** An abort ends the wait at once. A job that has begun is waited for. */
  runJob<T>(sizeBytes: number, signal: AbortSignal, job: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const giveUp = (): void => reject(signal.reason);
      signal.addEventListener('abort', giveUp, { once: true });
      void (sizeBytes <= SMALL_JOB_BYTES ? this.#smallJobs : this.#largeJobs).run(async () => {
        signal.removeEventListener('abort', giveUp);
        if (!signal.aborted) await job().then(resolve, reject);
      });
    });
  }
}

/** Keeps every log that has a maximum age within it. Other logs cost nothing. */
export class MaxAgeEnforcer {
  readonly #clock: Clock;
  readonly #watches = new Map<StoredLog, AgeWatch>();
  readonly #stopping = new Set<Promise<void>>();
  readonly #turns: Turns;
  readonly #clockCheck: Deadline;
  #wallAheadMs = 0;
  #phase: 'loading' | 'running' | 'stopped' = 'loading';

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#turns = new Turns(clock);
    this.#clockCheck = new Deadline(clock, () => this.#checkClock());
  }

  /** This must follow each change of the log's role, its configs or its `Log`. With no role, the log is let go. */
  watch(stored: StoredLog, role: AgeRole | undefined): void {
    const log = stored.servedLog;
    const known = this.#watches.get(stored);
    if (role && known?.isFor(log, role)) return;
    const stopped = known && this.#letGo(stored, known);
    if (!role || !log?.ages || this.#phase === 'stopped') return;
    const watch = new AgeWatch(stored, log, log.ages, { role, turns: this.#turns, predecessor: stopped });
    this.#watches.set(stored, watch);
    if (this.#phase === 'loading') return;
    watch.wake();
    if (!this.#clockCheck.isSet) this.#planClockCheck();
  }

  #letGo(stored: StoredLog, watch: AgeWatch): Promise<void> {
    this.#watches.delete(stored);
    const stopped = watch.stop().then(() => void this.#stopping.delete(stopped));
    this.#stopping.add(stopped);
    return stopped;
  }

  /** Remote storage must be open by now, if there is any. */
  start(): void {
    if (this.#phase !== 'loading') return;
    this.#phase = 'running';
    for (const watch of this.#watches.values()) watch.wake();
    this.#planClockCheck();
  }

  /** Removes all that has expired by now, with no grace period. It must not be called from work on the log. */
  async catchUp(stored: StoredLog): Promise<void> {
    const watch = this.#watches.get(stored);
    await watch?.catchUp().catch((error: unknown) => {
      // The failed run has cleared its task's deadline.
      watch.wake();
      throw error;
    });
  }

  async stop(): Promise<void> {
    this.#phase = 'stopped';
    this.#clockCheck.clear();
    for (const [stored, watch] of this.#watches) void this.#letGo(stored, watch);
    await Promise.all(this.#stopping);
  }

  #planClockCheck(): void {
    this.#wallAheadMs = this.#clock.wallMs() - this.#clock.monotonicMs();
    if (this.#watches.size > 0) this.#clockCheck.set(CLOCK_CHECK_MS);
  }

  #checkClock(): void {
    const driftMs = this.#clock.wallMs() - this.#clock.monotonicMs() - this.#wallAheadMs;
    if (Math.abs(driftMs) > MAX_CLOCK_DRIFT_MS) {
      for (const watch of this.#watches.values()) watch.wake();
      this.#planClockCheck();
    } else if (this.#watches.size > 0) this.#clockCheck.set(CLOCK_CHECK_MS);
  }
}

/** Work that says when it is next due, as a delay. It never overlaps itself, and is retried after a failure. */
class DueTask {
  readonly #log: Log;
  readonly #signal: AbortSignal;
  readonly #failure: string;
  readonly #work: () => Promise<number>;
  readonly #deadline: Deadline;
  readonly #runs = new Semaphore(1);
  #dueMs = Infinity;
  #failures = 0;

  constructor(log: Log, signal: AbortSignal, failure: string, work: () => Promise<number>) {
    this.#log = log;
    this.#signal = signal;
    this.#failure = failure;
    this.#work = work;
    this.#deadline = new Deadline(log.context.clock, () => void this.run().catch((error) => this.#retry(error)));
  }

  /** This never puts the next run off. */
  runWithin(delayMs: number): void {
    const dueMs = this.#log.context.clock.monotonicMs() + delayMs;
    if (dueMs >= this.#dueMs || this.#signal.aborted) return;
    this.#dueMs = dueMs;
    this.#deadline.set(delayMs);
  }

  run(work = this.#work): Promise<void> {
    return this.#runs.run(async () => {
      this.#deadline.clear();
      this.#dueMs = Infinity;
      if (this.#signal.aborted || !this.#log.isUsable) return;
      this.runWithin(await work());
      this.#failures = 0;
    });
  }

  #retry(error: unknown): void {
    if (this.#signal.aborted) return;
    this.#log.warn(`${this.#failure}, and this will be tried again: ${messageOf(error)}`);
    const maxMs = Math.max(MAX_RETRY_MS, ageSpanMsOf(this.#log.config) / 100);
    this.runWithin(backoffMs(TICK_MS / 2, Math.max(0, this.#failures++ - QUICK_TRIES), maxMs));
  }

  /** Resolves once no run is under way. The signal must have been aborted. */
  stopped(): Promise<void> {
    return this.run();
  }
}

interface WatchParts {
  role: AgeRole;
  turns: Turns;
  /** This resolves once the log's earlier watch has stopped. */
  predecessor: Promise<void> | undefined;
}

/** One open log, for as long as its role and the configs that matter stay the same. */
class AgeWatch implements LogObserver {
  readonly #stored: StoredLog;
  readonly #log: Log;
  readonly #ages: RecordAges;
  readonly #role: AgeRole;
  readonly #turns: Turns;
  readonly #config: Log['config'];
  readonly #abort = new AbortController();
  readonly #searched = createLatch();
  readonly #startTask: DueTask;
  readonly #bytesTask: DueTask;
  /** A purge has left these segments as they were, and they wait until these times. */
  readonly #stuck = new WeakMap<Segment, number>();
  #front: ExpiredFront | undefined;
  /** These are set while a task has seen all that has been written, so that the next write must wake it. */
  #startAwaitsWrite = false;
  #bytesAwaitWrite = false;
  #hasEmptiedTrash = false;

  constructor(stored: StoredLog, log: Log, ages: RecordAges, { role, turns, predecessor }: WatchParts) {
    this.#turns = turns;
    this.#stored = stored;
    this.#log = log;
    this.#ages = ages;
    this.#role = role;
    this.#config = log.config;
    [ages.expiredOffset, ages.hasFoundStart] = [0, false];
    ages.firstSearch = role.leads && log.config.compacts ? this.#awaitFirstSearch() : undefined;
    const { signal } = this.#abort;
    // The start does not wait for the earlier watch, whose rewrite may be queued behind long work. That watch may yet
    // mark an arrival.
    const followed = predecessor?.then(() => this.#front && this.#searchAnew());
    const takeTurn = (): Promise<void> => followed?.then(() => turns.next()) ?? turns.next();
    this.#startTask = new DueTask(log, signal, 'Its start could not be moved past expired records', () =>
      turns.next().then(() => this.#moveStart()),
    );
    this.#bytesTask = new DueTask(log, signal, 'Its expired records could not be removed', () =>
      takeTurn().then(() => this.#removeBytes(false)),
    );
  }

  #awaitFirstSearch(): Promise<void> {
    const { clock } = this.#log.context;
    const waiting: Promise<void> = withTimeout(clock, MAX_FIRST_SEARCH_MS, this.#searched.opened, () => {}).then(() => {
      if (this.#ages.firstSearch === waiting) this.#ages.firstSearch = undefined;
    });
    return waiting;
  }

  isFor(log: Log | undefined, { leads }: AgeRole): boolean {
    const { maxAgeMs, isDeletionHeld } = this.#config;
    const isSame = log === this.#log && log.ages === this.#ages && leads === this.#role.leads;
    return isSame && log.config.maxAgeMs === maxAgeMs && log.config.isDeletionHeld === isDeletionHeld;
  }

  wake(): void {
    this.#log.observer = this;
    if (this.#role.leads) this.#startTask.runWithin(0);
    this.#bytesTask.runWithin(0);
  }

  async catchUp(): Promise<void> {
    // Reading comes first, since it can show when records arrived.
    const removeAll = async (): Promise<number> => {
      for (;;) {
        const delayMs = await this.#removeBytes(true);
        if (delayMs > 0) return delayMs;
      }
    };
    await this.#bytesTask.run(async () => {
      while (await this.#readTimes());
      return 0;
    });
    this.#front = undefined;
    if (this.#role.leads) await this.#startTask.run();
    await this.#bytesTask.run(removeAll);
  }

  async stop(): Promise<void> {
    if (this.#log.observer === this) this.#log.observer = undefined;
    this.#abort.abort();
    this.#searched.open();
    await Promise.all([this.#startTask.stopped(), this.#bytesTask.stopped()]);
  }

  onWrite(): void {
    if (this.#startAwaitsWrite) this.#startTask.runWithin(this.#delayUntilTick(0));
    if (this.#bytesAwaitWrite) this.#bytesTask.runWithin(this.#readDelayMs);
    this.#startAwaitsWrite = this.#bytesAwaitWrite = false;
  }

  /** The record that held the start back may be gone. */
  onRewrite(): void {
    this.#searchAnew();
    this.#bytesTask.runWithin(this.#readDelayMs);
  }

  onStartMoved(): void {
    const { segments, localLogStartOffset } = this.#log;
    if (this.#role.leads) this.#startTask.runWithin(this.#delayUntilTick(0));
    if (segments.endOffsetOf(0) <= localLogStartOffset) this.#bytesTask.runWithin(0);
  }

  #searchAnew(): void {
    this.#front = undefined;
    if (this.#role.leads) this.#startTask.runWithin(0);
  }

  get #leaderMs(): number | undefined {
    return this.#role.leads ? this.#log.context.clock.wallMs() : this.#role.leaderTime?.()?.vouchedMs;
  }

  get #readDelayMs(): number {
    return Math.min(ageSpanMsOf(this.#config) / 2, MAX_READ_DELAY_MS);
  }

  #delayUntilTick(fromMs: number): number {
    const nowMs = this.#log.context.clock.wallMs();
    return Math.ceil(Math.max(fromMs, nowMs + 1) / TICK_MS) * TICK_MS - nowMs;
  }

  async #moveStart(): Promise<number> {
    const [log, ages, { signal }] = [this.#log, this.#ages, this.#abort];
    // Without its remote part, a tiered log would only give up local copies.
    if (log.config.tiering && !log.remote) return MAX_RETRY_MS;
    this.#front ??= new ExpiredFront(log, ages);
    this.#startAwaitsWrite = true;
    const remote = this.#role.remoteFront?.(log);
    const { endOffset, nextMs, isAtEnd, error } = await this.#front.search(log.context.clock.wallMs(), remote, signal);
    signal.throwIfAborted();
    log.expectUsable();
    this.#startAwaitsWrite &&= isAtEnd;
    const fromOffset = log.logStartOffset;
    if (log.config.isDeletionHeld) ages.expiredOffset = endOffset;
    else if (endOffset > fromOffset) {
      log.maybeIncrementLogStartOffset(endOffset);
      ages.noteStartMoved();
      noteLostRecords(log, { cause: 'maximum-age', fromOffset, endOffset });
      this.#role.onStartMoved?.(log);
    }
    ages.hasFoundStart = true;
    this.#searched.open();
    if (error) log.warn(`Its start moves only by whole segments while the store cannot be read: ${messageOf(error)}`);
    return this.#delayUntilTick(nextMs);
  }

  /** Does one round. A delay of 0 means that there is more to do. */
  async #removeBytes(hurries: boolean): Promise<number> {
    const [log, ages] = [this.#log, this.#ages];
    const { trash } = log.context;
    const { isDeletionHeld } = this.#config;
    this.#bytesAwaitWrite = true;
    if (!this.#hasEmptiedTrash && !isDeletionHeld) await trash.hurry(log.dir);
    this.#hasEmptiedTrash = true;
    const deletionDelayMs = isDeletionHeld ? Infinity : await this.#deleteBelowStart(hurries);
    if (hurries) await trash.hurry(log.dir);
    if (this.#leaderMs === undefined) return Math.min(deletionDelayMs, CLOCK_CHECK_MS);
    const hasMoreToRead = await this.#readTimes();
    const purgeDelayMs = isDeletionHeld ? Infinity : await this.#purgeDue(hurries);
    return hasMoreToRead ? 0 : Math.min(deletionDelayMs, purgeDelayMs, ages.saveIfDue());
  }

  /** Returns when to try again, as a delay. */
  async #deleteBelowStart(hurries: boolean): Promise<number> {
    const [stored, log] = [this.#stored, this.#log];
    const { segments, localLogStartOffset: startOffset } = log;
    const { first, active } = segments;
    if (segments.endOffsetOf(0) > startOffset || first.baseOffset === log.logEndOffset) return Infinity;
    const nowMs = log.context.clock.wallMs();
    const rollDelayMs = hurries ? 0 : closingTimeOf(active.facts ?? {}, this.#config, nowMs) - nowMs;
    const includesActive = rollDelayMs <= 0 && startOffset >= log.logEndOffset;
    if (first === active && !includesActive) return rollDelayMs;
    // A pass of the cleaner may go on until the grace period is nearly over.
    const waitMs = purgeTimeOf(this.#ages.oldestMsOf(first) ?? -Infinity, this.#config) - nowMs;
    if (!stored.idleLog && waitMs > 0 && !hurries) return Math.min(waitMs, ageSpanMsOf(this.#config) / 10);
    stored.abortCleaning();
    const endOffset = includesActive ? startOffset : Math.min(startOffset, active.baseOffset);
    await stored.workWhenIdle('retention', (current) =>
      current === log ? removeForMaxAge(log, endOffset) : Promise.resolve(),
    );
    return segments.first === first ? TICK_MS : 0;
  }

  /** Returns whether it had to leave some segments for another round. */
  async #readTimes(): Promise<boolean> {
    const [log, ages] = [this.#log, this.#ages];
    const unread = ages.unread;
    if (unread.some(({ facts }) => !facts)) await whenReady(() => log.inspector.summarise());
    const { signal } = this.#abort;
    let leftBytes = BYTES_PER_ROUND;
    for (const segment of unread) {
      if (leftBytes <= 0) return true;
      if (segment.isRemoved) continue;
      leftBytes -= segment.sizeBytes;
      const hasMarked = await this.#turns.runJob(segment.sizeBytes, signal, async () => {
        log.expectUsable();
        const leaderMs = this.#role.leads ? this.#leaderMs : this.#role.leaderTime?.()?.estimatedMs;
        return leaderMs !== undefined && ages.read(segment, leaderMs, signal);
      });
      if (hasMarked) this.#searchAnew();
      if (unread.length > 1) await log.context.clock.nextTurn();
    }
    return false;
  }

  /** Rewrites the first run of segments that are due. Returns when the next is due, as a delay. */
  async #purgeDue(hurries: boolean): Promise<number> {
    const [log, ages] = [this.#log, this.#ages];
    const { segments, config, context } = log;
    const summary = await whenReady(() => log.summarise());
    this.#abort.signal.throwIfAborted();
    const [ownMs, leaderMs] = [context.clock.wallMs(), this.#leaderMs];
    if (leaderMs === undefined) return CLOCK_CHECK_MS;
    const nowMs = Math.min(ownMs, leaderMs);
    const skewMs = nowMs - ownMs;
    // The first write was timed by this broker's own clock.
    const shifted = summary.segments.map((each) => ({
      ...each,
      firstWriteMs: (each.firstWriteMs ?? -Infinity) + skewMs,
    }));
    const dueTimes = planMaxAge({ ...summary, segments: shifted }, config, nowMs).map(
      ({ baseOffset, firstExpiryMs, purgeAtMs }, index) => {
        const segment = segments.at(baseOffset);
        const isKnown = segment.baseOffset === baseOffset && summary.segments[index]?.oldestMs !== undefined;
        // A segment below the start is about to be deleted whole.
        if (!isKnown || segments.spanOf(segment).endOffset <= log.localLogStartOffset) return Infinity;
        return Math.max(hurries ? firstExpiryMs : purgeAtMs, this.#stuck.get(segment) ?? -Infinity);
      },
    );
    const firstDue = dueTimes.findIndex((dueMs) => dueMs <= nowMs);
    const first = summary.segments[firstDue];
    if (!first) {
      const delayMs = dueTimes.reduce((min, dueMs) => Math.min(min, dueMs), Infinity) - nowMs;
      // The time that a silent leader has vouched for stands still.
      return skewMs < 0 ? Math.max(delayMs, TICK_MS / 4) : delayMs;
    }
    const cutoffMs = ages.cutoffAt(nowMs, first.endOffset - 1);
    let [limitOffset, leftBytes] = [first.endOffset, BYTES_PER_ROUND];
    const run: Segment[] = [];
    for (const [index, { baseOffset, endOffset, sizeBytes }] of summary.segments.slice(firstDue).entries()) {
      const isDue = (dueTimes[firstDue + index] as number) <= nowMs;
      if (!isDue || leftBytes <= 0 || ages.cutoffAt(nowMs, endOffset - 1) !== cutoffMs) break;
      run.push(segments.at(baseOffset));
      [limitOffset, leftBytes] = [endOffset, leftBytes - sizeBytes];
    }
    if (run.includes(segments.active)) log.roll('expired-record');
    const [sliceMs, { signal }] = [ageSpanMsOf(config), this.#abort];
    const purge = {
      rule: ages.ruleAt(nowMs, limitOffset - 1),
      fromOffset: first.baseOffset,
      limitOffset,
      sliceMs,
      signal,
    };
    this.#report(await this.#turns.runJob(BYTES_PER_ROUND - leftBytes, signal, () => purgeLog(this.#stored, purge)));
    for (const segment of run) this.#stuck.set(segment, nowMs + sliceMs / 4);
    return 0;
  }

  #report({ segments, damaged }: PurgeResult): void {
    const log = this.#log;
    const { context, dir, config } = log;
    for (const { baseOffset } of damaged) {
      log.warn(`Segment ${baseOffset} is damaged, so its expired records stay until it is repaired or expires whole.`);
    }
    const rewritten = segments.filter(({ isRewritten }) => isRewritten);
    const tallies = rewritten.flatMap(({ pieces }) => pieces.map(({ tally }) => tally));
    const [baseOffset, endOffset] = [rewritten[0]?.baseOffset, rewritten.at(-1)?.endOffset];
    if (endOffset === undefined) return;
    for (const { firstOffset, lastOffset } of tallies) {
      noteLostRecords(log, { cause: 'maximum-age', fromOffset: firstOffset, endOffset: lastOffset + 1 });
    }
    const [records, sizeBytes] = [sumOf(tallies, removedCountOf), sumOf(rewritten, (each) => each.sizeBytes)];
    const superseded = sumOf(tallies, (tally) => tally.superseded);
    const earlier = superseded > 0 ? `, or in ${superseded} cases were earlier values of those that were` : '';
    context.logger.info(
      `${dir}: rewrote offsets ${baseOffset} to ${endOffset - 1} (${formatBytes(sizeBytes)}) without ${records} record${records === 1 ? '' : 's'} that were older than klamm.retention.max.ms (${formatDuration(config.maxAgeMs)})${earlier}.`,
      { event: 'purge', folder: dir, reason: 'max-age', baseOffset, endOffset, sizeBytes, records },
    );
  }
}
