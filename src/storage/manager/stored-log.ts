import type { LogConfig } from '../../config/log-config.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { sleep } from '../../platform/time/clock.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { BatchHeader } from '../../record/header.ts';
import type { PurgeInput } from '../cleaner/purge-job.ts';
import { dirNameOf, type PartitionName } from '../format/file-names.ts';
import type { OffsetMark } from '../format/offset-mark.ts';
import { describeUnknownEnd, type UnknownEnd } from '../format/unknown-end.ts';
import type { Log } from '../log/log.ts';
import { applyRetention } from '../log/removal.ts';
import type { CleanerState, CleaningPlan } from '../policy/cleaning.ts';
import { ageSpanMsOf } from '../policy/max-age.ts';
import type { LogDirectory } from './log-directory.ts';
import type { SavedLog } from './saved-offsets.ts';

const HOLD_POLL_MS = 10;

/** A log that the metadata wants here. */
export interface LogSpec extends PartitionName {
  readonly topicId: Uuid;
  readonly leaderEpoch: number;
  /** The log directory that the log belongs in. For a log that exists, this is only a hint. */
  readonly directoryId: Uuid;
  readonly config: LogConfig;
  /** Other brokers have replicas too. */
  readonly isReplicated?: boolean;
  /** Other replicas are known to have all that this one had, so nothing is lost with it. */
  readonly isStale?: boolean;
  /** Restored metadata may put a partition here that has moved away since, or has been deleted. */
  readonly mayBeRestored?: boolean;
}

/** What the work on a log's own segments needs of its remote part. */
export interface RemoteTier {
  /** No record in the store is superseded by one below this offset. It is Infinity on a follower. */
  readonly cleanedOffset: number;
  /** Uploads the closed segments and compacts the store. Gives the plan for what is left, unless this is a follower. */
  compact(signal: AbortSignal): Promise<CleaningPlan | undefined>;
  /**
   * Runs a compacted log's purge once the store has no earlier record of a key whose record it removes. It may throw
   * `StoreComesFirst`.
   */
  aroundPurge<T>(input: PurgeInput, signal: AbortSignal, purge: () => Promise<T>): Promise<T>;
  eraseAhead(erasures: PurgeInput['rule']['erasures'], signal: AbortSignal | undefined): Promise<void>;
}

/**
 * A local erasure has to wait for that of the store, which may take hours. Retention and uploads must not wait with it,
 * so it lets go of the log, calls `eraseAhead` and begins again.
 */
export class StoreComesFirst extends Error {
  override message = 'Its remote segments have yet to be erased from.';
}

export interface CleaningFailure {
  readonly cause: string;
  /** How many passes in a row have failed. */
  readonly count: number;
  /** This time is by the monotonic clock. */
  readonly retryAtMs: number;
}

/** What a finished pass of the cleaner was like. */
export interface PassRecord {
  /** This time is by the monotonic clock. */
  readonly endedAtMs: number;
  readonly elapsedMs: number;
  /** How far past `max.compaction.lag.ms` the pass began. */
  readonly lateMs: number;
  readonly bytesBefore: number;
  readonly bytesAfter: number;
  readonly mapShare: number;
}

/** What applies the orders to erase to a log must hear of whatever could bring records back. */
export interface ErasureWatcher {
  /** The replica has missed an order, and serves nobody until it has erased. */
  readonly isWithheld: boolean;
  /** Resolves once the replica has its role back, if it has ever been withheld. */
  readonly returned: Promise<void> | undefined;
  /** The offsets from here on are about to get other bytes. It resolves once a crash would not forget that. */
  lowerMarks(offset: number): Promise<void>;
  /** The log has been opened anew, after a truncation or a repair. */
  noteReopened(): void;
  /** A follower has appended batches, of which this is the first. */
  noteFetched(first: BatchHeader): void;
}

/** What others need of a `LogMove`. */
interface PendingMove {
  readonly to: LogDirectory<StoredLog>;
  readonly abort: AbortController;
  readonly sizeBytes: number;
  readonly offsetLag: number;
  dropStale(): Promise<void>;
}

