// What reports are made from. A running broker and a directory on disk both give this same plain data.

import type { LogConfig } from '../../config/log-config.ts';
import { EVERY_GROUP } from '../../config/retention-groups.ts';
import { neededInSync } from '../../metadata/decisions/election.ts';
import type { PartitionImage } from '../../metadata/partition.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import type { Cadence } from '../../platform/time/cadence.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { floorSlot } from '../../storage/format/index-format.ts';
import type { UnknownEnd } from '../../storage/format/unknown-end.ts';
import type { BudgetVerdict } from '../../storage/policy/budget.ts';
import type { CleanerState } from '../../storage/policy/cleaning.ts';
import { type GroupPosition, groupHoldOf } from '../../storage/policy/group-hold.ts';
import { ageSpanMsOf } from '../../storage/policy/max-age.ts';
import { planRetention, planRetentionOnceUploaded, type RetentionVerdict } from '../../storage/policy/retention.ts';
import { rollAgeMsOf } from '../../storage/policy/roll.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../../storage/policy/summary.ts';
import type { SwapPaths } from '../../storage/scan/partition-files.ts';

export interface OpenTransaction {
  readonly producerId: number;
  readonly producerEpoch: number;
  readonly firstOffset: number;
  /** This is the timestamp of the producer's latest batch in the partition. */
  readonly lastTimestamp: number;
}

/** When the background work on a log will run. The cleaner may be turned off, and only a tiered log has rounds. */
export interface Checks {
  readonly retention: Cadence | undefined;
  readonly cleaner: Cadence | undefined;
  readonly tier: Cadence | undefined;
}

export interface PartitionView {
  readonly topic: string;
  readonly partition: number;
  /** In a cluster, the replica is on this broker. */
  readonly brokerId?: number | undefined;
  /** This is the log directory, which holds the partition's directory. */
  readonly directory: string;
  readonly config: LogConfig;
  readonly log: LogSummary;
  /** Only a running broker knows these. */
  readonly checks?: Checks | undefined;
  /** This is `klamm.log.dir.max.bytes`, if it is set. */
  readonly budgetBytes?: number | undefined;
  /** What a budget that is exceeded takes at once. A running broker has done that, so only its previews have this. */
  readonly trim?:
    | Pick<BudgetVerdict, 'dueBytes' | 'evictOffset' | 'uploadOffset' | 'startOffset' | 'cutPosition'>
    | undefined;
  /** Another broker leads the partition. */
  readonly isFollower?: boolean;
  /** Set by a directory, in which a stop may have interrupted a swap. */
  readonly swapPaths?: SwapPaths;
  readonly cleaner: CleanerState;
  /** A running broker removes no tombstone from this offset on. */
  readonly tombstoneLimitOffset?: number;
  /** From this offset on, tombstones that are due wait for another replica, a group or the remote store. */
  readonly heldOffset?: number;
  readonly cleaningFailure: { readonly cause: string; readonly count: number; readonly retryAtMs: number } | undefined;
  readonly openTransactions: readonly OpenTransaction[];
  /** Each line names a file and what is wrong with it. */
  readonly damage: readonly string[];
  readonly unknownEnd?: UnknownEnd | undefined;
}

export interface OfflinePartition {
  /** This is set if the partition's directory is gone. */
  readonly unknownEnd?: UnknownEnd | undefined;
  readonly partition: number;
  readonly directory: string | undefined;
  readonly cause: string;
}

export interface Placement extends PartitionImage {
  readonly partition: number;
}

/** The cluster as the broker that is asked sees it. */
export interface ClusterView {
  readonly nodeId: number;
  readonly brokerCount: number;
  readonly downBrokerIds: readonly number[];
  /** The broker can reach etcd. */
  readonly isInTouch: boolean;
}

export interface TopicView {
  readonly name: string;
  /** These are the topic's own configs, without the broker's defaults. */
  readonly settings: ReadonlyMap<string, string>;
  /** The configs are a guess, for lack of a metadata log. */
  readonly areAssumed?: boolean;
  readonly config: LogConfig;
  /** The partitions are in order. A directory may hold only some of a topic's partitions. */
  readonly partitions: readonly PartitionView[];
  readonly offline: readonly OfflinePartition[];
  /** A broker of a cluster has these for every partition, also for those with no replica here. */
  readonly placements?: readonly Placement[] | undefined;
}

export interface Commit extends GroupPosition {
  readonly topic: string;
  readonly partition: number;
}

export interface DirectoryView {
  /** This is set in a cluster. */
  readonly brokerId?: number | undefined;
  readonly path: string;
  readonly totalBytes: number;
  readonly usableBytes: number;
  /** The broker has had a write rejected for lack of room, and has found none since. */
  readonly isFull: boolean;
  /** This says why the directory is offline. */
  readonly failure: string | undefined;
}

export interface Usage {
  /** This is what `du` finds, without the files that only wait for their removal. */
  readonly usedBytes: number;
  /** A running broker says here why it rejects records, while it does. */
  readonly shortage: string | null;
  /** Gives the part that one file takes. JSON lacks this. */
  readonly bytesAt?: (path: string) => number;
}

