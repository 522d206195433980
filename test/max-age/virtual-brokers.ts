// Whole brokers on a virtual clock, so that a test can wait for hours and measure a deadline to the millisecond.

// The virtual clock would not wait for the modules that a broker loads late.
import '../../src/node/open-cluster.ts';
import '../../src/node/open-tiers.ts';
import '../../src/replication/replication.ts';
import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { startBroker } from '../../src/node/start-broker.ts';
import { readFile } from '../../src/platform/disk/files.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';
import type { BrokerContext } from '../../src/server/context.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { EventLoop, VirtualClock } from '../simulation/cluster/event-loop.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { MemoryNetwork } from '../support/memory-network.ts';
import { MemoryObjectStore } from '../support/memory-object-store.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { shorthandOf, splitBatches } from '../support/wire-batches.ts';

const DEFAULTS = { 'log.dirs': '/data', 'klamm.http.listener': 'off', 'klamm.log.dir.reserve.bytes': 0 };
const CLUSTER = { 'klamm.etcd.endpoints': 'etcd:2379', 'auto.leader.rebalance.enable': false };
export const TIERED = { 'remote.log.storage.system.enable': true, 'klamm.remote.url': 's3://bucket/klamm' };
const MAX_EVENTS = 2_000_000;
const BROKER_RESOURCE = 4;

const entriesOf = (settings: Settings) =>
  Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));

export class VirtualBroker extends BrokerRequests {
  readonly kind = 'klamm';
  readonly id: number;
  client!: OutboundConnection;
  broker!: BrokerContext;
  machine!: ReturnType<typeof testMachine>;
  bucket!: ReturnType<MemoryObjectStore['connect']>;
  disk: MemoryDisk;
  /** How far its calendar is ahead. */
  skewMs = 0;
  readonly #world: VirtualWorld;
  #close: (() => Promise<void>) | undefined;
  #end: (() => void) | undefined;

  constructor(id: number, world: VirtualWorld) {
    super();
    this.id = id;
    this.#world = world;
    this.disk = new MemoryDisk(() => world.nowMs + this.skewMs);
  }

  get isUp() {
    return this.#end !== undefined;
  }

  get partition() {
    return this.broker.replicas.byName.get('t')?.partitions[0];
  }

  get log() {
    return this.partition?.stored?.servedLog;
  }

  get messages() {
    return this.machine.logged.map(({ message }) => message).join('\n');
  }

  has(text: string) {
    return this.contents().includes(text);
  }

  /** The bytes of all its files. The metadata log is left out, for its random ids. */
  contents(dir = '/data', disk = this.disk.view()): string {
    const entries = disk.list(dir).filter(({ name }) => name !== '__cluster_metadata-0');
    const read = (path: string, isDirectory: boolean) =>
      isDirectory ? this.contents(path, disk) : readFile(disk, path).toString('latin1');
    return entries.map(({ name, isDirectory }) => read(`${dir}/${name}`, isDirectory)).join('\n');
  }

