// The offsets of a log, and whether it is in service. At all times:
//
//   0 <= localLogStartOffset <= highWatermark <= logEndOffset
//   0 <= recoveryPoint <= logEndOffset
//   leader epochs rise, their start offsets never fall, and none starts beyond logEndOffset
//
// No offset of an open log ever falls. Truncation closes the log and opens another (manager/truncate.ts).
//
// Some things look like invariants and are not:
// - The recovery point may be below the start, or on either side of the high watermark, since durability comes from
//   replicas as well as from syncs.
// - `logStartOffset` may be above the local start, or even the end, while a replica catches up with a deletion that
//   remote storage has recorded.
// - Offsets may have gaps, after compaction or an accepted loss.
// - A new leader's epoch may be below the latest: a single node can be given a cluster's records.

import type { LogConfig } from '../../config/log-config.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { DirectoryHealth } from '../health/directory-health.ts';
import type { RemoteSummary } from '../policy/summary.ts';
import type { LoadedLog } from '../recovery/load.ts';
import type { LogContext } from './log-context.ts';

/** A fault that every request meets is logged once in this time. */
const WARNING_INTERVAL_MS = 10_000;

interface RemotePart {
  readonly startOffset: number;
  readonly catalog: { readonly deletedBefore: number };
  deleteBefore(offset: number): void;
  /** A broker that stops closes this before its logs, and saves no more. */
  readonly isClosed: boolean;
  saveIfThereIsRoom(): Promise<void>;
  summarise(): RemoteSummary;
}

/** Background work that sleeps until a log changes. It is told in the middle of the change, and only sets timers. */
export interface LogObserver {
  onWrite(): void;
  /** Other segments have taken the place of some closed ones. */
  onRewrite(): void;
  onStartMoved(): void;
}

export interface LeaderEpochs extends Pick<EpochHistory, 'latestEpoch' | 'epochAt' | 'endOf'> {
  readonly entries: readonly Readonly<EpochStart>[];
}

/**
 * The part of a `Log` that its segments and its flusher see. A method that is asked to break an invariant changes
 * nothing and takes the log offline. It does not throw, since its caller may be a timer that serves other logs too.
 */
export class LogState {
  readonly context: LogContext;
  readonly dir: string;
  /** The remote tier sets this, for a log that has a remote part. */
  remote: RemotePart | undefined;
  /** The store still has segments that `klamm restore --local` has downloaded. */
  hasRemoteCopy = false;
  observer: LogObserver | undefined;
  #config: LogConfig;
  #localLogStartOffset: number;
  #highWatermark: number;
  #logEndOffset: number;
  #recoveryPoint: number;
  readonly #epochs: EpochHistory;
  /** The latest epoch in the checkpoint file, or -1 if the file is out of date in another way. */
  #savedEpoch: number;
  readonly #health: DirectoryHealth | undefined;
  #failure: KlammError | undefined;
  /** This repeats the signal, which is slow to ask when there are thousands. */
  #phase: 'open' | 'closing' | 'closed' = 'open';
  readonly #closing = new AbortController();
  #warnedAtMs = -Infinity;

  constructor(context: LogContext, dir: string, loaded: LoadedLog, config: LogConfig) {
    const { logStartOffset, recoveryPoint, epochs } = loaded;
    const endOffset = loaded.active.nextOffset;
    this.context = context;
    this.dir = dir;
    this.#config = config;
    this.#health = context.health.of(dir);
    this.#localLogStartOffset = logStartOffset;
    this.#highWatermark = logStartOffset;
    this.#logEndOffset = endOffset;
    this.#recoveryPoint = recoveryPoint;
    this.#epochs = new EpochHistory(epochs);
    this.#savedEpoch = loaded.areEpochsSaved ? this.#epochs.latestEpoch : -1;
    this.#isWithin(logStartOffset, endOffset, 'the log start offset must not pass the log end offset');
    this.#isWithin(recoveryPoint, endOffset, 'the recovery point must not pass the log end offset');
    for (const [index, { epoch, startOffset }] of epochs.entries()) {
      const next = epochs[index + 1];
      if (next && next.epoch <= epoch) this.failInvariant('leader epochs must rise', `epoch ${next.epoch}`);
      this.#isWithin(startOffset, next?.startOffset ?? endOffset, 'a leader epoch must not start after its end');
    }
  }

