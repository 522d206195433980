import type { RemoteConfig } from '../../config/remote-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { maxOf } from '../../platform/lists.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { covers } from '../cleaner/erasure.ts';
import { confirmAborted } from '../log/aborted-checks.ts';
import { noteDeletion } from '../log/activity.ts';
import { expectAudited } from '../log/checks.ts';
import { summariseForRetention } from '../log/groups.ts';
import type { Log } from '../log/log.ts';
import { ageSpanMsOf } from '../policy/max-age.ts';
import {
  type DeletionReason,
  planTotalRetention,
  planUploads,
  type RetentionVerdict,
  type UploadVerdict,
  uploadLag,
} from '../policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../policy/summary.ts';
import {
  endOffsetOf,
  epochsWithin,
  MAX_NOTED_EPOCHS,
  type Manifest,
  type Revision,
  type UploadProgress,
} from './catalog.ts';
import { leaderEpochIn, progressKey, type SegmentName, segmentName, startName } from './keys.ts';
import { Precedence } from './precedence.ts';
import type { Inventory } from './reconcile.ts';
import { type Refreshed, refreshCatalog, type StartNote } from './refresh.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage, Removed } from './remote-storage.ts';

/** A listing costs money, and only a fault that nothing reported makes one necessary. */
const INVENTORY_INTERVAL_MS = 3_600_000;
/** Someone may be putting the objects back. */
const INVENTORY_AFTER_LOSS_MS = 60_000;
/** A follower with no closed segment that awaits an upload lists the store once in this many rounds. */
const ROUNDS_BETWEEN_LOOKS = 20;
/** Without an upload, the leader notes its progress once in this many rounds, since each request costs money. */
const ROUNDS_BETWEEN_NOTES = 10;
/** Under a backlog, retention gets its turn after this many uploads, or after a round's interval if that is sooner. */
const UPLOADS_BETWEEN_SWEEPS = 16;
/** Under a maximum age a new leader lists again after at most this long, for what the last one was still writing. */
const SECOND_LISTING_MS = 60_000;

const EXPLANATIONS: Record<DeletionReason, string> = {
  'below-start-offset': "the records lie below the log's start",
  'over-size': 'the log holds retention.bytes without them',
  expired: 'the records are older than retention.ms',
};

export interface RemoteLogTaskParts {
  config: RemoteConfig;
  /** All partitions share these slots. */
  taskSlots: Semaphore;
  /** Resolves if this node may write to the store, and the topic is noted there. */
  mayWrite(signal: AbortSignal): Promise<void>;
  /**
   * Gives undefined while another broker leads the partition, and otherwise the same value for as long as this broker
   * leads.
   */
  term(): unknown;
  /** Other brokers upload this log too, or once did. */
  readonly isShared: boolean;
  /** This broker is in a cluster now. */
  readonly isMember: boolean;
  /** Every broker can follow the replacement of one segment by several. */
  maySplit(): boolean;
  /** Resolves once the metadata names this store. A suspect store is never named. */
  bindStore(isSuspect: boolean): Promise<void>;
  /** The leader has listed the store, or has uploaded a segment. */
  onChange(): void;
}

/** The objects that were no part of the log at the latest listing, and were not due for deletion. */
interface Leftovers {
  readonly spares: readonly Manifest[];
  /** These are the spares and the segments of discarded branches. */
  readonly others: readonly Manifest[];
  readonly orphans: readonly SegmentName[];
  /** These have no sound manifest, and the log has their offsets nowhere else. */
  readonly unreadable: readonly SegmentName[];
}

const NO_LEFTOVERS: Leftovers = { spares: [], others: [], orphans: [], unreadable: [] };

/**
 * With copying off, local segments expire too, and their timestamps must be checked first, since an index may be wrong.
 * May throw NotReady.
 */
function expectTimesChecked(log: Log, due: readonly RetentionVerdict[]): void {
  const expired = new Set(due.flatMap(({ reason, baseOffset }) => (reason === 'expired' ? baseOffset : [])));
  for (const segment of log.segments.all) if (expired.has(segment.baseOffset)) expectAudited(log, segment);
}

const notCurrent = (): KlammError =>
  new KlammError('KLAMM_REMOTE_NOT_OWNER', 'Its leader or its configs have changed.');

