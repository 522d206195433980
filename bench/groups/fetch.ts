import type { Group, Line } from '../line.ts';
import { fetchLoad } from '../load/fetch.ts';
import { fillTopic } from '../load/produce.ts';
import { flushDisk } from '../topics.ts';
import { GB } from '../units.ts';
import { throughputFigures } from '../usage.ts';

const TOPIC = 'stored';
const SECONDS = 2;
/** One batch of 16 KB of values, with its framing. */
const ONE_BATCH_BYTES = 18_000;

function line(name: string, size: string, maxBytes: number): Line {
  return {
    name,
    async measure(broker, scale) {
      const { bytes, cost } = await fetchLoad(broker, TOPIC, { maxBytes, seconds: SECONDS * scale });
      return throughputFigures(`Fetch ${size} at a time`, bytes, cost);
    },
  };
}

export const fetch: Group = {
  name: 'fetch',
  async prepare(broker, scale) {
    await fillTopic(broker, TOPIC, GB * scale);
    await flushDisk(broker);
  },
  lines: [line('1mb', '1 MB', 1 << 20), line('16kb', '16 KB', ONE_BATCH_BYTES)],
};
