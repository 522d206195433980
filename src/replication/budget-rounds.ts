// Keeps one log directory within its budget. A round plans with `planBudget`, carries the plan out, and lets the
// writers that wait try again. Rounds follow each other while room is needed, and otherwise only count the files.

import { formatBytes } from '../config/units.ts';
import { NotReady, whenReady } from '../platform/disk/not-ready.ts';
import { messageOf } from '../platform/errors.ts';
import { bytesOf, groupBy, sumOf } from '../platform/lists.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { backoffMs } from '../platform/time/clock.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import { DirectoryBudget } from '../storage/health/directory-budget.ts';
import type { Log } from '../storage/log/log.ts';
import type { LogContext } from '../storage/log/log-context.ts';
import { applyRetention, removeForBudget } from '../storage/log/removal.ts';
import type { Segment } from '../storage/log/segment.ts';
import type { LogDirectory } from '../storage/manager/log-directory.ts';
import { purgeLog } from '../storage/manager/purge.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import {
  BUDGET_MARKS,
  type BudgetedLog,
  type BudgetPlan,
  type BudgetReason,
  type BudgetVerdict,
  planBudget,
} from '../storage/policy/budget.ts';
import { firstDirtyOffsetOf } from '../storage/policy/cleaning.ts';
import { LagLimit } from './budget-lag.ts';
import { budgetedLogOf, type Trim, TrimRequester, trimAsLeader } from './budget-leaders.ts';
import type { Partition } from './partition.ts';
import type { ReplicaManager } from './replica-manager.ts';

/** The files are counted anew this often, or less often if that would take more than about 0.5% of the time. */
const MIN_SURVEY_INTERVAL_MS = 2000;
const SURVEY_INTERVAL_MS_PER_FILE = 2;
/** After a round that has freed nothing the next one waits, for longer if there are many logs to look at. */
const FIRST_REST_MS = 2;
const MAX_REST_MS = { few: 200, many: 1000 };
const REST_MS_PER_LOG = 0.2;
/** What the leaders have said of their logs is believed for this long. */
const LEADER_NEWS_MS = 5000;
const MAX_CONCURRENT_REMOVALS = 32;
const WARNING_INTERVAL_MS = 10_000;
/** When nothing else may go, a log is compacted whatever its dirty ratio if this share of the budget is dirty. */
const MIN_DIRTY_SHARE = 0.005;

/** The work outside a directory that can make room in it. None of it throws. */
export interface RoomMakers {
  readonly replicas: ReplicaManager;
  hurryUploads(log: Log): void;
  mayCompact(stored: StoredLog): boolean;
  hurryCompaction(stored: StoredLog): void;
  sweepSideCopies(): Promise<void>;
}

interface Replica {
  readonly partition: Partition;
  readonly stored: StoredLog;
  readonly log: Log;
}

type Planned = BudgetedLog & Replica;

export class BudgetRounds {
  readonly budget: DirectoryBudget;
  readonly #context: LogContext;
  readonly #directory: LogDirectory<StoredLog>;
  readonly #makers: RoomMakers;
  readonly #leaders: TrimRequester | undefined;
  readonly #lagLimit: LagLimit | undefined;
  readonly #task: ScheduledTask;
  readonly #removals = new Semaphore(MAX_CONCURRENT_REMOVALS);
  /** These segments could not be rewritten. */
  readonly #uncuttable = new WeakSet<Segment>();
  /** A round is under way, or one is due soon. */
  #isBusy = true;
  #fruitlessRounds = 0;
  /** The budget for which the active segments have been rolled. */
  #rolledForBytes = Infinity;
  #mayHaveOversized = true;
  #surveyDueAtMs = -Infinity;
  #sweepDueAtMs = -Infinity;
  #askedAllAtMs = -Infinity;
  #warning = { atMs: -Infinity, stands: false };

