import { resolve } from 'node:path';
import { backupStoreAt } from '../config/backup-config.ts';
import { addressText } from '../config/hosts.ts';
import { DELETION_HOLD, isDeletionHeld } from '../config/precedence.ts';
import { type HttpListener, listenForHttp } from '../http/listener.ts';
import type { Route } from '../http/route.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { createMachine } from '../node/machine.ts';
import { discardNode, targetOf } from '../node/new-directories.ts';
import { type RunningBroker, startBroker } from '../node/start-broker.ts';
import type { Disk, File } from '../platform/disk/disk.ts';
import { descriptorLimit, nodeDisk } from '../platform/disk/node-disk.ts';
import { KlammError } from '../platform/errors.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { inlineRunner } from '../platform/threads/jobs.ts';
import { sleep, systemClock } from '../platform/time/clock.ts';
import { API_TABLE } from '../server/api-table.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Ageing } from '../storage/policy/summary.ts';
import { Faults } from './faults.ts';
import { createTopics, type DynamicConfigs, dynamicConfigsOf, resetTo, type TopicSpec } from './topics.ts';

/** Many brokers may share the process's descriptors. */
const MAX_DESCRIPTORS = 1024;

export interface RigOptions {
  settings: ReadonlyMap<string, string>;
  logger: Logger;
  /** An empty directory, for when the configs name no directory. */
  temporaryPath: string;
  topics: readonly TopicSpec[];
  /** Where the backup is that the broker begins from. */
  from?: string | undefined;
}

/** What makes a broker, its groups and its transactions begin and settle at once. Any of them can be set otherwise. */
const TEST_DEFAULTS = {
  'offsets.topic.num.partitions': '1',
  'transaction.state.log.num.partitions': '1',
  'share.coordinator.state.topic.num.partitions': '1',
  // Members that start together share the first rebalance, and none must wait for another's heartbeat.
  'group.initial.rebalance.delay.ms': '20',
  'group.min.session.timeout.ms': '1',
  'group.consumer.heartbeat.interval.ms': '50',
  'group.share.heartbeat.interval.ms': '50',
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': '100',
  'klamm.log.dir.reserve.bytes': '0',
  'klamm.write.caching': 'true',
};

export function namesDirectory(settings: ReadonlyMap<string, string>): boolean {
  return settings.has('log.dirs') || settings.has('log.dir');
}

/** A test broker on this thread, through its restarts. */
export class Rig {
  readonly faults = new Faults();
  readonly settings: Map<string, string>;
  readonly #machine: Machine;
  readonly #topics: readonly TopicSpec[];
  readonly #from: string | undefined;
  readonly #turns = new Semaphore(1);
  readonly #closing = new AbortController();
  #http: HttpListener | undefined;
  #running: RunningBroker | undefined;
  #broker: BrokerContext | undefined;
  /** Each log's time jumps are kept here by directory, from a stop to the next start. */
  #jumps = new Map<string, Ageing | undefined>();
  #firstConfigs: DynamicConfigs = new Map();

  constructor({ settings, logger, temporaryPath, topics, from }: RigOptions) {
    const isTemporary = !namesDirectory(settings);
    this.settings = new Map([...Object.entries(TEST_DEFAULTS), ...settings]);
    // A backup's ACLs are for users that a test's plain listener does not know.
    if (from !== undefined && !settings.has('authorizer.class.name')) this.settings.set('authorizer.class.name', '');
    if (isTemporary) this.settings.set('log.dirs', temporaryPath);
    const disk = testDisk(nodeDisk, {
      skipsSyncs: isTemporary,
      isFull: () => this.faults.fullDisk !== undefined,
      onRejection: () => void (this.faults.fullDisk && this.faults.fullDisk.hits++),
    });
    // Jobs stay on this thread, where they meet the same disk and cost no thread's start.
    this.#machine = { ...createMachine(logger), disk, workers: inlineRunner(disk, systemClock) };
    this.#topics = topics;
    this.#from = from;
  }

