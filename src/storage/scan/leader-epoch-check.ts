// A batch's leader epoch is outside its checksum, so only the log's epoch history and the neighbouring batches can show
// that it is wrong. Where several batches in a row differ from the history, the history is at fault.
import { type BatchHeader, MAGIC } from '../../record/header.ts';
import { EpochHistory, type EpochStart } from '../format/epochs.ts';
import type { OffsetSpan } from '../format/segment-list.ts';

/** A cause begins like this if nothing else is wrong with the batch. */
export const WRONG_EPOCH = 'the batch has leader epoch';

/** What the check needs to know of the walk that it is a part of. */
interface Walk {
  readonly bounds: { readonly endOffset: number };
  readonly derived: { readonly epochs: EpochHistory } | undefined;
  followingHeader(header: BatchHeader): BatchHeader | undefined;
}

export class LeaderEpochCheck {
  /** The batches that alone differ from an open log's history, but are not certain to be corrupt. */
  readonly suspects: OffsetSpan[] = [];
  readonly #walk: Walk;
  readonly #live: EpochHistory | undefined;
  #previous: BatchHeader | undefined;
  #slot = -1;
  #differingCount = 0;

  /** `live` is an open log's history. The checkpoint stands in for it, but may lag, and so yields no suspects. */
  constructor(walk: Walk, live: readonly EpochStart[] | undefined) {
    this.#walk = walk;
    this.#live = live && new EpochHistory([...live]);
  }

  /** Takes each batch in order, and returns why it is corrupt if it is. */
  check(header: BatchHeader): string | undefined {
    const fault = header.leaderEpoch === this.#previous?.leaderEpoch ? undefined : this.#faultOf(header);
    if (fault) return fault;
    this.#previous = header;
    if (this.#live) this.#noteSuspect(header, this.#live.entries);
    return undefined;
  }

  /** The next batch is no neighbour of the last one. */
  restart(): void {
    this.#previous = undefined;
  }

  /** A follower stops at an epoch that its leader has not reached, so an epoch that is out of order is corruption. */
  #faultOf(header: BatchHeader): string | undefined {
    const { leaderEpoch, baseOffset, magic } = header;
    const { bounds, derived } = this.#walk;
    if (leaderEpoch === -1 || magic !== MAGIC || !derived) return undefined;
    const [previous, next] = [this.#previous, this.#walk.followingHeader(header)];
    const hasFallen = leaderEpoch < (previous?.leaderEpoch ?? 0);
    // The history can be behind an unflushed tail in any way, as after a truncation.
    if (next ? !hasFallen && leaderEpoch <= next.leaderEpoch : bounds.endOffset === Infinity) return undefined;

    const epochs = this.#live ?? derived.epochs;
    const listed = epochs.epochAt(baseOffset);
    // With no batch after this one, only a later entry shows that the history is not merely behind.
    const nextEpoch = next?.leaderEpoch ?? epochs.entries.find(({ startOffset }) => startOffset > baseOffset)?.epoch;
    if (listed < 0 || listed === leaderEpoch || nextEpoch === undefined) return undefined;
    const neighbours = [previous, next].filter((each) => each !== undefined);
    const agree = neighbours.every((each) => each.leaderEpoch === epochs.epochAt(each.baseOffset));
    // Where a new node has begun the epochs again, the history gives 0 for batches that rightly have more.
    const isCertain = listed > 0 || (previous !== undefined && next?.leaderEpoch === 0);
    if (!agree || !isCertain || !(hasFallen || leaderEpoch > nextEpoch)) return undefined;
    return `${WRONG_EPOCH} ${leaderEpoch}, where the log has ${listed}`;
  }

  #noteSuspect({ baseOffset, lastOffset, leaderEpoch, magic }: BatchHeader, entries: readonly EpochStart[]): void {
    while ((entries[this.#slot + 1]?.startOffset ?? Infinity) <= baseOffset) this.#slot++;
    const differs = this.#slot >= 0 && magic === MAGIC && entries[this.#slot]?.epoch !== leaderEpoch;
    this.#differingCount = differs ? this.#differingCount + 1 : 0;
    if (this.#differingCount === 1) this.suspects.push({ baseOffset, endOffset: lastOffset + 1 });
    else if (this.#differingCount === 2) this.suspects.pop();
  }
}
