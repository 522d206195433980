// What reports are made from. A running broker and a directory on disk both give this same plain data.

import type { LogConfig } from '../../config/log-config.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import type { Transaction } from '../../coordinator/transaction/transaction.ts';
import type { PartitionImage } from '../../metadata/partition.ts';
import { KlammError } from '../../platform/errors.ts';
import { floorSlot } from '../../storage/format/index-format.ts';
import type { UnknownEnd } from '../../storage/format/unknown-end.ts';
import type { CleanerState } from '../../storage/policy/cleaning.ts';
import type { LogSummary, SegmentSummary } from '../../storage/policy/summary.ts';
import type { Leftovers } from './shared.ts';
import type { SideCopyReport } from './side-copies.ts';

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

export interface RecordCount {
  /** From the log start offset on, without transaction markers. Aborted records count until the cleaner drops them. */
  readonly records: number;
  readonly markers: number;
  /** Why the count ends before the file does. */
  readonly damage: string | undefined;
}

export interface NodeSource {
  readonly origin: 'broker' | 'directory';
  readonly layers: ConfigLayers;
  readonly cluster?: ClusterView | undefined;
  /** Sorted. */
  readonly topicNames: readonly string[];
  /** What this source cannot tell, or has had to assume. It grows as the source is read. */
  readonly caveats: ReadonlySet<string>;
  nowMs(): number;
  /** To be awaited after work on this many segments, so that a broker's clients get their turns. */
  pause(segmentCount: number): Promise<void>;
  readTopic(name: string): Promise<TopicView | undefined>;
  readCommits(): Promise<Commit[]>;
  /** The coordinator's unfinished transactions, by transactional id. */
  readTransactions(): Promise<[id: string, transaction: Transaction][]>;
  readDirectories(): DirectoryView[];
  /** It lists every directory of that log directory. */
  readLeftovers(path: string): Promise<Leftovers>;
  /** Of one topic's name, or of all. */
  readSideCopies(topic?: string): Promise<SideCopyReport[]>;
  /** One for each segment. Undefined for one that is still being counted after `waitMs`; a later call will have it. */
  countRecords(
    partition: PartitionView,
    segments: readonly SegmentSummary[],
    waitMs: number,
  ): Promise<(RecordCount | undefined)[]>;
  /** Of the next record from `offset` on, or -1. Undefined if its segment has no more, or only markers. */
  timestampAt(partition: PartitionView, offset: number): Promise<number | undefined>;
}

export async function expectTopic(source: NodeSource, name: string): Promise<TopicView> {
  const topic = await source.readTopic(name);
  if (topic) return topic;
  const place = source.origin === 'broker' ? 'The broker' : 'The directory';
  throw new KlammError('KLAMM_UNKNOWN_TOPIC', `${place} has no topic ${name}. \`klamm explain\` lists the topics.`);
}

export function narrowed(topic: TopicView, wanted: number | undefined): TopicView {
  if (wanted === undefined) return topic;
  const isWanted = ({ partition }: { partition: number }): boolean => partition === wanted;
  const [partitions, offline] = [topic.partitions.filter(isWanted), topic.offline.filter(isWanted)];
  const placements = topic.placements?.filter(isWanted);
  if (partitions.length + offline.length > 0) return { ...topic, partitions, offline, placements };
  if (placements?.[0]) {
    const message = `${topic.name}-${wanted} has no replica on this broker. Ask broker ${placements[0].replicas.join(' or ')}.`;
    throw new KlammError('KLAMM_UNKNOWN_PARTITION', message);
  }
  throw new KlammError(
    'KLAMM_UNKNOWN_PARTITION',
    `${topic.name} has no partition ${wanted} here. Leave it out to see them all.`,
  );
}

export async function readTopics(
  source: NodeSource,
  names: Iterable<string> = source.topicNames,
): Promise<TopicView[]> {
  const topics: TopicView[] = [];
  for (const name of names) {
    const topic = await source.readTopic(name);
    if (topic) topics.push(topic);
  }
  return topics;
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
