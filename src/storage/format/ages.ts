// `klamm-ages`, in a partition's directory, has what a maximum age needs and Kafka's files lack: the time of each
// segment's oldest record, and the arrival of records that were stamped in the future or not at all. It is sealed like
// the list of segments, and is not synced. What it lacks after a crash is read again, or taken from the files' times.
//
// Other programs and truncation do not keep it true. So it speaks only of synced records, and counts only while the log
// has the same leader epoch at its end. A segment's row counts only while the segment has the same bounds and size.

import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile, writeFile } from '../../platform/disk/files.ts';
import { NO_TIMESTAMP } from '../../record/header.ts';
import { floorSlot } from './index-format.ts';
import { seal, unseal } from './segment-list.ts';

const AGES_FILE = 'klamm-ages';

/** The times in the first `sizeBytes` of a segment, which reach `endOffset`. */
export interface RecordTimes {
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  /** These two are Infinity if there is no such record. Markers do not count. */
  readonly firstOffset: number;
  readonly oldestTimestamp: number;
  /** Markers and emptied batches count here. */
  readonly newestTimestamp: number;
  readonly hasUntimed: boolean;
}

export const NO_RECORD_TIMES = {
  firstOffset: Infinity,
  oldestTimestamp: Infinity,
  newestTimestamp: NO_TIMESTAMP,
  hasUntimed: false,
};

/** The age of every record below `endOffset` counts from `atMs` or earlier. */
export interface TimeMark {
  readonly endOffset: number;
  readonly atMs: number;
}

/** Beyond this, the closest marks are merged. That can only make a record seem younger. */
const MAX_MARKS = 1024;

/** Marks that rise in both offset and time. One that another implies is dropped. */
export class TimeMarks {
  readonly #endOffsets: number[] = [];
  readonly #times: number[] = [];

  get count(): number {
    return this.#times.length;
  }

  /** Returns whether the mark says anything new. */
  add(endOffset: number, atMs: number): boolean {
    const [endOffsets, times] = [this.#endOffsets, this.#times];
    if (this.timeOf(endOffset - 1) <= atMs) return false;
    const end = this.#slotAbove(endOffset);
    let start = end;
    while (start > 0 && (times[start - 1] as number) >= atMs) start--;
    this.#splice(start, end - start);
    endOffsets.splice(start, 0, endOffset);
    times.splice(start, 0, atMs);
    if (times.length > MAX_MARKS) this.#thin();
    return true;
  }

  #thin(): void {
    const times = this.#times;
    const widthAt = (slot: number): number => (times[slot + 1] as number) - (times[slot - 1] as number);
    let closest = 1;
    for (let slot = 2; slot < times.length - 1; slot++) if (widthAt(slot) < widthAt(closest)) closest = slot;
    this.#splice(closest, 1);
  }

  #splice(slot: number, count: number): void {
    this.#endOffsets.splice(slot, count);
    this.#times.splice(slot, count);
  }

  #slotAbove(offset: number): number {
    const endOffsets = this.#endOffsets;
    return floorSlot({ count: endOffsets.length, keyAt: (slot) => endOffsets[slot] as number }, offset) + 1;
  }

  /** This is Infinity if no mark covers the offset. */
  timeOf(offset: number): number {
    return this.#times[this.#slotAbove(offset)] ?? Infinity;
  }

  /** The end of the last mark that is earlier than its cutoff, or 0. */
  endBefore(cutoffAt: (offset: number) => number): number {
    const endOffsets = this.#endOffsets;
    const slot = this.#times.findIndex((atMs, each) => atMs >= cutoffAt((endOffsets[each] as number) - 1));
    return endOffsets[(slot < 0 ? endOffsets.length : slot) - 1] ?? 0;
  }

  /** The marks that cover `offset` or later ones. */
  from(offset: number): TimeMark[] {
    const first = this.#slotAbove(offset);
    return this.#endOffsets
      .slice(first)
      .map((endOffset, slot) => ({ endOffset, atMs: this.#times[first + slot] as number }));
  }

  /** Drops the marks that cover only offsets below this one. */
  dropBefore(offset: number): void {
    this.#splice(0, this.#slotAbove(offset));
  }
}

export interface SavedAges {
  /** All that the file says is of the records below this offset, the last of which has `leaderEpoch`. */
  readonly endOffset: number;
  readonly leaderEpoch: number;
  /** Every record below this offset that needs a mark of its arrival has one. */
  readonly markedOffset: number;
  readonly arrivals: readonly TimeMark[];
  readonly segments: readonly RecordTimes[];
}

type Row = [number, number, number, number | null, number | null, number, boolean];
type Rows = Omit<SavedAges, 'arrivals' | 'segments'> & { arrivals: [number, number][]; segments: Row[] };

export function readAges(disk: Disk, dir: string): SavedAges | undefined {
  const rows = unseal<Rows>(readFile(disk, `${dir}/${AGES_FILE}`));
  return (
    rows && {
      ...rows,
      arrivals: rows.arrivals.map(([endOffset, atMs]) => ({ endOffset, atMs })),
      segments: rows.segments.map(([baseOffset, endOffset, sizeBytes, first, oldest, newestTimestamp, hasUntimed]) => {
        const [firstOffset, oldestTimestamp] = [first ?? Infinity, oldest ?? Infinity];
        return { baseOffset, endOffset, sizeBytes, firstOffset, oldestTimestamp, newestTimestamp, hasUntimed };
      }),
    }
  );
}

/** Returns the file's size. A full disk keeps the old file. */
export function writeAges(disk: Disk, dir: string, ages: SavedAges): number {
  const path = `${dir}/${AGES_FILE}`;
  const arrivals = ages.arrivals.map(({ endOffset, atMs }): [number, number] => [endOffset, atMs]);
  const segments = ages.segments.map((times): Row => {
    const { baseOffset, endOffset, sizeBytes, firstOffset, oldestTimestamp, newestTimestamp, hasUntimed } = times;
    return [baseOffset, endOffset, sizeBytes, firstOffset, oldestTimestamp, newestTimestamp, hasUntimed];
  });
  const text = seal({ ...ages, arrivals, segments } satisfies Rows);
  if (ifThereIsRoom(() => writeFile(disk, `${path}.tmp`, text))) disk.rename(`${path}.tmp`, path);
  else disk.remove(`${path}.tmp`);
  return text.length;
}
