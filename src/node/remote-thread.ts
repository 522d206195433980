// The entry point of the thread that talks to the remote store.
import type { StoreConfig } from '../config/remote-config.ts';
import { nodeDisk } from '../platform/disk/node-disk.ts';
import { systemRandom } from '../platform/random.ts';
import { serveService } from '../platform/threads/service-thread.ts';
import { systemClock } from '../platform/time/clock.ts';
import { remoteCalls } from '../storage/remote/io/remote-io.ts';

serveService((config: StoreConfig) =>
  remoteCalls(config, { disk: nodeDisk, clock: systemClock, random: systemRandom }),
);
