import type { Disk } from './disk/disk.ts';
import type { Logger } from './logger.ts';
import type { Random } from './random.ts';
import type { JobRunner } from './threads/jobs.ts';
import type { Clock } from './time/clock.ts';

/** All that storage takes from the world outside. Tests swap each part. */
export interface Machine {
  disk: Disk;
  clock: Clock;
  random: Random;
  logger: Logger;
  /** Runs jobs away from the event loop. Callers limit how many they start. */
  workers: JobRunner;
}
