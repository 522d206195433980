// What a store holds, read with no broker: for a restore, and for `klamm verify`.
import { NO_TIMESTAMP } from '../../record/header.ts';
import type { Catalog } from './catalog.ts';
import {
  clusterIdOf,
  isBefore,
  progressKey,
  progressPrefix,
  type SegmentName,
  topicKey,
  topicsPrefix,
} from './keys.ts';
import { isCutOff, type Progress } from './progress.ts';
import { reconcile } from './reconcile.ts';
import type { RemoteStorage } from './remote-storage.ts';
import type { StoredNote } from './remote-topics.ts';

export interface RemoteContents extends Catalog {
  /** After the last upload that was finished, readable or not. */
  readonly endOffset: number;
  /** Named by the store or the catalog, but missing, cut short or without a sound manifest. */
  readonly lost: readonly SegmentName[];
  /** What the partition's leader last noted. */
  readonly progress?: Progress | undefined;
}

const NO_CATALOG: Catalog = { deletedBefore: 0, segments: [] };

/** Those that have topics there. */
export async function findClusters(remoteStorage: RemoteStorage): Promise<string[]> {
  const clusterIds: string[] = [];
  for (const clusterId of (await remoteStorage.list('')).dirs.map(clusterIdOf)) {
    if ((await remoteStorage.list(topicsPrefix(clusterId))).objects.length > 0) clusterIds.push(clusterId);
  }
  return clusterIds;
}

export async function readTopicNotes(
  remoteStorage: RemoteStorage,
  clusterId: string,
): Promise<{ notes: StoredNote[]; damaged: string[] }> {
  const dir = topicsPrefix(clusterId);
  const [notes, damaged] = [[] as StoredNote[], [] as string[]];
  for (const { name } of (await remoteStorage.list(dir)).objects) {
    if (!name.endsWith('.json')) continue;
    const note = await remoteStorage.read<StoredNote>(dir + name);
    if (note) notes.push(note);
    else damaged.push(dir + name);
  }
  return { notes, damaged };
}

/** The keys of the notes that are missing, though a partition of their topic has uploaded. */
export async function findUnnotedTopics(remoteStorage: RemoteStorage, clusterId: string): Promise<string[]> {
  const namesIn = async (dir: string): Promise<string[]> =>
    (await remoteStorage.list(dir)).objects.map(({ name }) => name);
  const topicIds = new Set((await namesIn(progressPrefix(clusterId))).map((name) => name.split('.')[0] as string));
  const noted = new Set(await namesIn(topicsPrefix(clusterId)));
  return [...topicIds].filter((id) => !noted.has(`${id}.json`)).map((id) => topicKey(clusterId, id));
}

/** One partition's segments. `catalog` adds those that the store should have, and the topic's generation. */
export async function readRemoteContents(
  remoteStorage: RemoteStorage,
  dir: string,
  catalog: Catalog = NO_CATALOG,
): Promise<RemoteContents> {
  const { generation = 0 } = catalog;
  // It comes first, so that what a live broker uploads meanwhile is not taken for lost.
  const noted = await remoteStorage.read<Progress>(progressKey(dir));
  const progress = noted && noted.generation < generation ? { ...noted, uploadedOffset: 0 } : noted;
  const inventory = await remoteStorage.takeInventory(dir);
  const superseded = new Set(catalog.superseded);
  inventory.retire((name) => isBefore(generation, name) || superseded.has(name));
  const found = await remoteStorage.readNewManifests(dir, inventory, catalog);
  const cutOff = new Set(found.filter((each) => isCutOff(each, progress?.epochs)).map(({ name }) => name));
  const knownStart = Math.max(catalog.deletedBefore, progress?.deletedBefore ?? 0);
  const endOffset = [...inventory.finished, ...catalog.segments]
    .filter(({ name }) => !cutOff.has(name))
    .reduce((max, each) => Math.max(max, each.endOffset), Math.max(inventory.deletedBefore, knownStart));
  // As for a log that has nothing local.
  const times = { maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs: 0 };
  const { deletedBefore, segments, lost } = reconcile({
    catalog: { ...catalog, deletedBefore: knownStart },
    inventory,
    found,
    local: [{ baseOffset: endOffset, endOffset, sizeBytes: 0, ...times }],
    isAbandoned: ({ name }) => cutOff.has(name),
    graceMs: Infinity,
    nowMs: 0,
  });
  return { deletedBefore, segments, generation, endOffset, lost, progress };
}

/** The furthest that the store knows the log to have gone. */
export function reachedOffsetOf({ endOffset, progress }: RemoteContents): number {
  return Math.max(endOffset, progress?.reachedOffset ?? 0);
}
