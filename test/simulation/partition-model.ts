import assert from 'node:assert/strict';
import type { LogRecord } from '../../src/record/cursor.ts';

export type TopicSettings = Record<string, string | number | boolean>;

export interface ModelRecord {
  offset: number;
  key: string;
  value: string | null;
  timestamp: number;
  /** Its share of its batch. */
  sizeBytes: number;
  /** Retention has had the right to delete it. */
  mayExpire?: boolean;
  /** The cleaner has had the right to look at it. */
  mayBeCleaned?: boolean;
  /** For a tombstone: the earliest horizon that it can have been given, and whether the clock has reached that. */
  horizonMs?: number;
  isPastHorizon?: boolean;
}

export interface SentBatch {
  bytes: Buffer;
  baseOffset: number;
  endOffset: number;
  nextSequence: number;
  /** The disk has been full since, so a restart may forget the batch once retention has deleted it. */
  mayLackSnapshot?: boolean;
}

export interface ModelProducer {
  id: number;
  batches: SentBatch[];
}

/** A partition as a client finds it, with the bases of its segments. */
export interface Observed {
  startOffset: number;
  endOffset: number;
  records: LogRecord[];
  baseOffsets: number[];
}

/** The cleaner rebuilds batches, and may make them larger. */
const MAX_GROWTH = 3;

/** Everything that was sent to one partition, and what the broker has had the right to remove. */
export class PartitionModel {
  readonly topic: string;
  readonly index: number;
  records: ModelRecord[] = [];
  producers: ModelProducer[] = [];
  /** Counting writes that are unanswered. */
  endOffset = 0;
  acknowledgedOffset = 0;
  flushedOffset = 0;
  /** DeleteRecords: how far it was asked for, and how far it was acknowledged. */
  deletableOffset = 0;
  deletedOffset = 0;
  /** The base of the first segment, at the latest check. */
  firstKeptOffset = 0;
  #wasCompacted = false;

  constructor(topic: string, index: number) {
    this.topic = topic;
    this.index = index;
  }

  /** Notes what these configs allow at this time. A right, once given, stays. */
  allow(settings: TopicSettings, nowMs: number): void {
    const policy = `${settings['cleanup.policy']}`;
    const [deletes, compacts] = [policy.includes('delete'), policy.includes('compact')];
    const limit = (name: string) => (settings[name] === -1 ? Infinity : Number(settings[name]));
    this.#wasCompacted ||= compacts;
    let laterBytes = 0;
    for (const record of this.records.toReversed()) {
      const ageMs = nowMs - record.timestamp;
      record.mayExpire ||= deletes && (ageMs > limit('retention.ms') || laterBytes >= limit('retention.bytes'));
      laterBytes += record.sizeBytes * (this.#wasCompacted ? MAX_GROWTH : 1);
      const lagMs = limit('min.compaction.lag.ms');
      record.mayBeCleaned ||= compacts && (lagMs === 0 || ageMs >= lagMs);
      if (record.value !== null || !this.#wasCompacted) continue;
      record.horizonMs = Math.min(record.horizonMs ?? Infinity, nowMs + limit('delete.retention.ms'));
      record.isPastHorizon ||= nowMs >= record.horizonMs;
    }
  }

  /** Throws if a promise is broken. Otherwise the model takes on the losses that the crash was allowed to cause. */
  check(observed: Observed, hasLostPower: boolean): void {
    const { startOffset, endOffset } = observed;
    const safeOffset = hasLostPower ? this.flushedOffset : this.acknowledgedOffset;
    assert(endOffset >= safeOffset, `records are lost: it ends at ${endOffset}, before ${safeOffset}`);
    assert(endOffset <= this.endOffset, `it ends at ${endOffset}, beyond all that was sent`);
    assert(startOffset >= this.deletedOffset, `DeleteRecords(${this.deletedOffset}) is undone, to ${startOffset}`);
    this.records = this.records.filter(({ offset }) => offset < endOffset);
    const present = this.#match(observed.records);
    const unsafe = hasLostPower ? this.records.filter(({ offset }) => offset >= safeOffset) : [];
    const missing = new Set(unsafe.filter((record) => !present.has(record)));
    for (const { offset } of missing) assert(offset < startOffset, `offset ${offset} is lost, and leaves a hole`);
    this.records = this.records.filter((record) => !missing.has(record));
    this.#checkRemovals(present, startOffset);
    this.#rewindProducers(endOffset, new Set([...missing].map(({ offset }) => offset)), hasLostPower);
    this.firstKeptOffset = Math.max(this.firstKeptOffset, observed.baseOffsets[0]);
    this.endOffset = this.acknowledgedOffset = endOffset;
    if (hasLostPower) this.flushedOffset = endOffset;
  }

  #match(records: LogRecord[]): Set<ModelRecord> {
    const byOffset = new Map(this.records.map((record) => [record.offset, record]));
    return new Set(
      records.map(({ offset, key, value, timestamp }, index) => {
        const sent = byOffset.get(offset);
        assert(offset > (records[index - 1]?.offset ?? -1), `offset ${offset} is out of order`);
        const found = [key?.toString(), value?.toString() ?? null, timestamp];
        assert.deepEqual(found, [sent?.key, sent?.value, sent?.timestamp], `offset ${offset} is not what was sent`);
        return sent;
      }),
    );
  }

  #checkRemovals(present: Set<ModelRecord>, startOffset: number): void {
    const [laterKeys, goneKeys] = [new Set<string>(), new Set<string>()];
    for (const record of this.records.toReversed()) {
      const { offset, key } = record;
      const isLatest = !laterKeys.has(key);
      laterKeys.add(key);
      if (present.has(record)) {
        assert(!goneKeys.has(key), `the deleted key ${key} revives at offset ${offset}`);
        continue;
      }
      if (offset < startOffset && (offset < this.deletableOffset || record.mayExpire)) continue;
      const what = `${isLatest ? 'the latest' : 'an older'} record of ${key}`;
      assert(record.mayBeCleaned && (!isLatest || record.isPastHorizon), `offset ${offset}, ${what}, is lost`);
      if (isLatest) goneKeys.add(key);
    }
  }

  /** A producer goes on from its last surviving batch. One with a gap behind it gives up, as a real one must. */
  #rewindProducers(endOffset: number, holes: Set<number>, hasLostPower: boolean): void {
    this.producers = this.producers.filter((producer) => {
      const { length } = producer.batches;
      producer.batches = producer.batches.filter((batch) => batch.endOffset <= endOffset);
      // The cleaner keeps only a producer's last batch, and that one may be what was lost.
      if (hasLostPower && this.#wasCompacted && producer.batches.length < length) return false;
      return !producer.batches.some(({ baseOffset }) => holes.has(baseOffset));
    });
  }
}
