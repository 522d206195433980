import type { Clock } from './clock.ts';
import type { Disk } from './disk.ts';
import type { JobRunner } from './jobs.ts';
import type { Logger } from './logger.ts';
import type { Random } from './random.ts';

/** All that storage takes from the world outside. Tests swap each part. */
export interface Machine {
  disk: Disk;
  clock: Clock;
  random: Random;
  logger: Logger;
  /** Runs jobs away from the event loop. Callers limit how many they start. */
  workers: JobRunner;
}
