// What a store holds, read with no broker: for a restore, and for `klamm verify`.
import { NO_TIMESTAMP } from '../record/header.ts';
import type { Catalog } from './catalog.ts';
import { clusterIdOf, type SegmentName, topicsFolder } from './keys.ts';
import { reconcile } from './reconcile.ts';
import type { Shelf } from './shelf.ts';
import type { StoredNote } from './topic-shelf.ts';

export interface Holdings extends Catalog {
  /** After the last upload that was finished, readable or not. */
  readonly endOffset: number;
  /** Named by the store or the catalog, but missing, cut short or without a sound manifest. */
  readonly lost: readonly SegmentName[];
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

/** One partition's segments. `catalog` adds those that the store should have. */
export async function readHoldings(shelf: Shelf, folder: string, catalog: Catalog = NO_CATALOG): Promise<Holdings> {
  const inventory = await shelf.takeInventory(folder);
  const found = await shelf.readNewManifests(folder, inventory, catalog);
  const ends = [...inventory.finished, ...catalog.segments].map(({ endOffset }) => endOffset);
  const endOffset = ends.reduce((a, b) => Math.max(a, b), Math.max(inventory.deletedBefore, catalog.deletedBefore));
  // As for a log that has nothing local.
  const times = { maxTimestamp: NO_TIMESTAMP, firstBatchTimestamp: NO_TIMESTAMP, modifiedMs: 0 };
  const local = [{ baseOffset: endOffset, endOffset, sizeBytes: 0, ...times }];
  const { deletedBefore, segments, lost } = reconcile({
    catalog,
    inventory,
    found,
    local,
    graceMs: Infinity,
    nowMs: 0,
  });
  return { deletedBefore, segments, endOffset, lost };
}
