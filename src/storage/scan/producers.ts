import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { type Marker, readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import type { AbortedTransaction } from '../format/index-format.ts';
import { maxProducers, type Producer, type ProducerBatch } from '../format/producer-snapshot.ts';
import { ProducerBudget, RETRY_WINDOW_MS } from './producer-budget.ts';

/** A log remembers as many batches as a producer may have in flight. */
const REMEMBERED_BATCHES = 5;
const SEQUENCE_SPAN = 2 ** 31;
/** Sequences wrap, so one that is further back than this counts as ahead. */
const MAX_SEQUENCES_BACK = SEQUENCE_SPAN / 2;

/** Stands for a batch that is known to be stored, though not where. */
export const UNLOCATED: ProducerBatch = { lastSequence: -1, lastOffset: -1, offsetDelta: 0, timestamp: -1 };

/** Rejects a batch from before all that is remembered of its producer. The log may yet hold that batch. */
export class EarlierSequenceError extends ApiError {}

function lastSequenceOf(header: BatchHeader): number {
  return (header.baseSequence + header.lastOffset - header.baseOffset) % SEQUENCE_SPAN;
}

export function sequencesBetween(earlier: number, later: number): number {
  return (later - earlier + SEQUENCE_SPAN) % SEQUENCE_SPAN;
}

export function isBehind(sequence: number, other: number): boolean {
  return sequence !== other && sequencesBetween(sequence, other) < MAX_SEQUENCES_BACK;
}

export function producerBatchOf(header: BatchHeader): ProducerBatch {
  const { lastOffset, baseOffset, maxTimestamp: timestamp } = header;
  return { lastSequence: lastSequenceOf(header), lastOffset, offsetDelta: lastOffset - baseOffset, timestamp };
}

function nextSequenceAfter(batches: readonly ProducerBatch[]): number {
  return ((batches.at(-1)?.lastSequence ?? -1) + 1) % SEQUENCE_SPAN;
}

function liesBefore(header: BatchHeader, sequence: number): boolean {
  return isBehind(header.baseSequence, sequence) && isBehind(lastSequenceOf(header), sequence);
}

/** The batch that `header` repeats, as far as memory can tell. */
function originalOf(header: BatchHeader, producer: Producer | undefined): ProducerBatch | undefined {
  if (producer?.epoch !== header.producerEpoch || producer.batches.length === 0) return undefined;
  const { batches, storedSequences } = producer;
  const { lastSequence, offsetDelta } = producerBatchOf(header);
  const original = batches.find((batch) => batch.lastSequence === lastSequence && batch.offsetDelta === offsetDelta);
  if (original) return original;
  const next = nextSequenceAfter(batches);
  return liesBefore(header, next) && sequencesBetween(header.baseSequence, next) <= storedSequences
    ? UNLOCATED
    : undefined;
}

/** Whether `next` needs no check, given that `previous` is accepted just before it. */
export function continues(previous: BatchHeader, next: BatchHeader): boolean {
  if (next.producerId < 0) return true;
  return (
    next.producerId === previous.producerId &&
    next.producerEpoch === previous.producerEpoch &&
    next.attributes === previous.attributes &&
    next.baseSequence === (lastSequenceOf(previous) + 1) % SEQUENCE_SPAN
  );
}

/** The producers that have written to one log, and their transactions: a fold over its batches. */
export class ProducerStateManager {
  readonly #byId = new Map<number, Producer>();
  /**
   * These producers have expired by their records' time but wrote lately, as in a backfill. Their retries are known.
   */
  readonly #expired = new Map<number, Producer>();
  /** These are in order of their transactions' first offsets. */
  readonly #inTransaction = new Set<Producer>();
  /** These transactions have a marker that is not yet below the high watermark. */
  #ending: { firstOffset: number; markerOffset: number }[] = [];

  readonly #budget: ProducerBudget;
  /** The latest timestamp so far, which stands in for the clock in a replay. */
  #replayMs = -1;
  /** Until this time, a producer that has been shed may still retry. None of them has a higher id. */
  #shedUntilMs = -Infinity;
  #maxShedId = -1;

  /** A replay has a budget to itself. */
  constructor(producers: readonly Producer[] = [], budget = new ProducerBudget()) {
    this.#budget = budget;
    for (const producer of producers.toSorted((a, b) => a.transactionFirstOffset - b.transactionFirstOffset)) {
      this.#byId.set(producer.id, producer);
      if (producer.transactionFirstOffset >= 0) this.#inTransaction.add(producer);
      this.#replayMs = Math.max(this.#replayMs, producer.seenMs);
    }
    budget.members.add(this);
    budget.count += this.#byId.size;
  }

  /** Takes over the producers of a log that the broker has loaded. They count in the budget until `close`. */
  static open(loaded: readonly Producer[], budget: ProducerBudget, nowMs: number): ProducerStateManager {
    for (const producer of loaded) producer.seenMs = Math.min(producer.seenMs, nowMs);
    const producers = new ProducerStateManager(loaded, budget);
    budget.noteLoaded();
    return producers;
  }

  close(): void {
    if (this.#budget.members.delete(this)) this.#budget.count -= this.#byId.size + this.#expired.size;
  }

  /** Returns the producers that have an open transaction, the oldest first. */
  inTransaction(): Producer[] {
    return [...this.#inTransaction];
  }

  /** Throws a retriable error if a producer that the log does not know has to wait for room. */
  expectRoom({ producerId, attributes }: BatchHeader, nowMs: number): void {
    if (!this.#budget.admits((attributes & Attribute.transactional) !== 0, nowMs)) {
      const cause = `the broker holds ${maxProducers()} or more that have written in the last ${RETRY_WINDOW_MS} ms`;
      const advice = 'Reuse producers, or give the broker a larger heap with --max-old-space-size.';
      throw new ApiError(
        ErrorCode.NOT_ENOUGH_REPLICAS,
        `Producer ${producerId} has to wait, since ${cause}. ${advice}`,
      );
    }
    if (producerId <= this.#maxShedId && nowMs < this.#shedUntilMs) {
      const cause = 'it may have been forgotten for lack of memory, and its batch may be a retry';
      throw new ApiError(ErrorCode.NOT_ENOUGH_REPLICAS, `Producer ${producerId} has to wait, since ${cause}.`);
    }
  }

  shed(producer: Producer): void {
    this.#delete(producer);
    if (producer.batches.length === 0) return;
    this.#maxShedId = Math.max(this.#maxShedId, producer.id);
    this.#shedUntilMs = Math.max(this.#shedUntilMs, producer.seenMs + RETRY_WINDOW_MS);
  }

  #delete({ id }: Producer): void {
    if ((this.#byId.delete(id) || this.#expired.delete(id)) && this.#budget.members.has(this)) this.#budget.count--;
  }

  all(): Producer[] {
    return [...this.#byId.values()];
  }

  held(): Producer[] {
    return [...this.#byId.values(), ...this.#expired.values()];
  }

  /** The producers of which a batch below `offset` is remembered, each with no later one and no transaction. */
  before(offset: number): Producer[] {
    return this.all().flatMap((producer) => {
      const batches = producer.batches.filter(({ lastOffset }) => lastOffset < offset);
      return batches.length > 0 ? { ...producer, batches, transactionFirstOffset: -1 } : [];
    });
  }

  /** Takes over another replica's producers where they have later batches. Returns whether there were any. */
  adopt(producers: readonly Producer[], nowMs: number): boolean {
    const lastOffsetOf = ({ batches }: Producer): number => batches.at(-1)?.lastOffset ?? -1;
    const later = producers.filter((other) => {
      const own = this.#byId.get(other.id) ?? this.#expired.get(other.id);
      return !own || (own.epoch <= other.epoch && lastOffsetOf(own) < lastOffsetOf(other));
    });
    for (const { id, epoch, lastTimestamp, batches, storedSequences } of later) {
      const header = { producerId: id, producerEpoch: epoch, maxTimestamp: lastTimestamp };
      Object.assign(this.#advance(header, Math.min(lastTimestamp, nowMs)), { batches, storedSequences });
    }
    return later.length > 0;
  }

  /** Forgets what the producers with ids below `limitId` have done before `offset`, but for an open transaction. */
  forgetBefore(offset: number, limitId: number): void {
    for (const producer of this.held()) {
      if (producer.id >= limitId) continue;
      producer.batches = producer.batches.filter(({ lastOffset }) => lastOffset >= offset);
      producer.coordinatorEpoch = -1;
      if (producer.batches.length === 0 && producer.transactionFirstOffset < 0) this.#delete(producer);
    }
  }

  get(id: number): Producer | undefined {
    return this.#byId.get(id);
  }

  /**
   * Returns the original if a client's batch repeats one, and undefined if it is next in sequence. Otherwise it throws.
   */
  check(header: BatchHeader): ProducerBatch | undefined {
    if (header.producerId < 0) return undefined;
    const producer = this.#byId.get(header.producerId);
    if (!producer) return originalOf(header, this.#expired.get(header.producerId));
    const { producerEpoch: epoch, baseSequence } = header;
    if (epoch < producer.epoch) {
      const message = `Producer ${producer.id} wrote under epoch ${epoch}, but has moved on to ${producer.epoch}`;
      throw new ApiError(ErrorCode.INVALID_PRODUCER_EPOCH, message);
    }
    const batches = epoch === producer.epoch ? producer.batches : [];
    const expected = nextSequenceAfter(batches);
    if (baseSequence !== expected) {
      const original = originalOf(header, producer);
      if (original) return original;
      const isEarlier = batches.length > 0 && liesBefore(header, expected);
      const message = `Producer ${producer.id} sent sequence ${baseSequence} where ${expected} was next`;
      throw new (isEarlier ? EarlierSequenceError : ApiError)(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, message);
    }
    if (producer.transactionFirstOffset >= 0 && !(header.attributes & Attribute.transactional)) {
      throw new ApiError(ErrorCode.INVALID_TXN_STATE, `Producer ${producer.id} wrote outside its open transaction`);
    }
    return undefined;
  }

  /** Applies the cursor's batch, which is in the log already. Returns the transaction that it aborts, if any. */
  replay(header: BatchHeader, cursor: { bytes(): Buffer }): AbortedTransaction | undefined {
    if (!(header.attributes & Attribute.control)) return void this.applyData(header);
    const marker = header.recordCount > 0 ? readMarker(cursor.bytes()) : undefined;
    return marker && this.applyMarker(header, marker);
  }

  /** A replay has no `nowMs`. */
  applyData(header: BatchHeader, nowMs?: number): void {
    if (header.producerId < 0) return;
    const producer = this.#advance(header, nowMs);
    if (header.baseSequence >= 0) {
      const { batches } = producer;
      const batch = producerBatchOf(header);
      const follows = batches.length > 0 && header.baseSequence === nextSequenceAfter(batches);
      const count = (follows ? producer.storedSequences : 0) + batch.offsetDelta + 1;
      producer.storedSequences = Math.min(count, MAX_SEQUENCES_BACK - 1);
      if (batches.length === REMEMBERED_BATCHES) batches.shift();
      batches.push(batch);
    }
    if (header.attributes & Attribute.transactional && producer.transactionFirstOffset < 0) {
      producer.transactionFirstOffset = header.baseOffset;
      this.#inTransaction.add(producer);
    }
  }

  /** Returns the transaction, if the marker aborts one. */
  applyMarker(header: BatchHeader, marker: Marker, nowMs?: number): AbortedTransaction | undefined {
    const aborted = marker.commits ? undefined : this.abortedBy(header);
    const producer = this.#advance(header, nowMs);
    const firstOffset = producer.transactionFirstOffset;
    producer.coordinatorEpoch = marker.coordinatorEpoch;
    producer.transactionFirstOffset = -1;
    if (this.#inTransaction.delete(producer)) this.#ending.push({ firstOffset, markerOffset: header.lastOffset });
    return aborted;
  }

  /** What an abort marker would end, if it were applied now. */
  abortedBy({ producerId, lastOffset: markerOffset }: BatchHeader): AbortedTransaction | undefined {
    const firstOffset = this.#byId.get(producerId)?.transactionFirstOffset ?? -1;
    if (firstOffset < 0) return undefined;
    const [oldest, second] = this.#inTransaction;
    const other = oldest?.id === producerId ? second : oldest;
    return {
      producerId,
      firstOffset,
      markerOffset,
      lastStableOffset: other?.transactionFirstOffset ?? markerOffset + 1,
    };
  }

  #advance(header: Pick<BatchHeader, 'producerId' | 'producerEpoch' | 'maxTimestamp'>, nowMs?: number): Producer {
    const { producerId: id, producerEpoch: epoch, maxTimestamp } = header;
    if (nowMs === undefined) this.#replayMs = Math.max(this.#replayMs, maxTimestamp);
    const seenMs = nowMs ?? this.#replayMs;
    let producer = this.#byId.get(id);
    if (!producer) {
      const expired = this.#expired.get(id);
      if (expired) this.#delete(expired);
      this.#budget.makeRoom();
      this.#budget.count++;
      producer = {
        id,
        epoch: expired?.epoch ?? epoch,
        batches: expired?.batches ?? [],
        storedSequences: expired?.storedSequences ?? 0,
        lastTimestamp: maxTimestamp,
        seenMs,
        coordinatorEpoch: -1,
        transactionFirstOffset: -1,
      };
      this.#byId.set(id, producer);
    }
    if (producer.epoch !== epoch) producer.batches = [];
    producer.epoch = epoch;
    producer.lastTimestamp = maxTimestamp;
    producer.seenMs = seenMs;
    return producer;
  }

  #firstOpenOffset(): number | undefined {
    return this.#inTransaction.size === 0
      ? undefined
      : this.#inTransaction.values().next().value?.transactionFirstOffset;
  }

  forgetEnded(highWatermark: number): void {
    if (this.#ending.length > 0) this.#ending = this.#ending.filter((ended) => ended.markerOffset >= highWatermark);
  }

  /** The first offset of the oldest transaction that a consumer may not yet see the end of; Infinity if none. */
  firstUnstableOffset(highWatermark: number): number {
    this.forgetEnded(highWatermark);
    let offset = this.#firstOpenOffset() ?? Infinity;
    for (const ended of this.#ending) offset = Math.min(offset, ended.firstOffset);
    return offset;
  }

  /** As in Kafka, age goes by record time. An open transaction keeps its producer. */
  expire(nowMs: number, expirationMs: number): void {
    for (const producer of this.#byId.values()) {
      if (producer.transactionFirstOffset >= 0 || nowMs - producer.lastTimestamp < expirationMs) continue;
      this.#byId.delete(producer.id);
      this.#expired.set(producer.id, producer);
    }
    for (const producer of this.#expired.values()) if (nowMs - producer.seenMs >= expirationMs) this.#delete(producer);
  }
}
