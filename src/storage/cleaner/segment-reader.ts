import type { Disk, File } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { JobContext, Steps } from '../../platform/threads/jobs.ts';
import { RateLimiter } from '../../platform/time/rate-limiter.ts';
import type { RecordCursor } from '../../record/cursor.ts';
import { Attribute, type BatchHeader, isLegacy, readHeader } from '../../record/header.ts';
import { upgradeBatch } from '../../record/upgrade.ts';
import { pathOf } from '../format/file-names.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import { CheckingCursor } from '../scan/checking-cursor.ts';
import { DerivedFiles } from '../scan/derived-files.ts';

/** The most work between two chances to pause or cancel, unless one batch is more. */
const STEP_BYTES = 128 * 1024;
/** Time lost to a slow disk buys a burst of at most this long. */
const MAX_CREDIT_MS = 300;
const SWAP_POLL_MS = 1;

/** Holds the bytes that a pass reads and writes to a rate. */
export class Pace {
  readonly #limiter: RateLimiter<JobContext['clock']>;
  #stepBytes = 0;

  constructor(clock: JobContext['clock'], maxBytesPerSecond: number) {
    this.#limiter = new RateLimiter(clock, MAX_CREDIT_MS, maxBytesPerSecond);
  }

  get isStepDone(): boolean {
    return this.#stepBytes >= STEP_BYTES;
  }

  spend(sizeBytes: number): void {
    this.#stepBytes += sizeBytes;
  }

  /** Ends a step, and returns what to yield. */
  pause(): number | undefined {
    this.#limiter.charge(this.#stepBytes);
    this.#stepBytes = 0;
    return Math.floor(this.#limiter.waitMs) || undefined;
  }
}

/**
 * A job can be faster than the swaps of what it has reported, and its copies would pile up. This waits until the caller
 * has swapped one in, or has aborted the job.
 */
export function* untilSwapped(disk: Disk, dir: string, baseOffset: number): Steps<void> {
  for (const stage of ['.cleaned', '.swap'] as const) {
    while (disk.stat(pathOf(dir, baseOffset, '.log', stage))) yield SWAP_POLL_MS;
  }
}

/**
 * Returns whether to go on. The bytes are valid until the next batch is read. `stored` is `batch` itself, unless that
 * has been made from a v0 or v1 message.
 */
type Visitor = (batch: Buffer, header: BatchHeader, stored: Buffer) => boolean;

/** Reads closed segments for one pass, and lets no damaged batch through. */
export class SegmentReader {
  bytesRead = 0;
  readonly #disk: Disk;
  readonly #dir: string;
  readonly #window: Buffer;
  readonly #pace: Pace;

  constructor(disk: Disk, dir: string, window: Buffer, pace: Pace) {
    this.#disk = disk;
    this.#dir = dir;
    this.#window = window;
    this.#pace = pace;
  }

  /** Visits each batch, and returns whether it reached the end. `between` runs after each, and may pause. */
  *read(segment: SegmentSummary, visit: Visitor, between?: (file: File) => Steps<void> | undefined): Steps<boolean> {
    const path = pathOf(this.#dir, segment.baseOffset, '.log');
    const file = this.#disk.open(path, 'read');
    try {
      let nextOffset = segment.baseOffset;
      const derived = new DerivedFiles(this.#disk, this.#dir, segment);
      const batches = new CheckingCursor(file, segment, { window: this.#window, derived });
      for (let header = batches.next(); header; header = batches.next()) {
        const { baseOffset, lastOffset } = header;
        this.bytesRead += header.sizeBytes;
        this.#pace.spend(header.sizeBytes);
        try {
          const batch = batches.bytes();
          const goesOn = isLegacy(header.magic)
            ? visitOld(visit, batch, header, nextOffset)
            : visit(batch, header, batch);
          if (!goesOn) return false;
        } catch (error) {
          throw error instanceof KlammError ? unreadable(path, batches.position, baseOffset, error.message) : error;
        }
        nextOffset = lastOffset + 1;
        const steps = between?.(file);
        if (steps) yield* steps;
        // A compressed batch may be far more work than its size suggests.
        if (this.#pace.isStepDone || header.attributes & Attribute.codec) yield this.#pace.pause();
      }
      if (batches.damage) throw unreadable(path, batches.position, nextOffset, batches.damage);
      yield this.#pace.pause();
      return true;
    } finally {
      file.close();
    }
  }
}

/** As in Kafka, a v0 or v1 message leaves the cleaner as a v2 batch. */
function visitOld(visit: Visitor, message: Buffer, storedHeader: BatchHeader, nextOffset: number): boolean {
  const batch = upgradeBatch(message, storedHeader);
  const header = readHeader(batch, 0);
  if (header.baseOffset >= nextOffset) return visit(batch, header, message);
  throw new KlammError('KLAMM_BAD_RECORDS', `its first record has the misplaced offset ${header.baseOffset}`);
}

/** Returns the current record's offset. The pass relies on their order, which Kafka does not check in a plain batch. */
export function offsetAt(cursor: RecordCursor, header: BatchHeader, previousOffset: number): number {
  const offset = header.baseOffset + cursor.offsetDelta;
  if (offset >= previousOffset && offset <= header.lastOffset) return offset;
  throw new KlammError('KLAMM_BAD_RECORDS', `record ${cursor.index} has the misplaced offset ${offset}`);
}

function unreadable(path: string, position: number, offset: number, cause: string): KlammError {
  const fault = `${path}, byte ${position}: the batch at offset ${offset} cannot be cleaned: ${cause}.`;
  return new KlammError('KLAMM_CORRUPT_BATCH', `${fault} Restore the segment from a copy, and cleaning resumes.`);
}
