import { randomUUID } from 'node:crypto';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteRecords } from '../../src/protocol/messages/delete-records.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { until } from './until.ts';

export type Settings = Readonly<Record<string, string | number | boolean>>;

/** ListOffsets' special times. */
export const Time = { latest: -1, earliest: -2, maxTimestamp: -3 } as const;

const TOPIC_RESOURCE = 2;
const CLIENT_METRICS_RESOURCE = 16;
const TIMEOUT_MS = 120_000;

const entriesOf = (settings: Settings) =>
  Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));

function succeed(what: string, { errorCode, errorMessage }: { errorCode: number; errorMessage?: string | null }) {
  if (errorCode !== ErrorCode.NONE) throw new Error(`${what} gave error ${errorCode}: ${errorMessage}`);
}

export const produceBody = (name: string, records: Buffer | null, { partition = 0, acks = -1 } = {}) => ({
  acks,
  timeoutMs: TIMEOUT_MS,
  topicData: [{ name, partitionData: [{ index: partition, records }] }],
});

export const fetchBody = (
  topic: string,
  fetchOffset: number,
  { partition = 0, maxBytes = 1 << 20, maxWaitMs = 0, minBytes = 1, isolationLevel = 0 } = {},
) => ({
  maxWaitMs,
  minBytes,
  isolationLevel,
  topics: [{ topic, partitions: [{ partition, fetchOffset, partitionMaxBytes: maxBytes }] }],
});

/** The everyday requests. Those that give a partition's response leave its error code to the caller; the rest throw. */
export abstract class BrokerRequests {
  abstract readonly kind: 'klamm' | 'kafka';
  abstract readonly client: OutboundConnection;

  readonly send: OutboundConnection['send'] = (api, version, body) => this.client.send(api, version, body);

  /** Gives the topic's id, once every partition has its leader. */
  async createTopic(name: string, settings: Settings = {}, numPartitions = 1) {
    const { topics } = await this.send(CreateTopics, 7, {
      timeoutMs: TIMEOUT_MS,
      topics: [{ name, numPartitions, replicationFactor: 1, configs: entriesOf(settings) }],
    });
    succeed(`Creating ${name}`, topics[0]);
    await this.untilLeading(name, numPartitions);
    return topics[0].topicId;
  }

  async deleteTopic(name: string) {
    const { responses } = await this.send(DeleteTopics, 5, { topicNames: [name], timeoutMs: TIMEOUT_MS });
    succeed(`Deleting ${name}`, responses[0]);
  }

  /** Kafka answers before its partitions are ready, both when it has started and when it has created them. */
  async untilLeading(name: string, partitionCount = 1) {
    const partitions = Array.from({ length: partitionCount }, (_, index) => ({
      partitionIndex: index,
      timestamp: Time.latest,
    }));
    const areLed = async () => {
      const { topics } = await this.send(ListOffsets, 7, { replicaId: -1, topics: [{ name, partitions }] });
      return topics[0].partitions.every(({ errorCode }) => errorCode === ErrorCode.NONE);
    };
    await until(`the leaders of ${name}`, areLed, { timeoutMs: TIMEOUT_MS, everyMs: 5 + partitionCount / 10 });
  }

  /** Sets a topic's configs, and resolves once they are in force. */
  async configure(topic: string, settings: Settings) {
    await this.#alter(TOPIC_RESOURCE, topic, settings);
    await this.catchUp();
  }

  configsOf(topic: string) {
    return this.#describe(TOPIC_RESOURCE, topic);
  }

  /**
   * Waits until the changes acknowledged so far are in force, as they are at once in Klamm. Kafka applies them in
   * rounds, and describes a round before it has finished it: so this waits for a change in a later round.
   */
  async catchUp() {
    if (this.kind === 'klamm') return;
    const name = randomUUID();
    for (const value of ['1000', '2000']) {
      await this.#alter(CLIENT_METRICS_RESOURCE, name, { 'interval.ms': value });
      const isApplied = async () => (await this.#describe(CLIENT_METRICS_RESOURCE, name))['interval.ms'] === value;
      await until('Kafka to apply its metadata', isApplied, { everyMs: 2 });
    }
  }

  async #alter(resourceType: number, resourceName: string, settings: Settings) {
    const resources = [{ resourceType, resourceName, configs: entriesOf(settings) }];
    succeed(`Configuring ${resourceName}`, (await this.send(IncrementalAlterConfigs, 1, { resources })).responses[0]);
  }

  async #describe(resourceType: number, resourceName: string) {
    const resources = [{ resourceType, resourceName, configurationKeys: null }];
    const { results } = await this.send(DescribeConfigs, 4, { resources });
    succeed(`Describing ${resourceName}`, results[0]);
    return Object.fromEntries(results[0].configs.map(({ name, value }) => [name, value]));
  }

  /** Kafka rejects until it has its first block of ids. */
  async newProducerId() {
    const { producerId } = await until('a producer id', async () => {
      const response = await this.send(InitProducerId, 4, { transactionalId: null, transactionTimeoutMs: TIMEOUT_MS });
      return response.errorCode === ErrorCode.NONE && response;
    });
    return producerId;
  }

  async produce(topic: string, batch: Buffer | null, { version = 9, partition = 0, acks = -1 } = {}) {
    const { responses } = await this.send(Produce, version, produceBody(topic, batch, { partition, acks }));
    return responses[0].partitionResponses[0];
  }

  /** Produces a batch that has to be accepted, and gives its offset. */
  async append(topic: string, batch: Buffer, partition = 0) {
    const response = await this.produce(topic, batch, { partition });
    succeed(`Producing to ${topic}`, response);
    return response.baseOffset;
  }

  async fetch(...args: Parameters<typeof fetchBody>) {
    const { responses } = await this.send(Fetch, 12, fetchBody(...args));
    return responses[0].partitions[0];
  }

  async listOffset(name: string, timestamp: number, { version = 7, partition = 0, isolationLevel = 0 } = {}) {
    const topics = [{ name, partitions: [{ partitionIndex: partition, timestamp }] }];
    return (await this.send(ListOffsets, version, { replicaId: -1, isolationLevel, topics })).topics[0].partitions[0];
  }

  async startOffset(topic: string, partition = 0) {
    const response = await this.listOffset(topic, Time.earliest, { partition });
    succeed(`Asking for the start of ${topic}`, response);
    return response.offset;
  }

  async endOffset(topic: string, partition = 0) {
    const response = await this.listOffset(topic, Time.latest, { partition });
    succeed(`Asking for the end of ${topic}`, response);
    return response.offset;
  }

  async deleteRecords(name: string, offset: number, { version = 2, partition = 0 } = {}) {
    const topics = [{ name, partitions: [{ partitionIndex: partition, offset }] }];
    return (await this.send(DeleteRecords, version, { topics, timeoutMs: TIMEOUT_MS })).topics[0].partitions[0];
  }
}
