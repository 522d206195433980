// Each fault does its harm, waits, and undoes it.
import { readdirSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import type { KlammCluster } from '../support/cluster.ts';
import type { Network, Party } from './network.ts';
import { type FaultKind, SESSION_MS } from './schedule.ts';

export interface Scene {
  cluster: KlammCluster;
  network: Network | undefined;
  nodeId: number;
  lastsMs: number;
  /** Keeps a broker's output, which its next start would replace. */
  revive(broker: BrokerProcess): Promise<void>;
}

const othersOf = ({ cluster, nodeId }: Scene) => cluster.brokers.map((_, at) => at + 1).filter((id) => id !== nodeId);

async function cut({ network, lastsMs }: Scene, ways: [Party, Party][]) {
  if (!network) throw new Error('This fault needs network namespaces');
  const mend = await network.cut(ways);
  await sleep(lastsMs);
  await mend();
}

function cutFrom(scene: Scene, parties: Party[]) {
  return cut(
    scene,
    parties.flatMap((party): [Party, Party][] => [
      [scene.nodeId, party],
      [party, scene.nodeId],
    ]),
  );
}

async function takeDown({ cluster, nodeId, lastsMs, revive }: Scene, end: (broker: BrokerProcess) => Promise<unknown>) {
  await end(cluster.broker(nodeId));
  await sleep(lastsMs);
  await revive(cluster.broker(nodeId));
}

async function freeze(process: { pause(): void; resume(): void }, lastsMs: number) {
  process.pause();
  await sleep(lastsMs);
  process.resume();
}

/** The segments of one partition, in order. */
export function segmentsOf({ directory }: BrokerProcess, partition: string): string[] {
  const names = readdirSync(join(directory, partition)).filter((name) => name.endsWith('.log'));
  return names.sort().map((name) => join(directory, partition, name));
}

/** What reached an active segment in the last second was only in the page cache. */
async function losePower(broker: BrokerProcess) {
  const partitions = readdirSync(broker.directory).filter((name) =>
    /^(plain|atomic|copies|__(cons|trans)\w+)-\d+$/.test(name),
  );
  const actives = () => partitions.flatMap((partition) => segmentsOf(broker, partition).slice(-1));
  const sizes = new Map(actives().map((path) => [path, statSync(path).size]));
  await sleep(1000);
  await broker.kill();
  for (const path of actives()) truncateSync(path, Math.min(sizes.get(path) ?? 0, statSync(path).size));
}

export const FAULTS: Record<FaultKind, (scene: Scene) => Promise<unknown>> = {
  kill: (scene) => takeDown(scene, (broker) => broker.kill()),
  restart: (scene) =>
    takeDown(scene, async (broker) => {
      const exitCode = await broker.stop();
      if (exitCode !== 0) throw new Error(`A clean stop of broker ${scene.nodeId} gave exit code ${exitCode}`);
    }),
  pause: ({ cluster, nodeId, lastsMs }) => freeze(cluster.broker(nodeId), lastsMs),
  'pause-etcd': ({ cluster, lastsMs }) => freeze(cluster.etcd, lastsMs),
  async 'stop-etcd'({ cluster, lastsMs }) {
    await cluster.etcd.stop();
    await sleep(lastsMs);
    await cluster.etcd.start();
    // A broker that missed changes then finds its watch compacted.
    await cluster.etcd.compact();
  },
  async 'elect-preferred'({ cluster, nodeId }) {
    // It may well be refused, amid another fault.
    await cluster
      .broker(nodeId)
      .send(ElectLeaders, 2, { electionType: 0, topicPartitions: null, timeoutMs: SESSION_MS });
  },

  // The clients still reach it, and it believes that it leads.
  isolate: (scene) => cutFrom(scene, ['etcd', ...othersOf(scene)]),
  'cut-from-brokers': (scene) => cutFrom(scene, othersOf(scene)),
  'cut-from-etcd': (scene) => cutFrom(scene, ['etcd']),
  'cut-one-link': (scene) => cutFrom(scene, othersOf(scene).slice(0, 1)),
  // Requests take effect, and those who made them cannot know.
  'drop-answers': (scene) =>
    cut(scene, [
      [scene.nodeId, 'clients'],
      ['etcd', scene.nodeId],
    ]),

  // Back within its session, it is the likeliest to be trusted wrongly.
  'lose-power': (scene) => takeDown({ ...scene, lastsMs: 0 }, losePower),
  'lose-disk': (scene) =>
    takeDown(scene, async (broker) => {
      await broker.kill();
      rmSync(broker.directory, { recursive: true });
    }),
  // The leader dies with records that no follower has.
  'strand-writes': (scene) =>
    takeDown(scene, async (leader) => {
      const followers = othersOf(scene).map((nodeId) => scene.cluster.broker(nodeId));
      for (const follower of followers) follower.pause();
      await sleep(SESSION_MS / 3);
      await leader.kill();
      for (const follower of followers) follower.resume();
    }),
  async 'kill-all'({ cluster, lastsMs, revive }) {
    await Promise.all(cluster.brokers.map((broker) => broker.kill()));
    await sleep(lastsMs);
    await Promise.all(cluster.brokers.map(revive));
  },
};
