import { MAX_NAME_LENGTH } from '../metadata/topic-names.ts';
import type { Clock } from '../platform/time/clock.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { readHeader } from '../record/header.ts';
import { isBehind } from '../storage/scan/producers.ts';

const MAX_FIRST_BATCHES = 10_000;
/** This is longer than a batch can be on its way behind the one before it. */
const KEEP_MS = 60_000;

/** The earliest batch that has come from a producer which the partition does not know. */
export interface FirstBatch {
  readonly key: string;
  readonly sequence: number;
  readonly atMs: number;
  /** An earlier batch may have gone unseen, since no other batch of the producer is on record here. */
  readonly isUnconfirmed: boolean;
}

/**
 * A log takes any sequence from a producer that it does not know. If a first batch is rejected with a retriable error,
 * or is on its way to a former leader, the second could get in ahead of its retry, and shut that out for good.
 */
export class FirstBatches {
  readonly #clock: Clock;
  /** The first batches that are not stored yet, the oldest first. */
  readonly #waiting = new Map<string, FirstBatch>();
  #droppedUntilMs = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** This sees each batch of an unknown producer before any check, even if this broker does not know the partition. */
  note(batch: Buffer, topic: string, index: number): FirstBatch {
    const { producerId, producerEpoch, baseSequence: sequence } = readHeader(batch, 0);
    const key = `${producerId} ${producerEpoch} ${topic.slice(0, MAX_NAME_LENGTH)}-${index}`;
    const atMs = this.#clock.monotonicMs();
    const known = this.#waiting.get(key);
    const isKnown = known !== undefined && atMs - known.atMs < KEEP_MS;
    if (isKnown && isBehind(known.sequence, sequence)) return known;
    const first = { key, sequence, atMs, isUnconfirmed: sequence > 0 && !(isKnown && known.sequence === sequence) };
    this.#waiting.delete(key);
    this.#waiting.set(key, first);
    if (this.#waiting.size > MAX_FIRST_BATCHES) {
      const oldest = this.#waiting.values().next().value as FirstBatch;
      this.#waiting.delete(oldest.key);
      this.#droppedUntilMs = oldest.atMs + KEEP_MS;
    }
    return first;
  }

  /** Throws a retriable error if an earlier batch may be on its way. A producer retries its earliest batch first. */
  expectConfirmed(first: FirstBatch, hasHadOtherLeader: boolean): void {
    if (!first.isUnconfirmed || !(hasHadOtherLeader || first.atMs < this.#droppedUntilMs)) return;
    const message = `An unknown producer began at sequence ${first.sequence}. Its retry will show whether that is its first.`;
    throw new ApiError(ErrorCode.NOT_ENOUGH_REPLICAS, message);
  }

  /** This is called once a batch of the producer is stored. */
  forget({ key }: FirstBatch): void {
    this.#waiting.delete(key);
  }
}
