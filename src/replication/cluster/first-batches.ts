import { MAX_NAME_LENGTH } from '../../metadata/topic-names.ts';
import type { Clock } from '../../platform/clock.ts';
import { At, HEADER_BYTES, readHeader } from '../../record/header.ts';

const MAX_NOTES = 10_000;
/** Longer than a batch can be on its way behind the one before it. */
const NOTE_MS = 60_000;

/**
 * A log takes any sequence from a producer that it does not know. If a first batch is refused in passing, as by a
 * leader that has not heard of its election, the second could get in ahead of its retry, and shut that out for good.
 */
export class FirstBatches {
  readonly #clock: Clock;
  /** When each came, the oldest first. */
  readonly #seen = new Map<string, number>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** For every batch, before any check, and whether or not this broker knows the partition. */
  note(batch: Buffer | null, topic: string, index: number): void {
    if (!batch || batch.length < HEADER_BYTES || batch.readInt32BE(At.baseSequence) !== 0) return;
    const key = keyOf(batch, topic, index);
    this.#seen.delete(key);
    this.#seen.set(key, this.#clock.monotonicMs());
    if (this.#seen.size > MAX_NOTES) this.#seen.delete(this.#seen.keys().next().value as string);
  }

  /** Whether the first batch of this one's producer has come here lately. */
  hasSeen(batch: Buffer, topic: string, index: number): boolean {
    return this.#clock.monotonicMs() - (this.#seen.get(keyOf(batch, topic, index)) ?? -Infinity) < NOTE_MS;
  }
}

function keyOf(batch: Buffer, topic: string, index: number): string {
  const { producerId, producerEpoch } = readHeader(batch, 0);
  return `${producerId} ${producerEpoch} ${topic.slice(0, MAX_NAME_LENGTH)}-${index}`;
}
