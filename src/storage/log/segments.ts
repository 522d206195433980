import { floorSlot } from '../format/index-format.ts';
import { type ListedTimes, listedAsBegun, listedAsItIs, type OffsetSpan, SegmentList } from '../format/segment-list.ts';
import type { LoadedLog } from '../recovery/load.ts';
import { standIn } from '../recovery/losses.ts';
import type { LogState } from './log-state.ts';
import { Segment, type SegmentOwner } from './segment.ts';

/** One run of the broker heals at most this many batches with a wrong leader epoch. */
const MAX_WRONG_EPOCHS = 1000;
/** A smaller segment is read through in a millisecond, which is not worth a longer list at every start. */
const MIN_BYTES_TO_LIST_TIMES = 1 << 20;

/** A log's segments in order, and the list on the disk that says which of them must be there. */
export class Segments {
  /** This is never empty, and the last is the active segment. Only `replace` takes any out. */
  readonly all: Segment[];
  readonly list: SegmentList;
  /** The cleaner worked on the log before this start, so offsets may be missing whatever the policy is now. */
  wereCleaned = false;
  readonly #log: LogState & SegmentOwner;
  /** These have been corrupt or changed, so that frequent questions about either need not visit every segment. */
  readonly #troubled = new Set<Segment>();
  #outline: Outline | undefined;

  constructor(log: LogState & SegmentOwner, all: Segment[], { listed, changedOffsets }: LoadedLog) {
    this.#log = log;
    this.all = all;
    this.list = new SegmentList(log.context.disk, log.dir, listed);
    for (const offset of changedOffsets) {
      this.at(offset).trust.isChanged = true;
      this.#troubled.add(this.at(offset));
    }
  }

  get first(): Segment {
    return this.all[0] as Segment;
  }

  get active(): Segment {
    return this.all[this.all.length - 1] as Segment;
  }

  /** Returns the last segment that begins at or before `offset`, or else the first. */
  at(offset: number): Segment {
    return this.all[this.indexOf(offset)] as Segment;
  }

