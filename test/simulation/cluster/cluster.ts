import type { MetadataImage, PartitionImage } from '../../../src/metadata/image.ts';
import { type RunningBroker, startBroker } from '../../../src/node/start-broker.ts';
import type { LogFields, LogLevel } from '../../../src/platform/logger.ts';
import { inlineRunner } from '../../../src/platform/threads/jobs.ts';
import type { ReplicaManager } from '../../../src/replication/replica-manager.ts';
import type { BrokerContext } from '../../../src/server/context.ts';
import { MemoryEtcd, type MemoryStore } from '../../../src/testing/memory-etcd.ts';
import type { Settings } from '../../support/broker-requests.ts';
import { MemoryDisk } from '../../support/memory-disk.ts';
import { MemoryNetwork } from '../../support/memory-network.ts';
import { MemoryObjectStore } from '../../support/memory-object-store.ts';
import type { SeededRandom } from '../../support/random.ts';
import { testMachine } from '../../support/test-machine.ts';
import { VirtualClock } from './event-loop.ts';
import { MAX_CLOCK_SKEW_MS, type Scenario } from './scenario.ts';
import type { World } from './world.ts';

export const PORT = 9092;
export const hostOf = (brokerId: number) => `b${brokerId}`;

export interface TopicPartition {
  readonly topic: string;
  readonly index: number;
  /** As its directory is called. */
  readonly name: string;
  readonly promisedEndOffset?: number;
}

/** No fault excuses these, at any level of the log. */
const BUG =
  /has a bug|invariant|Cannot read prop|is not a function|is not iterable|is not defined|EBADF|ERR_[A-Z_]+|out of range\. It/;
/** The errors that a broker may log, each after the fault that causes it. */
const EXCUSED_ERRORS = {
  'I/O error': /EIO|offline/i,
  'full disk': /ENOSPC|is full/,
  damage: /KLAMM_CORRUPT_BATCH|is gone from|cannot be read|are missing|takes no writes|has a wrong leader epoch/,
};

/** From a broker's start to its end. */
interface Process {
  clock: VirtualClock;
  host: ReturnType<MemoryNetwork['host']>;
  etcd: MemoryStore;
  objects: MemoryObjectStore;
  bucket: ReturnType<MemoryObjectStore['connect']>;
  image?: MetadataImage;
  replicas?: ReplicaManager;
  context?: BrokerContext;
  startedAtMs: number;
  isStopping?: boolean;
  /** It has logged that a log or a directory is offline. */
  isOffline?: boolean;
  /** Undefined while it starts. */
  running?: RunningBroker;
}

/** One machine, whose disk outlasts the processes that run on it. */
export class Broker {
  readonly id: number;
  readonly host: string;
  /** In this run, a write that waited for its slow disk has found no room. */
  hasLostDeferredWrite = false;
  /** What has happened to it that excuses an error in its log. */
  readonly excuses = new Set<keyof typeof EXCUSED_ERRORS>();
  disk: MemoryDisk;
  process: Process | undefined;
  /** These hold across restarts. */
  readonly outages = { etcd: 0, bucket: 0 };
  slowDiskDelaysMs: number[] | undefined;
  /** When the last operation that a slow disk has delayed ends. */
  slowUntilMs = 0;
  /** When an old copy of its directory was last put back. */
  putBackAtMs = -Infinity;
  readonly #cluster: Cluster;
  readonly #random: SeededRandom;
  readonly #skewMs: number;

  constructor(id: number, cluster: Cluster) {
    this.id = id;
    this.host = hostOf(id);
    this.#cluster = cluster;
    this.#random = cluster.world.fork();
    this.#skewMs = this.#random.below(2 * MAX_CLOCK_SKEW_MS) - MAX_CLOCK_SKEW_MS;
    this.disk = this.newDisk();
  }

