// Brokers in processes of their own, as one cluster. Each keeps its port across restarts.
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { type BrokerProcess, HOST, type KlammOptions, KlammProcess } from './broker-process.ts';
import type { Settings } from './broker-requests.ts';
import { type Etcd, type EtcdOptions, startEtcd } from './etcd.ts';
import { claimPorts, type KafkaOptions, KafkaProcess, type Ports } from './kafka-process.ts';
import { until } from './until.ts';

const PATIENT = { timeoutMs: 120_000, everyMs: 50 };

/** A dead broker is noticed within seconds, and the internal topics are small. */
export const QUICK_CLUSTER = {
  'broker.session.timeout.ms': 3000,
  'broker.heartbeat.interval.ms': 500,
  'replica.lag.time.max.ms': 3000,
  'offsets.topic.num.partitions': 3,
  'transaction.state.log.num.partitions': 3,
};

export interface TopicOptions {
  partitions?: number;
  /** By default, every broker. */
  replicas?: number;
  /** Each partition's brokers, the first of which leads. It replaces the two counts. */
  assignment?: number[][];
  settings?: Settings;
}

export class BrokerCluster {
  /** Broker 1 comes first. */
  readonly brokers: BrokerProcess[] = [];

  broker(nodeId: number) {
    return this.brokers[nodeId - 1];
  }

  get bootstrapServers() {
    return this.brokers.map(({ address }) => address).join(',');
  }

  /** Whom the methods below ask unless told otherwise. It may be one that is paused. */
  get firstRunning() {
    const broker = this.brokers.find(({ isRunning }) => isRunning);
    if (!broker) throw new Error('No broker is running');
    return broker;
  }

  /** Starts those that are not running, all at once, and resolves once each knows of all. */
  async start() {
    const starts = await Promise.allSettled(this.brokers.map((broker) => broker.isRunning || broker.start()));
    for (const start of starts) if (start.status === 'rejected') throw start.reason;
    for (const broker of this.brokers) {
      const knowsAll = async () => (await broker.send(Metadata, 12, { topics: [] })).brokers.length;
      await until('the brokers to meet', async () => (await knowsAll()) === this.brokers.length, PATIENT);
    }
    return this;
  }

  /** The partitions of one topic, or of all, as one broker sees them. */
  async partitions(topic?: string, asked = this.firstRunning) {
    const wanted = topic === undefined ? null : [{ name: topic }];
    const { topics } = await asked.send(Metadata, 12, { topics: wanted, allowAutoTopicCreation: false });
    return topics.flatMap(({ name, partitions }) =>
      partitions.map((one) => ({ ...one, topic: name ?? '' })).sort((a, b) => a.partitionIndex - b.partitionIndex),
    );
  }

  /** Waits until the partition has a leader that runs and serves it. */
  leaderOf(topic: string, partition = 0) {
    const probe = async () => {
      const leader = this.broker((await this.partitions(topic))[partition]?.leaderId);
      return leader?.isRunning && (await leader.listOffset(topic, -1, { partition })).errorCode === 0 && leader;
    };
    return until(`a leader of ${topic}-${partition}`, probe, PATIENT);
  }

