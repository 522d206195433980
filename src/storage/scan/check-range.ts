import { crcOnward } from '../../platform/crc32c.ts';
import type { ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import type { ByteSource } from '../../record/batch-cursor.ts';
import { Attribute, type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import type { EpochStart } from '../format/epochs.ts';
import { pathOf } from '../format/file-names.ts';
import { Entries, TIME_INDEX } from '../format/index-format.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import type { Boundary, SegmentBounds } from './bounds.ts';
import { CheckingCursor } from './checking-cursor.ts';
import { DerivedFiles } from './derived-files.ts';

const WINDOW_BYTES = 512 << 10;
/** The batch that reaches the end of a range mostly ends within this much more. */
const OVERHANG_BYTES = 16 << 10;

export interface RangeInput {
  dir: string;
  bounds: SegmentBounds;
  from: Boundary;
  /** The check ends with the batch that reaches this position. */
  untilPosition: number;
  /** The largest timestamp by the time index. Set for a check of the whole segment, which checks that index too. */
  maxTimestamp?: number;
  epochs?: readonly EpochStart[];
}

export interface RangeResult {
  /** Where the good batches end. */
  to: Boundary;
  /** If this is false, the batches or the index are at fault, and only reading the whole segment can tell which. */
  isSound: boolean;
  hasTransactions: boolean;
  /** Batches whose records are whole, and whose leader epoch is wrong. */
  wrongEpochs: OffsetSpan[];
  /** The checksum of the time index, if that was checked too. */
  timeIndexChecksum?: number;
}

export const checkRangeJob: Job<RangeInput, RangeResult> = {
  name: 'check-range',
  *run(input, { disk }) {
    const data = disk.open(pathOf(input.dir, input.bounds.baseOffset, '.log'), 'read');
    try {
      if (input.maxTimestamp === undefined) return yield* checkRange(data, input, disk);
      const times = new TimeCheck(disk, input);
      const result = yield* checkRange(data, input, disk, (header) => times.add(header));
      const isSound = result.isSound && times.agree && times.maxTimestamp === input.maxTimestamp;
      return { ...result, isSound, timeIndexChecksum: times.checksum };
    } finally {
      data.close();
    }
  },
};

export function* checkRange(
  source: ByteSource,
  { dir, bounds, from, untilPosition, epochs }: RangeInput,
  disk: ReadableDisk,
  visit?: (header: BatchHeader) => void,
): Steps<RangeResult> {
  const endPosition = Math.min(bounds.sizeBytes, untilPosition + OVERHANG_BYTES);
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES, endPosition - from.position));
  const cursor = new CheckingCursor(source, bounds, {
    from,
    window,
    derived: new DerivedFiles(disk, dir, bounds),
    epochs,
  });
  let position = from.position;
  let attributes = 0;
  while (position < untilPosition) {
    const header = cursor.next();
    if (!header) break;
    visit?.(header);
    attributes |= header.attributes;
    position += header.sizeBytes;
    if (cursor.endsStep()) yield;
  }
  const hasTransactions = (attributes & Attribute.transactional) !== 0;
  const to = { position, nextOffset: cursor.nextOffset };
  return { to, isSound: position >= untilPosition, hasTransactions, wrongEpochs: cursor.epochCheck.suspects };
}

/** A search skips the batches before a time index entry's own, so all of those must be older than the entry. */
class TimeCheck {
  maxTimestamp = NO_TIMESTAMP;
  agree = true;
  readonly #entries: Entries;
  readonly #baseOffset: number;
  #slot = 0;

  constructor(disk: ReadableDisk, { dir, bounds: { baseOffset } }: RangeInput) {
    this.#entries = new Entries(TIME_INDEX, readFile(disk, pathOf(dir, baseOffset, '.timeindex')));
    this.#baseOffset = baseOffset;
  }

  get checksum(): number {
    return crcOnward('crc32c', 0, this.#entries.bytes());
  }

  add({ lastOffset, maxTimestamp }: BatchHeader): void {
    const entries = this.#entries;
    for (; this.#slot < entries.count && this.#baseOffset + entries.valueAt(this.#slot) <= lastOffset; this.#slot++) {
      this.agree &&= entries.keyAt(this.#slot) > this.maxTimestamp;
    }
    // An entry that points too far would hide the ones after it from this check.
    if (this.#slot < entries.count) this.agree &&= entries.keyAt(this.#slot) > maxTimestamp;
    this.maxTimestamp = Math.max(this.maxTimestamp, maxTimestamp);
  }
}
