// The one interface that says "a running broker or a directory". `broker.ts`, `directory.ts` and `../cluster/` implement
// it, and `explain`, `doctor`, `plan`, the group metrics and the console read through it.

import type { Fetched } from '../../client/fetch.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import type { Transaction } from '../../coordinator/transaction/transaction.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { KlammError } from '../../platform/errors.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { BrokerContext } from '../../server/context.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import type { Leftovers } from './shared.ts';
import type { SideCopyReport } from './side-copies.ts';
import type {
  ClusterView,
  Commit,
  DirectoryView,
  ErasureView,
  PartitionView,
  RecordCount,
  SegmentFile,
  TopicView,
  Usage,
} from './view.ts';

/** What a broker has at hand for an answer. The source has its own replicas, as far as the caller may see them. */
interface Asked {
  readonly source: NodeSource;
  readonly broker: BrokerContext;
  readonly rights: Rights | undefined;
  readonly signal: AbortSignal;
}

/**
 * Work that one broker has another do, listed in `../cluster/questions.ts`. Arguments and answers are plain data. An
 * answer asks no question of its own, which could wait for the connection that the first one holds.
 */
export interface Question<Args, Answer> {
  readonly name: string;
  /** It has no time limit, and a connection of its own, which closes when the caller goes away. */
  readonly isLong?: boolean;
  answer(asked: Asked, args: Args): Answer | Promise<Answer>;
}

/** These shape the source that a question is answered from. */
export interface Given {
  /** The source has these commits, and not those of the groups that its broker coordinates. */
  readonly commits?: readonly Commit[] | undefined;
  readonly onlyPartition?: number | undefined;
}

export interface Brokers {
  readonly ids: readonly number[];
  /** These have not answered. Each cause ends a sentence that begins with the broker, as "is down" does. */
  readonly absent: ReadonlyMap<number, string>;
  /** These name the absent brokers, and what the others could not tell. */
  readonly caveats: Set<string>;
  askOne<Args, Answer>(id: number, question: Question<Args, Answer>, args: Args, given?: Given): Promise<Answer>;
  /** Gives the answers by rising id. This broker's is always among them, and any other that is not is absent. */
  askAll<Args, Answer>(
    question: Question<Args, Answer>,
    args: Args,
    given?: Given,
  ): Promise<{ brokerId: number; answer: Answer }[]>;
}

/** A source is a plain object whose methods need no `this`, so a caller may copy it and replace some of them. */
export interface NodeSource {
  readonly origin: 'broker' | 'directory';
  readonly nodeId: number;
  readonly layers: ConfigLayers;
  /** A directory without a metadata log has no image. */
  readonly image: MetadataImage | undefined;
  readonly cluster?: ClusterView | undefined;
  /** Only the source of a whole cluster has these. */
  readonly brokers?: Brokers | undefined;
  /** The names are sorted. */
  readonly topicNames: readonly string[];
  /** What this source cannot tell, or has had to assume. The set grows as the source is read. */
  readonly caveats: ReadonlySet<string>;
  /** Jobs run on a broker's workers, and for a directory on the caller's thread. */
  readonly runner: JobRunner;
  nowMs(): number;
  /** A report awaits this after its work on so many segments, so that a broker's clients get their turns. */
  pause(segmentCount: number): Promise<void>;

  /** Says which topics are about to be read, so that other brokers are asked for many at once. */
  readAhead?(names: readonly string[]): void;
  readTopic(name: string): Promise<TopicView | undefined>;
  readCommits(): Promise<Commit[]>;
  /** Gives the commits in one topic. In a cluster, that includes the groups that other brokers coordinate. */
  readCommitsIn(topic: TopicView): Promise<Commit[]>;
  /** This is set with ACLs on. The commits of other groups are left out, and `*` asks about all groups. */
  mayDescribeGroup?(group: string): boolean;
  /** Gives each group's state by its id. Only a running coordinator knows states. */
  readGroupStates(): Promise<Map<string, string>>;
  /** Gives the coordinator's unfinished transactions, by transactional id. */
  readTransactions(): Promise<[id: string, transaction: Transaction][]>;
  readDirectories(): DirectoryView[];
  /** Measures a log directory as its budget does. That is slow, unless a running broker has one. */
  readUsage(path: string): Promise<Usage>;
  readErasures(): Promise<ErasureView[]>;
  /** This is slow, since it lists every partition directory of that log directory. */
  readLeftovers(path: string): Promise<Leftovers>;
  /** Gives the copies of one topic, or of all topics. */
  readSideCopies(topic?: string): Promise<SideCopyReport[]>;
  /** Counts from the broker's start. A directory gives null. */
  bytesWrittenTo(topic: string): number | null;

