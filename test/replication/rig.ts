// Brokers in this process, on a network and disks in memory. The test is their controller: it says who leads, and
// decides when each broker hears of it.

import { onTestFinished } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { GroupCoordinator } from '../../src/coordinator/group/coordinator.ts';
import { TransactionCoordinator } from '../../src/coordinator/transaction/coordinator.ts';
import type { IsrProposal } from '../../src/metadata/cluster.ts';
import { storeDeletions } from '../../src/metadata/deleted-offsets.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { LocalController } from '../../src/metadata/local/local-controller.ts';
import { partitionRecord, soleLeaderRecord } from '../../src/metadata/partition.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../src/metadata/records.ts';
import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import type { Network } from '../../src/platform/net/network.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { randomUuid } from '../../src/platform/uuid.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { BudgetEnforcer } from '../../src/replication/budget-enforcer.ts';
import type { ClusterLink } from '../../src/replication/cluster-link.ts';
import { ReplicaManager } from '../../src/replication/replica-manager.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import type { ApiHandler, BrokerContext } from '../../src/server/context.ts';
import { FetchSessions } from '../../src/server/fetch/fetch-sessions.ts';
import { listen } from '../../src/server/listeners.ts';
import { createSecurity } from '../../src/server/security.ts';
import { createLogContext } from '../../src/storage/log/log-context.ts';
import { replayBatches } from '../../src/storage/log/replay-batches.ts';
import { LogManager } from '../../src/storage/manager/log-manager.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { MemoryNetwork } from '../support/memory-network.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';
import { shorthandOf } from '../support/wire-batches.ts';

const DEFAULTS = {
  listeners: 'PLAINTEXT://127.0.0.1:0',
  'log.dirs': '/data',
  'klamm.log.dir.reserve.bytes': 0,
  'replica.fetch.backoff.ms': 20,
  'replica.fetch.wait.max.ms': 100,
};
const LEADER_UNCHANGED = -2;
const PRODUCER_IDS_PER_START = 1_000_000;

export const soon = <T>(what: string, probe: () => T | Promise<T>) => until(what, probe, { everyMs: 3 });

export class Node extends BrokerRequests {
  readonly kind = 'klamm';
  readonly id: number;
  client!: OutboundConnection;
  broker!: BrokerContext;
  machine!: ReturnType<typeof testMachine>;
  disk = new MemoryDisk();
  epoch = 0;
  ports = new Map<string, number>();
  /** Its fetches fail. */
  isCutOff = false;
  /** It hears of no change, until `hear`. */
  isDeaf = false;
  heard = 0;
  close: (() => Promise<void>) | undefined;

  constructor(id: number) {
    super();
    this.id = id;
  }

  partition(topic: string, index = 0) {
    return this.broker.replicas.byName.get(topic).partitions[index];
  }

  log(topic: string, index = 0) {
    return this.partition(topic, index).stored?.servedLog;
  }

  /** Every batch in its own log, committed or not. */
  async batches(topic: string, index = 0) {
    const batches: Buffer[] = [];
    const log = await soon('the log', () => this.log(topic, index));
    await replayBatches(log, ({ bytes }) => void batches.push(Buffer.from(bytes)));
    return batches;
  }

  async records(topic: string, index = 0) {
    const batches = (await this.batches(topic, index)).filter((batch) => !readMarker(batch));
    return batches.flatMap(readRecords).map(shorthandOf).join(' ');
  }

  get messages() {
    return this.machine.logged.map(({ message }) => message).join('\n');
  }

  /** Another connection, for a request that will wait. */
  async apart() {
    const client = await connect(
      { host: '127.0.0.1', port: this.ports.get('PLAINTEXT') },
      { network: this.machine.network },
    );
    onTestFinished(() => client.close());
    return Object.assign(new Node(this.id), { client });
  }
}

export class Rig {
  readonly nodes = new Map<number, Node>();
  /** All brokers share one host. A test of TLS gives them `nodeNetwork`. */
  network: Network = new MemoryNetwork(systemClock).host('127.0.0.1');
  readonly image = new MetadataImage();
  readonly suspicions = new Set<string>();
  readonly proposals: IsrProposal[] = [];
  /** Proposals wait for this, as they do while etcd is away. */
  gate: Promise<unknown> | undefined;
  /** Runs once a broker's logs are open. */
  extend: ((node: Node, context) => Promise<() => Promise<void>>) | undefined;
  readonly #metadataLog: MetadataRecord[][] = [];
  readonly #settings: (id: number) => Settings;
  readonly #random = seededRandom(1);
  #starts = 0;

