// The metrics of logs, log directories and the cleaner.

import { isDeletionHeld } from '../config/precedence.ts';
import type { PartitionImage } from '../metadata/partition.ts';
import { bytesOf, sumOf } from '../platform/lists.ts';
import { viewDirectory } from '../reports/source/shared.ts';
import { isUnderReplicated, spareReplicas } from '../reports/source/view.ts';
import type { Log } from '../storage/log/log.ts';
import type { LogDirectory } from '../storage/manager/log-directory.ts';
import type { PassRecord, StoredLog } from '../storage/manager/stored-log.ts';
import { planCleaning } from '../storage/policy/cleaning.ts';
import { graceMsOf, oldestTimeOf, planMaxAge } from '../storage/policy/max-age.ts';
import { acrossTiers, type LogSummary } from '../storage/policy/summary.ts';
import {
  type Collect,
  counter,
  type Family,
  gauge,
  kafkaGauge,
  kafkaTimer,
  NO_LABELS,
  overLogs,
  perLog,
  type Read,
  type Sample,
  type Scrape,
  single,
} from './family.ts';

const LOG = 'kafka.log:type=Log,name=';
const PARTITION = 'kafka.cluster:type=Partition,name=';
const REPLICAS = 'kafka.server:type=ReplicaManager,name=';

function sizeOf({ segments }: Log, counted = segments.all): number {
  return sumOf(counted, (segment) => segments.sizeOf(segment));
}

function percentOfRetention(log: Log): number {
  const { retentionBytes } = log.config;
  return retentionBytes > 0 && retentionBytes < Infinity ? Math.floor((100 * sizeOf(log)) / retentionBytes) : 0;
}

/** A scrape starts no inspection, so this is undefined until retention has looked at the log. */
function bothTiersOf(log: Log): LogSummary | undefined {
  return log.segments.all.every(({ facts }) => facts) ? acrossTiers(log.summarise()) : undefined;
}

function oldestAgeSeconds(log: Log): number | undefined {
  const nowMs = log.context.clock.wallMs();
  const oldestMs = bothTiersOf(log)?.segments.reduce((min, segment) => Math.min(min, oldestTimeOf(segment)), nowMs);
  return oldestMs === undefined ? undefined : Math.floor((nowMs - oldestMs) / 1000);
}

