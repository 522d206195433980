import type { RemoteConfig } from '../config/remote-config.ts';
import { noteDeletion } from '../log/activity.ts';
import { expectAudited } from '../log/checks/first-read.ts';
import { EpochHistory } from '../log/epochs.ts';
import type { Log } from '../log/log.ts';
import type { DeletionReason, RetentionVerdict } from '../log/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../log/summary.ts';
import { KlammError } from '../platform/errors.ts';
import { whenReady } from '../platform/not-ready.ts';
import type { Semaphore } from '../platform/semaphore.ts';
import { endOffsetOf } from './catalog.ts';
import { type SegmentName, segmentName, startName } from './keys.ts';
import type { Manifest } from './manifest.ts';
import { planTotalRetention, planUploads } from './plan.ts';
import { type Inventory, type Reconciliation, reconcile } from './reconcile.ts';
import type { RemoteLog } from './remote-log.ts';
import type { Shelf } from './shelf.ts';

/** A listing costs money, and only a fault that nothing reported makes one necessary. */
const INVENTORY_INTERVAL_MS = 3_600_000;
/** Someone may be putting the objects back. */
const INVENTORY_AFTER_LOSS_MS = 60_000;
/** Rounds between a follower's listings, while it has no closed segment that waits for one. */
const ROUNDS_BETWEEN_LOOKS = 20;
/** Retention gets its turn even under a backlog that never ends. */
const UPLOADS_BETWEEN_SWEEPS = 16;

const EXPLANATIONS: Record<DeletionReason, string> = {
  'below-start-offset': "the records lie below the log's start",
  'over-size': 'the log holds retention.bytes without them',
  expired: 'the records are older than retention.ms',
};

export interface KeeperParts {
  config: RemoteConfig;
  /** Shared by all partitions. */
  lanes: Semaphore;
  /** Resolves if this node may write to the store, and the topic is noted there. */
  mayWrite(signal: AbortSignal): Promise<void>;
  /** Undefined while another broker leads the partition. Otherwise it is the same for as long as this one does. */
  term(): unknown;
  /** Other brokers upload this log too, or once did. */
  readonly isShared: boolean;
}

/** With copying off, local segments expire too, and those must not go on an index's word. May throw NotReady. */
function expectTimesChecked(log: Log, due: readonly RetentionVerdict[]): void {
  const expired = new Set(due.flatMap(({ reason, baseOffset }) => (reason === 'expired' ? baseOffset : [])));
  try {
    for (const segment of log.segments.all) if (expired.has(segment.baseOffset)) expectAudited(log, segment);
  } catch (error) {
    throw log.segments.mend(error);
  }
}

/** One partition's background work: expire, check the store, delete, upload. Rounds must not overlap. */
export class Keeper {
  /** Uploads and deletions so far. */
  changes = 0;
  readonly #remote: RemoteLog;
  readonly #parts: KeeperParts;
  #inventoryDueAtMs = -Infinity;
  /** The start offsets that the store holds, in rising order. */
  #storedStarts: number[] = [];
  #term: unknown;

  constructor(remote: RemoteLog, parts: KeeperParts) {
    this.#remote = remote;
    this.#parts = parts;
  }

