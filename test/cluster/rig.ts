// A cluster's control plane alone, on a clock that the test moves. Logs are stood in for by directories and their ends.

import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { resolveClusterConfig } from '../../src/config/cluster-config.ts';
import { isTrusted, type LogEnd } from '../../src/metadata/decisions/election.ts';
import { Spread } from '../../src/metadata/decisions/placement.ts';
import { decideCreateTopics } from '../../src/metadata/decisions/topics.ts';
import { openCluster } from '../../src/node/open-cluster.ts';
import { writeFile } from '../../src/platform/disk/files.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { topicIdText } from '../../src/storage/format/meta-properties.ts';
import { createLogContext } from '../../src/storage/log/log-context.ts';
import { MemoryEtcd, type MemoryStore } from '../../src/testing/memory-etcd.ts';
import { newTopic, RULES } from '../metadata/fixtures.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryNetwork } from '../support/memory-network.ts';
import { testMachine } from '../support/test-machine.ts';

export const SESSION_MS = 6000;
/** Nothing listens there, unless a test does. */
export const PORT = 9092;
const CLEAN_MARKER = '/data/.kafka_cleanshutdown';
let seed = 0;

type Settings = Record<string, string | number | boolean>;

export class Node {
  machine: ReturnType<typeof testMachine>;
  /** For each of its logs. */
  logEnd: LogEnd | null = [0, 10];
  isCordoned = false;
  store!: MemoryStore;
  failure: unknown;
  readonly id: number;
  readonly #rig: Rig;
  #opened!: Awaited<ReturnType<typeof openCluster>>;
  #closers: (() => Promise<void>)[] = [];

  constructor(rig: Rig, id: number) {
    this.#rig = rig;
    this.id = id;
    this.machine = testMachine({ seed: ++seed, clock: rig.clock });
  }

  get controller() {
    return this.#opened.controller;
  }

  get lifecycle() {
    return this.#opened.lifecycle;
  }

  get clusterId() {
    return this.#opened.claim.clusterId;
  }

  async start(more: Settings = {}) {
    const given = { 'node.id': this.id, 'log.dirs': '/data', 'klamm.etcd.endpoints': 'etcd:1', ...this.#rig.settings };
    const settings = new Map(Object.entries({ ...given, ...more }).map(([key, value]) => [key, String(value)]));
    const layers = { broker: new Map(), cluster: new Map(), file: settings };
    this.store = this.#rig.etcd.connect();
    const machine = {
      ...this.machine,
      network: this.#rig.network.host(`b${this.id}`),
      openMetadataStore: async () => this.store,
    };
    try {
      this.#opened = await openCluster({
        machine,
        context: createLogContext(machine, 100),
        settings,
        fixed: resolveBrokerConfig(layers),
        config: resolveClusterConfig(layers) as never,
        paths: ['/data'],
        closers: this.#closers,
      });
    } catch (error) {
      await this.#close();
      throw error;
    }
    const lost = [...this.controller.image.topics.keys()].filter((name) => !machine.disk.stat(`/data/${name}-0`));
    if (machine.disk.stat(CLEAN_MARKER)) machine.disk.remove(CLEAN_MARKER);
    this.#makeDirs(lost);
    this.controller.subscribe(async () => this.#makeDirs(lost));
    void this.lifecycle.failure.then((error) => {
      this.failure = error;
    });
    const endpoints = [{ name: 'PLAINTEXT', host: `b${this.id}`, port: PORT, securityProtocol: 0 }];
    await this.lifecycle.serve(endpoints, 'PLAINTEXT', {
      stateOf: ({ name }) => (lost.includes(name) ? 'missing' : 'whole'),
      isUnfit: () => this.logEnd === null,
      // A lost log is not made anew while anyone counts on it.
      endOf: ({ name }) => (machine.disk.stat(`/data/${name}-0`) ? this.logEnd : null),
      isCordoned: () => this.isCordoned,
    });
  }