  /** Gives a count for each segment. A count that takes longer than `waitMs` is undefined, and a later call has it. */
  countRecords(
    view: PartitionView,
    segments: readonly SegmentSummary[],
    waitMs: number,
    readsTimes?: boolean,
  ): Promise<(RecordCount | undefined)[]>;
  /** Gives the time of the next record from `offset` on, or -1. It is undefined if its segment has only markers. */
  timestampAt(view: PartitionView, offset: number): Promise<number | undefined>;
  /** Gives the offset of the first record whose timestamp is `timeMs` or later. */
  offsetAt(view: PartitionView, timeMs: number): Promise<number | undefined>;
  /** Gives the batches from the one that holds `offset` on, as Fetch does. The first is whole, however large. */
  fetch(view: PartitionView, offset: number, maxBytes: number): Promise<Fetched>;
  /** `fetch` has nothing below this offset. Only a running broker reads the remote tier. */
  firstFetchableOffset(view: PartitionView): number;
  remoteFiles(view: PartitionView, baseOffset: number): SegmentFile[];
}

/** The source takes all that it tells of commits from one list, and asks no coordinator again for a topic's. */
export function withCommits(source: NodeSource, readCommits: NodeSource['readCommits']): NodeSource {
  const readCommitsIn = async ({ name }: TopicView) => (await readCommits()).filter(({ topic }) => topic === name);
  return { ...source, readCommits, readCommitsIn };
}

export async function expectTopic(source: NodeSource, name: string): Promise<TopicView> {
  const topic = await source.readTopic(name);
  if (topic) return topic;
  const holder = source.origin === 'broker' ? 'The broker' : 'The directory';
  throw new KlammError('KLAMM_UNKNOWN_TOPIC', `${holder} has no topic ${name}. \`klamm explain\` lists the topics.`);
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
  const all = [...names];
  source.readAhead?.(all);
  for (const name of all) {
    const topic = await source.readTopic(name);
    if (topic) topics.push(topic);
  }
  return topics;
}

export async function expectPartition(source: NodeSource, { topic, partition }: PartitionName): Promise<PartitionView> {
  const { partitions, offline } = narrowed(await expectTopic(source, topic), partition);
  if (partitions[0]) return partitions[0];
  throw new KlammError('KLAMM_READ_FAILED', `${topic}-${partition} cannot be read. ${offline[0]?.cause}`);
}

/** Counts consecutive segments of `acrossTiers`. The count of a remote segment comes from its manifest. */
export async function countAcrossTiers(
  source: NodeSource,
  view: PartitionView,
  segments: readonly SegmentSummary[],
  waitMs: number,
  readsTimes = false,
): Promise<(RecordCount | undefined)[]> {
  const { remote } = view.log;
  const localBase = view.log.segments[0]?.baseOffset ?? 0;
  const local = segments.filter(({ baseOffset }) => baseOffset >= localBase);
  const recordCounts = new Map(remote?.segments.map(({ baseOffset, recordCount }) => [baseOffset, recordCount]));
  const remoteOnly = segments.slice(0, segments.length - local.length).map(({ baseOffset, endOffset }) => {
    const records = Math.min(recordCounts.get(baseOffset) ?? 0, Math.max(0, endOffset - (remote?.startOffset ?? 0)));
    return { records, markers: 0, damage: undefined };
  });
  return [...remoteOnly, ...(await source.countRecords(view, local, waitMs, readsTimes))];
}
