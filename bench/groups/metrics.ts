import assert from 'node:assert/strict';
import { metricsUrlOf } from '../../test/support/jmx-exporter.ts';
import type { Group } from '../line.ts';
import { formatCount } from '../units.ts';
import { secondsOf } from '../usage.ts';

const TOPICS = 10;
const PARTITIONS_PER_TOPIC = 1000;
const SCRAPES = 3;

/** Kafka is scraped through the JMX exporter. */
export const metrics: Group = {
  name: 'metrics',
  lines: [
    {
      name: 'scrape',
      ownBroker: () => ({}),
      runs: 1,
      async measure(broker, scale) {
        const count = Math.ceil(PARTITIONS_PER_TOPIC * scale);
        for (let topic = 0; topic < TOPICS; topic++) await broker.createTopic(`topic-${topic}`, {}, count);
        const url = await metricsUrlOf(broker);
        const seconds: number[] = [];
        for (let done = 0; done < SCRAPES; done++) {
          let text = '';
          const scrape = async () => {
            text = await (await fetch(url)).text();
          };
          seconds.push(await secondsOf(scrape));
          assert.equal(text.match(/^kafka_log_log_size\{.*topic="topic-/gm)?.length, TOPICS * count);
        }
        const title = `Scrape of ${formatCount(TOPICS * count)} partitions, best of ${SCRAPES}`;
        return [{ title, unit: 's', value: Math.min(...seconds) }];
      },
    },
  ],
};