  async start(own: Settings = {}) {
    const { loop, network, etcd, objects, settings: shared } = this.#world;
    const clock = Object.assign(new VirtualClock(loop), { wallMs: () => this.#world.nowMs + this.skewMs });
    const [host, metadataStore, objectStore] = [network.host(`b${this.id}`), etcd.connect(), objects.connect()];
    this.bucket = objectStore;
    const parts = { clock: clock as never, disk: this.disk, network: host, metadataStore, objectStore };
    this.machine = testMachine({ ...parts, seed: ++this.#world.startCount });
    // After a restart nothing is in the page cache.
    this.disk.cached = this.#close === undefined;
    this.disk.latency = () => clock.sleep(2);
    const given = { ...DEFAULTS, 'node.id': this.id, listeners: `PLAINTEXT://b${this.id}:9092`, ...shared, ...own };
    const settings = new Map(Object.entries(given).map(([name, value]) => [name, `${value}`]));
    const beforeWork = async (broker: BrokerContext) => void Object.assign(this, { broker });
    this.#close = (await startBroker({ machine: this.machine, settings, descriptorLimit: 1024, beforeWork })).close;
    const address = { host: `b${this.id}`, port: 9092 };
    this.client = await connect(address, { network: network.host('client'), clock: this.#world.clock });
    this.#end = () => {
      clock.isStopped = true;
      host.kill({ tellsPeers: true });
      metadataStore.close();
      objectStore.kill();
    };
  }

  async stop() {
    await this.#close();
    this.kill();
  }

  kill({ losesPower = false } = {}) {
    this.#end();
    this.#end = undefined;
    this.disk = losesPower ? this.disk.losePower(seededRandom(1)) : this.disk.kill();
  }

  /** Returns the response, whatever its error. An empty name means the cluster's defaults. */
  async configureBroker(settings: Settings, resourceName = '') {
    const resources = [{ resourceType: BROKER_RESOURCE, resourceName, configs: entriesOf(settings) }];
    return (await this.send(IncrementalAlterConfigs, 1, { resources })).responses[0];
  }

  /** Every record of `t` that a client is sent, even those that it would skip as being before its position. */
  async served({ isolationLevel = 0, maxBytes = 1 << 20 } = {}) {
    const served: string[] = [];
    const endOffset = await this.endOffset('t');
    for (let offset = await this.startOffset('t'); offset < endOffset; ) {
      const { errorCode, records } = await this.fetch('t', offset, { isolationLevel, maxBytes, maxWaitMs: 500 });
      // The start has moved meanwhile.
      if (offset < this.log.logStartOffset && !records?.length) return this.served({ isolationLevel, maxBytes });
      const batches = splitBatches(records);
      if (batches.length === 0) throw new Error(`A fetch at ${offset} has stalled, with error ${errorCode}.`);
      served.push(...batches.flatMap((batch) => (readMarker(batch) ? [] : readRecords(batch).map(shorthandOf))));
      offset = readHeader(batches.at(-1), 0).lastOffset + 1;
    }
    return served.join(' ');
  }
}

export class VirtualWorld {
  readonly loop = new EventLoop();
  readonly clock = new VirtualClock(this.loop);
  readonly network = new MemoryNetwork(this.clock);
  readonly etcd = new MemoryEtcd(this.clock);
  readonly objects = new MemoryObjectStore(this.clock);
  readonly brokers: VirtualBroker[];
  readonly settings: Settings;
  startCount = 0;

  constructor(count: number, settings: Settings) {
    this.brokers = Array.from({ length: count }, (_, index) => new VirtualBroker(index + 1, this));
    this.settings = { ...(count > 1 && CLUSTER), ...settings };
  }

  get nowMs() {
    return this.clock.wallMs();
  }

  sleepUntil(wallMs: number) {
    return this.clock.sleep(wallMs - this.nowMs);
  }

  /** Gives the time at which the condition came to hold. */
  async when(what: string, holds: () => unknown, { limitMs = 120_000, everyMs = 20 } = {}) {
    const endMs = this.nowMs + limitMs;
    while (!(await holds())) {
      if (this.nowMs > endMs) throw new Error(`Gave up waiting for ${what}.`);
      await this.clock.sleep(everyMs);
    }
    return this.nowMs;
  }

  async leader() {
    const find = () => this.brokers.find((each) => each.isUp && each.partition?.leaderState?.knowsEnd);
    await this.when('a leader', find);
    return find();
  }

  storeContents() {
    return [...this.objects.objects.values()].map(({ bytes }) => bytes.toString('latin1')).join('\n');
  }
}

interface Setup {
  count?: number;
  settings?: Settings;
  topic?: Settings;
  partitionCount?: number;
  /** By broker. */
  skewsMs?: number[];
  /** For a broker's first start. */
  ownSettings?(id: number): Settings;
}

/** Runs a story in which every broker has the topic `t`, and the first leads it. */
export async function withBrokers<T>(
  { count = 1, settings = {}, topic = {}, partitionCount = 1, skewsMs = [], ownSettings }: Setup,
  story: (world: VirtualWorld, ...brokers: VirtualBroker[]) => Promise<T>,
): Promise<T> {
  const world = new VirtualWorld(count, settings);
  const { brokers, loop } = world;
  const run = async () => {
    for (const [index, skewMs] of skewsMs.entries()) brokers[index].skewMs = skewMs;
    await Promise.all(brokers.map((each) => each.start(ownSettings?.(each.id))));
    const { image } = brokers[0].broker.controller;
    await world.when(
      'all brokers',
      () => count === 1 || brokers.every(({ id }) => image.brokers.get(id)?.fenced === false),
    );
    const brokerIds = brokers.map(({ id }) => id);
    const assignments = Array.from({ length: partitionCount }, (_, partitionIndex) => ({ partitionIndex, brokerIds }));
    const created = { name: 't', numPartitions: -1, replicationFactor: -1, assignments, configs: entriesOf(topic) };
    const [{ errorMessage }] = (await brokers[0].send(CreateTopics, 7, { timeoutMs: 60_000, topics: [created] }))
      .topics;
    if (errorMessage) throw new Error(errorMessage);
    await world.when('the logs', () => brokers.every(({ log }) => log));
    return story(world, ...brokers);
  };
  let isOver = false;
  const outcome = run().finally(() => {
    isOver = true;
  });
  outcome.catch(() => {});
  await loop.run(() => isOver || loop.eventCount > MAX_EVENTS);
  if (!isOver) throw new Error(`The story has not ended after ${loop.eventCount} events and ${loop.nowMs} ms.`);
  return outcome;
}