function overdueBytes(log: Log): number | undefined {
  const summary = log.ages && bothTiersOf(log);
  if (!summary) return undefined;
  // A rewrite begins with a quarter of the grace period left.
  const dueMs = log.context.clock.wallMs() - graceMsOf(log.config) / 4;
  const verdicts = planMaxAge(summary, log.config, log.context.clock.wallMs());
  return bytesOf(summary.segments.filter((_, index) => (verdicts[index]?.purgeAtMs ?? Infinity) < dueMs));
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
  gauge('klamm_log_oldest_record_age_seconds',
    "The age of the oldest record that either tier holds, even below the log's start, or 0. Without a maximum age, only each segment's first batch counts.",
    perLog(oldestAgeSeconds)),
  gauge('klamm_log_max_age_overdue_bytes',
    'The bytes of the segments that hold a record which klamm.retention.max.ms should have removed by now.',
    perLog(overdueBytes)),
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

function byReason(kind: 'rolls' | 'deletions'): Collect {
  return ({ broker }) => [...broker.storage.activity[kind]].map(([reason, count]) => [{ reason }, count]);
}

// biome-ignore format: a table
export const ACTIVITY_FAMILIES: readonly Family[] = [
  counter('klamm_log_rolled_segments_total', 'Segments rolled, by the reason that the log gives.',
    byReason('rolls')),
  counter('klamm_log_deleted_segments_total', 'Segments that retention deleted, by the reason that the log gives.',
    byReason('deletions')),
  ...kafkaTimer('kafka.log:type=LogFlushStats,name=LogFlushRateAndTimeMs', 'Milliseconds that flushing a log took.',
    ({ broker }) => [[NO_LABELS, broker.storage.activity.flushes]]),
];

const LOG_MANAGER = 'kafka.log:type=LogManager,name=';

type ReadDirectory = (directory: LogDirectory<StoredLog>, scrape: Scrape) => number | undefined;

function perDirectory(read: ReadDirectory): Collect {
  return (scrape) =>
    scrape.broker.storage.directories.flatMap((directory): Sample[] => {
      const value = read(directory, scrape);
      return value === undefined ? [] : [[{ logDirectory: directory.path }, value]];
    });
}

function overDirectories(read: ReadDirectory): Collect {
  return single((scrape) => sumOf(scrape.broker.storage.directories, (directory) => read(directory, scrape) ?? 0));
}

const offline: ReadDirectory = ({ health }) => Number(health.failure !== undefined);
const cordoned: ReadDirectory = (directory, { broker }) => Number(broker.storage.isCordoned(directory));

function space(kind: 'totalBytes' | 'usableBytes'): ReadDirectory {
  return ({ path }, { broker }) => {
    const view = viewDirectory(broker.machine.disk, path);
    return view.failure === undefined ? view[kind] : undefined;
  };
}

// biome-ignore format: a table
export const DIRECTORY_FAMILIES: readonly Family[] = [
  kafkaGauge(`${LOG_MANAGER}LogDirectoryOffline`, '1 if a log directory has failed.',
    perDirectory(offline)),
  kafkaGauge(`${LOG_MANAGER}OfflineLogDirectoryCount`, 'Log directories that have failed.',
    overDirectories(offline)),
  kafkaGauge(`${LOG_MANAGER}LogDirectoryCordoned`, '1 if a log directory takes no new partitions.',
    perDirectory(cordoned)),
  kafkaGauge(`${LOG_MANAGER}CordonedLogDirectoryCount`, 'Log directories that take no new partitions.',
    overDirectories(cordoned)),
  gauge('klamm_log_directory_full', '1 if a log directory rejects records for lack of room.',
    perDirectory(({ health }) => Number(health.isFull))),
  gauge('klamm_log_directory_size_bytes', "The size of a log directory's file system.",
    perDirectory(space('totalBytes'))),
  gauge('klamm_log_directory_free_bytes', 'The room that is left there.',
    perDirectory(space('usableBytes'))),
  gauge('klamm_log_directory_budget_bytes', 'klamm.log.dir.max.bytes. Like the two below, it is absent without a budget.',
    perDirectory(({ health }) => health.budget?.maxBytes)),
  gauge('klamm_log_directory_budget_used_bytes', 'All that is in a log directory, in whole blocks.',
    perDirectory(({ health }) => health.budget?.usage.usedBytes)),
  gauge('klamm_log_directory_budget_exhausted', '1 if a log directory rejects records, since nothing in it may be deleted.',
    perDirectory(({ health: { budget } }) => budget && Number(budget.shortage !== undefined))),
];

const CLEANER_MANAGER = 'kafka.log:type=LogCleanerManager,name=';
const CLEANER = 'kafka.log:type=LogCleaner,name=';

/** A scrape starts no inspection, so the ratio is undefined until the cleaner has looked at the log. */
function dirtyRatioOf({ servedLog: log, cleanerState, cleaningFailure }: StoredLog): number | undefined {
  if (!log?.config.compacts || cleaningFailure || log.segments.all.some(({ facts }) => !facts)) return undefined;
  return planCleaning(log.summarise(), log.config, cleanerState, log.context.clock.wallMs()).dirtyRatio;
}

async function maxDirtyPercent(scrape: Scrape): Promise<number> {
  const ratios = await scrape.map(scrape.broker.storage.logs, dirtyRatioOf);
  return Math.floor(100 * ratios.reduce((max, ratio) => Math.max(max, ratio), 0));
}

const isUncleanable = ({ cleaningFailure, servedLog }: StoredLog): boolean =>
  cleaningFailure !== undefined && servedLog?.config.compacts === true;

/** Sums the closed segments that the cleaner has not got through. */
function uncleanableBytes(stored: StoredLog): number {
  const log = stored.servedLog;
  if (!log || !isUncleanable(stored)) return 0;
  const { segments } = log;
  return sizeOf(log, segments.all.slice(segments.indexOf(stored.cleanerState.firstDirtyOffset ?? 0), -1));
}

function latestPass({ broker }: Scrape): PassRecord | undefined {
  let latest: PassRecord | undefined;
  for (const { lastPass } of broker.storage.logs) {
    if (lastPass && lastPass.endedAtMs > (latest?.endedAtMs ?? -Infinity)) latest = lastPass;
  }
  return latest;
}

function ofLatestPass(read: (pass: PassRecord) => number): Collect {
  return single((scrape) => {
    const pass = scrape.once(latestPass);
    return pass ? read(pass) : 0;
  });
}

const sinceLastLook: Collect = ({ broker: { storage, machine } }) => {
  const lookedAtMs = storage.activity.cleanerLookedAtMs;
  return lookedAtMs === undefined ? [] : [[NO_LABELS, Math.round(machine.clock.monotonicMs() - lookedAtMs)]];
};

// biome-ignore format: a table
export const CLEANER_FAMILIES: readonly Family[] = [
  kafkaGauge(`${CLEANER_MANAGER}max-dirty-percent`, 'The dirty ratio of the dirtiest log that can be cleaned.',
    single(maxDirtyPercent)),
  kafkaGauge(`${CLEANER_MANAGER}time-since-last-run-ms`, 'Since the cleaner last looked for work. Absent if it is turned off.',
    sinceLastLook),
  kafkaGauge(`${CLEANER_MANAGER}uncleanable-partitions-count`, 'Partitions whose latest cleaning failed. They are retried.',
    perDirectory(({ logs }) => [...logs].filter(isUncleanable).length)),
  kafkaGauge(`${CLEANER_MANAGER}uncleanable-bytes`, 'The dirty bytes of those partitions.',
    perDirectory(({ logs }) => sumOf([...logs], uncleanableBytes))),
  kafkaGauge(`${CLEANER}cleaner-recopy-percent`, 'The share of its bytes that the latest pass kept.',
    ofLatestPass(({ bytesBefore, bytesAfter }) => Math.floor((100 * bytesAfter) / Math.max(1, bytesBefore)))),
  kafkaGauge(`${CLEANER}max-buffer-utilization-percent`, "The share of its key map's room that the latest pass used.",
    ofLatestPass(({ mapShare }) => Math.floor(100 * mapShare))),
  kafkaGauge(`${CLEANER}max-clean-time-secs`, 'How long the latest pass took.',
    ofLatestPass(({ elapsedMs }) => elapsedMs / 1000)),
  kafkaGauge(`${CLEANER}max-compaction-delay-secs`, 'How long after max.compaction.lag.ms the latest pass began.',
    ofLatestPass(({ lateMs }) => lateMs / 1000)),
  kafkaGauge(`${CLEANER}DeadThreadCount`, 'Always 0: each pass gets a thread, and a failure counts as uncleanable.',
    single(() => 0)),
  gauge('klamm_erasure_pending_logs', 'The logs that may still have records that klamm erase has ordered removed.',
    single(({ broker }) => broker.storage.logs.filter(({ log }) => log?.erasures.length).length)),
  gauge('klamm_deletion_held', '1 while retention, compaction and the expiry of offsets wait for klamm release.',
    single(({ broker }) => Number(isDeletionHeld(broker.layers)))),
];