/** One partition's background work: expire, check the store, delete, upload. Rounds must not overlap. */
export class RemoteLogTask {
  /** The count of uploads, rewrites and deletions so far. */
  changes = 0;
  /** How many listings have changed the catalog's segments. */
  newsCount = 0;
  leftovers = NO_LEFTOVERS;
  /** While this is above 0, no upload begins. */
  uploadHolds = 0;
  /** Segments that end at or below this offset do not wait for `remote.copy.lag.*`. */
  hurriedOffset = 0;
  readonly precedence: Precedence;
  /** Listings, uploads, deletions and rewrites take turns, so that none acts on what another has half done. */
  readonly #turn = new Semaphore(1);
  #revisionCount = 0;
  /** The listing that names the orphans' objects. */
  #orphanInventory: Inventory | undefined;
  #isNewTerm = false;
  /** When this leader first listed the store, until it has made its second listing. */
  #firstListedAtMs = Infinity;
  readonly #remote: RemoteLog;
  readonly #parts: RemoteLogTaskParts;
  #inventoryDueAtMs = -Infinity;
  /** The start offsets that the store holds, in rising order. */
  #storedStarts: number[] = [];
  #term: unknown;
  /** The configs that decide what a listing means. */
  #conditions = '';
  /** The progress note as the store has it. */
  #progress: UploadProgress | undefined;
  #progressDueAtMs = -Infinity;
  /** The store has none of the segments that the log needs. */
  #isSuspect = false;
  /** The topic is not tiered, and the store has no segment of this partition left. */
  #isFinished = false;

  constructor(remote: RemoteLog, parts: RemoteLogTaskParts) {
    this.#remote = remote;
    this.#parts = parts;
    this.precedence = new Precedence(remote.log.context.clock);
  }