  /** Resolves once every running broker knows the topic, and its leaders serve. */
  async createTopic(name: string, { partitions = 1, replicas, assignment, settings = {} }: TopicOptions = {}) {
    const shape = assignment
      ? { assignments: assignment.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds })) }
      : { numPartitions: partitions, replicationFactor: replicas ?? this.brokers.length };
    const configs = Object.entries(settings).map(([key, value]) => ({ name: key, value: `${value}` }));
    const topic = { name, numPartitions: -1, replicationFactor: -1, ...shape, configs };
    const { topics } = await this.firstRunning.send(CreateTopics, 7, { timeoutMs: PATIENT.timeoutMs, topics: [topic] });
    const [{ errorCode, errorMessage, topicId }] = topics;
    if (errorCode !== ErrorCode.NONE) throw new Error(`Creating ${name} gave error ${errorCode}: ${errorMessage}`);
    const count = assignment?.length ?? partitions;
    for (const broker of this.brokers.filter(({ isRunning }) => isRunning)) {
      await until(`${name} to be known`, async () => (await this.partitions(name, broker)).length === count, PATIENT);
    }
    // A broker opens them in order, so of many the last few tell.
    for (let index = Math.max(0, count - 12); index < count; index++) await this.leaderOf(name, index);
    return topicId;
  }

  /** Resolves once every running broker sees every replica of one topic, or of all, as in sync. */
  async untilInSync(topic?: string, timeoutMs = PATIENT.timeoutMs) {
    for (const broker of this.brokers.filter(({ isRunning }) => isRunning)) {
      let behind = '';
      const probe = async () => {
        const partitions = await this.partitions(topic, broker);
        behind = partitions
          .filter(({ leaderId, isrNodes, replicaNodes }) => leaderId < 0 || isrNodes.length < replicaNodes.length)
          .map((one) => `${one.topic}-${one.partitionIndex} has leader ${one.leaderId} and ISR [${one.isrNodes}]`)
          .join('; ');
        return behind === '';
      };
      await until('every replica to be in sync', probe, { ...PATIENT, timeoutMs }).catch((error) => {
        throw new Error(`${error.message}: ${behind.slice(0, 1000)}`);
      });
    }
  }

  /** The end of what each broker has printed since its latest start. */
  output(maxCharacters = 3000) {
    return this.brokers.map((one, at) => `Broker ${at + 1}:\n${one.output().slice(-maxCharacters)}`).join('\n');
  }

  /** Kills every process and removes its files. */
  async close() {
    await Promise.all(this.brokers.map((broker) => broker.close()));
  }

  async startOrClose() {
    try {
      return await this.start();
    } catch (error) {
      await this.close();
      throw error;
    }
  }
}

export interface ClusterOptions {
  /** Three by default. */
  brokers?: number;
  /** For every broker. Without `QUICK_CLUSTER` among them, the timeouts are the defaults. */
  settings?: Settings;
  /** What one broker has beyond that, such as a rack. */
  perBroker?(nodeId: number): KlammOptions;
  etcd?: EtcdOptions;
}

export class KlammCluster extends BrokerCluster {
  readonly etcd: Etcd;
  #options: ClusterOptions;
  #claims: Ports[] = [];

  constructor(etcd: Etcd, options: ClusterOptions) {
    super();
    this.etcd = etcd;
    this.#options = options;
  }

  /** One more broker, with the next id. It is not yet started. */
  async add(more: KlammOptions = {}): Promise<BrokerProcess> {
    const ports = await claimPorts();
    this.#claims.push(ports);
    const nodeId = this.brokers.length + 1;
    const own = { ...this.#options.perBroker?.(nodeId), ...more };
    const listeners = [`PLAINTEXT://${own.host ?? HOST}:${ports.broker}`, ...(own.moreListeners ?? [])];
    const settings = {
      'node.id': nodeId,
      'klamm.etcd.endpoints': this.etcd.endpoint,
      listeners: listeners.join(','),
      ...this.#options.settings,
      ...own.settings,
    };
    const broker = new KlammProcess({ ...own, settings });
    this.brokers.push(broker);
    return broker;
  }

  override async close() {
    await super.close();
    await this.etcd.close();
    for (const { claim } of this.#claims) claim.close();
  }
}

/** Starts etcd and the built `bin/klamm.js` on it. Call `close` when done. */
export async function startCluster(options: ClusterOptions = {}): Promise<KlammCluster> {
  const cluster = new KlammCluster(await startEtcd(options.etcd), options);
  for (let count = 0; count < (options.brokers ?? 3); count++) await cluster.add();
  return cluster.startOrClose();
}

/** Three nodes of Kafka, each a broker and a controller. Call `close` when done. */
export async function startKafkaCluster({ settings, ...options }: KafkaOptions = {}): Promise<BrokerCluster> {
  const cluster = new BrokerCluster();
  const claims = [await claimPorts(), await claimPorts(), await claimPorts()];
  const shared = {
    'controller.quorum.voters': claims.map(({ controller }, at) => `${at + 1}@${HOST}:${controller}`).join(','),
    'offsets.topic.replication.factor': 3,
    'transaction.state.log.replication.factor': 3,
    'transaction.state.log.min.isr': 2,
    'share.coordinator.state.topic.replication.factor': 3,
    'share.coordinator.state.topic.min.isr': 2,
    ...settings,
  };
  for (const [at, ports] of claims.entries()) {
    cluster.brokers.push(new KafkaProcess({ ...options, ports, settings: { 'node.id': at + 1, ...shared } }));
  }
  return cluster.startOrClose();
}
