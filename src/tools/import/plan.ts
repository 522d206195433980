import { rejectionOf } from '../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../config/definitions/topic.ts';
import { type ConfigLayers, staticLayers } from '../../config/precedence.ts';
import { REMOTE_GENERATION } from '../../config/remote-marks.ts';
import { withNearestName } from '../../config/unknown-keys.ts';
import { validateTopicConfigs } from '../../config/validate.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { ResourceType } from '../../metadata/records.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { messageOf } from '../../platform/errors.ts';
import { bytesOf, groupBy } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { randomUuid, ZERO_UUID } from '../../platform/uuid.ts';
import { listPartition, segmentsOf } from '../../storage/scan/partition-files.ts';
import { scanToEnd } from '../../storage/scan/scan-segment.ts';
import { readSources } from './sources.ts';
import {
  type ConfigChoice,
  cannotImport,
  type ImportOptions,
  type ImportPlan,
  listed,
  type SourceDir,
  type TopicPlan,
} from './types.ts';

/** Every number below a directory's becomes a partition, so a directory such as `orders-20240131` must not count. */
const MAX_PARTITIONS_PER_TOPIC = 100_000;

export const bytesIn = (dirs: readonly SourceDir[]): number => bytesOf(dirs.flatMap(({ files }) => files));

/** Decides all that the sources alone can tell, and rejects what cannot be done. Writes nothing. */
export function planImport({ disk, random }: Machine, options: ImportOptions): ImportPlan {
  const notes: string[] = [];
  const { dirs, image } = readSources(disk, options.sources, notes);
  const live = groupBy(chooseLive(dirs, image, options.topics, notes), ({ topic }) => topic);
  for (const name of [...options.topics, ...options.configs.flatMap(({ topic }) => topic ?? [])]) {
    if (!live.has(name)) throw cannotImport(`No topic ${name} is among those to import. Check its name.`);
  }
  if (live.size === 0) throw cannotImport(`${listed(options.sources)}: there is no partition to import.`);

  const planner = new ConfigsPlanner(image, options.configs);
  const topics = [...live.keys()].sort().map((name): TopicPlan => {
    const all = live.get(name) ?? [];
    const ids = new Set(all.flatMap(({ topicId }) => (topicId === undefined || topicId === ZERO_UUID ? [] : topicId)));
    if (ids.size > 1) {
      throw cannotImport(
        `The directories of ${name} belong to different topics of that name, with the ids ${listed([...ids])}. Import the sources one by one, or leave it out with --topic.`,
      );
    }
    const chosen = [...groupBy(all, ({ partition }) => partition).values()].map((each) => bestReplica(disk, each));
    chosen.sort((a, b) => a.partition - b.partition);
    const last = chosen.at(-1) as SourceDir;
    if (last.partition >= MAX_PARTITIONS_PER_TOPIC) {
      throw cannotImport(
        `${last.path} would give ${name} over ${MAX_PARTITIONS_PER_TOPIC} partitions. Leave it out with --topic.`,
      );
    }
    const known = image?.topics.get(name);
    return {
      name,
      // Committed offsets name their topic by its id.
      id: [...ids][0] ?? known?.id ?? randomUuid(random),
      dirs: chosen,
      partitionCount: known && Math.max(known.partitions.length, last.partition + 1),
      configs: planner.configsOf(name, chosen),
    };
  });
  const elsewhere = [...(image?.topics.keys() ?? [])].filter((name) => !live.has(name));
  if (elsewhere.length > 0 && options.topics.length === 0) {
    notes.push(`Left out, as they have no directory in the sources: ${listed(elsewhere)}.`);
  }
  notes.push(...planner.notes);
  return { topics, image, notes, sizeBytes: bytesIn(topics.flatMap((topic) => topic.dirs)) };
}

/** A broker that was down can still hold a deleted topic's directory. Naming such a topic brings it back. */
function chooseLive(
  dirs: readonly SourceDir[],
  image: MetadataImage | undefined,
  named: readonly string[],
  notes: string[],
): SourceDir[] {
  const strays: string[] = [];
  const live = dirs.filter(({ topic, topicId, path }) => {
    if (named.length > 0 && !named.includes(topic) && !isInternalTopic(topic)) return false;
    const known = image?.topics.get(topic);
    const isLive = known ? (topicId ?? known.id) === known.id : !image || named.includes(topic);
    if (!isLive) strays.push(path);
    return isLive;
  });
  if (strays.length > 0) notes.push(`Left out, as the metadata has no topic with their id: ${listed(strays)}.`);
  return live;
}

/**
 * Of several replicas of one partition, the one that ends in the latest leader epoch, and then the longest. A longer
 * one in an earlier epoch holds records that the cluster went on without.
 */
