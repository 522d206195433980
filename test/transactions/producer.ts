// A transactional producer and a `read_committed` consumer, one request at a time.
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AddPartitionsToTxn } from '../../src/protocol/messages/add-partitions-to-txn.ts';
import { DescribeProducers } from '../../src/protocol/messages/describe-producers.ts';
import { DescribeTransactions } from '../../src/protocol/messages/describe-transactions.ts';
import { EndTxn } from '../../src/protocol/messages/end-txn.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import type { BatchFields } from '../../src/record/build.ts';
import { readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute, readHeader } from '../../src/record/header.ts';
import { type BrokerRequests, produceBody, Time } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches, shorthandOf, splitBatches } from '../support/wire-batches.ts';

export type Protocol = 'older' | 'bumping';
export const PROTOCOLS: readonly Protocol[] = ['older', 'bumping'];

const RETRIABLE: readonly number[] = [
  ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
  ErrorCode.COORDINATOR_NOT_AVAILABLE,
  ErrorCode.NOT_COORDINATOR,
];

export class TransactionalProducer {
  readonly broker: BrokerRequests;
  readonly transactionalId: string;
  readonly bumps: boolean;
  producerId = -1;
  producerEpoch = -1;
  #sequences = new Map<string, number>();

  constructor(broker: BrokerRequests, transactionalId: string, protocol: Protocol) {
    this.broker = broker;
    this.transactionalId = transactionalId;
    this.bumps = protocol === 'bumping';
  }

  static async start(broker: BrokerRequests, transactionalId: string, protocol: Protocol, timeoutMs = 600_000) {
    const producer = new TransactionalProducer(broker, transactionalId, protocol);
    await broker.send(FindCoordinator, 4, { keyType: 1, coordinatorKeys: [transactionalId] });
    let response = await producer.init({ transactionTimeoutMs: timeoutMs });
    if (response.errorCode === ErrorCode.CONCURRENT_TRANSACTIONS)
      response = await producer.init({ transactionTimeoutMs: timeoutMs });
    if (response.errorCode !== 0) throw new Error(`InitProducerId gave error ${response.errorCode}`);
    return producer;
  }

  /** The same producer, talking to another broker or frozen as it is now. */
  copy(broker = this.broker) {
    const copy = new TransactionalProducer(broker, this.transactionalId, this.bumps ? 'bumping' : 'older');
    copy.#sequences = new Map(this.#sequences);
    return Object.assign(copy, this.identity);
  }

  get identity() {
    return { transactionalId: this.transactionalId, producerId: this.producerId, producerEpoch: this.producerEpoch };
  }

  /** Kafka answers before it has loaded a partition, or written its markers. Klamm has the request wait. */
  async settle() {
    if (this.broker.kind === 'klamm') return;
    await until(`${this.transactionalId} to settle`, async () => {
      const { errorCode, transactionState } = await this.#describe();
      return !RETRIABLE.includes(errorCode) && !transactionState.startsWith('Prepare');
    });
  }

