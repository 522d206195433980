// How far a segment's bytes can be believed. Nothing is read at a clean start, so trust is earned as readers come.
//
//   written ───(forget)──> inherited ──(a check fails)──> suspect ──(read through)──> reindexed, or corrupt
//                              ^───────────────(forget)─────────────────────────────────────┘
//
// A segment in any state is read through if a lookup finds that an index and the batches disagree. To be read through
// again whatever its state, it is replaced by a new `Segment`, which is inherited and has no facts until that is done.

import type { Boundary, CorruptRange } from '../scan/bounds.ts';
import type { RangeResult } from '../scan/check-range.ts';

type TrustState =
  /** Every batch was checked on its way in, since this start. */
  | 'written'
  /** The bytes are from before this start, or their checks have been forgotten. Readers check what they read. */
  | 'inherited'
  /** A check has failed. Only reading the whole segment tells whether the batches or an index are at fault. */
  | 'suspect'
  /** It has been read through, found whole, and given new indexes. */
  | 'reindexed'
  /** It has been read through, and all but its corrupt ranges can be served. */
  | 'corrupt';

/** Where the inherited bytes of an active segment end. What follows them has been written since. */
interface InheritedPart {
  readonly sizeBytes: number;
  readonly endOffset: number;
  readonly maxTimestamp: number;
}

const NO_CORRUPT_RANGES: readonly CorruptRange[] = [];

/** All that is known about the soundness of one segment. */
export class SegmentTrust {
  /** The check that a worker is running, if there is one. */
  running: Promise<void> | undefined;
  /** The file has fewer bytes than the list of segments says, so what should follow its last batch is lost. */
  isShort = false;
  /** Another program has written to the file, and it has not been read through since. */
  isChanged = false;
  /** The list of segments confirms the largest timestamp, which is enough for a search and not for a deletion. */
  hasListedTimes = false;
  #state: TrustState = 'written';
  #part: InheritedPart | undefined;
  #checked: CheckedRanges | undefined;
  #corruptRanges = NO_CORRUPT_RANGES;
  #isAudited = true;
  #mayHaveTransactions = true;

  get state(): TrustState {
    return this.#state;
  }

  get needsChecks(): boolean {
    return this.#state === 'inherited' || this.#state === 'suspect';
  }

  /** If this is true, rebuilding the indexes again would not help. */
  get wasReadThrough(): boolean {
    return this.#state === 'reindexed' || this.#state === 'corrupt';
  }

  /** This is undefined if the whole segment is inherited, or none of it. */
  get inheritedPart(): InheritedPart | undefined {
    return this.#part;
  }

  /** The ranges are in order of position. */
  get corruptRanges(): readonly CorruptRange[] {
    return this.#corruptRanges;
  }

  /** The time index and the largest timestamp have been held against every batch, so policies may act on them. */
  get isAudited(): boolean {
    return this.#isAudited;
  }

  /** A search may pass over the segment by its largest timestamp. */
  get isNewestKnown(): boolean {
    return this.#isAudited || this.hasListedTimes;
  }

  /** This is false while no checked batch of an inherited segment has belonged to a transaction. */
  get mayHaveTransactions(): boolean {
    return this.#mayHaveTransactions;
  }

  /** Returns the checked range that holds `position`, or ends there. */
  checkedAt(position: number): CheckedRange | undefined {
    return this.#checked?.at(position);
  }

  /** Marks a segment that has been found on the disk. */
  inherit(part?: InheritedPart): void {
    this.forget(part);
    this.#isAudited = false;
    this.#mayHaveTransactions = false;
  }

  /** Has readers check the bytes once more. An audit still counts, so retention need not read the segment again. */
  forget(part?: InheritedPart): void {
    if (this.running || this.#state === 'suspect' || this.#state === 'corrupt') return;
    this.#state = 'inherited';
    this.#part = part;
    this.#checked = undefined;
  }

  /** Takes the result of a check that began at `position`. */
  noteChecked(position: number, { to, isSound, hasTransactions }: RangeResult, isAudit: boolean): void {
    if (!this.needsChecks) return;
    this.#checked ??= new CheckedRanges();
    // A batch's base offset is known to be right only by the batch before it.
    const followsKnown = position === 0 || this.#checked.at(position) !== undefined;
    this.#checked.add(followsKnown ? position : position + 1, to);
    this.#mayHaveTransactions ||= hasTransactions;
    this.#isAudited ||= isSound && isAudit;
    if (!isSound) this.noteSuspect();
  }

  noteSuspect(): void {
    if (this.needsChecks) this.#state = 'suspect';
  }

  noteReadThrough(corruptRanges: readonly CorruptRange[]): void {
    this.#state = corruptRanges.length > 0 ? 'corrupt' : 'reindexed';
    this.#corruptRanges = corruptRanges;
    this.#part = undefined;
    this.#checked = undefined;
    this.#isAudited = true;
    this.#mayHaveTransactions = true;
    this.isChanged = false;
    this.isShort &&= corruptRanges.length > 0;
  }
}

/** How far a log's `.txnindex` files have been held against its markers. An entry can be about an earlier segment. */
export interface AbortedTrust {
  /** The log's end when it was opened. The entries for later records were made from what was being written. */
  readonly inheritedOffset: number;
  /** These ranges are of offsets, not of positions. */
  checked?: CheckedRanges;
  running?: Promise<void> | undefined;
}

interface CheckedRange {
  position: number;
  to: Boundary;
}

/** Ranges that touch are merged, so one reader makes one range. */
export class CheckedRanges {
  #ranges: CheckedRange[] = [];

  at(position: number): CheckedRange | undefined {
    return this.#ranges.find((range) => range.position <= position && position <= range.to.position);
  }

  add(position: number, to: Boundary): void {
    if (to.position < position) return;
    const merged = { position, to };
    this.#ranges = this.#ranges.filter((range) => {
      if (range.position > to.position || range.to.position < position) return true;
      merged.position = Math.min(merged.position, range.position);
      if (range.to.position > merged.to.position) merged.to = range.to;
      return false;
    });
    this.#ranges.push(merged);
  }
}
