import type { ValueOf } from './records.ts';

export interface StoredOffset extends ValueOf<'offset'> {
  /** The offset of its record in __consumer_offsets. */
  recordOffset: number;
}

/** What a group has stored for one partition. */
export interface Slot {
  readonly topic: string;
  readonly partition: number;
  committed: StoredOffset | undefined;
  /** The offsets of open transactions, by producer id. The map is never empty. */
  pending: Map<number, StoredOffset> | undefined;
}

/**
 * A group's offsets. Of two commits, the one with the later record wins whenever its transaction ends, because
 * compaction keeps that record.
 */
export class GroupOffsets {
  readonly #byTopic = new Map<string, Map<number, Slot>>();

  get isEmpty(): boolean {
    return this.#byTopic.size === 0;
  }

  get topics(): Iterable<string> {
    return this.#byTopic.keys();
  }

  hasAnyOf(topics: ReadonlySet<string>): boolean {
    for (const topic of this.#byTopic.keys()) if (topics.has(topic)) return true;
    return false;
  }

  some(topic: string, test: (slot: Slot) => boolean): boolean {
    for (const slot of this.#byTopic.get(topic)?.values() ?? []) if (test(slot)) return true;
    return false;
  }

  get(topic: string, partition: number): Slot | undefined {
    return this.#byTopic.get(topic)?.get(partition);
  }

  slotsOf(topic: string): Slot[] {
    return [...(this.#byTopic.get(topic)?.values() ?? [])];
  }

  slots(): Slot[] {
    return [...this.topics].flatMap((topic) => this.slotsOf(topic));
  }

  /** With a producer's id, the offset waits for `endTransaction`. A caller that has the slot saves a search. */
  put(topic: string, partition: number, offset: StoredOffset, producerId: number | undefined, known?: Slot): Slot {
    const slot = known ?? this.get(topic, partition) ?? this.#add(topic, partition);
    if (producerId === undefined) slot.committed = offset;
    else slot.pending = (slot.pending ?? new Map()).set(producerId, offset);
    return slot;
  }

  #add(topic: string, partition: number): Slot {
    const slot = { topic, partition, committed: undefined, pending: undefined };
    this.#byTopic.set(topic, (this.#byTopic.get(topic) ?? new Map<number, Slot>()).set(partition, slot));
    return slot;
  }

  /** This also deletes the offsets of open transactions. */
  delete(topic: string, partition: number): void {
    const slots = this.#byTopic.get(topic);
    if (slots?.delete(partition) && slots.size === 0) this.#byTopic.delete(topic);
  }

  endTransaction(slot: Slot, producerId: number, commits: boolean): void {
    const offset = slot.pending?.get(producerId);
    if (!offset || this.get(slot.topic, slot.partition) !== slot) return;
    slot.pending?.delete(producerId);
    if (slot.pending?.size === 0) slot.pending = undefined;
    if (commits && offset.recordOffset > (slot.committed?.recordOffset ?? -1)) slot.committed = offset;
    if (!slot.committed && !slot.pending) this.delete(slot.topic, slot.partition);
  }
}
