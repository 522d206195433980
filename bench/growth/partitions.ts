import assert from 'node:assert/strict';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { seededRandom } from '../../test/support/random.ts';
import { eventBatch } from '../load/events.ts';
import type { Dimension } from './dimension.ts';
import { timing, topicOperations } from './operations.ts';

const PER_TOPIC = 25;

export const partitions: Dimension = {
  name: 'partitions',
  usualCount: 500,
  async start(broker, scale) {
    const random = seededRandom(1);
    const batch = eventBatch(1, 100);
    const topics: string[] = [];

    async function add(index: number) {
      if (index % PER_TOPIC > 0) return;
      const topic = `topic-${index}`;
      await broker.createTopic(topic, {}, PER_TOPIC);
      await Promise.all(Array.from({ length: PER_TOPIC }, (_, partition) => broker.append(topic, batch, partition)));
      topics.push(topic);
    }

    async function fetch() {
      const options = { partition: random.below(PER_TOPIC), maxBytes: batch.length };
      assert.equal((await broker.fetch(random.pick(topics), 0, options)).records?.length, batch.length);
    }

    async function describe() {
      const response = await broker.send(Metadata, 12, { topics: [{ name: random.pick(topics) }] });
      assert.equal(response.topics[0].partitions.length, PER_TOPIC);
    }

    return timing(broker, scale, add, [
      { title: 'Produce to any', run: () => broker.append(random.pick(topics), batch, random.below(PER_TOPIC)) },
      { title: 'Fetch from any', run: fetch },
      { title: "Ask for a topic's metadata", run: describe, calls: 1000 },
      ...topicOperations(broker),
    ]);
  },
};