  #become({ errorCode, producerId, producerEpoch }: { errorCode: number; producerId: number; producerEpoch: number }) {
    const isSameId = producerId === this.producerId;
    if (errorCode !== 0 || producerId < 0) return { errorCode, producerEpoch };
    Object.assign(this, { producerId, producerEpoch }).#sequences.clear();
    return { errorCode, producerEpoch, isSameId };
  }

  async init(fields = {}, version = 5) {
    const request = { transactionalId: this.transactionalId, transactionTimeoutMs: 600_000, ...fields };
    await this.settle();
    const response = await until('a producer id', async () => {
      const each = await this.broker.send(InitProducerId, version, request);
      return (this.broker.kind === 'klamm' || !RETRIABLE.includes(each.errorCode)) && each;
    });
    await this.settle();
    return this.#become(response);
  }

  /** As a client does after an error. */
  recover(version = 5) {
    return this.init(this.identity, version);
  }

  /** Gives each partition's error code. */
  async add(topics: Record<string, number[]>, version = 3) {
    const { resultsByTopicV3AndBelow: results } = await this.broker.send(AddPartitionsToTxn, version, {
      v3AndBelowTransactionalId: this.transactionalId,
      v3AndBelowProducerId: this.producerId,
      v3AndBelowProducerEpoch: this.producerEpoch,
      v3AndBelowTopics: Object.entries(topics).map(([name, partitions]) => ({ name, partitions })),
    });
    return Object.entries(topics).flatMap(([topic, partitions]) => {
      const responses = results.find(({ name }) => name === topic)?.resultsByPartition;
      return partitions.map((index) => responses?.find((each) => each.partitionIndex === index)?.partitionErrorCode);
    });
  }

  /** Produce alone. */
  async produce(topic: string, records: string, options: ProduceOptions = {}) {
    const { partition = 0, version = this.bumps ? 12 : 11, timestamp = Date.now(), ...fields } = options;
    const name = `${topic}-${partition}`;
    const baseSequence = fields.baseSequence ?? this.#sequences.get(name) ?? 0;
    const batch = batchOf(records, timestamp, {
      ...this.identity,
      attributes: Attribute.transactional,
      baseSequence,
      ...fields,
    });
    const request = { ...produceBody(topic, batch, { partition }), transactionalId: this.transactionalId };
    const [response] = (await this.broker.send(Produce, version, request)).responses[0].partitionResponses;
    if (response.errorCode === 0) this.#sequences.set(name, baseSequence + records.split(' ').length);
    return response;
  }

  /** Adds the partition first, if the protocol calls for that. */
  async write(topic: string, records: string, options: ProduceOptions = {}) {
    if (!this.bumps) await this.add({ [topic]: [options.partition ?? 0] });
    return this.produce(topic, records, options);
  }

  async end(how: 'commit' | 'abort', version = this.bumps ? 5 : 4) {
    const response = await this.broker.send(EndTxn, version, { ...this.identity, committed: how === 'commit' });
    await this.settle();
    return this.#become(response);
  }

  async #describe() {
    const transactionalIds = [this.transactionalId];
    return (await this.broker.send(DescribeTransactions, 0, { transactionalIds })).transactionStates[0];
  }

  /** Without the ids, which differ from broker to broker. */
  async describe() {
    const { transactionalId, producerId, topics, ...rest } = await this.#describe();
    return { ...rest, topics: topics.map(({ topic, partitions }) => ({ topic, partitions: partitions.toSorted() })) };
  }

  /** What a partition knows of this producer. */
  async stateIn(name: string, partition = 0) {
    const { topics } = await this.broker.send(DescribeProducers, 0, {
      topics: [{ name, partitionIndexes: [partition] }],
    });
    const found = topics[0].partitions[0].activeProducers.find(({ producerId }) => producerId === this.producerId);
    const { producerId, ...state } = found ?? {};
    return state;
  }
}

interface ProduceOptions extends BatchFields {
  partition?: number;
  version?: number;
  timestamp?: number;
}

export async function stableOffset(broker: BrokerRequests, topic: string, partition = 0) {
  return (await broker.listOffset(topic, Time.latest, { partition, isolationLevel: 1 })).offset;
}

/** The records that a `read_committed` consumer is given, in shorthand. */
export async function readCommitted(broker: BrokerRequests, topic: string, partition = 0, maxBytes = 1 << 20) {
  const words: string[] = [];
  for (let offset = await broker.startOffset(topic, partition); ; ) {
    const response = await broker.fetch(topic, offset, { partition, maxBytes, isolationLevel: 1 });
    if (response.errorCode !== 0) throw new Error(`A fetch of ${topic} at ${offset} gave error ${response.errorCode}`);
    const batches = splitBatches(response.records);
    if (batches.length === 0) return words.join(' ');
    const coming = (response.abortedTransactions ?? []).toSorted((a, b) => a.firstOffset - b.firstOffset);
    const aborting = new Set<number>();
    for (const batch of batches) {
      const { producerId, lastOffset, attributes } = readHeader(batch, 0);
      while (coming.length > 0 && coming[0].firstOffset <= lastOffset) aborting.add(coming.shift()?.producerId ?? -1);
      if (readMarker(batch)?.commits === false) aborting.delete(producerId);
      const isHidden =
        attributes & Attribute.control || (attributes & Attribute.transactional && aborting.has(producerId));
      if (!isHidden) words.push(...readRecords(batch).map(shorthandOf));
      offset = lastOffset + 1;
    }
  }
}

/** Every batch: its records, `3:commit/1` for a marker with its producer epoch, `3:-` if emptied, `!` for a horizon. */
export async function readBatches(broker: BrokerRequests, topic: string, partition = 0) {
  const words = (await fetchAllBatches(broker, topic, partition)).map((batch) => {
    const { baseOffset, producerEpoch, recordCount, attributes } = readHeader(batch, 0);
    const marker = readMarker(batch);
    const horizon = attributes & Attribute.deleteHorizon ? '!' : '';
    if (marker) return `${baseOffset}:${marker.commits ? 'commit' : 'abort'}/${producerEpoch}${horizon}`;
    return recordCount === 0 ? `${baseOffset}:-` : readRecords(batch).map(shorthandOf).join(' ');
  });
  return words.join(' ');
}
