import assert from 'node:assert/strict';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { CODECS, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { type BrokerRequests, produceBody, type Settings } from '../support/broker-requests.ts';
import type { SeededRandom } from '../support/random.ts';
import { splitBatches } from '../support/wire-batches.ts';

const KEYS = 200;
const IN_FLIGHT = 5;
const OUT_OF_ORDER = 45;

const keyAt = (offset: number) => `${offset % KEYS}`;
const valueAt = (offset: number) => `${offset};`.repeat(offset % 50 === 0 ? 2000 : 10);

/** One idempotent producer on a topic of its own. Each record follows from its offset, so any can be checked. */
export class Ledger {
  readonly topic: string;
  acknowledgedOffset = 0;
  readonly #settings: Settings;
  readonly #random: SeededRandom;
  #producerId = -1;
  #sentOffset = 0;
  #checkedOffset = 0;
  #unanswered: { bytes: Buffer; baseOffset: number; endOffset: number }[] = [];

  constructor(topic: string, settings: Settings, random: SeededRandom) {
    this.topic = topic;
    this.#settings = settings;
    this.#random = random;
  }

  async create(broker: BrokerRequests): Promise<void> {
    await broker.createTopic(this.topic, this.#settings);
    this.#producerId = await broker.newProducerId();
  }

  /** Sends what was unanswered again, and then new batches, until the connection breaks. */
  async write(client: OutboundConnection, onAcknowledged: () => void): Promise<never> {
    for (let resent = this.#unanswered.length; ; resent = 0) {
      while (this.#unanswered.length < IN_FLIGHT) this.#unanswered.push(this.#nextBatch());
      const responses = this.#unanswered.map(({ bytes }) => client.send(Produce, 9, produceBody(this.topic, bytes)));
      for (const response of responses) response.catch(() => {});
      for (const [index, response] of responses.entries()) {
        const { errorCode, baseOffset } = (await response).responses[0].partitionResponses[0];
        const batch = this.#unanswered.shift();
        // As in Kafka, a snapshot remembers only a producer's last batch. `check` finds out if this one is missing.
        const isForgotten = errorCode === OUT_OF_ORDER && index < resent - 1;
        if (!isForgotten) assert.deepEqual([this.topic, errorCode, baseOffset], [this.topic, 0, batch.baseOffset]);
        this.acknowledgedOffset = batch.endOffset;
        onAcknowledged();
      }
    }
  }

  #nextBatch() {
    const baseOffset = this.#sentOffset;
    const records = Array.from({ length: this.#random.pick([1, 5, 40, 200]) }, (_, at) => ({
      key: Buffer.from(keyAt(baseOffset + at)),
      value: Buffer.from(valueAt(baseOffset + at)),
      timestamp: Date.now(),
    }));
    this.#sentOffset += records.length;
    const codec = this.#random.chance(0.2) ? this.#random.pick(CODECS) : 'none';
    const bytes = buildBatch(records, {
      codec,
      producerId: this.#producerId,
      producerEpoch: 0,
      baseSequence: baseOffset,
    });
    return { bytes, baseOffset, endOffset: this.#sentOffset };
  }

  /** Reads what is new since the last check, or everything. */
  async check(broker: BrokerRequests, extent: 'new' | 'all'): Promise<void> {
    const { topic } = this;
    const endOffset = await broker.endOffset(topic);
    assert(endOffset >= this.acknowledgedOffset, `${topic} ends at ${endOffset}, before ${this.acknowledgedOffset}`);
    assert(endOffset <= this.#sentOffset, `${topic} ends at ${endOffset}, beyond all that was sent`);
    const compacts = this.#settings['cleanup.policy'] === 'compact';
    let next = extent === 'all' ? 0 : Math.max(0, this.#checkedOffset - KEYS);
    for (let offset = next; offset < endOffset; ) {
      const { errorCode, records } = await broker.fetch(topic, offset);
      if (errorCode !== 0) {
        const startOffset = await broker.startOffset(topic);
        const hasExpired = 'retention.bytes' in this.#settings && offset < startOffset && startOffset < endOffset;
        assert(hasExpired, `a fetch of ${topic} at ${offset} gave error ${errorCode}`);
        next = offset = startOffset;
        continue;
      }
      const batches = splitBatches(records);
      assert(batches.length > 0 && batches.every(hasValidChecksum), `${topic} is torn at ${offset}`);
      for (const record of batches.flatMap(readRecords).filter((each) => each.offset >= offset)) {
        const isInPlace =
          record.offset === next || (compacts && record.offset > next && record.offset <= endOffset - KEYS);
        assert(isInPlace, `${topic} has offset ${record.offset} where ${next} should be`);
        const isRight = `${record.key}` === keyAt(record.offset) && `${record.value}` === valueAt(record.offset);
        assert(isRight, `${topic} has another record at offset ${record.offset}`);
        next = record.offset + 1;
      }
      offset = readHeader(batches.at(-1), 0).lastOffset + 1;
    }
    assert.equal(next, endOffset, `${topic} lacks its last records`);
    this.#checkedOffset = endOffset;
  }
}
