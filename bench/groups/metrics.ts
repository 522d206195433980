import assert from 'node:assert/strict';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { metricsUrlOf } from '../../test/support/jmx-exporter.ts';
import type { Group } from '../line.ts';
import { formatCount } from '../units.ts';
import { secondsOf } from '../usage.ts';

const TOPICS = 10;
const PARTITIONS_PER_TOPIC = 1000;

const prepared = new WeakMap<BrokerProcess, { url: string; partitionCount: number }>();

/** Kafka is scraped through the JMX exporter. */
export const metrics: Group = {
  name: 'metrics',
  lines: [
    {
      name: 'scrape',
      async prepare(broker, scale) {
        const count = Math.ceil(PARTITIONS_PER_TOPIC * scale);
        for (let topic = 0; topic < TOPICS; topic++) await broker.createTopic(`topic-${topic}`, {}, count);
        prepared.set(broker, { url: await metricsUrlOf(broker), partitionCount: TOPICS * count });
      },
      async measure(broker) {
        const { url, partitionCount } = prepared.get(broker) ?? assert.fail('The broker is not prepared');
        let text = '';
        const value = await secondsOf(async () => {
          text = await (await fetch(url)).text();
        });
        assert.equal(text.match(/^kafka_log_log_size\{.*topic="topic-/gm)?.length, partitionCount);
        return [{ title: `Scrape of ${formatCount(partitionCount)} partitions`, unit: 's', value }];
      },
    },
  ],
};
