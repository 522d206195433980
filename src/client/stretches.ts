import { KlammError } from '../platform/errors.ts';
import type { Cluster } from './cluster.ts';
import { batchesIn, type Fetched, type FetchedBatch, fetchFrom, GapWatch, MAX_FETCH_BYTES } from './fetch.ts';
import { nameOf, type TopicPartition } from './leaders.ts';
import { offsetsAt, Position } from './offsets.ts';
import { isRejection } from './rejection.ts';

/** Records are known to be there, so this wait is only for a broker that has to read them from remote storage. */
const MAX_WAIT_MS = 500;
const MIN_PARTITION_BYTES = 16 * 1024;
const MAX_PARTITION_BYTES = 4 * 1024 * 1024;

/** A partition's committed records up to a fixed end, which is at or below its last stable offset. */
export interface Stretch extends TopicPartition {
  /** Records below this offset are left out, though a batch may hold them. It rises if records are deleted. */
  startOffset: number;
  /** The next offset to fetch. */
  offset: number;
  readonly endOffset: number;
  /** The batches that are fetched and not yet taken, with the next one last. They may reach past both ends. */
  batches: FetchedBatch[];
}

/** This is called for offsets that were deleted before they could be read. */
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

  /** Fetches until `needy` has a batch or has ended. The others in `all` that have no batch left are filled too. */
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
        // The records are copied, so that a partition which waits its turn does not keep the whole response alive.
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
      const message = `The log of ${nameOf(stretch)} now ends before offset ${stretch.offset}: it was truncated or created again.`;
      throw new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', `${message} Start again from the beginning.`);
    }
    this.#onDeleted(stretch, stretch.offset, Math.min(startOffset, stretch.endOffset));
    stretch.offset = stretch.startOffset = startOffset;
  }
}
