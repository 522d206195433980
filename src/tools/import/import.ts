import { dirname, isAbsolute, relative, sep } from 'node:path';
import { formatBytes } from '../../config/units.ts';
import { isPlaceRecord } from '../../metadata/backup-places.ts';
import { isErasureRecord } from '../../metadata/erasure-orders.ts';
import { isAboveNewLevel } from '../../metadata/features.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import type { LocalMetadata } from '../../metadata/local/local-controller.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { ledAlone, writeNewMetadata } from '../../node/new-metadata.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import { isLockSocket } from '../../platform/disk/lock-socket.ts';
import { maxOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { randomUuid, type Uuid } from '../../platform/uuid.ts';
import { dirNameOf, parseDirName } from '../../storage/format/file-names.ts';
import {
  CLEAN_MARKER,
  formatIdentity,
  IDENTITY_FILE,
  IMPORTING_FILE,
  METADATA_DIR,
} from '../../storage/format/meta-properties.ts';
import { lockDirectory, syncParents } from '../../storage/manager/claim.ts';
import {
  COORDINATOR_TOPICS,
  copyPartitions,
  countThatFits,
  isCopied,
  makeAbsent,
  type Recovered,
  recoverCopies,
} from './copy.ts';
import { bytesIn, CLUSTER_ONLY, INTERNAL_CONFIGS, planImport } from './plan.ts';
import { cannotImport, type ImportOptions, type ImportPlan, listed, type SourceDir, type TopicPlan } from './types.ts';

/** What an import would do, as far as that shows without reading records. Writes nothing. */
export async function previewImport(machine: Machine, options: ImportOptions): Promise<ImportReport> {
  const plan = await checkedPlan(machine, options);
  return reportOf(options, plan, countPartitions(plan, new Map()));
}

/**
 * Makes a single node's directory from the partition directories of others, which it only reads. It may be repeated.
 */
export async function runImport(
  machine: Machine,
  options: ImportOptions,
  descriptorLimit: number,
): Promise<ImportReport> {
  const { disk } = machine;
  const { target, nodeId } = options;
  const plan = await checkedPlan(machine, options);
  const lock = await lockDirectory(disk, target);
  try {
    // Another import may have ended meanwhile.
    checkTarget(disk, options);
    await syncParents(disk, target);
    const directoryId = await beginImport(machine, options, plan);
    await copyPartitions(disk, options, plan);
    const found = countPartitions(
      plan,
      await recoverCopies(machine, { path: target, id: directoryId }, plan, descriptorLimit),
    );
    for (const [topic, count] of found.partitionCounts) {
      for (const partition of COORDINATOR_TOPICS.includes(topic.name) ? [] : absentOf(topic, count)) {
        await makeAbsent(disk, target, { topic: topic.name, partition }, topic.id);
      }
    }
    await writeMetadata({ machine, directory: target, nodeId, directoryId }, plan, found);
    await finishImport(disk, target);
    return reportOf(options, plan, found);
  } finally {
    await lock.release();
  }
}

async function checkedPlan(machine: Machine, options: ImportOptions): Promise<ImportPlan> {
  for (const path of options.sources) {
    if (!(await machine.disk.isLocked?.(`${path}/.lock`))) continue;
    throw cannotImport(`${path} is in use by a broker, so its copy would be out of date. Stop that broker first.`);
  }
  const plan = planImport(machine, options);
  checkTarget(machine.disk, options);
  checkRoom(machine.disk, options.target, plan);
  return plan;
}

function absentOf({ dirs }: TopicPlan, partitionCount: number): number[] {
  const present = new Set(dirs.map(({ partition }) => partition));
  return Array.from({ length: partitionCount }, (_, index) => index).filter((index) => !present.has(index));
}

function countPartitions({ topics, notes }: ImportPlan, recovered: ReadonlyMap<SourceDir, Recovered>): Found {
  const partitionCounts = new Map<TopicPlan, number>();
  for (const topic of topics) {
    const { name, dirs } = topic;
    const ids = new Map(dirs.map((dir) => [dir.partition, recovered.get(dir)?.ids ?? new Set<string>()]));
    let count = topic.partitionCount;
    if (count === undefined && COORDINATOR_TOPICS.includes(name)) {
      count = countThatFits(ids);
      if (!count)
        notes.push(`The partitions of ${name} have been added to, so some of what it holds will not be found.`);
    }
    count ??= (dirs.at(-1)?.partition ?? 0) + 1;
    partitionCounts.set(topic, count);
    const absent = absentOf(topic, count);
    const fate = COORDINATOR_TOPICS.includes(name) ? 'begin empty' : 'take no writes until `klamm accept-loss`';
    if (absent.length > 0) notes.push(`These partitions of ${name} are in no source, and ${fate}: ${listed(absent)}.`);
  }
  if (topics.some(({ name }) => name === '__consumer_offsets')) {
    notes.push(
      'Committed offsets that are older than offsets.retention.minutes expire ten minutes after the start, unless their group is running by then.',
    );
  }
  return { recovered, partitionCounts };
}

export type ImportReport = ReturnType<typeof reportOf>;

/** A topic lists the partitions that were found. A dry run gives no offsets. */
function reportOf({ target, nodeId }: ImportOptions, plan: ImportPlan, { recovered, partitionCounts }: Found) {
  const topics = plan.topics.map((topic) => ({
    name: topic.name,
    partitionCount: partitionCounts.get(topic) ?? 0,
    sizeBytes: bytesIn(topic.dirs),
    settings: Object.fromEntries(topic.configs),
    partitions: topic.dirs.map((dir) => {
      const facts = recovered.get(dir);
      const offsets = facts && { startOffset: facts.startOffset, endOffset: facts.endOffset };
      return { partition: dir.partition, source: dir.path, ...offsets };
    }),
  }));
  return { target, nodeId, sizeBytes: plan.sizeBytes, topics, notes: plan.notes };
}

export interface Found {
  recovered: ReadonlyMap<SourceDir, Recovered>;
  partitionCounts: ReadonlyMap<TopicPlan, number>;
}

async function writeMetadata(node: LocalMetadata, plan: ImportPlan, found: Found): Promise<void> {
  const records = [
    ...plan.topics.flatMap((topic) => topicRecords(node, topic, plan.image, found)),
    ...missingCoordinator(node, plan, found),
    ...carried(plan.image),
  ];
  const taken = maxOf([...found.recovered.values()], (each) => each.maxProducerId + 1, plan.image?.nextProducerId);
  await writeNewMetadata(node, records, taken);
}

function topicRecords(
  { nodeId, directoryId }: LocalMetadata,
  topic: TopicPlan,
  image: MetadataImage | undefined,
  { recovered, partitionCounts }: Found,
): MetadataRecord[] {
  const { name, id: topicId, dirs, configs } = topic;
  const epochs = new Map(dirs.map((dir) => [dir.partition, recovered.get(dir)?.leaderEpoch]));

  const partitions = Array.from({ length: partitionCounts.get(topic) ?? 0 }, (_, index) => {
    // An epoch below one in the data would wipe the log's epoch history, and clients would distrust the leader.
    const highest = Math.max(epochs.get(index) ?? -1, image?.topics.get(name)?.partitions[index]?.leaderEpoch ?? -1);
    return partitionRecord(topicId, index, { ...ledAlone(nodeId, directoryId), leaderEpoch: highest + 1 });
  });
  const records = [...configs].map(([key, value]) => configRecord(ResourceType.topic, name, key, value));
  return [{ type: 'Topic', name, topicId }, ...records, ...partitions];
}

/** Only a coordinator aborts an open transaction that nobody knows of, and there is none without its topic. */
function missingCoordinator(node: LocalMetadata, { topics }: ImportPlan, { recovered }: Found): MetadataRecord[] {
  const name = '__transaction_state';
  const isNeeded = [...recovered.values()].some(({ hasOpenTransaction }) => hasOpenTransaction);
  if (!isNeeded || topics.some((topic) => topic.name === name)) return [];
  const configs = new Map(Object.entries(INTERNAL_CONFIGS[name] ?? {}));
  const topic = { name, id: randomUuid(node.machine.random), dirs: [], partitionCount: 1, configs };
  return topicRecords(node, topic, undefined, { recovered, partitionCounts: new Map([[topic, 1]]) });
}

/**
 * Gives the users, ACLs, quotas, tokens, orders to erase and places of backups, and the configs of groups and of the
 * whole cluster, but not those of single brokers.
 */
function carried(image: MetadataImage | undefined): MetadataRecord[] {
  return [...(image?.records() ?? [])].filter((record) => {
    if (record.type !== 'Config')
      return isAboveNewLevel(record) || !['FeatureLevel', 'Topic', 'Partition', 'ProducerIds'].includes(record.type);
    if (record.resourceType !== ResourceType.broker) return record.resourceType !== ResourceType.topic;
    return (
      isErasureRecord(record) ||
      isPlaceRecord(record) ||
      (record.resourceName === '' && !CLUSTER_ONLY.test(record.name))
    );
  });
}

// An import begins by writing the new `meta.properties` under another name, and ends by renaming it. Until then no
// broker opens the directory, and all that it holds is a copy, which another run may keep or replace.

/** What a mount point, a file manager or a run that had hardly begun leaves in an empty directory. */
const HARMLESS = new Set(['lost+found', '.DS_Store', '.lock', `${IMPORTING_FILE}.tmp`]);

const originOf = (sources: readonly string[]): string => `# Imported from ${JSON.stringify(sources.toSorted())}\n`;

function isWithin(path: string, dir: string): boolean {
  const way = relative(dir, path);
  return way.split(sep)[0] !== '..' && !isAbsolute(way);
}

/** Throws unless the target is new, empty, or an unfinished import of the same sources. Writes nothing. */
function checkTarget(disk: Disk, { sources, target }: ImportOptions): void {
  const overlapping = sources.find((source) => isWithin(target, source) || isWithin(source, target));
  if (overlapping) {
    throw cannotImport(
      `${target} overlaps the source ${overlapping}, which must not change. Choose another with --to.`,
    );
  }
  const status = disk.stat(target);
  if (!status) return;
  if (!status.isDirectory) throw cannotImport(`${target} is a file. Name a new or empty directory with --to.`);
  const names = disk.list(target).flatMap(({ name }) => (HARMLESS.has(name) || isLockSocket(name) ? [] : name));
  const begun = names.includes(IDENTITY_FILE) ? undefined : readFile(disk, `${target}/${IMPORTING_FILE}`)?.toString();
  if (names.length === 0 || begun?.startsWith(originOf(sources))) return;
  const content = begun === undefined ? listed(names) : 'an unfinished import of other sources';
  throw cannotImport(`${target} is not empty: it holds ${content}. Name a new or empty directory with --to.`);
}

function checkRoom(disk: Disk, target: string, plan: ImportPlan): void {
  let neededBytes = 0;
  for (const dir of plan.topics.flatMap(({ dirs }) => dirs)) {
    const copy = `${target}/${dirNameOf(dir)}`;
    for (const file of dir.files) if (!isCopied(disk, copy, file)) neededBytes += file.sizeBytes;
  }
  let existing = target;
  while (!disk.stat(existing) && dirname(existing) !== existing) existing = dirname(existing);
  const { usableBytes } = disk.space(existing);
  if (neededBytes <= usableBytes) return;
  throw cannotImport(
    `${target} has room for ${formatBytes(usableBytes)}, and the copy needs ${formatBytes(neededBytes)}. Free some space, or choose topics with --topic.`,
  );
}

/** Marks the locked target, and clears it of all that an earlier run made but its copies. Gives its directory id. */
async function beginImport({ disk, random }: Machine, options: ImportOptions, plan: ImportPlan): Promise<Uuid> {
  const { sources, target, nodeId } = options;
  const directoryId = randomUuid(random);
  const identity = formatIdentity(randomUuid(random), nodeId, directoryId);
  await replaceFile(disk, `${target}/${IMPORTING_FILE}`, originOf(sources) + identity);
  const wanted = new Set(plan.topics.flatMap(({ dirs }) => dirs.map(dirNameOf)));
  for (const { name } of disk.list(target)) {
    const isOurs = name === METADATA_DIR || name === CLEAN_MARKER || parseDirName(name);
    if (isOurs && !wanted.has(name)) await disk.removeAsync(`${target}/${name}`);
  }
  return directoryId;
}

async function finishImport(disk: Disk, target: string): Promise<void> {
  await disk.syncAsync(target);
  disk.rename(`${target}/${IMPORTING_FILE}`, `${target}/${IDENTITY_FILE}`);
  await disk.syncAsync(target);
}
