// Each fault does its harm, waits, and undoes it. The faults that lose data are in damage.ts.
import { MemoryObjectStore } from '../../support/memory-object-store.ts';
import type { SeededRandom } from '../../support/random.ts';
import { chooseReplicas, electPreferred, reassign } from './admin.ts';
import type { Client } from './client.ts';
import type { Broker, Cluster, TopicPartition } from './cluster.ts';
import type { PartitionModel } from './model.ts';
import type { World } from './world.ts';

/** What a fault works with. */
export interface Scene {
  world: World;
  cluster: Cluster;
  random: SeededRandom;
  admin: Client;
  clientHosts: string[];
  /** No other fault stops or starts this broker meanwhile, if the fault has said that it `takes` it. */
  broker: Broker;
  partition: TopicPartition;
  models: PartitionModel[];
  /** Lets the fault's time pass. */
  last(): Promise<void>;
}

export interface Fault {
  takes?: 'broker' | 'all brokers';
  /**
   * Faults of one group never overlap. An acknowledged record may be on only two brokers, so only one broker at a time
   * may lose data.
   */
  group?: 'loses data' | 'fills a disk';
  needsTiering?: true;
  /** With `klamm.write.caching` it could take acknowledged records. */
  needsSyncs?: true;
  run(scene: Scene): Promise<unknown>;
}

/** Where a crash aims, and among how many such operations. Most of these are too rare to be met by chance. */
const CRASH_POINTS: [RegExp, number][] = [
  [/./, 200],
  [/^(write|sync|rename|remove|truncate)/, 40],
  [/^write .*\d\.log$/, 6],
  [/\.(cleaned|swap)$/, 20],
  [/^(rename|remove|truncate) .*\d\.(log|index|timeindex|snapshot)/, 5],
  [/checkpoint|klamm-segments|remote-segments/, 10],
];
const MAX_AIM_MS = 800;

/** Ends the process at once, or in the middle of its work on the disk. */
export async function crash({ broker, random, world }: Scene, how: 'kill' | 'power cut', end = () => broker.end(how)) {
  if (random.chance(0.5)) {
    const [pattern, range] = random.pick(CRASH_POINTS);
    let left = random.below(range);
    await new Promise<void>((resolve) => {
      world.clock.after(MAX_AIM_MS, resolve);
      broker.disk.before = (operation, path) => {
        if (!pattern.test(`${operation} ${path}`) || left-- !== 0) return;
        world.note(broker.host, `is at ${operation} ${path}`);
        world.count('crashes amid disk operations');
        end();
        resolve();
      };
    });
  }
  if (broker.process) end();
}

const othersOf = ({ cluster, broker }: Scene) =>
  cluster.brokers.filter((each) => each !== broker).map(({ host }) => host);
const bothWays = ({ broker }: Scene, hosts: string[]) =>
  hosts.flatMap((host) => [
    [broker.host, host],
    [host, broker.host],
  ]);

async function block(
  scene: Scene,
  ways: string[][],
  how = scene.random.pick(['stall', 'stall', 'reset', 'refuse'] as const),
) {
  const { network } = scene.cluster;
  for (const [from, to] of ways) network.block(from, to, how);
  await scene.last();
  for (const [from, to] of ways) network.heal(from, to);
}

async function cutFromStore({ cluster, last }: Scene, brokers: Broker[], store: 'etcd' | 'bucket') {
  const change = (by: number) => {
    for (const broker of brokers) {
      broker.outages[store] += by;
      cluster.connectStores(broker);
    }
  };
  change(1);
  await last();
  change(-1);
}

async function disturbStore({ cluster, last }: Scene, store: 'etcd' | 'bucket') {
  cluster.faultRates[store] = 0.3;
  await last();
  cluster.faultRates[store] = 0;
}

/** All parts of a fault last equally long. */
function together(scene: Scene, ...parts: ((scene: Scene) => Promise<unknown>)[]) {
  const lasting = scene.last();
  return Promise.all(parts.map((part) => part({ ...scene, last: () => lasting })));
}

const cutFromEtcd = (scene: Scene) => cutFromStore(scene, [scene.broker], 'etcd');
const cutFromBrokers = (scene: Scene) => block(scene, bothWays(scene, othersOf(scene)));

async function kill(scene: Scene) {
  await crash(scene, 'kill');
  await scene.last();
  scene.broker.start();
}

/** A broker that cannot write must get out of the others' way, so the disk may stay full until they have got on. */
async function fillDisk(scene: Scene) {
  const { broker, world, random } = scene;
  // An empty disk without room cannot even be formatted.
  await world.until(`broker ${broker.id} to start`, () => broker.process.running);
  broker.excuses.add('full disk');
  broker.disk.freeBytes = random.below(300);
  await scene.last();
  if (random.chance(0.3)) await kill(scene);
  if (random.chance(0.5)) {
    const { name, sent } = random.pick(scene.models);
    const count = sent.length;
    const isServed = () => sent.slice(count).some(({ isAcknowledged }) => isAcknowledged);
    await world.until(`${name} to take a write while the disk of broker ${broker.id} is full`, isServed);
  }
  broker.disk.freeBytes = Infinity;
  // A disk that fills at a stroke under deferred writes goes offline, and its operator restarts the broker.
  if (broker.hasLostDeferredWrite) await kill(scene);
}

/** The cluster names its store at the first upload. */
export const hasUploads = ({ objects }: Cluster) =>
  [...objects.objects.keys()].some((key) => key.endsWith('.manifest'));

