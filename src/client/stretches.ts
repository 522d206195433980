import { KlammError } from '../platform/errors.ts';
import type { Cluster } from './cluster.ts';
import { batchesIn, type Fetched, type FetchedBatch, fetchFrom, MAX_FETCH_BYTES } from './fetch.ts';
import { GapWatch } from './gaps.ts';
import { nameOf, type TopicPartition } from './leaders.ts';
import { offsetsAt, Position } from './offsets.ts';
import { isRejection } from './rejection.ts';

/** Records are known to be there, so this wait is only for a broker that has to get them from afar. */
const MAX_WAIT_MS = 500;
const MIN_PARTITION_BYTES = 16 * 1024;
const MAX_PARTITION_BYTES = 4 * 1024 * 1024;

/** A partition's committed records up to a fixed end, which is at or below its last stable offset. */
export interface Stretch extends TopicPartition {
  /** Records below it are not part of the stretch, though a batch may hold them. It rises if they are deleted. */
  startOffset: number;
  /** The next to fetch. */
  offset: number;
  readonly endOffset: number;
  /** Fetched and not yet taken, the next one last. They may reach over both ends of the stretch. */
  batches: FetchedBatch[];
}

/** Told of offsets that were deleted before they could be read. */
export type OnDeleted = (partition: TopicPartition, fromOffset: number, toOffset: number) => void;

export class StretchReader {
  readonly #cluster: Cluster;
  readonly #onDeleted: OnDeleted;
  readonly #gaps: GapWatch;

  constructor(cluster: Cluster, onDeleted: OnDeleted) {
    this.#cluster = cluster;
    this.#onDeleted = onDeleted;
    this.#gaps = new GapWatch(cluster);
  }

  /** Fetches until `needy` has a batch or has ended. Those of `all` that have run dry are filled on the way. */
  async fill(needy: Stretch, all: readonly Stretch[] = [needy]): Promise<void> {
    const isDry = ({ batches, offset, endOffset }: Stretch): boolean => batches.length === 0 && offset < endOffset;
    const shareBytes = Math.floor(MAX_FETCH_BYTES / all.length);
    const partitionMaxBytes = Math.min(Math.max(shareBytes, MIN_PARTITION_BYTES), MAX_PARTITION_BYTES);
    while (isDry(needy)) {
      const dry = [needy, ...all.filter((stretch) => stretch !== needy && isDry(stretch))];
      const options = { isolation: 'read_committed', maxWaitMs: MAX_WAIT_MS, partitionMaxBytes } as const;
      const responses: [Stretch, Fetched][] = [];
      for (const [stretch, outcome] of await fetchFrom(this.#cluster, dry, options)) {
        if (!(outcome instanceof KlammError)) responses.push([stretch, outcome]);
        else if (isRejection(outcome, 'OFFSET_OUT_OF_RANGE')) await this.#passDeleted(stretch);
        else throw outcome;
      }
      for (const [stretch, response] of responses) {
        // A copy, so that a partition which waits its turn does not keep the whole response alive.
        const records = response.records && dry.length > 1 ? Buffer.from(response.records) : response.records;
        const batches = [...batchesIn(stretch, { ...response, records })].reverse();
        stretch.offset = Math.max(stretch.offset, (batches[0]?.header.lastOffset ?? -1) + 1);
        stretch.batches = batches.filter(({ isHidden }) => !isHidden);
      }
      for (const stretch of await this.#gaps.check(responses)) stretch.offset = stretch.endOffset;
    }
  }

  async #passDeleted(stretch: Stretch): Promise<void> {
    const [startOffset = 0] = await offsetsAt(this.#cluster, [stretch], Position.earliest);
    if (startOffset <= stretch.offset) {
      const message = `The log of ${nameOf(stretch)} now ends before offset ${stretch.offset}: it was cut or made anew.`;
      throw new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', `${message} Start again from the beginning.`);
    }
    this.#onDeleted(stretch, stretch.offset, Math.min(startOffset, stretch.endOffset));
    stretch.offset = stretch.startOffset = startOffset;
  }
}
