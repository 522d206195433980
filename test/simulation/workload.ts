import assert from 'node:assert/strict';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { buildBatch } from '../../src/record/build.ts';
import { CODECS } from '../../src/record/header.ts';
import type { SeededRandom } from '../support/random.ts';
import type { MemoryBroker } from './memory-broker.ts';
import { type ModelProducer, PartitionModel, type TopicSettings } from './partition-model.ts';

/** The values that each topic config is drawn from. */
export type Choices = Record<string, readonly (string | number | boolean)[]>;

export interface TopicModel {
  partitions: PartitionModel[];
  /** Two while a change is unanswered. The last is the wanted one. */
  settings: TopicSettings[];
  /** A crash may leave an unanswered creation or deletion done or undone. */
  isInDoubt: boolean;
}

const MAX_PRODUCERS = 2;
const REMEMBERED_BATCHES = 5;

/** The clients: each request goes to the broker and to the model, and its response is checked. */
export class Workload {
  readonly topics = new Map<string, TopicModel>();
  readonly #random: SeededRandom;
  readonly #choices: Choices;
  readonly #keyCount: number;
  #valueCount = 0;

  constructor(random: SeededRandom, choices: Choices) {
    this.#random = random;
    this.#choices = choices;
    this.#keyCount = random.pick([3, 10, 40]);
  }

  get partitions(): PartitionModel[] {
    return [...this.topics.values()].flatMap(({ partitions }) => partitions);
  }

  /** Must be called before and after each change of the time or the configs. */
  allow(nowMs: number): void {
    for (const { partitions, settings } of this.topics.values()) {
      for (const partition of partitions) for (const each of settings) partition.allow(each, nowMs);
    }
  }