  constructor(context: LogContext, directory: LogDirectory<StoredLog>, maxBytes: number, makers: RoomMakers) {
    const { path, health, id: directoryId } = directory;
    const { replication, nodeId: brokerId } = makers.replicas;
    this.#context = context;
    this.#directory = directory;
    this.#makers = makers;
    this.#leaders = replication && new TrimRequester(replication.peers, context.clock, { brokerId, directoryId });
    const isOwn = (each: string): boolean => context.health.of(each) === health;
    this.budget = new DirectoryBudget(path, maxBytes, { disk: context.disk, clock: context.clock, isOwn });
    this.budget.onPressure = () => this.#isBusy || this.#wake();
    health.budget = this.budget;
    this.#lagLimit = replication && new LagLimit(this.budget, context.clock, () => this.#replicas);
    const schedule = { firstDelayMs: 0, intervalMs: () => this.#restMs };
    this.#task = new ScheduledTask(context, schedule, (signal) => this.#round(signal));
  }

  admit(partition: Partition, sizeBytes: number): void {
    if (partition.stored?.directory !== this.#directory) return;
    this.#lagLimit?.admit(partition, sizeBytes);
    this.budget.admit(sizeBytes);
  }

  configure(maxBytes: number): void {
    this.budget.maxBytes = maxBytes;
    this.#lagLimit?.forget();
    this.#wake();
  }

  async close(): Promise<void> {
    this.#lift();
    await this.#task.stop();
    await this.#leaders?.endShortage();
  }

  #lift(): void {
    this.#directory.health.budget = undefined;
    this.budget.lift();
  }

  #wake(): void {
    this.#isBusy = true;
    void this.#task.run();
  }

  get #restMs(): number {
    if (!this.#isBusy) return Math.max(0, this.#surveyDueAtMs - this.#context.clock.monotonicMs());
    if (this.#fruitlessRounds === 0) return 0;
    const limitMs = Math.min(MAX_REST_MS.many, Math.max(MAX_REST_MS.few, REST_MS_PER_LOG * this.budget.logCount));
    return backoffMs(FIRST_REST_MS, this.#fruitlessRounds - 1, limitMs);
  }

  get #replicas(): Replica[] {
    return [...this.#directory.logs].flatMap((stored) => {
      const partition = this.#makers.replicas.byName.get(stored.topic)?.partitions[stored.partition];
      const log = stored.servedLog;
      return log && partition?.stored === stored && !log.unknownEnd ? { partition, stored, log } : [];
    });
  }

  async #round(signal: AbortSignal): Promise<void> {
    const { budget } = this;
    let hasFreed = false;
    this.#isBusy = true;
    try {
      if (this.#directory.health.failure) {
        // The writers meet the directory's own error.
        this.#lift();
        this.#surveyDueAtMs = Infinity;
        return;
      }
      await this.#prepare(signal);
      if (budget.needsRoom) hasFreed = await this.#makeRoom(signal);
      if (!budget.needsRoom) await this.#endShortage();
      if (!budget.needsRoom && !hasFreed) hasFreed = await this.#splitNext(signal);
    } catch (error) {
      if (!signal.aborted) this.#warn(`${this.#directory.path}: no room could be made. ${messageOf(error)}`);
    } finally {
      const isSettled = !budget.needsRoom && budget.isCounted && !(hasFreed && this.#mayHaveOversized);
      this.#isBusy = !isSettled && !this.#directory.health.failure;
      this.#fruitlessRounds = hasFreed || isSettled ? 0 : this.#fruitlessRounds + 1;
      budget.endRound(hasFreed);
    }
  }

