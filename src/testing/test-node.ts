import { resolve } from 'node:path';
import { addressText } from '../config/hosts.ts';
import { resolveListeners } from '../config/listeners.ts';
import { staticLayers } from '../config/precedence.ts';
import { type HttpListener, type HttpOptions, listenForHttp } from '../http/listener.ts';
import type { Addresses } from '../library/broker.ts';
import { addressesOf } from '../library/embedded.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { createMachine } from '../node/machine.ts';
import { type RunningBroker, startBroker } from '../node/start-broker.ts';
import type { Disk, File } from '../platform/disk/disk.ts';
import { descriptorLimit, nodeDisk } from '../platform/disk/node-disk.ts';
import { assert } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import type { Address } from '../platform/net/network.ts';
import { inlineRunner } from '../platform/threads/jobs.ts';
import { systemClock } from '../platform/time/clock.ts';
import { API_TABLE } from '../server/api-table.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Faults } from './faults.ts';
import type { MemoryEtcd, MemoryStore } from './memory-etcd.ts';
import { BrokerProcess } from './process.ts';

/** Many brokers may share the process's descriptors. */
const MAX_DESCRIPTORS = 1024;

interface NodeParts {
  settings: Map<string, string>;
  logger: Logger;
  isTemporary: boolean;
  faults: Faults;
  /** A single node has none. */
  etcd: MemoryEtcd | undefined;
  mayReach(address: Address): boolean;
  /** Called at each start, before any client or background work meets the broker. */
  onLoaded(broker: BrokerContext): void;
}

/** Where a broker is. This stays the same through its restarts. */
export interface Whereabouts extends Addresses {
  id: number;
  directory: string;
}

/** One of a test's brokers, through its restarts. */
export class TestNode {
  readonly id: number;
  readonly settings: Map<string, string>;
  /** This outlasts the broker's runs. */
  readonly machine: Machine;
  /** The latest run's, even if that has ended. */
  lastBroker: BrokerContext | undefined;
  readonly #parts: NodeParts;
  #http: HttpListener | undefined;
  #run: { process: BrokerProcess; running: RunningBroker } | undefined;
  #store: MemoryStore | undefined;
  #whereabouts: Whereabouts | undefined;
  #ports: number[] = [];

  constructor(parts: NodeParts) {
    const { settings, faults, etcd } = parts;
    this.#parts = parts;
    this.id = Number(settings.get('node.id') ?? 1);
    this.settings = settings;
    const fullDisk = () => faults.fullDiskOf(this.lastBroker?.config.nodeId);
    const disk = testDisk(nodeDisk, { skipsSyncs: parts.isTemporary, fullDisk });
    this.machine = { ...createMachine(parts.logger), disk, workers: inlineRunner(disk, systemClock) };
    if (!etcd) return;
    this.machine.openMetadataStore = async () => {
      this.#store = etcd.connect();
      return this.#store;
    };
  }

  /** This is undefined while the broker is down. */
  get broker(): BrokerContext | undefined {
    return this.#run && this.lastBroker;
  }

  get whereabouts(): Whereabouts {
    assert(this.#whereabouts, 'the broker has started');
    return this.#whereabouts;
  }

  get isIsolated(): boolean {
    return this.#run !== undefined && this.#store?.isCutOff === true;
  }

  set isIsolated(isIsolated: boolean) {
    if (this.#store) this.#store.isCutOff = isIsolated;
  }

  /** The ports of one machine's brokers differ, so the host need not be compared. */
  isAt({ port }: Address): boolean {
    return this.#ports.includes(port);
  }

  cutLinks(): void {
    this.#run?.process.cutLinks();
  }

  /** The listener stays open while the broker is down, since the next start may be requested through it. */
  async listenForHttp(options: Pick<HttpOptions, 'httpRoutes' | 'standIn'>): Promise<void> {
    this.#http = await listenForHttp({ ...options, machine: this.machine, settings: this.settings });
  }

  closeHttp(): void {
    this.#http?.close();
  }

  async start(): Promise<void> {
    if (this.#run) return;
    const { faults, mayReach, onLoaded } = this.#parts;
    const process = new BrokerProcess(this.machine, mayReach);
    const running = await startBroker({
      machine: process.machine,
      settings: this.settings,
      descriptorLimit: Math.min(MAX_DESCRIPTORS, descriptorLimit()),
      http: this.#http && { ...this.#http, close() {} },
      handlersFor: (broker) => {
        this.lastBroker = broker;
        onLoaded(broker);
        return new Map([...API_TABLE].map(([key, handler]) => [key, faults.wrap(handler)]));
      },
    }).catch(async (error: unknown) => {
      await process.end();
      throw error;
    });
    const run = { process, running };
    this.#run = run;
    void running.failure.then(() => (this.#run === run ? this.kill() : undefined));
    this.#keepAddresses(running, this.lastBroker as BrokerContext);
  }

  #keepAddresses(running: RunningBroker, { config }: BrokerContext): void {
    const { settings } = this;
    settings.set('listeners', running.addresses.map((each) => `${each.name}://${addressText(each)}`).join(','));
    this.#ports = resolveListeners(staticLayers(settings)).map(({ port, advertisedPort }) => advertisedPort || port);
    const directory = resolve(config.metadataLogDir);
    this.#whereabouts = { id: config.nodeId, ...addressesOf(running, settings), directory };
  }

  async stop(): Promise<void> {
    const [run, broker] = [this.#run, this.broker];
    if (!run || !broker) return;
    this.#run = undefined;
    this.#parts.faults.dropHeld(broker);
    await run.running.close().finally(() => run.process.end());
  }

  async kill(): Promise<void> {
    const [run, broker] = [this.#run, this.broker];
    if (!run || !broker) return;
    this.#run = undefined;
    this.#http?.retire();
    const ending = run.process.end();
    this.#parts.faults.dropHeld(broker);
    await ending;
  }
}

interface TestDiskOptions {
  /** Nothing in a temporary directory need survive a loss of power, and syncs are most of a start's waiting. */
  skipsSyncs: boolean;
  /** The fault that fills this disk now, if there is one. */
  fullDisk(): { hits: number } | undefined;
}

const NO_SYNCS = { sync(): void {}, syncAsync: async (): Promise<void> => {} };

/** What the broker writes for itself goes on, as it does out of the reserve on a disk that is really full. */
function holdsRecords(path: string): boolean {
  const topic = /([^/]+)-\d+\/\d+\.log(\.cleaned)?$/.exec(path)?.[1];
  return topic !== undefined && topic !== '__cluster_metadata' && !isInternalTopic(topic);
}

/** The real disk, with no room while it is said to be full. */
function testDisk(real: Disk, { skipsSyncs, fullDisk }: TestDiskOptions): Disk {
  const syncs = skipsSyncs ? NO_SYNCS : {};
  return {
    ...real,
    ...syncs,
    syncTogether: async () => skipsSyncs,
    syncPaths: async () => skipsSyncs,
    open(path, mode) {
      const file = real.open(path, mode);
      const write: File['write'] = (chunks, position) => {
        const fault = fullDisk();
        if (fault && holdsRecords(path) && chunks.some(({ length }) => length > 0)) {
          fault.hits++;
          throw Object.assign(new Error(`ENOSPC: no space left on device, write '${path}'`), { code: 'ENOSPC' });
        }
        file.write(chunks, position);
      };
      return Object.assign(Object.create(file), syncs, { write });
    },
    space: (path) => ({ ...real.space(path), ...(fullDisk() && { usableBytes: 0 }) }),
  };
}
