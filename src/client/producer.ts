import { KlammError } from '../platform/errors.ts';
import type { Timer } from '../platform/time/clock.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { InitProducerId } from '../protocol/messages/init-producer-id.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { BatchBuilder, type BatchFields, encodeRecord, type NewRecord } from '../record/build.ts';
import type { Codec } from '../record/header.ts';
import { partitionForKey } from '../record/partitioner.ts';
import { Sink } from '../record/sink.ts';
import { type ConfigEntry, valueIn } from './admin.ts';
import { ask, type Cluster, type ResponseStatus } from './cluster.ts';
import { askLeaders, byTopic, type TopicPartition } from './leaders.ts';

const SEQUENCE_LIMIT = 2 ** 31;
const MAX_BATCH_BYTES = 1024 * 1024;
/** This leaves room for a codec that makes a batch larger, as every codec does with random bytes. */
const COMPRESSION_MARGIN = 0.9;

type ProducerIdentity = { producerId: number; producerEpoch: number };

export interface OutgoingBatch extends TopicPartition {
  readonly bytes: Buffer;
}

export interface SendOptions {
  acks: number;
  maxRetries: number;
}

/** Returns how large a batch may grow before compression, by its topic's configs. */
export function batchLimitOf(configs: readonly ConfigEntry[]): number {
  const limits = ['max.message.bytes', 'segment.bytes'].map((name) => Number(valueIn(configs, name) ?? Infinity));
  return Math.floor(COMPRESSION_MARGIN * Math.min(MAX_BATCH_BYTES, ...limits));
}

/** Returns the fields of a producer's batch that follows so many of its records in the partition. */
export function sequenced({ producerId, producerEpoch }: ProducerIdentity, recordsBefore: number): BatchFields {
  return { producerId, producerEpoch, baseSequence: recordsBefore % SEQUENCE_LIMIT };
}

export function newProducer(cluster: Cluster): Promise<ProducerIdentity> {
  const body = { transactionalId: null, transactionTimeoutMs: cluster.config.requestTimeoutMs };
  return cluster.onAny(ask('get a producer id', InitProducerId, body));
}

/** There may be at most one batch for each partition. With `acks=0` every batch counts as written. */
export function sendBatches<B extends OutgoingBatch>(
  cluster: Cluster,
  batches: readonly B[],
  { acks, maxRetries }: SendOptions,
): Promise<Map<B, (ResponseStatus & { baseOffset: number }) | KlammError>> {
  return askLeaders(cluster, batches, {
    what: 'write to',
    lane: 'data',
    maxRetries,
    async send(connection, own) {
      const topics = byTopic(own, ({ partition, bytes }) => ({ index: partition, records: bytes }));
      const topicData = topics.map(({ name, partitions }) => ({ name, partitionData: partitions }));
      const body = { acks, timeoutMs: cluster.config.requestTimeoutMs, topicData };
      if (acks === 0) {
        await connection.post(Produce, connection.requireVersion(Produce), body);
        // Responses come in order, so this one shows that the broker has read the records.
        await connection.send(ApiVersions, 0, {});
        return own.map(({ topic, partition }) => ({ topic, partition, errorCode: 0, baseOffset: -1 }));
      }
      return (await connection.call(Produce, body)).responses.flatMap(({ name, partitionResponses }) =>
        partitionResponses.map(({ index, errorCode, errorMessage, recordErrors, baseOffset }) => ({
          topic: name,
          partition: index,
          errorCode,
          errorMessage: recordErrors[0]?.batchIndexErrorMessage ?? errorMessage,
          baseOffset,
        })),
      );
    },
  });
}

const MAX_REQUEST_BYTES = 16 * 1024 * 1024;

export interface ProducerOptions extends SendOptions {
  topic: string;
  codec: Codec;
  batchBytes: number;
  bufferBytes: number;
  lingerMs: number;
  /** With a producer id, a retry cannot write a batch twice. */
  identity: ProducerIdentity | undefined;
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
  readonly #scratch = new Sink(Buffer.alloc(0));
  #heldBytes = 0;
  /** Records without a key stay with one partition for a batch's worth. */
  #keylessBytes = 0;
  readonly #firstKeyless: number;
  #sending: Promise<void> | undefined;
  #linger: Timer | undefined;
  readonly #failure = new AbortController();

  constructor(cluster: Cluster, options: ProducerOptions) {
    this.#cluster = cluster;
    this.#options = options;
    this.#firstKeyless = cluster.random.below(2 ** 20);
  }

  /** This signal is aborted, with the cause, at the first batch that fails. Nothing is sent after that batch. */
  get failure(): AbortSignal {
    return this.#failure.signal;
  }

  add(record: NewRecord, chosenPartition?: number): void {
    const encoded = encodeRecord(record, this.#scratch);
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
      const bytes = batch.build({ codec, ...(identity && sequenced(identity, queue.recordsBefore)) });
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
