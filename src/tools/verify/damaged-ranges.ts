import type { MarkerFields } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import type { ProducerStateManager } from '../../storage/scan/producers.ts';
import type { OffsetRange } from './report.ts';

/** A partition with more damaged ranges is reported, but not repaired. */
export const MAX_DAMAGED_RANGES = 100_000;

/** Bounds the producers of all ranges together. Beyond it, a rewritten abort may get an older epoch than it had. */
const MAX_KNOWN = 1_000_000;

export type KnownProducer = Pick<Producer, 'epoch' | 'coordinatorEpoch' | 'lastTimestamp'>;

/** A transaction that was open when a range began. Its marker may have been in that range, or in a later one. */
export interface InterruptedTransaction extends KnownProducer {
  id: number;
  /** The first of the ranges between the producer's batches. */
  firstRange: number;
  /** The producer's first good batch after that range. */
  next: BatchHeader | undefined;
}

/** Bytes that a repair replaces. The range is empty if the file was truncated between two batches. */
export interface DamagedRange {
  baseOffset: number;
  position: number;
  end: number;
  cause: string;
  lost: OffsetRange | undefined;
  /** The header that makes the bytes a good batch again, if one does. */
  repairedHeader?: Buffer;
  /** The bytes hold whole records, and nothing tells at which offsets. */
  isDoubtful?: boolean;
  /** The damage has taken the end of a log that did not stop cleanly, so the log may have gone further. */
  hidesEnd?: boolean;
  leaderEpoch: number;
  isFlushed: boolean;
  /** The marker that the bytes began with, if it can be told. */
  marker: MarkerFields | undefined;
  /** The transactional producers as they stood where the range begins. */
  producers?: ReadonlyMap<number, KnownProducer>;
}

/** What a repair needs to know of a partition's damage. */
export class DamagedRanges {
  readonly all: DamagedRange[] = [];
  readonly interrupted: InterruptedTransaction[] = [];
  count = 0;
  doubtfulCount = 0;
  #knownCount = 0;
  readonly #waiting = new Map<number, InterruptedTransaction>();

  add(range: DamagedRange, producers: ProducerStateManager): void {
    if (range.isDoubtful) this.doubtfulCount++;
    if (++this.count > MAX_DAMAGED_RANGES) return;
    this.all.push(range);
    if (!range.lost) return;
    const byId = new Map<number, KnownProducer>();
    range.producers = byId;
    for (const { id, epoch, coordinatorEpoch, lastTimestamp, transactionFirstOffset } of producers.all()) {
      const known = { epoch, coordinatorEpoch, lastTimestamp };
      const isOpen = transactionFirstOffset >= 0;
      if ((isOpen || coordinatorEpoch >= 0) && this.#knownCount++ < MAX_KNOWN) byId.set(id, known);
      if (!isOpen || this.#waiting.has(id)) continue;
      const transaction = { ...known, id, firstRange: this.all.length - 1, next: undefined };
      this.#waiting.set(id, transaction);
      this.interrupted.push(transaction);
    }
  }

  noteBatch(header: BatchHeader): void {
    const transaction = this.#waiting.size > 0 && this.#waiting.get(header.producerId);
    // A marker that the cleaner has emptied ends nothing.
    if (!transaction || (header.attributes & Attribute.control && header.recordCount === 0)) return;
    transaction.next = header;
    this.#waiting.delete(header.producerId);
  }
}
