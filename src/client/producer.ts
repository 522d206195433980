import { KlammError } from '../platform/errors.ts';
import type { Timer } from '../platform/time/clock.ts';
import type { NewRecord } from '../record/build.ts';
import type { Codec } from '../record/header.ts';
import { partitionForKey } from '../record/partitioner.ts';
import { BatchBuilder, encodeRecord } from './batch-builder.ts';
import type { Cluster } from './cluster.ts';
import { type SendOptions, sendBatches } from './produce.ts';

const MAX_REQUEST_BYTES = 16 * 1024 * 1024;

export interface ProducerOptions extends SendOptions {
  topic: string;
  codec: Codec;
  batchBytes: number;
  bufferBytes: number;
  lingerMs: number;
  /** With it, a retry cannot write a batch twice. */
  identity: { producerId: number; producerEpoch: number } | undefined;
}

interface Queue {
  batches: BatchBuilder[];
  recordsBefore: number;
}

/** Writes to one topic. Each partition has one batch in flight, which keeps its order, and fills the next meanwhile. */
export class Producer {
  acknowledged = 0;
  readonly #cluster: Cluster;
  readonly #options: ProducerOptions;
  readonly #queues = new Map<number, Queue>();
  #heldBytes = 0;
  /** Records without a key stay with one partition for a batch's worth. */
  #keylessBytes = 0;
  readonly #firstKeyless = Math.floor(Math.random() * 2 ** 20);
  #sending: Promise<void> | undefined;
  #linger: Timer | undefined;
  readonly #failure = new AbortController();

  constructor(cluster: Cluster, options: ProducerOptions) {
    this.#cluster = cluster;
    this.#options = options;
  }

  /** Aborted, with the cause, at the first batch that fails. Nothing is sent after it. */
  get failure(): AbortSignal {
    return this.#failure.signal;
  }

  add(record: NewRecord, chosenPartition?: number): void {
    const encoded = encodeRecord(record);
    const partition = chosenPartition ?? this.#partitionFor(record.key, encoded.end);
    let queue = this.#queues.get(partition);
    if (!queue) {
      queue = { batches: [], recordsBefore: 0 };
      this.#queues.set(partition, queue);
    }
    let batch = queue.batches.at(-1);
    if (batch?.hasRoomFor(encoded, this.#options.batchBytes)) this.#heldBytes -= batch.sizeBytes;
    else {
      batch = new BatchBuilder();
      queue.batches.push(batch);
    }
    batch.add(encoded, record.timestamp);
    this.#heldBytes += batch.sizeBytes;
  }

  /** Starts sending what was added, and resolves once there is room for more. */
  async release(): Promise<void> {
    const { bufferBytes, batchBytes, lingerMs } = this.#options;
    if (this.#heldBytes >= bufferBytes) return this.flush();
    if (lingerMs === 0 || this.#heldBytes >= batchBytes) void this.#send();
    else this.#linger ??= this.#cluster.clock.after(lingerMs, () => void this.#send());
    this.failure.throwIfAborted();
  }

  async flush(): Promise<void> {
    do await this.#send();
    while (this.#heldBytes > 0 && !this.failure.aborted);
    this.failure.throwIfAborted();
  }

  #partitionFor(key: Buffer | null | undefined, sizeBytes: number): number {
    const { partitions = [] } = this.#cluster.topics.get(this.#options.topic) ?? {};
    if (partitions.length === 0) return 0;
    if (key) return partitionForKey(key, partitions.length);
    const turn = this.#firstKeyless + Math.floor(this.#keylessBytes / Math.max(1, this.#options.batchBytes));
    this.#keylessBytes += sizeBytes;
    return turn % partitions.length;
  }

  #send(): Promise<void> {
    this.#linger?.cancel();
    this.#linger = undefined;
    this.#sending ??= this.#drain().catch((error) => this.#failure.abort(error));
    return this.#sending;
  }

  async #drain(): Promise<void> {
    // `#sending` has to be set before this can clear it.
    await undefined;
    while (this.#heldBytes > 0) await this.#sendRound();
    this.#sending = undefined;
  }

  async #sendRound(): Promise<void> {
    const { topic, codec, identity } = this.#options;
    const round = [];
    let roundBytes = 0;
    for (const [partition, queue] of this.#queues) {
      const batch = roundBytes < MAX_REQUEST_BYTES ? queue.batches.shift() : undefined;
      if (!batch) continue;
      const bytes = batch.build(codec, identity && { ...identity, recordsBefore: queue.recordsBefore });
      round.push({ topic, partition, bytes, count: batch.count });
      queue.recordsBefore += batch.count;
      roundBytes += batch.sizeBytes;
    }
    let failure: KlammError | undefined;
    for (const [{ count }, outcome] of await sendBatches(this.#cluster, round, this.#options)) {
      if (outcome instanceof KlammError) failure ??= outcome;
      else this.acknowledged += count;
    }
    if (failure) throw failure;
    this.#heldBytes -= roundBytes;
  }
}
