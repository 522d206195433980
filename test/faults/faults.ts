// Each fault does its harm, waits, and undoes it.
import { mkdirSync, readdirSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { DAMAGE } from './damage.ts';
import type { Party } from './network.ts';
import { partitionsIn, segmentsOf } from './replicas.ts';
import { type FaultKind, SESSION_MS } from './schedule.ts';
import { PATIENT, type Scene, stopCleanly } from './stage.ts';

const othersOf = ({ cluster, nodeId }: Scene) => cluster.brokers.map((_, at) => at + 1).filter((id) => id !== nodeId);

async function cut({ network, lastsMs }: Scene, ways: [Party, Party][]) {
  if (!network) throw new Error('This fault needs network namespaces');
  const repair = await network.cut(ways);
  await sleep(lastsMs);
  await repair();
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

/** What reached an active segment in the last second was only in the page cache. */
async function losePower(broker: BrokerProcess) {
  const partitions = partitionsIn(broker);
  const actives = () => partitions.flatMap((partition) => segmentsOf(broker, partition).slice(-1));
  const sizes = new Map(actives().map((path) => [path, statSync(path, { throwIfNoEntry: false })?.size]));
  await sleep(1000);
  await broker.kill();
  for (const path of actives()) truncateSync(path, Math.min(sizes.get(path) ?? 0, statSync(path).size));
}

async function killAll({ cluster, nodeId, lastsMs, revive }: Scene, harm: (broker: BrokerProcess) => void) {
  await Promise.all(cluster.brokers.map((broker) => broker.kill()));
  harm(cluster.broker(nodeId));
  await sleep(lastsMs);
  await Promise.all(cluster.brokers.map((broker) => revive(broker)));
}

/** It may well be rejected, amid another fault. */
const electPreferred = ({ cluster, nodeId }: Scene) =>
  cluster.broker(nodeId).send(ElectLeaders, 2, { electionType: 0, topicPartitions: null, timeoutMs: SESSION_MS });

/** The partitions of a topic whose ISR has the broker, as another broker sees them. */
async function inSyncOf(scene: Scene, topic: string) {
  const partitions = await scene.cluster.partitions(topic, scene.cluster.broker(othersOf(scene)[0]));
  return partitions.filter(({ isrNodes }) => isrNodes.includes(scene.nodeId));
}

/** The clients have to get on while the disk is still full. */
async function fillDisk(scene: Scene) {
  const { disks, nodeId, load } = scene;
  if (!disks) throw new Error('This fault needs a mount namespace');
  await disks[nodeId - 1].whileFull(async () => {
    await until(
      'the full broker to leave the ISRs',
      async () => (await inSyncOf(scene, 'plain')).length === 0,
      PATIENT,
    );
    await load.untilWorking();
  });
}

/** By the manual's steps. What was changed since the backup is changed again before deletion is released. */
async function restoreEtcd({ cluster, backup, revive, tiering, load }: Scene) {
  await Promise.all(cluster.brokers.map(stopCleanly));
  await cluster.etcd.restore(backup);
  await Promise.all(cluster.brokers.map((broker) => revive(broker)));
  await load.untilWorking();
  await tiering.apply();
  await cluster.untilInSync();
  await outputOf(runKlamm('release', '--execute', '--bootstrap-server', cluster.firstRunning.address));
}

/** Half of the time it is a replacement, whose empty disk cannot tell it that the store is another. */
async function mistypeStore(scene: Scene) {
  const { cluster, nodeId, lastsMs, random, revive, store, dir } = scene;
  const broker = cluster.broker(nodeId);
  const wrong = join(dir, 'wrong-store');
  mkdirSync(wrong, { recursive: true });
  await stopCleanly(broker);
  if (random.chance(0.5)) rmSync(broker.directory, { recursive: true });
  await revive(broker, { 'klamm.remote.url': `${pathToFileURL(wrong)}` }).catch((error) => {
    if (!/exited with code 1:.*KLAMM_REMOTE_/s.test(error.message)) throw error;
  });
  if (broker.isRunning) {
    await sleep(lastsMs);
    const joined = await inSyncOf(scene, 'tiered');
    if (joined.length > 0) throw new Error(`With a wrong store, broker ${nodeId} is in sync for a tiered topic`);
    await broker.stop();
  }
  const uploads = readdirSync(wrong, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.log'));
  if (uploads.length > 0) throw new Error(`Broker ${nodeId} uploaded to a wrong store: ${uploads[0]}`);
  await revive(broker, { 'klamm.remote.url': `${pathToFileURL(store)}` });
}

export const FAULTS: Record<FaultKind, (scene: Scene) => Promise<unknown>> = {
  kill: (scene) => takeDown(scene, (broker) => broker.kill()),
  restart: (scene) => takeDown(scene, stopCleanly),
  pause: ({ cluster, nodeId, lastsMs }) => freeze(cluster.broker(nodeId), lastsMs),
  'pause-etcd': ({ cluster, lastsMs }) => freeze(cluster.etcd, lastsMs),
  async 'stop-etcd'({ cluster, lastsMs }) {
    await cluster.etcd.stop();
    await sleep(lastsMs);
    await cluster.etcd.start();
    // A broker that missed changes then finds its watch compacted.
    await cluster.etcd.compact();
  },
  'elect-preferred': electPreferred,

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
  'kill-all': (scene) => killAll(scene, () => {}),
  // So others lead, with no more than what they had saved as followers.
  'kill-all-lose-disk': (scene) => killAll(scene, ({ directory }) => rmSync(directory, { recursive: true })),

  ...DAMAGE,
  'fill-disk': fillDisk,
  'restore-etcd': restoreEtcd,
  'toggle-tiering': ({ tiering }) => tiering.toggle(),
  'mistype-store': mistypeStore,
};
