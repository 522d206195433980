import { createLogger } from '../../src/platform/logger.ts';
import type { Machine } from '../../src/platform/machine.ts';
import type { Network } from '../../src/platform/net/network.ts';
import type { MetadataStore } from '../../src/platform/stores/metadata-store.ts';
import type { ObjectStore } from '../../src/platform/stores/object-store.ts';
import { inlineRunner } from '../../src/platform/threads/jobs.ts';
import { localService } from '../../src/platform/threads/service.ts';
import { openStore } from '../../src/storage/remote/stores/open.ts';
import { ManualClock } from './manual-clock.ts';
import { MemoryDisk } from './memory-disk.ts';
import { MemoryNetwork } from './memory-network.ts';
import { seededRandom } from './random.ts';

/**
 * A machine in memory. `logged` collects what it was asked to log. Without a `network` it is alone on one of its own,
 * and without an `objectStore` it opens the store that its configs name, where `file:` means its own disk.
 */
export function testMachine({
  seed = 1,
  random = seededRandom(seed),
  clock = new ManualClock(),
  disk = new MemoryDisk(clock.wallMs),
  network = new MemoryNetwork(clock).host('localhost') as Network,
  metadataStore = undefined as MetadataStore | undefined,
  objectStore = undefined as ObjectStore | undefined,
} = {}) {
  const logged: { level: string; message: string }[] = [];
  const logger = createLogger((line) => logged.push(JSON.parse(line)), 'json');
  const machine = {
    disk,
    clock,
    random,
    logger,
    logged,
    workers: inlineRunner(disk, clock, 0),
    network,
    openMetadataStore: async () => metadataStore ?? Promise.reject(new Error('This machine has no metadataStore.')),
    openObjectStore: async (config) => objectStore ?? openStore(config, { disk, random }),
    startService: (_thread, open) => localService(open(machine)),
  } satisfies Machine & { logged: unknown };
  return machine;
}