/** A log in its directory, with what the background work knows of it. */
export class StoredLog implements SavedLog {
  readonly topic: string;
  readonly partition: number;
  directory: LogDirectory<StoredLog>;
  /** The move to another log directory that is under way. */
  move: PendingMove | undefined;
  /** This is undefined if the log could not be loaded. Then nothing in its directory is touched. */
  log: Log | undefined;
  /** The log's directory is gone. None is created until the loss is accepted, or another replica can make it up. */
  vanished: UnknownEnd | undefined;
  cleanerState: CleanerState;
  cleaningFailure: CleaningFailure | undefined;
  lastPass: PassRecord | undefined;
  /**
   * Every replica has compacted its log below this. Tombstones and markers from here on stay: a replica that never saw
   * one would keep the deleted value, or the open transaction.
   */
  #cleanedByReplicasOffset = Infinity;
  /** The remote tier sets this, for a log that has a catalog. */
  tier: RemoteTier | undefined;
  /** The offset of the first tombstone or marker that the latest pass kept only for other replicas or for groups. */
  heldOffset = Infinity;
  /** The pass under way may remove tombstones below this offset. */
  removingBelowOffset = 0;
  /** Tombstones and markers below this offset may have been removed, here or on the replica that this one copied. */
  purgedOffset = 0;
  /** This replica led last and has followed no other since, so no consumer has been told a higher high watermark. */
  hasExactHighWatermark = false;
  /** The checkpoint was damaged and no leader has been heard since, so any record may have been committed. */
  hasLostHighWatermark = false;
  savedMark: OffsetMark | undefined;
  /** This is set once an erasure has been ordered for the log. */
  erasing: ErasureWatcher | undefined;
  /** These backups have yet to read the log, so the cleaner and the checks of retention pass it over. */
  readonly backupHolds = new Set<Uuid>();
  #work:
    | { kind: 'retention' | 'cleaning'; abort: AbortController; ended: Promise<unknown>; wantedAtMs?: number }
    | undefined;
  #isRetired = false;
  #holds = 0;
  #passCount = 0;

  constructor({ topic, partition }: PartitionName, directory: LogDirectory<StoredLog>) {
    this.topic = topic;
    this.partition = partition;
    this.directory = directory;
    this.cleanerState = { firstDirtyOffset: undefined, tombstonesDueAtMs: undefined };
  }

  /** The log, unless it is offline or on its way out. */
  get servedLog(): Log | undefined {
    return !this.#isRetired && this.log?.isUsable ? this.log : undefined;
  }

  get unknownEnd(): UnknownEnd | undefined {
    return this.vanished ?? this.log?.unknownEnd;
  }

  /** The log, if background work may begin on it now. */
  get idleLog(): Log | undefined {
    return !this.#work && this.#holds === 0 ? this.servedLog : undefined;
  }

  /** Retention and cleaning both take segments out, so only one runs at a time. Check `idleLog` first. */
  work<T>(kind: 'retention' | 'cleaning', task: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const abort = new AbortController();
    const outcome = task(abort.signal).finally(() => {
      this.#work = undefined;
      this.removingBelowOffset = 0;
    });
    this.#work = { kind, abort, ended: outcome.catch(() => {}) };
    return outcome;
  }

  /** The log, or else an error that says why it is not served. */
  expectLog(): Log {
    if (this.servedLog) return this.servedLog;
    if (this.vanished) throw new KlammError('KLAMM_UNKNOWN_END', describeUnknownEnd(dirNameOf(this), this.vanished));
    throw this.log?.failure ?? new KlammError('KLAMM_LOG_OFFLINE', `${dirNameOf(this)} is offline or deleted.`);
  }

