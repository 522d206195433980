import type { RemoteMode } from '../../config/remote-marks.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import type { EpochHistory, EpochStart } from '../format/epochs.ts';
import { floorSlot } from '../format/index-format.ts';
import type { Log } from '../log/log.ts';
import { remoteCleanedOffsetOf } from '../policy/remote-cleaning.ts';
import type { RemoteSummary } from '../policy/summary.ts';
import {
  type Catalog,
  endOffsetOf,
  epochsAcrossTiers,
  type Gap,
  gapsIn,
  isPartOfLog,
  type Manifest,
  type PartName,
  startOffsetOf,
  summariseCatalog,
  writeCatalog,
} from './catalog.ts';
import type { Located, SurveyOrder } from './io/transfer.ts';
import { generationIn, isBefore, type SegmentName } from './keys.ts';
import { isCoveredBy } from './overlaps.ts';

/** What is known of one partition's remote tier. `RemoteLogTask` uploads and deletes, and `RemoteReader` reads. */
export class RemoteLog {
  readonly log: Log;
  /** The partition's prefix in the store. */
  readonly prefix: string;
  /** The counts since the broker started. */
  readonly traffic = { copiedBytes: 0, fetchedBytes: 0, copyErrors: 0, fetchErrors: 0 };
  /** Segments that are deleted from the log, and perhaps not yet from the store. */
  readonly pendingDeletions: Manifest[] = [];
  /** The erasures that the local log has been through. */
  erasures: readonly Erasure[] = [];
  /** The most that the rewrite under way writes to the log's directory. */
  scratchBytes = 0;
  /** Resolves once the catalog is as new as the store, or after a short time. */
  recheck: () => Promise<void> = async () => {};
  /**
   * A listing has shown that the store holds what the catalog lists. Until then no local segment may be deleted as
   * uploaded.
   */
  isConfirmed = false;
  /** Why the partition's task is failing. */
  problem: string | undefined;
  /** Why its remote segments are not being purged, erased from or compacted, by which of these it is. */
  readonly rewriteProblems = new Map<string, string>();
  /** The latest read that failed, until a read of that object succeeds or the segment goes. */
  readProblem: { key: string; cause: string } | undefined;
  /** What the store has lost, as of the latest look, until the log's start has passed all of it. */
  loss: { endOffset: number; cause: string } | undefined;
  #mode: RemoteMode;
  #catalog: Catalog;
  #saved: Catalog | undefined;
  #remoteEpochs: { segments: readonly Manifest[]; entries: readonly EpochStart[] } | undefined;
  #cleaned: { catalog: Catalog; offset: number } | undefined;
  #hashKey: string | undefined;
  #isClosed = false;