  constructor(settings: Settings | ((id: number) => Settings) = {}) {
    this.#settings = typeof settings === 'function' ? settings : () => settings;
    onTestFinished(async () => void (await Promise.all([...this.nodes.values()].map((node) => node.close?.()))));
  }

  async open(count = 3) {
    await this.publish([
      { type: 'FeatureLevel', name: 'metadata.version', featureLevel: 30 },
      { type: 'FeatureLevel', name: 'transaction.version', featureLevel: 2 },
    ]);
    for (let id = 1; id <= count; id++) this.nodes.set(id, new Node(id));
    await Promise.all([...this.nodes.values()].map((node) => this.start(node)));
    return [...this.nodes.values()];
  }

  async publish(records: MetadataRecord[]) {
    for (const record of records) this.image.apply(record);
    this.#metadataLog.push(records);
    await Promise.all([...this.nodes.values()].filter((node) => !node.isDeaf).map((node) => this.hear(node)));
  }

  async hear(node: Node) {
    node.isDeaf = false;
    if (!node.close) return;
    const news = this.#metadataLog.slice(node.heard);
    node.heard = this.#metadataLog.length;
    await Promise.all(
      news.map((records) => node.broker.controller.change(() => ({ records, result: 0 })).catch(() => {})),
    );
  }

