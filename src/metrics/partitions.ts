import type { PartitionImage } from '../metadata/partition.ts';
import { isUnderReplicated, spareReplicas } from '../reports/replication.ts';
import { sumOf } from '../reports/view.ts';
import type { Log } from '../storage/log/log.ts';
import { type Family, kafkaGauge, single } from './family.ts';
import { overLogs, perLog, type Read } from './scrape.ts';

const LOG = 'kafka.log:type=Log,name=';
const PARTITION = 'kafka.cluster:type=Partition,name=';
const REPLICAS = 'kafka.server:type=ReplicaManager,name=';

/** Asking a segment that has not been inspected yet would open its file. */
export function sizeOf({ segments, context }: Log, counted = segments.all): number {
  return sumOf(counted, ({ facts, data }) => facts?.sizeBytes ?? context.disk.stat(data.path)?.sizeBytes ?? 0);
}

function percentOfRetention(log: Log): number {
  const { retentionBytes } = log.config;
  return retentionBytes > 0 && retentionBytes < Infinity ? Math.floor((100 * sizeOf(log)) / retentionBytes) : 0;
}

/** As in Kafka, only the leader reports on a partition's replicas, so that a sum over the brokers counts it once. */
function asLeader(read: (image: PartitionImage, log: Log) => number | boolean): Read {
  return (log, { image }, { config }) => (image.leader === config.nodeId ? Number(read(image, log)) : 0);
}

const underMinIsr = asLeader((image, { config }) => spareReplicas(image, config.minInsyncReplicas) < 0);
const atMinIsr = asLeader((image, { config }) => spareReplicas(image, config.minInsyncReplicas) === 0);
const underReplicated = asLeader(isUnderReplicated);

// biome-ignore format: a table
export const PARTITION_FAMILIES: readonly Family[] = [
  kafkaGauge(`${LOG}Size`, "The bytes in a partition's local segments, without their indexes.",
    perLog((log) => sizeOf(log))),
  kafkaGauge(`${LOG}NumLogSegments`, "A partition's local segments.",
    perLog((log) => log.segments.all.length)),
  kafkaGauge(`${LOG}LogStartOffset`, 'The first offset that can be read.',
    perLog((log) => log.logStartOffset)),
  kafkaGauge(`${LOG}LogEndOffset`, 'The offset that the next record gets.',
    perLog((log) => log.logEndOffset)),
  kafkaGauge(`${LOG}RetentionSizeInPercent`, 'Size as a percentage of retention.bytes, or 0 without that limit.',
    perLog(percentOfRetention)),
  kafkaGauge(`${PARTITION}LastStableOffsetLag`, 'The offsets that open transactions hide from read_committed consumers.',
    perLog((log) => log.highWatermark - log.lastStableOffset)),
  kafkaGauge(`${PARTITION}ReplicasCount`, "A partition's replicas. Like the four below, it is 0 except on the leader.",
    perLog(asLeader(({ replicas }) => replicas.length))),
  kafkaGauge(`${PARTITION}InSyncReplicasCount`, "A partition's replicas that are in sync.",
    perLog(asLeader(({ isr }) => isr.length))),
  kafkaGauge(`${PARTITION}UnderReplicated`, '1 if a replica is out of sync.',
    perLog(underReplicated)),
  kafkaGauge(`${PARTITION}UnderMinIsr`, '1 if fewer replicas are in sync than min.insync.replicas.',
    perLog(underMinIsr)),
  kafkaGauge(`${PARTITION}AtMinIsr`, '1 if exactly min.insync.replicas are in sync.',
    perLog(atMinIsr)),
  kafkaGauge(`${REPLICAS}UnderReplicatedPartitions`, 'Partitions led here with a replica out of sync.',
    single(overLogs(underReplicated))),
  kafkaGauge(`${REPLICAS}UnderMinIsrPartitionCount`, 'Partitions led here with fewer replicas in sync than min.insync.replicas.',
    single(overLogs(underMinIsr))),
  kafkaGauge(`${REPLICAS}AtMinIsrPartitionCount`, 'Partitions led here with exactly min.insync.replicas in sync.',
    single(overLogs(atMinIsr))),
  kafkaGauge(`${REPLICAS}LeaderCount`, 'Partitions that this broker leads.',
    single(overLogs(asLeader(() => 1)))),
  kafkaGauge(`${REPLICAS}ReassigningPartitions`, 'Partitions led here that are being reassigned.',
    single(overLogs(asLeader(({ adding, removing }) => (adding ?? removing) !== undefined)))),
];