  get config(): LogConfig {
    return this.#config;
  }

  /** The first offset that clients can read, in either tier. */
  get logStartOffset(): number {
    return this.remote?.startOffset ?? this.#localLogStartOffset;
  }

  /** The first offset that can be read from this broker's disk. */
  get localLogStartOffset(): number {
    return this.#localLogStartOffset;
  }

  /** Followers may delete the records below this offset. A tiered log's local start says nothing about that. */
  get deletedOffset(): number {
    return this.remote?.catalog.deletedBefore ?? (this.#config.tiering ? 0 : this.#localLogStartOffset);
  }

  /** The records below this offset are committed, and consumers see no others. */
  get highWatermark(): number {
    return this.#highWatermark;
  }

  /** The offset that the next record will get. */
  get logEndOffset(): number {
    return this.#logEndOffset;
  }

  /** The records below this offset survive a loss of power. */
  get recoveryPoint(): number {
    return this.#recoveryPoint;
  }

  get epochs(): LeaderEpochs {
    return this.#epochs;
  }

  /** Returns whether the high watermark has moved. A follower limits its leader's to its own log end offset first. */
  maybeIncrementHighWatermark(offset: number): boolean {
    if (offset <= this.#highWatermark) return false;
    if (!this.#isWithin(offset, this.#logEndOffset, 'the high watermark must not pass the log end offset'))
      return false;
    this.#highWatermark = offset;
    return true;
  }

  /** Hides the records below `offset` in both tiers. The caller saves the new start. */
  maybeIncrementLogStartOffset(offset: number): void {
    this.#incrementStart(offset, true);
  }

  /** Gives up the local copies of the records below `offset`. Without tiering, those are the records themselves. */
  maybeIncrementLocalLogStartOffset(offset: number): void {
    if (offset <= this.#localLogStartOffset) return;
    this.#incrementStart(offset, !this.#config.tiering);
  }

  #incrementStart(offset: number, includesRemote: boolean): void {
    if (offset <= 0) return;
    if (!this.#isWithin(offset, this.#highWatermark, 'the log start offset must not pass the high watermark')) return;
    if (includesRemote) this.remote?.deleteBefore(offset);
    if (offset <= this.#localLogStartOffset) return;
    this.#localLogStartOffset = offset;
    const epochCount = this.#epochs.entries.length;
    this.#epochs.dropBefore(offset);
    // A maximum age moves the start all the time, and a load raises the first epoch's start by itself.
    if (this.#config.maxAgeMs === Infinity || this.#epochs.entries.length < epochCount) this.#savedEpoch = -1;
    this.observer?.onStartMoved();
  }

  /** The flusher calls this once the records below `offset` have been synced. */
  maybeIncrementRecoveryPoint(offset: number): void {
    if (offset <= this.#recoveryPoint) return;
    if (!this.#isWithin(offset, this.#logEndOffset, 'the recovery point must not pass the log end offset')) return;
    this.#recoveryPoint = offset;
  }

  /** Truncation calls this before it changes the files, so that a crash has them recovered from `offset`. */
  lowerRecoveryPoint(offset: number): void {
    if (this.isClosed) this.#recoveryPoint = Math.min(this.#recoveryPoint, offset);
    else this.failInvariant('the recovery point of an open log must not fall', `offset ${offset}`);
  }

  /** Throws unless the offsets from `baseOffset` up to `endOffset` may be appended. It comes before the write. */
  protected expectAppendable(baseOffset: number, endOffset: number): void {
    if (baseOffset >= this.#logEndOffset && endOffset >= baseOffset && Number.isSafeInteger(endOffset)) return;
    const given = `offsets ${baseOffset} to ${endOffset - 1}`;
    throw this.failInvariant('an append must not go below the log end offset', given);
  }

  /** Notes a batch that has been written. A follower learns of a new leader epoch from its first batch. */
  protected updateLogEndOffset(baseOffset: number, endOffset: number, leaderEpoch: number): void {
    this.expectAppendable(baseOffset, endOffset);
    if (leaderEpoch > this.#epochs.latestEpoch) this.#epochs.begin(leaderEpoch, baseOffset);
    this.#logEndOffset = endOffset;
  }

  /** A leader calls this before its first append in `epoch`, which then starts at the log end offset. */
  assignEpochStartOffset(epoch: number): void {
    const { latestEpoch } = this.#epochs;
    if (epoch === latestEpoch) return;
    if (!Number.isInteger(epoch) || epoch < 0) {
      this.failInvariant('a leader epoch must not be negative', `epoch ${epoch}`);
      return;
    }
    if (epoch < latestEpoch) this.#savedEpoch = -1;
    this.#epochs.begin(epoch, this.#logEndOffset);
  }

  /** A new follower calls this, since an epoch in which it led without records would hide those that it will fetch. */
  truncateEpochsFromEnd(): void {
    if (this.#epochs.dropFrom(this.#logEndOffset)) this.#savedEpoch = -1;
  }

  /** Has `write` replace the epochs' checkpoint file, unless that is right for all the records below `offset`. */
  async saveEpochs(offset: number, write: (text: string) => Promise<void>): Promise<void> {
    if (this.#epochs.epochAt(offset - 1) <= this.#savedEpoch) return;
    // This comes first, so that a change during the write leaves the file marked as out of date.
    this.#savedEpoch = this.#epochs.latestEpoch;
    try {
      await write(this.#epochs.format());
    } catch (error) {
      this.#savedEpoch = -1;
      throw error;
    }
  }

  #isWithin(offset: number, limit: number, invariant: string): boolean {
    if (offset >= 0 && offset <= limit && Number.isInteger(offset)) return true;
    this.failInvariant(invariant, `offset ${offset}`);
    return false;
  }

  /** Takes the log offline for a bug of ours, before that can reach the files or a client. */
  failInvariant(invariant: string, given: string): KlammError {
    const values =
      `local log start offset ${this.#localLogStartOffset}, high watermark ${this.#highWatermark}, ` +
      `log end offset ${this.#logEndOffset}, recovery point ${this.#recoveryPoint}, ` +
      `latest leader epoch ${this.#epochs.latestEpoch}`;
    const cause = `an invariant was about to break: ${invariant} (given ${given}; ${values})`;
    const message = `${this.dir} is offline, since ${cause}. This is a bug in Klamm. Report it, and restart.`;
    return this.#goOffline(new KlammError('KLAMM_BROKEN_INVARIANT', message));
  }

  /** Takes the log offline, for a fault after which its memory and its files may disagree. */
  fail(what: string, cause: unknown): KlammError {
    const message = `${this.dir} is offline, since ${what} (${messageOf(cause)}). Check the disk and restart.`;
    return this.#goOffline(new KlammError('KLAMM_LOG_OFFLINE', message, { cause }));
  }

  /** Whatever its code, a failed sync takes the directory offline: the disk has lost bytes that it had accepted. */
  failSync(cause: unknown): KlammError {
    return this.#health?.fail(`a sync in ${this.dir} failed`, cause) ?? this.fail('a sync failed', cause);
  }

  #goOffline(failure: KlammError): KlammError {
    if (this.failure) return this.failure;
    this.#failure = failure;
    this.context.logger.error(messageOf(failure));
    return failure;
  }

  /** Why the log, or its whole directory, is offline. Its files are left for the next start to recover. */
  get failure(): KlammError | undefined {
    return this.#failure ?? this.#health?.failure;
  }

  get isUsable(): boolean {
    return !this.failure && this.#phase === 'open';
  }

  get isClosed(): boolean {
    return this.#phase === 'closed';
  }

  /** This signal aborts when the log starts to close. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Every step that follows an `await` begins with this. */
  expectUsable(): void {
    if (this.failure) throw this.failure;
    if (this.#phase !== 'open') this.#closing.signal.throwIfAborted();
  }

  warn(message: string): void {
    const nowMs = this.context.clock.monotonicMs();
    if (!this.isUsable || nowMs - this.#warnedAtMs < WARNING_INTERVAL_MS) return;
    this.#warnedAtMs = nowMs;
    this.context.logger.warn(`${this.dir}: ${message}`);
  }

  protected setConfig(config: LogConfig): void {
    this.#config = config;
  }

  protected enterPhase(phase: 'closing' | 'closed'): void {
    if (!this.isClosed) this.#phase = phase;
    this.#closing.abort(new KlammError('KLAMM_LOG_CLOSED', `${this.dir} is closed.`));
  }
}
