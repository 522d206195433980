// The entry point of the thread that talks to the remote store.
import type { StoreConfig } from '../config/remote-config.ts';
import { systemClock } from '../platform/clock.ts';
import { nodeDisk } from '../platform/node-disk.ts';
import { systemRandom } from '../platform/random.ts';
import { serveService } from '../platform/service-thread.ts';
import { remoteCalls } from '../tiering/io/remote-io.ts';

serveService((config: StoreConfig) =>
  remoteCalls(config, { disk: nodeDisk, clock: systemClock, random: systemRandom }),
);
