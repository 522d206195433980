import { resolve } from 'node:path';
import { resolveStorageConfig } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { isDeletionHeld, staticLayers } from '../../config/precedence.ts';
import { SHARE_STATE_TOPIC } from '../../coordinator/share/records.ts';
import { ErasureOrders } from '../../metadata/erasure-orders.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { readMetadataImage } from '../../metadata/read-image.ts';
import { ResourceType } from '../../metadata/records.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { lazy } from '../../platform/lazy.ts';
import { groupBy } from '../../platform/lists.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { inlineRunner, type Job, type JobRunner } from '../../platform/threads/jobs.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { readErasureMarks } from '../../storage/format/erasure-marks.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/file-names.ts';
import { readIdentityFile, readTopicId } from '../../storage/format/meta-properties.ts';
import { readUnknownEnd } from '../../storage/format/unknown-end.ts';
import { isMember } from '../../storage/manager/membership.ts';
import { listSideCopies, type SideCopy } from '../../storage/manager/side-copies.ts';
import { measure } from '../../storage/manager/side-copy-sweeper.ts';
import { type Owner, planSideCopy } from '../../storage/policy/side-copies.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../../storage/policy/summary.ts';
import { CATALOG_FILE, isPartOfLog, readCatalog, summariseCatalog } from '../../storage/remote/catalog.ts';
import { allowingTiers, budgetOf } from '../configs.ts';
import { listed } from '../words.ts';
import { listDirectory, type PartitionDir } from './directory-listing.ts';
import { commitsJob, type FoundLog, readLogJob, sharePositionsJob, transactionsJob } from './directory-log.ts';
import { fetchFromFiles, searchFilesByTime } from './directory-records.ts';
import { countJob } from './segment-walk.ts';
import { findLeftovers, measureDirectory, openTransactionsOf, readTimestampAt, viewDirectory } from './shared.ts';
import { remoteCopiesOf, reportSideCopy, type SideCopyReport } from './side-copies.ts';
import type { NodeSource } from './source.ts';
import {
  activeOf,
  type Commit,
  dirOf,
  type ErasureView,
  type OfflinePartition,
  type PartitionView,
  type RecordCount,
  type TopicView,
  withHold,
} from './view.ts';

/** A running broker may delete or swap a segment between the listing and the reading. */
const MAX_READ_ATTEMPTS = 3;
const NO_CONFIGS: ReadonlyMap<string, string> = new Map();
export const PARTIAL_TOPICS_CAVEAT =
  'Some topics have more partitions than are here. Those on other brokers or in other directories are left out.';

export interface DirectoryOptions {
  readonly disk: Disk;
  readonly clock: Clock;
  /** The path is a log directory, or a partition's directory. */
  readonly path: string;
  /** These are the broker's static configs, which no directory holds. They are undefined if the user gave none. */
  readonly settings?: ReadonlyMap<string, string> | undefined;
  /** This is told the size of each log that has been read, and of each segment that has been counted. */
  readonly onProgress?: (sizeBytes: number) => void;
}

export interface DirectorySource extends NodeSource {
  /** This is set if the path was that of a partition's directory. */
  readonly only: PartitionName | undefined;
}

/** What is known of the log directories before any log is read. */
interface Directories extends Pick<NodeSource, 'nodeId' | 'layers' | 'image' | 'runner'>, DirectoryOptions {
  readonly only: PartitionName | undefined;
  readonly paths: readonly string[];
  readonly dirsByTopic: ReadonlyMap<string, readonly PartitionDir[]>;
  readonly caveats: Set<string>;
}

