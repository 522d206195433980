import type { RemoteConfig } from '../../config/remote-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import { EpochHistory } from '../format/epochs.ts';
import { confirmAborted } from '../log/aborted-checks.ts';
import { noteDeletion } from '../log/activity.ts';
import { expectAudited } from '../log/checks.ts';
import { summariseForRetention } from '../log/groups.ts';
import type { Log } from '../log/log.ts';
import { type DeletionReason, planTotalRetention, planUploads, type RetentionVerdict } from '../policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../policy/summary.ts';
import { endOffsetOf, MAX_NOTED_EPOCHS, type Manifest, type UploadProgress } from './catalog.ts';
import { leaderEpochIn, progressKey, segmentName, startName } from './keys.ts';
import type { Inventory } from './reconcile.ts';
import { type Refreshed, refreshCatalog, type StartNote } from './refresh.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';

/** A listing costs money, and only a fault that nothing reported makes one necessary. */
const INVENTORY_INTERVAL_MS = 3_600_000;
/** Someone may be putting the objects back. */
const INVENTORY_AFTER_LOSS_MS = 60_000;
/** A follower with no closed segment that awaits an upload lists the store once in this many rounds. */
const ROUNDS_BETWEEN_LOOKS = 20;
/** Without an upload, the leader notes its progress once in this many rounds, since each request costs money. */
const ROUNDS_BETWEEN_NOTES = 10;
/** Retention gets its turn even under a backlog that never ends. */
const UPLOADS_BETWEEN_SWEEPS = 16;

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
  /** Resolves once the metadata names this store. A suspect store is never named. */
  bindStore(isSuspect: boolean): Promise<void>;
}

/**
 * With copying off, local segments expire too, and their timestamps must be checked first, since an index may be wrong.
 * May throw NotReady.
 */
function expectTimesChecked(log: Log, due: readonly RetentionVerdict[]): void {
  const expired = new Set(due.flatMap(({ reason, baseOffset }) => (reason === 'expired' ? baseOffset : [])));
  for (const segment of log.segments.all) if (expired.has(segment.baseOffset)) expectAudited(log, segment);
}

