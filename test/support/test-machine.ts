import { createLogger } from '../../src/platform/logger.ts';
import { inlineRunner } from '../../src/platform/threads/jobs.ts';
import { ManualClock } from './manual-clock.ts';
import { MemoryDisk } from './memory-disk.ts';
import { seededRandom } from './random.ts';

/** A machine in memory. `logged` collects what it was asked to log. */
export function testMachine({
  seed = 1,
  random = seededRandom(seed),
  clock = new ManualClock(),
  disk = new MemoryDisk(clock.wallMs),
} = {}) {
  const logged: { level: string; message: string }[] = [];
  const logger = createLogger((line) => logged.push(JSON.parse(line)), 'json');
  return { disk, clock, random, logger, logged, workers: inlineRunner(disk, clock, 0) };
}
