// Makes an empty broker's directories into those of one whose tiered topics have nothing local. It only reads the
// store.

import { DELETION_HOLD } from '../../config/precedence.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import { readMetadataImage } from '../../metadata/read-image.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { ledAlone, writeNewMetadata } from '../../node/new-metadata.ts';
import type { Disk, Lock } from '../../platform/disk/disk.ts';
import { replaceFile } from '../../platform/disk/files.ts';
import { inNameOrder, maxOf } from '../../platform/lists.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { buildMarker } from '../../record/control.ts';
import { parseDirName, pathOf } from '../../storage/format/file-names.ts';
import {
  CLEAN_MARKER,
  formatIdentity,
  IDENTITY_FILE,
  METADATA_DIR,
  RESTORING_FILE,
  TOPIC_ID_FILE,
  topicIdText,
} from '../../storage/format/meta-properties.ts';
import { decodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { markEndUnknown } from '../../storage/format/unknown-end.ts';
import { lockDirectory, syncParents } from '../../storage/manager/claim.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { lastEpochOf, writeCatalog } from '../../storage/remote/catalog.ts';
import {
  findClusters,
  findUnnotedTopics,
  type RemoteContents,
  reachedOffsetOf,
  readRemoteContents,
  readTopicNotes,
} from '../../storage/remote/contents.ts';
import { partitionPrefix } from '../../storage/remote/keys.ts';
import { findOwner, type OwnerNote } from '../../storage/remote/ownership.ts';
import { type StoredNote, writeLedger } from '../../storage/remote/remote-topics.ts';
import { cannotRestore, chosen, lossesOf, partitionReport, type RestoreReport, type Restoring } from './types.ts';

interface Found {
  readonly note: StoredNote;
  readonly partition: number;
  readonly remotePrefix: string;
  readonly contents: RemoteContents;
}

async function chooseCluster({ remoteStorage, url, clusterId }: Restoring): Promise<string> {
  const all = await findClusters(remoteStorage);
  const [choice] = clusterId === undefined ? (all.length === 1 ? all : []) : all.filter((id) => id === clusterId);
  if (choice !== undefined) return choice;
  if (all.length === 0) throw cannotRestore(`${url} holds no topics. Check klamm.remote.url, with its prefix.`);
  const named: string[] = [];
  for (const id of all) {
    const topics = (await readTopicNotes(remoteStorage, id)).notes.map(({ name }) => name).sort();
    named.push(`${id} (${topics.slice(0, 5).join(', ')}${topics.length > 5 ? ', ...' : ''})`);
  }
  throw cannotRestore(`Choose one of the clusters in ${url} with --cluster-id: ${named.join('; ')}.`);
}

/** A topic that was deleted and made again while the store was away has two notes. */
function latestOfEachName(notes: readonly StoredNote[]): StoredNote[] {
  const byName = new Map(notes.toSorted((a, b) => a.notedAtMs - b.notedAtMs).map((note) => [note.name, note]));
  return [...byName.values()].sort(inNameOrder);
}

/**
 * The log begins where the uploads end. A transaction that was open there has no coordinator now, so it gets the
 * marker that it got then. Returns the highest producer id that it met.
 */
async function writePartition(
  { machine, remoteStorage }: Restoring,
  found: Found,
  dir: string,
  leaderEpoch: number,
): Promise<number> {
  const { disk, clock } = machine;
  const { deletedBefore, segments, endOffset, lost } = found.contents;
  const last = segments.findLast((each) => each.endOffset === endOffset && !lost.includes(each));
  const snapshot = last && (await remoteStorage.downloadPart(found.remotePrefix, last, '.snapshot'));
  const aborted = last ? (await remoteStorage.downloadMap(found.remotePrefix, last)).aborted : [];
  const producers = decodeSnapshot(snapshot) ?? [];
  const markers = producers
    .filter(({ transactionFirstOffset }) => transactionFirstOffset >= 0)
    .map(({ id: producerId, epoch: producerEpoch, coordinatorEpoch }, index) => {
      const commits = !aborted.some((each) => each.producerId === producerId && each.markerOffset >= endOffset);
      const place = { baseOffset: endOffset + index, leaderEpoch, timestamp: clock.wallMs() };
      return buildMarker({
        producerId,
        producerEpoch,
        coordinatorEpoch: Math.max(0, coordinatorEpoch),
        commits,
        ...place,
      });
    });
  disk.makeDirectory(dir);
  await Promise.all([
    replaceFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(found.note.id)),
    replaceFile(disk, pathOf(dir, endOffset, '.log'), Buffer.concat(markers)),
    snapshot && replaceFile(disk, pathOf(dir, endOffset, '.snapshot'), snapshot),
    writeCatalog(disk, dir, { deletedBefore, segments, generation: found.note.generation ?? 0 }),
    markEndUnknown(disk, dir, {
      cause: 'it was restored from the remote store',
      reachedOffset: reachedOffsetOf(found.contents),
    }),
  ]);
  return maxOf(producers, ({ id }) => id, -1);
}