/** One partition's background work: expire, check the store, delete, upload. Rounds must not overlap. */
export class RemoteLogTask {
  /** The count of uploads and deletions so far. */
  changes = 0;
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
  }

  #conditionsNow(): string {
    const { mode, log } = this.#remote;
    return JSON.stringify([mode, log.config.isDeletionHeld]);
  }

  async round(remoteStorage: RemoteStorage): Promise<void> {
    const remote = this.#remote;
    const { log } = remote;
    const [term, circumstances] = [this.#parts.term(), this.#conditionsNow()];
    if (term !== this.#term || circumstances !== this.#conditions)
      [this.#inventoryDueAtMs, this.#isFinished] = [-Infinity, false];
    [this.#term, this.#conditions] = [term, circumstances];
    try {
      if (this.#isFinished) return await remote.saveIfThereIsRoom();
      if (!term) return await this.#follow(remoteStorage);
      await this.#expire();
      if (log.context.clock.wallMs() >= this.#inventoryDueAtMs)
        await this.#inSlot(remoteStorage, () => this.#takeInventory(remoteStorage));
      if (this.#isFinished) return;
      for (let step = 0; await this.#uploadNext(remoteStorage, step === 0); step++) {
        if (step % UPLOADS_BETWEEN_SWEEPS > 0) continue;
        await this.#expire();
        await this.#delete(remoteStorage);
      }
      await this.#expire();
      await this.#delete(remoteStorage);
      if (log.context.clock.wallMs() >= this.#progressDueAtMs && this.#newProgress())
        await this.#inSlot(remoteStorage, () => this.#noteProgress(remoteStorage));
    } catch (error) {
      // The failed request may have left objects behind, or may yet arrive.
      this.#inventoryDueAtMs = -Infinity;
      if (this.#isCurrent) throw error;
    }
  }

  get #isCurrent(): boolean {
    return this.#parts.term() === this.#term && this.#conditionsNow() === this.#conditions;
  }

  /** What was decided before an `await` holds only if the leader and the topic's configs are still the same. */
  readonly #expectCurrent = (): void => {
    if (!this.#isCurrent) throw new KlammError('KLAMM_REMOTE_NOT_OWNER', 'Its leader or its configs have changed.');
  };

  /** A follower writes nothing. It learns what the leader has uploaded, so that it can delete its local copies. */
  async #follow(remoteStorage: RemoteStorage): Promise<void> {
    const { log, catalog, pendingDeletions } = this.#remote;
    const { taskSlots, config } = this.#parts;
    const { clock } = log.context;
    pendingDeletions.length = 0;
    const awaitsUpload =
      log.config.tiering?.copies &&
      log.segments.active.baseOffset > Math.max(endOffsetOf(catalog), log.localLogStartOffset);
    const isDue = this.#remote.isServed && clock.wallMs() >= this.#inventoryDueAtMs;
    if (!awaitsUpload && !isDue) return this.#applyStart();
    await taskSlots.run(() => this.#list(remoteStorage));
    await this.#applyStart();
    this.#inventoryDueAtMs = clock.wallMs() + ROUNDS_BETWEEN_LOOKS * config.taskIntervalMs;
  }

  async #mayWrite({ signal }: RemoteStorage): Promise<void> {
    await this.#parts.mayWrite(signal);
    this.#expectCurrent();
  }

  /** No more local copies are deleted until the store has been listed again. */
  doubtStore(): void {
    this.#remote.isConfirmed = false;
    this.#inventoryDueAtMs = -Infinity;
  }

  /** The check comes before the slot, so that a dead store fails all partitions at once and not one after another. */
  async #inSlot(remoteStorage: RemoteStorage, task: () => Promise<void>): Promise<void> {
    await this.#mayWrite(remoteStorage);
    await this.#parts.taskSlots.run(task);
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
    const { config, isShared, isMember } = this.#parts;
    const role = { leads: this.#term !== undefined, isShared, isMember, expectCurrent: this.#expectCurrent };
    return refreshCatalog(remoteStorage, this.#remote, config, role);
  }

  async #takeInventory(remoteStorage: RemoteStorage): Promise<void> {
    const remote = this.#remote;
    const { log, prefix } = remote;
    const { unwanted, orphanDueAtMs, inventory, progress } = await this.#list(remoteStorage);
    this.#storedStarts = [...inventory.startOffsets];
    this.#progress = progress;
    this.#isSuspect = remote.loss !== undefined && inventory.finished.length === 0;
    await this.#applyStart();
    const intervalMs = remote.loss ? INVENTORY_AFTER_LOSS_MS : INVENTORY_INTERVAL_MS;
    this.#inventoryDueAtMs = Math.min(orphanDueAtMs, log.context.clock.wallMs() + intervalMs);
    if (!remote.mode.isTiered && inventory.segments.size + inventory.retired.size === 0 && remote.segments.length === 0)
      return this.#finish(remoteStorage);
    if (inventory.finished.length > 0) await this.#parts.bindStore(false);
    // The listing may have taken long, and this leader must not delete what a later leader has uploaded.
    const isOwn = (name: string): boolean => !this.#parts.isMember || !(leaderEpochIn(name) > log.epochs.latestEpoch);
    await this.#remove(remoteStorage, unwanted.filter(isOwn), inventory);
    for (const name of log.config.isDeletionHeld ? [] : inventory.leftovers) await remoteStorage.remove(prefix + name);
    await this.#noteProgress(remoteStorage);
    // The next listing shows whether any segment is left.
    if (!remote.mode.isTiered && unwanted.length > 0 && !log.config.isDeletionHeld) this.#inventoryDueAtMs = -Infinity;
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
    await this.#inSlot(remoteStorage, async () => {
      const names = [...pendingDeletions];
      await this.#remove(remoteStorage, names);
      pendingDeletions.splice(0, names.length);
    });
  }

  /**
   * The store learns the start first, so that a restore never takes a deleted segment for a lost one. While deletion is
   * held the segments stay, and the listing that follows the release finds them.
   */
  async #remove(remoteStorage: RemoteStorage, names: readonly string[], inventory?: Inventory): Promise<void> {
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
    if (!isDeletionHeld) await remoteStorage.removeSegments(prefix, names, this.#expectCurrent, inventory);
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
      const verdict = planUploads(summary, log.config, nowMs).find(({ action }) => action !== 'none');
      if (verdict?.action === 'roll' && mayRoll) log.roll('retention');
      return verdict?.action === 'upload' || mayRoll ? verdict : undefined;
    });
    if (next?.action === 'upload') await this.#inSlot(remoteStorage, () => this.#upload(remoteStorage, next.segment));
    return next !== undefined;
  }

  async #upload(remoteStorage: RemoteStorage, { baseOffset, endOffset, sizeBytes }: SegmentSummary): Promise<void> {
    const remote = this.#remote;
    const { log, prefix } = remote;
    await this.#parts.bindStore(this.#isSuspect);
    // The segment is flushed first, or a loss of power could give its offsets out again.
    await log.flusher.flushClosed();
    // The store's list of aborted transactions is never checked again.
    await confirmAborted(log, endOffset, remoteStorage.signal);
    const later = log.segments.all.filter((segment) => segment.baseOffset >= baseOffset);
    if (later[0]?.baseOffset !== baseOffset) return;
    log.segments.expectWhole(baseOffset, endOffset);
    const modifiedMs = later[0].facts?.modifiedMs ?? log.context.clock.wallMs();
    const epochs = new EpochHistory(log.epochs.entries.filter(({ startOffset }) => startOffset < endOffset));
    epochs.dropBefore(baseOffset);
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
      abortingOffsets: later.flatMap((segment) => (segment.hasAborted ? segment.baseOffset : [])),
      earlierSnapshot: previous?.endOffset === baseOffset ? remote.partOf(previous, '.snapshot') : undefined,
    };
    const { endsInTransaction, ...facts } = await remoteStorage.io.call('upload', order, remoteStorage.signal);
    // The map tells how that transaction ended, so its marker must last too.
    if (endsInTransaction) await log.flusher.flushAll();
    await this.#mayWrite(remoteStorage);
    const place = { name, baseOffset, endOffset, logStartOffset: remote.startOffset };
    const manifest: Manifest = { ...place, sizeBytes, modifiedMs, epochs: epochs.entries, ...facts };
    await remoteStorage.write(`${order.key}.manifest`, manifest);
    this.#isSuspect = false;
    // No local copy may be deleted before the progress note tells that this segment should be in the store.
    await this.#noteProgress(remoteStorage, manifest);
    this.#expectCurrent();
    remote.add(manifest);
    remote.traffic.copiedBytes += sizeBytes;
    this.changes++;
    log.context.logger.info(`${log.dir}: uploaded offsets ${baseOffset} to ${endOffset - 1}, ${sizeBytes} bytes.`);
    await remote.saveIfThereIsRoom();
  }
}
