// What keeps a broker from its work at this moment, or undefined if nothing does. Only these excuse lateness.
import type { Broker, Cluster } from '../cluster.ts';
import type { PartitionModel } from '../model.ts';

const APPLY_MS = 500;

export const partitionAt = ({ process }: Broker, { topic, index }: PartitionModel) =>
  process?.replicas?.byName.get(topic)?.partitions[index];

export const logAt = (broker: Broker, model: PartitionModel) => partitionAt(broker, model)?.stored?.servedLog;

/** A change of the metadata reaches a broker's logs after a write to its disk, and after earlier changes. */
export const appliedByMs = (broker: Broker, heardAtMs: number) => Math.max(heardAtMs, broker.slowUntilMs) + APPLY_MS;

/** docs/cluster.md: a broker that finds no other after its start cannot tell whether etcd is a backup. */
export const holdsDeletion = ({ process }: Broker) => process?.context?.layers.cluster.has('klamm.deletion.hold');

function ofProcess({ world }: Cluster, { process }: Broker): string | undefined {
  if (!process?.running || process.isStopping) return 'it is down';
  return process.clock.pausedUntilMs > world.loop.nowMs ? 'it is paused' : undefined;
}

export function hindranceOfDisk(cluster: Cluster, broker: Broker): string | undefined {
  if (broker.disk.freeBytes < Infinity) return 'its disk is full';
  if (broker.slowUntilMs > cluster.world.clock.wallMs()) return 'its disk is slow';
  if (holdsDeletion(broker)) return 'it holds deletion';
  return ofProcess(cluster, broker) ?? (broker.process.isOffline ? 'its disk is offline' : undefined);
}

/** The broker that leads the partition in its latest epoch, and knows that. */
export function leaderOf(cluster: Cluster, model: PartitionModel): Broker | undefined {
  const broker = cluster.broker(cluster.latest(model).leader);
  const leads = broker && cluster.isUpToDate(broker.id, model) && partitionAt(broker, model)?.isLeader;
  return leads && !ofProcess(cluster, broker) ? broker : undefined;
}

const isCutFromStore = (cluster: Cluster, { outages, process }: Broker) =>
  outages.bucket > 0 || cluster.faultRates.bucket > 0 || process.objects !== cluster.objects;

export function hindranceOfStore(cluster: Cluster, model: PartitionModel): string | undefined {
  const leader = leaderOf(cluster, model);
  if (!leader) return 'there is no leader';
  if (isCutFromStore(cluster, leader) || cluster.lateWritesUntilMs > cluster.world.clock.wallMs())
    return 'the store is out';
  if (cluster.extraDelaysMs.has(leader.host)) return 'the network is slow';
  return hindranceOfDisk(cluster, leader);
}

/** A follower goes by its leader's start and clock, and may be sent again what its leader has not removed. */
export function hindranceOfReplica(cluster: Cluster, broker: Broker, model: PartitionModel): string | undefined {
  const own = hindranceOfDisk(cluster, broker);
  if (own) return own;
  if (broker.excuses.has('damage') && partitionAt(broker, model)?.needsRepair) return 'it is damaged';
  const leader = leaderOf(cluster, model);
  if (!leader || !cluster.isUpToDate(broker.id, model)) return 'it knows of no leader';
  // A key's earlier values must leave the store first, and each replica looks there for itself.
  if (model.isTiered && model.compacts && isCutFromStore(cluster, broker)) return 'it is cut from the store';
  const inStore = model.isTiered && model.compacts ? hindranceOfStore(cluster, model) : undefined;
  if (inStore || leader === broker) return inStore;
  if (model.isTiered && broker.process.objects !== cluster.objects) return 'it does not fetch, with the wrong store';
  const { network, extraDelaysMs } = cluster;
  const isCut = network.blockageOf(broker.host, leader.host) ?? network.blockageOf(leader.host, broker.host);
  return isCut || extraDelaysMs.has(broker.host) || extraDelaysMs.has(leader.host)
    ? 'it is cut from its leader'
    : undefined;
}