  async start(httpRoutes: readonly Route[] = []): Promise<RunningBroker & { directory: string }> {
    try {
      this.#http = await listenForHttp({ machine: this.#machine, settings: this.settings, httpRoutes });
      await this.#restore();
      const running = await this.#open();
      const bound = running.addresses.map((address) => `${address.name}://${addressText(address)}`);
      this.settings.set('listeners', bound.join(','));
      const directory = await this.use(async (broker) => {
        this.#firstConfigs = dynamicConfigsOf(broker);
        await this.#createMissingTopics(broker);
        return resolve(broker.config.metadataLogDir);
      });
      return { ...running, directory, close: () => this.close() };
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** A backup, or a directory of the caller's, may have some of the topics. */
  #createMissingTopics(broker: BrokerContext): Promise<void> {
    return createTopics(
      broker,
      this.#topics.filter(({ name }) => !broker.replicas.byName.has(name)),
    );
  }

  async #restore(): Promise<void> {
    if (this.#from === undefined) return;
    const [machine, { settings }] = [this.#machine, this];
    const { withBackupStore } = await import('../backup/format/store.ts');
    const { restoreBackup } = await import('../backup/restore/restore.ts');
    await withBackupStore(machine, backupStoreAt(this.#from, settings, 'from'), (store) =>
      restoreBackup(machine, store, { settings, isThrowaway: true }),
    );
  }

  /** A backup's old records stay until a test asks for time to pass, or for compaction. */
  async endDeletionHold({ controller, layers }: BrokerContext): Promise<void> {
    if (this.#from === undefined || !isDeletionHeld(layers)) return;
    const records = [configRecord(ResourceType.broker, '', DELETION_HOLD, null)];
    await controller.change(() => ({ records, result: undefined }));
  }

  async #open(): Promise<RunningBroker> {
    this.#running = await startBroker({
      machine: this.#machine,
      settings: this.settings,
      descriptorLimit: Math.min(MAX_DESCRIPTORS, descriptorLimit()),
      // The HTTP listener stays open, since the restart may have been requested through it.
      http: this.#http && { ...this.#http, close() {} },
      handlersFor: (broker) => {
        this.#broker = broker;
        for (const { log } of broker.storage.logs) if (log) log.ageing = this.#jumps.get(log.dir);
        return new Map([...API_TABLE].map(([key, handler]) => [key, this.faults.wrap(handler)]));
      },
    });
    // The maximum age has set its timers without the jumps.
    for (const stored of this.#broker?.storage.logs ?? [])
      if (stored.log?.ageing) await this.#broker?.storage.maxAge.catchUp(stored);
    return this.#running;
  }

  async #stop(): Promise<void> {
    const running = this.#running;
    if (!running) return;
    this.#running = undefined;
    const logs = this.#broker?.storage.logs.flatMap(({ log }) => log ?? []) ?? [];
    this.#jumps = new Map(logs.map(({ dir, ageing }) => [dir, ageing]));
    this.faults.dropHeld();
    await running.close();
  }

  /** Tasks run one at a time in the order of their calls, so none meets a restart or a reset half way. */
  use<T>(task: (broker: BrokerContext) => Promise<T>): Promise<T> {
    return this.#turns.run(() => {
      this.#expectOpen();
      if (this.#running && this.#broker) return task(this.#broker);
      throw new KlammError('KLAMM_BROKER_DOWN', 'The broker is down, since its restart failed. Restart it again.');
    });
  }

  restart(downForMs: number): Promise<void> {
    return this.#turns.run(async () => {
      await this.#stop();
      await this.sleep(downForMs);
      await this.#open();
    });
  }

  reset(): Promise<void> {
    return this.use(async (broker) => {
      this.faults.clear();
      this.#lookForRoom();
      if (this.#from === undefined) return resetTo(broker, this.#topics, this.#firstConfigs);
      await this.#stop();
      this.#jumps.clear();
      discardNode(targetOf(this.#machine, broker.config));
      await this.#restore();
      await this.#open();
      await this.#createMissingTopics(this.#broker as BrokerContext);
    });
  }

  removeFault(id: number): void {
    this.faults.remove(id);
    this.#lookForRoom();
  }

  /** Without this, the broker would report a full disk until its own next check. */
  #lookForRoom(): void {
    if (this.#running) for (const { health } of this.#broker?.storage.directories ?? []) health.lookForRoom();
  }

  /** Rejects as soon as the broker is closed. */
  sleep(delayMs: number): Promise<void> {
    return sleep(systemClock, delayMs, this.#closing.signal);
  }

  #expectOpen(): void {
    this.#closing.signal.throwIfAborted();
  }

  async close(): Promise<void> {
    this.#closing.abort(new KlammError('KLAMM_BROKER_CLOSED', 'The broker has been closed. Start another.'));
    this.faults.clear();
    await this.#turns.run(() => this.#stop()).finally(() => this.#http?.close());
  }
}

interface TestDiskOptions {
  /** Nothing in a temporary directory need survive a loss of power, and syncs are most of a start's waiting. */
  skipsSyncs: boolean;
  isFull(): boolean;
  onRejection(): void;
}

const NO_SYNCS = { sync(): void {}, syncAsync: async (): Promise<void> => {} };

/** What the broker writes for itself goes on, as it does out of the reserve on a disk that is really full. */
function holdsRecords(path: string): boolean {
  const topic = /([^/]+)-\d+\/\d+\.log(\.cleaned)?$/.exec(path)?.[1];
  return topic !== undefined && topic !== '__cluster_metadata' && !isInternalTopic(topic);
}

/** The real disk, with no room while it is said to be full. */
function testDisk(real: Disk, { skipsSyncs, isFull, onRejection }: TestDiskOptions): Disk {
  const syncs = skipsSyncs ? NO_SYNCS : {};
  return {
    ...real,
    ...syncs,
    syncTogether: async () => skipsSyncs,
    open(path, mode) {
      const file = real.open(path, mode);
      const write: File['write'] = (chunks, position) => {
        if (isFull() && holdsRecords(path) && chunks.some(({ length }) => length > 0)) {
          onRejection();
          throw Object.assign(new Error(`ENOSPC: no space left on device, write '${path}'`), { code: 'ENOSPC' });
        }
        file.write(chunks, position);
      };
      return Object.assign(Object.create(file), syncs, { write });
    },
    space: (path) => ({ ...real.space(path), ...(isFull() && { usableBytes: 0 }) }),
  };
}
