import { openRecords } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { KeyMap } from './key-map.ts';
import { offsetAt } from './segment-reader.ts';
import { Survivors } from './survivors.ts';
import type { Transactions } from './transactions.ts';

export interface LiveProducer {
  readonly producerId: number;
  readonly producerEpoch: number;
  /** -1 if it has written no data in this epoch. */
  readonly lastDataOffset: number;
}

interface FilterRules {
  map: KeyMap;
  transactions: Transactions;
  producers: readonly LiveProducer[];
  /** Records from here on were not mapped. */
  mappedEndOffset: number;
  limitOffset: number;
  cleanedEverywhereOffset: number;
  nowMs: number;
  deleteRetentionMs: number;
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

  /** The same buffer if nothing changes, undefined if the batch goes, or else its replacement until the next call. */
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
    if (awaitsHorizon && isMapped && survivors.canCountFrom(nowMs + deleteRetentionMs)) {
      horizonMs ??= nowMs + deleteRetentionMs;
    }
    if (awaitsHorizon && isDue) this.heldOffset = Math.min(this.heldOffset, header.lastOffset);
    else if (awaitsHorizon && horizonMs !== undefined)
      this.tombstonesDueAtMs = Math.min(this.tombstonesDueAtMs, horizonMs);
    const isUntouched = survivors.count === header.recordCount && horizonMs === oldHorizonMs;
    return isUntouched ? batch : survivors.rebuild(header, horizonMs);
  }

  /** Collects the survivors, and returns whether a mapped tombstone is among them. */
  #sift(batch: Buffer, header: BatchHeader, isPastHorizon: boolean): boolean {
    const { map, mappedEndOffset } = this.#rules;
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