  readonly #save = coalesce(async () => {
    const catalog = this.#catalog;
    if (catalog === this.#saved || this.#isClosed || !this.log.isUsable) return;
    await writeCatalog(this.log.context.disk, this.log.dir, catalog);
    this.#saved = catalog;
  });

  /** `before` is the mode that this broker last saw, if it has seen the topic since it started. */
  constructor(
    log: Log,
    prefix: string,
    saved: Catalog | undefined,
    { mode, before, isMember }: { mode: RemoteMode; before: RemoteMode | undefined; isMember: boolean },
  ) {
    const { logEndOffset: endOffset } = log;
    this.log = log;
    this.prefix = prefix;
    this.#mode = before ?? mode;
    this.#saved = saved;
    this.#catalog = saved ?? { deletedBefore: 0, segments: [], generation: mode.generation };
    // A loss of power can take the log's end below a start that was never acknowledged, and a truncation below any.
    if (this.#catalog.deletedBefore > endOffset && (isMember || this.segments.length === 0))
      this.#change({ deletedBefore: endOffset, segments: [] });
    if (isMember && endOffsetOf(this.#catalog) > endOffset)
      this.#change({ segments: this.segments.filter((each) => each.endOffset <= endOffset) });
    if (log.localLogStartOffset > log.segments.first.baseOffset) this.deleteBefore(log.localLogStartOffset);
    this.follow(mode);
  }

  get mode(): RemoteMode {
    return this.#mode;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  get isServed(): boolean {
    return this.#mode.isTiered || isPartOfLog(this.#catalog);
  }

  /** Follows a change of the topic's configs or of the local log start offset. */
  follow(mode: RemoteMode): void {
    const { generation, isCopy } = this.#catalog;
    const before = this.#mode;
    this.#mode = mode;
    if (isCopy) this.deleteBefore(this.log.localLogStartOffset);
    // A broker of an older release knows no generations, yet it can take an order to delete, and can have written the
    // catalog.
    const isPlainOrder = before.isTiered && mode.isDiscarded && mode.generation <= before.generation;
    const hasOrder = generation === undefined ? mode.isDiscarded && mode.generation > 0 : generation < mode.generation;
    // The log may have been compacted since the download, so the copy must not come back into it.
    if (isPlainOrder || (isCopy && mode.isTiered)) this.#retire(() => true);
    else if (hasOrder) this.#retire((name) => generationIn(name) === undefined);
    else if (this.segments.some(({ name }) => isBefore(mode.generation, name))) this.#retire(() => false);
    if ((generation ?? -1) < mode.generation) this.#change({ generation: mode.generation });
    if (!before.isTiered || !mode.isTiered) this.#assumeStart();
    this.#publish();
  }

  /** Drops the segments of earlier generations from the catalog, and those that `isSuperseded` picks. */
  #retire(isSuperseded: (name: string) => boolean): void {
    const names = this.segments.map(({ name }) => name).filter(isSuperseded);
    const segments = this.segments.filter(({ name }) => !isSuperseded(name) && !isBefore(this.#mode.generation, name));
    this.#change({ segments, superseded: [...(this.#catalog.superseded ?? []), ...names], isCopy: false });
    [this.isConfirmed, this.loss, this.readProblem] = [false, undefined, undefined];
    this.#assumeStart();
  }

  #assumeStart(): void {
    const { localLogStartOffset: startOffset } = this.log;
    if (this.segments.length === 0 && startOffset > this.startOffset) this.#change({ assumedStart: startOffset });
  }

  #publish(): void {
    if (this.#isClosed) return;
    this.log.remote = this.isServed ? this : undefined;
    this.log.hasRemoteCopy = this.#catalog.isCopy === true && this.segments.length > 0;
  }

  #change(change: Partial<Catalog>): void {
    this.#catalog = { ...this.#catalog, ...change };
  }

  /** Records what a listing has shown besides the segments. */
  note(change: Pick<Catalog, 'assumedStart' | 'superseded' | 'abandoned'>): void {
    const { assumedStart, superseded = [], abandoned = [] } = this.#catalog;
    const known = { assumedStart, superseded, abandoned };
    if (JSON.stringify({ ...known, ...change }) !== JSON.stringify(known)) this.#change(change);
  }

  get catalog(): Catalog {
    return this.#catalog;
  }

  get segments(): readonly Manifest[] {
    return this.#catalog.segments;
  }

  /** While this is false, the store may hold segments between the catalog's and the local ones. */
  get isKnown(): boolean {
    const { assumedStart = 0 } = this.#catalog;
    return this.isConfirmed || Math.max(endOffsetOf(this.#catalog), assumedStart) >= this.log.localLogStartOffset;
  }

  get startOffset(): number {
    return startOffsetOf(this.#catalog, this.log.localLogStartOffset);
  }

  get gaps(): Gap[] {
    return gapsIn(this.#catalog, this.log.localLogStartOffset);
  }

  /** No read skips a gap. If the store has not been listed yet, the error says that instead. */
  rejectGap({ baseOffset, endOffset }: Gap): never {
    this.expectKnown();
    const advice = 'Check klamm.remote.url, put the objects back, or pass over them with `klamm delete-records`.';
    const message = `The store lacks offsets ${baseOffset} to ${endOffset - 1} in ${this.prefix}. ${advice}`;
    throw new KlammError('KLAMM_REMOTE_DAMAGED', message);
  }

  get latestProblem(): string | undefined {
    return this.loss?.cause ?? this.problem ?? this.readProblem?.cause ?? [...this.rewriteProblems.values()][0];
  }

  expectKnown(): void {
    if (this.isKnown) return;
    const off = this.log.config.tiering ? undefined : 'Remote storage is off for this broker or this topic.';
    const cause = this.problem ?? off ?? 'It is being read.';
    throw new KlammError('KLAMM_REMOTE_FAILED', `What the store holds is not known yet. ${cause}`);
  }

  summarise(): RemoteSummary {
    const { localLogStartOffset: startOffset } = this.log;
    const { segments, uploadedOffset } = summariseCatalog(this.#catalog, startOffset);
    return {
      startOffset: this.startOffset,
      uploadedOffset: this.isConfirmed ? uploadedOffset : 0,
      segments,
      problem: this.latestProblem,
    };
  }

  /** Gives the index of the first segment that ends above `offset`, or the number of segments. */
  indexOf(offset: number): number {
    const { segments } = this;
    return floorSlot({ count: segments.length, keyAt: (slot) => segments[slot]?.endOffset ?? 0 }, offset) + 1;
  }

  has({ name, endOffset }: SegmentName): boolean {
    return this.segments[this.indexOf(endOffset - 1)]?.name === name;
  }

  /** The segments that have any of these offsets. */
  within({ baseOffset, endOffset }: Gap): Manifest[] {
    return this.segments
      .slice(this.indexOf(baseOffset), this.indexOf(endOffset - 1) + 1)
      .filter((each) => each.baseOffset < endOffset);
  }

  /** Whether rewritten segments have taken the place of this one. */
  hasReplaced(segment: SegmentName): boolean {
    const rewritten = this.within(segment).filter(({ revision }) => revision);
    return !this.has(segment) && isCoveredBy(segment, rewritten, this.#catalog.deletedBefore);
  }

  /** See `remoteCleanedOffsetOf`. It is cached, since every fetch of a follower asks. */
  get cleanedOffset(): number {
    const catalog = this.#catalog;
    if (this.#cleaned?.catalog !== catalog)
      this.#cleaned = { catalog, offset: remoteCleanedOffsetOf(catalog.segments, catalog.deletedBefore) };
    return this.#cleaned.offset;
  }

  /** All of a partition's key summaries should have one hash key, so that one map serves them all. */
  get hashKey(): string {
    const noted = this.segments.find(({ keys }) => keys?.hashKey)?.keys?.hashKey;
    this.#hashKey = noted ?? this.#hashKey ?? this.log.context.random.bytes(16).toString('hex');
    return this.#hashKey;
  }

  get surveyOrder(): SurveyOrder {
    return { hashKey: this.log.config.compacts && this.isServed ? this.hashKey : undefined };
  }

  partOf({ name, parts }: Manifest, part: PartName): Located {
    return { ...parts[part], key: `${this.prefix}${name}.indexes` };
  }

  epochs(): EpochHistory {
    const { segments } = this;
    // The history is cached, since a fetch can ask for it and there may be a million segments.
    if (this.#remoteEpochs?.segments !== segments)
      this.#remoteEpochs = { segments, entries: epochsAcrossTiers(segments, []).entries };
    return epochsAcrossTiers([], [...this.#remoteEpochs.entries, ...this.log.epochs.entries]);
  }

  add(manifest: Manifest): void {
    this.replace([...this.segments, manifest]);
  }

  /** Takes newer manifests of segments that the catalog has. */
  amend(manifests: readonly Manifest[]): void {
    const byName = new Map(manifests.map((each) => [each.name, each]));
    if (byName.size > 0) this.#change({ segments: this.segments.map((each) => byName.get(each.name) ?? each) });
  }

  /** Puts rewritten segments in the place of consecutive old ones, of which the log's start may have passed any. */
  swap(old: readonly Manifest[], rewritten: readonly Manifest[]): void {
    const names = new Set(old.map(({ name }) => name));
    const { segments } = this;
    const at = segments.findIndex(({ name }) => names.has(name));
    const { deletedBefore } = this.#catalog;
    this.pendingDeletions.push(...rewritten.filter(({ endOffset }) => endOffset <= deletedBefore));
    if (at < 0) return;
    if (old.some(({ name }) => this.readProblem?.key.includes(name))) this.readProblem = undefined;
    const kept = rewritten.filter(({ endOffset }) => endOffset > (segments[at - 1]?.endOffset ?? deletedBefore));
    // Pieces that lie wholly within another leader's segment are spares.
    this.replace(segments.filter(({ name }) => !names.has(name)).toSpliced(at, 0, ...kept));
  }

  /** The caller saves, and only then raises the local start: the other way round, a crash could leave a gap. */
  deleteBefore(offset: number): void {
    if (offset > this.#catalog.deletedBefore) this.replace(this.segments, offset);
  }

  replace(segments: readonly Manifest[], deletedBefore: number = this.#catalog.deletedBefore): void {
    for (const segment of segments) {
      if (segment.endOffset > deletedBefore) break;
      this.pendingDeletions.push(segment);
      if (this.readProblem?.key.includes(segment.name)) this.readProblem = undefined;
    }
    if (this.loss && this.loss.endOffset <= deletedBefore) this.loss = undefined;
    const hasStartMoved = deletedBefore > this.#catalog.deletedBefore;
    this.#change({ deletedBefore, segments: segments.filter(({ endOffset }) => endOffset > deletedBefore) });
    this.#publish();
    if (hasStartMoved) this.log.observer?.onStartMoved();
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
