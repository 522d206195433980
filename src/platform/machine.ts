import type { Disk } from './disk/disk.ts';
import type { Logger } from './logger.ts';
import type { Network } from './net/network.ts';
import type { Random } from './random.ts';
import type { EtcdConfig, MetadataStore } from './stores/metadata-store.ts';
import type { ObjectStore, StoreConfig } from './stores/object-store.ts';
import type { JobRunner } from './threads/jobs.ts';
import type { Calls, Service, ServiceThreadOptions } from './threads/service.ts';
import type { Clock } from './time/clock.ts';

/** All that a broker takes from the world outside. Tests swap each part, and the simulator swaps them all. */
export interface Machine {
  disk: Disk;
  clock: Clock;
  random: Random;
  logger: Logger;
  /** Runs jobs away from the event loop. Callers limit how many they start. */
  workers: JobRunner;
  network: Network;
  /** Gives a client of the cluster's etcd. It sends nothing yet. */
  openMetadataStore(config: EtcdConfig): Promise<MetadataStore>;
  /** Gives a client of the remote store. It sends nothing yet. */
  openObjectStore(config: StoreConfig): Promise<ObjectStore>;
  /** Runs calls that wait on the network. The real machine gives them a thread; one in memory runs `open` in place. */
  startService<C extends Calls>(thread: ServiceThreadOptions, open: (machine: Machine) => C): Service<C>;
}
