import { KlammError } from '../platform/errors.ts';
import type { Timer } from '../platform/time/clock.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { InitProducerId } from '../protocol/messages/init-producer-id.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { appendBatch, type NewRecord, withCodec } from '../record/build.ts';
import type { RecordCursor } from '../record/cursor.ts';
import { type Codec, HEADER_BYTES, NO_TIMESTAMP } from '../record/header.ts';
import { partitionForKey } from '../record/partitioner.ts';
import { Sink, varintBytes } from '../record/sink.ts';
import { type ConfigEntry, valueIn } from './admin.ts';
import type { Cluster } from './cluster.ts';
import { askLeaders, byTopic, type TopicPartition } from './leaders.ts';
import { accepted, type ResponseStatus } from './rejection.ts';

const FIRST_BUFFER_BYTES = 128;
/** A record's length, attributes, deltas and key length take at most this much. */
const MAX_FRAMING_BYTES = 26;
const SEQUENCE_LIMIT = 2 ** 31;

export interface Sequencing {
  producerId: number;
  producerEpoch: number;
  /** How many records this producer has written to the partition before. */
  recordsBefore: number;
}

/** A record's key, and all that follows it, as they lie in a batch. A `RecordCursor` fits this type. */
export type EncodedRecord = Pick<RecordCursor, 'bytes' | 'keyAt' | 'keyBytes' | 'end'>;

const scratch = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));

/** The result is valid only until the next call. */
function encodeRecord({ key, value, headers = [] }: Omit<NewRecord, 'timestamp'>): EncodedRecord {
  const sized = (bytes: Buffer | null | undefined): void => {
    scratch.varint(bytes ? bytes.length : -1);
    if (bytes) scratch.append(bytes);
  };
  scratch.at = 0;
  if (key) scratch.append(key);
  sized(value);
  scratch.varint(headers.length);
  for (const header of headers) {
    sized(Buffer.from(header.name));
    sized(header.value);
  }
  return { bytes: scratch.bytes, keyAt: 0, keyBytes: key ? key.length : -1, end: scratch.at };
}

/** One batch that grows record by record. */
export class BatchBuilder {
  count = 0;
  readonly #plain = new Sink(Buffer.allocUnsafe(FIRST_BUFFER_BYTES));
  #baseTimestamp = NO_TIMESTAMP;
  #maxTimestamp = NO_TIMESTAMP;

  /** The size before compression. */
  get sizeBytes(): number {
    return HEADER_BYTES + this.#plain.at;
  }

  /** An empty batch takes any record. */
  hasRoomFor({ keyAt, end }: EncodedRecord, limitBytes: number): boolean {
    return this.count === 0 || this.sizeBytes + MAX_FRAMING_BYTES + end - keyAt <= limitBytes;
  }

  add({ bytes, keyAt, keyBytes, end }: EncodedRecord, timestamp: number): void {
    if (this.count === 0) this.#baseTimestamp = timestamp;
    this.#maxTimestamp = Math.max(this.#maxTimestamp, timestamp);
    const [plain, delta] = [this.#plain, timestamp - this.#baseTimestamp];
    plain.varint(1 + varintBytes(delta) + varintBytes(this.count) + varintBytes(keyBytes) + end - keyAt);
    plain.varint(0);
    plain.varint(delta);
    plain.varint(this.count++);
    plain.varint(keyBytes);
    plain.append(bytes, keyAt, end);
  }

  build(codec: Codec, sequencing?: Sequencing): Buffer {
    const header = {
      baseOffset: 0,
      lastOffset: this.count - 1,
      leaderEpoch: -1,
      attributes: withCodec(0, codec),
      baseTimestamp: this.#baseTimestamp,
      maxTimestamp: this.#maxTimestamp,
      producerId: sequencing?.producerId ?? -1,
      producerEpoch: sequencing?.producerEpoch ?? -1,
      baseSequence: sequencing ? sequencing.recordsBefore % SEQUENCE_LIMIT : -1,
      recordCount: this.count,
    };
    return appendBatch(new Sink(Buffer.allocUnsafe(this.sizeBytes)), header, this.#plain.written());
  }
}

const MAX_BATCH_BYTES = 1024 * 1024;
/** This leaves room for a codec that makes a batch larger, as every codec does with random bytes. */
const COMPRESSION_MARGIN = 0.9;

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

export function newProducer(cluster: Cluster): Promise<{ producerId: number; producerEpoch: number }> {
  const body = { transactionalId: null, transactionTimeoutMs: cluster.config.requestTimeoutMs };
  return cluster.onAny(async (connection) =>
    accepted('get a producer id', await connection.call(InitProducerId, body)),
  );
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