  /** Each partition is led by its first replica. */
  async createTopic(name: string, settings: Settings = {}, assignment = [[1, 2, 3]]) {
    const topicId = randomUuid(this.#random);
    const partitions = assignment.map((replicas, index) => {
      const epochs = { leaderEpoch: 0, partitionEpoch: 0 };
      return partitionRecord(topicId, index, {
        leader: replicas[0],
        replicas,
        isr: replicas,
        directories: [],
        ...epochs,
      });
    });
    await this.publish([
      { type: 'Topic', name, topicId },
      ...partitions,
      ...configRecords(ResourceType.topic, name, settings),
    ]);
  }

  configure(topic: string | undefined, settings: Settings) {
    return this.publish(configRecords(topic ? ResourceType.topic : ResourceType.broker, topic ?? '', settings));
  }

  change(topic: string, { leader = LEADER_UNCHANGED, isr = null, replicas = null, index = 0 }) {
    return this.publish([{ ...soleLeaderRecord(this.image.topics.get(topic).id, index, leader), isr, replicas }]);
  }

  isr(topic: string, index = 0) {
    return this.image.topics.get(topic).partitions[index].isr.toSorted().join();
  }

  cutOff(...nodes: Node[]) {
    for (const node of nodes) node.isCutOff = true;
    for (const { broker } of this.nodes.values()) broker.replicas.replication.releaseFollowerFetches();
  }

  reconnect(...nodes: Node[]) {
    for (const node of nodes) node.isCutOff = false;
  }

  /** Resolves once the replicas have the same bytes, and know them to be committed. */
  async untilLevel(topic: string, index = 0) {
    const { replicas, leader } = this.image.topics.get(topic).partitions[index];
    const nodes = replicas.map((id) => this.nodes.get(id));
    const endOffset = () => this.nodes.get(leader).log(topic, index)?.logEndOffset ?? -1;
    const isLevel = (node: Node) =>
      node.log(topic, index)?.highWatermark === endOffset() && node.log(topic, index).logEndOffset === endOffset();
    await soon(`the replicas of ${topic} to be level`, () => nodes.every(isLevel));
    const copies = await Promise.all(nodes.map(async (node) => Buffer.concat(await node.batches(topic, index))));
    if (copies.some((copy) => !copy.equals(copies[0]))) throw new Error(`The replicas of ${topic} differ.`);
  }

  async crash(node: Node, kind: 'kill' | 'power' = 'kill', random = this.#random) {
    node.disk = kind === 'kill' ? node.disk.kill() : node.disk.losePower(random);
    await node.close?.().catch(() => {});
  }

  async start(node: Node) {
    const { id: nodeId, disk } = node;
    const machine = testMachine({ seed: ++this.#starts, clock: systemClock as never, disk, network: this.network });
    node.epoch = this.#starts;
    const image = new MetadataImage();
    for (const record of this.image.records()) image.apply(record);
    image.apply({
      type: 'ProducerIds',
      brokerId: nodeId,
      brokerEpoch: -1,
      nextProducerId: node.epoch * PRODUCER_IDS_PER_START,
    });
    node.heard = this.#metadataLog.length;
    const given = Object.entries({ ...DEFAULTS, 'node.id': nodeId, ...this.#settings(nodeId) });
    const file = new Map(given.map(([name, value]) => [name, `${value}`]));
    const layers = () => ({ broker: new Map(), cluster: image.configs(ResourceType.broker, ''), file });
    const config = resolveBrokerConfig(layers());
    const metadataLog = { end: { offset: 0, epoch: 0 }, append: async () => {}, close: async () => {} };
    const controller = new LocalController({ image, metadataLog, nodeId, logger: machine.logger });
    disk.makeDirectory('/data');
    disk.sync('/');
    const context = createLogContext(machine, 1024);
    const storage = new LogManager(context, [{ path: '/data', id: `directory-of-broker-${nodeId}x` }], config.storage);
    const replicas = new ReplicaManager({ machine, storage, image, nodeId, layers, cluster: this.#linkFor(node) });
    await replicas.load();
    const parts = { machine, controller, replicas, layers } as never;
    const [groups, transactions] = [new GroupCoordinator(parts), new TransactionCoordinator(parts)];
    const fetchSessions = new FetchSessions(machine, config.fetchSessionSlots);
    const security = createSecurity(config, image.access, machine);
    const broker = {
      machine,
      controller,
      replicas,
      storage,
      groups,
      transactions,
      fetchSessions,
      security,
      budget: new BudgetEnforcer({ context, storage, replicas } as never),
      config,
      layers: layers(),
    };
    controller.subscribe(({ topicNames }) => replicas.update(topicNames));
    Object.assign(node, { machine, broker });
    const closeExtension = await this.extend?.(node, context);
    const listeners = await listen(node.broker, new Map(API_TABLE).set(Fetch.key, this.#fetchHandler()));
    node.ports = new Map(listeners.addresses.map(({ name, port }) => [name, port]));
    node.client = await connect({ host: '127.0.0.1', port: node.ports.get('PLAINTEXT') }, { network: this.network });
    node.close = async () => {
      node.close = undefined;
      node.client.close();
      for (const each of [listeners, { close: closeExtension }, transactions, groups, controller, replicas, storage])
        await each.close?.();
    };
    storage.startBackgroundWork();
    for (const each of [groups, transactions, replicas]) each.start();
    await this.hear(node);
  }

  #fetchHandler(): ApiHandler {
    const real = API_TABLE.get(Fetch.key);
    const handle = (request, call, broker) =>
      this.nodes.get(request.replicaState.replicaId)?.isCutOff
        ? new Error('cut off')
        : real.handle(request as never, call, broker);
    return { ...real, handle };
  }

  #linkFor({ id: nodeId, epoch }: Node): ClusterLink {
    const isEligible = (id: number, brokerEpoch: number) => {
      const node = this.nodes.get(id);
      return node?.close !== undefined && node.epoch === brokerEpoch;
    };
    return {
      brokerEpoch: epoch,
      isEligible,
      suspect: (id) => this.suspicions.add(`${nodeId} suspects ${id}`),
      endpointOf: (id, listener) => {
        const port = this.nodes.get(id)?.close && this.nodes.get(id).ports.get(listener);
        return port ? { host: '127.0.0.1', port, rack: null } : undefined;
      },
      storeDeletion: async (deletion) => {
        await this.gate;
        const draft = { image: this.image, records: [] };
        const [error] = storeDeletions(draft as never, [deletion]);
        if (error) throw error;
        await this.publish(draft.records);
      },
      proposeIsr: async (proposal) => {
        this.proposals.push(proposal);
        await this.gate;
        const topic = this.image.topicsById.get(proposal.topicId);
        const current = topic?.partitions[proposal.partition];
        const areEligible = proposal.isr.every(
          ({ brokerId, brokerEpoch }) => current?.isr.includes(brokerId) || isEligible(brokerId, brokerEpoch),
        );
        if (current?.partitionEpoch !== proposal.partitionEpoch || !areEligible) return false;
        await this.change(topic.name, { index: proposal.partition, isr: proposal.isr.map(({ brokerId }) => brokerId) });
        return true;
      },
    };
  }
}

function configRecords(type: number, name: string, settings: Settings) {
  return Object.entries(settings).map(([key, value]) => configRecord(type, name, key, `${value}`));
}

/** With the topic `t` on all three, led by the first. */
export async function startRig(topicSettings: Settings = {}, settings: Settings = {}) {
  const rig = new Rig(settings);
  const [one, two, three] = await rig.open();
  await rig.createTopic('t', topicSettings);
  return { rig, one, two, three };
}