/** A directory of Klamm's or Kafka's, as reports see it. It takes no lock and writes nothing. */
export function directorySource(options: DirectoryOptions): DirectorySource {
  const directories = findDirectories(options);
  const { disk, clock, onProgress, only, layers, image, runner, paths, dirsByTopic, caveats } = directories;
  const topics = new Map<string, Promise<TopicView>>();
  const counting = new Semaphore(1);
  // Nobody else waits for this thread.
  const pause = async (): Promise<void> => {};

  async function readTopic(name: string): Promise<TopicView | undefined> {
    const dirs = dirsByTopic.get(name);
    if (dirs && !topics.has(name)) topics.set(name, viewTopic(directories, name, dirs).then(withHolds));
    return topics.get(name);
  }

  async function withHolds(topic: TopicView): Promise<TopicView> {
    if (!topic.config.retentionGroups) return topic;
    const commits = await readCommitsIn(topic);
    return { ...topic, partitions: topic.partitions.map((view) => withHold(view, commits)) };
  }

  const readCommits = lazy(async (): Promise<Commit[]> => {
    const commits = await fold('__consumer_offsets', commitsJob, 'groups');
    const shares = await fold(SHARE_STATE_TOPIC, sharePositionsJob, 'share groups');
    if (shares.length === 0) return commits;
    // A share group names its topics by their ids, which each partition's directory has too.
    const names = new Map([...dirsByTopic].map(([name, [first]]) => [first && idOf(disk, image, first), name]));
    const named = shares.flatMap(({ group, topicId, partition, offset, finishedCount }) => {
      const topic = names.get(topicId);
      return topic === undefined ? [] : { group, topic, partition, offset, finishedCount };
    });
    return [...commits, ...named];
  });
  const readCommitsIn = async ({ name }: TopicView): Promise<Commit[]> =>
    (await readCommits()).filter(({ topic }) => topic === name);

  async function fold<T>(topic: string, job: Job<PartitionView, T[]>, what: string): Promise<T[]> {
    const parts: T[][] = [];
    for (const partition of (await readTopic(topic))?.partitions ?? []) {
      try {
        parts.push(await runner.run(job, partition));
      } catch (error) {
        caveats.add(`The ${what} in ${dirNameOf(partition)} are left out. ${messageOf(error)}`);
      }
    }
    return parts.flat();
  }

  async function count(
    view: PartitionView,
    segments: readonly SegmentSummary[],
    readsTimes: boolean | undefined,
  ): Promise<RecordCount[]> {
    const counts: RecordCount[] = [];
    for (const { baseOffset, sizeBytes } of segments) {
      const range = { dir: dirOf(view), swapPaths: view.swapPaths, baseOffset, fromPosition: 0, toPosition: sizeBytes };
      const orders = [{ ...range, startOffset: view.log.logStartOffset, readsTimes }];
      if (sizeBytes === 0) counts.push({ records: 0, markers: 0, damage: undefined });
      else await runner.run(countJob, orders, { onReport: (count) => void counts.push(count) });
      onProgress?.(sizeBytes);
    }
    return counts;
  }

  return {
    origin: 'directory',
    nodeId: directories.nodeId,
    only,
    layers,
    image,
    topicNames: [...dirsByTopic.keys()].sort(),
    caveats,
    runner,
    nowMs: () => clock.wallMs(),
    pause,
    readTopic,
    readCommits,
    readCommitsIn,
    readGroupStates: async () => new Map(),
    readTransactions: () => fold('__transaction_state', transactionsJob, 'transactional ids'),
    readDirectories: () => paths.map((path) => viewDirectory(disk, path)),
    readUsage: (path) => measureDirectory(options, path, paths),
    readErasures: () => findErasures(directories, readTopic),
    readLeftovers: (path) => findLeftovers(disk, path, pause),
    readSideCopies: (topic) => judgeSideCopies(directories, readTopic, topic),
    bytesWrittenTo: () => null,
    countRecords: (view, segments, _, readsTimes) => counting.run(() => count(view, segments, readsTimes)),
    timestampAt: (view, offset) => readTimestampAt(runner, view, offset),
    offsetAt: async (view, timeMs) => searchFilesByTime(disk, view, timeMs),
    fetch: async (view, offset, maxBytes) => fetchFromFiles(disk, view, offset, maxBytes),
    firstFetchableOffset: ({ log }) => log.logStartOffset,
    remoteFiles: () => [],
  };
}

function findDirectories(options: DirectoryOptions): Directories {
  const { disk, clock, path, settings: file = NO_CONFIGS } = options;
  const given = listDirectory(disk, path);
  const caveats = new Set<string>();

  // With the broker's configs at hand, its other directories can be found.
  const { logDirs } = resolveStorageConfig(staticLayers(file));
  const named = logDirs.map((each) => resolve(each));
  const others = named.includes(given.directory) ? named.filter((each) => each !== given.directory) : [];
  const listings = [given, ...others.filter((each) => disk.stat(each)).map((each) => listDirectory(disk, each))];
  const paths = listings.map(({ directory }) => directory);
  const image = findImage(disk, paths, file.get('metadata.log.dir'), caveats);
  const stored = (name: string): ReadonlyMap<string, string> => image?.configs(ResourceType.broker, name) ?? NO_CONFIGS;
  const nodeId = Number(readNodeId(disk, given.directory) ?? -1);
  const layers = {
    broker: stored(`${nodeId}`),
    cluster: stored(''),
    file: allowingTiers(file),
  };

  const dirs = listings.flatMap(({ partitions }) => partitions);
  const strays = new Set(dirs.filter((found) => image && isStray(disk, image, found)));
  const dirsByTopic = groupBy(
    dirs.filter((found) => !strays.has(found)),
    ({ topic }) => topic,
  );
  const leftovers = [...listings.flatMap((listing) => listing.leftovers), ...[...strays].map(dirNameOf)];
  if (!options.settings) {
    caveats.add(
      "A directory does not hold the broker's server.properties, so Kafka's defaults stand in for it. Give it with --config, or single configs with --override.",
    );
  }
  if (leftovers.length > 0)
    caveats.add(`These directories belong to no topic, and are left out: ${listed(leftovers)}.`);
  const runner = inlineRunner(disk, clock);
  return { ...options, only: given.only, nodeId, layers, image, runner, paths, dirsByTopic, caveats };
}