  async #prepare(signal: AbortSignal): Promise<void> {
    const { budget } = this;
    const { clock } = this.#context;
    budget.logCount = Math.max(1, this.#directory.logs.size);
    if (clock.monotonicMs() >= this.#surveyDueAtMs) {
      await budget.usage.survey(signal);
      budget.isCounted = true;
      const intervalMs = Math.max(MIN_SURVEY_INTERVAL_MS, SURVEY_INTERVAL_MS_PER_FILE * budget.usage.fileCount);
      this.#surveyDueAtMs = clock.monotonicMs() + intervalMs;
    }
    if (budget.maxBytes === this.#rolledForBytes) return;
    [this.#rolledForBytes, this.#mayHaveOversized] = [budget.maxBytes, true];
    for (const { log } of this.#replicas) {
      const isLarge = log.segments.active.sizeBytes > budget.segmentBytesOf(log.dir);
      if (!log.isUsable || (!isLarge && !log.config.preallocate)) continue;
      await this.#attempt(log, () => log.roll('budget'));
      await clock.nextTurn();
      signal.throwIfAborted();
    }
  }

  /** Resolves to whether anything has left the directory. */
  async #makeRoom(signal: AbortSignal): Promise<boolean> {
    const { budget } = this;
    const { clock, trash } = this.#context;
    const { freedBytes } = budget.usage;
    await trash.hurry(this.#directory.path);
    if (budget.needsRoom && clock.monotonicMs() >= this.#sweepDueAtMs) {
      await this.#makers.sweepSideCopies();
      this.#sweepDueAtMs = clock.monotonicMs() + Math.max(MIN_SURVEY_INTERVAL_MS, budget.usage.fileCount);
    }
    // After a pause or a restart, this broker may have much that the leaders have deleted.
    if (budget.needsRoom && clock.monotonicMs() - this.#askedAllAtMs > LEADER_NEWS_MS) {
      await this.#askLeaders([], true, budget.shortage);
      this.#askedAllAtMs = clock.monotonicMs();
    }
    signal.throwIfAborted();
    if (!budget.needsRoom) return true;

    const { plan, trims } = await this.#planAndTrim();
    const isStuck = plan.freedBytes + plan.waitingBytes === 0 && plan.excessBytes > 0;
    const isCompacting = plan.verdicts.map((verdict) => this.#hurry(verdict, isStuck)).includes(true);
    const cause = isStuck || budget.shortage !== undefined ? this.#explainShortage(plan) : undefined;
    // This broker's own producers can wait for a compaction. What other leaders accept meanwhile might not fit.
    if (cause && (budget.shortage !== undefined || !isCompacting)) this.#noteShortage(cause);
    const due = plan.verdicts.filter((each) => each.dueBytes + each.evictedBytes + each.trimmedBytes > 0);
    const [led, followed] = [true, false].map((leads) => due.filter(({ log }) => log.partition.isLeader === leads));
    const removeAll = (verdicts: readonly BudgetVerdict<Planned>[] = []): Promise<unknown> =>
      Promise.all(verdicts.map((verdict) => this.#removals.run(() => this.#remove(verdict))));
    const asking = this.#askLeaders(trims, cause !== undefined, cause);
    await Promise.all([removeAll(led), asking.then(() => removeAll(followed))]);
    await trash.hurry(this.#directory.path);
    // A copy takes room, so it is made only once all else has gone, and one at a time.
    for (const { log, rewrites } of due) {
      const { first } = log.log.segments;
      if (rewrites && log.log.localLogStartOffset > first.baseOffset) await this.#rewrite(log, first, signal);
    }
    return due.length > 0 && budget.usage.freedBytes > freedBytes;
  }

  /** The starts of the logs that this broker leads move in the turn in which the plan is made. */
  #planAndTrim(): Promise<{ plan: BudgetPlan<Planned>; trims: Trim[] }> {
    const { budget } = this;
    const failed = new Set<Log>();
    return whenReady(() => {
      const waits: Promise<unknown>[] = [];
      const look = <T>(log: Log, read: () => T): T[] => {
        const fail = (error: unknown): void => {
          failed.add(log);
          log.warn(`It cannot give up any room for klamm.log.dir.max.bytes: ${messageOf(error)}`);
        };
        try {
          return failed.has(log) ? [] : [read()];
        } catch (error) {
          if (error instanceof NotReady) waits.push(error.ready.catch(fail));
          else fail(error);
          return [];
        }
      };
      const expectAll = (): void => {
        if (waits.length > 0) throw new NotReady(Promise.all(waits).then(() => {}));
      };
      const logs = this.#replicas.flatMap((replica) => look(replica.log, () => this.#describe(replica)));
      expectAll();
      const { maxBytes, wantedBytes, isOverdue, usage } = budget;
      const usedBytes = usage.usedBytes - usage.leavingBytes;
      const plan = planBudget({ maxBytes, usedBytes, wantedBytes, isOverdue, logs }, this.#context.clock.wallMs());
      const trims = plan.verdicts
        .filter(({ startOffset, uploadOffset }) => startOffset + uploadOffset > 0)
        .flatMap((verdict) => look(verdict.log.log, () => ({ ...trimOf(verdict), isCut: verdict.rewrites })));
      expectAll();
      for (const trim of trims.filter(({ partition }) => partition.isLeader)) {
        // Whole segments are logged as they are deleted.
        const cause = trim.isCut ? `${this.#directory.path} ${budget.description}` : undefined;
        look(trim.log, () => trimAsLeader(trim, cause));
      }
      return { plan, trims };
    });
  }

  /** May throw NotReady. */
  #describe(replica: Replica): Planned {
    const { partition, stored, log } = replica;
    return {
      ...replica,
      ...budgetedLogOf(partition, log),
      cleanerState: this.#makers.mayCompact(stored) ? stored.cleanerState : undefined,
      heldFromOffset:
        partition.isLeader || !log.config.retentionGroups
          ? undefined
          : (this.#leaders?.heldFromOffsets.get(log) ?? Infinity),
      isLeaderAway: !partition.isLeader && (this.#leaders?.isAway(partition.image.leader) ?? true),
      isUncuttable: this.#uncuttable.has(log.segments.at(log.localLogStartOffset)),
    };
  }

  /** Some logs are always named: to learn how far their groups are, or whether their leader is back. */
  async #askLeaders(trims: readonly Trim[], namesAll: boolean, shortage: string | undefined): Promise<void> {
    if (!this.#leaders) return;
    const { maxBytes, description } = this.budget;
    const wishes = new Map(trims.map((trim) => [trim.log, trim]));
    const named = this.#replicas.flatMap(({ partition, log }) => {
      if (partition.isAssignedLeader) return [];
      const isNamed = namesAll || log.config.retentionGroups || this.#leaders?.isAway(partition.image.leader);
      return wishes.get(log) ?? (isNamed ? { partition, log, startOffset: 0, uploadOffset: 0 } : []);
    });
    await this.#leaders.send(named, maxBytes, shortage && `${this.#directory.path} ${description}. ${shortage}`);
  }

  /** Starts the work that the plan waits for. Returns whether that is a compaction. */
  #hurry({ log: planned, uploadOffset, waitingBytes }: BudgetVerdict<Planned>, isStuck: boolean): boolean {
    const { stored, log, summary, config, cleanerState } = planned;
    if (uploadOffset > 0) this.#makers.hurryUploads(log);
    if (!config.compacts || config.tiering || !cleanerState) return false;
    const firstDirtyOffset = firstDirtyOffsetOf(summary, cleanerState);
    const dirtyBytes = bytesOf(summary.segments.filter(({ endOffset }) => endOffset > firstDirtyOffset));
    const hasTombstones = (cleanerState.tombstonesDueAtMs ?? 0) <= this.#context.clock.wallMs();
    // With producers rejected, the dirty ratio would never be reached.
    const mayHelp =
      dirtyBytes > MIN_DIRTY_SHARE * this.budget.maxBytes ||
      (hasTombstones && firstDirtyOffset > summary.logStartOffset);
    if (waitingBytes === 0 && !(isStuck && mayHelp)) return false;
    this.#makers.hurryCompaction(stored);
    return true;
  }

  async #remove({ log: { stored, log }, dueBytes, evictOffset }: BudgetVerdict<Planned>): Promise<void> {
    stored.abortCleaning();
    // A log with other work under way must not hold up the round. What is due in it counts in the next plan.
    if (stored.idleLog !== log) return;
    await this.#attempt(log, () =>
      stored.work('retention', async (signal) => {
        await removeForBudget(log, evictOffset, `${this.#directory.path} ${this.budget.description}`);
        if (dueBytes > 0) await applyRetention(log, signal);
      }),
    );
  }

  /**
   * A segment from before the budget may be too large to be copied once the directory is full, so it is split while
   * there is room. Resolves to whether one was tried.
   */
  async #splitNext(signal: AbortSignal): Promise<boolean> {
    const { budget } = this;
    if (!this.#mayHaveOversized) return false;
    const oversized = this.#replicas.flatMap((replica) => {
      const { segments, config, remote } = replica.log;
      if (remote || config.tiering || !(config.deletes || config.compacts)) return [];
      return segments.all
        .map((segment) => ({ replica, segment, sizeBytes: segments.sizeOf(segment) }))
        .filter(({ segment, sizeBytes }) => {
          const isOneBatch = sizeBytes <= config.maxMessageBytes;
          const fitsAnyway = sizeBytes <= BUDGET_MARKS.copy * budget.maxBytes;
          return !isOneBatch && !fitsAnyway && !this.#uncuttable.has(segment);
        });
    });
    this.#mayHaveOversized = oversized.length > 0;
    const roomBytes = budget.maxBytes - budget.usage.usedBytes;
    const next = oversized.find(
      ({ replica: { stored }, sizeBytes }) => sizeBytes < roomBytes && stored.idleLog?.config.isDeletionHeld === false,
    );
    if (!next) return false;
    budget.allowanceBytes = roomBytes - next.sizeBytes;
    budget.endRound(false);
    await this.#rewrite(next.replica, next.segment, signal);
    budget.allowanceBytes = Infinity;
    return true;
  }

