// The entry point of the thread that talks to the remote store.

import { nodeDisk } from '../platform/disk/node-disk.ts';
import { systemRandom } from '../platform/random.ts';
import type { StoreConfig } from '../platform/stores/object-store.ts';
import { serveService } from '../platform/threads/serve-calls.ts';
import { systemClock } from '../platform/time/clock.ts';
import { remoteCalls } from '../storage/remote/io/remote-io.ts';
import type { StoreMachine } from '../storage/remote/io/store-client.ts';
import { openStore } from '../storage/remote/stores/open.ts';

const machine: StoreMachine = {
  disk: nodeDisk,
  clock: systemClock,
  random: systemRandom,
  openObjectStore: (config) => openStore(config, machine),
};

serveService((config: StoreConfig) => remoteCalls(config, machine));
