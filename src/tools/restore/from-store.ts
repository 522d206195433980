// Makes an empty broker's directories into those of one whose tiered topics have nothing local. It only reads the
// store.

import { DELETION_HOLD } from '../../config/precedence.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { cannotRestore, fillDirectories, findContent } from '../../node/new-directories.ts';
import { ledAlone, writeNewMetadata } from '../../node/new-metadata.ts';
import { replaceFile } from '../../platform/disk/files.ts';
import { inNameOrder, maxOf } from '../../platform/lists.ts';
import { buildMarker } from '../../record/control.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { TOPIC_ID_FILE, topicIdText } from '../../storage/format/meta-properties.ts';
import { decodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { markEndUnknown } from '../../storage/format/unknown-end.ts';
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
import { chosen, lossesOf, partitionReport, type RestoreReport, type Restoring } from './types.ts';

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
  const { machine, nodeId, logDirs } = restoring;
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
  const { remoteStorage, url } = restoring;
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

  if (!restoring.isDryRun) {
    const fill = (directories: ClaimedDirectory[]): Promise<void> => writeNode(restoring, all, directories, owner);
    await fillDirectories(restoring, clusterId, () => expectEmpty(restoring), fill);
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

function expectEmpty(restoring: Restoring): void {
  const content = findContent(restoring);
  if (content === undefined) return;
  throw cannotRestore(
    `${content}, and a restore needs an empty broker. Name a new directory with --override log.dirs=PATH, or add --local to bring this one's remote segments back.`,
  );
}