  /** Replaces a segment by small ones, and deletes those that lie below the log's start. */
  async #rewrite({ stored, log }: Replica, segment: Segment, signal: AbortSignal): Promise<void> {
    if (stored.idleLog !== log || segment.isRemoved) return;
    await this.#attempt(log, async () => {
      if (segment === log.segments.active) log.roll('budget');
      const { baseOffset: fromOffset, endOffset: limitOffset } = log.segments.spanOf(segment);
      const rule = { belowOffset: log.localLogStartOffset, erasures: [] };
      await stored.directory.saveMarks([stored]);
      const sliceBytes = this.budget.segmentBytesOf(log.dir, log.config.compacts);
      await purgeLog(stored, { rule, fromOffset, limitOffset, sliceBytes, signal });
      await stored.workWhenIdle('retention', (current) => removeForBudget(current, 0, 'they were cut off a segment'));
      await this.#context.trash.hurry(log.dir);
    });
    if (!segment.isRemoved && !log.config.isDeletionHeld) this.#uncuttable.add(segment);
  }

  async #attempt(log: Log, work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      log.warn(`Making room for klamm.log.dir.max.bytes failed, and will be tried again: ${messageOf(error)}`);
    }
  }

  #explainShortage(plan: BudgetPlan<Planned>): string {
    const silent = [...(this.#leaders?.failures ?? [])].flatMap(([id, { cause }]) =>
      plan.verdicts.some(({ log, reason }) => reason === 'leader-away' && log.partition.image.leader === id)
        ? ` Broker ${id} does not trim the partitions that it leads. ${cause}`
        : [],
    );
    return describeKept(plan, this.budget.usage.usedBytes) + silent.join('');
  }

  #noteShortage(cause: string): void {
    const { budget } = this;
    budget.shortage = cause;
    if (this.#warning.stands) return;
    const message = `${this.#directory.path} ${budget.description}, so records are rejected. ${budget.shortage}`;
    this.#warning.stands = this.#warn(message);
  }

  async #endShortage(): Promise<void> {
    if (this.#warning.stands) this.#context.logger.info(`${this.#directory.path} has room in its budget again.`);
    this.#warning.stands = false;
    this.budget.shortage = undefined;
    await this.#leaders?.endShortage();
  }

  /** Returns whether the warning was logged. */
  #warn(message: string): boolean {
    const nowMs = this.#context.clock.monotonicMs();
    if (nowMs - this.#warning.atMs < WARNING_INTERVAL_MS) return false;
    this.#warning.atMs = nowMs;
    this.#context.logger.warn(message, { event: 'over-budget', folder: this.#directory.path });
    return true;
  }
}