  indexOf(offset: number): number {
    let [low, high] = [0, this.all.length - 1];
    if (this.active.baseOffset <= offset) return high;
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if ((this.all[middle] as Segment).baseOffset <= offset) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  endOffsetOf(index: number): number {
    return this.all[index + 1]?.baseOffset ?? this.#log.logEndOffset;
  }

  spanOf({ baseOffset }: Segment): OffsetSpan {
    return { baseOffset, endOffset: this.endOffsetOf(this.indexOf(baseOffset)) };
  }

  /** Returns the size that the file should have, without opening it. It is 0 for an unlisted file that is gone. */
  sizeOf(segment: Segment): number {
    if (segment.facts) return segment.facts.sizeBytes;
    const listed = this.list.get(segment.baseOffset);
    // An entry that stops short of the segment's end was made before the segment was whole.
    if (listed?.endOffset === this.spanOf(segment).endOffset) return listed.sizeBytes;
    return this.#log.context.disk.stat(segment.data.path)?.sizeBytes ?? 0;
  }

  get outline(): Outline {
    this.#outline ??= new Outline(this.all);
    return this.#outline;
  }

  /** This must follow any change to a closed segment's times or aborted transactions. */
  forgetOutline(): void {
    this.#outline = undefined;
  }

  replace(index: number, count: number, ...successors: Segment[]): void {
    for (const gone of this.all.splice(index, count, ...successors)) this.#troubled.delete(gone);
    this.forgetOutline();
    if (successors.length > 0) this.#log.observer?.onRewrite();
  }

  /** Puts a new object in a closed segment's place, since the old may know a size, or hold a file, that is gone. */
  reopen(old: Segment): Segment {
    const { context, dir } = this.#log;
    const { baseOffset } = old;
    const found = context.disk.stat(old.data.path);
    const listed = this.list.get(baseOffset) ?? listedAsBegun(baseOffset);
    if (!found) standIn(context.disk, dir, listed);
    const segment = new Segment(this.#log, baseOffset, 'read');
    segment.hasAborted = old.hasAborted;
    segment.trust.inherit();
    segment.trust.isShort = !found || found.sizeBytes < listed.sizeBytes;
    this.replace(this.indexOf(baseOffset), 1, segment);
    old.isRemoved = true;
    old.close();
    return segment;
  }

  /** Lists closed segments that have been synced, and the active one if its name has been. */
  listFlushed(closed: readonly Segment[], active?: Segment): void {
    const { context, dir } = this.#log;
    const whole = closed.filter(({ isRemoved, trust }) => !isRemoved && !trust.isShort && trust.state !== 'corrupt');
    const entries = whole.map((segment) => {
      const entry = listedAsItIs(context.disk, dir, this.spanOf(segment));
      // What another program has done to the file must not become what is expected of it.
      const modifiedMs = segment.trust.isChanged ? 0 : entry.modifiedMs;
      const times = timesToList(segment);
      return { ...entry, sizeBytes: this.sizeOf(segment), modifiedMs, ...(times && { times }) };
    });
    if (active && !active.isRemoved && !this.list.get(active.baseOffset))
      entries.push(listedAsBegun(active.baseOffset));
    this.list.add(entries);
  }

  /** Believes what the list says of a segment's times, if the facts just learned from its files are as listed. */
  adoptListedTimes(segment: Segment): void {
    const { facts, trust } = segment;
    const listed = this.list.get(segment.baseOffset);
    if (!facts || !listed?.times || trust.isChanged || trust.isShort) return;
    const isSameFile = facts.sizeBytes === listed.sizeBytes && Math.floor(facts.modifiedMs) === listed.modifiedMs;
    if (!isSameFile || facts.maxTimestamp !== listed.times.maxTimestamp) return;
    trust.hasListedTimes = true;
    segment.times.expectChecksum(listed.times.indexChecksum);
  }

  /** Lists the times of a closed segment that has just been audited, so that the next start need not do it again. */
  listAuditedTimes(segment: Segment): void {
    const listed = this.list.get(segment.baseOffset);
    const times = timesToList(segment);
    if (!times || segment.isRemoved || segment === this.active || segment.trust.isChanged) return;
    if (listed?.sizeBytes === segment.sizeBytes) this.list.addLater({ ...listed, times });
  }

  /** Lists the active segment of a log that has been synced and takes no more appends. */
  listSealed(): void {
    if (this.active.sizeBytes > 0) this.listFlushed([this.active]);
    this.list.writeIfChanged();
  }

  /** Whether compaction may have left offsets out. */
  get mayHaveGaps(): boolean {
    return this.wereCleaned || this.list.wasCleaned || this.#log.config.compacts;
  }

  /** The segments that are known to be damaged above the log's start, in order. */
  get corrupt(): Segment[] {
    const { localLogStartOffset } = this.#log;
    return this.#troubledWhere(({ corruptRanges }) =>
      corruptRanges.some(({ to }) => to.nextOffset > localLogStartOffset),
    );
  }

  /** The segments that another program has written to, and that have not been read through since. */
  get changed(): Segment[] {
    return this.#troubledWhere(({ trust }) => trust.isChanged);
  }

  #troubledWhere(holds: (segment: Segment) => boolean): Segment[] {
    if (this.#troubled.size === 0) return [];
    return [...this.#troubled]
      .filter((each) => !each.isRemoved && holds(each))
      .sort((a, b) => a.baseOffset - b.baseOffset);
  }

  /** Work that would take a corrupt range for one of the cleaner's gaps, and so hide it, calls this first. */
  expectWhole(fromOffset: number, endOffset: number): void {
    for (const segment of this.corrupt) {
      const range = segment.corruptRanges.find(
        ({ from, to }) => to.nextOffset > fromOffset && from.nextOffset < endOffset,
      );
      if (range) throw segment.errorFor(range);
    }
  }

  noteCorrupt(segment: Segment): void {
    this.#troubled.add(segment);
    this.list.hasLosses ||= segment.trust.isShort;
    const listed = this.list.get(segment.baseOffset);
    // The next start must not take the segment for sound.
    if (listed?.modifiedMs && listed.sizeBytes <= this.sizeOf(segment))
      this.list.replace([], { ...listed, modifiedMs: 0 });
    this.#tellOfDamage();
  }

  /** A hole's batches are served as they are, but another replica may have a better copy of them. */
  noteHole(span: OffsetSpan): void {
    const others = this.list.holes.filter(
      (hole) => hole.endOffset <= span.baseOffset || hole.baseOffset >= span.endOffset,
    );
    this.list.holes = [...others, span].sort((a, b) => a.baseOffset - b.baseOffset);
    this.list.replace([]);
    // A follower notes a hole just before it appends the batch.
    queueMicrotask(() => this.#tellOfDamage());
  }

  /** A follower cannot fetch such a batch. Each is healed only once, since every other copy may be the same. */
  noteWrongEpochs(spans: readonly OffsetSpan[]): void {
    const { context, dir, isUsable } = this.#log;
    for (const span of isUsable ? spans : []) {
      const key = `${dir} ${span.baseOffset}`;
      if (context.wrongEpochs.has(key) || context.wrongEpochs.size >= MAX_WRONG_EPOCHS) continue;
      context.wrongEpochs.add(key);
      context.logger.warn(
        `${dir}: the batch at offset ${span.baseOffset} has a wrong leader epoch. Its records are whole.`,
      );
      this.noteHole(span);
    }
  }

  #tellOfDamage(): void {
    for (const watcher of this.#log.context.damageWatchers) watcher(this.#log.dir);
  }
}

function timesToList({ facts, times, trust }: Segment): ListedTimes | undefined {
  const indexChecksum = times.checksum;
  if (!facts || facts.sizeBytes < MIN_BYTES_TO_LIST_TIMES || indexChecksum === undefined) return undefined;
  return trust.state === 'suspect' ? undefined : { maxTimestamp: facts.maxTimestamp, indexChecksum };
}

/**
 * Lets a request skip closed segments without visiting each. It learns of new segments as it is asked, and must be
 * replaced once one has left or changed. Its results are places in `all`, and the active segment is never skipped.
 */
export class Outline {
  readonly #all: readonly Segment[];
  /** For each closed segment, the largest timestamp in it or before it. */
  readonly #newest: number[] = [];
  /** The places of the segments that have aborted transactions, among the first `#abortsSeen`. */
  readonly #aborting: number[] = [];
  #abortsSeen = 0;
  #confirmedCount = 0;

  constructor(all: readonly Segment[]) {
    this.#all = all;
  }

  get #closedCount(): number {
    return this.#all.length - 1;
  }

  /** Whether the times of every segment are known, as `firstReaching` needs. */
  learnTimes(): boolean {
    const newest = this.#newest;
    while (newest.length < this.#closedCount) {
      const facts = this.#all[newest.length]?.facts;
      if (!facts) return false;
      newest.push(Math.max(newest.at(-1) ?? -Infinity, facts.maxTimestamp));
    }
    return true;
  }

  /** Every segment before the result is older than `timestamp`, which is a whole number. */
  firstReaching(timestamp: number): number {
    return firstFrom(this.#newest, timestamp);
  }

  /** The largest timestamp of every segment before the result is known to be right. */
  firstUnconfirmed(): number {
    while (this.#confirmedCount < this.#closedCount && this.#all[this.#confirmedCount]?.trust.isNewestKnown) {
      this.#confirmedCount++;
    }
    return this.#confirmedCount;
  }

  /** No segment from `index` up to the result has an aborted transaction. */
  nextAborting(index: number): number {
    for (; this.#abortsSeen < this.#closedCount; this.#abortsSeen++) {
      if (this.#all[this.#abortsSeen]?.hasAborted) this.#aborting.push(this.#abortsSeen);
    }
    return this.#aborting[firstFrom(this.#aborting, index)] ?? Math.max(index, this.#closedCount);
  }
}

/** Returns the place of the first number that is at least `least`, or the length. */
function firstFrom(rising: readonly number[], least: number): number {
  return floorSlot({ count: rising.length, keyAt: (slot) => rising[slot] as number }, least - 1) + 1;
}
