import { availableParallelism } from 'node:os';
import { nodeDisk } from '../platform/disk/node-disk.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import { nodeNetwork } from '../platform/net/node-network.ts';
import { systemRandom } from '../platform/random.ts';
import { threadService } from '../platform/threads/service.ts';
import { WorkerPool } from '../platform/threads/worker-pool.ts';
import { systemClock } from '../platform/time/clock.ts';
import { checkJob } from '../record/check-job.ts';

/** Clients decide how many batches there are to check, so the cores bound those. */
const MAX_CHECKING_THREADS = 4;
/** Configs decide how many other jobs run, up to this. */
const MAX_THREADS_PER_JOB = 32;
const WORKER_IDLE_MS = 2000;

/** The real machine. Its workers are `worker.cjs` beside the bundle, so it runs only from a build. */
export function createMachine(logger: Logger): Machine {
  const checkingThreads = Math.min(MAX_CHECKING_THREADS, availableParallelism());
  const workers = new WorkerPool({
    entry: new URL('./worker.cjs', import.meta.url),
    threadsFor: (name) => (name === checkJob.name ? checkingThreads : MAX_THREADS_PER_JOB),
    idleMs: WORKER_IDLE_MS,
  });
  const machine: Machine = {
    disk: nodeDisk,
    clock: systemClock,
    random: systemRandom,
    logger,
    workers,
    network: { ...nodeNetwork, threads: { entry: new URL('./network-thread.cjs', import.meta.url) } },
    // The stores' clients are large, so they load only for a broker that uses them.
    openMetadataStore: async (config) =>
      new (await import('../metadata/etcd/etcd-store.ts')).EtcdStore(config, systemClock),
    openObjectStore: async (config) => (await import('../storage/remote/stores/open.ts')).openStore(config, machine),
    startService: threadService,
  };
  return machine;
}
