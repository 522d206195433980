// Whole brokers on a virtual clock, whose disks are measured as `du` would, just before each removal.

import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { type BatchFields, buildBatch } from '../../src/record/build.ts';
import { type Broker, Cluster, PORT } from '../simulation/cluster/cluster.ts';
import { World } from '../simulation/cluster/world.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';

// A broker loads these on demand, which takes real time while the virtual clock runs on.
await import('../../src/node/open-cluster.ts');
await import('../../src/node/open-tiers.ts');
await import('../../src/replication/replication.ts');

export const KIB = 1 << 10;
export const MIB = 1 << 20;
export const BUDGET = 'klamm.log.dir.max.bytes';
export const BATCH_BYTES = 16 * KIB;
export const TIERING = { 'remote.log.storage.system.enable': true, 'klamm.remote.url': 's3://bucket/klamm' };

const DEADLINE_MS = 120_000;
const BROKER_RESOURCE = 4;
const VALUE = Buffer.alloc(BATCH_BYTES - 100, 'x');

const entriesOf = (settings: Settings) =>
  Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));

export function du(disk: MemoryDisk, path: string): number {
  return disk.list(path).reduce((sum, { name, isDirectory }) => {
    const child = `${path}/${name}`;
    return sum + (isDirectory ? du(disk, child) : Math.ceil(disk.stat(child).sizeBytes / 4096) * 4096);
  }, 4096);
}

export class Node extends BrokerRequests {
  readonly kind = 'klamm';
  readonly broker: Broker;
  client: OutboundConnection;
  /** By log directory. */
  readonly peaks = new Map<string, number>();
  readonly #rig: Rig;
  #keyCount = 0;

  constructor(rig: Rig, broker: Broker) {
    super();
    this.#rig = rig;
    this.broker = broker;
  }

  async start(configs: Settings = {}) {
    const { broker } = this;
    const { world, network, scenario } = this.#rig.cluster;
    const paths = String(scenario.brokerConfigs['log.dirs']).split(',');
    broker.disk.before = (operation, path) => {
      if (operation === 'remove' && path.endsWith('.log.deleted')) for (const each of paths) this.peak(each);
    };
    broker.start(configs);
    await world.until(`${broker.host} to start`, () => broker.process.running);
    const options = { network: network.host(`client${broker.id}`), clock: world.clock };
    this.client = await connect({ host: broker.host, port: PORT }, options);
  }

  used(path = '/data') {
    return du(this.broker.disk.view(), path);
  }

  peak(path = '/data') {
    this.peaks.set(path, Math.max(this.peaks.get(path) ?? 0, this.used(path)));
    return this.peaks.get(path);
  }

  get messages() {
    return this.#rig.world.trace.filter((line) => line.includes(` ${this.broker.host} `)).join('\n');
  }

  /** Each partition is led by its first replica. */
  async create(name: string, settings: Settings = {}, assignment = [[1]]) {
    const assignments = assignment.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds }));
    const topic = { name, numPartitions: -1, replicationFactor: -1, assignments, configs: entriesOf(settings) };
    const [{ errorMessage }] = (await this.send(CreateTopics, 7, { topics: [topic], timeoutMs: 5000 })).topics;
    if (errorMessage) throw new Error(errorMessage);
    for (const [partition, [leader]] of assignment.entries()) {
      const isLed = async () => (await this.#rig.nodes[leader - 1].listOffset(name, -1, { partition })).errorCode === 0;
      await this.#rig.world.until(`the leader of ${name}`, isLed);
    }
  }

  /** Resolves to the error message, or to null. */
  async configureBroker(settings: Settings, resourceName = '') {
    const resources = [{ resourceType: BROKER_RESOURCE, resourceName, configs: entriesOf(settings) }];
    return (await this.send(IncrementalAlterConfigs, 1, { resources })).responses[0].errorMessage || null;
  }

  batch(key = `key${this.#keyCount++}`, fields: BatchFields = {}) {
    return buildBatch([{ key: Buffer.from(key), value: VALUE, timestamp: this.#rig.world.clock.wallMs() }], fields);
  }

  /** Produces with eight requests in flight, and gives the first rejection. */
  async fill(topic: string, sizeBytes: number, { partitions = [0], acks = 1, key = undefined as string } = {}) {
    let [sentCount, rejection] = [0, undefined];
    const lane = async () => {
      while (!rejection && sentCount * BATCH_BYTES < sizeBytes) {
        const partition = partitions[sentCount++ % partitions.length];
        const response = await this.produce(topic, this.batch(key), { partition, acks });
        if (response.errorCode !== 0) rejection ??= response;
      }
    };
    await Promise.all(Array.from({ length: 8 }, lane));
    return rejection;
  }

  async keptBytes(topic: string, partition = 0) {
    return ((await this.endOffset(topic, partition)) - (await this.startOffset(topic, partition))) * BATCH_BYTES;
  }

  async commit(groupId: string, name: string, committedOffset: number) {
    const topics = [{ name, partitions: [{ partitionIndex: 0, committedOffset, committedMetadata: null }] }];
    await this.#rig.world.until(`the commit of ${groupId}`, async () => {
      const { nodeId } = await this.send(FindCoordinator, 3, { key: groupId, keyType: 0 });
      const body = { groupId, generationIdOrMemberEpoch: -1, memberId: '', topics };
      return (await this.#rig.nodes[nodeId - 1]?.send(OffsetCommit, 8, body))?.topics[0].partitions[0].errorCode === 0;
    });
  }
}

class Rig {
  readonly world = new World(1);
  readonly cluster: Cluster;
  readonly nodes: Node[];

  constructor(brokerCount: number, configs: Settings) {
    const brokerConfigs = {
      'log.dirs': '/data',
      'klamm.http.listener': 'off',
      'klamm.log.dir.reserve.bytes': 64 * KIB,
      'offsets.topic.num.partitions': 1,
      'transaction.state.log.num.partitions': 1,
      'log.cleaner.dedupe.buffer.size': 1 << 16,
      ...(brokerCount > 1 && { 'klamm.etcd.endpoints': 'etcd:2379', 'min.insync.replicas': 1 }),
      ...configs,
    };
    const scenario = { brokerCount, brokerConfigs, topics: [], networkDelaysMs: [1], diskDelaysMs: [1, 2, 5] };
    this.cluster = new Cluster(this.world, scenario);
    this.nodes = this.cluster.brokers.map((broker) => new Node(this, broker));
  }
}

/** Retention, its checks and the delay of deletions have their defaults, so none of them acts within a script. */
export async function play(brokerCount: number, configs: Settings, script: (nodes: Node[], rig: Rig) => Promise<void>) {
  const rig = new Rig(brokerCount, configs);
  const { world, cluster, nodes } = rig;
  let isOver = false;
  const playing = Promise.all(nodes.map((node) => node.start()))
    .then(() => world.clock.sleep(100))
    .then(() => script(nodes, rig))
    .finally(() => {
      isOver = true;
    });
  playing.catch(() => {});
  await world.loop.run(() => isOver || world.failure !== undefined || world.loop.nowMs > DEADLINE_MS);
  const failure = world.failure ?? (isOver ? undefined : `It waits for ${[...world.awaited].map(({ what }) => what)}`);
  if (process.env.KLAMM_TRACE) console.log(world.trace.join('\n'));
  for (const broker of cluster.brokers) if (broker.process) broker.end('kill');
  cluster.network.close();
  if (failure) throw new Error(failure);
  await playing;
}
