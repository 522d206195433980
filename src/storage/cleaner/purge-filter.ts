// A purge takes single records out of a log, for a maximum age or an erasure. Unlike compaction it keeps every batch,
// if only as a bare header. So the log gets no gaps that could pass for damage, all replicas keep the same batch
// boundaries, and producers and transactions are replayed as before.

import { openRecords, RecordCursor, timestampAt } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { type Erasure, ErasureMatcher } from './erasure.ts';
import type { OffsetMap } from './offset-map.ts';
import { offsetAt } from './segment-reader.ts';
import { Survivors } from './survivors.ts';

/** Which records must go. Plain data. */
export interface PurgeRule {
  /** The log start offset. */
  readonly belowOffset: number;
  /** A record has expired if it has a timestamp before the first of these, or an offset below the second. */
  readonly expiry?: { readonly stampedBeforeMs: number; readonly arrivedBelowOffset: number } | undefined;
  readonly erasures: readonly Erasure[];
}

/** What a purge has removed from some batches, or would remove, and what it has left. Each record counts once. */
export interface PurgeTally {
  /** The counts are in the order of the rule's erasures. They include records below the log's start. */
  erased: number[];
  /** These are the places of the digests that have matched, which tells most if the rule has only one erasure. */
  matched: number[];
  belowStart: number;
  expired: number;
  /** These are earlier records of a compacted log's keys whose later records have gone. */
  superseded: number;
  /** The removed records that consumers could read lie between these, inclusive. They are Infinity and -1 for none. */
  firstOffset: number;
  lastOffset: number;
  /** The oldest timestamp among the records that are left, or Infinity. */
  oldestTimestamp: number;
  /** The first record that is due and has to wait, or Infinity. See `KeyedPurge`. */
  heldOffset: number;
}

/**
 * In a compacted log, the removal of a record by its age or a header must take its key's earlier records along, or an
 * old value would return. The record must be known to be committed for that, so one that is not has to wait.
 */
export interface KeyedPurge {
  /** This has the keys of the committed records that go, as `noteKeys` finds them. */
  readonly map: OffsetMap;
  /** The map has no keys from below this offset, so a record there goes only with a later one of its key. */
  readonly mappedStartOffset?: number;
  /** The map is complete below this offset, which is at most the high watermark. */
  mappedEndOffset: number;
  readonly lastStableOffset: number;
  /** Erased keys are mapped too, for their earlier records in the other tier. */
  readonly notesErasedKeys?: boolean;
}

type Cause = 'below-start' | 'erased-key' | 'erased-header' | 'expired';

/** Decides what becomes of each batch, in any order. */
export class PurgeFilter {
  #tally: PurgeTally;
  readonly #rule: PurgeRule;
  readonly #keyed: KeyedPurge | undefined;
  readonly #matcher: ErasureMatcher | undefined;
  readonly #survivors = new Survivors();

  constructor(rule: PurgeRule, keyed?: KeyedPurge) {
    this.#rule = rule;
    this.#keyed = keyed;
    this.#matcher = rule.erasures.length > 0 ? new ErasureMatcher(rule.erasures) : undefined;
    this.#tally = this.#emptyTally();
  }

  #emptyTally(): PurgeTally {
    const counts = { erased: this.#rule.erasures.map(() => 0), matched: [], belowStart: 0, expired: 0, superseded: 0 };
    return { ...counts, firstOffset: Infinity, lastOffset: -1, oldestTimestamp: Infinity, heldOffset: Infinity };
  }

