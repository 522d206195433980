import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { readMarker } from '../../record/control.ts';
import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { type AbortedTransaction, readTxnIndex } from '../format/index-format.ts';
import type { SegmentSummary } from '../policy/summary.ts';
import type { OffsetMap } from './offset-map.ts';
import { offsetAt } from './segment-reader.ts';
import { Survivors } from './survivors.ts';

/** Loads the aborted transactions that begin below `limitOffset`. Their entries may lie in any later segment. */
export function* loadAborted(
  disk: Disk,
  dir: string,
  segments: readonly SegmentSummary[],
  limitOffset: number,
): Steps<AbortedTransaction[]> {
  const aborted: AbortedTransaction[] = [];
  for (const { baseOffset } of segments) {
    for (const entry of readTxnIndex(disk, dir, baseOffset)) if (entry.firstOffset < limitOffset) aborted.push(entry);
    yield;
  }
  return aborted;
}

/** Follows transactions through one walk over the log. It must meet every batch, in order. */
export class Transactions {
  readonly #aborted: AbortedFilter<AbortedTransaction>;
  /** The producers of which a batch was met since their last marker. */
  readonly #open = new Set<number>();
  readonly #mayHaveBegunEarlier: (producerId: number) => boolean;
  #stillAborted: AbortedTransaction[] = [];

  /** `mayHaveBegunEarlier` is asked at each marker, for a walk that does not begin at the log's start. */
  constructor(aborted: readonly AbortedTransaction[], mayHaveBegunEarlier = (_producerId: number) => false) {
    this.#aborted = new AbortedFilter(aborted);
    this.#mayHaveBegunEarlier = mayHaveBegunEarlier;
  }

