import type { EpochHistory } from '../log/epochs.ts';
import { isDiskFull } from '../log/full-disk.ts';
import { floorSlot } from '../log/index-format.ts';
import type { Log } from '../log/log.ts';
import type { RemoteSummary } from '../log/summary.ts';
import { aged } from '../log/time-jumps.ts';
import { KlammError } from '../platform/errors.ts';
import { coalesce } from '../platform/semaphore.ts';
import { type Catalog, endOffsetOf, startOffsetOf, summariseCatalog, writeCatalog } from './catalog.ts';
import type { Located } from './io/remote-io.ts';
import { epochsAcrossTiers, type Manifest, type PartName } from './manifest.ts';

/** What is known of one partition's remote tier. Uploading, deleting and reading are files beside this. */
export class RemoteLog {
  readonly log: Log;
  /** In the store. */
  readonly folder: string;
  /** Since the start. */
  readonly traffic = { copiedBytes: 0, fetchedBytes: 0, copyErrors: 0, fetchErrors: 0 };
  /** Deleted from the log, and perhaps not yet from the store. */
  readonly doomed: string[] = [];
  /** The store has been seen to hold what the catalog lists. Until then no local segment may go on its word. */
  isConfirmed = false;
  /** Why its background work is failing. */
  problem: string | undefined;
  /** The latest read that failed, until a read of that object succeeds or the segment goes. */
  readProblem: { key: string; cause: string } | undefined;
  /** What the store has lost, as of the latest look, until the log's start has passed all of it. */
  loss: { endOffset: number; cause: string } | undefined;
  #catalog: Catalog;
  #saved: Catalog | undefined;
  #isClosed = false;

  readonly #save = coalesce(async () => {
    const catalog = this.#catalog;
    if (catalog === this.#saved || this.#isClosed || !this.log.isUsable) return;
    await writeCatalog(this.log.context.disk, this.log.folder, catalog);
    this.#saved = catalog;
  });

  constructor(log: Log, folder: string, saved: Catalog | undefined) {
    this.log = log;
    this.folder = folder;
    this.#saved = saved;
    this.#catalog = saved ?? { deletedBefore: 0, segments: [] };
    // A loss of power can take the log's end below a start that was never acknowledged.
    if (this.#catalog.deletedBefore > log.endOffset && this.segments.length === 0) {
      this.#catalog = { deletedBefore: log.endOffset, segments: [] };
    }
    if (log.startOffset > log.segments.first.baseOffset) this.deleteBefore(log.startOffset);
  }

  get catalog(): Catalog {
    return this.#catalog;
  }

  get segments(): readonly Manifest[] {
    return this.#catalog.segments;
  }

  /** If not, the store may hold segments between these and the local ones. */
  get isKnown(): boolean {
    return this.isConfirmed || endOffsetOf(this.#catalog) >= this.log.startOffset;
  }

  get startOffset(): number {
    const { deletedBefore, segments } = this.#catalog;
    return this.isKnown || segments.length > 0 ? startOffsetOf(this.#catalog, this.log.startOffset) : deletedBefore;
  }

  get trouble(): string | undefined {
    return this.loss?.cause ?? this.problem ?? this.readProblem?.cause;
  }

  expectKnown(): void {
    if (this.isKnown) return;
    const cause = this.problem ?? 'It is being read.';
    throw new KlammError('KLAMM_REMOTE_FAILED', `What the store holds is not known yet. ${cause}`);
  }

  summarise(): RemoteSummary {
    const { jumps, startOffset } = this.log;
    const { segments, uploadedOffset } = summariseCatalog(this.#catalog, startOffset);
    return {
      startOffset: this.startOffset,
      uploadedOffset: this.isConfirmed ? uploadedOffset : 0,
      segments: jumps.length === 0 ? segments : segments.map((each) => ({ ...each, ...aged(each, jumps) })),
      problem: this.trouble,
    };
  }

  /** Of the first segment that ends above `offset`, or the number of segments. */
  indexOf(offset: number): number {
    const { segments } = this;
    return floorSlot({ count: segments.length, keyAt: (slot) => segments[slot]?.endOffset ?? 0 }, offset) + 1;
  }

  partOf({ name, parts }: Manifest, part: PartName): Located {
    return { ...parts[part], key: `${this.folder}${name}.indexes` };
  }

  epochs(): EpochHistory {
    return epochsAcrossTiers(this.segments, this.log.epochs.entries);
  }

  add(manifest: Manifest): void {
    this.replace([...this.segments, manifest]);
  }

  /** The caller saves, and only then raises the local start: the other way round, a crash could leave a gap. */
  deleteBefore(offset: number): void {
    if (offset > this.#catalog.deletedBefore) this.replace(this.segments, offset);
  }

  replace(segments: readonly Manifest[], deletedBefore: number = this.#catalog.deletedBefore): void {
    for (const { name, endOffset } of segments) {
      if (endOffset > deletedBefore) break;
      this.doomed.push(name);
      if (this.readProblem?.key.includes(name)) this.readProblem = undefined;
    }
    if (this.loss && this.loss.endOffset <= deletedBefore) this.loss = undefined;
    this.#catalog = { deletedBefore, segments: segments.filter(({ endOffset }) => endOffset > deletedBefore) };
  }

  save(): Promise<void> {
    return this.#save();
  }

  /** Uploading is what frees a full disk, so it goes on without the catalog. */
  async saveIfThereIsRoom(): Promise<void> {
    await this.#save().catch((error: unknown) => {
      if (!isDiskFull(error)) throw error;
    });
  }

  /** Resolves once the catalog is being written no more. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#save();
  }
}
