import { resolve } from 'node:path';
import { resolveStorageConfig } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { type ConfigLayers, isDeletionHeld } from '../../config/precedence.ts';
import { ResourceType } from '../../metadata/config-records.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { readMetadataImage } from '../../metadata/read-image.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { inlineRunner, type Job, type JobRunner } from '../../platform/threads/jobs.ts';
import type { Clock } from '../../platform/time/clock.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/dir-names.ts';
import { readIdentityFile, readTopicId } from '../../storage/format/meta-properties.ts';
import { readUnknownEnd } from '../../storage/format/unknown-end.ts';
import { isMember } from '../../storage/manager/membership.ts';
import { listSideCopies, type SideCopy } from '../../storage/manager/side-copies.ts';
import { measure } from '../../storage/manager/side-copy-sweeper.ts';
import { type Owner, planSideCopy } from '../../storage/policy/side-copies.ts';
import { acrossTiers, type LogSummary, type SegmentSummary } from '../../storage/policy/summary.ts';
import { CATALOG_FILE, isPartOfLog, readCatalog, summariseCatalog } from '../../storage/remote/catalog.ts';
import { allowingTiers } from '../configs.ts';
import { listed } from '../words.ts';
import { listDirectory, type PartitionDir } from './directory-listing.ts';
import { commitsJob, type FoundLog, readLogJob, transactionsJob } from './directory-log.ts';
import { countJob } from './segment-walk.ts';
import { dirOf, findLeftovers, type Leftovers, openTransactionsOf, readTimestampAt, viewDirectory } from './shared.ts';
import { remoteCopiesOf, reportSideCopy, type SideCopyReport } from './side-copies.ts';
import type {
  Commit,
  DirectoryView,
  NodeSource,
  OfflinePartition,
  PartitionView,
  RecordCount,
  TopicView,
} from './view.ts';

/** A running broker may delete or swap a segment between the listing and the reading. */
const MAX_READINGS = 3;
const NO_CONFIGS: ReadonlyMap<string, string> = new Map();

export interface DirectoryOptions {
  readonly disk: Disk;
  readonly clock: Clock;
  /** A log directory, or a partition's directory. */
  readonly path: string;
  /** The broker's static configs, which no directory holds. Undefined if the user gave none. */
  readonly settings?: ReadonlyMap<string, string> | undefined;
  /** Told the size of each log that has been read, and of each segment that has been counted. */
  readonly onProgress?: (sizeBytes: number) => void;
}

/** A directory of Klamm's or Kafka's, as reports see it. It takes no lock and writes nothing. */
export class DirectorySource implements NodeSource {
  readonly origin = 'directory';
  readonly layers: ConfigLayers;
  readonly topicNames: readonly string[];
  readonly caveats = new Set<string>();
  /** Set if the path was that of a partition's directory. */
  readonly only: PartitionName | undefined;
  readonly #options: DirectoryOptions;
  readonly #runner: JobRunner;
  readonly #paths: readonly string[];
  readonly #image: MetadataImage | undefined;
  readonly #dirs = new Map<string, PartitionDir[]>();
  readonly #topics = new Map<string, Promise<TopicView>>();
  readonly #counting = new Semaphore(1);
  #commits: Promise<Commit[]> | undefined;