  async round(shelf: Shelf): Promise<void> {
    const { log } = this.#remote;
    const term = this.#parts.term();
    if (term !== this.#term) this.#inventoryDueAtMs = -Infinity;
    this.#term = term;
    try {
      if (!term) return await this.#follow(shelf);
      await this.#expire();
      if (log.context.clock.wallMs() >= this.#inventoryDueAtMs)
        await this.#inLane(shelf, () => this.#takeInventory(shelf));
      for (let step = 0; await this.#uploadNext(shelf, step === 0); step++) {
        if (step % UPLOADS_BETWEEN_SWEEPS > 0) continue;
        await this.#expire();
        await this.#delete(shelf);
      }
      await this.#expire();
      await this.#delete(shelf);
    } catch (error) {
      // What failed may have left objects behind, or may yet arrive.
      this.#inventoryDueAtMs = -Infinity;
      if (this.#parts.term() === term) throw error;
    }
  }

  /** A follower writes nothing. It learns what the leader has uploaded, so that its own copies can go. */
  async #follow(shelf: Shelf): Promise<void> {
    const { log, catalog, doomed } = this.#remote;
    const { lanes, config } = this.#parts;
    const { clock } = log.context;
    doomed.length = 0;
    const awaitsUpload =
      log.config.tiering?.copies && log.segments.active.baseOffset > Math.max(endOffsetOf(catalog), log.startOffset);
    if (!awaitsUpload && clock.wallMs() < this.#inventoryDueAtMs) return this.#applyStart();
    await lanes.run(() => this.#list(shelf));
    await this.#applyStart();
    this.#inventoryDueAtMs = clock.wallMs() + ROUNDS_BETWEEN_LOOKS * config.taskIntervalMs;
  }

  async #mayWrite({ signal }: Shelf): Promise<void> {
    await this.#parts.mayWrite(signal);
    if (this.#parts.term() !== this.#term)
      throw new KlammError('KLAMM_REMOTE_NOT_OWNER', 'Another broker leads it now.');
  }

  /** No more local copies go until the store has been listed again. */
  doubtStore(): void {
    this.#remote.isConfirmed = false;
    this.#inventoryDueAtMs = -Infinity;
  }

  /** A dead store fails all partitions in one look, and not one after another in their lanes. */
  async #inLane(shelf: Shelf, task: () => Promise<void>): Promise<void> {
    await this.#mayWrite(shelf);
    await this.#parts.lanes.run(task);
  }

  #summarise<T>(decide: (summary: LogSummary, nowMs: number) => T): Promise<T> {
    const { log } = this.#remote;
    return whenReady(() => decide(log.summarise(), log.context.clock.wallMs()));
  }

  /** Total retention moves the log's start. That needs no store, and the deletions follow from it. */
  async #expire(): Promise<void> {
    const remote = this.#remote;
    const { log } = remote;
    await this.#summarise((summary, nowMs) => {
      const due = planTotalRetention(summary, log.config, nowMs).filter(({ action }) => action === 'delete');
      if (!log.config.tiering?.copies) expectTimesChecked(log, due);
      const { segments } = acrossTiers(summary);
      const last = segments[due.length - 1];
      if (!last || last.endOffset <= remote.startOffset || !remote.isKnown) return;
      if (last.endOffset === log.endOffset) log.roll('retention');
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
    log.raiseStartOffset(Math.min(catalog.deletedBefore, this.#parts.isShared ? log.highWatermark : log.endOffset));
  }

  /** The same epoch at its last offset means the same records up to there. */
  #agrees({ endOffset, epochs }: Manifest): boolean {
    const { log } = this.#remote;
    if (endOffset <= log.startOffset) return true;
    return endOffset <= log.endOffset && log.epochs.epochAt(endOffset - 1) === (epochs.at(-1)?.epoch ?? -1);
  }

  /** Brings the catalog up to date with the store. */
  async #list(shelf: Shelf): Promise<Reconciliation & { inventory: Inventory }> {
    const remote = this.#remote;
    const { log, folder } = remote;
    const { store, orphanGraceMs: graceMs } = this.#parts.config;
    const inventory = await shelf.takeInventory(folder);
    const found = await shelf.readNewManifests(folder, inventory, remote.catalog);
    return this.#summarise((_, nowMs) => {
      const outcome = reconcile({
        catalog: remote.catalog,
        inventory,
        found,
        local: log.segments.summarise(),
        agrees: this.#parts.isShared ? (manifest) => this.#agrees(manifest) : undefined,
        graceMs,
        nowMs,
      });
      const place = `${store.url}/${folder}`;
      // A follower may be behind the store, or have records that it is about to cut.
      const leads = this.#term !== undefined;
      remote.isConfirmed = !leads || outcome.conflictOffset === undefined;
      if (!remote.isConfirmed) {
        const advice =
          'If this directory is damaged or out of date, run `klamm restore` into an empty one. If it is right, delete those objects.';
        throw new KlammError(
          'KLAMM_REMOTE_CONFLICT',
          `From offset ${outcome.conflictOffset}, ${place} holds other records than this log. ${advice}`,
        );
      }
      const isSame =
        outcome.segments.length === remote.segments.length &&
        outcome.segments.every((each, at) => each === remote.segments[at]);
      if (!isSame || outcome.deletedBefore > remote.catalog.deletedBefore)
        remote.replace(outcome.segments, outcome.deletedBefore);
      this.#noteLoss(leads ? outcome.lost : [], place);
      return { ...outcome, inventory };
    });
  }

  async #takeInventory(shelf: Shelf): Promise<void> {
    const remote = this.#remote;
    const { log, folder } = remote;
    const { unwanted, orphanDueAtMs, inventory } = await this.#list(shelf);
    this.#storedStarts = [...inventory.startOffsets];
    await this.#applyStart();
    await this.#remove(shelf, unwanted, inventory);
    for (const name of inventory.leftovers) await shelf.remove(folder + name);
    const intervalMs = remote.loss ? INVENTORY_AFTER_LOSS_MS : INVENTORY_INTERVAL_MS;
    this.#inventoryDueAtMs = Math.min(orphanDueAtMs, log.context.clock.wallMs() + intervalMs);
  }

  #noteLoss(lost: readonly SegmentName[], place: string): void {
    const { log, loss: known } = this.#remote;
    const advice = "Check klamm.remote.url, and the store's own expiry rules.";
    const cause = `KLAMM_REMOTE_DAMAGED: ${place} has lost ${lost.length} of its segments, first ${lost[0]?.name}. ${advice}`;
    const endOffset = lost.reduce((max, segment) => Math.max(max, segment.endOffset), 0);
    this.#remote.loss = lost.length > 0 ? { endOffset, cause } : undefined;
    if (lost.length > 0 && cause !== known?.cause) log.context.logger.error(`${log.folder}: ${cause}`);
  }

  async #delete(shelf: Shelf): Promise<void> {
    const { doomed, catalog } = this.#remote;
    if (doomed.length === 0 && catalog.deletedBefore <= (this.#storedStarts.at(-1) ?? 0)) return;
    await this.#inLane(shelf, async () => {
      const names = [...doomed];
      await this.#remove(shelf, names);
      doomed.splice(0, names.length);
    });
  }

  /** The store learns the start first, so that a restore never takes a deleted segment for a lost one. */
  async #remove(shelf: Shelf, names: readonly string[], inventory?: Inventory): Promise<void> {
    const { folder, catalog, log } = this.#remote;
    const { deletedBefore } = catalog;
    if (deletedBefore > (this.#storedStarts.at(-1) ?? 0)) {
      // A loss of power must not take the log's end below it.
      if (deletedBefore > log.flusher.recoveryPoint) await log.flusher.flushAll();
      await shelf.write(folder + startName(deletedBefore), { deletedBefore });
      this.#storedStarts.push(deletedBefore);
    }
    await shelf.removeSegments(folder, names, inventory);
    for (const offset of this.#storedStarts.splice(0, this.#storedStarts.length - 1))
      await shelf.remove(folder + startName(offset));
  }

  /** Rolling again and again in one round would make a segment of every batch. */
  async #uploadNext(shelf: Shelf, mayRoll: boolean): Promise<boolean> {
    const { log } = this.#remote;
    const next = await this.#summarise((summary, nowMs) => {
      const verdict = planUploads(summary, log.config, nowMs).find(({ action }) => action !== 'none');
      if (verdict?.action === 'roll' && mayRoll) log.roll('retention');
      return verdict?.action === 'upload' || mayRoll ? verdict : undefined;
    });
    if (next?.action === 'upload') await this.#inLane(shelf, () => this.#upload(shelf, next.segment));
    return next !== undefined;
  }

  async #upload(shelf: Shelf, { baseOffset, endOffset, sizeBytes }: SegmentSummary): Promise<void> {
    const remote = this.#remote;
    const { log, folder } = remote;
    // Otherwise a loss of power could give these offsets out again.
    await log.flusher.flushClosed();
    const later = log.segments.all.filter((segment) => segment.baseOffset >= baseOffset);
    if (later[0]?.baseOffset !== baseOffset) return;
    const modifiedMs = later[0].facts?.modifiedMs ?? log.context.clock.wallMs();
    const epochs = new EpochHistory(log.epochs.entries.filter(({ startOffset }) => startOffset < endOffset));
    epochs.dropBefore(baseOffset);
    const name = segmentName(baseOffset, endOffset, log.epochs.latestEpoch, log.context.random.bytes(6));
    const previous = remote.segments.at(-1);
    const order = {
      key: folder + name,
      folder: log.folder,
      baseOffset,
      endOffset,
      sizeBytes,
      indexIntervalBytes: log.config.indexIntervalBytes,
      abortingOffsets: later.flatMap((segment) => (segment.hasAborted ? segment.baseOffset : [])),
      earlierSnapshot: previous?.endOffset === baseOffset ? remote.partOf(previous, '.snapshot') : undefined,
    };
    const { endsInTransaction, ...facts } = await shelf.io.call('upload', order, shelf.signal);
    // The map tells how that transaction ended, so its marker must last too.
    if (endsInTransaction) await log.flusher.flushAll();
    await this.#mayWrite(shelf);
    const place = { name, baseOffset, endOffset, logStartOffset: remote.startOffset };
    const manifest: Manifest = { ...place, sizeBytes, modifiedMs, epochs: epochs.entries, ...facts };
    await shelf.write(`${order.key}.manifest`, manifest);
    remote.add(manifest);
    remote.traffic.copiedBytes += sizeBytes;
    this.changes++;
    log.context.logger.info(`${log.folder}: uploaded offsets ${baseOffset} to ${endOffset - 1}, ${sizeBytes} bytes.`);
    await remote.saveIfThereIsRoom();
  }
}
