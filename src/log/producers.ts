import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Marker } from '../record/control.ts';
import { Attribute, type BatchHeader } from '../record/header.ts';
import type { AbortedTransaction } from './txn-index.ts';

/** As many as a producer may have in flight. */
const REMEMBERED_BATCHES = 5;
const SEQUENCE_SPAN = 2 ** 31;

export interface ProducerBatch {
  lastSequence: number;
  lastOffset: number;
  offsetDelta: number;
  timestamp: number;
}

export interface Producer {
  id: number;
  epoch: number;
  /** The latest data batches of this epoch, oldest first. */
  batches: ProducerBatch[];
  lastTimestamp: number;
  coordinatorEpoch: number;
  /** Of its open transaction, or -1. */
  transactionFirstOffset: number;
}

function lastSequenceOf(header: BatchHeader): number {
  return (header.baseSequence + header.lastOffset - header.baseOffset) % SEQUENCE_SPAN;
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
export class Producers {
  readonly #byId = new Map<number, Producer>();
  /** In order of their transactions' first offsets. */
  readonly #inTransaction = new Set<Producer>();
  /** Ended, by a marker that is not yet below the high watermark. */
  #ending: { firstOffset: number; markerOffset: number }[] = [];

  constructor(producers: readonly Producer[] = []) {
    for (const producer of producers.toSorted((a, b) => a.transactionFirstOffset - b.transactionFirstOffset)) {
      this.#byId.set(producer.id, producer);
      if (producer.transactionFirstOffset >= 0) this.#inTransaction.add(producer);
    }
  }

  all(): Producer[] {
    return [...this.#byId.values()];
  }

  get(id: number): Producer | undefined {
    return this.#byId.get(id);
  }

  /** The original if a client's batch repeats one, undefined if it is next in line; otherwise it throws. */
  check(header: BatchHeader): ProducerBatch | undefined {
    const producer = header.producerId < 0 ? undefined : this.#byId.get(header.producerId);
    if (!producer) return undefined;
    const { producerEpoch: epoch, baseSequence } = header;
    if (epoch < producer.epoch) {
      const message = `Producer ${producer.id} wrote under epoch ${epoch}, but has moved on to ${producer.epoch}`;
      throw new ApiError(ErrorCode.INVALID_PRODUCER_EPOCH, message);
    }
    const batches = epoch === producer.epoch ? producer.batches : [];
    const expected = ((batches.at(-1)?.lastSequence ?? -1) + 1) % SEQUENCE_SPAN;
    if (baseSequence !== expected) {
      const [lastSequence, offsetDelta] = [lastSequenceOf(header), header.lastOffset - header.baseOffset];
      const original = batches.find(
        (batch) => batch.lastSequence === lastSequence && batch.offsetDelta === offsetDelta,
      );
      if (original) return original;
      const message = `Producer ${producer.id} sent sequence ${baseSequence} where ${expected} was next`;
      throw new ApiError(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, message);
    }
    if (producer.transactionFirstOffset >= 0 && !(header.attributes & Attribute.transactional)) {
      throw new ApiError(ErrorCode.INVALID_TXN_STATE, `Producer ${producer.id} wrote outside its open transaction`);
    }
    return undefined;
  }

  applyData(header: BatchHeader): void {
    if (header.producerId < 0) return;
    const producer = this.#advance(header);
    if (header.baseSequence >= 0) {
      const { lastOffset, baseOffset, maxTimestamp: timestamp } = header;
      if (producer.batches.length === REMEMBERED_BATCHES) producer.batches.shift();
      producer.batches.push({
        lastSequence: lastSequenceOf(header),
        lastOffset,
        offsetDelta: lastOffset - baseOffset,
        timestamp,
      });
    }
    if (header.attributes & Attribute.transactional && producer.transactionFirstOffset < 0) {
      producer.transactionFirstOffset = header.baseOffset;
      this.#inTransaction.add(producer);
    }
  }

  /** Returns the transaction, if the marker aborts one. */
  applyMarker(header: BatchHeader, marker: Marker): AbortedTransaction | undefined {
    const aborted = marker.commits ? undefined : this.abortedBy(header);
    const producer = this.#advance(header);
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

  #advance({ producerId: id, producerEpoch: epoch, maxTimestamp }: BatchHeader): Producer {
    let producer = this.#byId.get(id);
    if (!producer) {
      producer = {
        id,
        epoch,
        batches: [],
        lastTimestamp: maxTimestamp,
        coordinatorEpoch: -1,
        transactionFirstOffset: -1,
      };
      this.#byId.set(id, producer);
    }
    if (producer.epoch !== epoch) producer.batches = [];
    producer.epoch = epoch;
    producer.lastTimestamp = maxTimestamp;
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

  /** Age goes by record time. An open transaction keeps its producer. */
  expire(nowMs: number, expirationMs: number): void {
    for (const producer of this.#byId.values()) {
      if (producer.transactionFirstOffset < 0 && nowMs - producer.lastTimestamp >= expirationMs)
        this.#byId.delete(producer.id);
    }
  }
}
