// Whole brokers in this process, elections included: disks and etcd in memory, and real time. The sockets
// are real too, so that commands can reach the brokers.

import { onTestFinished } from 'vitest';
import { connect } from '../../src/network/outbound-connection.ts';
import { openNode } from '../../src/node/open-node.ts';
import { serveCluster } from '../../src/node/start-broker.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { listen } from '../../src/server/listeners.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import type { Settings } from '../support/broker-requests.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { testMachine } from '../support/test-machine.ts';
import { Rig as Store } from '../tiering/rig.ts';
import { Node, soon } from './rig.ts';

const DEFAULTS = {
  listeners: 'PLAINTEXT://127.0.0.1:0',
  'log.dirs': '/data',
  'klamm.etcd.endpoints': 'etcd:1',
  'klamm.log.dir.reserve.bytes': 0,
  'broker.heartbeat.interval.ms': 20,
  'broker.session.timeout.ms': 60_000,
  'replica.fetch.backoff.ms': 20,
  'replica.fetch.wait.max.ms': 100,
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
};

export class WholeCluster {
  readonly nodes = [1, 2, 3].map((id) => new Node(id));
  /** All brokers find `file:///store` here. */
  readonly remote = new Store();
  readonly #etcd = new MemoryEtcd();
  readonly #settings: Settings;
  readonly #kills = new Map<Node, () => Promise<void>>();
  #starts = 0;

  constructor(settings: Settings) {
    this.#settings = settings;
    onTestFinished(async () => void (await Promise.all(this.#running.map((node) => this.kill(node)))));
  }

  /** With the topic `t`, which the first of its replicas leads. */
  static async start(topic: Settings, { settings = {} as Settings, replicas = [1, 2, 3] } = {}) {
    const cluster = new WholeCluster(settings);
    await Promise.all(cluster.nodes.map((node) => cluster.up(node)));
    const [one, two, three] = cluster.nodes;
    await soon('all brokers', () =>
      [1, 2, 3].every((id) => one.broker.controller.image.brokers.get(id)?.fenced === false),
    );
    const configs = Object.entries(topic).map(([name, value]) => ({ name, value: String(value) }));
    const assignments = [{ partitionIndex: 0, brokerIds: replicas }];
    await one.client.send(CreateTopics, 7, {
      topics: [{ name: 't', numPartitions: -1, replicationFactor: -1, assignments, configs }],
    });
    await soon('the logs', () =>
      replicas.every((id) => cluster.nodes[id - 1].broker.replicas.byName.get('t')?.partitions[0]?.stored),
    );
    return { cluster, one, two, three };
  }

  get #running() {
    return this.nodes.filter((node) => node.close);
  }

  /** As the running broker that has heard most sees `t`. */
  get partition() {
    const images = this.#running.flatMap((node) => node.broker.controller.image.topics.get('t')?.partitions ?? []);
    return images.sort((a, b) => b.partitionEpoch - a.partitionEpoch)[0];
  }

  leader() {
    return soon('a leader', () =>
      this.#running.find((node) => node.id === this.partition.leader && node.partition('t').isLeader),
    );
  }

  inSync(ids: string) {
    return soon(`${ids} to be in sync`, () => this.partition.isr.toSorted().join() === ids);
  }

  klamm(...args: (string | number)[]) {
    return runKlamm(...args, '--bootstrap-server', `127.0.0.1:${this.#running[0].ports.get('PLAINTEXT')}`);
  }

  async up(node: Node, own: Settings = {}) {
    const store = this.#etcd.connect();
    const machine = testMachine({
      seed: ++this.#starts,
      clock: systemClock as never,
      disk: node.disk,
      network: nodeNetwork,
      metadataStore: store,
    });
    this.remote.attach(machine);
    const given = Object.entries({ ...DEFAULTS, 'node.id': node.id, ...this.#settings, ...own });
    const settings = new Map(given.map(([name, value]) => [name, `${value}`]));
    const { broker, lifecycle, close } = await openNode({ machine, settings, descriptorLimit: 1024 });
    const listeners = await listen(broker);
    await serveCluster(lifecycle, broker, listeners.addresses);
    node.ports = new Map(listeners.addresses.map(({ name, port }) => [name, port]));
    const client = await connect({ host: '127.0.0.1', port: node.ports.get('PLAINTEXT') });
    const end = async () => {
      client.close();
      await listeners.close();
      await close();
    };
    const stop = async () => {
      node.close = undefined;
      await lifecycle.controlledShutdown();
      await end();
      node.disk = node.disk.kill();
    };
    Object.assign(node, { machine, broker, client, close: stop });
    this.#kills.set(node, async () => {
      node.close = undefined;
      store.close();
      node.disk = node.disk.kill();
      client.close();
      await listeners.close();
      // It would wait for etcd, which it no longer reaches.
      void Promise.allSettled([broker.replicas.close(), broker.storage.close(), close()]);
    });
  }

  kill(node: Node) {
    return this.#kills.get(node)();
  }

  /** Returns the function that restores etcd to now, for when every broker has stopped. */
  backUpEtcd() {
    const keys = [...this.#etcd.keys].filter(([, { lease }]) => !lease);
    return () => {
      this.#etcd.keys.clear();
      for (const [key, entry] of keys) this.#etcd.keys.set(key, entry);
    };
  }

  /** For a stopped broker. Returns the disk that it had. */
  replaceDisk(node: Node) {
    const { disk } = node;
    node.disk = new MemoryDisk();
    return disk;
  }
}