/** The plan takes all records of a segment to be of one size, and the index knows better. May throw NotReady. */
function trimOf({ log: { partition, log }, startOffset, uploadOffset, cutPosition }: BudgetVerdict<Planned>): Trim {
  const indexed = cutPosition === undefined ? 0 : (log.segments.at(startOffset - 1).offsetAtOrAfter(cutPosition) ?? 0);
  const isBetter = indexed > log.localLogStartOffset && indexed < startOffset;
  return { partition, log, startOffset: isBetter ? indexed : startOffset, uploadOffset };
}

const KEPT: Record<BudgetReason, string> = {
  'within-budget': 'is kept',
  'within-share': 'is the least that topics keep, or is being deleted',
  'internal-topic': 'is in internal topics',
  compacted: 'is compacted',
  'policy-does-not-delete': 'has no cleanup.policy',
  'deletion-held': 'waits for klamm release',
  'waiting-for-group': 'waits for klamm.retention.groups',
  uncommitted: 'is behind an open transaction or uncommitted',
  'leader-away': 'waits for its leader',
  'not-uploaded': 'is not uploaded',
};

function describeKept({ verdicts }: BudgetPlan, usedBytes: number): string {
  const sizeOf = (group: readonly BudgetVerdict[]): number => sumOf(group, ({ log }) => bytesOf(log.summary.segments));
  const parts = [...groupBy(verdicts, ({ reason }) => reason)].map(([reason, group]) => {
    const [largest] = [...groupBy(group, ({ log }) => log.topic)].sort((a, b) => sizeOf(b[1]) - sizeOf(a[1]));
    return { sizeBytes: sizeOf(group), text: `${KEPT[reason]} (most of all ${largest?.[0]})` };
  });
  parts.push({ sizeBytes: usedBytes - sizeOf(verdicts), text: 'is in other files' });
  const shown = parts.filter(({ sizeBytes }) => sizeBytes > 0).sort((a, b) => b.sizeBytes - a.sizeBytes);
  const list = shown.map(({ sizeBytes, text }) => `${formatBytes(sizeBytes)} ${text}`).join('; ');
  return `No room can be made now: ${list}. Raise the budget, or delete records or topics.`;
}
