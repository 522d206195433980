import { KlammError } from '../platform/errors.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { AbortedFilter } from '../record/aborted-filter.ts';
import { BatchCursor } from '../record/batch-cursor.ts';
import { type BatchHeader, hasValidChecksum } from '../record/header.ts';
import { describeConfigs, Resource, valueIn } from './admin.ts';
import { accepted, type Cluster, isRejection } from './cluster.ts';
import {
  askLeaders,
  byTopic,
  flatten,
  type Isolation,
  isolationLevelOf,
  nameOf,
  offsetsAt,
  Position,
  type TopicPartition,
} from './leaders.ts';

export const MAX_FETCH_BYTES = 16 * 1024 * 1024;
export const PARTITION_FETCH_BYTES = 1024 * 1024;

export type Fetched = Pick<
  ResponseBodyOf<typeof Fetch>['responses'][number]['partitions'][number],
  'errorCode' | 'lastStableOffset' | 'abortedTransactions' | 'records'
>;

const NOTHING: Fetched = { errorCode: 0, lastStableOffset: -1, abortedTransactions: null, records: null };

export interface ReadPosition extends TopicPartition {
  readonly offset: number;
}

export interface FetchOptions {
  isolation: Isolation;
  maxWaitMs?: number;
  maxBytes?: number;
  partitionMaxBytes?: number;
}

/** Sends one fetch to each leader. The first partition that has records gives a batch, however large. */
export function fetchFrom<P extends ReadPosition>(
  cluster: Cluster,
  positions: readonly P[],
  { isolation, maxWaitMs = 0, maxBytes = MAX_FETCH_BYTES, partitionMaxBytes = PARTITION_FETCH_BYTES }: FetchOptions,
): Promise<Map<P, Fetched | KlammError>> {
  return askLeaders<P, Fetched>(cluster, positions, {
    what: 'read',
    lane: 'data',
    async send(connection, own) {
      const topics = byTopic(own, ({ partition, offset }) => ({ partition, fetchOffset: offset, partitionMaxBytes }));
      const body = {
        maxWaitMs,
        minBytes: 1,
        maxBytes,
        isolationLevel: isolationLevelOf(isolation),
        topics: topics.map(({ name, partitions }) => ({ topic: name, partitions })),
      };
      const { responses } = accepted('read', await connection.call(Fetch, body, { heldMs: maxWaitMs }));
      // A broker that enforces a quota leaves every partition out.
      if (responses.length === 0) return own.map(({ topic, partition }) => ({ topic, partition, ...NOTHING }));
      return flatten(responses.map(({ topic, partitions }) => ({ name: topic, partitions })));
    },
  });
}

export interface FetchedBatch {
  readonly header: BatchHeader;
  readonly bytes: Buffer;
  /** A marker, or part of an aborted transaction that the reader asked not to see. It only moves the position. */
  readonly isHidden: boolean;
}

/** The whole batches of a response, checked. The first may begin before the offset that was asked for. */
export function* batchesIn(
  partition: TopicPartition,
  { records, abortedTransactions }: Fetched,
): Generator<FetchedBatch> {
  if (!records) return;
  const cursor = BatchCursor.over(records);
  const aborted = new AbortedFilter(abortedTransactions ?? []);
  const corrupt = (): KlammError => {
    const where = `${nameOf(partition)}: the batch at offset ${records.readBigInt64BE(cursor.position)}`;
    const advice = "Run `klamm verify` on the broker's directory.";
    return new KlammError('KLAMM_CORRUPT_BATCH', `${where} is damaged. ${advice}`);
  };
  for (let header = cursor.next(); header; header = cursor.next()) {
    const bytes = cursor.bytes();
    if (!hasValidChecksum(bytes)) throw corrupt();
    yield { header, bytes, isHidden: aborted.hides(header, cursor) };
  }
  if (cursor.isMalformed) throw corrupt();
}

const EMPTY_RESPONSES_FOR_A_GAP = 3;

/**
 * Lets a read that must reach an end offset get past a gap. The cleaner of an older Kafka can remove a log's last
 * records and leave no batch in their place, and a fetch there gives nothing, for ever.
 */
export class GapWatch {
  readonly #cluster: Cluster;
  #emptyResponses = 0;
  #emptySinceMs = 0;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** Takes the responses of each fetch, and gives the positions that have nothing left before their end. */
  async check<P extends ReadPosition & { endOffset: number }>(responses: readonly [P, Fetched][]): Promise<P[]> {
    const [first] = responses;
    if (!first || responses.some(([, { records }]) => records?.length)) {
      this.#emptyResponses = 0;
      return [];
    }
    const { clock, config } = this.#cluster;
    if (++this.#emptyResponses === 1) this.#emptySinceMs = clock.monotonicMs();
    if (this.#emptyResponses < EMPTY_RESPONSES_FOR_A_GAP) return [];
    const ended: P[] = [];
    for (const [position, { lastStableOffset }] of responses) {
      // A slow read from a remote tier also gives nothing, and must not be taken for a gap.
      if (lastStableOffset >= position.endOffset && (await this.#isCompacted(position.topic))) ended.push(position);
    }
    if (ended.length > 0 || clock.monotonicMs() - this.#emptySinceMs < config.apiTimeoutMs) return ended;
    const message = `${nameOf(first[0])} gives no records at offset ${first[0].offset}, though its log goes on.`;
    throw new KlammError('KLAMM_STALLED', `${message} Check the broker's log, and try again.`);
  }

  async #isCompacted(topic: string): Promise<boolean> {
    const configs = await describeConfigs(this.#cluster, Resource.topic, topic);
    const isTiered = valueIn(configs, 'remote.storage.enable') === 'true';
    return !isTiered && (valueIn(configs, 'cleanup.policy')?.includes('compact') ?? false);
  }
}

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
type OnDeleted = (partition: TopicPartition, fromOffset: number, toOffset: number) => void;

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