/** Runs a stopped broker for a while with a mistyped `klamm.remote.url`, to which it must upload nothing. */
export async function runOnWrongStore({ broker, world, last }: Scene, check = () => {}) {
  const wrong = new MemoryObjectStore(world.clock);
  broker.start({}, wrong);
  await world.until(`broker ${broker.id} to start`, () => broker.process.running);
  await last();
  check();
  await broker.stop();
  const upload = [...wrong.objects.keys()].find((key) => key.endsWith('.log'));
  if (upload) world.fail(`Broker ${broker.id} has uploaded ${upload} to a wrong store`);
}

async function mistypeStore(scene: Scene) {
  if (!hasUploads(scene.cluster)) return;
  await scene.broker.stop();
  await runOnWrongStore(scene);
  scene.broker.start();
}

export const FAULTS: Record<string, Fault> = {
  kill: { takes: 'broker', run: kill },
  restart: {
    takes: 'broker',
    async run({ broker, last }) {
      await broker.stop();
      await last();
      broker.start();
    },
  },
  'kill all': {
    takes: 'all brokers',
    run: (scene) => Promise.all(scene.cluster.brokers.map((broker) => kill({ ...scene, broker }))),
  },
  // The leader dies with records that no follower has.
  'strand writes': {
    takes: 'broker',
    async run(scene) {
      const ways = othersOf(scene).map((host) => [scene.broker.host, host]);
      const last = () => scene.world.clock.sleep(200 + scene.random.below(600)).then(() => scene.broker.end('kill'));
      await block({ ...scene, last }, ways, 'reset');
      await scene.last();
      scene.broker.start();
    },
  },
  // The followers leave the ISR one by one, and return when only they are left. That may need an unclean election.
  'last replica dies': {
    takes: 'all brokers',
    async run(scene) {
      const { cluster, partition, random, world } = scene;
      const { leader, replicas } = cluster.latest(partition);
      const order = [...replicas.filter((id) => id !== leader), leader].flatMap((id) => cluster.broker(id) ?? []);
      for (const broker of order) {
        await (random.chance(0.5) ? broker.stop() : crash({ ...scene, broker }, 'kill'));
        if (broker !== order.at(-1)) await world.clock.sleep(random.below(2500));
      }
      if (random.chance(0.5)) order.unshift(...order.splice(1, 1));
      for (const broker of order) {
        broker.start();
        await world.clock.sleep(random.below(3000));
      }
    },
  },
  // The broker misses that its replica is taken away and given back, and whatever is cleaned in between.
  'moved and moved back': {
    takes: 'broker',
    async run(scene) {
      const { admin, cluster, partition, broker } = scene;
      const { replicas } = cluster.latest(partition);
      const spare = cluster.brokers.find(({ id }) => !replicas.includes(id));
      if (!spare || replicas.length > 3) return;
      await crash(scene, 'kill');
      await reassign(
        admin,
        partition,
        replicas.map((id) => (id === broker.id ? spare.id : id)),
      );
      await scene.world.clock.sleep(2000);
      await scene.last();
      await reassign(admin, partition, [...replicas]);
      broker.start();
    },
  },
  pause: {
    takes: 'broker',
    async run(scene) {
      const { broker, world, random, clientHosts } = scene;
      const lengthMs = random.below(3500);
      broker.process.clock.pausedUntilMs = world.loop.nowMs + lengthMs;
      const freeze = (each: Scene) => block(each, bothWays(each, [...othersOf(each), ...clientHosts]), 'stall');
      await together({ ...scene, last: () => world.clock.sleep(lengthMs) }, freeze, cutFromEtcd);
    },
  },
  'full disk': { takes: 'broker', group: 'fills a disk', run: fillDisk },
  'wrong store': { takes: 'broker', needsTiering: true, run: mistypeStore },

  // The clients still reach the broker, and it believes that it leads.
  isolate: { run: (scene) => together(scene, cutFromBrokers, cutFromEtcd) },
  'cut from brokers': { run: cutFromBrokers },
  'cut one way': { run: (scene) => block(scene, [scene.random.pick(bothWays(scene, othersOf(scene)))]) },
  'cut from etcd': { run: cutFromEtcd },
  'cut from the store': { needsTiering: true, run: (scene) => cutFromStore(scene, [scene.broker], 'bucket') },
  'etcd down': { run: (scene) => cutFromStore(scene, scene.cluster.brokers, 'etcd') },
  'store down': { needsTiering: true, run: (scene) => cutFromStore(scene, scene.cluster.brokers, 'bucket') },
  'flaky etcd': { run: (scene) => disturbStore(scene, 'etcd') },
  'flaky store': { needsTiering: true, run: (scene) => disturbStore(scene, 'bucket') },
  // Requests take effect, and their clients cannot know.
  'lost responses': {
    run: (scene) =>
      block(
        scene,
        scene.clientHosts.map((host) => [scene.broker.host, host]),
        'stall',
      ),
  },
  'delayed requests': {
    run: (scene) =>
      block(
        scene,
        scene.clientHosts.map((host) => [host, scene.broker.host]),
        'stall',
      ),
  },
  'reset connections': {
    async run(scene) {
      for (const host of [...othersOf(scene), ...scene.clientHosts])
        scene.cluster.network.reset(scene.broker.host, host);
    },
  },
  'slow network': {
    async run({ cluster, broker, random, last }) {
      cluster.extraDelaysMs.set(broker.host, random.pick([50, 200, 600]));
      await last();
      cluster.extraDelaysMs.delete(broker.host);
    },
  },

  reassign: {
    async run({ admin, partition, random, world }) {
      await reassign(admin, partition, chooseReplicas(admin));
      await world.clock.sleep(random.below(300));
      if (random.chance(0.2)) await reassign(admin, partition, null);
      else await electPreferred(admin);
    },
  },
};