  get openProducerIds(): number[] {
    return [...this.#open];
  }

  /** Returns whether the batch was aborted. */
  meetData(header: BatchHeader): boolean {
    if (!(header.attributes & Attribute.transactional)) return false;
    this.#open.add(header.producerId);
    return this.#aborted.transactionOf(header) !== undefined;
  }

  /** Returns whether the batch is spent: an emptied one, or a marker of whose transaction no batch was met. */
  meetControl(batch: Buffer, header: BatchHeader): boolean {
    const marker = readMarker(batch);
    if (!marker) return header.recordCount === 0;
    const wasMet = this.#open.delete(header.producerId);
    if (!this.#mayHaveBegunEarlier(header.producerId) && !wasMet) return true;
    const entry = this.#aborted.transactionOf(header);
    if (wasMet && marker.commits === (entry !== undefined)) {
      // To go on would let aborted values replace committed ones, or drop committed ones as aborted.
      throw new KlammError('KLAMM_BAD_INDEX', "the marker and the segment's .txnindex disagree on its transaction");
    }
    if (entry) this.#stillAborted.push(entry);
    return false;
  }

  /** The index entries that are still needed, for the markers met since the last call. */
  takeAborted(): AbortedTransaction[] {
    const entries = this.#stillAborted;
    this.#stillAborted = [];
    return entries;
  }
}

export interface LiveProducer {
  readonly producerId: number;
  readonly producerEpoch: number;
  /** This is -1 if the producer has written no data in this epoch. */
  readonly lastDataOffset: number;
}

export interface CleaningRules {
  producers: readonly LiveProducer[];
  /** Records from here on were not mapped. */
  mappedEndOffset: number;
  limitOffset: number;
  cleanedEverywhereOffset: number;
  /** Tombstones from here on get no horizon yet, since the other tier may still have the values that they delete. */
  horizonLimitOffset: number;
  nowMs: number;
  deleteRetentionMs: number;
}

interface FilterRules extends CleaningRules {
  map: OffsetMap;
  transactions: Transactions;
}

/** Decides what becomes of each batch. It must meet every batch from the log's start, in order. */
export class BatchFilter {
  /** The earliest horizon at which a later pass has something to remove. */
  tombstonesDueAtMs = Infinity;
  heldOffset = Infinity;
  readonly #rules: FilterRules;
  readonly #producers: ReadonlyMap<number, LiveProducer>;
  readonly #survivors = new Survivors();

  constructor(rules: FilterRules) {
    this.#rules = rules;
    this.#producers = new Map(rules.producers.map((producer) => [producer.producerId, producer]));
  }

  /**
   * Returns the same buffer if nothing changes, undefined to drop the batch, or a new batch that the next call reuses.
   */
  filter(batch: Buffer, header: BatchHeader): Buffer | undefined {
    const { transactions, nowMs, deleteRetentionMs } = this.#rules;
    const survivors = this.#survivors;
    const oldHorizonMs = header.attributes & Attribute.deleteHorizon ? header.baseTimestamp : undefined;
    const isDue = oldHorizonMs !== undefined && oldHorizonMs <= nowMs;
    const isPastHorizon = isDue && header.lastOffset < this.#rules.cleanedEverywhereOffset;
    let awaitsHorizon = false;
    survivors.clear();
    if (header.attributes & Attribute.control) {
      awaitsHorizon = transactions.meetControl(batch, header);
      if (!awaitsHorizon) return batch;
      if (!isPastHorizon)
        for (const cursor = openRecords(batch, header); cursor.next(); ) survivors.add(cursor, header);
    } else if (!transactions.meetData(header)) {
      awaitsHorizon = this.#sift(batch, header, isPastHorizon);
    }
    if (survivors.count === 0) {
      if (!this.#mustStay(header)) return undefined;
      return header.recordCount === 0 ? batch : survivors.rebuild(header, undefined);
    }

    let horizonMs = oldHorizonMs;
    // A horizon can never be moved, so tombstones that are to stay for ever get none. Nor does a batch that
    // was mapped only in part, since the values that its last tombstones delete are still there.
    const isMapped = header.lastOffset < this.#rules.mappedEndOffset;
    const awaitsTier = horizonMs === undefined && header.lastOffset >= this.#rules.horizonLimitOffset;
    if (awaitsHorizon && isMapped && !awaitsTier && survivors.canCountFrom(nowMs + deleteRetentionMs)) {
      horizonMs ??= nowMs + deleteRetentionMs;
    }
    if (awaitsHorizon && (isDue || awaitsTier)) this.heldOffset = Math.min(this.heldOffset, header.lastOffset);
    else if (awaitsHorizon && horizonMs !== undefined)
      this.tombstonesDueAtMs = Math.min(this.tombstonesDueAtMs, horizonMs);
    const isUntouched = survivors.count === header.recordCount && horizonMs === oldHorizonMs;
    return isUntouched ? batch : survivors.rebuild(header, horizonMs);
  }

  /** Collects the survivors, and returns whether a mapped tombstone is among them. */
  #sift(batch: Buffer, header: BatchHeader, isPastHorizon: boolean): boolean {
    const { map, mappedEndOffset } = this.#rules;
    // Where keys are written often, most batches have no survivor, and need not be inflated a second time.
    if (map.supersedesAll(header.baseOffset, header.lastOffset)) return false;
    let keepsTombstone = false;
    let offset = header.baseOffset;
    for (const cursor = openRecords(batch, header); cursor.next(); ) {
      offset = offsetAt(cursor, header, offset);
      if (offset < mappedEndOffset) {
        if (cursor.keyBytes < 0 || map.supersedes(cursor.bytes, cursor.keyAt, cursor.keyBytes, offset)) continue;
        if (cursor.valueBytes < 0) {
          if (isPastHorizon) continue;
          keepsTombstone = true;
        }
      }
      this.#survivors.add(cursor, header);
    }
    return keepsTombstone;
  }

  /** Even with no records, a header can carry a consumer to the limit, or a producer's state through a restart. */
  #mustStay(header: BatchHeader): boolean {
    if (header.lastOffset + 1 === this.#rules.limitOffset) return true;
    const producer = this.#producers.get(header.producerId);
    if (!producer) return false;
    if (producer.lastDataOffset >= 0) return header.lastOffset === producer.lastDataOffset;
    return (header.attributes & Attribute.control) !== 0 && header.producerEpoch === producer.producerEpoch;
  }
}