function findImage(
  disk: Disk,
  paths: readonly string[],
  metadataLogDir: string | undefined,
  caveats: Set<string>,
): MetadataImage | undefined {
  const isInCluster = paths.some((path) => isMember(disk, path));
  let cause = isInCluster
    ? 'This is a broker of a cluster, whose metadata is in etcd and is known only to the running broker.'
    : 'There is no metadata log here: the broker used ZooKeeper, or keeps it in another directory, which --config can name.';
  try {
    for (const path of isInCluster ? [] : [...paths, metadataLogDir]) {
      const image = path === undefined ? undefined : readMetadataImage(disk, resolve(path));
      if (image) return image;
    }
  } catch (error) {
    cause = `The metadata log cannot be read (${messageOf(error)})`;
  }
  caveats.add(
    `${cause} So the topics' own configs are unknown. A topic is taken to be compacted if it is internal or has a cleaner checkpoint.`,
  );
  return undefined;
}

function isStray(disk: Disk, image: MetadataImage, { topic, dir }: PartitionDir): boolean {
  const wanted = image.topics.get(topic);
  try {
    return !wanted || (readTopicId(disk, dir) ?? wanted.id) !== wanted.id;
  } catch {
    // Reading its log will fail too, and say why.
    return false;
  }
}

function idOf(disk: Disk, image: MetadataImage | undefined, { topic, dir }: PartitionDir): string | undefined {
  try {
    return image?.topics.get(topic)?.id ?? readTopicId(disk, dir);
  } catch {
    // Reading its log will fail too, and say why.
    return undefined;
  }
}

function readNodeId(disk: Disk, directory: string): string | undefined {
  const identity = readIdentityFile(disk, directory);
  return identity?.get('node.id') ?? identity?.get('broker.id');
}

async function viewTopic(directories: Directories, name: string, dirs: readonly PartitionDir[]): Promise<TopicView> {
  const { disk, image, layers, runner, caveats, onProgress } = directories;
  const wasCleaned = isInternalTopic(name) || dirs.some(({ firstDirtyOffset }) => firstDirtyOffset !== undefined);
  const usual = wasCleaned ? new Map([['cleanup.policy', 'compact']]) : NO_CONFIGS;
  const assumed = name === SHARE_STATE_TOPIC ? new Map([['retention.ms', '-1']]) : usual;
  const settings = image?.configs(ResourceType.topic, name) ?? assumed;
  const { tiering, ...untiered } = resolveLogConfig(settings, layersOfTopic(name, layers));
  const hasCatalog = tiering && dirs.some(({ dir }) => disk.stat(`${dir}/${CATALOG_FILE}`));
  const config = tiering && hasCatalog ? { ...untiered, tiering } : untiered;
  if (tiering && !hasCatalog) {
    caveats.add(
      "No catalog of remote segments is here for a tiered topic: it is Kafka's, or nothing is uploaded yet. Its local part is shown, with dates by retention.ms. A segment that is uploaded leaves the disk sooner, by local.retention.ms.",
    );
  }
  if (dirs.length < (image?.topics.get(name)?.partitions.length ?? 0)) {
    caveats.add(
      name === '__consumer_offsets' || name === SHARE_STATE_TOPIC
        ? `Only some partitions of ${name} are here, so groups may be missing.`
        : PARTIAL_TOPICS_CAVEAT,
    );
  }
  const [partitions, offline]: [PartitionView[], OfflinePartition[]] = [[], []];
  const budgetBytes = budgetOf(layers);
  for (const found of dirs.toSorted((a, b) => a.partition - b.partition)) {
    const { topic, partition, directory } = found;
    try {
      const { log: local, swapPaths, producers, damage } = await readLog(runner, found);
      const log = withRemoteTier(disk, found, local, tiering !== undefined);
      const cleaner = { firstDirtyOffset: found.firstDirtyOffset, tombstonesDueAtMs: undefined };
      const state = { cleaner, cleaningFailure: undefined, openTransactions: openTransactionsOf(producers), damage };
      const unknownEnd = readUnknownEnd(disk, found.dir);
      partitions.push({ topic, partition, directory, config, log, swapPaths, unknownEnd, budgetBytes, ...state });
      onProgress?.(log.segments.at(-1)?.sizeBytes ?? 0);
    } catch (error) {
      offline.push({ partition, directory, cause: messageOf(error) });
    }
  }
  return { name, settings, areAssumed: !image, config, partitions, offline };
}