  constructor(options: DirectoryOptions) {
    const { disk, clock, path, settings: file = NO_CONFIGS } = options;
    this.#options = options;
    this.#runner = inlineRunner(disk, clock);
    const given = listDirectory(disk, path);
    this.only = given.only;

    // With the broker's configs at hand, its other directories can be found.
    const { logDirs } = resolveStorageConfig({ broker: NO_CONFIGS, cluster: NO_CONFIGS, file });
    const named = logDirs.map((each) => resolve(each));
    const others = named.includes(given.directory) ? named.filter((each) => each !== given.directory) : [];
    const listings = [given, ...others.filter((each) => disk.stat(each)).map((each) => listDirectory(disk, each))];
    this.#paths = listings.map(({ directory }) => directory);
    this.#image = this.#readImage([...this.#paths, file.get('metadata.log.dir')]);
    const stored = (name: string): ReadonlyMap<string, string> =>
      this.#image?.configs(ResourceType.broker, name) ?? NO_CONFIGS;
    this.layers = {
      broker: stored(readNodeId(disk, given.directory) ?? '-1'),
      cluster: stored(''),
      file: allowingTiers(file),
    };

    const leftovers = listings.flatMap((listing) => listing.leftovers);
    for (const found of listings.flatMap(({ partitions }) => partitions)) {
      if (this.#isStray(found)) leftovers.push(dirNameOf(found));
      else if (!this.#dirs.get(found.topic)?.push(found)) this.#dirs.set(found.topic, [found]);
    }
    this.topicNames = [...this.#dirs.keys()].sort();
    if (!options.settings) {
      this.caveats.add(
        "A directory does not hold the broker's server.properties, so Kafka's defaults stand in for it. Give it with --config, or single configs with --override.",
      );
    }
    if (leftovers.length > 0) {
      this.caveats.add(`These directories belong to no topic, and are left out: ${listed(leftovers)}.`);
    }
  }

  #readImage(paths: readonly (string | undefined)[]): MetadataImage | undefined {
    let cause =
      'There is no metadata log here: the broker used ZooKeeper, or keeps it in another directory, which --config can name.';
    const isOfCluster = this.#paths.some((path) => isMember(this.#options.disk, path));
    if (isOfCluster)
      cause = 'This is a broker of a cluster, whose metadata is in etcd and is known only to the running broker.';
    try {
      for (const path of isOfCluster ? [] : paths) {
        const image = path === undefined ? undefined : readMetadataImage(this.#options.disk, resolve(path));
        if (image) return image;
      }
    } catch (error) {
      cause = `The metadata log cannot be read (${messageOf(error)})`;
    }
    this.caveats.add(
      `${cause} So the topics' own configs are unknown. A topic is taken to be compacted if it is internal or the cleaner has been at it.`,
    );
    return undefined;
  }

  #isStray({ topic, dir }: PartitionDir): boolean {
    if (!this.#image) return false;
    const wanted = this.#image.topics.get(topic);
    try {
      return !wanted || (readTopicId(this.#options.disk, dir) ?? wanted.id) !== wanted.id;
    } catch {
      // Reading its log will fail too, and say why.
      return false;
    }
  }

  /** Undefined where there is no metadata log. */
  get image(): MetadataImage | undefined {
    return this.#image;
  }

  nowMs(): number {
    return this.#options.clock.wallMs();
  }

  /** Nobody else waits for this thread. */
  async pause(): Promise<void> {}

  async readTopic(name: string): Promise<TopicView | undefined> {
    const dirs = this.#dirs.get(name);
    if (!dirs) return undefined;
    const topic = this.#topics.get(name) ?? this.#readTopic(name, dirs);
    this.#topics.set(name, topic);
    return topic;
  }

  async #readTopic(name: string, dirs: readonly PartitionDir[]): Promise<TopicView> {
    const wasCleaned = isInternalTopic(name) || dirs.some(({ firstDirtyOffset }) => firstDirtyOffset !== undefined);
    const assumed = wasCleaned ? new Map([['cleanup.policy', 'compact']]) : NO_CONFIGS;
    const settings = this.#image?.configs(ResourceType.topic, name) ?? assumed;
    const { tiering, ...untiered } = resolveLogConfig(settings, this.layers);
    const hasKlammsTier = tiering && dirs.some(({ dir }) => this.#options.disk.stat(`${dir}/${CATALOG_FILE}`));
    const config = tiering && hasKlammsTier ? { ...untiered, tiering } : untiered;
    if (tiering && !hasKlammsTier) {
      this.caveats.add(
        "No catalog of remote segments is here for a tiered topic: it is Kafka's, or nothing is uploaded yet. Its local part is shown, with dates by retention.ms. A segment that is uploaded leaves the disk sooner, by local.retention.ms.",
      );
    }
    if (dirs.length < (this.#image?.topics.get(name)?.partitions.length ?? 0)) {
      this.caveats.add(
        name === '__consumer_offsets'
          ? 'Only some partitions of __consumer_offsets are here, so groups may be missing.'
          : 'Some topics have more partitions than lie here. Those on other brokers or in other directories are left out.',
      );
    }
    const [partitions, offline]: [PartitionView[], OfflinePartition[]] = [[], []];
    for (const found of dirs.toSorted((a, b) => a.partition - b.partition)) {
      const { topic, partition, directory } = found;
      try {
        const { log: local, producers, damage } = await this.#readLog(found);
        const log = withRemoteTier(this.#options.disk, found, local, tiering !== undefined);
        const cleaner = { firstDirtyOffset: found.firstDirtyOffset, tombstonesDueAtMs: undefined };
        const state = { cleaner, cleaningFailure: undefined, openTransactions: openTransactionsOf(producers), damage };
        const unknownEnd = readUnknownEnd(this.#options.disk, found.dir);
        partitions.push({ topic, partition, directory, config, log, unknownEnd, ...state });
        this.#options.onProgress?.(log.segments.at(-1)?.sizeBytes ?? 0);
      } catch (error) {
        offline.push({ partition, directory, cause: messageOf(error) });
      }
    }
    return { name, settings, areAssumed: !this.#image, config, partitions, offline };
  }

  async #readLog(found: PartitionDir, reading = 1): Promise<FoundLog> {
    try {
      return await this.#runner.run(readLogJob, found);
    } catch (error) {
      if (codeOf(error) !== 'ENOENT' || reading === MAX_READINGS) throw error;
      return this.#readLog(found, reading + 1);
    }
  }

  readCommits(): Promise<Commit[]> {
    this.#commits ??= this.#fold('__consumer_offsets', commitsJob, 'groups');
    return this.#commits;
  }

  readTransactions(): ReturnType<NodeSource['readTransactions']> {
    return this.#fold('__transaction_state', transactionsJob, 'transactional ids');
  }

  async #fold<T>(topic: string, job: Job<PartitionView, T[]>, what: string): Promise<T[]> {
    const parts: T[][] = [];
    for (const partition of (await this.readTopic(topic))?.partitions ?? []) {
      try {
        parts.push(await this.#runner.run(job, partition));
      } catch (error) {
        this.caveats.add(`The ${what} in ${dirNameOf(partition)} are left out. ${messageOf(error)}`);
      }
    }
    return parts.flat();
  }

  readDirectories(): DirectoryView[] {
    return this.#paths.map((path) => viewDirectory(this.#options.disk, path));
  }

  readLeftovers(path: string): Promise<Leftovers> {
    return findLeftovers(this.#options.disk, path, this.pause);
  }

  async readSideCopies(topic?: string): Promise<SideCopyReport[]> {
    const directories = { disk: this.#options.disk, runner: this.#runner, paths: this.#paths, image: this.#image };
    const dirs = topic === undefined ? [...this.#dirs.values()].flat() : (this.#dirs.get(topic) ?? []);
    const remote = dirs.flatMap((found) => remoteCopiesIn(this.#options.disk, found));
    return [...(await readSideCopies(this, directories, topic)), ...remote];
  }

  countRecords(partition: PartitionView, segments: readonly SegmentSummary[]): Promise<RecordCount[]> {
    return this.#counting.run(() => this.#count(partition, segments));
  }

  async #count(partition: PartitionView, segments: readonly SegmentSummary[]): Promise<RecordCount[]> {
    const counts: RecordCount[] = [];
    for (const { baseOffset, sizeBytes } of segments) {
      const stretch = { dir: dirOf(partition), baseOffset, fromPosition: 0, toPosition: sizeBytes };
      const orders = [{ ...stretch, startOffset: partition.log.logStartOffset }];
      if (sizeBytes === 0) counts.push({ records: 0, markers: 0, damage: undefined });
      else await this.#runner.run(countJob, orders, { onReport: (count) => void counts.push(count) });
      this.#options.onProgress?.(sizeBytes);
    }
    return counts;
  }

  timestampAt(partition: PartitionView, offset: number): Promise<number | undefined> {
    return readTimestampAt(this.#runner, partition, offset);
  }
}

function readNodeId(disk: Disk, directory: string): string | undefined {
  const identity = readIdentityFile(disk, directory);
  return identity?.get('node.id') ?? identity?.get('broker.id');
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

function remoteCopiesIn(disk: Disk, { dir, topic, partition }: PartitionDir): SideCopyReport[] {
  return remoteCopiesOf(readCatalog(disk, dir), { topic, partition, location: 'the remote store' });
}

interface Directories {
  disk: Disk;
  runner: JobRunner;
  paths: readonly string[];
  image: MetadataImage | undefined;
}

async function ownerOf(
  source: NodeSource,
  { disk, image }: Directories,
  { owner }: SideCopy,
): Promise<Owner | undefined> {
  if (!owner) return undefined;
  const { topic, partition, topicId } = owner;
  if (topicId === undefined) return { state: 'unknown' };
  if (image?.deletedTopicIds.has(topicId)) return { state: 'deleted' };
  const view = (await source.readTopic(topic))?.partitions.find((each) => each.partition === partition);
  if (!view || readTopicId(disk, dirOf(view)) !== topicId) {
    return { state: image && !image.topicsById.has(topicId) ? 'unknown' : 'elsewhere' };
  }
  const { logStartOffset, segments } = acrossTiers(view.log);
  const oldestBaseOffset = segments[0]?.baseOffset ?? 0;
  return { state: 'here', logStartOffset, oldestBaseOffset, hasStartMoved: false, deletes: view.config.deletes };
}

/** As a broker that had just started on these directories would judge them. */
async function readSideCopies(source: NodeSource, directories: Directories, topic?: string): Promise<SideCopyReport[]> {
  const { disk, runner, paths } = directories;
  const reports: SideCopyReport[] = [];
  for (const path of paths) {
    for (const copy of [...listSideCopies(disk, path, (name) => topic === undefined || name?.topic === topic)].flat()) {
      const facts = { copy, extent: await measure(runner, copy), owner: await ownerOf(source, directories, copy) };
      reports.push(reportSideCopy({ ...facts, verdict: planSideCopy(facts, isDeletionHeld(source.layers)) }));
    }
  }
  return reports;
}