/** An order to erase that this broker, or this directory, has not finished. */
export interface ErasureView {
  readonly id: string;
  readonly orderedAtMs: number;
  /** These topics may still have its records. */
  readonly topics: readonly string[];
  /** An order that has no obstacle is being carried out, or waits for a broker to start. */
  readonly obstacles: readonly { readonly topic: string | null; readonly cause: string; readonly message: string }[];
}

export interface SegmentFile {
  readonly path: string;
  readonly sizeBytes: number;
  readonly tier: 'local' | 'remote';
}

export interface RecordCount {
  /** The count begins at the log start offset, and leaves out markers. Aborted records count until they are cleaned. */
  readonly records: number;
  readonly markers: number;
  /** This is set if the file still has records below the log start offset. */
  readonly deletedRecords?: number | undefined;
  /** This is set if times were asked for. It covers records below the start too, and is Infinity if none has a time. */
  readonly oldestTimestamp?: number;
  /** This says why the count ends before the file does. */
  readonly damage: string | undefined;
}

export const activeOf = ({ segments }: LogSummary): SegmentSummary => segments.at(-1) as SegmentSummary;

/** Finds the segment that holds `offset`, or the first segment if the offset lies before them all. */
export function segmentIndexOf({ segments }: LogSummary, offset: number): number {
  const offsets = { count: segments.length, keyAt: (slot: number) => (segments[slot] as SegmentSummary).baseOffset };
  return Math.max(0, floorSlot(offsets, offset));
}

export const dirOf = (partition: PartitionView): string => `${partition.directory}/${dirNameOf(partition)}`;

/** Gives the partition what its configs hold for groups. `commits` are those in all partitions of its topic. */
export function withHold(view: PartitionView, commits: readonly Commit[]): PartitionView {
  const { partition, config } = view;
  const { groupHold: _, ...log } = view.log;
  if (!config.retentionGroups) return { ...view, log };
  const groupHold = groupHoldOf(config.retentionGroups, commits, { partition, logEndOffset: activeOf(log).endOffset });
  return { ...view, log: { ...log, groupHold } };
}

/** Clients lose records when the leader deletes them. It has the same hold as its followers, but its own checks. */
export function asLeader(view: PartitionView): PartitionView {
  if (!view.isFollower) return view;
  const { groupHold } = view.log;
  const log = groupHold ? { ...view.log, groupHold: { ...groupHold, isFollower: false } } : view.log;
  return { ...view, log, checks: undefined };
}

export const waitsFor = ({ retentionGroups = [] }: LogConfig, group: string): boolean =>
  retentionGroups.includes(group) || retentionGroups.includes(EVERY_GROUP);

/** Counts the oldest segments, which are only in remote storage. */
export function remoteOnlyCount(log: LogSummary): number {
  return log.remote ? acrossTiers(log).segments.length - log.segments.length : 0;
}

/** Plans when each local copy can be deleted. A segment that waits for its upload is taken to be uploaded by then. */
export function planLocalCopies(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  const willUpload = config.tiering?.copies && log.remote?.problem === undefined;
  return (willUpload ? planRetentionOnceUploaded : planRetention)(log, config, nowMs);
}

/** Gives the config that limits the time that a segment spans, and that time. */
export function spanOf(config: LogConfig): ['segment.ms' | 'max.compaction.lag.ms' | 'klamm.retention.max.ms', number] {
  const ageMs = rollAgeMsOf(config);
  if (ageSpanMsOf(config) < ageMs) return ['klamm.retention.max.ms', ageSpanMsOf(config)];
  return [ageMs < config.segmentMs ? 'max.compaction.lag.ms' : 'segment.ms', ageMs];
}

/** The configs that decide what stays on the local disk. */
export function localConfigOf(config: LogConfig): LogConfig {
  const { tiering } = config;
  return tiering
    ? {
        ...config,
        deletes: config.deletes || config.compacts,
        retentionMs: tiering.localRetentionMs,
        retentionBytes: tiering.localRetentionBytes,
      }
    : config;
}

/** Replicas that a reassignment is still filling do not count as missing. */
export const isUnderReplicated = ({ replicas, adding = [], isr }: PartitionImage): boolean =>
  isr.length < replicas.length - adding.length;

/** Counts the replicas that may leave the ISR before `acks=all` writes are rejected. Below 0, they are rejected. */
export const spareReplicas = (partition: PartitionImage, minInsyncReplicas: number): number =>
  partition.isr.length - neededInSync(partition, minInsyncReplicas);

export interface TopicTotals {
  /** The count covers both tiers. */
  readonly segmentCount: number;
  /** These bytes are on the local disk. */
  readonly sizeBytes: number;
  /** The size is null unless the topic is tiered. */
  readonly remoteBytes: number | null;
}

export function totalsOf({ config, partitions }: Pick<TopicView, 'config' | 'partitions'>): TopicTotals {
  return {
    segmentCount: sumOf(partitions, ({ log }) => acrossTiers(log).segments.length),
    sizeBytes: sumOf(partitions, ({ log }) => bytesOf(log.segments)),
    remoteBytes: config.tiering ? sumOf(partitions, ({ log }) => bytesOf(log.remote?.segments ?? [])) : null,
  };
}