  #makeDirs(lost: string[]) {
    const { disk } = this.machine;
    for (const { name, id, partitions } of this.controller.image.topics.values()) {
      if (!partitions[0].replicas.includes(this.id)) continue;
      if (lost.includes(name) && isTrusted(partitions[0], this.id)) continue;
      disk.makeDirectory(`/data/${name}-0`);
      writeFile(disk, `/data/${name}-0/partition.metadata`, topicIdText(id));
    }
  }

  async #close() {
    for (const close of this.#closers.splice(0).reverse()) await close();
  }

  async stop() {
    await this.lifecycle.controlledShutdown();
    await this.lifecycle.close();
    writeFile(this.machine.disk, CLEAN_MARKER, '{"version":0,"brokerEpoch":-1}');
    await this.#close();
  }

  /** etcd hears nothing more of it, and its lease is left to run out. */
  async kill() {
    this.store.close();
    this.#close().catch(() => {});
    const { clock, disk } = this.machine;
    this.machine = testMachine({ seed: ++seed, clock, disk: disk.kill() });
    await clock.advance(1);
  }

  loseDisk() {
    this.machine = testMachine({ seed: ++seed, clock: this.#rig.clock });
    this.logEnd = [-1, 0];
  }

  /** A topic of one partition. */
  create(name: string, replicas: number[], settings: Settings = {}) {
    const assignments = [{ partitionIndex: 0, brokerIds: replicas }];
    const topic = { ...newTopic(name, -1, settings), replicationFactor: -1, assignments };
    return this.controller.change((image) => {
      const cluster = { brokers: image.brokers, spread: () => new Spread(image) };
      const rules = { ...RULES, cluster, nextDirectoryId: () => ZERO_UUID };
      return decideCreateTopics(image, { topics: [topic], validateOnly: false }, rules);
    });
  }

  partition(name = 't') {
    const partition = this.controller.image.topics.get(name)?.partitions[0];
    if (!partition) throw new Error(`Broker ${this.id} does not know ${name}`);
    return partition;
  }

  /** As the leader of `t`, by what this broker knows. */
  propose(isr: number[], overrides = {}) {
    const { topics, brokers } = this.controller.image;
    const { leaderEpoch, partitionEpoch } = this.partition();
    const members = isr.map((brokerId) => ({ brokerId, brokerEpoch: brokers.get(brokerId)?.epoch ?? -1 }));
    const topicId = topics.get('t')?.id ?? '';
    return this.lifecycle.alterIsr({ topicId, partition: 0, leaderEpoch, partitionEpoch, isr: members, ...overrides });
  }

  get fencedIds() {
    return [...this.controller.image.brokers.values()].flatMap(({ id, fenced }) => (fenced ? id : [])).sort();
  }
}

export class Rig {
  readonly clock = new ManualClock();
  readonly etcd = new MemoryEtcd(this.clock);
  readonly network = new MemoryNetwork(this.clock);
  readonly settings: Settings;

  constructor(settings: Settings = {}) {
    // With one, the ISR can shrink to a single replica that still commits, which is the harder case for elections.
    this.settings = { 'min.insync.replicas': 1, ...settings };
  }

  /** Lets time pass until the work is done, and the others have heard of it. */
  async run<T>(work: Promise<T>): Promise<T> {
    let isOver = false;
    const end = () => {
      isOver = true;
    };
    work.then(end, end);
    if (!(await this.clock.advanceUntil(() => isOver, 200_000))) throw new Error('The work never ended');
    await this.clock.advance(1);
    return work;
  }

  /** Long enough for a dead broker to be fenced, even by a controller that has itself been out of touch. */
  letLeasesEnd() {
    return this.clock.advance(2 * SESSION_MS + 2000);
  }
}

/** Brokers that were started together, and the topic `t` on the first three. */
export async function startRig({ brokers = 3, settings = {}, topic = {} as Settings } = {}) {
  const rig = new Rig(settings);
  const nodes = Array.from({ length: brokers }, (_, at) => new Node(rig, at + 1));
  await rig.run(Promise.all(nodes.map((node) => node.start())));
  await rig.run(nodes[0].create('t', [1, 2, 3], topic));
  return { rig, nodes };
}