  #drawConfigs(): TopicSettings {
    return Object.fromEntries(Object.entries(this.#choices).map(([name, values]) => [name, this.#random.pick(values)]));
  }

  async createTopic(broker: MemoryBroker, name: string): Promise<void> {
    const partitions = Array.from({ length: this.#random.pick([1, 1, 2]) }, (_, at) => new PartitionModel(name, at));
    const topic = { partitions, settings: [this.#drawConfigs()], isInDoubt: true };
    this.topics.set(name, topic);
    await broker.createTopic(name, topic.settings[0], partitions.length);
    topic.isInDoubt = false;
  }

  async deleteTopic(broker: MemoryBroker, name: string): Promise<void> {
    this.topics.get(name).isInDoubt = true;
    await broker.deleteTopic(name);
    this.topics.delete(name);
  }

  /** With no `changes`, it draws some. */
  async configure(broker: MemoryBroker, name: string, changes?: TopicSettings): Promise<void> {
    const topic = this.topics.get(name);
    const drawn = Object.entries(this.#drawConfigs()).filter(() => this.#random.chance(0.3));
    const wanted = { ...topic.settings.at(-1), ...(changes ?? Object.fromEntries(drawn)) };
    topic.settings.push(wanted);
    this.allow(broker.machine.clock.wallMs());
    await broker.configure(name, wanted);
    this.allow(broker.machine.clock.wallMs());
    topic.settings = [wanted];
  }

  async deleteRecords(broker: MemoryBroker, model: PartitionModel): Promise<void> {
    const { topic, index: partition, endOffset } = model;
    const offset = this.#random.pick([model.deletableOffset, endOffset, this.#random.below(endOffset + 1)]);
    const settings = this.topics.get(topic).settings.at(-1);
    if (settings['cleanup.policy'] === 'compact' || offset > endOffset) return;
    model.deletableOffset = Math.max(model.deletableOffset, offset);
    const { errorCode, lowWatermark } = await broker.deleteRecords(topic, offset, { partition });
    assert(errorCode === 0 && lowWatermark >= offset, `DeleteRecords(${offset}) gave error ${errorCode}`);
    model.deletedOffset = Math.max(model.deletedOffset, lowWatermark);
  }

  /** Several requests in a row, with no wait for their responses. A pause between two ends a run. */
  async produce(broker: MemoryBroker, model: PartitionModel, count = this.#random.pick([1, 2, 6])): Promise<void> {
    const random = this.#random;
    const { controller } = broker.node.broker;
    if (model.producers.length < MAX_PRODUCERS)
      model.producers.push({ id: await controller.nextProducerId(), batches: [] });
    const responses: Promise<void>[] = [];
    for (let sent = 0; sent < count; sent++) {
      const producer = random.chance(0.6) ? random.pick(model.producers) : undefined;
      const isRetry = producer?.batches.length && random.chance(0.3);
      const response = isRetry ? this.#retry(broker, model, producer) : this.#send(broker, model, producer);
      // Its failure is reported below, after the pause.
      response.catch(() => {});
      responses.push(response);
      if (random.chance(0.2)) await broker.machine.clock.sleep(random.below(4));
    }
    await Promise.all(responses);
  }

  async #send(broker: MemoryBroker, model: PartitionModel, producer: ModelProducer | undefined): Promise<void> {
    const random = this.#random;
    const nowMs = broker.machine.clock.wallMs();
    const records = Array.from({ length: random.pick([1, 1, 2, 5]) }, () => ({
      key: `k${random.below(this.#keyCount)}`,
      value: random.chance(0.2) ? null : `v${this.#valueCount++}`.padEnd(random.below(40), '.'),
      timestamp: nowMs + (random.chance(0.3) ? random.below(4000) - 3000 : 0),
    }));
    const baseSequence = producer?.batches.at(-1)?.nextSequence ?? 0;
    const bytes = buildBatch(
      records.map(({ key, value, timestamp }) => ({
        key: Buffer.from(key),
        value: value && Buffer.from(value),
        timestamp,
      })),
      {
        codec: random.chance(0.3) ? random.pick(CODECS) : 'none',
        ...(producer && { producerId: producer.id, producerEpoch: 0, baseSequence }),
      },
    );
    const [baseOffset, endOffset] = [model.endOffset, model.endOffset + records.length];
    const sizeBytes = Math.ceil(bytes.length / records.length);
    model.records.push(...records.map((record, at) => ({ ...record, offset: baseOffset + at, sizeBytes })));
    model.endOffset = endOffset;
    producer?.batches.push({ bytes, baseOffset, endOffset, nextSequence: baseSequence + records.length });
    const [settings] = this.topics.get(model.topic).settings;
    model.allow(settings, nowMs);

    const response = await broker.produce(model.topic, bytes, { partition: model.index });
    const what = `a write for offset ${baseOffset} gave offset ${response.baseOffset} and error ${response.errorCode}`;
    assert(response.errorCode === 0 && response.baseOffset === baseOffset, what);
    model.acknowledgedOffset = Math.max(model.acknowledgedOffset, endOffset);
    const isSynced = settings['flush.messages'] === 1 || !settings['klamm.write.caching'];
    if (isSynced) model.flushedOffset = Math.max(model.flushedOffset, endOffset);
  }

  /** A snapshot remembers only the last batch, so an earlier one may be rejected. Neither may be stored again. */
  async #retry(broker: MemoryBroker, model: PartitionModel, { batches }: ModelProducer): Promise<void> {
    const batch = this.#random.pick([batches.at(-1), this.#random.pick(batches.slice(-REMEMBERED_BATCHES))]);
    if (batch.mayLackSnapshot && batch.baseOffset < model.firstKeptOffset) return;
    const isLast = batch === batches.at(-1);
    const { errorCode, baseOffset } = await broker.produce(model.topic, batch.bytes, { partition: model.index });
    if (!isLast && errorCode === ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER) return;
    const what = `a retry of offset ${batch.baseOffset} gave offset ${baseOffset} and error ${errorCode}`;
    assert(errorCode === 0 && baseOffset === batch.baseOffset, what);
  }
}