function bestReplica(disk: Disk, replicas: readonly SourceDir[]): SourceDir {
  if (replicas.length === 1) return replicas[0] as SourceDir;
  const ranked = replicas.map((dir) => ({ dir, ...endOf(disk, dir) }));
  // Retention can empty a replica, and then only its offset is left to go by.
  const byEpoch = ranked.every(({ epoch }) => epoch !== undefined);
  ranked.sort((a, b) => (byEpoch ? (b.epoch ?? 0) - (a.epoch ?? 0) : 0) || b.offset - a.offset || a.first - b.first);
  return ranked[0]?.dir as SourceDir;
}

function endOf(disk: Disk, { path }: SourceDir): { epoch: number | undefined; offset: number; first: number } {
  const segments = runToEnd(segmentsOf(disk, path, listPartition(disk, path)));
  let epoch: number | undefined;
  let offset = segments.at(-1)?.baseOffset ?? 0;
  for (const { baseOffset, stage } of segments.toReversed()) {
    const scan = runToEnd(scanToEnd(disk, path, baseOffset, stage));
    if (scan.facts.sizeBytes === 0) continue;
    [epoch, offset] = [scan.leaderEpoch, Math.max(offset, scan.nextOffset)];
    break;
  }
  return { epoch, offset, first: segments[0]?.baseOffset ?? 0 };
}

export const NO_LAYERS: ConfigLayers = staticLayers(new Map());

/** These configs concern other brokers, or a remote tier that is not imported. */
export const CLUSTER_ONLY = /^(min\.insync\.replicas|remote\..*|(log\.)?local\.retention\..*|.*\.throttled\..*)$/;

const COORDINATORS = { 'cleanup.policy': 'compact', 'segment.bytes': '104857600' };
/** Kafka creates its internal topics with these configs. */
export const INTERNAL_CONFIGS: Readonly<Record<string, Readonly<Record<string, string>>>> = {
  __consumer_offsets: { ...COORDINATORS, 'compression.type': 'producer' },
  __transaction_state: { ...COORDINATORS, 'compression.type': 'uncompressed' },
  __share_group_state: { 'cleanup.policy': 'delete', 'retention.bytes': '-1', 'retention.ms': '-1' },
};

/** Decides each topic's configs, so that nothing is deleted on a guess, and then says what it has assumed. */
class ConfigsPlanner {
  readonly #image: MetadataImage | undefined;
  readonly #choices: readonly ConfigChoice[];
  readonly #dropped: string[] = [];
  readonly #kept: string[] = [];
  readonly #compacted: string[] = [];
  readonly #tiered: string[] = [];

  constructor(image: MetadataImage | undefined, choices: readonly ConfigChoice[]) {
    this.#image = image;
    this.#choices = choices;
  }

  configsOf(topic: string, dirs: readonly SourceDir[]): Map<string, string> {
    const isInternal = isInternalTopic(topic);
    const configs = new Map(Object.entries((isInternal && INTERNAL_CONFIGS[topic]) || {}));
    for (const [name, value] of this.#image?.configs(ResourceType.topic, topic) ?? []) {
      const definition = TOPIC_CONFIGS.get(name);
      if (name === 'remote.storage.enable' && value.trim().toLowerCase() === 'true') this.#tiered.push(topic);
      if (definition && !rejectionOf(definition, value) && !CLUSTER_ONLY.test(name)) configs.set(name, value);
      else if (!isInternal && name !== REMOTE_GENERATION) this.#dropped.push(`${topic}:${name}=${value}`);
    }
    for (const scope of isInternal ? [topic] : [undefined, topic]) {
      for (const choice of this.#choices) if (choice.topic === scope) configs.set(choice.name, choice.value);
    }
    const policy = configs.get('cleanup.policy');
    const hasDefault = this.#image?.configs(ResourceType.broker, '').has('log.retention.ms');
    if (!configs.has('retention.ms') && !hasDefault && (policy ?? 'delete').includes('delete')) {
      configs.set('retention.ms', '-1');
      this.#kept.push(topic);
    }
    const wasCompacted = dirs.some(({ firstDirtyOffset }) => firstDirtyOffset !== undefined);
    if (wasCompacted && policy === undefined) this.#compacted.push(topic);
    try {
      return validateTopicConfigs(
        [...configs].map(([name, value]) => ({ name, value })),
        NO_LAYERS,
      );
    } catch (error) {
      throw cannotImport(
        `The configs of ${topic} cannot be used: ${withNearestName(messageOf(error).replace(/\.?$/, '.'), configs)} Change --config.`,
      );
    }
  }

  get notes(): string[] {
    const note = (names: string[], text: (list: string) => string): string[] =>
      names.length ? [text(listed(names))] : [];
    return [
      ...note(
        this.#kept,
        (list) => `The source does not say how long records stay in ${list}, so retention.ms is -1 and none expire.`,
      ),
      ...note(
        this.#compacted,
        (list) => `The cleaner has worked on ${list}. To go on compacting, set cleanup.policy=compact.`,
      ),
      ...note(this.#tiered, (list) => `Only the local segments of ${list} are imported. The remote ones are not.`),
      ...note(
        this.#dropped,
        (list) => `Configs that Kafka 4.4 rejects, or that need a cluster, are left out: ${list}.`,
      ),
    ];
  }
}
