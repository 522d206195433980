// What reports are made from. A running broker and a directory on disk both give this same plain data.

import type { LogConfig } from '../../config/log-config.ts';
import { neededInSync } from '../../metadata/decisions/election.ts';
import type { PartitionImage } from '../../metadata/partition.ts';
import { dirNameOf } from '../../storage/format/dir-names.ts';
import { floorSlot } from '../../storage/format/index-format.ts';
import type { UnknownEnd } from '../../storage/format/unknown-end.ts';
import type { CleanerState } from '../../storage/policy/cleaning.ts';
import { planRetention, planRetentionOnceUploaded, type RetentionVerdict } from '../../storage/policy/retention.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../../storage/policy/summary.ts';
import type { SwapPaths } from '../../storage/scan/partition-files.ts';

export interface OpenTransaction {
  readonly producerId: number;
  readonly producerEpoch: number;
  readonly firstOffset: number;
  /** Of the producer's latest batch here. */
  readonly lastTimestamp: number;
}

export interface PartitionView {
  readonly topic: string;
  readonly partition: number;
  /** The log directory that holds its directory. */
  readonly directory: string;
  readonly config: LogConfig;
  readonly log: LogSummary;
  /** Set by a directory, in which a stop may have interrupted a swap. */
  readonly swapPaths?: SwapPaths;
  readonly cleaner: CleanerState;
  /** From here on, tombstones that are due wait for another replica. */
  readonly heldOffset?: number;
  readonly cleaningFailure: { readonly cause: string; readonly count: number; readonly retryAtMs: number } | undefined;
  readonly openTransactions: readonly OpenTransaction[];
  /** Each names a file and what is wrong with it. */
  readonly damage: readonly string[];
  readonly unknownEnd?: UnknownEnd | undefined;
}

export interface OfflinePartition {
  /** Set if its directory is gone. */
  readonly unknownEnd?: UnknownEnd | undefined;
  readonly partition: number;
  readonly directory: string | undefined;
  readonly cause: string;
}

export interface Placement extends PartitionImage {
  readonly partition: number;
}

/** As the broker that is asked sees it. */
export interface ClusterView {
  readonly nodeId: number;
  readonly brokerCount: number;
  readonly downBrokerIds: readonly number[];
  /** With etcd. */
  readonly isInTouch: boolean;
}

export interface TopicView {
  readonly name: string;
  /** The topic's own. */
  readonly settings: ReadonlyMap<string, string>;
  /** They are a guess, for lack of a metadata log. */
  readonly areAssumed?: boolean;
  readonly config: LogConfig;
  /** In order. A directory may hold only some of a topic's partitions. */
  readonly partitions: readonly PartitionView[];
  readonly offline: readonly OfflinePartition[];
  /** On a broker of a cluster: every partition's, also of those that are not here. */
  readonly placements?: readonly Placement[] | undefined;
}

export interface Commit {
  readonly group: string;
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
}

export interface DirectoryView {
  readonly path: string;
  readonly totalBytes: number;
  readonly usableBytes: number;
  /** The broker has had a write rejected for lack of room, and has found none since. */
  readonly isFull: boolean;
  /** Why it is offline. */
  readonly failure: string | undefined;
}

export interface SegmentFile {
  readonly path: string;
  readonly sizeBytes: number;
  readonly tier: 'local' | 'remote';
}

export interface RecordCount {
  /** From the log start offset on, without transaction markers. Aborted records count until the cleaner drops them. */
  readonly records: number;
  readonly markers: number;
  /** Why the count ends before the file does. */
  readonly damage: string | undefined;
}

export const activeOf = ({ segments }: LogSummary): SegmentSummary => segments.at(-1) as SegmentSummary;

export function sumOf<T>(items: readonly T[], amountOf: (item: T) => number): number {
  return items.reduce((sum, item) => sum + amountOf(item), 0);
}

export const bytesOf = (segments: readonly { sizeBytes: number }[]): number =>
  sumOf(segments, ({ sizeBytes }) => sizeBytes);

/** Of the segment that holds `offset`, or of the first if the offset lies before them all. */
export function segmentIndexOf({ segments }: LogSummary, offset: number): number {
  const offsets = { count: segments.length, keyAt: (slot: number) => (segments[slot] as SegmentSummary).baseOffset };
  return Math.max(0, floorSlot(offsets, offset));
}

export const dirOf = (partition: PartitionView): string => `${partition.directory}/${dirNameOf(partition)}`;

/** The oldest segments, which are in remote storage alone. */
export function remoteOnlyCount(log: LogSummary): number {
  return log.remote ? acrossTiers(log).segments.length - log.segments.length : 0;
}

/** For each local segment, when its local copy can go. One that is yet to be uploaded is taken to be so by then. */
export function planLocalCopies(log: LogSummary, config: LogConfig, nowMs: number): RetentionVerdict[] {
  const willUpload = config.tiering?.copies && log.remote?.problem === undefined;
  return (willUpload ? planRetentionOnceUploaded : planRetention)(log, config, nowMs);
}

/** The configs that decide what stays on the local disk. */
export function localConfigOf(config: LogConfig): LogConfig {
  const { tiering } = config;
  return tiering
    ? { ...config, retentionMs: tiering.localRetentionMs, retentionBytes: tiering.localRetentionBytes }
    : config;
}

/** Replicas that a reassignment is still filling do not count as missing. */
export const isUnderReplicated = ({ replicas, adding = [], isr }: PartitionImage): boolean =>
  isr.length < replicas.length - adding.length;

/** How many may leave the ISR before writes with `acks=all` are rejected. Below 0, they are. */
export const spareReplicas = (partition: PartitionImage, minInsyncReplicas: number): number =>
  partition.isr.length - neededInSync(partition, minInsyncReplicas);
