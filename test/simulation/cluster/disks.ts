// Faults that lose only what is unsynced, and so nothing that has been acknowledged or read.
import type { Broker } from './cluster.ts';
import { crash, type Fault, type Scene } from './faults.ts';

const SLOW_DELAYS_MS = [[100], [1, 1, 150, 400], [1, 1, 1, 1, 2500], [1000]];

/** The first broker may be in the middle of any work on its disk, and the others go in the same instant. */
async function cutAllPower(scene: Scene) {
  const { cluster, world } = scene;
  await crash(scene, 'power cut', () => {
    for (const broker of cluster.brokers) if (broker.process) broker.end('power cut');
  });
  world.count('losses of all power');
}

/** The power may fail again while the brokers recover, elect their leaders or truncate their logs. */
async function blackOut(scene: Scene) {
  const { cluster, random, world } = scene;
  for (let left = random.pick([1, 1, 2, 3]); left > 0; left--) {
    await cutAllPower(scene);
    await world.clock.sleep(random.below(500));
    for (const broker of cluster.brokers) {
      broker.start();
      await world.clock.sleep(random.pick([0, 0, 300]));
    }
    if (left > 1) await world.clock.sleep(random.pick([10, 100, 1000, 3000]));
  }
}

/** The broker goes on deferring its writes for thirty times its longest wait, so later faults meet that too. */
async function slowDown({ random, last }: Scene, brokers: Broker[]) {
  const delaysMs = random.pick(SLOW_DELAYS_MS);
  for (const broker of brokers) broker.slowDiskDelaysMs = delaysMs;
  await last();
  for (const broker of brokers) broker.slowDiskDelaysMs = undefined;
}

export const DISK_FAULTS: Record<string, Fault> = {
  blackout: { takes: 'all brokers', needsSyncs: true, run: blackOut },
  // A kill leaves unsynced records in the page cache, and the next start must not count them before it has synced them.
  'kills and a blackout': {
    takes: 'all brokers',
    needsSyncs: true,
    async run(scene) {
      const { cluster, random, world } = scene;
      for (const broker of cluster.brokers) broker.end('kill');
      for (const broker of cluster.brokers) broker.start();
      await world.clock.sleep(random.below(3500));
      await blackOut(scene);
    },
  },
  // Unlike a 'power cut', this overlaps with itself and with the faults that lose data.
  reboot: {
    takes: 'broker',
    needsSyncs: true,
    async run(scene) {
      await crash(scene, 'power cut');
      await scene.last();
      scene.broker.start();
    },
  },
  'slow disk': { run: (scene) => slowDown(scene, [scene.broker]) },
  'slow disks': { run: (scene) => slowDown(scene, scene.cluster.brokers) },
};
