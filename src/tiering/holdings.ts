// What a store holds, read with no broker: for a restore, and for `klamm verify`.
import { NO_TIMESTAMP } from '../record/header.ts';
import type { Catalog } from './catalog.ts';
import {
  clusterIdOf,
  isBefore,
  progressFolder,
  progressKey,
  type SegmentName,
  topicKey,
  topicsFolder,
} from './keys.ts';
import { isCutOff, type Progress } from './progress.ts';
import { reconcile } from './reconcile.ts';
import type { Shelf } from './shelf.ts';
import type { StoredNote } from './topic-shelf.ts';

export interface Holdings extends Catalog {
  /** After the last upload that was finished, readable or not. */
  readonly endOffset: number;
  /** Named by the store or the catalog, but missing, cut short or without a sound manifest. */
  readonly lost: readonly SegmentName[];
  /** What the partition's leader last noted. */
  readonly progress?: Progress | undefined;
}

const NO_CATALOG: Catalog = { deletedBefore: 0, segments: [] };

/** Those that have topics there. */
export async function findClusters(shelf: Shelf): Promise<string[]> {
  const clusterIds: string[] = [];
  for (const clusterId of (await shelf.list('')).folders.map(clusterIdOf)) {
    if ((await shelf.list(topicsFolder(clusterId))).objects.length > 0) clusterIds.push(clusterId);
  }
  return clusterIds;
}

export async function readTopicNotes(
  shelf: Shelf,
  clusterId: string,
): Promise<{ notes: StoredNote[]; damaged: string[] }> {
  const folder = topicsFolder(clusterId);
  const [notes, damaged] = [[] as StoredNote[], [] as string[]];
  for (const { name } of (await shelf.list(folder)).objects) {
    if (!name.endsWith('.json')) continue;
    const note = await shelf.read<StoredNote>(folder + name);
    if (note) notes.push(note);
    else damaged.push(folder + name);
  }
  return { notes, damaged };
}

/** The keys of the notes that are missing, though a partition of their topic has uploaded. */
export async function findUnnotedTopics(shelf: Shelf, clusterId: string): Promise<string[]> {
  const namesIn = async (folder: string): Promise<string[]> =>
    (await shelf.list(folder)).objects.map(({ name }) => name);
  const topicIds = new Set((await namesIn(progressFolder(clusterId))).map((name) => name.split('.')[0] as string));
  const noted = new Set(await namesIn(topicsFolder(clusterId)));
  return [...topicIds].filter((id) => !noted.has(`${id}.json`)).map((id) => topicKey(clusterId, id));
}

/** One partition's segments. `catalog` adds those that the store should have, and the topic's generation. */
export async function readHoldings(shelf: Shelf, folder: string, catalog: Catalog = NO_CATALOG): Promise<Holdings> {
  const { generation = 0 } = catalog;
  // It comes first, so that what a live broker uploads meanwhile is not taken for lost.
  const noted = await shelf.read<Progress>(progressKey(folder));
  const progress = noted && noted.generation < generation ? { ...noted, uploadedOffset: 0 } : noted;
  const inventory = await shelf.takeInventory(folder);
  const superseded = new Set(catalog.superseded);
  inventory.retire((name) => isBefore(generation, name) || superseded.has(name));
  const found = await shelf.readNewManifests(folder, inventory, catalog);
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
export function reachedOffsetOf({ endOffset, progress }: Holdings): number {
  return Math.max(endOffset, progress?.reachedOffset ?? 0);
}
