// `advanceTime` and `compact`, on every replica. Each replica expires and cleans its own log, but a follower's start
// comes from its leader, and tombstones go only once all replicas have cleaned past them.

import { isInternalTopic } from '../metadata/topic-names.ts';
import { Semaphore } from '../platform/semaphore.ts';
import type { Partition } from '../replication/partition.ts';
import { loadedShares } from '../server/share/load.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { type Brokers, expectTopic, leaderOf, type Replica, replicasOf } from './brokers.ts';
import type { Rig } from './rig.ts';
import { ageReplicas } from './time-jumps.ts';

interface InSync extends Replica {
  readonly stored: StoredLog;
}

/** The replicas that are in sync, with the leader first. */
function inSyncOf(brokers: Brokers, sought: Partition): InSync[] {
  const leader = leaderOf(brokers, sought);
  const followers = replicasOf(brokers, sought).filter(
    ({ broker }) => broker !== leader.broker && sought.image.isr.includes(broker.config.nodeId),
  );
  return [leader, ...followers].flatMap((each) => {
    const { stored } = each.partition;
    return stored ? [{ ...each, stored }] : [];
  });
}

/** Resolves once the followers have what the leader has committed and deleted, and all know how far all have cleaned. */
async function exchange(rig: Rig, [leader, ...followers]: readonly InSync[]): Promise<void> {
  if (!leader || followers.length === 0) return;
  const { name, image } = leader.partition;
  const all = [leader, ...followers];
  const { highWatermark, logStartOffset, config } = leader.stored.expectLog();
  const isWhole = all.length === image.replicas.length && config.compacts && !config.tiering;
  const cleanedOffset = isWhole ? Math.min(...all.map(({ stored }) => stored.cleanedOffset)) : -Infinity;
  await rig.settle(`the replicas of ${name} to agree`, () => {
    if (leader.partition.image !== image || !leader.partition.isLeader) return undefined;
    const late = all.find(({ stored: { log, cleanedEverywhereOffset } }) => {
      if (!log?.isUsable) return false;
      const isCleaned = cleanedEverywhereOffset >= cleanedOffset;
      return log.highWatermark < highWatermark || log.logStartOffset < logStartOffset || !isCleaned;
    });
    if (!late) return undefined;
    leader.broker.replicas.replication?.releaseFollowerFetches();
    return `Broker ${late.broker.config.nodeId} is behind.`;
  });
}

/** A new leader, and a write with `acks=1`, leave records above the high watermark for a moment. They must age too. */
async function untilCommitted(rig: Rig, [leader, ...followers]: readonly InSync[]): Promise<void> {
  if (!leader || followers.length === 0) return;
  const { partition } = leader;
  const log = partition.logFor(-1);
  const { logEndOffset } = log;
  await rig.settle(`the records of ${partition.name} to be committed`, () => {
    const isPending = partition.isLeader && partition.hasEnoughReplicas(log) && log.highWatermark < logEndOffset;
    return isPending ? 'A follower is behind.' : undefined;
  });
}

export function advanceTime(rig: Rig, byMs: number): Promise<void> {
  return rig.use(async (brokers) => {
    await rig.endDeletionHold(brokers);
    const [{ controller, replicas }] = brokers;
    // Offsets and transactions go by the real clock.
    const topics = [...replicas.byName.values()].filter(({ name }) => !isInternalTopic(name));
    const partitions = topics.flatMap((topic) => topic.partitions.map((each) => inSyncOf(brokers, each)));
    for (const inSync of partitions) await untilCommitted(rig, inSync);
    // Locks come first, so that a dead letter can still copy its record.
    for (const broker of brokers)
      await Promise.all((await loadedShares(broker))?.sessions.shares.map((share) => share.age(byMs)) ?? []);
    const turns = new Semaphore(1);
    rig.jumps.keepOnly(controller.image);
    const age = async (inSync: InSync[]): Promise<void> => {
      const partition = inSync[0]?.partition;
      if (!partition) return;
      const logs = inSync.map(({ stored, broker: { config, storage, tiers } }) => {
        return { stored, cleaner: config.storage.cleaner, maxAge: storage.maxAge, tiers };
      });
      const together = { turns, jumps: rig.jumps.of(partition), exchange: () => exchange(rig, inSync) };
      await ageReplicas(logs, byMs, together).catch((error: unknown) => {
        if (controller.image.topicsById.has(partition.topic.id)) throw error;
      });
    };
    const outcomes = await Promise.allSettled(partitions.map(age));
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  });
}

export function compact(rig: Rig, name: string): Promise<void> {
  return rig.use(async (brokers) => {
    await rig.endDeletionHold(brokers);
    for (const partition of expectTopic(brokers, name).partitions) {
      const inSync = inSyncOf(brokers, partition);
      await untilCommitted(rig, inSync);
      // The second round meets the tombstones that the first has had to keep for other replicas.
      for (let rounds = Math.min(2, inSync.length); rounds > 0; rounds--) {
        await exchange(rig, inSync);
        for (const { broker, stored } of inSync) await broker.storage.compact(stored);
      }
    }
  });
}