async function writeNode(
  restoring: Restoring,
  all: readonly Found[],
  directories: ClaimedDirectory[],
  owner: OwnerNote | undefined,
): Promise<void> {
  const { machine, config, logDirs } = restoring;
  const { nodeId } = config;
  const dataDirectories = directories.filter(({ path }) => logDirs.includes(path));
  // The store's notes of the topics' configs can be out of date.
  const records: MetadataRecord[] = [configRecord(ResourceType.broker, '', DELETION_HOLD, 'true')];
  let nextProducerId = owner?.nextProducerId ?? 0;
  for (const [index, found] of all.entries()) {
    const { name, id: topicId, inherited, settings } = found.note;
    if (found.partition === 0) {
      const configs = Object.entries({ ...inherited, ...settings });
      records.push(
        { type: 'Topic', name, topicId },
        ...configs.map(([key, value]) => configRecord(ResourceType.topic, name, key, value)),
      );
    }
    // Clients that have seen a higher epoch would distrust the leader.
    const { segments, progress } = found.contents;
    const epochs = [segments.at(-1), progress].map((each) => (each ? lastEpochOf(each) : 0));
    const leaderEpoch = Math.max(found.note.leaderEpoch, ...epochs) + 1;
    const home = dataDirectories[index % dataDirectories.length] as ClaimedDirectory;
    records.push(partitionRecord(topicId, found.partition, { ...ledAlone(nodeId, home.id), leaderEpoch }));
    const highestId = await writePartition(restoring, found, `${home.path}/${name}-${found.partition}`, leaderEpoch);
    nextProducerId = Math.max(nextProducerId, highestId + 1);
  }
  const { path: directory, id: directoryId } = directories[0] as ClaimedDirectory;
  await writeNewMetadata({ machine, directory, nodeId, directoryId }, records, nextProducerId);
  const topicIds = [...new Set(all.map(({ note }) => note.id))];
  await writeLedger(machine.disk, directory, { topicIds, replacesBeat: owner?.beat ?? '' });
}