  newDisk() {
    return new MemoryDisk(new VirtualClock(this.#cluster.world.loop, this.#skewMs).wallMs);
  }

  /** Begins a process, which serves once it has `running`. */
  start(ownConfigs: Settings = {}, objects = this.#cluster.objects) {
    const { world, scenario, network, etcd } = this.#cluster;
    const [random, disk] = [this.#random, this.disk];
    this.hasLostDeferredWrite = false;
    const clock = new VirtualClock(world.loop, this.#skewMs);
    const process: Process = {
      clock,
      host: network.host(this.host),
      etcd: etcd.connect(),
      objects,
      bucket: objects.connect(),
      startedAtMs: world.clock.wallMs(),
    };
    this.process = process;
    this.#cluster.connectStores(this);
    disk.latency = (path, operation) => {
      if (operation === 'write') world.count('deferred writes');
      if (operation === 'remove' && path.includes('.log')) this.#cluster.beforeRemoval?.(this);
      const delayMs = random.pick(this.slowDiskDelaysMs ?? scenario.diskDelaysMs);
      if (this.slowDiskDelaysMs) this.slowUntilMs = Math.max(this.slowUntilMs, world.clock.wallMs() + delayMs + 100);
      return clock.sleep(delayMs);
    };
    disk.cached = random.chance(0.7);
    const logAt = (level: LogLevel) => (message: string, fields?: LogFields) => {
      if (!clock.isStopped) this.#log(level, message, fields);
    };
    const machine = {
      ...testMachine({
        random,
        clock,
        disk,
        network: process.host,
        metadataStore: process.etcd,
        objectStore: process.bucket,
      }),
      logger: { info: logAt('info'), warn: logAt('warn'), error: logAt('error') },
      workers: inlineRunner(disk, clock, 0),
    };
    const configs = { ...scenario.brokerConfigs, 'node.id': this.id, listeners: `PLAINTEXT://${this.host}:${PORT}` };
    const settings = new Map(Object.entries({ ...configs, ...ownConfigs }).map(([name, value]) => [name, `${value}`]));
    const beforeWork = async (context: BrokerContext) => {
      Object.assign(process, { image: context.controller.image, replicas: context.replicas, context });
      const { image } = context.controller;
      const apply = image.apply.bind(image);
      image.apply = (record) => {
        if (record.type === 'Config') this.#cluster.beforeConfigChange?.();
        apply(record);
      };
    };
    world.note(this.host, 'STARTS');
    world.count('starts');
    startBroker({ machine, settings, descriptorLimit: random.pick([64, 1024]), beforeWork }).then(
      (running) => {
        process.running = running;
      },
      (error) => clock.isStopped || world.fail(`Broker ${this.id} did not start: ${error.stack}`),
    );
  }

  /** A clean stop, as on SIGTERM. */
  async stop() {
    const { world } = this.#cluster;
    const running = await world.until(`broker ${this.id} to start`, () => this.process.running);
    world.note(this.host, 'STOPS');
    this.process.isStopping = true;
    await world.waitFor(`broker ${this.id} to stop`, running.close());
    this.end('exit');
  }

  /**
   * It may come in the middle of an operation of the disk. The code that is running then goes on, and reaches nothing.
   */
  end(how: 'exit' | 'kill' | 'power cut') {
    const { process, disk } = this;
    this.#cluster.noteEnd();
    this.#cluster.world.note(this.host, `ENDS by ${how}`);
    this.process = undefined;
    process.clock.isStopped = true;
    this.disk = how === 'power cut' ? disk.losePower(this.#random) : disk.kill(this.#random);
    process.host.kill({ tellsPeers: how !== 'power cut' });
    process.etcd.close();
    process.bucket.kill();
  }

  /** As this broker has last heard of it. */
  imageOf({ topic, index }: TopicPartition): PartitionImage | undefined {
    return this.process?.image?.topics.get(topic)?.partitions[index];
  }

  #log(level: LogLevel, message: string, fields: LogFields = {}) {
    const { world } = this.#cluster;
    world.note(this.host, `${level}: ${message}`);
    if (fields.event) world.count(`${fields.event}${fields.reason ? `: ${fields.reason}` : ''}`);
    this.hasLostDeferredWrite ||= /is offline, since a write failed \(ENOSPC/.test(message);
    this.process.isOffline ||= / is offline/.test(message);
    const isExcused = level !== 'error' || [...this.excuses].some((excuse) => EXCUSED_ERRORS[excuse].test(message));
    if (!isExcused || BUG.test(message)) world.fail(`Broker ${this.id} has logged: ${message}`);
  }
}

/** The brokers, and all that lies between and behind them. */
export class Cluster {
  readonly world: World;
  readonly scenario: Scenario;
  readonly network: MemoryNetwork;
  readonly etcd: MemoryEtcd;
  readonly objects: MemoryObjectStore;
  readonly brokers: Broker[];
  /** Those of the internal topics too. */
  readonly partitions: TopicPartition[] = [];
  /** By host, what its messages take on top of the usual. */
  readonly extraDelaysMs = new Map<string, number>();
  /** The share of requests to etcd and to the object store that go wrong. */
  readonly faultRates = { etcd: 0, bucket: 0 };
  lastEndAtEvent = -1;
  /** When the last request to the object store that was answered with an error takes effect. */
  lateWritesUntilMs = 0;
  beforeEnd: (() => void) | undefined;
  beforeConfigChange: (() => void) | undefined;
  /** A directory is at its fullest just before a segment is removed. */
  beforeRemoval: ((broker: Broker) => void) | undefined;
  readonly #latest = new Map<string, PartitionImage>();
  readonly #random: SeededRandom;

  constructor(world: World, scenario: Scenario) {
    const random = world.fork();
    this.world = world;
    this.scenario = scenario;
    this.#random = random;
    this.network = new MemoryNetwork(world.clock);
    this.network.delayMs = (from, to) => this.#delayMs(from) + (this.extraDelaysMs.get(to) ?? 0);
    this.network.chunkBytes = (sizeBytes) => (random.chance(0.03) ? 1 + random.below(sizeBytes) : sizeBytes);
    this.etcd = new MemoryEtcd(world.clock);
    this.objects = new MemoryObjectStore(world.clock);
    this.brokers = Array.from({ length: scenario.brokerCount }, (_, at) => new Broker(at + 1, this));
  }

  #delayMs(host: string): number {
    return (
      this.#random.pick(this.scenario.networkDelaysMs) + this.#random.below(1 + (this.extraDelaysMs.get(host) ?? 0))
    );
  }

  /** For a new process, and for a change in its outages. */
  connectStores({ process, host, outages }: Broker) {
    if (!process) return;
    const { etcd, bucket } = process;
    const random = this.#random;
    const releaseLater = (store: { release(): void }, delayMs = random.below(3000)) => {
      if (store === bucket)
        this.lateWritesUntilMs = Math.max(this.lateWritesUntilMs, this.world.clock.wallMs() + delayMs);
      this.world.clock.after(delayMs, () => {
        try {
          store.release();
        } catch {
          // etcd rejects a late write whose lease has run out.
        }
      });
    };
    etcd.isCutOff = outages.etcd > 0;
    etcd.delayMs = bucket.delayMs = () => this.#delayMs(host);
    etcd.fault = () => {
      if (!random.chance(this.faultRates.etcd)) return undefined;
      releaseLater(etcd);
      return random.pick(['lost', 'dropped', 'held'] as const);
    };
    // A broker cannot tell that a store is the wrong one unless that store responds.
    if (process.objects !== this.objects) return;
    bucket.fault = (operation, key) => {
      if (key.endsWith('.log')) this.world.count(`remote ${operation}`);
      if (outages.bucket > 0) return random.pick(['failed', 'hung'] as const);
      if (!random.chance(this.faultRates.bucket)) return undefined;
      releaseLater(bucket);
      return random.pick(['failed', 'lost', 'hung', 'late'] as const);
    };
  }

  broker(id: number): Broker {
    return this.brokers[id - 1];
  }

  /** The newest state of the partition that any broker has heard of. No client could know this. */
  latest(partition: TopicPartition): PartitionImage | undefined {
    let latest = this.#latest.get(partition.name);
    for (const broker of this.brokers) {
      const image = broker.imageOf(partition);
      if (image && image.partitionEpoch > (latest?.partitionEpoch ?? -1)) latest = image;
    }
    this.#latest.set(partition.name, latest);
    return latest;
  }

  /** The highest high watermark that any broker has, or that a client has been told. */
  committedOffsetOf({ topic, index, promisedEndOffset = 0 }: TopicPartition): number {
    const logs = this.brokers.map(
      ({ process }) => process?.replicas?.byName.get(topic)?.partitions[index]?.stored?.log,
    );
    return Math.max(promisedEndOffset, ...logs.map((log) => log?.highWatermark ?? 0));
  }

  /** Keeps what a process has heard, before it ends. */
  noteEnd() {
    this.beforeEnd?.();
    this.lastEndAtEvent = this.world.loop.eventCount;
    for (const partition of this.partitions) this.latest(partition);
  }

  /** A deposed leader that has not heard of it yet may serve an old state, as in Kafka. Any other broker may not. */
  isUpToDate(brokerId: number, partition: TopicPartition): boolean {
    const image = this.broker(brokerId).imageOf(partition);
    return image !== undefined && image.leaderEpoch === this.latest(partition).leaderEpoch;
  }
}