  /** Returns the tally of the batches since the last call. */
  takeTally(): PurgeTally {
    const tally = { ...this.#tally, matched: this.#matcher?.takeMatched() ?? [] };
    this.#tally = this.#emptyTally();
    return tally;
  }

  /** Takes a v2 batch. Returns the same buffer if nothing changes, or else a new batch that the next call reuses. */
  filter(batch: Buffer, header: BatchHeader): Buffer {
    if (header.attributes & Attribute.control || header.recordCount === 0) return batch;
    const survivors = this.#survivors;
    const tally = this.#tally;
    const cursor = openRecords(batch, header);
    const firstAt = cursor.end;
    let isChanged = false;
    for (let offset = header.baseOffset; cursor.next(); ) {
      offset = offsetAt(cursor, header, offset);
      const timestamp = timestampAt(cursor, header);
      if (!this.#removes(cursor, header, offset, timestamp)) {
        if (timestamp >= 0 && timestamp < tally.oldestTimestamp) tally.oldestTimestamp = timestamp;
        if (isChanged) survivors.add(cursor, header);
        continue;
      }
      if (!isChanged) {
        // Most batches lose nothing, so survivors are noted only from the first loss on.
        survivors.clear();
        const earlier = new RecordCursor(cursor.bytes.subarray(0, cursor.start), firstAt, cursor.index);
        while (earlier.next()) survivors.add(earlier, header);
        isChanged = true;
      }
      if (offset < this.#rule.belowOffset) continue;
      tally.firstOffset = Math.min(tally.firstOffset, offset);
      tally.lastOffset = Math.max(tally.lastOffset, offset);
    }
    if (!isChanged) return batch;
    return survivors.rebuild(
      header,
      header.attributes & Attribute.deleteHorizon ? header.baseTimestamp : undefined,
      true,
    );
  }

  /** Maps the keys whose earlier records must go. Returns the offset of the first that did not fit, if the map fills. */
  noteKeys(batch: Buffer, header: BatchHeader): number | undefined {
    if (header.attributes & Attribute.control || !this.#keyed || this.#isUndecided(header, header.baseOffset))
      return undefined;
    let offset = header.baseOffset;
    for (const cursor = openRecords(batch, header); cursor.next(); ) {
      offset = offsetAt(cursor, header, offset);
      const cause = this.#causeOf(cursor, header, offset, timestampAt(cursor, header));
      if (!takesEarlier(cause, cursor) && !(cause === 'erased-key' && this.#keyed.notesErasedKeys)) continue;
      if (!this.#keyed.map.put(cursor.bytes, cursor.keyAt, cursor.keyBytes, offset)) return offset;
    }
    return undefined;
  }

  #removes(cursor: RecordCursor, header: BatchHeader, offset: number, timestamp: number): boolean {
    const tally = this.#tally;
    let cause = this.#causeOf(cursor, header, offset, timestamp);
    if (takesEarlier(cause, cursor) && offset < (this.#keyed?.mappedStartOffset ?? 0)) cause = undefined;
    // A record that a later one takes along must not wait, or it would outlast the values between the two.
    if (takesEarlier(cause, cursor) && this.#isUndecided(header, offset) && !this.#isSuperseded(cursor, offset)) {
      tally.heldOffset = Math.min(tally.heldOffset, offset);
      return false;
    }
    if (cause === 'below-start') tally.belowStart++;
    else if (cause === 'expired') tally.expired++;
    else if (cause) (tally.erased[(this.#matcher as ErasureMatcher).owner] as number)++;
    else if (this.#isSuperseded(cursor, offset)) tally.superseded++;
    else return false;
    return true;
  }

  #isSuperseded({ bytes, keyAt, keyBytes }: RecordCursor, offset: number): boolean {
    return keyBytes >= 0 && this.#keyed?.map.supersedes(bytes, keyAt, keyBytes, offset) === true;
  }

  #causeOf(cursor: RecordCursor, header: BatchHeader, offset: number, timestamp: number): Cause | undefined {
    const { belowOffset, expiry } = this.#rule;
    const erased = this.#matcher?.match(cursor, header);
    if (erased) return erased;
    if (offset < belowOffset) return 'below-start';
    const hasExpired =
      expiry && (offset < expiry.arrivedBelowOffset || (timestamp >= 0 && timestamp < expiry.stampedBeforeMs));
    return hasExpired ? 'expired' : undefined;
  }

  #isUndecided({ attributes }: BatchHeader, offset: number): boolean {
    const keyed = this.#keyed;
    if (!keyed) return false;
    const mayAbort = (attributes & Attribute.transactional) !== 0 && offset >= keyed.lastStableOffset;
    return mayAbort || offset >= keyed.mappedEndOffset;
  }
}

/** An erased key, and the log's start, cover the earlier records by themselves. */
function takesEarlier(cause: Cause | undefined, { keyBytes }: RecordCursor): boolean {
  return (cause === 'expired' || cause === 'erased-header') && keyBytes >= 0;
}

/** Whether a rule can remove a key's later record without its earlier ones. */
export function needsKeys({ expiry, erasures }: PurgeRule): boolean {
  return expiry !== undefined || erasures.some(({ headers }) => headers.length > 0);
}

export function removedCountOf({ erased, belowStart, expired, superseded }: PurgeTally): number {
  return erased.reduce((sum, count) => sum + count, belowStart + expired + superseded);
}