export async function restoreFromStore(restoring: Restoring): Promise<RestoreReport> {
  const { machine, remoteStorage, url, paths } = restoring;
  const { disk } = machine;
  if (!restoring.isDryRun) expectEmpty(restoring);
  const clusterId = await chooseCluster(restoring);
  // The owner is read first, since a broker that writes after this has changed its heartbeat, or will do so before it
  // could be replaced.
  const ownerKey = (await findOwner(remoteStorage, clusterId))?.key;
  const owner = ownerKey === undefined ? undefined : await remoteStorage.read<OwnerNote>(ownerKey);
  const { notes, damaged } = await readTopicNotes(remoteStorage, clusterId);
  const all: Found[] = [];
  for (const note of chosen(latestOfEachName(notes), restoring.topics, url)) {
    for (let partition = 0; partition < note.partitionCount; partition++) {
      const remotePrefix = partitionPrefix(clusterId, note.id, partition);
      const known = { deletedBefore: 0, segments: [], generation: note.generation ?? 0 };
      all.push({
        note,
        partition,
        remotePrefix,
        contents: await readRemoteContents(remoteStorage, remotePrefix, known),
      });
    }
  }
  const unnoted = restoring.topics.length > 0 ? [] : await findUnnotedTopics(remoteStorage, clusterId);

  const locks: Lock[] = [];
  try {
    if (!restoring.isDryRun) {
      for (const path of paths) locks.push(await lockDirectory(disk, path));
      expectEmpty(restoring);
      await Promise.all(paths.map((path) => syncParents(disk, path)));
      const directories = await beginRestore(restoring, clusterId);
      await writeNode(restoring, all, directories, owner);
      await finishRestore(restoring, clusterId, directories);
    }
  } finally {
    await Promise.allSettled(locks.map((lock) => lock.release()));
  }
  return {
    clusterId,
    partitions: all.map(({ note, partition, contents }) => partitionReport(note.name, partition, contents)),
    losses: [
      ...damaged.map((key) => `${key} is damaged, so its topic is left out.`),
      ...unnoted.map((key) => `${key} is missing, so its topic is left out.`),
      ...all.flatMap(({ note, partition, contents }) =>
        lossesOf(
          `${note.name}-${partition}`,
          contents,
          Math.max(contents.endOffset, contents.progress?.uploadedOffset ?? 0),
        ),
      ),
    ],
    notes: [
      'The store has no committed offsets, users, ACLs or untiered topics, and no records that were yet to be uploaded.',
      'The logs may have gone further, so they take no writes until you run `klamm accept-loss --execute`.',
      "Nothing expires or is deleted until you have checked the topics' configs and run `klamm release --execute`.",
    ],
  };
}

// A restore begins by marking each directory, and ends by writing `meta.properties`, last in the one with the metadata.
// Until then no broker opens them, and another run may clear them.

const ownDirs = (disk: Disk, path: string): string[] =>
  disk.stat(path) ? disk.list(path).flatMap(({ name }) => (parseDirName(name) ? name : [])) : [];

/** Why the directories are not those of an empty broker. One that has started and been given nothing is empty too. */
export function findContent({ machine: { disk }, paths }: Restoring): string | undefined {
  const [first] = paths as [string];
  const isUnfinished = disk.stat(`${first}/${RESTORING_FILE}`) && !disk.stat(`${first}/${IDENTITY_FILE}`);
  for (const path of paths) {
    // The other directories are marked too, in case this run's configs name one that the last run's did not.
    if (isUnfinished && disk.stat(`${path}/${RESTORING_FILE}`)) continue;
    const partition = ownDirs(disk, path).find((name) => name !== METADATA_DIR);
    if (partition) return `${path} holds ${partition}`;
    for (const record of (disk.stat(path) && readMetadataImage(disk, path)?.records()) ?? []) {
      const isDefault = record.type === 'Config' && record.name === 'min.insync.replicas';
      if (!isDefault && record.type !== 'FeatureLevel' && record.type !== 'ProducerIds')
        return `${path} holds topics, users or configs`;
    }
  }
  return undefined;
}

function expectEmpty(restoring: Restoring): void {
  const content = findContent(restoring);
  if (content === undefined) return;
  throw cannotRestore(
    `${content}, and a restore needs an empty broker. Name a new directory with --override log.dirs=PATH, or add --local to bring this one's remote segments back.`,
  );
}

/** The directories must be locked. */
async function beginRestore({ machine, paths, config }: Restoring, clusterId: string): Promise<ClaimedDirectory[]> {
  const { disk, random } = machine;
  const directories = paths.map((path) => ({ path, id: randomUuid(random) }));
  for (const { path, id } of directories) {
    await replaceFile(disk, `${path}/${RESTORING_FILE}`, formatIdentity(clusterId, config.nodeId, id));
    for (const name of [IDENTITY_FILE, CLEAN_MARKER, ...ownDirs(disk, path)]) await disk.removeAsync(`${path}/${name}`);
    await disk.syncAsync(path);
  }
  return directories;
}

async function finishRestore(restoring: Restoring, clusterId: string, directories: ClaimedDirectory[]): Promise<void> {
  const [{ disk }, { nodeId }] = [restoring.machine, restoring.config];
  for (const { path, id } of directories.toReversed()) {
    await disk.syncAsync(path);
    await replaceFile(disk, `${path}/${IDENTITY_FILE}`, formatIdentity(clusterId, nodeId, id));
  }
  for (const { path } of directories) disk.remove(`${path}/${RESTORING_FILE}`);
}