async function readLog(runner: JobRunner, found: PartitionDir, attempt = 1): Promise<FoundLog> {
  try {
    return await runner.run(readLogJob, found);
  } catch (error) {
    if (codeOf(error) !== 'ENOENT' || attempt === MAX_READ_ATTEMPTS) throw error;
    return readLog(runner, found, attempt + 1);
  }
}

/**
 * Klamm keeps a catalog of the remote segments in the directory. Kafka leaves only the log's start, in its checkpoint.
 */
function withRemoteTier(
  disk: Disk,
  { dir, logStartOffset }: PartitionDir,
  local: LogSummary,
  isTiered: boolean,
): LogSummary {
  const catalog = readCatalog(disk, dir);
  if (!isTiered && !(catalog && isPartOfLog(catalog))) return local;
  const unknown = { startOffset: logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  return { ...local, remote: catalog ? summariseCatalog(catalog, local.logStartOffset) : unknown };
}

/** Each partition's directory says how far it has been erased. */
async function findErasures({ disk, image }: Directories, readTopic: NodeSource['readTopic']): Promise<ErasureView[]> {
  const unfinished: ErasureView[] = [];
  for (const { id, orderedAtMs, ends } of image ? new ErasureOrders(image).byId.values() : []) {
    const topics: string[] = [];
    for (const [topicId, own] of ends) {
      const topic = await readTopic(image?.topicsById.get(topicId)?.name ?? '');
      const isLeft = (view: PartitionView): boolean => {
        const { offset = 0, isStoreDone = false } = readErasureMarks(disk, dirOf(view)).orders[id] ?? {};
        const endOffset = Math.min(own[view.partition]?.endOffset ?? 0, activeOf(view.log).endOffset);
        const hasRemote = (view.log.remote?.segments[0]?.baseOffset ?? Infinity) < endOffset;
        return Math.max(offset, view.log.segments[0]?.baseOffset ?? 0) < endOffset || (hasRemote && !isStoreDone);
      };
      if (topic?.partitions.some(isLeft)) topics.push(topic.name);
    }
    if (topics.length > 0) unfinished.push({ id, orderedAtMs, topics, obstacles: [] });
  }
  return unfinished;
}

/** Judges the copies as a broker would that had just started on these directories. */
async function judgeSideCopies(
  { disk, image, layers, runner, paths, dirsByTopic }: Directories,
  readTopic: NodeSource['readTopic'],
  onlyTopic: string | undefined,
): Promise<SideCopyReport[]> {
  async function ownerOf({ owner }: SideCopy): Promise<Owner | undefined> {
    if (!owner) return undefined;
    const { topic, partition, topicId } = owner;
    if (topicId === undefined) return { state: 'unknown' };
    if (image?.deletedTopicIds.has(topicId)) return { state: 'deleted' };
    const view = (await readTopic(topic))?.partitions.find((each) => each.partition === partition);
    if (!view || readTopicId(disk, dirOf(view)) !== topicId) {
      return { state: image && !image.topicsById.has(topicId) ? 'unknown' : 'elsewhere' };
    }
    const { logStartOffset, segments } = acrossTiers(view.log);
    const oldestBaseOffset = segments[0]?.baseOffset ?? 0;
    return { state: 'here', logStartOffset, oldestBaseOffset, hasStartMoved: false, deletes: view.config.deletes };
  }

  const isWanted = (name: { topic: string } | undefined): boolean =>
    onlyTopic === undefined || name?.topic === onlyTopic;
  const reports: SideCopyReport[] = [];
  for (const path of paths) {
    for (const copy of [...listSideCopies(disk, path, isWanted)].flat()) {
      const facts = { copy, extent: await measure(runner, copy), owner: await ownerOf(copy) };
      reports.push(reportSideCopy({ ...facts, verdict: planSideCopy(facts, isDeletionHeld(layers)) }));
    }
  }
  for (const { dir, topic, partition } of [...dirsByTopic.values()].flat().filter(isWanted)) {
    reports.push(...remoteCopiesOf(readCatalog(disk, dir), { topic, partition, location: 'the remote store' }));
  }
  return reports;
}
