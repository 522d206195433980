import { type KeyedShape, withKeyedLog } from '../load/keyed-log.ts';
import { costOf, peakMemoryMb, resetPeakMemory } from '../usage.ts';
import type { Dimension } from './dimension.ts';

const RECORDS_PER_KEY = 1.1;

/** Ten times the usual count still fits the cleaner's default buffer. Beyond that, `cleaner:memory` takes over. */
export const keys: Dimension = {
  name: 'keys',
  usualCount: 400_000,
  settings: { 'log.cleaner.backoff.ms': 10 },
  async start(broker, scale) {
    function measureAt(keyCount: number) {
      const shape: KeyedShape = { keyCount, recordCount: RECORDS_PER_KEY * keyCount, valueBytes: 8, codec: 'none' };
      return withKeyedLog(broker, shape, async (clean) => {
        resetPeakMemory(broker);
        const { seconds, cpuSeconds } = await costOf(broker, clean);
        const timing = { wallUs: (1e6 * seconds) / keyCount, cpuUs: (1e6 * cpuSeconds) / keyCount };
        return { timings: new Map([['Compact, for each key', timing]]), memoryMb: peakMemoryMb(broker) };
      });
    }

    // The first pass starts the worker and compiles its code.
    await measureAt(Math.ceil(keys.usualCount * scale));
    return measureAt;
  },
};