  #conditionsNow(): string {
    const { mode, log } = this.#remote;
    return JSON.stringify([mode, log.config.isDeletionHeld]);
  }

  async round(remoteStorage: RemoteStorage): Promise<void> {
    const remote = this.#remote;
    const { log } = remote;
    if (!this.#isCurrent) await this.#turn.run(async () => this.#adopt());
    const [term, conditions] = [this.#term, this.#conditions];
    try {
      if (this.#isFinished) return await remote.saveIfThereIsRoom();
      if (!term) return await this.#follow(remoteStorage);
      await this.#expire();
      if (log.context.clock.wallMs() >= this.#leaderListsAtMs) await this.inTurn(remoteStorage, async () => {});
      if (this.#isFinished) return;
      for (let step = 0, sweepAtMs = 0; await this.#uploadNext(remoteStorage, step === 0); step++) {
        if (step % UPLOADS_BETWEEN_SWEEPS > 0 && log.context.clock.wallMs() < sweepAtMs) continue;
        sweepAtMs = log.context.clock.wallMs() + this.#parts.config.taskIntervalMs;
        await this.#expire();
        await this.#delete(remoteStorage);
      }
      await this.#expire();
      await this.#delete(remoteStorage);
      if (log.context.clock.wallMs() >= this.#progressDueAtMs && this.#newProgress())
        await this.inTurn(remoteStorage, () => this.#noteProgress(remoteStorage));
    } catch (error) {
      this.doubtListing();
      if (this.#holds(term, conditions)) throw error;
    }
  }

  /** Takes on the present leader and configs. No turn may be under way. */
  #adopt(): void {
    if (this.#isCurrent) return;
    this.#isNewTerm ||= this.#parts.term() !== this.#term;
    [this.#term, this.#conditions] = [this.#parts.term(), this.#conditionsNow()];
    [this.#inventoryDueAtMs, this.#isFinished, this.leftovers] = [-Infinity, false, NO_LEFTOVERS];
  }

  #holds(term: unknown, conditions: string): boolean {
    return this.#parts.term() === term && this.#conditionsNow() === conditions;
  }

  get #isCurrent(): boolean {
    return this.#holds(this.#term, this.#conditions);
  }

  /** What was decided before an `await` holds only if the leader and the topic's configs are still the same. */
  readonly #expectCurrent = (): void => {
    if (!this.#isCurrent) throw notCurrent();
  };

  /** The function throws once the leader or the topic's configs are others than now. */
  tenure(): () => void {
    const [term, conditions] = [this.#parts.term(), this.#conditionsNow()];
    return () => {
      if (!this.#holds(term, conditions)) throw notCurrent();
    };
  }

  /** When the leader next lists the store, by the wall clock. */
  get listingDueAtMs(): number {
    if (!this.#isCurrent) return -Infinity;
    return this.#isFinished ? Infinity : this.#leaderListsAtMs;
  }

  get #leaderListsAtMs(): number {
    return Math.min(this.#inventoryDueAtMs, this.#remote.log.ages ? this.#secondListingAtMs : Infinity);
  }

  get #secondListingAtMs(): number {
    return this.#firstListedAtMs + Math.min(SECOND_LISTING_MS, ageSpanMsOf(this.#remote.log.config));
  }

  /** The next turn begins with a listing. */
  doubtListing(): void {
    this.#inventoryDueAtMs = -Infinity;
  }

  /**
   * Runs a leader's task after any listing that is due. The check comes before the slot, so that a dead store fails all
   * partitions at once and not one after another.
   */
  async inTurn<T>(remoteStorage: RemoteStorage, task: () => Promise<T>, { mustList = false } = {}): Promise<T> {
    await this.#parts.mayWrite(remoteStorage.signal);
    return this.#inSlot(async () => {
      if (!this.#term) throw notCurrent();
      try {
        const { log, pendingDeletions } = this.#remote;
        if (mustList || log.context.clock.wallMs() >= this.#leaderListsAtMs) await this.#takeInventory(remoteStorage);
        // These have a deadline, which long work must not make them miss.
        if (log.ages && pendingDeletions.length > 0) await this.#deletePending(remoteStorage);
        return await task();
      } catch (error) {
        // The failed request may have left objects behind, or may yet arrive.
        this.doubtListing();
        throw error;
      }
    });
  }

  #inSlot<T>(task: () => Promise<T>): Promise<T> {
    return this.#turn.run(() =>
      this.#parts.taskSlots.run(() => {
        this.#adopt();
        return task();
      }),
    );
  }

  async listAsFollower(remoteStorage: RemoteStorage): Promise<void> {
    await this.#inSlot(async () => {
      // A leader's listing is followed by deletions, which must not be put off.
      if (this.#term) throw notCurrent();
      await this.#list(remoteStorage);
    });
  }

  /** Deletes what the log's start has passed, without the rest of a round. */
  async deletePassed(remoteStorage: RemoteStorage): Promise<void> {
    await this.inTurn(remoteStorage, () => this.#deletePending(remoteStorage));
  }

  /** The time keeps it above that of a rewrite whose manifest arrives long after it seemed to have failed. */
  nextRevision(replaced: readonly Manifest[]): Revision {
    const { log } = this.#remote;
    const rivals = [...replaced, ...this.leftovers.spares];
    const leaderEpoch = maxOf(
      replaced,
      ({ revision }) => revision?.leaderEpoch ?? 0,
      Math.max(0, log.epochs.latestEpoch),
    );
    if (this.#parts.isMember && leaderEpoch > log.epochs.latestEpoch) throw notCurrent();
    const lastCount = maxOf(rivals, ({ revision }) => revision?.count ?? 0, this.#revisionCount);
    this.#revisionCount = Math.max(lastCount + 1, Math.floor(log.context.clock.wallMs()));
    return { leaderEpoch, count: this.#revisionCount };
  }

  hasRewritten({ revision }: Manifest): boolean {
    return revision?.leaderEpoch === this.#remote.log.epochs.latestEpoch;
  }

  isOfEarlierLeader(name: string): boolean {
    return this.#parts.isMember && leaderEpochIn(name) < this.#remote.log.epochs.latestEpoch;
  }

  /** A listing may have taken long, and this leader must not delete what a later leader has uploaded. */
  readonly #isOwn = ({ name }: Removed): boolean =>
    !this.#parts.isMember || !(leaderEpochIn(name) > this.#remote.log.epochs.latestEpoch);

  /** Call this in a turn, before a rewrite's manifests. The store must know a start before records below it go. */
  async prepareCommit(remoteStorage: RemoteStorage): Promise<void> {
    await this.#mayWrite(remoteStorage);
    await this.#remove(remoteStorage, []);
  }

  /** Call this in a turn. It deletes the orphans that `mayGo` picks before their grace period is over. */
  async removeOrphans(remoteStorage: RemoteStorage, mayGo: (orphan: SegmentName) => boolean): Promise<void> {
    const { orphans } = this.leftovers;
    await this.#remove(remoteStorage, orphans.filter(this.#isOwn).filter(mayGo), this.#orphanInventory);
    this.leftovers = { ...this.leftovers, orphans: [] };
    this.#orphanInventory = undefined;
  }

  /** A follower writes nothing. It learns what the leader has uploaded, so that it can delete its local copies. */
  async #follow(remoteStorage: RemoteStorage): Promise<void> {
    const { log, catalog, pendingDeletions } = this.#remote;
    const { config } = this.#parts;
    const { clock } = log.context;
    pendingDeletions.length = 0;
    const awaitsUpload =
      log.config.tiering?.copies &&
      log.segments.active.baseOffset > Math.max(endOffsetOf(catalog), log.localLogStartOffset);
    const isDue = this.#remote.isServed && clock.wallMs() >= this.#inventoryDueAtMs;
    // The leader is in no hurry with a segment that waits for its lag.
    const lags =
      awaitsUpload &&
      log.config.tiering?.copyLagMs !== 0 &&
      (await this.#summarise((summary, nowMs) => uploadLag(summary, log.config, nowMs).segments === 0));
    if ((!awaitsUpload || lags) && !isDue) return this.#applyStart();
    await this.listAsFollower(remoteStorage);
    await this.#applyStart();
    if (!this.#term) this.#inventoryDueAtMs = clock.wallMs() + ROUNDS_BETWEEN_LOOKS * config.taskIntervalMs;
  }

  async #mayWrite({ signal }: RemoteStorage): Promise<void> {
    await this.#parts.mayWrite(signal);
    this.#expectCurrent();
  }

  /** No more local copies are deleted until the store has been listed again. */
  doubtStore(): void {
    this.#remote.isConfirmed = false;
    this.doubtListing();
  }

  #summarise<T>(decide: (summary: LogSummary, nowMs: number) => T): Promise<T> {
    const { log } = this.#remote;
    return whenReady(() => decide(log.summarise(), log.context.clock.wallMs()));
  }

  /** Total retention moves the log's start. That needs no store, and the deletions follow from it. */
  async #expire(): Promise<void> {
    const remote = this.#remote;
    const { log } = remote;
    await whenReady(() => {
      if (!remote.isServed) return;
      const nowMs = log.context.clock.wallMs();
      const summary = summariseForRetention(log, nowMs);
      const due = planTotalRetention(summary, log.config, nowMs).filter(({ action }) => action === 'delete');
      if (!log.config.tiering?.copies) expectTimesChecked(log, due);
      const { segments } = acrossTiers(summary);
      const last = segments[due.length - 1];
      if (!last || last.endOffset <= remote.startOffset || !remote.isKnown) return;
      if (last.endOffset === log.logEndOffset) log.roll('retention');
      remote.deleteBefore(last.endOffset);
      for (const reason of new Set(due.map((verdict) => verdict.reason))) {
        const explanation = `${EXPLANATIONS[reason as DeletionReason]}, in both tiers together`;
        noteDeletion(log, { reason, explanation, segments: segments.filter((_, at) => due[at]?.reason === reason) });
      }
      this.changes++;
    });
    await this.#applyStart();
  }

  async #applyStart(): Promise<void> {
    const { log, catalog } = this.#remote;
    await this.#remote.saveIfThereIsRoom();
    // A single node's records are committed once stored, even if its high watermark still waits for a sync.
    if (!this.#parts.isShared) log.maybeIncrementHighWatermark(Math.min(catalog.deletedBefore, log.logEndOffset));
    log.maybeIncrementLocalLogStartOffset(Math.min(catalog.deletedBefore, log.highWatermark));
  }

  #list(remoteStorage: RemoteStorage): Promise<Refreshed> {
    const { config, isShared, isMember, maySplit } = this.#parts;
    const role = { leads: this.#term !== undefined, isShared, isMember, maySplit, expectCurrent: this.#expectCurrent };
    return refreshCatalog(remoteStorage, this.#remote, config, role);
  }

  async #takeInventory(remoteStorage: RemoteStorage): Promise<void> {
    const remote = this.#remote;
    const { log, prefix } = remote;
    const knownNames = new Set(remote.segments.map(({ name }) => name));
    const listedAtMs = log.context.clock.wallMs();
    const listed = await this.#list(remoteStorage);
    const { unwanted, replaced, spares, orphans, orphanDueAtMs, inventory, progress } = listed;
    if (remote.segments.some(({ name }) => !knownNames.has(name))) this.newsCount++;
    const unreadable = listed.lost.filter((each) => !remote.has(each));
    this.leftovers = { spares, others: [...spares, ...listed.abandoned], orphans, unreadable };
    this.#orphanInventory = orphans.length > 0 ? inventory : undefined;
    this.#storedStarts = [...inventory.startOffsets];
    this.#progress = progress;
    this.#isSuspect = remote.loss !== undefined && inventory.finished.length === 0;
    await this.#applyStart();
    const intervalMs = remote.loss ? INVENTORY_AFTER_LOSS_MS : INVENTORY_INTERVAL_MS;
    if (this.#isNewTerm && this.#parts.isMember) this.#firstListedAtMs = log.context.clock.wallMs();
    else if (listedAtMs >= this.#secondListingAtMs) this.#firstListedAtMs = Infinity;
    this.#isNewTerm = false;
    this.#inventoryDueAtMs = Math.min(orphanDueAtMs, log.context.clock.wallMs() + intervalMs);
    if (!remote.mode.isTiered && inventory.segments.size + inventory.retired.size === 0 && remote.segments.length === 0)
      return this.#finish(remoteStorage);
    if (inventory.finished.length > 0) await this.#parts.bindStore(false);
    await this.#remove(remoteStorage, unwanted.map((name) => ({ name })).filter(this.#isOwn), inventory);
    if (!log.config.isDeletionHeld)
      await remoteStorage.removeReplaced(prefix, replaced.filter(this.#isOwn), this.#expectCurrent, inventory);
    for (const name of log.config.isDeletionHeld ? [] : inventory.leftovers) await remoteStorage.remove(prefix + name);
    await this.#noteProgress(remoteStorage);
    // The next listing shows whether any segment is left.
    if (!remote.mode.isTiered && unwanted.length > 0 && !log.config.isDeletionHeld) this.doubtListing();
    this.#parts.onChange();
  }

  /** The catalog stays, and remembers the start for a restore of etcd that brings tiering back. */
  async #finish(remoteStorage: RemoteStorage): Promise<void> {
    const { prefix, mode, log, pendingDeletions } = this.#remote;
    pendingDeletions.length = 0;
    if (mode.isDiscarded && !log.config.isDeletionHeld) {
      const keys = this.#storedStarts.splice(0).map((offset) => prefix + startName(offset));
      for (const key of this.#progress ? [progressKey(prefix), ...keys] : keys) {
        this.#expectCurrent();
        await remoteStorage.remove(key);
      }
    }
    this.#isFinished = true;
  }

  /** Gives undefined if the store's note need not change. */
  #newProgress(uploaded?: Manifest): UploadProgress | undefined {
    const { log, catalog, mode } = this.#remote;
    if (!mode.isTiered || this.#isSuspect) return undefined;
    const progress = {
      generation: catalog.generation ?? 0,
      epochs: this.#remote.epochs().entries.slice(-MAX_NOTED_EPOCHS),
      deletedBefore: this.#storedStarts.at(-1) ?? 0,
      uploadedOffset: uploaded?.endOffset ?? catalog.segments.at(-1)?.endOffset ?? 0,
      reachedOffset: Math.max(log.logEndOffset, this.#progress?.reachedOffset ?? 0),
    };
    return JSON.stringify(progress) === JSON.stringify(this.#progress) ? undefined : progress;
  }

  async #noteProgress(remoteStorage: RemoteStorage, uploaded?: Manifest): Promise<void> {
    const { prefix, log } = this.#remote;
    const progress = this.#newProgress(uploaded);
    if (!progress) return;
    this.#expectCurrent();
    await remoteStorage.write(progressKey(prefix), progress);
    this.#progress = progress;
    this.#progressDueAtMs = log.context.clock.wallMs() + ROUNDS_BETWEEN_NOTES * this.#parts.config.taskIntervalMs;
  }

  async #delete(remoteStorage: RemoteStorage): Promise<void> {
    const { pendingDeletions, catalog } = this.#remote;
    if (pendingDeletions.length === 0 && catalog.deletedBefore <= (this.#storedStarts.at(-1) ?? 0)) return;
    await this.deletePassed(remoteStorage);
  }

  async #deletePending(remoteStorage: RemoteStorage): Promise<void> {
    const { pendingDeletions } = this.#remote;
    const segments = [...pendingDeletions];
    await this.#remove(remoteStorage, segments);
    pendingDeletions.splice(0, segments.length);
  }

  /**
   * The store learns the start first, so that a restore never takes a deleted segment for a lost one. While deletion is
   * held the segments stay, and the listing that follows the release finds them.
   */
  async #remove(remoteStorage: RemoteStorage, segments: readonly Removed[], inventory?: Inventory): Promise<void> {
    const { prefix, catalog, log } = this.#remote;
    const { deletedBefore } = catalog;
    const { isDeletionHeld } = log.config;
    this.#expectCurrent();
    if (deletedBefore > 0 && !this.#storedStarts.includes(deletedBefore)) {
      // A loss of power must not take the log end offset below the start offset that the store knows.
      if (deletedBefore > log.recoveryPoint) await log.flusher.flushAll();
      const note: StartNote = { deletedBefore, leaderEpoch: log.epochs.latestEpoch };
      await remoteStorage.write(prefix + startName(deletedBefore), note);
    }
    if (!isDeletionHeld) await remoteStorage.removeSegments(prefix, segments, this.#expectCurrent, inventory);
    // A higher start offset is of a discarded branch, and would hide this branch's records.
    const isStale = (offset: number): boolean => (isDeletionHeld ? offset > deletedBefore : offset !== deletedBefore);
    const stale = this.#storedStarts.filter(isStale);
    for (const offset of stale) await remoteStorage.remove(prefix + startName(offset));
    this.#storedStarts = deletedBefore > 0 ? [deletedBefore] : [];
  }

  /** Rolling again and again in one round would make a segment of every batch. */
  async #uploadNext(remoteStorage: RemoteStorage, mayRoll: boolean): Promise<boolean> {
    const { log } = this.#remote;
    const next = await this.#summarise((summary, nowMs) => {
      const verdict = this.#nextUpload(summary, nowMs);
      if (verdict?.action === 'roll' && mayRoll) log.roll('retention');
      return verdict?.action === 'upload' || mayRoll ? verdict : undefined;
    });
    if (next?.action === 'upload') {
      // A round's first upload does not wait, since retention would wait with it.
      if (!mayRoll) await this.precedence.giveWay();
      await this.inTurn(remoteStorage, () => this.#upload(remoteStorage, next.segment));
    }
    return next !== undefined && this.uploadHolds === 0;
  }

  /**
   * A deposed leader may yet finish an orphan, and replicas then delete their copies of its records. So before orphans
   * go early, this log's own copies go up. Those that cannot, as behind an open transaction, do so as soon as they can.
   */
  async coverOrphans(remoteStorage: RemoteStorage): Promise<void> {
    const remote = this.#remote;
    const { log } = remote;
    const isOfThisLog = ({ name, endOffset }: SegmentName): boolean =>
      this.isOfEarlierLeader(name) &&
      endOffset <= (remote.epochs().endOf(leaderEpochIn(name), log.logEndOffset)?.endOffset ?? 0);
    const offset = maxOf(this.leftovers.orphans.filter(isOfThisLog), ({ endOffset }) => endOffset, 0);
    if (offset <= endOffsetOf(remote.catalog) || !log.config.tiering?.copies) return;
    try {
      if (offset > log.segments.active.baseOffset) log.roll('retention');
      this.hurriedOffset = Math.max(this.hurriedOffset, log.segments.spanOf(log.segments.at(offset - 1)).endOffset);
      for (let reached = -1; reached < endOffsetOf(remote.catalog) && endOffsetOf(remote.catalog) < offset; ) {
        reached = endOffsetOf(remote.catalog);
        const next = await this.#summarise((summary, nowMs) => this.#nextUpload(summary, nowMs));
        if (next?.action === 'upload')
          await this.inTurn(remoteStorage, () => this.#upload(remoteStorage, next.segment));
      }
    } catch (error) {
      // The next round reports a fault of the disk, which must not keep records in the store that have to go.
      if (codeOf(error)?.startsWith('KLAMM_REMOTE_') || remoteStorage.signal.aborted) throw error;
    }
  }

  #nextUpload(summary: LogSummary, nowMs: number): UploadVerdict | undefined {
    const verdicts = planUploads(summary, this.#remote.log.config, nowMs, this.hurriedOffset);
    return verdicts.find(({ action }) => action !== 'none');
  }

  async #upload(remoteStorage: RemoteStorage, { baseOffset, endOffset }: SegmentSummary): Promise<void> {
    const remote = this.#remote;
    const { log, prefix } = remote;
    // The plan was made before the wait for this turn.
    if (this.uploadHolds > 0 || !log.config.tiering?.copies || endOffset <= (remote.segments.at(-1)?.endOffset ?? 0))
      return;
    await this.#parts.bindStore(this.#isSuspect);
    // The segment is flushed first, or a loss of power could give its offsets out again.
    await log.flusher.flushClosed();
    // The store's list of aborted transactions is never checked again.
    await confirmAborted(log, endOffset, remoteStorage.signal);
    const later = log.segments.all.filter((segment) => segment.baseOffset >= baseOffset);
    const [segment] = later;
    if (segment?.baseOffset !== baseOffset || later[1]?.baseOffset !== endOffset || !segment.facts) return;
    log.segments.expectWhole(baseOffset, endOffset);
    const { sizeBytes, modifiedMs } = segment.facts;
    const epochs = epochsWithin(log.epochs.entries, { baseOffset, endOffset });
    const marked = remote.erasures.filter((each) => covers(each, { baseOffset, leaderEpoch: epochs[0]?.epoch ?? -1 }));
    const { generation = 0 } = remote.catalog;
    const name = segmentName({ baseOffset, endOffset }, log.epochs.latestEpoch, generation, log.context.random);
    const previous = remote.segments.at(-1);
    const order = {
      key: prefix + name,
      dir: log.dir,
      baseOffset,
      endOffset,
      sizeBytes,
      indexIntervalBytes: log.config.indexIntervalBytes,
      abortingOffsets: later.flatMap((each) => (each.hasAborted ? each.baseOffset : [])),
      earlierSnapshot: previous?.endOffset === baseOffset ? remote.partOf(previous, '.snapshot') : undefined,
      survey: log.config.compacts || log.ages ? remote.surveyOrder : undefined,
    };
    const upload = await remoteStorage.io.call('upload', order, remoteStorage.signal).catch((error: unknown) => {
      if (!segment.isRemoved || remoteStorage.signal.aborted) throw error;
    });
    // A purge or the cleaner has replaced the file meanwhile, and what has gone up may be of either.
    if (!upload || segment.isRemoved) {
      if (!upload) this.doubtListing();
      return remoteStorage.removeSegments(prefix, [{ name, ...upload }], () => {});
    }
    const { endsInTransaction, ...facts } = upload;
    // The map tells how that transaction ended, so its marker must last too.
    if (endsInTransaction) await log.flusher.flushAll();
    // After records that were deleted before their upload, the store must know the start, or they would seem lost.
    await (previous ? this.#mayWrite(remoteStorage) : this.prepareCommit(remoteStorage));
    const place = { name, baseOffset, endOffset, logStartOffset: remote.startOffset };
    const marks = marked.length > 0 && { erased: Object.fromEntries(marked.map(({ id }) => [id, 0])) };
    const manifest: Manifest = { ...place, modifiedMs, epochs, ...facts, ...marks };
    await remoteStorage.write(`${order.key}.manifest`, manifest);
    this.#isSuspect = false;
    // No local copy may be deleted before the progress note tells that this segment should be in the store.
    await this.#noteProgress(remoteStorage, manifest);
    this.#expectCurrent();
    remote.add(manifest);
    remote.traffic.copiedBytes += sizeBytes;
    this.changes++;
    log.context.logger.info(`${log.dir}: uploaded offsets ${baseOffset} to ${endOffset - 1}, ${sizeBytes} bytes.`);
    this.#parts.onChange();
    await remote.saveIfThereIsRoom();
  }
}