  /** Resolves once the log is served, or no work is under way that could be opening it anew. */
  async untilReopened(): Promise<void> {
    while (!this.servedLog && this.#work) await this.#work.ended;
  }

  /** As `expectLog`, but waits while the log is being opened anew. */
  async whenServed(signal: AbortSignal): Promise<Log> {
    while (!this.servedLog && this.#work) await this.untilReopened();
    signal.throwIfAborted();
    return this.expectLog();
  }

  /** Waits for the log to be idle, for work that a user has asked for and that so must not be skipped. */
  async workWhenIdle<T>(
    kind: 'retention' | 'cleaning',
    task: (log: Log, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    for (;;) {
      const log = this.expectLog();
      if (this.idleLog) return this.work(kind, (signal) => task(log, signal));
      if (this.#work) this.#work.wantedAtMs ??= log.context.clock.monotonicMs();
      await (this.#work?.ended ?? sleep(log.context.clock, HOLD_POLL_MS));
    }
  }

  /** Whether the work under way has kept other work waiting for as long as a maximum age can spare. */
  get mustGiveWay(): boolean {
    const { context, config } = this.expectLog();
    return context.clock.monotonicMs() - (this.#work?.wantedAtMs ?? Infinity) > ageSpanMsOf(config) / 5;
  }

  noteCleanedEverywhere(offset: number): void {
    this.#cleanedByReplicasOffset = offset;
    this.reviewHeldTombstones();
  }

  /** Every replica has compacted its log below this, and so has the remote store. */
  get cleanedEverywhereOffset(): number {
    const config = this.log?.config;
    const remoteOffset = config?.compacts ? (this.tier?.cleanedOffset ?? (config.tiering ? 0 : Infinity)) : Infinity;
    return Math.min(this.#cleanedByReplicasOffset, remoteOffset);
  }

  /** This replica's own segments have no record that one below this offset supersedes. It is -1 if none is known. */
  get cleanedOffset(): number {
    const { log } = this;
    return Math.max(
      this.cleanerState.firstDirtyOffset ?? -1,
      log?.remote && log.config.compacts ? log.localLogStartOffset : -1,
    );
  }

  /** Tombstones and markers from here on stay, for other replicas or for groups. Call `expectFreshGroups` first. */
  get tombstoneLimitOffset(): number {
    return Math.min(this.cleanedEverywhereOffset, this.log?.groupHold?.offset ?? Infinity);
  }

  /** The groups' offsets have been read anew, or the log waits for other groups than before. */
  noteGroupsMoved(): void {
    const { log, removingBelowOffset } = this;
    if (removingBelowOffset > 0 && (log?.groupHold?.offset ?? Infinity) < removingBelowOffset) this.abortCleaning();
    this.reviewHeldTombstones();
  }

  reviewHeldTombstones(): void {
    if (this.cleanedEverywhereOffset <= this.heldOffset || this.tombstoneLimitOffset <= this.heldOffset) return;
    this.heldOffset = Infinity;
    this.cleanerState = { ...this.cleanerState, tombstonesDueAtMs: 0 };
  }

  /** Every pass of a cleaner, in either tier, runs through this. One that does not wait for backups breaks their holds. */
  async duringPass<T>(pass: () => Promise<T>): Promise<T> {
    this.backupHolds.clear();
    this.#passCount++;
    try {
      return await pass();
    } finally {
      this.#passCount--;
    }
  }

  get isBeingCleaned(): boolean {
    return this.#passCount > 0;
  }

  abortCleaning(): void {
    if (this.#work?.kind === 'cleaning') this.#work.abort.abort();
  }

  /**
   * Stops cleaning until the result is called. A reader of the whole log could else see a value and miss its tombstone.
   */
  async holdCleaning(): Promise<() => void> {
    this.#holds++;
    this.abortCleaning();
    await this.#work?.ended;
    return () => void this.#holds--;
  }

  /** Gives up a log whose directory has been removed while it was open. */
  async vanish(): Promise<void> {
    const { log } = this;
    if (!log) return;
    this.vanished = { cause: `its directory is gone from ${this.directory.path}`, reachedOffset: log.logEndOffset };
    this.log = undefined;
    this.#work?.abort.abort();
    await this.#work?.ended;
    await log.abandon();
  }

  /** Ends background work for good. */
  async retire(): Promise<void> {
    this.#isRetired = true;
    this.move?.abort.abort();
    this.#work?.abort.abort();
    await this.#work?.ended;
  }
}

/** A regular check waits for backups. A tiered log's check removes only copies, and so need not. */
export async function checkRetention(stored: StoredLog): Promise<void> {
  if (stored.backupHolds.size === 0 || stored.log?.config.tiering) await sweepRetention(stored);
}

/** A log that is being cleaned is passed over: the cleaner sweeps it before its next pass. */
async function sweepRetention(stored: StoredLog): Promise<void> {
  const log = stored.idleLog;
  if (!log) return;
  try {
    await stored.work('retention', (signal) => applyRetention(log, signal));
  } catch (error) {
    log.warn(`Retention failed, and will be tried again: ${messageOf(error)}`);
  }
}
