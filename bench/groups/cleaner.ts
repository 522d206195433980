import type { Codec } from '../../src/record/header.ts';
import type { Group, Line } from '../line.ts';
import { type KeyedShape, withKeyedLog } from '../load/keyed-log.ts';
import { produceTimesMs } from '../load/steady.ts';
import { PROMPT_DELETES, withTopic } from '../topics.ts';
import { formatCount, formatSize, GB, MB, percentile } from '../units.ts';
import { costOf, peakMemoryMb, resetPeakMemory } from '../usage.ts';

const KEYS = 1_000_000;
/** Kafka's default. */
const BUFFER_BYTES = 128 << 20;
const PROMPT_CLEANER = { 'log.cleaner.backoff.ms': 100 };

/** Five records to a key, of 200 bytes each. */
function gigabyte(scale: number, codec: Codec): KeyedShape {
  const keyCount = Math.round(KEYS * scale);
  return { keyCount, recordCount: 5 * keyCount, valueBytes: 192, codec };
}

function speedLine(name: string, codec: Codec): Line {
  return {
    name,
    async measure(broker, scale) {
      const shape = gigabyte(scale, codec);
      const { seconds, cpuSeconds } = await withKeyedLog(broker, shape, (clean) => costOf(broker, clean));
      const title = `Compact ${formatSize(GB * scale)} with ${formatCount(shape.keyCount)} keys, ${name}`;
      return [
        { title, unit: 's', value: seconds },
        { title, unit: 'broker CPU s', value: cpuSeconds },
      ];
    },
  };
}

const latencyLine: Line = {
  name: 'latency',
  async measure(broker, scale) {
    const timesMs = await withTopic(broker, {}, (topic) =>
      withKeyedLog(broker, gigabyte(scale, 'none'), (clean) => produceTimesMs(broker, topic, clean)),
    );
    return [50, 99].map((percent) => ({
      title: `Produce during cleaning, p${percent}`,
      unit: 'ms',
      value: percentile(timesMs, percent),
    }));
  },
};

const bufferBytesAt = (scale: number) => Math.round(BUFFER_BYTES * scale);

/** Ten times the keys do not fit the buffer, so they take several passes. */
const memoryLine: Line = {
  name: 'memory',
  ownBroker: (scale) => ({
    ...PROMPT_DELETES,
    ...PROMPT_CLEANER,
    'log.cleaner.dedupe.buffer.size': bufferBytesAt(scale),
  }),
  runs: 1,
  async measure(broker, scale) {
    const peakWith = async (keyCount: number) => {
      const shape: KeyedShape = { keyCount, recordCount: 1.1 * keyCount, valueBytes: 8, codec: 'none' };
      const value = await withKeyedLog(broker, shape, async (clean) => {
        resetPeakMemory(broker);
        await clean();
        return peakMemoryMb(broker);
      });
      return { title: `Peak memory while cleaning ${formatCount(keyCount)} keys`, unit: 'MB', value };
    };
    const few = await peakWith(Math.round(KEYS * scale));
    const many = await peakWith(Math.round(10 * KEYS * scale));
    const growth = {
      title: 'Memory growth with ten times the keys',
      unit: `% of the ${formatSize(bufferBytesAt(scale))} buffer`,
      value: (100 * (many.value - few.value) * MB) / bufferBytesAt(scale),
    };
    return [few, many, growth];
  },
};

export const cleaner: Group = {
  name: 'cleaner',
  settings: PROMPT_CLEANER,
  lines: [speedLine('plain', 'none'), speedLine('lz4', 'lz4'), latencyLine, memoryLine],
};
